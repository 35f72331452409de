"""Follows `x[key]`, `del x[key]` and `key in x`, whatever `x` is."""

import operator
from collections import defaultdict
from collections.abc import KeysView
from typing import TYPE_CHECKING, Any

import numpy as np

from matrixlog.model.recording import NO_ADDRESS
from matrixlog.tracer import indexing, keyed
from matrixlog.tracer.contents import ATOMS
from matrixlog.tracer.linker import users_method
from matrixlog.tracer.memory import FAST_RANK, SEQUENCES
from matrixlog.tracer.shadows import is_plain_array
from matrixlog.tracer.streams import collect
from matrixlog.tracer.tape import INTEGERS, Tagged

if TYPE_CHECKING:
    from matrixlog.tracer.runtime import Runtime

_INDEX_MAKERS = (type(np.mgrid), type(np.ogrid), type(np.s_))


def _is_array(target: Any) -> bool:
    return is_plain_array(target) or isinstance(target, np.flatiter | np.void)


def _position(rt: "Runtime", site: int, items: Any, key: Any, tag: int) -> tuple[int, int]:
    """A valid integer index into a sequence as a non-negative one, and its tag."""
    position, tag = operator.index(key), rt.contents.deep(site, key, tag)
    if position >= 0:
        return position, tag
    indexing.note_negative(rt, site, position, len(items))
    return position + len(items), rt.tape.join(site, tag, rt.memory.extent(items))


def get_item(
    rt: "Runtime", site: int, target: Any, tag: int, key: Any, key_tag: int, control: int
) -> Tagged:
    if type(target) is np.ndarray and (shadow := rt.memory.shadows.get(id(target))) and shadow.seen:
        return indexing.get(rt, site, shadow, tag, key, key_tag)
    tape, contents = rt.tape, rt.contents
    if _is_array(target):
        return indexing.get(rt, site, indexing.shadow_of(rt, site, target), tag, key, key_tag)
    if method := users_method(target, "__getitem__"):
        return rt.call(site, method, 0, [target, key], [tag, key_tag], control)
    if isinstance(target, defaultdict) and _needs_own_factory(target, key):
        cause = tape.join(site, control, contents.deep(site, key, key_tag))
        made = rt.call(site, target.default_factory, 0, [], [], cause)
        keyed.put(rt, site, target, tag, (key, key_tag), made, control)
    if isinstance(target, dict):
        size, at = len(target), keyed.address(rt, site, target, key)
        try:
            value = target[key]
        except KeyError:
            rt.reveal(
                site, int(tape.held(at)), tape.join(site, tag, contents.deep(site, key, key_tag))
            )
            raise
        if len(target) != size:  # A defaultdict has made the value.
            members, index = rt.memory.members(target), contents.deep(site, key, key_tag)
            members.keys[key] = tape.derive(site, "copy", key, index)
            keyed.grown(rt, site, members, key, 1, control, tag, index)
        return value, keyed.read(
            rt, site, at, value, tape.join(site, tag, contents.deep(site, key, key_tag))
        )
    if isinstance(target, (*SEQUENCES, tuple, str, bytes)):
        try:
            value = target[key]
        except IndexError:
            rt.reveal(site, rt.memory.extent(target), tape.join(site, tag, key_tag), "is")
            raise
        if isinstance(key, slice):
            return value, _get_slice(rt, site, target, tag, key, key_tag, value)
        position, index = _position(rt, site, target, key, key_tag)
        if isinstance(target, SEQUENCES):
            node = int(tape.held(contents.slots(site, target).addresses[position]))
        else:
            frozen = rt.memory.frozen.get(id(target))
            node = frozen.tags[position] if frozen else 0
        return value, contents.load(site, value, node, tape.join(site, tag, index))
    if issubclass(type(target), (*ATOMS, *_INDEX_MAKERS)):
        return rt.made_from(site, "range", target[key], [target, key], [tag, key_tag])
    if target is np.r_ or target is np.c_:
        return rt.call(site, target.__getitem__, 0, [key], [key_tag], control)
    return rt.call(site, operator.getitem, 0, [target, key], [tag, key_tag], control)


def _needs_own_factory(table: defaultdict[Any, Any], key: Any) -> bool:
    """Whether looking up `key` calls a factory that may have state, as a counter of ids has."""
    factory = table.default_factory
    return type(table) is defaultdict and key not in table and not isinstance(factory, type | None)


def _get_slice(
    rt: "Runtime", site: int, items: Any, tag: int, key: slice, key_tag: int, value: Any
) -> int:
    tape, extent = rt.tape, rt.memory.extent(items)
    from_end = any(bound is not None and bound < 0 for bound in (key.start, key.step))
    if isinstance(items, list):
        tags = tape.held(rt.contents.slots(site, items).addresses[key]).tolist()
    else:
        tags = rt.contents.tags(site, items)[key]
    tag = tape.join(site, tag, key_tag, extent if from_end else 0)
    if isinstance(value, str | bytes):  # Equal strings may be one object, so they get one tag.
        return tape.derive(site, "copy", value, rt.contents.join_all(site, [tag, *tags]))
    if value is not items:
        rt.contents.build(site, value, tags, tape.join(site, extent, rt.memory.extent(key)))
    return tag


def set_item(
    rt: "Runtime",
    site: int,
    target: Any,
    tag: int,
    key: Any,
    key_tag: int,
    value: Any,
    value_tag: int,
    control: int,
) -> None:
    tape, contents = rt.tape, rt.contents
    if _is_array(target):
        shadow = indexing.shadow_of(rt, site, target)
        if isinstance(value, np.ndarray):
            rt.memory.shadow(value, site)
        target[key] = value
        indexing.follow_set(rt, site, shadow, tag, key, key_tag, value, value_tag, control)
    elif method := users_method(target, "__setitem__"):
        rt.call(site, method, 0, [target, key, value], [tag, key_tag, value_tag], control)
    elif isinstance(value, (*SEQUENCES, set)) and _holds(target, key, value):
        pass  # The end of `groups[k] += [item]`, whose work is done.
    elif isinstance(target, dict):
        keyed.put(rt, site, target, tag, (key, key_tag), (value, value_tag), control)
        if isinstance(value, np.ndarray) and isinstance(key, str):
            entry, assigns, _ = tape.sites[site].text.partition("] =")
            rt.label(value, f"{entry}]" if assigns else f"the entry {key!r}")
    elif isinstance(target, list) and isinstance(key, slice):
        values, new, count = collect(rt, site, value, value_tag)
        slots, tags, size = contents.slots(site, target), contents.tags(site, target), len(target)
        target[key], tags[key] = values, new
        control = tape.join(site, control, rt.memory.extent(key))
        contents.rewrite(site, slots, tags, tape.join(site, tag, key_tag), control)
        if key == slice(None) and (slots.extent or len(target) != size):
            slots.extent = tape.derive(site, "select", len(target), count, 0, control)
        elif len(target) != size:
            contents.recount(site, slots, len(target) - size, control)
    elif isinstance(target, SEQUENCES):
        slots = contents.slots(site, target)
        target[key] = value
        position, index = _position(rt, site, target, key, key_tag)
        at, index = slots.addresses[position], tape.join(site, tag, index)
        tape.holder[at] = tape.node(site, value_tag, index, control, at, value)
    else:
        rt.call(site, operator.setitem, 0, [target, key, value], [tag, key_tag, value_tag], control)


def _holds(target: Any, key: Any, value: Any) -> bool:
    """Whether `target[key]` is this very object already."""
    try:
        return peek_item(target, key) is value
    except (TypeError, LookupError):
        return False


def delete_item(
    rt: "Runtime", site: int, target: Any, tag: int, key: Any, key_tag: int, control: int
) -> None:
    if method := users_method(target, "__delitem__"):
        rt.call(site, method, 0, [target, key], [tag, key_tag], control)
    elif isinstance(target, dict):
        found = keyed.presence(rt, site, target, key, rt.contents.deep(site, key, key_tag))
        if key not in target:
            rt.reveal(site, found, tag)
        del target[key]
        keyed.changed(rt, site, target, tag, (key, found), (None, 0), -1, control)
    elif isinstance(target, SEQUENCES):
        slots, size = rt.contents.slots(site, target), len(target)
        first = min(range(size)[key], default=size) if isinstance(key, slice) else key
        del target[key]
        del slots.addresses[key]
        cause = rt.tape.join(site, control, tag, rt.contents.deep(site, key, key_tag))
        shifted(rt, site, target, operator.index(first) % (size + 1), cause)
        if key == slice(None):  # The new length does not depend on the old.
            slots.extent = rt.tape.derive(site, "select", 0, 0, 0, cause)
        else:
            rt.contents.recount(site, slots, len(target) - size, cause)
    else:
        rt.call(site, operator.delitem, 0, [target, key], [tag, key_tag], control)


def shifted(rt: "Runtime", site: int, items: Any, first: int, cause: int) -> None:
    """Record that the items of a list from `first` on have moved because of `cause`.

    A queue that is taken from at the front moves all its items each time. Its length, which
    whoever takes an item depends on, covers that.
    """
    if cause and first:
        addresses = np.array(rt.memory.slots(items, site).addresses[first:], np.int32)
        tape, held = rt.tape, rt.tape.held(addresses)
        values = (tape.values(held), tape.numbers(held))
        merge = tape.variant(site, "merge")
        tape.holder[addresses] = tape.block(merge, held.shape, held, 0, cause, addresses, values)


def contains(
    rt: "Runtime", site: int, target: Any, tag: int, key: Any, key_tag: int, control: int
) -> Tagged:
    if method := users_method(target, "__contains__"):
        found, tag = rt.call(site, method, 0, [target, key], [tag, key_tag], control)
        return bool(found), tag
    if isinstance(target, KeysView) and (link := rt.memory.links.get(id(target))):
        target = link.to
    if isinstance(target, keyed.KEYED):
        found = key in target
        node = int(rt.tape.held(keyed.address(rt, site, target, key)))
        index = rt.tape.join(site, tag, rt.contents.deep(site, key, key_tag))
        return found, rt.tape.node(site, node, index, 0, NO_ADDRESS, found)
    if issubclass(type(target), (*ATOMS, *SEQUENCES, tuple, np.ndarray)):
        return rt.made_from(site, "isin", key in target, [target, key], [tag, key_tag])
    return rt.call(site, operator.contains, 0, [target, key], [tag, key_tag], control)


def peek_item(target: Any, key: Any) -> Any:
    """`target[key]` where that has no side effects; raises otherwise."""
    if isinstance(target, dict):
        if key not in target:
            raise KeyError(key)
    elif not (_is_array(target) or type(target) in (list, tuple, str)):
        raise TypeError(type(target))
    return target[key]


def peek_length(target: Any) -> int:
    """`len(target)` where that runs no code of the user's; raises otherwise."""
    if not (is_plain_array(target) or type(target) in (list, tuple, str)):
        raise TypeError(type(target))
    return len(target)


def skip_item(rt: "Runtime", site: int, target: Any, key: Any, control: int) -> None:
    """Make `target[key]` depend on the branch that kept it from being written."""
    grids = rt.memory.grids
    if type(key) is int and (cells := grids[1].get(id(target))) and len(cells) == len(target):
        _merge_cell(rt, site, cells[key], target[key], control)
        return
    value = peek_item(target, key)
    if isinstance(target, dict):
        at = keyed.address(rt, site, target, key)
    elif isinstance(target, list):
        at = rt.contents.slots(site, target).addresses[operator.index(key)]
    elif isinstance(value, np.number) and id(target) in grids[min(target.ndim, len(grids) - 1)]:
        at = grids[target.ndim][id(target)][key]
    else:
        shadow = indexing.shadow_of(rt, site, target)
        key = key if isinstance(key, tuple | str) else (key,)
        cells = (
            shadow.field(key) if isinstance(key, str) else indexing.Selection(key).addresses(shadow)
        )
        indexing.merge(rt, site, cells, value, control)
        return
    _merge_cell(rt, site, at, value, control)


def skip_chained(rt: "Runtime", site: int, root: Any, keys: tuple[Any, ...], control: int) -> None:
    """`skip_item` for `root[i][j]`, which for one cell of an array needs no view `root[i]`."""
    if (
        type(root) is np.ndarray
        and root.ndim == len(keys) <= FAST_RANK
        and INTEGERS.issuperset(map(type, keys))
    ):
        rt.memory.shadow(root, site)
        if cells := rt.memory.grids[len(keys)].get(id(root)):
            _merge_cell(rt, site, cells[keys], root[keys], control)
            return
    for key in keys[:-1]:
        root = peek_item(root, key)
    skip_item(rt, site, root, keys[-1], control)


def _merge_cell(rt: "Runtime", site: int, at: int, value: Any, control: int) -> None:
    holder = rt.tape.holder_cell.cell_contents
    holder[at] = rt.tape.node(site, holder[at], 0, control, at, value)
