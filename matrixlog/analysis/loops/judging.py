"""One verdict for each loop in the source, from all its executions and from what is proved."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

import numpy as np

from matrixlog.analysis.history import History
from matrixlog.analysis.loops.certainty import Certainty
from matrixlog.analysis.loops.dependences import Dependence, worst_by_variable
from matrixlog.analysis.loops.verdicts import LoopJudge
from matrixlog.model.recording import Loop, Mask

Place = tuple[int, int, int]
"""The source, line and column of a loop."""


@dataclass(frozen=True, kw_only=True)
class LoopVerdict(Certainty):
    """The verdict on one `for`, `while` or comprehension, over all its executions."""

    column: int
    for_this_input: bool
    """Whether an index or a branch depended on the data, so that other data may give another."""
    iterations: int
    """The most that one execution had."""
    dependences: tuple[Dependence, ...]
    unseen: str = ""
    """What the run did not show of the loop, such as "line 7 never ran"."""

    def to_json(self) -> dict[str, Any]:
        return {
            **super().to_json(),
            "unseen": self.unseen or None,
            "for_this_input": self.for_this_input,
            "iterations": self.iterations,
            "dependences": [dependence.to_json() for dependence in self.dependences],
        }


@dataclass(frozen=True)
class Judged:
    """The verdicts on the loops of a run, and masks of the sites of counters and of folds."""

    verdicts: list[LoopVerdict]
    is_counter: Mask
    is_fold: Mask


def judge_loops(history: History) -> Judged:
    """Judge every loop that ran, in the order of the source."""
    judged, ordered = _judge(history)
    # Only now is it known to which loops the order of a dict matters, and so to those that fill it.
    return _judge(History(history.graph, ordered))[0] if ordered else judged


def _judge(history: History) -> tuple[Judged, set[int]]:
    """The verdicts, and the `order` sites of the loops whose items cannot be reordered."""
    recording = history.recording
    by_place: dict[Place, list[Loop]] = defaultdict(list)
    for loop in recording.loops:
        by_place[loop.source, loop.line, loop.column].append(loop)
    judged = Judged([], *np.zeros((2, len(recording.sites)), bool))
    ordered: set[int] = set()
    for (source, line, column), logs in sorted(by_place.items()):
        found, is_steered, unrun = list[Dependence](), False, set[tuple[int, int]]()
        for log in logs:
            judge = LoopJudge(history, log)
            found += judge.dependences()
            is_steered |= judge.is_steered()
            unrun |= {(write.source, write.line) for write in judge.unrun()}
            judged.is_counter[list(judge.counters)] = judged.is_fold[list(judge.folds)] = True
            if judge.is_ordered:
                ordered |= {
                    number
                    for number, site in enumerate(recording.sites)
                    if (site.op, site.source, site.line) == ("order", source, line)
                }
        dependences = worst_by_variable(found)
        verdict = LoopVerdict(
            path=recording.sources[source].path,
            line=line,
            column=column,
            verdict=dependences[0].verdict if dependences else "parallel",
            for_this_input=is_steered,
            iterations=max(int(log.counts.max()) for log in logs),
            dependences=dependences,
        )
        if verdict.iterations < 2:
            verdict = replace(verdict, unseen="it ran only once")
        elif unrun:
            file, first = min(unrun)
            where = f" of {PurePath(recording.sources[file].path).name}" * (file != source)
            verdict = replace(verdict, unseen=f"line {first}{where} never ran")
        if verdict.unseen and not dependences:
            verdict = replace(verdict, verdict="unknown")
        judged.verdicts.append(verdict)
    return judged, ordered
