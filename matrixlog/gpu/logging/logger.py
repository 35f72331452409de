"""Runs an entry point with the access log, which grows until the whole run fits."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from matrixlog.gpu.commands import Range
from matrixlog.gpu.driver import Device, loop_cut
from matrixlog.gpu.pipeline import Layout, Pipeline, Slot, compile_module, slot
from matrixlog.model.accesses import Triple, Words
from matrixlog.model.gpu_errors import LimitError
from matrixlog.wgsl.entry import EntryPoint
from matrixlog.wgsl.instrument import MAX_RECORDS, RECORD_BYTES, Instrumented, instrument

_FIRST_TRY = 4 << 20  # The most records to make room for on a guess: 64 MB.


class Logger:
    """Compiles and runs the instrumented copy of one entry point.

    `layout` describes the entry point's own bindings; with None, wgpu derives it.
    """

    def __init__(
        self, device: Device, entry: EntryPoint, layout: Layout | None, immediate_size: int = 0
    ) -> None:
        self.device = device
        self.entry = entry
        self._layout = layout
        self.immediate_size = immediate_size
        self._slots = [slot(variable) for variable in entry.bindings]
        self.instrumented = self._instrument(1)
        self._pipelines: dict[int, Pipeline] = {}
        self._records_each = float(len(self.instrumented.sites))  # A guess, for one invocation.
        # A log is split over several bindings, never over several runs: two runs of a kernel
        # that hands out work through atomics need not agree on who did what.
        self._part = min(device.limits["max-storage-buffer-binding-size"], 1 << 30) // RECORD_BYTES

    def _instrument(self, parts: int) -> Instrumented:
        return instrument(self.entry, parts, self.device.cuts_loops)

    def _pipeline(self, parts: int) -> Pipeline:
        """The pipeline whose log is spread over `parts` buffers."""
        if parts not in self._pipelines:
            entry, raw = self.entry, self.device.raw
            free = self.device.limits["max-storage-buffers-per-shader-stage"]
            if sum(each.space == "storage" for each in entry.bindings) + parts > free:
                raise LimitError(
                    f"{entry.label} leaves too few of the adapter's {free} storage buffers for "
                    f"the access log, which needs {parts}."
                )
            program = (self.instrumented if parts == 1 else self._instrument(parts)).program
            module = compile_module(raw, program.code, f"The instrumented copy of {entry.label}")
            self._pipelines[parts] = Pipeline(
                raw,
                module,
                program,
                self._slots,
                self._layout,
                label=entry.name,
                immediate_size=self.immediate_size,
            )
        return self._pipelines[parts]

    def run(
        self, resources: Mapping[Slot, Any], workgroups: Triple | Range, immediates: bytes = b""
    ) -> tuple[Words, Triple]:
        """Dispatch the copy, and return its records and the workgroup counts that it ran with.

        If the log overflows, the bindings are restored and the dispatch is repeated with more room.
        After LoopCutError or LimitError they are as they were before. Call this inside
        `device.commands`.
        """
        device, entry = self.device, self.entry
        if isinstance(workgroups, Range):
            x, y, z = device.read(workgroups).view(np.uint32).tolist()
            too_large = max(x, y, z) > device.limits["max-compute-workgroups-per-dimension"]
            workgroups = (0, 0, 0) if too_large else (x, y, z)  # As WebGPU treats it.
        invocations = math.prod(workgroups) * math.prod(entry.workgroup_size)
        if invocations >= 1 << 31:
            raise self._too_much(f"runs {invocations:,} invocations; the log takes 2**31")

        written = [resources[slot(each)] for each in entry.bindings if each.writable]
        saved = [(each, device.pool.allocate(each.size)) for each in written]
        for where, copy in saved:
            device.transfers.copy(copy.range, where)
        room = min(int(self._records_each * invocations) + 4096, _FIRST_TRY)
        if any(str(each.type).startswith("texture_storage") for each in entry.bindings):
            room = 2 * _FIRST_TRY - 1  # A second attempt would find the texture changed.
        while True:
            count, cut, records = self._attempt(resources, workgroups, immediates, room)
            if records is not None:
                self._records_each = 1.25 * count / max(invocations, 1)
                return records, workgroups
            for where, copy in saved:
                device.transfers.copy(where, copy.range)
            if cut:
                raise loop_cut(entry.label)
            if count > MAX_RECORDS:
                raise self._too_much(f"makes more than {MAX_RECORDS:,} accesses, the log's limit")
            room = min(count + count // 8, MAX_RECORDS)

    def _too_much(self, what: str) -> LimitError:
        return LimitError(f"A dispatch of {self.entry.label} {what}. Check a smaller input.")

    def _attempt(
        self, resources: Mapping[Slot, Any], workgroups: Triple, immediates: bytes, room: int
    ) -> tuple[int, bool, Words | None]:
        """Dispatch once, with `room` for that many records.

        Returns how many records were needed, whether the driver cut a loop, and the records, or
        None if they are incomplete.
        """
        device = self.device
        sizes = [min(self._part, room + 1 - start) for start in range(0, room + 1, self._part)]
        parts = [device.pool.allocate(RECORD_BYTES * size) for size in sizes]
        header = Range(parts[0].buffer, 0, RECORD_BYTES)
        device.fill(header, b"\0")
        bound = (*(resources[each] for each in self._slots), *(part.range for part in parts))
        device.run(self._pipeline(len(parts)), bound, workgroups, immediates)

        count, too_many, cut, _ = device.read(header).view(np.uint32).tolist()
        if cut or too_many or count > room:
            return (MAX_RECORDS + 1 if too_many else count), bool(cut), None
        data = np.empty((count + 1) * RECORD_BYTES, np.uint8)
        step = self._part * RECORD_BYTES
        for part, start in zip(parts, range(0, len(data), step), strict=False):
            piece = data[start : start + step]
            device.read(Range(part.buffer, 0, len(piece)), piece)
        return count, False, data.view(np.uint32).reshape(-1, 4)[1:]
