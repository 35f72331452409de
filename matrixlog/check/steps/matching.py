"""Pairs the buffers that the GPU's steps wrote with the stages of the reference."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Literal

import numpy as np

from matrixlog.analysis.cells.needs import gather, members
from matrixlog.check.compare import apart
from matrixlog.check.logged import Logged
from matrixlog.check.reference import Reference
from matrixlog.check.steps.record import Step, Written
from matrixlog.check.steps.stages import Stage, Stages
from matrixlog.model.recording import Ints, Mask
from matrixlog.render.report import site_text
from matrixlog.tracer.shadows import AnyArray

_ALIKE = 0.5
"""Without a name to go by, a stage must correlate this well with a buffer, or equal this share of
it. Unrelated arrays of a few dozen cells stay below that."""


@dataclass(frozen=True, eq=False)
class Match:
    """A buffer after one step, and the stage of the reference that it stands for."""

    step: Step
    written: Written
    stage: Stage
    wrong: Mask
    basis: Literal["name", "shape and values", "shape alone", "the result"] = "shape and values"


class Matching:
    """`right` has the buffers that equal a stage. Others are wrong, or have no counterpart."""

    def __init__(self, reference: Reference, logged: Logged) -> None:
        self._reference, self._logged, self.steps = reference, logged, logged.steps
        self.stages = Stages(reference)
        self._tables: dict[int, tuple[AnyArray, AnyArray]] = {}
        self._stored = {x: self._cells(step, x) for step in self.steps for x in step.written}
        self._ever: dict[object, Mask] = {}
        for each, cells in self._stored.items():
            earlier = self._ever.get(each.buffer, cells)
            self._ever[each.buffer] = cells | earlier if earlier.shape == cells.shape else cells
        self.right: dict[Written, Match] = {}
        for step in self.steps:
            for each in step.written:
                stages, wrong = self._compare(each)
                equal = np.flatnonzero(~wrong.any(axis=1)).tolist()
                if (at := min(equal, key=lambda at: not stages[at].name, default=None)) is not None:
                    self.right[each] = Match(step, each, stages[at], wrong[at])
        # A buffer that is named after a stage should be that, and not a part of its formula.
        for each, match in list(self.right.items()):
            if (meant := self.meant(match)) and meant.basis == "name":
                del self.right[each]

    def meant(self, match: Match) -> Match | None:
        """For a buffer that equals only a temporary array, the stage that it may be meant to be."""
        if match.stage.name or not (meant := self._counterpart(match.step, match.written)):
            return None
        return None if self._is_finished_later(meant) else meant

    @staticmethod
    def _cells(step: Step, written: Written) -> Mask:
        """Which of the buffer's numbers the step stored to."""
        dispatch = step.dispatch
        addresses = dispatch.bound[written.binding].parts[()]
        stored = dispatch.recording().final[addresses] != addresses + 1
        if stored.size == len(written.values):
            return np.asarray(stored.ravel())
        cells = stored.any(axis=-1).ravel()
        return np.repeat(cells, len(written.values) // max(1, len(cells)))

    def table(self, size: int) -> tuple[AnyArray, AnyArray]:
        """The values of all stages of a size, a row each, and how far rounding may move them.

        That is -1 for a cell that the reference had not set.
        """
        if size not in self._tables:
            reference, stages = self._reference, self.stages.of_size(size)
            nodes = np.array([each.nodes for each in stages], np.int32).reshape(-1, size)
            allowed = np.zeros(nodes.shape)
            for row, own in zip(allowed, nodes if reference.has_floats else (), strict=False):
                row[:] = reference.tolerance.of(own[:, None])[:, 0]
            allowed[(nodes == 0) | reference.recording.nodes_with(["empty"])[nodes]] = -1
            self._tables[size] = reference.recording.value[nodes], allowed
        return self._tables[size]

    def _compare(self, written: Written) -> tuple[list[Stage], Mask]:
        """The stages of the buffer's size, and for each the numbers that differ from it.

        Cells that only other steps store to are left out. So is padding at the end.
        """
        size, ever = len(written.values), self._ever[written.buffer]
        if not self.stages.of_size(size) and ever.any():
            size = int(np.flatnonzero(ever)[-1]) + 1
        stages = self.stages.of_size(size)
        expected, allowed = self.table(size)
        wrong = apart(expected, written.values[None, :size].astype(float), allowed)
        return stages, wrong & (allowed >= 0) & (self._stored[written] | ~ever)[:size]

    def name(self, step: Step) -> str:
        """Such as "step 2 of 3 (`scan` of sum.wgsl, dispatched at app.py:40)"."""
        assert self._logged.graph
        recording, dispatch = self._logged.graph.recording, step.dispatch
        call = site_text(recording, replace(recording.sites[step.site], text=""))
        kernel = f"`{dispatch.entry}` of {PurePath(dispatch.source.path).name}"
        return f"step {step.number} of {len(self.steps)} ({kernel}, dispatched at {call})"

    def holding(
        self, values: AnyArray, allowed: AnyArray | float = 0
    ) -> tuple[Step, Written] | None:
        """The last step that left these values in a buffer."""
        for step in reversed(self.steps):
            for each in step.written:
                fits = each.values.size == values.size
                if fits and not apart(values, each.values.reshape(values.shape), allowed).any():
                    return step, each
        return None

    def is_right(self, step: Step) -> bool:
        return bool(step.written) and all(each in self.right for each in step.written)

    def suspects(self, nodes: Ints) -> list[Step]:
        """The steps behind these nodes of the GPU's trace, as far back as the first right ones."""
        assert self._logged.graph
        recording = self._logged.graph.recording
        seeds = {node: 1 << at for at, step in enumerate(self.steps) for node in step.nodes}
        groups = [nodes]
        for step in self.steps:
            own = slice(step.nodes.start, step.nodes.stop)
            parents = np.union1d(recording.left[own], recording.right[own])
            groups.append(parents[parents < own.start])
        sets = iter(gather(recording, seeds, np.concatenate(groups)))
        behind = [0] * len(groups)
        for at, group in enumerate(groups):
            for _ in range(len(group)):
                behind[at] |= next(sets)
        reached = behind[0]
        for at in reversed(range(len(self.steps))):
            if reached >> at & 1 and not self.is_right(self.steps[at]):
                reached |= behind[at + 1]
        steps = (self.steps[at] for at in members(reached))
        return [step for step in steps if not self.is_right(step)]

    def differing(self, steps: list[Step]) -> Iterator[Match]:
        """In order, the buffers of these steps that have a counterpart and differ from it."""
        for step in steps:
            for written in step.written:
                match = None if written in self.right else self._counterpart(step, written)
                if match and not self._is_finished_later(match):
                    yield match

    def _is_finished_later(self, match: Match) -> bool:
        """Whether a later step works towards the same stage, as the passes of a scan do."""
        stage, buffer = match.stage, match.written.buffer
        family = (x for x in self.stages.of_size(len(stage.nodes)) if x.name == stage.name)
        if any(each.time > stage.time for each in family):
            return False
        left = match.wrong.copy()
        for step in self.steps[match.step.number :]:
            for each in step.written:
                if each.buffer == buffer:
                    left &= ~self._stored[each][: len(left)]
                    continue
                other = self.right.get(each) or self._counterpart(step, each)
                if other and other.stage.time == stage.time:
                    return True
        return not left.any()

    def _counterpart(self, step: Step, written: Written) -> Match | None:
        """The earliest stage, not yet reached, that has the buffer's name or else resembles it."""
        stages, wrong = self._compare(written)
        if not stages or self._is_cleared(step, written):
            return None
        free = self._free(step, stages)
        # A binding may be called `out` whatever it holds, so it names only local variables.
        names = written.variables | {written.binding} - set(self._reference.outputs)
        for at in free:
            if stages[at].name in names:
                return Match(step, written, stages[at], wrong[at], "name")
        expected = self.table(wrong.shape[1])[0]
        scores = {at: _likeness(expected[at], written.values, wrong[at]) for at in free}
        best = max(scores, key=lambda at: sum(scores[at]), default=None)
        if best is None or max(scores[best]) < _ALIKE:
            return None
        at = next(at for at in free if stages[at].name == stages[best].name)
        return Match(step, written, stages[at], wrong[at])

    def _free(self, step: Step, stages: list[Stage]) -> list[int]:
        """The positions of the named stages that no step equals, and that no earlier one passed."""
        reached: dict[str, int] = {}
        for each in self.right.values():
            for twin in self.stages.of_size(len(each.stage.nodes)):
                if twin.time == each.stage.time and each.step.number < step.number:
                    reached[twin.name] = max(reached.get(twin.name, 0), twin.time)
        taken = {each.stage.time for each in self.right.values()}
        if self._reads_data(step):  # It is then no counterpart of `total = 0`.
            from_data = self._reference.graph.from_data
            computed = {each.name for each in stages if from_data[each.nodes].any()}
            taken |= {
                each.time
                for each in stages
                if each.name in computed and len(each.nodes) == 1 and not from_data[each.nodes[0]]
            }
        return [
            at
            for at, each in enumerate(stages)
            if each.name and each.time > reached.get(each.name, 0) and each.time not in taken
        ]

    def as_output(self, step: Step, written: Written, name: str) -> Match | None:
        """Pair a buffer that became the output `name` with that output's last stage."""
        stages, wrong = self._compare(written)
        at = max((at for at, each in enumerate(stages) if each.name == name), default=None)
        if at is None or written in self.right:
            return None
        return Match(step, written, stages[at], wrong[at], "the result")

    def by_elimination(self, steps: list[Step], later: Match) -> Match | None:
        """Pair the first unexplained buffer before `later` with the first stage that is left.

        A badly wrong buffer does not resemble its stage. So this goes by order, if just as many
        stages as buffers are left. One with the stage's values in another order has another layout.
        """
        unknown = [
            (step, each)
            for step in steps
            if step.number < later.step.number
            for each in step.written
            if each not in self.right and not self._is_cleared(step, each)
        ]
        if len({len(x.values) for _, x in unknown}) != 1 or self._counterpart(*unknown[0]):
            return None
        step, written = unknown[0]
        stages, wrong = self._compare(written)
        left = {
            stages[at].time: at
            for at in self._free(step, stages)
            if stages[at].time < later.stage.time and len(stages[at].nodes) > 1
        }
        if len(left) != len(unknown):
            return None
        at = left[min(left)]
        expected, allowed = (each[at] for each in self.table(wrong.shape[1]))
        values = np.sort(written.values[: len(expected)].astype(float))
        if not apart(np.sort(expected), values, allowed.max()).any():
            return None
        return Match(step, written, stages[at], wrong[at], "shape alone")

    def _is_cleared(self, step: Step, written: Written) -> bool:
        """Whether the step only filled the buffer with a constant."""
        is_constant = len(np.unique(written.values[self._stored[written]])) <= 1
        return is_constant and not self._reads_data(step)

    def _reads_data(self, step: Step) -> bool:
        assert self._logged.graph
        return bool(self._logged.graph.from_data[step.nodes.start : step.nodes.stop].any())


def _likeness(expected: AnyArray, actual: AnyArray, wrong: Mask) -> tuple[float, float, float]:
    """Three measures up to 1: the share of equal numbers, the correlation, and the nearness.

    Cells that are zero on both sides do not count. Nearness is half as much for a long array, since
    unrelated numbers of one range are near each other on average.
    """
    actual = actual[: len(expected)].astype(float)
    counts = np.isfinite(expected) & np.isfinite(actual) & ((expected != 0) | (actual != 0))
    if not counts.any():
        return 0, 0, 0
    expected, actual, equal = expected[counts], actual[counts], float(1 - wrong[counts].mean())
    nearness = 1 - np.abs(actual - expected).sum() / (np.abs(actual) + np.abs(expected)).sum()
    if len(expected) < 4:  # Any two or three numbers correlate.
        return equal, 0, nearness
    with np.errstate(all="ignore"):
        return equal, np.nan_to_num(np.corrcoef(expected, actual)[0, 1]), nearness / 2
