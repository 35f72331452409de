"""Gaps, errors and refusals: nothing is lost silently."""

import array
import importlib
import linecache
import runpy
import sys
import traceback

import numpy as np
import pytest

import matrixlog as ml


def notes(trace, kind):
    return [note for note in trace.recording.notes if note.kind == kind]


def test_an_unknown_call_is_all_to_all_and_named(traced):
    trace = traced(
        lambda a, b: np.polyfit(a, b, 1), np.arange(3.0), np.ones(3), gaps=["numpy.polyfit"]
    )
    every = {(0,), (1,), (2,)}
    assert trace.sources("return", (0,), kinds="data") == {"a": every, "b": every}


def test_an_unknown_call_that_changes_its_argument(traced):
    def f(a, items):
        generator = np.random.default_rng(0)
        generator.shuffle(a)
        generator.shuffle(items)

    trace = traced(f, np.arange(5.0), [1, 2, 3, 4, 5], gaps=["default_rng", "shuffle", "shuffle"])
    assert len(trace.sources("a", (0,))["a"]) == 5
    assert len(trace.sources("items", (0,))["items"]) == 5


def test_a_form_that_a_rule_does_not_cover_is_a_gap(traced):
    trace = traced(
        lambda a: np.pad(a, 1, mode="mean"), np.arange(3.0), gaps=["this form of numpy.pad"]
    )
    assert len(trace.sources("return", (0,))["a"]) == 3


def test_what_a_callback_reads_is_not_lost(traced):
    def f(a, b):
        return np.fromfunction(lambda i: i * b[1] + a, (2,))

    trace = traced(f, np.ones(2), np.arange(3.0), gaps=["fromfunction"])
    assert trace.sources("return", (0,)) == {"a": {(0,), (1,)}, "b": {(1,)}}


def test_masked_arrays_are_gaps(traced):
    trace = traced(
        lambda a: float(np.ma.masked_less(a, 1).mean()),
        np.arange(3.0),
        gaps=["masked_less", "mean"],
    )
    assert len(trace.sources("return", ())["a"]) == 3


def test_an_unknown_container_remembers_what_it_was_given(traced):
    def f(a):
        store = array.array("d", [0])
        store[0] = a[1]
        return store[0]

    trace = traced(f, np.ones(3), gaps=["array.array", "setitem on array", "getitem on array"])
    assert trace.sources("return", ()) == {"a": {(1,)}}


def test_writes_through_nditer_are_not_lost(traced):
    def f(a, out):
        for x, y in np.nditer([a, out], op_flags=[["readonly"], ["writeonly"]]):
            y[...] = 2 * x

    trace = traced(f, np.ones(3), np.zeros(3), gaps=["nditer", "nditer"])
    assert trace.sources("out", (1,), kinds="data") == {"a": {(1,)}}


def test_eval_is_a_gap(traced):
    trace = traced(lambda a: eval("a[0]"), np.ones(2), gaps=["eval"])
    assert trace.sources("return", ()) == {"a": {(0,), (1,)}}


def test_a_helper_without_source_is_a_gap(traced):
    helper = eval("lambda x: x[0]")
    trace = traced(lambda a: helper(a), np.ones(2), gaps=["source is not available"])
    assert trace.sources("return", ()) == {"a": {(0,), (1,)}}


@pytest.mark.parametrize("container", [np.array, list])
def test_a_negative_index_is_pointed_out(container, traced):
    def f(a, out):
        for i in range(3):
            out[i] = a[i - 1] + sum(a[-2:])

    trace = traced(f, container([1, 2, 3]), container([0, 0, 0]))
    (note,) = notes(trace, "negative-index")
    assert "`a[i - 1]`, index -1 wraps around to 2" in note.message
    assert (note.line, note.count) == (f.__code__.co_firstlineno + 2, 1)


def test_an_exception_keeps_the_users_traceback_and_the_trace_so_far():
    def helper(a, i):
        return a[i + 1]

    def f(a, out):
        for i in range(3):
            out[i] = helper(a, i)

    with pytest.raises(IndexError, match="index 3 is out of bounds") as caught:
        ml.trace(f, np.arange(3.0), np.zeros(3))
    frames = traceback.extract_tb(caught.value.__traceback__)
    assert [(frame.name, frame.line) for frame in frames[-2:]] == [
        ("f", "out[i] = helper(a, i)"),
        ("helper", "return a[i + 1]"),
    ]
    trace = caught.value.trace
    assert trace.graph.written("out").tolist() == [True, True, False]
    assert notes(trace, "raised")[0].line == helper.__code__.co_firstlineno + 1
    assert ml.explain(trace).loops[0].iterations == 3


@pytest.mark.parametrize(
    "function",
    [
        lambda a: a.missing,
        lambda a: a[0] + "x",
        lambda a: a[1.5],
        lambda a: a @ np.ones(5),
        lambda a: [x for x, y in [a]],
        lambda a: min([]),
        lambda a: {}[a[0]],
        lambda a: [].pop(),
        lambda a: sum(),
        lambda a: [*a[0]],
        lambda a: (lambda x: x)(1, 2),
        lambda a: undefined,  # noqa: F821
    ],
)
def test_errors_are_those_of_a_plain_call(function):
    with pytest.raises(Exception) as plain:
        function(np.ones(3))
    with pytest.raises(type(plain.value)):
        ml.trace(function, np.ones(3))


def test_a_function_of_a_timed_notebook_cell_names_the_magic():
    with pytest.raises(ml.MatrixlogError, match="cell that does not start with %%time"):
        ml.trace(eval(compile("lambda a: a", "<timed exec>", "eval")), np.ones(2))


def test_no_source():
    with pytest.raises(ml.MatrixlogError, match="source of <lambda> is not available"):
        ml.trace(eval("lambda a: a"), np.ones(2))


def test_a_file_edited_since_it_ran_is_never_traced_in_its_new_form(tmp_path):
    path = tmp_path / "edited.py"
    path.write_text("def f(a):\n    return a[0] - a[1]\n")
    function = runpy.run_path(str(path))["f"]
    path.write_text("def f(a):\n    return a[1] - a[0]\n")
    with pytest.raises(ml.MatrixlogError, match="has changed since f was defined"):
        ml.trace(function, np.ones(2))


def test_helpers_in_other_modules(tmp_path, monkeypatch, traced):
    (tmp_path / "ml_helper.py").write_bytes(b"\xef\xbb\xbfdef second(a):\r\n\treturn a[1]\r\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "ml_helper", raising=False)
    module = importlib.import_module("ml_helper")
    assert traced(lambda a: module.second(a), np.ones(3)).sources("return", ()) == {"a": {(1,)}}


def test_a_notebook_cell(monkeypatch, traced):
    """A notebook keeps its cells in `linecache`, and compiles one statement at a time."""
    cell = ["import math\n", "def f(a):\n", "    return math.sqrt(a[1])\n"]
    monkeypatch.setitem(linecache.cache, "<cell 1>", (0, None, cell, "<cell 1>"))
    scope = {}
    exec(cell[0], scope)
    exec(compile("\n" + "".join(cell[1:]), "<cell 1>", "exec"), scope)
    assert traced(scope["f"], np.ones(3)).sources("return", ()) == {"a": {(1,)}}


def test_lambdas_on_one_line_are_told_apart():
    first, second = (lambda a: a[0]), (lambda b: lambda a: a[b])
    assert ml.trace(first, [1, 2]).sources("return", ()) == {"a": {(0,)}}
    assert ml.trace(second(1), [1, 2]).sources("return", ()) == {"a": {(1,)}}


def test_a_function_with_assertions_under_pytest(traced):
    def f(a):
        assert a[0] > 0, "needs a positive start"
        return a[1]

    assert traced(f, [1, 2]).sources("return", ()) == {"a": {(1,)}}


def test_a_returned_closure_goes_on_working():
    def f(a):
        return lambda k: [a[0] * k, (a * k).sum(), np.std(a)]

    trace = ml.trace(f, np.ones(2))
    size = len(trace.recording)
    assert trace.result(3) == [3, 6, 0]
    assert len(trace.recording) == size


def swallows(a):
    while True:
        try:
            a[0] += 1
        except Exception:
            continue


def idles(a):
    for _ in range(10**15):
        pass


def spins(a):
    while True:
        pass


@pytest.mark.parametrize("function", [swallows, idles, spins, lambda a: np.ones(10**6) * a[0]])
def test_the_budget(function):
    with pytest.raises(ml.MatrixlogError, match=r"more than 20,000 accesses.*max_accesses="):
        ml.trace(function, np.ones(2), max_accesses=20_000)


def test_an_endless_range_is_refused_within_the_default_budget():
    with pytest.raises(ml.MatrixlogError, match="50,000,000"):
        ml.trace(idles, np.ones(2))


def test_the_budget_from_the_environment(monkeypatch):
    monkeypatch.setenv("MATRIXLOG_MAX_ACCESSES", "1e3")
    with pytest.raises(ml.MatrixlogError, match="1,000 accesses"):
        ml.trace(np.cumsum, np.ones(2000))
    monkeypatch.setenv("MATRIXLOG_MAX_ACCESSES", "lots")
    with pytest.raises(ml.MatrixlogError, match="must be a number"):
        ml.trace(np.cumsum, np.ones(2))


def test_the_functions_own_keyword_is_left_to_it():
    assert ml.trace(lambda max_accesses: max_accesses, max_accesses=1).result == 1


def test_what_cannot_be_traced():
    async def later(a): ...

    def lazily(a):
        yield a

    for function, message in (
        (later, "asynchronous"),
        (lazily, "generator"),
        (3, "Only a function"),
    ):
        with pytest.raises(ml.MatrixlogError, match=message):
            ml.trace(function, np.ones(2))


def test_nesting_past_what_python_can_compile(tmp_path):
    arms = "".join(f"    elif a[0] == {i}:\n        return {i}\n" for i in range(150))
    (tmp_path / "deep.py").write_text(f"def f(a):\n    if a[0] < 0:\n        return 0\n{arms}")
    with pytest.raises(ml.MatrixlogError, match="nested too deeply"):
        ml.trace(runpy.run_path(str(tmp_path / "deep.py"))["f"], [1])


def test_numba_gives_the_compiled_result(traced):
    numba = pytest.importorskip("numba")

    @numba.njit
    def square(x):
        return x * x

    @numba.njit
    def running(a, out):
        total = 0.0  # Numba keeps this in float64, and NumPy would not.
        for i in numba.prange(len(a)):
            total += a[i]
            total += square(a[i])
            out[i] = total
        return total, out * 2

    a = np.random.default_rng(0).random(50, np.float32)
    trace = traced(running, a, np.zeros(50))
    assert trace.result[0] != float(running.py_func(a, np.zeros(50))[0])
    assert trace.sources("return[1]", (1,)) == {"a": {(0,), (1,)}}
    assert ml.explain(trace).loops[0].verdict == "scan"
