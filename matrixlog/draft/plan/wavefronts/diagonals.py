"""The plain form of a wavefront: the host steps through the diagonals, with a dispatch for each."""

from dataclasses import replace

from matrixlog.draft.plan.editing import Namer
from matrixlog.draft.plan.wavefronts.nests import Nest, direction, is_in_range, position
from matrixlog.program.build import ONE, ZERO, apply, const, minus, plus
from matrixlog.program.nodes import Assign, Block, Expr, For, If, Var
from matrixlog.program.scalars import INT


def divided(dividend: Expr, divisor: int) -> Expr:
    """Rounded down."""
    return dividend if divisor == 1 else apply("floor_divide", dividend, const(divisor))


def divided_up(dividend: Expr, divisor: int) -> Expr:
    return divided(plus(dividend, const(divisor - 1)), divisor)


def by_diagonals(nest: Nest, skew: int, fresh: Namer) -> For:
    """A loop over diagonals, around one over the rows that each diagonal crosses."""
    row, column, columns, diagonals = nest.row, nest.column, nest.extent(), nest.extent(skew)
    assert columns and diagonals and not nest.plane
    diagonal = Var(fresh("diagonal"), INT)
    least = divided_up(minus(diagonal, columns[1]), skew)
    most = divided(minus(diagonal, columns[0]), skew)
    if direction(row) > 0:
        start, stop = apply("max", row.start, least), apply("min", row.stop, plus(most, ONE))
    else:
        start = apply("max", plus(row.stop, ONE), minus(ZERO, most))
        stop = apply("min", plus(row.start, ONE), minus(ONE, least))
    index = plus(ZERO, plus(diagonal, position(row), -skew), direction(column))
    cell: Block = nest.cell
    if not nest.is_rectangular:
        cell = (If(is_in_range(column), cell, (), column.at),)
    body = (Assign(column.index, index, column.at), *cell)
    rows = replace(row, start=start, stop=stop, step=ONE, body=body)
    return For(diagonal, diagonals[0], plus(diagonals[1], ONE), ONE, (rows,), row.at)
