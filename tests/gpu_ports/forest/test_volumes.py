import dask.array
import numpy as np
import pytest
from scipy import ndimage

import matrixlog as ml
from gpu_ports.common.errors import InputError
from gpu_ports.forest import Features, Forest, volumes
from gpu_ports.forest.filters import KINDS
from gpu_ports.forest.volume_bench import scipy_response

SOME = Features({"smoothing": [1.6], "structure_tensor": [0.7]}, axes="zyx", two_step=True)


@pytest.mark.parametrize("shape", [(9, 11, 13), (1, 4, 5), (6, 2, 1)])
def test_every_kind_agrees_with_scipy(rng, shape):
    volume = rng.integers(0, 256, (*shape, 2), np.uint8)
    ours = Features(scales=[0.7, 1.6], axes="zyx")(volume)
    theirs = [
        scipy_response(volume[..., c], k, s) for k in KINDS for s in (0.7, 1.6) for c in (0, 1)
    ]
    np.testing.assert_allclose(ours, np.concatenate(theirs, -1), rtol=1e-5, atol=2e-3)


def test_a_voxel_size_scales_each_axis(rng):
    volume = rng.random((8, 20, 21), np.float32)
    ours = Features("smoothing", 2, axes="zyx", voxel_size=(0.4, 0.1, 0.2))(volume)[..., 0]
    theirs = ndimage.gaussian_filter(volume, (0.5, 2, 1), mode="mirror", truncate=3.5)
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize("curvatures", [(3, -2, 0.5), (1, 1, 1), (2, 2 + 1e-3, -1), (0, 0, 4)])
@pytest.mark.parametrize("scale", [1, 1e-20, 1e20])
def test_the_hessian_of_a_quadric_is_per_unit_of_length(rng, curvatures, scale):
    turn = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    places = (np.moveaxis(np.indices((9, 9, 9)), 0, -1) - 4) * [3, 1, 2]
    volume = scale * 0.5 * ((places @ turn) ** 2 @ curvatures)
    found = Features("hessian", 1, axes="zyx", voxel_size=(3, 1, 2))(volume)[4, 4, 4] / scale
    np.testing.assert_allclose(found, sorted(curvatures, reverse=True), atol=3e-5)


def test_scales_in_2d_filter_each_slice_alone(rng):
    volume = rng.random((4, 9, 8), np.float32)
    mixed = Features("hessian", [1, 2], axes="zyx", in_2d=[1])(volume)
    np.testing.assert_array_equal(mixed[..., :2], Features("hessian", 1)(volume[..., None]))
    np.testing.assert_array_equal(mixed[..., 2:], Features("hessian", 2, axes="zyx")(volume))


def test_every_way_of_tiling_gives_the_same_bits(rng, monkeypatch):
    stack = rng.integers(0, 256, (2, 21, 19, 17, 1), np.uint8)
    whole = SOME(stack)
    np.testing.assert_array_equal(SOME(stack[1, ..., 0], tile=10), whole[1])
    np.testing.assert_array_equal(SOME(ml.DeviceArray(stack), tile=5).numpy(), whole)
    lazy = SOME(dask.array.from_array(stack[0, ..., 0], chunks=(8, 19, 9)))
    np.testing.assert_array_equal(lazy.compute(scheduler="synchronous"), whole[0])

    long, shares = rng.random((90, 6, 7), np.float32), []
    whole = SOME(long)
    monkeypatch.setattr(volumes, "_MEMORY", 150_000)
    with ml.device().memory_meter() as meter:
        np.testing.assert_array_equal(SOME(long, progress=shares.append), whole)
    assert len(shares) > 1 and meter.peak_bytes <= 150_000
    monkeypatch.setattr(volumes, "_MEMORY", 1000)
    with pytest.raises(InputError, match="no tile of this volume fits"):
        SOME(long)


def test_only_3d_features_tell_a_sheet_from_a_block_and_they_are_saved(rng, tmp_path):
    def example():
        volume = rng.normal(0, 0.05, (16, 6, 6)).astype(np.float32)
        volume[3] += 1
        volume[8:] += 1
        labels = np.zeros(volume.shape, np.uint8)
        labels[3], labels[12] = 1, 2
        return volume, labels

    features = Features("laplacian", 1, axes="zyx", voxel_size=(2, 1, 1))
    (a, labels), (b, _), (unseen, _) = example(), example(), example()
    # Each image has labels of one class only.
    forest = Forest.train([a, b], [labels * (labels == n) for n in (1, 2)], features, trees=5)
    forest.save(tmp_path / "model")
    loaded = Forest.load(tmp_path / "model")
    assert loaded.features == features != Features("laplacian", 1, axes="zyx")
    np.testing.assert_array_equal(loaded.predict(image=unseen)[labels > 0], labels[labels > 0])


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: Features(axes="xyz"), "'yx' or 'zyx'"),
        (lambda: Features(axes="zyx", voxel_size=(1, 1)), "3 lengths"),
        (lambda: Features(axes="zyx", voxel_size=(0, 1, 1)), "a voxel's side"),
        (lambda: Features(axes="zyx", in_2d=[2]), "no feature has"),
        (lambda: SOME(np.zeros((4, 4))), r"\(z, y, x\) or"),
        (
            lambda: Forest.train([np.eye(3)] * 2, [np.eye(3, dtype=int)]),
            "2 images, and labels for 1",
        ),
        (
            lambda: Forest.train([np.eye(3), np.eye(3, dtype="u1")], [np.eye(3, dtype=int)] * 2),
            "same",
        ),
    ],
)
def test_bad_settings_are_named(attempt, words):
    with pytest.raises(InputError, match=words):
        attempt()
