"""Functions of plain numbers, and Python's small built-ins."""

import cmath
import contextlib
import functools
import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from matrixlog.model.recording import NO_ADDRESS, Number
from matrixlog.tracer.attributes import presence
from matrixlog.tracer.linker import users_method
from matrixlog.tracer.rules.call import Call
from matrixlog.tracer.rules.opaque import opaque
from matrixlog.tracer.rules.table import instead
from matrixlog.tracer.streams import size_tag
from matrixlog.tracer.tape import NUMBERS, Tagged

if TYPE_CHECKING:
    from matrixlog.tracer.runtime import Runtime

_RENAMED = {
    **{"fabs": "absolute", "abs": "absolute", "pow": "power", "round": "rint"},
    **{"max": "maximum", "min": "minimum", "atan2": "arctan2"},
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}
OPERATORS = {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide"},
    **{"floordiv": "floor_divide", "mod": "remainder", "pow": "power", "matmul": "matmul"},
    **{"lshift": "left_shift", "rshift": "right_shift"},
    **{"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"},
    **{"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal"},
    **{"gt": "greater", "ge": "greater_equal"},
    **{"neg": "negative", "pos": "positive", "invert": "invert", "abs": "absolute"},
}
"""By the name of its special method, each operator's operation."""
_OPERATOR_FUNCTIONS = {getattr(operator, f"__{name}__"): op for name, op in OPERATORS.items()}


def _scalar_functions() -> dict[int, str]:
    named: list[Any] = [abs, min, max, pow, round, divmod, range]
    for module in (math, cmath):
        named += [f for name, f in vars(module).items() if name[0] != "_" and callable(f)]
    named += [f for f in vars(np).values() if isinstance(f, np.ufunc)]
    table = {id(f): _RENAMED.get(str(f.__name__), str(f.__name__)) for f in named}
    table |= {id(f): op for f, op in _OPERATOR_FUNCTIONS.items()}
    return table | dict.fromkeys(map(id, NUMBERS), "cast")


SCALAR_FUNCTIONS = _scalar_functions()
"""By `id`: the functions that, given only numbers, just compute, each with its operation."""


def cast_op(source: Any, result: Any) -> str:
    """The operation that converts between two numbers, or arrays of them."""
    before, after = (NUMBERS.get(np.asarray(x).dtype.type, Number.NONE) for x in (source, result))
    if after == Number.BOOL != before:
        return "truth"
    return "trunc" if after == Number.INT and before > Number.INT else "cast"


def applied(
    rt: "Runtime", site: int, function: Any, result: Any, args: Sequence[Any], tags: Sequence[int]
) -> int:
    """The tag of what one of `SCALAR_FUNCTIONS`, or `slice`, made of tagged arguments."""
    tape = rt.tape
    if function is range or function is slice:
        # The stop decides how many items there are, but not which item comes where.
        start = tape.join(site, tags[0], *tags[2:]) if len(args) > 1 else 0
        rt.memory.freeze(result, [start] * (function is range), tape.join(site, *tags))
        return start if function is slice else 0
    if type(result) not in NUMBERS:
        return rt.contents.adopt(
            site, SCALAR_FUNCTIONS[id(function)], result, tape.join(site, *tags)
        )
    op = SCALAR_FUNCTIONS[id(function)]
    if len(args) == 1:
        op = cast_op(args[0], result) if op == "cast" else op
        operand = tags[0] or tape.constant(args[0])
        return tape.node(tape.variant(site, op), operand, 0, 0, NO_ADDRESS, result)
    nodes = [tag or tape.constant(value) for value, tag in zip(args, tags, strict=True)]
    left = nodes[0]
    if op in ("maximum", "minimum", "hypot"):
        for count in range(2, len(args)):
            partial = function(*args[:count])
            left = tape.node(tape.variant(site, op), left, nodes[count - 1], 0, NO_ADDRESS, partial)
    elif len(args) > 2 or op in ("cast", "rint", "log"):  # Not the ufunc of that name.
        op, left = f"{function.__name__}()", tape.join(site, *nodes[:-1])
    return tape.node(tape.variant(site, op), left, nodes[-1], 0, NO_ADDRESS, result)


def of_scalars(call: Call) -> Tagged:
    result = call.run()
    tags = [call.rt.contents.deep(call.site, *pair) for pair in call.pairs()]
    return result, applied(call.rt, call.site, call.function, result, call.args, tags) if any(
        tags
    ) else 0


instead(range, slice)(of_scalars)


@instead(str, repr, format, bytes, chr, ord, hash, bin, hex, round, pow)
@instead(divmod, float, int, complex, bool)
def whole(call: Call) -> Tagged:
    """A function that only computes, from all that its arguments hold."""
    if len(call.args) == 1 and not call.is_method:
        extension = call.rt.extension if type(call.args[0]) not in NUMBERS else None
        if extension and (outcome := extension(call)) is not None:
            return outcome
        if method := users_method(call.args[0], f"__{call.name}__"):
            return call.rt.call(call.site, method, 0, call.args, call.tags, call.control)
        if call.function is bool:
            result = call.run()
            return result, call.rt.truth(call.site, call.args[0], call.tags[0])
    if call.name == "join" and len(call.args) == 2 and isinstance(call.args[1], dict):
        call.args[1], call.tags[1] = call.rt.call(
            call.site, list, 0, call.args[1:], call.tags[1:], call.control
        )
    if call.name in ("float", "item", "tolist", "copy"):
        call.name = "cast"
    return opaque(call, is_gap=False)


@instead((np.generic, "astype"))
def _convert_scalar(call: Call) -> Tagged:
    result = call.run()
    return result, call.rt.tape.derive(
        call.site, cast_op(call.args[0], result), result, call.tags[0]
    )


@instead(print, isinstance, issubclass, type, callable, id, super, object, open)
@instead(contextlib.suppress, contextlib.nullcontext, contextlib.redirect_stdout)
@instead(functools.wraps, functools.update_wrapper, operator.itemgetter, operator.attrgetter)
@instead(np.errstate, np.seterr, np.dtype, np.finfo, np.iinfo, np.issubdtype, np.result_type)
@instead(np.promote_types, np.can_cast, np.ndim, np.isscalar, np.iscomplexobj, np.isrealobj)
@instead(np.shares_memory, np.may_share_memory, np.set_printoptions, (np.ndarray, "setflags"))
def harmless(call: Call) -> Tagged:
    """A function that changes nothing that is traced, and whose result holds no data."""
    result = call.run()
    # `super()`, `isinstance()` and a progress bar depend on which object they were given.
    tag = call.rt.tape.join(call.site, *call.tags) if result is not None else 0
    return result, call.rt.tape.derive(call.site, "type", result, tag)


@instead(len)
def _length(call: Call) -> Tagged:
    if len(call.args) == 1 and (method := users_method(call.args[0], "__len__")):
        return call.rt.call(call.site, method, 0, call.args, call.tags, call.control)
    size = call.run()
    tag = size_tag(call.rt, call.site, call.args[0], call.tags[0])
    return size, call.rt.tape.derive(call.site, "size", size, tag)


@instead(abs, *_OPERATOR_FUNCTIONS)
def _operator(call: Call) -> Tagged:
    op = _OPERATOR_FUNCTIONS.get(call.function, "absolute")
    return call.rt.operate(call.site, op, False, tuple(call.args), tuple(call.tags), call.control)


@instead(getattr)
def _get_attribute(call: Call) -> Tagged:
    (target, name, *_), tags = call.args, call.tags
    rt, raised = call.rt, call.rt.raised
    chooser = rt.tape.join(call.site, tags[0], tags[1])
    try:
        return rt.get_attribute(call.site, target, chooser, name, call.control)
    except AttributeError:
        if len(tags) < 3:
            raise
    absence, rt.raised = rt.raised, raised
    return call.args[2], rt.tape.derive(call.site, "select", call.args[2], tags[2], 0, absence)


@instead(hasattr)
def _has_attribute(call: Call) -> Tagged:
    rt, site, found = call.rt, call.site, call.run()
    state = presence(rt, site, *call.args)
    return found, rt.tape.derive(site, "contains", found, state, rt.tape.join(site, *call.tags))


@instead(vars)
def _attribute_dict(call: Call) -> Tagged:
    call.run()
    return call.rt.get_attribute(call.site, *call.take(0), "__dict__", call.control)


@instead(delattr)
def _delete_attribute(call: Call) -> Tagged:
    (target, name), chooser = call.args, call.rt.tape.join(call.site, *call.tags)
    call.rt.delete_attribute(call.site, target, chooser, name, call.control)
    return None, 0


@instead(setattr)
def _set_attribute(call: Call) -> Tagged:
    (target, name, value), tags = call.args, call.tags
    chooser = call.rt.tape.join(call.site, tags[0], tags[1])
    call.rt.set_attribute(call.site, target, chooser, name, value, tags[2], call.control)
    return None, 0


@instead(functools.partial)
def _partial(call: Call) -> Tagged:
    result = call.run()
    if isinstance(call.args[0], functools.partial):  # It has been merged with the inner one.
        return result, call.rt.contents.join_all(call.site, [tag for _, tag in call.pairs()])
    call.rt.memory.link(result, (call.tags[1:], call.keywords))
    return result, call.tags[0]
