"""Which cases `matrixlog gen-tests` chooses, and what they mean."""

import runpy
from pathlib import Path

import pytest

from matrixlog.check.testgen import sizes

HEAD = '''
import numpy as np
import matrixlog as ml

def dispatch(size, workgroups):
    """Runs a kernel of this workgroup size, which is all that the choice of sizes looks at."""
    source = f"""@group(0) @binding(0) var<storage, read_write> out: array<u32>;
        @compute @workgroup_size({size}) fn main() {{ _ = out[0]; }}"""
    ml.Kernel(source)(out=np.zeros(1, np.uint32), workgroups=workgroups)
'''
STENCIL = """
def cpu(a, out, radius=1):
    for y in range(radius, a.shape[0] - radius):
        for x in range(radius, a.shape[1] - radius):
            out[y, x] = a[y - radius, x] + a[y, x + radius]

def gpu(a, out, radius=1):
    dispatch("8, 8", 2)
    cpu(a, out, min(radius, 2))

def inputs(rng, size=(7, 8)):
    return {"a": rng.random(size), "out": rng.random(size)}
"""
OLD_FILE = '''"""The GPU against the CPU, cell by cell. Written by `matrixlog gen-tests`."""

from pathlib import Path

import pytest

# isort: split
import matrixlog as ml

PAIR = ml.Pair("f.py:cpu", "f.py:gpu", root=Path(__file__).parent)
SEEDS = [0, 1, 2]
SIZES = [(1, 1), (19, 2)]


@pytest.mark.parametrize("seed", SEEDS)
def test_seed(seed):
    PAIR.assert_equivalent(seed=seed)


@pytest.mark.parametrize("size", SIZES, ids=str)
def test_size(size):
    PAIR.assert_equivalent(seed=0, size=size)
'''


@pytest.fixture
def generate(cli, tmp_path, monkeypatch):
    """Writes a pair and its test file. Gives the file's variables, and what went to stderr."""
    monkeypatch.chdir(tmp_path)

    def run(source, *flags, status=0):
        Path("f.py").write_text(HEAD + source)
        done = cli("gen-tests", "f.py:cpu", "f.py:gpu", "-o", "test_f.py", *flags)
        assert done[0] == status, done
        return runpy.run_path("test_f.py") if status == 0 else None, done[2]

    return run


def test_every_axis_crosses_the_border_whichever_the_workgroup_lies_along(generate):
    suite, _ = generate("""
def cpu(a):
    return a.sum(axis=1)
def gpu(a):
    dispatch(64, 1)
    return cpu(a) * (np.arange(len(a)) < 64)
def inputs(rng, size=(4, 5)):
    return {"a": rng.random(size)}
""")
    assert {(3, 131), (131, 2)} <= set(suite["SIZES"])
    with pytest.raises(AssertionError, match="FAILED"):
        suite["test_size"]((131, 2))


def test_short_axes_grow_until_the_body_runs_and_one_idle_size_stays(generate):
    suite, _ = generate(STENCIL)
    assert suite["SIZES"] == [(1, 1), (7, 7), (9, 9), (3, 19), (19, 4)]
    suite["test_size"]((1, 1))
    suite, err = generate(STENCIL.replace("radius=1", "radius=4").replace("(7, 8)", "(9, 10)"))
    assert suite["SIZES"] == [(1, 1), (9, 9), (16, 19), (19, 16)]
    assert "Size (7, 7) is left out: the loop's body never runs" in err


def test_a_size_at_which_only_the_gpu_writes_fails(generate):
    suite, _ = generate(
        STENCIL.replace("    cpu(a, out, min", "    out[0, 0] = 0\n    cpu(a, out, min")
    )
    with pytest.raises(AssertionError, match="value in out"):
        suite["test_size"]((1, 1))


def test_the_border_is_crossed_where_an_invocation_takes_many_cells(generate):
    source = """
def cpu(a):
    return a.reshape(-1, 4).sum(axis=1)
def gpu(a):
    dispatch(8, {groups})
    return cpu(a)
def inputs(rng, size=8):
    return {{"a": rng.random(size)}}
"""
    assert generate(source.format(groups=2))[0]["SIZES"] == [48]
    assert generate(source.format(groups="len(a) // 128 + 1"))[0]["SIZES"] == [192]


def test_a_border_too_far_to_trace_is_crossed_by_values_alone(generate, monkeypatch):
    monkeypatch.setattr(sizes, "_MOST_ACCESSES", 500)
    suite, err = generate("""
def cpu(a):
    return a + 1
def gpu(a):
    dispatch(32, 2)
    return a + (np.arange(len(a)) < 32)
def inputs(rng, size=4):
    return {"a": rng.random((size, size))}
""")
    assert (suite["SIZES"], suite["LARGE_SIZES"]) == ([1], [33]) and "slow to trace" in err
    with pytest.raises(AssertionError, match="values only"):
        suite["test_large_size"](33)


def test_vary_runs_other_values_of_a_scalar(generate):
    suite, err = generate(STENCIL, "--vary", "radius=2,3", "--sizes", "")
    assert suite["VARIED"] == [{"radius": 2}, {"radius": 3}] and "with radius=3" in err
    suite["test_vary"]({"radius": 2})
    with pytest.raises(AssertionError, match="FAILED"):
        suite["test_vary"]({"radius": 3})
    generate(STENCIL, "--vary", "radius=2,3", "--check")
    generate(STENCIL, "--vary", "radius=2", "--check", status=1)


def test_vary_keeps_the_type_and_reaches_inputs(generate):
    suite, _ = generate(
        """
def cpu(weights, taps):
    assert type(taps) is np.uint32 and len(weights) == taps
    return weights * 2
gpu = cpu
def inputs(rng, taps=3):
    return {"weights": rng.random(taps), "taps": np.uint32(taps)}
""",
        "--vary=taps=5",
    )
    suite["test_vary"]({"taps": 5})


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("radios=2", "radius"),
        ("a=2", "takes a scalar"),
        ("radius=", "expected"),
        ("radius=x", "expected"),
    ],
)
def test_what_cannot_be_varied(generate, setting, words):
    assert words in generate(STENCIL, "--vary", setting, status=2)[1]
    assert not Path("test_f.py").exists()


def test_a_new_file_is_strict_unless_told_otherwise(generate):
    source = """
def cpu(a):
    return a * 2, a * np.nan
gpu = cpu
def inputs(rng):
    return {"a": rng.random(4)}
"""
    suite, err = generate(source)
    assert "--no-strict" in err
    with pytest.raises(AssertionError, match="warning: inconclusive"):
        suite["test_seed"](0)
    generate(source, "--no-strict")[0]["test_seed"](0)


def test_a_file_of_the_first_release_keeps_its_meaning(generate):
    Path("test_f.py").write_text(OLD_FILE)
    suite, _ = generate(STENCIL, "--check")
    for size in suite["SIZES"]:
        suite["test_size"](size)
    generate(STENCIL)
    assert "strict" not in Path("test_f.py").read_text()
    generate(STENCIL, "--strict")
    assert "strict=True" in Path("test_f.py").read_text()


def test_invocations_and_values_only_go_into_the_file(cli, tmp_path):
    examples = Path(__file__).parents[2] / "examples"
    pair = [f"{examples}/pool.py:pool", examples / "pool.wgsl", "--invocations", "2,2"]
    path = tmp_path / "test_pool.py"
    assert cli("gen-tests", *pair, "--values-only", "-o", path)[0] == 0
    assert "invocations=(2, 2)" in path.read_text()
    assert runpy.run_path(str(path))["PAIR"].assert_equivalent().headline.endswith("(values only)")
    assert cli("check", *pair, "--workgroups", "1")[0] == 2
