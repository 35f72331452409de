"""The access log of one dispatch: what each invocation did to shared memory.

One invocation's records stand in the order in which it made them. Between invocations the order is
the driver's schedule, on which no finding may rest.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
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
    SUBGROUP_BARRIER = 7  # The value tells subgroups apart.
    EXCHANGE = 8  # A subgroup operation. The value is the first record of all who took part.
    STRAY = 9  # The value is an index out of bounds, the offset that of the array it missed.


ACCESSES = (Act.READ, Act.WRITE, Act.ATOMIC_READ, Act.ATOMIC_WRITE, Act.UPDATE)
WRITES = (Act.WRITE, Act.ATOMIC_WRITE, Act.UPDATE)
LOADS = (Act.READ, Act.ATOMIC_READ, Act.RESULT)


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


@dataclass(frozen=True)
class Region:
    """A variable that invocations share."""

    space: str
    unit: int
    """In bytes: 4, or 2 where the variable holds `f16`."""
    length: int
    """In units."""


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

    def site_of(self, record: int) -> AccessSite:
        return self.sites[int(self.site[record])]
