"""One logged run of an entry point, and what can be learnt from it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from matrixlog.analysis.accesses.kernel_graph import kernel_graph
from matrixlog.analysis.accesses.texels import SamplerOptions, with_texels
from matrixlog.analysis.accesses.touched import cells_of
from matrixlog.gpu.logging.access_text import LogDescriber
from matrixlog.gpu.logging.bound import Bound, BoundTexture
from matrixlog.gpu.logging.findings import find_all
from matrixlog.gpu.logging.source_facts import SourceFacts
from matrixlog.model.accesses import ACCESSES, WRITES, AccessLog, Act, Region, Triple, Words
from matrixlog.model.errors import MatrixlogError
from matrixlog.model.findings import Finding
from matrixlog.model.recording import Array, Note, Recording, Source
from matrixlog.wgsl import types as t
from matrixlog.wgsl.references import unit_of

_MOST_NAMED = 1 << 22
"""A workgroup variable can be asked about by name if all its copies have at most this many units.
Their addresses then take 16 MB. Dependencies pass through larger ones all the same."""


class Dispatch:
    """One dispatch with its access log. Findings and the graph are worked out on first use.

    `samplers` has the options of each sampler by name, and `known` the findings about its bindings.
    """

    def __init__(
        self,
        facts: SourceFacts,
        records: Words,
        workgroups: Triple,
        bound: Iterable[Bound],
        samplers: Mapping[str, SamplerOptions],
        known: Sequence[Finding] = (),
    ) -> None:
        entry = self.entry_point = facts.entry
        self.facts = facts
        self.entry = entry.name
        self.source = Source(entry.shader.source.path, entry.shader.source.text)
        self.workgroups = workgroups
        self.gaps = [f"{entry.label}: {gap.text}" for gap in facts.instrumented.gaps]
        self.bound = {each.variable.name: each for each in bound}
        self.samplers = samplers
        self._known = known

        regions, self._inputs = {}, 0
        for name, each in self.bound.items():
            start = each.place[1] if each.place else 0
            regions[name] = Region(each.space, each.unit, each.length, self._memory(each), start)
            each.base, self._inputs = self._inputs, self._inputs + each.length
        self._shared = {}
        for variable in entry.variables.values():
            if variable.space == "workgroup":
                unit = unit_of(variable)
                regions[variable.name] = Region("workgroup", unit, variable.type.size // unit)
                self._shared[variable.name] = variable.type
        sites = facts.instrumented.sites
        self.log = AccessLog(sites, regions, workgroups, entry.workgroup_size, records)
        if shapes := {n: b.shape for n, b in self.bound.items() if isinstance(b, BoundTexture)}:
            in_order = [samplers[each.name] for each in entry.bindings if each.name in samplers]
            self.log = with_texels(self.log, shapes, in_order)
        self.describer = LogDescriber(self.log, self.bound, self._shared)

    def _memory(self, bound: Bound) -> str:
        """The first of the writable bindings that have the same buffer or texture as this one."""
        alike = (
            name
            for name, each in self.bound.items()
            if each.place and bound.place and each.place[0] == bound.place[0] and each.writable
        )
        return next(alike, "")

    @cached_property
    def accesses(self) -> int:
        """The number of reads and writes that were logged."""
        return int(self.log.counts[self.log.table(lambda site: site.act in ACCESSES)].sum())

    @cached_property
    def findings(self) -> list[Finding]:
        """One finding for each fault that the log shows, and for each gap in it."""
        return [*find_all(self.describer, self.facts), *self._known]

    def history(self, invocation: int | Sequence[int]) -> str:
        """What the invocation with this global id did, with a line for each access and barrier."""
        log = self.log
        given = list(invocation) if isinstance(invocation, Sequence) else [invocation]
        ids = [*given, 0, 0][:3]
        grid = tuple(map(math.prod, zip(log.workgroups, log.workgroup_size, strict=True)))
        if len(given) > 3 or not all(0 <= i < n for i, n in zip(ids, grid, strict=True)):
            raise MatrixlogError(
                f"No invocation has the global id {invocation}: the grid is {grid}."
            )
        group, local = np.divmod(ids, log.workgroup_size)
        number = int(
            np.ravel_multi_index(
                (*group[::-1], *local[::-1]), (*log.workgroups[::-1], *log.workgroup_size[::-1])
            )
        )
        hidden = Act.MEMBER, Act.ARGUMENTS, Act.HAZARD, Act.MATCH
        shown = log.table(lambda site: site.act not in hidden)
        records = np.flatnonzero((log.invocation == number) & shown[log.site])
        events = [self.describer.event(each) for each in records.tolist()]
        title = f"{self.describer.invocation(number)} in `{self.entry}`"
        return "\n  ".join([title, *(events or ["touched no shared memory"])])

    def store_lines(self, name: str) -> tuple[int, ...]:
        """The lines that can write to the binding `name`."""
        stores = (each for each in self.log.sites if each.variable == name and each.act in WRITES)
        return tuple(sorted({each.line for each in stores}))

    def written(self, name: str, key: tuple[str, ...] = ()) -> NDArray[np.int32]:
        """For each cell of the host array bound to `name`, the line of its last store, or 0."""
        log, bound = self.log, self.bound[name]
        stores = log.where(lambda site: site.variable == name and site.act in WRITES)
        records, offsets = cells_of(log, stores)
        lines = np.zeros(bound.length, np.int32)
        lines[offsets] = log.table(lambda site: site.line, np.int32)[log.site[records]]
        return np.asarray(lines[bound.offsets[key] // bound.unit].max(axis=-1))

    def recording(self) -> Recording:
        """The graph from the bindings' cells before the run to their cells after it.

        Node `address + 1` is what a binding's address held before. Workgroup memory comes after
        those addresses, as local arrays whose first axis is the workgroup.
        """
        return self._recording

    @cached_property
    def _recording(self) -> Recording:
        bases = {name: each.base for name, each in self.bound.items()}
        arrays = {}
        for name, each in self.bound.items():
            for key, parts in each.parts.items():
                label = ".".join((name, *key))
                dtype = next(piece.host.dtype for piece in each.pieces if piece.key == key)
                arrays[label] = Array(label, "argument", str(dtype), parts)
        end, count = self._inputs, math.prod(self.workgroups)
        for name, kind in self._shared.items():
            region = self.log.regions[name]
            if count * region.length <= _MOST_NAMED:
                bases[name], starts = end, end + region.length * np.arange(count)
                end += count * region.length
                for leaf in t.leaves(kind):
                    label = ".".join((name, *leaf.path))
                    within = t.offsets(leaf.offset, leaf.shape, leaf.strides) // region.unit
                    cells = np.add.outer(starts, within).astype(np.int32)
                    dtype = np.dtype(t.DTYPES[leaf.scalar.name])
                    arrays[label] = Array(label, "local", str(dtype), cells[..., None])
        return kernel_graph(
            self.log,
            self.facts.flow,
            bases,
            inputs=self._inputs,
            addresses=end,
            name=self.entry,
            sources=(self.source,),
            arrays=arrays,
            notes=tuple(Note("gap", 0, 0, gap) for gap in self.gaps),
        )
