"""Verdicts and formulas for whole-array statements, and the plan of dispatches."""

import runpy
import textwrap

import numpy as np
import pytest

import matrixlog as ml
from matrixlog.analysis.loops.explain import explain_graph
from matrixlog.program import Proofs

HELPERS = """
def _neighbours(z):
    return np.roll(z, 1) + np.roll(z, -1)

def _two_steps(z):
    t = z * 2
    return t + np.roll(t, 1)
"""


@pytest.fixture
def explained(tmp_path):
    """Explains a function with this body, whose first line is line 3."""

    def run(body):
        rng = np.random.default_rng(0)
        arrays = {name: rng.random(12) for name in ("a", "b", "out")}
        arrays |= {"m": rng.random((6, 8)), "keys": rng.integers(0, 4, 12), "bins": np.zeros(4)}
        path = tmp_path / "case.py"
        lines = textwrap.indent(body.replace("; ", "\n"), "    ")
        path.write_text(f"import numpy as np\ndef f({', '.join(arrays)}):\n{lines}\n{HELPERS}")
        return explain_graph(ml.trace(runpy.run_path(str(path))["f"], **arrays).graph, Proofs())

    return run


@pytest.mark.parametrize(
    ("code", "verdict", "formula"),
    [
        ("c = a * b + 1", "parallel", "c[i] <- a[i], b[i]"),
        ("a = np.roll(a, 2)", "parallel", "new a[i] <- a[wrap(i-2)]"),
        ("a += b", "parallel", "a[i] <- a[i], b[i]"),
        ("out[:] = 0", "parallel", "out[i] <- no array"),
        ("m[0] = 0", "parallel", "m[y, x] <- no array for y = 0"),
        ("[].append(a + b)", "parallel", "item[i] <- a[i], b[i]"),
        ("c = {}; c['u'] = a * 2", "parallel", "c['u'][i] <- a[i]"),
        ("out[3] = a.sum()", "reduction", "out[i] <- a[0 .. 11] for i = 3"),
        ("match a.sum():\n  case 0: pass", "reduction", "the value <- a[0 .. 11]"),
        ("c = a[keys]", "parallel", "c[i] <- a[keys[i]]"),
        ("c = a[keys + 1]", "parallel", "c[i] <- a[(keys + 1)[i]]"),
        ("c = m[:, [2, 0, 1]]", "parallel", "c[y, x] <- m[y, [2, 0, 1][x]]"),
        ("a[a > 0.5] = 0", "parallel", "a[i] <- a[i]"),
        ("a[b > 0.5] *= 2", "parallel", "a[i] <- a[i]"),
        ("c = _neighbours(a)", "parallel", "c[i] <- a[wrap(i-1)], a[wrap(i+1)]"),
        ("return m.T * 2", "parallel", "return[y, x] <- m[x, y]"),
        ("a[1:] = a[:-1]", "double-buffer", "a[i] <- a[i-1] for i = 1 .. 11"),
        ("a[:] = np.roll(a, 1)", "double-buffer", "a[i] <- a[wrap(i-1)]"),
        ("a[::2] = a[1::2]", "parallel", "a[i] <- a[i+1]"),
        ("c = m.sum(axis=0)", "reduction", "c[i] <- m[0 .. 5, i]"),
        ("c = a @ b", "reduction", "c <- a[0 .. 11], b[0 .. 11]"),
        ("c = sum(a)", "reduction", "c <- a[0 .. 11]"),
        ("c = a[a > 0.5].sum()", "reduction", "c <- a[0 .. 11]"),
        ("if a.max() > 2: pass", "reduction", "the test <- a[0 .. 11]"),
        ("c = np.bincount(keys, weights=a)", "scatter", "c[keys[i]] <- a[i]"),
        ("np.add.at(bins, keys, 1)", "scatter", "bins[keys[i]] <- 1"),
        ("bins[keys] = a", "scatter", "bins[keys[i]] <- a[i]"),
        ("bins[keys] += 1", "scatter", "bins[keys[i]] <- bins[keys[i]], 1"),
        ("c = np.sort(a)", "scatter", "c[rank] <- a[i]"),
        ("c = np.cumsum(a)", "scan", "c[i] <- a[0 .. i]"),
        ("c = a[b > 0.5]", "scan", "c[rank] <- a[i] where (b > 0.5)[i]"),
        ("c = np.linalg.inv(m[:, :6])", "sequential", "c[y, x] <- m[0 .. 5, 0 .. 5]"),
        ("c = np.unwrap(a)", "unknown", "c[i] <- a[0 .. 11]"),
    ],
)
def test_a_statement_has_a_verdict_and_a_formula(code, verdict, formula, explained):
    statement = explained(code).statements[0]
    assert (statement.line, statement.verdict) == (3 + code.count(";"), verdict)
    assert statement.formula.replace("keys[i], a[keys", "a[keys").startswith(formula)
    assert statement.to_json()["formula"] == statement.formula


@pytest.mark.parametrize(
    "code", ["c = np.zeros(5)", "c = a[1:]", "c = m.reshape(-1)", "c = np.sqrt(a[0]) + len(a)"]
)
def test_allocations_views_and_numbers_are_no_array_statements(code, explained):
    assert not explained(code).statements


def test_a_formula_that_changes_says_which_iteration_it_is_for(explained):
    (statement,) = explained("for k in range(3):\n  a[:] = np.roll(a, k)").statements
    assert (statement.verdict, statement.at) == ("double-buffer", "k=1")
    assert not explained("for k in range(3):\n  a += b").statements[0].at


def outline(steps):
    return [
        (step.lines[0][1], outline(step.steps))
        if step.steps
        else [line for _, line in step.lines] * (step.kind == "dispatch") or step.kind
        for step in steps
    ]


LOOP = "for i in range(12):"


@pytest.mark.parametrize(
    ("body", "plan"),
    [
        ("c = a * 2; d = c + b; out[:] = d", [[3, 4, 5]]),
        ("c = a * 2; out[:] = np.roll(c, 1)", [[3], [4]]),
        ("c = np.roll(a, 1); a[:] = b", [[3], [4]]),
        ("c = np.roll(a, 1); a = b * 2", [[3, 4]]),
        ("c = a - b; s = (c * c).sum(); t = c.max()", [[3, 4, 5]]),
        ("c = a - b; s = (c[1:] * c[:-1]).sum()", [[3], [4]]),
        ("c = a * 2; d = b * 2; s = (c[1:] * d[:-1]).sum()", [[3, 4], [5]]),
        ("s = a.sum(); t = s > 0; if t: c = b + 1", [[3], [5]]),
        ("s = a.sum(); out[:] = a / s", [[3], [4]]),
        ("s = a.sum(); t = s / 12; out[:] = a - t", [[3], [5]]),
        ("c = m * 2; d = c.sum(axis=1); e = d + 1", [[3, 4, 5]]),
        ("c = m * 2; d = c.sum(axis=0)", [[3], [4]]),
        ("c = a * 2; d = np.cumsum(c); e = d + 1", [[3], [4], [5]]),
        ("c = a * 2; out[0] = 1; d = c + out", [[3], "serial", [5]]),
        (f"{LOOP} out[i] = a[i]; c = out * 2; {LOOP} b[i] = c[i]", [[3, 4, 5]]),
        (f"{LOOP} out[i] = a[i]; {LOOP} b[i] = out[11 - i]", [[3], [4]]),
        (f"{LOOP} out[i] = a[i - 1]; {LOOP} a[i] = 0", [[3], [4]]),
        (f"{LOOP} bins[keys[i]] += 1; {LOOP} out[i] = bins[keys[i]]", [[3], [4]]),
        ("c = _two_steps(a)", [[9], [3]]),
        ("for t in range(3):\n  c = np.diff(a)\n  a[1:] += c * c", [(3, [[4], [5]])]),
        ("for k in range(3):\n  c = m[k] * 2\n  m[k] = np.roll(c, k)", [(3, [[4], [5]])]),
        ("for i in range(1, 12): a[i] = np.sin(a[i - 1])", ["serial"]),
    ],
)
def test_the_plan(body, plan, explained):
    assert outline(explained(body).plan) == plan


def test_a_split_says_why(explained):
    step = explained("c = a * 2; out[:] = np.roll(c, 1)").plan[1]
    assert step.split == "line 4 reads cells of c that other invocations of line 3 write"
    assert step.shape == (12,)
