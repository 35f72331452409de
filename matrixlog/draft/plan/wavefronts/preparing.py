"""Takes the work that waits for no neighbour, such as the distance in DTW, out of a tile's steps.

The steps run one after another on few lanes. Before them, every lane of the workgroup can work out
such values for the whole tile at once, and leave them in workgroup memory.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from matrixlog.draft.plan.editing import edited, with_blocks
from matrixlog.draft.plan.nests import may_raise
from matrixlog.draft.plan.slices import sliced
from matrixlog.draft.plan.wavefronts.nests import Nest
from matrixlog.draft.precision import widest_dtype
from matrixlog.draft.ranges import Ranges
from matrixlog.program.build import apply
from matrixlog.program.nodes import (
    Assign,
    Block,
    Call,
    Expr,
    For,
    If,
    Load,
    Op,
    Require,
    Stmt,
    Store,
    Var,
    While,
)
from matrixlog.program.scalars import FLOAT, Type
from matrixlog.program.walk import (
    arrays_made,
    arrays_read,
    arrays_written,
    expressions,
    rewritten,
    statements,
    with_expressions,
)


@dataclass(frozen=True)
class Prepared:
    """A value that a statement of the cell needs."""

    stmt: Assign | Store
    value: Expr

    @property
    def name(self) -> str:
        if isinstance(self.stmt, Assign) and self.stmt.value is self.value:
            return self.stmt.target.name
        return self.value.name if isinstance(self.value, Var) else "term"

    @property
    def type(self) -> Type:
        """Of the cells that keep it."""
        return Type.of(np.dtype(widest_dtype(self.value.type)).type)


def values_to_prepare(nest: Nest, root: For, ranges: Ranges) -> list[Prepared]:
    """The largest expressions that take a loop or a call, and read nothing that the nest writes."""
    loop = replace(nest.column, body=nest.cell)
    aliases, written = ranges.judge.aliases.within(root), arrays_written(nest.cell)
    written -= arrays_made(nest.cell)

    def needs(stmt: Stmt, value: Expr) -> Block:
        probe = Assign(Var("", value.type), value, stmt.at)
        (probed,) = edited((loop,), lambda each: (probe, each) if each is stmt else None)
        assert isinstance(probed, For)
        return sliced(probed, [probe]).body

    def is_free(block: Block) -> bool:
        return not any(aliases.may_be_one(a, b) for a in arrays_read(block) for b in written)

    def within(stmt: Assign | Store, value: Expr) -> Iterator[Prepared]:
        block = needs(stmt, value)
        if not _is_slow(block):
            return
        if is_free(block) and _can_be_kept(value.type):
            name = value.name if isinstance(value, Var) else ""
            sites = [
                s for s in statements(block) if isinstance(s, Assign) and s.target.name == name
            ]
            is_once = len(sites) == 1 and sites[0] in _outside_loops(nest.cell)
            yield Prepared(sites[0], sites[0].value) if is_once else Prepared(stmt, value)
        elif isinstance(value, Op) and value.meaning not in ("if", "and", "or"):
            for each in value.args:
                yield from within(stmt, each)

    if not _is_slow(nest.cell):
        return []
    found: list[Prepared] = []
    for stmt in _outside_loops(nest.cell):
        if (isinstance(stmt, Store) and stmt.array in written) or (
            isinstance(stmt, Assign) and not is_free(needs(stmt, stmt.value))
        ):
            found += within(stmt, stmt.value)
    return list(dict.fromkeys(found))


def _outside_loops(block: Block) -> Iterator[Stmt]:
    for stmt in block:
        yield stmt
        if isinstance(stmt, If):
            yield from _outside_loops((*stmt.then, *stmt.otherwise))


def _is_slow(block: Block) -> bool:
    return any(
        isinstance(stmt, For | While) or any(isinstance(part, Call) for part in expressions(stmt))
        for stmt in statements(block)
    )


def _can_be_kept(of: Type) -> bool:
    """Whether a cell gives a value back as it was. A Python `int` has no width of its own."""
    return of.family == "float" or not (of.can_be_python or len(of.kinds) > 1)


def parted(nest: Nest, cells: dict[Prepared, Load], ranges: Ranges) -> tuple[Block, Block]:
    """What puts the values in these cells, and the nest's cell as it then takes them from there."""
    stores = {each: Store(c.array, c.index, each.value, each.stmt.at) for each, c in cells.items()}

    def storing(stmt: Stmt) -> Block | None:
        own = [store for each, store in stores.items() if each.stmt is stmt]
        return (*own, stmt) if own else None

    first = sliced(replace(nest.column, body=edited(nest.cell, storing)), stores.values())
    done, written = set(statements(first.body)), arrays_written(nest.cell) - arrays_made(nest.cell)
    wanted: list[Stmt] = []

    def loading(block: Block) -> Block:
        result = []
        for old in block:
            own = {
                each.value: apply("to_float", cell) if each.value.type == FLOAT else cell
                for each, cell in cells.items()
                if each.stmt is old
            }
            new = with_blocks(old, loading)
            new = with_expressions(new, partial(rewritten, rule=own.get)) if own else new
            result.append(new)
            raises = isinstance(old, Require) or (old not in done and may_raise(old, ranges))
            if raises or (isinstance(old, Store) and old.array in written):
                wanted.append(new)
        return tuple(result)

    return first.body, sliced(replace(nest.column, body=loading(nest.cell)), wanted).body
