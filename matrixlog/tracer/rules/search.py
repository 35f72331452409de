"""NumPy functions in which the values decide where cells go: sorts, searches and scatters."""

from typing import Any

import numpy as np

from matrixlog.model.recording import Ints, Number
from matrixlog.tracer import indexing
from matrixlog.tracer.rules.call import Call
from matrixlog.tracer.rules.elementwise import where
from matrixlog.tracer.rules.reduce import lanes
from matrixlog.tracer.rules.table import after
from matrixlog.tracer.shadows import AnyArray


def _lane_orders(call: Call, nodes: Ints, axis: int) -> Ints:
    """For each lane along `axis`, one node for the order of its cells."""
    call.tie("sort")
    return np.expand_dims(call.rt.contents.fold(call.site, "join", lanes(nodes, axis)), axis)


@after("sort partition argsort argpartition")
def _sort(call: Call) -> int:
    array = call.get(0, "a")
    nodes, axis = call.nodes(0, "a"), call.get(2 if "partition" in call.name else 1, "axis", -1)
    if axis is None:
        nodes, axis = nodes.ravel(), 0
    order = _lane_orders(call, nodes, axis)
    if call.name.startswith("arg"):
        return call.give(call.name, order, 0, call.extent)
    # The n-th smallest result came from the n-th smallest cell, whose value is on the tape.
    result = array if call.result is None else call.result
    sources = np.take_along_axis(
        nodes, np.argsort(call.rt.tape.values(nodes), axis, "stable"), axis
    )
    moved = np.empty_like(nodes)
    np.put_along_axis(moved, np.argsort(result, axis, "stable"), sources, axis)
    tag = call.give("load", moved, order, call.extent, to=result)
    return 0 if call.result is None else tag


@after("lexsort")
def _sort_by_keys(call: Call) -> int:
    keys = call.rt.contents.fold(call.site, "join", lanes(call.nodes(0, "keys"), 0))
    return call.give("argsort", _lane_orders(call, keys, call.get(1, "axis", -1)), 0, call.extent)


@after("nonzero flatnonzero argwhere where")
def _nonzero(call: Call) -> int:
    if len(call.args) == 3:
        return where(call)
    mask = np.asarray(call.get(0, "a")) != 0
    call.tie("compaction")
    places, count = indexing.ranks(call.rt, call.site, mask, call.nodes(0, "a"))
    call.extent = call.rt.tape.join(call.site, call.extent, count)
    for result in call.result if isinstance(call.result, tuple) else [call.result]:
        call.give("nonzero", places[:, None] if call.name == "argwhere" else places, to=result)
    return 0


@after("unique unique_values unique_counts unique_inverse unique_all union1d intersect1d setdiff1d")
def _as_set(call: Call) -> int:
    """Any cell can change every result, and how many there are."""
    call.extent = inputs = call.rest()
    call.tie("sort")
    for result in call.result if isinstance(call.result, tuple) else [call.result]:
        call.give(call.name, inputs, to=result)
    return 0


@after("searchsorted digitize isin unravel_index")
def _look_up(call: Call) -> int:
    """Each query depends on itself and on the whole table."""
    queries = call.nodes(1, "v") if call.name == "searchsorted" else call.nodes(0, "x")
    table = call.rest()
    if not isinstance(call.result, tuple):
        return call.give(call.name, queries, table)
    tags = [call.give(call.name, queries, table, to=result) for result in call.result]
    call.rt.contents.build(call.site, call.result, tags)
    return 0


@after("ravel_multi_index")
def _flat_index(call: Call) -> int:
    columns = [call.nodes_of(*item) for item in call.rt.contents.items(call.site, *call.take(0))]
    stacked = np.stack(np.broadcast_arrays(*columns), axis=-1)
    return call.give(call.name, call.rt.contents.fold(call.site, "join", stacked))


@after("interp")
def _interpolate(call: Call) -> int:
    if call.get(5, "period") is not None:
        raise NotImplementedError
    contents, site = call.rt.contents, call.site
    above = np.searchsorted(call.get(1, "xp"), call.get(0, "x"), side="right")
    ends = [np.take(call.nodes(2, "fp"), at, mode="clip") for at in (above - 1, above)]
    place = contents.combine(
        site, "join", call.nodes(0, "x"), contents.join_all(site, call.nodes(1, "xp"))
    )
    return call.give("interp", contents.combine(site, "join", *ends), place)


def _fold_groups(
    call: Call, op: str, groups: AnyArray, terms: Ints, starts: Ints
) -> tuple[AnyArray, Ints]:
    """Fold each group's terms, in order, onto its start. Gives the groups and their last nodes."""
    tape, order = call.rt.tape, np.argsort(groups, kind="stable")
    groups, terms, starts = groups[order], terms[order], starts[order]
    call.tie("scatter")
    is_first = np.diff(groups, prepend=-1) != 0
    values = np.full(len(terms), np.nan)
    if op in ("add", "subtract") and len(terms):
        steps = tape.values(terms) * (1 if op == "add" else -1)
        totals, first = np.cumsum(steps), np.flatnonzero(is_first)[np.cumsum(is_first) - 1]
        values = totals - totals[first] + steps[first] + tape.values(starts)
    previous = np.where(is_first, starts, tape.size - 1 + np.arange(len(terms)))
    site = tape.variant(call.site, op)
    number = np.maximum(np.maximum(tape.numbers(terms), tape.numbers(starts)), Number.INT)
    nodes = tape.block(site, terms.shape, previous, terms, values=(values, number))
    is_last = np.roll(is_first, -1)
    return groups[is_last], nodes[is_last]


@after("", (np.ufunc, "at"))
def _ufunc_at(call: Call) -> int:
    rt, site, tape = call.rt, call.site, call.rt.tape
    op, (array, tag), (key, key_tag) = call.take(0)[0].__name__, call.take(1), call.take(2)
    shadow = rt.memory.shadow(array, site)
    selection = indexing.select(rt, site, shadow, key, key_tag)
    addresses = selection.addresses(shadow)[..., 0]
    index: Any = tape.join(site, tag, selection.index)
    if selection.advanced or selection.masks:
        index = rt.contents.combine(
            site, "join", indexing.index_nodes(rt, site, selection, shadow, addresses.ndim), index
        )
    operand = call.nodes(3) if len(call.args) > 3 else np.array(tape.constant(0), np.int32)
    numbers = (tape.values(operand), tape.numbers(operand))
    load = tape.variant(site, "load")
    terms = tape.block(load, addresses.shape, operand, index, values=numbers).ravel()
    cells, totals = _fold_groups(call, op, addresses.ravel(), terms, tape.held(addresses).ravel())
    one_each = np.unique(addresses, return_index=True)[1]
    index = np.broadcast_to(index, addresses.shape).ravel()[one_each, None]
    values = np.ravel(array[key])[one_each]
    control = tape.join(site, call.control, selection.extent)
    rt.contents.write(
        tape.variant(site, "store"), shadow, cells[:, None], values, totals[:, None], index, control
    )
    return 0


def _binned(
    call: Call, counts: AnyArray, bins: AnyArray, keys: Ints, weights: Ints | None, limits: int = 0
) -> None:
    """A bin takes its data from its own samples. Any sample could have fallen into it."""
    tape = call.rt.tape
    inside = (bins >= 0) & (bins < counts.size)
    terms = np.full(keys.shape, tape.constant(1), np.int32) if weights is None else weights.ravel()
    zeros = np.full(keys.shape, tape.constant(0), np.int32)
    filled, totals = _fold_groups(call, "add", bins[inside], terms[inside], zeros[inside])
    nodes = np.zeros(counts.size, np.int32)
    nodes[filled] = totals
    every = tape.join(
        call.site, call.rt.contents.join_all(call.site, keys), call.extent, limits, call.rest()
    )
    call.give("load", nodes, every, to=counts)


@after("bincount")
def _count_integers(call: Call) -> int:
    weights = call.nodes(1, "weights") if call.get(1, "weights") is not None else None
    keys = call.nodes(0, "x")
    if len(call.result) > call.get(2, "minlength", 0):
        call.extent = call.rt.tape.join(
            call.site, call.extent, call.rt.contents.join_all(call.site, keys)
        )
    _binned(call, call.result, np.asarray(call.get(0, "x"), np.intp), keys, weights)
    return 0


@after("histogram")
def _histogram(call: Call) -> int:
    if call.get(3, "density"):
        raise NotImplementedError
    rt, site, (counts, edges) = call.rt, call.site, call.result
    weights = call.nodes(4, "weights") if call.get(4, "weights") is not None else None
    samples, keys = np.ravel(call.get(0, "a")), call.nodes(0, "a").ravel()
    limits = rt.tape.join(
        site,
        *(rt.contents.deep(site, *pair) for pair in (call.take(1, "bins"), call.take(2, "range"))),
    )
    if not np.ndim(call.get(1, "bins", 10)) and call.get(2, "range") is None:
        limits = rt.tape.join(site, limits, rt.contents.join_all(site, keys))
    rt.contents.adopt(site, "range", edges, limits)
    bins = (
        np.where(samples == edges[-1], counts.size, np.searchsorted(edges, samples, side="right"))
        - 1
    )
    _binned(call, counts, bins, keys, weights, limits)
    return 0
