"""The verdicts, and the record of how one variable ties a loop's iterations together."""

from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from matrixlog.model.recording import Cell

Verdict = Literal[
    "parallel", "double-buffer", "reduction", "scatter", "scan", "sequential", "unknown"
]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
"""From the easiest to port to the hardest. A loop gets the last that any of its variables has."""

ADVICE: dict[Verdict, str] = {
    "double-buffer": "Read from one array and write to a second.",
    "reduction": "Give each output cell an invocation that gathers its terms, or use a tree.",
    "scatter": "Use atomics, or sort by the index and reduce each segment.",
    "scan": (
        "Work out all the running values first with gpu_ports.scan, "
        "or use gpu_ports.compaction.compact to keep some items."
    ),
    "sequential": "Run one dispatch for each step, and look for parallel work inside the step.",
    "unknown": "Write the call out as loops or NumPy, or move it out of the loop.",
}


@dataclass(frozen=True, kw_only=True)
class Access:
    """One side of a conflict."""

    action: Literal["reads", "writes", "decides to go on", "runs", "calls"]
    iteration: str
    path: str
    line: int


@dataclass(frozen=True, kw_only=True)
class Dependence:
    """How one variable ties a loop's iterations together, with the first two that show it."""

    variable: str
    verdict: Verdict
    cell: Cell | None
    accesses: tuple[Access, ...]
    distance: tuple[int, int] | None
    """The least and the most iterations between two accesses that conflict."""
    reason: str
    advice: str

    def to_json(self) -> dict[str, Any]:
        return {
            "variable": self.variable,
            "verdict": self.verdict,
            "cell": None if self.cell is None else list(self.cell),
            "iterations": [access.iteration for access in self.accesses],
            "lines": [access.line for access in self.accesses],
            "distance": self.distance and list(self.distance),
            "reason": self.reason,
            "advice": self.advice,
        }


def worst_by_variable(dependences: list[Dependence]) -> tuple[Dependence, ...]:
    """Keep the dependence with the worst verdict for each variable, and put the worst first.

    Its distances are widened to cover the variable's other dependences with that verdict.
    """
    worst: dict[str, Dependence] = {}
    for new in sorted(dependences, key=lambda dependence: -VERDICTS.index(dependence.verdict)):
        old = worst.setdefault(new.variable, new)
        if old.verdict == new.verdict and old.distance and new.distance:
            spans = (*old.distance, *new.distance)
            worst[new.variable] = replace(old, distance=(min(spans), max(spans)))
    return tuple(worst.values())
