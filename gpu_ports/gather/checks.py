"""The kernels behind a DeviceArray's indexing, against reference.py."""

from functools import partial

import numpy as np

import matrixlog as ml
from gpu_ports.common.kernels import shader
from gpu_ports.common.word_arrays import Host
from gpu_ports.gather import reference
from gpu_ports.verify import Case, Fault
from gpu_ports.verify.coverage import INDEXING_WGSL


def gather(a: Host, indices: Host) -> Host:
    return ml.DeviceArray(a)[ml.DeviceArray(indices)].numpy()


def scatter(a: Host, indices: Host, values: Host) -> None:
    resident = ml.DeviceArray(a)
    resident[ml.DeviceArray(indices)] = ml.DeviceArray(values)
    resident.numpy(out=a)


def _gather_words(a: Host, indices: Host) -> Host:
    """Calls the entry point by itself, since a fault can be planted only through `shader`."""
    job = dict.fromkeys(("index_skip", "source_skip", "result_skip", "caller"), 0)
    job |= {"count": len(indices), "rows": len(a), "row_bytes": 12, "source_bytes": a.nbytes}
    result = ml.DeviceArray.empty((len(indices), 3), np.uint32)
    shader(INDEXING_WGSL).entry("gather_words", INDEX_BYTES=4, SIGNED=True)(
        job=job,
        indices=ml.DeviceArray(indices).view(np.uint32),
        source=ml.DeviceArray(a).view(np.uint32),
        result=result,
        fault=ml.DeviceArray.zeros(6, np.uint32),
        invocations=result.size,
    )
    return result.view(a.dtype).numpy()


_SIZES = (1, 100)  # A workgroup moves 256 words.
_BY_ITSELF = Case("gather_words by itself", reference.gather, _gather_words, (9,))

CASES = [
    Case("rows", reference.gather, gather, _SIZES, generate=("--seeds", "1", "--sizes", "1,100")),
    Case("bytes", reference.gather, gather, _SIZES, partial(reference.inputs, dtype="uint8")),
    Case("scatter rows", reference.scatter, scatter, _SIZES),
    Case(
        "scatter bytes",
        reference.scatter,
        scatter,
        _SIZES,
        partial(reference.inputs_scatter, dtype="uint8"),
    ),
    _BY_ITSELF,
]

FAULTS = [
    Fault(
        "a row is taken for one word",
        _BY_ITSELF,
        INDEXING_WGSL,
        "job.source_skip / 4u + row * width",
        "job.source_skip / 4u + row",
        kinds=("value", "missing-dependency"),
        size=9,
    )
]
