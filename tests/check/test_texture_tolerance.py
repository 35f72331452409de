"""Normalized formats and filtering cost what hardware loses there, and no more."""

import numpy as np
import pytest

import matrixlog as ml

F, H = np.float32, np.float16


def picture(dtype):
    values = np.random.default_rng(5).random((6, 6, 4))
    return np.rint(values * 255).astype(dtype) if dtype == np.uint8 else values.astype(dtype)


def fractions(image):
    return image / 255 if image.dtype == np.uint8 else image.astype(float)


def kernel(out, body):
    return ml.Kernel(f"""
    @group(0) @binding(0) var image: texture_2d<f32>;
    @group(0) @binding(1) var{out};
    @group(0) @binding(2) var how: sampler;
    @compute @workgroup_size(6, 6) fn main(@builtin(global_invocation_id) id: vec3u) {{
        {body}
    }}""")


def verdict(cpu, gpu, *args):
    report = ml.check(cpu, gpu, *args)
    print(report)
    return "clean" if not report.findings else "warning" if report.ok else "error"


def dimmed(image, out):
    out[:] = fractions(image) * 0.7


def dimmed_to_levels(image, out):
    out[:] = np.clip(np.rint(image * 0.7), 0, 255)


def dimmed_in_a_loop(image, out):
    for at in np.ndindex(image.shape):
        out[at] = min(255, int(image[at] * 0.7 + 0.5))


@pytest.mark.parametrize(
    ("reference", "texel", "dtype", "slip"),
    [
        (dimmed, "rgba8unorm", F, 0.705),
        (dimmed, "rgba16float", F, 0.702),
        (dimmed, "rgba16float", H, 0.702),
        (dimmed, "rgba32float", F, 0.70001),
        (dimmed_to_levels, "rgba8unorm", np.uint8, 0.702),
        pytest.param(dimmed_in_a_loop, "rgba8unorm", np.uint8, 0.702, marks=pytest.mark.sweep),
    ],
)
def test_a_store_costs_one_conversion(reference, texel, dtype, slip):
    for factor, expected in ((0.7, "clean"), (slip, "error")):
        body = f"textureStore(out, id.xy, textureLoad(image, id.xy, 0) * {factor});"
        gpu = ml.Launch(kernel(f" out: texture_storage_2d<{texel}, write>", body), 1)
        assert verdict(reference, gpu, picture(np.uint8), np.zeros((6, 6, 4), dtype)) == expected


def shifted(image):
    """Sampled 0.3 of a texel to the right and 0.45 down, with the edge repeated."""
    padded = np.pad(fractions(image), ((0, 1), (0, 1), (0, 0)), "edge")
    rows = padded[:, :-1] * 0.7 + padded[:, 1:] * 0.3
    return rows[:-1] * 0.55 + rows[1:] * 0.45


def sampling(offset, scale=1.0, filter="linear", prepare=lambda image: image):
    body = f"""let at = (vec2f(id.xy) + 0.5 + vec2({offset}, 0.45)) / 6.0;
    out[id.y * 6u + id.x] = textureSampleLevel(image, how, at, 0.0) * {scale};"""
    sample = kernel("<storage, read_write> out: array<vec4f>", body)

    def gpu(image):
        out = np.zeros(image.shape, F)
        sample(image=prepare(image), how={"filter": filter}, out=out, workgroups=1)
        return out

    return gpu


@pytest.mark.parametrize("dtype", [np.uint8, H, F])
def test_a_linear_filter(dtype):
    if dtype == F and "float32-filterable" not in ml.device().features:
        pytest.skip("the adapter cannot filter float32")
    assert verdict(shifted, sampling(0.3), picture(dtype)) == "clean"
    assert verdict(shifted, sampling(0.303), picture(dtype)) == "clean"
    assert verdict(shifted, sampling(0.33), picture(dtype)) == "error"


def test_a_smooth_texture_is_held_to_its_small_differences():
    smooth = (picture(F) / 50 + 0.5).astype(H)
    assert verdict(shifted, sampling(0.3), smooth) == "clean"
    assert verdict(shifted, sampling(0.3, scale=1.004), smooth) == "error"


def test_a_filtered_texture_that_the_host_computed():
    for offset, is_error in ((0.3, False), (0.35, True)):
        gpu = sampling(offset, prepare=lambda image: 255 - image)
        outcome = verdict(lambda image: shifted(255 - image), gpu, picture(np.uint8))
        assert (outcome == "error") == is_error


def test_a_sampler_with_no_filter_costs_nothing():
    assert verdict(fractions, sampling(0.3, filter="nearest"), picture(np.uint8)) == "clean"
    assert verdict(fractions, sampling(0.3, 1.0001, "nearest"), picture(np.uint8)) == "error"


def test_a_sample_on_the_edge_of_a_texel_is_a_close_call():
    def nearest(image):
        return fractions(image)[:, [min(5, int(x + 0.999)) for x in range(6)]]

    image = picture(np.uint8)
    assert verdict(nearest, sampling(0.501, filter="nearest"), image) == "warning"
