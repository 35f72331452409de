"""Turns the logged arguments of texture calls into the texels that they touch.

The kernel logs coordinates as they were passed. Sizes, mip levels and samplers are known on the
host, so bounds and filtering are worked out here. A texel has a unit for each channel, and texels
are numbered by mip level, then layer or depth, row and column.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matrixlog.analysis.columns import Positions, stable_order
from matrixlog.model.accesses import AccessLog, AccessSite, Footprints, Triple, Words

SamplerOptions = Mapping[str, Any]
"""The arguments of wgpu's `create_sampler`. Those that are left out have its defaults."""
_Floats = NDArray[np.float64]
_Ints = NDArray[np.int64]

_SLACK = 1 / 256
"""In texels. GPUs keep 8 bits of a coordinate's fraction, so this near a border both count."""
_FACES = np.array([
    [[0, 0, -1], [0, -1, 0], [1, 0, 0]], [[0, 0, 1], [0, -1, 0], [-1, 0, 0]],
    [[1, 0, 0], [0, 0, 1], [0, 1, 0]], [[1, 0, 0], [0, 0, -1], [0, -1, 0]],
    [[1, 0, 0], [0, -1, 0], [0, 0, 1]], [[-1, 0, 0], [0, -1, 0], [0, 0, -1]],
])  # fmt: skip
"""For each face of a cube, the directions of its columns, of its rows and of its centre."""


@dataclass(frozen=True)
class TextureShape:
    """The texels that a view of a texture shows."""

    dimension: str
    size: Triple
    """Of the first mip level: width, height, and depth, layers or samples."""
    channels: int
    levels: int = 1
    reversed_colors: bool = False
    """Whether blue is stored first."""

    @cached_property
    def sizes(self) -> _Ints:
        """A row for each mip level."""
        shrinks = np.array([1, 1, self.dimension == "3d"])
        halvings = np.arange(self.levels)[:, None] * shrinks
        return np.asarray(np.maximum(np.array(self.size) >> halvings, 1))

    @cached_property
    def starts(self) -> _Ints:
        """The number of each level's first texel, and last the number of all texels."""
        return np.concatenate([[0], np.cumsum(self.sizes.prod(axis=1))])

    @property
    def axes(self) -> int:
        """How many coordinates name a texel within a level."""
        return {"1d": 1, "2d": 2 + (self.size[2] > 1)}.get(self.dimension, 3)

    def offset(self, x: _Ints, y: _Ints, z: _Ints, level: _Ints) -> _Ints:
        width, height = self.sizes[level, 0], self.sizes[level, 1]
        return np.asarray((self.starts[level] + (z * height + y) * width + x) * self.channels)

    def texel(self, offset: int) -> tuple[int, int, int, int]:
        """The inverse of `offset`."""
        level = int(np.searchsorted(self.starts, offset // self.channels, "right")) - 1
        z, y, x = np.unravel_index(
            offset // self.channels - self.starts[level], self.sizes[level, ::-1]
        )
        return int(x), int(y), int(z), level


def arguments_of(records: Words, site: AccessSite, rows: Positions) -> dict[str, _Ints]:
    """The logged arguments of the calls at `rows` by name, as signed words. Others are 0."""
    found = dict.fromkeys(("x", "y", "z", "layer", "level", "extra"), np.zeros(len(rows), np.int64))
    for n, name in enumerate(site.arguments):
        found[name] = records[rows + n // 2, 2 + n % 2].view(np.int32).astype(np.int64)
    return found


def with_texels(
    log: AccessLog, shapes: Mapping[str, TextureShape], samplers: Sequence[SamplerOptions]
) -> AccessLog:
    """The log with an offset for each texture call in place of its coordinates.

    A call that misses its texture moves to the next site, the stray one, and keeps its coordinates.
    This changes the records of `log` in place.
    """
    records, sites = log.records, list(log.sites)
    counts, offsets, entries = [np.zeros(1, np.intp)], [np.zeros(0, np.intp)], 0
    for number, site in enumerate(log.sites):
        if not site.arguments or site.stray:
            continue
        shape = shapes[site.variable]
        units = (2 - unit if shape.reversed_colors and unit < 3 else unit for unit in site.units)
        kept = tuple(sorted(unit for unit in units if unit < shape.channels))
        sites[number] = replace(site, units=kept or (0,))
        if not len(rows := np.flatnonzero(log.site == number)):
            continue
        given = arguments_of(records, site, rows)
        if site.sampled:
            row, texels = _sample(site.operation, given, shape, samplers)
            counts.append(np.bincount(row, minlength=len(rows)))
            offsets.append(texels[stable_order(row)])
            records[rows, 2] = entries + np.arange(len(rows))
            entries += len(rows)
            continue
        x, y, z = given["x"], given["y"], given["z"] + given["layer"]
        level = given["level"].clip(0, shape.levels - 1)
        at = np.stack([x, y, z], axis=-1)
        inside = (level == given["level"]) & ((at >= 0) & (at < shape.sizes[level])).all(axis=-1)
        records[rows[inside], 2] = shape.offset(x, y, z, level)[inside]
        records[rows[~inside], 1] += 1
    footprints = Footprints(np.cumsum(np.concatenate(counts)), np.concatenate(offsets))
    return replace(log, sites=tuple(sites), footprints=footprints)


def _floats(words: _Ints) -> _Floats:
    with np.errstate(invalid="ignore"):
        values = words.astype(np.int32).view(np.float32).astype(np.float64)
    return np.asarray(np.nan_to_num(values).clip(-(2**24), 2**24))  # Beyond, f32 has no fraction.


def _sample(
    operation: str, given: Mapping[str, _Ints], shape: TextureShape, samplers: Sequence[Any]
) -> tuple[Positions, _Ints]:
    """The texels that each sample can touch, as two columns: the sample, and the offset.

    `extra` holds the sampler's number in its high half, and 4 bits for each axis of the offset.
    """
    rows, offsets = [], []
    gathers = operation.startswith("textureGather")
    for number in np.unique(given["extra"] >> 16).tolist():
        options = dict(samplers[number])
        if operation == "textureSampleBaseClampToEdge":
            options |= dict.fromkeys(("address_mode_u", "address_mode_v"), "clamp-to-edge")
        lowest, highest = options.get("lod_min_clamp", 0), options.get("lod_max_clamp", 32)
        detail = _floats(given["level"]).clip(*((0, 0) if gathers else (lowest, highest)))
        shrunk, grown = (options.get(f"{way}_filter") == "linear" for way in ("min", "mag"))
        wide = np.where(detail > 0, shrunk, grown) | gathers
        reach = 1 if options.get("mipmap_filter") == "linear" else 0.5 + _SLACK
        for level in range(shape.levels):
            near = abs(detail.clip(0, shape.levels - 1) - level) < reach
            if operation == "textureSampleGrad":  # The driver picks the level and so the filter.
                near, wide = np.ones_like(near), np.full_like(wide, shrunk or grown)
            these = np.flatnonzero(near & (given["extra"] >> 16 == number))
            part = {name: column[these] for name, column in given.items()}
            for row, texels in _taps(part, shape, level, options, wide[these], gathers):
                rows.append(these[row])
                offsets.append(texels)
    return np.concatenate(rows), np.concatenate(offsets)


def _taps(
    given: Mapping[str, _Ints],
    shape: TextureShape,
    level: int,
    options: SamplerOptions,
    wide: NDArray[np.bool_],
    gathers: bool,
) -> list[tuple[Positions, _Ints]]:
    """As `_sample` in one mip level, in parts. A `wide` sample blends or gathers its neighbours."""
    size, cube = shape.sizes[level], shape.dimension.startswith("cube")
    point = np.stack([_floats(given[name]) for name in "xyz"], axis=-1)
    layer = given["layer"].clip(0, size[2] // (6 if cube else 1) - 1)
    if cube:
        face, point = _on_cube(point)
    axes = range({"1d": 1, "3d": 3}.get(shape.dimension, 2))
    lows, spans = [], []
    for axis in axes:
        at = point[:, axis] * size[axis] + ((given["extra"] >> 4 * axis) + 8 & 15) - 8
        # A blend at the very centre of a texel gives its neighbour no weight.
        slack = np.where(wide & ~np.bool_(gathers), 0, _SLACK)
        low = np.floor(at - 0.5 * wide - slack)
        high = np.where(slack, np.floor(at + 0.5 * wide + slack), np.ceil(at - 0.5))
        lows.append(low.astype(np.int64))
        spans.append(high - low)
    parts = []
    for steps in product(*(range(int(span.max(initial=0)) + 1) for span in spans)):
        row = np.flatnonzero(np.all([spans[axis] >= steps[axis] for axis in axes], axis=0))
        cell = [lows[axis][row] + steps[axis] for axis in axes]
        if cube:  # Past the edge of a face lies another face.
            flat = [(each + 0.5) / size[0] * 2 - 1 for each in cell]
            local = np.stack([*flat, np.ones(len(row))], axis=-1)
            side, moved = _on_cube(np.einsum("ni,nij->nj", local, _FACES[face[row]]))
            x, y = (moved * size[0]).astype(np.int64).clip(0, size[0] - 1).T
            z = 6 * layer[row] + side
        else:
            modes = (options.get(f"address_mode_{name}") for name in "uvw")
            cell = list(map(_wrapped, cell, size.tolist(), modes))
            cell += [np.zeros_like(cell[0]), layer[row]][len(cell) - 1 :]
            x, y, z = cell
        parts.append((row, shape.offset(x, y, z, np.full(len(row), level))))
    return parts


def _wrapped(index: _Ints, length: int, mode: str | None) -> _Ints:
    """The texel that an address mode gives for `index`."""
    if mode == "repeat":
        return index % length
    if mode == "mirror-repeat":
        return np.asarray(np.minimum(index % (2 * length), (-1 - index) % (2 * length)))
    return index.clip(0, length - 1)


def _on_cube(direction: _Floats) -> tuple[_Ints, _Floats]:
    """The face that each direction points at, and the place on it, from 0 to 1 along both axes."""
    face = (direction @ _FACES[:, 2].T).argmax(axis=-1)
    local = np.einsum("nij,nj->ni", _FACES[face], direction)
    return face, (local[:, :2] / np.maximum(local[:, 2:], np.finfo(np.float32).tiny) + 1) / 2
