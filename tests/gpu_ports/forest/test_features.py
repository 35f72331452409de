import numpy as np
import pytest
from scipy import ndimage

import matrixlog as ml
from gpu_ports.forest import Features, reference
from gpu_ports.forest.filters import KINDS


@pytest.mark.parametrize("convention", ["direct", "twostep"])
@pytest.mark.parametrize("kind", KINDS)
def test_responses_match_vigra(shared, kind, convention):
    vigra = np.load(shared("data/ihc_features.npz"))
    expected = np.moveaxis(vigra[f"{convention}_{kind}"], 0, 2).reshape(48, 56, -1)
    features = Features(kind, vigra["scales"], two_step=convention == "twostep")
    tolerance = 3e-3 if kind == "structure_tensor" else 4e-4
    np.testing.assert_allclose(features(vigra["image"]), expected, rtol=0, atol=tolerance)


def scipy_smoothing(image, sigma, window=3.5):
    radius = max(1, int(window * sigma + 0.5))
    return ndimage.gaussian_filter(image.astype(float), sigma, mode="mirror", radius=radius)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (2, 3), (33, 65), (70, 31)])
def test_smoothing_matches_scipy_even_where_the_kernel_is_wider(rng, shape):
    image = rng.uniform(0, 255, shape).astype(np.float32)
    scales = [0.1, 0.7, 10.0]
    expected = np.stack([scipy_smoothing(image, sigma) for sigma in scales], axis=-1)
    np.testing.assert_allclose(Features("smoothing", scales)(image), expected, atol=2e-4)


def test_two_steps_smooth_first_and_then_filter_at_scale_one(rng):
    image = rng.uniform(0, 255, (20, 21))
    expected = [
        scipy_smoothing(scipy_smoothing(image, before), after, window=2)
        for before, after in [(0.7, 0.7), (8**0.5, 1.0)]
    ]
    found = Features("smoothing", [0.7, 3], two_step=True)(image)
    np.testing.assert_allclose(found, np.stack(expected, axis=-1), atol=2e-4)


def test_all_kinds_match_the_loops_in_their_order_of_columns(rng):
    image = rng.integers(0, 256, (6, 5, 3), np.uint8)
    found = Features(scales=reference.SIGMA)(image)
    np.testing.assert_allclose(found, reference.features(image), rtol=1e-5, atol=1e-3)


def test_derivatives_of_a_quadratic_are_exact():
    y, x = np.mgrid[-15:16, -15:16]
    found = Features(["laplacian", "gradient_magnitude", "hessian"], 2)(x**2 - 3 * y**2 + 5 * x)
    np.testing.assert_allclose(found[15, 15], [-4, 5, 2, -6], atol=1e-4)


def test_columns_run_by_scale_and_then_by_channel(rng):
    image = rng.random((5, 6, 5), np.float32)
    found = Features("hessian", [1, 2])(image).reshape(5, 6, 2, 5, 2)
    np.testing.assert_array_equal(found[:, :, 1, 3], Features("hessian", 2)(image[:, :, 3]))


def test_the_default_is_ilastiks_choice():
    assert Features().per_channel == 49
    assert Features().kinds["smoothing"] == (0.3, *Features().kinds["hessian"])


@pytest.mark.parametrize("dtype", ["u1", "u2", ">u2", "i2", "i8", "f2", "f4", "f8", "?"])
def test_pixels_keep_their_own_range(rng, dtype):
    image = rng.uniform(0, 255 if dtype == "u1" else 30000, (7, 5, 3)).astype(dtype)
    image.flags.writeable = False
    features = Features("smoothing", 1)
    view = image[::-1, :, ::-1]
    np.testing.assert_array_equal(features(view), features(view.astype(np.float32)))


@pytest.mark.parametrize("scale", [1e-12, 1e15])
def test_the_structure_tensor_keeps_its_range(rng, scale):
    image, features = rng.random((9, 9)), Features("structure_tensor", 1)
    np.testing.assert_allclose(features(image * scale) / scale**2, features(image), atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"kinds": "sobel"}, "no feature named 'sobel'"),
        ({"kinds": []}, "at least one feature"),
        ({"scales": []}, "at least one scale"),
        ({"scales": [0]}, "from 0.1 to 1000"),
        ({"scales": [float("nan")]}, "from 0.1 to 1000"),
        ({"scales": "1,2"}, "must be a number"),
        ({"window": 0}, "`window`"),
        ({"kinds": {"hessian": [1]}, "scales": [1]}, "not in both"),
    ],
)
def test_bad_settings_are_refused(arguments, words):
    with pytest.raises(ml.MatrixlogError, match=words):
        Features(**arguments)


@pytest.mark.parametrize(
    "image", [np.zeros(5), np.zeros((4, 4, 0)), np.zeros((4, 4), complex), [[1], [1, 2]], "a.png"]
)
def test_what_is_no_image_is_refused(image):
    with pytest.raises(ml.MatrixlogError, match="image"):
        Features()(image)
