"""Finds data that the host put where a WGSL type has padding, so that the kernel never sees it."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from matrixlog.model.findings import Finding
from matrixlog.wgsl import types as t
from matrixlog.wgsl.layout.packing import Bytes
from matrixlog.wgsl.layout.padding import Padding, paddings
from matrixlog.wgsl.shader import Variable


@lru_cache(maxsize=256)
def _paddings(variable: Variable, nbytes: int) -> list[Padding]:
    return list(paddings(t.fitted(variable.type, nbytes)))


def data_in_padding(
    variable: Variable, nbytes: int, read: Callable[[], Bytes], row_bytes: int = 0
) -> list[Finding]:
    """A warning if the `nbytes` that `read` gives look packed more tightly than WGSL lays them out.

    Between members, anything but zeros counts. After the elements of an array a constant does not,
    such as the 1 that follows a point; nor does anything if the host's rows, of `row_bytes`, are as
    long as the elements, since the host then knows of the spare column.
    """
    if not (gaps := _paddings(variable, nbytes)):
        return []
    data = read()
    for gap in gaps:
        places = t.offsets(gap.offset, gap.shape, gap.strides).ravel()
        places = places[places + gap.size <= len(data)]
        held = data[places[:, None] + np.arange(gap.size)]
        used = held.any(axis=-1)
        intended = (held == held[:1]).all() or row_bytes in gap.strides
        if used.any() and (gap.before or not intended):
            first = int(places[used][0])
            byte = first + int(np.flatnonzero(held[used][0])[0]) // 4 * 4
            return [_finding(variable, gap, data, max(first, byte), int(used.sum()))]
    return []


def _finding(variable: Variable, gap: Padding, data: Bytes, byte: int, count: int) -> Finding:
    word = data[byte : byte + 4].tobytes().ljust(4, b"\0")
    as_float, as_int = np.frombuffer(word, np.float32)[0], np.frombuffer(word, np.int32)[0]
    shown = (
        f"{as_float:.6g}" if 1e-20 < abs(as_float) < 1e20 else str(as_int)
    )  # What it looks like.
    if gap.before:
        rule = f"`{gap.before.name}` begins at byte {gap.before.offset} of its struct"
    else:
        rule = f"each element takes {gap.strides[-1]} bytes"
    return Finding(
        kind="layout",
        severity="warning",
        array=variable.name,
        cell=(),
        lines=(variable.line,),
        count=count,
        message=(
            f"The host put {shown} at byte {byte:,} of `{variable.name}`, in the {gap.size} bytes "
            f"of padding after `{variable.name}{gap.after}`, where the kernel never sees it. If "
            f"the data is packed tightly, all that follows is read from the wrong place: {rule}. "
            "Pad the data with zeros, or pass it to ml.Kernel as a dict or a structured array."
        ),
    )
