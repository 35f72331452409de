"""Decides whether a nest is a wavefront, and which form suits it."""

from collections.abc import Iterator
from dataclasses import replace

from matrixlog.draft.plan.guards import host_guards
from matrixlog.draft.plan.kernels import kernel_of, seems_narrow
from matrixlog.draft.plan.scratch import fits_in_registers
from matrixlog.draft.plan.spreading import can_be_in_a_kernel
from matrixlog.draft.plan.state import Planning
from matrixlog.draft.plan.wavefronts.diagonals import by_diagonals, diagonal_text
from matrixlog.draft.plan.wavefronts.nests import Nest, long_loops, perfect
from matrixlog.draft.plan.wavefronts.skews import Dependences
from matrixlog.draft.plan.wavefronts.staging import Stage, Tiling, stages_of
from matrixlog.draft.plan.wavefronts.tiles import by_tiles
from matrixlog.draft.plan.wavefronts.variables import with_variables_by_row
from matrixlog.draft.ranges import Ranges
from matrixlog.program.nodes import Allocate, Block, For, Stmt, Store
from matrixlog.program.walk import arrays_made, statements, variables

SIZES = ((64, 32), (32, 32), (32, 16))
"""The rows and the diagonals of a tile, in order of preference."""
MAX_BYTES = 32 * 1024
"""Of workgroup memory: what desktop adapters and the software driver all have."""


def as_wavefront(state: Planning, loop: For) -> Block | None:
    """Runs a nest diagonal by diagonal, where neither its rows nor its columns are independent."""
    loops = [loop]
    while len(inner := long_loops(loops[-1].body)) == 1 and len(loops) < 3:
        loops += inner
    if len(loops) == 3 and not _sweeps(loops[2], state.ranges):
        loops.pop()
    if len(loops) < 2 or not can_be_in_a_kernel(loop):
        return None
    if any(_sweeps(s, state.ranges) for s in statements(loops[-1].body) if isinstance(s, For)):
        return None
    if not all(_is_chained(each, state.ranges) for each in loops[:0:-1]):
        return None

    guards = host_guards(loop, state.ranges)
    state.swap(loop, (*guards, loop))
    nest = perfect(loop, state.ranges, state.fresh, has_planes=len(loops) == 3)
    by_row = nest and with_variables_by_row(nest, loop, state.ranges, state.fresh)
    if by_row is None:
        return None
    nest, root = by_row.nest, by_row.nest.loop()
    state.swap(loop, (*by_row.before, root, *by_row.after))
    dependences = Dependences(nest, root, state.ranges)
    if (skew := dependences.least_skew()) is None:
        return None
    block = _tiled(state, dependences, skew) if _suits_tiles(nest) else None
    form = "in tiles" if block else "a dispatch for each"
    if block is None and nest.plane is None:
        block = (diagonals := by_diagonals(nest, skew, state.fresh),)
        state.host_loops.add(diagonals)
    if block is None:
        return None
    for each in loops:
        words = f"a wavefront along {diagonal_text(nest, skew)}, {form}"
        is_plane = nest.plane and each is loop
        state.label(each.at, "wavefront", "overlapping wavefronts" if is_plane else words)
    return *guards, *by_row.before, *block, *by_row.after


def _sweeps(loop: For, ranges: Ranges) -> bool:
    """Whether the loop writes along an axis of the data, and so is more than one cell's work."""
    private = arrays_made(ranges.program.body) & _temporaries(loop)
    return not seems_narrow(loop, ranges) and any(
        isinstance(s, Store) and s.array not in private and loop.index.name in variables(*s.index)
        for s in statements(loop.body)
    )


def _temporaries(loop: For) -> set[object]:
    stores = [s for s in statements(loop.body) if isinstance(s, Store)]
    return {s.array for s in stores if loop.is_implicit and s.index == (loop.index,)}


def _is_chained(loop: For, ranges: Ranges) -> bool:
    """Whether an iteration may need what an earlier one computed."""
    return any(each.verdict == "sequential" for each in ranges.judgement(loop).hazards)


def _suits_tiles(nest: Nest) -> bool:
    """Tiles save dispatches, which is no gain where a cell's own work grows with the table.

    Nor can a lane have a slice of a large array to itself, as an invocation can.
    """
    every = list(statements(nest.cell, helpers=True))
    bounds = [end for s in every if isinstance(s, For) for end in (s.start, s.stop)]
    grows = variables(*bounds) & {nest.row.index.name, nest.column.index.name}
    return not grows and all(fits_in_registers(s.shape) for s in every if isinstance(s, Allocate))


def _tiled(state: Planning, dependences: Dependences, skew: int) -> Block | None:
    """The first tiling whose tiles the prover shows to be independent within each front."""
    nest, before = dependences.nest, state.checkpoint()
    for tiling, stages in _tilings(stages_of(nest, dependences.root, state.ranges), skew):
        if nest.plane:
            if (lag := dependences.least_lag(skew, tiling.height, tiling.steps)) is None:
                return None
            tiling = replace(tiling, lag=lag)
        shares_storage = bool(dependences.shared - {each.array for each in stages if each.writes})
        tiled = by_tiles(nest, tiling, stages, shares_storage, state.fresh)
        block: tuple[Stmt, ...] = (*tiled.before, tiled.fronts)
        state.swap(dependences.root, block)
        (root,) = tiled.fronts.body
        assert isinstance(root, For)
        kernel = kernel_of(root, state.ranges)
        if not (kernel.obstacle or kernel.atomics or kernel.is_reduction):
            state.host_loops.add(tiled.fronts)
            return block
        state.roll_back(before)
    return None


def _tilings(stages: list[Stage], skew: int) -> Iterator[tuple[Tiling, list[Stage]]]:
    """The largest tile that holds what is written, with what else fits; then one with no copies."""
    for tiling in (Tiling(*size, skew) for size in SIZES):
        kept = [each for each in stages if each.writes]
        if (room := MAX_BYTES - sum(each.size(tiling) for each in kept)) >= 0:
            for each in stages:
                if not each.writes and each.size(tiling) <= room:
                    kept, room = [*kept, each], room - each.size(tiling)
            if kept:
                yield tiling, kept
            break
    yield Tiling(*SIZES[0], skew), []
