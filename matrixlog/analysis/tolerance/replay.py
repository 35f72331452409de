"""Makes close calls again as a kernel would, to see which of them really fall the other way.

`sqrt(4) <= 2` is a close call by the letter of WGSL, which lets `sqrt` be off. Yet float32 and
exact arithmetic both decide it as the CPU did, and nearly every GPU does too.
"""

import numpy as np

from matrixlog.analysis.tolerance.arithmetic import COPIES, Arithmetic, Floats, Nodes
from matrixlog.model.recording import Mask

_BITS = 40  # Rounding to this many bits removes the noise of float64, and leaves exact ties.


def turned(math: Arithmetic, calls: Mask, in_float32: bool) -> Mask:
    """Which of `calls` get another outcome, or may: in exact arithmetic, or `in_float32`."""
    single = _in_float32(math, np.flatnonzero(calls)) if in_float32 else math.value
    result = calls.copy()
    fraction, exponent = np.frexp(math.value)
    exact = np.ldexp(np.rint(np.ldexp(fraction, _BITS)), exponent - _BITS)
    for op, nodes in math.by_op(calls):
        function = _function("trunc" if op in COPIES.split() else op)
        if op in ("floor_divide", "remainder", "fmod"):
            function = np.floor_divide
        if function:
            operands = np.stack([math.left[nodes], math.right[nodes]])[: function.nin]
            cpu, *others = (function(*values[operands]) for values in (math.value, single, exact))
            result[nodes] = (cpu != others).any(axis=0)
    return result


def _function(op: str) -> np.ufunc | None:
    function = getattr(np, op, None)
    return function if isinstance(function, np.ufunc) and function.nout == 1 else None


def _in_float32(math: Arithmetic, calls: Nodes) -> Floats:
    """All values, with the float arithmetic behind `calls` done again in float32."""
    behind, frontier = np.zeros(len(math), bool), calls
    while len(frontier):
        frontier = np.union1d(math.left[frontier], math.right[frontier])
        frontier = frontier[math.is_computed[frontier] & ~behind[frontier]]
        behind[frontier] = True
    values = math.value.astype(np.float32)
    functions = [_function(site.op) for site in math.recording.sites]
    for node in np.flatnonzero(behind & ~math.is_complex).tolist():
        function = functions[math.recording.site[node]]
        if function and "f" * function.nin + "->f" in function.types:
            operands = (values[math.left[node]], values[math.right[node]])
            values[node] = function(*operands[: function.nin])
    return values.astype(float)
