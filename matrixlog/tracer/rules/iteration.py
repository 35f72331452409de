"""Python's functions over iterables."""

import functools
import itertools
import math
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from matrixlog.model.recording import NO_ADDRESS
from matrixlog.tracer.rules.call import Call
from matrixlog.tracer.rules.opaque import opaque
from matrixlog.tracer.rules.table import instead
from matrixlog.tracer.streams import Items, collect, cursor_of, frame_of, place_of, size_tag, stream
from matrixlog.tracer.tape import NUMBERS, Tagged


def _stream(call: Call, position: int = 0) -> Items:
    if position >= len(call.args):
        call.run()  # Raises Python's own error for a missing argument.
    return stream(call.rt, call.site, call.args[position], call.tags[position], call.control)


def _folded(call: Call) -> Items:
    """The items of the first argument, for a call that makes one value of them all."""
    if isinstance(call.get(0), np.ndarray):
        call.tie("reduction")
    return _stream(call)


def _tuple(call: Call, pairs: Any) -> Tagged:
    return call.rt.built(
        call.site, tuple(value for value, _ in pairs), [tag for _, tag in pairs]
    ), 0


def _apply(call: Call, function: Tagged, *pairs: Tagged) -> Tagged:
    values, tags = [value for value, _ in pairs], [tag for _, tag in pairs]
    if (
        isinstance(function[0], operator.itemgetter)
        and len(keys := function[0].__reduce__()[1]) == 1
    ):
        return call.rt.get_item(call.site, *pairs[0], keys[0], 0, call.control)
    return call.rt.call(call.site, *function, values, tags, call.control)


def _positions(call: Call, streams: list[Items]) -> Callable[[], int]:
    return lambda: call.rt.tape.join(call.site, *(items.position() for items in streams))


def _rank(call: Call, streams: list[Items]) -> Callable[[], int] | None:
    """The `Items.rank` of an iterator that is made from `streams`."""
    ranks = [items.rank for items in streams if items.rank]
    return (lambda: call.rt.tape.join(call.site, *(rank() for rank in ranks))) if ranks else None


def _skips(value: Any) -> bool:
    """Whether an iterable may leave items out as it goes, so that their count varies."""
    return isinstance(value, types.GeneratorType | Items)


# Iterators


@instead(iter)
def _iter(call: Call) -> Tagged:
    if len(call.args) != 1:
        return opaque(call)
    if cursor_of(call.rt, call.args[0]):
        return call.args[0], call.tags[0]
    return _stream(call), 0


@instead(next, (types.GeneratorType, "send __next__"), (Items, "__next__"))
def _next(call: Call) -> Tagged:
    rt, site, source = call.rt, call.site, call.get(0)
    if not hasattr(source, "__next__"):
        return call.run(), 0
    if cursor := cursor_of(rt, source):
        cursor.made_at = 0  # Whoever takes one item leaves the rest to others.
    items = _stream(call)
    try:
        if call.name == "send" and (frame := frame_of(rt, source)):
            frame.sent = call.tags[1]
            value, tag = call.run(), frame.result[1]
            frame.sent = 0
        elif call.name == "send":
            return opaque(call)
        else:
            value, tag = next(items.pairs)
    except StopIteration:
        taken = cursor.node if cursor else 0
        if call.is_method or len(call.args) < 2:
            rt.reveal(site, taken, items.position(), "is")
            raise
        value, tag = call.args[1], rt.contents.load(site, call.args[1], call.tags[1], taken)
    return value, rt.contents.load(site, value, tag, place_of(rt, site, items))


@instead(enumerate)
def _enumerate(call: Call) -> Tagged:
    if not call.args:
        return opaque(call)
    items, (first, first_tag) = _stream(call), call.take(1, "start")
    numbered = enumerate(items.pairs, first or 0)
    tape, site, skips = call.rt.tape, call.site, _skips(call.args[0])

    def pairs() -> Iterator[Tagged]:
        for number, pair in numbered:
            place = place_of(call.rt, site, items, skips) if skips or items.rank else 0
            tag = tape.derive(site, "range", number, first_tag, place)
            yield _tuple(call, ((number, tag), pair))

    return Items(pairs(), items.position), 0


@instead(zip)
def _zip(call: Call) -> Tagged:
    streams = [_stream(call, position) for position in range(len(call.args))]
    rows = zip(*(items.pairs for items in streams), strict=call.get(None, "strict", False))
    position = _positions(call, streams)
    skips, load = any(map(_skips, call.args)), call.rt.contents.load
    # A dict's keys and values line up with each other in whatever order they are.
    rank = None if all(items.rank for items in streams) else _rank(call, streams)
    places = Items(iter(()), position, rank)

    def pairs() -> Iterator[Tagged]:
        for row in rows:
            value, _ = _tuple(call, row)
            place = place_of(call.rt, call.site, places, skips) if skips or rank else 0
            yield value, load(call.site, value, 0, place)

    return Items(pairs(), position, _rank(call, streams)), 0


@instead(reversed)
def _reversed(call: Call) -> Tagged:
    rt, site = call.rt, call.site
    call.run()
    source, tag = call.args[0], call.tags[0]
    extent = size_tag(rt, site, source, tag)
    if isinstance(source, range) and not extent:
        return Items((item, 0) for item in call.result), 0
    if isinstance(source, np.ndarray | list | tuple | range | str):
        positions = reversed(range(len(source)))
        pairs = (rt.get_item(site, source, tag, i, extent, call.control) for i in positions)
        return Items(pairs, lambda: extent), 0
    values, tags, _ = collect(rt, site, source, tag)
    return Items(zip(values[::-1], tags[::-1], strict=True), lambda: extent), 0


@instead(map)
def _map(call: Call) -> Tagged:
    streams = [_stream(call, position) for position in range(1, max(2, len(call.args)))]
    rows = zip(*(items.pairs for items in streams), strict=call.get(None, "strict", False))
    pairs = (_apply(call, call.take(0), *row) for row in rows)
    return Items(pairs, _positions(call, streams), _rank(call, streams)), 0


@instead(filter)
def _filter(call: Call) -> Tagged:
    rt, site, items = call.rt, call.site, _stream(call, 1)
    decided = 0

    def pairs() -> Iterator[Tagged]:
        nonlocal decided
        for value, tag in items.pairs:
            test = (
                (value, tag) if call.args[0] is None else _apply(call, call.take(0), (value, tag))
            )
            truth = rt.truth(site, *test)
            decided = rt.tape.derive(site, "add", None, decided, truth)
            if test[0]:
                yield value, rt.tape.derive(site, "select", value, tag, 0, truth)

    return Items(pairs(), lambda: rt.tape.join(site, decided, items.position()), items.rank), 0


_TAKES_ITERABLES = {
    **dict.fromkeys(("chain", "product", "zip_longest")),
    **dict.fromkeys(("islice", "cycle", "pairwise", "batched", "combinations"), 1),
    **dict.fromkeys(("permutations", "combinations_with_replacement"), 1),
}
"""How many leading arguments of each function in `itertools` are iterables; None for all."""


@instead(*(getattr(itertools, name) for name in _TAKES_ITERABLES if hasattr(itertools, name)))
def _rearrange(call: Call) -> Tagged:
    """These never look at the items, so they can be run on (value, tag) pairs."""
    count = len(call.args[: _TAKES_ITERABLES[call.name]])
    # The bounds of `islice` decide how many items are taken.
    call.control = call.rt.tape.join(call.site, call.control, *call.tags[count:])
    streams = [_stream(call, position) for position in range(count)]
    keywords = {name: value for name, (value, _) in call.keywords.items()}
    if call.name == "zip_longest":
        keywords["fillvalue"] = call.take(None, "fillvalue")
    rows = call.function(*(items.pairs for items in streams), *call.args[count:], **keywords)
    if call.name not in ("chain", "islice", "cycle"):
        rows = (_tuple(call, row) for row in rows)
    index, load = call.rt.tape.join(call.site, *call.tags[count:]), call.rt.contents.load
    pairs = ((value, load(call.site, value, tag, index)) for value, tag in rows)
    return Items(pairs, _positions(call, streams), _rank(call, streams)), 0


@instead((itertools.chain, "from_iterable"))
def _flatten(call: Call) -> Tagged:
    outer = _stream(call, 1)
    pairs = (pair for inner in outer.pairs for pair in stream(call.rt, call.site, *inner).pairs)
    return Items(pairs, outer.position), 0


@instead(itertools.count, itertools.repeat, np.ndindex)
def _counted(call: Call) -> Tagged:
    contents, site = call.rt.contents, call.site
    items, tag = call.run(), call.rest()
    return Items(
        (item, contents.adopt(site, "range", item, tag) if tag else 0) for item in items
    ), 0


@instead(np.ndenumerate)
def _enumerate_cells(call: Call) -> Tagged:
    cells = call.run()
    if not isinstance(array := call.args[0], np.ndarray):
        return opaque(call)
    tags = (tag for _, tag in stream(call.rt, call.site, array.flat, call.tags[0]).pairs)
    pairs = (
        _tuple(call, ((at, 0), (value, tag))) for (at, value), tag in zip(cells, tags, strict=True)
    )
    return Items(pairs), 0


# Folds


def _step(call: Call, op: str, total: Tagged, item: Tagged) -> Tagged:
    """`total` and `item` combined by the operator `op`."""
    function = {"add": operator.add, "multiply": operator.mul}[op]
    return _apply(call, (function, 0), total, item)


def _finished(call: Call, value: Any, tag: int, items: Items) -> Tagged:
    """The result of a fold, which also depends on how many items there were."""
    return value, call.rt.tape.derive(call.site, "select", value, tag, 0, items.position())


@instead(sum, math.fsum, math.prod)
def _total(call: Call) -> Tagged:
    items, op = _folded(call), "multiply" if call.function is math.prod else "add"
    first = call.take(1, "start")
    total = first if first[0] is not None else (int(op == "multiply"), 0)
    values = []
    # Step by step, so that the additions fall within the iterations of a generator's loop.
    for item in items.pairs:
        values.append(item[0])
        if type(item[0]) in NUMBERS and type(total[0]) in NUMBERS:
            with np.errstate(all="ignore"):
                total = _step(call, op, total, item)
        else:
            total = _step(call, op, total, item)
    if type(total[0]) not in NUMBERS:
        return _finished(call, total[0], total[1], items)
    call.args[0] = values  # The real function may round differently from step to step.
    return _finished(call, call.run(), total[1], items)


@instead(functools.reduce)
def _reduce(call: Call) -> Tagged:
    items = _stream(call, 1)
    start = [call.take(2, "initial")] * (len(call.pairs()) > 2)
    step = functools.partial(_apply, call, call.take(0))
    value, tag = functools.reduce(step, items.pairs, *start)
    return _finished(call, value, tag, items)


@instead(itertools.accumulate)
def _accumulate(call: Call) -> Tagged:
    items, function, start = _stream(call), call.take(1, "func"), call.take(None, "initial")
    step = functools.partial(_apply, call, function if function[0] else (operator.add, 0))
    totals = itertools.accumulate(items.pairs, step, initial=None if start[0] is None else start)
    return Items(totals, items.position), 0


@instead(any, all)
def _any(call: Call) -> Tagged:
    rt, site, items = call.rt, call.site, _folded(call)
    stops_at, op = (True, "logical_or") if call.function is any else (False, "logical_and")
    tag = 0
    for item in items.pairs:
        truth = bool(item[0])
        tag = rt.tape.derive(site, op, truth, tag, rt.truth(site, *item))
        if truth is stops_at:
            return _finished(call, truth, tag, items)
    return _finished(call, not stops_at, tag, items)


def keyed_by(call: Call, item: Tagged) -> Tagged:
    """What the call's `key` makes of an item, with a tag for all of it."""
    function = call.take(None, "key")
    key = item if function[0] is None else _apply(call, function, item)
    return key[0], call.rt.contents.deep(call.site, *key)


@instead(min, max)
def _extreme(call: Call) -> Tagged:
    tape, op = call.rt.tape, "maximum" if call.function is max else "minimum"
    beats = operator.gt if call.function is max else operator.lt
    items = _folded(call) if len(call.args) < 2 else Items(zip(call.args, call.tags, strict=True))
    name = f"the {op} so far"
    best: Tagged | None = None
    for item in items.pairs:
        key, tag = keyed_by(call, item)
        tag = tag or (tape.constant(key) if type(key) in NUMBERS else 0)
        if best is None:
            best, best_key = item, key
            rivalry = tape.node(tape.variant(call.site, "copy", name), tag, 0, 0, NO_ADDRESS, key)
            continue
        if beats(key, best_key):
            best, best_key = item, key
        rivalry = tape.node(
            tape.variant(call.site, op, name), rivalry, tag, 0, NO_ADDRESS, best_key
        )
    if best is None:
        call.args[0] = ()
        return _finished(call, call.run(), call.take(None, "default")[1], items)
    if best[0] is not best_key or type(best_key) not in NUMBERS:
        rivalry = tape.derive(call.site, "select", best[0], best[1], 0, rivalry)
    return _finished(call, best[0], rivalry, items)


def sort_items(call: Call, values: list[Any], tags: list[int]) -> tuple[list[Any], list[int], int]:
    """The values in the call's order, their tags, and the tag of that order."""
    keys = [keyed_by(call, item) for item in zip(values, tags, strict=True)]
    reverse, reverse_tag = call.take(None, "reverse")
    order = sorted(range(len(keys)), key=lambda i: keys[i][0], reverse=reverse or False)
    rivalry = call.rt.contents.join_all(call.site, [reverse_tag, *(tag for _, tag in keys)])
    return [values[i] for i in order], [tags[i] for i in order], rivalry


@instead(sorted)
def _sorted(call: Call) -> Tagged:
    rt, site = call.rt, call.site
    if len(call.args) != 1:
        call.run()
    values, tags, extent = collect(rt, site, call.args[0], call.tags[0], ordered=False)
    values, tags, order = sort_items(call, values, tags)
    order = rt.tape.join(site, order, extent)
    tags = [
        rt.contents.load(site, value, tag, order) for value, tag in zip(values, tags, strict=True)
    ]
    rt.contents.build(site, values, tags, extent)
    return values, 0
