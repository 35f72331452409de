"""`while` loops. One that only counts becomes a `for`."""

import ast

from matrixlog.program.build import (
    TRUE,
    ZERO,
    apply,
    const,
    negated,
    plus,
    trips,
)
from matrixlog.program.lower import (
    conditions,
    loops,
    optionals,
    statements,
)
from matrixlog.program.lower.context import Context
from matrixlog.program.nodes import (
    Assign,
    Block,
    Const,
    For,
    If,
    Jump,
    Op,
    Opaque,
    Var,
    While,
)
from matrixlog.program.scalars import INT
from matrixlog.program.walk import (
    assigned,
    jumps,
    reads_memory,
    substituted,
    variables,
    with_expressions,
)
from matrixlog.program.walk import statements as every_statement


def while_loop(ctx: Context, node: ast.While) -> bool:
    at, tests = ctx.at, []
    is_endless = isinstance(node.test, ast.Constant) and bool(node.test.value)

    def iterate() -> bool:
        ctx.at = at
        test = conditions.test_of(ctx, node.test)
        if ctx.block:  # The test needs statements, which must run before each iteration.
            ctx.emit(If(negated(test), (Jump("break", at),), (), at))
            test = TRUE
        tests.append(test)
        optionals.narrow(ctx, node.test, holds=True)
        return statements.block(ctx, node.body)

    block, goes_on = loops.repeated(ctx, node.test, iterate, may_skip=not is_endless)
    ctx.block += _as_range(ctx, While(tests[-1], block, at))
    return goes_on


def _as_range(ctx: Context, loop: While) -> Block:
    """`while i < n: ...; i += 1` as a `for` loop. Any other stays as it is."""
    match loop.test, loop.body:
        case Op(compare, (Var() as counter, bound)), (
            *body,
            Assign(target, Op(add, (same, Const(step)))),
        ):
            pass
        case _:
            return (loop,)
    is_counter = (
        counter == target == same and counter.type == bound.type == INT and add.meaning == "add"
    )
    changing = assigned(body) | {counter.name}
    if (
        not (is_counter and compare.meaning in ("lt", "le") and type(step) is int and step > 0)
        or counter.name in assigned(body)
        or variables(bound) & changing
        or reads_memory(bound)
        or any(jumps(body))
        or any(isinstance(each, Opaque) for each in every_statement(body))
    ):
        return (loop,)
    index, stop = (
        Var(ctx.fresh(counter.name), INT),
        plus(bound, const(int(compare.meaning == "le"))),
    )
    renamed = tuple(
        with_expressions(s, lambda e: substituted(e, {counter.name: index})) for s in body
    )
    last = plus(counter, apply("max", trips(counter, stop, const(step)), ZERO), step)
    return For(index, counter, stop, const(step), renamed, loop.at), Assign(counter, last, loop.at)
