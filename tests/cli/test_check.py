"""`matrixlog check` and `matrixlog gen-tests`."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
POOL = ["pool.py:pool", "pool.wgsl", "--workgroups", "1,1,1"]
WRONG = ["pool.py:pool", "pool_wrong.wgsl", "--workgroups", "1"]
BLUR = ["blur.py:blur", "blur.py:gpu_blur"]
PEAKS = ["cpu.py:reference", "peaks.wgsl", "--workgroups", "1,3"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    place = tmp_path / "my kernels"
    shutil.copytree(ROOT / "examples", place)
    shutil.copytree(ROOT / "tests/cases/peak_envelope", place, dirs_exist_ok=True)
    monkeypatch.chdir(place)


def tool(*args, **env):
    command = [sys.executable, "-m", *args]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | env)


def test_exit_status_and_text(cli):
    status, out, _ = cli("check", *POOL)
    assert status == 0 and out.startswith("PASSED pool.wgsl against pool\n4 cells compared")
    status, out, _ = cli("check", *WRONG)
    assert status == 1 and "[ ][X]\n[ ][X]" in out and "shifted by one" in out and out.isascii()


def test_json(cli):
    status, out, _ = cli("check", *WRONG, "--json")
    value, dependency = json.loads(out)["findings"]
    assert status == 1 and value.keys() == {
        "kind",
        "severity",
        "array",
        "cell",
        "lines",
        "count",
        "message",
    }
    assert (value["kind"], value["cell"], value["count"]) == ("value", [0, 1], 2)
    assert dependency["counterexample"][0].keys() == {"array", "cell", "value"}


def test_options_for_judging(cli):
    waivers = ["--waive", "value:filters=known", "--waive", "missing-dependency@9=known"]
    status, out, _ = cli("check", *WRONG, *waivers)
    assert status == 0 and out.count("waived: ") == 2
    assert cli("check", *WRONG, "--atol", "100")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (POOL[:2], "needs its dispatch size"),
        ([*BLUR, "--workgroups", "1"], "go with a WGSL file"),
        (["pool.py:pool", "none.wgsl", "--workgroups", "1"], "Cannot read none.wgsl"),
        (["pool.py:pool", "blur.py:gpu_blur"], "TypeError"),
        ([*POOL, "--waive", "race"], "expected KIND"),
        ([*POOL, "--set", "n=x"], "expected n=100"),
        ([*POOL, "--max-accesses", "10"], "too large to trace"),
    ],
)
def test_what_cannot_run(cli, arguments, words):
    status, out, err = cli("check", *arguments)
    assert status == 2 and words in err and not out


def test_set_fills_a_uniform_and_the_result_takes_the_spare_binding(cli):
    launch = ["blur.py:blur", "blur.wgsl", "--workgroups", "4,3", "--set", "height=20"]
    assert cli("check", *launch, "--set", "width=30")[0] == 0
    assert cli("check", *launch, "--set", "width=29")[0] == 1


def test_set_gives_a_sampler(cli):
    Path("half.py").write_text(
        "def half(image):\n    return (image[0, ::2] + image[0, 1::2]) / 2\n\n\n"
        "def inputs(rng):\n    return {'image': rng.random((1, 16), dtype='f')}\n"
    )
    Path("half.wgsl").write_text("""
@group(0) @binding(0) var image: texture_2d<f32>;
@group(0) @binding(1) var blend: sampler;
@group(0) @binding(2) var<storage, read_write> out: array<f32>;
@compute @workgroup_size(8) fn main(@builtin(global_invocation_id) id: vec3u) {
    out[id.x] = textureSampleLevel(image, blend, vec2f((f32(id.x) + 0.5) / 8, 0.5), 0).x;
}""")
    launch = ["half.py:half", "half.wgsl", "--workgroups", "1", "--set"]
    assert cli("check", *launch, "blend={'filter':'nearest'}")[0] == 1
    assert cli("check", *launch, "blend={'filter':'linear'}")[0] == 0
    assert cli("gen-tests", *launch, "blend={'filter':'linear'}", "-o", "test_half.py")[0] == 0
    runpy.run_path("test_half.py")["PAIR"].assert_equivalent(seed=1)


def test_a_real_image(cli, shared):
    from PIL import Image

    np.savez(
        "cell.npz", src=np.asarray(Image.open(shared("data/cell.png")))[200:328, 200:328] / 255
    )
    status, out, _ = cli("check", *BLUR, "--inputs", "cell.npz")
    assert status == 0 and "16,384 cells compared" in out and "not checked" not in out


def test_a_counterexample_stays_as_a_regression_case(cli):
    shutil.copy("bad.wgsl", "peaks.wgsl")
    generate = ["gen-tests", *PEAKS, "-o", "tests/test_peaks.py", "--seeds", "1"]
    status, out, err = cli(*generate)
    assert status == 0 and "1 regression case" in out and "fails for now" in err
    failed = tool("pytest", "-q", "tests")
    assert "2 failed" in failed.stdout and "[*][*][*][*][-]" in failed.stdout
    assert "[X]" in failed.stdout

    before = Path("tests/test_peaks.py").read_text()
    shutil.copy("good.wgsl", "peaks.wgsl")
    assert cli(*generate)[0] == 0 and Path("tests/test_peaks.py").read_text() == before
    os.rename(Path.cwd(), moved := Path.cwd().with_name("moved"))
    suite = runpy.run_path(str(moved / "tests/test_peaks.py"))
    suite["test_seed"](0)
    suite["test_regression"](suite["REGRESSIONS"][0])


def test_awkward_sizes_catch_a_dispatch_that_rounds_down(cli):
    text = Path("blur.py").read_text().replace("(width + 7) // 8", "max(width // 8, 1)")
    Path("blur.py").write_text(text.replace("size=(20, 30)", "size=(8, 16)"))
    assert cli("gen-tests", *BLUR, "-o", "test_blur.py")[0] == 0
    suite = runpy.run_path("test_blur.py")
    assert suite["SIZES"] == [(1, 1), (7, 7), (9, 9), (3, 19), (19, 2)]
    suite["test_seed"](1)
    with pytest.raises(AssertionError, match="unwritten"):
        suite["test_size"]((9, 9))


def test_sizes_that_the_reference_refuses_are_left_out(cli):
    Path("ends.py").write_text(
        "def ends(a):\n    return a[0] + a[1]\n"
        "def inputs(rng, size=9):\n    return {'a': rng.random(size)}\n"
    )
    _, _, err = cli("gen-tests", "ends.py:ends", "ends.py:ends", "-o", "test_ends.py")
    assert "Size 1 is left out: IndexError" in err
    assert runpy.run_path("test_ends.py")["SIZES"] == [63, 65, 163]


def test_the_file_is_clean_and_text_stays_text(cli):
    reason = 'it\'s "fine"\\\n); import os  # é' + " and so on" * 12
    options = ["--waive", f"race:x={reason}", "--arg", "weights=f32[4,4]", "--rtol", "1e-5"]
    assert cli("gen-tests", *WRONG, *options, "-o", "test_pool.py")[0] == 0
    assert runpy.run_path("test_pool.py")["PAIR"].check().notes[0].count(reason) == 1
    rules = ["check", "--config", str(ROOT / "pyproject.toml")]
    for command in (rules, ["check", "--isolated"], ["format", "--check", "--isolated"]):
        assert tool("ruff", *command, "test_pool.py").returncode == 0, command


def test_check_says_when_the_file_is_stale_and_other_files_are_not_overwritten(cli):
    generate = ["gen-tests", *POOL, "-o", "test_pool.py"]
    assert cli(*generate, "--check")[0] == 1 and not Path("test_pool.py").exists()
    assert cli(*generate)[0] == cli(*generate, "--check")[0] == 0
    assert cli(*generate, "--seeds", "2", "--check")[0] == 1
    Path("test_pool.py").write_text("def test_mine(): ...\n")
    status, _, err = cli(*generate)
    assert status == 2 and "not written by gen-tests" in err
    assert Path("test_pool.py").read_text() == "def test_mine(): ...\n"


@pytest.mark.skipif(sys.platform != "linux", reason="only Vulkan drivers can be hidden")
def test_without_an_adapter_the_test_fails_with_advice(cli):
    cli("gen-tests", *POOL, "-o", "test_pool.py", "--seeds", "1")
    done = tool("pytest", "-q", "test_pool.py", VK_DRIVER_FILES="none", VK_ICD_FILENAMES="none")
    assert "1 failed" in done.stdout and "mesa-vulkan-drivers" in done.stdout
