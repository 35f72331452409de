"""What `show`, the page and saving cost, as multiples of the recording. CPU time, best of three."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import matrixlog as ml

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
from blur import blur


def prefix_sum(a, out):
    for i in range(1, len(a)):
        out[i] = out[i - 1] + a[i]


def seconds(work):
    times = []
    for _ in range(3):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def report(name, function, *args):
    recording = seconds(lambda: ml.trace(function, *args))
    trace = ml.trace(function, *args)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "trace.mlog"
        steps = {
            # A new Trace each time, so that nothing is cached.
            "show": lambda: str(ml.Trace(trace.recording)),
            "page": lambda: ml.Trace(trace.recording)._repr_html_(),
            "save": lambda: trace.save(path),
            "load": lambda: ml.load(path),
        }
        ratios = [f"{step} {seconds(work) / recording:.2f}" for step, work in steps.items()]
        sizes = (
            f"page {len(trace._repr_html_()) / 1e6:.1f} MB, file {path.stat().st_size / 1e6:.1f} MB"
        )
    print(f"{name}: recording {recording:.2f} s; {', '.join(ratios)}; {sizes}")


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    report("3x3 blur, 256x256", blur, rng.random((256, 256), dtype=np.float32))
    report("prefix sum, 100,000", prefix_sum, rng.random(100_000), np.zeros(100_000))
