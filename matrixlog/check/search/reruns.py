"""Runs the GPU function again on the given input, in the other ways in which it may really run."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from matrixlog.analysis.passes import downstream
from matrixlog.check.cells import as_array, cell_at, find, parts_of
from matrixlog.check.compare import Compared, apart
from matrixlog.check.inconclusive import inconclusive
from matrixlog.check.logged import run_plainly
from matrixlog.check.search import describe
from matrixlog.check.search.close_calls import settled
from matrixlog.check.search.host_poison import poisoning_host
from matrixlog.check.search.trials import Trial, Trials
from matrixlog.gpu.logging.capture import capture
from matrixlog.gpu.logging.dispatch import Dispatch
from matrixlog.gpu.logging.poison import POISONS
from matrixlog.gpu.logging.unfriendly import IN_ORDER, SCHEDULES, Schedule, Stalled, unfriendly
from matrixlog.gpu.sanitize.watch import Watched, watching_wgpu
from matrixlog.model.evidence import Evidence
from matrixlog.model.findings import Kind
from matrixlog.model.gpu_errors import LoopCutError
from matrixlog.model.recording import Mask, Source
from matrixlog.render.phrases import cell_name

_SUM_ORDER = 1e-4
"""A sum of thousands of float32 terms changes by less than this share with their order."""


class Reruns:
    """Each method makes some runs, and yields findings if the results change."""

    def __init__(self, trials: Trials) -> None:
        self._trials, self._logged = trials, trials.logged
        self.is_repeatable = True
        """False once the GPU function is known to give other results when it is called again."""

    def _run(self, poison: int = 0) -> dict[str, Any]:
        trials = self._trials
        with warnings.catch_warnings(action="ignore"):  # The first run has shown them.
            return run_plainly(trials.given.copy(), trials.first.reference.expected, poison)

    def _failure(self, roots: Mapping[str, Any]) -> Trial | None:
        """The comparison of a run with the reference, if it fails where the logged run did not."""
        names = self._trials.first.arrays
        if all(_same(find(roots, name), find(self._logged.roots, name)) for name in names):
            return None
        trial = settled(self._trials, self._trials.compared(roots))
        return trial if trial.fails else None

    def watching_wgpu(self) -> Watched:
        """Log what the GPU function dispatches through wgpu-py itself, and not through `Kernel`."""
        with watching_wgpu() as watched:
            try:
                self._run()
            except Exception as error:  # The first call went well, so its values can be compared.
                watched.skipped(f"the GPU function raised {type(error).__name__} in a second call.")
        return watched

    def in_other_orders(self) -> Iterator[Evidence]:
        """Report a `race` for each output that changes with the order of atomic operations."""
        dispatches = self._logged.capture.dispatches
        blamed = {x: _first_lines(x, dispatches) for x in SCHEDULES}
        if not any(blamed.values()):
            return
        runs: dict[Schedule, Trial] = {}
        for schedule in (IN_ORDER, *(x for x in SCHEDULES if blamed[x])):
            try:
                with unfriendly(schedule):
                    runs[schedule] = self._trials.compared(self._run())
            except Stalled as error:
                yield Evidence(**vars(error.finding), source=error.source)
                return
            if changed := self._changed(runs[IN_ORDER], runs[schedule]):
                source, lines = blamed[schedule] or (None, ())
                for name, cells in changed.items():
                    values = _two_values(
                        runs[IN_ORDER].arrays[name], runs[schedule].arrays[name], cells
                    )
                    message = (
                        f"The result changes when {schedule.description}. {values} "
                        f"{schedule.advice}"
                    )
                    yield _about(name, cells, "race", message, source, lines)
                return

    def with_other_poisons(self) -> Iterator[Evidence]:
        """Report each output that changes with what `DeviceArray.empty` or `np.empty` holds."""
        on_device, on_host = self._empty_behind_outputs()
        runs = []
        for poison in range(POISONS if on_device or on_host else 0):
            try:
                with poisoning_host(poison) if on_host else nullcontext():
                    runs.append(self._trials.compared(self._run(poison)))
            except LoopCutError:  # A poison has become the bound of a loop.
                yield from self._logged.unset_reads[:1]
                return
            changed = self._changed(runs[0], runs[-1], self._never_written)
            for name, cells in changed.items():
                values = _two_values(runs[0].arrays[name], runs[-1].arrays[name], cells)
                if reads := self._logged.unset_reads:
                    yield replace(
                        reads[0], message=f"{reads[0].message} That reaches {name}: {values}"
                    )
                    return
                maker = "np.empty" if on_host else "DeviceArray.empty"
                message = (
                    f"{name} depends on cells of {maker} that nothing wrote, and changes with what "
                    f"they held: {values} Write them first, or start from zeros."
                )
                yield _about(
                    name, cells, "uninitialized", message, *self._logged.stores(name, cells)
                )
            if changed:
                return

    def _never_written(self, name: str, shape: tuple[int, ...]) -> Mask | bool:
        """The cells that simply are empty memory. They are reported as `unwritten`."""
        return self._logged.follows(name, shape) and self._logged.origins(name)["empty"]

    def _empty_behind_outputs(self) -> tuple[bool, bool]:
        """Whether empty memory of the device, and of the host, may go into some output."""
        logged, graph = self._logged, self._logged.graph
        if graph is None:
            return bool(logged.sources), False
        recording, finals = graph.recording, [np.zeros(0, np.int32)]
        is_empty = recording.nodes_with(["empty"])
        for name, compared in self._trials.first.arrays.items() if is_empty.any() else ():
            if not logged.follows(name, compared.wrong.shape):
                return True, False
            finals.append(graph.final_nodes(name)[~logged.origins(name)["empty"]].ravel())
        on_host = is_empty & (recording.address >= 0)
        device, host = (
            bool(seeds.any() and downstream(recording, seeds)[np.concatenate(finals)].any())
            for seeds in (is_empty & ~on_host, on_host)
        )
        return device or bool(logged.unset_reads), host

    def _changed(
        self,
        old: Trial,
        new: Trial,
        exempt: Callable[[str, tuple[int, ...]], Mask | bool] = lambda name, shape: False,
    ) -> dict[str, Mask]:
        """By output, the cells in which two runs differ by more than rounding can explain."""
        changed = {}
        for name, a in old.arrays.items():
            b = new.arrays[name]
            if a.misfit != b.misfit:
                changed[name] = np.zeros(a.wrong.shape, bool)
                continue
            allowed = np.maximum(a.allowed, b.allowed)
            # Where both are wrong, the tolerance of the right value says little about theirs.
            if a.actual.dtype.kind in "fc":
                size = np.nan_to_num(np.abs(a.actual), posinf=0)
                allowed = allowed + _SUM_ORDER * size * (a.wrong & b.wrong)[..., None]
            cells = apart(a.actual, b.actual, allowed).any(axis=-1) & (a.wrong | b.wrong)
            if cells.any() and (cells := cells & np.logical_not(exempt(name, cells.shape))).any():
                changed[name] = np.asarray(cells)
        is_wrong = changed and any(settled(self._trials, each).fails for each in (old, new))
        return changed if is_wrong else {}

    def without_log(self) -> Iterator[Evidence]:
        """Compare the kernels as they will be used. The log changes how a driver compiles them."""
        if not self._logged.sources or (trial := self._failure(self._run())) is None:
            return
        with capture():
            again = self._failure(self._run())
        self.is_repeatable = again is None
        for name, compared in trial.arrays.items():
            if not compared.fails:
                continue
            finding = describe.wrong_values(self._logged, trial, name, compared.wrong)
            if self.is_repeatable:
                message = (
                    "The kernel is right with the access log and wrong without it, as it will be "
                    f"used. {finding.message} Look for a result that depends on timing, or on how "
                    "the driver optimises."
                )
                yield replace(finding, message=message)
            else:
                yield inconclusive(
                    "The GPU function is right only when it is first called, so it keeps state "
                    "outside its arguments, and no further run could be checked. In the second "
                    f"call: {finding.message}",
                    name,
                    compared.wrong,
                )
                return


def _first_lines(
    schedule: Schedule, dispatches: list[Dispatch]
) -> tuple[Source, tuple[int, ...]] | None:
    """The atomics that the schedule can affect, in the first module that has any."""
    found = [(each.source, line) for each in dispatches for line in schedule.lines(each)]
    if not found:
        return None
    return found[0][0], tuple(sorted({line for source, line in found if source == found[0][0]}))


def _two_values(a: Compared, b: Compared, cells: Mask) -> str:
    """A sentence on how an output differs between two runs."""
    if not cells.any():
        return f"The shape of {a.name} is not the same in two runs."
    cell = cell_at(cells.shape, cells.argmax())
    first, second, right = (describe.number_text(x[cell]) for x in (a.actual, b.actual, a.expected))
    return (
        f"{cell_name(a.name, cell)} is {first} in one run and {second} in another, and should be "
        f"{right}."
    )


def _about(
    name: str, cells: Mask, kind: Kind, message: str, source: Source | None, lines: tuple[int, ...]
) -> Evidence:
    """An error about some cells of an output."""
    finding = inconclusive(message, name, cells, severity="error", source=source, lines=lines)
    return replace(finding, kind=kind)


def _same(a: Any, b: Any) -> bool:
    """Whether two results hold exactly the same numbers."""
    a, b = as_array(a), as_array(b)
    if a is None or b is None:
        return a is b
    return a.shape == b.shape and a.dtype == b.dtype and not apart(parts_of(a), parts_of(b)).any()
