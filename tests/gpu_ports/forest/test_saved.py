import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeClassifier

import matrixlog as ml
from gpu_ports.forest import Features, Forest, saved

VERSION_1 = Path(__file__).with_name("version_1.forest")
seeded = settings(max_examples=300, derandomize=True, deadline=None, database=None)


def rewritten(path, header=(), **members):
    with zipfile.ZipFile(VERSION_1) as old, zipfile.ZipFile(path, "w") as new:
        members["model.json"] = json.dumps(json.loads(old.read("model.json")) | dict(header))
        for name in old.namelist():
            if (data := members.get(name, old.read(name))) is not None:
                new.writestr(name, data)
    return path


def test_a_model_of_version_1_opens_and_answers_as_it_did():
    """Never write this file again: it stands for the models that users have."""
    forest = Forest.load(VERSION_1)
    assert forest.features == Features({"smoothing": [0.7], "hessian": [1.6]}, two_step=True)
    assert list(forest.classes) == ["bright", "dark", "edge"]
    image = np.tile(np.repeat(np.uint8([20, 220]), 8), (4, 1))
    assert "".join(name[0] for name in forest.predict(image=image)[2]) == "dddddeeeeeebbbbb"
    assert forest.predict([[np.nan] * 3]) == ["dark"]


def test_a_round_trip_keeps_answers_settings_and_bytes(trained, scene, tmp_path):
    trained.save(tmp_path / "a")
    forest = Forest.load(tmp_path / "a")
    forest.save(tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert forest.features == trained.features
    np.testing.assert_array_equal(
        forest.predict_proba(image=scene[0]), trained.predict_proba(image=scene[0])
    )


@pytest.mark.parametrize("dtype", ["U3", "O", "u1", "i8", "f4", "?"])
def test_classes_and_infinite_thresholds_survive(tmp_path, dtype):
    table = [[1], [2], [np.nan]]
    labels = np.array(["a", "a", "é\n"] if dtype in "U3O" else [0, 0, 1], dtype)
    Forest.from_sklearn(DecisionTreeClassifier().fit(table, labels)).save(tmp_path / "model")
    found = Forest.load(tmp_path / "model").predict(table)
    assert (found.dtype, list(found)) == (labels.dtype, list(labels))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"header": {"version": 3}}, "format version 3.*Upgrade"),
        ({"header": {"format": "other"}}, "not a saved forest"),
        ({"header": {"n_features": 1}}, "tree 0: node .* out of range"),
        ({"header": {"n_features": 4}}, "not the ones it was trained with"),
        ({"header": {"nodes": [10**12]}}, "the limit is"),
        ({"header": {"class_type": "<M8"}}, "`class_type`"),
        ({"header": {"class_type": "<U1"}}, "`class_type`"),
        ({"left": None}, "it has no `left`"),
        ({"weights": b""}, "`weights` is too short"),
        ({"feature": bytes(1 << 20)}, "`feature` is too long"),
    ],
)
def test_damaged_models_are_refused(tmp_path, changes, words):
    with pytest.raises(ml.MatrixlogError, match=rf"bad\.forest.*{words}"):
        Forest.load(rewritten(tmp_path / "bad.forest", **changes))


def test_a_cycle_is_found_on_load(tmp_path):
    with zipfile.ZipFile(VERSION_1) as archive:
        right = bytes(4) + archive.read("right")[4:]
    with pytest.raises(ml.MatrixlogError, match="tree 0: node 0 is its own descendant"):
        Forest.load(rewritten(tmp_path / "bad.forest", right=right))


def test_other_files_are_refused(tmp_path):
    (tmp_path / "pickled").write_bytes(pickle.dumps({"trees": []}))
    for name, words in [
        ("pickled", "not a saved forest"),
        ("absent", "cannot read"),
        (".", "read"),
    ]:
        with pytest.raises(ml.MatrixlogError, match=words):
            Forest.load(tmp_path / name)


def assert_usable_or_refused(path):
    try:
        model = saved.load(path)
    except ml.MatrixlogError as error:
        assert path.name in str(error)
    else:
        for tree in model.ensemble.trees:
            assert sorted(tree.order) == list(range(len(tree.left)))
            assert tree.columns <= model.ensemble.least_columns


@seeded
@given(st.data())
def test_any_changed_bytes_are_read_or_refused(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "changed.forest"
    with zipfile.ZipFile(VERSION_1) as archive:
        name = data.draw(st.sampled_from(["", *archive.namelist()[1:]]))
        content = io.BytesIO(archive.read(name) if name else VERSION_1.read_bytes())
    content.seek(data.draw(st.integers(0, len(content.getvalue()))))
    content.write(data.draw(st.binary(min_size=1, max_size=4)))
    if name:
        rewritten(path, **{name: content.getvalue()})
    else:
        path.write_bytes(content.getvalue())
    assert_usable_or_refused(path)


KEYS = ["version", "classes", "class_type", "n_features", "feature_names", "nodes", "pixel_type"]
WORDS = st.sampled_from(["kinds", "window", "two_step", "smoothing", "<i8", "|S2", "|O", "é"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=5,
)


@seeded
@given(st.sampled_from([*KEYS, "features", "kinds"]), VALUES)
def test_any_changed_header_is_read_or_refused(tmp_path_factory, key, value):
    if key == "kinds":
        key, value = "features", {"kinds": {"hessian": value}, "two_step": False, "window": 3.5}
    path = tmp_path_factory.getbasetemp() / "header.forest"
    assert_usable_or_refused(rewritten(path, {key: value}))
