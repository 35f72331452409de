"""Calls that wgpu accepts as valid WGSL and then cannot compile for Vulkan.

Making the pipeline aborts the process, loses the device or, for doubles, gives wrong numbers.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from matrixlog.wgsl import syntax as s
from matrixlog.wgsl import types as t
from matrixlog.wgsl.constants import Constants
from matrixlog.wgsl.inference import Inference, is_constant, scalar_of
from matrixlog.wgsl.shader import Shader

_BIT_FUNCTIONS = (
    *("countOneBits", "countLeadingZeros", "countTrailingZeros", "reverseBits"),
    *("firstLeadingBit", "firstTrailingBit", "extractBits", "insertBits"),
)
_ELEMENTARY_FUNCTIONS = (
    *("exp", "exp2", "log", "log2", "pow", "sin", "cos", "tan"),
    *(f"{a}{name}h" for a in ("", "a") for name in ("sin", "cos", "tan")),
)
"""Those that give nonsense for an f64. Mesa gets the inverse trigonometric functions right."""
# Most modules have none of these words, and are spared the inference of all their types.
_WORTH_A_LOOK = re.compile(r"ptr|[fiu]64|l[fiu]\b")


class Fault(NamedTuple):
    declaration: s.Declaration
    """The function, or other declaration at module scope, that has it."""
    offset: int
    message: str
    fatal: bool = True
    """False if the pipeline can be made, and only the value of this call is wrong."""


def faulty_calls(shader: Shader) -> Iterator[Fault]:
    if not _WORTH_A_LOOK.search(shader.source.text):
        return
    inference = Inference(Constants(shader.source, {}))
    for function in shader.declarations.values():
        for node in s.walk(function):
            if isinstance(node, s.Value):
                inference.declared(node)  # In source order, no question recurses far.
            elif isinstance(node, s.Call) and (message := _fault_of(node, inference)):
                yield Fault(function, node.start, message, not _gives_nonsense(node))


def _fault_of(call: s.Call, inference: Inference) -> str:
    name, target = call.callee.name, call.callee.target
    if isinstance(target, s.Function):
        for parameter, argument in zip(target.parameters, call.arguments, strict=False):
            if isinstance(inference.declared(parameter), t.Pointer) and _is_part(argument):
                return (
                    f"wgpu aborts when a function such as `{name}` gets a pointer to a part of a "
                    "variable. Copy the part to a `var`, pass a pointer to that, and copy it back."
                )
    elif not target and call.arguments and name in _BIT_FUNCTIONS + _ELEMENTARY_FUNCTIONS:
        scalar = scalar_of(inference.type(call.arguments[0]))
        if scalar and scalar.size == 8 and not is_constant(call):
            if name in _BIT_FUNCTIONS:
                return f"wgpu aborts on `{name}` of a {scalar}. Apply it to each 32-bit half."
            return f"Vulkan has no `{name}` of an f64, and drivers return nonsense. Use f32 for it."
    return ""


def _gives_nonsense(call: s.Call) -> bool:
    return not call.callee.target and call.callee.name in _ELEMENTARY_FUNCTIONS


def calls_outside_branches(function: s.Function) -> set[int]:
    """The offsets of the calls that `function` makes, also by helpers, outside any branch."""
    found: set[int] = set()
    seen: set[s.Node] = set()
    pending: list[s.Node] = [function]
    while pending:
        if (node := pending.pop()) in seen:
            continue
        seen.add(node)
        if isinstance(node, s.Call):
            found.add(node.start)
            if isinstance(node.callee.target, s.Function):
                pending.append(node.callee.target)
        branches = node.blocks if isinstance(node, s.If | s.Switch) else []
        pending += (each for each in s.children(node) if each not in branches)
    return found


def _is_part(pointer: s.Expression) -> bool:
    match pointer:
        case s.Parenthesis(inner=inner) | s.Unary(operand=inner):
            return _is_part(inner)
        case s.Name(target=s.Value(keyword="let", value=value)) if value:
            return _is_part(value)
    return isinstance(pointer, s.Index | s.Member)
