"""Reads and writes the nodes of whole values: arrays, containers and what they hold."""

import enum
import functools
import itertools
import math
import types
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from matrixlog.model.recording import LENGTH, Ints, Number
from matrixlog.tracer.memory import SEQUENCES, Members, Memory, Slots
from matrixlog.tracer.shadows import AnyArray, Shadow, part_values
from matrixlog.tracer.tape import NUMBERS, Nodes, Tagged, Tape, numeric

ATOMS = (
    *NUMBERS,
    *(str, bytes, range, slice, Fraction, Decimal, enum.Enum, np.dtype, np.datetime64, type),
    *(np.timedelta64, types.NoneType, types.EllipsisType, types.ModuleType, np.ufunc),
)
"""Values that hold no state of their own."""

_EVALUATE: dict[str, np.ufunc] = {"norm": np.hypot}
"""Where an operation's value on recorded floats is not the ufunc of that name."""


@functools.cache
def _on_floats(op: str) -> np.ufunc | None:
    """The ufunc that works out an operation's value from its parents' recorded values, if any."""
    ufunc = _EVALUATE.get(op) or getattr(np, op, None)
    if isinstance(ufunc, np.ufunc) and "d" * ufunc.nin in (t[: ufunc.nin] for t in ufunc.types):
        return ufunc
    return None


class Contents:
    def __init__(self, tape: Tape, memory: Memory) -> None:
        self.tape, self.memory = tape, memory

    # New nodes

    def make(
        self,
        site: int,
        op: str,
        values: Any,
        left: Nodes = 0,
        right: Nodes = 0,
        control: Nodes = 0,
    ) -> Ints:
        """Nodes for an array of values that lives at no address."""
        variant = self.tape.variant(site, op)
        return self.tape.block(variant, np.shape(values), left, right, control, -1, numeric(values))

    def combine(
        self, site: int, op: str, left: Nodes, right: Nodes = 0, number: int = Number.FLOAT
    ) -> Ints:
        """Nodes for a step inside a NumPy call, with values worked out from their parents'."""
        shape = np.broadcast(left, right).shape
        values: tuple[Any, int] = (math.nan, Number.NONE)
        if ufunc := _on_floats(op):
            operands = [self.tape.values(nodes) for nodes in (left, right)[: ufunc.nin]]
            with np.errstate(all="ignore"):
                values = (ufunc(*operands), number)
        return self.tape.block(self.tape.variant(site, op), shape, left, right, values=values)

    def fold(self, site: int, op: str, nodes: Ints, number: int = Number.FLOAT) -> Ints:
        """Combine along the last axis, as a tree of neighbours."""
        if not nodes.shape[-1]:
            return np.zeros(nodes.shape[:-1], np.int32)
        while (count := nodes.shape[-1]) > 1:
            pairs = nodes[..., : count - 1 : 2], nodes[..., 1::2]
            paired = self.combine(site, op, *pairs, number)
            nodes = np.concatenate([paired, nodes[..., -1:]], axis=-1) if count % 2 else paired
        return nodes[..., 0]

    def running(self, site: int, op: str, nodes: Ints, values: Any = None) -> Ints:
        """Combine along the first axis, as a chain: each result includes the one before."""
        if len(nodes) < 2:
            return nodes
        rest = nodes[1:]
        own = self.tape.size + np.arange(rest.size, dtype=np.int32).reshape(rest.shape)
        previous = np.concatenate([nodes[:1], own[:-1]])
        values = np.full(nodes.shape, None) if values is None else values
        return np.concatenate([nodes[:1], self.make(site, op, values[1:], previous, rest)])

    def join_all(self, site: int, nodes: Iterable[int] | Ints) -> int:
        flat = np.ravel(nodes) if isinstance(nodes, np.ndarray) else np.fromiter(nodes, np.int32)
        flat = flat[flat != 0]
        if len(flat) < 24:
            return self.tape.join(site, *flat.tolist())
        return int(self.fold(site, "join", flat))

    # Arrays

    def parts(self, site: int, array: AnyArray, tag: int = 0) -> Ints:
        """The nodes of an array, with a last axis for the parts of each cell."""
        addresses = self.memory.shadow(array, site).addresses
        nodes = self.tape.held(addresses)
        if tag:
            values = part_values(array, nodes.shape[-1])
            nodes = self.tape.block(
                self.tape.variant(site, "load"), nodes.shape, nodes, tag, values=values
            )
        return nodes

    def nodes(self, site: int, value: Any, tag: int = 0) -> Ints:
        """The nodes of anything that NumPy takes as an array, in its shape."""
        if isinstance(value, np.ndarray | np.void):
            return self.fold(site, "join", self.parts(site, value, tag))  # type: ignore[arg-type]
        if type(value) in NUMBERS:
            return np.array(tag or self.tape.constant(value), np.int32)
        if isinstance(value, (*SEQUENCES, tuple, range)):
            items = list(self.items(site, value, tag))
            if all(type(item) in NUMBERS for item, _ in items):
                return np.array([own or self.tape.constant(item) for item, own in items], np.int32)
            return np.stack([self.nodes(site, item, own) for item, own in items])
        if isinstance(value, ATOMS):
            return np.array(self.deep(site, value, tag), np.int32)
        raise TypeError(f"{type(value).__name__} is not followed as an array")

    def write(
        self,
        site: int,
        shadow: Shadow,
        addresses: Ints,
        values: AnyArray,
        left: Nodes,
        right: Nodes = 0,
        control: Nodes = 0,
    ) -> None:
        """Give new nodes to `addresses`, which are some of `shadow`'s and have its last axis."""
        tape = self.tape
        if shadow.partial:
            left = self.combine(site, "join", left, tape.held(addresses))
        numbers = part_values(values, addresses.shape[-1])
        tape.holder[addresses] = tape.block(
            site, addresses.shape, left, right, control, addresses, numbers
        )

    def fill(
        self,
        site: int,
        op: str,
        array: AnyArray,
        left: Nodes = 0,
        right: Nodes = 0,
        control: Nodes = 0,
    ) -> Shadow:
        """Give a node of `op` to every cell of an array. Parents have or lack the parts' axis."""
        shadow = self.memory.shadow(array, site, None)
        left, right, control = [
            x[..., None] if isinstance(x, np.ndarray) and x.ndim <= array.ndim else x
            for x in (left, right, control)
        ]
        variant = self.tape.variant(site, op)
        self.write(variant, shadow, shadow.addresses, array, left, right, control)
        self.memory.settle(shadow)
        return shadow

    # Containers

    def slots(self, site: int, items: Any) -> Slots:
        """A list's addresses, brought up to date if code that was not traced resized it."""
        slots = self.memory.slots(items, site)
        if len(slots.addresses) != len(items):
            self.tape.note("gap", site, "resized", "a list was changed by code that was not traced")
            held = self.join_all(site, self.tape.held(slots.addresses))
            gap = self.tape.node(self.tape.variant(site, "gap"), held, 0, 0, -1, None)
            self.rewrite(site, slots, [gap] * len(items))
        return slots

    def tags(self, site: int, items: Any) -> list[int]:
        """The tag of each item of a list, deque, tuple or string."""
        if isinstance(items, SEQUENCES):
            tags: list[int] = self.tape.held(self.slots(site, items).addresses).tolist()
            return tags
        frozen = self.memory.frozen.get(id(items))
        if frozen and isinstance(items, range):
            return [self.tape.derive(site, "range", item, frozen.tags[0]) for item in items]
        return list(frozen.tags) if frozen else [0] * len(items)

    def items(self, site: int, items: Any, tag: int = 0) -> Iterator[Tagged]:
        for item, own in zip(items, self.tags(site, items), strict=True):
            yield item, self.load(site, item, own, tag)

    def load(self, site: int, value: Any, node: int, index: int) -> int:
        """The tag of a value that was read at an index with the tag `index`."""
        return self.tape.derive(site, "load", value, node, index) if index else node

    def resize(self, slots: Slots, size: int) -> None:
        missing = size - len(slots.addresses)
        if missing <= 0:
            del slots.addresses[size:]
            return
        first = self.tape.allocate(missing)
        slots.addresses += range(first, first + missing)

    def recount(self, site: int, record: Slots | Members, change: int, *causes: int) -> None:
        """Record that a container's length has changed by `change`, because of `causes`."""
        tape, size = self.tape, len(record.target)
        if not record.counter:
            record.counter = tape.allocate(1)
        before, step = record.extent or tape.constant(size - change), tape.constant(change)
        site = tape.variant(site, "add", LENGTH)
        # Joined at this site: one shared with a read of the length would look like a cycle.
        control = tape.join(site, *causes)
        record.extent = tape.node(site, before, step, control, record.counter, size)

    def rewrite(
        self, site: int, slots: Slots, tags: Sequence[int], index: int = 0, control: int = 0
    ) -> None:
        """Make a list's items have `tags`, writing only those that do not have them yet."""
        kept = min(len(tags), len(slots.addresses))
        self.resize(slots, len(tags))
        held = self.tape.held(slots.addresses).tolist()
        values = list(slots.target)
        changed = [i for i, tag in enumerate(tags) if i >= kept or not tag or tag != held[i]]
        at = [slots.addresses[i] for i in changed]
        values, tags = [values[i] for i in changed], [tags[i] for i in changed]
        self.memory.fill(self.tape.variant(site, "store"), at, values, tags, index, control)

    def build(self, site: int, items: Any, tags: Sequence[int], extent: int = 0) -> None:
        """Record a new list, deque or tuple whose items have `tags`."""
        if isinstance(items, SEQUENCES):
            slots = self.memory.new_slots(items)
            slots.extent = extent
            self.memory.fill(self.tape.variant(site, "copy"), slots.addresses, items, tags)
        elif extent or any(tags):
            # Copies, so that a later use does not look like a later read of the cells.
            derive = self.tape.derive
            tags = [derive(site, "copy", item, tag) for item, tag in zip(items, tags, strict=True)]
            self.memory.freeze(items, tags, extent)

    # Everything inside a value

    def reachable(self, values: Iterable[Any]) -> Iterator[Any]:
        """The values and all that they hold, each once, without numbers."""
        seen: dict[int, Any] = {}
        stack = list(values)
        while stack:
            value = stack.pop()
            if type(value) not in NUMBERS and id(value) not in seen:
                seen[id(value)] = value
                yield value
                stack.extend(_contents(value))

    def deep(self, site: int, value: Any, tag: int = 0) -> int:
        """One tag that depends on the value and all that it holds."""
        if type(value) in NUMBERS:
            return tag
        memory = self.memory
        found = [tag]
        for held in self.reachable([value]):
            found.append(memory.extent(held))
            if isinstance(held, np.ndarray | np.void):
                found.append(self.join_all(site, self.parts(site, held)))  # type: ignore[arg-type]
            elif isinstance(held, SEQUENCES):
                found += self.tags(site, held)
            elif frozen := memory.frozen.get(id(held)):
                found += frozen.tags
            if members := memory.objects.get(id(held)):
                found += self.tape.held(list(members.addresses.values())).tolist()
                found += members.keys.values()
        return self.join_all(site, found)

    def adopt(self, site: int, op: str, value: Any, tag: int) -> int:
        """Make all that is new in `value` a result of `op` on `tag`. Returns the value's tag."""
        memory, tape = self.memory, self.tape
        if isinstance(value, np.ndarray):
            if not memory.knows(value):
                self.fill(site, op if tag else "constant", value, tag)
                return 0
        elif isinstance(value, (*SEQUENCES, tuple)):
            if id(value) not in memory.lists and id(value) not in memory.frozen:
                if isinstance(value, SEQUENCES):
                    memory.new_slots(value)  # First, in case it holds itself.
                self.build(site, value, [self.adopt(site, op, item, tag) for item in value])
                return 0
        elif isinstance(value, dict) and id(value) not in memory.objects:
            members = memory.members(value)
            members.extent = tag
            for key, item in value.items():
                address = members.addresses[key] = tape.allocate(1)
                members.keys[key] = tag
                own = self.adopt(site, op, item, tag)
                memory.fill(tape.variant(site, "copy"), [address], [item], [own])
            return 0
        return tape.derive(site, op, value, tag)


def attributes(target: Any) -> dict[str, Any]:
    """An object's own attributes, from its `__dict__` and its slots."""
    found = dict(getattr(target, "__dict__", {}))
    kind: type = type(target)
    for name in _slot_names(kind):
        if hasattr(target, name):
            found[name] = getattr(target, name)
    return found


@functools.cache
def _slot_names(kind: type) -> tuple[str, ...]:
    return tuple(
        name
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    )


def _contents(value: Any) -> Iterable[Any]:
    if isinstance(value, np.ndarray):
        return value.flat if value.dtype == object else ()
    if isinstance(value, (*SEQUENCES, tuple, set, frozenset)):
        return value
    if isinstance(value, dict):
        return itertools.chain(value, value.values())
    if isinstance(value, (*ATOMS, np.generic)):
        return ()
    if isinstance(value, types.MethodType):
        return value.__self__, value.__func__
    if isinstance(value, types.BuiltinMethodType):
        return (value.__self__,)
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, types.FunctionType):
        return _captured(value)
    if isinstance(value, types.MappingProxyType | type({}.keys()) | type({}.values())):
        return (getattr(value, "mapping", None), *value)
    if isinstance(value, np.flatiter | memoryview):
        return (value.base if isinstance(value, np.flatiter) else value.obj,)
    if type(value).__module__.partition(".")[0] in ("matrixlog", "logging", "wgpu"):
        return ()  # These reach the whole process, and hold none of the user's cells.
    return attributes(value).values()


def _captured(function: types.FunctionType) -> Iterator[Any]:
    """The arrays and containers that a callback can reach without being given them."""
    values = [function.__globals__.get(name) for name in function.__code__.co_names]
    for cell in function.__closure__ or ():
        try:
            values.append(cell.cell_contents)
        except ValueError:  # Not assigned yet.
            continue
    own = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    if not any(name.startswith("_ml_") for name in own):
        yield from (value for value in values if isinstance(value, np.ndarray | list))
