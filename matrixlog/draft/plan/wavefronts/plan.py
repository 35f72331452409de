"""Decides whether a nest is a wavefront, and which form suits it."""

from typing import Literal

from matrixlog.draft.plan.guards import host_guards
from matrixlog.draft.plan.kernels import is_short, kernel_of, seems_narrow
from matrixlog.draft.plan.scratch import fits_in_registers
from matrixlog.draft.plan.slices import sliced
from matrixlog.draft.plan.spreading import can_be_in_a_kernel
from matrixlog.draft.plan.state import Planning
from matrixlog.draft.plan.wavefronts.diagonals import by_diagonals, diagonal_text
from matrixlog.draft.plan.wavefronts.layouts import layouts
from matrixlog.draft.plan.wavefronts.nests import Nest, perfect, writing_loops
from matrixlog.draft.plan.wavefronts.rows import has_one_loop, with_one_loop
from matrixlog.draft.plan.wavefronts.skews import Dependences
from matrixlog.draft.plan.wavefronts.temporaries import recomputed, with_slices_by_row
from matrixlog.draft.plan.wavefronts.tiles import by_tiles
from matrixlog.draft.plan.wavefronts.variables import with_variables_by_row
from matrixlog.draft.ranges import Ranges
from matrixlog.program.nodes import Allocate, Array, Block, For, Stmt, Store
from matrixlog.program.walk import arrays_made, arrays_read, statements, variables, variables_read

_Kind = Literal["table", "grid", "line"]


def as_table(state: Planning, loop: For) -> Block | None:
    """A wavefront in which an array is computed from itself along both rows and columns.

    Splitting such a loop would leave a wavefront still, and take an array for what passes between.
    """
    return _planned(state, loop, "table")


def as_wavefront(state: Planning, loop: For) -> Block | None:
    """Runs a nest diagonal by diagonal, where neither its rows nor its columns are independent."""
    return _planned(state, loop, "grid")


def as_wavefront_in_time(state: Planning, loop: For) -> Block | None:
    """The same, where the rows are time steps over a line of cells.

    Such steps may be few, and the line very long. So this comes after a loop on the host.
    """
    return _planned(state, loop, "line")


def _kind(row: For, ranges: Ranges) -> _Kind:
    if not any(row.index.name in variables_read(stmt) for stmt in statements(row.body)):
        return "line"
    down = _flows(row, ranges)
    for column in writing_loops(row.body):
        for array in _flows(column, ranges) & down:
            stores = [
                s for s in statements(column.body) if isinstance(s, Store) and s.array is array
            ]
            if array in arrays_read(sliced(column, stores).body):
                return "table"
    return "grid"


def _flows(loop: For, ranges: Ranges) -> set[Array]:
    """The arrays through which a value may pass from one iteration to a later one."""
    return {
        h.array for h in ranges.judgement(loop).hazards if h.array and h.verdict == "sequential"
    }


def _row_of(loop: For, ranges: Ranges) -> For | None:
    """The loop itself, or the one inside if it runs over planes. None if there is no wavefront."""
    inner = writing_loops(loop.body)
    has_planes = len(inner) == 1 and any(
        _sweeps(s, inner[0], ranges) for s in writing_loops(inner[0].body)
    )
    row = inner[0] if has_planes else loop
    columns = writing_loops(row.body)
    deeper = [(s, each) for each in columns for s in statements(each.body) if isinstance(s, For)]
    if is_short(row) or any(_sweeps(s, each, ranges) for s, each in deeper):
        return None
    # A diagonal is no longer than the shorter side, which must not be that of a small vector.
    columns = [e for e in columns if not seems_narrow(e, ranges) or seems_narrow(row, ranges)]
    is_chained = any(_is_chained(each, ranges) for each in columns)
    return row if is_chained and (row is loop or _is_chained(row, ranges)) else None


def _planned(state: Planning, loop: For, kind: _Kind) -> Block | None:
    if loop.role or loop in state.device_loops:  # Another plan has made it, to be a kernel.
        return None
    row = _row_of(loop, state.ranges)
    if row is None or _kind(row, state.ranges) != kind:
        return None
    has_planes = row is not loop
    sources = {each.at for each in (loop, row, *writing_loops(row.body))}
    first: list[Stmt] = [*host_guards(loop, state.ranges)]
    state.swap(loop, (*first, loop))
    if not has_one_loop(row):
        if (merged := with_one_loop(state, loop, row)) is None:
            return None
        made, loop = merged
        first += [*made, *state.swap(loop, (*host_guards(loop, state.ranges), loop))[:-1]]
    if not can_be_in_a_kernel(loop):
        return None
    nest = perfect(loop, state.ranges, state.fresh, has_planes=has_planes)
    by_row = with_variables_by_row(nest, loop, state.ranges, state.fresh) if nest else None
    if by_row is None:
        return None
    nest, root = by_row.nest, by_row.nest.loop()
    state.swap(loop, (*by_row.before, root, *by_row.after))
    if _suits_tiles(nest):
        while (simpler := recomputed(nest, root, state.ranges)) is not None:
            nest, old, root = simpler, root, simpler.loop()
            state.swap(old, (root,))
        nest, slices = with_slices_by_row(nest, state.fresh)
        if slices:
            old, root = root, nest.loop()
            by_row.before += state.swap(old, (*slices, root))[:-1]
    dependences = Dependences(nest, root, state.ranges)
    if not dependences.share_columns() or (skew := dependences.least_skew()) is None:
        return None
    made_inside = [s for s in statements(nest.cell, helpers=True) if isinstance(s, Allocate)]
    can_tile = _suits_tiles(nest) and all(fits_in_registers(each.shape) for each in made_inside)
    block = _tiled(state, dependences, skew) if can_tile else None
    form = "in tiles" if block else "a dispatch for each"
    if block is None and nest.plane is None:
        block = (diagonals := by_diagonals(nest, skew, state.fresh),)
        state.host_loops.add(diagonals)
    if block is None:
        return None
    for at in sources:
        words = f"a wavefront along {diagonal_text(nest, skew)}, {form}"
        is_plane = has_planes and at == loop.at
        state.label(at, "wavefront", "overlapping wavefronts" if is_plane else words)
    return *first, *by_row.before, *block, *by_row.after


def _sweeps(loop: For, around: For, ranges: Ranges) -> bool:
    """Whether the loop writes along an axis of the data, and so is more than one cell's work."""
    private = arrays_made(around.body)
    return not seems_narrow(loop, ranges) and any(
        isinstance(s, Store) and s.array not in private and loop.index.name in variables(*s.index)
        for s in statements(loop.body)
    )


def _is_chained(loop: For, ranges: Ranges) -> bool:
    """Whether an iteration may need what an earlier one computed."""
    return any(each.verdict == "sequential" for each in ranges.judgement(loop).hazards)


def _suits_tiles(nest: Nest) -> bool:
    """Tiles save dispatches, which is no gain where a cell's own work grows with the table."""
    every = list(statements(nest.cell, helpers=True))
    bounds = [end for s in every if isinstance(s, For) for end in (s.start, s.stop)]
    return not variables(*bounds) & {nest.row.index.name, nest.column.index.name}


def _tiled(state: Planning, dependences: Dependences, skew: int) -> Block | None:
    """The first layout whose tiles the prover shows to be independent within each front."""
    before = state.checkpoint()
    for layout in layouts(dependences, skew):
        tiled = by_tiles(dependences, layout, state.fresh)
        block = state.swap(dependences.root, (*tiled.before, tiled.fronts))
        (root,) = tiled.fronts.body
        assert isinstance(root, For)
        kernel = kernel_of(root, state.ranges)
        if not (kernel.obstacle or kernel.atomics or kernel.is_reduction):
            state.host_loops.add(tiled.fronts)
            return block
        state.roll_back(before)
    return None
