"""The `.splat` format of antimatter15's viewer: 32 bytes a splat, and no header."""

import numpy as np

from gpu_ports.common.errors import InputError
from gpu_ports.decimate.formats.decoded import BASE_HARMONIC, Decoded, splat_table

_RECORD = np.dtype(
    [("centre", "<f4", 3), ("scales", "<f4", 3), ("rgba", "u1", 4), ("rotation", "u1", 4)]
)


def decode_splat(data: bytes, name: str) -> Decoded:
    if not data or len(data) % _RECORD.itemsize:
        raise InputError(
            f"{name} is truncated, or is no .splat file: its {len(data):,} bytes are not a whole "
            f"number of {_RECORD.itemsize}-byte splats"
        )
    records = np.frombuffer(data, _RECORD)
    rotations = records["rotation"] / np.float32(127.5) - 1
    lengths = np.linalg.norm(rotations, axis=1, keepdims=True)
    # With no header, only the contents tell this format from another: a writer stores unit
    # quaternions and sizes, where other bytes mostly read as neither.
    plausible = (np.abs(lengths[:, 0] - 1) < 0.1) & (records["scales"] >= 0).all(axis=1)
    if plausible.mean() < 0.5:
        raise InputError(
            f"{name} is no .splat file: most of its records have a negative scale or a rotation "
            "that is not of unit length"
        )
    with np.errstate(divide="ignore", invalid="ignore"):
        log_scales = np.log(records["scales"])
    rgba = records["rgba"] / 255
    colours = (rgba[:, :3] - 0.5) / BASE_HARMONIC
    return Decoded(
        splat_table(records["centre"], log_scales, rotations / lengths, rgba[:, 3], colours)
    )
