"""Arrays as formulas for their cells: broadcasting, and the loops that write them out."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from matrixlog.program.build import (
    ONE,
    ZERO,
    apply,
    as_int,
    cast,
    const,
    from_terms,
    minus,
    plus,
    terms,
    times,
    trips,
)
from matrixlog.program.lower import frames, lists, selections
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.options import INDEX, common_type
from matrixlog.program.lower.positions import one_of, probe, size, unflattened
from matrixlog.program.lower.values import (
    SCALARS,
    Cells,
    Frames,
    Growing,
    Items,
    Lazy,
    Position,
    Refusal,
    Selected,
    Span,
    Value,
    View,
    describe_value,
    scalar,
)
from matrixlog.program.nodes import Array, Const, Dim, Expr, For, If, Load, Op, Store, Var
from matrixlog.program.scalars import INT, Type
from matrixlog.program.text import text
from matrixlog.program.walk import parts

_INDEX_NAMES = {1: ["cell"], 2: ["row", "column"], 3: ["plane", "row", "column"]}
_MAX_FORMULA = 200
"""Parts in the formula of a cell that is used several times. Past it, storing costs less."""


@contextmanager
def over(ctx: Context, shape: Position, names: Sequence[str] = ()) -> Iterator[Position]:
    """What is emitted meanwhile runs for every position in `shape`, in C order."""
    names = names or _INDEX_NAMES.get(len(shape), [f"axis_{k}" for k in range(len(shape))])
    indices = tuple(Var(ctx.fresh(name), INT) for name in names[: len(shape)])
    at, frame = ctx.at, ctx.frame
    own = {index.name for index in indices}
    frame.stable |= own
    frame.varying |= own
    frame.depth += 1
    with ctx.nested() as body:
        yield indices
    ctx.frame.depth -= 1
    for index, length in reversed(list(zip(indices, shape, strict=True))):
        body = [For(index, ZERO, length, ONE, tuple(body), at, is_implicit=True)]
    ctx.block.extend(body)


@contextmanager
def only_if(ctx: Context, test: Expr | None) -> Iterator[None]:
    """What is emitted meanwhile runs only where `test` holds, or everywhere if there is none."""
    with ctx.nested() as body:
        yield
    ctx.block.extend(body if test is None else [If(test, tuple(body), (), ctx.at)])


def settled(ctx: Context, value: Expr, name: str = "value") -> Expr:
    """`value` worked out now, and once, unless it is too simple for that to matter."""
    return value if isinstance(value, Const | Var | Dim) else ctx.temporary(value, name)


def as_cells(ctx: Context, value: Value) -> Cells:
    """`value` as `np.asarray` would see it."""
    if isinstance(value, View) and not value.array.is_list:
        return replace(value, at=ctx.at)
    if isinstance(value, Lazy):
        return value
    if isinstance(value, Span):
        numbers = counted(ctx, value, INDEX)
        ctx.assume(apply("gt", numbers.shape[0], ZERO), "no empty range is used as an array")
        return numbers
    if isinstance(value, Frames):
        return as_cells(ctx, frames.as_array(ctx, value))
    if isinstance(value, Growing):
        return as_cells(ctx, lists.as_array(ctx, value))
    if isinstance(value, Selected):
        return as_cells(ctx, selections.gathered(ctx, value))
    if isinstance(value, View):
        of, rows = Type.of(value.type.dtype.type), replace(value, at=ctx.at)
        return Lazy(value.shape, of, lambda position: cast(rows.cell(position), of))
    if isinstance(value, Items) and value.items and value.kind is not dict:
        return _table(ctx, value) if _holds_only_numbers(value) else stacked(ctx, value.items, 0)
    raise Refusal(f"uses {describe_value(value)} as an array")


def counted(ctx: Context, span: Span, of: Type) -> Lazy:
    """The integers of a range."""
    start, stop, step = (as_int(settled(ctx, each)) for each in (span.start, span.stop, span.step))
    ctx.require(apply("ne", step, ZERO), "ZeroDivisionError", "the step of a range is 0")
    if ctx.constant(step) == 0:
        raise Refusal("has a range whose step is 0")
    length = trips(start, stop, step)
    is_size = any(ctx.same(length, n) for a in ctx.arrays for n in ctx.whole(a).shape)
    shape = (length if is_size else apply("max", length, ZERO),)
    return Lazy(shape, of, lambda at: cast(plus(start, times(step, at[0])), of))


def _holds_only_numbers(value: Value) -> bool:
    if isinstance(value, Items):
        return all(map(_holds_only_numbers, value.items))
    return not isinstance(value, View | Lazy)


def stacked(ctx: Context, layers: Sequence[Value], axis: int) -> Lazy:
    """Arrays of one shape, side by side along a new axis."""
    found = [as_cells(ctx, each) for each in layers]
    shape, of = found[0].shape, common_type(*(each.type for each in found))
    for each in found[1:]:
        if len(each.shape) != len(shape):
            raise Refusal("stacks arrays whose numbers of axes differ")
        require_equal(ctx, shape, each.shape, "the arrays that are stacked differ in shape")

    def cell(position: Position) -> Expr:
        inner = (*position[:axis], *position[axis + 1 :])
        return one_of(position[axis], [cast(each.cell(inner), of) for each in found])

    return Lazy((*shape[:axis], const(len(found)), *shape[axis:]), of, cell)


def require_equal(ctx: Context, first: Position, second: Position, message: str) -> None:
    """Raises ValueError unless the lengths are the same, where NumPy does not broadcast."""
    for pair in zip(first, second, strict=True):
        if not ctx.same(*pair):
            ctx.require(apply("eq", *pair), "ValueError", message)


def may_raise(ctx: Context, cell: Expr) -> bool:
    """Whether it gathers by an index that may be out of bounds."""
    loads = (part for part in parts(cell) if isinstance(part, Load))
    return any(load.at is each for load in loads for each in ctx.fallible)


def total(ctx: Context, cells: Cells) -> Cells:
    """The same cells, fit to be read in part or several times.

    NumPy works out every cell once. So a formula that can raise is stored, and so is a long one.
    """
    if isinstance(cells, View):
        return cells
    cell = cells.cell(probe(cells.shape))
    if not may_raise(ctx, cell) and len(list(parts(cell))) <= _MAX_FORMULA:
        return cells
    return replace(cells, cell=as_cells(ctx, snapshot(ctx, cells)).cell)


def rearranged(cells: Cells, shape: Position, source: Callable[[Position], Position]) -> Lazy:
    """What NumPy may give as a view of `cells`: at each position, the cell at `source` of it."""
    made = Lazy(shape, cells.type, lambda position: cells.cell(source(position)))
    return replace(cells, shape=shape, cell=made.cell) if isinstance(cells, Lazy) else made


def _table(ctx: Context, value: Items) -> Lazy:
    """A tuple or list of numbers, or of equally long tuples."""
    shape, level = list[int](), list[Value]([value])
    while rows := [each for each in level if isinstance(each, Items)]:
        if (
            len(rows) < len(level)
            or len({len(each.items) for each in rows}) > 1
            or not rows[0].items
        ):
            raise Refusal("makes an array of rows that differ in length")
        shape.append(len(rows[0].items))
        level = [item for each in rows for item in each.items]
    numbers = [settled(ctx, scalar(each)) for each in level]
    kinds = Type(frozenset().union(*(each.type.kinds for each in numbers))).kinds
    of = Type.of(Type.of(*(Type.of(kind).dtype.type for kind in kinds)).dtype.type)

    def cell(position: Position) -> Expr:
        flat = position[0]
        for along, length in zip(position[1:], shape[1:], strict=True):
            flat = apply("add", apply("multiply", flat, const(length)), along)
        return apply("pick", flat, *(cast(each, of) for each in numbers))

    return Lazy(tuple(map(const, shape)), of, cell)


def stretched(ctx: Context, cells: Cells, shape: Position) -> Callable[[Position], Expr]:
    """The cell of `cells` that broadcasting puts at each position of `shape`."""
    extra = len(shape) - len(cells.shape)
    if extra < 0:
        raise Refusal("broadcasts an array to a shape with fewer axes")
    repeats = []
    for own, wanted in zip(cells.shape, shape[extra:], strict=True):
        repeats.append(not ctx.same(own, wanted) and _is_one(ctx, own, wanted))
        if not repeats[-1] and not ctx.same(own, wanted):
            equal_lengths(ctx, own, wanted)
    return lambda position: cells.cell(
        tuple(ZERO if same else at for same, at in zip(repeats, position[extra:], strict=True))
    )


def _is_one(ctx: Context, length: Expr, other: Expr) -> bool:
    """Whether an axis is repeated to match another, as it is in the example."""
    if ctx.constant(length) == 1:
        return True
    is_first_cell = any(
        isinstance(p, Op) and p.meaning == "min" and p.args[0] == ONE for p in parts(length)
    )
    if ctx.example(length) == 1 and (is_first_cell or ctx.example(other) not in (1, None)):
        equal_lengths(ctx, length, ONE)
        return True
    return False


def broadcast(ctx: Context, shapes: Sequence[Position]) -> Position:
    """The shape that these broadcast to. `stretched` guards that each of them does."""
    shape: list[Expr] = []
    for axis in range(-max(map(len, shapes)), 0):
        lengths = [each[axis] for each in shapes if len(each) >= -axis]
        shape.append(min(lengths, key=lambda n: (ctx.constant(n) == 1, ctx.example(n) == 1)))
    return tuple(shape)


def elementwise(ctx: Context, combine: Callable[..., Expr], values: Sequence[Value]) -> Value:
    """`combine` applied to scalars, or cell by cell with broadcasting if any is an array."""
    if all(isinstance(each, SCALARS) for each in values):
        return combine(*values)
    if any(isinstance(each, Selected) for each in values):
        return selections.elementwise(ctx, combine, values)
    operands = [
        settled(ctx, each, "factor") if isinstance(each, SCALARS) else as_cells(ctx, each)
        for each in values
    ]
    shape = broadcast(ctx, [each.shape for each in operands if isinstance(each, View | Lazy)])
    getters = [
        stretched(ctx, each, shape) if isinstance(each, View | Lazy) else each for each in operands
    ]

    def cell(position: Position) -> Expr:
        return combine(*(each(position) if callable(each) else each for each in getters))

    of = cell(probe(shape)).type
    if of == Type.of(complex):  # Python's complex numbers take a double of NumPy's for their own.
        of = Type.of(np.complex128)
        return Lazy(shape, of, lambda position: cast(cell(position), of))
    if len(of.kinds) > 1 or of.can_be_python:
        raise Refusal(f"makes an array whose type, {of}, depends on the path taken")
    return Lazy(shape, of, cell)


def operation(ctx: Context, meaning: str, *values: Value) -> Value:
    """One of the table's operators, on scalars or cell by cell."""
    return elementwise(ctx, partial(apply, meaning, at=ctx.at), values)


def converted(ctx: Context, value: Value, to: Type) -> Value:
    """As `astype` converts."""
    at = ctx.at
    return elementwise(ctx, lambda cell: cast(cell, to, at), [value])


def for_each_cell(
    ctx: Context, value: Expr | Cells, of: Type, work: Callable[[Expr], Expr]
) -> Expr | View:
    """As `elementwise`, where `work` emits statements. So an array's result is stored at once."""
    if isinstance(value, SCALARS):
        return work(value)
    result = ctx.allocate(value.shape, of, None)
    with over(ctx, value.shape) as position:
        ctx.emit(Store(result.array, position, work(value.cell(position)), ctx.at))
    return result


def formula(cells: Cells) -> Lazy:
    """A new array with the same cells, which has no memory yet."""
    return Lazy(cells.shape, cells.type, cells.cell)


def flattened(cells: Cells) -> Lazy:
    return rearranged(cells, (size(cells.shape),), lambda at: unflattened(at[0], cells.shape))


def stored(ctx: Context, cells: Cells) -> View:
    """A new array with the same cells, which may be kept, written to or returned."""
    if isinstance(cells, Lazy) and cells.lesson is not None:
        ctx.learn(cells.lesson)  # It is the array that a name holds, or a view of that.
    copy = snapshot(ctx, cells)
    if isinstance(cells, Lazy) and cells.views:
        lesson, copy.array.stands_for = cells.views
        ctx.reshaped.append((lesson, cells.views[1], copy.array))
    return copy


def snapshot(ctx: Context, cells: Cells) -> View:
    """A new array with the cells as they are now, to be read in this statement."""
    if isinstance(cells, View) and cells.is_whole and not cells.array.is_list:
        return ctx.allocate(cells.shape, cells.type, cells.array)
    result = ctx.allocate(cells.shape, cells.type, None)
    with over(ctx, cells.shape) as position:
        ctx.emit(Store(result.array, position, cells.cell(position), ctx.at))
    return result


def standing_for_view(
    ctx: Context, original: Value, made: Lazy, *, is_read_only: bool = False
) -> Lazy:
    """A formula where NumPy may give a view. They differ only if one of the two is written later.

    Whether that happens is checked at the end, and lowering then starts again and refuses here.
    """
    if isinstance(original, Lazy) and (original.views or not is_read_only):
        return replace(original, shape=made.shape, type=made.type, cell=made.cell)
    if isinstance(original, Lazy):
        if original.lesson is not None:
            ctx.learn(original.lesson)
        original = ctx.whole(Array("formula", original.type, 1, "local"))
    if not isinstance(original, View):
        return made
    is_copy = any(copy is original.array for _, _, copy in ctx.reshaped)
    if original.array.origin == "temporary" and not (
        is_copy or is_read_only
    ):  # Nothing else can reach it.
        return made
    lesson = "shares memory", ctx.scope.key, ctx.at
    if lesson in ctx.lessons:
        reason = "may make a view of an array, and one of the two is changed later"
        raise Refusal(reason, "Index the array itself, or copy it.")
    return replace(made, views=(lesson, original.array))


def equal_lengths(ctx: Context, first: Expr, second: Expr) -> None:
    """Assumes that two axes are equally long, and says so as plainly as can be."""
    sides = [
        n.args[0] if isinstance(n, Op) and n.meaning == "max" and n.args[1] == ZERO else n
        for n in (first, second)
    ]
    difference = terms(minus(*sides))
    constant = difference.pop(ONE, 0)
    left = {key: count for key, count in difference.items() if count > 0}
    right = {key: -count for key, count in difference.items() if count < 0}
    if constant:
        (right if left else left)[ONE] = -constant if left else constant
    is_plain = all(
        isinstance(k, Var) or (isinstance(k, Dim) and k.array.origin != "temporary")
        for k in difference
    )
    words = text(apply("eq", from_terms(left), from_terms(right)))
    ctx.assume(
        apply("eq", first, second),
        words if is_plain and difference else f"the shapes on line {ctx.at.line} agree",
    )


def in_memory(ctx: Context, cells: Cells) -> Array:
    """A whole array that holds these cells, to be read only."""
    return (cells if isinstance(cells, View) and cells.is_whole else snapshot(ctx, cells)).array
