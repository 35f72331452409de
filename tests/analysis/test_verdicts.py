import inspect
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import matrixlog as ml
from matrixlog.analysis.loops.explain import explain_graph
from matrixlog.program import Proofs

HERE = Path(__file__).parent
BASIC = runpy.run_path(str(HERE / "loops_basic.py"))
VARIED = runpy.run_path(str(HERE / "loops_varied.py"))
HIDDEN = runpy.run_path(str(HERE / "loops_hidden.py"))
HELPERS = ("inputs", "dataclass")


def cases():
    for name, make in BASIC.items():
        if name.startswith("inputs_"):
            yield pytest.param(BASIC[name.removeprefix("inputs_")], make, id=name[7:])
    for loops in (VARIED, HIDDEN):
        for name, function in loops.items():
            if inspect.isfunction(function) and name[0] != "_" and name not in HELPERS:
                yield pytest.param(function, loops["inputs"], id=name)


def explained(function, make=VARIED["inputs"], seed=0):
    given = make(np.random.default_rng(seed))
    arguments = {name: given[name] for name in inspect.signature(function).parameters}
    # What the run alone shows; test_certainty.py has the proofs.
    return explain_graph(ml.trace(function, **arguments).graph, Proofs())


@pytest.mark.parametrize(("function", "make"), list(cases()))
def test_verdicts(function, make):
    lines = Path(function.__code__.co_filename).read_text().splitlines()
    own, first = inspect.getsourcelines(function)
    for seed in range(3):
        loops = {loop.line: loop for loop in explained(function, make, seed).loops}
        assert loops
        for number in {*loops, *range(first, first + len(own))}:
            if expected := re.search(r"# expect: (\S+)", lines[number - 1]):
                assert loops[number].verdict in expected[1].split("|"), (seed, loops[number])


def only_dependence(function, loop=0, make=VARIED["inputs"]):
    (dependence,) = explained(function, make).loops[loop].dependences
    return dependence


def source_line(access):
    return Path(access.path).read_text().splitlines()[access.line - 1].strip()


def test_a_dependence_names_cell_iterations_lines_and_distance():
    dependence = only_dependence(VARIED["two_statements"])
    assert (dependence.variable, dependence.cell, dependence.distance) == ("b", (1,), (1, 1))
    assert [(x.action, x.iteration, source_line(x)) for x in dependence.accesses] == [
        ("writes", "i=1", "b[i] = 2 * a[i]"),
        ("reads", "i=2", "out[i] = b[i - 1]"),
    ]
    assert "second" in dependence.advice


def test_an_overwritten_read_comes_before_its_write():
    dependence = only_dependence(BASIC["shift_left"], make=BASIC["inputs_shift_left"])
    assert (dependence.variable, dependence.cell) == ("a", (1,))
    assert [(x.action, x.iteration) for x in dependence.accesses] == [
        ("reads", "i=0"),
        ("writes", "i=1"),
    ]


def test_distances_cover_all_conflicts():
    assert only_dependence(VARIED["two_back"]).distance == (1, 2)


def test_each_variable_gets_its_own_verdict():
    (loop,) = explained(VARIED["best_run"]).loops
    assert [(d.variable, d.verdict) for d in loop.dependences] == [
        ("run", "sequential"),
        ("best", "reduction"),
    ]


def test_wavefronts_are_advised_where_distances_allow():
    dependence = only_dependence(BASIC["edit_distance"], make=BASIC["inputs_edit_distance"])
    assert "the same i + j" in dependence.advice
    assert "wavefront" not in only_dependence(VARIED["triangular_solve"]).advice


def test_a_growing_list_is_named():
    def keep(signed):
        kept = []
        for value in signed:
            if value > 0:
                kept += [value, value]
        return kept

    assert only_dependence(keep).variable == "len(kept)"
    assert only_dependence(VARIED["append_sometimes"]).variable == "len(result)"


def test_a_linear_recurrence_is_pointed_out():
    assert "linear" in only_dependence(VARIED["horner"]).advice


def test_an_unknown_verdict_names_the_call():
    dependence = only_dependence(VARIED["with_unknown_call"])
    assert dependence.variable == "Generator.random"


@pytest.mark.parametrize(
    ("name", "steered"),
    [("permute", True), ("skip_then_count", True), ("counted_while", False), ("smear", False)],
)
def test_for_this_input(name, steered):
    assert explained(VARIED[name]).loops[0].for_this_input is steered


def test_work_and_critical_path():
    def dot(a, b):
        total = 0.0
        for i in range(len(a)):
            total += a[i] * b[i]
        return total

    explanation = explained(dot)
    # 12 products, 12 sums and the result; the first product, the sums and the result.
    assert (explanation.work, explanation.critical_path) == (25, 14)
    assert explanation.critical_path_without_folds == 2
    assert explained(VARIED["counted_while"]).critical_path == 2


def test_a_matrix_product_counts_all_its_terms():
    assert explained(lambda m: m @ m).work == 6 * 6 * (6 + 5)


def test_a_loaded_trace_is_explained_alike(tmp_path):
    trace = ml.trace(
        BASIC["edit_distance"], **BASIC["inputs_edit_distance"](np.random.default_rng(0))
    )
    trace.save(tmp_path / "t.mlog")
    assert ml.explain(ml.load(tmp_path / "t.mlog")) == ml.explain(trace)
