"""What keeps each loop of a run off the GPU, and whether moving it would pay."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from matrixlog.analysis.graph import Graph
from matrixlog.analysis.history import History
from matrixlog.analysis.loops.certainty import with_proof
from matrixlog.analysis.loops.formulas import Formula, FormulaFinder
from matrixlog.analysis.loops.judging import LoopVerdict, judge_loops
from matrixlog.analysis.loops.plan import PlanStep, make_plan
from matrixlog.analysis.loops.statements import StatementVerdict, executions, judge_statements
from matrixlog.analysis.passes import longest_path
from matrixlog.model.recording import NOT_WRITES, Note, Recording, Source
from matrixlog.program import LoopProof, Proofs

_FREE = (
    *NOT_WRITES,
    "constant",
    "copy",
    "cast",
    "load",
    "select",
    "branch",
    "join",
    "range",
    "size",
    "order",
)
"""The operations that count as no work."""


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """All that `explain` finds out about one run."""

    name: str
    loops: tuple[LoopVerdict, ...]
    """The loops that ran, in the order of their files and lines."""
    statements: tuple[StatementVerdict, ...] = ()
    """The whole-array statements that ran, likewise."""
    plan: tuple[PlanStep, ...] = ()
    """Which of them can share a dispatch, and where it must split."""
    formulas: tuple[Formula, ...]
    work: int
    """Arithmetic operations and writes to cells."""
    critical_path: int
    """The longest chain of them in which each needs the one before."""
    critical_path_without_folds: int
    """The same without the steps of reductions and scans, which can run as trees."""
    sources: tuple[Source, ...]
    notes: tuple[Note, ...]

    @property
    def parallelism(self) -> float:
        """How many operations could run at once, on average, in the order that they have now."""
        return self.work / max(1, self.critical_path)

    def to_json(self) -> dict[str, Any]:
        notes = [
            {
                "kind": n.kind,
                "path": self.sources[n.source].path,
                "line": n.line,
                "count": n.count,
                "message": n.message,
            }
            for n in self.notes
        ]
        return {
            "function": self.name,
            "loops": [loop.to_json() for loop in self.loops],
            "statements": [statement.to_json() for statement in self.statements],
            "plan": [step.to_json() for step in self.plan],
            "formulas": [formula.to_json() for formula in self.formulas],
            "work": self.work,
            "critical_path": self.critical_path,
            "critical_path_without_folds": self.critical_path_without_folds,
            "parallelism": self.parallelism,
            "notes": notes,
        }


def explain_graph(graph: Graph, proofs: Proofs) -> Explanation:
    """Judge the loops and array statements of a recording, find its formulas, and plan a port."""
    recording, history = graph.recording, History(graph)
    judged, runs = judge_loops(history), executions(history)
    is_counter, is_fold = judged.is_counter, judged.is_fold
    loops = [
        with_proof(
            loop,
            proofs.loop(loop.path, loop.line, loop.column),
            is_undecided=bool(loop.unseen and not loop.dependences),
            folds=[x.variable for x in loop.dependences if x.verdict in ("reduction", "scatter")],
        )
        for loop in judged.verdicts
    ]
    statements = [
        with_proof(each, _statement_proof(each, proofs)) for each in judge_statements(history, runs)
    ]
    plan = make_plan(history, loops, runs)
    del history, runs

    # A kernel works a counter out from its index, so it is no work and ties nothing together.
    is_counter &= ~is_fold
    cost = (~recording.sites_with(_FREE) & ~is_counter).astype(np.int32)
    path = longest_path(recording, cost, is_counter)
    return Explanation(
        name=recording.name,
        loops=tuple(loops),
        statements=tuple(statements),
        plan=plan,
        formulas=tuple(FormulaFinder(graph).formulas()),
        work=_work(recording, cost),
        critical_path=path,
        critical_path_without_folds=max(1, longest_path(recording, cost * ~is_fold, is_counter))
        if is_fold.any()
        else path,
        sources=recording.sources,
        notes=recording.notes,
    )


def _statement_proof(statement: StatementVerdict, proofs: Proofs) -> LoopProof:
    """The prover's loops may read a copy of the target, as NumPy does, which a kernel would not."""
    proof = proofs.statement(statement.path, statement.line)
    if statement.may_overlap and statement.verdict == "parallel" and proof.about("parallel").proved:
        return LoopProof.undecided("it reads the array that it writes, and the cells could overlap")
    return proof


def _work(recording: Recording, cost: Any) -> int:
    """The total `cost` of all nodes, where `cost` has one entry for each site.

    A matrix product is recorded with one shared tree of `norm` nodes for each row and column. It
    counts here as what it really takes: a multiply and an add for every term of every cell.
    """
    is_norm = recording.sites_with(["norm"])
    work = int(np.bincount(recording.site, minlength=len(cost)) @ (cost * ~is_norm))
    if is_norm.any():
        norms = np.flatnonzero(is_norm[recording.site])
        terms = np.ones(len(recording), np.int32)
        while not np.array_equal(
            new := terms[recording.left[norms]] + terms[recording.right[norms]], terms[norms]
        ):
            terms[norms] = new
        roots = recording.left[is_norm[recording.site[recording.left]] & ~is_norm[recording.site]]
        work += 2 * int((terms[roots] - 1).sum(dtype=np.int64))
    return work
