"""Each kernel is the body of an entry point of 16 invocations; its first line is line 1."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import matrixlog as ml
from matrixlog.gpu.logging import logger
from matrixlog.model.gpu_errors import LayoutError, LimitError, LoopCutError

CASES = sorted(path.parent for path in (Path(__file__).parent.parent / "cases").glob("*/case.json"))
ENTRY = (
    "struct Ids { @builtin(workgroup_id) group: vec3u } @compute @workgroup_size(16) "
    "fn main(@builtin(local_invocation_index) t: u32, ids: Ids) { "
    "let w = ids.group.x; let g = 16u * w + t; "
)
DECLARATIONS = """
struct Body { at: vec3f, mass: f32, frame: mat2x2f, tags: array<u32, 3> }
struct Queue { size: atomic<u32>, items: array<u32> }
@group(0) @binding(0) var<storage> a: array<u32>;
@group(0) @binding(1) var<storage, read_write> out: array<u32>;
@group(0) @binding(2) var<storage, read_write> flags: array<atomic<u32>>;
@group(0) @binding(3) var<storage, read_write> bodies: array<Body>;
@group(1) @binding(0) var<storage, read_write> queue: Queue;
@group(1) @binding(1) var<uniform> table: array<vec4u, 2>;
override SIDE = 4u;
var<workgroup> tile: array<u32, SIDE * SIDE>;
var<workgroup> grid: array<array<u32, 4>, 4>;
var<workgroup> pairs: array<vec2u, 8>;
var<workgroup> one: u32;
var<workgroup> total: atomic<u32>;
var<private> own: array<u32, 4>;
const STEPS = array(1, 2, 4);
fn set_at(p: ptr<function, array<u32, 4>>, i: u32) { (*p)[i] = i; }
fn next(p: ptr<private, array<u32, 4>>) -> u32 { p[0]++; return p[0]; }
fn sync() { workgroupBarrier(); }
"""


def run(body, workgroups=2, helpers=""):
    values = {
        "a": np.arange(32, dtype=np.uint32).reshape(4, 8),
        "out": np.zeros((4, 8), np.uint32),
        "flags": np.zeros(4, np.uint32),
        "bodies": np.zeros(
            32, [("at", "3f4"), ("mass", "f4"), ("frame", "(2,2)f4"), ("tags", "3u4")]
        ),
        "queue": np.zeros(33, np.uint32),
        "table": np.ones((2, 4), np.uint32),
    }
    ml.Kernel(f"{ENTRY}{body}\n}}{DECLARATIONS}{helpers}")(**values, workgroups=workgroups)
    return values


def findings(body, **options):
    with ml.capture() as captured:
        run(body, **options)
    return captured.findings


CORRECT = {
    "short circuits": "if g > 0u && a[g - 1u] > 3u || g >= 31u || a[g + 1u] > 99u { out[g] = 1u; }",
    "loop headers": """for (out[g] = 0u; out[g] < a[g] % 4u; out[g]++) {}
        loop { let k = out[g]; continuing { out[g] += 2u; break if a[k] > 4u; } }""",
    "pointers keep their index": """var i = g; let p = &out[i]; let whole = &out; i = 99u;
        let unused = &out[i]; *p = 3u; (*whole)[g] <<= 1u; whole[g]--;""",
    "an index is evaluated once": "out[g + next(&own) - 1u] += next(&own);",
    "fields of one record": """if w == 0u { bodies[t].at.y = 1.0; bodies[t].frame[0] *= 2.0; }
        else { bodies[t].mass = 2; bodies[t].frame[1][t % 2u] = 3; bodies[t].tags[2]++; }""",
    "whole records": "var b = bodies[g]; b.at = b.at.zyx + bodies[g].at.xx[t % 2u]; bodies[g] = b;",
    "local arrays": """var r = array<u32, 4>(); set_at(&r, t % 4u); own[t / 4u] = r[3];
        let v = vec3(1u, 2u, 3u) * t;
        out[g] = v[t % 3u] + own[3] + u32(STEPS[t % 3u]) + STEPS[2] + table[w][t % 4u];""",
    "uniform load": """for (var k = 0u; k < 3u; k++) {
        if t == k { one = k + w; } out[g] += workgroupUniformLoad(&one); }""",
    "barrier in a helper": """grid[t / 4u][t % 4u] = a[g]; sync(); out[g] = grid[t % 4u][t / 4u];
        if w == 0u { return; } sync(); grid[t / 4u][t % 4u] = 0u;""",
    "storage barrier": "out[g] = t; storageBarrier(); bodies[g].tags[0] = out[g ^ 1u];",
    "workgroup atomics": """if t == 0u { atomicStore(&total, 0u); } workgroupBarrier();
        atomicAdd(&total, a[g]); workgroupBarrier();
        if t == 0u { atomicMax(&flags[0], atomicLoad(&total)); }""",
    "a queue": "queue.items[atomicAdd(&queue.size, 1u)] = 7u;",
    "compare and exchange": """var old = atomicLoad(&flags[0]);
        loop { let r = atomicCompareExchangeWeak(&flags[0], old, old + 1u);
        if r.exchanged { break; } old = r.old_value; }""",
    "look-back": """if t == 0u { atomicStore(&flags[w], a[g] + 1u); var seen = 0u;
        for (var tries = 0; w > 0u && seen == 0u && tries < 50; tries++) {
        seen = atomicOr(&flags[w - 1u], 0u); } }""",
    "subgroups": """tile[t] = subgroupShuffleXor(a[g], 1u); subgroupBarrier();
        out[g] = tile[t ^ 1u]; atomicOr(&flags[0], subgroupBallot(t > 2u)[t % 2u]);""",
    "shadowed names": """let u32 = 2u; let array = min(t); var out = a[g]; { let a = vec2(u32, t);
        out += a[t % 2u]; } bodies[g].tags[t % 3u] = quadSwapX(out + array);""",
}


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_kernel_has_no_finding_and_the_same_results(name):
    helpers = "fn min(select: u32) -> u32 { return select + a[0]; } struct atomicMin { max: u32 }"
    with ml.capture() as captured:
        logged = run(CORRECT[name], helpers=helpers)
    assert (captured.findings, captured.gaps) == ([], [])
    assert captured.accesses > 0
    plain = run(CORRECT[name], helpers=helpers)
    assert all(np.array_equal(logged[key], plain[key]) for key in plain)


FAULTY = {
    "one past the end": ("out[g] = a[g + 1u];", "out-of-bounds", "a", (4, 0), (1,), "below 32"),
    "before the start": ("out[g] = a[i32(g) - 1];", "out-of-bounds", "a", (-1, 7), (1,), "zero"),
    "one guard for two lines": (
        "out[g + 8u] = 1u;\nout[g + 8u] *= 2u;",
        *("out-of-bounds", "out", (4, 0), (1, 2), "invocation 8 of workgroup 1"),
    ),
    "select": (
        "out[g] = select(0u, a[g + 1u], g < 31u);",
        *("out-of-bounds", "a", (4, 0), (1,), "`select` evaluates both"),
    ),
    "into the next row": (
        "if t == 0u { grid[1][w + 3u] = 1u; }",
        *("out-of-bounds", "grid", (1, 4), (1,), "grid[1][4]"),
    ),
    "a field's array": (
        "let p = &bodies[g].tags[t / 5u];\n*p = 1u;",
        *("out-of-bounds", "bodies", (15, 3), (2,), "bodies[15].tags[3]"),
    ),
    "an open end": (
        "queue.items[g + 1u] = 1u;",
        *("out-of-bounds", "queue", (32,), (1,), "length is 32"),
    ),
    "a uniform": ("out[g] = table[t].x;", "out-of-bounds", "table", (2, 0), (1,), "table[2]"),
    "a constant": ("out[g] = u32(STEPS[t]);", "out-of-bounds", "STEPS", (3,), (1,), "index 3"),
    "a local array": ("var r = array(t, t);\nr[t] = 1u;", "out-of-bounds", "r", (2,), (2,), "r[t]"),
    "one value": ("out[9] = 1u;", "race", "out", (1, 1), (1,), "Both store 1"),
    "between workgroups": (
        "out[t] = w;\nstorageBarrier();",
        *("race", "out", (0, 0), (1,), "Either value"),
    ),
    "behind a flag": (
        "if g == 0u { out[0] = 1u; atomicStore(&flags[0], 1u); }\nstorageBarrier();\n"
        "let up = atomicLoad(&flags[0]); if g == 16u { out[1] = select(0u, out[0], up == 1u); }",
        *("race", "out", (0, 0), (1, 3), "No barrier reaches another workgroup"),
    ),
    "the wrong barrier": (
        "tile[t] = t;\nstorageBarrier();\nout[g] = tile[15u - t];",
        *("race", "tile", (0,), (1, 3), "`storageBarrier()` at line 2 does not order workgroup"),
    ),
    "in place": (
        "tile[t] = t; sync();\nif t > 0u { tile[t] += tile[t - 1u]; }",
        *("race", "tile", (1,), (2,), "Read into a `let`"),
    ),
    "vector components": (
        "pairs[t / 2u][t % 2u] = t;",
        *("race", "pairs", (0,), (1,), "different components"),
    ),
    "a record and its field": (
        "if w == 0u { bodies[t] = Body(); }\nelse { out[g] = bodies[t].tags[1]; }",
        *("race", "bodies", (0,), (1, 2), "bodies[0].tags[1]"),
    ),
    "a store against an update": (
        "if t == 0u { atomicStore(&total, 0u); }\natomicAdd(&total, 1u);",
        *("race", "total", (), (1, 2), "Put workgroupBarrier() after line 1, before line 2"),
    ),
    "a uniform load orders no storage": (
        "out[g] = t; if t == 0u { one = 1u; }\nlet k = workgroupUniformLoad(&one);\n"
        "bodies[g].tags[0] = out[g ^ k];",
        *("race", "out", (0, 0), (1, 3), "storageBarrier()"),
    ),
    "lockstep is no order": (
        "tile[t] = subgroupShuffleXor(t, 1u);\nout[g] = tile[t ^ 1u];",
        *("race", "tile", (0,), (1, 2), "Put workgroupBarrier()"),
    ),
    "an early return": (
        "if g > 20u { return; } tile[t] = t;\nworkgroupBarrier();\nout[g] = tile[15u - t];",
        *("barrier", "", (), (2,), "Only 5 of 16"),
    ),
    "a sum without a start": (
        "tile[t] += a[g];\nout[g] = tile[t];",
        *("uninitialized", "tile", (0,), (1,), "set it first"),
    ),
    "a partial tile": (
        "if t % 2u == 0u { pairs[t / 2u].x = 1u; } "
        "sync();\nout[g] = pairs[t / 2u].x;\nout[g] += pairs[1].y;",
        *("uninitialized", "pairs", (1, 1), (3,), "pairs[1][1]"),
    ),
    "an unset atomic": (
        "atomicAdd(&total, 1u);",
        *("uninitialized", "total", (), (1,), "with atomicStore"),
    ),
}
DIVERGENT = {
    "two branches": "if t < 8u { workgroupBarrier(); }\nelse { workgroupBarrier(); }",
    "uneven loops": "for (var k = t; k < 20u; k += 16u) { storageBarrier(); }\nstorageBarrier();",
}


@pytest.mark.parametrize("name", FAULTY)
def test_one_fault_gives_one_finding(name):
    body, *expected, words = FAULTY[name]
    (finding,) = findings(body)
    assert [finding.kind, finding.array, finding.cell, finding.lines] == expected
    assert finding.severity == ("warning" if finding.kind == "uninitialized" else "error")
    assert words.lower() in finding.message.lower()


@pytest.mark.parametrize("name", DIVERGENT)
def test_different_barriers(name):
    if not ml.device().software:
        pytest.skip("a GPU may hang on these")
    (finding,) = findings(DIVERGENT[name])
    assert (finding.kind, finding.lines, finding.count) == ("barrier", (1, 2), 2)


def test_one_barrier_through_two_calls():
    if not ml.device().software:
        pytest.skip("a GPU may hang on this")
    (finding,) = findings("if t < 3u { sync(); } else { sync(); }")
    assert "through another call" in finding.message


def test_a_dispatch_that_does_nothing():
    assert findings("", workgroups=1) == findings("out[0] = t; sync();", workgroups=0) == []


def test_a_subgroup_barrier_orders_only_its_subgroup():
    body = "tile[t] = t; subgroupBarrier(); out[g] = tile[t ^ 8u];"
    kinds = [finding.kind for finding in findings(body)]
    assert kinds == (["race"] if ml.device().subgroup_sizes[1] <= 8 else ["portability"])


def test_a_subgroup_barrier_orders_no_storage():
    (finding,) = findings("out[g] = t;\nsubgroupBarrier();\nbodies[g].tags[0] = out[g ^ 1u];")
    assert (finding.kind, finding.lines) == ("race", (1, 3))
    assert "`subgroupBarrier()` at line 2 does not order storage" in finding.message


def test_a_subgroup_barrier_that_some_skip():
    if not ml.device().software:
        pytest.skip("a GPU may hang on this")
    body = (
        "tile[t] = t; subgroupBarrier();\nif t > 0u { subgroupBarrier(); out[g] = tile[t ^ 1u]; }"
    )
    (finding,) = findings(body)
    assert (finding.kind, finding.lines, finding.count) == ("barrier", (2,), 2)
    assert "invocation 0 of workgroup 0 finishes without it" in finding.message


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("out[g] = a[g];", "3 workgroups along y, and the kernel never reads"),
        ("out[g] = ids.group.y;", "Either value"),
        ("out[0] = g;", "Either value"),
    ],
)
def test_a_race_that_comes_from_an_unread_axis(body, words):
    (finding,) = findings(body, workgroups=(2, 3))
    assert words in finding.message


def test_a_dispatch_past_the_adapters_grid(monkeypatch):
    monkeypatch.setitem(ml.device().limits, "max-compute-workgroups-per-dimension", 3)
    kernel = ml.Kernel(f"{ENTRY}out[g] = w; }}{DECLARATIONS}")
    out = np.zeros(100, np.uint32)
    with ml.capture() as captured:
        kernel(out=out, invocations=100)
    assert (out == np.arange(100) // 16).all()
    assert "Invocation 4 of workgroup 6 writes out[100]" in captured.findings[0].message


def test_separate_faults_stay_apart_and_repeats_add_up():
    with ml.capture() as captured:
        for _ in range(2):
            run("out[0] = g;\nout[1] = g;\ntile[t + 1u] = 0u;")
    found = [(each.kind, each.lines, each.count) for each in captured.findings]
    assert found == [("out-of-bounds", (3,), 4), ("race", (1,), 2), ("race", (2,), 2)]


@pytest.mark.parametrize("case", CASES, ids=lambda path: path.name)
def test_porting_faults(case):
    expected, inputs = json.loads((case / "case.json").read_text()), runpy.run_path(case / "cpu.py")

    def found(name):
        arrays = inputs["inputs"](np.random.default_rng(0))
        try:
            with ml.capture() as captured:
                ml.Kernel(case / name)(**arrays, workgroups=expected["workgroups"])
        except LayoutError as error:
            return list(error.findings)
        return captured.findings

    assert found("good.wgsl") == []
    if expected["kinds"][0] in ("race", "out-of-bounds", "layout"):
        first = found("bad.wgsl")[0]
        assert (first.kind, first.array) == (expected["kinds"][0], expected["array"])
        assert set(first.lines) <= set(expected["lines"])


COUNT_UP = "for (var k = 0u; k < 1000u + a[0]; k++) { out[g] += 1u; }"


def test_a_full_log_grows_and_splits_without_running_twice(monkeypatch):
    monkeypatch.setitem(ml.device().limits, "max-storage-buffer-binding-size", 1 << 19)
    with ml.capture() as captured:
        values = run(COUNT_UP + "\nif t == 15u { queue.items[0]++; }")
    assert (values["out"] == 1000).all()
    assert captured.accesses == 32 * 2001 + 4
    assert [finding.lines for finding in captured.findings] == [(2,)]


def test_a_log_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(logger, "MAX_RECORDS", 10_000)
    with pytest.raises(LimitError, match="more than 10,000 accesses"):
        findings(COUNT_UP)


def test_a_cut_loop_is_not_the_kernels_fault():
    if not ml.device().cuts_loops:
        pytest.skip("this driver runs loops to their end")
    with pytest.raises(LoopCutError, match="software driver"):
        findings("for (var k = 0u; k < 70000u + a[0]; k++) { if k == 69999u { out[g] = 1u; } }")


@pytest.mark.parametrize(
    ("name", "words"),
    [("workgroup_id", "all 8 invocations"), ("global_invocation_id", "2 invocations along y")],
)
def test_a_race_between_invocations_that_cannot_tell_each_other_apart(name, words):
    code = f"""fn place(id: vec3u) -> u32 {{ return id.x; }} @compute @workgroup_size(4, 2)
        fn main(@builtin({name}) id: vec3u) {{ out[place(id)] = 1u; }}{DECLARATIONS}"""
    with ml.capture() as captured:
        ml.Kernel(code)(out=np.zeros(8, np.uint32), workgroups=2)
    (finding,) = captured.findings
    assert words in finding.message
