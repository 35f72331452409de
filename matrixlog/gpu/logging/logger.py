"""Runs an entry point with the access log, which grows until the whole run fits."""

import math
import struct
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from matrixlog.gpu.commands import Range
from matrixlog.gpu.driver import Device, loop_cut
from matrixlog.gpu.logging.source_facts import SourceFacts
from matrixlog.gpu.memory import Memory
from matrixlog.gpu.pipeline import Layout, Pipeline, Slot, compile_module, slot
from matrixlog.model.accesses import Triple, Words
from matrixlog.model.gpu_errors import LimitError, ShaderError
from matrixlog.wgsl.entry import EntryPoint
from matrixlog.wgsl.rewriting.instrument import Options, instrument
from matrixlog.wgsl.rewriting.log_code import HEADER_BYTES, MAX_RECORDS, RECORD_BYTES, Gap

_FIRST_TRY = 4 << 20  # The most records to make room for on a guess: 64 MB.
_HEADER = HEADER_BYTES // RECORD_BYTES

Resources = Mapping[Slot, Any]


class Logger:
    """Compiles and runs the instrumented copy of one entry point.

    `layout` describes the entry point's own bindings; with None, wgpu derives it. Call the methods
    inside `device.commands`.
    """

    def __init__(
        self, device: Device, entry: EntryPoint, layout: Layout | None, immediate_size: int = 0
    ) -> None:
        self.device = device
        self.entry = entry
        self._layout = layout
        self.immediate_size = immediate_size
        self._slots = [slot(variable) for variable in entry.bindings]
        self._options = Options(cuts_loops=entry.has_loops and device.cuts_loops)
        self.facts = SourceFacts(entry, instrument(entry, self._options))
        self._pipelines: dict[tuple[int, bool], Pipeline] = {}
        self._records_each = float(len(self.facts.instrumented.sites))  # A guess, per invocation.
        # A log is split over several bindings, never over several runs: two runs of a kernel
        # that hands out work through atomics need not agree on who did what.
        self._part = min(device.limits["max-storage-buffer-binding-size"], 1 << 30) // RECORD_BYTES

    def _pipeline(self, parts: int, folded: bool) -> Pipeline:
        """The pipeline whose log is spread over `parts` buffers."""
        if (parts, folded) not in self._pipelines:
            entry, raw = self.entry, self.device.raw
            free = self.device.limits["max-storage-buffers-per-shader-stage"]
            if sum(each.compiled_space == "storage" for each in entry.bindings) + parts > free:
                raise LimitError(
                    f"{entry.label} leaves too few of the adapter's {free} storage buffers for "
                    f"the access log, which needs {parts}."
                )
            options = replace(self._options, parts=parts, folded=folded)
            made = (
                self.facts.instrumented if options == self._options else instrument(entry, options)
            )
            try:
                module = compile_module(raw, made.program.code, f"The logged copy of {entry.label}")
            except ShaderError:
                if not options.hazards:
                    raise
                self._drop_hazards()
                return self._pipeline(parts, folded)
            self._pipelines[parts, folded] = Pipeline(
                raw,
                module,
                made.program,
                self._slots,
                self._layout,
                label=entry.name,
                immediate_size=self.immediate_size,
            )
        return self._pipelines[parts, folded]

    def _drop_hazards(self) -> None:
        """Go on without the probes, which alone need the exact type of every expression."""
        self._options = replace(self._options, hazards=False)
        made = instrument(self.entry, self._options)
        line = self.entry.shader.source.line(self.entry.function.name_start)
        gap = Gap(line, "its arithmetic could not be watched for cases in which GPUs differ")
        self.facts = SourceFacts(self.entry, replace(made, gaps=(*made.gaps, gap)))

    def run(
        self, resources: Resources, workgroups: Triple | Range, immediates: bytes = b""
    ) -> tuple[Words, Triple]:
        """Dispatch the copy, and return its records and the workgroup counts that it ran with.

        If the log overflows, the bindings are restored and the dispatch is repeated with more room.
        After LoopCutError or LimitError they are as they were before.
        """
        device, entry = self.device, self.entry
        workgroups = direct_counts(device, workgroups)
        invocations = math.prod(workgroups) * math.prod(entry.workgroup_size)
        if invocations >= 1 << 31:
            raise self._too_much(f"runs {invocations:,} invocations; the log takes 2**31")

        restores = [device.snapshot(resources[slot(v)]) for v in entry.bindings if v.written]
        room = min(int(self._records_each * invocations) + 4096, _FIRST_TRY)
        while True:
            parts = self.launch(resources, workgroups, immediates, room)
            header = device.read(Range(parts[0].buffer, 0, RECORD_BYTES))
            count, too_many, cut, _ = header.view(np.uint32).tolist()
            if not (cut or too_many or count > room):
                self._records_each = 1.25 * count / max(invocations, 1)  # Room for some growth.
                return self._records(parts, count), workgroups
            for restore in restores:
                restore()
            if cut:
                raise loop_cut(entry)
            if too_many or count > MAX_RECORDS:
                raise self._too_much(f"makes more than {MAX_RECORDS:,} accesses, the log's limit")
            room = min(count + count // 8, MAX_RECORDS)

    def _too_much(self, what: str) -> LimitError:
        return LimitError(f"A dispatch of {self.entry.label} {what}. Check a smaller input.")

    def launch(
        self, resources: Resources, workgroups: Triple, immediates: bytes = b"", room: int = 1
    ) -> list[Memory]:
        """Queue one dispatch with `room` for that many records, and return the log's buffers."""
        device, total = self.device, _HEADER + room
        sizes = [min(self._part, total - start) for start in range(0, total, self._part)]
        parts = [device.pool.allocate(RECORD_BYTES * size) for size in sizes]
        launched = device.folded(workgroups)
        header = np.frombuffer(struct.pack("<16x3I4x", *workgroups), np.uint8)
        device.transfers.write(Range(parts[0].buffer, 0, HEADER_BYTES), header)
        bound = (*(resources[each] for each in self._slots), *(part.range for part in parts))
        device.run(self._pipeline(len(parts), launched != workgroups), bound, launched, immediates)
        return parts

    def _records(self, parts: list[Memory], count: int) -> Words:
        data = np.empty((_HEADER + count) * RECORD_BYTES, np.uint8)
        step = self._part * RECORD_BYTES
        for part, start in zip(parts, range(0, len(data), step), strict=False):
            piece = data[start : start + step]
            self.device.read(Range(part.buffer, 0, len(piece)), piece)
        return data.view(np.uint32).reshape(-1, 4)[_HEADER:]


def direct_counts(device: Device, workgroups: Triple | Range) -> Triple:
    """The workgroup counts of a dispatch. Those of an indirect one are read from the device."""
    if not isinstance(workgroups, Range):
        return workgroups
    x, y, z = device.read(workgroups).view(np.uint32).tolist()
    too_large = max(x, y, z) > device.limits["max-compute-workgroups-per-dimension"]
    return (0, 0, 0) if too_large else (x, y, z)  # As WebGPU treats it.
