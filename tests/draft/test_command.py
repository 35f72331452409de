"""`matrixlog draft` and `ml.draft`, and the drafts that are kept as examples."""

import json
import os
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import matrixlog as ml
from matrixlog.check.recipe import Recipe
from matrixlog.draft import drafter
from matrixlog.draft.compose import compose
from matrixlog.draft.real_size import timing_command
from matrixlog.loading.functions import load_target
from matrixlog.loading.inputs import Inputs
from matrixlog.program import describe

EXAMPLES = Path(__file__).parents[2] / "examples"
KEPT = {"smooth": "smooth", "blur": "blur", "heat": "simulate", "brightest": "brightest"}
DOUBLE = """
import numpy as np
def double(a, out):
    for i in range(len(a)):
        out[i] = 2 * a[i]
def running(a, out):
    for i in range(1, len(a)):
        out[i] = np.sin(out[i - 1]) * a[i]
def inputs(rng):
    return {"a": rng.random(5), "out": rng.random(5)}
def chatty(a, out):
    print("twice", len(a))
    double(a, out)
"""


@pytest.mark.parametrize(("file", "name"), KEPT.items())
def test_the_drafts_among_the_examples_are_current(file, name):
    """After a change to the output, run this with UPDATE_DRAFTS=1 and read the difference."""
    module = runpy.run_path(str(EXAMPLES / f"{file}.py"))
    draft = compose(describe(module[name], (), module["inputs"](np.random.default_rng(0))))
    for path, text in ((f"{name}.wgsl", draft.wgsl), (f"{name}_gpu.py", draft.python)):
        if os.environ.get("UPDATE_DRAFTS"):
            (EXAMPLES / "drafts" / path).write_text(text)
        assert (EXAMPLES / "drafts" / path).read_text() == text


@pytest.fixture
def loops(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("loops.py").write_text(DOUBLE)
    return lambda: sorted(each.name for each in tmp_path.glob("*.*"))


def test_a_draft_is_written_beside_its_function_and_edits_are_kept(cli, loops):
    status, out, _ = cli("draft", "loops.py:double", "--json")
    document = json.loads(out)
    assert (status, document["ok"], document["findings"]) == (0, True, [])
    assert document["files"] == ["double_gpu.py", "double.wgsl", "test_double_gpu.py"]
    assert [(each["line"], each["plan"]) for each in document["loops"]] == [(4, "invocations")]
    assert document["assumes"] == ["no other argument overlaps out"]
    assert "<- an invocation each" in cli("draft", "loops.py:double")[1]

    kernel = Path("double.wgsl")
    kernel.write_text(edited := kernel.read_text().replace("2.0 *", "3.0 *"))
    assert cli("check", "loops.py:double", "double_gpu.py:double")[0] == 1
    status, _, err = cli("draft", "loops.py:double")
    assert status == 2 and "double.wgsl would be replaced" in err
    assert kernel.read_text() == edited
    assert cli("draft", "loops.py:double", "--force")[0] == 0
    assert kernel.read_text() != edited


def test_declining_gives_the_line_and_writes_nothing(cli, loops):
    status, out, _ = cli("draft", "loops.py:running")
    assert status == 1 and "loops.py:7: for i in range(1, len(a)):" in out
    document = json.loads(cli("draft", "loops.py:running", "--json")[1])
    assert (document["ok"], document["line"], document["files"]) == (False, 7, [])
    assert "a later iteration reads on line 8" in document["reason"]
    assert loops() == ["loops.py"]


def test_a_draft_that_fails_its_check_is_never_written(cli, loops, monkeypatch):
    def miscompiled(*args, **options):
        draft = compose(*args, **options)
        object.__setattr__(draft, "wgsl", draft.wgsl.replace("2.0 *", "2.5 *"))
        return draft

    monkeypatch.setattr(drafter, "compose", miscompiled)
    status, _, err = cli("draft", "loops.py:double")
    assert status == 2 and "a fault of matrixlog" in err
    assert loops() == ["loops.py"]


def test_a_draft_in_python_runs_saves_and_displays(define, tmp_path):
    function = define("def f(a, k=1):\n return np.array([x if x < k else k for x in a])  # <b>")
    example = np.arange(3.0)
    fast = ml.draft(function, example)
    assert fast.report.ok and example.tolist() == [0, 1, 2]
    assert fast(np.arange(5.0), k=3).tolist() == [0, 1, 2, 3, 3]
    assert [each.name for each in fast.save(tmp_path)] == ["f_gpu.py", "f.wgsl"]
    assert (tmp_path / "f.wgsl").read_text() == fast.wgsl
    assert "&lt;b&gt;" in fast._repr_html_() and "<b>" not in fast._repr_html_()
    with pytest.raises(ml.DraftError, match="not a plain function"):
        ml.draft(np.sum, example)


def test_an_example_that_32_bits_cannot_hold_is_declined(define):
    function = define("def f(t):\n return t[1:] - t[:-1]")
    with pytest.raises(ml.DraftError, match="no right digit"):
        ml.draft(function, 1.7e9 + np.arange(9.0))


@pytest.mark.sweep
def test_the_files_pass_ruff_and_their_own_test(cli, tmp_path):
    shutil.copy(EXAMPLES / "brightest.py", tmp_path)
    assert cli("draft", f"{tmp_path}/brightest.py:brightest")[0] == 0
    for command in (["ruff", "check", "--isolated"], ["pytest", "-q"]):
        done = subprocess.run([sys.executable, "-m", *command], cwd=tmp_path, capture_output=True)
        assert done.returncode == 0, done.stdout.decode()


GROWING = """
import numpy as np
def pairs(a):
    out = np.zeros(len(a))
    for i in range(len(a)):
        for j in range(len(a)):
            out[i] += a[i] * a[j]
    return out
def whole(a):
    return 2 * a
def picky(a):
    assert len(a) < 50
def inputs(rng, size=6):
    return {"a": rng.random(size)}
"""


@pytest.mark.parametrize(("name", "size"), [("pairs", 3072), ("whole", 3145728), ("picky", 48)])
def test_the_size_to_time_at_follows_the_growth_of_the_work(tmp_path, name, size):
    (tmp_path / "growing.py").write_text(GROWING)
    target = f"{tmp_path / 'growing.py'}:{name}"
    command, _ = timing_command(Recipe(target, "g.py:f"), Inputs(load_target(target)), 0, None)
    assert command.endswith(f"g.py:f --size {size} --values-only")


def test_the_last_line_is_a_command_that_times_the_draft(cli, loops):
    arrays = ["--arg", "a=f32[700]", "--arg", "out=f32[700]:zeros"]
    *summary, last = cli("draft", "loops.py:chatty", "-o", "it's here", *arrays)[1].splitlines()
    assert "twice 700" not in summary, "the check's many runs print nothing"
    program, *words = shlex.split(last)
    status, out, _ = cli(*words, "--json")
    document = json.loads(out)
    assert (program, status, document["cells"]) == ("matrixlog", 0, 700)
    times = document["times"]
    assert times["cpu"] > 0 and times["gpu"] > 0 and times["adapter"] == ml.device().name
    assert times["software"] == ml.device().software == ("software" in document["notes"][0])


def test_a_crash_of_the_drafter_is_ours_and_writes_nothing(cli, loops, monkeypatch):
    monkeypatch.setitem(compose.__globals__, "placed", lambda program: {}["lost"])
    status, _, err = cli("draft", "loops.py:double")
    assert status == 2 and "KeyError('lost')" in err and "fault of matrixlog" in err
    assert loops() == ["loops.py"]
