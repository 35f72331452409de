"""Textures, samplers and `invocations` through a Launch, and programs in plain wgpu-py."""

import numpy as np
import pytest
import wgpu

import matrixlog as ml

F = np.float32
IMAGE = np.random.default_rng(6).random((8, 8), F)


def on_textures(body, stored="r32float"):
    return ml.Kernel(f"""
@group(0) @binding(0) var image: texture_2d<f32>;
@group(0) @binding(1) var out: texture_storage_2d<{stored}, write>;
@group(0) @binding(2) var lookup: sampler;
@compute @workgroup_size(8, 8) fn main(@builtin(global_invocation_id) id: vec3u) {{
    let p = vec2i(id.xy);
    textureStore(out, p, {body});
}}""")


def peaks(image):
    return np.maximum(image, np.roll(image, -1, axis=1))


PEAKS = "max(textureLoad(image, p, 0), textureLoad(image, vec2i({}, p.y), 0))"


def test_a_dependency_through_texels(kinds):
    right, wrong = (on_textures(PEAKS.format(x)) for x in ("(p.x + 1) % 8", "min(p.x + 1, 7)"))
    assert kinds(peaks, ml.Launch(right, 1), np.sort(IMAGE)) == []
    (finding,) = ml.check(peaks, ml.Launch(wrong, 1), np.sort(IMAGE)).findings
    assert finding.kind == "missing-dependency" and "no wrap-around" in finding.message


def test_a_returned_image_of_bytes(kinds):
    pixels = np.random.default_rng(0).integers(0, 256, (8, 8, 4), np.uint8)
    gpu = ml.Launch(on_textures(PEAKS.format("(p.x + 1) % 8"), "rgba8unorm"), 1)
    assert kinds(peaks, gpu, pixels) == []


def test_a_sampler_takes_a_dict(kinds):
    def halfway(image):
        return 0.5 * (image + np.roll(image, -1, axis=1))

    kernel = on_textures("textureSampleLevel(image, lookup, (vec2f(p) + vec2f(1, 0.5)) / 8, 0)")
    for mode, found in (("repeat", []), ("mirror-repeat", ["value", "missing-dependency"])):
        values = {"lookup": {"filter": "linear", "address_mode": mode}}
        assert kinds(halfway, ml.Launch(kernel, 1, values=values), IMAGE) == found
    with pytest.raises(ml.MatrixlogError, match="Nothing binds to the sampler `lookup`"):
        ml.check(halfway, ml.Launch(kernel, 1), IMAGE)


def test_a_number_that_is_read_from_the_device_keeps_its_dependencies(kernel):
    double = kernel("a:f out:f!", "out[i] = 2 * a[i];")

    def gpu(a):
        out = ml.DeviceArray.empty(64)
        double(a=a, out=out, workgroups=1)
        return out[3].item()

    report = ml.check(lambda a: 2 * a[3], gpu, IMAGE.ravel())
    assert (report.findings, report.suspicions, report.reruns) == ([], 0, 0)


def test_invocations_in_place_of_workgroups(kernel, kinds):
    double, a = kernel("a:f out:f!", "if i < 200u { out[i] = 2 * a[i]; }"), np.arange(1.0, 201)
    assert kinds(lambda a: 2 * a, ml.Launch(double, invocations=200), a) == []
    assert kinds(lambda a: 2 * a, ml.Launch(double, invocations=190), a) == ["unwritten"]
    for sizes in ({}, {"workgroups": 4, "invocations": 200}):
        with pytest.raises(ml.MatrixlogError, match="either `workgroups` or `invocations`"):
            ml.Launch(double, **sizes)


@pytest.mark.parametrize(("dtype", "found"), [(F, []), (float, ["portability"])])
def test_an_overflow_that_the_reference_shares_is_no_warning(launch, kinds, dtype, found):
    gpu = launch("a:f out:f!", "out[i] = min(exp(a[i] * 200.0), 9.0);")
    with np.errstate(over="ignore"):
        assert kinds(lambda a: np.minimum(np.exp(a * 200), 9), gpu, IMAGE.astype(dtype)) == found


@pytest.mark.parametrize("with_kernel", [False, True])
@pytest.mark.parametrize(("groups", "found"), [(1, []), (2, ["out-of-bounds"])])
def test_plain_wgpu_is_logged(kernel, kinds, groups, found, with_kernel):
    code, absolute = kernel("a:f!", "a[i] *= 2.0;").source, kernel("a:f!", "a[i] = abs(a[i]);")

    def gpu(a):
        if with_kernel:
            absolute(a=(a := a.copy()), workgroups=1)
        device = wgpu.utils.get_default_device()
        buffer = device.create_buffer_with_data(data=a, usage="STORAGE|COPY_SRC")
        module = device.create_shader_module(code=code)
        pipeline = device.create_compute_pipeline(layout="auto", compute={"module": module})
        entries = [{"binding": 0, "resource": {"buffer": buffer}}]
        group = device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)
        encoder = device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(pipeline)
        compute.set_bind_group(0, group)
        compute.dispatch_workgroups(groups)
        compute.end()
        device.queue.submit([encoder.finish()])
        return np.frombuffer(device.queue.read_buffer(buffer), F)

    assert kinds(lambda a: 2 * a, gpu, IMAGE.ravel())[:1] == found
