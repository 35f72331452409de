"""Prints a float as an integer that sorts as it does, for atomic operations to compare."""

from typing import TYPE_CHECKING

from matrixlog.draft.runtime.storage import wgsl_type
from matrixlog.draft.wgsl.code import Code, call
from matrixlog.program.nodes import Op

if TYPE_CHECKING:
    from matrixlog.draft.wgsl.expressions import Translator

_ORDERED_BITS = """\
// An integer that sorts as the float does. Both zeros give 0, since they are equal.
fn {name}(x: f{bits}) -> i{bits} {{
    let bits = bitcast<i{bits}>(x);
    return select(bits, -(bits & {magnitude:#x}), bits < 0);
}}"""


def ordered_bits(t: "Translator", op: Op) -> Code:
    (key,), carrier = op.args, wgsl_type(op.type.dtype)
    bits = int(carrier[1:])
    name = t.module.name(("ordered bits", bits), "ordered_bits" + "_f64" * (bits == 64))
    t.module.functions[name] = _ORDERED_BITS.format(
        name=name, bits=bits, magnitude=2 ** (bits - 1) - 1
    )
    return call(name, carrier, t.as_type(key, key.type, f"f{bits}"))
