"""Whether two neighbouring nests of loops can run as one dispatch."""

from collections.abc import Iterator
from itertools import pairwise

from matrixlog.program.nodes import Allocate, Assign, Block, For, Require
from matrixlog.program.proofs.conflicts import by_array
from matrixlog.program.proofs.events import Run
from matrixlog.program.proofs.judge import Judge, Judgement
from matrixlog.program.proofs.library import z3
from matrixlog.program.walk import assigned, blocks, reads_memory, statements


def neighbours(body: Block) -> Iterator[tuple[For, For]]:
    """Loops of one block with nothing between them that could not be done before the first."""
    for block in (body, *(inner for stmt in statements(body) for inner in blocks(stmt))):
        kept = [
            stmt
            for stmt in block
            if not (isinstance(stmt, Allocate) and stmt.fill is None)
            and not (isinstance(stmt, Require) and not reads_memory(stmt.test))
            and not (isinstance(stmt, Assign) and _is_new_name(stmt, block))
        ]
        for first, second in pairwise(kept):
            if isinstance(first, For) and isinstance(second, For):
                yield first, second


def _is_new_name(stmt: Assign, block: Block) -> bool:
    others = assigned(each for each in block if each is not stmt)
    return not reads_memory(stmt.value) and stmt.target.name not in others


def can_share(judge: Judge, judged: dict[Run, Judgement], first: Run, second: Run) -> bool | None:
    """Whether an invocation for each position could run both bodies in turn. None if undecided."""
    symbols, nests = judge.symbols, [_parallel_nest(judged, run) for run in (first, second)]
    if not all(nests):
        return None
    if len(nests[0]) != len(nests[1]):
        return False
    levels = list(zip(*nests, strict=True))
    same_place = z3.And([a.iteration == b.iteration for a, b in levels])
    tests = [z3.And(second.when, same_place, z3.Or([a.trips != b.trips for a, b in levels]))]
    aliases = judge.aliases.within(first.loop) | judge.aliases.within(second.loop)
    for one, earlier in by_array(first.accesses()).items():
        for other, later in by_array(second.accesses()).items():
            if aliases.may_be_one(one, other):
                tests += [
                    z3.And(
                        a.when,
                        b.when,
                        a.is_inside(),
                        z3.Not(same_place),
                        *(x == y for x, y in zip(a.cell, b.cell, strict=True)),
                    )
                    for a in earlier
                    for b in later
                    if a.is_write or b.is_write
                ]
    answer = symbols.solve(z3.Or(tests))
    if isinstance(answer, str):
        return None if answer == "open" or judge.program.overlapping else True
    return False


def _parallel_nest(judged: dict[Run, Judgement], run: Run) -> list[Run]:
    """The run and those inside it, for as long as each is parallel and holds no other loop."""
    if judged[run].hazards or judged[run].counters:
        return []
    inner = [each for each in run.events if isinstance(each, Run)]
    is_perfect = len(inner) == 1 and len(run.events) == 1
    return [run, *(_parallel_nest(judged, inner[0]) if is_perfect else [])]
