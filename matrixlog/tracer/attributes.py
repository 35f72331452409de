"""Follows reads and writes of attributes."""

import types
from typing import TYPE_CHECKING, Any

import numpy as np

from matrixlog.model.recording import LENGTH
from matrixlog.tracer import items
from matrixlog.tracer.contents import ATOMS
from matrixlog.tracer.keyed import KEYED, grown
from matrixlog.tracer.linker import is_users, users_method
from matrixlog.tracer.memory import SEQUENCES
from matrixlog.tracer.shadows import is_plain_array
from matrixlog.tracer.tape import NUMBERS, Tagged

if TYPE_CHECKING:
    from matrixlog.tracer.runtime import Runtime

_METHODS = (types.MethodType, types.BuiltinMethodType, types.FunctionType, types.MethodWrapperType)
_OF_SHAPE = ("shape", "size", "nbytes", "strides")


def get_attribute(
    rt: "Runtime", site: int, target: Any, tag: int, name: str, control: int
) -> Tagged:
    kind = type(target)
    if kind is types.ModuleType:
        tags = rt.linker.global_tags.get(id(target.__dict__))
        value, own = getattr(target, name), tags.get(name, 0) if tags else 0
        return value, rt.contents.load(site, value, own, tag) if tag else own
    if is_plain_array(target) or isinstance(target, np.void):
        return _of_array(rt, site, target, tag, name)
    described = getattr(kind, name, None)
    if isinstance(described, property) and is_users(described.fget):
        return rt.call(site, described.fget, 0, [target], [tag], control)
    if isinstance(target, tuple) and name in (fields := getattr(kind, "_fields", ())):
        return items.get_item(rt, site, target, tag, fields.index(name), 0, control)
    owner = _owner(target, name)
    if owner is None and described is None and (method := users_method(target, "__getattr__")):
        return rt.call(site, method, 0, [target, name], [tag, 0], control)
    if owner is None and is_users(
        getattr(described, "func", None) or users_method(described, "__get__")
    ):
        return rt.call(site, getattr, 0, [target, name], [tag, 0], control, follow=False)

    try:
        value = getattr(target, name)
    except AttributeError:
        rt.reveal(site, presence(rt, site, target, name), tag)
        raise
    if name == "__dict__" and type(value) is dict:
        _share_with_dict(rt, target, value)
        return value, tag
    if isinstance(value, _METHODS):
        # Only a function that the run has put there can differ from one read to the next.
        stored = rt.memory.objects.get(id(owner))
        if not (stored and name in stored.addresses):
            return value, tag
    if owner is not None:
        at = rt.memory.member(rt.memory.members(owner), name, site, "parameter", value)
        return value, rt.contents.load(site, value, int(rt.tape.held(at)), tag)
    if isinstance(value, np.ndarray) and not rt.memory.knows(value):
        gap = rt.gap(site, f"{kind.__name__}.{name}", rt.contents.deep(site, target, tag))
        return value, rt.contents.adopt(site, "copy", value, gap)
    return value, rt.tape.derive(
        site, name, value, rt.tape.join(site, tag, rt.memory.extent(target))
    )


def presence(rt: "Runtime", site: int, target: Any, name: str) -> int:
    """The node that says whether an object has an attribute: its own, or its absence's."""
    if isinstance(target, (*SEQUENCES, *KEYED, tuple, np.ndarray)) or (
        isinstance(target, ATOMS) and not isinstance(target, type)
    ):
        return 0
    owner = _owner(target, name)
    if owner is None and hasattr(type(target), name):
        return 0  # A method or a property.
    value = getattr(target, name, None) if owner is not None else None
    members = rt.memory.members(target if owner is None else owner)
    op = "empty" if owner is None else "parameter"
    if owner is None:
        members.keys[name] = 0  # Its coming has to show, even if it is an array.
    return int(rt.tape.held(rt.memory.member(members, name, site, op, value)))


def _share_with_dict(rt: "Runtime", target: Any, names: dict[str, Any]) -> None:
    """Give an object's attributes and the entries of its `__dict__` the same addresses."""
    members, view = rt.memory.members(target), rt.memory.members(names)
    if members.view is not view:
        members.addresses.update(view.addresses)
        members.view, view.addresses = view, members.addresses
        view.keys = dict.fromkeys(names, 0) | view.keys


def _owner(target: Any, name: str) -> Any:
    """The object or class that stores the attribute, or None if it is computed."""
    if type(target) in NUMBERS:
        return None
    if name in getattr(target, "__dict__", ()):
        return target
    for kind in (target if isinstance(target, type) else type(target)).__mro__:
        if name in vars(kind):
            stored = vars(kind)[name]
            if isinstance(stored, types.MemberDescriptorType):
                return None if isinstance(target, ATOMS) else target
            return None if hasattr(stored, "__get__") else kind
    return None


def _of_array(rt: "Runtime", site: int, array: Any, tag: int, name: str) -> Tagged:
    if name in (array.dtype.names or ()) and not hasattr(type(array), name):  # A record array.
        getattr(array, name)
        return items.get_item(rt, site, array, tag, name, 0, 0)
    value, extent = getattr(array, name), rt.memory.extent(array)
    choice = tag * (tag in rt.rebound)
    if name in _OF_SHAPE:
        extent = rt.tape.join(site, extent, choice)
        return value, rt.contents.adopt(site, "size", value, extent) if extent else 0
    if isinstance(value, np.ndarray):
        rt.memory.shadow(array, site)
        if not rt.memory.knows(value):  # The imaginary part of a real array.
            return value, rt.contents.adopt(site, "constant", value, 0)
        rt.memory.shadow(value, site).extent = extent
    return value, choice if name in ("dtype", "ndim", "itemsize") else tag


def set_attribute(
    rt: "Runtime",
    site: int,
    target: Any,
    tag: int,
    name: str,
    value: Any,
    value_tag: int,
    control: int,
) -> None:
    tape, described = rt.tape, getattr(type(target), name, None)
    if isinstance(target, np.ndarray | np.void):
        if name in ("real", "imag", "flat"):
            whole = slice(None) if name == "flat" else ...
            items.set_item(
                rt, site, getattr(target, name), tag, whole, 0, value, value_tag, control
            )
        elif name in (target.dtype.names or ()) and hasattr(target, name):
            items.set_item(rt, site, target, tag, name, 0, value, value_tag, control)
        else:
            setattr(target, name, value)
            rt.memory.forget(target)  # type: ignore[arg-type]
            if name == "shape" and (cause := rt.contents.deep(site, value, value_tag) or control):
                rt.memory.shadow(target, site).extent = tape.derive(site, "size", None, cause)  # type: ignore[arg-type]
    elif isinstance(described, property) and is_users(described.fset):
        rt.call(site, described.fset, 0, [target, value], [tag, value_tag], control)
    elif (
        name in ("__class__", "__dict__")
        or users_method(target, "__setattr__")
        or isinstance(target, types.ModuleType | property)
    ):
        rt.call(site, setattr, 0, [target, name, value], [tag, 0, value_tag], control, follow=False)
    else:
        setattr(target, name, value)
        store_attribute(rt, site, target, name, value, value_tag, tag, control)
        if isinstance(value, np.ndarray | list):
            rt.label(value, tape.sites[site].text.partition("=")[0].strip(" +-*/"))


def store_attribute(
    rt: "Runtime",
    site: int,
    target: Any,
    name: str,
    value: Any,
    tag: int,
    index: int = 0,
    control: int = 0,
) -> None:
    tape, members = rt.tape, rt.memory.members(target)
    addresses = members.addresses
    if name not in addresses:
        addresses[name] = tape.allocate(1)
    at = addresses[name]
    if (view := members.view) and name not in view.keys:
        view.keys[name] = index
        grown(rt, site, view, name, 1, control, index)
    if isinstance(value, np.ndarray) and not (tag or index or control or name in members.keys):
        tape.holder[at] = 0  # Or every later access would get a node for depending on it.
    else:
        tape.holder[at] = tape.node(
            tape.variant(site, "store", f".{name}"), tag, index, control, at, value
        )


def delete_attribute(
    rt: "Runtime", site: int, target: Any, tag: int, name: str, control: int
) -> None:
    """`del target.name`."""
    found = presence(rt, site, target, name)
    try:
        delattr(target, name)
    except AttributeError:
        rt.reveal(site, found, tag)
        raise
    view = rt.memory.members(target).view
    store_attribute(rt, site, target, name, None, 0, rt.tape.join(site, tag, found), control)
    if view:
        del view.keys[name]
        grown(rt, site, view, name, -1, control, tag)


def peek_attribute(target: Any, name: str) -> Any:
    """`target.name` where that runs no code of the user's; raises otherwise."""
    if not isinstance(target, np.ndarray) and _owner(target, name) is None:
        raise AttributeError(name)
    return getattr(target, name)


def skip_attribute(rt: "Runtime", site: int, target: Any, name: str, control: int) -> None:
    """Make an attribute, or a container's length, depend on the branch that left it alone."""
    tape = rt.tape
    if isinstance(target, (*SEQUENCES, *KEYED)):
        record = (
            rt.memory.members(target)
            if isinstance(target, KEYED)
            else rt.contents.slots(site, target)
        )
        record.counter = record.counter or tape.allocate(1)
        before = record.extent or tape.constant(len(target))
        site = tape.variant(site, "merge", LENGTH)
        record.extent = tape.node(site, before, 0, control, record.counter, len(target))
        return
    value = peek_attribute(target, name)
    at = rt.memory.member(rt.memory.members(target), name, site, "parameter", value)
    site = tape.variant(site, "merge", f".{name}")
    tape.holder[at] = tape.node(site, int(tape.held(at)), 0, control, at, value)
