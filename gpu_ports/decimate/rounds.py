"""Decimating an array or a file, round by round, on either device."""

import os
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gpu_ports.common.errors import InputError
from gpu_ports.common.files import whole_file
from gpu_ports.decimate.cpu import CpuScene
from gpu_ports.decimate.files import open_splats, refuse_other_format
from gpu_ports.decimate.gpu import GpuScene
from gpu_ports.decimate.levels import level_path, split_levels, target_count
from gpu_ports.decimate.ply import StrPath, write_parts
from gpu_ports.edge_cost.columns import Columns
from gpu_ports.edge_cost.reference import CENTRE, Splats
from matrixlog import MatrixlogError

Progress = Callable[[str, float], None]
"""Is told what is being done, and what fraction of all the work lies behind."""

_LEAST_YIELD = 0.05
_LOADED, _MERGED = 0.25, 0.8  # Marks on the progress bar.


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
    left_out: int = 0
    """How many of `before` had no finite centre."""
    files: tuple[tuple[Path, int], ...] = ()
    """Each file that was written, with its count of splats. `after` is the last one's."""


def decimate(
    splats: Splats, keep: int | str, *, device: str = "gpu", progress: Progress | None = None
) -> Splats:
    """Merges neighbouring splats until `keep` are left: a count, or a share such as "50%".

    `splats` is a structured array of PLY columns, and the result a new one of the same type.
    `device` is "gpu", or "cpu" for NumPy and SciPy. Splats whose centre is not finite are left out
    first, with a warning. Raises InputError for a missing column, and StalledError if the splats
    cannot be paired.
    """
    splats = np.asarray(splats)
    job = _Job(splats, "splats", [keep], device, progress)
    job.load()
    if job.left_out:
        warnings.warn(left_out_note(job.left_out), stacklevel=2)
    (count,) = job.targets
    job.reduce(count)
    result, done = np.empty(count, splats.dtype), 0
    for part in job.parts(count):
        result[done : done + len(part)] = part
        done += len(part)
    return result


def left_out_note(count: int) -> str:
    return f"left out {count:,} splat{'s' * (count > 1)} whose centre is not finite"


def decimate_file(
    source: StrPath,
    target: StrPath,
    keep: int | str,
    *,
    device: str = "gpu",
    progress: Progress | None = None,
) -> Summary:
    """`decimate` from a file that `read_splats` reads to a plain PLY file.

    The output is binary little-endian, with the columns, types and comments of the input. `keep`
    may list detail levels, as in "50%,25%": each is made from the one before, and for "out.ply"
    they go to "out_50pct.ply" and "out_25pct.ply". The files appear whole or not at all.
    """
    start, levels = time.perf_counter(), split_levels(keep)
    refuse_other_format(target)
    paths = [level_path(Path(target), each) for each in levels] if levels[1:] else [Path(target)]
    with ExitStack() as stack:
        partials = [stack.enter_context(whole_file(path)) for path in paths]
        file = open_splats(source)
        job = _Job(file.rows, os.fspath(source), levels, device, progress, file.release)
        job.load()
        for path, partial, count in zip(paths, partials, job.targets, strict=True):
            job.reduce(count)
            try:
                write_parts(partial, file.rows.dtype, count, job.parts(count), file.comments)
            except OSError as error:
                raise InputError(f"cannot write {path}: {error.strerror}") from None
        figures = len(file.rows), job.targets[-1], tuple(job.pairs), job.mass_change
        rest = file.other_elements, job.left_out, tuple(zip(paths, job.targets, strict=True))
        del file, job  # Windows cannot replace a file that is mapped, as when both paths are one.
    return Summary(*figures, time.perf_counter() - start, *rest)


class _Job:
    """One decimation: `load`, and then `reduce` and `parts` for each of `targets` in turn.

    Making it checks the arguments, and opens no device.
    """

    def __init__(
        self,
        splats: Splats,
        name: str,
        levels: list[int | str],
        device: str,
        progress: Progress | None,
        release: Callable[[], None] = lambda: None,
    ) -> None:
        if device not in _SCENES:
            raise InputError(f"device must be 'gpu' or 'cpu', not {device!r}")
        self._splats, self._name, self._device, self._release = splats, name, device, release
        self._columns = Columns(splats, name)
        self._show = progress or (lambda doing, done: None)
        self._levels = levels
        self._scene: Scene | None = None
        self._inherited = splats
        self._first_mass = 0.0
        self._done = _LOADED
        self.targets = [target_count(level, len(splats)) for level in levels]
        self.left_out = 0
        self.pairs: list[int] = []
        self.mass_change = 0.0

    def load(self) -> None:
        """Put the splats with a finite centre on the device, if any are to be merged."""
        # The device finds a bad centre for free, so a clean file is read only once.
        self._scene = self._loaded()
        if self._scene is None or self._scene.first_non_finite() is not None:
            self._scene = None
            self._leave_out_non_finite()
            self._scene = self._loaded()
        if self._scene is not None:
            if (row := self._scene.first_non_finite()) is not None:
                centre = ", ".join(str(self._splats[name][row]) for name in CENTRE)
                raise InputError(f"the centre ({centre}) of {self._name} is too far from the rest")
            self._first_mass = self._scene.mass()

    def reduce(self, target: int) -> None:
        if target == len(self._splats):
            return
        if not target or self._scene is None:
            self.mass_change = -1.0
            return
        while len(self._scene) > target:
            self._round(self._scene, target)
        self.mass_change = self._scene.mass() / self._first_mass - 1 if self._first_mass else 0.0

    def parts(self, target: int) -> Iterator[Splats]:
        """The result of `reduce(target)`, some rows at a time."""
        if self._scene is None or target in (0, len(self._splats)):
            yield self._splats[:target]
            return
        for run in self._scene.runs():
            last = _MERGED + (1 - _MERGED) * run.start / target
            self._show("writing", last if target == self.targets[-1] else self._done)
            cells, heirs = self._scene.read(run)
            yield self._columns.rows(cells, self._inherited, heirs)

    def _leave_out_non_finite(self) -> None:
        sizes = (np.abs(self._splats[name]) for name in CENTRE)
        finite = np.logical_and.reduce([each <= np.finfo(np.float32).max for each in sizes])
        self.left_out = int((~finite).sum())
        if self.left_out:
            self._splats = self._splats[finite]
            self._release()
            self.targets = [target_count(level, len(self._splats)) for level in self._levels]

    def _loaded(self) -> Scene | None:
        count = len(self._splats)
        if not any(0 < target < count for target in self.targets):
            return None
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
        return scene

    def _round(self, scene: Scene, target: int) -> None:
        count, number = len(scene), len(self.pairs) + 1
        wanted = count - target

        def show(doing: str, part: float) -> None:
            merged = sum(self.pairs) + part * min(wanted, count / 2)
            done = merged / (len(self._splats) - self.targets[-1])
            self._done = _LOADED + (_MERGED - _LOADED) * done
            self._show(f"round {number}, {count:,} splats: {doing}", self._done)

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
                f"under {_LEAST_YIELD:.0%} of them, with the target at {target:,}. That "
                "happens when most splats share a few centres, or hold NaN or infinite values"
            )
        show("merging", 0.8)
        scene.merge(i, j)
        self.pairs.append(len(i))
