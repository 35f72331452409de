"""Decides how each call is followed: by rewriting it, by a rule, or as a gap."""

import dataclasses
import functools
import inspect
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from matrixlog.program.source import NoSource
from matrixlog.tracer.attributes import store_attribute
from matrixlog.tracer.cursors import Cursor
from matrixlog.tracer.linker import (
    Frame,
    is_users,
    numba_original,
    parameter_tags,
    python_versions,
    users_method,
)
from matrixlog.tracer.rewrite import FRAME
from matrixlog.tracer.rules import Call, find_rule, opaque
from matrixlog.tracer.streams import Items
from matrixlog.tracer.tape import NUMBERS, Tagged

if TYPE_CHECKING:
    from matrixlog.tracer.runtime import Runtime


def call(
    rt: "Runtime",
    site: int,
    function: Any,
    tag: int,
    args: list[Any],
    tags: list[int],
    control: int,
    keywords: dict[str, Tagged] | None = None,
    follow: bool = True,
) -> Tagged:
    """Call `function`. Its `tag` is its receiver's, for a method."""
    keywords = keywords or {}
    if type(function) is types.MethodType and is_users(function.__func__):
        function, args, tags, tag = function.__func__, [function.__self__, *args], [tag, *tags], 0
    entry = rt.entries.get(site)
    if (
        entry
        and entry[0] is function
        and entry[3] == len(args)
        and follow
        and not (keywords or tag)
    ):
        frame = Frame(entry[2], control, tags)
        rt.tape.check()
        return entry[1](*args, **{FRAME: frame}), frame.result[1]
    if original := python_versions().get(id(function)):
        return _by_rule(_library, Call(rt, site, original, args, tags, keywords, control), tag)
    made = Call(rt, site, function, args, tags, keywords, control)
    if not follow:
        return opaque(made)
    if is_users(function):
        try:
            rt.linker.link(function)
        except NoSource:
            made.name += ", whose source is not available"
            return opaque(made)
        return _enter(made, tag)
    if rule := find_rule(made, tag):
        is_receivers = made.is_method and not isinstance(made.args[0], np.ufunc)
        return _by_rule(rule, made, 0 if is_receivers else tag)
    if isinstance(function, type):
        return _by_rule(_construct, made, tag)
    if isinstance(function, functools.partial):
        link = rt.memory.links.get(id(function))
        first: list[int] = link.to[0] if link else [0] * len(function.args)
        given: dict[str, Tagged] = link.to[1] if link else {}
        given = {name: given.get(name, (value, 0)) for name, value in function.keywords.items()}
        args, tags = [*function.args, *args], [*first, *tags]
        return call(rt, site, function.func, tag, args, tags, control, given | keywords)
    if original := numba_original(function):
        return _compiled(made, original)
    if method := users_method(function, "__call__"):
        return call(rt, site, method, 0, [function, *args], [tag, *tags], control, keywords)
    made.chooser = tag
    return opaque(made)


def _by_rule(rule: Callable[[Call], Tagged], call: Call, chooser: int) -> Tagged:
    """Make a call by its rule. `chooser` is the tag of which function it is."""
    rt, site, raised = call.rt, call.site, call.rt.raised
    if chooser:
        call.control = rt.tape.join(site, call.control, chooser)
    try:
        value, tag = rule(call)
    except Exception:
        if rt.raised == raised:  # The rule has not said which argument is to blame.
            rt.reveal(site, rt.tape.join(site, *(rt.contents.deep(site, *x) for x in call.pairs())))
        raise
    if type(value) is Items and not any(value is given for given in call.args):
        value.cursor.made_at = site
    return value, rt.contents.load(site, value, tag, chooser) if chooser else tag


def _enter(call: Call, tag: int) -> Tagged:
    """Run the rewritten form of a Python function."""
    rt, function, tags = call.rt, call.function, call.tags
    linked, routine = rt.linker.link(function)
    base = rt.linker.context(routine, call.site).base
    if not call.keywords and len(tags) == len(routine.parameters) == linked.__code__.co_argcount:
        if linked is not function and not routine.is_generator:
            rt.entries[call.site] = function, linked, base, len(tags)
    else:
        defaults = rt.memory.objects.get(id(function))
        tags = parameter_tags(
            linked, routine, tags, call.keywords, defaults.keys if defaults else {}
        )
    control = rt.tape.join(call.site, call.control, tag)
    rt.tape.check()
    frame = Frame(base, control, tags)
    keywords = {name: value for name, (value, _) in call.keywords.items()}
    value = linked(*call.args, **keywords, **{FRAME: frame})
    if routine.is_generator:
        frame.cursor = Cursor(call.site)
        rt.memory.link(value, frame)
        return value, tag
    return value, rt.contents.load(call.site, value, frame.result[1], tag)


def _construct(call: Call) -> Tagged:
    rt, site, kind = call.rt, call.site, call.function
    if issubclass(kind, BaseException):
        return opaque(call, is_gap=False)
    if (
        issubclass(kind, tuple)
        and hasattr(kind, "_fields")
        and "namedtuple" in kind.__new__.__module__
    ):
        value = call.run()
        given = dict(zip(kind._fields, call.tags, strict=False))
        given |= {name: tag for name, (_, tag) in call.keywords.items()}
        return rt.built(site, value, [given.get(name, 0) for name in kind._fields]), 0
    if type(kind).__call__ is not type.__call__ or kind.__new__ is not object.__new__:
        return opaque(call)
    initialise = kind.__init__
    if initialise is object.__init__:
        return call.run(), 0
    if dataclasses.is_dataclass(kind) and initialise.__code__.co_filename == "<string>":
        return _construct_dataclass(call)
    if not is_users(initialise):
        return opaque(call)
    value = object.__new__(kind)
    rt.call(site, initialise, 0, [value, *call.args], [0, *call.tags], call.control, call.keywords)
    return value, 0


def _construct_dataclass(call: Call) -> Tagged:
    """A dataclass's `__init__` has no source, but it is known what it does."""
    rt, kind = call.rt, call.function
    value, finish = object.__new__(kind), getattr(kind, "__post_init__", None)
    if finish and not hasattr(value, "__dict__"):
        return opaque(call)
    passed: list[Any] = []
    if finish:  # Put off, so that it can be followed.
        vars(value)["__post_init__"] = lambda *extra: passed.extend(extra)
    kind.__init__(value, *call.args, **{name: item for name, (item, _) in call.keywords.items()})
    keywords = {name: tag for name, (_, tag) in call.keywords.items()}
    tags = inspect.signature(kind).bind(*call.tags, **keywords).arguments
    for field in dataclasses.fields(kind):
        if field.name in tags:
            item = getattr(value, field.name)
            store_attribute(rt, call.site, value, field.name, item, tags.pop(field.name))
    if finish:
        del vars(value)["__post_init__"]
        extra = [rt.tape.join(call.site, *tags.values())] * len(passed)
        rt.call(call.site, finish, 0, [value, *passed], [0, *extra], call.control)
    return value, 0


def _library(call: Call) -> Tagged:
    """Follow a function of `heapq` or `bisect`. A heap's top depends on all that went into it.

    An item that does not sift up to the top never writes there, so that has to be added.
    """
    rt, site, heap = call.rt, call.site, call.get(0)
    if not (call.name.startswith("heap") and type(heap) is list):
        return _enter(call, 0)
    rivals = [rt.contents.deep(site, *pair) for pair in call.pairs()[call.name != "heapify" :]]
    rivals += rt.tape.held(rt.contents.slots(site, heap).addresses[:1]).tolist()
    result = _enter(call, 0)
    if heap and (order := rt.tape.join(site, *rivals)):
        rt.skip_item(rt.tape.variant(site, "merge"), heap, 0, order)
    return result


def _compiled(call: Call, original: types.FunctionType) -> Tagged:
    """Trace the Python form of a Numba function, and take the values from the compiled one.

    The two can round differently: Numba adds a float32 to a Python float in float64.
    """
    rt = call.rt
    python = dataclasses.replace(call, function=original)
    if rt.in_compiled:
        return _enter(python, 0)
    changeable: list[tuple[Any, Any]] = [
        (held, held.copy())
        for held in rt.contents.reachable([call.args, call.keywords])
        if held is not call.args
        and (type(held) is list or (isinstance(held, np.ndarray) and held.flags.writeable))
    ]
    rt.in_compiled = True
    try:
        traced, tag = _enter(python, 0)
    finally:
        rt.in_compiled = False
    if isinstance(traced, types.GeneratorType):
        return traced, tag
    for held, before in changeable:
        held[slice(None) if type(held) is list else ...] = before
    return _transfer(call, traced, tag, call.run())


def _transfer(call: Call, traced: Any, tag: int, value: Any) -> Tagged:
    """`value`, with the dependencies of its twin `traced`."""
    rt, site, contents = call.rt, call.site, call.rt.contents
    if type(value) in NUMBERS or value is None or value is traced:
        return value, tag
    if isinstance(value, np.ndarray) and np.shape(traced) == value.shape:
        if rt.memory.knows(value):
            return value, tag
        if isinstance(traced, np.ndarray) and traced.dtype == value.dtype and traced.base is None:
            traced[...] = value  # It keeps its addresses, and with them its name.
            return traced, tag
        contents.fill(site, "copy", value, contents.nodes(site, traced, tag))
        return value, 0
    if type(value) in (tuple, list) and type(traced) is type(value) and len(traced) == len(value):
        twins = zip(contents.items(site, traced, tag), value, strict=True)
        pairs = [_transfer(call, *twin, item) for twin, item in twins]
        return rt.built(site, type(value)(item for item, _ in pairs), [own for _, own in pairs]), 0
    return value, contents.adopt(
        site, "copy", value, rt.gap(site, call.name, contents.deep(site, traced, tag))
    )
