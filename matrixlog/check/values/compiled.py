"""Compiles a function with Numba, as it is or with noise. Importing this module imports Numba."""

import ast
import types
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import overload, register_jitable

from matrixlog.analysis.tolerance import Accuracy
from matrixlog.check.values import library
from matrixlog.check.values import noise as arithmetic
from matrixlog.check.values.noise import dividend, jitter, marked, moved, terms, totals, updated
from matrixlog.check.values.rewrite import NOISE, STEPS, UNKNOWN, Rewriter, Style, rewritten
from matrixlog.tracer.linker import is_users, numba_original

Function = Callable[..., Any]
nb: Any = numba


class Unsupported(Exception):
    """The function does something whose noise cannot be compiled."""


def compiled(function: Any, accuracy: Accuracy | None = None, forgives: bool = False) -> Function:
    """The compiled copy (see `rewrite`) of a function and its helpers; noisy if given `accuracy`.

    It compiles on its first call, which raises if Numba does not support the code.
    """
    return _Compiler(accuracy, forgives).version(function)


class _Compiler:
    def __init__(self, accuracy: Accuracy | None, forgives: bool) -> None:
        self._accuracy = accuracy
        self._style = Style(self._rewrite_call, accuracy is not None, Exception if forgives else ())
        self._versions: dict[Any, Function | None] = {}

    def version(self, function: Any) -> Function:
        python = numba_original(function) or function
        if not isinstance(python, types.FunctionType):
            raise Unsupported("It is not a plain function.")
        if python not in self._versions:
            self._versions[python] = None
            # Without the bounds check, a stray index would end the process.
            jit = nb.njit(boundscheck=True, error_model="numpy")
            self._versions[python] = jit(rewritten(python, self._style))
        if (version := self._versions[python]) is None:
            raise Unsupported(f"{python.__name__} is recursive.")
        return version

    def _rewrite_call(self, node: ast.Call, function: Any, rewriter: Rewriter) -> ast.expr:
        if is_users(numba_original(function) or function):
            front = [ast.Name(name, ast.Load()) for name in (NOISE, STEPS)]
            version = rewriter.refer(self.version(function))
            return ast.Call(version, [*front, *node.args], node.keywords)
        if self._accuracy is None:
            return node
        args = node.args
        if function is UNKNOWN and isinstance(method := node.func, ast.Attribute):
            if method.attr in (*library.SUMS, *library.PRODUCTS):
                _refuse_axes(len(args) + len(node.keywords) > (method.attr in library.PRODUCTS))
                method.value = rewriter.call(terms, method.value, 0)
                return rewriter.call(totals, node)
            return node
        if library.is_allocation(function):
            return ast.Call(rewriter.refer(marked), [node], [])
        if library.is_sum(function) or library.is_product(function):
            _refuse_axes(len(args) + len(node.keywords) > 1 + library.is_product(function))
            helper = _vector_terms if library.is_product(function) else terms
            node.args = [rewriter.call(helper, each, 0) for each in args]
            return rewriter.call(totals, node)
        if (operation := library.operator_of(function)) and len(args) == 2:
            return rewriter.call(arithmetic.OPERATORS[operation], *args)
        if rule := library.rule_of(function, self._accuracy):
            if rule.argument:
                as_float = ast.BinOp(args[0], ast.Mult(), ast.Constant(1.0))
                args[0] = rewriter.call(jitter, as_float, float(rule.argument), 0.0)
            return rewriter.call(jitter, node, float(rule.relative), float(rule.absolute))
        if library.noisy_version(function, self._accuracy):
            raise Unsupported(f"{function.__name__} has no compiled noise.")
        return node


def _refuse_axes(has_axes: bool) -> None:
    if has_axes:
        raise Unsupported("A sum along an axis has no compiled noise.")


def _vector_terms(noise: arithmetic.Noise, x: Any, count: int) -> Any:
    """`terms` for an operand of a product. Compiled code supports it for vectors alone."""
    return terms(noise, x, count)


# What follows tells Numba how to compile the functions of `noise`, for each type of argument.

for _formula in (
    *(arithmetic.rounded, arithmetic.fraction, arithmetic.is_long, moved),
    *(arithmetic.term_error, arithmetic.leaning),
    *dict.fromkeys(error for _, error in arithmetic.OPERATIONS.values()),
):
    nb.extending.register_jitable(error_model="numpy")(_formula)


def _kind(*operands: Any) -> str:
    """`array`, `complex` or `float` if any operand is one; "" if no operand is inexact."""
    cells = [getattr(each, "dtype", each) for each in operands]
    if not any(isinstance(each, nb.types.Float | nb.types.Complex) for each in cells):
        return ""
    if any(isinstance(each, nb.types.Array) for each in operands):
        return "array"
    return "complex" if any(isinstance(each, nb.types.Complex) for each in cells) else "float"


@register_jitable
def _settled(noise: Any, x: float, error: float) -> float:
    value = moved(noise, x, error)
    return float(value if value == value else x)


@register_jitable
def _settled_complex(noise: Any, z: complex, error: float) -> complex:
    return complex(_settled(noise, z.real, error), _settled(noise, z.imag, error))


def _register(name: str, plain: Any, error: Any) -> None:
    is_sum = name in ("add", "subtract", "difference")

    def on_floats(noise: Any, a: Any, b: Any) -> Any:
        x, y = np.float64(a), np.float64(b)
        exact = plain(x, y)
        return _settled(noise, exact, error(x, y, exact))

    def on_complex(noise: Any, a: Any, b: Any) -> Any:
        exact = plain(a, b)
        return _settled_complex(noise, exact, 2 * (abs(a) + abs(b) if is_sum else abs(exact)))

    scalar = nb.njit(error_model="numpy")(on_floats)
    each = nb.vectorize(lambda width, salt, factor, a, b: scalar((width, salt, factor), a, b))

    def on_arrays(noise: Any, a: Any, b: Any) -> Any:
        return each(noise[0], noise[1], noise[2], a, b).astype(plain(a, b).dtype)

    def on_others(noise: Any, a: Any, b: Any) -> Any:
        return plain(a, b)

    @overload(arithmetic.OPERATORS[name], jit_options={"error_model": "numpy"}, strict=False)
    def choose(noise: Any, a: Any, b: Any) -> Any:
        kind = _kind(a, b) or (_kind(a, b, nb.float64) if name == "divide" else "")
        return {"float": on_floats, "complex": on_complex, "array": on_arrays, "": on_others}[kind]


for _name, _rule in arithmetic.OPERATIONS.items():
    _register(_name, *_rule)


def _jitter_one(width: Any, salt: Any, factor: Any, x: Any, relative: Any, absolute: Any) -> Any:
    return _settled((width, salt, factor), np.float64(x), relative * abs(x) + absolute)


_jitter_each = nb.vectorize(_jitter_one)


@overload(jitter, strict=False)
def _jitter(noise: Any, x: Any, relative: Any, absolute: Any) -> Any:
    return {
        "float": lambda noise, x, relative, absolute: _settled(
            noise, np.float64(x), relative * abs(x) + absolute
        ),
        "complex": lambda noise, x, relative, absolute: _settled_complex(
            noise, x, relative * abs(x) + absolute
        ),
        "array": lambda noise, x, relative, absolute: _jitter_each(
            noise[0], noise[1], noise[2], x, relative, absolute
        ).astype(x.dtype),
        "": lambda noise, x, relative, absolute: x,
    }[_kind(x)]


@overload(dividend, strict=False)
def _dividend(noise: Any, a: Any, b: Any) -> Any:
    if _kind(a, b) == "float":
        error = arithmetic.quotient_error
        return lambda noise, a, b: _settled(
            noise, np.float64(a), abs(a) * error(1.0, np.float64(b), 1.0)
        )
    return lambda noise, a, b: jitter(noise, a, 2.0, 0.0)


@overload(terms, strict=False)
def _terms(noise: Any, x: Any, count: Any) -> Any:
    def with_errors(noise: Any, x: Any, count: Any) -> Any:
        cells = x.flatten()
        for at in range(cells.size):
            value = np.float64(cells[at])
            error = arithmetic.term_error(value, cells.size)
            leant = value + np.sign(value) * error * arithmetic.leaning(noise)
            cells[at] = _settled(noise, leant, error)
        return cells.reshape(x.shape)

    return with_errors if _kind(x) == "array" else lambda noise, x, count: x


@overload(totals, strict=False)
def _totals(noise: Any, x: Any) -> Any:
    def each(noise: Any, x: Any) -> Any:
        cells = x.flatten()
        for at in range(cells.size):
            cells[at] = totals(noise, cells[at])
        return cells.reshape(x.shape)

    def one(noise: Any, x: Any) -> Any:
        wide = np.float64(x)
        return _settled(noise, wide, arithmetic.product_error(wide, wide, wide))

    return {"array": each, "float": one}.get(_kind(x), lambda noise, x: x)


@overload(_vector_terms, strict=False)
def _terms_of_vectors(noise: Any, x: Any, count: Any) -> Any:
    is_vector = getattr(x, "ndim", 0) <= 1
    return (lambda noise, x, count: terms(noise, x, count)) if is_vector else None


@overload(arithmetic.for_total, strict=False)
def _for_total(noise: Any, total: Any) -> Any:
    upward = arithmetic.UPWARD
    if isinstance(total, nb.types.Array):
        return lambda noise, total: noise
    return lambda noise, total: (noise[0] * (noise[1] != upward), noise[1], noise[2])


@overload(updated, strict=False)
def _updated(target: Any, value: Any) -> Any:
    def in_place(target: Any, value: Any) -> Any:
        target[:] = value
        return target

    is_mutable = isinstance(target, nb.types.Array | nb.types.List)
    return in_place if is_mutable else lambda target, value: value


register_jitable(marked)
