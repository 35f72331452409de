"""The noise of a call of NumPy, `math` or SciPy. Calls that only pick or move values get none."""

import builtins
import functools
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from matrixlog.analysis.tolerance import Accuracy
from matrixlog.check.values.noise import (
    OPERATORS,
    Noise,
    for_total,
    jitter,
    marked,
    terms,
    totals,
    updated,
)

Function = Callable[..., Any]


class Rule(NamedTuple):
    """The error of a function of one number, in roundings (see `noise.jitter`)."""

    argument: float
    """Of the argument, which the GPU first scales or reduces to a small range."""
    relative: float
    absolute: float


SUMS = ("sum", "mean", "average", "var", "std", "cumsum", "prod", "cumprod", "norm", "trace")
"""Functions and methods that fold an array, whole or along an `axis`."""
PRODUCTS = ("dot", "vdot", "matmul", "inner")
_EXACT_UFUNCS = re.compile(
    "absolute|fabs|negative|positive|sign|copysign|maximum|minimum|fmax|fmin|floor|ceil|trunc|rint"
    "|conjugate|heaviside|ldexp|nextafter|spacing|remainder|fmod|floor_divide|clip"
)
_OTHER_FUNCTION = Rule(2, 8, 4)
"""For a function that WGSL lacks, which a kernel has to build from several that it has."""
_RULES = {
    name: rule
    for names, rule in {
        "square deg2rad rad2deg radians degrees": Rule(0, 1, 0),
        "sqrt reciprocal hypot dist": Rule(0, 3, 0),
        "exp exp2 cosh": Rule(2, 4, 0),
        "expm1 sinh": Rule(2, 4, 4),
        "log log2 log10 log1p": Rule(0, 4, 4),
        "tanh": Rule(0, 4, 16),
        "erf erfc gamma lgamma cbrt asinh acosh atanh": _OTHER_FUNCTION,
    }.items()
    for name in names.split()
}
_ALIASES = {"pow": "power", "float_power": "power", "subtract": "difference"}
_MIXING = re.compile(
    "einsum|tensordot|convolve|correlate|interp|polyval|cross|outer|gradient|trapezoid|cov"
    "|corrcoef|linspace|bincount"
)
"""NumPy's other functions that compute. Those of `linalg`, `fft` and the packages below do too."""
_COMPUTING_PACKAGES = ("numpy.linalg", "numpy.fft", "scipy", "skimage")
_USUAL_TERMS = 16
"""Assumed of a library's function where its arguments do not tell how many terms it sums."""


def _name(function: Any) -> str:
    """The name of a function of NumPy, `math` or the builtins, and "" for any other object."""
    name = getattr(function, "__name__", "")
    homes = (np, np.linalg, math, builtins)
    is_known = isinstance(name, str) and any(getattr(x, name, None) is function for x in homes)
    return name if is_known else ""


def operator_of(function: Any) -> str | None:
    """The entry of `OPERATORS` that a function such as `np.add` or `math.pow` is."""
    name = _ALIASES.get(_name(function), _name(function))
    return name if name in OPERATORS else None


def is_sum(function: Any) -> bool:
    return _name(function).removeprefix("nan") in (*SUMS, "fsum")


def is_product(function: Any) -> bool:
    return _name(function) in PRODUCTS


def is_allocation(function: Any) -> bool:
    return function is np.empty or function is np.empty_like


def rule_of(function: Any, accuracy: Accuracy) -> Rule | None:
    """The rule of an elementwise function that rounds, or None for any other."""
    is_ufunc = isinstance(function, np.ufunc)
    name = function.__name__ if is_ufunc else _name(function)
    angle = name.replace("arc", "a")
    if angle in ("sin", "cos", "tan"):
        sine = accuracy.sine / accuracy.ulp / 2
        return Rule(2 + sine * (angle == "tan"), 2, sine)
    if angle in ("asin", "acos", "atan", "atan2"):
        error = accuracy.arctangent if "tan" in angle else accuracy.arcsine
        return Rule(0, 4, error / accuracy.ulp / 2)
    if name in _RULES:
        return _RULES[name]
    is_other = is_ufunc and not _EXACT_UFUNCS.fullmatch(name) and function.nout == 1
    return _OTHER_FUNCTION if is_other and not is_product(function) else None


def noisy_version(function: Any, accuracy: Accuracy) -> Function | None:
    """A library's function as one that takes the noise first, or None if it needs no noise."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if isinstance(owner, np.ndarray) and name in (*SUMS, *PRODUCTS):
        whole = _product if name in PRODUCTS else _sum
        return lambda noise, *args, **kw: whole(getattr(np, name), noise, owner, *args, **kw)
    if owner is np.add and name in ("reduce", "accumulate"):
        return functools.partial(_sum, function)
    if owner is np.add and name == "at":
        return lambda noise, to, at, x: function(to, at, terms(noise, x, _per_cell(x, to)))
    if is_allocation(function):
        return lambda noise, *args, **kwargs: marked(function(*args, **kwargs))
    if function is builtins.sum or function is math.fsum:
        return _running_sum
    if is_sum(function):
        return functools.partial(_sum, function)
    if is_product(function):
        return functools.partial(_product, function)
    if operation := operator_of(function):
        return functools.partial(_operation, function, OPERATORS[operation])
    if accuracy.single and name in ("abs", "absolute", "angle"):
        return functools.partial(_of_complex, function)
    if rule := rule_of(function, accuracy):
        return functools.partial(_elementwise, function, rule)
    is_library = str(getattr(function, "__module__", "")).startswith(_COMPUTING_PACKAGES)
    if _MIXING.fullmatch(_name(function)) or (is_library and not isinstance(function, type)):
        return functools.partial(_mixing, function)
    return None


def _of_complex(function: Function, noise: Noise, z: Any, *args: Any, **kwargs: Any) -> Any:
    """`abs` or `angle`. Of a complex64 they round, which shows once a double is made of them."""
    result = function(z, *args, **kwargs)
    return jitter(noise, result, 3, 0) if np.iscomplexobj(z) else result


def _per_cell(values: Any, target: Any) -> int:
    return max(_USUAL_TERMS, np.size(values) // max(1, np.size(target)))


def _running_sum(noise: Noise, items: Any, /, start: Any = 0) -> Any:
    return functools.reduce(
        functools.partial(OPERATORS["add"], for_total(noise, start)), items, start
    )


def _finished(noise: Noise, result: Any, rule: Rule, is_in_place: bool) -> Any:
    value = jitter(noise, result, rule.relative, rule.absolute)
    if not is_in_place:
        return value
    result[...] = value
    return result


def _operation(function: Function, noisy: Function, noise: Noise, *args: Any, **kw: Any) -> Any:
    if len(args) == 2 and not kw and not any(isinstance(x, list | tuple) for x in args):
        result = noisy(noise, *args)
        return float(result) if function is math.pow else result
    return _elementwise(function, Rule(0, 1, 0), noise, *args, **kw)


def _elementwise(function: Function, rule: Rule, noise: Noise, *args: Any, **kwargs: Any) -> Any:
    if rule.argument and not isinstance(args[0], list | tuple):
        args = (jitter(noise, args[0] * 1.0, rule.argument, 0), *args[1:])
    is_in_place = "out" in kwargs or len(args) > getattr(function, "nin", len(args))
    return _finished(noise, function(*args, **kwargs), rule, is_in_place)


def _sum(function: Function, noise: Noise, x: Any, *args: Any, **kwargs: Any) -> Any:
    axis = kwargs.get("axis", args[0] if args and _name(function) != "norm" else None)
    count = 0
    if isinstance(x, np.ndarray) and isinstance(axis, int | tuple):
        count = int(np.prod(np.take(x.shape, axis)))
    return _totalled(noise, function(terms(noise, x, count), *args, **kwargs), *args, **kwargs)


def _product(function: Function, noise: Noise, a: Any, b: Any, *args: Any, **kwargs: Any) -> Any:
    count = np.shape(a)[-1] if np.ndim(a) else 1
    result = function(terms(noise, a, count), terms(noise, b, count), *args, **kwargs)
    return _totalled(noise, result, *args, **kwargs)


def _totalled(noise: Noise, result: Any, *args: Any, **kwargs: Any) -> Any:
    """`totals`, in place if the result is one of the other arguments, as with `out=`."""
    is_given = any(result is each for each in (*args, *kwargs.values()))
    return updated(result, totals(noise, result)) if is_given else totals(noise, result)


def _mixing(function: Function, noise: Noise, *args: Any, **kwargs: Any) -> Any:
    """Call a function that mixes its operands' cells in ways unknown, with noise on those cells."""
    arrays = [x for x in args if isinstance(x, np.ndarray)]
    name, count = getattr(function, "__name__", ""), _USUAL_TERMS
    if arrays and ("conv" in name or "correl" in name):
        count = max(count, min(x.size for x in arrays))
    elif arrays and name in ("einsum", "tensordot"):
        count = max(count, *(max(x.shape, default=1) for x in arrays))
    if "weights" in kwargs:
        kwargs["weights"] = terms(noise, kwargs["weights"], count)
    noisy = [terms(noise, x, count) for x in args]
    before = [x.copy() if x is not own else None for x, own in zip(noisy, args, strict=True)]
    result = function(*noisy, **kwargs)
    for own, x, was in zip(args, noisy, before, strict=True):
        if was is not None and not np.array_equal(x, was, equal_nan=True):
            own[...] = x  # It was an output.
    return jitter(noise, result, 1, 0) if result is not kwargs.get("out") else result
