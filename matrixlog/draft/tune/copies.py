"""Tidies the variables that other passes have made, for whoever reads the kernel."""

from collections import Counter
from dataclasses import replace

from matrixlog.draft.plan.editing import CellUpdate, WriteBack, edited, renamed, with_blocks
from matrixlog.draft.tune.cells import certain_cells
from matrixlog.draft.tune.effects import without
from matrixlog.draft.tune.tuning import Tuning, body_of, in_kernels
from matrixlog.program.liveness import live_after, read_before_set
from matrixlog.program.nodes import Assign, Block, Expr, For, Load, Stmt, Store, Var
from matrixlog.program.scalars import Type
from matrixlog.program.walk import (
    arrays_read,
    arrays_written,
    assigned,
    expressions,
    statements,
    substituted,
    variables,
)


def without_copies(tuning: Tuning) -> Block:
    """After `a = b`, the two become one variable if neither is set while the other is needed."""

    def change(root: For) -> Block:
        body, shared = body_of(root), tuning.results(root) | read_before_set(body_of(root))
        while (merged := _with_one_copy_less(tuning, body, shared)) is not None:
            body = merged
        body = _without_repeats(tuning, body, shared)
        return _with_every_line(_with_loads_in_place(tuning, _without_second_names(tuning, body)))

    return in_kernels(tuning.body, change)


def _with_one_copy_less(tuning: Tuning, body: Block, shared: set[str]) -> Block | None:
    every = list(statements(body))
    sites, live = [each for each in every if isinstance(each, Assign)], live_after(body)
    shared = shared | {each.index.name for each in every if isinstance(each, For)}
    for copy in sites:
        pair = {copy.target.name, getattr(copy.value, "name", "")}
        if not _is_copy(copy, pair) or pair & shared or not any(map(tuning.fresh.has_made, pair)):
            continue
        own = [each for each in sites if each.target.name in pair]
        if all(
            each.target.type == copy.target.type
            and (_is_copy(each, pair) or not (pair - {each.target.name}) & live[each])
            for each in own
        ):
            kept = min(sorted(pair), key=lambda name: (tuning.fresh.has_made(name), len(name)))
            copies = [each for each in own if _is_copy(each, pair)]
            body = without(body, *copies)
            return renamed(body, dict.fromkeys(pair, kept))
    return None


def _without_repeats(tuning: Tuning, body: Block, shared: set[str]) -> Block:
    """Drops a variable of ours that holds what another does, as two that were inlined may."""
    sites = Counter(s.target.name for s in statements(body) if isinstance(s, Assign))
    changing = {name for name, count in sites.items() if count > 1} | shared & sites.keys()
    changing |= {each.index.name for each in statements(body) if isinstance(each, For)}
    written, first = arrays_written(body), dict[tuple[Expr, Type], str]()
    for stmt in body:
        if not isinstance(stmt, Assign) or not tuning.fresh.has_made(name := stmt.target.name):
            continue
        if (variables(stmt.value) | {name}) & changing or arrays_read([stmt]) & written:
            continue
        if (other := first.setdefault((stmt.value, stmt.target.type), name)) != name:
            return _without_repeats(tuning, renamed(without(body, stmt), {name: other}), shared)
    return body


def _without_second_names(tuning: Tuning, body: Block) -> Block:
    """Drops a variable of ours that only ever holds one that the kernel is given."""
    sites = [each for each in statements(body) if isinstance(each, Assign)]
    for copy in sites:
        name, value = copy.target.name, copy.value
        is_given = isinstance(value, Var) and value.name not in assigned(body)
        is_only = sum(each.target.name == name for each in sites) == 1
        if is_given and is_only and tuning.fresh.has_made(name) and value.type == copy.target.type:
            return renamed(without(body, copy), {name: min(variables(value))})
    return body


def _with_every_line(body: Block) -> Block:
    """The store of a variable stands for its line again, if no assignment is left that does."""
    shown = {each.at for each in statements(body) if isinstance(each, CellUpdate)}

    def rule(stmt: Stmt) -> Block | None:
        if isinstance(stmt, WriteBack) and stmt.at not in shown:
            return (Store(stmt.array, stmt.index, stmt.value, stmt.at),)
        return None

    return edited(body, rule)


def _is_copy(stmt: Assign, pair: set[str]) -> bool:
    return isinstance(stmt.value, Var) and stmt.value.name in pair


def _with_loads_in_place(tuning: Tuning, block: Block) -> Block:
    """`c = a[i]` and then `c = c * x` as `c = a[i] * x`."""
    result: list[Stmt] = []
    for whole in block:
        stmt = with_blocks(whole, lambda inner: _with_loads_in_place(tuning, inner))
        match result[-1:], stmt:
            case [Assign(first, Load() as load)], Assign(second) if first == second:
                uses = [each for each in expressions(stmt) if each == first]
                new = replace(stmt, value=substituted(stmt.value, {first.name: load}))
                is_ours = tuning.fresh.has_made(first.name)
                if is_ours and len(uses) == 1 and load in certain_cells(new):
                    result[-1] = new
                    continue
        result.append(stmt)
    return tuple(result)
