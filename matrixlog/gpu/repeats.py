"""Runs a call in a few microseconds if one like it has passed all checks before.

Two calls are alike if they differ only in the values of their numbers: they name the same bindings
and dict keys, and their arrays have the same buffers, offsets, shapes and dtypes. That is all that
the checks look at, besides whether each number fits its type, which `struct` sees as it packs them.
Any other call is left to the full path, which has the error messages.

Each step here was weighed in tens of nanoseconds, with benchmarks/small_calls.py.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import wgpu

from matrixlog.gpu.array import DeviceArray
from matrixlog.gpu.binding import Argument
from matrixlog.gpu.call_readers import MISMATCHES, Reader, make_reader
from matrixlog.gpu.commands import Range
from matrixlog.gpu.driver import Device
from matrixlog.gpu.grid import workgroup_counts
from matrixlog.gpu.native import BindGroup
from matrixlog.gpu.pipeline import Pipeline, slot
from matrixlog.model.accesses import Triple
from matrixlog.model.errors import MatrixlogError
from matrixlog.wgsl.entry import EntryPoint

_MOST_PLANS = 1024  # A loop over more views than this has each call checked in full.
_MOST_STYLES = 8  # They are tried in turn.

_Plan = tuple[Pipeline, Sequence[BindGroup], Sequence[tuple[Any, int]]]
"""What to dispatch, and the dynamic offsets that follow the numbers: a C array, and a place."""
_Counts = tuple[Triple | None, Triple | None]
"""The workgroups to launch, and those that the kernel sees if they have been folded."""
_UNFIT: _Counts = None, None
_Style = tuple[Callable[..., Any], dict[Any, _Plan], Reader]
"""One way of writing a call: its reader's function, the plans by what that returns, the reader."""


class Repeats:
    """The plans of one entry point."""

    def __init__(self, device: Device, point: EntryPoint) -> None:
        self._device = device
        self._commands = device.commands
        self._point = point
        self._styles: list[_Style] = []
        self._cached_counts = lru_cache(maxsize=256, typed=True)(self._checked_counts)
        self._latest: tuple[object, object, _Counts] = None, None, _UNFIT
        """The `workgroups` and `invocations` of the last call, and the counts that they came to."""

    def run(self, values: Mapping[str, Any], workgroups: Any, invocations: Any) -> bool:
        """Queue the call if it has a plan. Otherwise do nothing, and return False."""
        for read, plans, _ in self._styles:  # noqa: B007
            try:
                if found := read(values):
                    break
            except MISMATCHES:
                pass
        else:
            return False
        forms, data = found
        counts: Triple | Range | None
        last_workgroups, last_invocations, (counts, folded) = self._latest
        if workgroups is not last_workgroups or invocations is not last_invocations:
            if type(workgroups) is DeviceArray and invocations is None:
                counts, folded = workgroups.range, None
                forms = forms, workgroups.form
            else:
                counts, folded = self._counts(workgroups, invocations)
        plan, commands = plans.get((forms, folded) if folded else forms), self._commands
        if plan is None or counts is None or commands.failure:
            return False
        pipeline, groups, moving = plan
        try:
            with commands.lock:  # `with commands` would add a tenth to the time.
                if data:
                    offset = commands.place(data)
                    for offsets, place in moving:
                        offsets[place] = offset
                if pipeline.may_be_cut or self._device.running_timer:
                    self._device.dispatch(pipeline, groups, counts)
                else:
                    commands.dispatch(pipeline.handle, groups, counts)
        except wgpu.GPUError as error:
            raise commands.failed(error) from None
        return True

    def _counts(self, workgroups: Any, invocations: Any) -> _Counts:
        """`_UNFIT` for sizes that are wrong, or that could change in place."""
        given = workgroups if invocations is None else invocations
        if (workgroups is None) == (invocations is None):
            return _UNFIT
        try:
            if type(given) is tuple:
                counts = self._cached_counts(invocations is None, *given)
            else:
                counts = self._cached_counts(invocations is None, given)
        except (TypeError, MatrixlogError):
            return _UNFIT
        self._latest = workgroups, invocations, counts
        return counts

    def _checked_counts(self, are_workgroups: bool, *given: Any) -> _Counts:
        limit = self._device.limits["max-compute-workgroups-per-dimension"]
        workgroups, invocations = (given, None) if are_workgroups else (None, given)
        counts = workgroup_counts(workgroups, invocations, self._point.workgroup_size, limit)
        if isinstance(counts, Range):
            return _UNFIT
        return (counts, None) if max(counts) <= limit else (self._device.folded(counts), counts)

    def learn(
        self,
        values: Mapping[str, Any],
        workgroups: object,
        arguments: Sequence[Argument],
        pipeline: Pipeline,
        extra: Sequence[Range],
        folded: Triple | None,
    ) -> None:
        """Make a plan, if one can be made, from a call that has passed all checks.

        `folded` are its counts, if they are beyond the adapter's limit. `extra` then holds them.
        """
        from_host = [each for each in arguments if not isinstance(each.value, DeviceArray)]
        if any(slot(each.variable) not in pipeline.dynamic for each in from_host):
            return
        style = next((each for each in self._styles if _forms(each[2], values) is not None), None)
        if not (style := style or self._new_style(values, arguments)):
            return
        _, plans, reader = style
        forms = _forms(reader, values)
        key = (forms, workgroups.form) if isinstance(workgroups, DeviceArray) else forms
        key = (key, folded) if folded else key
        if key in plans:
            return
        spans = iter(reader.spans)
        resources = [
            each.resource
            if isinstance(each.value, DeviceArray)
            else Range(self._commands.open_parameters(), *next(spans))
            for each in arguments
        ]
        groups = pipeline.bind_groups(*resources, *extra)
        places = [pipeline.dynamic[slot(each.variable)] for each in from_host]
        if len(plans) >= _MOST_PLANS:
            del plans[next(iter(plans))]
        plans[key] = pipeline, groups, [(groups[group][3], place) for group, place in places]

    def _new_style(self, values: Mapping[str, Any], arguments: Sequence[Argument]) -> _Style | None:
        used = {each.variable.name for each in arguments}
        unused = [name for name in self._point.shader.bindings if name in values.keys() - used]
        reader = make_reader(arguments, unused, self._commands.parameter_alignment)
        if reader is None or _forms(reader, values) is None:  # Such as 2.0 for an integer.
            return None
        self._styles = [(reader.read, {}, reader), *self._styles[: _MOST_STYLES - 1]]
        return self._styles[0]


def _forms(reader: Reader, values: Mapping[str, Any]) -> Any:
    with suppress(*MISMATCHES):
        if found := reader.read(values):
            return found[0]
    return None
