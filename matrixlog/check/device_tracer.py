"""Puts what happens on the device into the trace of the host code around it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from matrixlog.gpu import DeviceArray
from matrixlog.gpu.logging.bound import Bound
from matrixlog.gpu.logging.dispatch import Dispatch
from matrixlog.gpu.logging.graft import Graft
from matrixlog.gpu.logging.observer import Observer
from matrixlog.model.recording import Array, Ints, Mask, Recording, Site
from matrixlog.tracer.rules.call import Call
from matrixlog.tracer.runtime import Runtime
from matrixlog.tracer.shadows import part_values
from matrixlog.tracer.tape import NUMBERS, Tagged

_WORD = 4


class DeviceTracer(Observer):
    """Follows values onto the device and back while the tracer records the host code.

    The tracer calls it for each call that it cannot follow, and the device tells it of each
    transfer and dispatch in that call. For every 4-byte word of device memory it remembers the
    node, in the host's trace, of the value that the word holds.
    """

    def __init__(self) -> None:
        self._call: Call | None = None
        self._has_read = False
        """Whether the present call has read from the device."""
        self._words: WeakKeyDictionary[Any, Ints] = WeakKeyDictionary()

    def __call__(self, call: Call) -> Tagged | None:
        """Make the call if it goes into matrixlog; otherwise return None, and the tracer makes it.

        The transfers and dispatches that it causes are recorded at the line of the call.
        """
        self._call, self._has_read = call, False
        function = call.function
        involved = [function, getattr(function, "__self__", None), *call.args[:1]]
        homes = (getattr(each, "__module__", None) or type(each).__module__ for each in involved)
        if not any(str(home).partition(".")[0] == "matrixlog" for home in homes):
            return None
        for value, _ in call.pairs():
            if isinstance(value, np.ndarray):
                call.rt.memory.shadow(value, call.site)
        result = call.run()
        # `float(d)` and `d.item()` read the one cell of a DeviceArray.
        cell = next((x for x in involved if isinstance(x, DeviceArray) and x.size == 1), None)
        if cell is None or type(result) not in NUMBERS or not self._has_read:
            return result, 0
        node = int(self._joined(self.cells(cell))[0])
        return result, call.rt.tape.derive(call.site, "copy", result, node)

    @property
    def _place(self) -> tuple[Runtime, int]:
        """The tracer, and the site of the call that is being made."""
        assert self._call is not None
        return self._call.rt, self._call.site

    def _new(self, op: str) -> int:
        """Add a node that depends on nothing, at the site of the call."""
        rt, site = self._place
        return rt.tape.node(rt.tape.variant(site, op), 0, 0, 0, -1, None)

    def _memory(self, array: DeviceArray, op: str = "outside") -> Ints:
        """The nodes of the words that `array` covers, as a view that can be assigned to.

        Memory that is seen for the first time gets one new node with the operation `op`.
        """
        if array.memory not in self._words:
            count = -(-array.memory.nbytes // _WORD)
            self._words[array.memory] = np.full(count, self._new(op), np.int32)
        end = -(-(array.offset + array.nbytes) // _WORD)
        return self._words[array.memory][array.offset // _WORD : end]

    def cells(self, array: DeviceArray) -> Ints:
        """The nodes of each cell of a device array, of shape `(size, words)`."""
        words, size = self._words.get(array.memory), array.dtype.itemsize
        if words is None:
            return np.zeros((array.size, 1), np.int32)
        starts = array.offset + size * np.arange(array.size)
        return np.asarray(words[(starts[:, None] + np.arange(0, size, _WORD)) // _WORD])

    def nodes_of(self, value: Any) -> Ints | None:
        """The nodes of a DeviceArray, of shape `(*shape, words)`; None for any other value."""
        if not isinstance(value, DeviceArray):
            return None
        return self.cells(value).reshape(*value.shape, -1 if value.size else 1)

    def with_results(self, recording: Recording, results: Mapping[str, Any]) -> Recording:
        """A copy of `recording` in which each DeviceArray among `results` is a returned array."""
        arrays, final = dict(recording.arrays), recording.final
        for name, value in results.items():
            if (nodes := self.nodes_of(value)) is not None:
                addresses = len(final) + np.arange(nodes.size, dtype=np.int32).reshape(nodes.shape)
                arrays[name] = Array(name, "returned", str(value.dtype), addresses)
                final = np.concatenate([final, nodes.ravel()])
        return replace(recording, arrays=arrays, final=final)

    def _joined(self, nodes: Ints) -> Ints:
        """For each row of `nodes`, one node that depends on all of them."""
        rt, site = self._place
        return rt.contents.fold(site, "join", nodes)

    def _scatter(self, target: Ints, places: Ints, nodes: Ints) -> None:
        """Set `target[places[i]]` to `nodes[i]` for each cell `i`.

        Cells smaller than a word can share a place, which then gets a node that depends on all of
        them.
        """
        places, nodes = places.reshape(len(nodes), -1), nodes.copy()
        rt, site = self._place
        shared = np.flatnonzero(places[1:, 0] == places[:-1, 0]) + 1
        while len(shared):
            first = ~np.isin(shared - 1, shared)
            at, shared = shared[first], shared[~first]
            nodes[at] = rt.contents.combine(site, "join", nodes[at - 1], nodes[at])
        target[places] = nodes[:, None]

    def _host_nodes(self, value: Any, tag: int = 0) -> Ints:
        """The node of each cell of a host value, flat; one node if it is not like an array."""
        rt, site = self._place
        assert self._call is not None
        tag = tag or next((own for given, own in self._call.pairs() if given is value), 0)
        try:
            return rt.contents.nodes(site, value, tag).ravel()
        except (TypeError, ValueError):
            return np.array([rt.contents.deep(site, value, tag)], np.int32)

    def allocated(self, array: DeviceArray) -> None:
        if self._call:
            self._memory(array, "empty")

    def filled(self, array: DeviceArray) -> None:
        if self._call:
            self._memory(array)[:] = self._new("constant")

    def copied(self, target: DeviceArray, source: DeviceArray) -> None:
        if self._call:
            words = self._memory(target)
            words[:] = np.resize(self._memory(source), len(words))

    def uploaded(self, array: DeviceArray, host: object) -> None:
        if self._call and array.size:
            size = array.dtype.itemsize
            starts = array.offset % _WORD + size * np.arange(array.size)
            places = ((starts[:, None] + np.arange(0, size, _WORD)) // _WORD).astype(np.int32)
            nodes = np.resize(self._host_nodes(host), array.size)
            self._scatter(self._memory(array), places, nodes)

    def downloaded(self, array: DeviceArray, host: object) -> None:
        self._has_read = True
        if self._call and isinstance(host, np.ndarray):
            rt, site = self._place
            rt.contents.fill(
                site, "copy", host, self._joined(self.cells(array)).reshape(host.shape)
            )

    def dispatched(self, dispatch: Dispatch) -> None:
        """Append the dispatch's graph to the trace, and update the nodes of what it wrote."""
        if not self._call:
            return
        part = dispatch.recording()
        before = np.zeros(sum(each.length for each in dispatch.bound.values()), np.int32)
        for bound in dispatch.bound.values():
            if isinstance(bound.value, DeviceArray):
                words = np.repeat(self._memory(bound.value), _WORD // bound.unit)
                before[bound.base : bound.base + bound.length] = words[: bound.length]
            else:
                for value, tag, places in self._members(bound):
                    cells = places.size // places.shape[-1]
                    self._scatter(before, places, np.resize(self._host_nodes(value, tag), cells))

        tape = self._place[0].tape
        source = tape.source(dispatch.source)
        graft = Graft(part, before, tape.size, lambda s: self._site(replace(s, source=source)))
        tape.block(
            graft.site,  # type: ignore[arg-type]
            graft.site.shape,
            graft.left,
            graft.right,
            values=(graft.value, graft.number),
        )
        after = graft.final[: len(before)]
        stored = part.final[: len(before)] > len(before)
        for bound in dispatch.bound.values():
            if bound.writable:
                self._write_back(bound, after, stored)

    def _site(self, site: Site) -> int:
        sites = self._place[0].tape.sites
        sites.append(site)
        return len(sites) - 1

    def _members(self, bound: Bound) -> Iterator[tuple[Any, int, Ints]]:
        """Each host value in a binding, with its tag and the addresses of its cells."""
        rt, site = self._place
        for key, places in bound.parts.items():
            value, tag = bound.value, 0
            for name in key:
                if isinstance(value, Mapping):
                    value, tag = rt.get_item(site, value, 0, name, 0, 0)
            yield value, tag, places

    def _write_back(self, bound: Bound, after: Ints, stored: Mask) -> None:
        """Give the host value or DeviceArray behind a binding the nodes that the dispatch left
        there.

        `after` has the node at each of the dispatch's addresses, and `stored` marks those it wrote.
        """
        rt, site = self._place
        if isinstance(bound.value, DeviceArray):
            words, per_word = self._memory(bound.value), _WORD // bound.unit
            units = np.resize(after[bound.base : bound.base + bound.length], len(words) * per_word)
            words[:] = self._joined(units.reshape(-1, per_word))
            return
        for value, _, places in self._members(bound):
            places = places.reshape(-1, places.shape[-1])
            addresses = self._addresses(value)
            if addresses is None or len(addresses) != len(places):
                continue
            changed = stored[places].any(axis=-1)
            nodes, addresses = self._joined(after[places[changed]]), addresses[changed]
            rt.tape.holder[addresses] = rt.tape.block(
                rt.tape.variant(site, "store"),
                addresses.shape,
                nodes[:, None],
                address=addresses,
                values=part_values(np.ravel(value)[changed], addresses.shape[-1]),
            )

    def _addresses(self, value: Any) -> Ints | None:
        """The tracer's addresses for a host array or nested list, of shape `(cells, parts)`."""
        rt, site = self._place
        if isinstance(value, np.ndarray):
            addresses = rt.memory.shadow(value, site).addresses
            return addresses.reshape(-1, addresses.shape[-1])
        if not isinstance(value, list):
            return None
        if all(type(item) in NUMBERS for item in value):
            return np.array(rt.contents.slots(site, value).addresses, np.int32)[:, None]
        rows = [row for item in value if (row := self._addresses(item)) is not None]
        return np.concatenate(rows) if rows else None
