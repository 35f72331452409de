"""Reductions on the GPU."""

from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

import matrixlog as ml
from gpu_ports.common import word_arrays
from gpu_ports.common.errors import InputError
from gpu_ports.scan.general import Level, reduced
from gpu_ports.scan.monoid import OPS, Operator, operands

_POSITION_OF = {"argmin": "min", "argmax": "max"}
_CHOICES = (*OPS, *_POSITION_OF)


@overload
def reduce(a: ml.DeviceArray, op: str | Operator = ..., *, wrap: bool = ...) -> ml.DeviceArray: ...
@overload
def reduce(a: ArrayLike, op: str | Operator = ..., *, wrap: bool = ...) -> Any: ...
def reduce(a: ArrayLike, op: str | Operator = "sum", *, wrap: bool = False) -> Any:
    """The sum, min, max, argmin or argmax of all cells of `a`, or their fold by an `Operator`.

    The result is a NumPy scalar. For a DeviceArray it is a DeviceArray without axes, and the call
    does not wait. It follows NumPy: integers are summed in 64 bits, the first of equal extremes
    counts, and a NaN is both extremes. Positions are flat indices, as uint32. With `wrap`, sums of
    int32 and uint32 keep their type, so that a kernel can bind them.
    """
    cells = word_arrays.numbers(a, "a")
    extreme = _POSITION_OF.get(op) if isinstance(op, str) else None
    monoid, values = operands(cells, extreme or op, wrap=wrap, choices=_CHOICES)
    if not len(values):
        if isinstance(op, str) and op != "sum":
            raise InputError(f"`a` is empty, so it has no {op}.")
        identity = np.array(op.identity if isinstance(op, Operator) else 0, monoid.dtype)
        on_device = isinstance(cells, ml.DeviceArray)
        return ml.DeviceArray(identity, monoid.dtype) if on_device else identity[()]
    if not extreme:
        return monoid.result(word_arrays.on_device(reduced(Level(monoid, values)).values), cells)[0]
    if len(values) > 1 << 32:
        raise InputError(f"The positions of {len(values):,} cells do not fit in uint32.")
    position = reduced(Level(monoid, values, "reduce/positions.wgsl")).tags
    assert position is not None
    return word_arrays.like(position, word_arrays.WORD, cells)[0]
