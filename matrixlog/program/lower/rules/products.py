"""Products of arrays. Each is a sum over the axes that `einsum` would give one letter."""

import string
from collections import Counter
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from matrixlog.program.build import FALSE, ONE, TRUE, ZERO, all_of, apply, cast, const, minus, times
from matrixlog.program.lower import arrays, indexing
from matrixlog.program.lower.arrays import as_cells, operation
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.library import rule
from matrixlog.program.lower.options import DOUBLE, axes_of, common_type, constant, is_none
from matrixlog.program.lower.positions import probe
from matrixlog.program.lower.reductions import Reduction
from matrixlog.program.lower.rules import joins, statistics, views
from matrixlog.program.lower.values import (
    NONE,
    Cells,
    Items,
    Lazy,
    Position,
    Refusal,
    Slice,
    Static,
    Value,
    integer,
)
from matrixlog.program.nodes import Expr, Load, Op
from matrixlog.program.scalars import INT
from matrixlog.program.walk import parts

Factor = tuple[Cells, Sequence[object]]
"""An array, and a label for each of its axes."""

_CHEAP = ("add", "subtract", "multiply", "negative", "cast", "max", "conjugate")
"""Operations that cost less to do again than a load does."""


def _for_reuse(ctx: Context, cells: Cells) -> Cells:
    """A factor each of whose cells is used many times. A costly formula is stored first."""
    found = list(parts(cells.cell(probe(cells.shape))))
    # Inside a loop a new array can keep the loop from being spread, so more is done again.
    is_cheap = sum(isinstance(each, Load) for each in found) <= (3 if ctx.is_in_a_cell else 1)
    is_cheap &= all(
        each.meaning in _CHEAP or each.type == INT for each in found if isinstance(each, Op)
    )
    return cells if is_cheap else as_cells(ctx, arrays.snapshot(ctx, cells))


def contracted(
    ctx: Context, factors: Sequence[Factor], kept: Sequence[object], *, broadcasts: bool = False
) -> Value:
    """The product of the factors, summed over the labels that are not `kept`."""
    if all(cells.type.family == "bool" for cells, _ in factors):
        raise Refusal("multiplies matrices of booleans")
    lengths: dict[object, Expr] = {}
    for cells, labels in factors:
        for label, length in zip(labels, cells.shape, strict=True):
            first = lengths.setdefault(label, length)
            if broadcasts and not ctx.same(first, length):
                arrays.equal_lengths(ctx, first, length)
            elif not broadcasts:
                arrays.require_equal(
                    ctx, (first,), (length,), "the inner lengths of the product differ"
                )
    order = [*kept, *(label for label in lengths if label not in kept)]
    long = {label for label in order if ctx.constant(lengths[label]) is None}
    is_summed = len(order) > len(kept)
    factors = [
        (_for_reuse(ctx, cells) if is_summed and long - set(labels) else cells, labels)
        for cells, labels in factors
    ]
    of = common_type(*(cells.type for cells, _ in factors))

    def cell(position: Position) -> Expr:
        along = dict(zip(order, position, strict=True))
        terms = [cells.cell(tuple(along[each] for each in labels)) for cells, labels in factors]
        if len(terms) > 2:  # Two narrow integers would wrap before they met the third.
            terms = [cast(each, of) for each in terms]
        return cast(reduce(partial(apply, "multiply"), terms), of)

    terms = Lazy(tuple(lengths[label] for label in order), of, cell)
    if not is_summed:
        return terms
    return Reduction(terms, range(len(kept), len(order))).of(ctx, "sum", of)


def _paired(ctx: Context, a: Cells, b: Cells, first: Sequence[int], second: Sequence[int]) -> Value:
    """Sums over these axes of each, and keeps the others in order."""
    left = [("shared", first.index(k)) if k in first else ("a", k) for k in range(len(a.shape))]
    right = [("shared", second.index(k)) if k in second else ("b", k) for k in range(len(b.shape))]
    return contracted(
        ctx, [(a, left), (b, right)], [n for n in (*left, *right) if n[0] != "shared"]
    )


@rule(np.dot)
def dot(ctx: Context, a: Value, b: Value) -> Value:
    left, right = as_cells(ctx, a), as_cells(ctx, b)
    return _paired(ctx, left, right, [len(left.shape) - 1], [max(len(right.shape) - 2, 0)])


@rule(np.matmul)
def _matmul(ctx: Context, a: Value, b: Value, /) -> Value:
    left, right = as_cells(ctx, a), as_cells(ctx, b)
    if len(left.shape) < 2 or len(right.shape) < 3:
        return dot(ctx, left, right)
    stack = arrays.broadcast(ctx, [left.shape[:-2], right.shape[:-2]])
    factors: list[Factor] = []
    for cells, labels in ((left, "ik"), (right, "kj")):
        shape = (*stack, *cells.shape[-2:])
        spread = Lazy(shape, cells.type, arrays.stretched(ctx, cells, shape))
        factors.append((spread, [*range(len(stack)), *labels]))
    return contracted(ctx, factors, [*range(len(stack)), "i", "j"])


@rule(np.inner)
def _inner(ctx: Context, a: Value, b: Value, /) -> Value:
    left, right = as_cells(ctx, a), as_cells(ctx, b)
    return _paired(ctx, left, right, [len(left.shape) - 1], [len(right.shape) - 1])


@rule(np.vdot)
def _vdot(ctx: Context, a: Value, b: Value, /) -> Value:
    left, right = (arrays.flattened(as_cells(ctx, each)) for each in (a, b))
    return dot(
        ctx, operation(ctx, "conjugate", left) if left.type.family == "complex" else left, right
    )


@rule(np.outer)
def _outer(ctx: Context, a: Value, b: Value) -> Value:
    left, right = (arrays.flattened(as_cells(ctx, each)) for each in (a, b))
    return _paired(ctx, left, right, [], [])


_TWO = const(2)


@rule(np.tensordot)
def _tensordot(ctx: Context, a: Value, b: Value, axes: Value = _TWO) -> Value:
    left, right = as_cells(ctx, a), as_cells(ctx, b)
    if not isinstance(axes, Items):
        count = constant(ctx, axes)
        axes = Items(tuple(Items(tuple(map(const, r))) for r in (range(-count, 0), range(count))))
    if len(axes.items) != 2:
        raise Refusal("gives np.tensordot axes that are not a pair")
    first, second = (
        axes_of(ctx, k, len(c.shape)) for k, c in zip(axes.items, (left, right), strict=True)
    )
    if len(first) != len(second) or len(left.shape) == len(right.shape) == len(first):
        raise Refusal("gives np.tensordot axes that do not pair up, or that leave none")
    return _paired(ctx, left, right, first, second)


@rule(np.kron)
def _kron(ctx: Context, a: Value, b: Value) -> Value:
    ndim = max(len(as_cells(ctx, each).shape) for each in (a, b))
    left, right = (views.at_least(ndim, ctx, each) for each in (a, b))

    def cell(position: Position) -> Expr:
        block, inside = (
            tuple(map(partial(apply, meaning), position, right.shape))
            for meaning in ("floor_divide", "modulo")
        )
        return apply("multiply", left.cell(block), right.cell(inside))

    return Lazy(
        tuple(map(times, left.shape, right.shape)), common_type(left.type, right.type), cell
    )


def _labels(letters: str, ndim: int | None, dots: int) -> list[object]:
    """The labels of one operand, or with `ndim` None of the result. Those of `...` are numbers."""
    before, has_dots, after = letters.partition("...")
    count = dots if ndim is None else ndim - len(before + after)
    if (
        not all(each in string.ascii_letters for each in before + after)
        or count < 0
        or (count and not has_dots)
    ):
        raise Refusal("gives np.einsum subscripts that do not fit its operands")
    return [*before, *range(-count, 0), *after]


@rule(np.einsum)
def _einsum(ctx: Context, subscripts: Value, /, *values: Value, optimize: Value = FALSE) -> Value:
    if not (isinstance(subscripts, Static) and type(subscripts.value) is str):
        raise Refusal("gives np.einsum subscripts that are not a string")
    given, has_arrow, result = subscripts.value.replace(" ", "").partition("->")
    if given.count(",") + 1 != len(values):
        raise Refusal("gives np.einsum subscripts that do not fit its operands")
    found = [as_cells(ctx, each) for each in values]
    factors = [
        (c, _labels(s, len(c.shape), 0)) for c, s in zip(found, given.split(","), strict=True)
    ]
    uses = Counter(label for _, labels in factors for label in labels)
    if not has_arrow:
        result = "..." + "".join(sorted(n for n in uses if isinstance(n, str) and uses[n] == 1))
    kept = _labels(result, None, sum(isinstance(label, int) for label in uses))
    if len(set(kept)) < len(kept) or not set(kept) <= set(uses):
        raise Refusal("gives np.einsum subscripts that do not fit its operands")
    # With `optimize`, NumPy takes two factors at a time, which can be a power of n less work.
    while len(factors) > 2 and optimize != FALSE:
        rest = {*kept, *(label for _, labels in factors[2:] for label in labels)}
        needed = [n for n in dict.fromkeys((*factors[0][1], *factors[1][1])) if n in rest]
        factors[:2] = [
            (as_cells(ctx, contracted(ctx, factors[:2], needed, broadcasts=True)), needed)
        ]
    made = contracted(ctx, factors, kept, broadcasts=True)
    is_view = len(found) == 1 and isinstance(made, Lazy)
    return (
        arrays.standing_for_view(ctx, found[0], made)
        if is_view and isinstance(made, Lazy)
        else made
    )


@rule(np.cross)
def _cross(ctx: Context, a: Value, b: Value) -> Value:
    pair, three = [arrays.total(ctx, as_cells(ctx, each)) for each in (a, b)], const(3)
    ctx.assume(
        all_of(*(apply("eq", each.shape[-1], three) for each in pair)), "vectors have 3 cells"
    )
    left, right = (
        [
            indexing.index(ctx, each, [*[Slice()] * (len(each.shape) - 1), const(k)])
            for k in range(3)
        ]
        for each in pair
    )

    def part(k: int) -> Value:
        i, j = (k + 1) % 3, (k + 2) % 3
        first, second = (operation(ctx, "multiply", left[m], right[n]) for m, n in ((i, j), (j, i)))
        return operation(ctx, "subtract", first, second)

    found = tuple(map(part, range(3)))
    ndim = max(len(each.shape) for each in pair)
    return as_cells(ctx, Items(found)) if ndim == 1 else arrays.stacked(ctx, found, ndim - 1)


@rule(np.cov)
def _covariance(
    ctx: Context,
    m: Value,
    y: Value = NONE,
    rowvar: Value = TRUE,
    bias: Value = FALSE,
    ddof: Value = NONE,
) -> Value:
    rows: list[Value] = []
    for each in (m,) if is_none(y) else (m, y):
        cells = statistics.real_cells(ctx, each)
        if len(cells.shape) == 2 and not constant(
            ctx, rowvar
        ):  # NumPy's versions differ on one row.
            ctx.assume(apply("ne", cells.shape[0], ONE), "there is more than one observation")
            cells = views.permuted(cells, (1, 0))
        rows.append(arrays.converted(ctx, views.at_least(2, ctx, cells), DOUBLE))
    table = joins.concatenated(ctx, Items(tuple(rows)))
    if len(table.shape) != 2:
        raise Refusal("takes the covariance of an array of over two axes")
    ctx.assume(apply("gt", table.shape[0], ONE), "the covariance is of two variables or more")
    lost = const(int(not constant(ctx, bias))) if is_none(ddof) else integer(ddof)
    mean = Reduction(table, [1], keepdims=True).of(ctx, "mean")
    centred = as_cells(
        ctx, arrays.snapshot(ctx, as_cells(ctx, operation(ctx, "subtract", table, mean)))
    )
    free = apply("max", minus(table.shape[1], lost), ZERO)
    return operation(ctx, "divide", _paired(ctx, centred, centred, [1], [1]), free)


@rule(np.corrcoef)
def _correlation(ctx: Context, x: Value, y: Value = NONE, rowvar: Value = TRUE) -> Value:
    covariance = as_cells(ctx, _covariance(ctx, x, y, rowvar))

    def cell(at: Position) -> Expr:
        value = covariance.cell(at)
        for k in at:
            value = apply("divide", value, apply("sqrt", covariance.cell((k, k))))
        return apply("minimum", apply("maximum", value, const(-1)), ONE)

    return Lazy(covariance.shape, covariance.type, cell)
