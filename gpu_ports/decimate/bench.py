"""`gpu-ports decimate --keep 50%`, from the start of its process to the end.

The scene is a tile, repeated over a grid and jittered. The variable GPU_PORTS_SCENE names a PLY
file to take as the tile; without it the tile is random.
"""

import importlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from gpu_ports.bench import Benchmark, Contender, Run
from gpu_ports.decimate import decimate
from gpu_ports.decimate.ply import read_ply, write_parts
from gpu_ports.edge_cost.columns import Columns
from gpu_ports.edge_cost.cpu import Cells
from gpu_ports.edge_cost.reference import COLOUR, GEOMETRY, Splats, random_splats
from matrixlog import MatrixlogError

SCENE_VARIABLE = "GPU_PORTS_SCENE"
_COLOURS = COLOUR[:48]  # Degree 3.
_DTYPE = np.dtype([(name, np.float32) for name in GEOMETRY + _COLOURS])
# A child's peak memory starts at its parent's, so a small process stands between.
_MEASURED = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


def _tile(rng: np.random.Generator) -> Splats:
    """Of degree 3. Coefficients that the file lacks repeat the ones that it has."""
    if not (path := os.environ.get(SCENE_VARIABLE)):
        return random_splats(rng, 30_000, degree=3)
    splats = read_ply(path)
    colours = Columns(splats, path).colours[: len(_COLOURS)]
    tile = np.zeros(len(splats), _DTYPE)
    for name in GEOMETRY + colours:
        tile[name] = splats[name]
    for name, repeated in zip(_COLOURS[len(colours) :], colours[3:] * 5, strict=False):
        tile[name] = splats[repeated]
    return tile


def _tiled(rng: np.random.Generator, tile: Splats, count: int) -> Iterator[Splats]:
    """`count` splats, a tile at a time. The tiles do not touch."""
    plain = _cells(tile)
    side = int(np.ceil((count / len(tile)) ** (1 / 3))) + 1
    pitch = 1.5 * np.ptp(plain[:, :3], axis=0)
    # Centres move by up to a quarter of the splat's mean scale, and scales by up to 5%.
    reach = np.full((len(tile), 6), 0.1, np.float32)
    reach[:, :3] = np.exp(plain[:, 3:6].mean(axis=1, keepdims=True)) / 2
    for number, first in enumerate(range(0, count, len(tile))):
        change = (rng.random(reach.shape, np.float32) - 0.5) * reach
        change[:, :3] += pitch * np.array(np.unravel_index(number, (side,) * 3), np.float32)
        cells = plain.copy()
        cells[:, :6] += change
        yield cells.view(_DTYPE)[: count - first, 0]


def _cells(splats: Splats) -> Cells:
    return splats.view(np.float32).reshape(len(splats), -1)


class _Problem:
    """Its files go when it does."""

    def __init__(self, rng: np.random.Generator, size: int) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="gpu-ports-")
        self.source, self.size = Path(self._folder.name, "scene.ply"), size
        tile = _tile(rng)
        write_parts(self.source, _DTYPE, size, _tiled(rng, tile, size))
        first = max(0, size // len(tile) - 1) * len(tile)
        last_whole_tile = read_ply(self.source)[first : first + len(tile)]
        self.expected = _cells(decimate(last_whole_tile, "50%", device="cpu"))


def _is_right(problem: _Problem, target: Path) -> bool:
    """Whether half are left, among them most of what the CPU makes of one tile alone.

    Not all can be: the last round takes the cheapest pairs of the whole scene, not of the tile.
    """
    splats, expected = read_ply(target), problem.expected
    if (len(splats), splats.dtype) != ((problem.size + 1) // 2, _DTYPE):
        return False
    cells = _cells(splats)
    for axis in range(3):
        low, high = expected[:, axis].min(), expected[:, axis].max()
        cells = cells[(low <= cells[:, axis]) & (cells[:, axis] <= high)]
    if not len(cells):
        return False
    _, nearest = (
        importlib.import_module("scipy.spatial").KDTree(cells[:, :3]).query(expected[:, :3])
    )
    return bool(np.mean(np.abs(cells[nearest] - expected).max(axis=1) < 0.01) >= 0.9)


def _command(device: str, problem: _Problem) -> Run:
    peaks: list[int] = []

    def run() -> Path:
        # A new name each time: deleting gigabytes is no part of the work.
        target = problem.source.with_name(f"{device}-{len(peaks)}.ply")
        words = ["decimate", str(problem.source), str(target), "--keep=50%", f"--device={device}"]
        measured = [sys.executable, "-c", _MEASURED, sys.executable, "-m", "gpu_ports", *words]
        done = subprocess.run(measured, capture_output=True, text=True, check=False)
        if done.returncode:
            raise MatrixlogError(done.stderr.strip().rpartition("\n")[2])
        peaks.append(int(done.stdout) * (1 if sys.platform == "darwin" else 1024))
        return target

    return Run(host=run, notes=lambda: {"peak host GB": round(max(peaks) / 1e9, 2)})


BENCHMARKS = [
    Benchmark(
        name="decimate",
        description="the command, file to file: splats of degree 3 to 50%",
        unit="splats",
        sizes=(250_000, 2_000_000, 17_900_000),
        quick_sizes=(2_000, 50_000),
        make=_Problem,
        check=_is_right,
        contenders=[
            Contender("--device gpu", partial(_command, "gpu")),
            Contender("--device cpu", partial(_command, "cpu"), max_size=250_000),
        ],
        baselines=("--device cpu",),
        needs=("resource", "scipy"),
    )
]
