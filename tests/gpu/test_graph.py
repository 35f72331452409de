import numpy as np
import pytest

import matrixlog as ml
from matrixlog.analysis.accesses import kernel_graph
from matrixlog.gpu.logging.capture import Observer
from matrixlog.model.consistency import check_consistency

HEAD = """@group(0) @binding(0) var<storage> a: array<i32>;
@group(0) @binding(1) var<storage, read_write> out: array<i32>;
var<workgroup> tile: array<i32, 4>; var<workgroup> total: atomic<i32>; var<private> kept: i32;
fn at(i: u32) -> i32 { return a[i]; } fn add(p: ptr<function, i32>, v: i32) { *p += v; }
fn keep(i: u32) { if a[i] > 99 { return; } kept = 1; }
@compute @workgroup_size(4) fn main(@builtin(local_invocation_index) t: u32) {
"""
STRIDE = "for (var i = t; i < 12u; i += 4u)"


def traced(body):
    with ml.capture() as run:
        ml.Kernel(HEAD + body + "}")(a=np.arange(24), out=np.zeros(12, int), workgroups=1)
    assert run.findings == []
    check_consistency(run.recording())
    return run.trace()


def needs(trace, cell, of="out", source="a"):
    return {index for (index,) in trace.sources(of, (cell,)).get(source, ())}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"{STRIDE} {{ out[i] = a[i] + a[i + 1u]; }}", {9, 10}),
        (f"{STRIDE} {{ out[i] = at(i) - at(i + 12u); }}", {9, 21}),
        (f"var s = 0; {STRIDE} {{ s += a[i]; out[i] = s; }}", {1, 5, 9}),
        (f"var s = 0; {STRIDE} {{ s = 0; add(&s, a[i]); add(&s, a[0]); out[i] = s; }}", {0, 9}),
        (f"{STRIDE} {{ var s = 0; for (var k = 0u; k < 2u; k++) {{ s += a[2u * i + k]; }}"
         "out[i] = s; }", {18, 19}),
        (f"{STRIDE} {{ var v = 0; if i < 8u {{ v = a[i]; }} out[i] = v; }}", set()),
        (f"var v = 0; {STRIDE} {{ if i < 8u {{ v = a[i]; }} out[i] = v; }}", {5}),
        (f"var v = 0; {STRIDE} {{ out[i] = v; v = a[i]; }}", {5}),
        (f"{STRIDE} {{ if a[i] > 99 {{ continue; }} out[i] = 1; }}", {9}),
        (f"{STRIDE} {{ if a[i] > 99 {{ break; }} out[i] = 1; }}", {1, 5, 9}),
        ("let x = a[t]; let y = a[t + 4u]; out[t] = x; out[t + 8u] = y;", {5}),
        ("out[t + 8u] = a[a[t + 2u] + 10];", {3, 13}),
        ("keep(t); out[t + 8u] = kept;", {1}),
        ("if a[t] > 99 { return; } out[t + 8u] = 1;", {1}),
        ("var v = 0; switch a[t] { case 0 { break; } default { v = 1; } } out[t + 8u] = v;", {1}),
        ("var v = vec2(0, 0); v.x = a[t]; v.y = 1; out[t + 8u] = v.x;", {1}),
        ("out[t + 8u] = i32(a[t] > 0 && a[t + 4u] > 0);", {1, 5}),
        ("tile[t] = a[t]; workgroupBarrier(); out[t + 8u] = tile[3u - t];", {2}),
        ("out[t + 8u] = subgroupAdd(a[t]) + a[t + 4u];", {0, 1, 2, 3, 5}),
        ("if t % 2u == 1u { out[t + 8u] = subgroupMax(a[t]); }", {1, 3}),
        ("if t == 0u { atomicStore(&total, a[7]); } workgroupBarrier(); atomicAdd(&total, a[t]);"
         "workgroupBarrier(); out[t + 8u] = atomicLoad(&total);", {0, 1, 2, 3, 7}),
        ("for (var k = 0u; k < 2u; k++) { if t == 3u { tile[0] = a[k]; }"
         "out[t + 8u - 4u * k] = workgroupUniformLoad(&tile[0]); }", {0}),
    ],
)  # fmt: skip
def test_the_sources_of_one_cell(body, expected):
    assert needs(traced(body), 9) == expected


def test_past_its_budget_the_graph_errs_towards_more(monkeypatch):
    monkeypatch.setattr(kernel_graph, "_EDGES_EACH", -(1 << 20))
    assert needs(traced(f"{STRIDE} {{ out[i] = a[i]; }}"), 9) == {1, 5, 9}


PAIRS = """@group(0) @binding(0) var<storage> wide: array<vec2f>;
@group(0) @binding(1) var<storage, read_write> narrow: array<f32>;
@group(0) @binding(2) var<uniform> params: Params; struct Params { unused: u32, gain: f32 }
@compute @workgroup_size(2) fn main(@builtin(global_invocation_id) id: vec3u) {
    narrow[id.x] = params.gain * (wide[id.x].x + wide[id.x].y);
}"""
PARAMS = {"unused": 0, "gain": 2}


def test_through_dispatches_copies_and_host_arrays(tmp_path):
    kernel, result = ml.Kernel(PAIRS), np.zeros(2)
    with ml.capture() as run:
        halves, quarters = ml.DeviceArray.empty(8), np.zeros(4)
        kernel(wide=ml.DeviceArray(np.arange(16.0)), narrow=halves, params=PARAMS, workgroups=4)
        halves[7:].fill(0)
        kernel(wide=halves.copy(), narrow=quarters, params=PARAMS, workgroups=2)
        kernel(wide=quarters, narrow=result, params=PARAMS, workgroups=1)
    assert result.tolist() == [8 * 28, 8 * 63]
    run.trace().save(tmp_path / "run.mlog")
    sources = ml.load(tmp_path / "run.mlog").sources("narrow#3", (1,))
    assert sources == {"wide": {(index,) for index in range(8, 14)}, "params.gain": {()}}


def test_a_host_array_that_changed_in_between_is_a_new_input():
    kernel, middle = ml.Kernel(PAIRS), np.zeros(4, np.float32)
    with ml.capture() as run:
        kernel(wide=np.ones(8), narrow=middle, params=PARAMS, workgroups=2)
        middle[:] = 7
        kernel(wide=middle, narrow=np.zeros(2), params=PARAMS, workgroups=1)
    assert set(run.trace().sources("narrow#2", (0,))) == {"wide#2", "params.gain"}


def test_show_and_why_take_a_kernels_trace(cli, tmp_path):
    path = tmp_path / "kernel.mlog"
    traced("tile[t] = a[t];\nworkgroupBarrier();\nout[t] = tile[3u - t];").save(path)
    assert "out <- a" in cli("show", path)[1]
    out = cli("why", path, "--of", "out", "--at", "1")[1]
    assert (
        out.index("out[t] = tile[3u - t];") < out.index("tile[t] = a[t];") < out.index("a[2] = 2")
    )


def test_history_and_written_cells():
    with ml.capture() as run:
        ml.Kernel(PAIRS)(wide=np.ones((6, 2)), narrow=np.zeros((2, 3)), params=PARAMS, workgroups=2)
    (dispatch,) = run.dispatches
    assert dispatch.written("narrow").tolist() == [[5, 5, 5], [5, 0, 0]]
    assert dispatch.store_lines("narrow") == (5,)
    assert dispatch.history(3).splitlines() == [
        "invocation 1 of workgroup 1 in `main`",
        "  line    5  reads params.gain = 2.0",
        "  line    5  reads wide[3][0] = 1.0",
        "  line    5  reads wide[3][1] = 1.0",
        "  line    5  writes narrow[3], cell (1, 0) = 4.0",
    ]
    with pytest.raises(ml.MatrixlogError, match=r"the grid is \(4, 1, 1\)"):
        dispatch.history((0, 1))


def test_half_floats_keep_their_own_cells():
    source = "enable f16;" + PAIRS.replace("f32", "f16").replace("vec2f", "vec2h")
    with ml.capture() as run:
        narrow = np.zeros(4, np.float16)
        ml.Kernel(source)(wide=np.ones(8, np.float16), narrow=narrow, params=PARAMS, workgroups=2)
    assert (narrow.tolist(), run.findings) == ([4] * 4, [])
    assert needs(run.trace(), 1, "narrow", "wide") == {2, 3}


def test_an_observer_sees_every_transfer():
    seen = []

    class Listener(Observer):
        def __getattribute__(self, name):
            return lambda *arguments: seen.append(name)

    with ml.capture(Listener()):
        ml.DeviceArray([1]).copy().numpy()
        ml.DeviceArray.zeros(1)
    ml.DeviceArray.zeros(1)
    assert seen == [
        *("allocated", "uploaded", "allocated", "copied", "downloaded", "allocated", "filled")
    ]
