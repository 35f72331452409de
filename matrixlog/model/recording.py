"""A recording: one run of a function or kernel, as a graph of the values that it made.

Every value is a *node*, numbered in the order it was made, with up to three earlier nodes as
parents. Node 0 stands for "no parent". Every place that can be written (an array cell, a list
item, an attribute) has an *address*; overlapping arrays share addresses. Reading a cell makes no
node: the reader takes the cell's current node as a parent.

A node's site gives its line and its operation, which says what the parents mean:

    input      an argument's cell on entry
    outside    a cell of a global or closed-over array when first seen
    parameter  a number in an attribute or a short table when first seen; not counted as data
    empty      a cell that was allocated and not set
    constant   a value that depends on nothing; with an address, a write (`np.zeros`)
    copy       `left`, under another name or at another address
    cast       `left`, converted to another type
    load       `left`, read at an index that came from `right`
    store      `left`, written at an index that came from `right`
    merge      `left`, which the branch in `control` could have replaced; never a write
    select     `left`, chosen by the branch in `control`
    branch     a decision on `left`, reached because of the branch in `control`
    join       depends on both parents and has no value of its own
    norm       the Euclidean length of its parents: a row or column, shared between products
    dot        the inner product of the two `norm` trees in `left` and `right`
    order      marks that a loop took a dict's next key, whose place among them is `left`
    gap        the outcome of a call that could not be followed; the site's variable names it

Any other operation is arithmetic on `left` and `right`, under NumPy's ufunc name where there is
one (`add`, `maximum`, `less`, `sqrt`). Sums along an axis are trees of `add`; inside
such a tree over complex numbers, values are sums of magnitudes.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Cell = tuple[int, ...]
Ints = NDArray[np.int32]
Mask = NDArray[np.bool_]

NO_ADDRESS = -1
SHARED_SCOPE = 2**30
LENGTH = "len()"
"""The `Site.variable` of a change to a list's or dict's length."""
POSITION = "the position in "
"""Starts the `Site.variable` of a step of an iterator."""
TEST = "the test"
"""The name of the value that an `if` or a `while` computes from whole arrays."""
KEPT_RUNS = 16
"""How many executions of a statement are kept: enough for a loop over a lattice's directions."""
INDEXED_OPS = ("load", "store", "merge")
"""The operations whose `right` parent is an index rather than data."""
KERNEL_WRITES = ("write", "atomic")
"""The operations by which a kernel stores to memory."""
NOT_WRITES = ("input", "outside", "parameter", "empty", "merge")
"""The operations that give a cell a node without writing to it."""


class Number(IntEnum):
    """What a node's `value` stands for."""

    NONE = 0  # Not a number.
    BOOL = 1
    INT = 2  # Rounded beyond 2**53.
    FLOAT = 3
    COMPLEX = 4  # The value is the magnitude.


@dataclass(frozen=True)
class Source:
    """A Python or WGSL file, as it was when it ran."""

    path: str
    text: str


@dataclass(frozen=True)
class Site:
    """A place in the code that makes nodes. A helper has separate sites for each caller."""

    op: str
    source: int = 0
    line: int = 0
    text: str = ""
    """The expression or statement, for messages."""
    variable: str = ""
    """The scalar variable that this site assigns, if any."""
    scope: int = 0
    """Tells apart equally named variables of different functions and callers.

    It is 0 for the call itself, and `SHARED_SCOPE` for a variable that several functions assign.
    """


@dataclass(frozen=True, eq=False)
class Array:
    """An array that can be asked about by name."""

    name: str
    role: Literal["argument", "local", "returned"]
    dtype: str
    addresses: Ints
    """Of shape `(*shape, parts)`. A record has a part for each field; other cells have one."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.addresses.shape[:-1]


@dataclass(frozen=True)
class Unrun:
    """A write that never ran, because a branch always went the other way or a loop was empty."""

    source: int
    line: int
    target: str = ""
    """Such as `out[i]`, if any other assignment to the same shows what this one would do."""


@dataclass(frozen=True, eq=False)
class Loop:
    """Executions of one loop that do not overlap in time.

    Iteration `i` made the nodes from `starts[i]` up to the next start, or up to its execution's
    end. A recursive function, or a helper with several callers, has several `Loop`s for one line.
    """

    source: int
    line: int
    column: int
    variable: str
    starts: Ints
    """For each iteration of every execution, its first node."""
    counts: Ints
    """For each execution, its number of iterations (never 0)."""
    ends: Ints
    """For each execution, the node after its last."""
    ranges: NDArray[np.int64]
    """For each execution, the start and step of its `range`; the step is 0 for other loops."""
    unrun: tuple[Unrun, ...] = ()
    """The writes in the body, or in a helper that it calls, which this run says nothing about."""


Pattern = Literal[
    "reduction", "scan", "scatter", "sort", "compaction", "expansion", "masked", "sequential"
]
"""How a NumPy operation ties cells together.

`a[mask]` is a compaction, and `a[mask] = items` an expansion. That is `masked` instead if the items
came from the same mask, or are one value.
"""


@dataclass(frozen=True)
class Operation:
    """A NumPy operation that is not elementwise, and one of the nodes that it made."""

    pattern: Pattern
    name: str
    node: int


@dataclass(frozen=True)
class View:
    """An array under the name that a statement has for it, or with no shape a number."""

    name: str
    first: int
    """The address of the first cell; for a number, its node."""
    shape: tuple[int, ...] = ()
    """As in `Array.addresses`, it ends with the number of parts."""
    strides: tuple[int, ...] = ()
    """How many addresses lie between neighbours along each axis."""


@dataclass(frozen=True, kw_only=True)
class StatementRun:
    """One execution of a statement, which made the nodes from `start` up to `end`."""

    start: int
    end: int
    operands: tuple[View, ...]
    arrays: tuple[View, ...]
    """The arrays that it assigned to variables or returned."""
    numbers: tuple[View, ...]
    """The same for numbers."""
    operations: tuple[Operation, ...]


@dataclass(frozen=True)
class Statement:
    """A statement that worked on whole arrays `count` times, and the first few of those."""

    site: int
    count: int
    runs: tuple[StatementRun, ...]


@dataclass(frozen=True, eq=False)
class Blocks:
    """Names for addresses outside the named arrays: earlier bindings, attributes, list items."""

    starts: Ints = field(default_factory=lambda: np.zeros(0, np.int32))
    """The first address of each block, ascending."""
    labels: Ints = field(default_factory=lambda: np.zeros(0, np.int32))
    """For each block, its entry in `names` and `shapes`."""
    names: tuple[str, ...] = ()
    shapes: tuple[tuple[int, ...], ...] = ()
    """As in `Array.addresses`, each shape ends with the number of parts."""


@dataclass(frozen=True)
class Note:
    """Something about the run that the user should know."""

    kind: Literal["gap", "negative-index", "raised"]
    source: int
    line: int
    message: str
    count: int = 1


@dataclass(frozen=True, eq=False, kw_only=True)
class Recording:
    """The graph of one run. The seven node columns have one entry a node."""

    name: str
    device: Literal["cpu", "gpu"]
    site: Ints
    left: Ints
    right: Ints
    control: Ints
    address: Ints
    """The cell that holds the node, or `NO_ADDRESS`."""
    value: NDArray[np.float64]
    number: NDArray[np.int8]
    final: Ints
    """For each address, the node that it held when the run ended."""
    sites: tuple[Site, ...]
    sources: tuple[Source, ...]
    arrays: dict[str, Array]
    loops: tuple[Loop, ...] = ()
    blocks: Blocks = field(default_factory=Blocks)
    notes: tuple[Note, ...] = ()
    statements: tuple[Statement, ...] = ()
    hidden_writes: Ints = field(default_factory=lambda: np.zeros((0, 4), np.int32))
    """Writes that a branch kept from being made, and for which no cell could be given a merge.

    A row has the site, the array's first address and the one after its last, and the latest branch.
    """

    def __len__(self) -> int:
        return len(self.site)

    def sites_with(self, ops: Collection[str]) -> Mask:
        """For each site, whether its operation is one of `ops`."""
        return np.array([site.op in ops for site in self.sites], dtype=bool)

    def nodes_with(self, ops: Collection[str]) -> Mask:
        """For each node, whether its operation is one of `ops`."""
        return self.sites_with(ops)[self.site]

    def site_of(self, node: int) -> Site:
        return self.sites[int(self.site[node])]
