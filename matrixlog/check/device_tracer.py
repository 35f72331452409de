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
    """Both the tracer's extension and the device's observer. It keeps a node for each word."""

    def __init__(self) -> None:
        self._call: Call | None = None
        self._words: WeakKeyDictionary[Any, Ints] = WeakKeyDictionary()

    def __call__(self, call: Call) -> Tagged | None:
        """Run a call into matrixlog, whose effects the observer's methods then record."""
        self._call = call
        function = call.function
        involved = [function, getattr(function, "__self__", None), *call.args[:1]]
        homes = (getattr(each, "__module__", None) or type(each).__module__ for each in involved)
        if not any(str(home).partition(".")[0] == "matrixlog" for home in homes):
            return None
        for value, _ in call.pairs():
            if isinstance(value, np.ndarray):
                call.rt.memory.shadow(value, call.site)
        return call.run(), 0

    @property
    def _place(self) -> tuple[Runtime, int]:
        assert self._call is not None
        return self._call.rt, self._call.site

    def _new(self, op: str) -> int:
        rt, site = self._place
        return rt.tape.node(rt.tape.variant(site, op), 0, 0, 0, -1, None)

    def _memory(self, array: DeviceArray, op: str = "outside") -> Ints:
        """The words of a view, to read or assign."""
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
        """With a returned array for each of `results` that stayed on the device."""
        arrays, final = dict(recording.arrays), recording.final
        for name, value in results.items():
            if (nodes := self.nodes_of(value)) is not None:
                addresses = len(final) + np.arange(nodes.size, dtype=np.int32).reshape(nodes.shape)
                arrays[name] = Array(name, "returned", str(value.dtype), addresses)
                final = np.concatenate([final, nodes.ravel()])
        return replace(recording, arrays=arrays, final=final)

    def _joined(self, nodes: Ints) -> Ints:
        rt, site = self._place
        return rt.contents.fold(site, "join", nodes)

    def _scatter(self, target: Ints, places: Ints, nodes: Ints) -> None:
        """Give the places of each cell its node. Neighbouring small cells share a place."""
        places, nodes = places.reshape(len(nodes), -1), nodes.copy()
        rt, site = self._place
        shared = np.flatnonzero(places[1:, 0] == places[:-1, 0]) + 1
        while len(shared):
            first = ~np.isin(shared - 1, shared)
            at, shared = shared[first], shared[~first]
            nodes[at] = rt.contents.combine(site, "join", nodes[at - 1], nodes[at])
        target[places] = nodes[:, None]

    def _host_nodes(self, value: Any, tag: int = 0) -> Ints:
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
        if self._call and isinstance(host, np.ndarray):
            rt, site = self._place
            rt.contents.fill(
                site, "copy", host, self._joined(self.cells(array)).reshape(host.shape)
            )

    def dispatched(self, dispatch: Dispatch) -> None:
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
        """Those of a host array or nested list, of shape `(cells, parts)`."""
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
