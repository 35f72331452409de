"""Reading and writing the vertices of PLY files as structured arrays."""

import io
import mmap
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from gpu_ports.common.errors import DTypeError
from gpu_ports.common.files import whole_file
from gpu_ports.decimate.formats import compressed_ply
from gpu_ports.decimate.formats.decoded import FLAT_COMMENT
from gpu_ports.decimate.ply_header import (
    MAX_HEADER_BYTES,
    Element,
    Header,
    PlyError,
    header_bytes,
)
from gpu_ports.edge_cost.reference import Splats

StrPath = str | os.PathLike[str]
_TEXT_ROWS = 4096  # Parsed at a time.
_TRAILER = re.compile(rb"[\s\0\x1a]*")


class PlyFile:
    """The vertices of a file. Binary ones are mapped, and are read only when they are used.

    With `stream`, the contents come from there, and `path` only names them.
    """

    def __init__(self, path: StrPath, stream: io.BufferedIOBase | None = None) -> None:
        self.name = os.fspath(path)
        self._data = _contents(self.name) if stream is None else _streamed(stream, self.name)
        self._header = header = Header(self._data[:MAX_HEADER_BYTES], self.name)
        self.comments = tuple(header.comments)
        self._vertex = self._find_vertex()
        tables = {"vertex": self._text_rows()} if header.ascii else self._binary_tables()
        self.rows: Splats = tables["vertex"]
        used: tuple[str, ...] = ("vertex",)
        if compressed_ply.is_compressed(self.rows.dtype.names or ()):
            flat = FLAT_COMMENT.lower() in map(str.lower, self.comments)
            self.rows = compressed_ply.decompress(tables, flat, self.name)
            used = compressed_ply.ELEMENTS
        self.other_elements = tuple(
            each.name for each in header.elements if each.name not in used and each.count
        )

    def release(self) -> None:
        """Gives back the memory of the pages read so far. They return when `rows` needs them."""
        if isinstance(self._data, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            self._data.madvise(mmap.MADV_DONTNEED)

    def _find_vertex(self) -> Element:
        found = [each for each in self._header.elements if each.name == "vertex"]
        if len(found) != 1:
            raise PlyError(f"{self.name} must have one `vertex` element, not {len(found)}")
        if found[0].has_lists or not found[0].properties:
            raise PlyError(f"the vertices of {self.name} must have properties, and no lists")
        return found[0]

    def _truncated(self, element: Element, rows: int) -> PlyError:
        return PlyError(
            f"{self.name} is truncated: it holds {rows:,} of the {element.count:,} "
            f"{element.name} rows that its header declares"
        )

    def _binary_tables(self) -> dict[str, Splats]:
        """By name, the rows of each element that has no lists."""
        offset, tables = self._header.size, {}
        for element in self._header.elements:
            start, offset = offset, self._end(element, offset)
            if element.properties and not element.has_lists:
                tables[element.name] = np.frombuffer(
                    self._data, element.dtype, element.count, start
                )
        # A transfer in text mode lengthens the data, and shifts every row after the first change.
        if not _TRAILER.fullmatch(self._data, offset):
            raise PlyError(
                f"{self.name} has {len(self._data) - offset:,} bytes more than its header "
                "declares: the header is wrong, or the file's line endings were converted"
            )
        return tables

    def _end(self, element: Element, offset: int) -> int:
        """Where the binary rows of `element` end, given where they begin."""
        data = self._data
        if not element.has_lists:
            size = element.dtype.itemsize
            if offset + element.count * size > len(data):
                raise self._truncated(element, (len(data) - offset) // size)
            return offset + element.count * size
        for row in range(element.count):
            for each in element.properties:
                length = 1
                if (kind := each.length_dtype) is not None:
                    start, offset = offset, offset + kind.itemsize
                    length = int.from_bytes(
                        data[start:offset], "big" if kind.str[0] == ">" else "little"
                    )
                offset += length * each.dtype.itemsize
            if offset > len(data):
                raise self._truncated(element, row)
        return offset

    def _text_lines(self) -> Iterator[tuple[int, bytes]]:
        """The lines of data that are not blank, with their numbers in the file."""
        stream = io.BytesIO(self._data) if isinstance(self._data, bytes) else self._data
        stream.seek(self._header.size)
        lines = (line for piece in iter(stream.readline, b"") for line in piece.splitlines())
        first = len(self._data[: self._header.size].splitlines()) + 1
        return (each for each in enumerate(lines, first) if not _TRAILER.fullmatch(each[1]))

    def _text_rows(self) -> Splats:
        lines, blocks = self._text_lines(), [np.empty(0, self._vertex.dtype)]
        latest: list[tuple[int, bytes]] = []
        for element in self._header.elements:
            for done in range(0, element.count, _TEXT_ROWS):
                wanted = min(_TEXT_ROWS, element.count - done)
                block = list(islice(lines, wanted))
                cut = element is self._vertex and self._is_cut(block)
                if len(block) - cut < wanted:
                    raise self._truncated(element, done + len(block) - cut)
                if element is self._vertex:
                    blocks.append(self._parsed(block))
                    latest = (latest + block)[-_TEXT_ROWS:]
        if surplus := next(lines, None):
            raise PlyError(f"{self.name}, line {surplus[0]}: more rows than the header declares")
        if latest and self._may_end_in_a_number(latest):
            raise PlyError(
                f"{self.name} ends inside line {latest[-1][0]}, so its last number may be cut "
                "short. If the file is whole, add a line break at its end"
            )
        return np.concatenate(blocks)

    def _may_end_in_a_number(self, rows: list[tuple[int, bytes]]) -> bool:
        """Whether the last of the vertices `rows` ends the file, and may have lost digits.

        It has not if it is written to the same fixed decimals as the last numbers of the others.
        """
        filled = [each for each in self._header.elements if each.count]
        if filled[-1] is not self._vertex or _TRAILER.fullmatch(self._data[-1:]):
            return False
        decimals = {re.sub(rb"[-+\d]", b"0", row.split()[-1].partition(b".")[2]) for _, row in rows}
        return len(rows) == 1 or len(decimals) > 1 or decimals == {b""}

    def _is_cut(self, block: list[tuple[int, bytes]]) -> bool:
        """Whether the file ends in the middle of the last line of `block`."""
        line = block[-1][1] if block else b""
        short = 0 < len(line.split()) < len(self._vertex.properties)
        return short and self._data[-len(line) :] == line

    def _parsed(self, block: list[tuple[int, bytes]]) -> Splats:
        try:
            return _parse([line for _, line in block], self._vertex.dtype)
        except ValueError:
            for number, line in block:
                if fault := self._fault(line.split()):
                    raise PlyError(f"{self.name}, line {number}: {fault}") from None
            raise PlyError(f"{self.name}: unreadable text from line {block[0][0]} on") from None

    def _fault(self, words: list[bytes]) -> str | None:
        properties = self._vertex.properties
        if len(words) != len(properties):
            return f"{len(words)} values where a vertex has {len(properties)}"
        for word, each in zip(words, properties, strict=True):
            try:
                _parse([word], each.dtype)
            except ValueError:
                return f"{each.name} is {word[:40].decode('latin-1')!a}, which is no {each.dtype}"
        return None


def _parse(lines: list[bytes], dtype: np.dtype[np.generic]) -> Splats:
    with warnings.catch_warnings():
        # NumPy before 2.3 only warns, and then cuts 1.5 down to an integer.
        warnings.simplefilter("error", DeprecationWarning)
        return np.loadtxt(lines, dtype, comments=None, ndmin=1, encoding="latin-1")


def _contents(path: str) -> mmap.mmap | bytes:
    try:
        with open(path, "rb") as file:
            try:
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            except (OSError, ValueError):  # A pipe, or an empty file.
                return _streamed(file, path)
    except OSError as error:
        raise PlyError(f"cannot read {path}: {error.strerror}") from None


def _streamed(stream: io.BufferedIOBase, name: str) -> bytes:
    start = stream.read(MAX_HEADER_BYTES)
    Header(start, name)  # An endless stream of something else is refused here.
    return start + stream.read()


def read_ply(path: StrPath) -> Splats:
    """The vertices of an ASCII or binary PLY file, with its columns and types.

    The array of a binary file is a read-only map of it, and a `.compressed.ply` is unpacked. Raises
    InputError, naming the cause, if the file is truncated or malformed.
    """
    return PlyFile(path).rows


def write_ply(path: StrPath, splats: Splats) -> None:
    """Writes a structured array as binary little-endian PLY, whole or not at all."""
    if getattr(splats, "ndim", 0) != 1 or not splats.dtype.names:
        raise DTypeError("splats must be a one-dimensional structured array of PLY columns")
    with whole_file(path) as draft:
        write_parts(draft, splats.dtype, len(splats), [splats])


def write_parts(
    path: Path,
    dtype: np.dtype[np.void],
    count: int,
    parts: Iterable[Splats],
    comments: tuple[str, ...] = (),
) -> None:
    """Writes `count` rows of `dtype` that arrive in `parts`."""
    header = header_bytes(dtype, count, comments)
    packed = np.dtype([(name, dtype[name].newbyteorder("<")) for name in dtype.names or ()])
    with path.open("wb") as file:
        file.write(header)
        for part in parts:
            file.write(np.ascontiguousarray(part, packed).view(np.uint8).data)
