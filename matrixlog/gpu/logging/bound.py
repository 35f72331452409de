"""A binding of one dispatch, seen from the host: which of its cells lie where."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from matrixlog.gpu.array import DeviceArray
from matrixlog.model.recording import Cell
from matrixlog.wgsl import types as t
from matrixlog.wgsl.packing import Key, Piece, scalar_offsets
from matrixlog.wgsl.references import unit_of
from matrixlog.wgsl.shader import Variable


@dataclass(eq=False)
class Bound:
    variable: Variable
    nbytes: int
    value: object = None
    """The very object that the caller passed. None in a plain wgpu program."""
    pieces: tuple[Piece, ...] = ()
    base: int = 0
    """Its first address in the dispatch's recording."""
    digests: tuple[int, int] = (0, 0)
    """Of a host value's bytes, before and after the dispatch."""

    def __post_init__(self) -> None:
        if isinstance(array := self.value, DeviceArray):
            cells = np.broadcast_to(np.zeros((), array.dtype), array.shape)
            self.pieces = (Piece((), cells, array.ndim, array.dtype, 0, array.shape),)

    @property
    def writable(self) -> bool:
        return self.variable.writable

    @property
    def line(self) -> int:
        return self.variable.line

    @cached_property
    def type(self) -> t.Type:
        return t.fitted(self.variable.type, self.nbytes)

    @cached_property
    def unit(self) -> int:
        return unit_of(self.variable)

    @property
    def length(self) -> int:
        return self.nbytes // self.unit

    @cached_property
    def offsets(self) -> dict[Key, NDArray[np.int64]]:
        """For each dict key, or () without a dict, the bytes at which the cells' scalars lie."""
        return scalar_offsets(self.pieces)

    @cached_property
    def parts(self) -> dict[Key, NDArray[np.int32]]:
        """As `offsets`, but addresses: of shape `(*shape, parts)`."""
        return {
            key: (self.base + offsets // self.unit).astype(np.int32)
            for key, offsets in self.offsets.items()
        }

    @property
    def plain(self) -> Piece | None:
        """The one piece of an array that is bound as its bytes."""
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
