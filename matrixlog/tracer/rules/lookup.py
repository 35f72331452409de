"""Finds the rule for a call."""

import functools
import io
import types

import numpy as np

from matrixlog.tracer.contents import ATOMS
from matrixlog.tracer.rules.call import Call
from matrixlog.tracer.rules.elementwise import ufunc
from matrixlog.tracer.rules.mapping import vectorized
from matrixlog.tracer.rules.scalars import SCALAR_FUNCTIONS, harmless, of_scalars, whole
from matrixlog.tracer.rules.small import ufunc_of_few
from matrixlog.tracer.rules.table import FUNCTIONS, METHODS, Rule, apply_rule
from matrixlog.tracer.tape import NUMBERS

_HARMLESS_MODULES = frozenset(
    ("time", "logging", "warnings", "tqdm", "matrixlog.log", "typing", "_io", "pprint", "rich")
)
_IN_MEMORY = (io.StringIO, io.BytesIO)
"""Files whose contents the function can go on to use."""
_PURE_MODULES = frozenset(("math", "cmath", "statistics", "fractions", "decimal", "re", "_struct"))


def find_rule(call: Call, tag: int) -> Rule | None:
    """The rule for a call to a function with the tag `tag`. A method's receiver joins `args`."""
    function = call.function
    is_scalar = id(function) in SCALAR_FUNCTIONS and call.args and not call.keywords
    if is_scalar and all(type(value) in NUMBERS for value in call.args):
        return of_scalars
    if rule := FUNCTIONS.get(id(function)):
        return rule
    if isinstance(function, np.ufunc):
        return lambda call: ufunc_of_few(call) or apply_rule(ufunc, call)
    if type(function).__name__ == "DUFunc":  # numba.vectorize
        return functools.partial(apply_rule, ufunc)
    if isinstance(function, np.vectorize):
        call.chooser = tag
        return vectorized
    receiver = getattr(function, "__self__", None)
    is_method = receiver is not None and not isinstance(receiver, types.ModuleType)
    module = str(getattr(type(receiver) if is_method else function, "__module__", ""))
    if is_method:
        kinds = (
            (receiver, *type(receiver).__mro__)
            if isinstance(receiver, type)
            else type(receiver).__mro__
        )
        rule = next((METHODS[key] for kind in kinds if (key := (kind, call.name)) in METHODS), None)
        if rule or (isinstance(receiver, (*ATOMS, np.generic)) and not isinstance(receiver, type)):
            call.args, call.tags, call.is_method = [receiver, *call.args], [tag, *call.tags], True
            return rule or whole
    if module in _HARMLESS_MODULES or module.partition(".")[0] in _HARMLESS_MODULES:
        is_output = call.name in ("write", "flush") and not isinstance(receiver, _IN_MEMORY)
        return harmless if module != "_io" or is_output else None
    if call.name == "prange" and module.startswith("numba"):
        call.function = range
        return of_scalars
    return whole if module in _PURE_MODULES else None
