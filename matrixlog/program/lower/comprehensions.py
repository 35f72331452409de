"""New lists, comprehensions, and Python's `sum`, `min`, `max`, `any` and `all`."""

import ast
from collections.abc import Callable, Sequence
from dataclasses import replace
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
    negated,
    truth,
)
from matrixlog.program.lower import (
    arrays,
    assignments,
    conditions,
    expressions,
    library,
    lists,
    loops,
)
from matrixlog.program.lower.context import Context, Scope, count_sites
from matrixlog.program.lower.values import (
    Growing,
    Items,
    Lazy,
    Refusal,
    Span,
    Value,
    View,
    integer,
    scalar,
)
from matrixlog.program.nodes import (
    Allocate,
    Array,
    Assign,
    Dim,
    Expr,
    HostCall,
    If,
    Jump,
    Store,
    Var,
)
from matrixlog.program.scalars import FLOAT, Type
from matrixlog.program.walk import (
    arrays_made,
    arrays_written,
    variables,
)
from matrixlog.program.walk import statements as every_statement

FOLDS = (sum, min, max, any, all)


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


def generate(
    ctx: Context, node: ast.ListComp | ast.GeneratorExp, use: Callable[[Value], object]
) -> None:
    """Emits the loops of a comprehension around what `use` emits for each item."""
    at = expressions.place(ctx, node)

    def level(clauses: Sequence[ast.comprehension | ast.expr]) -> bool:
        if not clauses:
            use(expressions.value_of(ctx, node.elt))
        elif isinstance(clause := clauses[0], ast.comprehension):
            loops.loop_over(ctx, clause.target, clause.iter, at, partial(level, clauses[1:]))
        else:
            test = conditions.test_of(ctx, clause)
            with ctx.nested() as block:
                level(clauses[1:])
            ctx.emit(If(test, tuple(block), (), at))
        return True

    clauses: list[Any] = [each for loop in node.generators for each in (loop, *loop.ifs)]
    _in_own_scope(ctx, node, partial(level, clauses))


def comprehension(ctx: Context, node: ast.ListComp) -> Value:
    if len(node.generators) > 1 or node.generators[0].ifs or isinstance(node.elt, ast.Tuple):
        growing = lists.new(ctx, ("written", ctx.scope.key, id(node)))
        generate(ctx, node, partial(lists.append, ctx, growing))
        return growing
    lesson = "list", ctx.scope.key, id(node)
    array = Array("values", FLOAT, 1, "temporary", is_list=True)
    shape: dict[int, Expr] = {}
    before = set(ctx.frame.taken)

    def fill(part: ast.expr, index: tuple[Expr, ...]) -> None:
        """Emits the stores for a row, or for one item."""
        match part:
            case ast.ListComp(item, [ast.comprehension(target, source, [])]):
                _in_own_scope(
                    ctx, part, lambda: row(part, target, loops.iteration(ctx, source), item, index)
                )
            case ast.BinOp(ast.List([item]), ast.Mult(), count):
                value, length = expressions.values_of(ctx, [item, count])
                note(len(index), integer(length))
                number = arrays.settled(ctx, scalar(value))
                with arrays.over(ctx, (shape[len(index)],)) as position:
                    store((*index, *position), number)
            case _:
                found = expressions.value_of(ctx, part)
                if library.is_array(found) and _is_made_an_array(ctx, node):
                    store_all(index, arrays.as_cells(ctx, found))
                else:
                    store(index, scalar(found))

    def store_all(index: tuple[Expr, ...], cells: View | Lazy) -> None:
        for axis, length in enumerate(cells.shape, len(index)):
            if (fixed := ctx.as_fixed(length)) is None:
                raise Refusal("makes rows that may differ in length")
            shape[axis] = fixed
        array.is_list = False
        with arrays.over(ctx, cells.shape) as position:
            store((*index, *position), cells.cell(position))

    def note(axis: int, count: Expr) -> None:
        # The list is allocated before the loops, where a row's length must be known already.
        own = variables(count) - before - {each.variable.name for each in ctx.inputs.values()}
        if axis and (own or not ctx.is_stable(count)):
            raise Refusal("makes rows that may differ in length")
        shape[axis] = count if isinstance(count, Dim) else apply("max", count, ZERO)

    def row(
        part: ast.expr,
        target: ast.expr,
        over: "loops.Iteration",
        item: ast.expr,
        index: tuple[Expr, ...],
    ) -> None:
        if over.span.start != ZERO or over.span.step != ONE:
            kept = Span(
                *(ctx.kept(n, "bound") for n in (over.span.start, over.span.stop, over.span.step))
            )
            over = loops.counted(replace(over, span=kept).count, replace(over, span=kept).nth)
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

        loops.single_loop(
            ctx, target, loops.counted(over.count, numbered), expressions.place(ctx, part), body
        )

    def store(index: tuple[Expr, ...], value: Expr) -> None:
        array.ndim, array.type = len(index), ctx.lessons.get(lesson, value.type)
        ctx.emit(Store(array, index, value, ctx.at))

    marks: list[int] = []
    fill(node, ())
    lengths = tuple(shape[axis] for axis in range(array.ndim))
    ctx.block.insert(marks[0], Allocate(array, lengths, None, ctx.at))
    ctx.note_shape(array, lengths)
    ctx.lists[array] = lesson
    if not array.is_list:
        ctx.assume(apply("gt", lengths[0], ZERO), "np.array gets no empty list")
    return ctx.whole(array)


def _is_made_an_array(ctx: Context, node: ast.ListComp) -> bool:
    call = ctx.parent_of(node)
    makers = (np.array, np.asarray, np.stack, np.vstack, np.sum, np.mean, np.min, np.max)
    return isinstance(call, ast.Call) and any(loops.callee_of(ctx, call) is f for f in makers)


def _first_item(ctx: Context, source: ast.expr, name: str) -> Expr | None:
    """The first item that `min` or `max` would see, if finding it takes no search."""
    found: list[Expr] = []

    def begin(over: "loops.Iteration") -> Value:
        ctx.require(apply("gt", over.count, ZERO), "ValueError", f"the {name} of nothing")
        return over.nth(ZERO)

    if not isinstance(source, ast.GeneratorExp | ast.ListComp):
        return scalar(begin(loops.iteration(ctx, source))) if isinstance(source, ast.Name) else None
    clause, *others = source.generators
    if (
        others
        or clause.ifs
        or loops.callee_of(ctx, clause.iter) not in (None, range, zip, enumerate)
    ):
        return None

    def evaluate() -> None:
        ctx.scope.key += (0,)  # Its variables are not those of the loop that follows.
        assignments.assign(ctx, clause.target, begin(loops.iteration(ctx, clause.iter)))
        found.append(scalar(expressions.value_of(ctx, source.elt)))

    roll_back, before = ctx.checkpoint(), len(ctx.block)
    _in_own_scope(ctx, source, evaluate)
    new = ctx.block[before:]
    if arrays_written(new) - arrays_made(new) or any(
        isinstance(s, HostCall) for s in every_statement(new)
    ):
        roll_back()  # It must not be done twice.
        return None
    return found[0]


def folded(ctx: Context, function: object, source: ast.expr) -> Value | None:
    """`sum`, `min`, `max`, `any` or `all` of a comprehension or a one-dimensional array."""
    name = getattr(function, "__name__", "")
    if not isinstance(source, ast.GeneratorExp | ast.ListComp):
        roll_back = ctx.checkpoint()
        value = expressions.value_of(ctx, source)
        if isinstance(value, Growing) and value.kind is None:
            (value,) = lists.contents(ctx, value)
        if not isinstance(value, View | Lazy | Items) or (
            isinstance(value, Items) and name in ("min", "max")
        ):
            roll_back()
            return None
        has_rows = isinstance(value, View | Lazy) and value.shape[1:] and not value.type.is_integral
        if name == "sum" and has_rows and library.is_array(value):
            rows = arrays.as_cells(ctx, value)
            ctx.assume(apply("gt", rows.shape[0], ZERO), "`sum` gets a row")
            return library.call(ctx, np.sum, "sum", [rows, ZERO], {})
    lesson = "fold", ctx.scope.key, id(source)
    first = {"sum": ZERO, "any": FALSE, "all": TRUE}.get(name)
    known: Type | None = ctx.lessons.get(lesson)
    label = {"sum": "total", "min": "smallest", "max": "largest"}.get(name, "holds")
    total = Var(ctx.fresh(label), known or (first or ZERO).type)
    seen = Var(ctx.fresh("has_items"), TRUE.type)
    ctx.assign(total, first or const(total.type.dtype.type(0)), only_site=False)
    start = ctx.block[-1]
    # An extreme that begins with its first item is a plain fold, with no flag for being empty.
    opening = _first_item(ctx, source, name) if first is None else None
    if first is None and opening is None:
        ctx.assign(seen, FALSE, only_site=False)
    elif opening is not None:
        ctx.block.remove(start)
        ctx.assign(total, opening, only_site=False)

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
        new = new if opening is None else apply(name, total, item)
        wanted = (new.type if first else item.type) | (known or (first or item).type)
        if wanted != known:
            ctx.learn(lesson, wanted)
        ctx.assign(total, new, only_site=False)
        if first is None and opening is None:
            ctx.assign(seen, TRUE, only_site=False)

    if isinstance(source, ast.GeneratorExp | ast.ListComp):
        if name in ("any", "all") and (
            len(source.generators) > 1 or isinstance(source, ast.ListComp)
        ):
            raise Refusal(f"gives {name} a list, or a generator with several loops")
        generate(ctx, source, lambda item: use(scalar(item)))
    else:
        cells = value if isinstance(value, View) else arrays.as_cells(ctx, value)
        if len(cells.shape) != 1 or isinstance(value, Items):
            raise Refusal(f"takes Python's {name} of rows or of a tuple", f"Use np.{name}.")
        with arrays.over(ctx, cells.shape, ["term"]) as position:
            use((replace(cells, at=ctx.at) if isinstance(cells, View) else cells).cell(position))
    if first is None and opening is None:
        ctx.require(seen, "ValueError", f"the {name} of nothing")
    return total
