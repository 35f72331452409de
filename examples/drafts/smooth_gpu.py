"""smooth.py:smooth on the GPU. Drafted by matrixlog, and yours to edit."""

from pathlib import Path

import numpy as np

# isort: split
import matrixlog as ml

WGSL = Path(__file__).with_name("smooth.wgsl")
write_out = ml.Kernel(WGSL, "write_out", finite_loops=True)


def smooth(a, out):
    call = ml.DraftCall("smooth.py")
    a = call.upload("a", a, np.float32, ndim=1)
    out = call.upload("out", out, np.float32, ndim=1, writes=True)
    if a.shape[0] > 2 and a.shape[0] > out.shape[0] + 1:
        raise IndexError("smooth.py, line 8: an index is out of bounds for out")
    call.launch(write_out, (a.shape[0] - 2,), out=out, a=a, p={"a_len": a.shape[0]})
    call.finish()
