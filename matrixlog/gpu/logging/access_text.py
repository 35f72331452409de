"""Describes the invocations, cells and values of an access log in the words of its WGSL."""

from collections.abc import Mapping
from itertools import islice

import numpy as np

from matrixlog.analysis.accesses.texels import arguments_of
from matrixlog.analysis.accesses.touched import cells_of
from matrixlog.analysis.columns import Positions, distinct
from matrixlog.gpu.logging.bound import Bound, BoundTexture
from matrixlog.model.accesses import AccessLog, Act, Triple
from matrixlog.model.recording import Cell
from matrixlog.wgsl import types as t

VERBS = {
    Act.READ: "reads",
    Act.WRITE: "writes",
    Act.ATOMIC_READ: "atomically loads",
    Act.ATOMIC_WRITE: "atomically stores",
    Act.UPDATE: "atomically updates",
    Act.RESULT: "gets back",
}


def _coordinates(index: int, size: Triple) -> str:
    """The place of the linear `index` in a grid of `size`, without the axes that are unused."""
    axes = max((axis + 1 for axis in range(3) if size[axis] > 1), default=1)
    coordinates = (index % size[0], index // size[0] % size[1], index // (size[0] * size[1]))
    return str(index if axes == 1 else coordinates[:axes])


def sentence(text: str) -> str:
    return text[0].upper() + text[1:]


def signed(word: int) -> int:
    """An index as its author most likely thinks of it: `0u - 1u` is -1."""
    return word - (1 << 32) if word >> 31 else word


class LogDescriber:
    """Turns the numbers in a log into text for messages.

    `bound` has the dispatch's bindings, and `shared` the types of its workgroup variables.
    """

    def __init__(self, log: AccessLog, bound: Mapping[str, Bound], shared: Mapping[str, t.Type]):
        self.log = log
        self.bound = bound
        self.types = {**shared, **{name: each.type for name, each in bound.items()}}

    def lines(self, records: list[int] | Positions) -> tuple[int, ...]:
        """The distinct WGSL lines at which `records` were made, in order."""
        sites = distinct(self.log.site[records])
        return tuple(sorted({self.log.sites[site].line for site in sites}))

    def witness(self, records: Positions) -> int:
        """The record to show as the example: the first that the lowest invocation made."""
        return int(records[self.log.invocation[records].argmin()])

    def workgroup(self, invocation: int) -> str:
        """The workgroup of an invocation, as in `workgroup (1, 0)`."""
        return f"workgroup {_coordinates(invocation // self.log.lanes, self.log.workgroups)}"

    def invocation(self, invocation: int) -> str:
        """An invocation by its local id, as in `invocation 3 of workgroup 1`."""
        local = _coordinates(invocation % self.log.lanes, self.log.workgroup_size)
        return f"invocation {local} of {self.workgroup(invocation)}"

    def author(self, record: int) -> str:
        """The invocation that made `record`."""
        return self.invocation(int(self.log.invocation[record]))

    def value(self, record: int) -> str:
        """The number read or written, or "" where it was not logged."""
        number = self.log.site_of(record).number
        return str(np.array(self.log.value[record]).view(number)[()]) if number else ""

    def _path(self, variable: str, offset: int) -> list[tuple[int | str, t.Type]]:
        """The indices and fields that lead to `offset`, each with the type that it reaches."""
        return list(t.descend(self.types[variable], offset * self.log.regions[variable].unit))

    def place(self, variable: str, offset: int, units: int = 1) -> tuple[str, Cell]:
        """The WGSL name, such as `bodies[3].mass`, and the host's cell for `units` at `offset`."""
        if isinstance(texture := self.bound.get(variable), BoundTexture):
            return _texel(texture, *texture.shape.texel(offset))
        unit, path = self.log.regions[variable].unit, []
        kind = self.types[variable]
        for step, inner in self._path(variable, offset):
            if isinstance(kind, t.Vector) and kind.size <= units * unit:
                break
            path.append(step)
            kind = inner
        bound = self.bound.get(variable)
        return self._described(variable, path, bound.cell(offset * unit) if bound else None)

    def stray(self, record: int) -> tuple[str, Cell, int]:
        """The name and cell that an index out of bounds asked for, and the array's length."""
        site, index = self.log.site_of(record), signed(int(self.log.value[record]))
        assert site.stray is not None
        if isinstance(texture := self.bound.get(site.variable), BoundTexture):
            given = arguments_of(self.log.records, site, np.array([record]))
            x, y, z, layer, level = (int(given[n][0]) for n in ("x", "y", "z", "layer", "level"))
            return *_texel(texture, x, y, z + layer, level), 0
        if site.stray.act is None:
            return f"index {index}", (index,), site.stray.length or 0
        kind, path = self.types[site.variable], []
        for step, inner in islice(
            self._path(site.variable, int(self.log.offset[record])), site.stray.depth
        ):
            path.append(step)
            kind = inner
        assert isinstance(kind, t.Indexable)
        bound = self.bound.get(site.variable)
        cell = bound.cell(index * kind.stride) if bound and bound.plain and not path else None
        return *self._described(site.variable, [*path, index], cell), kind.count or 0

    def _described(
        self, variable: str, path: list[int | str], cell: Cell | None
    ) -> tuple[str, Cell]:
        """A path as text, with the host's cell added where its indices differ; and that cell."""
        text = variable + "".join(f".{s}" if isinstance(s, str) else f"[{s}]" for s in path)
        indices = tuple(step for step in path if isinstance(step, int))
        if cell is None or cell == indices or len(cell) < 2:
            return text, indices if cell is None else cell
        return f"{text}, cell {cell}", cell

    def event(self, record: int) -> str:
        """One record, as a line of its invocation's history."""
        site = self.log.site_of(record)
        if site.stray:
            what = f"OUT OF BOUNDS: {self.stray(record)[0]} in {site.text}"
        elif site.sampled:
            offsets = cells_of(self.log, np.array([record]), atoms=True)[1]
            texels = (self.place(site.variable, each)[0] for each in distinct(offsets).tolist())
            what = f"samples {', '.join(texels)}"
        elif site.act in VERBS:
            offset = int(self.log.offset[record])
            what = f"{VERBS[site.act]} {self.place(site.variable, offset, len(site.units))[0]}"
            if value := self.value(record):
                what += f" {'with' if site.act == Act.UPDATE else '='} {value}"
        else:
            what = site.text
        return f"line {site.line:>4}  {what}"


def _texel(texture: BoundTexture, x: int, y: int, z: int, level: int) -> tuple[str, Cell]:
    """A texel's name, with x first as in WGSL, and its cell, with x last as on the host."""
    at = (x, y, z)[: max(texture.shape.axes, 3 * bool(z))]
    mip = f" of mip level {level}" if level else ""
    return f"texel ({', '.join(map(str, at))}){mip} of `{texture.variable.name}`", at[::-1]
