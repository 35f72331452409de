"""The plan for a running value for each key: cursors that fill buckets, ranks, lists by cell.

1. The loop runs only to list the key of each visit to the array.
2. A stable sort brings the visits of one key together, still in the loop's order.
3. A scan, which starts afresh at each key, finds what every visit sees in the cell.
4. The loop runs in full, and takes that in the place of the cell.

Each of these loops is planned like any other.
"""

from dataclasses import replace
from functools import reduce

import numpy as np

from matrixlog.draft.plan.cursors.visits import Irregular, Visit, with_visits
from matrixlog.draft.plan.editing import arrays_used, edited, renamed, with_blocks
from matrixlog.draft.plan.scans.passes import typed
from matrixlog.draft.plan.scans.plan import can_be_cut, carried_by
from matrixlog.draft.plan.scans.rounding import can_be_regrouped, with_fixed_rounding
from matrixlog.draft.plan.scans.slices import Dependences
from matrixlog.draft.plan.state import Planning
from matrixlog.draft.plan.tidy import in_every_function
from matrixlog.program.build import ONE, ZERO, apply, as_int, cast, const, minus, plus, times
from matrixlog.program.folds import update_of
from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import (
    ASSUMED,
    Allocate,
    Append,
    Array,
    Assign,
    Block,
    Dim,
    Expr,
    For,
    HostCall,
    If,
    Load,
    Require,
    Role,
    Stmt,
    Store,
    Var,
    While,
)
from matrixlog.program.scalars import INT, Type
from matrixlog.program.walk import (
    arrays_made,
    arrays_read,
    arrays_written,
    assigned,
    expressions,
    jumps,
    statements,
    variables_read,
)

_WORD = Type.of(np.uint32)
_MAX_VISITS = 8
"""The scan has a branch for each place in the source."""


def by_keys(state: Planning, loop: For) -> Block | None:
    """The block that replaces a loop which updates, and reads, cells that the data choose."""
    if not (can_be_cut(loop) and (waiting := _keyed_arrays(loop))):
        return None
    aliases, used = state.ranges.judge.aliases.within(loop), arrays_used(loop.body)
    written = arrays_written(loop.body)
    if any(a is not b and aliases.may_be_one(a, b) for a in written for b in used):
        return None
    block, rest = Block(), loop
    while waiting:  # One array's updates may need what the visits to another see.
        tried = ((each, _Keyed(state, loop, rest, each).passes()) for each in waiting)
        if (found := next((each for each in tried if each[1]), None)) is None or not found[1]:
            break
        waiting.remove(found[0])
        *before, last = found[1]
        assert isinstance(last, For)
        block, rest = (*block, *before), last
        state.label(loop.at, "sort", f"a stable sort and a scan for {found[0].label}")
    if not block:
        return None
    has_effects = assigned(rest.body) & state.ranges.judge.live[loop] or any(
        isinstance(s, Store | Append | Require) for s in statements(rest.body)
    )
    block = in_every_function((*block, *[rest] * bool(has_effects)), tuple)
    state.device_loops.update(each for each in block if isinstance(each, For))
    return block


def _keyed_arrays(loop: For) -> list[Array]:
    """Those that the loop writes at an index from the data, and reads other than to add to."""
    every, dependences = list(statements(loop.body)), Dependences(loop.body)
    found = []
    for array in dict.fromkeys(s.array for s in every if isinstance(s, Store)):
        stores = [s for s in every if isinstance(s, Store) and s.array is array]
        loads = sum(p.array is array for s in every for p in expressions(s) if isinstance(p, Load))
        updates = [update_of(Load(array, s.index), s.value) for s in stores]
        is_sum = loads == len(stores) and all(u and u.operator == "add" for u in updates)
        indices = [Require(at, "", "", loop.at) for s in stores for at in s.index]
        behind = dependences.slice(name for s in indices for name in variables_read(s))
        is_from_data = bool(arrays_read((*indices, *behind)))
        if loads and is_from_data and array not in arrays_made(loop.body):
            found += [array] * (not is_sum or array.type.dtype.itemsize < 4)
    return found


class _Keyed:
    """The passes for one array. `loop` is what is left to do of the `original`."""

    def __init__(self, state: Planning, original: For, loop: For, array: Array) -> None:
        self.state, self.original, self.loop, self.array = state, original, loop, array
        self.fresh, self.at = state.fresh, loop.at
        self.keys = self._list("keys", _WORD)
        self.seen = Array(self.fresh(f"{array.name}_seen"), array.type, 1, "temporary")
        self.operands: dict[Var, Array] = {}
        """The loop's variables that an update needs, each with a list of its values."""

    def _list(self, name: str, of: Type) -> Array:
        return Array(self.fresh(f"{self.array.name}_{name}"), of, 1, "temporary", is_list=True)

    def passes(self) -> Block | None:
        """The last is the loop of step 4."""
        try:
            body, visits = with_visits(self._with_keys_alike(), self.array, self.fresh)
        except Irregular:
            return None
        updates = [Dependences(each.body).slice([each.cell.name]) for each in visits]
        needs = [
            (read_before_set(update) & assigned([self.loop])) - {visit.cell.name}
            for visit, update in zip(visits, updates, strict=True)
        ]
        for name in sorted(frozenset().union(*needs)):
            variable = typed(name, body)
            self.operands[variable] = self._list(name, variable.type)
        kinds = self._list("places", _WORD) if len(set(map(_form, visits, updates))) > 1 else None
        listing = self._listing(body, visits, needs, kinds)
        # An update runs far from its iteration, where not even that iteration's own arrays exist.
        written, made = arrays_written(self.loop.body), arrays_made(self.loop.body)
        updating = [stmt for each in updates for stmt in each]
        is_stale = arrays_read(listing) & written - made or arrays_read(updating) & (written | made)
        is_stepping = self.loop.index.name not in {
            name for stmt in statements(listing) for name in variables_read(stmt)
        }
        has_jumps = any(any(jumps(each)) for each in updates)
        if len(visits) > _MAX_VISITS or is_stale or has_jumps or is_stepping:
            return None
        scanning = self._scanning(visits, updates, kinds)
        return *listing, *scanning, *self._running(body, visits, can_be_regrouped(listing))

    def _with_keys_alike(self) -> Block:
        """The body with fixed rounding in what decides the array's cells, and which are visited."""

        def noted(stmt: Stmt) -> Block | None:
            cells = [c for c in (stmt, *expressions(stmt)) if isinstance(c, Load | Store)]
            indices = [at for each in cells if each.array is self.array for at in each.index]
            notes = (Assign(Var(" item", at.type), at, stmt.at) for at in indices)
            return (*notes, with_blocks(stmt, lambda inner: edited(inner, noted)))

        deciding = Dependences(edited(self.loop.body, noted)).slice([" item"])
        return with_fixed_rounding(self.loop.body, deciding)

    def _key(self, visit: Visit) -> Expr:
        """The position of the cell in the whole array. Working it out raises for a bad index."""
        key: Expr = ZERO
        for axis, at in enumerate(visit.index):
            length = Dim(self.array, axis)
            key = plus(times(key, length), apply("index", at, length, at=visit.mark.at))
        return key

    def _listing(
        self, body: Block, visits: list[Visit], needs: list[frozenset[str]], kinds: Array | None
    ) -> Block:
        """Step 1. Each `append` is first an assignment, for the slice to tell what it needs."""
        appends: dict[Stmt, Block] = {}
        marks: dict[Stmt, Block] = {}
        for number, (visit, needed) in enumerate(zip(visits, needs, strict=True)):
            items = [(self.keys, self._key(visit)), *([(kinds, const(number))] if kinds else [])]
            for variable, values in self.operands.items():
                blank = const(variable.type.dtype.type(0))
                items.append((values, variable if variable.name in needed else blank))
            at = visit.mark.at
            notes = {Assign(Var(" item", v.type), v, at): (Append(a, v, at),) for a, v in items}
            appends.update(notes.items())
            marks[visit.mark] = (*notes, visit.mark)
        sliced = edited(Dependences(edited(body, marks.get)).slice([" item"]), appends.get)
        loop = replace(self.loop, body=sliced)
        # The last pass must find the variables as they were.
        shared = carried_by(loop) | (assigned(sliced) & self.state.ranges.judge.live[self.original])
        names = {name: self.fresh(f"{name}_ahead") for name in sorted(shared)}
        copies = [
            Assign(replace(own, name=names[name]), own, self.at)
            for name in sorted(carried_by(loop))
            if (own := typed(name, sliced))
        ]
        lists = (self.keys, *([kinds] if kinds else []), *self.operands.values())
        made = [Allocate(each, (ZERO,), None, self.at) for each in lists]
        return *made, *copies, replace(loop, body=renamed(sliced, names))

    def _sorting(self) -> tuple[Block, Array, Array]:
        """Step 2, with the sorted keys and the number of the visit that each belongs to."""
        names = ("visits", "pairs", "sorted_keys", "order")
        visits, pairs, keys, order = (
            Array(self.fresh(f"{self.array.name}_{name}"), _WORD, 1, "temporary") for name in names
        )
        count, number, at = Dim(self.keys, 0), Var(self.fresh("visit"), INT), self.at
        lengths: list[Expr] = [Dim(self.array, axis) for axis in range(self.array.ndim)]
        size = reduce(times, lengths)
        sort = "sort_pairs({0}, {1}, bits=({2}).bit_length())"
        largest = apply("max", minus(size, ONE), ONE)
        imports = ("from gpu_ports.sort import sort_pairs",)
        block = (
            Allocate(visits, (count,), None, at),
            For(number, ZERO, count, ONE, (Store(visits, (number,), number, at),), at, True),
            HostCall(pairs, sort, (self.keys, visits, largest), at, imports, True),
            HostCall(keys, "{0}[0]", (pairs, self.keys), at, (), True, (count,)),
            HostCall(order, "{0}[1]", (pairs, self.keys), at, (), True, (count,)),
        )
        return block, keys, order

    def _scanning(self, visits: list[Visit], updates: list[Block], kinds: Array | None) -> Block:
        """Steps 2 and 3."""
        array, fresh, at = self.array, self.fresh, self.at
        sorting, keys, order = self._sorting()
        place, key, visit = (Var(fresh(name), INT) for name in ("place", "key", "visit"))
        cell, count = Var(fresh(f"{array.name}_cell"), array.type), Dim(self.keys, 0)
        index: tuple[Expr, ...] = ()
        rest: Expr = key
        for axis in reversed(range(1, array.ndim)):
            index = (apply("modulo", rest, Dim(array, axis)), *index)
            rest = apply("floor_divide", rest, Dim(array, axis))
        index = (rest, *index)

        def is_edge(end: Expr, side: int) -> Expr:
            other = as_int(Load(keys, (plus(place, const(side)),), at))
            return apply("or", apply("eq", place, end), apply("ne", other, key))

        names = {each.name: fresh(f"{each.name}_then") for each in self.operands}
        names |= {
            name: fresh(f"{name}_then")
            for u in updates
            for name in sorted(assigned(u) - names.keys())
        }
        names |= {each.cell.name: cell.name for each in visits}
        update = renamed(updates[-1], names)
        if kinds:
            for number in reversed(range(len(visits) - 1)):
                test = apply("eq", Load(kinds, (visit,), at), const(number))
                update = (If(test, renamed(updates[number], names), update, at),)
        is_kept, first = self._is_used_afterwards(), array
        copy: Block = ()
        if is_kept:
            first = Array(fresh(f"{array.name}_before"), array.type, array.ndim, "temporary")
            copy = (Allocate(first, tuple(Dim(array, k) for k in range(array.ndim)), array, at),)
        body = (
            Assign(key, as_int(Load(keys, (place,), at)), at),
            Assign(visit, as_int(Load(order, (place,), at)), at),
            If(is_edge(ZERO, -1), (Assign(cell, Load(first, index, at), at),), (), at),
            Store(self.seen, (visit,), cell, at),
            *(
                Assign(replace(each, name=names[each.name]), Load(values, (visit,), at), at)
                for each, values in self.operands.items()
            ),
            *update,
            *[If(is_edge(minus(count, ONE), 1), (Store(array, index, cell, at),), (), at)]
            * is_kept,
        )
        comment = f"Sorted by key, the visits to each cell of {array.label} follow each other."
        role = Role("", (comment,), frozenset((self.seen, array)))
        return (
            *(*sorting, *copy, Allocate(self.seen, (count,), None, at)),
            Assign(cell, cast(ZERO, array.type), at),
            For(place, ZERO, count, ONE, body, at, True, role=role),
        )

    def _is_used_afterwards(self) -> bool:
        every = statements(self.state.program.body)
        loops = (s for s in every if isinstance(s, For | While) and s is not self.original)
        is_repeated = any(self.original in statements(each.body) for each in loops)
        judge = self.state.ranges.judge
        return is_repeated or judge.is_used_outside(self.original, self.array)

    def _running(self, body: Block, visits: list[Visit], may_differ: bool) -> Block:
        """Step 4. With `may_differ`, this kernel might round a key otherwise than the first."""
        number = Var(self.fresh("visit"), INT)
        marks: dict[Stmt, Block] = {}
        for visit in visits:
            at = visit.mark.at
            is_same = apply("eq", Load(self.keys, (number,), at), self._key(visit))
            message = f"both passes find the same cell of {self.array.label}"
            marks[visit.mark] = (
                *[Require(is_same, ASSUMED, message, at)] * may_differ,
                replace(visit.mark, value=Load(self.seen, (number,), at)),
                Assign(number, apply("add", number, ONE), at),
            )
        return Assign(number, ZERO, self.at), replace(self.loop, body=edited(body, marks.get))


def _form(visit: Visit, update: Block) -> object:
    """Equal for visits that update their cells alike."""
    plain = renamed(update, {visit.cell.name: ""})
    if all(isinstance(each, Assign) for each in plain):
        return tuple((each.target, each.value) for each in plain if isinstance(each, Assign))
    return update
