"""One plain run of each side, compared in every array."""

import time
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from matrixlog.check.arguments import Arguments, Function
from matrixlog.check.cells import find, parts_of
from matrixlog.check.compare import Margin, apart, fitted
from matrixlog.check.values.device import LOW_JUNK, expected_of, run_on_device, unobserved
from matrixlog.check.values.outputs import arrays_of, numbers_at
from matrixlog.check.values.precision import Precision, precision_of
from matrixlog.check.values.reference import (
    NoisyRuns,
    Roots,
    Run,
    quietly,
    run_if_quick,
    run_within,
    timed,
    with_numba,
)
from matrixlog.check.values.sizes import Resize, usable_resize
from matrixlog.check.values.tolerance import (
    VISIBLE,
    Differences,
    explain_by_noise,
)
from matrixlog.model.recording import Mask
from matrixlog.tracer.shadows import AnyArray

_DIFFERS = "its results differ from Python's"
_MOST_SECONDS = 10.0
"""Of Python's time, to confirm that a failure is not Numba's doing."""


class CpuSide:
    """The reference, with its `run` on the given arguments.

    A slow one goes through Numba if the two agree on the same call at a small size.
    """

    def __init__(self, given: Arguments, resize: Resize | None) -> None:
        self._given, self._resize = given, resize
        self.compiled: Function | None = None
        self.compiling = 0.0
        """The seconds that it took to compile it and to try that."""
        self.without_numba = ""
        """Why a slow reference was not compiled, though Numba is installed."""
        self._noisy: dict[Precision, NoisyRuns] = {}
        self.run = run_if_quick(given) or self._run_compiled() or timed(given)

    @cached_property
    def resize(self) -> Resize | None:
        """How to make smaller arguments that the reference takes, if there is a way."""
        return usable_resize(self._given, self._resize)

    def _run_compiled(self) -> Run | None:
        start = time.perf_counter()
        try:
            with quietly():
                call = self.resize.small() if self.resize else None
                plain = timed(call).roots if call else {}
                if call is None or not _written(call, arrays_of(plain)):
                    self.without_numba = "there is no small input on which to try it"
                    return None
                compiled = with_numba(call.cpu)
                if not _agree(call, plain, timed(call, compiled).roots):
                    self.without_numba = _DIFFERS
                    return None
                self.compiling = time.perf_counter() - start
                run = timed(self._given, compiled)
        except Exception as error:
            self.without_numba = f"it raises {type(error).__name__} on this code"
            return None
        self.compiled = compiled
        return run

    def is_numba_wrong(self, call: Arguments) -> bool:
        """Whether Python computes otherwise on these arguments. If so, `run` is made anew in it."""
        with quietly():
            plain = run_within(_MOST_SECONDS, call) if self.compiled else None
            if plain is None or _agree(call, plain.roots, self.again(call).roots):
                return False
        self.compiled, self.without_numba, self._noisy = None, _DIFFERS, {}
        self.run = plain if call is self._given else timed(self._given)
        return True

    def again(self, call: Arguments) -> Run:
        """Another run, made as the first one was."""
        return timed(call, self.compiled)

    def noisy_runs(self, function: Function, precision: Precision) -> NoisyRuns:
        if precision not in self._noisy:
            self._noisy[precision] = NoisyRuns(function, precision, self.compiled is not None)
        return self._noisy[precision]


def _agree(call: Arguments, plain: Roots, compiled: Roots) -> bool:
    """Whether two results differ by rounding alone. Numba widens floats where NumPy does not."""
    arrays, precision = {}, Precision()
    for name, expected in arrays_of(plain).items():
        actual = numbers_at(compiled, name)
        if actual is None or actual.shape != expected.shape:
            return False
        arrays[name] = Differences(name, expected, actual, precision)
    explain_by_noise(
        arrays, partial(NoisyRuns(call.cpu, precision, False).run, call), precision.accuracy
    )
    return all(
        not each.unexplained.any() and 2 * each.excused.sum() <= each.expected.size
        for each in arrays.values()
    )


def _written(given: Arguments, after: dict[str, AnyArray]) -> dict[str, AnyArray]:
    """For each result and each argument that changed, the cells that can be seen to be written.

    A returned array is taken to have begun as zeros, unless that would leave no cell.
    """
    before, written = arrays_of(given.named()), {}
    for name, array in after.items():
        was = before.get(name)
        if was is None or was.shape != array.shape:
            cells = parts_of(array).any(axis=-1)
            written[name] = array[cells] if cells.any() and not cells.all() else array
        elif (cells := _unequal(was, array)).any():
            written[name] = array if cells.all() else array[cells]
    return written


def _unequal(a: AnyArray, b: AnyArray) -> Mask:
    a, b = parts_of(a), parts_of(b)
    return np.asarray(((a != b) & ((a == a) | (b == b))).any(axis=-1))


class Comparison:
    """Runs the GPU side, and compares it with `run`, the reference's run on the same arguments."""

    def __init__(self, given: Arguments, cpu: CpuSide, run: Run, margin: Margin | None) -> None:
        self._given, self._cpu = given, cpu
        after = arrays_of(run.roots)
        self.written = _written(given, after)
        changed = [name for name in self.written if not name.startswith("return")]
        self._expected = expected = expected_of(given.cpu, run.roots, changed)
        # An argument that is also returned counts as the argument.
        self.written = {name: self.written[name] for name in (*changed, *expected.returned)}
        self.cells = sum(after[name].size for name in (*changed, *expected.returned))
        self.device = run_on_device(given, expected)
        self.precision = precision_of(self.device.entries)
        if cpu.compiled:  # Numba keeps no track of which values NumPy has in float32.
            self.precision = self.precision.of_singles()
        self.misfits: dict[str, str] = {}
        """For each array whose cells could not be paired up, the reason as a sentence."""
        self.from_junk: dict[str, Mask] = {}
        """The cells that change with what a `DeviceArray.empty` held."""
        self.arrays: dict[str, Differences] = {}
        for name, array in after.items():
            is_argument_again = name in expected.outputs and name not in (
                *changed,
                *expected.returned,
            )
            if is_argument_again and find(self.device.roots, name) is None:
                continue
            actual, misfit = self._actual(name, array)
            if misfit:
                self.misfits[name] = f"`{name}` has shape {array.shape} on the CPU, but {misfit}."
            elif not is_argument_again or not self._is_argument(name):
                self.arrays[name] = Differences(name, array, actual, self.precision, margin)
        self.noisy = cpu.noisy_runs(given.cpu, self.precision)
        self.noisy_runs = 0
        if margin is None:
            noisy_run = partial(self.noisy.run, given)
            self.noisy_runs = explain_by_noise(self.arrays, noisy_run, self.precision.accuracy)

    def _is_argument(self, name: str) -> bool:
        """Whether the GPU function returns one of its arguments under this name."""
        roots = self.device.roots
        return any(find(roots, name) is roots[other] for other in roots if other != "return")

    @cached_property
    def _with_other_junk(self) -> Roots:
        return run_on_device(self._given, self._expected, LOW_JUNK).roots

    @cached_property
    def _with_same_junk(self) -> Roots:
        return run_on_device(self._given, self._expected).roots

    def plain_call(self) -> Callable[[], object]:
        """One more call of the GPU side, to be timed: its arguments are copied already."""
        return unobserved(self._given, self._expected, waits=bool(self.device.entries))

    def _actual(self, name: str, expected: AnyArray) -> tuple[AnyArray, str]:
        """The GPU's cells, or why there are none. Where junk matters, those of the worse run."""
        value = find(self.device.roots, name)
        is_alike = type(value) is np.ndarray and value.shape == expected.shape
        if is_alike and {value.dtype.kind, expected.dtype.kind} <= set("biufc"):
            actual, misfit = value, ""  # Without the copy that `fitted` makes.
        else:
            actual, misfit = fitted(value, expected)
        if misfit or not self.device.has_empties:
            return actual, misfit
        other, misfit = fitted(find(self._with_other_junk, name), expected)
        if misfit or not (changes := _far_apart(actual, other)).any():
            return actual, misfit
        same, _ = fitted(find(self._with_same_junk, name), expected)
        self.from_junk[name] = changes & ~_far_apart(actual, same)  # A race differs each time.
        return np.where(changes & ~_far_apart(expected, actual), other, actual), ""

    @property
    def fails(self) -> bool:
        return bool(self.misfits) or any(x.unexplained.any() for x in self.arrays.values())

    def is_repeatable(self, may_take_long: bool) -> bool:
        """Whether what the noisy runs explained is due to their noise, and not to the reference.

        That takes another run, which is made if cells were excused or if `may_take_long` is False.
        """
        arrays = self.arrays.values()
        if not any((x.excused if may_take_long else x.explained).any() for x in arrays):
            return True
        with quietly():
            again = self._cpu.again(self._given).roots
        return all(each.is_repeated(numbers_at(again, each.name)) for each in arrays)


def _far_apart(a: AnyArray, b: AnyArray) -> Mask:
    """The cells that differ by more than the order of atomic additions can cause."""
    a, b = parts_of(a), parts_of(b)
    with np.errstate(all="ignore"):
        return np.asarray(apart(a, b, VISIBLE * np.minimum(np.abs(a), np.abs(b))).any(axis=-1))
