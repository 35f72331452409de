"""Runs a call of a `Kernel` with the access log, in place of the plain kernel."""

import math
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from weakref import WeakKeyDictionary, WeakSet

import numpy as np

from matrixlog.analysis.accesses.texels import TextureShape
from matrixlog.gpu.array import ArrayObserver, DeviceArray
from matrixlog.gpu.binding import Argument
from matrixlog.gpu.compiled import CompiledEntry
from matrixlog.gpu.kernel import Call
from matrixlog.gpu.logging.bound import Bound, BoundTexture
from matrixlog.gpu.logging.dispatch import Dispatch
from matrixlog.gpu.logging.logger import Logger, Resources
from matrixlog.gpu.logging.padding_findings import data_in_padding
from matrixlog.gpu.memory import Memory
from matrixlog.gpu.pipeline import slot
from matrixlog.gpu.textures import Sampler, Texture
from matrixlog.model.findings import Finding
from matrixlog.wgsl.layout.packing import Packed, pack
from matrixlog.wgsl.references import texture_dimension

_loggers: WeakKeyDictionary[CompiledEntry, Logger] = WeakKeyDictionary()


class _Uploads(ArrayObserver):
    """Knows which DeviceArrays hold plain numbers from the host that no kernel has changed."""

    def __init__(self) -> None:
        self.memories: WeakSet[Memory] = WeakSet()

    def uploaded(self, array: DeviceArray, host: object) -> None:
        if array.nbytes == array.memory.nbytes and not array.dtype.names:
            self.memories.add(array.memory)

    def forget(self, values: Iterable[object]) -> None:
        self.memories -= {each.memory for each in values if isinstance(each, DeviceArray)}


uploads = _Uploads()


def logger_of(entry: CompiledEntry) -> Logger:
    if entry not in _loggers:
        _loggers[entry] = Logger(entry.device, entry.point, entry.layout)
    return _loggers[entry]


def resources_of(call: Call) -> Resources:
    return {slot(each.variable): each.resource for each in call.arguments}


def run_logged(call: Call) -> Dispatch:
    """Run the instrumented copy, and bring the results back to any host arrays."""
    logger, padding = logger_of(call.entry), list(_padding_findings(call))
    records, counts = logger.run(resources_of(call), call.workgroups)
    memory = [each for each in call.arguments if not isinstance(each.resource, Sampler)]
    before = [_digest(each) for each in memory]
    call.entry.binder.write_back(call.arguments)
    uploads.forget(each.value for each in memory if each.variable.written)
    bound = [
        _bound(each, (digest, _digest(each) if each.variable.written else digest))
        for each, digest in zip(memory, before, strict=True)
    ]
    samplers = {
        each.variable.name: each.resource.options
        for each in call.arguments
        if isinstance(each.resource, Sampler)
    }
    return Dispatch(logger.facts, records, counts, bound, samplers, padding)


def _bound(argument: Argument, digests: tuple[int, int]) -> Bound:
    variable, value, resource = argument.variable, argument.value, argument.resource
    pieces = () if isinstance(value, DeviceArray) else _packed(argument).pieces
    if not isinstance(resource, Texture):
        return Bound(variable, argument.nbytes, value, pieces, digests=digests)
    texel = resource.format
    dimension, reversed_colors = texture_dimension(variable.type), texel.name.startswith("bgra")
    shape = TextureShape(dimension, resource.size, texel.channels, reversed_colors=reversed_colors)
    return BoundTexture(variable, 0, value, pieces, digests=digests, shape=shape, format=texel)


def _padding_findings(call: Call) -> Iterator[Finding]:
    """Look at the values that the caller laid out. Dicts and records are packed by WGSL's rules."""
    for each in call.arguments:
        value, packed = each.value, each.packed
        if isinstance(value, DeviceArray) and value.memory in uploads.memories:
            shape, read = value.shape, partial(call.entry.device.transfers.read, each.range)
        elif packed and each.variable.space != "handle" and packed.pieces[0].strides is None:
            shape, read = packed.pieces[0].shape, partial(np.asarray, packed.data)
        else:
            continue
        rows = each.nbytes // math.prod(shape[:-1]) if len(shape) > 1 else 0
        yield from data_in_padding(each.variable, each.nbytes, read, rows)


def _packed(argument: Argument) -> Packed:
    """The bytes and the layout of a host value, packed anew if the binder did not keep them."""
    return argument.packed or pack(argument.variable, argument.value)


def _digest(argument: Argument) -> int:
    """A checksum of a host value's bytes, or 0 for a DeviceArray."""
    return 0 if isinstance(argument.value, DeviceArray) else zlib.crc32(_packed(argument).data.data)
