"""Niantic's `.spz`: a byte or a few for each attribute, in gzip (versions 2, 3) or Zstandard (4).

Coordinates are taken as they are stored. The format suggests axes other than PLY's, but writers
differ and few files say which they use.
"""

import io
import math
import struct
from typing import BinaryIO

import numpy as np

from gpu_ports.common.errors import InputError, require
from gpu_ports.decimate.formats.decoded import (
    ANTIALIASED_COMMENT,
    Array,
    Decoded,
    bit_fields,
    from_smallest_three,
    splat_table,
)

MAGIC = b"NGSP"
_HEADER = struct.Struct("<4sIIBBBB")
_ANTIALIASED, _HAS_EXTENSIONS = 1, 2  # Flags.
_COLOUR_SCALE = 0.15  # The format's own, which leaves room for colours outside 0 to 1.
_READ_BYTES = 1 << 24


def decode_spz(file: BinaryIO, name: str) -> Decoded:
    """`file` begins with MAGIC: any gzip around it is undone as it is read."""
    header = _HEADER.unpack(_take(file, _HEADER.size, name))
    _, version, count, degree, fractional_bits, flags, stream_count = header
    if not 2 <= version <= 4:
        raise InputError(f"{name} is SPZ version {version}, and this reads versions 2 to 4")
    if degree > 4 or fractional_bits > 24:
        raise InputError(
            f"{name} is damaged: it declares harmonics of degree {degree} and "
            f"{fractional_bits} fractional bits, where the most are 4 and 24"
        )
    coefficients = (degree + 1) ** 2 - 1
    widths = [9, 1, 3, 3, 3 if version == 2 else 4, 3 * coefficients]
    sizes = [count * width for width in widths]
    if version == 4:
        streams = _zstandard_streams(file, stream_count, sizes, name)
    else:
        streams = [_take(file, size, name) for size in sizes]
        while file.read(_READ_BYTES):  # gzip tests its checksum at the end.
            pass
    positions, alphas, colours, scales, rotations, harmonics = (
        np.frombuffer(stream, np.uint8).reshape(count, width)
        for stream, width in zip(streams, widths, strict=True)
    )
    rows = splat_table(
        _signed_24(positions.reshape(count, 3, 3)) / 2.0**fractional_bits,
        scales / np.float32(16) - 10,
        np.roll(_quaternions(rotations), 1, axis=1),
        alphas[:, 0] / 255,
        (colours / 255 - 0.5) / _COLOUR_SCALE,
        harmonics.reshape(count, coefficients, 3).swapaxes(1, 2) / np.float32(128) - 1,
    )
    return Decoded(
        rows,
        (ANTIALIASED_COMMENT,) if flags & _ANTIALIASED else (),
        ("SPZ extensions",) if flags & _HAS_EXTENSIONS else (),
    )


def _take(file: BinaryIO, size: int, name: str) -> bytearray:
    """`size` bytes, read in pieces so that a false count in a header allocates nothing."""
    data = bytearray()
    while len(data) < size:
        if not (piece := file.read(min(_READ_BYTES, size - len(data)))):
            raise InputError(f"{name} is truncated: it holds less than its header declares")
        data += piece
    return data


def _zstandard_streams(file: BinaryIO, count: int, sizes: list[int], name: str) -> list[bytearray]:
    """The attributes of version 4, which follow a table of their packed and unpacked sizes."""
    zstandard = require("zstandard", extra="splats")
    table_start = int.from_bytes(_take(file, 16, name)[:4], "little")
    _take(file, table_start - _HEADER.size - 16, name)  # Extensions.
    table = list(struct.iter_unpack("<QQ", _take(file, 16 * count, name)))
    if [size for _, size in table if size] != [size for size in sizes if size]:
        raise InputError(f"{name} is damaged: its streams do not have the sizes of its splats")
    streams = []
    for packed_size, size in table:
        packed = io.BytesIO(_take(file, packed_size, name))
        try:
            with zstandard.ZstdDecompressor().stream_reader(packed) as reader:
                streams.append(_take(reader, size, name))
        except zstandard.ZstdError as error:
            raise InputError(f"{name} is damaged: {error}") from None
    # An attribute of no bytes, such as the harmonics of degree 0, need have no stream.
    filled = (stream for stream in streams if stream)
    return [next(filled) if size else bytearray() for size in sizes]


def _signed_24(little_endian: Array) -> Array:
    """Integers from a last axis of three bytes."""
    low, middle, high = np.moveaxis(little_endian, -1, 0)
    return np.asarray(
        high.view(np.int8).astype(np.int32) << 16 | middle.astype(np.int32) << 8 | low
    )


def _quaternions(packed: Array) -> Array:
    """(x, y, z, w), from x, y and z in three bytes, or from the smallest three in a word."""
    if packed.shape[1] == 3:
        return from_smallest_three(packed / 127.5 - 1, np.full(len(packed), 3))
    words = packed.view("<u4")[:, 0]
    fields = bit_fields(words, 10, 10, 10)  # Each is a sign and nine bits of magnitude.
    smaller = np.where(fields >> 9, -1, 1) * (fields & 511) / (511 * math.sqrt(2))
    return from_smallest_three(smaller, words >> 30)
