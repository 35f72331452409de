"""Decimation in vectorised NumPy, with SciPy's KD-tree."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_ports.common.errors import require
from gpu_ports.decimate.reference import NEIGHBOURS
from gpu_ports.edge_cost.columns import Columns, logit
from gpu_ports.edge_cost.cpu import (
    BLOCK,
    Cells,
    area,
    covariance,
    edge_costs,
    geometry,
    merged_covariance,
)
from gpu_ports.edge_cost.reference import GEOMETRY, Doubles, Splats

Rows = NDArray[Any]
_PLANES = np.array([(0, 1), (0, 2), (1, 2)])


class CpuScene:
    """A `Scene` on the host."""

    def __init__(self, columns: Columns, count: int) -> None:
        self._spatial = require("scipy.spatial", extra="splats")
        self._columns = columns
        self._places = columns.places(columns.names)
        self._cells: Cells = np.empty((count, len(columns.names)), np.float32)
        self._heirs = np.arange(count)

    def __len__(self) -> int:
        return len(self._cells)

    def runs(self) -> Iterator[slice]:
        return _blocks(len(self))

    def write(self, run: slice, splats: Splats) -> None:
        self._cells[run] = self._columns.cells(splats[run])[:, self._places]

    def read(self, run: slice) -> tuple[Cells, Rows]:
        cells = np.zeros((len(self._heirs[run]), self._columns.width), np.float32)
        cells[:, self._places] = self._cells[run]
        return cells, self._heirs[run]

    def first_non_finite(self) -> int | None:
        finite = np.isfinite(self._cells[:, :3]).all(axis=1)
        return None if finite.all() else int(finite.argmin())

    @np.errstate(all="ignore")
    def mass(self) -> float:
        masses = (geometry(self._cells[run], self._columns.linear)[3] for run in self.runs())
        return float(sum(each[np.isfinite(each)].sum() for each in masses))

    def edges(self) -> tuple[Rows, Rows]:
        centres = self._cells[:, :3]
        k = min(NEIGHBOURS, len(self) - 1)
        members = _thinned(centres, k + 1)
        tree = self._spatial.KDTree(centres[members])
        firsts, seconds = [], []
        for run in _blocks(len(self), 1 << 18):
            rows = np.arange(run.start, run.stop, dtype=np.uint32)[:, None]
            distances, found = tree.query(centres[run], k + 1, workers=-1)
            found = members[found]
            found = np.take_along_axis(found, np.lexsort((found, distances)), axis=1)
            # Among coincident centres a splat may miss its own list, which is then one too long.
            wanted = found > rows
            wanted[:, -1] &= (found == rows).any(axis=1)
            firsts.append(np.broadcast_to(rows, found.shape)[wanted])
            seconds.append(found[wanted])
        return np.concatenate(firsts), np.concatenate(seconds)

    def costs(self, i: Rows, j: Rows) -> NDArray[np.float32]:
        return edge_costs(self._cells, i, j, self._columns.linear)

    def pairs(self, i: Rows, j: Rows, cost: NDArray[np.float32], most: int) -> tuple[Rows, Rows]:
        order = np.argsort(cost, kind="stable")
        order = order[np.isfinite(cost[order])]
        flags = bytearray(len(self))
        taken = np.frombuffer(flags, bool)
        accepted = []
        for run in _blocks(len(order), 1024):
            # Most edges have lost an end before their block, and never reach the Python loop.
            a, b = i[order[run]], j[order[run]]
            free = ~(taken[a] | taken[b])
            for pair in zip(a[free].tolist(), b[free].tolist(), strict=True):
                if not (flags[pair[0]] or flags[pair[1]]):
                    flags[pair[0]] = flags[pair[1]] = True
                    accepted.append(pair)
            if len(accepted) >= most:
                break
        firsts, seconds = np.array(accepted[:most], np.uint32).reshape(-1, 2).T
        return firsts, seconds

    def merge(self, i: Rows, j: Rows) -> None:
        single = np.ones(len(self), bool)
        single[i] = single[j] = False
        cells, heirs = [self._cells[single]], [self._heirs[single]]
        for run in _blocks(len(i)):
            pair = self._cells[i[run]], self._cells[j[run]]
            merged, second_is_heavier = _merged(*pair, self._columns)
            cells.append(merged)
            heirs.append(self._heirs[np.where(second_is_heavier, j[run], i[run])])
        self._cells, self._heirs = np.concatenate(cells), np.concatenate(heirs)


def _blocks(count: int, size: int = BLOCK) -> Iterator[slice]:
    return (slice(first, min(first + size, count)) for first in range(0, count, size))


def _thinned(centres: Cells, most: int) -> NDArray[np.uint32]:
    """All rows but those after the first `most` at one centre.

    Those are nobody's neighbours, and a crowd of them takes SciPy's search quadratic time.
    """
    order = np.lexsort(centres.T)
    surplus = np.zeros(len(centres), bool)
    surplus[order[most:]] = (centres[order[most:]] == centres[order[:-most]]).all(axis=1)
    return np.flatnonzero(~surplus).astype(np.uint32)


@np.errstate(all="ignore")
def _merged(a: Cells, b: Cells, columns: Columns) -> tuple[Cells, NDArray[np.bool]]:
    """Pairs by moment matching, and whether `b` is the heavier of each."""
    centre_a, scales_a, axes_a, mass_a = geometry(a, columns.linear)
    centre_b, scales_b, axes_b, mass_b = geometry(b, columns.linear)
    total = (mass_a + 1e-30) + (mass_b + 1e-30)
    p, q = (mass_a + 1e-30) / total, (mass_b + 1e-30) / total
    spreads = covariance(axes_a, scales_a**2), covariance(axes_b, scales_b**2)
    variances, axes = _eigen(merged_covariance(p, q, *spreads, centre_a - centre_b))
    scales = np.sqrt(np.maximum(variances, 1e-18))
    if columns.flat:
        scales[2] = 1e-12
    opacity = total / np.maximum(area(scales), 1e-30)

    merged = p[:, None] * a + q[:, None] * b
    shape = np.log(scales), opacity if columns.linear else logit(opacity), _quaternions(axes)
    merged[:, 3 : len(GEOMETRY)] = np.vstack(shape).T
    heavier = (mass_b + 1e-12).astype(np.float32) > (mass_a + 1e-12).astype(np.float32)
    return merged.astype(np.float32), heavier


def _eigen(matrices: Doubles) -> tuple[Doubles, Doubles]:
    """Descending eigenvalues (3, n), and rotations (3, 3, n) with the eigenvectors as columns.

    Classical Jacobi, because the signs that it gives the vectors decide later rounds' costs.
    """
    m = np.ascontiguousarray(matrices.transpose(2, 0, 1))
    v = np.tile(np.eye(3), (len(m), 1, 1))
    for _ in range(24):
        sizes = np.abs(m[:, *_PLANES.T])
        live = np.flatnonzero(sizes.max(axis=1) >= 1e-12)
        if not len(live):
            break
        a, b = _PLANES[sizes[live].argmax(axis=1)].T
        tau = (m[live, b, b] - m[live, a, a]) / (2 * m[live, a, b])
        t = np.where(tau < 0, -1, 1) / (np.abs(tau) + np.sqrt(1 + tau * tau))
        c = 1 / np.sqrt(1 + t * t)
        turn, each = np.tile(np.eye(3), (len(live), 1, 1)), np.arange(len(live))
        turn[each, a, a], turn[each, a, b], turn[each, b, a], turn[each, b, b] = c, t * c, -t * c, c
        m[live] = turn.mT @ m[live] @ turn
        m[live, a, b] = m[live, b, a] = 0
        v[live] = v[live] @ turn
    values = np.diagonal(m, axis1=1, axis2=2)
    order = np.argsort(-values, axis=1, kind="stable")
    v = np.take_along_axis(v, order[:, None], axis=2)
    v[np.linalg.det(v) < 0, :, 2] *= -1
    return np.take_along_axis(values, order, axis=1).T, v.transpose(1, 2, 0)


def _quaternions(axes: Doubles) -> Doubles:
    """Unit (w, x, y, z) of rotation matrices."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = axes
    # This is 4 q q^T, so every row is a multiple of q. The longest has the least rounding.
    rows = np.array(
        [
            [1 + xx + yy + zz, zy - yz, xz - zx, yx - xy],
            [zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx],
            [xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy],
            [yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz],
        ]
    )
    longest = rows[np.diagonal(rows).argmax(axis=1), :, np.arange(len(xx))].T
    return np.asarray(longest / np.linalg.norm(longest, axis=0))
