"""Host values to the bytes of a binding, and back.

A plain array is its C-order bytes. Scalars, dicts and structured arrays are packed by WGSL's rules.
"""

import math
from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matrixlog.model.gpu_errors import BindingError
from matrixlog.support.nearest import no_such
from matrixlog.wgsl import types as t
from matrixlog.wgsl.layout import casting, fit
from matrixlog.wgsl.layout.fit import Misfit
from matrixlog.wgsl.shader import Variable

Bytes = NDArray[np.uint8]
Key = tuple[str, ...]


def as_bytes(array: NDArray[Any]) -> Bytes:
    """The C-order bytes of `array`, without a copy where it is contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


@dataclass(frozen=True)
class Piece:
    """Host cells of one type, and where in the binding they lie."""

    key: Key
    """The dict keys that lead to the caller's object."""
    host: NDArray[Any]
    cell_axes: int
    """How many of `host`'s axes are those of the caller's array; the others lie within a record."""
    dtype: fit.DType
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None = None
    steps: int = 0
    """Where `host` has floats and the binding normalized integers, the integer that means 1."""

    @property
    def is_narrowed_array(self) -> bool:
        """Whether `host` is a plain, writable array that can hold any value of the binding's."""
        flags, dtype = self.host.flags, self.host.dtype
        widens = casting.is_direct(self.dtype, dtype) and np.can_cast(self.dtype, dtype)
        return self.strides is None and flags.c_contiguous and flags.writeable and widens

    def view(self, data: Bytes) -> NDArray[Any]:
        return np.ndarray(self.shape, self.dtype, data, self.offset, self.strides)


@dataclass(frozen=True)
class Packed:
    variable: Variable
    value: object
    data: Bytes
    pieces: tuple[Piece, ...]

    @property
    def in_place(self) -> bool:
        """Whether results can be read straight into `data`, which is then the caller's memory."""
        value = self.value
        return (
            isinstance(value, np.ndarray)
            and value.flags.writeable
            and np.may_share_memory(value, self.data)
        )

    def write_back(self, data: Bytes) -> None:
        """Put the cells that differ in `data` into the caller's object.

        The others are left alone, so a float64 cell that was never written keeps its precision.
        """
        for piece in self.pieces:
            new = piece.view(data).reshape(piece.host.shape)
            if isinstance(self.value, np.ndarray) and piece.is_narrowed_array:
                casting.copy_changed(*map(np.ravel, (piece.host, new, piece.view(self.data))))
                continue
            bits = f"u{piece.dtype.itemsize}"
            changed = new.view(bits) != piece.view(self.data).reshape(new.shape).view(bits)
            if not changed.any():
                continue
            if piece.steps:
                new = np.maximum(new / piece.steps, -1.0)
            try:
                if not _store(self.value, piece, new, changed):
                    raise Misfit("its value cannot be changed in place. Pass a writable array.")
            except Misfit as misfit:
                raise BindingError(
                    f"The kernel wrote `{self.variable.name}`, but {misfit}"
                ) from None


def scalar_offsets(pieces: tuple[Piece, ...]) -> dict[Key, NDArray[np.int64]]:
    """For each key, the byte offset of every scalar of every cell, with shape `(*shape, parts)`."""
    found: dict[Key, list[NDArray[np.int64]]] = {}
    for piece in pieces:
        shape = piece.shape
        strides = piece.strides or [
            math.prod(shape[axis + 1 :]) * piece.dtype.itemsize for axis in range(len(shape))
        ]
        offsets = t.offsets(piece.offset, shape, strides)
        offsets = offsets.reshape(*piece.host.shape[: piece.cell_axes], -1)
        within = [0] if piece.dtype.kind not in "cV" else range(0, piece.dtype.itemsize, 4)
        found.setdefault(piece.key, []).extend(offsets + step for step in within)
    return {key: np.concatenate(parts, axis=-1) for key, parts in found.items()}


def pack(variable: Variable, value: object) -> Packed:
    """`value` as the bytes of `variable`. Raises LayoutError where it does not fit."""
    try:
        if isinstance(value, bytes | bytearray):
            raw = _not_empty(variable, np.frombuffer(value, np.uint8))
            fit.check_bytes(raw.shape, raw.dtype, variable.type)
            return _plain(variable, value, raw, raw.dtype)
        if isinstance(value, np.ndarray) and not value.dtype.names:
            host = _not_empty(variable, np.asarray(value))
            dtype = fit.plain_dtype(host.dtype, variable.type)
        elif isinstance(value, list | tuple) and not _holds_dicts(value):
            host = _not_empty(variable, _numbers(value, "the list"))
            dtype = fit.stored_dtype(host.dtype, next(t.leaves(variable.type)).scalar)
            fit.plain_dtype(dtype, variable.type)
        else:
            return _by_fields(variable, value)
        fit.check_bytes(host.shape, dtype, variable.type)
        return _plain(variable, value, host, dtype)
    except Misfit as misfit:
        raise misfit.error(variable) from None


def empty_error(variable: Variable) -> BindingError:
    return BindingError(
        f"`{variable.name}` is empty, and a binding needs at least one element. "
        "Skip the dispatch when there is no data."
    )


def _not_empty(variable: Variable, host: NDArray[Any]) -> NDArray[Any]:
    if host.size == 0:
        raise empty_error(variable)
    return host


def _plain(variable: Variable, value: object, host: NDArray[Any], dtype: fit.DType) -> Packed:
    data = as_bytes(fit.converted(host, dtype))
    return Packed(variable, value, data, (Piece((), host, host.ndim, dtype, 0, host.shape),))


def _numbers(value: object, what: str) -> NDArray[Any]:
    try:
        host = np.array(value)
    except ValueError:
        raise Misfit(f"the rows of {what} differ in length.") from None
    if host.dtype == object and all(isinstance(item, int | float) for item in host.flat):
        raise Misfit(f"{what} holds an integer that does not fit in 64 bits.")
    if host.dtype.kind not in "biuf":
        raise Misfit(f"{what} is a {type(value).__name__} that holds no numbers.")
    return host


def _holds_dicts(value: object) -> bool:
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[0], Mapping)


def _by_fields(variable: Variable, value: object) -> Packed:
    kind = variable.type
    if not isinstance(value, Mapping | np.ndarray | np.generic | int | float | list | tuple):
        raise BindingError(
            f"`{variable.name}` got a {type(value).__name__}. A binding takes a NumPy array, a "
            "DeviceArray, a list, a dict or a number."
        )
    every = list(t.leaves(kind))
    _refuse_unknown_keys(value, kind)
    found: dict[Key, tuple[Key, NDArray[Any], int, bool]]
    if np.isscalar(value) and not isinstance(value, np.void):
        if sum(math.prod(leaf.shape) for leaf in every if not fit.is_padding(leaf.path)) > 1:
            raise Misfit("it was given a single number.")
        every = [next((leaf for leaf in every if not fit.is_padding(leaf.path)), every[0])]
        found = {every[0].path: ((), _numbers(value, "the value"), 0, False)}
    else:
        found = {leaf.path: cells for leaf in every if (cells := _field(value, leaf.path))}

    if end := t.open_end(kind):
        last = [leaf for leaf in every if leaf.offset >= end[0] and leaf.path in found][:1]
        for leaf in last:
            size = _not_empty(variable, found[leaf.path][1]).size
            kind = t.with_count(kind, max(1, size // math.prod(leaf.shape)))
    data, pieces = np.zeros(t.round_up(kind.size, 4), np.uint8), []
    for leaf in t.leaves(kind):
        if leaf.path not in found:
            continue
        key, host, cell_axes, typed = found[leaf.path]
        what = f"field `{'.'.join(leaf.path)}`" if leaf.path else "the value"
        rows_differ = min(host.ndim, len(leaf.shape)) > 1 and host.shape[-1] % leaf.shape[-1]
        if host.size != math.prod(leaf.shape) or rows_differ:
            raise Misfit(f"{what} has shape {host.shape} where {leaf.shape} is needed.")
        if typed:
            fit.element_dtype(host.dtype, leaf.scalar, what)
        dtype = fit.stored_dtype(host.dtype, leaf.scalar)
        pieces.append(Piece(key, host, cell_axes, dtype, leaf.offset, leaf.shape, leaf.strides))
        pieces[-1].view(data)[...] = fit.converted(host, dtype, what).reshape(leaf.shape)
    return Packed(variable, value, data, tuple(pieces))


def _refuse_unknown_keys(value: object, kind: t.Type) -> None:
    while isinstance(kind, t.Array):
        kind = kind.element
    if isinstance(value, list | tuple) and _holds_dicts(value):
        for item in value:
            _refuse_unknown_keys(item, kind)
    elif isinstance(value, Mapping):
        if not isinstance(kind, t.Struct):
            raise Misfit(f"a dict was given for {kind}, which has no fields.")
        for name, item in value.items():
            if not (field := kind.field(name)):
                names = [each.name for each in kind.fields]
                raise Misfit(f"{kind} has {no_such('field', name, names)}")
            _refuse_unknown_keys(item, field.type)


def _field(value: Any, path: Key) -> tuple[Key, NDArray[Any], int, bool] | None:
    """The key, cells and cell axes at `path`, and whether they have a type of their own.

    None for padding that was left out.
    """
    key: Key = ()
    cell_axes = None
    for name in path:
        fields = getattr(getattr(value, "dtype", None), "names", None) or ()
        if isinstance(value, Mapping) and name in value:
            key, value = (*key, name), value[name]
        elif _holds_dicts(value) and all(isinstance(v, Mapping) and name in v for v in value):
            key, value = (*key, name), [item[name] for item in value]
        elif name in fields:
            cell_axes = value.ndim if cell_axes is None else cell_axes
            value = np.asarray(value)[name]
        elif fit.is_padding(path):
            return None
        else:
            raise Misfit(f"the value has no field `{'.'.join(path)}`.")
    typed = isinstance(value, np.ndarray)
    host = np.asarray(value) if typed else _numbers(value, f"field `{'.'.join(path)}`")
    return key, host, host.ndim if cell_axes is None else cell_axes, typed


def _store(value: Any, piece: Piece, new: NDArray[Any], changed: NDArray[np.bool_]) -> bool:
    """Write the changed cells to the caller's object, if it is mutable."""
    owner = value
    for name in piece.key:
        owner = owner[name] if isinstance(owner, Mapping) else None
    if not isinstance(owner, np.ndarray | np.void | bytearray):
        return _store_items(value, piece.key, new.tolist(), changed.tolist())
    if piece.host.flags.writeable:
        np.copyto(piece.host, fit.converted(new, piece.host.dtype, "the result"), where=changed)
    return piece.host.flags.writeable


def _store_items(value: Any, key: Key, new: Any, changed: Any) -> bool:
    slots: list[tuple[Any, Any, Any]]
    if isinstance(value, Mapping):
        slots, key = [(key[0], new, changed)], key[1:]
    elif isinstance(changed, list):
        slots = list(zip(range(len(new)), new, changed, strict=True))
    else:
        return not changed
    for slot, item, differs in slots:
        if key or isinstance(differs, list):
            if not _store_items(value[slot], key, item, differs):
                return False
        elif differs and isinstance(value, MutableMapping | list | np.ndarray):
            value[slot] = item
        elif differs:
            return False
    return True
