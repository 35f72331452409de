"""Shows that stores at a running counter, as in `out[k] = x; k += 1`, never meet.

Each update `k += d` passes over d values of k, and no other passes over them while k moves one way.
So stores are apart if each is charged to an update beside it, and lands in that update's values
shifted by an amount that is the same for all.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from matrixlog.draft.plan.editing import edited
from matrixlog.program.build import ONE, ZERO, apply, value_of
from matrixlog.program.folds import update_of
from matrixlog.program.nodes import (
    ASSUMED,
    Array,
    Assign,
    Block,
    Expr,
    For,
    Op,
    Require,
    Stmt,
    Store,
    Var,
    While,
)
from matrixlog.program.walk import (
    arrays_read,
    arrays_written,
    assigned,
    blocks,
    jumps,
    statements,
    variables,
)

Sum = Counter[object]
"""Whole multiples of variables by name, of other expressions, and of 1."""
Path = list[tuple[Block, int]]
"""Where a statement stands: each block around it, outermost first, with the position in it."""


@dataclass(frozen=True)
class Placing:
    counter: Var
    axis: int
    sign: int
    """Which way the counter moves."""
    shift: int
    """The first store's index, less the counter's first value, is at least this."""


def _sum(expr: Expr, times: int = 1) -> Sum:
    if (known := value_of(expr)) is not None and expr.type.is_integral:
        return Counter({1: times * int(known)})
    if isinstance(expr, Var):
        return Counter({expr.name: times})
    if isinstance(expr, Op) and all(each.type.is_integral for each in expr.args):
        if expr.meaning == "truncate" and expr.args[0].type.family == "int":
            return _sum(expr.args[0], times)
        if expr.meaning in ("add", "subtract") and expr.type.dtype.itemsize >= 4:
            total = _sum(expr.args[0], times)
            total.update(_sum(expr.args[1], times if expr.meaning == "add" else -times))
            return total
    return Counter({expr: times})


def _constant(*sums: Sum) -> int | None:
    total: Sum = Counter()
    for each in sums:
        total.update(each)
    return None if any(count for key, count in total.items() if key != 1) else total[1]


def _paths(block: Block, array: Array) -> Iterator[tuple[Store, Path]]:
    for position, stmt in enumerate(block):
        if isinstance(stmt, Store) and stmt.array is array:
            yield stmt, [(block, position)]
        for inner in blocks(stmt):
            for store, path in _paths(inner, array):
                yield store, [(block, position), *path]


def _amount(stmt: Stmt, name: str) -> Expr | None:
    is_site = isinstance(stmt, Assign) and stmt.target.name == name
    update = update_of(stmt.target, stmt.value) if isinstance(stmt, Assign) and is_site else None
    return update.term if update and update.operator == "add" else None


def placing_of(array: Array, body: Block, counters: list[Var]) -> Placing | None:
    """How a loop's body fills the array, if it only does that, and at one of the counters."""
    if array in arrays_read(body):
        return None
    stores = list(_paths(body, array))
    for counter in counters:
        sites = [
            s for s in statements(body) if isinstance(s, Assign) and s.target.name == counter.name
        ]
        amounts = [_amount(each, counter.name) for each in sites]
        if None in amounts or counter.type.family != "int" or counter.type.dtype.itemsize < 4:
            continue
        signs = {-1 if each and (value_of(each) or 0) < 0 else 1 for each in amounts}
        for axis in range(array.ndim) if len(signs) == 1 else ():
            for is_before in (True, False):
                sign = min(signs)
                found = [
                    _shifts(*each, axis, counter.name, sign, is_before, body) for each in stores
                ]
                ranges = [each for each in found if each is not None]
                if found == ranges and max(a for a, _ in ranges) <= (
                    most := min(b for _, b in ranges)
                ):
                    return Placing(counter, axis, sign, most)
    return None


def _shifts(
    store: Store, path: Path, axis: int, name: str, sign: int, is_before: bool, body: Block
) -> tuple[int, int] | None:
    """The least and greatest shift that suit a store, charged to the update after or before it."""
    low, high = _sum(store.index[axis], sign), _sum(store.index[axis], sign)
    passed: list[Stmt] = []
    for block, position in reversed(path):
        holder = block[position]
        passed.append(holder)
        if isinstance(holder, For) and low[holder.index.name] and value_of(holder.step) == 1:
            times, ends = (
                low.pop(holder.index.name),
                (holder.start, apply("subtract", holder.stop, ONE)),
            )
            del high[holder.index.name]
            low.update(_sum(ends[times < 0], times))
            high.update(_sum(ends[times > 0], times))
        if isinstance(holder, For | While) and name in assigned([holder]):
            return None
        for stmt in block[position + 1 :] if is_before else reversed(block[:position]):
            if (amount := _amount(stmt, name)) is not None:
                return _within(low, high, _sum(amount, sign), name, sign, is_before, passed, body)
            if name in assigned([stmt]) or (is_before and any(jumps([stmt]))):
                return None
            passed.append(stmt)
    return None


def _within(
    low: Sum,
    high: Sum,
    amount: Sum,
    name: str,
    sign: int,
    is_before: bool,
    passed: list[Stmt],
    body: Block,
) -> tuple[int, int] | None:
    """`low` and `high` bound the index. `passed` is what runs between the store and the update."""
    others = [key for key, count in amount.items() if count and key != 1]
    exprs = [each for each in others if isinstance(each, Expr)]
    names = {each for each in others if isinstance(each, str)} | variables(*exprs)
    loads = arrays_read([Require(each, "", "", body[0].at) for each in exprs])
    if names & assigned(passed) or loads & arrays_written(body):
        return None
    own = Counter[object]({name: -sign})
    less = Counter({key: -count for key, count in amount.items()})
    first = _constant(low, own, *[amount] * (not is_before))
    last = _constant(high, own, *[less] * is_before)
    return None if first is None or last is None else (last + 1, first)


def with_guards(body: Block, placings: dict[Array, Placing], firsts: dict[str, int]) -> Block:
    """Guards that each counter moves one way, and that no index counts from the end of an array.

    `firsts` has the counters' values before the loop, where they are known.
    """
    names = {each.counter.name for each in placings.values()}

    def guard(stmt: Stmt) -> Block | None:
        if isinstance(stmt, Assign) and stmt.target.name in names:
            amount, name = _amount(stmt, stmt.target.name), stmt.target.name
            assert amount is not None
            if value_of(amount) is None and amount.type.family != "bool":
                own = next(each.counter for each in placings.values() if each.counter.name == name)
                test = apply("ge", stmt.value, own)
                return Require(test, ASSUMED, f"{name} never falls", stmt.at), stmt
        if isinstance(stmt, Store) and (placing := placings.get(stmt.array)):
            first = firsts.get(placing.counter.name)
            if first is None or placing.sign < 0 or first + placing.shift < 0:
                test = apply("ge", stmt.index[placing.axis], ZERO)
                message = f"no index of {stmt.array.label} is negative"
                return Require(test, ASSUMED, message, stmt.at), stmt
        return None

    return edited(body, guard)
