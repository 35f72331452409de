import numpy as np
import pytest

import matrixlog as ml
from gpu_ports.window_attention import Windows
from gpu_ports.window_attention.samples import surface_voxels

LEAST, GREATEST = -(2**31), 2**31 - 1


def assert_partition(coords, window, shift):
    windows = Windows(coords, window, shift)
    cells = coords.astype(np.int64)
    cells[:, 1:] = (cells[:, 1:] - shift) // window
    sizes = np.unique(cells, axis=0, return_counts=True)[1]
    order, starts = windows.order.numpy(), windows.starts.numpy()
    assert order.dtype == starts.dtype == np.uint32
    assert np.array_equal(order, np.lexsort(np.hstack([cells, coords]).T[::-1]))
    assert np.array_equal(starts, [0, *np.cumsum(sizes)])
    assert (len(windows), windows.pairs) == (len(sizes), sizes @ sizes)


@pytest.mark.parametrize("count", [1, 2, 127, 128, 129, 1500])
@pytest.mark.parametrize(
    ("window", "shift"), [(7, 0), (7, 3), (1, 0), (4, -9), (64, 5), ((2, 3, 5), (1, 0, 2))]
)
def test_groups_by_floor_division(cloud, count, window, shift):
    assert_partition(cloud(count, batches=3), window, shift)


@pytest.mark.parametrize(("window", "shift"), [(1, 0), (2, 1), (7, 3), (7, 2**40)])
def test_coordinates_and_batches_may_span_all_of_int32(rng, window, shift):
    ends = [LEAST, LEAST + 1, LEAST + 6, -1, 0, GREATEST - 6, GREATEST - 1, GREATEST]
    coords = rng.permutation(np.unique(rng.choice(ends, (900, 4)), axis=0))
    assert_partition(coords, window, shift)


@pytest.mark.parametrize("outlier", [200, 5_000, 10**8])
def test_more_tokens_than_sixteen_bits_count(rng, outlier):
    """The outlier decides between the counting sort, one radix sort and several."""
    assert_partition(np.vstack([surface_voxels(rng, 140_000), [9, *[outlier] * 3]]), 7, 3)


@pytest.mark.parametrize("last", [2**18 - 1, 2**18])
def test_at_the_most_windows_that_are_counted(last):
    assert_partition(np.array([[0, 0, 0, last], [0, 0, 0, 0], [0, 0, 0, last - 1]]), 1, 0)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint32, np.int64, ">i4"])
def test_takes_any_integers(cloud, dtype):
    assert_partition(np.asfortranarray((cloud(50) + 6).astype(dtype)), 3, 1)


@pytest.mark.parametrize("spread", [1, 1000])
@pytest.mark.parametrize(("first", "second"), [(0, 1), (3, 299)])
def test_names_a_duplicate_voxel(cloud, first, second, spread):
    coords = cloud(300) * spread
    coords[[first, second]] = 0, -40, 2, 5
    with pytest.raises(ml.MatrixlogError, match=rf"\(0, -40, 2, 5\).* rows {first} and {second}"):
        Windows(coords)


def test_a_flood_of_duplicates_is_refused_at_once():
    coords = np.zeros((100_000, 4), int)
    coords[::2, 3] = 1
    with pytest.raises(ml.MatrixlogError, match=r"duplicate voxel \(0, 0, 0, 0\)"):
        Windows(coords, window=2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.zeros((2, 3), int),), r"coords must have shape \(N, 4\), not \(2, 3\)"),
        (([[0, 0, 0, 0], [1]],), "coords is not an array"),
        ((np.zeros((1, 4)),), "integers, not float64"),
        (([[0, 2**31, 0, 0]],), "does not fit in int32"),
        (([[0, 0, 0, 0]], 0), "window must be from 1 to 64"),
        (([[0, 0, 0, 0]], 65), "window must be from 1 to 64"),
        (([[0, 0, 0, 0]], (7, 7)), "window must be an integer or three"),
        (([[0, 0, 0, 0]], 7, 3.5), "shift must be an integer or three"),
    ],
)
def test_refuses(arguments, message):
    with pytest.raises(ml.MatrixlogError, match=message):
        Windows(*arguments)


def test_refuses_a_device_array_of_another_type():
    with pytest.raises(ml.MatrixlogError, match="DeviceArray of int32, not of float32"):
        Windows(ml.DeviceArray.zeros((1, 4)))
