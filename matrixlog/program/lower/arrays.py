"""Arrays as formulas for their cells: broadcasting, and the loops that write them out."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from matrixlog.program.build import ONE, ZERO, apply, cast, const, from_terms, minus, terms
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.values import (
    SCALARS,
    Cells,
    Items,
    Lazy,
    Refusal,
    Value,
    View,
    describe_value,
    scalar,
)
from matrixlog.program.nodes import Array, Const, Dim, Expr, For, Load, Op, Store, Var
from matrixlog.program.scalars import INT, Type
from matrixlog.program.text import text
from matrixlog.program.walk import parts

Position = tuple[Expr, ...]
_INDEX_NAMES = {1: ["cell"], 2: ["row", "column"], 3: ["plane", "row", "column"]}


def probe(shape: Position) -> Position:
    """A position at which to look at a formula. Its variables are in no program."""
    return tuple(Var(f"<{axis}>", INT) for axis in range(len(shape)))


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


def settled(ctx: Context, value: Expr, name: str = "value") -> Expr:
    """`value` worked out now, and once, unless it is too simple for that to matter."""
    return value if isinstance(value, Const | Var | Dim) else ctx.temporary(value, name)


def as_cells(ctx: Context, value: Value) -> Cells:
    """`value` as `np.asarray` would see it."""
    if isinstance(value, View) and not value.array.is_list:
        return replace(value, at=ctx.at)
    if isinstance(value, Lazy):
        return value
    if isinstance(value, View):
        of, rows = Type.of(value.type.dtype.type), replace(value, at=ctx.at)
        return Lazy(value.shape, of, lambda position: cast(rows.cell(position), of))
    if isinstance(value, Items) and value.items and value.kind is not dict:
        return _table(ctx, value)
    raise Refusal(f"uses {describe_value(value)} as an array")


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
        raise Refusal("assigns an array to a place with fewer axes")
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


def elementwise(ctx: Context, combine: Callable[..., Expr], values: Sequence[Value]) -> Value:
    """`combine` applied to scalars, or cell by cell with broadcasting if any is an array."""
    if all(isinstance(each, SCALARS) for each in values):
        return combine(*values)
    operands = [
        settled(ctx, each, "factor") if isinstance(each, SCALARS) else as_cells(ctx, each)
        for each in values
    ]
    shapes = [each.shape for each in operands if isinstance(each, View | Lazy)]
    shape: list[Expr] = []
    for axis in range(-max(map(len, shapes)), 0):
        lengths = [each[axis] for each in shapes if len(each) >= -axis]
        shape.append(min(lengths, key=lambda n: (ctx.constant(n) == 1, ctx.example(n) == 1)))
    getters = [
        stretched(ctx, each, tuple(shape)) if isinstance(each, View | Lazy) else each
        for each in operands
    ]

    def cell(position: Position) -> Expr:
        return combine(*(each(position) if callable(each) else each for each in getters))

    of = cell(probe(tuple(shape))).type
    if len(of.kinds) > 1 or of.can_be_python:
        raise Refusal(f"makes an array whose type, {of}, depends on the path taken")
    return Lazy(tuple(shape), of, cell)


def stored(ctx: Context, cells: Cells) -> View:
    """A new array with the same cells."""
    if isinstance(cells, View) and cells.is_whole and not cells.array.is_list:
        return ctx.allocate(cells.shape, cells.type, cells.array)
    result = ctx.allocate(cells.shape, cells.type, None)
    with over(ctx, cells.shape) as position:
        ctx.emit(Store(result.array, position, cells.cell(position), ctx.at))
    return result


def standing_for_view(ctx: Context, original: Value, made: Cells) -> Cells:
    """A copy where NumPy may give a view. They differ only if one of the two is written later.

    Whether that happens is checked at the end, and lowering then starts again and refuses here.
    """
    if not isinstance(original, View):
        return made
    lesson = "shares memory", ctx.scope.key, ctx.at
    if lesson in ctx.lessons:
        reason = "may make a view of an array, and one of the two is changed later"
        raise Refusal(reason, "Index the array itself, or copy it.")
    copy = stored(ctx, made)
    copy.array.stands_for = original.array
    ctx.reshaped.append((lesson, original.array, copy.array))
    return copy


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
    return (cells if isinstance(cells, View) and cells.is_whole else stored(ctx, cells)).array


def write(ctx: Context, target: View, value: Value, mask: Cells | None = None) -> None:
    """`target[...] = value`, where `mask` holds. NumPy reads all of `value` before it writes."""
    if target.array.is_list:
        raise Refusal("assigns to a whole row or slice of a list")
    if isinstance(value, SCALARS):
        number = settled(ctx, value)
        source: Callable[[Position], Expr] = lambda _: number  # noqa: E731
    else:
        cells = as_cells(ctx, value)
        if mask is not None:
            chosen = stretched(ctx, mask, target.shape)
            old, new = replace(target, at=ctx.at).cell, stretched(ctx, cells, target.shape)
            cells = Lazy(
                target.shape,
                target.type,
                lambda at: apply("if", chosen(at), cast(new(at), target.type), old(at)),
            )
        spread = stretched(ctx, cells, target.shape)
        if _may_overwrite(ctx, target, spread):
            spread = as_cells(ctx, stored(ctx, Lazy(target.shape, cells.type, spread))).cell
        source = lambda position: cast(spread(position), target.type, ctx.at)  # noqa: E731
    with over(ctx, target.shape) as position:
        ctx.emit(Store(target.array, target.index(position), source(position), ctx.at))


def _may_overwrite(ctx: Context, target: View, source: Callable[[Position], Expr]) -> bool:
    """Whether writing one cell of `target` might change what another is computed from."""
    position = probe(target.shape)
    written = target.index(position)
    moving = [axis.base for axis in target.axes if axis.base is not None]
    for load in parts(source(position)):
        if not isinstance(load, Load):
            continue
        if load.array is target.array:
            if any(load.index[axis] != written[axis] for axis in moving):
                return True
        elif load.array.type == target.type and (
            _is_shared(ctx, load.array) and _is_shared(ctx, target.array)
        ):
            return True
    return False


def _is_shared(ctx: Context, array: Array) -> bool:
    """Whether another array variable may refer to its memory.

    This is so only in a function that rebinds names; overlapping arguments are assumed away.
    """
    rebinds = any(isinstance(key, tuple) and key[0] == "reference" for key in ctx.lessons)
    return rebinds and array.origin != "temporary"
