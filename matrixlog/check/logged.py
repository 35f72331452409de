"""The run of the GPU function that is traced on the host and logged on the device."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from matrixlog.analysis.accesses.merging import merged
from matrixlog.analysis.graph import Graph, TooManyPairs
from matrixlog.analysis.walk import Paths
from matrixlog.check.arguments import Arguments, Function
from matrixlog.check.cells import find, root_of
from matrixlog.check.device_tracer import DeviceTracer
from matrixlog.check.launch import Expected, gpu_function
from matrixlog.check.reference import Reference, sources
from matrixlog.check.steps.record import Step, StepTracer
from matrixlog.gpu.logging.capture import capture
from matrixlog.gpu.logging.poison import poisoning
from matrixlog.gpu.sanitize.watch import noticing_wgpu
from matrixlog.model.errors import MatrixlogError, TraceError
from matrixlog.model.evidence import Evidence
from matrixlog.model.recording import KERNEL_WRITES, Mask, Recording, Source
from matrixlog.render.report import finding_place
from matrixlog.tracer import record

_MOST_STEPS = 200_000
_LINE_SAMPLES = 512
"""Limits on the walk from wrong cells to their stores, which keep it to a fraction of a second."""


class Logged:
    """Runs the GPU function once, with the tracer on its host code and the log in its kernels.

    `roots` has its arguments and result by name, and `capture` its dispatches. `graph` leads from
    the arguments to the outputs, under the reference's names. It is None where there was no
    dispatch, or where the host code could not be traced.
    """

    def __init__(self, given: Arguments, reference: Reference, max_accesses: int | None) -> None:
        self.graph: Graph | None = None
        self.steps: list[Step] = []
        """The dispatches with what they wrote. Empty without a `graph`."""
        self.untraced = ""
        """Why the host code was not traced."""
        try:
            with noticing_wgpu() as passes:
                self._run(given, reference, max_accesses)
        except Exception as error:
            # Host code that trips over a kernel's result is the symptom, and this the cause.
            for found in [*self.findings, *self.unset_reads] if hasattr(self, "capture") else ():
                heading = f"{found.severity}: {found.kind}{finding_place(found)}"
                error.add_note(f"An earlier dispatch had the {heading}\n  {found.message}")
            raise
        self.uses_wgpu = bool(passes)
        """Whether it also dispatched through wgpu-py itself, which this run does not log."""

    def _run(self, given: Arguments, reference: Reference, max_accesses: int | None) -> None:
        arguments, device_tracer = given.copy(), StepTracer()
        function = gpu_function(arguments, reference.expected)
        try:
            with (
                arguments.randomness.replayed(),
                poisoning() as self.unset,
                capture(device_tracer) as self.capture,
            ):
                trace = record(
                    function, arguments.args, arguments.kwargs, max_accesses, device_tracer
                )
        except Exception as error:
            if isinstance(error, MatrixlogError) and not isinstance(error, TraceError):
                raise
            self.untraced = str(error).rstrip(".") or type(error).__name__
        else:
            self.roots = arguments.named() | {"return": trace.result}
            if self.capture.dispatches:
                recording = _renamed(trace.recording, arguments, function)
                self.graph = Graph(_with_results(recording, reference, self.roots, device_tracer))
                self.steps = device_tracer.steps
            return
        # If the error was the function's own, this raises it again.
        arguments = given.copy()
        with poisoning() as self.unset, capture() as self.capture:
            self.roots = arguments.call(gpu_function(arguments, reference.expected))

    @cached_property
    def sources(self) -> list[Source]:
        """The WGSL modules that ran."""
        return list(dict.fromkeys(each.source for each in self.capture.dispatches))

    @cached_property
    def findings(self) -> list[Evidence]:
        """The faults that the logs show by themselves, such as races and stray indices."""
        pairs = ((d.source, found) for d in self.capture.dispatches for found in d.findings)
        return [Evidence(**vars(finding), source=source) for source, finding in merged(pairs)]

    @property
    def unset_reads(self) -> list[Evidence]:
        """The reads of `DeviceArray.empty` that changed anything that a kernel stored."""
        return [Evidence(**vars(finding), source=source) for source, finding in self.unset.findings]

    def follows(self, name: str, shape: tuple[int, ...]) -> bool:
        """Whether `graph` has an array of this name and shape, so that its cells can be asked
        about.
        """
        array = self.graph.recording.arrays.get(name) if self.graph else None
        return array is not None and array.shape == shape

    def origins(self, name: str) -> dict[str, Mask]:
        """Three masks of the cells of an output that no kernel computed, by what they hold instead.

        "input" marks those that kept their value on entry, "empty" those that hold memory that was
        never set, and "constant" those that the host code filled.
        """
        assert self.graph
        recording = self.graph.recording
        first = sources(recording)[self.graph.final_nodes(name)]
        in_place = recording.address[first] == self.graph.array(name).addresses
        masks = {op: recording.nodes_with([op])[first] for op in ("input", "empty", "constant")}
        masks["input"] &= in_place
        masks["constant"] |= recording.nodes_with(["outside"])[first]  # As a Launch's zeros are.
        return {op: np.asarray(mask.all(axis=-1)) for op, mask in masks.items()}

    def stores(self, name: str, cells: Mask) -> tuple[Source | None, tuple[int, ...]]:
        """The WGSL lines that last wrote these cells; failing that, any that write the array."""
        found: list[tuple[Source, int]] = []
        if self.follows(name, cells.shape):
            found = list(self._last_stores(name, cells)) or list(
                self._last_stores(name, np.ones_like(cells))
            )
        value = find(self.roots, name)
        for dispatch in () if found else reversed(self.capture.dispatches):
            for binding, bound in dispatch.bound.items():
                if binding == name or bound.value is value:
                    lines = dispatch.store_lines(binding) or (bound.line,)
                    found += [(dispatch.source, line) for line in lines]
        source = found[0][0] if found else None
        return source, tuple(sorted({line for own, line in found if own == source}))

    def _last_stores(self, name: str, cells: Mask) -> Iterator[tuple[Source, int]]:
        """Walk back from a sample of the cells to the nearest WGSL stores; yield their lines."""
        assert self.graph
        recording, nodes = self.graph.recording, self.graph.final_nodes(name)[cells].ravel()
        nodes = nodes[:: max(1, len(nodes) // _LINE_SAMPLES) | 1]
        arrivals = self.graph.walker.walk(
            Paths.starting(np.zeros_like(nodes), nodes),
            stop=recording.nodes_with(KERNEL_WRITES),
            alive=np.arange(len(recording)) > 0,
            kinds="data",
            limit=_MOST_STEPS,
        )
        with suppress(TooManyPairs):
            for arrived in arrivals:
                for site in np.unique(recording.site[arrived.node])[::-1].tolist():
                    place = recording.sites[site]
                    yield recording.sources[place.source], place.line


def run_plainly(arguments: Arguments, expected: Expected, poison: int = 0) -> dict[str, Any]:
    """Call the GPU function on a private copy, and give its arguments and its result by name.

    `DeviceArray.empty` is filled with the poison of that number.
    """
    with poisoning(poison):
        return arguments.call(gpu_function(arguments, expected))


def _renamed(recording: Recording, arguments: Arguments, function: Function) -> Recording:
    """Rename the arguments in the GPU function's trace to what the reference calls them."""
    theirs, ours = arguments.named(function), arguments.named()
    renames = {
        old: new
        for old, new in zip(reversed(theirs), reversed(ours), strict=False)
        if theirs[old] is ours[new]
    }
    arrays = {}
    for name, array in recording.arrays.items():
        if array.role == "argument" and (root := root_of(name, renames)):
            name = renames[root] + name[len(root) :]
        elif array.role != "returned" and root_of(name, ours):
            continue
        arrays[name] = replace(array, name=name)
    return replace(recording, arrays=arrays)


def _with_results(
    recording: Recording, reference: Reference, roots: dict[str, Any], device_tracer: DeviceTracer
) -> Recording:
    """Add results that stayed on the device to the trace, and give all the reference's shapes."""
    results = {name: find(roots, name) for name in reference.outputs}
    recording = device_tracer.with_results(recording, results)
    arrays = dict(recording.arrays)
    for name in reference.outputs:
        shape = reference.values[name].shape
        if (array := arrays.get(name)) and np.prod(array.shape) == np.prod(shape):
            parts = array.addresses.shape[-1]
            arrays[name] = replace(array, addresses=array.addresses.reshape(*shape, parts))
    return replace(recording, arrays=arrays)
