"""WGSL's types and their layout in memory."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

DTYPES = {
    "f32": "<f4",
    "i32": "<i4",
    "u32": "<u4",
    "f16": "<f2",
    "f64": "<f8",
    "i64": "<i8",
    "u64": "<u8",
    "bool": "<u4",
}


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


@dataclass(frozen=True)
class Scalar:
    name: str
    atomic: bool = False
    float_bits: bool = dataclasses.field(default=False, compare=False)
    """Whether this is an atomic integer that the module uses only for the bits of an f32."""

    @property
    def size(self) -> int:
        return int(DTYPES[self.name][2])

    @property
    def align(self) -> int:
        return self.size

    def __str__(self) -> str:
        return f"atomic<{self.name}>" if self.atomic else self.name


@dataclass(frozen=True)
class Vector:
    element: Scalar
    count: int

    @property
    def stride(self) -> int:
        return self.element.size

    @property
    def size(self) -> int:
        return self.count * self.stride

    @property
    def align(self) -> int:
        return round_up(self.count, 2) * self.stride

    def __str__(self) -> str:
        return f"vec{self.count}<{self.element}>"


@dataclass(frozen=True)
class Matrix:
    element: Vector
    """A column."""
    count: int

    @property
    def stride(self) -> int:
        return self.element.align

    @property
    def size(self) -> int:
        return self.count * self.stride

    @property
    def align(self) -> int:
        return self.stride

    def __str__(self) -> str:
        return f"mat{self.count}x{self.element.count}<{self.element.element}>"


@dataclass(frozen=True)
class Array:
    element: "Type"
    count: int | None
    """None where the bound buffer decides. The size is then that of one element."""

    @cached_property
    def stride(self) -> int:
        return round_up(self.element.size, self.align)

    @property
    def size(self) -> int:
        return (self.count or 1) * self.stride

    @property
    def align(self) -> int:
        return self.element.align

    def __str__(self) -> str:
        return f"array<{self.element}{f', {self.count}' if self.count else ''}>"


@dataclass(frozen=True)
class Field:
    name: str
    type: "Type"
    offset: int


@dataclass(frozen=True, eq=False)
class Struct:
    name: str
    fields: tuple[Field, ...]
    align: int
    size: int

    def field(self, name: str) -> Field | None:
        return next((field for field in self.fields if field.name == name), None)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Pointer:
    space: str
    element: "Type"
    size = align = 4


@dataclass(frozen=True)
class Opaque:
    """Anything without a layout."""

    name: str
    size = align = 4

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Texture(Opaque):
    """Any texture. Only its `name` tells a depth, multisampled or external one."""

    dimension: str
    """`1d`, `2d`, `2d-array`, `3d`, `cube` or `cube-array`."""
    scalar: str
    """The type in which the shader sees a channel."""
    format: str = ""
    """Of a storage texture. That of a sampled one is up to the host."""
    access: str = "read"

    @property
    def writable(self) -> bool:
        return self.access != "read"

    @property
    def is_plain(self) -> bool:
        """Whether it has colors, with one sample for each texel."""
        return not any(word in self.name for word in ("depth", "multisampled", "external"))

    def __str__(self) -> str:
        if "depth" in self.name or "external" in self.name:
            return self.name
        return f"{self.name}<{f'{self.format}, {self.access}' if self.format else self.scalar}>"


@dataclass(frozen=True)
class Sampler(Opaque):
    """A `sampler` or a `sampler_comparison`."""


Indexable = Vector | Matrix | Array
Type = Scalar | Vector | Matrix | Array | Struct | Pointer | Opaque


@dataclass(frozen=True)
class Leaf:
    """All scalars of a type that one path of field names reaches, as a strided array."""

    path: tuple[str, ...]
    scalar: Scalar
    offset: int
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()


def leaves(kind: Type) -> Iterator[Leaf]:
    """The scalars of `kind`. An array without a count is taken to have one element."""
    if isinstance(kind, Scalar):
        yield Leaf((), kind, 0)
    elif isinstance(kind, Struct):
        for field in kind.fields:
            for leaf in leaves(field.type):
                yield replace(
                    leaf, path=(field.name, *leaf.path), offset=field.offset + leaf.offset
                )
    elif isinstance(kind, Indexable):
        for leaf in leaves(kind.element):
            shape, strides = (kind.count or 1, *leaf.shape), (kind.stride, *leaf.strides)
            yield replace(leaf, shape=shape, strides=strides)


def offsets(first: int, shape: Sequence[int], strides: Sequence[int]) -> NDArray[np.int64]:
    """The byte offset of each cell of a strided array."""
    result = np.full(shape, first, np.int64)
    for index, stride in zip(np.indices(shape, sparse=True), strides, strict=True):
        result += index * stride
    return result


def open_end(kind: Type) -> tuple[int, Array] | None:
    """The offset and type of the runtime-sized array that `kind` is or ends with."""
    offset = 0
    if isinstance(kind, Struct) and kind.fields:
        offset, kind = kind.fields[-1].offset, kind.fields[-1].type
    return (offset, kind) if isinstance(kind, Array) and kind.count is None else None


def with_count(kind: Type, count: int) -> Type:
    """`kind`, with `count` elements in its runtime-sized array."""
    end = open_end(kind)
    if end is None:
        return kind
    array = Array(end[1].element, count)
    if not isinstance(kind, Struct):
        return array
    fields = (*kind.fields[:-1], replace(kind.fields[-1], type=array))
    return replace(kind, fields=fields, size=max(kind.size, end[0] + array.size))


def fitted(kind: Type, nbytes: int) -> Type:
    """`kind` as a shader sees it in a buffer of `nbytes`."""
    end = open_end(kind)
    return with_count(kind, (nbytes - end[0]) // end[1].stride) if end else kind


def descend(kind: Type, offset: int) -> Iterator[tuple[int | str, Type]]:
    """Each index or field name, with its type, from `kind` down to the scalar at byte `offset`."""
    while True:
        if isinstance(kind, Struct):
            field = [field for field in kind.fields if field.offset <= offset][-1]
            kind, offset = field.type, offset - field.offset
            yield field.name, kind
        elif isinstance(kind, Indexable):
            index, offset = divmod(offset, kind.stride)
            kind = kind.element
            yield index, kind
        else:
            return
