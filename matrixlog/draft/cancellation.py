"""Finds the lines that subtract one long sum from another, as in `total[i] - total[i - k]`.

The sums grow with the input and their difference does not, so 32 bits lose more of its digits the
larger the input is. A check of a small example cannot show that.
"""

from collections.abc import Iterator

from matrixlog.draft.flows import Flows, Source
from matrixlog.draft.plan.kernels import is_short
from matrixlog.draft.precision import is_double
from matrixlog.program.nodes import Assign, Block, Call, Expr, For, Load, Op, Program, Store, While
from matrixlog.program.walk import blocks, expressions, parts, statements

_SCALING = ("multiply", "divide", "square", "power", "cast", "to_float", "if")
"""What these make of a sum is still as large as it is, or as inexact: a mean, or its square."""


def cancelling_lines(program: Program) -> list[int]:
    """Those that the function itself works out in doubles."""
    flows, sums = Flows(program), {id(each) for each in _long_sums(program.body)}

    def is_long_sum(side: Source) -> bool:
        behind = flows.behind([side], lambda op: op.meaning in _SCALING)
        return any(id(each) in sums for each, _ in behind)

    return sorted(
        {
            op.at.line
            for op, scope in _differences(program.body, None)
            if op.at.line and all(is_long_sum((side, scope)) for side in op.args)
        }
    )


def _long_sums(block: Block, *, is_repeated: bool = False) -> Iterator[Op]:
    """Each `total + x` that a long loop assigns to `total`, or to the next cell of its array."""
    for stmt in block:
        for part in expressions(stmt):
            yield from _long_sums(part.function.body) if isinstance(part, Call) else ()
        if is_repeated and isinstance(stmt, Assign | Store) and isinstance(stmt.value, Op):
            yield from [stmt.value] * (stmt.value.meaning == "add" and _adds_on(stmt, stmt.value))
        is_long = is_repeated
        if isinstance(stmt, For | While):
            is_long = isinstance(stmt, While) or not is_short(stmt)
        for inner in blocks(stmt):
            yield from _long_sums(inner, is_repeated=is_long)


def _adds_on(stmt: Assign | Store, value: Op) -> bool:
    if isinstance(stmt, Assign):
        return any(getattr(each, "name", None) == stmt.target.name for each in value.args)

    def is_other_cell(part: Expr) -> bool:
        return isinstance(part, Load) and part.array is stmt.array and part.index != stmt.index

    return any(map(is_other_cell, value.args)) and sum(map(is_other_cell, parts(value))) == 1


def _differences(block: Block, scope: object) -> Iterator[tuple[Op, object]]:
    """Each with the helper that it stands in, or None."""
    for stmt in statements(block, helpers=False):
        for part in expressions(stmt):
            if isinstance(part, Call):
                yield from _differences(part.function.body, part.function)
            elif isinstance(part, Op) and part.meaning == "subtract" and is_double(part.type):
                yield part, scope
