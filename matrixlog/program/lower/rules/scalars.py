"""Comparisons with a tolerance, and functions of `math` that are written in terms of others."""

import math
from functools import partial, reduce

import numpy as np

from matrixlog.program.build import ONE, ZERO, all_of, apply, as_int, cast, const
from matrixlog.program.lower import arrays, library
from matrixlog.program.lower.arrays import as_cells, elementwise, operation
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.library import rule
from matrixlog.program.lower.options import FLAG, INDEX, listed, shape_of
from matrixlog.program.lower.positions import size, unflattened
from matrixlog.program.lower.rules.statistics import reduced
from matrixlog.program.lower.values import (
    SCALARS,
    Items,
    Refusal,
    Static,
    Value,
    describe_value,
    integer,
    scalar,
)
from matrixlog.program.nodes import Dim, Expr
from matrixlog.program.operators import operator_for
from matrixlog.program.scalars import Type

_RELATIVE, _ABSOLUTE = const(1e-5), const(1e-8)


@rule(np.isclose)
def _isclose(
    ctx: Context, a: Value, b: Value, rtol: Value = _RELATIVE, atol: Value = _ABSOLUTE
) -> Value:
    def close(x: Expr, y: Expr, relative: Expr, absolute: Expr) -> Expr:
        if y.type.family != "float":
            y = cast(y, Type.of(np.float64))
        margin = apply("add", absolute, apply("multiply", relative, apply("abs", y)))
        near = apply("le", apply("abs", apply("subtract", x, y)), margin)
        return cast(
            apply("or", all_of(near, apply("isfinite", y)), apply("eq", x, y)), Type.of(np.bool_)
        )

    return elementwise(ctx, close, [a, b, rtol, atol])


@rule(np.allclose)
def _allclose(
    ctx: Context, a: Value, b: Value, rtol: Value = _RELATIVE, atol: Value = _ABSOLUTE
) -> Value:
    return apply("truth", scalar(reduced("all", ctx, _isclose(ctx, a, b, rtol, atol))))


@rule(math.dist)
def _distance(ctx: Context, p: Value, q: Value, /) -> Value:
    wide = Type.of(np.float64)
    ends = [
        elementwise(ctx, lambda cell: cast(cell, wide), [as_cells(ctx, each)]) for each in (p, q)
    ]
    total = reduced("sum", ctx, operation(ctx, "square", operation(ctx, "subtract", *ends)))
    return apply("to_float", apply("sqrt", scalar(total)))


@rule(math.log)
def _logarithm(ctx: Context, x: Value, base: Value | None = None, /) -> Value:
    row = operator_for(math.log)
    assert row is not None
    found = [apply(row, scalar(each), at=ctx.at) for each in (x, base) if each is not None]
    return reduce(partial(apply, "divide", at=ctx.at), found)


@rule(math.hypot)
def _hypot(ctx: Context, first: Value, second: Value, /, *others: Value) -> Value:
    row = operator_for(math.hypot)
    assert row is not None
    return reduce(partial(apply, row, at=ctx.at), map(scalar, (first, second, *others)))


@rule(np.array_equal)
def _array_equal(ctx: Context, a1: Value, a2: Value) -> Value:
    first, second = as_cells(ctx, a1), as_cells(ctx, a2)
    if len(first.shape) != len(second.shape):
        raise Refusal("compares arrays whose numbers of axes differ")
    for pair in zip(first.shape, second.shape, strict=True):
        if not ctx.same(*pair):
            arrays.equal_lengths(ctx, *pair)
    return apply("truth", scalar(reduced("all", ctx, operation(ctx, "eq", first, second))))


@rule(np.shape)
def _shape(ctx: Context, a: Value) -> Value:
    return Items(() if isinstance(a, SCALARS) else as_cells(ctx, a).shape)


rule(np.ndim)(lambda ctx, a: const(len(listed(_shape(ctx, a)))))
rule(np.size)(lambda ctx, a: size(tuple(map(scalar, listed(_shape(ctx, a))))))


@rule(math.prod)
def _product(ctx: Context, factors: Value, /) -> Value:
    if not isinstance(factors, Items):
        raise Refusal(f"gives math.prod {describe_value(factors)}", "Use np.prod.")
    return reduce(partial(apply, "multiply"), map(scalar, factors.items), as_int(ONE))


@rule(np.unravel_index)
def _unravel_index(ctx: Context, indices: Value, shape: Value) -> Value:
    flat, lengths = as_int(arrays.settled(ctx, integer(indices), "position")), shape_of(shape)
    is_valid = all_of(
        *(apply("ge", each, ZERO) for each in (flat, *lengths) if not isinstance(each, Dim)),
        apply("lt", flat, size(lengths)),
    )
    ctx.require(is_valid, "ValueError", "the index is out of bounds for the shape")
    return Items(tuple(cast(each, INDEX) for each in unflattened(flat, lengths)))


@rule(np.isin)
def _isin(ctx: Context, element: Value, test_elements: Value) -> Value:
    """For a few values that are spelled out."""
    if not isinstance(test_elements, Items):
        raise Refusal("gives np.isin an array of values to look for")

    def is_among(cell: Expr, *values: Expr) -> Expr:
        return cast(
            reduce(partial(apply, "or"), (apply("eq", cell, each) for each in values)), FLAG
        )

    return elementwise(ctx, is_among, [as_cells(ctx, element), *map(scalar, test_elements.items)])


@rule(isinstance)
def _isinstance(ctx: Context, value: Value, classes: Value, /) -> Value:
    """Of arrays and fixed values. A number's class can differ from the example's."""
    wanted = [each.value for each in listed(classes) if isinstance(each, Static)]
    kind = (
        np.ndarray
        if library.is_array(value)
        else type(value.value)
        if isinstance(value, Static)
        else None
    )
    if isinstance(value, SCALARS) and all(
        each in (np.ndarray, list, tuple, str) for each in wanted
    ):
        kind = int
    if (
        kind is None
        or not all(isinstance(e, type) for e in wanted)
        or len(wanted) < len(listed(classes))
    ):
        raise Refusal(f"tests the class of {describe_value(value)}")
    return const(issubclass(kind, tuple(e for e in wanted if isinstance(e, type))))


@rule(np.isscalar)
def _isscalar(ctx: Context, element: Value) -> Value:
    if not (isinstance(element, SCALARS) or library.is_array(element)):
        raise Refusal(f"tests the class of {describe_value(element)}")
    return const(isinstance(element, SCALARS))
