import numpy as np
import pytest

import matrixlog as ml
from matrixlog.gpu.logging import logger
from matrixlog.model.consistency import check_consistency

HEAD = """@group(0) @binding(0) var image: texture_2d<f32>; \
@group(0) @binding(1) var how: sampler; \
@group(0) @binding(2) var out: texture_storage_2d<r32float, write>; \
@group(0) @binding(3) var other: texture_2d<f32>; \
@group(0) @binding(4) var state: texture_storage_2d<r32uint, read_write>; \
fn at(source: texture_2d<f32>, p: vec2i) -> f32 { return textureLoad(source, p, 0).r; } \
@compute @workgroup_size(4, 4) fn main(@builtin(global_invocation_id) id: vec3u) { \
let p = vec2i(id.xy); """


def logged(body, size=4, workgroups=1):
    values = {
        "image": np.arange(2.0 * size * size).reshape(size, size, 2),
        "other": np.ones((size, size)),
        "out": np.zeros((size, size), np.float32),
        "state": np.zeros((size, size), np.uint32),
    }
    with ml.capture() as run:
        ml.Kernel(f"{HEAD}{body}\n}}")(**values, how={}, workgroups=workgroups)
    assert run.gaps == []
    return run, values


def test_dependencies_pass_through_texels_and_texture_parameters():
    run, values = logged("textureStore(out, p, vec4f(at(image, p.yx) + at(other, p / 2)));")
    assert run.findings == []
    assert (values["out"] == values["image"][..., 0].T + 1).all()
    check_consistency(run.recording())
    sources = run.trace().sources("out", (1, 3))
    assert {name: set(cells) for name, cells in sources.items()} == {
        "image": {(3, 1, 0)},
        "other": {(0, 1)},
    }
    assert "reads texel (1, 3) of `image`" in run.dispatches[0].history((3, 1))


@pytest.mark.parametrize(
    ("body", "kind", "array", "cell", "words"),
    [
        ("textureStore(out, p, vec4f(at(image, p - vec2(1, 0))));",
         "out-of-bounds", "image", (0, -1), "4 by 4"),
        ("textureStore(out, p + vec2(0, 1), vec4f());", "out-of-bounds", "out", (4, 0), "dropped"),
        ("textureStore(out, p, textureLoad(image, p, 1));",
         "out-of-bounds", "image", (0, 0), "mip level 1"),
        ("textureStore(out, vec2(p.x, p.y / 2), vec4f());", "race", "out", (0, 0), "its own texel"),
        ("textureStore(state, p, textureLoad(state, p.yx));",
         "race", "state", (0, 1), "textureBarrier()"),
        ("textureStore(out, vec2(id.x, 0u), vec4f());", "race", "out", (0, 0), "its own texel"),
    ],
)  # fmt: skip
def test_a_fault_on_a_texture(body, kind, array, cell, words):
    (finding,) = logged(body)[0].findings
    assert (finding.kind, finding.array, finding.cell) == (kind, array, cell)
    assert words in finding.message


def test_a_texture_barrier_orders_texels():
    body = "let old = textureLoad(state, p.yx); textureBarrier(); textureStore(state, p, old + 1u);"
    assert logged(body)[0].findings == []


def test_workgroups_may_hang_over_the_edge():
    body = "textureStore(out, p, textureLoad(image, p, 0));"
    assert logged(body, size=6, workgroups=(2, 2))[0].findings == []


def test_a_full_log_restores_the_texture(monkeypatch):
    monkeypatch.setattr(logger, "_FIRST_TRY", 4)
    assert (logged("textureStore(state, p, textureLoad(state, p) + 1u);")[1]["state"] == 1).all()


SAMPLER = """@group(0) @binding(0) var image: texture_KIND<f32>;
@group(0) @binding(1) var how: sampler;
@group(0) @binding(2) var<storage> points: array<vec4f>;
@group(0) @binding(3) var<storage, read_write> out: array<f32>;
@compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3u) {
    let p = points[id.x]; out[id.x] = dot(CALL, vec4f(1));
}"""
LEVEL = "textureSampleLevel(image, how, {}, 0.0{})"


@pytest.mark.parametrize(
    ("kind", "shape", "call", "how"),
    [
        ("2d", (3, 4), LEVEL.format("p.xy", ""), {}),
        ("2d", (3, 4), LEVEL.format("p.xy", ", vec2(1, -2)"),
         {"filter": "linear", "address_mode": "repeat"}),
        ("2d", (3, 4), "textureGather(0, image, how, p.xy)", {"address_mode": "mirror-repeat"}),
        ("2d_array", (2, 3, 2), LEVEL.format("p.xy, i32(p.z * 2.0)", ""), {"filter": "linear"}),
        ("3d", (2, 3, 2), LEVEL.format("p.xyz", ""), {"filter": "linear"}),
        ("cube", (6, 2, 2), LEVEL.format("p.xyz - 0.5", ""), {"filter": "linear"}),
    ],
)  # fmt: skip
def test_a_sample_is_logged_as_the_texels_that_the_driver_uses(kind, shape, call, how):
    kernel = ml.Kernel(SAMPLER.replace("KIND", kind).replace("CALL", call))
    points = np.random.default_rng(0).uniform(-0.6, 1.6, (24, 4)).astype(np.float32)

    def sampled(image):
        out = np.zeros(len(points), np.float32)
        kernel(image=image, how=how, points=points, out=out, workgroups=len(points))
        return out

    blank = sampled(np.zeros(shape, np.float16))
    used = [set() for _ in points]
    for cell in np.ndindex(shape):
        image = np.zeros(shape, np.float16)
        image[cell] = 1
        for index in np.flatnonzero(sampled(image) != blank):
            used[index].add(cell)
    with ml.capture() as run:
        sampled(image)
    trace = run.trace()
    said = [set(trace.sources("out", (n,))["image"]) for n in range(len(points))]
    assert all(real <= claimed for real, claimed in zip(used, said, strict=True))
    # A weight can round to nothing, so a few more may be named.
    assert sum(map(len, said)) <= 1.2 * sum(map(len, used))


def test_a_missing_mip_level_is_named_as_the_cause():
    kernel = ml.Kernel("""@group(0) @binding(0) var image: texture_2d<f32>;
        @group(0) @binding(1) var<storage, read_write> out: f32;
        @compute @workgroup_size(1) fn main() { out = textureLoad(image, vec2u(), 1).x; }""")
    with ml.capture() as captured:
        kernel(image=np.ones((4, 4)), out=np.zeros(1), workgroups=1)
    (finding,) = captured.findings
    assert "4 by 4, with 1 mip level. Keep the level below textureNumLevels." in finding.message
