"""blur.py:blur on the GPU. Drafted by matrixlog, and yours to edit."""

from pathlib import Path

import numpy as np

# isort: split
import matrixlog as ml

WGSL = Path(__file__).with_name("blur.wgsl")
write_dst = ml.Kernel(WGSL, "write_dst", finite_loops=True)


def blur(src):
    call = ml.DraftCall("blur.py")
    src = call.upload("src", src, np.float32, ndim=2)
    height = src.shape[0]
    width = src.shape[1]
    dst = call.empty((height, width), np.float32)
    call.launch(
        write_dst,
        call.grid(width, height, rows=True),
        src=src,
        dst=dst,
        p={"height": height, "width": width},
    )
    call.finish()
    return call.result(dst)
