"""Plans a port: which loops and statements can share a dispatch, and where it must split.

Neighbours can share if every cell that both touch, and one writes, is touched by the invocation
with the same coordinates in each. A loop that has to run in order stays on the host, and one of
its iterations is planned in turn.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from matrixlog.analysis.history import History
from matrixlog.analysis.iterations import Schedule
from matrixlog.analysis.loops.dependences import Verdict
from matrixlog.analysis.loops.judging import LoopVerdict
from matrixlog.analysis.loops.sharing import Group
from matrixlog.analysis.loops.statements import Execution
from matrixlog.analysis.loops.units import LoopUnit, StatementUnit, Unit
from matrixlog.analysis.loops.verdicts import WAVEFRONTS
from matrixlog.model.recording import KEPT_RUNS

_TRIED_ITERATIONS = 3
"""The first iteration of a time loop often leaves something out, so the fullest is planned."""
_MOST_STEPS = 200
"""A block with more loops and statements than this has been unrolled, and is planned no further."""
_DEEPEST = 8
"""How deeply loops on the host may nest in a plan; recursion would go on for ever."""


@dataclass(frozen=True, kw_only=True)
class PlanStep:
    """A `dispatch`, a loop to `repeat` on the host or to run as `wavefronts`, or `serial` code."""

    kind: Literal["dispatch", "repeat", "wavefronts", "serial"]
    lines: tuple[tuple[str, int], ...]
    """The path and line of each loop and statement in it; of a `repeat`, just its own."""
    verdicts: tuple[Verdict, ...] = ()
    """For each of `lines`."""
    shape: tuple[int, ...] = ()
    """How many invocations a dispatch had along each axis in this run, if that is known."""
    split: str = ""
    """Why it is not part of the dispatch before it."""
    steps: tuple["PlanStep", ...] = ()
    """What a `repeat` does in each iteration."""

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "lines": [{"path": path, "line": line} for path, line in self.lines],
            "verdicts": list(self.verdicts),
            "shape": list(self.shape),
            "split": self.split or None,
            "steps": [step.to_json() for step in self.steps],
        }


@dataclass(frozen=True)
class _LoopRun:
    """One execution of the loop with this `number` in the recording."""

    number: int
    execution: int
    span: range


def make_plan(
    history: History, loops: Sequence[LoopVerdict], statements: Sequence[Execution]
) -> tuple[PlanStep, ...]:
    """The steps of the whole run, as far as it shows them."""
    return _Planner(history, loops, statements).block(range(1, len(history.recording)), -1, 0)


class _Planner:
    def __init__(
        self, history: History, loops: Sequence[LoopVerdict], statements: Sequence[Execution]
    ) -> None:
        self.history, self.recording = history, history.recording
        self.statements = [each for each in statements if not each.is_inlined]
        self.schedules = [Schedule(loop) for loop in self.recording.loops]
        self.begins = [each.loop.starts[each.first] for each in self.schedules]
        self._splits: dict[tuple[int, int, int], str] = {}
        """By loop, source and line: why some iteration had to split before that line."""
        self.slanted = {
            (x.path, x.line)
            for x in loops
            if x.dependences and x.dependences[0].advice.startswith(WAVEFRONTS)
        }
        by_place = {(x.path, x.line, x.column): x.at_worst or x.verdict for x in loops}
        self.verdicts = [
            by_place[self._path(loop.source), loop.line, loop.column]
            for loop in self.recording.loops
        ]

    def _path(self, source: int) -> str:
        return self.recording.sources[source].path

    def block(self, span: range, outer: int, depth: int) -> tuple[PlanStep, ...]:
        """The steps for a stretch of nodes: the run, or an iteration of the loop `outer`."""
        steps: list[PlanStep] = []
        group: Group | None = None
        done, split = span.start, ""

        def close(next_step: PlanStep | None = None) -> None:
            nonlocal group, split
            if group:
                steps.append(self._dispatch(group, split))
            steps.extend([next_step] if next_step else [])
            group, split = None, ""

        for part in self._parts(span, outer):
            made = part.span if isinstance(part, _LoopRun) else range(part.run.start, part.run.end)
            if serial := self._serial(range(done, made.start)):
                close(serial)
            done = max(done, made.stop)
            unit = StatementUnit(part) if isinstance(part, Execution) else self._loop(part, depth)
            if isinstance(unit, PlanStep):
                close(unit)
            elif group is None:
                group = Group(unit)
            elif reason := self._splits.get((outer, unit.source, unit.line)) or group.add(unit):
                close()
                self._splits[outer, unit.source, unit.line] = reason
                group, split = Group(unit), reason
        close(self._serial(range(done, span.stop)))
        return tuple(steps)

    def _dispatch(self, group: Group, split: str) -> PlanStep:
        lines = {(self._path(unit.source), unit.line): unit.verdict for unit in group.units}
        return PlanStep(
            kind="dispatch",
            lines=tuple(lines),
            verdicts=tuple(lines.values()),
            shape=() if group.units[0].stands_alone else group.shape,
            split=split,
        )

    def _serial(self, span: range) -> PlanStep | None:
        """The step for assignments to single cells between the loops and statements, if any."""
        sites = self.recording.sites
        made = np.unique(self.recording.site[span.start : max(span.start, span.stop)]).tolist()
        lines = {
            (self._path(site.source), site.line): None
            for site in (sites[number] for number in made)
            if site.op == "store"
            and site.scope
            and site.text.partition("=")[0].rstrip(" +-*/").endswith("]")
        }
        return PlanStep(kind="serial", lines=tuple(lines)) if lines else None

    def _parts(self, span: range, outer: int) -> list[_LoopRun | Execution]:
        """The loops and statements directly inside a stretch of nodes, in order."""
        loops = list(self._loops(span, outer))
        statements = [
            each
            for each in self.statements
            if span.start <= each.run.start
            and each.run.end <= span.stop
            and not any(
                x.span.start <= each.run.start and each.run.end <= x.span.stop for x in loops
            )
        ]
        parts: list[_LoopRun | Execution] = [*loops, *statements]
        return sorted(parts, key=lambda x: x.span.stop if isinstance(x, _LoopRun) else x.run.end)

    def _loops(self, span: range, outer: int) -> Iterator[_LoopRun]:
        """A loop first starts after those around it, so only later ones can be inside `outer`."""
        at = span.start
        for _ in range(_MOST_STEPS):
            found = []
            for number in range(outer + 1, len(self.schedules)):
                begins, ends = self.begins[number], self.schedules[number].loop.ends
                k = max(int(np.searchsorted(begins, at)), int(np.searchsorted(ends, at, "right")))
                if k < len(ends) and ends[k] <= span.stop:
                    found.append(_LoopRun(number, k, range(begins[k], ends[k])))
            if not found:
                return
            run = min(found, key=lambda each: (each.span.start, each.number))
            at = run.span.stop
            if run.span:
                yield run

    def _iterations(self, run: _LoopRun, most: int = _TRIED_ITERATIONS) -> list[range]:
        """The nodes of each of an execution's first iterations."""
        schedule = self.schedules[run.number]
        first = int(schedule.first[run.execution])
        count = min(most, int(schedule.loop.counts[run.execution]))
        return [
            range(schedule.loop.starts[k], schedule.stops[k]) for k in range(first, first + count)
        ]

    def _loop(self, run: _LoopRun, depth: int) -> Unit | PlanStep:
        """A loop as a unit of a dispatch, or as the step that keeps it on the host."""
        verdict, loop = self.verdicts[run.number], self.schedules[run.number].loop
        bodies = {span: self._parts(span, run.number) for span in self._iterations(run)}
        body = max(bodies, key=lambda span: len(bodies[span]))
        widest = max((x.cells for x in bodies[body] if isinstance(x, Execution)), default=0)
        lines = ((self._path(loop.source), loop.line),)
        if lines[0] in self.slanted:
            return PlanStep(kind="wavefronts", lines=lines, verdicts=(verdict,))
        # A few passes over large arrays, such as one for each channel, are too few invocations.
        if (
            verdict == "sequential"
            or widest > loop.counts[run.execution]
            or (verdict == "unknown" and bodies[body])
        ):
            steps = self._repeated(run, depth + 1) if depth < _DEEPEST else ()
            if any(step.kind != "serial" for step in steps):
                return PlanStep(kind="repeat", lines=lines, verdicts=(verdict,), steps=steps)
            return PlanStep(kind="serial", lines=lines, verdicts=(verdict,))
        return LoopUnit(self.history, self._nest(run), run.span, verdict)

    def _repeated(self, run: _LoopRun, depth: int) -> tuple[PlanStep, ...]:
        """The steps of a loop's fullest iteration, split wherever any of the first few needs it."""
        kinds: dict[tuple[object, ...], range] = {}
        for span in self._iterations(run, KEPT_RUNS):
            parts = self._parts(span, run.number)
            # The very first iteration is often a special case, so another is always tried.
            kind = [x.layout if isinstance(x, Execution) else x.number for x in parts]
            kinds.setdefault((*kind, min(len(kinds), 1)), span)
        bodies = [kinds[kind] for kind in sorted(kinds, key=len)]
        return [self.block(span, run.number, depth) for span in bodies][-1]

    def _nest(self, run: _LoopRun) -> list[Schedule]:
        """A loop, and those inside it that can be further axes of its dispatch."""
        nest, verdict = [self.schedules[run.number]], self.verdicts[run.number]
        allowed = {"parallel", "double-buffer", verdict} - {"scan", "unknown"}
        while True:
            bodies = [(span, self._parts(span, run.number)) for span in self._iterations(run)]
            span, parts = max(bodies, key=lambda body: len(body[1]))
            if len(parts) != 1 or not isinstance(run := parts[0], _LoopRun):  # type: ignore[assignment]
                return nest
            around = (range(span.start, run.span.start), range(run.span.stop, span.stop))
            if self.verdicts[run.number] not in allowed or any(map(self._serial, around)):
                return nest
            nest.append(self.schedules[run.number])
