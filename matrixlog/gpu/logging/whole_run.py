"""Joins the graphs of several dispatches, and the transfers between them, into one recording.

Host code is not followed: a host array that was changed between two dispatches is a new argument.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matrixlog.gpu.array import DeviceArray
from matrixlog.gpu.logging.bound import Bound
from matrixlog.gpu.logging.dispatch import Dispatch
from matrixlog.gpu.logging.graft import Graft
from matrixlog.model.recording import NO_ADDRESS, Array, Ints, Note, Recording, Site, Source

_COLUMNS = {
    "site": np.int32,
    "left": np.int32,
    "right": np.int32,
    "control": np.int32,
    "address": np.int32,
    "value": np.float64,
    "number": np.int8,
}


@dataclass(frozen=True)
class Transfer:
    """A write to a DeviceArray by the host: an upload, a fill, or a copy from `source`."""

    op: str
    target: DeviceArray
    source: DeviceArray | None = None


Event = Dispatch | Transfer


def join_events(events: Sequence[Event]) -> Recording:
    """One recording of these dispatches and transfers, which happened in this order."""
    dispatches = [event for event in events if isinstance(event, Dispatch)]
    unit = min((bound.unit for each in dispatches for bound in each.bound.values()), default=4)
    whole = _Whole(unit)
    for event in events:
        if isinstance(event, Dispatch):
            whole.add_dispatch(event)
        else:
            whole.add_transfer(event)
    return whole.recording(", ".join(dict.fromkeys(each.entry for each in dispatches)))


class _Whole:
    """The recording while it is being built. Each address stands for `unit` bytes of memory."""

    def __init__(self, unit: int) -> None:
        self._unit = unit
        self._columns: dict[str, list[NDArray[Any]]] = {name: [] for name in _COLUMNS}
        self._count = 0
        self._sites: dict[Site, int] = {}
        self._sources: dict[Source, int] = {}
        self._arrays: dict[str, Array] = {}
        self._notes: dict[Note, None] = {}
        self._values: list[tuple[Ints, NDArray[Any], NDArray[Any]]] = []
        self._final = np.zeros(0, np.int32)
        self._places: dict[Hashable, int] = {}  # The first address of each piece of memory.
        self._named: set[tuple[int, int]] = set()
        self._append(1, site=self._site(Site("constant")), address=NO_ADDRESS)

    def _site(self, site: Site) -> int:
        return self._sites.setdefault(site, len(self._sites))

    def _append(self, length: int, **given: Any) -> Ints:
        """Add `length` nodes with the given columns, and return their numbers."""
        for name, dtype in _COLUMNS.items():
            default = np.nan if name == "value" else 0
            self._columns[name].append(np.full(length, given.get(name, default), dtype))
        self._count += length
        return np.arange(self._count - length, self._count, dtype=np.int32)

    def _write(self, op: str, addresses: Ints, left: Ints | int = 0) -> None:
        """Put a new node, made by `op` from `left`, at each of `addresses`."""
        site = self._site(Site(op))
        self._final[addresses] = self._append(
            len(addresses), site=site, address=addresses, left=left
        )

    def _extend(self, length: int) -> Ints:
        """Add `length` new addresses and return them."""
        start = len(self._final)
        self._final = np.concatenate([self._final, np.zeros(length, np.int32)])
        return np.arange(start, start + length, dtype=np.int32)

    def _place(self, key: Hashable, nbytes: int) -> int:
        """The first address of the memory known by `key`. Memory not seen before is an input."""
        if key not in self._places:
            self._places[key] = len(self._final)
            self._write("input", self._extend(-(-nbytes // self._unit)))
        return self._places[key]

    def _addresses(self, array: DeviceArray) -> Ints:
        first = self._place(array.memory, array.memory.nbytes)
        start, end = array.offset // self._unit, -(-(array.offset + array.nbytes) // self._unit)
        return np.arange(first + start, first + end, dtype=np.int32)

    def add_transfer(self, transfer: Transfer) -> None:
        is_new = transfer.target.memory not in self._places
        target = self._addresses(transfer.target)
        if transfer.source is not None:
            source = np.resize(self._addresses(transfer.source), len(target))
            self._write("copy", target, self._final[source])
        elif not (is_new and transfer.op == "outside"):
            self._write(transfer.op, target)

    def _first_address(self, bound: Bound) -> int:
        """Where a binding's memory begins.

        A host value keeps the addresses that it had in an earlier dispatch only if its checksum
        shows that the host has not changed it since.
        """
        if isinstance(array := bound.value, DeviceArray):
            return self._place(array.memory, array.memory.nbytes) + array.offset // self._unit
        value = bound.value
        view = isinstance(value, np.ndarray) and (value.ctypes.data, value.nbytes, bound.nbytes)
        owner = view or (id(value), bound.variable.name)
        before, after = bound.digests
        self._place((owner, before), bound.nbytes)
        self._places[owner, after] = first = self._places.pop((owner, before))
        return first

    def add_dispatch(self, dispatch: Dispatch) -> None:
        """Append a dispatch's graph, fed by what its bindings hold now, and name new arrays."""
        part, inputs = dispatch.recording(), sum(each.length for each in dispatch.bound.values())
        moved = np.concatenate(
            [
                *(
                    self._first_address(each) + each.unit // self._unit * np.arange(each.length)
                    for each in dispatch.bound.values()
                ),
                self._extend(len(part.final) - inputs),
                [NO_ADDRESS],
            ]
        ).astype(np.int32)
        source = self._sources.setdefault(dispatch.source, len(self._sources))
        before = self._final[moved[:inputs]]
        graft = Graft(part, before, self._count, lambda s: self._site(replace(s, source=source)))
        self._append(
            len(graft.site),
            site=graft.site,
            left=graft.left,
            right=graft.right,
            address=moved[graft.address],
            value=graft.value,
            number=graft.number,
        )
        known = 1 + np.flatnonzero(part.number[1 : 1 + inputs])
        self._values.append((graft.renumbered[known], part.value[known], part.number[known]))
        self._final[moved[:-1]] = graft.final
        self._notes |= {replace(note, source=source): None for note in part.notes}

        for name, array in part.arrays.items():
            addresses = moved[array.addresses]
            identity = (int(addresses.flat[0]), addresses.size) if addresses.size else None
            if identity and identity not in self._named:
                self._named.add(identity)
                labels = (name if n == 1 else f"{name}#{n}" for n in count(1))
                label = next(each for each in labels if each not in self._arrays)
                self._arrays[label] = replace(array, name=label, addresses=addresses)

    def recording(self, name: str) -> Recording:
        columns: dict[str, Any] = {
            key: np.concatenate(chunks) for key, chunks in self._columns.items()
        }
        for nodes, value, number in self._values:
            columns["value"][nodes], columns["number"][nodes] = value, number
        return Recording(
            name=name,
            device="gpu",
            final=self._final,
            sites=tuple(self._sites),
            sources=tuple(self._sources),
            arrays=self._arrays,
            notes=tuple(self._notes),
            **columns,
        )
