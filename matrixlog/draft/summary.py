"""What became of each loop, and what a draft assumes."""

import math
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import PurePath
from typing import Any

from matrixlog.draft.compose import Composed
from matrixlog.draft.host.arguments import written_arguments
from matrixlog.draft.plan.planner import on_the_host
from matrixlog.draft.runtime.storage import LARGEST_FLOAT
from matrixlog.draft.wgsl.names import comment_text
from matrixlog.program.nodes import (
    ASSUMED,
    ASSUMED_IN_BOUNDS,
    Const,
    For,
    HostCall,
    Place,
    Require,
    While,
)
from matrixlog.program.text import text
from matrixlog.program.walk import expressions, statements
from matrixlog.render.phrases import listed

_MAX_SOURCE_WIDTH = 60


@dataclass(frozen=True)
class Outcome:
    """What became of one loop, whole-array statement or call."""

    at: Place
    plan: str
    """`invocations`, `reduction`, `atomic`, `serial` (inside an invocation), `fused` (into
    another loop's kernel), `merged`, `unused`, `host`, or the word of a plan's label."""
    kernel: str = ""
    words: str = ""
    """What a plan says of the loop, in place of the usual words."""

    def __str__(self) -> str:
        if self.words:
            return self.words
        return {
            "invocations": f"an invocation each, in {self.kernel}",
            "reduction": f"an invocation each and a tree, in {self.kernel}",
            "atomic": f"an invocation each, with atomics, in {self.kernel}",
            "fused": f"fused into {self.kernel}",
            "serial": "inside each invocation",
            "merged": "merged with a loop over the same range",
            "unused": "no loop of its own is left",
            "host": "on the host",
        }[self.plan]

    def to_json(self) -> dict[str, Any]:
        return {
            "path": self.at.path,
            "line": self.at.line,
            "plan": self.plan,
            "kernel": self.kernel or None,
        }


def outcomes(draft: Composed) -> list[Outcome]:
    found: dict[tuple[str, int], Outcome] = {}

    def note(at: Place, plan: str, kernel: str = "") -> None:
        found.setdefault((at.path, at.line), Outcome(at, plan, kernel))

    for stmt in on_the_host(draft.plan.program.body):
        if isinstance(stmt, For | While | HostCall) and stmt not in draft.launches:
            note(stmt.at, "host")
    for launch in draft.launches.values():
        kernel = launch.kernel
        plan = "atomic" if kernel.atomics else "reduction" if kernel.is_reduction else "invocations"
        for loop in [] if kernel.is_single else kernel.loops:
            note(loop.at, plan, launch.entry)
    for launch in draft.launches.values():
        for stmt in statements(launch.kernel.body, helpers=True):
            if isinstance(stmt, For | While):
                note(stmt.at, "serial", launch.entry)
    for launch in draft.launches.values():
        for at in launch.kernel.root.fused:
            note(at, "fused", launch.entry)
    kept = {(s.at.path, s.at.line) for s in statements(draft.plan.program.body, helpers=True)}
    for stmt in statements(draft.lowered.body):
        if isinstance(stmt, For):
            survives = any((s.at.path, s.at.line) in kept for s in statements(stmt.body))
            note(stmt.at, "merged" if survives else "unused")
    found |= _labelled(draft)
    for label in dict.fromkeys(each for each in draft.plan.labels if not each.plan):
        if usual := found.get(line := (label.at.path, label.at.line)):
            found[line] = replace(usual, words=f"{usual}; {label.words}")
    return [found[key] for key in sorted(found)]


def _labelled(draft: Composed) -> dict[tuple[str, int], Outcome]:
    """The loops that a plan has its own words for, each with all the kernels that it became."""
    found = {}
    labels = [each for each in draft.plan.labels if each.plan]
    for label in labels:
        line = label.at.path, label.at.line
        own = [each for each in labels if (each.at.path, each.at.line) == line]
        entries = [
            launch.entry
            for launch in draft.launches.values()
            if any(
                isinstance(stmt, For | While) and (stmt.at.path, stmt.at.line) == line
                for stmt in statements([launch.kernel.root], helpers=True)
            )
        ]
        words = "; ".join(dict.fromkeys(each.words for each in own))
        words += f", in {listed(list(dict.fromkeys(entries)))}" if entries else ""
        found[line] = Outcome(own[0].at, own[0].plan, entries[0] if entries else "", words)
    return found


def assumptions(draft: Composed) -> list[str]:
    """Each is guarded: where it fails, the draft raises DraftError."""
    program, written = draft.plan.program, written_arguments(draft.plan)
    others = sum(array.origin == "argument" for array in program.arrays) > 1
    names = sorted(array.label for array in written)
    found = [f"no other argument overlaps {listed(names)}"] * bool(names and others)
    found += [text(each) for each in draft.plan.conditions]
    every = statements(program.body, helpers=True)
    found += [
        each.message
        for each in every
        if isinstance(each, Require) and each.error in (ASSUMED, ASSUMED_IN_BOUNDS)
    ]
    found += [f"{source} is {value!r}" for source, value in program.fixed.items()]
    return list(dict.fromkeys(found))


def infinities(draft: Composed) -> list[str]:
    """A sentence for each number in a kernel that is too large for 32 bits."""
    return list(
        dict.fromkeys(
            f"Line {stmt.at.line}: {part.value} is too large for 32 bits, and becomes an infinity."
            for stmt in statements(draft.plan.kernels, helpers=True)
            for part in expressions(stmt)
            if isinstance(part, Const)
            and isinstance(part.value, float)
            and LARGEST_FLOAT < abs(part.value) < math.inf
        )
    )


def listing(draft: Composed) -> list[str]:
    """The source from the first such line to the last, with each outcome beside its line."""
    lines = []
    for path, group in groupby(outcomes(draft), lambda each: each.at.path):
        notes = {each.at.line: each for each in group}
        source = draft.lowered.sources[path]
        shown = {
            n: comment_text(f"|{source[n - 1].expandtabs(4)}")[1:]
            for n in range(min(notes), max(notes) + 1)
        }
        width = min(max(len(shown[number]) for number in notes), _MAX_SOURCE_WIDTH)
        lines.append(PurePath(path).name)
        for number, code in shown.items():
            note = f"  <- {notes[number]}" if number in notes else ""
            lines.append(f"{number:{len(str(max(notes)))}}  {code:{width}}{note}".rstrip())
    return lines
