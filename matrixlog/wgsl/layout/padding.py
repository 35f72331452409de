"""The bytes of a WGSL type that belong to none of its scalars."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from matrixlog.wgsl import types as t


@dataclass(frozen=True)
class Padding:
    """`size` unused bytes at `offset`, repeated as a strided array where arrays hold them."""

    after: str
    """The value that they follow, as a suffix of the variable's name: `[i].scale`."""
    before: t.Field | None
    """The member that follows them, if they lie between two."""
    offset: int
    size: int
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()


def paddings(kind: t.Type, path: str = "", room: int = 0) -> Iterator[Padding]:
    """The padding within a value, and from its end up to `room` bytes if it is in an array."""
    end = kind.size
    if isinstance(kind, t.Struct):
        for field, following in zip(kind.fields, [*kind.fields[1:], None], strict=True):
            for inner in paddings(field.type, f"{path}.{field.name}"):
                yield replace(inner, offset=field.offset + inner.offset)
            end = field.offset + field.type.size
            if following and following.offset > end:
                yield Padding(f"{path}.{field.name}", following, end, following.offset - end)
    elif isinstance(kind, t.Array | t.Matrix):
        for inner in paddings(kind.element, f"{path}[i]", kind.stride):
            shape, strides = (kind.count or 1, *inner.shape), (kind.stride, *inner.strides)
            yield replace(inner, shape=shape, strides=strides)
    if room > end:
        yield Padding(path, None, end, room - end)
