"""Turns the cells that a loop hands from one iteration to the next into variables.

`x[i] = f(x[i - 1])` becomes `x_last = f(x_last); x[i] = x_last`. Each store to a moving cell
stays, so the array is always what it was. A cell that does not move, as in `count[0] += 1`, is
stored once after the loop.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from matrixlog.draft.plan.editing import (
    Namer,
    arrays_used,
    definitions,
    edited,
    invariance,
    renamed,
)
from matrixlog.draft.ranges import Ranges
from matrixlog.program import build
from matrixlog.program.build import ONE, ZERO, all_of, apply, cast, const, minus, plus, value_of
from matrixlog.program.liveness import live_after, read_before_set
from matrixlog.program.nodes import (
    ASSUMED,
    Array,
    Assign,
    Block,
    Call,
    Dim,
    Expr,
    For,
    If,
    Jump,
    Load,
    Require,
    Stmt,
    Store,
    Var,
    While,
)
from matrixlog.program.scalars import INT
from matrixlog.program.walk import (
    arrays_made,
    expressions,
    jumps,
    rewritten,
    statements,
    substituted,
    with_expressions,
)

MAX_ORDER = 4
"""Of a recurrence. A step of a higher one would not fit an invocation's registers."""

Index = tuple[Expr, ...]


@dataclass
class Window:
    """The cell that each iteration stores into, with the loads of it and of its predecessors."""

    array: Array
    index: Index
    axis: int
    stride: int
    """How far the cell moves along `axis` in one iteration. With 0, it stays."""
    stores: list[Store]
    lag: Expr = ONE
    """The iterations that count as one, in a distance."""
    loads: list[tuple[Load, int]] = field(default_factory=list)
    """Each with how many iterations ago its cell was the stored one."""
    reads_late: bool = False
    """Whether a load of an earlier cell may follow a store of the same iteration."""

    @property
    def depth(self) -> int:
        return max((distance for _, distance in self.loads), default=0)

    def cell(self, loop: For, index: Expr, distance: int = 0) -> Index:
        """The cell that was stored `distance` iterations before the one with this index."""
        moved = build.as_int(substituted(self.index[self.axis], {loop.index.name: index}))
        at = plus(moved, self.lag, -distance * self.stride)
        return *self.index[: self.axis], at, *self.index[self.axis + 1 :]


def windows(loop: For, lag: Expr = ONE) -> list[Window]:
    """Found by the form of the indices alone, so that asking costs little."""
    known = definitions(loop)
    known = {} if known.keys() & read_before_set(loop.body) else known
    every = list(statements(loop.body))
    in_helpers = {
        array
        for stmt in every
        for call in expressions(stmt)
        if isinstance(call, Call)
        for array in arrays_used(call.function.body)
    }

    def resolved(node: Load | Store) -> Index:
        found = (substituted(at, known) for at in node.index)
        return tuple(plus(at, ZERO) if at.type == INT else at for at in found)

    groups: dict[Array, dict[Index, list[Store]]] = {}
    for stmt in every:
        if isinstance(stmt, Store) and stmt.array not in in_helpers | arrays_made(loop.body):
            groups.setdefault(stmt.array, {}).setdefault(resolved(stmt), []).append(stmt)
    found = []
    for array, by_index in groups.items():
        for index, stores in by_index.items():
            window = _window(loop, array, index, stores)
            window = window and replace(window, lag=lag)
            if window and all(each == index or _differ(each, index) for each in by_index):
                loads = [(load, resolved(load), late) for load, late in _loads(loop.body, window)]
                found += [window] * _takes(window, loads)
    return found


def _window(loop: For, array: Array, index: Index, stores: list[Store]) -> Window | None:
    is_invariant = invariance(loop)
    moving = [axis for axis, at in enumerate(index) if not is_invariant(at)]
    if not moving:
        is_exact = all(_converts_alike(each) for each in stores)
        return Window(array, index, 0, 0, stores) if is_exact else None
    found = build.terms(index[moving[0]])
    stride = found.pop(loop.index, 0) * (value_of(loop.step) or 0)
    is_plain = len(moving) == 1 and stride and all(map(is_invariant, found))
    return Window(array, index, moving[0], int(stride), stores) if is_plain else None


def _differ(first: Index, second: Index) -> bool:
    pairs = ((value_of(a), value_of(b)) for a, b in zip(first, second, strict=True))
    return any(None not in pair and min(pair) >= 0 and pair[0] != pair[1] for pair in pairs)


def _loads(block: Block, window: Window, is_late: bool = False) -> Iterator[tuple[Load, bool]]:
    """The loads from the window's array, each with whether it may follow one of its stores."""
    for stmt in block:
        has_store = any(each in window.stores for each in statements([stmt]))
        for part in expressions(stmt):
            if isinstance(part, Load) and part.array is window.array:
                yield part, is_late or (has_store and isinstance(stmt, While))
        if isinstance(stmt, If):
            for arm in (stmt.then, stmt.otherwise):
                yield from _loads(arm, window, is_late)
        elif isinstance(stmt, For | While):
            yield from _loads(stmt.body, window, is_late or has_store)
        is_late |= has_store


def _takes(window: Window, loads: list[tuple[Load, Index, bool]]) -> bool:
    """Notes the loads that a variable can serve, and tells if the window is of use."""
    for load, index, is_late in loads:
        if not window.stride:
            if index == window.index:
                window.loads.append((load, 0))
            elif not _differ(index, window.index):
                return False  # It would miss the stores, which are put off.
            continue
        gaps = [minus(*pair) for pair in zip(window.index, index, strict=True)]
        gap = gaps.pop(window.axis)
        for distance in range(not is_late, MAX_ORDER + 1):
            rests = (*gaps, plus(gap, window.lag, -distance * window.stride))
            if all(value_of(each) == 0 for each in rests):
                window.loads.append((load, distance))
                window.reads_late |= is_late and distance > 0
    # A fixed cell that is only stored into keeps its last value. An unset float there might be NaN.
    return bool(window.loads) or (not window.stride and window.array.type.is_integral)


@dataclass
class Carried:
    """If it has any iteration, the loop does what `guards`, `before`, `loop` and `after` do."""

    loop: For
    first: Expr
    """The index of the iteration that `before` comes before."""
    guards: list[Require] = field(default_factory=list)
    before: list[Stmt] = field(default_factory=list)
    after: list[Stmt] = field(default_factory=list)


def with_cells_carried(
    loop: For, ranges: Ranges, fresh: Namer, line: tuple[Expr, Expr] | None = None
) -> Carried | None:
    """None if one of the arrays may have two names in the loop.

    With `line`, a lag and a first index, the body is for every so many iterations from that one.
    """
    lag, first = line or (ONE, loop.start)
    found, aliases = windows(loop, lag), ranges.judge.aliases.within(loop)
    used = arrays_used(loop.body)
    if any(a is not w.array and aliases.may_be_one(a, w.array) for w in found for a in used):
        return None
    result = Carried(loop, first)
    slots = {id(window): _variables(window, fresh) for window in found}
    served = {id(load): slots[id(w)][distance] for w in found for load, distance in w.loads}
    stored = {store: window for window in found for store in window.stores}

    def serve(expr: Expr) -> Expr:
        return rewritten(expr, lambda part: served.get(id(part)))

    def restate(stmt: Stmt) -> Block | None:
        if isinstance(stmt, If):
            arms = (edited(arm, restate) for arm in (stmt.then, stmt.otherwise))
            return (If(serve(stmt.test), next(arms), next(arms), stmt.at),)
        if isinstance(stmt, For | While):
            head = with_expressions(replace(stmt, body=()), serve)
            assert isinstance(head, For | While)
            return (replace(head, body=edited(stmt.body, restate)),)
        new = with_expressions(stmt, serve)
        if isinstance(stmt, Store) and isinstance(new, Store) and stmt in stored:
            return _stored(new, stored[stmt], slots[id(stored[stmt])][0], fresh)
        return (new,)

    body = edited(loop.body, restate) if found else loop.body
    for window in found:
        body = _carry(window, slots[id(window)], body, result, ranges)
    result.loop = replace(loop, body=body) if found else loop
    return result


def _variables(window: Window, fresh: Namer) -> list[Var]:
    """By distance."""
    endings = ["now", "last", *(f"{k}_back" for k in range(2, window.depth + 1))]
    return [
        Var(fresh(f"{window.array.name}_{ending}"), window.array.type)
        for ending in endings[: window.depth + 1]
    ]


def _stored(store: Store, window: Window, now: Var, fresh: Namer) -> Block:
    value, at = store.value, store.at
    if _converts_alike(store):
        own = Assign(now, _converted(value, now), at)
        return (own, replace(store, value=now)) if window.stride else (own,)
    # The store raises for a value that does not fit, and the conversion would not.
    named = Var(fresh("value"), value.type)
    return (
        Assign(named, value, at),
        replace(store, value=named),
        Assign(now, cast(named, now.type), at),
    )


def _converts_alike(store: Store) -> bool:
    """Whether converting the value raises just when storing it does."""
    cell, value = store.array.type, store.value.type
    return not cell.is_integral or value == cell or (value == INT and cell.family == "int")


def _converted(value: Expr, to: Var) -> Expr:
    return value if len(to.type.kinds) > 1 else cast(value, to.type)


def _carry(window: Window, slots: list[Var], body: Block, to: Carried, ranges: Ranges) -> Block:
    """Adds what fills and shifts the window's variables."""
    loop, array, at, now = to.loop, window.array, window.stores[0].at, slots[0]
    if not window.stride:
        valid = all_of(*(apply("within", n, Dim(array, k)) for k, n in enumerate(window.index)))
        to.guards.append(Require(valid, ASSUMED, f"{array.label} has the cell of this line", at))
        to.before.append(Assign(now, Load(array, window.index, at), at))
        to.after.append(Store(array, window.index, now, at))
        return body
    shift = tuple(Assign(slots[k], slots[k - 1], at) for k in range(window.depth, 0, -1))
    shifted = (*_before_each_continue(body, shift), *shift)
    is_loaded = now.name in read_before_set(shifted)
    to.guards += _guards(window, loop, ranges, is_loaded)
    to.before += (_first_value(window, slots[k], k, to, ranges) for k in range(1, window.depth + 1))
    if is_loaded:
        return Assign(now, Load(array, window.index, at), at), *shifted
    # One variable will do, unless the old value is read after the new is made.
    if window.depth == 1:
        live = live_after(shifted)
        sites = [s for s in statements(shifted) if isinstance(s, Assign) and s.target == now]
        if not any(slots[1].name in live[site] for site in sites):
            return renamed(body, {now.name: slots[1].name})
    return shifted


def _first_value(window: Window, slot: Var, distance: int, to: Carried, ranges: Ranges) -> Stmt:
    """Loads a cell from before the loop's first. One that the loop cannot read is taken as 0."""
    array, at, cell = window.array, window.stores[0].at, window.cell(to.loop, to.first, distance)
    load = Assign(slot, Load(array, cell, at), at)
    if _is_surely_read(window, distance, to.loop):
        return load
    blank = Assign(slot, const(array.type.dtype.type(0)), at)
    tests = [apply("within", n, Dim(array, k)) for k, n in enumerate(cell)]
    if window.lag != ONE or not _may_wrap(window, ranges):
        # The array's other end may hold anything, or be stored into by another line.
        tests.insert(0, apply("ge", cell[window.axis], ZERO))
    return blank if value_of(tests[0]) is False else If(all_of(*tests), (load,), (blank,), at)


def _may_wrap(window: Window, ranges: Ranges) -> bool:
    """Whether a load's index may be negative."""
    indices = (load.index[window.axis] for load, _ in window.loads)
    return not all(ranges.is_within(each, (0, float("inf")), None) for each in indices)


def _is_surely_read(window: Window, distance: int, loop: For) -> bool:
    """Whether the loop's first statement loads that cell, with nothing to prevent it."""
    first = loop.body[0]
    parts = list(expressions(first))
    is_eager = not any(getattr(each, "meaning", "") in ("if", "and", "or") for each in parts)
    loads = [load for load, each in window.loads if each == distance]
    return is_eager and any(part is load for part in parts for load in loads)


def _before_each_continue(block: Block, extra: Block) -> Block:
    def extend(stmt: Stmt) -> Block | None:
        if isinstance(stmt, Jump):
            return *map(replace, extra), stmt
        return None if any(jumps([stmt])) else (stmt,)

    return edited(block, extend)


def _guards(window: Window, loop: For, ranges: Ranges, is_loaded: bool) -> list[Require]:
    """That the stored cells count from the start, and that no load that has gone could raise."""
    array, axis, at = window.array, window.axis, window.stores[0].at
    length, step = Dim(array, axis), loop.step
    last = plus(loop.start, build.times(step, minus(build.trips(loop.start, loop.stop, step), ONE)))
    low, high = (loop.start, last)[:: 1 if window.stride > 0 else -1]
    tests = [apply("ge", window.cell(loop, low)[axis], ZERO)]
    unsure = [
        distance
        for load, distance in window.loads
        if not all(ranges.is_in_bounds(load, k) for k in range(array.ndim))
    ]
    for distance in dict.fromkeys(unsure + [0] * is_loaded):
        for end in (low, high):
            cell = window.cell(loop, end, distance)
            tests += [apply("within", n, Dim(array, k)) for k, n in enumerate(cell)]
    # A negative index must not wrap round to a cell that the loop has stored by then.
    if _may_wrap(window, ranges):
        reach = const(window.depth * abs(window.stride) + window.reads_late)
        farthest = window.cell(loop, low, window.depth * (window.stride > 0))[axis]
        if window.lag == ONE:
            tests.append(apply("ge", length, reach))
        else:
            tests.append(apply("ge", farthest, ZERO))
    message = f"the loop keeps within {array.label}, and counts its cells from the start"
    tests = [each for each in tests if not value_of(each)]
    return [Require(all_of(*tests), ASSUMED, message, at)] if tests else []
