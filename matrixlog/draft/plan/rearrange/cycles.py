"""Variables that go round: a sign that flips, a position in a ring, a column that wraps."""

from dataclasses import replace

from matrixlog.draft.plan.editing import invariance, renamed
from matrixlog.draft.plan.rearrange.common import iteration_number
from matrixlog.draft.plan.rearrange.counters import without_unread
from matrixlog.draft.plan.state import Planning
from matrixlog.program.build import (
    ONE,
    ZERO,
    all_of,
    apply,
    const,
    plus,
    times,
    trips_of,
    value_of,
)
from matrixlog.program.folds import update_of
from matrixlog.program.nodes import ASSUMED, Assign, Block, Expr, For, If, Op, Require, Stmt, Var
from matrixlog.program.scalars import BOOL, INT
from matrixlog.program.text import text
from matrixlog.program.walk import assigned, jumps, statements


def with_closed_cycle(state: Planning, root: For, name: str) -> Block | None:
    """Each iteration works the variable out from its number, and the host moves it on after."""
    sites = [each for each in root.body if name in assigned([each])]
    if not sites or not all(map(invariance(root), (root.start, root.stop, root.step))):
        return None
    if any(jumps(root.body[: root.body.index(sites[-1]) + 1])) or any(
        getattr(each, "kind", "") != "continue" for each in jumps(root.body)
    ):
        return None
    count = apply("max", trips_of(root), ZERO)
    now, last = (_after(root, sites, steps) for steps in (iteration_number(root), count))
    if not (now and last):
        return None
    names = {each.name: state.fresh(f"{each.name}_now") for each in now}
    first = [Assign(replace(v, name=names[v.name]), e, sites[0].at) for v, e in now.items()]
    loop = replace(root, body=(*first, *renamed(root.body, names)))
    guards: list[Stmt] = []
    if isinstance(wrap := sites[-1], If):
        assert isinstance(wrap.test, Op)
        column, width = wrap.test.args
        test = all_of(apply("le", ZERO, column), apply("lt", column, width))
        guards.append(Require(test, ASSUMED, f"{text(test)} at the start", wrap.at))
    elif isinstance(value := getattr(wrap, "value", None), Op) and value.meaning == "modulo":
        nonzero = apply("ne", value.args[1], ZERO)
        guards.append(Require(nonzero, "ZeroDivisionError", "division by zero", wrap.at))
    moved = tuple(Assign(variable, value, sites[0].at) for variable, value in last.items())
    has_any = apply("gt", count, ZERO)
    block = *guards, *without_unread(loop, set(names.values())), *moved
    return (If(has_any, block, (), root.at),) if guards else block


def _after(root: For, sites: list[Stmt], steps: Expr) -> dict[Var, Expr] | None:
    """The variables after so many iterations, in an order in which they can be assigned."""
    is_invariant = invariance(root)
    match sites:
        case [Assign(target, Op() as value)] if _undoes_itself(target, value):
            is_even = apply("eq", apply("modulo", steps, const(2)), ZERO)
            return {target: apply("if", is_even, target, value)}
        case [Assign(target, Op(row, (moved, size)))] if row.meaning == "modulo":
            update = update_of(target, moved)
            if update and update.operator == "add" and moved.type == size.type == INT:
                wrapped = apply("modulo", plus(target, times(steps, update.term)), size)
                after = apply("if", apply("eq", steps, ZERO), target, wrapped)
                return {target: after} if is_invariant(update.term) and is_invariant(size) else None
        case [Assign(column, step), If(Op(row, (same, width)), then, ())] if (
            row.meaning in ("eq", "ge")
            and same == column
            and step == apply("add", column, ONE)
            and column.type == width.type == INT
            and is_invariant(width)
        ):
            return _wrapping(root, column, width, then, steps)
    return None


def _undoes_itself(variable: Var, value: Op) -> bool:
    """Whether it is such as `-sign`, `not flag` or `1 - side`."""
    if value.type != variable.type or variable.type.limits:
        return False
    others = [value_of(each) for each in value.args if each != variable]
    if len(others) != len(value.args) - 1 or None in others:
        return False
    return {
        "negative": True,
        "not": variable.type == BOOL,
        "multiply": others == [-1],
        "subtract": variable.type == INT and value.args[-1] == variable,
        "bit_xor": True,
    }.get(value.meaning, False)


def _wrapping(
    root: For, column: Var, width: Expr, then: Block, steps: Expr
) -> dict[Var, Expr] | None:
    """For `column += 1; if column == width: column = 0; row += 1`."""
    resets = [each for each in then if column.name in assigned([each])]
    if len(resets) != 1 or not isinstance(resets[0], Assign) or resets[0].value != ZERO:
        return None
    names = [each.target.name for each in statements(root.body) if isinstance(each, Assign)]
    reached = plus(column, steps)
    found = {
        each.target: plus(each.target, apply("floor_divide", reached, width))
        for each in then
        if isinstance(each, Assign) and each.target.type == INT
        if each.value == apply("add", each.target, ONE) and names.count(each.target.name) == 1
    }
    return found | {column: apply("modulo", reached, width)}
