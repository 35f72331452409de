"""The access log of one dispatch: what each invocation did to shared memory.

One invocation's records stand in the order in which it made them. Between invocations the order is
the driver's schedule, on which no finding may rest.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint32]
Triple = tuple[int, int, int]


class Act(IntEnum):
    """What a record stands for. Writes are logged before they happen, and reads after."""

    READ = 0
    WRITE = 1
    ATOMIC_READ = 2
    ATOMIC_WRITE = 3
    UPDATE = 4  # An atomic read-modify-write.
    RESULT = 5  # The old value that an update returned, where it is used.
    BARRIER = 6  # The value is a hash of the calls that led to it.
    SUBGROUP_BARRIER = 7  # Likewise.
    EXCHANGE = 8  # A subgroup operation. The value is the first record of all who took part.
    STRAY = 9  # The value is an index out of bounds, the offset that of the array it missed.
    MEMBER = 10  # The value is the first invocation of this one's subgroup.
    ARGUMENTS = 11  # Two more arguments of the texture call in the record before.
    HAZARD = 12  # An operation on which GPUs differ. The value is its argument.
    MATCH = (
        13  # An unchecked compare-exchange got what it expected. The value is its result's site.
    )


ACCESSES = (Act.READ, Act.WRITE, Act.ATOMIC_READ, Act.ATOMIC_WRITE, Act.UPDATE)
WRITES = (Act.WRITE, Act.ATOMIC_WRITE, Act.UPDATE)
LOADS = (Act.READ, Act.ATOMIC_READ, Act.RESULT)
ATOMICS = (Act.ATOMIC_READ, Act.ATOMIC_WRITE, Act.UPDATE)


@dataclass(frozen=True)
class Stray:
    """What is known of an index before it goes out of bounds."""

    act: Act | None
    """Of the access that it belongs to. None for a local array, where only the index is seen."""
    depth: int
    """How many indices and fields come before it."""
    length: int | None
    """None for a runtime-sized array."""
    in_select: bool


@dataclass(frozen=True, kw_only=True)
class AccessSite:
    """A place in the WGSL that makes records. Offsets count units of the variable."""

    act: Act
    line: int
    text: str
    variable: str = ""
    units: tuple[int, ...] = ()
    """What is touched, from the record's offset."""
    atoms: tuple[int, ...] = ()
    """Where each scalar or whole vector of that begins. WGSL lets no two share a vector."""
    vector: int = 1
    """For components of a vector, its alignment: round the offset down to find its start."""
    number: str = ""
    """The NumPy type of the record's value, where that is the number read or written."""
    orders: tuple[str, ...] = ()
    """The address spaces that a barrier orders."""
    fenced: bool = False
    """Whether this read stands between two workgroup barriers: `workgroupUniformLoad`."""
    once: bool = False
    """Whether it always reads the same constant cells, and is logged the first time only."""
    stray: Stray | None = None
    operation: str = ""
    """The built-in function that is called, or the kind of hazard."""
    constant: bool = False
    """Whether the operand of an atomic is known when the module is compiled."""
    arguments: tuple[str, ...] = ()
    """For a texture call, the names of the logged arguments: two in each of its records."""
    sampled: bool = False
    """Whether a record touches several texels. Its offset is then an entry of `Footprints`."""


@dataclass(frozen=True)
class Region:
    """A variable that invocations share."""

    space: str
    unit: int
    """In bytes: 4, or 2 where the variable holds `f16`."""
    length: int
    """In units."""
    memory: str = ""
    """For overlapping bindings of one buffer or texture, a name that all of them have here."""
    start: int = 0
    """The byte of that memory at which the variable begins."""


@dataclass(frozen=True)
class LoadUse:
    """What the source does with the value that an atomic gives. Sites stand for writes."""

    tested: bool
    """Whether it reaches a condition."""
    polled: bool
    """Whether it decides if the same atomic is read again, as in a loop that waits for a flag."""
    confirmed: bool
    """Whether a compare-exchange checks that the atomic still holds it."""
    signalled: bool
    """Whether it is read only once another atomic has given some value, such as the last ticket."""
    guards_update: bool
    """Whether it decides if the same variable is updated, as a test before `atomicMax` does."""
    passed_on: bool
    """Whether it reaches other invocations, through workgroup memory or a subgroup operation."""
    computes: tuple[int, ...]
    """The results whose value or index is computed from it."""
    decides: tuple[int, ...]
    """The results that are written or not, depending on it."""
    stored_back: tuple[int, ...]
    """The stores to the same variable whose value is computed from it, and the compare-exchanges
    that are unchecked or that expect another value."""
    releases: tuple[int, ...]
    """If it is a ticket, the writes that it decides on, such as a reset by the last to finish."""
    claims: tuple[int, ...]
    """The `atomicStore`s to the same variable that it alone guards, along with an `atomicAdd`."""


@dataclass(frozen=True)
class Footprints:
    """The texels of each sample: those of entry `n` are `offsets[starts[n] : starts[n + 1]]`."""

    starts: NDArray[np.intp] = field(default_factory=lambda: np.zeros(1, np.intp))
    offsets: NDArray[np.intp] = field(default_factory=lambda: np.zeros(0, np.intp))


@dataclass(frozen=True)
class Feed:
    """Which records of the site `site` can reach a write by the same invocation."""

    site: int
    latest_only: bool
    since_last_write: bool
    """Whether records from before the previous write at the same place cannot."""


Flow = dict[int, tuple[Feed, ...]]
"""What feeds each site that writes or exchanges."""


@dataclass(frozen=True, eq=False)
class AccessLog:
    sites: tuple[AccessSite, ...]
    regions: dict[str, Region]
    workgroups: Triple
    workgroup_size: Triple
    records: Words
    """A row for each record: invocation, site, offset, value."""
    footprints: Footprints = field(default_factory=Footprints)

    @property
    def lanes(self) -> int:
        return math.prod(self.workgroup_size)

    @cached_property
    def invocation(self) -> NDArray[np.int32]:
        """The workgroup's linear index times `lanes`, plus the local index."""
        return self.records[:, 0].astype(np.int32)

    @cached_property
    def site(self) -> NDArray[np.int32]:
        return self.records[:, 1].astype(np.int32)

    @property
    def offset(self) -> Words:
        return self.records[:, 2]

    @property
    def value(self) -> Words:
        return self.records[:, 3]

    def table(self, of: Callable[[AccessSite], Any], dtype: type = bool) -> NDArray[Any]:
        """A property of each site, to be indexed by `site`."""
        return np.array([of(site) for site in self.sites], dtype)

    def where(self, test: Callable[[AccessSite], Any]) -> NDArray[np.intp]:
        """The records whose sites pass `test`."""
        passed = self.table(test)
        return np.flatnonzero(passed[self.site]) if passed.any() else np.zeros(0, np.intp)

    @cached_property
    def counts(self) -> NDArray[np.intp]:
        """For each site, the number of its records."""
        return np.bincount(self.site, minlength=len(self.sites))

    def memories(self) -> list[tuple[str, ...]]:
        """The variables, with those that share memory put together."""
        groups: dict[str, list[str]] = {}
        for name, region in self.regions.items():
            groups.setdefault(region.memory or name, []).append(name)
        return [tuple(names) for names in groups.values()]

    def site_of(self, record: int) -> AccessSite:
        return self.sites[int(self.site[record])]
