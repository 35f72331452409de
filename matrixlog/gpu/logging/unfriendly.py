"""Runs kernels as the least friendly driver that WGSL allows, in the same way on every run.

A kernel whose results rest on the order of its atomics, or on a weak compare-exchange that always
succeeds, gives other results under one of SCHEDULES. Kernels without atomics run as usual.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from weakref import WeakKeyDictionary

import numpy as np

from matrixlog.gpu.compiled import CompiledEntry
from matrixlog.gpu.driver import loop_cut
from matrixlog.gpu.kernel import Call, runners
from matrixlog.gpu.logging.dispatch import Dispatch
from matrixlog.gpu.logging.logger import direct_counts
from matrixlog.gpu.pipeline import Pipeline, compile_module, slot
from matrixlog.model.accesses import Act
from matrixlog.model.findings import Finding
from matrixlog.model.gpu_errors import LoopCutError
from matrixlog.model.recording import Source
from matrixlog.wgsl import syntax as s
from matrixlog.wgsl.entry import EntryPoint
from matrixlog.wgsl.rewriting.reordering import PLAN, is_atomic_call, reordered

_MOST_LAUNCHES = 512
"""For one dispatch: about 30 ms. With more workgroups, neighbours in the order share one."""
_FAILURES = 64
"""Spurious ones, for each compare-exchange of an invocation. A bound lets every retry loop end."""
_WEAK = "atomicCompareExchangeWeak"
_SEEING_ORDER = (Act.ATOMIC_READ, Act.ATOMIC_WRITE, Act.RESULT)
_pipelines: WeakKeyDictionary[CompiledEntry, Pipeline] = WeakKeyDictionary()


class Stalled(LoopCutError):
    """A loop waited for another invocation that the schedule did not let run."""

    def __init__(self, source: Source, line: int) -> None:
        message = (
            f"The loop at line {line} waits for an atomic that another workgroup or invocation "
            "writes, and never ends if that one runs later. WGSL promises neither their order nor "
            "that two run at once, so this can hang a GPU. Hand out the work with an atomicAdd "
            "ticket, bound the wait and add a fallback, or split the work into two dispatches."
        )
        super().__init__(f"{source.path}: {message}")
        self.source = source
        self.finding = Finding(
            kind="portability",
            severity="warning",
            array="",
            cell=(),
            lines=(line,),
            count=1,
            message=message,
        )


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """An order for the workgroups of each dispatch, and for the invocations of each workgroup."""

    description: str
    """Completes the sentence "The result changes when ..."."""
    advice: str
    backwards: bool = False
    shuffled: bool = False
    spurious: bool = False
    """Whether compare-exchanges fail for no reason."""

    def lines(self, dispatch: Dispatch) -> tuple[int, ...]:
        """The lines of the atomics in `dispatch` whose outcome this schedule can change."""
        log = dispatch.log
        ran = [log.sites[site] for site in np.flatnonzero(log.counts).tolist()]
        affected = [each for each in ran if each.operation == _WEAK]
        if not self.spurious:
            affected += (each for each in ran if each.act in _SEEING_ORDER)
            updates = [each for each in ran if each.act == Act.UPDATE]
            # Updates of one kind commute. An add and a max of the same variable do not.
            kinds = {(each.variable, each.operation.replace("Sub", "Add")) for each in updates}
            variables = [variable for variable, _ in kinds]
            affected += (each for each in updates if variables.count(each.variable) > 1)
        return tuple(sorted({each.line for each in affected}))

    def wants(self, entry: CompiledEntry, values: Mapping[str, object], counts: object) -> bool:
        return has_atomics(entry.point)

    def __call__(self, call: Call) -> Callable[[], None]:
        """Run `call`, as a Runner."""
        self.launch(call)
        call.entry.binder.write_back(call.arguments)
        return lambda: None

    def launch(self, call: Call) -> None:
        """Run `call` on the device. Raises Stalled or LoopCutError."""
        device, point = call.entry.device, call.entry.point
        x, y, z = direct_counts(device, call.workgroups)
        total, limit = x * y * z, device.limits["max-compute-workgroups-per-dimension"]
        at_once = min(max(1, -(-total // _MOST_LAUNCHES)), limit)
        words = {"x": x, "y": y, "z": z, "at_once": at_once, "backwards": self.backwards}
        words["failures"] = _FAILURES * self.spurious
        for name, count in (("group", total), ("lane", math.prod(point.workgroup_size))):
            first, step = _shuffle(count) if self.shuffled else (0, 1)
            words |= {f"{name}_first": first, f"{name}_step": step}
        plan = device.pool.allocate(4 * len(PLAN))
        filled = np.array([words.get(name, 0) for name in PLAN], np.uint32)
        device.transfers.write(plan.range, filled.view(np.uint8))
        pipeline = _pipeline(call.entry)
        groups = pipeline.bind_groups(*(each.resource for each in call.arguments), plan.range)
        for start in range(0, total, at_once):
            device.dispatch(pipeline, groups, (min(at_once, total - start), 1, 1))
        after = dict(zip(PLAN, device.read(plan.range).view(np.uint32).tolist(), strict=True))
        if after["stalled"]:
            source = point.shader.source
            raise Stalled(Source(source.path, source.text), after["stalled"])
        if after["cut"]:
            raise loop_cut(point)


_ORDER_ADVICE = (
    "WGSL promises no order between invocations. Give each its place with a scan or a sort, "
    "choose a winner with atomicMin or atomicMax, or read the atomic in a later dispatch."
)
IN_ORDER = Schedule(description="the workgroups run one after another", advice=_ORDER_ADVICE)
SCHEDULES = (
    Schedule(
        description="the workgroups and their invocations run in reverse order",
        advice=_ORDER_ADVICE,
        backwards=True,
    ),
    Schedule(
        description="the workgroups and their invocations run in a shuffled order",
        advice=_ORDER_ADVICE,
        shuffled=True,
    ),
    Schedule(
        description=f"{_WEAK} fails although the values match",
        advice="WGSL allows that, and Metal does it. Retry until `exchanged` is true.",
        spurious=True,
    ),
)


@contextmanager
def unfriendly(schedule: Schedule) -> Iterator[None]:
    """Run this thread's kernels under `schedule`, without the log, until the block ends."""
    with runners.attach(schedule):
        yield


@lru_cache(maxsize=256)
def has_atomics(entry: EntryPoint) -> bool:
    return any(is_atomic_call(node) for each in entry.reachable for node in s.walk(each))


def _shuffle(count: int) -> tuple[int, int]:
    """A start and a step that visit each of `count` places once, and part neighbours.

    The step is near the golden section, as far as the kernel's 32-bit products allow.
    """
    step = max(1, min(round(0.618 * count), (2**32 - 1) // max(count, 1) - 1))
    while math.gcd(step, count) > 1 and step > 1:
        step -= 1
    return count // 2, step


def _pipeline(entry: CompiledEntry) -> Pipeline:
    if entry not in _pipelines:
        device, point = entry.device, entry.point
        program = reordered(point, device.cuts_loops)
        module = compile_module(device.raw, program.code, f"The reordered copy of {point.label}")
        slots = [slot(each) for each in point.bindings]
        _pipelines[entry] = Pipeline(
            device.raw, module, program, slots, entry.layout, label=point.name
        )
    return _pipelines[entry]
