"""Relates the bytes of one binding to the cells of the host value that was bound there."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from matrixlog.analysis.accesses.texels import TextureShape
from matrixlog.gpu.array import DeviceArray
from matrixlog.model.recording import Cell
from matrixlog.wgsl import types as t
from matrixlog.wgsl.layout.packing import Key, Piece, scalar_offsets
from matrixlog.wgsl.layout.texels import TexelFormat
from matrixlog.wgsl.references import unit_of
from matrixlog.wgsl.shader import Variable


@dataclass(eq=False)
class Bound:
    """One binding of one dispatch: the WGSL variable, and the value that the caller gave it."""

    variable: Variable
    nbytes: int
    value: object = None
    """The very object that the caller passed. None in a plain wgpu program."""
    pieces: tuple[Piece, ...] = ()
    """Where the cells of `value` lie in the binding."""
    base: int = 0
    """Its first address in the dispatch's recording."""
    digests: tuple[int, int] = (0, 0)
    """Checksums of a host value before and after the dispatch, to see if the host changes it."""
    place: tuple[Hashable, int] | None = None
    """In a plain wgpu program, the memory that is bound, and the byte at which this begins."""

    def __post_init__(self) -> None:
        if isinstance(array := self.value, DeviceArray):
            cells = np.broadcast_to(np.zeros((), array.dtype), array.shape)
            self.pieces = (Piece((), cells, array.ndim, array.dtype, 0, array.shape),)

    @property
    def writable(self) -> bool:
        return self.variable.written

    @property
    def space(self) -> str:
        """The address space, by the name that its barrier has."""
        return self.variable.space

    @property
    def line(self) -> int:
        return self.variable.line

    @cached_property
    def type(self) -> t.Type:
        """The variable's type, with the length that a runtime-sized array has in this dispatch."""
        return t.fitted(self.variable.type, self.nbytes)

    @cached_property
    def unit(self) -> int:
        """How many bytes one step of an offset in the log stands for."""
        return unit_of(self.variable)

    @property
    def length(self) -> int:
        """The size of the binding in units, which is also its number of addresses."""
        return self.nbytes // self.unit

    @cached_property
    def offsets(self) -> dict[Key, NDArray[np.int64]]:
        """The byte offset of each scalar of each host cell, in arrays of shape `(*shape, parts)`.

        A dict has one array for each path of keys; any other value has one under the key `()`.
        """
        return scalar_offsets(self.pieces)

    @cached_property
    def parts(self) -> dict[Key, NDArray[np.int32]]:
        """As `offsets`, but with the scalars' addresses in the dispatch's recording."""
        return {
            key: (self.base + offsets // self.unit).astype(np.int32)
            for key, offsets in self.offsets.items()
        }

    @property
    def plain(self) -> Piece | None:
        """The host array if it was bound byte for byte, with no repacking; else None."""
        return self.pieces[0] if self.pieces and self.pieces[0].strides is None else None

    def cell(self, byte: int) -> Cell | None:
        """The host's cell at `byte`, which may lie beyond either end of a plain array."""
        if (plain := self.plain) and plain.shape:
            row, rest = divmod(byte // plain.dtype.itemsize, math.prod(plain.shape[1:]))
            inner = np.unravel_index(rest, plain.shape[1:]) if plain.shape[1:] else ()
            return (row, *map(int, inner))
        if () in self.offsets:
            for found in np.argwhere(self.offsets[()] == byte)[:1]:
                return tuple(found[:-1].tolist())
        return None


@dataclass(eq=False, kw_only=True)
class BoundTexture(Bound):
    """A texture, seen as memory with 4 bytes for each channel whatever its format."""

    shape: TextureShape
    format: TexelFormat | None = None
    """None in a plain wgpu program."""

    def __post_init__(self) -> None:
        self.nbytes = 4 * self.shape.channels * int(self.shape.starts[-1])

    @property
    def space(self) -> str:
        return "texture"

    @cached_property
    def offsets(self) -> dict[Key, NDArray[np.int64]]:
        stored = scalar_offsets(self.pieces).items()
        return {key: bytes_ // self.pieces[0].dtype.itemsize * 4 for key, bytes_ in stored}
