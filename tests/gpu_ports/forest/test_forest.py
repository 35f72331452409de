import pickle

import numpy as np
import pytest
from sklearn import ensemble, tree

import matrixlog as ml
from gpu_ports.forest import Features, Forest, branches, walk
from gpu_ports.forest.saved import Model
from gpu_ports.forest.trees import Ensemble, Tree

FORMS = ["buffer", "code"]
MODELS = {
    "random forest": lambda: ensemble.RandomForestClassifier(7, random_state=0),
    "extra trees": lambda: ensemble.ExtraTreesClassifier(6, random_state=0),
    "one tree": lambda: tree.DecisionTreeClassifier(random_state=0),
    "one extra tree": lambda: tree.ExtraTreeClassifier(random_state=0),
}


def data(rng, rows=200, columns=5, classes=3, missing=0.0):
    table = rng.normal(size=(rows, columns)).astype(np.float32)
    table[rng.random(table.shape) < missing] = np.nan
    return table, rng.permutation(rows) % classes


def on_thresholds(rng, model, rows=1500):
    """Samples made of the thresholds and of the float32 on either side of them."""
    trees = [each.tree_ for each in getattr(model, "estimators_", [model])]
    columns = []
    for column in range(model.n_features_in_):
        own = np.concatenate([t.threshold[t.feature == column] for t in trees] + [[0]])
        own = own[np.isfinite(own)].astype(np.float32)
        near = [own, np.nextafter(own, np.float32(np.inf)), np.nextafter(own, np.float32(-np.inf))]
        columns.append(rng.choice(np.concatenate(near), rows))
    return np.stack(columns, axis=1)


def assert_same(model, table, form="buffer"):
    forest = Forest.from_sklearn(model, form=form)
    labels, expected = forest.predict(table), model.predict(table)
    assert labels.dtype == expected.dtype
    np.testing.assert_array_equal(labels, expected)
    np.testing.assert_allclose(forest.predict_proba(table), model.predict_proba(table), atol=2e-7)


def stump(weights, threshold=0.0, **changes):
    fields = {
        "left": [1, -1, -1],
        "right": [2, -1, -1],
        "feature": [0, 0, 0],
        "threshold": [threshold, 0, 0],
        "missing_left": [0, 0, 0],
        "weights": weights,
    }
    return Tree("tree 4", **fields | changes)


def forest_of(trees, form="buffer", columns=1):
    classes = np.arange(trees[0].weights.shape[1])
    return Forest(Model(Ensemble(trees, classes, columns), None, None), form)


@pytest.mark.parametrize("name", MODELS)
def test_values_on_and_beside_thresholds(rng, name):
    model = MODELS[name]().fit(*data(rng))
    assert_same(model, on_thresholds(rng, model))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("fitted_with", [0.0, 0.2])
def test_nans_of_either_sign(rng, form, fitted_with):
    model = MODELS["random forest"]().fit(*data(rng, rows=40, missing=fitted_with))
    table = on_thresholds(rng, model)
    nans = np.array([0x7FC00000, 0xFFC00000, 0x7FFFFFFF, 0xFFFFFFFF], np.uint32).view(np.float32)
    assert_same(model, np.where(rng.random(table.shape) < 0.3, rng.choice(nans), table), form)


@pytest.mark.parametrize("form", FORMS)
def test_zeros_subnormals_and_infinities_compare_as_on_the_cpu(form):
    edges = np.array([-np.inf, -3e38, -1e-45, -0.0, 0.0, 1e-45, 3e38, np.inf], np.float32)
    nans = np.array([0x7F800001, 0x7FFFFFFF, 0xFF800001, 0xFFFFFFFF], np.uint32).view(np.float32)
    values = np.concatenate([edges, nans])
    splits = [(threshold, side) for threshold in [*edges, -1e-50, 1e300] for side in (False, True)]
    one_class_each = np.eye(len(splits) + 1)
    trees = [
        stump(one_class_each[[number, -1]], threshold, missing_left=[side, 0, 0])
        for number, (threshold, side) in enumerate(splits)
    ]
    shares = forest_of(trees, form).predict_proba(ml.DeviceArray(values[:, None])).numpy()
    left = [[side if np.isnan(v) else float(v) <= float(t) for t, side in splits] for v in values]
    np.testing.assert_array_equal(shares[:, :-1] > 0, left)


def test_exact_ties_go_to_the_first_class(rng):
    model = ensemble.RandomForestClassifier(4, random_state=0).fit(*data(rng))
    table, _ = data(rng, 500)
    assert (np.diff(np.sort(model.predict_proba(table))[:, -2:]) == 0).sum() > 50
    assert_same(model, table)


@pytest.mark.parametrize("order", [[0, 1, 2], [1, 0, 2]])
def test_a_tie_of_fractions_survives_rounding(order):
    # 1/3 + 1/3 + 1/3 + 0 against 0 + 0 + 0 + 1, whichever way the thirds round.
    rows = np.array(
        [[1, 0, 1, 1, 0, 0], [1, 0, 0, 0, 1, 1], [1, 0, 1, 0, 0, 1], [0, 1, 0, 0, 0, 0]]
    )
    forest = forest_of([stump([row, row]) for row in rows[:, [*order, 3, 4, 5]]])
    assert forest.predict([[0.0]]) == [0]


def test_only_near_ties_differ_where_leaves_are_mixed(rng):
    model = ensemble.RandomForestClassifier(6, min_samples_leaf=3, bootstrap=False, random_state=0)
    model.fit(*data(rng))
    table, _ = data(rng, 20_000)
    shares, labels = model.predict_proba(table), Forest.from_sklearn(model).predict(table)
    behind = shares.max(axis=1) - shares[np.arange(len(table)), labels]
    assert behind.max() < 1e-8
    # Only float64's own rounding parts those, so the first of them is as right as any.
    assert np.all(labels <= shares.argmax(axis=1))
    assert np.mean(labels != shares.argmax(axis=1)) < 0.01


@pytest.mark.parametrize(
    "classes",
    [
        np.array(["cell", "background", "żółć"]),
        np.array(["b", "a", "c"], object),
        np.array([-5, 2**40, 7]),
        np.array([3, 200, 255], np.uint8),
        np.array([-300, 1, 2], np.int16),
        np.array([1.0, -2.0, 9.0]),
        np.array([True, False]),
        np.array([7]),
    ],
    ids=lambda classes: f"{classes.dtype}x{len(classes)}",
)
def test_classes_keep_their_type(rng, classes):
    table, labels = data(rng, rows=51, classes=len(classes))
    assert_same(MODELS["random forest"]().fit(table, classes[labels]), table)


@pytest.mark.parametrize(("columns", "classes"), [(1, 5), (33, 17), (700, 2)])
def test_many_features_and_classes(rng, columns, classes):
    model = MODELS["extra trees"]().fit(*data(rng, columns=columns, classes=classes))
    assert_same(model, on_thresholds(rng, model, 300))


def test_trees_in_several_dispatches(rng, monkeypatch):
    monkeypatch.setattr(walk, "_TURNS", 60)
    model = MODELS["random forest"]().fit(*data(rng))
    assert_same(model, on_thresholds(rng, model))


def test_a_tree_too_deep_for_code_runs_from_a_buffer():
    table = np.arange(300, dtype=np.float32)[:, None]
    model = tree.DecisionTreeClassifier().fit(table, np.arange(300) % 2)
    assert model.get_depth() > 200
    assert_same(model, table)
    with pytest.raises(ml.MatrixlogError, match=r'depth .* Use form="buffer"'):
        Forest.from_sklearn(model, form="code").predict(table)


@pytest.mark.parametrize("shape", [(0, 5), (3, 0, 5), (1, 5), (4, 7, 3, 5)])
@pytest.mark.parametrize("tile", [None, 8])
def test_tables_of_any_shape_in_pieces(rng, shape, tile):
    model = MODELS["random forest"]().fit(*data(rng))
    forest, table = Forest.from_sklearn(model), rng.normal(size=shape[::-1]).T
    expected = model.predict(table.reshape(-1, 5)) if table.size else np.zeros(0)
    for given in (table, ml.DeviceArray(table)):
        labels = forest.predict(given, tile=tile)
        assert type(labels) is type(given)
        np.testing.assert_array_equal(np.asarray(labels), expected.reshape(shape[:-1]))


def test_named_classes_on_the_device_need_indices(rng):
    table, labels = data(rng)
    model = MODELS["one tree"]().fit(table, np.array(["x", "y", "z"])[labels])
    forest, view = Forest.from_sklearn(model), ml.DeviceArray(table)[3:]
    with pytest.raises(TypeError, match="indices=True"):
        forest.predict(view)
    np.testing.assert_array_equal(forest.predict(view, indices=True).numpy(), labels[3:])


def test_a_used_forest_can_go_to_another_process(trained, scene):
    labels = trained.predict(image=scene[0])
    assert b"DeviceArray" not in pickle.dumps(trained)
    copy = pickle.loads(pickle.dumps(trained))
    np.testing.assert_array_equal(copy.predict(image=scene[0]), labels)


def test_an_image_gives_what_sklearn_makes_of_its_features(scene):
    image, _, labels = scene
    features = Features(scales=[1, 2])
    table = features(image)
    model = MODELS["random forest"]().fit(table[labels > 0], labels[labels > 0])
    forest, rows = Forest.from_sklearn(model, features), table.reshape(-1, table.shape[-1])
    np.testing.assert_array_equal(forest.predict(image=image).ravel(), model.predict(rows))
    shares = forest.predict_proba(image=image)
    np.testing.assert_allclose(shares.reshape(-1, 2), model.predict_proba(rows), atol=2e-7)


def test_features_stay_on_the_device(trained, scene, monkeypatch):
    sizes, download = [], ml.DeviceArray.numpy
    monkeypatch.setattr(
        ml.DeviceArray,
        "numpy",
        lambda self, out=None: sizes.append(self.nbytes) or download(self, out),
    )
    trained.predict(image=ml.DeviceArray(scene[0]))
    assert sizes == []
    labels = trained.predict(image=scene[0])
    assert sizes == [labels.nbytes]


def test_training_learns_the_scene_and_repeats(trained, scene):
    image, truth, labels = scene
    assert np.mean(trained.predict(image=image) == truth) > 0.93
    again = Forest.train(image, labels, trained.features, trees=10, classes=["grey", "red"])
    assert list(again.classes) == ["grey", "red"]
    np.testing.assert_array_equal(
        again.predict_proba(image=image), trained.predict_proba(image=image)
    )


def test_another_pixel_type_gets_a_warning(trained, scene):
    with pytest.warns(UserWarning, match="trained on uint8 pixels and the image has uint16"):
        trained.predict(image=scene[0].astype(np.uint16))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"right": [0, -1, -1]}, "node 0 is its own descendant: a cycle"),
        ({"left": [-1, 2, 1], "right": [-1, 0, 0]}, "node 1 is its own descendant: a cycle"),
        ({"right": [-1, -1, -1]}, "node 0 has a missing child"),
        ({"right": [3, -1, -1]}, "node 0 has a missing child"),
        ({"right": [2, 2, -1]}, "node 1 has a missing child"),
        ({"right": [1, -1, -1]}, "node 1 has more than one parent"),
        ({"left": [-1] * 3, "right": [-1] * 3}, "node 1 is not reached"),
        ({"feature": [-2, 0, 0]}, "node 0 has a negative feature"),
        ({"feature": [1, 0, 0]}, "node 0 reads feature 1, out of range"),
        ({"threshold": float("nan")}, "node 0 has a threshold that is NaN"),
        ({"weights": [[1, 0], [0, 0]]}, "node 2 needs class weights"),
    ],
)
def test_malformed_trees_are_refused_by_name(changes, words):
    with pytest.raises(ml.MatrixlogError, match=f"tree 4: {words}"):
        forest_of([stump(**{"weights": np.eye(2)} | changes)])


def test_models_that_predict_otherwise_are_refused(rng):
    table, labels = data(rng)
    for model, words in [
        (ensemble.AdaBoostClassifier(n_estimators=2).fit(table, labels), "not AdaBoostClassifier"),
        (tree.DecisionTreeRegressor().fit(table, labels), "not DecisionTreeRegressor"),
        (ensemble.RandomForestClassifier(), "not fitted"),
        (tree.DecisionTreeClassifier().fit(table, np.c_[labels, labels]), "2 outputs"),
    ]:
        with pytest.raises(ml.MatrixlogError, match=words):
            Forest.from_sklearn(model)
    with pytest.raises(ml.MatrixlogError, match="not the ones it was trained with"):
        Forest.from_sklearn(MODELS["one tree"]().fit(table, labels), Features())


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "either a table"),
        ({"features": np.zeros((4, 4, 3))}, r"\(samples, 12\).*`image=`"),
        ({"features": np.zeros(12)}, r"\(samples, 12\)"),
        ({"features": np.full((2, 12), "a")}, "must hold"),
        ({"features": np.eye(12)[::-1] * 1e39}, "feature 11 of sample 0 is infinite"),
        ({"image": np.zeros((4, 4), np.uint8)}, "3 channel"),
        ({"features": np.zeros((2, 12)), "tile": 0}, "`tile`"),
        ({"features": np.zeros((2, 12)), "out": np.zeros(3)}, "`out`"),
        ({"features": np.zeros((2, 12)), "out": np.zeros(2, bool)}, "able to hold uint8"),
    ],
)
def test_bad_calls_are_refused(trained, arguments, words):
    with pytest.raises(ml.MatrixlogError, match=words):
        trained.predict(**arguments)


@pytest.mark.parametrize("form", FORMS)
def test_further_classes_and_batches_pass_the_access_log(rng, monkeypatch, form):
    monkeypatch.setattr(walk, "_TURNS", 25)
    monkeypatch.setattr(branches, "_MODULE_NODES", 8)
    model = ensemble.ExtraTreesClassifier(3, max_depth=1, random_state=0)
    table, labels = data(rng, rows=70, classes=18)
    with ml.capture() as run:
        assert_same(model.fit(table, labels), table, form)
    assert len(run.dispatches) >= 6
    assert (run.findings, run.gaps) == ([], [])
