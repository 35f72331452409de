"""The least and greatest value of an integer in a nest of loops, as the host can work them out."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from matrixlog.draft.plan.editing import definitions, invariance
from matrixlog.program.build import (
    ONE,
    ZERO,
    all_of,
    apply,
    as_int,
    conjuncts,
    from_terms,
    minus,
    plus,
    terms,
    times,
    trips,
    value_of,
)
from matrixlog.program.nodes import Block, Expr, For, If, Op, Var
from matrixlog.program.scalars import INT
from matrixlog.program.walk import assigned, blocks, reads_memory, substituted, variables

Extent = tuple[Expr, Expr]
"""A least and a greatest value. Neither need be reached."""
Header = tuple[Expr, Expr, Expr]
"""The start, stop and step of a loop."""


def extent(
    expr: Expr, indices: Mapping[str, Extent], is_invariant: Callable[[Expr], bool]
) -> Extent | None:
    """Bounds on `expr` while each index stays within its own."""

    def of_term(term: Expr) -> Extent | None:
        if is_invariant(term):
            return term, term
        if not isinstance(term, Op):
            return indices.get(term.name) if isinstance(term, Var) else None
        if term.meaning == "bound":
            position, length = extent(term.args[0], indices, is_invariant), term.args[1]
            least = position and value_of(position[0])
            if position and least is not None and least >= 0 and is_invariant(length):
                return apply("min", position[0], length), apply("min", position[1], length)
            return (ZERO, length) if is_invariant(length) else None
        divides = term.meaning == "floor_divide" and (value_of(term.args[1]) or 0) > 0
        if term.type != INT or not (divides or term.meaning in ("min", "max")):
            return None
        first, second = (extent(arg, indices, is_invariant) for arg in term.args)
        if first is None or second is None:
            return None
        low, high = (apply(term.operator, a, b) for a, b in zip(first, second, strict=True))
        return low, high

    least = greatest = from_terms({})
    for term, count in terms(as_int(expr)).items():
        if (found := of_term(term)) is None:
            return None
        low, high = found if count > 0 else found[::-1]
        least, greatest = plus(least, low, count), plus(greatest, high, count)
    return least, greatest


def index_extent(start: Expr, stop: Expr, step: Expr) -> Extent | None:
    """The first and last number of a range that is not empty, the lesser first."""
    if not (size := value_of(step)):
        return None
    last = plus(start, times(step, minus(trips(start, stop, step), ONE)))
    return (start, last) if size > 0 else (last, start)


def hulls(root: For) -> dict[For, Header]:
    """For each loop of a nest, a range that the host can work out and that holds all its numbers.

    Only a loop with one fixed end gets a range wider than its own, as `range(i + 1, n)` does. One
    that slides, such as `range(i, i + 3)`, would be lost in its hull.
    """
    known, is_invariant = definitions(root), invariance(root)
    found: dict[For, Header] = {}

    def hull(loop: For, indices: dict[str, Extent]) -> Header | None:
        start, stop, step = (substituted(e, known) for e in (loop.start, loop.stop, loop.step))
        if all(map(is_invariant, (start, stop, step))):
            return start, stop, step
        if value_of(step) not in (1, -1) or not (is_invariant(start) or is_invariant(stop)):
            return None
        first, last = (extent(each, indices, is_invariant) for each in (start, stop))
        if first is None or last is None:
            return None
        return (first[0], last[1], step) if value_of(step) == 1 else (first[1], last[0], step)

    def visit(block: Block, indices: dict[str, Extent]) -> None:
        for stmt in block:
            inside = indices
            if isinstance(stmt, For):
                inside = {name: each for name, each in indices.items() if name != stmt.index.name}
                if header := hull(stmt, indices):
                    found[stmt] = header
                    if own := index_extent(*header):
                        inside[stmt.index.name] = own
            for inner in blocks(stmt):
                visit(inner, inside)

    visit((root,), {})
    return found


def within_own_range(loop: For, index: Var, is_invariant: Callable[[Expr], bool]) -> Expr:
    """The test that a number of the loop's hull is one of the loop's own."""
    rises = (value_of(loop.step) or 1) > 0
    rows = (("ge" if rises else "le", loop.start), ("lt" if rises else "gt", loop.stop))
    return all_of(*(apply(name, index, end) for name, end in rows if not is_invariant(end)))


def tightened(loop: For) -> For:
    """`for i in range(n): if i < j: ...` as `for i in range(min(n, j)): ...`."""
    match loop.body:
        case (If(test, body, ()),) if loop.step == ONE:
            pass
        case _:
            return loop
    start, stop, changing = loop.start, loop.stop, assigned([loop])
    for part in conjuncts(test):
        if not isinstance(part, Op) or part.meaning not in ("lt", "le", "gt", "ge"):
            return loop
        if not all(arg.type == INT for arg in part.args):
            return loop
        low, high = part.args if part.meaning[0] == "l" else part.args[::-1]
        slack = terms(minus(minus(high, low), ONE if part.meaning[1] == "t" else ZERO))
        sign, rest = slack.pop(loop.index, 0), from_terms(slack)
        if abs(sign) != 1 or variables(rest) & changing or reads_memory(rest):
            return loop
        if sign > 0:
            start = apply("max", start, minus(ZERO, rest))
        else:
            stop = apply("min", stop, plus(rest, ONE))
    return replace(loop, start=start, stop=stop, body=body)
