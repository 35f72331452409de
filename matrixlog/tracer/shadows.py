"""Gives every cell of a NumPy array an address.

An address follows from the owning buffer and the offset in it, never from the array object, so
views, overlapping arguments and reinterpreted types all meet at the same addresses.
"""

import contextlib
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from matrixlog.model.recording import Ints, Mask
from matrixlog.tracer.tape import Tape, numeric

AnyArray = NDArray[Any]


@functools.cache
def leaves(dtype: np.dtype[Any]) -> tuple[tuple[int, np.dtype[Any]], ...]:
    """The offset and type of each scalar in one element, in the order of the fields."""
    if dtype.subdtype:
        base, shape = dtype.subdtype
        members = [(base, i * base.itemsize) for i in range(math.prod(shape))]
    elif dtype.names and dtype.fields:
        members = [dtype.fields[name][:2] for name in dtype.names]
    else:
        return ((0, dtype),)
    return tuple((start + at, leaf) for member, start in members for at, leaf in leaves(member))


@functools.cache
def _in_byte_order(dtype: np.dtype[Any]) -> list[tuple[int, np.dtype[Any]]]:
    return sorted(leaves(dtype), key=lambda leaf: leaf[0])


def _leaf_values(array: AnyArray, rank: int) -> Iterator[AnyArray]:
    if array.dtype.names:
        for name in array.dtype.names:
            yield from _leaf_values(array[name], rank)
    else:
        for index in np.ndindex(array.shape[rank:]):
            yield array[(..., *index)]


def part_values(array: AnyArray, parts: int) -> tuple[Any, Any]:
    """`numeric` for an array whose nodes have a last axis of `parts`."""
    array = np.asarray(array)
    if array.dtype.names and parts == len(leaves(array.dtype)):
        values, numbers = zip(*map(numeric, _leaf_values(array, array.ndim)), strict=True)
        return np.stack([np.broadcast_to(v, array.shape) for v in values], axis=-1), numbers
    return numeric(array[..., None])


def is_plain_array(value: Any) -> bool:
    """Whether this array behaves as `ndarray` does. Masked arrays and matrices do not."""
    return type(value) in (np.ndarray, np.memmap, np.recarray)


def owner_of(array: AnyArray) -> AnyArray:
    """The array whose allocation holds this one's cells."""
    owner: AnyArray = array
    link: Any = array.base
    while link is not None:
        if isinstance(link, np.ndarray):
            owner = link
        link = _base_of(link, array)
    return owner


def _base_of(link: Any, array: AnyArray) -> Any:
    if isinstance(link, np.nditer):
        with contextlib.suppress(ValueError):  # It has been closed.
            return next((x for x in link.operands if np.may_share_memory(x, array)), None)
    return link.obj if isinstance(link, memoryview) else getattr(link, "base", None)


class Buffer:
    """The addresses of one allocation, in the order of its bytes."""

    def __init__(self, tape: Tape, owner: AnyArray) -> None:
        if owner.flags.c_contiguous:  # A third of the cost of `byte_bounds`.
            self.low = owner.__array_interface__["data"][0]
            self.bounds = self.low, (high := self.low + owner.nbytes)
        else:
            self.low, high = self.bounds = byte_bounds(owner)
        self.itemsize = max(1, owner.itemsize)
        self.leaves = _in_byte_order(owner.dtype)
        count = -(-(high - self.low) // self.itemsize) * len(self.leaves)
        self.start = tape.allocate(count)
        self.addresses = np.arange(self.start, self.start + count, dtype=np.int32)
        self.complete = False
        """Whether every address holds a node. Only the cells that come into view get one."""
        self.labelled = False

    def locate(self, view: AnyArray) -> tuple[Ints, bool]:
        """The view's addresses, and whether its elements cover only a piece of each."""
        size = self.itemsize
        if not view.size:
            return np.zeros((*view.shape, len(leaves(view.dtype))), np.int32), False
        offset = view.__array_interface__["data"][0] - self.low
        if (
            len(self.leaves) == 1
            and view.itemsize == size
            and not view.dtype.names
            and not any(step % size for step in (offset, *view.strides))
        ):
            strides = (*(stride // size * 4 for stride in view.strides), 4)
            shape = (*view.shape, 1)
            return np.ndarray(shape, np.int32, self.addresses, offset // size * 4, strides), False

        # Records, or one type seen as another: find the leaves under each element's bytes.
        sizes = [leaf.itemsize for _, leaf in self.leaves]
        probes = [
            at + step
            for at, leaf in leaves(view.dtype)
            for step in range(0, leaf.itemsize, leaf.itemsize if self._has(leaf) else min(sizes))
        ]
        grids = np.ogrid[tuple(slice(n) for n in (*view.shape, 1))]
        first = offset + sum(g * stride for g, stride in zip(grids, view.strides, strict=False))
        element, byte = np.divmod(first + np.array(probes), size)
        leaf = np.searchsorted([at for at, _ in self.leaves], byte, side="right") - 1
        partial = not all(self._has(leaf) for _, leaf in leaves(view.dtype)) and any(
            leaf.itemsize < max(sizes) for _, leaf in leaves(view.dtype)
        )
        return self.addresses[element * len(self.leaves) + np.maximum(leaf, 0)], partial

    def _has(self, dtype: np.dtype[Any]) -> bool:
        return any(dtype == leaf for _, leaf in self.leaves)


@dataclass(slots=True)
class Picked:
    """How an array came from `a[mask]`.

    Where an element lands depends on the mask up to it. That no longer matters once the array is
    put back under the same mask, so the nodes without that dependence are kept too.
    """

    mask: Mask
    places: Ints
    bare: Ints
    nodes: Ints


@dataclass(slots=True)
class Shadow:
    """What is known of one array object. Holding the object keeps its `id` from being reused."""

    target: Any
    buffer: Buffer
    addresses: Ints
    """Of shape `(*shape, parts)`."""
    partial: bool = False
    seen: bool = False
    """Whether every cell holds a node."""
    extent: int = 0
    """The tag of the array's shape."""
    picked: Picked | None = None

    def field(self, name: str) -> Ints:
        """The addresses of one field of a record."""
        dtype = self.target.dtype
        if self.addresses.shape[-1] != len(leaves(dtype)):
            raise ValueError("the fields do not line up with the buffer's")
        position = dtype.names.index(name)
        first = sum(len(leaves(dtype[earlier])) for earlier in dtype.names[:position])
        member = dtype[name]
        addresses = self.addresses[..., first : first + len(leaves(member))]
        return addresses.reshape(*addresses.shape[:-1], *member.shape, len(leaves(member.base)))
