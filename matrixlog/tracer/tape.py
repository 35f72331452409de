"""The tape: the nodes made so far, and which node each address holds.

A *tag* is the node behind a Python value, or 0 if the value follows from constants and loop
indices alone. An array or container keeps its contents' nodes at addresses; its own tag only
says what the choice of that object depended on.
"""

import contextlib
import itertools
import math
import struct
import sys
import types
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from matrixlog.model.recording import NO_ADDRESS, Ints, Note, Number, Site, Source

Tagged = tuple[Any, int]
Nodes = Ints | int

_KINDS = {
    "b": Number.BOOL,
    "i": Number.INT,
    "u": Number.INT,
    "f": Number.FLOAT,
    "c": Number.COMPLEX,
}
_SCALARS: list[type] = [bool, int, float, complex, *np.sctypeDict.values()]
NUMBERS: dict[type, int] = {
    kind: int(_KINDS[np.dtype(kind).kind]) for kind in _SCALARS if np.dtype(kind).kind in _KINDS
}
"""The scalar types of Python and NumPy, each with its `Number`."""
INTEGERS = frozenset(kind for kind, number in NUMBERS.items() if number == Number.INT)

_REALS = frozenset(kind for kind, number in NUMBERS.items() if number != Number.COMPLEX)
_ROW = np.dtype(
    [(name, "i4") for name in ("site", "left", "right", "control", "address")]
    + [("value", "f8"), ("number", "i1")]
)
_COLUMNS = _ROW.names or ()
_BATCH = 1 << 12
_MAX_ADDRESSES = 2**31 - 2


class OverBudget(BaseException):
    """The run is too large to record. Not an `Exception`, which the user's code might catch."""


def numeric(values: ArrayLike) -> tuple[ArrayLike, int]:
    """What to record for an array of values: real numbers, and their `Number`."""
    array = np.asarray(values)
    number = _KINDS.get(array.dtype.kind, Number.NONE)
    if number == Number.NONE:
        return math.nan, number
    return (np.abs(array) if number == Number.COMPLEX else array), number


def packed(code: str, items: list[Any]) -> bytes:
    """Three times as quick as any way that NumPy has of converting a list."""
    return struct.pack(f"{len(items)}{code}", *items)


def _real(value: Any) -> float:
    if type(value) not in _REALS:
        return math.hypot(value.real, value.imag) if type(value) in NUMBERS else math.nan
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def _packed_values(values: list[Any]) -> tuple[bytes, bytes]:
    """The value and the `Number` of each."""
    kinds = set(map(type, values))
    numbers = {NUMBERS.get(kind, 0) for kind in kinds}
    if len(numbers) == 1:
        column = bytes(numbers) * len(values)
    else:
        column = bytes(map(NUMBERS.get, map(type, values), itertools.repeat(0)))
    with contextlib.suppress(struct.error):  # An integer beyond the range of floats.
        if kinds <= _REALS:
            return packed("d", values), column
        nan = math.nan
        reals = [x if type(x) in _REALS else nan if x is None else _real(x) for x in values]
        return packed("d", reals), column
    return packed("d", list(map(_real, values))), column


class Tape:
    """Single nodes wait in lists, which take an item in 14 ns, until `flush` packs them.

    Rewritten code appends to those lists itself, as `node` does.
    """

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.size = 0
        self.bulk = 0
        """Is above the first node of a statement if that has worked on a whole array since."""
        self.sites = [Site("constant")]
        self.sources: list[Source] = []
        self.muted: set[int] = set()
        """Sites inside library code, which get no notes."""
        self.holder: Ints = np.zeros(1 << 10, np.int32)
        """For each address, its node. Address 0 pads ragged lists and is never written."""
        self.holder_cell = types.CellType(self.holder.data)
        """`holder` as a memoryview (twice as quick to index), in a cell of rewritten code."""
        self.addresses = 1
        self._iterations = 0
        self._checkpoint = 0
        self.new_sites: list[int] = []
        self.new_lefts: list[int] = []
        self.new_rights: list[int] = []
        self.new_values: list[Any] = []
        self.new_extras: list[int] = []
        """Node, control and address, for the nodes that have one of the last two."""
        self._columns = {name: bytearray() for name in _COLUMNS if name != "control"}
        self._controls: list[tuple[int, Ints]] = []
        """The stretches of that column which are not all 0, each with its first node."""
        self.constants: dict[Any, int] = {}
        self._variants: dict[tuple[int, str, str], int] = {}
        self._notes: dict[tuple[str, int, int, str], Note] = {}
        self._closed = False
        self.node(0, 0, 0, 0, NO_ADDRESS, None)

    def node(self, site: int, left: int, right: int, control: int, address: int, value: Any) -> int:
        node = self.size
        self.size = node + 1
        self.new_sites.append(site)
        self.new_lefts.append(left)
        self.new_rights.append(right)
        self.new_values.append(value)
        if control or address >= 0:
            self.new_extras += node, control, address
        if node >= self._checkpoint:
            self.flush()
        return node

    def constant(self, value: Any) -> int:
        """A node for an untagged number, so that an operation's operands all have values."""
        node = self.constants.get(value)
        if node is None:
            if len(self.constants) > 8 * _BATCH:
                self.constants.clear()
            node = self.constants[value] = self.node(0, 0, 0, 0, NO_ADDRESS, value)
        return node

    def derive(
        self, site: int, op: str, value: Any, left: int, right: int = 0, control: int = 0
    ) -> int:
        """The tag of `value`, made by `op` from these parents: 0 if it has none."""
        if not (left or right or control):
            return 0
        return self.node(self.variant(site, op), left, right, control, NO_ADDRESS, value)

    def join(self, site: int, *tags: int) -> int:
        """One tag that depends on all of `tags`."""
        joined = 0
        for tag in tags:
            if tag and tag != joined:
                joined = self.derive(site, "join", None, joined, tag) if joined else tag
        return joined

    def block(
        self,
        site: int,
        shape: tuple[int, ...],
        left: Nodes = 0,
        right: Nodes = 0,
        control: Nodes = 0,
        address: Nodes = NO_ADDRESS,
        values: tuple[ArrayLike, ArrayLike] = (math.nan, Number.NONE),
    ) -> Ints:
        """Add an array of nodes, numbered in C order. `values` is as `numeric` gives it."""
        count = math.prod(shape)
        self.require(count)
        if self.new_sites:
            self.flush()
        first, columns = self.size, self._columns
        # One array for five columns, and no loop: on small blocks the calls are all of the cost.
        links, value = np.empty((5, *shape), np.int32), np.empty(shape)
        links[0], links[1], links[2], links[3], links[4] = site, left, right, control, address
        if getattr(values[0], "itemsize", 0) > value.itemsize:
            with np.errstate(all="ignore"):  # A long double may overflow.
                value[...] = values[0]
        else:
            value[...] = values[0]
        number = np.empty(shape, np.int8)
        number[...] = values[1]
        self.size += count
        if count and not self._closed:
            links = links.reshape(5, count)
            columns["site"] += links[0].data
            columns["left"] += links[1].data
            columns["right"] += links[2].data
            columns["address"] += links[4].data
            columns["value"] += value.data
            columns["number"] += number.data
            if type(control) is not int or control:
                self._controls.append((first, links[3].copy()))
        return np.arange(first, first + count, dtype=np.int32).reshape(shape)

    def extend(
        self,
        site: int,
        lefts: list[int],
        rights: list[int],
        values: list[Any],
        address: int = NO_ADDRESS,
    ) -> int:
        """Add a few nodes without NumPy, from `address` on if that is given. Returns the first."""
        first, count = self.size, len(values)
        self.size += count
        self.new_sites += [site] * count
        self.new_lefts += lefts
        self.new_rights += rights
        self.new_values += values
        if address >= 0:
            holder, extras = self.holder_cell.cell_contents, self.new_extras
            for k in range(count):
                holder[address + k] = first + k
                extras += first + k, 0, address + k
        return first

    def held(self, addresses: Any) -> Ints:
        """The nodes at `addresses`. Working those out may replace `holder`, so it comes second."""
        nodes: Ints = self.holder[addresses]
        return nodes

    def values(self, nodes: Nodes) -> NDArray[np.float64]:
        if self.new_sites:
            self.flush()
        return np.asarray(np.frombuffer(self._columns["value"])[nodes])

    def numbers(self, nodes: Nodes) -> NDArray[np.int8]:
        self.flush()
        return np.asarray(np.frombuffer(self._columns["number"], np.int8)[nodes])

    def is_parent(self, nodes: Ints) -> bool:
        """Whether any node has one of `nodes` as an operand."""
        self.flush()
        columns = (np.frombuffer(self._columns[name], np.int32) for name in ("left", "right"))
        return any(np.isin(column, nodes, kind="table").any() for column in columns)

    def variant(self, site: int, op: str, variable: str = "") -> int:
        """The site of another operation at the same place: a call's is only known as it runs."""
        key = (site, op, variable)
        if known := self._variants.get(key):
            return known
        at, self._variants[key] = self.sites[site], len(self.sites)
        self.sites.append(Site(op, at.source, at.line, at.text, variable, at.scope))
        return self._variants[key]

    def source(self, source: Source) -> int:
        if source not in self.sources:
            self.sources.append(source)
        return self.sources.index(source)

    def allocate(self, count: int) -> int:
        """The first of `count` new addresses, which hold node 0."""
        first = self.addresses
        if first + count > _MAX_ADDRESSES:
            raise OverBudget(f"its arrays span more than {_MAX_ADDRESSES:,} cells")
        self.addresses += count
        if self.addresses > len(self.holder):
            grown = np.zeros(max(self.addresses, 2 * len(self.holder)), np.int32)
            grown[:first] = self.holder[:first]
            self._replace_holder(grown)
        return first

    def _replace_holder(self, holder: Ints) -> None:
        self.holder, self.holder_cell.cell_contents = holder, holder.data

    def note(
        self, kind: Literal["gap", "negative-index"], site: int, topic: str, message: str
    ) -> None:
        """Tell the user something. Notes on one topic and line are counted, and the first kept."""
        place = self.sites[site]
        key = (kind, place.source, place.line, topic)
        first = self._notes.get(key) or Note(kind, place.source, place.line, message, 0)
        self._notes[key] = Note(kind, place.source, place.line, first.message, first.count + 1)

    def spend_iterations(self, count: int) -> None:
        self._iterations += count
        self.flush()

    @property
    def spent(self) -> int:
        """How much of the budget the run has used."""
        return max(self.size, self._iterations)

    def require(self, count: int) -> None:
        """Refuse unless the budget has room for `count` more nodes or iterations."""
        if self.size + count > self.budget or self._iterations + count > self.budget:
            raise OverBudget(f"it needs more than {self.budget:,} accesses")

    def close(self) -> tuple[dict[str, Any], tuple[Note, ...]]:
        """The columns of a `Recording` by name, and the notes."""
        self.budget = sys.maxsize
        self.flush()
        columns = {name: np.frombuffer(data, _ROW[name]) for name, data in self._columns.items()}
        # Untouched zeros take no memory.
        columns["control"] = np.zeros(self.size, np.int32)
        for first, stretch in self._controls:
            columns["control"][first : first + len(stretch)] = stretch
        columns["final"] = self.holder[: self.addresses]
        # A closure or generator that the function returned may still run, and write here.
        self._columns, self._controls = {name: bytearray() for name in self._columns}, []
        self._replace_holder(np.zeros(len(self.holder), np.int32))
        self._closed = True
        return columns, tuple(self._notes.values())

    def check(self) -> None:
        """Flush if a batch is full. Recursion can make many nodes without any loop."""
        if self.size > self._checkpoint:
            self.flush()

    def flush(self) -> None:
        if count := len(self.new_sites):
            first = self.size - count
            lists = (self.new_sites, self.new_lefts, self.new_rights)
            control, address = np.zeros(count, np.int32), np.full(count, NO_ADDRESS, np.int32)
            if self.new_extras:
                extras = np.frombuffer(packed("i", self.new_extras), np.int32)
                at = extras[::3] - first
                control[at], address[at] = extras[1::3], extras[2::3]
            site, left, right = (packed("i", items) for items in lists)
            self._extend(
                first, site, left, right, control, address, *_packed_values(self.new_values)
            )
            for items in (*lists, self.new_values, self.new_extras):
                items.clear()
        self._checkpoint = min(self.size + _BATCH, self.budget)
        self.require(0)

    def _extend(self, first: int, *columns: Any) -> None:
        for name, column in zip(_COLUMNS, () if self._closed else columns, strict=False):
            if name != "control":
                self._columns[name].extend(column)
            elif np.count_nonzero(column):
                self._controls.append((first, column))
