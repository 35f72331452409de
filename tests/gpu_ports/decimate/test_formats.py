"""The packed formats, from files that the encoders here write, and from splat-transform's."""

import gzip
import io
import json
import struct
import sys
import zipfile

import numpy as np
import pytest
import zstandard
from PIL import Image

from gpu_ports.cli import main
from gpu_ports.common.errors import InputError
from gpu_ports.decimate import decimate, read_ply, read_splats, write_ply
from gpu_ports.edge_cost.reference import CENTRE, COLOUR, ROTATION, SCALE, random_splats

BASE = 0.28209479177387814


def columns(splats, names):
    return np.stack([splats[name] for name in names], axis=1).astype(float)


def opacities(splats):
    if "opacity_linear" in splats.dtype.names:
        return splats["opacity_linear"]
    return 1 / (1 + np.exp(-splats["opacity"].astype(float)))


def unit_rotations(splats):
    rotations = columns(splats, ROTATION)
    return rotations / np.linalg.norm(rotations, axis=1, keepdims=True)


def harmonics(splats):
    names = [name for name in COLOUR[3:] if name in splats.dtype.names]
    return columns(splats, names) if names else np.empty((len(splats), 0))


def smallest_three(rotations):
    largest = np.abs(rotations).argmax(axis=1)
    rotations = rotations * np.sign(rotations[np.arange(len(largest)), largest])[:, None]
    return rotations[np.arange(4) != largest[:, None]].reshape(-1, 3), largest


def byte(values):
    return np.clip(np.round(values), 0, 255).astype(np.uint8)


def words(fields, *widths):
    total = np.zeros(len(fields), np.uint32)
    for field, width in zip(np.round(fields).T, widths, strict=True):
        total = total << np.uint32(width) | field.astype(np.uint32)
    return total


def as_splat(splats):
    rgba = np.c_[columns(splats, COLOUR[:3]) * BASE + 0.5, opacities(splats)]
    floats = np.c_[columns(splats, CENTRE), np.exp(columns(splats, SCALE))].astype("<f4", "C")
    rotations = byte(np.floor(unit_rotations(splats) * 128 + 128))
    return np.c_[floats.view(np.uint8), byte(rgba * 255), rotations].tobytes()


def as_spz(splats, version, flags=0):
    count, rest = len(splats), harmonics(splats)
    fixed = np.round(columns(splats, CENTRE) * 4096).astype("<i4", "C")
    xyzw = np.roll(unit_rotations(splats), -1, axis=1)
    smaller, largest = smallest_three(xyzw)
    signed = np.round(np.abs(smaller) * 511 * 2**0.5) + 512 * (smaller < 0)
    packed = words(np.c_[largest, signed], 2, 10, 10, 10).astype("<u4")
    streams = [
        fixed.view(np.uint8).reshape(count, 3, 4)[..., :3],
        byte(opacities(splats) * 255),
        byte((columns(splats, COLOUR[:3]) * 0.15 + 0.5) * 255),
        byte((columns(splats, SCALE) + 10) * 16),
        byte((xyzw[:, :3] * np.sign(xyzw[:, 3:]) + 1) * 127.5) if version == 2 else packed,
        byte(rest.reshape(count, 3, rest.shape[1] // 3).swapaxes(1, 2) * 128 + 128),
    ]
    streams = [each.tobytes() for each in streams if each.size]
    degree = round((rest.shape[1] / 3 + 1) ** 0.5) - 1
    head = struct.pack("<4sIIBBB", b"NGSP", version, count, degree, 12, flags)
    if version < 4:
        return gzip.compress(head + b"\0" + b"".join(streams))
    extension, packed = b"12345678" * (flags >> 1), [zstandard.compress(x) for x in streams]
    table = [struct.pack("<QQ", len(a), len(b)) for a, b in zip(packed, streams, strict=True)]
    head += struct.pack("<BI12x", len(streams), 32 + len(extension))
    return b"".join([head, extension, *table, *packed])


def as_compressed_ply(splats):
    rgb = columns(splats, COLOUR[:3]) * BASE + 0.5
    values = np.c_[columns(splats, CENTRE + SCALE), rgb]
    starts = np.arange(0, len(splats), 256)
    low, high = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
    chunk = np.arange(len(splats)) // 256
    fractions = (values - low[chunk]) / (high - low)[chunk]
    smaller, largest = smallest_three(unit_rotations(splats))
    vertex = [
        words(fractions[:, :3] * [2047, 1023, 2047], 11, 10, 11),
        words(np.c_[largest, (smaller / 2**0.5 + 0.5) * 1023], 2, 10, 10, 10),
        words(fractions[:, 3:6] * [2047, 1023, 2047], 11, 10, 11),
        words(np.c_[fractions[:, 6:], opacities(splats)] * 255, 8, 8, 8, 8),
    ]
    rest, bounded = harmonics(splats), [*CENTRE, "scale_x", "scale_y", "scale_z", *"rgb"]
    lines = [
        *("ply", "format binary_little_endian 1.0", f"element chunk {len(starts)}"),
        *(f"property float {end}_{name}" for end in ("min", "max") for name in bounded),
        f"element vertex {len(splats)}",
        *(f"property uint packed_{x}" for x in ("position", "rotation", "scale", "color")),
        *[f"element sh {len(splats)}"] * bool(rest.size),
        *(f"property uchar f_rest_{at}" for at in range(rest.shape[1])),
        "end_header\n",
    ]
    body = np.c_[low, high].astype("<f4"), np.stack(vertex, 1), byte(np.floor(rest * 32 + 128))
    return "\n".join(lines).encode() + b"".join(each.tobytes() for each in body)


def sog_files(splats, version):
    files, meta = {}, {"version": version, "count": len(splats)} if version > 1 else {}

    def image(attribute, pixels, width=20):
        rgba = np.full((-(-len(pixels) // width) * width, 4), 255, np.uint8)
        rgba[: len(pixels), : pixels.shape[1]] = pixels
        name, data = f"{attribute}{len(files)}.webp", io.BytesIO()
        Image.fromarray(rgba.reshape(-1, width, 4)).save(data, "WEBP", lossless=True, exact=True)
        files[name] = data.getvalue()
        meta.setdefault(attribute, {}).setdefault("files", []).append(name)

    def coded(attribute, values):
        low, high = values.min(), values.max()
        book = {"codebook": np.linspace(low, high, 256).tolist()}
        meta[attribute] = book if version > 1 else {"mins": low, "maxs": high}
        return byte((values - low) / (high - low) * 255)

    centres = columns(splats, CENTRE)
    logs = np.sign(centres) * np.log1p(np.abs(centres))
    low, high = logs.min(axis=0), logs.max(axis=0)
    meta["means"] = {"mins": low.tolist(), "maxs": high.tolist(), "shape": [len(splats), 3]}
    for part in np.divmod(np.round((logs - low) / (high - low) * 65535), 256)[::-1]:
        image("means", part)
    image("scales", coded("scales", columns(splats, SCALE)))
    rotations = unit_rotations(splats)
    if version == 3:
        w, axis = np.split(rotations * np.sign(rotations[:, :1]), [1], axis=1)
        image("quats", byte(axis / np.sqrt(1 - w * w) * np.arccos(w) * 2 / np.pi * 127 + 128))
    else:
        smaller, largest = smallest_three(rotations)
        image("quats", np.c_[byte((smaller * 2**0.5 + 1) * 127.5), 252 + largest])
    if version == 1:
        image("sh0", coded("sh0", columns(splats, (*COLOUR[:3], "opacity"))))
    else:
        alpha = opacities(splats) * 255 if version == 2 else np.sqrt(opacities(splats)) * 204
        image("sh0", np.c_[coded("sh0", columns(splats, COLOUR[:3])), byte(alpha)])
    if (rest := harmonics(splats)).size:
        palette = coded("shN", rest[::-1].reshape(len(rest), 3, -1).swapaxes(1, 2))
        image("shN", palette.reshape(-1, 3), 64 * palette.shape[1])
        labels = np.arange(len(rest))[::-1]
        image("shN", np.c_[labels % 256, labels // 256, 0 * labels])
    return files | {"meta.json": json.dumps(meta).encode()}


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, contents in files.items():
            archive.writestr(name, contents)
    return data.getvalue()


ENCODERS = {
    "a.splat": as_splat,
    "a.compressed.ply": as_compressed_ply,
    **{f"v{n}.spz": lambda splats, n=n: as_spz(splats, n) for n in (2, 3, 4)},
    **{f"v{n}.sog": lambda splats, n=n: zipped(sog_files(splats, n)) for n in (1, 2, 3)},
}


def scene(degree, count=300):
    splats = random_splats(np.random.default_rng(degree), count, degree)
    splats["x"] -= 0.5
    splats["rot_0"] += np.sign(splats["rot_0"])  # SPZ 2 is coarse near half a turn.
    return splats


def assert_alike(ours, theirs, tolerance, centre_tolerance):
    assert set(ours.dtype.names) == set(theirs.dtype.names)
    names = [name for name in ours.dtype.names if name.startswith(("f_", "scale_"))]
    assert np.abs(columns(ours, names) - columns(theirs, names)).max() < tolerance
    assert np.abs(columns(ours, CENTRE) - columns(theirs, CENTRE)).max() < centre_tolerance
    assert np.abs(opacities(ours) - opacities(theirs)).max() < tolerance / 4
    a, b = unit_rotations(ours), unit_rotations(theirs)
    assert np.abs(a * np.sign((a * b).sum(axis=1))[:, None] - b).max() < tolerance


@pytest.fixture
def read(tmp_path):
    def read(name, data):
        (tmp_path / name).write_bytes(data)
        return read_splats(tmp_path / name)

    return read


@pytest.mark.parametrize(
    ("name", "degree"),
    [(name, n) for name in ENCODERS for n in (0, 1, 4) if not (n and name == "a.splat")],
)
def test_each_format_gives_back_its_splats(read, name, degree):
    splats = scene(degree)
    assert_alike(read(name, ENCODERS[name](splats)), splats, 0.033, 6e-4)


@pytest.mark.parametrize("suffix", ["compressed.ply", "spz", "sog"])
def test_real_files_decode_as_in_splat_transform(shared, suffix):
    theirs = shared(f"data/formats/playbot_1k_{suffix.partition('.')[0]}_decoded.ply")
    ours = read_splats(shared(f"data/formats/playbot_1k.{suffix}"))
    assert_alike(ours, read_ply(theirs), 2e-6, 1e-7)


@pytest.mark.parametrize("name", ENCODERS)
def test_a_cut_file_is_refused_and_a_damaged_one_never_crashes(read, name):
    rng, data = np.random.default_rng(0), ENCODERS[name](scene(1, 40))
    for end in rng.integers(len(data), size=30):
        with pytest.raises(InputError, match=name):
            read(name, data[: end - (end % 32 == 0)])
        damaged = bytearray(data)
        damaged[end] ^= 1 + rng.integers(255)
        try:
            assert len(read(name, damaged)) == 40
        except InputError as error:
            assert name in str(error)


def test_the_contents_decide_and_not_the_name(read, tmp_path):
    splats = scene(1)
    write_ply(tmp_path / "plain.ply", splats)
    plain, spz = (tmp_path / "plain.ply").read_bytes(), as_spz(splats, 3)
    for name, data in {"a.SPLAT": plain, "a.ply.gz": gzip.compress(plain)}.items():
        assert read(name, data).tobytes() == splats.tobytes()
    assert read("b.ply", spz).tobytes() == read("b.spz", spz).tobytes()


def test_a_sog_scene_may_be_a_folder_or_lie_in_one(read, tmp_path):
    files = sog_files(scene(1), 2)
    expected = read("a.sog", zipped(files)).tobytes()
    assert read("b.zip", zipped({f"b/{k}": v for k, v in files.items()})).tobytes() == expected
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    assert read_splats(tmp_path).tobytes() == expected
    assert read_splats(tmp_path / "meta.json").tobytes() == expected
    (tmp_path / "quats3.webp").unlink()
    with pytest.raises(InputError, match=r"cannot read .*quats3\.webp"):
        read_splats(tmp_path)


def sog_with(**changes):
    files = sog_files(scene(0, 20), 2)
    return zipped(files | {"meta.json": json.dumps(json.loads(files["meta.json"]) | changes)})


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.splat", lambda: b"<html><body>Not found</body></html>".ljust(320), "is no .splat file"),
        ("a.spz", lambda: b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ("a.spz", lambda: b"", "empty or damaged"),
        ("a.spz", lambda: struct.pack("<4sII4x", b"NGSP", 5, 1), "version 5"),
        ("a.spz", lambda: struct.pack("<4sII4x", b"NGSP", 3, 2**32 - 1), "truncated"),
        ("a.ksplat", lambda: bytes(64), "is a .ksplat file"),
        ("a.sog", lambda: zipped({"photo.jpg": b""}), "with 0 meta.json"),
        ("a.sog", lambda: sog_with(version=4), "SOG version 4"),
        ("a.sog", lambda: sog_with(count=21), "declares 21 splats"),
        ("a.sog", lambda: sog_with(quats={}), "lacks 'files'"),
        ("a.json", lambda: b'{"lodLevels": 3}', "streamed SOG"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_cause_is_named(read, name, data, message):
    with pytest.raises(InputError, match=message):
        read(name, data())


@pytest.mark.parametrize(("name", "codec"), [("v4.spz", "zstandard"), ("v2.sog", "PIL.Image")])
def test_a_missing_codec_names_its_extra(read, monkeypatch, name, codec):
    data = ENCODERS[name](scene(0))
    monkeypatch.setitem(sys.modules, codec, None)
    with pytest.raises(ImportError, match=r"matrixlog\[splats\]"):
        read(name, data)


def test_the_command_carries_the_way_that_a_scene_was_trained(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.spz").write_bytes(as_spz(scene(1), 4, flags=3))
    (tmp_path / "a.sog").write_bytes(sog_with(model="2dgs"))
    for name, mode in (("a.spz", b"mip"), ("a.sog", b"2dgs")):
        assert main(["decimate", name, "out.ply", "--keep", "50%", "--device", "cpu"]) == 0
        assert b"\ncomment SplatRenderMode: " + mode in (tmp_path / "out.ply").read_bytes()
        expected = decimate(read_splats(name), "50%", device="cpu")
        assert read_ply("out.ply").tobytes() == expected.tobytes()
    assert "scale_2" not in expected.dtype.names
    assert "and not: SPZ extensions" in capsys.readouterr().err
