"""heat.py:simulate on the GPU. Drafted by matrixlog, and yours to edit."""

from pathlib import Path

import numpy as np

# isort: split
import matrixlog as ml

WGSL = Path(__file__).with_name("simulate.wgsl")
write_spare = ml.Kernel(WGSL, "write_spare", finite_loops=True)


def simulate(start, rate, steps):
    call = ml.DraftCall("heat.py")
    call.expect(float, rate=rate)
    call.expect(int, steps=steps)
    start = call.upload("start", start, np.float32, ndim=2)
    plate = call.copy(start)
    spare = call.copy(start)
    # Line 15 stays in order: each step needs the one before.
    for _ in range(steps):
        call.launch(
            write_spare,
            call.grid(plate.shape[1] - 2, plate.shape[0] - 2, rows=True),
            plate=plate,
            spare=spare,
            p={"plate_rows": plate.shape[0], "plate_cols": plate.shape[1], "rate": rate},
        )
        plate, spare = spare, plate
    call.finish()
    return call.result(plate)
