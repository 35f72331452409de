"""Finds the sums that start afresh, so that the loops after the start limit how far they can grow.

In `gx = 0` and two loops of three around `gx += pixel`, nine terms are added, and 32 bits will do.
"""

from collections.abc import Callable, Iterator

from matrixlog.program.nodes import Assign, Block, Call, Expr, For, Loop, While
from matrixlog.program.walk import blocks, expressions, statements

Tally = list[tuple[Expr, tuple[Loop, ...]]]
"""Each term that is added after one start, with the loops around it that the start is not in."""
TermOf = Callable[[Assign], Expr | None]


def tallies(body: Block, term_of: TermOf) -> dict[Assign, Tally]:
    """For each addition to an integer variable, all that share its start.

    `term_of` gives the term of an addition, and None for any other assignment. A variable is left
    out if any addition to it has no such start before it.
    """
    found: dict[Assign, Tally] = {}
    calls = (x for stmt in statements(body, helpers=True) for x in expressions(stmt))
    for own in (body, *{each.function.body: 0 for each in calls if isinstance(each, Call)}):
        starts = dict(_with_starts(own, term_of, {}))
        unbounded = {stmt.target.name for stmt, tally in starts.items() if tally is None}
        found |= {s: x for s, x in starts.items() if x and s.target.name not in unbounded}
    return found


def _with_starts(
    block: Block, term_of: TermOf, outer: dict[str, Block]
) -> Iterator[tuple[Assign, Tally | None]]:
    """`outer` has, for each variable that was set around the block, the statements after that."""
    after = dict(outer)
    for position, stmt in enumerate(block):
        if isinstance(stmt, Assign) and stmt.target.type.is_integral:
            name = stmt.target.name
            if term_of(stmt) is None:
                after[name] = block[position + 1 :]
            else:
                yield stmt, list(_terms(after[name], name, term_of, ())) if name in after else None
        for inner in blocks(stmt):
            yield from _with_starts(inner, term_of, after)


def _terms(
    block: Block, name: str, term_of: TermOf, loops: tuple[Loop, ...]
) -> Iterator[tuple[Expr, tuple[Loop, ...]]]:
    for stmt in block:
        is_own = isinstance(stmt, Assign) and stmt.target.name == name
        if isinstance(stmt, Assign) and is_own and (term := term_of(stmt)) is not None:
            yield term, loops
        for inner in blocks(stmt):
            around = (*loops, stmt) if isinstance(stmt, For | While) else loops
            yield from _terms(inner, name, term_of, around)
