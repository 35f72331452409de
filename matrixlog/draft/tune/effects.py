"""What a statement reads and changes, and so whether two statements may change places."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from matrixlog.draft.plan.editing import edited
from matrixlog.draft.plan.tidy import in_every_function
from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import (
    Allocate,
    Array,
    Bind,
    Block,
    Dim,
    Expr,
    HostCall,
    Load,
    Stmt,
    Store,
)
from matrixlog.program.proofs.aliases import Aliases
from matrixlog.program.walk import (
    arrays_made,
    arrays_read,
    arrays_written,
    assigned,
    expressions,
    jumps,
    rewritten,
    statements,
    with_expressions,
)


@dataclass(frozen=True)
class Effects:
    reads: frozenset[str]
    sets: set[str]
    loads: set[Array]
    stores: set[Array]
    mentions: set[Array]
    """Every array that it names, if only for a length."""
    binds: set[Array]
    """The arrays that it makes refer to other memory."""
    may_leave: bool

    def disturbs(self, other: "Effects", aliases: Aliases) -> bool:
        """Whether this changes anything that `other` reads."""
        return bool(
            self.sets & other.reads
            or self.binds & other.mentions
            or any(aliases.may_be_one(a, b) for a in self.stores for b in other.loads)
        )

    def commutes_with(self, other: "Effects", aliases: Aliases) -> bool:
        """Whether either may come first. If both raise, that can change which error is seen."""
        return not (
            self.may_leave
            or other.may_leave
            or self.disturbs(other, aliases)
            or other.disturbs(self, aliases)
            or self.sets & other.sets
            or any(aliases.may_be_one(a, b) for a in self.stores for b in other.stores)
        )


def effects(*block: Stmt) -> Effects:
    return Effects(
        read_before_set(block),
        assigned(block),
        arrays_read(block),
        arrays_written(block),
        mentioned(block),
        _rebound(block),
        any(jumps(block)),
    )


def _rebound(block: Iterable[Stmt]) -> set[Array]:
    block = list(block)
    binds = [each for each in statements(block) if isinstance(each, Bind)]
    return arrays_made(block) | {array for each in binds for array in each.targets}


def mentioned(block: Iterable[Stmt]) -> set[Array]:
    block = list(block)
    every = statements(block, helpers=True)
    lengths = {part.array for stmt in every for part in expressions(stmt) if isinstance(part, Dim)}
    return lengths | arrays_read(block) | arrays_written(block) | _rebound(block)


def without(block: Block, *removed: Stmt) -> Block:
    """The block with these statements taken out, at whatever depth they are."""
    return edited(block, lambda stmt: () if stmt in removed else None)


def with_arrays(block: Block, names: Mapping[Array, Array]) -> Block:
    """The block, and its helpers, with other arrays in the place of these.

    The block neither makes nor binds them, does not return, and has only plain loops.
    """

    def in_expression(part: Expr) -> Expr | None:
        if isinstance(part, Dim) and part.array in names:
            return replace(part, array=names[part.array])
        if isinstance(part, Load) and part.array in names:
            index = tuple(rewritten(each, in_expression) for each in part.index)
            return replace(part, array=names[part.array], index=index)
        return None

    def in_statement(stmt: Stmt) -> Block | None:
        if isinstance(stmt, Store):
            return (replace(stmt, array=names.get(stmt.array, stmt.array)),)
        if isinstance(stmt, Allocate) and isinstance(stmt.fill, Array):
            return (replace(stmt, fill=names.get(stmt.fill, stmt.fill)),)
        if isinstance(stmt, HostCall):
            values = (names.get(v, v) if isinstance(v, Array) else v for v in stmt.values)
            return (replace(stmt, values=tuple(values)),)
        return None

    def change(inner: Block) -> Block:
        inner = tuple(with_expressions(s, lambda e: rewritten(e, in_expression)) for s in inner)
        return edited(inner, in_statement)

    return in_every_function(block, change)
