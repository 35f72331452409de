"""brightest.py:brightest on the GPU. Drafted by matrixlog, and yours to edit."""

from pathlib import Path

import numpy as np

# isort: split
import matrixlog as ml

WGSL = Path(__file__).with_name("brightest.wgsl")
write_counts = ml.Kernel(WGSL, "write_counts", finite_loops=True, zero_workgroups=False)


def brightest(picture):
    call = ml.DraftCall("brightest.py")
    picture = call.upload("picture", picture, np.uint8, ndim=3, packed=True)
    counts = call.zeros((256,), np.int32)
    peak = -1
    where_0 = 0
    where_1 = 0
    if picture.shape[0] > 0 and picture.shape[1] > 0 and picture.shape[2] != 3:
        raise ValueError("brightest.py, line 11: picture does not unpack into 3 values")
    if picture.shape[0] * picture.shape[1] >= 2147483648:
        raise ml.DraftError(
            "brightest.py, line 9: this draft assumes that the loop's indices fit 32 bits"
        )
    grid = call.grid(picture.shape[1], picture.shape[0], strides=True)
    peak_order_parts = call.partials(write_counts, grid, np.int32)
    peak_parts = call.partials(write_counts, grid, np.int32)
    where_0_parts = call.partials(write_counts, grid, np.int32)
    where_1_parts = call.partials(write_counts, grid, np.int32)
    call.launch(
        write_counts,
        grid,
        picture=picture,
        counts=counts,
        peak_order_parts=peak_order_parts,
        peak_parts=peak_parts,
        where_0_parts=where_0_parts,
        where_1_parts=where_1_parts,
        p={
            "peak": peak,
            "picture_shape_0": picture.shape[0],
            "picture_shape_1": picture.shape[1],
            "picture_shape_2": picture.shape[2],
        },
    )
    winner = call.winner(peak_order_parts, peak_parts, "first max")
    if winner is not None:
        peak = int(call.read(peak_parts)[winner])
        where_0 = int(call.read(where_0_parts)[winner])
        where_1 = int(call.read(where_1_parts)[winner])
    call.finish()
    return peak, (where_0, where_1), call.result(counts)
