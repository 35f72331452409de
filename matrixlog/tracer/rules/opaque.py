"""Calls that are not followed inside: all that comes out depends on all that went in."""

import types
from collections.abc import Callable
from typing import Any

import numpy as np

from matrixlog.tracer import keyed
from matrixlog.tracer.attributes import store_attribute
from matrixlog.tracer.contents import ATOMS, attributes
from matrixlog.tracer.linker import Frame
from matrixlog.tracer.memory import SEQUENCES
from matrixlog.tracer.rules.call import Call
from matrixlog.tracer.streams import Items, frame_of, stream
from matrixlog.tracer.tape import Tagged

_Repair = Callable[[int], None]
"""Given the node of a call's outcome, records what the call changed in one object."""


def opaque(call: Call, is_gap: bool = True, may_change: bool = False) -> Tagged:
    """Make the call. Unless `is_gap`, it is known that its result depends on all its arguments."""
    rt, site, contents = call.rt, call.site, call.rt.contents
    if is_gap and rt.extension and (outcome := rt.extension(call)) is not None:
        return outcome
    heard = _listen(call)
    inputs = _inputs(call)
    held = contents.reachable(_given(call)) if is_gap or may_change else ()
    repairs = [repair for value in held if (repair := _watch(call, value))]
    frames: list[Frame] = []
    rt.callbacks.append((site, inputs, frames))
    try:
        result = call.run()
    except Exception:
        _repair(repairs, rt.gap(site, call.full_name, inputs) if is_gap else inputs)
        raise
    finally:
        rt.callbacks.pop()
    tags = [contents.deep(site, *pair) for pair in (*heard, *(frame.result for frame in frames))]
    tags += [value.position() for value in call.args if isinstance(value, Items)]
    inputs = contents.join_all(site, [inputs, *tags])
    if not is_gap:
        _repair(repairs, inputs)
        return result, contents.adopt(site, call.name, result, inputs)
    gap = rt.gap(site, call.full_name, inputs)
    _repair(repairs, gap)
    for value in (getattr(call.function, "__self__", call.function), *call.args[:1]):
        if _may_hide_state(value):
            rt.memory.members(value).extent = gap
    tag = contents.adopt(site, "copy", result, gap)
    if any(isinstance(value, np.ndarray) for value in (result, *call.args)):
        rt.tape.bulk = rt.tape.size
    return result, tag


def opaque_after(call: Call) -> int:
    """The tag for a NumPy call that has been made, and that its rule could not follow."""
    rt, site = call.rt, call.site
    gap = rt.gap(site, f"this form of {call.full_name}", _inputs(call))
    written = [call.result if call.result is not None else call.get(0), call.get(None, "out")]
    for array in written:
        is_given = any(array is value for value, _ in call.pairs())
        if isinstance(array, np.ndarray) and is_given and array.flags.writeable:
            rt.contents.fill(site, "store", array, gap, 0, call.control)
    return rt.contents.adopt(site, "copy", call.result, gap)


def _may_hide_state(value: Any) -> bool:
    """Whether an object may remember what it is given, where no trace can see it."""
    followed = (*ATOMS, *SEQUENCES, *keyed.KEYED, tuple, np.ndarray, np.generic, types.FunctionType)
    is_function = callable(value) and type(value).__module__.startswith(("numpy", "builtins"))
    return not isinstance(value, followed) and not is_function


def _given(call: Call) -> tuple[Any, ...]:
    return (call.function, *(value for value, _ in call.pairs()))


def _inputs(call: Call) -> int:
    rt = call.rt
    tags = [call.chooser, *(tag for _, tag in call.pairs())]
    for value in _given(call):
        if isinstance(value, types.FunctionType):
            tags += rt.linker.captured_tags(value)
    return rt.tape.join(call.site, rt.contents.deep(call.site, _given(call)), *tags)


def _listen(call: Call) -> list[Tagged]:
    """A list that collects what the callee takes from the iterators that it is given."""
    heard: list[Tagged] = []
    for position, (value, tag) in enumerate(zip(call.args, call.tags, strict=True)):
        if position >= call.is_method and (isinstance(value, Items) or frame_of(call.rt, value)):
            call.args[position] = items = stream(call.rt, call.site, value, tag)
            items.heard = heard
    return heard


def _repair(repairs: list[_Repair], outcome: int) -> None:
    for repair in repairs:
        repair(outcome)


def _watch(call: Call, value: Any) -> _Repair | None:
    """Take a copy of something that the call can change."""
    rt, site, control, contents = call.rt, call.site, call.control, call.rt.contents

    def array_changed(outcome: int) -> None:
        # One changed cell shows that it is an output. The others may be unchanged by luck.
        if value is call.get(None, "out") or (value.shape, value.tobytes()) != before:
            if value.shape != before[0]:
                rt.memory.forget(value)
            contents.fill(site, "store", value, outcome, 0, control)

    def list_changed(outcome: int) -> None:
        if len(value) != len(before) or any(a is not b for a, b in zip(value, before, strict=True)):
            slots = rt.memory.slots(value, site)
            tags = [contents.adopt(site, "copy", item, outcome) for item in value]
            contents.rewrite(site, slots, tags, 0, control)
            slots.extent = outcome if len(value) != len(before) else slots.extent

    def table_changed(outcome: int) -> None:
        now = _entries(value)
        for key in {**before, **now}:
            if before.get(key, before) is not now.get(key, now):
                item = (now.get(key), contents.adopt(site, "copy", now.get(key), outcome))
                growth = (key in now) - (key in before)
                keyed.changed(rt, site, value, 0, (key, outcome), item, growth, control)

    def object_changed(outcome: int) -> None:
        for name, item in attributes(value).items():
            if before.get(name, before) is not item:
                tag = contents.adopt(site, "copy", item, outcome)
                store_attribute(rt, site, value, name, item, tag, 0, control)

    before: Any
    if isinstance(value, np.ndarray):
        before = (value.shape, value.tobytes())
        return array_changed
    if isinstance(value, SEQUENCES):
        before = list(value)
        return list_changed
    if isinstance(value, dict | set):
        before = _entries(value)
        return table_changed
    if isinstance(value, ATOMS) or callable(value) or not hasattr(type(value), "__setattr__"):
        return None
    before = attributes(value)
    return object_changed if before else None


def _entries(table: Any) -> dict[Any, Any]:
    return dict(table) if isinstance(table, dict) else dict.fromkeys(table, True)
