"""Finds which output cells got their values through a narrow format, such as f16.

The parser tells which stores of an entry point hold narrowed values. The graph of the logged run
then leads from those stores, through later dispatches and host code, to the outputs' cells.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from matrixlog.analysis.passes import downstream, longest_path
from matrixlog.analysis.tolerance import HALF, Format, Narrowing, Stage
from matrixlog.analysis.tolerance.arithmetic import COPIES
from matrixlog.analysis.tolerance.precision import CONVERSION, filter_error
from matrixlog.check.cells import as_array, find
from matrixlog.check.logged import Logged
from matrixlog.check.reference import Reference
from matrixlog.gpu import DeviceArray
from matrixlog.gpu.logging.bound import Bound, BoundTexture
from matrixlog.gpu.logging.dispatch import Dispatch
from matrixlog.model.recording import KERNEL_WRITES, Mask, Source
from matrixlog.wgsl import types as t
from matrixlog.wgsl.facts import precision
from matrixlog.wgsl.facts.routes import Route, Routes, joined
from matrixlog.wgsl.layout.texels import TexelFormat

_Place = tuple[Source, int]
"""A line of WGSL that stores to a binding."""


class _Filter(NamedTuple):
    """A `Narrowing` by a sampler, less its cells."""

    format: Format
    stage: Stage
    source: str | None
    axes: int


_routes = lru_cache(maxsize=64)(precision.narrow_routes)


def narrowings(logged: Logged, reference: Reference) -> Iterator[Narrowing]:
    """Each way in which the logged run lost digits that float32 would have kept."""
    entries = {each.entry_point for each in logged.capture.dispatches}
    found = [
        narrowing
        for name in sorted({name for entry in entries for name in _routes(entry)})
        for narrowing in _Paths(logged, reference, name).narrowings()
    ]
    yield from found
    # A float16 result was rounded at least once. Code that is not WGSL may have computed in it.
    stage = Stage.RESULT if entries else Stage.THROUGHOUT
    for name in reference.outputs:
        actual = as_array(find(logged.roots, name))
        is_counted = any(x.stage == stage and np.all(x.cells.get(name, False)) for x in found)
        if actual is not None and actual.dtype == np.float16 and not is_counted:
            yield Narrowing(HALF, stage, {name: True})


class _Paths:
    """The stores of a logged run whose values pass through one format, and where they lead."""

    def __init__(self, logged: Logged, reference: Reference, format_name: str) -> None:
        self._logged, self._reference = logged, reference
        self._format = Format(format_name, precision.STEPS.get(format_name, 0))
        self._stores: dict[_Place, Route] = defaultdict(Route)
        self._sources: dict[str | None, set[_Place]] = defaultdict(set)
        """By `Narrowing.source`, the stores that its converted values reach."""
        self._decisions: float = 0
        """The most conversions behind a comparison."""
        self._filters: dict[_Filter, set[_Place]] = defaultdict(set)
        """For each texture that is filtered, the stores that its samples reach."""
        self._written: set[int] = set()
        for dispatch in logged.capture.dispatches:
            routes = _routes(dispatch.entry_point).get(format_name)
            if routes and format_name == precision.SAMPLED:
                self._add_samples(dispatch, routes)
            elif routes:
                for line, route in routes.stores.items():
                    self._add(dispatch.bound, route, (dispatch.source, line))
                self._add(dispatch.bound, routes.decisions, None)
            self._written |= {_memory(each) for each in dispatch.bound.values() if each.writable}

    def _add_samples(self, dispatch: Dispatch, routes: Routes) -> None:
        if not any("linear" in options.values() for options in dispatch.samplers.values()):
            return
        for line, route in [*routes.stores.items(), (0, routes.decisions)]:
            for bound in map(dispatch.bound.get, route.converted):
                if isinstance(bound, BoundTexture) and bound.format:
                    self._filters[self._filter(bound, bound.format)].add((dispatch.source, line))

    def _filter(self, bound: BoundTexture, texel: TexelFormat) -> _Filter:
        stored = HALF if texel.dtype == np.float16 else Format(texel.name, texel.step)
        # The layers of an array texture come first, and are not filtered. Counting them is safe.
        axes = bound.shape.axes
        inputs = [name for name in self._reference.graph.inputs() if self._holds(bound, name)]
        if inputs and _memory(bound) not in self._written:
            return _Filter(stored, Stage.FILTER, inputs[0], axes)
        # Its texels are some intermediate values of the reference, so any may be off by the most.
        texels = np.asarray(bound.value, float)
        texels = texels * (texel.step if np.asarray(bound.value).dtype.kind in "iu" else 1)
        error = filter_error(texels, axes, stored if stored.step or stored == HALF else None)
        step = max(float(error.max()) / CONVERSION, np.finfo(float).tiny)
        return _Filter(Format("a filtered texture", step), Stage.BETWEEN, None, 1)

    def _add(self, bound: dict[str, Bound], route: Route, place: _Place | None) -> None:
        """Note the route of a store, or with no `place` that of the decisions."""
        is_computed = False
        for name in route.converted:
            sources, computed = self._behind(bound.get(name))
            is_computed |= computed
            for source in sources:
                self._sources[source] |= {place} if place else set()
        route = Route(between=route.between + is_computed, result=route.result)
        if place:
            self._stores[place] = joined([self._stores[place], route])
        else:
            self._decisions = max(self._decisions, route.between)

    def _behind(self, bound: Bound | None) -> tuple[list[str | None], bool]:
        """The inputs that a binding holds, and whether it may hold computed, unrounded values."""
        if bound is None:
            return [""], False
        is_written = _memory(bound) in self._written
        is_narrow = bool(precision.texel_format(bound.type)) or all(
            leaf.scalar.name == "f16" for leaf in t.leaves(bound.type)
        )
        inputs: list[str | None] = [
            name for name in self._reference.graph.inputs() if self._holds(bound, name)
        ]
        if inputs or is_written:
            return inputs, is_written and not is_narrow
        is_setting = not isinstance(bound.value, np.ndarray | DeviceArray | list)
        return ([""], False) if is_setting and bound.variable.space == "uniform" else ([None], True)

    def _holds(self, bound: Bound, name: str) -> bool:
        """Whether a binding is the input `name`, or a copy of it, converted or packed to f16."""
        if bound.value is find(self._logged.roots, name):
            return True
        given = self._reference.values.get(name)
        if given is None or bound.nbytes < 2 * given.size or bound.writable:
            return False
        if (held := as_array(bound.value)) is None or given.dtype.kind != "f":
            return held is not None and np.array_equal(held, given)
        held = held.ravel().view(np.float16) if held.dtype == np.uint32 else held.ravel()
        with np.errstate(all="ignore"):
            return held.dtype.kind == "f" and np.array_equal(held, given.ravel().astype(held.dtype))

    def narrowings(self) -> Iterator[Narrowing]:
        stores, fmt = self._stores, self._format
        for each, places in self._filters.items():
            cells = self._cells(self._reach(places))
            yield Narrowing(each.format, each.stage, cells, each.source, each.axes)
        for source, places in self._sources.items():
            yield Narrowing(fmt, Stage.INPUT, self._cells(self._reach(places)), source)
        if endless := {place for place, route in stores.items() if route.between == math.inf}:
            yield self._repeated(self._cells(self._reach(endless)), math.inf)
        if self._decisions:
            yield self._repeated({}, self._decisions)
        between = {place for place, route in stores.items() if 0 < route.between < math.inf}
        results = {place for place, route in stores.items() if route.result} - endless
        if results:
            yield Narrowing(fmt, Stage.RESULT, self._cells(self._reach(results, moved=True)))
        if not (graph := self._logged.graph):
            dispatches = len(self._logged.capture.dispatches)
            if between or (results and dispatches > 1):
                most = max(stores[place].between + 1 for place in between | results)
                yield self._repeated(self._cells(None), most * dispatches)
            return
        # A rounded result that is computed with again is an intermediate value after all.
        recording, rounded = graph.recording, self._reach(results)
        assert rounded is not None
        reused = (rounded[recording.left] | rounded[recording.right]) & ~self._moves()
        costs: dict[_Place | None, float] = {place: stores[place].between for place in between}
        for place in results if reused.any() else ():
            costs[place] = costs.get(place, 0) + 1
        if costs:
            cost = np.array([costs.get(place, 0) for place in self._places()], np.int32)
            most = longest_path(recording, cost, np.zeros(len(cost), bool))
            yield self._repeated(
                self._cells(downstream(recording, reused | self._at(between))), most
            )

    def _repeated(self, cells: dict[str, Mask | bool], count: float) -> Narrowing:
        """The narrowing of intermediate values, `count` times on the longest path."""
        if count == math.inf and not self._format.step:
            return Narrowing(self._format, Stage.THROUGHOUT, cells)
        most = min(count, len(self._reference.recording))
        return Narrowing(self._format, Stage.BETWEEN, cells, count=int(most))

    def _places(self) -> list[_Place | None]:
        """For each site of the run's graph, its place if it is a kernel's store."""
        assert self._logged.graph
        sites, sources = self._logged.graph.recording.sites, self._logged.graph.recording.sources
        return [(sources[x.source], x.line) if x.op in KERNEL_WRITES else None for x in sites]

    def _at(self, places: set[_Place]) -> Mask:
        """The nodes of the run's graph that these stores made."""
        assert self._logged.graph
        is_there = np.array([place in places for place in self._places()])
        return np.asarray(is_there[self._logged.graph.recording.site])

    def _moves(self) -> Mask:
        assert self._logged.graph
        return self._logged.graph.recording.nodes_with([*COPIES.split(), "join"])

    def _reach(self, places: set[_Place], moved: bool = False) -> Mask | None:
        """The nodes that depend on these stores, or if `moved` hold their values; None: unknown."""
        if not (graph := self._logged.graph):
            return None
        recording = graph.recording
        passes = self._moves() if moved else True
        return downstream(
            recording, self._at(places), recording.left * passes, recording.right * passes
        )

    def _cells(self, nodes: Mask | None) -> dict[str, Mask | bool]:
        """By output, the cells that end up holding one of `nodes`. All, where that is not known."""
        logged, cells = self._logged, dict[str, Mask | bool]()
        for name in self._reference.outputs:
            cells[name] = True
            if logged.graph and logged.follows(name, self._reference.values[name].shape):
                assert nodes is not None
                cells[name] = np.asarray(nodes[logged.graph.final_nodes(name)].any(axis=-1))
        return cells


def _memory(bound: Bound) -> int:
    """A number that is equal for two bindings of the same memory."""
    return id(bound.value.memory if isinstance(bound.value, DeviceArray) else bound.value)
