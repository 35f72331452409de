import tracemalloc

import numpy as np
import pytest

import matrixlog as ml
from gpu_ports.forest import Features, tiles


@pytest.mark.parametrize("two_step", [False, True])
@pytest.mark.parametrize(("shape", "tile"), [((31, 43), 17), ((2, 50), 23), ((5, 4), 3)])
def test_tiles_give_the_same_bits(rng, shape, tile, two_step):
    image = rng.uniform(0, 255, (*shape, 2)).astype(np.float32)
    image[0, -1] = np.nan
    features = Features(scales=1.6, two_step=two_step)
    np.testing.assert_array_equal(features(image, tile=tile), features(image))


@pytest.mark.parametrize("tile", [None, 7, 30])
def test_a_stack_on_the_host_and_on_the_device(trained, scene, tile):
    planes = [scene[0][:33, :21], scene[0][-33:, -21:]]
    for method in (trained.predict, trained.predict_proba):
        expected = [method(image=plane) for plane in planes]
        np.testing.assert_array_equal(method(image=np.stack(planes), tile=tile and 20), expected)
        on_device = method(image=ml.DeviceArray(np.stack(planes)), tile=tile)
        np.testing.assert_array_equal(on_device.numpy(), expected)


@pytest.mark.parametrize("shape", [(0, 5, 3), (5, 0, 3), (0, 4, 4, 3)])
def test_empty_images(trained, shape):
    assert trained.predict_proba(image=np.zeros(shape, np.uint8)).shape == (*shape[:-1], 2)


def test_memory_is_bounded_on_both_sides(trained, scene, tmp_path, monkeypatch):
    large = np.tile(scene[0], (10, 8, 1))
    expected = trained.predict_proba(image=large)
    np.save(tmp_path / "image.npy", large)
    out = np.lib.format.open_memmap(tmp_path / "out.npy", "w+", np.float32, expected.shape)
    monkeypatch.setattr(tiles, "_MEMORY", 4 << 20)
    done = []
    tracemalloc.start()
    try:
        with ml.device().memory_meter() as meter:
            image = np.load(tmp_path / "image.npy", mmap_mode="r")
            assert trained.predict_proba(image=image, out=out, progress=done.append) is out
        _, host_peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(out, expected)
    assert meter.peak_bytes <= 4 << 20
    assert host_peak < expected.nbytes / 2
    assert len(done) > 10
    assert done == sorted(done)
    assert done[-1] == 1


def test_halos_that_fill_the_device_are_refused(monkeypatch):
    monkeypatch.setattr(tiles, "_MEMORY", 1 << 16)
    with pytest.raises(ml.MatrixlogError, match="no tile of this image fits"):
        Features("smoothing", 50)(np.zeros((500, 500)))


def test_plans_cover_each_pixel_once_within_the_budget(rng):
    for _ in range(300):
        height, width = (int(n) for n in np.exp(rng.uniform(0, 7, 2)))
        halo, pixels = int(rng.integers(1, 20)), int(rng.integers(2500, 40_000))
        seen = np.zeros((height, width), int)
        for ys, xs in tiles._plan(height, width, halo, pixels, None, bands=False):
            assert min(height, len(ys) + 2 * halo) * min(width, len(xs) + 2 * halo) <= pixels
            seen[ys.start : ys.stop, xs.start : xs.stop] += 1
        assert (seen == 1).all()
