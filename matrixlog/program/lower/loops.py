"""Loops: `for` over whatever has a known length, `while`, comprehensions and generator sums."""

import ast
import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from matrixlog.program.build import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    apply,
    const,
    minus,
    negated,
    plus,
    times,
    trips,
    truth,
)
from matrixlog.program.lower import arrays, calls, expressions, indexing, library, names, statements
from matrixlog.program.lower.context import Context, Exits, Scope, count_sites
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
    Allocate,
    Array,
    Assign,
    Bind,
    Block,
    Dim,
    Expr,
    For,
    If,
    Jump,
    Load,
    Place,
    Store,
    Var,
    While,
)
from matrixlog.program.scalars import FLOAT, INT, Type
from matrixlog.program.walk import variables

FOLDS = (sum, min, max, any, all)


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


def _counted(count: Expr, item: Callable[[Expr], Value]) -> Iteration:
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
        return _counted(const(len(items)), partial(indexing.picked, items))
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

    return _counted(view.shape[0], row)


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
        return _counted(count, lambda k: inner[0].nth(minus(minus(count, ONE), k)))
    if callee is enumerate:
        given = [*node.args[1:], *named.values()]
        start = ctx.kept(integer(expressions.value_of(ctx, given[0])), "start") if given else ZERO
        return _counted(count, lambda k: Items((plus(start, k), inner[0].nth(k))))
    for other in inner[1:]:
        if not ctx.same(count, other.count):
            if "strict" in named:
                same = apply("eq", *(apply("max", each, ZERO) for each in (count, other.count)))
                test = apply("or", negated(expressions.test_of(ctx, named["strict"])), same)
                ctx.require(test, "ValueError", "the arguments of zip differ in length")
            count = apply("min", count, other.count)
    return _counted(count, lambda k: Items(tuple(each.nth(k) for each in inner)))


def _sites_around(ctx: Context, part: ast.expr) -> Counter[str]:
    """The names assigned by the `for` or `while` whose header holds `part`."""
    for loop in ast.walk(ctx.scope.definition.node):
        if isinstance(loop, ast.For | ast.While):
            header = [loop.target, loop.iter] if isinstance(loop, ast.For) else [loop.test]
            if any(part in ast.walk(each) for each in header):
                return count_sites(*header, *loop.body)
    return count_sites(part)


def _repeated(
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
    _loop(ctx, target, iteration(ctx, source), at, body)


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
    has_break = any(
        isinstance(inner, ast.Break)
        for loop in ast.walk(ctx.scope.definition.node)
        if isinstance(loop, ast.For) and loop.iter is call
        for inner in ast.walk(loop)
    )
    is_plain = not (call.keywords or has_break or any(each.item for each in axes))
    if not (is_plain and isinstance(target, ast.Tuple) and len(target.elts) == len(axes) > 0):
        raise Refusal("loops over a product that is not understood", "Write it as nested loops.")

    def level(depth: int) -> bool:
        if depth == len(axes):
            return body()
        _loop(ctx, target.elts[depth], axes[depth], at, partial(level, depth + 1))
        return True

    level(0)


def _loop(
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
    was_stable = index.name in ctx.frame.stable

    def iterate() -> bool:
        ctx.at = at
        ctx.frame.stable.add(index.name)
        ctx.frame.varying.add(index.name)
        value = index if over.item is None else over.item(index)
        if not is_own:
            statements.assign(ctx, target, value)
        else:
            scope.names.values[name] = index
            scope.names.doubtful.discard(name)
            if isinstance(target, ast.Tuple) and isinstance(value, Items):
                rest = ast.Tuple(target.elts[1:], ast.Store())
                statements.assign(ctx, rest, Items(value.items[1:]))
        return body()

    block, _ = _repeated(ctx, target, iterate)
    ctx.emit(For(index, span.start, span.stop, span.step, block, at))
    if not was_stable:
        ctx.frame.stable.discard(index.name)
    if is_own:
        scope.names.values[name] = Unknown("the index of a loop that has ended", lesson)


def while_loop(ctx: Context, node: ast.While) -> bool:
    at, tests = ctx.at, []
    is_endless = isinstance(node.test, ast.Constant) and bool(node.test.value)

    def iterate() -> bool:
        ctx.at = at
        test = expressions.test_of(ctx, node.test)
        if ctx.block:  # The test needs statements, which must run before each iteration.
            ctx.emit(If(negated(test), (Jump("break", at),), (), at))
            test = TRUE
        tests.append(test)
        return statements.block(ctx, node.body)

    block, goes_on = _repeated(ctx, node.test, iterate, may_skip=not is_endless)
    ctx.emit(While(tests[-1], block, at))
    return goes_on


def new_list(
    ctx: Context, node: ast.expr, shape: tuple[Expr, ...], fill: Expr | None, of: Type = FLOAT
) -> View:
    lesson = "list", ctx.scope.key, id(node)
    view = ctx.allocate(shape, ctx.lessons.get(lesson, fill.type if fill else of), fill)
    view.array.is_list, ctx.lists[view.array] = True, lesson
    return view


def _in_own_scope(
    ctx: Context, node: ast.ListComp | ast.GeneratorExp, work: Callable[[], object]
) -> None:
    outer, at = ctx.scope, ctx.at
    sites = count_sites(*(each.target for each in node.generators))
    if any(
        isinstance(name, ast.Name) and name.id in sites
        for name in ast.walk(node.generators[0].iter)
    ) or any(each.is_async for each in node.generators):
        raise Refusal("has a comprehension that reuses the name of what it loops over")
    key = (*outer.key, id(node))
    ctx.scope = Scope(key, outer.function, outer.definition, outer.namespace, sites, outer)
    work()
    ctx.scope, ctx.at = outer, at


def _generate(
    ctx: Context, node: ast.ListComp | ast.GeneratorExp, use: Callable[[Expr], object]
) -> None:
    """Emits the loops of a comprehension around what `use` emits for each item."""
    at = expressions.place(ctx, node)

    def level(clauses: Sequence[ast.comprehension | ast.expr]) -> bool:
        if not clauses:
            use(scalar(expressions.value_of(ctx, node.elt)))
        elif isinstance(clause := clauses[0], ast.comprehension):
            loop_over(ctx, clause.target, clause.iter, at, partial(level, clauses[1:]))
        else:
            test = expressions.test_of(ctx, clause)
            with ctx.nested() as block:
                level(clauses[1:])
            ctx.emit(If(test, tuple(block), (), at))
        return True

    clauses: list[Any] = [each for loop in node.generators for each in (loop, *loop.ifs)]
    _in_own_scope(ctx, node, partial(level, clauses))


def comprehension(ctx: Context, node: ast.ListComp) -> Value:
    if len(node.generators) > 1 or node.generators[0].ifs:
        growing = expressions.new_growing(ctx, ("written", ctx.scope.key, id(node)))
        _generate(ctx, node, partial(calls.append, ctx, growing.array))
        return Growing(growing.array)
    lesson = "list", ctx.scope.key, id(node)
    array = Array("values", FLOAT, 1, "temporary", is_list=True)
    shape: dict[int, Expr] = {}
    before = set(ctx.frame.taken)

    def fill(part: ast.expr, index: tuple[Expr, ...]) -> None:
        """Emits the stores for a row, or for one item."""
        match part:
            case ast.ListComp(item, [ast.comprehension(target, source, [])]):
                _in_own_scope(
                    ctx, part, lambda: row(part, target, iteration(ctx, source), item, index)
                )
            case ast.BinOp(ast.List([item]), ast.Mult(), count):
                value, length = expressions.values_of(ctx, [item, count])
                note(len(index), integer(length))
                number = arrays.settled(ctx, scalar(value))
                with arrays.over(ctx, (shape[len(index)],)) as position:
                    store((*index, *position), number)
            case _:
                store(index, scalar(expressions.value_of(ctx, part)))

    def note(axis: int, count: Expr) -> None:
        # The list is allocated before the loops, where a row's length must be known already.
        own = variables(count) - before - {each.variable.name for each in ctx.inputs.values()}
        if axis and (own or not ctx.is_stable(count)):
            raise Refusal("makes rows that may differ in length")
        shape[axis] = count if isinstance(count, Dim) else apply("max", count, ZERO)

    def row(
        part: ast.expr, target: ast.expr, over: Iteration, item: ast.expr, index: tuple[Expr, ...]
    ) -> None:
        if over.span.start != ZERO or over.span.step != ONE:
            kept = Span(
                *(ctx.kept(n, "bound") for n in (over.span.start, over.span.stop, over.span.step))
            )
            over = _counted(replace(over, span=kept).count, replace(over, span=kept).nth)
        note(len(index), over.count)
        if not index:
            marks.append(len(ctx.block))
        positions: list[Expr] = []

        def numbered(position: Expr) -> Value:
            positions.append(position)
            return over.nth(position)

        def body() -> bool:
            fill(item, (*index, positions[-1]))
            return True

        _loop(ctx, target, _counted(over.count, numbered), expressions.place(ctx, part), body)

    def store(index: tuple[Expr, ...], value: Expr) -> None:
        array.ndim, array.type = len(index), ctx.lessons.get(lesson, value.type)
        ctx.emit(Store(array, index, value, ctx.at))

    marks: list[int] = []
    fill(node, ())
    lengths = tuple(shape[axis] for axis in range(array.ndim))
    ctx.block.insert(marks[0], Allocate(array, lengths, None, ctx.at))
    ctx.note_shape(array, lengths)
    ctx.lists[array] = lesson
    return ctx.whole(array)


def folded(ctx: Context, function: object, source: ast.expr) -> Value | None:
    """`sum`, `min`, `max`, `any` or `all` of a comprehension or a one-dimensional array."""
    name = getattr(function, "__name__", "")
    if not isinstance(source, ast.GeneratorExp | ast.ListComp):
        roll_back = ctx.checkpoint()
        value = expressions.value_of(ctx, source)
        if not isinstance(value, View | Lazy | Items) or (
            isinstance(value, Items) and name in ("min", "max")
        ):
            roll_back()
            return None
    lesson = "fold", ctx.scope.key, id(source)
    first = {"sum": ZERO, "any": FALSE, "all": TRUE}.get(name)
    known: Type | None = ctx.lessons.get(lesson)
    label = {"sum": "total", "min": "smallest", "max": "largest"}.get(name, "holds")
    total = Var(ctx.fresh(label), known or (first or ZERO).type)
    seen = Var(ctx.fresh("has_items"), TRUE.type)
    ctx.assign(total, first or const(total.type.dtype.type(0)), only_site=False)
    if first is None:
        ctx.assign(seen, FALSE, only_site=False)

    def use(item: Expr) -> None:
        if name in ("any", "all"):
            # Python stops at the first item that decides, so later ones must not be evaluated.
            value = truth(item)
            decide = Assign(total, const(name == "any"), ctx.at), Jump("break", ctx.at)
            ctx.emit(If(value if name == "any" else negated(value), decide, (), ctx.at))
            return
        if first is None:
            item = arrays.settled(ctx, item, "item")
        new = (
            apply("add", total, item)
            if first
            else apply("if", seen, apply(name, total, item), item)
        )
        wanted = (new.type if first else item.type) | (known or (first or item).type)
        if wanted != known:
            ctx.learn(lesson, wanted)
        ctx.assign(total, new, only_site=False)
        if first is None:
            ctx.assign(seen, TRUE, only_site=False)

    if isinstance(source, ast.GeneratorExp | ast.ListComp):
        if name in ("any", "all") and (
            len(source.generators) > 1 or isinstance(source, ast.ListComp)
        ):
            raise Refusal(f"gives {name} a list, or a generator with several loops")
        _generate(ctx, source, use)
    else:
        cells = value if isinstance(value, View) else arrays.as_cells(ctx, value)
        if len(cells.shape) != 1 or isinstance(value, Items):
            raise Refusal(f"takes Python's {name} of rows or of a tuple", f"Use np.{name}.")
        with arrays.over(ctx, cells.shape, ["term"]) as position:
            use((replace(cells, at=ctx.at) if isinstance(cells, View) else cells).cell(position))
    if first is None:
        ctx.require(seen, "ValueError", f"the {name} of nothing")
    return total
