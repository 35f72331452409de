"""Times `trace` beside the plain loop, and `explain` beside `trace`, in the same run.

    python benchmarks/tracer.py [--repeats N] [--programs FOLDER]

Times are the least CPU time of the repeats. Memory is the peak resident size of a new process.
`--programs` also times each file in a folder that defines `reference` and `inputs(rng)`.
"""

import argparse
import functools
import gc
import multiprocessing
import resource
import runpy
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import matrixlog as ml


def cross_stencil(src: Any, dst: Any) -> None:
    h, w = src.shape
    for y in range(1, h - 1):
        for x in range(1, w - 1):
            dst[y, x] = (src[y - 1, x] + src[y + 1, x] + src[y, x - 1] + src[y, x + 1]) * 0.25


def box_stencil(src: Any, dst: Any) -> None:
    h, w = src.shape
    for y in range(1, h - 1):
        for x in range(1, w - 1):
            total = 0.0
            for dy in range(-1, 2):
                for dx in range(-1, 2):
                    total += src[y + dy, x + dx]
            dst[y, x] = total / 9


def clamped_stencil(src: Any, dst: Any) -> None:
    h, w = src.shape
    for y in range(h):
        for x in range(w):
            total = 0.0
            for dy in (-1, 0, 1):
                for dx in (-1, 0, 1):
                    total += src[min(max(y + dy, 0), h - 1), min(max(x + dx, 0), w - 1)]
            dst[y, x] = total / 9


def product(a: Any, b: Any, c: Any) -> None:
    n = len(a)
    for i in range(n):
        for j in range(n):
            for k in range(n):
                c[i, j] += a[i, k] * b[k, j]


def prefix_sum(a: Any, out: Any) -> None:
    for i in range(1, len(a)):
        out[i] = out[i - 1] + a[i - 1]


def running_sum(a: Any, out: Any) -> None:
    total = 0.0
    for i in range(len(a)):
        total += a[i]
        out[i] = total


def nested_lists(src: Any, dst: Any) -> None:
    for y in range(1, len(src) - 1):
        for x in range(1, len(src[0]) - 1):
            dst[y][x] = src[y - 1][x] + src[y + 1][x] + src[y][x - 1] + src[y][x + 1]


def pixel(src: Any, y: int, x: int) -> Any:
    return src[y, x]


def through_helper(src: Any, dst: Any) -> None:
    for y in range(1, len(src) - 1):
        for x in range(src.shape[1]):
            dst[y, x] = pixel(src, y - 1, x) + pixel(src, y + 1, x)


def small_slices(src: Any, dst: Any) -> None:
    for y in range(1, len(src) - 1):
        for x in range(1, src.shape[1] - 1):
            dst[y, x] = src[y - 1 : y + 2, x - 1 : x + 2].mean()


def row_distances(a: Any, b: Any, out: Any) -> None:
    for i in range(len(a)):
        for j in range(len(b)):
            out[i, j % 3] = np.sum((a[i] - b[j]) ** 2)


def skipped_chained_store(a: Any, out: Any) -> None:
    for i in range(len(a)):
        for j in range(len(a)):
            if a[i][j] > 1:
                out[i][j] = 1.0


Loop = Callable[..., None]
CASES: list[tuple[str, Loop, tuple[int, ...]]] = [
    ("4-point stencil, 256x256", cross_stencil, (256, 256)),
    ("3x3 stencil, 256x256", box_stencil, (256, 256)),
    ("3x3 stencil, clamped, 256x256", clamped_stencil, (256, 256)),
    ("matrix product, 48^3", product, (48, 48)),
    ("prefix sum in an array, 1e5", prefix_sum, (100_000,)),
    ("prefix sum in a variable, 1e5", running_sum, (100_000,)),
    ("4-point stencil on nested lists, 256x256", nested_lists, (256, 256)),
    ("a helper call for each read, 128x128", through_helper, (128, 128)),
    ("the mean of a 3x3 slice, 48x48", small_slices, (48, 48)),
    ("np.sum((a[i] - b[j]) ** 2) on rows of 3, 48x48", row_distances, (48, 3)),
    ("a skipped out[i][j] = ..., 128x128", skipped_chained_store, (128, 128)),
]


def arguments(loop: Loop, shape: tuple[int, ...]) -> list[Any]:
    rng = np.random.default_rng(0)
    arrays = [rng.random(shape, np.float32) for _ in range(loop.__code__.co_argcount)]
    return [array.tolist() if loop is nested_lists else array for array in arrays]


def timed(function: Callable[..., Any], *args: Any) -> tuple[float, Any]:
    gc.collect()
    start = time.process_time()
    result = function(*args)
    return time.process_time() - start, result


def speeds(loop: Loop, shape: tuple[int, ...], repeats: int) -> list[float]:
    runs = []
    for _ in range(repeats):
        plain, _ = timed(loop, *arguments(loop, shape))
        recording, trace = timed(ml.trace, loop, *arguments(loop, shape))
        runs.append((plain, recording, timed(ml.explain, trace)[0]))
    return [min(column) for column in zip(*runs, strict=True)]


def program_speeds(path: Path, repeats: int) -> list[float]:
    """Seconds for the plain call, the trace and `explain`, of one file's `reference`."""
    program = runpy.run_path(str(path))
    function, runs = program["reference"], []
    for _ in range(repeats):
        first, second = (program["inputs"](np.random.default_rng(0)) for _ in range(2))
        plain, _ = timed(functools.partial(function, **first))
        recording, trace = timed(functools.partial(ml.trace, function, **second))
        runs.append((plain, recording))
    return [*map(min, zip(*runs, strict=True)), timed(ml.explain, trace)[0]]


def footprint(side: int) -> tuple[float, float, float]:
    """Seconds to trace the 3x3 stencil, and the peak megabytes before and after."""
    unit = 1e6 if sys.platform == "darwin" else 1e3
    ml.trace(box_stencil, *arguments(box_stencil, (3, 3)))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit
    seconds, _ = timed(ml.trace, box_stencil, *arguments(box_stencil, (side, side)))
    return seconds, before, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--programs", type=Path, metavar="FOLDER")
    args = parser.parse_args()
    repeats = args.repeats
    # First, since a new process starts with its parent's peak.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        footprints = {side: pool.apply(footprint, (side,)) for side in (318, 1002)}

    print("| Loop | Plain | `trace` / plain | `explain` / `trace` |\n|---|---|---|---|")
    for name, loop, shape in CASES:
        plain, recording, explaining = speeds(loop, shape, repeats)
        ratios = f"{recording / plain:.1f} | {explaining / recording:.2f}"
        print(f"| {name} | {plain * 1e3:.0f} ms | {ratios} |")
    print("\n| 3x3 stencil | `trace` | Peak memory | Of that, the trace |\n|---|---|---|---|")
    for side, (seconds, before, peak) in footprints.items():
        accesses = f"{10 * (side - 2) ** 2 / 1e6:.0f} million accesses"
        print(f"| {accesses} | {seconds:.1f} s | {peak:.0f} MB | {peak - before:.0f} MB |")
    if args.programs:
        print("\n| Program | Plain | `trace` / plain | `explain` |\n|---|---|---|---|")
        for path in sorted(args.programs.glob("*.py")):
            plain, recording, explaining = program_speeds(path, repeats)
            ratio = f"{recording / plain:.0f}"
            print(f"| {path.stem} | {plain * 1e3:.2f} ms | {ratio} | {explaining:.2f} s |")


if __name__ == "__main__":
    main()
