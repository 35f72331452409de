"""Times `check` on every kernel of tests/cases, and on a blur beside a plain call of its loop.

python benchmarks/check_cases.py [SEEDS]

The checker was built on these cases, so its verdicts are measured elsewhere: see mutations.py.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np

import matrixlog as ml

ROOT = Path(__file__).parent.parent


def timed(function, *args, **kwargs):
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return result, time.perf_counter() - start


def main(seeds):
    print(ml.device().name)
    print(f"{'case':<20}{'good, s':>9}{'bad, s':>9}  findings")
    times = []
    for path in sorted(ROOT.glob("tests/cases/*/case.json")):
        case, row = json.loads(path.read_text()), f"{path.parent.name:<20}"
        for kernel in ("good", "bad"):
            launch = ml.Launch(f"{kernel}.wgsl", case["workgroups"])
            pair = ml.Pair("cpu.py:reference", launch, root=path.parent)
            reports, seconds = zip(*(timed(pair.check, seed) for seed in range(seeds)), strict=True)
            times.append(max(seconds))
            row += f"{times[-1]:>9.2f}"
        print(row, "", ", ".join(dict.fromkeys(each.kind for each in reports[0].findings)))
    print(f"Median {np.median(times):.2f} s, slowest {max(times):.2f} s.")

    pair = ml.Pair("blur.py:blur", "blur.py:gpu_blur", root=ROOT / "examples")
    report, seconds = timed(pair.check, size=128)
    _, plain = timed(sys.modules["blur"].blur, **pair.inputs(size=128))
    print(f"128x128 blur: {seconds:.2f} s, {seconds / plain:.0f} times the plain loop.")
    return int(not report.ok)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 5))
