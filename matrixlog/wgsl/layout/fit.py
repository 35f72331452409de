"""Whether host data fits a WGSL type: element types, strides and sizes."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matrixlog.model.findings import Finding
from matrixlog.model.gpu_errors import LayoutError
from matrixlog.wgsl import types as t
from matrixlog.wgsl.layout import casting
from matrixlog.wgsl.shader import Variable

DType = np.dtype[Any]
_NARROW = {"f8": "<f4", "i8": "<i4", "u8": "<u4", "c16": "<c8", "b1": "<u4"}


class Misfit(Exception):
    """Why a value does not fit, as the end of a sentence about its binding."""

    def error(self, variable: Variable) -> LayoutError:
        message = (
            f"`{variable.name}` is declared {variable.type} at line {variable.line}, but {self}"
        )
        return LayoutError(
            Finding(
                kind="layout",
                severity="error",
                array=variable.name,
                cell=(),
                lines=(variable.line,),
                count=1,
                message=message,
            )
        )


def is_padding(path: tuple[str, ...]) -> bool:
    """Whether a field's name says that it only fills space."""
    return any(name.lower().startswith(("_", "pad")) for name in path)


def narrowed(dtype: DType) -> DType:
    """The type that the device holds for `dtype` when no WGSL type says otherwise."""
    return dtype if dtype.names else np.dtype(_NARROW.get(dtype.str[1:], dtype.newbyteorder("<")))


def converted(host: NDArray[Any], dtype: DType, what: str = "the array") -> NDArray[Any]:
    """`host` as `dtype`. Raises Misfit, naming the first such cell, if a value does not fit."""
    if host.dtype == dtype:
        return host
    if host.dtype.kind not in ("biufc" if dtype.kind == "c" else "biuf") or dtype.names:
        raise Misfit(f"{what} holds {host.dtype}, which cannot become {dtype}.")
    if host.flags.c_contiguous and casting.is_direct(host.dtype, dtype):
        result = np.empty(host.size, dtype)
        if casting.cast_into(result, host.reshape(-1)):
            return result.reshape(host.shape)
    with np.errstate(all="ignore"):
        result = host.astype(dtype, order="C")
        lost = np.isinf(result) & np.isfinite(host) if dtype.kind in "fc" else result != host
    if lost.any():
        cell = [int(index) for index in np.unravel_index(lost.argmax(), lost.shape)]
        raise Misfit(
            f"{what} holds {host[tuple(cell)]}{f' at {cell}' if cell else ''}, "
            f"which does not fit in {dtype}."
        )
    return result


def stored_dtype(dtype: DType, scalar: t.Scalar) -> DType:
    """The type of `scalar`, or float32 where it holds the bits of floats and `dtype` has floats."""
    return np.dtype(t.DTYPES["f32" if scalar.float_bits and dtype.kind == "f" else scalar.name])


def element_dtype(dtype: DType, scalar: t.Scalar, what: str = "the array") -> DType:
    """What `dtype` becomes as `scalar`: the same kind of number, in the shader's width."""
    wanted = stored_dtype(dtype, scalar)
    if dtype.kind == "c" and scalar.name == "f32":
        return np.dtype("<c8")
    if dtype.kind == "c" and dtype.itemsize >= 16 and scalar.name == "f64":
        return np.dtype("<c16")
    if wanted.kind == "f":
        fits = dtype.kind == "f" and (dtype.itemsize == wanted.itemsize or dtype.itemsize >= 8)
    else:
        resized = dtype.kind in "biu" and dtype.itemsize != wanted.itemsize
        fits = resized or dtype.kind == wanted.kind
    if not fits:
        raise _other_element(dtype, scalar, what)
    return wanted


def _other_element(dtype: DType, scalar: t.Scalar, what: str) -> Misfit:
    own = next((name for name, code in t.DTYPES.items() if code == narrowed(dtype)), None)
    declare = f"Declare it with {own}, or convert" if own else "Convert"
    return Misfit(
        f"{what} holds {dtype}, and the shader would read its bits as {scalar.name}. "
        f"{declare} the array to {np.dtype(t.DTYPES[scalar.name])}."
    )


def plain_dtype(dtype: DType, kind: t.Type) -> DType:
    """The type in which a plain array of `dtype` goes to a binding of type `kind`."""
    every = list(t.leaves(kind))
    used = [leaf for leaf in every if not is_padding(leaf.path)] or every
    scalars = {
        "f32" if leaf.scalar.float_bits and dtype.kind == "f" else leaf.scalar.name: leaf.scalar
        for leaf in used
    }
    if len(scalars) > 1:
        if dtype == np.uint8:
            return dtype
        raise Misfit(
            f"its fields mix {' and '.join(scalars)}, and the array holds only {dtype}. "
            "Pass a structured array or a dict."
        )
    scalar = used[0].scalar
    if dtype.kind in "iuf" and dtype.itemsize < 4 and scalars.keys() <= {"u32", "i32"}:
        return dtype.newbyteorder("<")  # Packed, for unpack4x8unorm and its kin.
    return element_dtype(dtype, scalar)


def check_bytes(shape: tuple[int, ...], dtype: DType, kind: t.Type) -> None:
    """Raise Misfit unless the C-order bytes of such an array are a value of `kind`."""
    nbytes = math.prod(shape) * dtype.itemsize
    described = f"the {dtype} array of shape {shape} has {nbytes:,} bytes"
    if dtype.itemsize < 4 and dtype.kind != "f" and nbytes % 4:
        raise Misfit(
            f"{described}. Small integers are packed several to a word: pad the array to a "
            "multiple of 4 bytes, or give each cell a word with .astype(np.uint32)."
        )
    if nbytes % 4:
        raise Misfit(f"{described}, and a binding needs a multiple of 4.")
    if isinstance(kind, t.Array | t.Matrix):
        _check_stride(shape, dtype, kind)
    if end := t.open_end(kind):
        offset, array = end
        if nbytes < kind.size or (nbytes - offset) % array.stride:
            head = f"{offset} bytes and then " if offset else ""
            raise Misfit(f"{described}, which is not {head}whole elements of {array.stride} bytes.")
    elif not kind.size <= nbytes <= (kind.size if isinstance(kind, t.Array) else _padded(kind)):
        advice = " Pass a dict to have it padded." if isinstance(kind, t.Struct) else ""
        raise Misfit(f"{described} and the type has {kind.size:,}.{advice}")


def _padded(kind: t.Type) -> int:
    # Hosts pad uniform structs to 16 bytes out of habit.
    return t.round_up(kind.size, 16) if isinstance(kind, t.Struct) else kind.size


def _check_stride(shape: tuple[int, ...], dtype: DType, kind: t.Array | t.Matrix) -> None:
    axes = [length for length in shape[:-1] if length > 1] + [n for n in shape[-1:] if n > 1]
    if len(axes) < 2 and shape[:1] != (1,):
        return
    rows = [math.prod(axes[start:]) * dtype.itemsize for start in range(len(axes))]
    level: t.Type = kind
    while rows and isinstance(level, t.Array | t.Matrix):
        stride, element = level.stride, level.element
        filled = sum(math.prod(leaf.shape) * leaf.scalar.size for leaf in t.leaves(element))
        # A row may hold several elements, as when it is read four cells at a time.
        several = (
            not isinstance(element, t.Array)
            and filled == stride
            and any(row % stride == 0 for row in (rows if dtype.itemsize < 4 else rows[-1:]))
        )
        if stride not in rows and not several and not isinstance(element, t.Scalar):
            raise Misfit(
                f"each {element} takes {stride} bytes there, and the rows of the {dtype} array of "
                f"shape {shape} take {rows[-1]}. {_stride_advice(element, stride, axes, dtype)}"
            )
        level = element


def _stride_advice(element: t.Type, stride: int, axes: list[int], dtype: DType) -> str:
    if isinstance(element, t.Struct):
        return "Pass a structured array to have it padded."
    scalar = next(t.leaves(element)).scalar
    return (
        f"Give the rows {stride // dtype.itemsize} cells, or declare the elements as "
        f"array<{scalar}, {axes[-1]}>."
    )


def check_device_array(shape: tuple[int, ...], dtype: DType, kind: t.Type) -> None:
    """Raise Misfit unless an array that cannot be converted any more fits `kind` as it is."""
    if not dtype.names:
        if plain_dtype(dtype, kind) != dtype:
            raise _other_element(dtype, next(t.leaves(kind)).scalar, "the DeviceArray")
        check_bytes(shape, dtype, kind)
        return
    record = kind
    while isinstance(record, t.Array):
        record = record.element
    for leaf in t.leaves(record):
        field, offset = dtype, 0
        for name in leaf.path:
            fields: Any = field.base.fields or {}
            field, step, *_ = fields.get(name, (np.dtype("V1"), 0))
            offset += step
        wanted = stored_dtype(field.base, leaf.scalar)
        if (field.base, offset) != (wanted, leaf.offset) and not is_padding(leaf.path):
            raise Misfit(
                f"the DeviceArray's records have no {wanted} field `{'.'.join(leaf.path)}` at "
                f"byte {leaf.offset}. A DeviceArray is bound as it is, and never repacked."
            )
    if dtype.itemsize != record.size:
        raise Misfit(f"the DeviceArray's records take {dtype.itemsize} bytes, not {record.size}.")
    check_bytes((math.prod(shape),), dtype, kind)
