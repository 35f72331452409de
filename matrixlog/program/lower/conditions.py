"""Lowers comparisons, `and`, `or` and `a if test else b`, which may skip an operand."""

import ast
from collections.abc import Callable, Sequence
from functools import partial, reduce

from matrixlog.program.build import FALSE, TRUE, apply, const, negated, truth
from matrixlog.program.lower import (
    calls,
    expressions,
    library,
    lists,
    optionals,
)
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.values import (
    Growing,
    Items,
    Refusal,
    Static,
    Value,
    scalar,
)
from matrixlog.program.nodes import Assign, Const, Expr, If, Stmt, Var


class ChoiceOfArrays(Refusal):
    """`a if test else b` of arrays. As the whole of what is assigned or returned, it is an `if`."""


def value_of(ctx: Context, node: ast.Compare | ast.BoolOp | ast.IfExp) -> Value:
    if isinstance(node, ast.BoolOp):
        return _logic(ctx, node, lambda each: scalar(expressions.value_of(ctx, each)))
    if isinstance(node, ast.Compare):
        if (flag := optionals.test(ctx, node)) is not None:
            return flag
        return _comparison(ctx, expressions.operand_of(ctx, node.left), node.ops, node.comparators)

    def side(arm: ast.expr) -> Value:
        with optionals.given_that(ctx, [node.test], hold=arm is node.body):
            return expressions.value_of(ctx, arm)

    test = test_of(ctx, node.test)
    return _choice(ctx, test, partial(side, node.body), partial(side, node.orelse))


def test_of(ctx: Context, node: ast.expr) -> Expr:
    """The expression as a condition."""
    if isinstance(node, ast.BoolOp):
        return _logic(ctx, node, partial(test_of, ctx))
    if (flag := optionals.test(ctx, node)) is not None:
        return flag
    value = expressions.value_of(ctx, node)
    if isinstance(value, Growing):
        return truth(lists.length(ctx, value))
    if isinstance(value, Items) and value.kind is tuple:
        return const(bool(value.items))
    if isinstance(value, Static) and (value.value is None or isinstance(value.value, str)):
        return const(bool(value.value))
    return truth(scalar(value))


def _logic(ctx: Context, node: ast.BoolOp, lower: Callable[[ast.expr], Expr]) -> Expr:
    is_and = isinstance(node.op, ast.And)

    def operand(position: int) -> Expr:
        with optionals.given_that(ctx, node.values[:position], hold=is_and):
            return lower(node.values[position])

    return _short_circuit(ctx, is_and, [partial(operand, k) for k in range(len(node.values))])


def _short_circuit(ctx: Context, is_and: bool, steps: Sequence[Callable[[], Expr]]) -> Expr:
    """`and` or `or` over operands that are lowered only where Python would evaluate them."""
    result = steps[0]()
    for step in steps[1:]:
        if isinstance(result, Const):
            result = step() if bool(result.value) == is_and else result
            continue
        with ctx.nested() as block:
            other = step()
        if block:
            kept = ctx.temporary(result, "holds")
            test = truth(kept) if is_and else negated(truth(kept))
            result = _branched(ctx, test, (block, other), ([], kept))
        elif result.type.family == other.type.family == "bool":
            result = apply("and" if is_and else "or", result, other)
        else:
            result = apply("if", truth(result), *((other, result) if is_and else (result, other)))
    return result


def _choice(ctx: Context, test: Expr, *sides: Callable[[], Value]) -> Value:
    if isinstance(test, Const):
        return sides[not test.value]()
    arms = []
    for side in sides:
        with ctx.nested() as block:
            value = side()
            if library.is_array(value):
                raise ChoiceOfArrays("chooses between arrays inside an expression", "Use `if`.")
            arms.append((block, scalar(value)))
    if any(block for block, _ in arms):
        return _branched(ctx, test, *arms)
    return apply("if", test, arms[0][1], arms[1][1])


def _branched(ctx: Context, test: Expr, *arms: tuple[list[Stmt], Expr]) -> Var:
    result = Var(ctx.fresh("chosen"), arms[0][1].type | arms[1][1].type)
    ctx.frame.varying.add(result.name)
    then, otherwise = ((*block, Assign(result, value, ctx.at)) for block, value in arms)
    ctx.emit(If(test, then, otherwise, ctx.at))
    return result


def _comparison(
    ctx: Context, left: Value, operators: Sequence[ast.cmpop], rest: Sequence[ast.expr]
) -> Value:
    _, right = expressions.in_order(
        ctx, [lambda: left, lambda: expressions.operand_of(ctx, rest[0])]
    )
    first = _compared(ctx, operators[0], left, right)
    if len(rest) == 1:
        return first

    def others() -> Expr:
        return scalar(_comparison(ctx, right, operators[1:], rest[1:]))

    return _short_circuit(ctx, True, [lambda: scalar(first), others])


def _compared(ctx: Context, operator: ast.cmpop, left: Value, right: Value) -> Value:
    is_reversed = isinstance(operator, ast.IsNot | ast.NotIn | ast.NotEq)
    held = [each.value for each in (left, right) if isinstance(each, Static)]
    same: Expr
    if isinstance(operator, ast.Is | ast.IsNot) and any(each is None for each in held):
        same = const(len(held) == 2 and held[0] is held[1])
    elif isinstance(operator, ast.In | ast.NotIn) and isinstance(right, Items) and not right.keys:
        tests = [scalar(_compared(ctx, ast.Eq(), left, each)) for each in right.items]
        same = reduce(partial(apply, "or"), tests) if tests else FALSE
    elif isinstance(operator, ast.Eq | ast.NotEq) and len(held) == 2:
        if not all(each is None or calls.is_plain_value(each) for each in held):
            raise Refusal("compares objects that are not understood")
        same = const(bool(held[0] == held[1]))
    elif isinstance(operator, ast.Eq | ast.NotEq) and expressions.are_tuples(left, right):
        assert isinstance(left, Items) and isinstance(right, Items)
        pairs = zip(left.items, right.items, strict=False)
        tests = [apply("eq", scalar(a), scalar(b)) for a, b in pairs]
        same = reduce(partial(apply, "and"), tests) if tests else TRUE
        same = same if len(left.items) == len(right.items) else FALSE
    elif type(operator) in expressions.MEANINGS:
        return expressions.operation(ctx, expressions.MEANINGS[type(operator)], [left, right])
    else:
        raise Refusal("tests identity or membership in a way that is not understood")
    return negated(same) if is_reversed else same
