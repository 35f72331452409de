"""One sample program in a process of its own: its contenders, their checks and their times."""

import copy
import importlib.util
import inspect
import statistics
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np

import matrixlog as ml
from matrixlog.gpu.array import ArrayObserver, array_observers

SECONDS = {"numba": 0.6, "prange": 0.2, "host": 0.25, "device": 0.1, "cuda": 0.1}
"""How long each contender is timed for, and at least `LEAST_RUNS` times unless that is slow."""
LEAST_RUNS = {"numba": 1, "prange": 2, "host": 3, "device": 5, "cuda": 5}
SLOW = 1.0
HAND_PORTED = (
    *("nbody_accel", "heat_swap", "matmul_ikj", "weighted_moments"),
    *("equalize_hist", "ema", "dtw", "gray_scott"),
)
WARMING = 0.03
"""Seconds of untimed calls on the GPU, which has been idle while others were timed."""


@dataclass
class Contender:
    """`run` is timed, with what `fresh` returns. `outcome` gives its result and its arguments."""

    run: Callable
    fresh: Callable = lambda: None
    outcome: Callable = lambda result, given: (result, _arrays(given))


def import_file(path: Path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    sys.modules[path.stem] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _arrays(given: dict) -> dict:
    return {k: v for k, v in given.items() if isinstance(v, np.ndarray | ml.DeviceArray)}


def difference(want, got, *, same_dtypes: bool) -> str:
    """How `got` differs, or "". Integers are exact, and floats have the rounding of 32 bits."""
    if isinstance(want, tuple):
        if not isinstance(got, tuple) or len(got) != len(want):
            return "another type or length"
        found = (difference(a, b, same_dtypes=same_dtypes) for a, b in zip(want, got, strict=True))
        return next(filter(None, found), "")
    if want is None or got is None:
        return "" if want is got else "None on one side"
    a, b = np.asarray(want), np.asarray(got)
    if a.shape != b.shape or (same_dtypes and a.ndim and a.dtype != b.dtype):
        return f"{b.dtype}{list(b.shape)} for {a.dtype}{list(a.shape)}"
    if a.dtype.kind in "fc":
        peak = np.abs(a).max(initial=0, where=np.isfinite(a))
        wrong = ~np.isclose(b, a, rtol=1e-3, atol=1e-4 * peak + 1e-7, equal_nan=True)
    else:
        wrong = a != b
    if not wrong.any():
        return ""
    first = np.unravel_index(wrong.argmax(), a.shape)
    return f"{wrong.sum():,} of {a.size:,} cells differ, such as {b[first]} for {a[first]}"


def _on_device(value):
    """As a user would keep it there: floats in 32 bits, and integers in their own type."""
    if isinstance(value, np.ndarray):
        return ml.DeviceArray(value, value.dtype if value.dtype.kind in "iu" else None)
    if hasattr(value, "__dict__"):
        value = copy.copy(value)
        vars(value).update({name: _on_device(each) for name, each in vars(value).items()})
    return value


class Program:
    def __init__(self, path: Path, small: bool) -> None:
        self.path, self.module = path, import_file(path)
        size = self.module.SIZES[-1] if small else self.module.LARGE
        self.given = self.module.inputs(np.random.default_rng(0), size)
        self.contenders: dict[str, Contender] = {}
        self.changed = list(_arrays(self.given))
        self.facts = {"size": size, "faults": {}}

    def _example(self) -> dict:
        return self.module.inputs(np.random.default_rng(0))

    def _fresh(self) -> dict:
        return self.given | {name: self.given[name].copy() for name in self.changed}

    def prepare(self, wanted: list[str]) -> dict:
        """Compile the contenders and run each once. Only those with Numba's results are kept."""
        import drafts_peers

        run, self.facts["peer"] = drafts_peers.one_core(self.path, self._example())
        after = self._fresh()
        result = run(after)
        self.changed = [
            name
            for name in self.changed
            if not np.array_equal(after[name], self.given[name], equal_nan=True)
        ]
        self.contenders["numba"] = Contender(run, self._fresh)
        for name in [each for each in wanted if each != "numba"]:
            try:
                if contender := getattr(self, f"_{name}")():
                    self._admit(name, contender, (result, *map(after.get, self.changed)))
            except Exception as error:
                self.facts["faults"][name] = f"{type(error).__name__}: {error}"[:300]
        return self.facts | {"contenders": [each for each in wanted if each in self.contenders]}

    def _admit(self, name: str, contender: Contender, expected: tuple) -> None:
        given = contender.fresh()
        result, after = contender.outcome(contender.run(given), given)
        got = result, *map(after.get, self.changed)
        if found := difference(expected, got, same_dtypes=name == "host"):
            self.facts["faults"][name] = f"WRONG: {found}"
        else:
            self.contenders[name] = contender

    def _prange(self) -> Contender | None:
        import drafts_peers

        run = drafts_peers.all_cores(self.path)
        return run and Contender(run, self._fresh)

    def _host(self) -> Contender:
        start = time.perf_counter()
        self._draft = ml.draft(self.module.reference, **self._example())
        self.facts |= {"drafting": time.perf_counter() - start, "adapter": ml.device().name}
        return Contender(lambda given: self._draft(**given), self._fresh)

    def _device(self) -> Contender | None:
        if not hasattr(self, "_draft"):
            return None
        resident = {name: _on_device(value) for name, value in self.given.items()}
        working = {name: resident[name].copy() for name in self.changed}

        def fresh():
            for name, array in working.items():
                array.write(resident[name])
            ml.device().synchronize()
            return resident | working

        def run(given):
            result = self._draft(**given)
            ml.device().synchronize()
            return result

        return Contender(run, fresh)

    def _cuda(self) -> Contender | None:
        if self.path.stem not in HAND_PORTED:
            return None
        import hand_ports

        if not hand_ports.cuda.is_available():
            return None
        launch, fetch = getattr(hand_ports, self.path.stem)(**self.given)

        def run(_):
            launch()
            hand_ports.cuda.synchronize()

        return Contender(run, outcome=lambda *_: fetch())

    def time(self, name: str) -> list[float]:
        """The seconds of each run. Making its arguments and dropping its result are not timed."""
        contender = self.contenders[name]
        warm = time.perf_counter() + WARMING
        while name in ("host", "device", "cuda") and time.perf_counter() < warm:
            contender.run(contender.fresh())
        times, end = [], time.perf_counter() + SECONDS[name]
        while len(times) < LEAST_RUNS[name] or time.perf_counter() + statistics.mean(times) < end:
            given = contender.fresh()
            start = time.perf_counter()
            result = contender.run(given)
            times.append(time.perf_counter() - start)
            del result, given
            if sum(times) > SLOW:
                break
        return times

    def profile(self) -> dict:
        """Where the time goes: on the device by kernel, and from NumPy by method of `DraftCall`."""
        device, host, traffic = self.contenders["device"], self.contenders["host"], _Traffic()
        given, kernels = device.fresh(), {}
        with ml.device().timer(each=True) as timer, array_observers.attach(traffic):
            self._draft(**given)
        for label, seconds in timer.dispatches:
            count, total = kernels.get(label, (0, 0.0))
            kernels[label] = count + 1, total + seconds
        returned = []
        for _ in range(3):
            given, start = device.fresh(), time.perf_counter()
            self._draft(**given)
            returned.append(time.perf_counter() - start)
        given = host.fresh()
        with _timing_methods() as methods:
            host.run(given)
        return {
            "kernels": kernels,
            "dispatches": len(timer.dispatches),
            **{each: traffic.counts[each] for each in ("read-backs", "uploads", "copies", "fills")},
            "returned": min(returned),
            "from_numpy": {name: seconds for name, seconds in methods.items() if seconds},
        }


@contextmanager
def _timing_methods():
    """Gives the seconds spent in each method of `DraftCall`, with the others that it calls."""
    seconds, entered = Counter(), []

    def timed(method):
        def wrapper(*args, **kwargs):
            entered.append(time.perf_counter())
            try:
                return method(*args, **kwargs)
            finally:
                start = entered.pop()
                seconds[method.__name__] += 0 if entered else time.perf_counter() - start

        return wrapper

    with ExitStack() as stack:
        for name, method in inspect.getmembers(ml.DraftCall, inspect.isfunction):
            if not name.startswith("_"):
                stack.enter_context(mock.patch.object(ml.DraftCall, name, timed(method)))
        yield seconds


class _Traffic(ArrayObserver):
    def __init__(self) -> None:
        self.counts = Counter()

    def uploaded(self, array, host) -> None:
        self.counts["uploads"] += 1

    def downloaded(self, array, host) -> None:
        self.counts["read-backs"] += 1

    def copied(self, target, source) -> None:
        self.counts["copies"] += 1

    def filled(self, array) -> None:
        self.counts["fills"] += array.nbytes > 4  # Only an observed call clears its fault word.


def serve(pipe, path: Path, small: bool) -> None:
    """Answer each `(method, *arguments)` of `Program` with its value, or with an error's text."""
    from numba.core.errors import NumbaPerformanceWarning

    warnings.filterwarnings("ignore", category=NumbaPerformanceWarning)
    warnings.filterwarnings("ignore", ".*Grid size")  # From Numba CUDA, for each small launch.
    program = None
    while request := pipe.recv():
        try:
            program = program or Program(path, small)
            pipe.send((getattr(program, request[0])(*request[1:]), ""))
        except Exception as error:
            pipe.send((None, f"{type(error).__name__}: {error}"[:300]))
