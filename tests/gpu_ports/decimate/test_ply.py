import gzip
import os
import struct
import threading

import numpy as np
import pytest

from gpu_ports.common.errors import InputError
from gpu_ports.decimate import read_ply, write_ply

SPELLINGS = {
    **{"i1": ("char", "int8"), "u1": ("uchar", "uint8"), "i2": ("short", "int16")},
    **{"u2": ("ushort", "uint16"), "i4": ("int", "int32"), "u4": ("uint", "uint32")},
    **{"f4": ("float", "float32"), "f8": ("double", "float64")},
}
ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
TEXT = b"ply\nformat ascii 1.0\nelement vertex 2\nproperty float x\nproperty uchar n\nend_header\n"
BINARY = TEXT.replace(b"ascii", b"binary_little_endian")


@pytest.fixture
def read(tmp_path):
    def read(data):
        path = tmp_path / f"{len(os.listdir(tmp_path))}.ply"
        path.write_bytes(data)
        return read_ply(path)

    return read


def random_file(rng):
    """A table, and the bytes of one of the many ways to write it."""

    def pick(*options):
        return options[rng.integers(len(options))]

    codes = [pick(*SPELLINGS) for _ in range(rng.integers(1, 7))]
    table = np.zeros(pick(0, 1, 2, 9), [(f"c{n}", code) for n, code in enumerate(codes)])
    for name in table.dtype.names:
        if table.dtype[name].kind == "f":
            table[name] = rng.standard_normal(len(table)) * pick(1, 1e-30, 1e30, np.inf, np.nan)
        else:
            table[name] = np.frombuffer(rng.bytes(table[name].nbytes), table.dtype[name])
    kind, newline, gap = pick(*ORDERS), pick("\n", "\r\n", "\r"), pick(" ", "\t", "  ")
    order = ORDERS[kind]

    def encoded(rows, packed):
        if order:
            return packed
        end = pick("", " ", newline) + newline
        return "".join(gap.join(map(repr, row)) + end for row in rows).encode()

    columns = [f"property{gap}{pick(*SPELLINGS[code])} c{n}" for n, code in enumerate(codes)]
    vertex = table.astype(table.dtype.newbyteorder(order or "=")).tobytes()
    face = struct.pack(f"{order or '<'}H3iH", 3, 0, 1, 2, 0)
    elements = [
        ([f"element vertex {len(table)}", *columns], encoded(table.tolist(), vertex)),
        (["element face 2", "property list ushort int v"], encoded([(3, 0, 1, 2), (0,)], face)),
        (["element camera 1", "property uchar lens"], encoded([(10,)], b"\n")),
    ][: rng.integers(1, 4)]
    elements = [elements[n] for n in rng.permutation(len(elements))]
    lines = ["ply", f"format {kind} 1.0", *(line for head, _ in elements for line in head)]
    for remark in ("comment no end_header here", "comment café", "obj_info 1", "", "comment"):
        if pick(False, True):
            lines.insert(rng.integers(1, len(lines) + 1), remark)
    header = newline.join([*lines, "end_header", ""]).encode(pick("utf-8", "utf-8-sig", "latin-1"))
    return table, header + b"".join(body for _, body in elements), bool(order)


def test_every_way_to_write_a_table_reads_back(read, tmp_path):
    for seed in range(400):
        table, data, _ = random_file(np.random.default_rng(seed))
        rows = read(data)
        assert rows.dtype.newbyteorder("=") == table.dtype, seed
        assert repr(rows.tolist()) == repr(table.tolist()), seed
        write_ply(tmp_path / "again.ply", rows)
        again = read_ply(tmp_path / "again.ply")
        assert again.dtype == table.dtype and repr(again.tolist()) == repr(table.tolist()), seed


def test_a_damaged_file_is_read_or_refused_and_a_cut_one_refused(read):
    for seed in range(400):
        rng = np.random.default_rng(seed)
        table, data, binary = random_file(rng)
        if binary and len(table):
            with pytest.raises(InputError, match=r"is truncated|is not a PLY file"):
                read(data[: rng.integers(len(data))])
        damaged = bytearray(data)
        at = rng.integers(len(data))
        damaged[at : at + rng.integers(3)] = rng.bytes(rng.integers(3))
        try:
            assert read(damaged).dtype.names
        except InputError as error:
            assert ".ply" in str(error)


def test_binary_files_are_mapped_and_not_copied(tmp_path):
    path = tmp_path / "in.ply"
    path.write_bytes(BINARY + bytes(10))
    rows = read_ply(path)
    with path.open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        file.write(b"\7")
    assert rows["n"].tolist() == [0, 7] and not rows.flags.writeable


def test_text_of_many_blocks(read):
    rows = b"".join(b"%d 1\n" % n for n in range(10_000))
    assert read(TEXT.replace(b"vertex 2", b"vertex 10000") + rows)["x"].tolist() == [*range(10_000)]


@pytest.mark.parametrize("data", [TEXT + b"1 2\n3 4\n", BINARY + struct.pack("<fBfBx", 1, 2, 3, 4)])
def test_a_pipe(data, tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    threading.Thread(target=path.write_bytes, args=[data]).start()
    assert read_ply(path).tolist() == [(1, 2), (3, 4)]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "it is empty"),
        (b"solid cube\n", "does not begin with `ply`"),
        (gzip.compress(TEXT, mtime=0), r"is compressed \(gzip\)"),
        (TEXT.decode().encode("utf-16"), "UTF-16"),
        (BINARY.replace(b"float x", b"uint packed_position") + bytes(10), "lacks a binary `chunk`"),
        (TEXT + b"1 2\n3 4", "ends inside line 8, so its last number may be cut"),
        (TEXT[:40], "truncated: its header has no `end_header`"),
        (BINARY + bytes(9), "truncated: it holds 1 of the 2 vertex rows"),
        (BINARY.replace(b"x 2", b"x 999999999999999999"), "truncated: it holds 0 of the 999,"),
        (TEXT.replace(b"x 2", b"x 999999999999999999"), "truncated: it holds 0 of the 999,"),
        (TEXT + b"1 2\n", "truncated: it holds 1 of the 2"),
        (TEXT + b"1 2\n3", "truncated: it holds 1 of the 2"),
        (BINARY + b"1" * 15, "5 bytes more than its header declares"),
        (TEXT + b"1 2\n3 4\n\n5 6\n", "line 10: more rows than the header declares"),
        (TEXT + b"1 2 3\n3 4\n", "line 7: 3 values where a vertex has 2"),
        (TEXT + b"1 2\n3,5 4\n", "line 8: x is '3,5', which is no float32"),
        (TEXT + b"1 2\n3 256\n", "line 8: n is '256', which is no uint8"),
        (TEXT + b"1 2.5\n3 4\n", "line 7: n is '2.5'"),
        (TEXT.replace(b"uchar n", b"uchar x"), "line 5: this property is declared twice"),
        (TEXT.replace(b"uchar", b"quad"), "line 5: unknown type: 'property quad n'"),
        (TEXT.replace(b"uchar", b"list uchar int"), "no lists"),
        (TEXT.replace(b"vertex 2", b"vertex -2"), "line 3: this is no PLY header line"),
        (TEXT.replace(b"vertex", b"point"), "one `vertex` element, not 0"),
        (TEXT.replace(b"ascii", b"binary"), "line 2: there must be one format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faults_are_named(data, message, read):
    with pytest.raises(InputError, match=message):
        read(data)


@pytest.mark.parametrize("field", [("two words", "f4"), ("z", "c8"), ("v", "f4", 3)])
def test_a_column_that_ply_cannot_hold(field, tmp_path):
    with pytest.raises(InputError, match="PLY cannot hold the column"):
        write_ply(tmp_path / "out.ply", np.zeros(2, [field]))
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("style", ["%.4f", "%.3e", "%r"])
def test_text_cut_anywhere_in_its_last_number_is_refused(read, style):
    values = [0.5, -1.25, 123.0625, -0.0625]
    head = b"ply\nformat ascii 1.0\nelement vertex 4\nproperty float x\nend_header\n"
    whole = head + "\n".join(style % each for each in values).encode()
    for lost in range(1, len(style % values[-1])):
        with pytest.raises(InputError):
            read(whole[:-lost])
    # Fixed decimals show that nothing is missing, even with no line break at the end.
    assert read(whole + b"\n" * (style == "%r"))["x"][-1] == values[-1]
