"""`gpu-ports decimate --keep 50%`, from the start of its process to the end.

The scene is a tile, repeated over a grid and jittered. The variable GPU_PORTS_SCENE names a PLY
file to take as the tile; without it the tile is random.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from gpu_ports.bench import Benchmark, Contender, Run
from gpu_ports.decimate.ply import read_ply, write_parts
from gpu_ports.edge_cost.columns import Columns
from gpu_ports.edge_cost.cpu import geometry
from gpu_ports.edge_cost.reference import COLOUR, GEOMETRY, Splats, random_splats
from matrixlog import MatrixlogError

SCENE_VARIABLE = "GPU_PORTS_SCENE"
_DTYPE = np.dtype([(name, np.float32) for name in GEOMETRY + COLOUR])
_CHECKED = 20_000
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
    colours = Columns(splats, path).colours
    tile = np.zeros(len(splats), _DTYPE)
    for name in GEOMETRY + colours:
        tile[name] = splats[name]
    for name, repeated in zip(COLOUR[len(colours) :], colours[3:] * 5, strict=False):
        tile[name] = splats[repeated]
    return tile


def tiled(rng: np.random.Generator, count: int) -> Iterator[Splats]:
    """`count` splats, a tile at a time."""
    tile = _tile(rng).view(np.float32).reshape(-1, len(GEOMETRY + COLOUR))
    side = int(np.ceil((count / len(tile)) ** (1 / 3))) + 1
    pitch = np.ptp(tile[:, :3], axis=0)
    # Centres move by up to a quarter of the splat's mean scale, and scales by up to 5%.
    reach = np.hstack(
        [np.exp(tile[:, 3:6].mean(1, keepdims=True)) / 2, np.full((len(tile), 1), 0.1)]
    )
    reach = reach.repeat(3, axis=1).astype(np.float32)
    for number, first in enumerate(range(0, count, len(tile))):
        change = (rng.random(reach.shape, np.float32) - 0.5) * reach
        change[:, :3] += pitch * np.array(np.unravel_index(number, (side,) * 3), np.float32)
        cells = tile.copy()
        cells[:, :6] += change
        yield cells.view(_DTYPE)[: count - first, 0]


class _Problem:
    """Its files go when it does."""

    def __init__(self, rng: np.random.Generator, size: int) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="gpu-ports-")
        self.source = Path(self._folder.name, "scene.ply")
        write_parts(self.source, _DTYPE, size, tiled(rng, size))


def _moments(splats: Splats) -> np.ndarray:
    """Estimates of the total mass and of the spread of centres, from a sample."""
    rows = np.random.default_rng(0).permutation(len(splats))[:_CHECKED]
    centres, _, _, masses = geometry(splats[rows].view(np.float32).reshape(len(rows), -1))
    return np.array([masses.mean() * len(splats), *centres.std(axis=1)])


def _is_right(problem: _Problem, target: Path) -> bool:
    """Whether half are left, and have much the same mass and extent."""
    before, after = read_ply(problem.source), read_ply(target)
    if (len(after), after.dtype) != ((len(before) + 1) // 2, before.dtype):
        return False
    return np.allclose(_moments(after), _moments(before), rtol=[0.3, 0.1, 0.1, 0.1])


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
            Contender("--device cpu", partial(_command, "cpu"), ("scipy",), max_size=250_000),
        ],
        baselines=("--device cpu",),
        needs=("resource",),
    )
]
