"""Shortcuts for arithmetic on a few cells, as in `np.sum((a[i] - b[j]) ** 2)`.

They record the same nodes as the general rules, with lists in place of NumPy. On three cells that
takes a fifth of the time.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from matrixlog.model.recording import NO_ADDRESS
from matrixlog.tracer.rules import reduce  # noqa: F401 (registers the general rules)
from matrixlog.tracer.rules.call import Call
from matrixlog.tracer.rules.table import FUNCTIONS, instead
from matrixlog.tracer.shadows import Buffer, Shadow
from matrixlog.tracer.tape import NUMBERS, Tagged

if TYPE_CHECKING:
    from matrixlog.tracer.runtime import Runtime

_FEW = 64
"""From about this many cells on, the general rules are as quick."""
_FLOATS = (np.float32, np.float64)
_REALS = frozenset(kind for kind in NUMBERS if np.can_cast(kind, np.float64))
_GENERAL = {"sum": FUNCTIONS[id(np.sum)], "mean": FUNCTIONS[id(np.mean)]}
"""The rules that `reduce` has registered."""


def _nodes(rt: "Runtime", value: Any, tag: int) -> list[int] | None:
    """The nodes of a small array of floats whose place and shape depend on nothing; else None."""
    shadow = rt.memory.shadows.get(id(value))
    if shadow is None or tag or shadow.extent or shadow.picked or shadow.partial or not shadow.seen:
        return None
    if type(value) is not np.ndarray or value.dtype.type not in _FLOATS or not value.ndim:
        return None
    if not 0 < value.size <= _FEW or shadow.addresses.size != value.size:
        return None
    if cells := rt.memory.grids[1].get(id(value)):
        holder = rt.tape.holder_cell.cell_contents
        return [holder[at] for at in cells]
    nodes: list[int] = rt.tape.holder.take(shadow.addresses.ravel()).tolist()
    return nodes


def operate_on_few(
    rt: "Runtime",
    site: int,
    op: str,
    function: Callable[..., Any],
    values: tuple[Any, ...],
    tags: tuple[int, ...],
) -> Tagged | None:
    """Apply a ufunc to small arrays of one shape, or to one and a number; else give None."""
    tape, shape, parents = rt.tape, None, list[Any]()
    for value, tag in zip(values, tags, strict=True):
        if type(value) in _REALS:
            parents.append(tag or tape.constant(value))
            continue
        nodes = _nodes(rt, value, tag)
        if nodes is None or shape not in (None, value.shape):
            return None
        shape = value.shape
        parents.append(nodes)
    if shape is None:
        return None
    result = function(*values)
    left, right = parents[0], parents[1] if len(parents) > 1 else 0
    left = left if type(left) is list else [left] * result.size
    right = right if type(right) is list else [right] * result.size
    if result.flags.c_contiguous:
        buffer = Buffer(tape, result)
        tape.extend(tape.variant(site, op), left, right, result.ravel().tolist(), buffer.start)
        rt.memory.register(Shadow(result, buffer, buffer.addresses.reshape(*shape, 1), seen=True))
    else:
        rt.contents.fill(site, op, result, *(np.reshape(x, result.shape) for x in (left, right)))
    tape.bulk = tape.size
    tape.check()
    return result, 0


def ufunc_of_few(call: Call) -> Tagged | None:
    """`operate_on_few` for the call of a plain ufunc with nothing but its operands."""
    ufunc = call.function
    if call.keywords or ufunc.signature or ufunc.nout != 1 or not len(call.args) == ufunc.nin <= 2:
        return None
    return operate_on_few(call.rt, call.site, call.name, ufunc, (*call.args,), (*call.tags,))


@instead(np.sum, np.mean, (np.ndarray, "sum mean"))
def _sum_of_few(call: Call) -> Tagged:
    rt, site, tape = call.rt, call.site, call.rt.tape
    is_whole = len(call.args) == 1 and not call.keywords
    nodes = _nodes(rt, call.args[0], call.tags[0]) if is_whole else None
    if nodes is None:
        return _GENERAL[call.name](call)
    result, values, count = call.run(), call.args[0].ravel().tolist(), len(nodes)
    add = tape.variant(site, "add")
    while pairs := len(nodes) // 2 * 2:  # A tree of neighbours, as in `Contents.fold`.
        sums = [values[k] + values[k + 1] for k in range(0, pairs, 2)]
        first = tape.extend(add, nodes[:pairs:2], nodes[1::2], sums)
        nodes, values = [*range(first, first + len(sums)), *nodes[pairs:]], sums + values[pairs:]
    op, divisor = ("copy", 0) if call.name == "sum" else ("divide", tape.constant(count))
    call.tie("reduction")
    return result, tape.node(tape.variant(site, op), nodes[0], divisor, 0, NO_ADDRESS, result)
