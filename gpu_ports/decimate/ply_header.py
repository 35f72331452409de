"""The header of a PLY file."""

import re
from dataclasses import dataclass, field

import numpy as np

from gpu_ports.common.errors import InputError

MAX_HEADER_BYTES = 1 << 20
TYPES = {
    **{"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"},
    **{"float": "f4", "double": "f8", "int64": "i8", "uint64": "u8", "float16": "f2"},
    **{"int8": "i1", "uint8": "u1", "int16": "i2", "uint16": "u2", "int32": "i4", "uint32": "u4"},
    **{"float32": "f4", "float64": "f8"},
}
_FORMATS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_ARCHIVES = {b"\x1f\x8b": "gzip", b"PK\x03\x04": "zip", b"\x28\xb5\x2f\xfd": "zstd"}
_START = re.compile(rb"(?:\xef\xbb\xbf)?ply[ \t]*(\r\n|\n|\r)", re.IGNORECASE)


class PlyError(InputError):
    """A file is not a PLY file of splats, or is damaged."""


@dataclass(frozen=True)
class Property:
    name: str
    dtype: np.dtype[np.generic]
    length_dtype: np.dtype[np.generic] | None
    """For a list, the type of the count before each."""


@dataclass(frozen=True)
class Element:
    name: str
    count: int
    properties: list[Property] = field(default_factory=list)

    @property
    def has_lists(self) -> bool:
        return any(each.length_dtype is not None for each in self.properties)

    @property
    def dtype(self) -> np.dtype[np.void]:
        """Of a row without lists."""
        return np.dtype([(each.name, each.dtype) for each in self.properties])


class Header:
    """Parsed from the first bytes of a file. Raises PlyError, whose message begins with `name`."""

    def __init__(self, start: bytes, name: str) -> None:
        self.elements: list[Element] = []
        self.comments: list[str] = []
        """Whole `comment` and `obj_info` lines."""
        self._order = ""
        lines, self.size = _lines(start, name)
        for number, line in enumerate(lines[1:], 2):
            try:
                self._take(line.decode(errors="surrogateescape").strip())
            except PlyError as error:
                shown = ascii(line[:80].decode(errors="replace"))
                raise PlyError(f"{name}, line {number}: {error}: {shown}") from None
        if not self._order:
            raise PlyError(f"{name} has no `format` line")
        self.ascii = self._order == "="

    def _take(self, line: str) -> None:
        match line.split():
            case []:
                pass
            case ["comment" | "obj_info", *_]:
                self.comments.append(line)
            case ["format", kind, _] if kind in _FORMATS and not self._order:
                self._order = _FORMATS[kind]
            case ["format", *_]:
                raise PlyError(f"there must be one format, one of {', '.join(_FORMATS)}")
            case ["element", name, count] if re.fullmatch("[0-9]{1,18}", count):
                self.elements.append(Element(name, int(count)))
            case ["property", "list", length, kind, name]:
                self._add(name, kind, length)
            case ["property", kind, name]:
                self._add(name, kind, None)
            case _:
                raise PlyError("this is no PLY header line")

    def _add(self, name: str, kind: str, length: str | None) -> None:
        if not (self._order and self.elements):
            raise PlyError("a property must follow the format and an element")
        if kind not in TYPES or (length and TYPES.get(length, "f").startswith("f")):
            raise PlyError("unknown type")
        properties = self.elements[-1].properties
        if len(properties) >= 4096:
            raise PlyError("an element can have at most 4,096 properties")
        if any(each.name == name for each in properties):
            raise PlyError("this property is declared twice")
        length_dtype = np.dtype(self._order + TYPES[length]) if length else None
        properties.append(Property(name, np.dtype(self._order + TYPES[kind]), length_dtype))


def _lines(start: bytes, name: str) -> tuple[list[bytes], int]:
    """The lines before `end_header`, and the offset of the data."""
    first = _START.match(start)
    if not first:
        for magic, archive in _ARCHIVES.items():
            if start.startswith(magic):
                raise PlyError(f"{name} is compressed ({archive}), and is no plain PLY file")
        if start.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise PlyError(f"{name} is UTF-16 text; save it as ASCII or UTF-8")
        cause = "it does not begin with `ply`" if start else "it is empty"
        raise PlyError(f"{name} is not a PLY file: {cause}")
    # Binary data can begin with a line feed, which a header with bare returns must not take.
    newline = rb"\r" if first[1] == b"\r" else rb"\r?\n"
    end = re.search(rb"[\r\n][ \t]*end_header[ \t]*(?:%s|\Z)" % newline, start)
    if not end:
        if len(start) < MAX_HEADER_BYTES:
            raise PlyError(f"{name} is truncated: its header has no `end_header`")
        raise PlyError(f"{name} has no `end_header` in its first {MAX_HEADER_BYTES:,} bytes")
    return start[: end.start()].splitlines(), end.end()


def header_bytes(dtype: np.dtype[np.void], count: int, comments: tuple[str, ...] = ()) -> bytes:
    """The header of a binary little-endian file of `count` vertices."""
    spelling = {code: name for name, code in reversed(TYPES.items())}
    lines = ["ply", "format binary_little_endian 1.0", *comments, f"element vertex {count}"]
    for name in dtype.names or ():
        if dtype[name].str[1:] not in spelling or name.split() != [name]:
            raise PlyError(f"PLY cannot hold the column {name!r} of type {dtype[name]}")
        lines.append(f"property {spelling[dtype[name].str[1:]]} {name}")
    return "\n".join([*lines, "end_header", ""]).encode(errors="surrogateescape")
