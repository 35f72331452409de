"""Runs a call of a `Kernel` with the access log, in place of the plain kernel."""

import zlib
from weakref import WeakKeyDictionary

from matrixlog.gpu.array import DeviceArray
from matrixlog.gpu.binding import Argument
from matrixlog.gpu.compiled import CompiledEntry
from matrixlog.gpu.kernel import Call
from matrixlog.gpu.logging.bound import Bound
from matrixlog.gpu.logging.dispatch import Dispatch
from matrixlog.gpu.logging.logger import Logger
from matrixlog.gpu.pipeline import buffer_layout, slot
from matrixlog.wgsl.packing import Packed, pack

_loggers: WeakKeyDictionary[CompiledEntry, Logger] = WeakKeyDictionary()


def run_logged(call: Call) -> Dispatch:
    """Run the instrumented copy, and bring the results back to any host arrays."""
    entry, arguments = call.entry, call.arguments
    if entry not in _loggers:
        _loggers[entry] = Logger(entry.device, entry.point, buffer_layout(entry.point.bindings))
    logger = _loggers[entry]
    resources = {slot(each.variable): each.range for each in arguments}
    records, counts = logger.run(resources, call.workgroups)
    before = [_digest(each) for each in arguments]
    entry.binder.write_back(arguments)
    bound = [
        Bound(
            each.variable,
            each.range.size,
            each.value,
            () if isinstance(each.value, DeviceArray) else _packed(each).pieces,
            digests=(digest, _digest(each) if each.variable.writable else digest),
        )
        for each, digest in zip(arguments, before, strict=True)
    ]
    return Dispatch(logger, records, counts, bound)


def _packed(argument: Argument) -> Packed:
    """The bytes and the layout of a host value, packed anew if the binder did not keep them."""
    return argument.packed or pack(argument.variable, argument.value)


def _digest(argument: Argument) -> int:
    """A checksum of a host value's bytes, or 0 for a DeviceArray."""
    return 0 if isinstance(argument.value, DeviceArray) else zlib.crc32(_packed(argument).data.data)
