"""Iterates over anything, giving each item with its tag."""

import itertools
import types
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from matrixlog.tracer import indexing, keyed
from matrixlog.tracer.linker import Frame, users_method
from matrixlog.tracer.memory import SEQUENCES
from matrixlog.tracer.tape import Tagged

if TYPE_CHECKING:
    from matrixlog.tracer.runtime import Runtime

ZEROS = itertools.repeat(0)


class Items:
    """Stands in for `zip`, `enumerate` and their kind: an iterator that knows its items' tags."""

    __slots__ = ("heard", "pairs", "position")

    def __init__(self, pairs: Iterator[Tagged], position: Callable[[], int] = int) -> None:
        self.pairs = pairs
        self.position = position
        """Gives the tag of the number of items so far; at the end, of their number."""
        self.heard: list[Tagged] | None = None
        """Collects what code that is not followed takes from here."""

    def __iter__(self) -> "Items":
        return self

    def __next__(self) -> Any:
        pair = next(self.pairs)
        if self.heard is not None:
            self.heard.append(pair)
        return pair[0]


def frame_of(rt: "Runtime", source: Any) -> Frame | None:
    """The frame of a generator that runs rewritten code."""
    link = rt.memory.links.get(id(source)) if isinstance(source, types.GeneratorType) else None
    return link.to if link else None


def stream(rt: "Runtime", site: int, source: Any, tag: int) -> Items:
    """`iter(source)`, with tags."""
    if isinstance(source, Items):
        return source
    if frame := frame_of(rt, source):
        return Items((frame.result for _ in source), lambda: frame.position)
    if method := users_method(source, "__iter__"):
        iterator, tag = rt.call(site, method, 0, [source], [tag], 0)
        if step := users_method(iterator, "__next__"):
            return Items(_stepped(rt, site, step, iterator, tag))
        return stream(rt, site, iterator, tag)
    if type(source).__module__.startswith("tqdm") and source.iterable is not None:
        return stream(rt, site, source.iterable, tag)
    iterator = iter(source)
    pairs = _pairs(rt, site, source, tag)
    if pairs is None:
        gap = rt.gap(
            site, f"iterating over {type(source).__name__}", rt.contents.deep(site, source, tag)
        )
        pairs = ((item, rt.contents.adopt(site, "copy", item, gap)) for item in iterator)
        return Items(pairs, lambda: gap)
    extent = size_tag(rt, site, source, tag)
    return Items(pairs, lambda: extent)


def size_tag(rt: "Runtime", site: int, source: Any, tag: int) -> int:
    """The tag of `len(source)`. All rows of an array are equally long, whichever was chosen."""
    if isinstance(source, np.ndarray):
        return rt.memory.extent(source)
    link = rt.memory.links.get(id(source))
    return rt.tape.join(site, tag, rt.memory.extent(link.to if link else source))


def _pairs(rt: "Runtime", site: int, source: Any, tag: int) -> Iterator[Tagged] | None:
    if isinstance(source, np.ndarray | np.flatiter):
        return _cells(rt, site, source, tag)
    if isinstance(source, SEQUENCES):
        return _live(rt, site, source, tag)
    if isinstance(source, tuple | str | bytes | range):
        frozen = rt.memory.frozen.get(id(source))
        if isinstance(source, range) and (start := tag or (frozen and frozen.tags[0])):
            return ((item, rt.tape.derive(site, "range", item, start)) for item in source)
        tags = frozen.tags if frozen and not isinstance(source, range) else ZEROS
        load = rt.contents.load
        return ((item, load(site, item, own, tag)) for item, own in zip(source, tags, strict=False))
    return keyed.pairs(rt, site, source, tag)


def _cells(rt: "Runtime", site: int, array: Any, tag: int) -> Iterator[Tagged]:
    shadow = indexing.shadow_of(rt, site, array)
    cells = rt.memory.grids[1].get(id(array))
    for position in range(len(array)):
        if cells is None or tag:
            yield indexing.get(rt, site, shadow, tag, position, 0)
        else:
            yield array[position], rt.tape.holder_cell.cell_contents[cells[position]]


def _live(rt: "Runtime", site: int, items: Any, tag: int) -> Iterator[Tagged]:
    """A list may change while it is iterated over."""
    addresses = rt.contents.slots(site, items).addresses
    for position, item in enumerate(items):
        if len(addresses) != len(items):
            rt.contents.slots(site, items)
        node = rt.tape.holder_cell.cell_contents[addresses[position]]
        yield item, rt.contents.load(site, item, node, tag) if tag else node


def _stepped(rt: "Runtime", site: int, step: Any, iterator: Any, tag: int) -> Iterator[Tagged]:
    while True:
        try:
            yield rt.call(site, step, 0, [iterator], [tag], 0)
        except StopIteration:
            return


def collect(rt: "Runtime", site: int, source: Any, tag: int) -> tuple[list[Any], list[int], int]:
    """All items, their tags, and the tag of their number.

    Where a generator skips items, the place of each one depends on those skipped before it.
    """
    items = stream(rt, site, source, tag)
    counts = items is source or isinstance(source, types.GeneratorType)
    values, tags = [], []
    for value, own in items.pairs:
        values.append(value)
        tags.append(rt.contents.load(site, value, own, items.position()) if counts else own)
    return values, tags, items.position()


def delegate(
    rt: "Runtime", site: int, frame: Frame, source: Any, tag: int
) -> Generator[Any, Any, Any]:
    """`yield from source`, handing each item's tag to `frame`."""
    inner = frame_of(rt, source)
    if inner is None:
        for frame.result in stream(rt, site, source, tag).pairs:
            yield frame.result[0]
        frame.result = (None, 0)
        return None
    step, argument = source.send, None
    while True:
        try:
            inner.sent = frame.sent
            item = step(argument)
        except StopIteration as stop:
            frame.result = inner.result if stop.value is not None else (None, 0)
            return stop.value
        frame.result, frame.position = inner.result, inner.position
        try:
            step, argument = source.send, (yield item)
        except GeneratorExit:
            source.close()
            raise
        except BaseException as error:
            step, argument = source.throw, error
