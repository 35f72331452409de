"""Iterates over anything, giving each item with its tag."""

import itertools
import types
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from matrixlog.model.recording import NO_ADDRESS
from matrixlog.tracer import indexing, keyed
from matrixlog.tracer.cursors import Cursor, advancing_site
from matrixlog.tracer.linker import Frame, users_method
from matrixlog.tracer.memory import SEQUENCES
from matrixlog.tracer.tape import Tagged

if TYPE_CHECKING:
    from matrixlog.tracer.runtime import Runtime

ZEROS = itertools.repeat(0)


class Items:
    """Stands in for `zip`, `enumerate` and their kind: an iterator that knows its items' tags."""

    __slots__ = ("cursor", "heard", "on_leaving", "pairs", "position", "rank")

    def __init__(
        self,
        pairs: Iterator[Tagged],
        position: Callable[[], int] = int,
        rank: Callable[[], int] | None = None,
    ) -> None:
        self.pairs = pairs
        self.position = position
        """Gives the tag of the number of items so far; at the end, of their number."""
        self.rank = rank
        """For the items of a dict, gives the tag of the latest one's place in its order."""
        self.cursor = Cursor()
        self.on_leaving: Callable[[int], None] | None = None
        """As in `LoopLog`."""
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


def stream(rt: "Runtime", site: int, source: Any, tag: int, control: int = 0) -> Items:
    """`iter(source)`, with tags. `control` is the branch under which items will be taken."""
    if cursor := cursor_of(rt, source):
        frame = frame_of(rt, source)
        items = Items((frame.result for _ in source), lambda: frame.position) if frame else source
        if cursor.claim(rt.tape, site):
            return items
        return _counted(rt, site, items, cursor, tag, control)
    if method := users_method(source, "__iter__"):
        iterator, tag = rt.call(site, method, 0, [source], [tag], control)
        if step := users_method(iterator, "__next__"):
            return Items(_stepped(rt, site, step, iterator, tag, control))
        return stream(rt, site, iterator, tag, control)
    if type(source).__module__.startswith("tqdm") and source.iterable is not None:
        return stream(rt, site, source.iterable, tag, control)
    iterator = iter(source)
    if entries := keyed.entries(rt, site, source, tag):
        size = size_tag(rt, site, source, tag)
        return Items(entries[0], lambda: size, entries[1])
    pairs = _pairs(rt, site, source, tag)
    if pairs is None:
        name = f"iterating over {type(source).__name__}"
        gap = rt.gap(site, name, rt.contents.deep(site, source, tag))
        return Items(_unfollowed(rt, site, iterator, name, gap), lambda: gap)
    extent = size_tag(rt, site, source, tag)
    return Items(pairs, lambda: extent)


def cursor_of(rt: "Runtime", source: Any) -> Cursor | None:
    """How far an iterator has got, if it is one that is followed."""
    if isinstance(source, Items):
        return source.cursor
    frame = frame_of(rt, source)
    return frame.cursor if frame else None


def _counted(
    rt: "Runtime", site: int, items: Items, cursor: Cursor, tag: int, control: int
) -> Items:
    """The rest of an iterator's items, each depending on how many were taken before it."""
    tape, advancing = rt.tape, advancing_site(rt.tape, site)
    control = tape.join(advancing, control, tag)

    def pairs() -> Iterator[Tagged]:
        before = cursor.count
        for value, own in items.pairs:
            own = rt.contents.load(site, value, own, tape.join(site, cursor.node, tag))
            cursor.advance(tape, advancing, 1, control)
            yield value, own
        if cursor.count == before:  # Finding nothing left shows what others have taken.
            tape.derive(site, "is", False, cursor.node)

    counted = Items(pairs(), items.position, items.rank)
    counted.on_leaving = lambda branch: cursor.advance(tape, advancing, 0, branch)
    return counted


def _unfollowed(rt: "Runtime", site: int, iterator: Any, name: str, gap: int) -> Iterator[Tagged]:
    """Getting each item is a gap of its own, since it runs code that may remember the last."""
    each = rt.tape.variant(site, "gap", name)
    for item in iterator:
        outcome = rt.tape.node(each, gap, 0, 0, NO_ADDRESS, None)
        yield item, rt.contents.adopt(site, "copy", item, outcome)


def in_order(rt: "Runtime", site: int, items: Items) -> Iterator[Tagged]:
    """A dict's items for a loop, with an `order` node each. The analysis says if that matters."""
    for pair in items.pairs:
        rt.tape.derive(site, "order", None, items.rank() if items.rank else 0)
        yield pair


def place_of(rt: "Runtime", site: int, items: Items, skips: bool = True) -> int:
    """The tag of the latest item's place among all. With `skips`, some may have been left out."""
    return rt.tape.join(site, items.position() if skips else 0, items.rank() if items.rank else 0)


def size_tag(rt: "Runtime", site: int, source: Any, tag: int) -> int:
    """The tag of `len(source)`. All rows of an array are equally long, whichever was chosen."""
    if isinstance(source, np.ndarray):
        return rt.tape.join(site, rt.memory.extent(source), tag * (tag in rt.rebound))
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
    return None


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


def _stepped(
    rt: "Runtime", site: int, step: Any, iterator: Any, tag: int, control: int
) -> Iterator[Tagged]:
    while True:
        try:
            yield rt.call(site, step, 0, [iterator], [tag], control)
        except StopIteration:
            return


def collect(
    rt: "Runtime", site: int, source: Any, tag: int, ordered: bool = True
) -> tuple[list[Any], list[int], int]:
    """All items, their tags, and the tag of their number.

    Where a generator skips items, the place of each one depends on those skipped before it.
    Unless the caller wants them `ordered`, the order of a dict does not count.
    """
    items = stream(rt, site, source, tag)
    skips = isinstance(source, Items | types.GeneratorType)
    is_placed = skips or (ordered and items.rank)
    values, tags = [], []
    for value, own in items.pairs:
        values.append(value)
        tags.append(
            rt.contents.load(site, value, own, place_of(rt, site, items, skips))
            if is_placed
            else own
        )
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
