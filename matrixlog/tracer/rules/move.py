"""NumPy functions that rearrange cells without computing.

The rule is the function itself: called on arrays of nodes, it moves them as it moved the values.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from matrixlog.model.recording import Ints
from matrixlog.tracer import indexing
from matrixlog.tracer.rules.call import Call
from matrixlog.tracer.rules.scalars import cast_op
from matrixlog.tracer.rules.table import after
from matrixlog.tracer.shadows import AnyArray, leaves

_NOT_FOR_NODES = ("dtype", "out", "casting", "copy", "like", "subok")
_PADDING_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def _results(call: Call) -> list[Any]:
    return list(call.result) if isinstance(call.result, tuple | list) else [call.result]


def _is_view(call: Call, result: Any) -> bool:
    is_out = any(result is value for value in (call.get(None, "out"), *call.args[1:]))
    return isinstance(result, np.ndarray) and call.rt.memory.knows(result) and not is_out


def _laid_out(call: Call, value: Any, tag: int, part: int | None) -> Ints:
    """The nodes of a value, in its memory order, which `order="K"` goes by."""
    if part is None:
        nodes = call.nodes_of(value, tag)
    else:
        nodes = call.rt.contents.parts(call.site, value, tag)[..., part]
    if not isinstance(value, np.ndarray) or value.flags.c_contiguous:
        return nodes
    like = np.empty_like(value, np.int32, subok=False)
    like[...] = nodes
    return like


def _replay(call: Call, data: dict[int | str, bool], part: int | None) -> list[Any]:
    """Call the function on nodes. `data` says which arguments hold cells, and if several arrays."""

    def convert(key: int | str, value: Any) -> Any:
        if key not in data:
            return value
        pair = call.take(*((key, "") if isinstance(key, int) else (None, key)))
        return nested(*pair) if data[key] else _laid_out(call, *pair, part)

    def nested(value: Any, tag: int) -> Any:
        if isinstance(value, list | tuple) and (value is call.args[0] or call.name == "block"):
            items = call.rt.contents.items(call.site, value, tag)
            return [nested(*item) for item in items]
        call.extent = call.rt.tape.join(call.site, call.extent, call.rt.memory.extent(value))
        return _laid_out(call, value, tag, part)

    args = [convert(position, value) for position, value in enumerate(call.args)]
    keywords = {k: convert(k, v) for k, (v, _) in call.keywords.items() if k not in _NOT_FOR_NODES}
    function = getattr(np.ndarray, call.name) if call.is_method else call.function
    moved = function(*args, **keywords)
    return list(moved) if isinstance(moved, tuple | list) else [moved]


def _move(call: Call, data: dict[int | str, bool]) -> int:
    rt, site, results = call.rt, call.site, _results(call)
    if 0 in data and not call.args:
        raise NotImplementedError
    if all(_is_view(call, result) for result in results):
        tags = [call.take(key)[1] for key in data if isinstance(key, int)]
        for result in results:
            rt.memory.shadow(result, site).extent = call.extent
        own = rt.tape.join(site, *tags)
    else:
        first = results[0]
        if isinstance(first, np.ndarray) and first.dtype.names:
            parts = [_replay(call, data, part) for part in range(len(leaves(first.dtype)))]
            moved = [np.stack(column, axis=-1) for column in zip(*parts, strict=True)]
        else:
            moved = _replay(call, data, None)
        tags = [call.give("copy", nodes, to=x) for nodes, x in zip(moved, results, strict=True)]
        own = tags[0] if len(results) == 1 else 0
    # Which cell goes where depends on the shapes.
    return rt.contents.load(site, None, own, call.extent) if call.extent else own


@after("reshape ravel flatten transpose swapaxes moveaxis rollaxis squeeze expand_dims")
@after("flip fliplr flipud roll rot90 repeat tile triu tril diag diagflat diagonal delete")
@after("split array_split hsplit vsplit dsplit unstack fft.fftshift fft.ifftshift")
@after("broadcast_to matrix_transpose permute_dims compress")
@after("", np.resize, as_strided, sliding_window_view, (np.ndarray, "view"))
def _one_array(call: Call) -> int:
    return _move(call, {1: False} if call.function is np.compress else {0: False})


@after("concatenate concat stack hstack vstack dstack column_stack block")
def _many_arrays(call: Call) -> int:
    return _move(call, {0: True})


@after("meshgrid broadcast_arrays atleast_1d atleast_2d atleast_3d ix_")
def _each_array(call: Call) -> int:
    if call.name == "ix_" and any(np.asarray(index).dtype == bool for index in call.args):
        raise NotImplementedError
    return _move(call, dict.fromkeys(range(len(call.args)), False))


@after("", (type(np.r_), "__getitem__"), (type(np.c_), "__getitem__"))
def _along_axis(call: Call) -> int:
    """`np.r_[...]` and `np.c_[...]`."""
    joiner, (key, tag) = call.args[0], call.take(1)
    parts = call.rt.contents.items(call.site, key, tag) if isinstance(key, tuple) else [(key, tag)]

    def convert(part: Any, own: int) -> Any:
        call.extent = call.rt.tape.join(call.site, call.extent, call.rt.memory.extent(part))
        if isinstance(part, slice):
            return np.full(np.r_[part].shape, call.rt.contents.deep(call.site, part, own))
        return part if isinstance(part, str) else call.nodes_of(part, own)[()]

    moved = joiner[tuple(convert(*part) for part in parts)]
    return call.rt.contents.load(call.site, None, call.give("copy", moved), call.extent)


@after("append insert")
def _with_values(call: Call) -> int:
    return _move(call, {0: False, 1 if call.name == "append" else 2: False, "values": False})


@after("pad")
def _pad(call: Call) -> int:
    if (
        call.get(2, "mode", "constant") not in _PADDING_MODES
        or call.get(None, "reflect_type") == "odd"
    ):
        raise NotImplementedError
    return _move(call, {0: False, "constant_values": False})


@after("array asarray asanyarray ascontiguousarray asfortranarray asarray_chkfinite require copy")
def _to_array(call: Call) -> int:
    contents, site, result = call.rt.contents, call.site, call.result
    source, tag = call.take(0, "object" if call.name == "array" else "a")
    if isinstance(source, np.ndarray) and call.rt.memory.knows(result):
        return tag
    if result.dtype.names:
        if isinstance(source, np.ndarray) and source.dtype == result.dtype:
            return call.give("copy", contents.parts(site, source, tag))
        return call.give("copy", call.nodes_of(source, tag).reshape(*result.shape, -1))
    nodes = call.nodes_of(source, tag).reshape(result.shape)
    return call.give(cast_op(source, result) if isinstance(source, np.ndarray) else "copy", nodes)


@after("", (np.ndarray, "tolist"))
def _to_list(call: Call) -> int:
    def build(value: Any, nodes: Ints) -> int:
        if not isinstance(value, list):
            return call.rt.tape.derive(call.site, "copy", value, int(nodes))
        tags = nodes.tolist() if nodes.ndim == 1 else [*map(build, value, nodes)]
        call.rt.contents.build(call.site, value, tags, call.extent)
        return 0

    return build(call.result, call.nodes(0))


@after("", (np.ndarray, "item"))
def _item(call: Call) -> int:
    array, tag = call.take(0)
    at: Callable[..., int] = call.rt.memory.shadow(array, call.site).addresses[..., 0].item
    node = int(call.rt.tape.held(at(*call.args[1:])))
    return call.rt.contents.load(call.site, call.result, node, tag)


def _wrapped(call: Call, indices: Any, size: int, position: int) -> AnyArray:
    mode = call.get(position, "mode", "raise")
    at = np.asarray(indices, np.intp)
    return at if mode == "raise" else at % size if mode == "wrap" else at.clip(0, size - 1)


@after("take")
def _take(call: Call) -> int:
    nodes, axis = call.nodes(0, "a"), call.get(2, "axis")
    if axis is None:
        nodes, axis = nodes.ravel(), 0
    at, index = (
        _wrapped(call, call.get(1, "indices"), nodes.shape[axis], 4),
        call.nodes(1, "indices"),
    )
    trailing = nodes.ndim - 1 - axis % nodes.ndim
    return call.give("load", np.take(nodes, at, axis), index.reshape(index.shape + (1,) * trailing))


@after("take_along_axis")
def _take_along(call: Call) -> int:
    moved = np.take_along_axis(
        call.nodes(0, "arr"), call.get(1, "indices"), call.get(2, "axis", -1)
    )
    return call.give("load", moved, call.nodes(1, "indices"))


@after("choose")
def _choose(call: Call) -> int:
    choices = [
        call.nodes_of(*item) for item in call.rt.contents.items(call.site, *call.take(1, "choices"))
    ]
    return call.give(
        "load",
        np.choose(call.get(0, "a"), choices, mode=call.get(3, "mode", "raise")),
        call.nodes(0, "a"),
    )


def _scatter(call: Call, array: Any, key: Any, key_tag: int, value: Any, value_tag: int) -> int:
    rt, site = call.rt, call.site
    shadow = indexing.shadow_of(rt, site, array)
    indexing.follow_set(
        rt, site, shadow, call.take(0)[1], key, key_tag, value, value_tag, call.control
    )
    return 0


@after("put")
def _put(call: Call) -> int:
    key, value = call.take(1, "ind"), call.take(2, "v")
    if call.get(3, "mode", "raise") != "raise" or np.size(value[0]) not in (1, np.size(key[0])):
        raise NotImplementedError
    return _scatter(call, call.args[0].flat, *key, *value)


@after("put_along_axis")
def _put_along(call: Call) -> int:
    array, (indices, tag), axis = call.args[0], call.take(1, "indices"), call.get(3, "axis")
    key = list(np.ogrid[tuple(map(slice, array.shape))]) if array.ndim > 1 else [None]
    key[axis] = indices
    for grid in key:
        call.rt.contents.adopt(call.site, "constant", grid, 0)
    return _scatter(call, array, tuple(key), tag, *call.take(2, "values"))


@after("fill_diagonal")
def _fill_diagonal(call: Call) -> int:
    array, value = call.args[0], call.take(1, "val")
    if call.get(2, "wrap") or np.size(value[0]) not in (1, min(array.shape)):
        raise NotImplementedError
    along = np.arange(min(array.shape))
    call.rt.contents.adopt(call.site, "constant", along, 0)
    return _scatter(call, array, (along,) * array.ndim, 0, *value)
