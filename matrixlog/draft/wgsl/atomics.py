"""Updates of cells that several invocations share."""

from matrixlog.draft.precision import FLOATS
from matrixlog.program.nodes import Array

_BUILT_IN = {
    **{"add": "atomicAdd", "bit_and": "atomicAnd", "bit_or": "atomicOr", "bit_xor": "atomicXor"},
    **{"min": "atomicMin", "minimum": "atomicMin", "max": "atomicMax", "maximum": "atomicMax"},
}

VARIABLES = ("cell", "term", "held", "taken", "low", "high", "carry", "before")
"""Those of the functions here and in `bins.py`, which would hide an array of the same name."""

_ADD_FLOAT = """\
// WGSL has no atomic addition of floats. This takes the cell's value out, adds to it and puts it
// back, and goes on with whatever another invocation has put there meanwhile.
fn {name}(cell: i32, term: {carrier}) {{
    var held = bitcast<u{bits}>(term);
    while held != 0 {{
        let taken = bitcast<{carrier}>(atomicExchange(&{array}[cell], 0));
        held = atomicExchange(&{array}[cell], bitcast<u{bits}>(taken + bitcast<{carrier}>(held)));
    }}
}}"""

_ADD_WIDE = """\
// Adds to a 64-bit cell, word by word. Whoever makes the low word overflow adds the carry.
fn {name}(cell: i32, term: {carrier}) {{
    let low = u32(term);
    let carry = u32(atomicAdd(&{array}[2 * cell], low) > ~low);
    let high = u32(term >> 32) + carry;
    if high != 0 {{
        atomicAdd(&{array}[2 * cell + 1], high);
    }}
}}"""


def built_in(array: Array, operator: str) -> str | None:
    """WGSL's own function for the update, if it has one for these cells."""
    dtype = array.type.dtype
    return _BUILT_IN[operator] if dtype.kind in "iu" and dtype.itemsize == 4 else None


def adder(name: str, binding: str, carrier: str) -> str:
    """A function that adds to a float or a 64-bit integer, in an array of atomic words."""
    return (_ADD_FLOAT if carrier in FLOATS else _ADD_WIDE).format(
        name=name, array=binding, carrier=carrier, bits=carrier[1:]
    )
