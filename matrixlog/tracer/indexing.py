"""Follows `array[key]`, read or written, for every kind of NumPy index."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from matrixlog.model.recording import Ints, Mask, Pattern
from matrixlog.tracer.shadows import AnyArray, Picked, Shadow, leaves, part_values
from matrixlog.tracer.tape import INTEGERS, NUMBERS, Nodes, Tagged

if TYPE_CHECKING:
    from matrixlog.tracer.runtime import Runtime

_FEW = 16
"""Up to this many nodes, as in the colours of a pixel, are quicker to add one by one."""


@dataclass
class Selection:
    """What a key selects, and what that depends on."""

    key: tuple[Any, ...]
    index: int = 0
    """The tag of the integers and the slices' starts."""
    extent: int = 0
    advanced: list[Ints] = field(default_factory=list)
    """The nodes of the integer arrays."""
    masks: list[tuple[int, Mask, Ints]] = field(default_factory=list)
    """Each mask's place in the key, its values and its nodes."""

    def addresses(self, shadow: Shadow) -> Ints:
        ellipsis = any(part is Ellipsis for part in self.key)
        selected: Ints = shadow.addresses[(*self.key, slice(None)) if ellipsis else self.key]
        return selected

    def spread(self, nodes: Ints, rank: int, result_rank: int) -> Ints:
        """Nodes in the shape of the advanced indices, lined up with the result's axes."""
        basic = [part is None or part is Ellipsis or isinstance(part, slice) for part in self.key]
        first = basic.index(False)
        before = 0
        if all(basic[first + basic.count(False) :]):  # Adjacent, so they stay where they are.
            used = sum(_axes(part) for part in self.key)
            before = sum(rank - used if part is Ellipsis else 1 for part in self.key[:first])
        return nodes.reshape(
            (1,) * before + nodes.shape + (1,) * (result_rank - before - nodes.ndim)
        )


def _axes(part: Any) -> int:
    if part is None or part is Ellipsis:
        return 0
    return int(part.ndim) if isinstance(part, np.ndarray) and part.dtype == bool else 1


def shadow_of(rt: "Runtime", site: int, array: Any) -> Shadow:
    """The shadow of an array, a record or an array's `flat`."""
    if not isinstance(array, np.flatiter):
        return rt.memory.shadow(array, site)
    base = rt.memory.shadow(array.base, site)
    addresses = base.addresses.reshape(-1, base.addresses.shape[-1])
    return Shadow(array, base.buffer, addresses, base.partial, True, base.extent)


def note_negative(rt: "Runtime", site: int, index: int, size: int) -> None:
    if site not in rt.tape.muted:
        text = rt.tape.sites[site].text
        message = (
            f"in `{text}`, index {index} wraps around to {size + index}; a kernel will not wrap it"
        )
        rt.tape.note("negative-index", site, text, message)


def select(rt: "Runtime", site: int, shadow: Shadow, key: Any, tag: int) -> Selection:
    tape, contents = rt.tape, rt.contents
    items = list(contents.items(site, key, tag)) if isinstance(key, tuple) else [(key, tag)]
    parts = [
        _as_array(part) if isinstance(part, list | tuple | range) else part for part, _ in items
    ]
    selection = Selection(tuple(parts), extent=shadow.extent)
    shape, axis = shadow.addresses.shape[:-1], 0
    for place, (part, (given, own)) in enumerate(zip(parts, items, strict=True)):
        from_end = False
        if part is Ellipsis:
            axis += len(shape) - sum(map(_axes, parts))
        elif isinstance(part, slice):
            from_end = any(bound is not None and bound < 0 for bound in (part.start, part.step))
            selection.extent = tape.join(site, selection.extent, rt.memory.extent(part), own)
        elif isinstance(part, np.ndarray) and part.ndim:
            nodes, own = contents.nodes(site, given, own), 0
            selection.extent = tape.join(site, selection.extent, rt.memory.extent(given))
            if part.dtype == bool:
                selection.masks.append((place, part, nodes))
            else:
                selection.advanced.append(nodes)
                if from_end := bool(part.size and part.min() < 0):
                    note_negative(rt, site, int(part.min()), shape[axis])
        elif part is not None:
            if type(part) not in INTEGERS:
                own = contents.deep(site, part, own)
            if from_end := part < 0:
                note_negative(rt, site, int(part), shape[axis])
        selection.index = tape.join(site, selection.index, own, shadow.extent if from_end else 0)
        axis += _axes(part)
    return selection


def _as_array(part: Any) -> AnyArray:
    return np.asarray(part) if len(part) else np.zeros(0, np.intp)


def ranks(rt: "Runtime", site: int, mask: Mask, nodes: Ints) -> tuple[Ints, int]:
    """What the place of each selected cell among them depends on, and what their number does."""
    so_far = rt.contents.running(site, "join", nodes.ravel())
    return so_far[mask.ravel()], int(so_far[-1]) if so_far.size else 0


def index_nodes(rt: "Runtime", site: int, selection: Selection, shadow: Shadow, rank: int) -> Ints:
    """For each cell of the result, what it depends on that this cell was selected."""
    columns = list(selection.advanced)
    for _, mask, nodes in selection.masks:
        places, count = ranks(rt, site, mask, nodes)
        selection.extent = rt.tape.join(site, selection.extent, count)
        columns.append(places)
    joined = columns[0]
    for column in columns[1:]:
        joined = rt.contents.combine(site, "join", joined, column)
    return selection.spread(joined, shadow.addresses.ndim - 1, rank)


def get(rt: "Runtime", site: int, shadow: Shadow, tag: int, key: Any, key_tag: int) -> Tagged:
    value = shadow.target[key]
    if not (key_tag or shadow.extent) and _is_plain_view(rt, shadow, key, value):
        rt.memory.register(
            Shadow(value, shadow.buffer, shadow.addresses[key], shadow.partial, True)
        )
        return value, tag
    return value, follow_get(rt, site, shadow, tag, key, key_tag, value)


def _is_plain_view(rt: "Runtime", shadow: Shadow, key: Any, value: Any) -> bool:
    """Whether `value` is a view by slices and integers that depend on nothing and do not wrap."""
    frozen = rt.memory.frozen
    if type(value) is not np.ndarray or type(shadow.target) is not np.ndarray or id(key) in frozen:
        return False
    for part in key if type(key) is tuple else (key,):
        if (part < 0) if type(part) is int else (type(part) is not slice or id(part) in frozen):
            return False
    return value.dtype.type in NUMBERS and shadow.target.dtype.type in NUMBERS


def follow_get(
    rt: "Runtime", site: int, shadow: Shadow, tag: int, key: Any, key_tag: int, value: Any
) -> int:
    tape, contents = rt.tape, rt.contents
    if _names_fields(key):
        if not isinstance(key, str):  # Several fields make a view of another record type.
            return tag
        selection = Selection((), key_tag, shadow.extent)
        addresses = shadow.field(key)
    elif isinstance(shadow.target, np.void):
        return follow_get(rt, site, shadow, tag, shadow.target.dtype.names[key], key_tag, value)  # type: ignore[index]
    else:
        selection = select(rt, site, shadow, key, key_tag)
        addresses = selection.addresses(shadow)
    tag = tape.join(site, tag, selection.index)

    is_array = isinstance(value, np.void) or (
        isinstance(value, np.ndarray) and value.shape == addresses.shape[:-1]
    )
    if not is_array:
        return contents.load(site, value, contents.join_all(site, tape.held(addresses)), tag)
    if not (selection.advanced or selection.masks):
        if rt.memory.knows(value) or isinstance(value, np.void):
            view = Shadow(value, shadow.buffer, addresses, shadow.partial, True, selection.extent)
            rt.memory.register(view)
        else:
            contents.fill(site, "copy", value, tape.held(addresses)).extent = selection.extent
        return tag

    nodes = tape.held(addresses)
    if nodes.shape[-1] != len(leaves(value.dtype)):
        nodes = contents.fold(site, "join", nodes)[..., None]
    if selection.masks:
        rt.statements.tie(site, "compaction", "the mask")
    index = index_nodes(rt, site, selection, shadow, value.ndim)
    result = contents.fill(site, "load", value, nodes, index)
    tape.bulk = tape.size
    result.extent = selection.extent
    if len(selection.masks) == len(selection.key) == 1 and nodes.shape[-1] == 1:
        held = tape.held(result.addresses)
        result.picked = Picked(selection.masks[0][1].copy(), index, nodes[..., 0], held)
    return tag


def _names_fields(key: Any) -> bool:
    return isinstance(key, str) or (isinstance(key, list) and bool(key) and isinstance(key[0], str))


def picked(rt: "Runtime", value: Any) -> Picked | None:
    """How `value` came from a mask, unless it has been written to since."""
    shadow = rt.memory.shadows.get(id(value))
    if (
        shadow
        and shadow.picked
        and np.array_equal(rt.tape.held(shadow.addresses), shadow.picked.nodes)
    ):
        return shadow.picked
    return None


def follow_set(
    rt: "Runtime",
    site: int,
    shadow: Shadow,
    tag: int,
    key: Any,
    key_tag: int,
    value: Any,
    value_tag: int,
    control: int,
) -> None:
    """Record `shadow.target[key] = value`, which has been done."""
    tape, contents, target = rt.tape, rt.contents, shadow.target
    if isinstance(target, np.void) and not _names_fields(key):
        key = target.dtype.names[key]  # type: ignore[index]
    if isinstance(key, str):
        selection, addresses = Selection((), key_tag), shadow.field(key)
    elif _names_fields(key):
        selection, addresses = Selection((), key_tag), rt.memory.shadow(target[key], site).addresses
    else:
        selection = select(rt, site, shadow, key, key_tag)
        addresses = selection.addresses(shadow)
    known = rt.memory.shadows.get(id(value))
    if known and known.buffer is shadow.buffer and np.array_equal(known.addresses, addresses):
        return  # The end of `a[i:j] += b`, whose work is done.

    rank = addresses.ndim - 1
    nodes = _value_nodes(rt, site, value, value_tag, addresses)
    index: Nodes = tape.join(site, tag, selection.index)
    control = tape.join(site, control, selection.extent)
    guard: Nodes = control
    if len(selection.masks) == 1 and not selection.advanced:
        place, mask, mask_nodes = selection.masks[0]
        source = picked(rt, value)
        pattern: Pattern = "masked"
        if source and np.array_equal(source.mask, mask):
            nodes = contents.make(site, "load", value, source.bare, value_tag)[..., None]
        elif nodes.size > nodes.shape[-1] and nodes.ndim > rank:
            pattern = "expansion"
            index = _with(rt, site, index, index_nodes(rt, site, selection, shadow, rank))
        rt.statements.tie(site, pattern, "the mask")
        rest = Selection((*selection.key[:place], ~mask, *selection.key[place + 1 :]))
        guard, skipped = (
            _with(
                rt, site, control, selection.spread(mask_nodes[m], shadow.addresses.ndim - 1, rank)
            )
            for m in (mask, ~mask)
        )
        merge(rt, site, rest.addresses(shadow), target[rest.key], skipped)
    elif selection.advanced or selection.masks:
        index = _with(rt, site, index, index_nodes(rt, site, selection, shadow, rank))
    store = tape.variant(site, "store")
    contents.write(store, shadow, addresses, _as_cells(target[key], rank), nodes, index, guard)
    if rank:
        tape.bulk = tape.size


def _as_cells(values: Any, rank: int) -> AnyArray:
    """What was stored, as an array. One cell of an object array may itself be a sequence."""
    is_numpy = isinstance(values, np.ndarray | np.generic) and np.ndim(values) == rank
    return np.asarray(values if is_numpy else None)


def _with(rt: "Runtime", site: int, tag: Nodes, nodes: Ints) -> Ints:
    """`nodes` joined with `tag`, and given the parts' axis."""
    return (rt.contents.combine(site, "join", nodes, tag) if tag else nodes)[..., None]


def _value_nodes(rt: "Runtime", site: int, value: Any, tag: int, addresses: Ints) -> Ints:
    """The nodes of a value, such that they broadcast to `addresses`."""
    contents, parts = rt.contents, addresses.shape[-1]
    try:
        is_numpy = isinstance(value, np.ndarray | np.void)
        if parts > 1 and is_numpy and len(leaves(value.dtype)) == parts:
            nodes = contents.parts(site, value, tag)
        elif parts > 1 and isinstance(value, tuple):
            nodes = contents.nodes(site, value, tag)
        else:
            nodes = contents.nodes(site, value, tag)[..., None]
        nodes = nodes.reshape(nodes.shape[-addresses.ndim :])
        np.broadcast_to(nodes, addresses.shape)
    except (TypeError, ValueError):  # An object, or a record with array fields, stored whole.
        return np.array([contents.deep(site, value, tag)], np.int32)
    return nodes


def merge(rt: "Runtime", site: int, addresses: Ints, values: Any, control: Nodes) -> None:
    """Make cells depend on a branch or mask that kept them from being written."""
    tape = rt.tape
    is_row = type(values) is np.ndarray and values.dtype.type in NUMBERS
    if is_row and type(control) is int and values.size == addresses.size <= _FEW:
        holder, variant = tape.holder_cell.cell_contents, tape.variant(site, "merge")
        for at, value in zip(addresses.ravel().tolist(), values.ravel().tolist(), strict=True):
            holder[at] = tape.node(variant, holder[at], 0, control, at, value)
        return
    numbers = part_values(_as_cells(values, addresses.ndim - 1), addresses.shape[-1])
    tape.holder[addresses] = tape.block(
        tape.variant(site, "merge"),
        addresses.shape,
        tape.held(addresses),
        0,
        control,
        addresses,
        numbers,
    )
