"""Decimating an array or a file, round by round, on either device."""

import math
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gpu_ports.common.errors import InputError
from gpu_ports.common.files import whole_file
from gpu_ports.decimate.cpu import CpuScene
from gpu_ports.decimate.gpu import GpuScene
from gpu_ports.decimate.ply import PlyFile, StrPath, write_parts
from gpu_ports.edge_cost.columns import Columns
from gpu_ports.edge_cost.reference import CENTRE, Splats
from matrixlog import MatrixlogError

Progress = Callable[[str, float], None]
"""Is told what is being done, and what fraction of all the work lies behind."""

_LEAST_YIELD = 0.05
_LOADED, _MERGED = 0.25, 0.8  # Marks on the progress bar.
_KEEP = re.compile(
    r"\s*(?:(?P<count>\d{1,18}|\d{1,3}(?:[,_]\d{3}){1,5})|(?P<percent>\d{1,9}\.?\d{0,30}|\.\d{1,30})\s*%)\s*",
    re.ASCII,
)


class StalledError(MatrixlogError):
    """Too few splats can be paired for the rounds to reach the target."""


class Scene(Protocol):
    """Splats on one device, and the steps of a round. Edges and pairs stay in its own arrays."""

    def __len__(self) -> int: ...
    def runs(self) -> Iterator[slice]: ...
    def write(self, run: slice, splats: Splats) -> None: ...
    def read(self, run: slice) -> tuple[NDArray[np.float32], NDArray[Any]]:
        """Cells, and for each row that of the input from which its other columns come."""

    def first_non_finite(self) -> int | None: ...
    def mass(self) -> float: ...
    def edges(self) -> tuple[Any, Any]: ...
    def costs(self, i: Any, j: Any) -> Any: ...
    def pairs(self, i: Any, j: Any, cost: Any, most: int) -> tuple[Any, Any]: ...
    def merge(self, i: Any, j: Any) -> None: ...


_SCENES: dict[str, Callable[[Columns, int], Scene]] = {"gpu": GpuScene, "cpu": CpuScene}


@dataclass(frozen=True)
class Summary:
    """What `decimate_file` did."""

    before: int
    after: int
    pairs: tuple[int, ...]
    """How many were merged in each round."""
    mass_change: float
    """Of the sum of opacity times area, as a fraction: -0.02 is a loss of 2%."""
    seconds: float
    dropped_elements: tuple[str, ...]
    """The input's elements other than `vertex`, which are not written."""


def decimate(
    splats: Splats, keep: int | str, *, device: str = "gpu", progress: Progress | None = None
) -> Splats:
    """Merges neighbouring splats until `keep` are left: a count, or a share such as "50%".

    `splats` is a structured array of PLY columns, and the result a new one of the same type.
    `device` is "gpu", or "cpu" for NumPy and SciPy. Raises InputError for a missing column or a
    centre that is not finite, and StalledError if the splats cannot be paired.
    """
    splats = np.asarray(splats)
    job = _Job(splats, "splats", keep, device, progress)
    job.reduce()
    result, done = np.empty(job.target, splats.dtype), 0
    for part in job.parts():
        result[done : done + len(part)] = part
        done += len(part)
    return result


def decimate_file(
    source: StrPath,
    target: StrPath,
    keep: int | str,
    *,
    device: str = "gpu",
    progress: Progress | None = None,
) -> Summary:
    """`decimate` from one PLY file to another, which appears whole or not at all.

    The output is binary little-endian, with the columns, types and comments of the input.
    """
    start = time.perf_counter()
    with whole_file(target) as draft:
        ply = PlyFile(source)
        job = _Job(ply.rows, ply.name, keep, device, progress, ply.release)
        job.reduce()
        try:
            write_parts(draft, ply.rows.dtype, job.target, job.parts(), ply.comments)
        except OSError as error:
            raise InputError(f"cannot write {target}: {error.strerror}") from None
        figures = len(ply.rows), job.target, tuple(job.pairs), job.mass_change
        dropped = ply.other_elements
        del ply, job  # Windows cannot replace a file that is mapped, as when both paths are one.
    return Summary(*figures, time.perf_counter() - start, dropped)


def target_count(keep: int | str, count: int) -> int:
    """How many of `count` splats `keep` leaves. Half a splat rounds up."""
    plain = isinstance(keep, int | np.integer | str)
    if not (found := plain and _KEEP.fullmatch(str(keep))):
        raise InputError(
            f"keep must be a count such as 100000 or a share such as 50%, not {keep!r}"
        )
    if found["count"]:
        return min(count, int(found["count"].replace(",", "")))
    return min(count, math.floor(count * Fraction(found["percent"]) / 100 + Fraction(1, 2)))


class _Job:
    """One decimation. Making it checks the arguments, and opens no device."""

    def __init__(
        self,
        splats: Splats,
        name: str,
        keep: int | str,
        device: str,
        progress: Progress | None,
        release: Callable[[], None] = lambda: None,
    ) -> None:
        if device not in _SCENES:
            raise InputError(f"device must be 'gpu' or 'cpu', not {device!r}")
        self._splats, self._name, self._device, self._release = splats, name, device, release
        self._columns = Columns(splats, name)
        self._show = progress or (lambda doing, done: None)
        self._scene: Scene | None = None
        self._inherited = splats
        self.target = target_count(keep, len(splats))
        self.pairs: list[int] = []
        self.mass_change = 0.0 if self.target == len(splats) else -1.0

    def reduce(self) -> None:
        if not 0 < self.target < len(self._splats):
            return
        self._scene = scene = self._load()
        before = scene.mass()
        while len(scene) > self.target:
            self._round(scene)
        self.mass_change = scene.mass() / before - 1 if before else 0.0

    def parts(self) -> Iterator[Splats]:
        """The result, some rows at a time."""
        if self._scene is None:
            yield self._splats[: self.target]
            return
        for run in self._scene.runs():
            self._show("writing", _MERGED + (1 - _MERGED) * run.start / self.target)
            cells, heirs = self._scene.read(run)
            yield self._columns.rows(cells, self._inherited, heirs)

    def _load(self) -> Scene:
        count = len(self._splats)
        self._show("reading", 0.0)
        scene = _SCENES[self._device](self._columns, count)
        # Looking the other columns up at the end would bring a whole mapped file back into memory.
        others = self._columns.others if self._columns.direct else ()
        kept = np.empty(count, [(name, self._splats.dtype[name]) for name in others])
        self._inherited = kept if others else self._splats
        for run in scene.runs():
            scene.write(run, self._splats)
            for name in others:
                kept[name][run] = self._splats[name][run]
            self._release()
            self._show("reading", _LOADED * run.stop / count)
        if (row := scene.first_non_finite()) is not None:
            centre = ", ".join(str(self._splats[name][row]) for name in CENTRE)
            raise InputError(f"row {row} of {self._name} has no finite float32 centre: ({centre})")
        return scene

    def _round(self, scene: Scene) -> None:
        count, number = len(scene), len(self.pairs) + 1
        wanted = count - self.target

        def show(doing: str, part: float) -> None:
            merged = sum(self.pairs) + part * min(wanted, count / 2)
            done = merged / (len(self._splats) - self.target)
            self._show(
                f"round {number}, {count:,} splats: {doing}", _LOADED + (_MERGED - _LOADED) * done
            )

        show("neighbours", 0.0)
        edges = scene.edges()
        show("costs", 0.3)
        cost = scene.costs(*edges)
        show("pairs", 0.6)
        i, j = scene.pairs(*edges, cost, wanted)
        del edges, cost
        if len(i) < wanted and len(i) < _LEAST_YIELD * count:
            raise StalledError(
                f"the matching stalled in round {number}: {count:,} splats gave {len(i):,} pairs, "
                f"under {_LEAST_YIELD:.0%} of them, with the target at {self.target:,}. That "
                "happens when most splats share a few centres, or hold NaN or infinite values"
            )
        show("merging", 0.8)
        scene.merge(i, j)
        self.pairs.append(len(i))
