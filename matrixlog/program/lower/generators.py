"""Generators and comprehensions that are no plain loop: those of arrays, and `next`."""

import ast
import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from matrixlog.program.build import (
    ZERO,
    const,
)
from matrixlog.program.lower import (
    arrays,
    comprehensions,
    conditions,
    expressions,
    library,
    loops,
)
from matrixlog.program.lower.context import Context, Scope, count_sites
from matrixlog.program.lower.options import (
    FLAG,
)
from matrixlog.program.lower.values import (
    Items,
    Refusal,
    Span,
    Value,
    describe_value,
    scalar,
)
from matrixlog.program.nodes import (
    Jump,
    Var,
)
from matrixlog.program.walk import arrays_made, arrays_written

_MAX_ITEMS = 32
"""Of a comprehension whose items are arrays. Each is spelled out: a 3x3x3 stencil has 27."""

Comprehension = ast.ListComp | ast.GeneratorExp


def _known_items(ctx: Context, source: ast.expr) -> Sequence[Value]:
    value = expressions.value_of(ctx, source)
    if isinstance(value, Span):
        ends = [ctx.constant(each) for each in (value.start, value.stop, value.step)]
        if None not in ends and ends[2] and len(range(*ends)) <= _MAX_ITEMS:
            return [const(k) for k in range(*ends)]
    if not isinstance(value, Items) or value.kind is dict:
        raise Refusal("has a comprehension of arrays whose length is not a constant")
    return value.items


def _unrolled(ctx: Context, node: Comprehension) -> list[Value]:
    """The items of a comprehension over tuples and constant ranges."""
    outer, sites, steps = (
        ctx.scope,
        count_sites(*(e.target for e in node.generators)),
        itertools.count(),
    )

    def level(clauses: Sequence[ast.comprehension], known: dict[str, Value]) -> list[Value]:
        # With a scope for each item, the helpers that it calls get variables of their own.
        key = (*outer.key, id(node), next(steps))
        own = Counter({name: sites[name] for name in known})
        scope = ctx.scope = Scope(
            key, outer.function, outer.definition, outer.namespace, own, outer
        )
        scope.names.values |= known
        done = node.generators[len(node.generators) - len(clauses) - 1].ifs if known else []
        tests = [ctx.constant(conditions.test_of(ctx, each)) for each in done]
        if None in tests or key[-1] > 4 * _MAX_ITEMS:
            raise Refusal("has a comprehension of arrays that is long, or whose length varies")
        if not all(tests):
            return []
        if not clauses:
            return [expressions.value_of(ctx, node.elt)]
        items = _known_items(ctx, clauses[0].iter)
        return [
            f for item in items for f in level(clauses[1:], known | _bound(clauses[0].target, item))
        ]

    before = len(ctx.block)
    found = level(node.generators, {})
    ctx.scope = outer
    new = ctx.block[before:]
    if not found or not all(map(library.is_array, found)) or arrays_written(new) - arrays_made(new):
        raise Refusal("has a comprehension whose items are not all arrays")
    return found


def _bound(target: ast.expr, item: Value) -> dict[str, Value]:
    if isinstance(target, ast.Name):
        return {target.id: item}
    if not (
        isinstance(target, ast.Tuple)
        and isinstance(item, Items)
        and len(target.elts) == len(item.items)
    ):
        raise Refusal(f"unpacks {describe_value(item)} in a comprehension")
    return {
        k: v for pair in zip(target.elts, item.items, strict=True) for k, v in _bound(*pair).items()
    }


def _or_unrolled(
    ctx: Context,
    node: Comprehension,
    as_loop: Callable[[], Any],
    use: Callable[[list[Value]], Value],
) -> Any:
    """What `as_loop` gives, or if the items are arrays, what `use` makes of them."""
    roll_back = ctx.checkpoint()
    try:
        return as_loop()
    except Refusal as refusal:
        roll_back()
        try:
            return use(_unrolled(ctx, node))
        except Refusal:
            raise refusal from None


def listed_items(ctx: Context, node: ast.ListComp) -> Value:
    as_loop = partial(comprehensions.comprehension, ctx, node)
    found: Value = _or_unrolled(ctx, node, as_loop, lambda items: Items(tuple(items), list))
    return found


def folded(ctx: Context, function: object, source: ast.expr) -> Value | None:
    """As `comprehensions.folded`, and also the `sum` of arrays."""
    as_loop = partial(comprehensions.folded, ctx, function, source)
    if function is not sum or not isinstance(source, Comprehension):
        return as_loop()

    def total(items: list[Value]) -> Value:
        first = (
            arrays.operation(ctx, "add", ZERO, items[0])
            if len(items) == 1 or arrays.as_cells(ctx, items[0]).type == FLAG
            else items[0]
        )
        return reduce(partial(arrays.operation, ctx, "add"), items[1:], first)

    found: Value = _or_unrolled(ctx, source, as_loop, total)
    return found


def first_of(ctx: Context, call: ast.Call) -> Value:
    """`next(generator, default)`, as a loop that ends at its first item."""
    match call.args:
        case [ast.GeneratorExp(generators=[_]) as source, default]:
            fallback = scalar(expressions.value_of(ctx, default))
        case _:
            raise Refusal("calls next on something other than a generator, or with no default")
    lesson = "first", ctx.scope.key, id(call)
    first = Var(ctx.fresh("first"), ctx.lessons.get(lesson, fallback.type))
    ctx.assign(first, fallback, only_site=False)

    def use(item: Value) -> None:
        if not scalar(item).type.kinds <= first.type.kinds:
            ctx.learn(lesson, first.type | scalar(item).type)
        ctx.assign(first, scalar(item), only_site=False)
        ctx.emit(Jump("break", ctx.at))

    if loops.callee_of(ctx, source.generators[0].iter) in (
        itertools.product,
        np.ndindex,
        np.ndenumerate,
    ):
        raise Refusal("calls next on a generator over several axes", "Write it as loops.")
    comprehensions.generate(ctx, source, use)
    return first
