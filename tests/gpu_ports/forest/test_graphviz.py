import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor, export_graphviz

import matrixlog as ml
from gpu_ports.forest import Features, Forest, RoundingWarning, graphviz
from gpu_ports.forest.trees import rounded_down

strict = pytest.mark.filterwarnings("error::gpu_ports.forest.RoundingWarning")
NAMES = ["a <= b", 'the "red" one', "größe", "x[0]"]
STUMP = """digraph Tree {
node [shape=box] ;
0 [label="x[1] <= 0.5\\ngini = 0.4444444444444444\\nsamples = 3\\nvalue = [2, 1]"] ;
1 [label="gini = 0.0\\nsamples = 2\\nvalue = [2, 0]"] ;
0 -> 1 [labeldistance=2.5, labelangle=45, headlabel="True"] ;
7 [label="gini = 0.0\\nsamples = 1\\nvalue = [0, 1]"] ;
0 -> 7 [labeldistance=2.5, labelangle=-45, headlabel="False"] ;
}"""


@pytest.fixture(scope="module")
def fitted():
    rng = np.random.default_rng(0)
    table = (rng.normal(size=(700, 4)) * [1e-6, 1, 300, 1e20]).astype(np.float32)
    labels = rng.integers(0, 20, 200)  # Enough classes for `value` to wrap.
    model = RandomForestClassifier(3, max_depth=6, random_state=0)
    model.fit(table[:200], labels, sample_weight=rng.uniform(0.5, 2, 200))
    return model, np.where(rng.random(table.shape) < 0.1, np.nan, table)


@strict
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"label": "none", "node_ids": True, "class_names": True},
        {"label": "root", "impurity": False},
        {"filled": True, "rounded": True, "rotate": True, "leaves_parallel": True},
        {"special_characters": True, "node_ids": True, "class_names": True, "filled": True},
        {"feature_names": NAMES, "class_names": [f"[{n}] <= 1" for n in range(20)]},
        {"feature_names": NAMES, "special_characters": True},
        {"proportion": True},
    ],
    ids=lambda options: "+".join(options) or "plain",
)
def test_every_style_of_export_predicts_as_the_model(fitted, options):
    model, table = fitted
    texts = [export_graphviz(tree, precision=17, **options) for tree in model.estimators_]
    forest = Forest.from_graphviz(texts, feature_names=options.get("feature_names"))
    np.testing.assert_allclose(forest.predict_proba(table), model.predict_proba(table), atol=2e-7)


@strict
def test_files_folders_and_joined_texts(fitted, tmp_path):
    model, table = fitted
    paths = [tmp_path / f"{number}.dot" for number in range(3)]
    for tree, path in zip(model.estimators_, paths, strict=True):
        export_graphviz(tree, str(path), precision=17)
    names = np.array([f"class {n:02}" for n in range(20)])
    joined = "\r\n".join(path.read_text().replace("\n", "\r\n") for path in paths)
    for sources in (paths, tmp_path, str(tmp_path), joined):
        forest = Forest.from_graphviz(sources, classes=names)
        np.testing.assert_array_equal(forest.predict(table), names[model.predict(table)])


def test_the_default_precision_warns_and_does_change_answers():
    table = np.array([[0.1231], [0.1233]], np.float32)
    model = DecisionTreeClassifier().fit(table, [0, 1])
    with pytest.warns(RoundingWarning, match="3 decimals.*precision=17"):
        forest = Forest.from_graphviz(export_graphviz(model))
    assert list(forest.predict(table)) == [1, 1]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 1 << 30), st.integers(0, 17), st.integers(-5, 8))
def test_without_a_warning_the_thresholds_are_the_models(seed, precision, magnitude):
    rng = np.random.default_rng(seed)
    table = (rng.normal(size=(12, 2)) * 10.0**magnitude).astype(np.float32)
    model = DecisionTreeClassifier(random_state=0).fit(table, np.arange(12) % 3)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        [tree] = graphviz.read(export_graphviz(model, precision=precision), None, None, None).trees
    splits = ~tree.is_leaf
    assert caught or (tree.threshold == rounded_down(model.tree_.threshold))[splits].all()
    assert not caught or precision < 17


def test_an_infinite_threshold_parts_nans_from_the_rest():
    table = np.array([[1], [2], [3], [np.nan]], np.float32)
    model = DecisionTreeClassifier().fit(table, [0, 0, 0, 1])
    text = export_graphviz(model, precision=17)
    assert "<= inf" in text
    assert list(Forest.from_graphviz(text).predict(table)) == [0, 0, 0, 1]


def test_the_number_of_features_is_open_unless_given():
    assert list(Forest.from_graphviz(STUMP).predict([[9, 0, 9], [0, 1, 0]])) == [0, 1]
    assert Forest.from_graphviz(STUMP, Features("smoothing", 1)).channels == 2
    with pytest.raises(ValueError, match="node 0 reads feature 1, out of range for 1 features"):
        Forest.from_graphviz(STUMP, n_features=1)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("0 -> 7", "0 -> 0", "node 0 is its own descendant: a cycle"),
        ("0 -> 7", "0 -> 8", "node 0 has a missing child"),
        ("0 -> 7", "1 -> 7", "node 0 has a missing child"),
        ("0 -> 7", "0 -> 1", "node 1 has more than one parent"),
        ("0 -> 7", "5 -> 7", "node 5 has an edge but is not declared"),
        ("}", "0 -> 1 ;\n}", "node 0 has 3 children"),
        ("}", "7 -> 1 ;\n}", "node 7 has children but no"),
        ("7 [", "1 [", "line 6: node 1 is declared twice"),
        ("[0, 1]", "[0, 1, 0]", "node 7 has 3 classes"),
        ("[0, 1]", "[0, 0]", "node 7 needs class weights"),
        ("x[1]", "width", "feature 'width': pass the export's `feature_names`"),
        ("\n}", "", "cut short"),
        ("digraph Tree {", "hello", "line 1: expected `digraph"),
    ],
)
def test_malformed_files_are_refused_by_name(tmp_path, old, new, words):
    (tmp_path / "bad.dot").write_text(STUMP.replace(old, new))
    with pytest.raises(ml.MatrixlogError, match=rf"bad\.dot.*{words}"):
        Forest.from_graphviz(tmp_path / "bad.dot")


def test_unusable_exports_are_refused(fitted, tmp_path):
    table, two = [[0], [1]], [[0, 1], [1, 0]]
    for source, words in [
        (export_graphviz(fitted[0].estimators_[0], max_depth=1), "without `max_depth`"),
        (export_graphviz(DecisionTreeRegressor().fit(table, [0, 1])), "regression"),
        (export_graphviz(DecisionTreeClassifier().fit(table, two)), "several outputs"),
        (tmp_path / "absent.dot", "cannot read"),
        (tmp_path, "no .dot files"),
        ([], "no trees"),
    ]:
        with pytest.raises(ml.MatrixlogError, match=words):
            Forest.from_graphviz(source)


PIECES = [
    "",
    "0",
    "1",
    "7",
    "-1",
    "9" * 30,
    "1e999",
    "1e-999",
    "nan",
    "inf",
    "\n",
    "}",
    '"',
    "[",
    "\0",
]


@pytest.mark.filterwarnings("ignore::gpu_ports.forest.RoundingWarning")
@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(st.integers(0, len(STUMP)), st.integers(0, 3), st.sampled_from(PIECES)),
        min_size=1,
        max_size=3,
    )
)
def test_damaged_text_is_read_or_refused_clearly(edits):
    text = STUMP
    for at, length, new in edits:
        text = text[:at] + new + text[at + length :]
    try:
        [tree] = graphviz.read(text, None, None, None).trees
    except ml.MatrixlogError as error:
        assert "text 0" in str(error)
    else:
        assert sorted(tree.order) == list(range(len(tree.left)))
        assert (tree.weights.sum(axis=1) > 0).all()
