"""The tiled form of a wavefront, in which one dispatch covers many diagonals.

The rows are cut into *bands*, and each band along its diagonals into tiles, which are therefore
parallelograms. A workgroup takes a tile, with a lane for each row, so that every lane has a cell at
every step. A tile needs only those to its left and above it. The tiles that are ready at one time
are a *front*, and the host makes a dispatch for each front.
"""

from dataclasses import dataclass, replace

from matrixlog.draft.plan.editing import Namer, arrays_used
from matrixlog.draft.plan.wavefronts.diagonals import divided, divided_up, independence, kernel_name
from matrixlog.draft.plan.wavefronts.layouts import Layout
from matrixlog.draft.plan.wavefronts.loops import Barrier, Lanes, Tiles, Wavefront
from matrixlog.draft.plan.wavefronts.nests import (
    Nest,
    count,
    direction,
    is_before_stop,
    is_in_range,
)
from matrixlog.draft.plan.wavefronts.preparing import parted
from matrixlog.draft.plan.wavefronts.skews import Dependences
from matrixlog.draft.plan.wavefronts.stages import Stage, Tiling
from matrixlog.draft.plan.wavefronts.staging import Frame, staged
from matrixlog.program.build import ONE, ZERO, all_of, apply, const, minus, plus
from matrixlog.program.nodes import (
    ASSUMED,
    Allocate,
    Array,
    Assign,
    Block,
    Expr,
    For,
    If,
    Load,
    Place,
    Require,
    Role,
    Var,
)
from matrixlog.program.scalars import INT

_MAX_BOUND = 2**30
"""Of an index, so that those of the cells that hang over a tile's edge fit `i32` too."""


@dataclass(frozen=True)
class Tiled:
    before: Block
    fronts: For
    """For the host. Its body is the kernel."""


def by_tiles(dependences: Dependences, layout: Layout, fresh: Namer) -> Tiled:
    nest, tiling = dependences.nest, layout.tiling
    row, column, plane, at = nest.row, nest.column, nest.plane, nest.row.at
    height, steps, skew = tiling.height, tiling.steps, tiling.skew
    extent = nest.extent()
    assert extent is not None
    names = ("bands", "across", "front", "band", "tile")
    bands, across, front, band, tile = (Var(fresh(each), INT) for each in names)
    slant = plus(ZERO, minus(apply("min", count(row), const(height)), ONE), skew)
    width = plus(minus(extent[1], extent[0]), ONE)
    ends = [end for loop in nest.outer for end in (loop.start, loop.stop)] + list(extent)
    fit = all_of(*(apply("le", apply("abs", end), const(_MAX_BOUND)) for end in ends))
    before = (
        Require(fit, ASSUMED, "the loop's indices fit 32 bits", at),
        Assign(bands, divided_up(count(row), height), at),
        Assign(across, divided_up(plus(width, slant), steps), at),
    )

    frame = Frame.of(nest, tiling, fresh)
    work: Block = (
        Assign(frame.top, plus(row.start, band, height * direction(row)), at),
        Assign(frame.left, plus(ZERO, plus(extent[0], tile, steps), direction(column)), at),
        *_one_tile(frame, layout, dependences, fresh),
    )

    delay = 1 + skew * height // steps  # In fronts, of each band after the one above it.
    span = plus(across, minus(bands, ONE), delay)
    role, form = (
        Role(kernel_name(nest), _comment(nest, tiling, layout.stages)),
        Wavefront(tiling.lanes),
    )
    if plane is None:
        start, stop = _under_way(front, delay, across, bands)
        body = (Assign(tile, plus(front, band, -delay), at), *work)
        root = Tiles(band, start, stop, ONE, body, at, is_spread=True, role=role, form=form)
        return Tiled(before, For(front, ZERO, span, ONE, (root,), at, role=_host_role(at)))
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
        before,
        replace(
            plane,
            index=front,
            start=ZERO,
            stop=total,
            step=ONE,
            body=(root,),
            role=_host_role(plane.at),
        ),
    )


def _one_tile(frame: Frame, layout: Layout, dependences: Dependences, fresh: Namer) -> Block:
    """Copies and prepares, takes the steps, and writes back."""
    nest, tiling, at = frame.nest, frame.tiling, frame.nest.column.at

    def at_cell(lane: Var, step: Var, block: Block) -> Block:
        return (
            Assign(nest.row.index, frame.row_at(lane), at),
            Assign(nest.column.index, frame.column_at(lane, step), at),
            If(all_of(is_before_stop(nest.row), is_in_range(nest.column)), block, (), at),
        )

    cell, tiles, preparing = nest.cell, list[Array](), list[Lanes]()
    if layout.prepared:
        tiles = [Array(fresh(f"{e.name}_tile"), e.type, 2, "temporary") for e in layout.prepared]
        own = frame.tile_row, frame.step
        cells = {e: Load(a, own, at) for e, a in zip(layout.prepared, tiles, strict=True)}
        first, cell = parted(nest, cells, dependences.ranges)
        place = [
            Assign(name, apply(meaning, frame.position, const(tiling.steps)), at)
            for name, meaning in zip(own, ("floor_divide", "modulo"), strict=True)
        ]
        total, body = const(tiling.height * tiling.steps), (*place, *at_cell(*own, first))
        names = " and ".join(each.name for each in layout.prepared)
        purpose = f"Work out {names}, which waits for no neighbour, for every cell of the tile."
        preparing = [Lanes(frame.position, ZERO, total, ONE, body, at, purpose=purpose)]
    used = set(arrays_used(cell))
    cell, made, copy_in, copy_out = staged(
        frame, cell, [e for e in layout.stages if e.array in used], fresh
    )
    made += [Allocate(each, tuple(map(const, layout.prepared_shape)), None, at) for each in tiles]

    barriers: list[Barrier] = [("workgroup", "Publishes the tile.")]
    if copy_out:
        barriers.append(("storage", "Puts these reads before the writing back."))
    loops = [*copy_in, *preparing]
    loops[-1:] = [replace(each, barriers=tuple(barriers)) for each in loops[-1:]]

    barriers = [("workgroup", "Publishes this diagonal.")] if copy_out else []
    if dependences.shared - {each.array for each in layout.stages if each.writes}:
        barriers.append(("storage", "Publishes what this diagonal wrote to device memory."))
    body = at_cell(frame.tile_row, frame.step, cell)
    diagonal = Lanes(
        frame.tile_row, ZERO, const(tiling.height), ONE, body, at, barriers=tuple(barriers)
    )
    return (
        *made,
        *loops,
        For(frame.step, ZERO, const(tiling.steps), ONE, (diagonal,), at),
        *copy_out,
    )


def _host_role(at: Place) -> Role:
    return Role(
        "", (f"Line {at.line} runs as a wavefront: each front of tiles needs the one before.",)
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
