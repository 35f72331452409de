"""`a[mask]`: cells that a mask selects.

How many there are depends on the data, so gathering them takes a scan. Most uses need none:
arithmetic, reductions and `b[mask] = ...` work on the cells where they lie, under an `if`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from matrixlog.program.build import ONE, ZERO, apply, cast
from matrixlog.program.lower import arrays, writes
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.options import INDEX
from matrixlog.program.lower.positions import probe, size, unflattened
from matrixlog.program.lower.values import SCALARS, Cells, Lazy, Position, Selected, Value, View
from matrixlog.program.nodes import Expr, Load, Store, Var
from matrixlog.program.scalars import INT


def selected(ctx: Context, cells: Cells, mask: Cells, axis: int, spelling: object) -> Selected:
    """The cells that `mask` selects, whose own axes stand for those of `cells` from `axis` on."""
    for own, wanted in zip(mask.shape, cells.shape[axis:], strict=False):
        require_fit(ctx, own, wanted)
    cells, mask = arrays.total(ctx, cells), arrays.total(ctx, mask)
    shape = cells.shape[axis : axis + len(mask.shape)]
    return Selected(cells, Lazy(shape, mask.type, mask.cell), axis, spelling, mask.shape)


def require_fit(ctx: Context, mask_length: Expr, length: Expr) -> None:
    if not ctx.same(mask_length, length):
        test = apply("eq", mask_length, length)
        ctx.require(test, "IndexError", "the mask does not have the shape of the array")


def _are_aligned(first: Selected, second: Selected) -> bool:
    """Whether they have the same mask, in the same place among their axes."""
    forms = [(each.axis, len(each.cells.shape), len(each.mask.shape)) for each in (first, second)]
    if forms[0] != forms[1]:
        return False
    if first.spelling is not None and first.spelling == second.spelling:
        return True
    # Two masks with one formula may still be parts of an array that differ in length.
    position = probe(first.mask.shape)
    is_same = first.mask.cell(position) == second.mask.cell(position)
    return is_same and first.lengths == second.lengths


def fits(model: Selected, value: Value) -> bool:
    """Whether `value` can meet the selected cells where they lie."""
    if isinstance(value, Selected):
        return _are_aligned(model, value)
    after = len(model.cells.shape) - model.axis - len(model.mask.shape)
    return isinstance(value, SCALARS) or (
        isinstance(value, View | Lazy) and len(value.shape) <= after
    )


def elementwise(ctx: Context, combine: Callable[..., Expr], values: Sequence[Value]) -> Value:
    model = next(each for each in values if isinstance(each, Selected))
    if not all(fits(model, each) for each in values):
        return arrays.elementwise(ctx, combine, [resolved(ctx, each) for each in values])
    whole = [each.cells if isinstance(each, Selected) else each for each in values]
    cells = arrays.as_cells(ctx, arrays.elementwise(ctx, combine, whole))
    return replace(model, cells=cells, lesson=None)


def count(ctx: Context, mask: Cells) -> Var:
    """How many cells of the mask hold."""
    total = Var(ctx.fresh("count"), INT)
    ctx.assign(total, ZERO, only_site=False)
    with arrays.over(ctx, mask.shape) as position, arrays.only_if(ctx, mask.cell(position)):
        ctx.assign(total, apply("add", total, ONE), only_site=False)
    ctx.frame.stable.add(total.name)
    return total


def for_each_kept(ctx: Context, mask: Cells, body: Callable[[Position, Var], None]) -> None:
    """Emits `body` for each position at which the mask holds, with how many came before it."""
    kept = Var(ctx.fresh("kept"), INT)
    ctx.assign(kept, ZERO, only_site=False)
    with arrays.over(ctx, (size(mask.shape),)) as (flat,):
        position = unflattened(flat, mask.shape)
        with arrays.only_if(ctx, mask.cell(position)):
            body(position, kept)
            ctx.assign(kept, apply("add", kept, ONE), only_site=False)


def _decided(ctx: Context, mask: Cells) -> Cells:
    """The mask in memory, so that counting and placing cannot round a close call differently."""
    is_stored = isinstance(mask.cell(probe(mask.shape)), Load)
    return mask if is_stored else arrays.snapshot(ctx, mask)


def resolved(ctx: Context, value: Value) -> Value:
    """`value`, with selected cells gathered into a new array."""
    return gathered(ctx, value) if isinstance(value, Selected) else value


def gathered(ctx: Context, value: Selected) -> View:
    if value.lesson is not None:  # A name holds it, and so must hold this very array.
        ctx.learn(value.lesson)
    cells, mask, axis = value.cells, _decided(ctx, value.mask), value.axis
    before, after = cells.shape[:axis], cells.shape[axis + len(mask.shape) :]
    result = ctx.allocate((*before, count(ctx, mask), *after), cells.type, None)

    def place(position: Position, kept: Var) -> None:
        with arrays.over(ctx, (*before, *after)) as other:
            cell = cells.cell((*other[:axis], *position, *other[axis:]))
            ctx.emit(Store(result.array, (*other[:axis], kept, *other[axis:]), cell, ctx.at))

    for_each_kept(ctx, mask, place)
    return result


def nonzero(ctx: Context, mask: Cells) -> list[View]:
    """For each axis, the index along it of each cell that holds."""
    mask = _decided(ctx, mask)
    length = count(ctx, mask)
    results = [ctx.allocate((length,), INDEX, None, "indices") for _ in mask.shape]

    def place(position: Position, kept: Var) -> None:
        for result, along in zip(results, position, strict=True):
            ctx.emit(Store(result.array, (kept,), cast(along, INDEX), ctx.at))

    for_each_kept(ctx, mask, place)
    return results


def write(ctx: Context, target: Selected, value: Value) -> None:
    """`a[mask] = value`."""
    view, mask, axis = target.cells, target.mask, target.axis
    assert isinstance(view, View)
    end = axis + len(mask.shape)
    if fits(target, value):
        where = Lazy(view.shape, mask.type, lambda position: mask.cell(position[axis:end]))
        writes.write(ctx, view, value.cells if isinstance(value, Selected) else value, where)
        return
    source = writes.apart_from(ctx, view, arrays.as_cells(ctx, value))
    decided = _decided(ctx, writes.apart_from(ctx, view, mask))
    others = (*view.shape[:axis], *view.shape[end:])
    spread = arrays.stretched(ctx, source, (*others[:axis], count(ctx, decided), *others[axis:]))

    def place(position: Position, kept: Var) -> None:
        with arrays.over(ctx, others) as other:
            cell = cast(spread((*other[:axis], kept, *other[axis:])), view.type, ctx.at)
            index = view.index((*other[:axis], *position, *other[axis:]))
            ctx.emit(Store(view.array, index, cell, ctx.at))

    for_each_kept(ctx, decided, place)
