"""Stores that may collide, as in `out[index[i]] = x[i]`, where the last iteration must win."""

from collections.abc import Collection

import numpy as np

from matrixlog.draft.plan.editing import Namer, edited
from matrixlog.draft.plan.tidy import in_every_function
from matrixlog.program.build import ONE, apply, cast, const, minus, trips
from matrixlog.program.nodes import (
    ASSUMED,
    Allocate,
    Array,
    Assign,
    Block,
    Dim,
    For,
    If,
    Load,
    Require,
    Stmt,
    Store,
    Var,
)
from matrixlog.program.scalars import Type
from matrixlog.program.walk import arrays_made

_NUMBER = Type.of(np.int32)


def in_two_passes(root: For, arrays: Collection[Array], fresh: Namer) -> tuple[Block, list[Array]]:
    """First finds the last iteration that stores into each cell, then lets only that one store.

    The loop must read nothing that it writes. Also returns the arrays that hold the winners.
    """
    winners = {a: Array(fresh(f"{a.name}_writer"), _NUMBER, a.ndim, "temporary") for a in arrays}
    number = minus(root.index, root.start)
    number = number if root.step == ONE else apply("floor_divide", number, root.step)
    private = arrays_made(root.body)

    def claim(stmt: Stmt) -> Block | None:
        if not isinstance(stmt, Store) or stmt.array in private:
            return None
        if stmt.array not in winners:
            return ()
        cell = Load(winners[stmt.array], stmt.index, stmt.at)
        return (Store(cell.array, cell.index, apply("max", cell, cast(number, _NUMBER)), stmt.at),)

    def store(stmt: Stmt) -> Block | None:
        if not isinstance(stmt, Store) or stmt.array not in winners:
            return None
        # A store that loses must still raise what working out its value would.
        value = Var(fresh("value"), stmt.value.type)
        index = tuple(
            at if isinstance(at, Var) else Var(fresh("cell"), at.type) for at in stmt.index
        )
        pairs = zip((value, *index), (stmt.value, *stmt.index), strict=True)
        named = [Assign(name, expr, stmt.at) for name, expr in pairs if name is not expr]
        has_won = apply("eq", Load(winners[stmt.array], index, stmt.at), number)
        return *named, If(has_won, (Store(stmt.array, index, value, stmt.at),), (), stmt.at)

    fits = apply("lt", trips(root.start, root.stop, root.step), const(2**31))
    block: list[Stmt] = [Require(fits, ASSUMED, "the loop's indices fit 32 bits", root.at)]
    for array, winner in winners.items():
        shape = tuple(Dim(array, axis) for axis in range(array.ndim))
        block.append(Allocate(winner, shape, const(-1), root.at))
    for rule in (claim, store):
        block += in_every_function(edited((root,), rule), tuple)
    return tuple(block), list(winners.values())
