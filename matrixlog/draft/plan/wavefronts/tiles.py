"""The tiled form of a wavefront, in which one dispatch covers many diagonals.

The rows are cut into *bands*, and each band along its diagonals into tiles, which are therefore
parallelograms. A workgroup takes a tile, with a lane for each row, so that every lane has a cell at
every step. A tile needs only those to its left and above it. The tiles that are ready at one time
are a *front*, and the host makes a dispatch for each front.
"""

from dataclasses import dataclass, replace

from matrixlog.draft.plan.editing import Namer
from matrixlog.draft.plan.wavefronts.diagonals import divided, divided_up, independence, kernel_name
from matrixlog.draft.plan.wavefronts.loops import Barrier, Lanes, Tiles, Wavefront
from matrixlog.draft.plan.wavefronts.nests import (
    Nest,
    count,
    direction,
    is_before_stop,
    is_in_range,
)
from matrixlog.draft.plan.wavefronts.staging import Frame, Stage, Tiling, staged
from matrixlog.program.build import ONE, ZERO, all_of, apply, const, minus, plus
from matrixlog.program.nodes import ASSUMED, Assign, Block, Expr, For, If, Require, Role, Var
from matrixlog.program.scalars import INT

_MAX_BOUND = 2**30
"""Of an index, so that those of the cells that hang over a tile's edge fit `i32` too."""


@dataclass(frozen=True)
class Tiled:
    before: Block
    fronts: For
    """For the host. Its body is the kernel."""


def by_tiles(
    nest: Nest, tiling: Tiling, stages: list[Stage], shares_storage: bool, fresh: Namer
) -> Tiled:
    """`shares_storage`: whether rows depend on each other through an array that is not staged."""
    row, column, plane, at = nest.row, nest.column, nest.plane, nest.row.at
    height, steps, skew = tiling.height, tiling.steps, tiling.skew
    extent = nest.extent()
    assert extent is not None
    names = ("bands", "across", "front", "band", "tile", "top", "left", "step", "tile_row")
    bands, across, front, band, tile, top, left, step, lane = (Var(fresh(n), INT) for n in names)
    slant = plus(ZERO, minus(apply("min", count(row), const(height)), ONE), skew)
    width = plus(minus(extent[1], extent[0]), ONE)
    ends = [end for loop in nest.outer for end in (loop.start, loop.stop)] + list(extent)
    fit = all_of(*(apply("le", apply("abs", end), const(_MAX_BOUND)) for end in ends))
    before = (
        Require(fit, ASSUMED, "the loop's indices fit 32 bits", at),
        Assign(bands, divided_up(count(row), height), at),
        Assign(across, divided_up(plus(width, slant), steps), at),
    )

    frame = Frame(nest, tiling, top, left, step, lane)
    cell, copy_in, copy_out = staged(frame, stages, fresh)
    is_inside = all_of(is_before_stop(row), is_in_range(column))
    indices = (
        Assign(row.index, frame.row_at(lane), at),
        Assign(column.index, frame.column_at(lane, step), column.at),
    )
    barriers: list[Barrier] = []
    if any(each.writes for each in stages):
        barriers.append(("workgroup", "Publishes this diagonal."))
    if shares_storage:
        barriers.append(("storage", "Publishes what this diagonal wrote to device memory."))
    guarded = (*indices, If(is_inside, cell, (), at))
    diagonal = Lanes(lane, ZERO, const(height), ONE, guarded, column.at, barriers=tuple(barriers))
    work: Block = (
        Assign(top, plus(row.start, band, height * direction(row)), at),
        Assign(left, plus(ZERO, plus(extent[0], tile, steps), direction(column)), at),
        *copy_in,
        For(step, ZERO, const(steps), ONE, (diagonal,), column.at),
        *copy_out,
    )

    delay = 1 + skew * height // steps  # In fronts, of each band after the one above it.
    span = plus(across, minus(bands, ONE), delay)
    role, form = Role(kernel_name(nest), _comment(nest, tiling, stages)), Wavefront()
    if plane is None:
        start, stop = _under_way(front, delay, across, bands)
        body = (Assign(tile, plus(front, band, -delay), at), *work)
        root = Tiles(band, start, stop, ONE, body, at, is_spread=True, role=role, form=form)
        return Tiled(before, For(front, ZERO, span, ONE, (root,), at))
    number = Var(fresh("plane"), INT)
    body = (
        Assign(plane.index, plus(plane.start, number, direction(plane)), plane.at),
        Assign(tile, plus(plus(front, band, -delay), number, -tiling.lag), at),
        If(all_of(apply("ge", tile, ZERO), apply("lt", tile, across)), work, (), at),
    )
    inner = For(band, ZERO, bands, ONE, body, at, is_spread=True)
    start, stop = _under_way(front, tiling.lag, span, count(plane))
    root = Tiles(number, start, stop, ONE, (inner,), plane.at, is_spread=True, role=role, form=form)
    total = plus(span, minus(count(plane), ONE), tiling.lag)
    return Tiled(
        before, replace(plane, index=front, start=ZERO, stop=total, step=ONE, body=(root,))
    )


def _under_way(front: Var, delay: int, length: Expr, total: Expr) -> tuple[Expr, Expr]:
    """Of `total` jobs that begin `delay` fronts apart and last for `length`, those at work now."""
    first = plus(divided(minus(front, length), delay), ONE)
    return apply("max", first, ZERO), apply("min", plus(divided(front, delay), ONE), total)


def _comment(nest: Nest, tiling: Tiling, stages: list[Stage]) -> tuple[str, ...]:
    row = nest.row
    lines = [
        independence(nest, tiling.skew),
        f"A workgroup takes a tile of {tiling.steps} such diagonals across a band of "
        f"{tiling.height} values of {row.index.name}, with a lane for each {row.index.name}. A "
        "dispatch takes the front of tiles whose neighbours above and to the left are done.",
    ]
    if nest.plane:
        fronts = "one front" if tiling.lag == 1 else f"{tiling.lag} fronts"
        lines.append(
            f"The iterations of line {nest.plane.at.line} overlap: each follows {fronts} behind "
            "the one before."
        )
    if stages:
        names = " and ".join(dict.fromkeys(each.array.name for each in stages))
        lines.append(f"The tile's cells of {names} are kept in workgroup memory meanwhile.")
    return tuple(lines)
