"""NumPy functions that make an array without reading another's cells."""

import itertools

import numpy as np

from matrixlog.tracer.rules.call import Call
from matrixlog.tracer.rules.table import after, instead
from matrixlog.tracer.streams import collect
from matrixlog.tracer.tape import Tagged


def _shape_from(call: Call) -> None:
    """Let the remaining arguments decide the result's shape, and nothing else."""
    if call.name.endswith("_like"):
        call.take(0, "prototype" if call.name == "empty_like" else "a")
    call.extent = call.rt.tape.join(call.site, call.extent, call.rest())


@after("zeros ones zeros_like ones_like eye identity tri")
def _constant(call: Call) -> int:
    _shape_from(call)
    return call.give("constant")


@after("empty empty_like", np.ndarray)
def _empty(call: Call) -> int:
    if call.function is np.ndarray and call.get(2, "buffer") is not None:
        raise NotImplementedError
    _shape_from(call)
    return call.give("empty")


@after("full full_like")
def _full(call: Call) -> int:
    value = call.nodes(1, "fill_value")
    _shape_from(call)
    return call.give("copy", value)


@after("", (np.ndarray, "fill"))
def _fill(call: Call) -> int:
    call.give("store", call.nodes(1), to=call.take(0)[0])
    return 0


@after("arange linspace logspace geomspace indices tril_indices triu_indices diag_indices")
@after("hanning hamming blackman bartlett kaiser fft.fftfreq fft.rfftfreq")
def _sequence(call: Call) -> int:
    """The values follow from the arguments, which are seldom data."""
    tag = call.rest()
    own = call.rt.contents.adopt(call.site, "range", call.result, tag)
    if isinstance(call.result, np.ndarray):
        call.rt.memory.shadow(call.result, call.site).extent = tag
    return own


@after("shape size")
def _shape(call: Call) -> int:
    call.take(0, "a")
    return call.rt.contents.adopt(call.site, "size", call.result, call.extent)


@instead(np.fromiter)
def _from_iterable(call: Call) -> Tagged:
    rt, site = call.rt, call.site
    count = call.get(2, "count", -1)
    source = call.take(0, "iter")
    if count >= 0:  # The iterable may be endless.
        source = rt.call(
            site, itertools.islice, 0, [source[0], count], [source[1], 0], call.control
        )
    values, tags, extent = collect(rt, site, *source)
    rt.contents.build(site, values, tags, extent)
    dtype = call.get(1, "dtype")
    result = np.fromiter(values, dtype, count)
    return rt.call(site, np.array, 0, [values, result.dtype], [0, 0], call.control)
