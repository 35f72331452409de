"""NumPy functions that combine the cells along an axis."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from matrixlog.model.recording import Ints, Number
from matrixlog.tracer.rules.call import Call
from matrixlog.tracer.rules.table import after
from matrixlog.tracer.tape import numeric

_FOLDS = {
    **{"sum": "add", "prod": "multiply", "any": "logical_or", "all": "logical_and"},
    **{"max": "maximum", "amax": "maximum", "nanmax": "fmax", "argmax": "maximum"},
    **{"min": "minimum", "amin": "minimum", "nanmin": "fmin", "argmin": "minimum"},
    **{
        "cumsum": "add",
        "cumprod": "multiply",
        "cumulative_sum": "add",
        "cumulative_prod": "multiply",
    },
}


def lanes(nodes: Ints, axis: Any) -> Ints:
    """The nodes with `axis` (None for all, or a tuple) made into one last axis."""
    axes = range(nodes.ndim) if axis is None else normalize_axis_tuple(axis, nodes.ndim)
    moved = np.moveaxis(nodes, list(axes), range(-len(axes), 0))
    kept = moved.shape[: nodes.ndim - len(axes)]
    return moved.reshape(*kept, math.prod(moved.shape[len(kept) :]))


def _number(call: Call) -> int:
    return Number.INT if numeric(call.result)[1] in (Number.INT, Number.BOOL) else Number.FLOAT


def _finish(call: Call, op: str, left: Ints, right: Ints | int = 0) -> int:
    """Give the result of a reduction, which also depends on how many cells there were."""
    shape = np.shape(call.result)
    call.tie("reduction")
    if left.size == math.prod(shape):
        left, right = left.reshape(shape), np.reshape(right, shape) if np.ndim(right) else right
    return call.give(op, left, right, call.extent)


def _fold(call: Call, op: str, nodes: Ints, axis: Any) -> Ints:
    contents, site = call.rt.contents, call.site
    if "where" in call.keywords:
        mask = call.nodes(None, "where")
        kept = np.where(call.get(None, "where"), nodes, 0)
        values = np.where(call.get(None, "where"), call.rt.tape.values(nodes), 0)
        nodes = contents.make(site, "select", values, kept, 0, mask)
    total = contents.fold(site, op, lanes(nodes, axis), _number(call))
    if call.get(None, "initial") is not None:
        total = contents.combine(site, op, call.nodes(None, "initial"), total, _number(call))
    return total


@after("sum prod any all max amax min amin nanmax nanmin argmax argmin")
def _reduce(call: Call) -> int:
    total = _fold(call, _FOLDS[call.name], call.nodes(0, "a"), call.get(1, "axis"))
    return _finish(call, call.name if call.name.startswith("arg") else "copy", total)


@after("", (np.ufunc, "reduce"))
def _ufunc_reduce(call: Call) -> int:
    op = call.take(0)[0].__name__
    return _finish(call, "copy", _fold(call, op, call.nodes(1, "array"), call.get(2, "axis", 0)))


@after("trace")
def _trace(call: Call) -> int:
    axes = (call.get(1, "offset", 0), call.get(2, "axis1", 0), call.get(3, "axis2", 1))
    return _finish(call, "copy", _fold(call, "add", np.diagonal(call.nodes(0, "a"), *axes), -1))


@after("mean average var std")
def _moment(call: Call) -> int:
    contents, site, tape = call.rt.contents, call.site, call.rt.tape
    if call.keywords.keys() & {"where", "mean", "returned"}:
        raise NotImplementedError
    nodes, axis = call.nodes(0, "a"), call.get(1, "axis")
    cells = lanes(nodes, axis)
    count: Ints | int = tape.constant(cells.shape[-1])
    if call.name == "average" and call.get(2, "weights") is not None:
        weights = call.nodes(2, "weights")
        weights = lanes(weights, axis) if weights.shape == nodes.shape else weights.ravel()
        count = np.broadcast_to(contents.fold(site, "add", weights), cells.shape[:-1])
        cells = contents.combine(site, "multiply", cells, weights)
    total = contents.fold(site, "add", cells)
    if call.name in ("mean", "average"):
        return _finish(call, "divide", total, count)
    offsets = contents.combine(
        site, "subtract", cells, contents.combine(site, "divide", total, count)[..., None]
    )
    total = contents.fold(site, "add", contents.combine(site, "square", offsets))
    count = tape.constant(cells.shape[-1] - call.get(4, "ddof", call.get(None, "correction", 0)))
    if call.name == "var":
        return _finish(call, "divide", total, count)
    return _finish(call, "sqrt", contents.combine(site, "divide", total, count))


@after("linalg.norm linalg.vector_norm")
def _norm(call: Call) -> int:
    order, axis = call.get(1, "ord"), call.get(2, "axis")
    nodes = call.nodes(0, "x")
    euclidean = order in (None, "fro") or (
        order == 2 and (nodes.ndim == 1 or isinstance(axis, int))
    )
    total = call.rt.contents.fold(call.site, "norm" if euclidean else "join", lanes(nodes, axis))
    return _finish(call, "absolute" if euclidean else "linalg.norm", total)


@after(
    "median nanmedian ptp count_nonzero nansum nanprod nanmean nanstd nanvar nanargmax nanargmin"
)
@after("percentile quantile nanpercentile nanquantile")
def _statistic(call: Call) -> int:
    axis = call.get(2 if "ntile" in call.name else 1, "axis")
    total = call.rt.contents.fold(call.site, "join", lanes(call.nodes(0, "a"), axis))
    if call.get(None, "keepdims") and total.size != np.size(call.result):
        total = total.reshape(np.shape(call.result)[1:])
    return _finish(call, call.name, total)


@after("trapezoid")
def _trapezoid(call: Call) -> int:
    total = call.rt.contents.fold(
        call.site, "add", lanes(call.nodes(0, "y"), call.get(3, "axis", -1))
    )
    return _finish(call, "scale", total)


@after("allclose array_equal array_equiv")
def _compare_all(call: Call) -> int:
    call.tie("reduction")
    return call.give(call.name, call.rest())


def _running(call: Call, op: str, nodes: Ints, axis: int | None) -> int:
    call.tie("scan")
    if axis is None:
        nodes, axis = nodes.ravel(), 0
    totals = call.rt.contents.running(
        call.site, op, np.moveaxis(nodes, axis, 0), np.moveaxis(call.result, axis, 0)
    )
    return call.give("copy", np.moveaxis(totals, 0, axis))


@after("cumsum cumprod cumulative_sum cumulative_prod nancumsum nancumprod")
def _cumulative(call: Call) -> int:
    if call.get(None, "include_initial"):
        raise NotImplementedError
    return _running(
        call, _FOLDS[call.name.removeprefix("nan")], call.nodes(0, "a"), call.get(1, "axis")
    )


@after("", (np.ufunc, "accumulate"))
def _ufunc_accumulate(call: Call) -> int:
    return _running(call, call.take(0)[0].__name__, call.nodes(1, "array"), call.get(2, "axis", 0))


@after("", (np.ufunc, "reduceat"))
def _ufunc_reduce_at(call: Call) -> int:
    contents, site = call.rt.contents, call.site
    op, axis, starts = (
        call.take(0)[0].__name__,
        call.get(3, "axis", 0),
        list(call.get(2, "indices")),
    )
    nodes, bounds = np.moveaxis(call.nodes(1, "array"), axis, -1), call.nodes(2, "indices")
    totals = [
        contents.fold(site, op, nodes[..., start : max(stop, start + 1)], _number(call))
        for start, stop in zip(starts, [*starts[1:], nodes.shape[-1]], strict=True)
    ]
    index = contents.combine(site, "join", bounds, np.append(bounds[1:], np.int32(0)))
    call.tie("reduction")
    stacked = np.stack(totals, axis=-1)
    return call.give(
        "load", *(np.moveaxis(x, -1, axis) for x in np.broadcast_arrays(stacked, index))
    )


@after("fft.fft fft.ifft fft.rfft fft.irfft fft.hfft fft.ihfft")
@after("fft.fft2 fft.ifft2 fft.rfft2 fft.irfft2 fft.fftn fft.ifftn fft.rfftn fft.irfftn")
def _transform(call: Call) -> int:
    """Every frequency depends on every sample along the transformed axes."""
    nodes = call.nodes(0, "a")
    if call.name.endswith(("2", "n")):
        sizes = call.get(1, "s")
        every = (-2, -1) if call.name.endswith("2") else range(-len(sizes or nodes.shape), 0)
        axes = call.get(2, "axes") or tuple(every)
    else:
        axes = (call.get(2, "axis", -1),)
    total = call.rt.contents.fold(call.site, "norm", lanes(nodes, axes))
    call.tie("reduction")
    return call.give(
        "fft", np.expand_dims(total, tuple(normalize_axis_tuple(axes, nodes.ndim))), 0, call.extent
    )
