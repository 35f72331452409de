"""The device that kernels run on, and what is known of it."""

import math
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from matrixlog.gpu import adapter, native, own_kernels
from matrixlog.gpu.chunks import Store
from matrixlog.gpu.commands import Commands, Range
from matrixlog.gpu.guards import Guards
from matrixlog.gpu.memory import Memory, Meter, Pool
from matrixlog.gpu.pipeline import (
    Pipeline,
    compile_module,
    slot,
    whole_layout,
    with_dynamic_offsets,
)
from matrixlog.gpu.staging import wait
from matrixlog.gpu.textures import Texture
from matrixlog.gpu.timer import Timer
from matrixlog.gpu.transfers import Transfers
from matrixlog.model.accesses import Triple
from matrixlog.model.gpu_errors import LimitError, LoopCutError
from matrixlog.wgsl.entry import EntryPoint
from matrixlog.wgsl.layout.casting import cast_here
from matrixlog.wgsl.layout.packing import Bytes
from matrixlog.wgsl.rewriting.rewrite import Program, adapted, unchanged
from matrixlog.wgsl.shader import Shader

if TYPE_CHECKING:
    from matrixlog.gpu.array import DeviceArray

_FILL_BYTES = 32 << 20  # A dispatch: under every adapter's limits.
_opening = threading.Lock()
_opened: list["Device"] = []


def loop_cut(entry: EntryPoint) -> LoopCutError:
    lines = ",".join(map(str, dict.fromkeys(entry.loop_lines)))
    where = f"`{entry.name}` ({entry.shader.source.path}:{lines})"
    return LoopCutError(
        f"The software driver cut a loop short in {where}, so its results are wrong. Either the "
        "loop never ends, or it is too long for this version of lavapipe, which lets the loops of "
        "every 8 invocations turn 65,535 times in all. If it does end, use a smaller input, a GPU, "
        "or a newer Mesa (conda-forge's mesa-lavapipe, chosen with VK_DRIVER_FILES)."
    )


class Device:
    """A wgpu device. Public are its description, `synchronize`, `defer` and the two meters."""

    def __init__(self, raw: Any) -> None:
        info = raw.adapter.info
        self.name: str = info["device"]
        self.backend: str = info["backend_type"]
        self.software: bool = info["adapter_type"] == "CPU"
        self.limits: dict[str, int] = dict(raw.limits)
        self.features = frozenset(raw.features)

        self.raw = raw
        self.commands = Commands(raw)
        self.pool = Pool(
            self.commands, 4 << 30 if info["adapter_type"] == "DiscreteGPU" else 512 << 20
        )
        self.transfers = Transfers(self.commands, self.pool)
        self.running_timer: Timer | None = None
        self._guarded: dict[EntryPoint, int] = {}  # The mark that each leaves when it is cut.
        self._guards = Guards(self.transfers)
        self._work_done = native.WorkDone(raw)

    def __repr__(self) -> str:
        return f"<Device {adapter.describe(self.raw.adapter)}>"

    @cached_property
    def subgroup_sizes(self) -> tuple[int, int] | None:
        """The least and the greatest size of a subgroup, or None without subgroups."""
        if not self.features & {"subgroup", "subgroups"}:
            return None
        sizes = native.subgroup_sizes(self.raw.adapter)
        if sizes[0]:
            return sizes
        # wgpu does not report them yet. These vendors' drivers use one size for all kernels.
        if self.raw.adapter.info["vendor"].lower().startswith(("nvidia", "llvmpipe")):
            size = self._probe(own_kernels.SUBGROUP_SIZE)
            return size, size
        return 4, 128

    @cached_property
    def cuts_loops(self) -> bool:
        """Whether the driver ends long loops early."""
        return self.software and self._probe(own_kernels.LONG_LOOP) != 70000

    @cached_property
    def zeroes_workgroups(self) -> bool:
        """Whether the driver starts workgroup memory as zeros, as WGSL promises."""
        # More workgroups than run at once, so that some get memory that another has used.
        return not self._probe(own_kernels.LEFTOVERS, 256 if self.software else 16384)

    def folded(self, counts: Triple) -> Triple:
        """`counts` if the adapter can launch them, or else at least as many on two axes."""
        limit, total = self.limits["max-compute-workgroups-per-dimension"], math.prod(counts)
        if max(counts) <= limit:
            return counts
        rows = max(1, -(-total // limit))
        return -(-total // rows), rows, 1

    def synchronize(self) -> None:
        """Wait until everything queued has run."""
        with self.commands:
            if self._guards.waiting:
                self.read(self._state.range)
            else:
                self.commands.submit()
                self.commands.open_early()
                wait(self.commands, self._work_done.request)

    def defer(self, words: "DeviceArray", check: Callable[[NDArray[Any]], None]) -> None:
        """Call `check` with the contents of a small array at the next read-back or `synchronize`.

        What it raises is raised there, so a kernel can report a fault without a wait. Call this
        after the dispatches that write to `words`. A later call for the same array replaces it.
        """
        with self.commands:
            self._guards.defer(
                words.range, lambda data: check(data.view(words.dtype).reshape(words.shape))
            )

    @property
    def has_deferred_checks(self) -> bool:
        return self._guards.waiting

    def timer(self, each: bool = False) -> Timer:
        """A context that measures device time, with `each` that of every dispatch too."""
        return Timer(self, each)

    def memory_meter(self) -> AbstractContextManager[Meter]:
        """A context that measures the peak of device memory in use. Spare buffers do not count."""
        return self.pool.meter()

    # The methods below are called inside `with device.commands`.

    @cached_property
    def _state(self) -> Memory:
        return self.zeros(8)

    def zeros(self, nbytes: int) -> Memory:
        memory = self.pool.allocate(nbytes)
        self.commands.clear(Range(memory.buffer, 0, memory.buffer.size))
        return memory

    def _build(self, entry: EntryPoint, program: Program, module: Any = None) -> Pipeline:
        module = module or compile_module(self.raw, program.code, entry.shader.source.path)
        slots, layout = [slot(each) for each in entry.bindings], whole_layout(entry.bindings)
        layout = with_dynamic_offsets(layout, entry.bindings)
        return Pipeline(self.raw, module, program, slots, layout, label=entry.name)

    def _own_pipeline(self, code: str) -> Pipeline:
        entry = EntryPoint(Shader(code), None, {})
        return self._build(entry, unchanged(entry))

    def _probe(self, code: str, workgroups: int = 1) -> int:
        with self.commands:
            result, pipeline = self.zeros(8), self._own_pipeline(code)
            groups = pipeline.bind_groups(result.range)
            self.commands.dispatch(pipeline.handle, groups, (workgroups, 1, 1))
            return int(self.transfers.read(result.range).view(np.uint32)[0])

    def pipeline(
        self, entry: EntryPoint, module: Any, finite_loops: bool, *, zeroed: bool, folded: bool
    ) -> tuple[Pipeline, tuple[Range, ...]]:
        """The pipeline for plain runs of `entry`, and what to bind after its own bindings.

        If `folded`, a buffer with the three workgroup counts must follow those. With no
        `module`, one is made of only what the entry point uses.
        """
        mark = 0
        if entry.has_loops and self.cuts_loops:
            mark = self._guarded.setdefault(entry, len(self._guarded) + 1)
        # Whatever `zeroes_workgroups` says: a probe can find zeros by luck.
        zeroed = zeroed and bool(entry.workgroup_bytes)
        program = unchanged(entry)
        if mark or zeroed or folded or module is None:
            program = adapted(entry, cut_mark=mark, zeroed=zeroed, folded=folded)
            module = compile_module(self.raw, program.code, entry.shader.source.path, finite_loops)
        pipeline = self._build(entry, program, module)
        pipeline.may_be_cut = bool(mark)
        return pipeline, (self._state.range,) if mark else ()

    def check_entry(self, entry: EntryPoint) -> None:
        """Raise LimitError if the adapter cannot run `entry`. Some drivers would try."""
        spaces = [each.compiled_space for each in entry.bindings]
        size = entry.workgroup_size
        needs = {
            "max-compute-invocations-per-workgroup": math.prod(size),
            **{f"max-compute-workgroup-size-{a}": n for a, n in zip("xyz", size, strict=True)},
            "max-compute-workgroup-storage-size": entry.workgroup_bytes,
            "max-storage-buffers-per-shader-stage": spaces.count("storage"),
            "max-uniform-buffers-per-shader-stage": spaces.count("uniform"),
            "max-bind-groups": max((slot(each)[0] + 1 for each in entry.bindings), default=0),
        }
        for limit, need in needs.items():
            if need > self.limits[limit]:
                raise LimitError(
                    f"{entry.label} needs {need:,} where the adapter's {limit} is "
                    f"{self.limits[limit]:,}."
                )

    def run(
        self,
        pipeline: Pipeline,
        resources: tuple[Any, ...],
        workgroups: Triple | Range,
        immediates: bytes = b"",
    ) -> None:
        self.dispatch(pipeline, pipeline.bind_groups(*resources), workgroups, immediates)

    def dispatch(
        self,
        pipeline: Pipeline,
        groups: Sequence[native.BindGroup],
        workgroups: Triple | Range,
        immediates: bytes = b"",
    ) -> None:
        if self.running_timer:
            self.running_timer.before_dispatch(pipeline.label)
        self.commands.dispatch(pipeline.handle, groups, workgroups, immediates)
        if pipeline.may_be_cut:
            self._guards.defer(self._state.range, self._refuse_cut)

    def _refuse_cut(self, state: Bytes) -> None:
        if mark := int(state.view(np.uint32)[0]):
            self.commands.clear(self._state.range)
            raise loop_cut(list(self._guarded)[mark - 1])

    def read(self, source: Range, out: Bytes | None = None) -> Bytes:
        """The bytes of `source` once all queued work is done, unless a deferred check raises."""
        along = [source] if self.transfers.is_small(source) else []
        if not (early := self._guards.waiting and self._guards.settle(along)):
            return self.transfers.read(source, out)
        if out is not None:
            out[:] = early[0]
        return early[0] if out is None else out

    def read_together(self, sources: list[Range]) -> list[Bytes]:
        """As `Transfers.read_together`, unless a deferred check raises."""
        return self._guards.settle(sources)

    def read_cells(
        self, source: Range, dtype: np.dtype[Any], out: NDArray[Any], store: Store = cast_here
    ) -> None:
        """As `Transfers.read_cells`, unless a deferred check raises."""
        if self._guards.waiting:
            self._guards.settle([])
        self.transfers.read_cells(source, dtype, out, store)

    def snapshot(self, resource: Range | Texture) -> Callable[[], None]:
        """Copy `resource` on the device, and return a function that puts the copy back."""
        if isinstance(resource, Texture):
            return resource.snapshot(self)
        saved = self.pool.allocate(resource.size)
        self.transfers.copy(saved.range, resource)
        return lambda: self.transfers.copy(resource, saved.range)

    @cached_property
    def _fill(self) -> Pipeline:
        return self._own_pipeline(own_kernels.FILL)

    def fill(self, target: Range, cell: bytes) -> None:
        """Repeat `cell` over `target`."""
        buffer, offset, size = target
        if (offset | size) % 4 or (any(cell) and 8 % len(cell)):
            self.transfers.write(target, np.tile(np.frombuffer(cell, np.uint8), size // len(cell)))
        elif any(cell):
            for start in range(offset, offset + size, _FILL_BYTES):
                count, lead = min(_FILL_BYTES, offset + size - start), start % 256
                job = cell * (8 // len(cell)) + (lead // 4).to_bytes(8, "little")
                resources = Range(buffer, start - lead, lead + count), self.pool.constant(job)
                self.run(self._fill, resources, (-(-count // 1024), 1, 1))
        elif size:
            self.commands.clear(target)


def device() -> Device:
    """The device of this process, opened on first use. Raises NoAdapterError with advice."""
    if not _opened:
        with _opening:
            if not _opened:
                _opened.append(Device(adapter.open_device()))
    return _opened[0]
