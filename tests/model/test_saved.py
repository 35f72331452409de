import contextlib
import dataclasses
import json
import pickle
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest

import matrixlog as ml
from matrixlog.model.saved import VERSION, FormatError

DOCUMENT = "matrixlog-trace.json"


def differences(a, out):
    for i in range(len(a)):
        if a[i] > 1:
            out[i] = a[i] - a[i - 1]
    return out[::-1], a[-1]


@pytest.fixture
def trace():
    return ml.trace(differences, np.arange(2.0, 6.0), np.zeros(4))


@pytest.fixture
def path(trace, tmp_path):
    trace.save(tmp_path / "a.mlog")
    return tmp_path / "a.mlog"


def assert_same(got, expected):
    assert type(got) is type(expected)
    if dataclasses.is_dataclass(expected):
        assert_same(vars(got), vars(expected))
    elif isinstance(expected, dict):
        assert_same(list(got.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray | np.generic):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        assert got.tobytes() == expected.tobytes()
    else:
        assert got == expected or repr(got) == repr(expected) == "nan"


def edit_document(path, edit):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(entries[DOCUMENT])
    edit(document)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (entries | {DOCUMENT: json.dumps(document)}).items():
            archive.writestr(name, content)


def test_the_whole_recording_comes_back(trace, path):
    assert trace.recording.loops and trace.recording.notes
    loaded = ml.load(path)
    assert_same(loaded.recording, trace.recording)
    assert_same(loaded.result, trace.result)
    assert loaded.sources("out", (2,)) == {"a": {(1,), (2,)}}
    assert str(loaded) == str(trace)


def test_a_file_of_version_1_stays_readable():
    """The file holds the fixture `trace`. Never write it again: users have files like it."""
    loaded = ml.load(Path(__file__).with_name("version_1.mlog"))
    assert (loaded.result[0].tolist(), loaded.result[1]) == ([1, 1, 1, -3], 5)
    assert loaded.sources("out", (2,)) == {"a": {(1,), (2,)}}
    assert [note.kind for note in loaded.recording.notes][:1] == ["negative-index"]
    assert [loop.verdict for loop in ml.explain(loaded).loops] == ["parallel"]


def test_results_come_back(trace, path):
    result = [
        (None, True, 3, -(10**5000), -0.0, float("nan"), float("inf"), 1 + 2j, "größe"),
        {"array": 1, (1, 2): np.float32(0.1)},
        np.zeros(2, [("x", "f4"), ("n", "u1", 3)]),
        np.arange(6).reshape(2, 3).T,
        np.float64(2),
    ]
    ml.Trace(trace.recording, result).save(path)
    assert_same(ml.load(path).result, result)


def test_other_results_are_named_and_not_pickled(trace, path):
    result = [1, range(3), np.array([{}])]
    result.append(result)
    ml.Trace(trace.recording, result).save(path)
    expected = "[1, <range, not saved>, <ndarray, not saved>, <list, not saved>]"
    assert repr(ml.load(path).result) == expected


@pytest.mark.parametrize("content", [b"def f(): pass\n", pickle.dumps([1]), b"PK\x03\x04" * 20])
def test_a_foreign_file(path, content):
    path.write_bytes(content)
    with pytest.raises(FormatError, match="is not a saved trace"):
        ml.load(path)


def test_an_npz_is_foreign(tmp_path):
    np.savez(tmp_path / "a.npz", a=[1])
    with pytest.raises(FormatError, match="is not a saved trace"):
        ml.load(tmp_path / "a.npz")


def test_a_truncated_file(path):
    whole = path.read_bytes()
    for length in range(60, len(whole), 41):
        path.write_bytes(whole[:length])
        with pytest.raises(FormatError, match="cut short"):
            ml.load(path)


def test_a_flipped_bit_is_refused_or_harmless(trace, path):
    whole, rng = path.read_bytes(), random.Random(0)
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] ^= 1 << rng.randrange(8)
        path.write_bytes(damaged)
        with contextlib.suppress(FormatError):
            assert_same(ml.load(path).recording, trace.recording)


def test_a_newer_version(path):
    edit_document(path, lambda document: document.update(version=VERSION + 1, recording=None))
    with pytest.raises(FormatError, match=f"format version {VERSION + 1}.*upgrade"):
        ml.load(path)


@pytest.mark.parametrize(
    "edit",
    [
        lambda recording: recording.pop("left"),
        lambda recording: recording.update(left=999),
        lambda recording: recording.update(left=recording["value"]),
        lambda recording: recording.update(device="tpu"),
        lambda recording: recording["sites"][1].update(line="3"),
        lambda recording: recording["notes"][0].update(source=9),
        lambda recording: recording["loops"][0].update(counts=recording["final"]),
    ],
)
def test_a_document_that_breaks_the_schema(path, edit):
    edit_document(path, lambda document: edit(document["recording"]))
    with pytest.raises(FormatError, match="is damaged"):
        ml.load(path)


@pytest.mark.parametrize("column", ["site", "left", "right", "control", "address", "final"])
@pytest.mark.parametrize("wrong", [-2, 10**6])
def test_a_column_that_points_nowhere(trace, path, column, wrong):
    values = getattr(trace.recording, column).copy()
    values[-1] = wrong
    ml.Trace(dataclasses.replace(trace.recording, **{column: values})).save(path)
    with pytest.raises(FormatError, match="is damaged"):
        ml.load(path)


def test_a_cycle(trace, path):
    left = np.arange(len(trace.recording), dtype=np.int32)
    ml.Trace(dataclasses.replace(trace.recording, left=left)).save(path)
    with pytest.raises(FormatError, match="precedes its parent"):
        ml.load(path)
