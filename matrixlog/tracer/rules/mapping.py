"""NumPy functions that call the user's function many times. Each of those calls is followed."""

from typing import Any

import numpy as np

from matrixlog.tracer.rules.call import Call
from matrixlog.tracer.rules.opaque import opaque
from matrixlog.tracer.rules.table import apply_rule, instead
from matrixlog.tracer.tape import NUMBERS, Tagged


@instead(np.apply_along_axis)
def _apply_along(call: Call) -> Tagged:
    """Run as a loop, so that the function itself is followed."""
    rt, site = call.rt, call.site
    if len(call.args) < 3 or type(call.args[2]) is not np.ndarray or not call.args[2].size:
        return opaque(call)
    function, axis, array = call.args[:3]
    rt.memory.shadow(array, site)
    moved = np.moveaxis(array, axis, -1)
    results = [
        rt.call(
            site,
            function,
            call.tags[0],
            [moved[at], *call.args[3:]],
            call.tags[2:],
            call.control,
            call.keywords,
        )
        for at in np.ndindex(moved.shape[:-1])
    ]
    values = iter([value for value, _ in results])
    call.args, call.tags, call.keywords = [lambda _: next(values), axis, array], [0, 0, 0], {}

    def follow(call: Call) -> int:
        call.take(0)
        call.take(2)
        nodes = np.stack([call.nodes_of(*pair) for pair in results])
        nodes, rank, first = (
            nodes.reshape(moved.shape[:-1] + nodes.shape[1:]),
            nodes.ndim - 1,
            axis % array.ndim,
        )
        return call.give("copy", np.moveaxis(nodes, range(-rank, 0), range(first, first + rank)))

    return apply_rule(follow, call)


@instead(np.vectorize)
def _wrap(call: Call) -> Tagged:
    return call.run(), call.take(0, "pyfunc")[1]


def vectorized(call: Call) -> Tagged:
    """A call of what `np.vectorize` made."""
    rt, site, wrapper = call.rt, call.site, call.function
    is_plain = all(type(x) is np.ndarray or type(x) in (*NUMBERS, list) for x in call.args)
    if wrapper.signature or wrapper.excluded or call.keywords or not (call.args and is_plain):
        return opaque(call)
    operands = np.broadcast_arrays(*(call.nodes(position) for position in range(len(call.args))))
    places = np.arange(operands[0].size).reshape(operands[0].shape)
    results: dict[int, list[int]] = {}

    def one(place: int, *values: Any) -> Any:
        tags = [int(nodes.flat[place]) for nodes in operands]
        value, tag = rt.call(site, wrapper.pyfunc, call.chooser, list(values), tags, call.control)
        pairs = rt.contents.items(site, value, tag) if type(value) is tuple else [(value, tag)]
        results[place] = [rt.contents.deep(site, *pair) for pair in pairs]
        return value

    result = np.vectorize(one, otypes=wrapper.otypes)(places, *call.args)
    for k, array in enumerate(result if isinstance(result, tuple) else [result]):
        nodes = np.array([results[place][k] for place in range(places.size)], np.int32)
        call.give("copy", nodes.reshape(places.shape), to=array)
    return result, 0
