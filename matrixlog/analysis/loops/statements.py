"""Gives each whole-array statement a verdict and a formula, as if it were a loop over cells."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from matrixlog.analysis.columns import distinct
from matrixlog.analysis.graph import Graph
from matrixlog.analysis.history import History
from matrixlog.analysis.iterations import Schedule, iterations_at
from matrixlog.analysis.loops.certainty import Certainty
from matrixlog.analysis.loops.dependences import ADVICE, VERDICTS, Verdict
from matrixlog.analysis.loops.excerpt import Excerpt
from matrixlog.analysis.loops.fitting import Domain
from matrixlog.analysis.loops.formulas import Formula, FormulaFinder
from matrixlog.analysis.loops.indexed import indexed_formula, reads_in_step
from matrixlog.analysis.walk import Longs
from matrixlog.model.recording import Ints, Operation, Pattern, Statement, StatementRun

_MEANINGS: dict[Pattern, tuple[Verdict, str, str]] = {
    "reduction": ("reduction", "combines many cells into each result", ADVICE["reduction"]),
    "scan": ("scan", "keeps every partial result", "Use gpu_ports.scan."),
    "scatter": ("scatter", "sends each item to a cell that the data chooses", ADVICE["scatter"]),
    "sort": ("scatter", "sends each item to its place in an order", "Use gpu_ports.sort."),
    "compaction": (
        "scan",
        "places each item by how many were picked before it",
        "Use gpu_ports.compaction.compact. If the items only go back under the same mask, test "
        "the mask in each invocation instead.",
    ),
    "expansion": (
        "scan",
        "finds each cell's item by how many cells were picked before it",
        "Number the picked cells with gpu_ports.scan. If the items came from the same mask, test "
        "the mask in each invocation instead.",
    ),
    "sequential": (
        "sequential",
        "works through the matrix step by step",
        "Give each small matrix an invocation of its own, and leave a large one to a library.",
    ),
}
"""For each way in which an operation ties cells: the verdict, the reason and the way out."""


@dataclass(frozen=True, kw_only=True)
class StatementVerdict(Certainty):
    """The verdict on one whole-array statement, over the executions that were kept."""

    code: str
    cause: str = ""
    """What ties the cells together; empty for `parallel`."""
    advice: str = ""
    formulas: tuple[Formula, ...] = ()
    may_overlap: bool = False
    """Whether it reads the array that it writes, at cells that other scalars could shift."""
    at: str = ""
    """The iterations that the formulas are for, if they may differ in others."""

    @property
    def formula(self) -> str:
        """The formulas in one text, such as `c[i] <- a[i], b[wrap(i-1)]`; empty if it has none."""
        return "; ".join(f"{text} {note}".strip() for text, note in self.joined())

    def joined(self) -> list[tuple[str, str]]:
        """A text and a note for each set of formulas that are about the same cells."""
        reads: dict[tuple[str, str], list[str]] = defaultdict(list)
        for formula in self.formulas:
            if formula.text:
                target, _, terms = formula.text.partition(" <-")
                reads[target, formula.note].append(terms)
        return [(f"{to} <-{','.join(terms)}", note) for (to, note), terms in reads.items()]

    def to_json(self) -> dict[str, Any]:
        return {
            **super().to_json(),
            "code": self.code,
            "cause": self.cause or None,
            "advice": self.advice or None,
            "formula": self.formula or None,
            "formulas": [formula.to_json() for formula in self.formulas],
            "at": self.at or None,
        }


class Execution:
    """One execution of a whole-array statement."""

    def __init__(
        self, history: History, statement: Statement, run: StatementRun, own: Ints
    ) -> None:
        self.recording, self.statement, self.run = history.recording, statement, run
        self.site = history.recording.sites[statement.site]
        self.excerpt = Excerpt(history, run, own)
        self._made = own
        self.is_return = self.site.text.startswith(("return ", "return("))
        self.is_inlined = False
        """Whether this is a helper's `return` that counts as part of its caller's statement."""

    def is_array_work(self) -> bool:
        """False for a statement that only allocates, takes a view, or handles single numbers."""
        excerpt, recording = self.excerpt, self.recording
        ops = {recording.sites[site].op for site in distinct(recording.site[excerpt.own]).tolist()}
        is_fill = not (recording.address[excerpt.leaves] >= 0).any() and not ops & {"store", "gap"}
        computes = bool(ops - {"constant", "empty", "copy", "join", "range", "size"})
        return (
            self.cells > 1
            and bool(len(self.writes) or excerpt.numbers)
            and (computes or not is_fill)
        )

    @cached_property
    def cells(self) -> int:
        """How many cells it writes, or reads if those are more."""
        return max(len(self.writes), int((self.recording.address[self.excerpt.leaves] >= 0).sum()))

    @cached_property
    def graph(self) -> Graph:
        return self.excerpt.graph()

    @cached_property
    def writes(self) -> Ints:
        return self.excerpt.writes()

    @cached_property
    def reads(self) -> tuple[Longs, Ints] | None:
        """`Excerpt.reads` for the cells written."""
        return self.excerpt.reads(self.graph, self.writes)

    @cached_property
    def layout(self) -> bytes:
        """The cells that each node reads and writes. Executions with the same are alike."""
        graph, recording = self.graph, self.graph.recording
        cells = [graph.positions(name)[recording.address] for name in recording.arrays]
        cell = np.maximum.reduce([np.full(len(recording), -1), *cells])
        own = np.arange(1 + len(self.excerpt.leaves), len(recording))
        columns = (own, recording.left[own], recording.right[own], recording.control[own])
        return hashlib.sha256(b"".join(cell[column].tobytes() for column in columns)).digest()

    @cached_property
    def operations(self) -> list[Operation]:
        """Those that tie cells. Picking by a mask does not, if the items are folded or put back."""
        own = [each for each in self.run.operations if each.node in self._made]
        return [
            each
            for k, each in enumerate(own)
            if each.pattern != "masked"
            and not (
                each.pattern == "compaction"
                and any(later.pattern in ("masked", "reduction") for later in own[k:])
            )
        ]

    @property
    def reads_target(self) -> bool:
        """Whether it reads any cell of an array that it writes to."""
        read = self.recording.address[self.excerpt.leaves]
        return any(np.isin(read, cells).any() for cells in self.excerpt.targets.values())

    @cached_property
    def overwrites(self) -> str:
        """The array in which one cell's write replaces what another cell is computed from."""
        address, leaves = self.recording.address, self.excerpt.leaves
        written = address[self.writes[~self.excerpt.history.is_merge[self.writes]]]
        clashes = address[leaves][np.isin(address[leaves], written)]
        if len(clashes) and self.reads:
            cell, read = address[self.writes[self.reads[0]]], address[self.reads[1]]
            clashes = read[(read != cell) & np.isin(read, written)]
        targets = self.excerpt.targets.items()
        return next((name for name, cells in targets if np.isin(clashes[:1], cells).any()), "")

    @cached_property
    def judgement(self) -> tuple[Verdict, str, str]:
        """The verdict, its cause and the way out."""
        recording, own = self.recording, self.excerpt.own
        for gap in own[recording.sites_with(["gap"])[recording.site[own]]][:1]:
            name = recording.site_of(gap).variable
            return "unknown", f"{name} could not be followed", "Write it out as loops or NumPy."
        found = [
            (verdict, f"{each.name} {cause}", advice)
            for each in self.operations
            for verdict, cause, advice in [_MEANINGS[each.pattern]]
        ]
        if self._scatters():
            verdict, cause, advice = _MEANINGS["scatter"]
            found.append((verdict, f"the index array {cause}", advice))
        if found:
            return max(found, key=lambda each: VERDICTS.index(each[0]))
        if self.overwrites:
            cause = f"{self.overwrites} is read at cells that other cells' results overwrite"
            return "double-buffer", cause, ADVICE["double-buffer"]
        return "parallel", "", ""

    def _scatters(self) -> bool:
        """Whether a store has an array of indices that come from the data, or that repeat."""
        recording = self.recording
        stores = self.writes[recording.sites_with(["store"])[recording.site[self.writes]]]
        index = recording.right[stores]
        if len(distinct(index[self.excerpt.history.graph.from_data[index]])) > 1:
            return True
        keys = recording.site[stores].astype(np.int64) << 32 | recording.address[stores]
        return len(distinct(keys)) < len(keys)

    def _from_source(self, pattern: str) -> Formula | None:
        text, excerpt = self.recording.sources[self.site.source].text, self.excerpt
        ranks = {name: cells.ndim - 1 for name, cells in excerpt.operands.items()}
        return indexed_formula(
            text, self.site.line, next(iter(excerpt.targets), ""), ranks, pattern
        )

    def formulas(self) -> tuple[Formula, ...]:
        """Those that fit the cells read, or where the data chooses cells, that of the source."""
        patterns = [each.pattern for each in self.operations] or ["scatter"] * self._scatters()
        is_placed = patterns in (["scatter"], ["sort"], ["compaction"], ["expansion"])
        if is_placed and (formula := self._from_source(patterns[0])):
            return (formula,)
        if set(patterns) == {"compaction"} and self._scatters():  # `a[keys[mask]] = x[mask]`
            patterns = ["scatter"]
            if formula := self._from_source("scatter"):
                return (formula,)
        found = tuple(FormulaFinder(self.graph).formulas())
        if not all(formula.text for formula in found):
            # `image[row, column] = ...` has a formula for the row and column that this run had.
            fixed = tuple(FormulaFinder(self.excerpt.graph(fix_numbers=True)).formulas())
            if all(formula.text for formula in fixed):
                found = tuple(replace(x, note=f"{x.note} in this run".strip()) for x in fixed)
            elif not patterns and (formula := self._from_source("gather")):
                found = (formula,)
        if found and self.excerpt.reads_unnamed:
            note = "it has no name in the statement"
            found = (*found, Formula(found[0].output, "another array", "", note))
        if found or self.judgement[0] == "unknown":
            return found
        is_fill = not (self.recording.address[self.excerpt.leaves] >= 0).any()
        term = "no array" if is_fill else "values that have no array's name"
        formulas = []
        for name in self.excerpt.targets:
            written = self.graph.written(name)
            domain = Domain(np.flatnonzero(written), written.shape)
            text = f"{name}[{', '.join(domain.names)}] <- {term}"
            formulas.append(Formula(name, "", text, str(domain) if written.any() else ""))
        return tuple(formulas)


def executions(history: History) -> list[Execution]:
    """The executions that were kept of all whole-array statements, in the order that they ended."""
    recording = history.recording
    runs = [(statement, run) for statement in recording.statements for run in statement.runs]
    # A helper ends before its caller, or else with it and then was noted first.
    runs.sort(key=lambda pair: pair[1].end)
    loops = [(loop.starts[Schedule(loop).first], loop.ends) for loop in recording.loops if runs]
    found: list[Execution] = []
    for statement, run in runs:
        is_own = np.ones(run.end - run.start, bool)
        inner = list(itertools.takewhile(lambda x, at=run.start: x.run.start >= at, found[::-1]))  # type: ignore[misc]
        # What a helper returns counts as part of the caller's expression. Its other work does not.
        spans = [(x.run.start, x.run.end) for x in inner if not x.is_return]
        for span in (*spans, *_loops_within(run, loops)):
            is_own[span[0] - run.start : span[1] - run.start] = False
        own = (run.start + np.flatnonzero(is_own)).astype(np.int32)
        if (execution := Execution(history, statement, run, own)).is_array_work():
            found.append(execution)
            for each in inner:
                each.is_inlined |= each.is_return
    return found


def _loops_within(run: StatementRun, loops: list[tuple[Ints, Ints]]) -> Iterator[tuple[int, int]]:
    """The stretches of nodes that loops made while a statement ran, given their begins and ends.

    A loop whose one execution is just this statement is around it, and not within it.
    """
    for begins, ends in loops:
        first, stop = np.searchsorted(begins, run.start), np.searchsorted(ends, run.end, "right")
        spans = zip(begins[first:stop].tolist(), ends[first:stop].tolist(), strict=True)
        yield from (span for span in spans if span != (run.start, run.end))


def judge_statements(history: History, found: list[Execution]) -> list[StatementVerdict]:
    """One verdict for each line with a whole-array statement, in the order of the source."""
    recording = history.recording
    schedules = [Schedule(loop) for loop in recording.loops if found]
    by_place: dict[tuple[int, int, str], list[Execution]] = defaultdict(list)
    for execution in found:
        by_place[execution.site.source, execution.site.line, execution.site.text].append(execution)
    verdicts = []
    for (source, line, code), runs in sorted(by_place.items()):
        worst = max((run.judgement for run in runs), key=lambda each: VERDICTS.index(each[0]))
        alike = [run for run in runs if run.judgement[0] == worst[0]]
        may_differ = len({run.layout for run in runs}) > 1
        samples = {run: run.formulas() for run in dict.fromkeys((alike[0], alike[-may_differ]))}
        shown = max(samples, key=lambda run: sum(len(each.text) for each in samples[run]))
        place = iterations_at(schedules, shown.run.end - 1) or ("one of its calls",)
        verdicts.append(
            StatementVerdict(
                path=recording.sources[source].path,
                line=line,
                code=code,
                verdict=worst[0],
                cause=worst[1],
                advice=worst[2],
                formulas=samples[shown],
                may_overlap=any(run.reads_target for run in runs)
                and not reads_in_step(recording.sources[source].text, line),
                at=", ".join(place) * may_differ,
            )
        )
    return verdicts
