import numpy as np
import pytest

import matrixlog as ml
from matrixlog.model import gpu_errors as errors
from matrixlog.wgsl.layout.texels import FORMATS

PLACES = {
    "1d": ((5,), "id.x"),
    "2d": ((3, 5), "id.xy"),
    "2d_array": ((2, 3, 5), "id.xy, id.z"),
    "3d": ((2, 3, 5), "id"),
}


def kernel(body, **bindings):
    declared = [
        f"@group(0) @binding({n}) var{'' if kind[0] in 'ts' else '<storage, read_write>'} "
        f"{name}: {kind};"
        for n, (name, kind) in enumerate(bindings.items())
    ]
    head = "@compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3u)"
    return ml.Kernel("\n".join([*declared, f"{head} {{ {body} }}"]))


def copier(dimension, texel, scalar="f32"):
    place = PLACES[dimension][1]
    return kernel(
        f"textureStore(dst, {place}, textureLoad(src, {place}, 0));",
        src=f"texture_{dimension}<{scalar}>",
        dst=f"texture_storage_{dimension}<{texel}, write>",
    )


@pytest.mark.parametrize(
    ("dimension", "name"),
    [
        ("1d", "r32float"),
        ("2d", "rgba8unorm"),
        ("2d", "rgba8snorm"),
        ("2d", "rg32sint"),
        ("2d_array", "rgba16uint"),
        ("3d", "rgba16float"),
    ],
)
def test_texels_go_there_and_back(dimension, name):
    texel, grid = FORMATS[name], PLACES[dimension][0]
    shape = grid if texel.channels == 1 else (*grid, texel.channels)
    src = np.random.default_rng(0).integers(0, 127, shape).astype(texel.dtype)
    dst = np.zeros(shape[::-1], texel.dtype).T
    copier(dimension, name, texel.scalar)(src=src, dst=dst, invocations=grid[::-1])
    assert np.array_equal(dst, src)


def test_floats_are_rounded_to_a_normalized_format_only_where_written():
    src, dst = np.full((3, 5, 3), 0.25), np.full((3, 5, 4), 0.123)
    copier("2d", "rgba8unorm")(src=src, dst=dst, invocations=(5, 2))
    assert (dst[:2] == [64 / 255, 64 / 255, 64 / 255, 1]).all()
    assert (dst[2] == 0.123).all()


def test_a_storage_texture_is_read_and_written():
    double = kernel(
        "textureStore(t, id.xy, 2 * textureLoad(t, id.xy));",
        t="texture_storage_2d<r32uint, read_write>",
    )
    image = np.arange(6).reshape(2, 3)
    double(t=image, invocations=(3, 2))
    assert image.tolist() == [[0, 2, 4], [6, 8, 10]]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [10, 20]),
        ({"filter": "linear"}, [12.5, 20]),
        ({"address_mode": "repeat"}, [10, 10]),
        ({"address_mode_u": "mirror-repeat", "address_mode": "repeat"}, [10, 20]),
    ],
)
def test_samplers(options, expected):
    sample = kernel(
        "out[id.x] = textureSampleLevel(t, s, vec2(0.375 + 0.875 * f32(id.x), 0.5), 0.0).x;",
        t="texture_2d<f32>",
        s="sampler",
        out="array<f32>",
    )
    out = np.zeros(2)
    sample(t=np.float32([[10, 20]]), s=options, out=out, invocations=2)
    assert out.tolist() == expected


@pytest.mark.parametrize(
    ("changes", "kind", "message"),
    [
        ({"src": np.zeros(5)}, errors.LayoutError, r"axes \(height, width\)"),
        ({"src": np.zeros((3, 5, 5))}, errors.LayoutError, "up to 4 channels"),
        ({"src": np.zeros((3, 5), int)}, errors.LayoutError, "holds int64. Convert it to uint8"),
        ({"src": np.zeros((0, 5))}, errors.BindingError, "`src` is empty"),
        ({"src": [[1.0]]}, errors.BindingError, "takes a NumPy array, not a list"),
        ({"src": np.zeros((1, 1 << 17), "u1")}, errors.LimitError, "max-texture-dimension-2d"),
        ({"dst": np.zeros((3, 5), "u1")}, errors.LayoutError, "4 channels there, and 1"),
        ({"dst": np.full((3, 5, 4), 255.0)}, errors.LayoutError, "from 0 to 1"),
    ],
)
def test_arrays_that_do_not_fit(changes, kind, message):
    values = {"src": np.zeros((3, 5)), "dst": np.zeros((3, 5, 4), "u1")}
    with pytest.raises(kind, match=message):
        copier("2d", "rgba8unorm")(values | changes, workgroups=1)


@pytest.mark.parametrize(
    ("declared", "value", "message"),
    [
        ("sampler", {"fliter": "linear"}, "did you mean 'filter'"),
        ("sampler", {"filter": "cubic"}, "Choose from 'nearest', 'linear'"),
        ("sampler", "linear", "takes a dict"),
        ("sampler_comparison", {}, "line 1 is a sampler_comparison"),
        ("texture_depth_2d", np.zeros((1, 1)), "line 1 is a texture_depth_2d"),
    ],
)
def test_handles_that_are_refused(declared, value, message):
    with pytest.raises(errors.BindingError, match=message):
        kernel("_ = it;", it=declared)(it=value, workgroups=1)
