"""Arithmetic on the positions of cells, and choices that are made now if they can be."""

from collections.abc import Sequence
from functools import reduce

from matrixlog.program.build import (
    ONE,
    ZERO,
    apply,
    const,
    plus,
    times,
)
from matrixlog.program.lower.values import (
    Position,
)
from matrixlog.program.nodes import Const, Expr, Var
from matrixlog.program.scalars import INT


def size(shape: Position) -> Expr:
    return reduce(times, shape) if shape else ONE


def flat_position(position: Position, shape: Position) -> Expr:
    """How many cells come before this one, in C order."""
    flat = position[0] if position else ZERO
    for along, length in zip(position[1:], shape[1:], strict=True):
        flat = plus(times(flat, length), along)
    return flat


def unflattened(flat: Expr, shape: Position) -> Position:
    """The reverse of `flat_position`."""
    index: list[Expr] = []
    for length in reversed(shape[1:]):
        index.insert(0, apply("modulo", flat, length))
        flat = apply("floor_divide", flat, length)
    return (flat, *index)[: len(shape)]


def with_item(items: Position, axis: int, item: Expr) -> Position:
    return (*items[:axis], item, *items[axis + 1 :])


def either(test: Expr, then: Expr, otherwise: Expr) -> Expr:
    if isinstance(test, Const):
        return then if test.value else otherwise
    return apply("if", test, then, otherwise)


def one_of(position: Expr, items: Sequence[Expr]) -> Expr:
    """The item at a position that is known to be valid. The others are not evaluated."""
    if isinstance(position, Const):
        return items[int(position.value)]
    result = items[-1]
    for k in reversed(range(len(items) - 1)):
        result = apply("if", apply("eq", position, const(k)), items[k], result)
    return result


def probe(shape: Position) -> Position:
    """A position at which to look at a formula. Its variables are in no program."""
    return tuple(Var(f"<{axis}>", INT) for axis in range(len(shape)))
