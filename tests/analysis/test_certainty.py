"""What `explain` makes of the prover's results."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import matrixlog as ml
from matrixlog.analysis.loops.explain import explain_graph
from matrixlog.program import Claim, LoopProof, Proofs
from matrixlog.program.results import PROVABLE


def double(a, out):
    for i in range(len(a)):
        out[i] = 2 * a[i]


def ring(a, out):
    for i in range(len(a)):
        out[i % 16] = a[i]


def late(a, out):
    for i in range(len(a)):
        if i >= 14:
            a[i] += a[i - 14]


def total(a, out):
    for i in range(len(a)):
        out[0] += a[i]


def clip(a, out):
    for i in range(len(a)):
        if a[i] > 5:
            out[i] = 5


def by_name(a, out):
    table = {"gain": 2}
    for i, v in enumerate(sorted(a)):
        out[i] = v * table["gain"]


def fills_forward(a, out):
    for i, v in enumerate(sorted(a)):
        if v > 5:
            out[i] = out[i - 1]
        else:
            out[i] = v


def clamps(a, out):
    for i, v in enumerate(sorted(a)):
        if v > 5:
            out[i] = 5
        else:
            out[i] = v


def _report(log, v):
    if v > 5:
        log.append(v)


def reports(a, out):
    log = []
    for v in sorted(a):
        _report(log, v)


def skips_every_item(a, out):
    k = 0
    for v in sorted(a):
        if v < 5:
            continue
        k += 1
    return k


def by_a_setting(a, out, carry=False):
    for i, v in enumerate(sorted(a)):
        out[i] = v
        if carry:
            out[i] += out[i - 1]


def traced(function, size=12):
    return ml.trace(function, np.linspace(0, 1, size), np.zeros(16))


def explained(function, size=12):
    explanation = ml.explain(traced(function, size))
    return explanation.loops[0], " ".join(str(explanation).split())


def test_a_proved_verdict_lists_its_assumptions():
    loop, text = explained(double)
    assert (loop.verdict, loop.proved, loop.counterexample) == ("parallel", True, None)
    assert loop.assumes == ("a and out do not overlap",)
    assert "proved for every size and input, assuming a and out do not overlap" in text


def test_a_verdict_of_this_run_names_the_sizes_that_break_it():
    loop, text = explained(ring)
    assert (loop.verdict, loop.proved, loop.counterexample["len(a)"]) == ("parallel", False, 17)
    assert "<- parallel in this run only" in text
    assert "It breaks at len(a) = 17" in text
    assert json.loads(json.dumps(loop.to_json()))["counterexample"] == loop.counterexample


def test_code_that_is_not_lowered_keeps_its_verdict_and_says_why():
    loop, text = explained(by_name)
    assert (loop.verdict, loop.proved, loop.counterexample) == ("parallel", False, None)
    assert f"observed only: {loop.reason}" in text


def test_only_a_proof_decides_what_the_run_did_not_show():
    assert [(x.verdict, x.proved) for x, _ in (explained(total, 1), explained(clip))] == [
        ("reduction", True),
        ("parallel", True),
    ]
    assert explained(by_name, 1)[0].verdict == "unknown"
    loop, text = explained(late)
    assert (loop.verdict, loop.counterexample) == ("unknown", {"len(a)": 29})
    assert "never ran. It is not parallel at len(a) = 29" in text


@pytest.mark.parametrize(
    ("function", "verdict"),
    [
        (fills_forward, "unknown"),
        (reports, "unknown"),
        (skips_every_item, "unknown"),
        (clamps, "parallel"),
        (by_a_setting, "parallel"),
    ],
)
def test_a_write_that_never_ran(function, verdict):
    (loop,) = explain_graph(traced(function).graph, Proofs()).loops
    assert (loop.verdict, "never ran" in loop.unseen) == (verdict, verdict == "unknown")


def test_a_run_that_contradicts_a_proof_wins():
    trace = traced(total)
    place = __file__, total.__code__.co_firstlineno + 1, 4
    wrong = Proofs({place: LoopProof(dict.fromkeys(PROVABLE, Claim(proved=True)))})
    (loop,) = explain_graph(trace.graph, wrong).loops
    assert (loop.verdict, loop.proved) == ("reduction", False)
    assert "the run showed a dependence" in loop.reason


def test_overlapping_arguments_are_not_proved_parallel():
    cells = np.arange(13.0)
    (loop,) = ml.explain(ml.trace(double, cells[:-1], cells[1:])).loops
    assert (loop.verdict != "parallel", loop.proved) == (True, False)


def test_a_saved_trace_keeps_its_proofs_or_says_why_not(tmp_path):
    traced(ring).save(tmp_path / "ring.mlog")
    assert ml.explain(ml.load(tmp_path / "ring.mlog")).loops[0].counterexample["len(a)"] == 17
    old = ml.explain(ml.load(Path(__file__).parents[1] / "model" / "version_1.mlog"))
    assert not any(loop.proved for loop in old.loops)
    assert any("saved without proofs" in loop.reason for loop in old.loops)


def test_tracing_does_not_load_the_prover():
    code = (
        "import sys, numpy as np, matrixlog as ml\n"
        "print(len(str(ml.trace(np.cumsum, np.ones(3)))) > 0, 'z3' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["True", "False"]


def test_a_fold_that_the_run_found_is_not_broken_by_its_own_steps():
    def brightest(rows):
        best = np.zeros(rows.shape[1])
        for t in range(len(rows)):
            better = rows[t] > best
            best[better] = rows[t][better]
        return best

    (loop,) = ml.explain(ml.trace(brightest, np.random.default_rng(0).random((6, 3)))).loops
    assert (loop.verdict, loop.counterexample) == ("reduction", None)


def test_a_shift_by_nothing_is_not_proved_parallel():
    def shift(a, k):
        a[:] = np.roll(a, k)
        a[1:] = a[1:] * 2

    explanation = ml.explain(ml.trace(shift, np.arange(6.0), 0))
    assert [(x.verdict, x.proved) for x in explanation.statements] == [
        ("parallel", False),
        ("parallel", True),
    ]
