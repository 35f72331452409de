"""Turns a loop's `append`s into stores at a counter, and keeps its lists on the device."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from matrixlog.draft.plan.editing import arrays_used, edited, with_blocks
from matrixlog.draft.plan.kernels import SHORT
from matrixlog.draft.plan.scans.chunks import Chunks
from matrixlog.draft.plan.state import Planning
from matrixlog.program.build import ONE, ZERO, apply, const, times
from matrixlog.program.nodes import (
    ASSUMED,
    Allocate,
    Append,
    Array,
    Assign,
    Bind,
    Block,
    Dim,
    Expr,
    For,
    HostCall,
    If,
    Require,
    Stmt,
    Store,
    Var,
    While,
)
from matrixlog.program.scalars import INT, Type
from matrixlog.program.walk import (
    arrays_made,
    arrays_read,
    blocks,
    expressions,
    jumps,
    operands,
    rewritten,
    statements,
    variables,
    variables_read,
    with_expressions,
)

_INT32 = Type.of(np.int32)
_TO_ARRAY = ("np.array({0})", "np.asarray({0})")
_TO_TYPED_ARRAY = ("np.array({0}, dtype=", "np.asarray({0}, dtype=")


@dataclass
class _Filled:
    """A list, and the array on the device that takes the loop's items."""

    given: Array
    storage: Array
    counter: str
    is_whole: bool
    """Whether the loop gives the list all its items. Otherwise the host extends it afterwards."""


class Lists:
    """Making one changes the program around the loop: what used a list now uses its array."""

    def __init__(self, state: Planning, loop: For) -> None:
        self._state, self._loop, self._filled = state, loop, dict[Array, _Filled]()
        self.is_possible = True
        for group in _in_step(loop):
            counter = state.fresh(f"{group[0].name}_count")
            for each in group:
                self._filled[each] = self._adopt(each, counter)
        self.counters = list(dict.fromkeys(each.counter for each in self._filled.values()))
        self.arrays = {each.storage: each.counter for each in self._filled.values()}

    def _adopt(self, given: Array, counter: str) -> _Filled:
        state, loop = self._state, self._loop
        inside = set(statements(loop.body))
        uses = [s for s in statements(state.program.body, helpers=True) if _mentions(s, given)]
        home = next(each for each in _blocks_of(state.program.body) if loop in each)
        made = [s for s in home[: home.index(loop)] if isinstance(s, Allocate) and s.array is given]
        later = set(statements(home[home.index(loop) + 1 :], helpers=True))
        rest = [s for s in uses if s not in inside and s not in made]
        is_whole = len(made) == 1 and all(s in later and not _changes(s, given) for s in rest)
        storage = Array(state.fresh(f"{given.name}_more"), given.type, 1, "temporary", is_list=True)
        self.is_possible &= given.ndim == 1 and given not in arrays_read(loop.body)
        if not is_whole:  # The list stays on the host, where kernels cannot see it.
            self.is_possible &= not any(given in _measured(s) for s in uses)
            return _Filled(given, storage, counter, is_whole=False)
        state.swap(made[0], ())
        calls = [s for s in _outside_loops(home) if s in rest and _makes_array(s)]
        storage = given
        for call in calls:
            assert isinstance(call, HostCall) and call.target
            target, at = call.target, call.at
            if len(rest) == 1:
                storage = Array(given.name, target.type, 1, "temporary")
                state.swap(call, (Bind((target,), (storage,), at), *self._if_empty(call)))
            elif target.type.dtype == given.type.dtype:
                copy = Allocate(target, (Dim(given, 0),), given, at)
                state.swap(call, (copy, *self._if_empty(call)))
        return _Filled(given, storage, counter, is_whole=True)

    def _if_empty(self, call: HostCall) -> Iterator[Stmt]:
        """With no dtype, an empty list makes an array of doubles."""
        target = call.target
        assert target is not None
        if call.template not in _TO_ARRAY or target.type.dtype == np.float64:
            return
        others = [s for s in statements(self._state.program.body, helpers=True) if s is not call]
        is_bound = any(isinstance(s, Bind) and target in s.sources for s in others)
        if is_bound or target in arrays_used(self._state.program.body):
            has_any = apply("gt", Dim(target, 0), ZERO)
            yield Require(has_any, ASSUMED, "np.array gets no empty list", call.at)
        else:
            empty = replace(
                call, template="{call}.empty((0,), np.float64)", values=(), on_device=True
            )
            yield If(apply("eq", Dim(target, 0), ZERO), (empty,), (), call.at)

    def counted(self) -> For:
        """The loop with stores at counters in the place of `append`."""
        if not self._filled:
            return self._loop

        def length(part: Expr) -> Expr | None:
            is_own = isinstance(part, Dim) and part.array in self._filled
            return (
                Var(self._filled[part.array].counter, INT)
                if isinstance(part, Dim) and is_own
                else None
            )

        def restate(block: Block) -> Block:
            return tuple(new for k in range(len(block)) for new in stored(block[k], block[k + 1 :]))

        def stored(stmt: Stmt, rest: Block) -> Iterator[Stmt]:
            if not (isinstance(stmt, Append) and stmt.array in self._filled):
                yield with_blocks(stmt, restate)
                return
            filled = self._filled[stmt.array]
            counter = Var(filled.counter, INT)
            yield Store(filled.storage, (counter,), stmt.value, stmt.at)
            others = [self._filled.get(each.array) for each in rest if isinstance(each, Append)]
            if not any(o and o is not filled and o.counter == counter.name for o in others):
                yield Assign(counter, apply("add", counter, ONE), stmt.at)

        loop = with_expressions(self._loop, lambda e: rewritten(e, length))
        assert isinstance(loop, For)
        return replace(loop, body=restate(loop.body))

    def narrowed(self, chunks: Chunks, counters: list[str]) -> tuple[Chunks, Block]:
        """With these counters in 32 bits where each iteration appends only a few items.

        Also returns what must come before.
        """
        body, at = chunks.loop.body, self._loop.at
        names = [n for n in counters if chunks.size > 1 and _is_only_counted(n, body)]
        if not names:
            return chunks, ()

        def narrow(part: Expr) -> Expr | None:
            return Var(part.name, _INT32) if isinstance(part, Var) and part.name in names else None

        def restate(stmt: Stmt) -> Block | None:
            if isinstance(stmt, Assign) and (counter := narrow(stmt.target)):
                return (Assign(Var(stmt.target.name, _INT32), apply("add", counter, ONE), stmt.at),)
            if isinstance(stmt, Store):
                return (replace(stmt, index=tuple(rewritten(at, narrow) for at in stmt.index)),)
            return None

        most = times(const(_most_stores(body, set(self.arrays))), chunks.iterations)
        fits = Require(apply("lt", most, const(2**31)), ASSUMED, "a list's length fits 32 bits", at)
        return replace(chunks, loop=replace(chunks.loop, body=edited(body, restate))), (fits,)

    def beginning(self) -> Block:
        return tuple(Assign(Var(name, INT), ZERO, self._loop.at) for name in self.counters)

    def allocations(self, lengths: dict[str, Expr]) -> Block:
        """Of the lists whose counters have a last value in `lengths`."""
        found = ((array, lengths.get(name)) for array, name in self.arrays.items())
        return tuple(Allocate(array, (n,), None, self._loop.at) for array, n in found if n)

    def ending(self) -> Block:
        return tuple(
            HostCall(None, "{0}.extend({1})", (each.given, each.storage), self._loop.at)
            for each in self._filled.values()
            if not each.is_whole
        )


def appended(loop: For) -> list[Array]:
    found = (s.array for s in statements(loop.body) if isinstance(s, Append))
    return [each for each in dict.fromkeys(found) if each not in arrays_made(loop.body)]


def _in_step(loop: For) -> list[list[Array]]:
    """The lists, in groups that get their items together and so can share a counter."""
    groups: dict[object, list[Array]] = {}
    every = list(_blocks_of(loop.body))
    measured = {array for stmt in statements(loop.body) for array in _measured(stmt)}
    for array in appended(loop):
        places = [
            (number, sum(map(_parts_items, block[:position])))
            for number, block in enumerate(every)
            for position, stmt in enumerate(block)
            if isinstance(stmt, Append) and stmt.array is array
        ]
        is_alone = array in measured or len({number for number, _ in places}) < len(places)
        groups.setdefault(array if is_alone else tuple(places), []).append(array)
    return list(groups.values())


def _parts_items(stmt: Stmt) -> bool:
    """Whether two appends with this between them may not fall on one position."""
    has_appends = any(isinstance(s, Append) for inner in blocks(stmt) for s in statements(inner))
    return has_appends or any(jumps([stmt]))


def _is_only_counted(name: str, body: Block) -> bool:
    """Whether the counter is no more than an index of stores, as it is unless `len` reads it."""
    return not any(
        name in (variables(stmt.value) if isinstance(stmt, Store) else variables_read(stmt))
        or (
            isinstance(stmt, Store)
            and stmt.index != (Var(name, INT),)
            and name in variables(*stmt.index)
        )
        for stmt in statements(body)
        if not (isinstance(stmt, Assign) and stmt.target.name == name)
    )


def _most_stores(block: Block, arrays: set[Array]) -> int:
    """Into any one of the arrays. The block's loops are all short."""

    def count(inner: Block, array: Array) -> int:
        return sum(
            int(isinstance(s, Store) and s.array is array)
            + max((count(b, array) for b in blocks(s)), default=0)
            * (SHORT if isinstance(s, For) else 1)
            for s in inner
        )

    return max(count(block, each) for each in arrays)


def _blocks_of(block: Block) -> Iterator[Block]:
    yield block
    for stmt in statements(block):
        yield from blocks(stmt)


def _outside_loops(block: Block) -> list[Stmt]:
    found: list[Stmt] = []
    edited(block, lambda s: (s,) if isinstance(s, For | While) else found.append(s))
    return found


def _measured(stmt: Stmt) -> set[Array]:
    """The arrays whose length or cells the statement itself reads."""
    return {part.array for part in expressions(stmt) if hasattr(part, "array")}


def _mentions(stmt: Stmt, array: Array) -> bool:
    own = (getattr(stmt, "array", None), *getattr(stmt, "targets", ()), *operands(stmt))
    return any(each is array for each in own) or array in _measured(stmt)


def _changes(stmt: Stmt, array: Array) -> bool:
    return isinstance(stmt, Bind) or (isinstance(stmt, Append | Allocate) and stmt.array is array)


def _makes_array(stmt: Stmt) -> bool:
    return isinstance(stmt, HostCall) and (
        stmt.template in _TO_ARRAY or stmt.template.startswith(_TO_TYPED_ARRAY)
    )
