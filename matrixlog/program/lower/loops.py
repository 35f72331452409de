"""Loops: `for` over whatever has a known length, and what all loops share."""

import ast
import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from matrixlog.program.build import (
    ONE,
    ZERO,
    apply,
    const,
    minus,
    negated,
    plus,
    times,
    trips,
)
from matrixlog.program.lower import (
    arrays,
    assignments,
    conditions,
    expressions,
    indexing,
    library,
    lists,
    names,
)
from matrixlog.program.lower.context import Context, Exits, OpenLoop, count_sites
from matrixlog.program.lower.values import (
    Growing,
    Items,
    Lazy,
    Refusal,
    Span,
    Static,
    Unknown,
    Value,
    View,
    describe_value,
    integer,
    scalar,
)
from matrixlog.program.nodes import (
    Array,
    Bind,
    Block,
    Expr,
    For,
    Load,
    Place,
    Var,
)
from matrixlog.program.scalars import INT
from matrixlog.program.walk import (
    variables,
)


@dataclass(frozen=True)
class Iteration:
    """What a `for` runs over: a range, and the item for each of its numbers."""

    span: Span
    item: Callable[[Expr], Value] | None = None
    """None if the number is the item."""

    @property
    def count(self) -> Expr:
        return trips(self.span.start, self.span.stop, self.span.step)

    def nth(self, position: Expr) -> Value:
        number = plus(self.span.start, times(self.span.step, position))
        return number if self.item is None else self.item(number)


def counted(count: Expr, item: Callable[[Expr], Value]) -> Iteration:
    return Iteration(Span(ZERO, count, ONE), item)


def callee_of(ctx: Context, node: ast.expr) -> object:
    """What `node` calls, if that is a plain name or a module's function."""
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Name | ast.Attribute):
        return None
    roll_back = ctx.checkpoint()
    callee = expressions.value_of(ctx, node.func)
    roll_back()
    return callee.value if isinstance(callee, Static) else None


def iteration(ctx: Context, node: ast.expr, *, is_part: bool = False) -> Iteration:
    """Iterators are understood only here, in a loop's header, where none can be shared."""
    callee = callee_of(ctx, node)
    if isinstance(node, ast.Call) and any(callee is each for each in (enumerate, zip, reversed)):
        return _combined(ctx, callee, node)
    is_progress_bar = isinstance(callee, type) and callee.__module__.startswith("tqdm.")
    if isinstance(node, ast.Call) and node.args and is_progress_bar:
        return iteration(ctx, node.args[0], is_part=is_part)
    value = expressions.value_of(ctx, node)
    if isinstance(value, Span):
        if ctx.constant(value.step) is None:
            ctx.require(apply("ne", value.step, ZERO), "ValueError", "the step of a range is 0")
        elif ctx.constant(value.step) == 0:
            raise Refusal("has a range whose step is 0")
        if is_part:
            value = Span(
                *(ctx.kept(each, "bound") for each in (value.start, value.stop, value.step))
            )
        return Iteration(value)
    if isinstance(value, Items) and value.kind is not dict and value.items:
        items = _kept_items(ctx, value).items
        return counted(const(len(items)), partial(indexing.picked, items))
    if isinstance(value, Growing):
        return _over_list(ctx, value)
    if isinstance(value, Lazy):
        value = arrays.stored(ctx, value)
    if not isinstance(value, View):
        raise Refusal(f"loops over {describe_value(value)}")
    rebinds: list[tuple[Array, Array]] = []
    view = names.pinned(ctx, "items", value, rebinds, _sites_around(ctx, node))
    for target, source in rebinds:
        ctx.emit(Bind((target,), (source,), ctx.at))

    def row(position: Expr) -> Value:
        index = view.index((position, *[ZERO] * (len(view.axes) - 1)))
        if len(view.axes) == 1:
            return Load(view.array, index, ctx.at)
        return View(view.array, index, view.axes[1:])

    return counted(view.shape[0], row)


def _over_list(ctx: Context, source: Growing) -> Iteration:
    """Over the items that a list has when the loop begins. `lists.append` refuses to add any."""
    columns = lists.contents(ctx, source)
    ctx.looped_over.add(source.array)

    def item(position: Expr) -> Value:
        cells = tuple(Load(each.array, (position,), ctx.at) for each in columns)
        return Items(cells, source.kind) if source.kind else cells[0]

    return counted(columns[0].shape[0], item)


def _kept_items(ctx: Context, value: Items) -> Items:
    items = [
        _kept_items(ctx, each) if isinstance(each, Items) else ctx.kept(scalar(each), "item")
        for each in value.items
    ]
    return replace(value, items=tuple(items))


def _combined(ctx: Context, callee: object, node: ast.Call) -> Iteration:
    named = {each.arg: each.value for each in node.keywords}
    sources = node.args if callee is zip else node.args[:1]
    if not sources or set(named) - {"start", "strict"}:
        raise Refusal("loops over an iterator that is not understood")
    inner = [iteration(ctx, each, is_part=True) for each in sources]
    count = inner[0].count
    if callee is reversed:
        return counted(count, lambda k: inner[0].nth(minus(minus(count, ONE), k)))
    if callee is enumerate:
        given = [*node.args[1:], *named.values()]
        start = ctx.kept(integer(expressions.value_of(ctx, given[0])), "start") if given else ZERO
        return counted(count, lambda k: Items((plus(start, k), inner[0].nth(k))))
    for other in inner[1:]:
        if not ctx.same(count, other.count):
            if "strict" in named:
                same = apply("eq", *(apply("max", each, ZERO) for each in (count, other.count)))
                test = apply("or", negated(conditions.test_of(ctx, named["strict"])), same)
                ctx.require(test, "ValueError", "the arguments of zip differ in length")
            count = apply("min", count, other.count)
    return counted(count, lambda k: Items(tuple(each.nth(k) for each in inner)))


def _sites_around(ctx: Context, part: ast.expr) -> Counter[str]:
    """The names assigned by the `for` or `while` whose header holds `part`."""
    for loop in ast.walk(ctx.scope.definition.node):
        if isinstance(loop, ast.For | ast.While):
            header = [loop.target, loop.iter] if isinstance(loop, ast.For) else [loop.test]
            if any(part in ast.walk(each) for each in header):
                return count_sites(*header, *loop.body)
    return count_sites(part)


def repeated(
    ctx: Context, header: ast.expr, body: Callable[[], bool], *, may_skip: bool = True
) -> tuple[Block, bool]:
    """Lowers a loop's body until the names at its head hold all that any iteration leaves there.

    Returns the body, and whether anything can follow the loop.
    """
    scope, head = ctx.scope, ctx.scope.names.copy()
    roll_back, sites = ctx.checkpoint(), _sites_around(ctx, header)
    while True:
        scope.names, exits = head.copy(), Exits(sites=sites)
        scope.loops.append(exits)
        ctx.frame.depth += 1
        changed_before = ctx.objects_changed, ctx.has_closures
        with ctx.nested() as block:
            ends = [scope.names] if body() else []
        ctx.frame.depth -= 1
        scope.loops.pop()
        again = names.joined(scope, [head, *ends, *exits.continues])
        is_settled = all(again.values[name] == value for name, value in head.values.items())
        if is_settled and changed_before == (ctx.objects_changed, ctx.has_closures):
            break
        head.values = {name: again.values[name] for name in head.values}
        roll_back()
    after = [again] * may_skip + exits.breaks
    scope.names = names.joined(scope, after or [again])
    return tuple(block), bool(after)


def loop_over(
    ctx: Context, target: ast.expr, source: ast.expr, at: Place, body: Callable[[], bool]
) -> None:
    """`for target in source`, with whatever `body` emits."""
    callee = callee_of(ctx, source)
    if isinstance(source, ast.Call) and (callee is itertools.product or callee is np.ndindex):
        return _product(ctx, target, source, callee, at, body)
    if isinstance(source, ast.Call) and callee is np.ndenumerate and len(source.args) == 1:
        return _each_cell(ctx, target, source, at, body)
    single_loop(ctx, target, iteration(ctx, source), at, body)


def _each_cell(
    ctx: Context, target: ast.expr, call: ast.Call, at: Place, body: Callable[[], bool]
) -> None:
    """`for (i, j), value in np.ndenumerate(a)`."""
    (source,) = call.args
    match target, source:
        case ast.Tuple([ast.Tuple(indices) as place, item]), ast.Name(name) if all(
            isinstance(each, ast.Name) for each in indices
        ) and name not in _sites_around(ctx, target):
            pass
        case _:
            raise Refusal(
                "uses np.ndenumerate in a way that is not understood", "Write nested loops."
            )
    cells = arrays.as_cells(ctx, expressions.value_of(ctx, source))

    def with_value() -> bool:
        position = tuple(integer(names.read(ctx, ast.unparse(each))) for each in indices)
        assignments.assign(ctx, item, cells.cell(position))
        return body()

    _nested(ctx, place, call, [Iteration(Span(ZERO, n, ONE)) for n in cells.shape], at, with_value)


def _product(
    ctx: Context,
    target: ast.expr,
    call: ast.Call,
    callee: object,
    at: Place,
    body: Callable[[], bool],
) -> None:
    if callee is np.ndindex:
        lengths = expressions.values_of(ctx, call.args)
        if len(lengths) == 1 and isinstance(lengths[0], Items):
            lengths = list(lengths[0].items)
        spans = [library.span(ctx, ctx.kept(integer(each), "length")) for each in lengths]
        axes = [Iteration(each) for each in spans if isinstance(each, Span)]
    else:
        axes = [iteration(ctx, each, is_part=True) for each in call.args]
    _nested(ctx, target, call, axes, at, body)


def _nested(
    ctx: Context,
    target: ast.expr,
    call: ast.Call,
    axes: list[Iteration],
    at: Place,
    body: Callable[[], bool],
) -> None:
    """One loop of the source as a loop for each axis."""
    has_break = any(
        isinstance(inner, ast.Break)
        for loop in ast.walk(ctx.scope.definition.node)
        if isinstance(loop, ast.For) and loop.iter is call
        for inner in ast.walk(loop)
    )
    has_break |= any(_sites_around(ctx, target)[name] > 1 for name in count_sites(target))
    is_plain = not (call.keywords or has_break or any(each.item for each in axes))
    if not (is_plain and isinstance(target, ast.Tuple) and len(target.elts) == len(axes) > 0):
        raise Refusal("loops over a product that is not understood", "Write it as nested loops.")

    def level(depth: int) -> bool:
        if depth == len(axes):
            return body()
        single_loop(ctx, target.elts[depth], axes[depth], at, partial(level, depth + 1))
        return True

    level(0)


def single_loop(
    ctx: Context, target: ast.expr, over: Iteration, at: Place, body: Callable[[], bool]
) -> None:
    scope, span = ctx.scope, over.span
    first = target.elts[0] if isinstance(target, ast.Tuple) and target.elts else target
    name = first.id if isinstance(first, ast.Name) else ""
    probe = Var("<index>", INT)
    item = probe if over.item is None else over.item(probe)
    leads = (item.items[:1] if isinstance(item, Items) and first is not target else (item,)) == (
        probe,
    )
    lesson = "outlives", scope.key, id(target)
    # The user's name can be the index itself only if it has no other use.
    is_own = (
        bool(name)
        and leads
        and (first is target) == (item == probe)
        and lesson not in ctx.lessons
        and _sites_around(ctx, target)[name] == 1
        and (own := names.variable_for(ctx, name, INT)).type == INT
        and own.name not in variables(span.start, span.stop, span.step)
    )
    index = (
        names.variable_for(ctx, name, INT)
        if is_own
        else Var(ctx.fresh(f"{name}_index" if name.strip("_") else "index"), INT)
    )
    is_unset = name not in scope.names.values or isinstance(scope.names.values[name], Unknown)
    is_inner = ctx.frame.depth > 0 or scope.results is not None
    if lesson in ctx.lessons and is_inner and is_unset and over.item is None and first is target:
        # The index is read after the loop. Were the loop empty, it would be an earlier loop's.
        ctx.assume(apply("gt", over.count, ZERO), f"the loop on line {at.line} is never empty")
        scope.sites[name] = max(scope.sites[name], 2)
        span = Span(*(ctx.kept(each, "bound") for each in (span.start, span.stop, span.step)))
        names.bind(ctx, [(name, span.start)])
    was_stable = index.name in ctx.frame.stable

    def iterate() -> bool:
        ctx.at = at
        ctx.frame.stable.add(index.name)
        ctx.frame.varying.add(index.name)
        value = index if over.item is None else over.item(index)
        if not is_own:
            assignments.assign(ctx, target, value)
        else:
            scope.names.values[name] = index
            scope.names.doubtful.discard(name)
            if isinstance(target, ast.Tuple) and isinstance(value, Items):
                rest = ast.Tuple(target.elts[1:], ast.Store())
                assignments.assign(ctx, rest, Items(value.items[1:]))
        ctx.open_loops.append(OpenLoop(index, span, ctx.block, around))
        goes_on = body()
        ctx.open_loops.pop()
        return goes_on

    around = ctx.block
    block, _ = repeated(ctx, target, iterate)
    ctx.emit(For(index, span.start, span.stop, span.step, block, at))
    if not was_stable:
        ctx.frame.stable.discard(index.name)
    if is_own:
        scope.names.values[name] = Unknown("the index of a loop that has ended", lesson)
