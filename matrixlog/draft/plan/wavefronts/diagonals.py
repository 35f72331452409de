"""The plain form of a wavefront: the host steps through the diagonals, with a dispatch for each."""

from dataclasses import replace

from matrixlog.draft.plan.editing import Namer
from matrixlog.draft.plan.wavefronts.nests import Nest, direction, is_in_range, position
from matrixlog.program.build import ONE, ZERO, apply, const, minus, plus
from matrixlog.program.nodes import Assign, Block, Expr, For, If, Role, Store, Var
from matrixlog.program.scalars import INT
from matrixlog.program.walk import arrays_made, statements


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
    role = Role(
        kernel_name(nest), (independence(nest, skew), "A dispatch takes one such diagonal.")
    )
    rows = replace(row, start=start, stop=stop, step=ONE, body=body, role=role)
    why = f"Line {row.at.line} runs as a wavefront: each diagonal needs those before."
    first, last = diagonals
    return For(diagonal, first, plus(last, ONE), ONE, (rows,), row.at, role=Role("", (why,)))


def diagonal_text(nest: Nest, skew: int) -> str:
    """What is constant along a diagonal, such as `2 * i + j`."""
    row = f"{'-' * (direction(nest.row) < 0)}{f'{skew} * ' * (skew > 1)}{nest.row.index.name}"
    return f"{row} {'+' if direction(nest.column) > 0 else '-'} {nest.column.index.name}"


def independence(nest: Nest, skew: int) -> str:
    """The sentence that opens a wavefront's kernel."""
    return (
        f"Lines {nest.row.at.line} and {nest.column.at.line}: at every size, iterations with the "
        f"same {diagonal_text(nest, skew)} are independent, and need none with a greater one."
    )


def kernel_name(nest: Nest) -> str:
    """After the first array that it writes, of those that the user named if there is one."""
    private = arrays_made(nest.cell)
    stores = [s for s in statements(nest.cell) if isinstance(s, Store) and s.array not in private]
    return f"sweep_{min(stores, key=lambda each: each.array.origin == 'temporary').array.name}"
