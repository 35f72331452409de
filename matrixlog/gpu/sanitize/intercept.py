"""Patches wgpu-py so that compute dispatches run with the access log.

The program keeps its real objects, and wgpu validates them as ever. But a dispatch that is to be
checked is recorded with no workgroups, and its command buffer is cut after the pass. On submit the
pieces run in order, with the real dispatches in between. A repeat that is not checked stays where
it is, unless its pass has been cut. This leans on private names, so wgpu's version is bounded.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from wgpu.backends.wgpu_native import _api as native

from matrixlog.gpu.commands import OUR_LABEL, Range
from matrixlog.gpu.sanitize.listener import Listener
from matrixlog.gpu.sanitize.objects import made_from, note_objects
from matrixlog.gpu.sanitize.patches import Patches, calling_line
from matrixlog.gpu.sanitize.replay import Job, replay
from matrixlog.gpu.sanitize.sampling import SPENT
from matrixlog.gpu.sanitize.writes import Writes
from matrixlog.model.accesses import Triple

_MOST_WORKGROUPS = "max-compute-workgroups-per-dimension"


@dataclass
class _Pass:
    """A compute pass of the program, while it is being recorded."""

    encoder: Any
    listener: Listener
    writes: Writes
    state: Job = field(default_factory=Job)
    jobs: list[Job] = field(default_factory=list)
    """The dispatches that were left out, to be run after it."""

    def takes_out(self, workgroups: Triple | Range) -> bool:
        """Count a dispatch. Returns whether it has become a job, and so must not be recorded."""
        state, form = self.state, [None if isinstance(workgroups, Range) else workgroups]
        for index, (_, group, _) in state.groups.items():
            if group and state.stage:
                form.append(group.form)  # type: ignore[arg-type]
                for binding, buffer in group.buffers:
                    self.writes.recorded(buffer, partial(state.stage.binding, (index, binding)))
        series = self.listener.series(state.stage, tuple(form))
        required = series.add()
        if not (required or series.is_young):
            if not self.jobs:
                self.listener.passed_over += 1
                return False
            series = SPENT
        self.jobs.append(replace(state, workgroups=workgroups, series=series, required=required))
        return True


@contextmanager
def intercepting(listener: Listener) -> Iterator[None]:
    """Tell `listener` of the dispatches and mistakes of all threads until the block ends."""
    with Patches() as patches:
        writes = Writes()
        note_objects(patches)
        _patch_queue(patches, listener, writes)
        _patch_encoders(patches, listener, writes)
        _patch_passes(patches)
        yield


def _patch_queue(patches: Patches, listener: Listener, writes: Writes) -> None:
    @patches.around(native.GPUQueue)
    def write_buffer(
        original: Any,
        queue: Any,
        buffer: Any,
        buffer_offset: int,
        data: Any,
        data_offset: int = 0,
        size: int | None = None,
    ) -> None:
        original(queue, buffer, buffer_offset, data, data_offset, size)
        view = memoryview(data)
        try:
            flat = view.cast("B")
        except TypeError:  # Records, and arrays in Fortran order.
            flat = memoryview(view.tobytes("A"))
        written = flat[int(data_offset) :][: int(size) if size else None]
        writes.written(buffer, int(buffer_offset), written, calling_line())

    @patches.around(native.GPUQueue)
    def submit(original: Any, queue: Any, command_buffers: Any) -> None:
        command_buffers = list(command_buffers)
        for source, finding in writes.submitted() if command_buffers else ():
            listener.found(source, finding)
        if not any(each in made_from for each in command_buffers):
            original(queue, command_buffers)
            return
        for commands in command_buffers:
            for piece, jobs in made_from.pop(commands, ()):
                original(queue, [piece])
                for plain in replay(commands._device, jobs, listener):
                    original(queue, [plain])
            original(queue, [commands])


def _patch_encoders(patches: Patches, listener: Listener, writes: Writes) -> None:
    """An encoder that was cut, and then its command buffer, is noted with the pieces and jobs."""
    around = patches.around(native.GPUCommandEncoder)

    @around
    def begin_compute_pass(original: Any, encoder: Any, **arguments: Any) -> Any:
        begun = original(encoder, **arguments)
        if encoder.label != OUR_LABEL:
            made_from[begun] = _Pass(encoder, listener, writes)
        return begun

    @around
    def finish(original: Any, encoder: Any, **arguments: Any) -> Any:
        commands = original(encoder, **arguments)
        if pieces := made_from.pop(encoder, None):
            made_from[commands] = pieces
        return commands

    # A group that was opened before a cut could not be closed after it.
    for name in ("push_debug_group", "pop_debug_group"):
        patches.around(native.GPUCommandEncoder, name)(lambda *_, **__: None)


def _patch_passes(patches: Patches) -> None:
    around = patches.around(native.GPUComputePassEncoder)

    @around
    def set_pipeline(original: Any, compute: Any, pipeline: Any) -> None:
        original(compute, pipeline)
        if ours := made_from.get(compute):
            ours.state.pipeline, ours.state.stage = pipeline, made_from.get(pipeline)

    @around
    def set_bind_group(
        original: Any,
        compute: Any,
        index: int,
        bind_group: Any,
        dynamic_offsets_data: Any = (),
        dynamic_offsets_data_start: int | None = None,
        dynamic_offsets_data_length: int | None = None,
    ) -> None:
        part = dynamic_offsets_data_start, dynamic_offsets_data_length
        original(compute, index, bind_group, dynamic_offsets_data, *part)
        if ours := made_from.get(compute):
            offsets = [int(each) for each in dynamic_offsets_data][part[0] :][: part[1]]
            bound = bind_group, made_from.get(bind_group), offsets
            ours.state.groups = {**ours.state.groups, index: bound}

    @around
    def set_immediates(
        original: Any,
        compute: Any,
        range_offset: int,
        data: Any,
        data_offset: int = 0,
        data_size: int | None = None,
    ) -> None:
        original(compute, range_offset, data, data_offset, data_size)
        if ours := made_from.get(compute):
            new = memoryview(data).tobytes()[data_offset:][:data_size]
            old = ours.state.immediates.ljust(range_offset, b"\0")
            ours.state.immediates = old[:range_offset] + new + old[range_offset + len(new) :]

    @around
    def dispatch_workgroups(
        original: Any,
        compute: Any,
        workgroup_count_x: int,
        workgroup_count_y: int = 1,
        workgroup_count_z: int = 1,
    ) -> None:
        counts = workgroup_count_x, workgroup_count_y, workgroup_count_z
        ours, (x, y, z) = made_from.get(compute), map(int, counts)
        valid = min(counts) >= 0 and max(counts) <= compute._device.limits[_MOST_WORKGROUPS]
        if not (ours and valid and ours.takes_out((x, y, z))):
            original(compute, *counts)
        elif ours.jobs[-1].series is not SPENT:
            original(compute, 0, 0, 0)

    @around
    def dispatch_workgroups_indirect(
        original: Any, compute: Any, indirect_buffer: Any, indirect_offset: int
    ) -> None:
        ours = made_from.get(compute)
        if ours and indirect_buffer not in made_from:
            ours.state.stage = None  # It cannot be read back, so this dispatch cannot be logged.
        if ours and ours.takes_out(Range(indirect_buffer, int(indirect_offset), 12)):
            native.libf.wgpuComputePassEncoderDispatchWorkgroups(compute._internal, 0, 0, 0)
        else:
            original(compute, indirect_buffer, indirect_offset)

    @around
    def end(original: Any, compute: Any) -> None:
        original(compute)
        if (ours := made_from.pop(compute, None)) and ours.jobs:
            piece, fresh = ours.encoder.finish(), compute._device.create_command_encoder()
            ours.encoder._internal, fresh._internal = fresh._internal, ours.encoder._internal
            made_from[ours.encoder] = [*made_from.pop(piece, ()), (piece, ours.jobs)]
