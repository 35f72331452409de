"""What is known about each array, container and object that the traced code has touched."""

import sys
from collections import deque
from collections.abc import Iterable, Sequence, Sized
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from matrixlog.model.recording import Blocks, Ints, Number
from matrixlog.tracer.shadows import AnyArray, Buffer, Shadow, owner_of, part_values
from matrixlog.tracer.tape import NUMBERS, Tape

FAST_RANK = 5
"""Rewritten code reads arrays of up to this many axes without a call."""
SEQUENCES = (list, deque)
_GRIDDED = (np.ndarray, np.memmap)
_TABLE = 32
"""A global list of up to this many numbers is taken as settings (offsets, weights), not data."""


@dataclass(slots=True)
class Frozen:
    """The tags inside a tuple, string, range or slice. Without this record they are all 0."""

    target: Any
    tags: Sequence[int]
    extent: int = 0


@dataclass(slots=True)
class Slots:
    """The addresses of a list's or deque's items."""

    target: Any
    addresses: list[int]
    extent: int = 0
    """The tag of the length."""
    counter: int = 0
    """The address of the length, once it has changed."""
    labelled: bool = False


@dataclass(slots=True)
class Members:
    """The addresses of a dict's values, a set's elements or an object's attributes, by key."""

    target: Any
    addresses: dict[Any, int] = field(default_factory=dict)
    keys: dict[Any, int] = field(default_factory=dict)
    """The tags of the keys."""
    extent: int = 0
    """The tag of the length, or of the hidden state of an object that is not followed."""
    counter: int = 0
    ranks: dict[Any, int] = field(default_factory=dict)
    """For each key of a dict, the tag of the length when it was added, which fixed its place."""
    cleared: int = 0
    """The tag of the branch under which the table was last cleared."""
    view: "Members | None" = None
    """For an object whose `__dict__` has been asked for, the record of that dict."""


@dataclass(slots=True)
class Link:
    """What an object stands for: a generator's frame, a dict view's dict, a partial's tags."""

    target: Any
    to: Any


class Memory:
    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        self.shadows: dict[int, Shadow] = {}
        self.frozen: dict[int, Frozen] = {}
        self.lists: dict[int, Slots] = {}
        self.objects: dict[int, Members] = {}
        self.links: dict[int, Link] = {}
        self.grids: list[dict[int, Any]] = [{} for _ in range(FAST_RANK + 1)]
        """By number of axes and `id`: addresses that can be indexed like the object itself."""
        self._blocks: dict[int, int] = {}
        self._labels: dict[tuple[str, tuple[int, ...]], int] = {}
        self._until_sweep = 1 << 10

    # Arrays

    def knows(self, array: AnyArray) -> bool:
        """Whether the array's buffer has been seen, so that the array is a view of traced cells."""
        return id(array) in self.shadows or id(owner_of(array)) in self.shadows

    def shadow(self, array: AnyArray, site: int, op: str | None = "outside") -> Shadow:
        """The array's addresses. Cells never seen before get a node of `op`, unless it is None."""
        shadow = self.shadows.get(id(array))
        if shadow is None:
            owner = owner_of(array)
            if owner is array:
                buffer = Buffer(self.tape, array)
            else:
                buffer = self.shadow(owner, site, None).buffer
            if owner is array and array.flags.c_contiguous and array.dtype.type in NUMBERS:
                shadow = Shadow(array, buffer, buffer.addresses.reshape(*array.shape, 1))
            else:
                shadow = Shadow(array, buffer, *buffer.locate(array))
            self.register(shadow)
        if op and not shadow.seen:
            self._first_sight(shadow, self.tape.variant(site, op))
        return shadow

    def register(self, shadow: Shadow) -> Shadow:
        self._until_sweep -= 1 + (shadow.addresses.size >> 12)
        if self._until_sweep < 0:
            self._sweep()
        self.shadows[id(shadow.target)] = shadow
        if shadow.seen or shadow.buffer.complete:
            self.settle(shadow)
        return shadow

    def forget(self, array: AnyArray) -> None:
        """Work out the addresses again: the array was reshaped, retyped or resized in place."""
        if shadow := self.shadows.get(id(array)):
            for grid in self.grids:
                grid.pop(id(array), None)
            if owner_of(array) is array and byte_bounds(array) != shadow.buffer.bounds:
                del self.shadows[id(array)]
            else:
                shadow.addresses, shadow.partial = shadow.buffer.locate(array)

    def settle(self, shadow: Shadow) -> None:
        """Note that every cell of the array now holds a node."""
        shadow.seen = True
        if shadow.target.base is None:
            shadow.buffer.complete = True
        self._speed_up(shadow)

    def _first_sight(self, shadow: Shadow, site: int) -> None:
        addresses = shadow.addresses
        unseen = self.tape.held(addresses) == 0
        self.tape.require(int(np.count_nonzero(unseen)))
        values, numbers = (
            np.broadcast_to(column, unseen.shape)[unseen]
            for column in part_values(shadow.target, addresses.shape[-1])
        )
        new = addresses[unseen]
        self.tape.holder[new] = self.tape.block(
            site, new.shape, address=new, values=(values, numbers)
        )
        self.settle(shadow)

    def _speed_up(self, shadow: Shadow) -> None:
        array = shadow.target
        if (
            type(array) in _GRIDDED
            and array.dtype.type in NUMBERS
            and 0 < array.ndim <= FAST_RANK
            and shadow.addresses.shape[-1] == 1
            and not shadow.partial
        ):
            self.grids[array.ndim][id(array)] = shadow.addresses[..., 0].data

    # Containers

    def slots(self, items: Any, site: int, op: str | None = None) -> Slots:
        """The addresses of a list or deque. One never seen before gets nodes of `op`."""
        slots = self.lists.get(id(items))
        if slots is None:
            slots = self.new_slots(items)
            op = op or first_sight_op(items)
            if NUMBERS.keys() >= set(map(type, items)):
                self.fill(self.tape.variant(site, op), slots.addresses, list(items))
                return slots
            # A row of a nested list keeps node 0, or every access would depend on it.
            cells = [not isinstance(item, (*SEQUENCES, tuple, np.ndarray)) for item in items]
            addresses = np.array(slots.addresses, np.int32)[np.array(cells, bool)]
            values = [item for item, is_cell in zip(items, cells, strict=True) if is_cell]
            self.fill(self.tape.variant(site, op), addresses, values)
        return slots

    def new_slots(self, items: Any) -> Slots:
        self._count(1 + (len(items) >> 8))
        first = self.tape.allocate(len(items))
        slots = self.lists[id(items)] = Slots(items, list(range(first, first + len(items))))
        if type(items) is list:
            self.grids[1][id(items)] = slots.addresses
        return slots

    def fill(
        self,
        site: int,
        addresses: Sequence[int] | Ints,
        values: Sequence[Any],
        tags: Iterable[int] | None = None,
        index: int = 0,
        control: int = 0,
    ) -> None:
        """Write Python values to addresses."""
        tape = self.tape
        tags = [0] * len(values) if tags is None else list(tags)
        kinds = {NUMBERS.get(kind, Number.NONE) for kind in set(map(type, values))}
        if len(values) > 16 and (kinds == {Number.FLOAT} or _small_integers(kinds, values)):
            at = np.asarray(addresses, np.int32)
            numbers = (np.array(values, np.float64), kinds.pop())
            left = np.array(tags, np.int32) if any(tags) else 0
            tape.holder[at] = tape.block(site, at.shape, left, index, control, at, numbers)
        else:
            for address, value, tag in zip(addresses, values, tags, strict=True):
                tape.holder[address] = tape.node(site, tag, index, control, address, value)

    def freeze(self, target: Any, tags: Sequence[int], extent: int = 0) -> None:
        if extent or any(tags):
            self._count(1)
            self.frozen[id(target)] = Frozen(target, tags, extent)

    def link(self, target: Any, to: Any) -> None:
        self._count(1)
        self.links[id(target)] = Link(target, to)

    def members(self, target: Any) -> Members:
        members = self.objects.get(id(target))
        if members is None:
            self._count(1)
            members = self.objects[id(target)] = Members(target)
        return members

    def member(self, members: Members, key: Any, site: int, op: str, value: Any) -> int:
        """The address of a key or attribute. One never seen before gets a node of `op`."""
        address = members.addresses.get(key)
        if address is None:
            address = members.addresses[key] = self.tape.allocate(1)
            if not isinstance(value, (*SEQUENCES, tuple, dict, np.ndarray)):
                self.fill(self.tape.variant(site, op), [address], [value])
        return address

    def extent(self, target: Any) -> int:
        """The tag of the length or shape of an array or container."""
        key = id(target)
        known = (
            self.shadows.get(key)
            or self.lists.get(key)
            or self.frozen.get(key)
            or self.objects.get(key)
        )
        return known.extent if known else 0

    # Names for messages

    def label(self, first: int, name: str, shape: tuple[int, ...]) -> None:
        """Name the addresses from `first` on. The shape ends with the number of parts."""
        self._blocks[first] = self._labels.setdefault((name, shape), len(self._labels))

    def blocks(self) -> Blocks:
        starts = sorted(self._blocks)
        return Blocks(
            np.array(starts, np.int32),
            np.array([self._blocks[start] for start in starts], np.int32),
            tuple(name for name, _ in self._labels),
            tuple(shape for _, shape in self._labels),
        )

    # Letting go

    def _count(self, weight: int) -> None:
        self._until_sweep -= weight
        if self._until_sweep < 0:
            self._sweep()

    def _sweep(self) -> None:
        """Drop the records of objects that nothing else refers to.

        Lists, tuples and dicts take no weak references, so the reference count has to tell.
        """
        probe = Frozen(object(), ())
        unused = sys.getrefcount(probe.target)
        tables: tuple[dict[int, Any], ...] = (
            self.links,
            self.frozen,
            self.objects,
            self.lists,
            self.shadows,
        )
        for table in tables:
            # Newest first: a view lets go of its owner.
            for key in reversed(list(table)):
                if sys.getrefcount(table[key].target) <= unused:
                    target = table.pop(key).target
                    rank = target.ndim if table is self.shadows else 1
                    self.grids[min(rank, FAST_RANK)].pop(key, None)
                    del target
        self._until_sweep = max(1 << 10, sum(map(len, tables)))


def first_sight_op(container: Sized) -> str:
    """The operation for the items of a container that is neither an argument nor made here."""
    return "parameter" if len(container) <= _TABLE else "outside"


def _small_integers(kinds: set[int], values: Sequence[Any]) -> bool:
    return kinds == {Number.INT} and min(values) > -(2**63) and max(values) < 2**63
