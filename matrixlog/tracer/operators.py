"""Follows operators whose operands are not all numbers."""

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from matrixlog.tracer.contents import ATOMS
from matrixlog.tracer.keyed import KEYED
from matrixlog.tracer.linker import users_method
from matrixlog.tracer.memory import SEQUENCES
from matrixlog.tracer.rules import (
    OPERATORS,
    Call,
    apply_rule,
    elementwise,
    matmul,
    opaque,
    operate_on_few,
)
from matrixlog.tracer.tape import Tagged

if TYPE_CHECKING:
    from matrixlog.tracer.runtime import Runtime

_SPECIAL = {op: name for name, op in OPERATORS.items()}
_FUNCTIONS = {op: getattr(operator, f"__{name}__") for name, op in OPERATORS.items()}
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


def operate(
    rt: "Runtime",
    site: int,
    op: str,
    in_place: bool,
    values: tuple[Any, ...],
    tags: tuple[int, ...],
    control: int,
) -> Tagged:
    has_array = type(values[0]) is np.ndarray or type(values[-1]) is np.ndarray
    if (
        has_array
        and not in_place
        and op != "matmul"
        and (few := operate_on_few(rt, site, op, _FUNCTIONS[op], values, tags))
    ):
        return few
    name = _SPECIAL[op]
    if (own := _users_operator(rt, site, name, in_place, values, tags, control)) is not None:
        return own
    function = getattr(operator, f"__{'i' * in_place}{name}__")
    call = Call(rt, site, function, list(values), list(tags), {}, control, op)
    first = values[0]
    if any(isinstance(value, np.ndarray) for value in values) and not (
        in_place and isinstance(first, list) and op == "add"
    ):
        return apply_rule(matmul if op == "matmul" else elementwise, call)
    if in_place and isinstance(first, (*SEQUENCES, *KEYED)):
        method = {"add": "extend", "bitwise_or": "update"}.get(op, "")
        if not hasattr(first, method):
            return opaque(call, is_gap=False, may_change=True)
        rt.call(site, getattr(first, method), tags[0], [values[1]], [tags[1]], control)
        return first, tags[0]
    if op in ("add", "multiply") and any(isinstance(value, list | tuple) for value in values):
        return _concatenate(call)
    if op in ("equal", "not_equal") and all(isinstance(value, str) for value in values):
        # A string argument that is compared whole is a setting, such as a mode, and not data.
        result = call.run()
        return result, rt.tape.derive(site, op, result, *tags)
    if op in ("equal", "not_equal") and any(map(_compares_by_identity, values)):
        result = call.run()  # By identity.
        return result, rt.tape.derive(site, "is", result, *tags)
    known = (*ATOMS, *SEQUENCES, *KEYED, tuple, np.generic)
    return opaque(call, is_gap=not all(isinstance(value, known) for value in values))


def _compares_by_identity(value: Any) -> bool:
    return not any("__eq__" in vars(kind) for kind in type(value).__mro__[:-1])


def _users_operator(
    rt: "Runtime",
    site: int,
    name: str,
    in_place: bool,
    values: tuple[Any, ...],
    tags: tuple[int, ...],
    control: int,
) -> Tagged | None:
    """The result of the special method that Python would call, if that is the user's."""
    first, last = values[0], values[-1]
    if isinstance(first, np.ndarray):
        return None
    tries = [(first, f"__i{name}__", 1)] * in_place + [(first, f"__{name}__", 1)]
    if isinstance(first, ATOMS) and not isinstance(first, np.generic):
        tries = []  # A built-in number or string declines an object that it does not know.
    if len(values) == 2:
        tries.append((last, f"__{_MIRRORED.get(name, 'r' + name)}__", -1))
    for target, special, order in tries:
        if method := users_method(target, special):
            result = rt.call(site, method, 0, list(values[::order]), list(tags[::order]), control)
            if result[0] is not NotImplemented:
                return result
        elif hasattr(type(target), special):
            break
    return None


def _concatenate(call: Call) -> Tagged:
    """`+` and `*` on lists and tuples."""
    rt, site = call.rt, call.site
    contents, operands = rt.contents, list(zip(call.args, call.tags, strict=True))
    result = call.run()
    if not isinstance(result, list | tuple):  # A NumPy scalar took the list for an array.
        return result, elementwise(call)
    tags, extents = [], []
    for value, tag in operands:
        if isinstance(value, list | tuple):
            tags += [own for _, own in contents.items(site, value, tag)]
            extents.append(rt.memory.extent(value))
        else:
            extents.append(tag)
    # Where the second part begins depends on the length of the first.
    offset = extents[0] if call.name == "add" else 0
    if not any(result is value for value in call.args):
        contents.build(
            site, result, tags * (len(result) // max(1, len(tags))), rt.tape.join(site, *extents)
        )
        return result, offset
    return result, rt.tape.join(site, *call.tags)
