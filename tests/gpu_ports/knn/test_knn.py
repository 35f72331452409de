import numpy as np
import pytest

import matrixlog as ml
from gpu_ports.common.errors import DTypeError, InputError
from gpu_ports.knn import knn, reference
from gpu_ports.knn.bench import clustered, uniform


def brute_force(points, k, queries=None, rows=None):
    asked = points if queries is None else queries
    rows = np.arange(len(asked)) if rows is None else rows
    with np.errstate(over="ignore"):
        x, y, z = ((points[:, axis] - asked[rows, axis, None]) ** 2 for axis in range(3))
        distances = x + y + z
    ranks = distances.view(np.uint32).astype(np.int64) << 32 | np.arange(len(points))
    if queries is None:
        ranks[np.arange(len(rows)), rows] = np.iinfo(np.int64).max
    indices = np.sort(np.partition(ranks, k - 1)[:, :k]) & 0xFFFFFFFF
    return indices, np.take_along_axis(distances, indices, axis=1)


def assert_exact(found, points, k, queries=None, most=1000):
    indices, distances = map(np.asarray, found)
    count = len(points if queries is None else queries)
    assert (indices.dtype, distances.dtype) == (np.uint32, np.float32)
    assert indices.shape == distances.shape == (count, k)
    rows = np.unique(np.linspace(0, count - 1, most, dtype=int))
    expected = brute_force(points, k, queries, rows)
    np.testing.assert_array_equal(indices[rows], expected[0])
    np.testing.assert_array_equal(distances[rows], expected[1])


def with_outliers(rng, n):
    points = uniform(rng, n)
    points[::50] = rng.standard_normal((len(points[::50]), 3)) * 1e6
    points[1], points[2] = 3e38, -3e38
    return points


CLOUDS = {
    "uniform": uniform,
    "clustered": clustered,
    "lattice": lambda rng, n: rng.integers(-8, 8, (n, 3)).astype(np.float32),
    "one place": lambda rng, n: np.full((n, 3), 2.5, np.float32),
    "five places": lambda rng, n: uniform(rng, 5)[rng.integers(0, 5, n)],
    "signed zeros": lambda rng, n: rng.choice(np.float32([0.0, -0.0]), (n, 3)),
    "axis": lambda rng, n: uniform(rng, n) * np.float32([0, 1, 0]),
    "slanted line": lambda rng, n: uniform(rng, n)[:, :1] * np.float32([1, -2, 3]),
    "plane": lambda rng, n: uniform(rng, n) * np.float32([1, 1, 0]),
    "outliers": with_outliers,
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("cloud", CLOUDS)
def test_clouds_of_every_shape(cloud, rng):
    # At this size a search that fails to prune runs into lavapipe's limit on loops.
    points = CLOUDS[cloud](rng, 70_000 if cloud in ("one place", "outliers") else 10_000)
    assert_exact(knn(points, 16), points, 16, most=200)


@pytest.mark.parametrize("k", [1, 2, 7, 33, 64])
def test_every_k(k, rng):
    points = reference.inputs(rng, 700)["points"]
    assert_exact(knn(points, k), points, k)
    assert_exact(knn(points[: k + 1], k), points[: k + 1], k)


@pytest.mark.parametrize("count", [3, 8, 9, 16, 17, 255, 256, 257, 1025])
def test_sizes_around_full_trees(count, rng):
    points = uniform(rng, count)
    assert_exact(knn(points, 2), points, 2)


@pytest.mark.parametrize(("count", "asked"), [(7, 1), (7, 300), (3000, 500)])
def test_separate_queries(count, asked, rng):
    points = CLOUDS["lattice"](rng, count)
    queries = rng.integers(-30, 30, (asked, 3)).astype(np.float32) / 2
    assert_exact(knn(points, 7, queries), points, 7, queries)


def test_a_query_at_a_point_finds_it(rng):
    points = uniform(rng, 50)
    indices, distances = knn(points, 1, queries=points)
    assert indices[:, 0].tolist() == list(range(50)) and not distances.any()


def test_the_reference_is_exact(rng):
    points, queries = reference.inputs(rng, 90)["points"], uniform(rng, 10)
    assert_exact(reference.knn(points, 6), points, 6)
    assert_exact(reference.knn(points, 6, queries), points, 6, queries)


def test_device_arrays_stay_on_the_device(rng):
    points = uniform(rng, 301)
    found = knn(ml.DeviceArray(points)[1:], 7, ml.DeviceArray(points)[5:9])
    assert all(isinstance(each, ml.DeviceArray) for each in found)
    assert_exact(found, points[1:], 7, points[5:9])


def test_results_past_one_binding(rng, monkeypatch):
    monkeypatch.setitem(ml.device().limits, "max-storage-buffer-binding-size", 1 << 14)
    points, queries = uniform(rng, 1000), uniform(rng, 3000)
    assert_exact(knn(points, 16), points, 16)
    assert_exact(knn(points, 1, queries), points, 1, queries)
    with pytest.raises(InputError, match=r"3,000 points are too many.*enough for 1,024"):
        knn(queries, 1)


def test_a_search_too_long_for_the_driver_is_right_or_an_error(rng):
    # From the centre of a sphere every box is nearer than every point.
    points = rng.standard_normal((60_000, 3), np.float32)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    centre = np.zeros((1, 3), np.float32)
    try:
        found = knn(points, 2, centre)
    except ml.MatrixlogError as error:
        assert "cut a loop short" in str(error)
    else:
        assert_exact(found, points, 2, centre)


def test_strided_read_only_and_other_types(rng):
    wide = rng.integers(0, 9, (40, 6))
    points = wide[:, ::2].astype(np.float32)
    strided = wide.astype(np.float32)[:, ::2]
    strided.flags.writeable = False
    for given in (strided, wide[:, ::2], points.astype(">f4"), points.tolist()):
        assert_exact(knn(given, 2), points, 2)


def assert_as_in_float64(found, points, k, queries=None):
    asked = points if queries is None else np.asarray(queries)
    squared = ((asked[:, None].astype(float) - np.asarray(points)) ** 2).sum(axis=2)
    if queries is None:
        np.fill_diagonal(squared, np.inf)
    indices, distances = map(np.asarray, found)
    np.testing.assert_array_equal(indices, np.argsort(squared, axis=1, kind="stable")[:, :k])
    np.testing.assert_allclose(distances, np.take_along_axis(squared, indices, 1), rtol=1e-5)


@pytest.mark.parametrize("columns", [2, 3])
def test_map_coordinates_keep_their_precision(columns, rng):
    points = (rng.random((900, 3)) * (20, 20, 2) + (500_000, 5_400_000, 300))[:, :columns]
    assert_as_in_float64(knn(points, 7), points, 7)
    assert_as_in_float64(knn(points[50:], 7, points[:50]), points[50:], 7, points[:50])


def test_float64_sites_too_far_apart_for_any_one_origin(rng):
    sites = rng.uniform(-1e6, 1e6, (3, 3))
    points = sites[rng.integers(0, 3, 900)] + rng.random((900, 3))
    assert_as_in_float64(knn(points, 7), points, 7)


def test_float64_on_the_host_against_float32_on_the_device(rng):
    precise, rounded = rng.random((300, 3)) + 1e3, ml.DeviceArray(uniform(rng, 300) + 1e3)
    assert_as_in_float64(knn(precise, 7, rounded), precise, 7, rounded)
    assert_as_in_float64(knn(rounded, 7, precise), rounded, 7, precise)


@pytest.mark.parametrize("place", [np.asarray, ml.DeviceArray])
def test_two_columns_and_a_fourth_that_is_ignored(place, rng):
    points = uniform(rng, 500)
    assert_exact(knn(place(points[:, :2]), 7), points * np.float32([1, 1, 0]), 7)
    padded = place(np.insert(points, 3, np.nan, axis=1))
    assert_exact(knn(padded, 7, points[:9]), points, 7, points[:9])
    with pytest.raises(InputError, match="both be 2D or both 3D"):
        knn(padded, 7, points[:, :2])


def test_integers_that_float64_cannot_hold_are_not_rounded_silently():
    with pytest.warns(UserWarning, match="rounded to float64"):
        knn([[2**60, 0], [2**60 + 1, 0], [2**60 + 3, 0]], 1)


def test_no_queries(rng):
    nothing = np.zeros((0, 3), np.float32)
    assert knn(nothing, 4)[0].shape == knn(uniform(rng, 9), 4, nothing)[1].shape == (0, 4)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("place", [np.asarray, ml.DeviceArray])
def test_non_finite_coordinates_are_refused_by_row(value, place, rng):
    points = uniform(rng, 600)
    points[[417, 590], 2] = value
    with pytest.raises(InputError, match=rf"row 417 of points is not finite.*{value}"):
        knn(place(points), 2)
    with pytest.raises(InputError, match="row 417 of queries"):
        knn(points[:9], 2, place(points))


@pytest.mark.parametrize(
    ("points", "k", "error", "message"),
    [
        (np.zeros((99, 3)), 0, InputError, "from 1 to 64, not 0"),
        (np.zeros((99, 3)), 65, InputError, "from 1 to 64, not 65"),
        (np.zeros((99, 3)), 2.0, InputError, "integer"),
        (np.zeros((4, 3)), 4, InputError, "only 3 points besides itself"),
        (np.zeros((9, 5)), 1, InputError, r"or \(n, 4\), not \(9, 5\)"),
        (np.ma.masked_all((9, 3)), 1, InputError, "masked array"),
        (np.zeros((9, 3), complex), 1, DTypeError, "not complex128"),
        (np.full((9, 3), 1e300), 1, InputError, "row 0 of points is not finite in float32"),
    ],
)
def test_bad_arguments(points, k, error, message):
    with pytest.raises(error, match=message):
        knn(points, k)
