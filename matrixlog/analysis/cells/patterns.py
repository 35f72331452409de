"""Groups the cells of an output by the pattern of the source cells that they need.

The cells that one output cell needs have a *form* (a filled box, or some other figure) and two
*corners*, the lowest and the highest index. From one output cell to the next, each corner moves by
a constant stride: by 1 in a stencil, by 2 in pooling, and in a prefix sum one corner by 0 and the
other by 1. Cells share a pattern when their forms are equal and their corners lie equally far from
where the strides would put them. Borders then fall out as patterns of their own.

Where an array is laid out in blocks (tiles, flattened rows, upsampling), an axis is read as two,
the block and the place in the block, each with its own stride.
"""

from dataclasses import dataclass

import numpy as np

from matrixlog.analysis.cells.relation import Relation
from matrixlog.analysis.walk import Longs
from matrixlog.model.recording import Mask

MOST_PATTERNS = 27
"""As many as a 3x3x3 stencil has. More are listed only if these cover most cells."""
_CELLS_PER_PATTERN = 4
"""Where the data steers the run, groups smaller than this on average are taken for chance."""


@dataclass(frozen=True, eq=False)
class Pattern:
    """Output cells that need the same figure of source cells, each shifted by the same strides."""

    cells: Longs
    """The flat cells that share it, ascending."""
    examples: tuple[int, ...]
    """The cells to draw: one, unless the pattern is irregular."""
    fewest: int
    most: int
    """`fewest` and `most` bound the number of source cells that one of the cells needs."""
    sides: tuple[int, ...] = ()
    """For each axis, -1, 0 or 1: the cells lie before the main pattern, level with it, or after."""
    is_regular: bool = True


def patterns(relation: Relation, is_steered: bool = False) -> list[Pattern]:
    """Group the relation's cells: the main pattern first, then the borders, then the corners.

    Cells that need nothing are in no group. If there is no regularity, all are in one irregular
    pattern. `is_steered` says that the data decided indices or branches. A few cells can then fall
    into line by chance, so small groups count as no regularity.
    """
    needing = relation.counts > 0
    if not needing.any():
        return []
    cells, counts = relation.cells[needing], relation.counts[needing]
    places = _places(cells, relation.of_shape)
    corners, forms = _figures(relation, relation.starts[:-1][needing], counts)
    groups = _best_grouping(places, corners, forms)
    if groups is None or (
        is_steered and groups.any() and _CELLS_PER_PATTERN * (groups.max() + 1) > len(cells)
    ):
        ranked = cells[np.argsort(counts, kind="stable")]
        examples = tuple(np.unique(ranked[[0, len(ranked) // 2, -1]]).tolist())
        return [Pattern(cells, examples, int(counts.min()), int(counts.max()), is_regular=False)]

    members = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
    boxes = [(places[rows].min(axis=0), places[rows].max(axis=0)) for rows in members]
    centre = (places.min(axis=0) + places.max(axis=0)) // 2
    central = [bool(((low <= centre) & (centre <= high)).all()) for low, high in boxes]
    largest = max(map(len, members))
    # The group at the centre is the interior, unless it is under a quarter of the largest.
    main = max(
        range(len(members)),
        key=lambda group: (
            central[group] and 4 * len(members[group]) >= largest,
            len(members[group]),
        ),
    )
    found = []
    for rows, (low, high) in zip(members, boxes, strict=True):
        example = rows[np.abs(places[rows] - (low + high) // 2).sum(axis=1).argmin()]
        sides = (low > boxes[main][1]).astype(int) - (high < boxes[main][0])
        sizes = int(counts[rows].min()), int(counts[rows].max())
        found.append(Pattern(cells[rows], (int(cells[example]),), *sizes, tuple(sides.tolist())))
    first = found.pop(main)
    found.sort(key=lambda p: (np.count_nonzero(p.sides), -len(p.cells), p.cells[0]))
    return [first, *found]


def _places(cells: Longs, shape: tuple[int, ...]) -> Longs:
    """One row of indices for each flat cell."""
    return np.column_stack(np.unravel_index(cells, shape or (1,))).astype(np.int64)


def _figures(relation: Relation, starts: Longs, counts: Longs) -> tuple[Longs, Longs]:
    """For each output cell, its two corners in one row, and a hash of its form (0 for a filled
    box).

    `starts` and `counts` locate each cell's entries in `relation.needed`.
    """
    needed = _places(relation.needed, relation.source_shape)
    low, high = np.minimum.reduceat(needed, starts), np.maximum.reduceat(needed, starts)
    offsets = relation.needed - np.repeat(relation.needed[starts], counts)
    forms = np.add.reduceat(_scrambled(offsets + 1), starts)
    forms[np.prod(high - low + 1, axis=1) == counts] = 0
    return np.hstack([low, high]), forms


def _scrambled(keys: Longs) -> Longs:
    """A 64-bit hash, good enough that sums of different sets do not meet by chance."""
    for multiplier in (0x2545F4914F6CDD1D, 0x5851F42D4C957F2D, 0x2545F4914F6CDD1D):
        keys = keys * multiplier
        keys ^= keys >> 29
    return keys


def _row_keys(rows: Longs) -> Longs:
    """A hash of each row."""
    keys = np.zeros(len(rows), np.int64)
    for column in rows.T:
        keys = _scrambled(keys + column + 1)
    return keys


def _best_grouping(places: Longs, corners: Longs, forms: Longs) -> Longs | None:
    """Number the cells by their pattern, reading axes as blocks where that gives far fewer
    patterns.

    Returns None if the patterns that can be drawn would cover less than half of the cells.
    """
    best = _grouping(places, corners, forms)
    for axis in range(places.shape[1]):
        if best is not None and best.max() < 3:
            break
        unsplit = places
        for block in _block_sizes(unsplit, corners, axis):
            split = np.column_stack([unsplit, unsplit[:, axis] // block])
            split[:, axis] %= block
            groups = _grouping(split, corners, forms)
            # Any split fits a little better, so it must at least halve the patterns.
            if groups is not None and (best is None or 2 * (groups.max() + 1) <= best.max() + 1):
                best, places = groups, split
    if best is None:
        return None
    covered = np.sort(np.bincount(best))[-MOST_PATTERNS:].sum()
    return best if 2 * covered >= len(best) else None


def _grouping(places: Longs, corners: Longs, forms: Longs) -> Longs | None:
    """Number the cells by their form and their corners' offsets from the commonest strides.

    Returns None if along some axis no stride is common.
    """
    residues = corners.copy()
    for axis in range(places.shape[1]):
        at, steps = _steps(places, corners, axis)
        if not len(steps):
            continue
        for half in np.split(np.arange(corners.shape[1]), 2):
            step, agree = _commonest(at, steps[:, half])
            # Along an axis of four cells, only one step in three is clear of both borders.
            if 3 * agree.sum() < len(steps):
                return None
            residues[:, half] -= places[:, [axis]] * step
    keys = _row_keys(np.column_stack([residues, forms]))
    return np.unique(keys, return_inverse=True)[1].astype(np.int64)


def _steps(places: Longs, corners: Longs, axis: int) -> tuple[Longs, Longs]:
    """Compare each cell with the one before it along `axis`, where that is among `places` too.

    Returns the later cells' indices along the axis, and how far the corners moved to each.
    """
    extent = places.max(axis=0) + 2
    keys = np.ravel_multi_index(tuple(places.T), tuple(extent))
    order = np.argsort(keys, kind="stable")
    wanted = keys + np.prod(extent[axis + 1 :])
    after = order[np.minimum(np.searchsorted(keys, wanted, sorter=order), len(keys) - 1)]
    found = keys[after] == wanted
    return places[after[found], axis], corners[after[found]] - corners[found]


def _commonest(at: Longs, steps: Longs) -> tuple[Longs, Mask]:
    """The commonest row of `steps`, and a mask of the rows that equal it.

    `at` gives each row's index along the axis. Short axes give ties, which go to a step that is not
    zero and then to the most central, since that is least likely to be a border's.
    """
    _, kind, counts = np.unique(_row_keys(steps), return_inverse=True, return_counts=True)
    off_centre = np.abs(2 * at - at.min() - at.max())
    row = np.lexsort((-off_centre, steps.any(axis=1), counts[kind]))[-1]
    return steps[row], kind == kind[row]


def _block_sizes(places: Longs, corners: Longs, axis: int) -> list[int]:
    """The block lengths to try along `axis`: small ones, and the usual gap between odd steps."""
    at, steps = _steps(places, corners, axis)
    if not len(steps):
        return []
    sizes = {2, 3, 4}  # Upsampling factors and channel counts, too short to show as breaks.
    for half in np.hsplit(steps, 2):
        breaks = np.unique(at[~_commonest(at, half)[1]])
        if len(breaks):
            sizes.add(int(np.bincount(np.diff(breaks, prepend=0)).argmax()))
    return sorted(size for size in sizes if 2 <= size <= (at.max() + 1) // 2)
