"""The time and memory of `check --values-only` on a 1920x1080 blur, against the plain loop.

    python benchmarks/values_only.py [--slow]

Each figure is of a whole process, with Python's start and the adapter's. Pixels of both signs
cancel, so they need noisy runs. --slow adds those without Numba, which take minutes.
"""

import os
import subprocess
import sys
from pathlib import Path

SET_UP = """
import sys
if not {numba}:
    sys.modules["numba"] = None
import numpy as np, matrixlog as ml
from blur import blur, gpu_blur
src = np.random.default_rng(0).random((1080, 1920), np.float32) - np.float32({shift})
"""
CHECK = "assert ml.Checker(values_only=True, strict=True).check(blur, gpu_blur, src).ok"


def measure(statement, numba=True, shift=0):
    """The CPU seconds and the peak megabytes of a process."""
    code = SET_UP.format(numba=numba, shift=shift) + statement
    child = subprocess.Popen(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[1] / "examples"
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{statement} failed.")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e6 / 1024
    )


def main():
    plain, megabytes = measure("blur(src)")
    print(f"{'the plain loop':44} {plain:6.1f} s  1.00x {megabytes:5.0f} MB", flush=True)
    for numba, shift in [
        (True, 0),
        (True, 0.5),
        (False, 0),
        *[(False, 0.5)] * ("--slow" in sys.argv),
    ]:
        seconds, megabytes = measure(CHECK, numba, shift)
        label = f"{'with' if numba else 'without'} Numba, pixels from {-shift} to {1 - shift}"
        print(
            f"{label:44} {seconds:6.1f} s {seconds / plain:5.2f}x {megabytes:5.0f} MB", flush=True
        )


if __name__ == "__main__":
    main()
