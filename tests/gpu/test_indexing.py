import numpy as np
import pytest

import matrixlog as ml
from matrixlog.model.gpu_errors import BadIndexError, BindingError

RECORD = np.dtype([("id", "u4"), ("at", "f4", 2)])


def cells(rng, shape, dtype):
    count = np.prod(shape, dtype=int) * np.dtype(dtype).itemsize
    return rng.integers(0, 100, count, np.uint8).view(dtype).reshape(shape)


@pytest.mark.parametrize(
    ("dtype", "row", "index_type"),
    [
        ("f4", (), "i4"),
        ("f4", (3,), "u4"),
        ("f8", (2, 2), "i8"),
        (RECORD, (), "i4"),
        ("u1", (3,), "i4"),
        ("f2", (), "i4"),
        ("u4", (), "i1"),
    ],
)
def test_gather_and_scatter_on_views_are_numpys(dtype, row, index_type):
    rng = np.random.default_rng(0)
    host = cells(rng, (50, *row), dtype)
    picks = rng.integers(0 if index_type[0] == "u" else -46, 46, (101, 3)).astype(index_type)
    array, indices = ml.DeviceArray(host, dtype), ml.DeviceArray(picks, index_type)
    assert np.array_equal(array[3:49][indices[1:]], host[3:49][picks[1:]])
    for count, shape in ((100, (100, 3, *row)), (5, row), (2, ())):
        values = cells(rng, shape, dtype)
        array[3:49][indices[1 : 1 + count]] = ml.DeviceArray(values, dtype)
        host[3:49][picks[1 : 1 + count]] = values
        assert np.array_equal(array, host)


def test_host_indices_and_values_slices_and_overlap():
    host = np.array([2, 0, 1, 3, 4])
    array = ml.DeviceArray(host)
    for each in (host, array):
        each[each[:3]] = each[2:].copy() if each is host else each[2:]
        each[[0, -1]] = 7
        each[1:3] = each[np.array([3, 2])]
        each[3] = 9
        each[:2] = [6]
        each[[]] = 5
    assert array.numpy().tolist() == host.tolist()
    assert array[[]].shape == (0,)


@pytest.mark.parametrize(
    ("bad", "dtype"), [(4, "i4"), (-5, "i4"), (2**32 - 1, "u4"), (2**32, "i8"), (-(2**32), "i8")]
)
def test_a_bad_index_is_raised_at_the_next_read_back(bad, dtype):
    array, indices = ml.DeviceArray([5, 6, 7, 8]), ml.DeviceArray([1, bad, 3], dtype)
    message = rf"test_indexing.py:\d+: index {bad}, at position 1 .* for 4 rows"
    picked = array[indices]
    with pytest.raises(BadIndexError, match=message):
        picked.numpy()
    assert picked.numpy().tolist() == [6, 0, 8]
    array[indices] = 1
    with pytest.raises(IndexError, match=message):
        ml.device().synchronize()
    assert array[[0, 1, 2, 3]].numpy().tolist() == [5, 6, 7, 8]


@pytest.mark.parametrize(
    ("act", "kind", "message"),
    [
        (lambda a: a[np.ones(4, bool)], BindingError, "mask"),
        (lambda a: a[ml.DeviceArray(np.ones(4, bool))[1:]], BindingError, "mask"),
        (lambda a: a[[0.5]], BindingError, "integers"),
        (lambda a: a[0, 1], BindingError, "one array of indices"),
        (lambda a: a[:0][[0]], BadIndexError, "no rows"),
        (lambda a: a.__setitem__([0, 1, 2], [1, 2, 3]), BindingError, r"shape \(3, 2\)"),
        (lambda a: a.__setitem__(slice(3), np.zeros((2, 3))), BindingError, r"shape \(3, 2\)"),
        (lambda a: a.__setitem__([0], ml.DeviceArray([1, 2])), BindingError, "assign int32"),
    ],
)
def test_misuse(act, kind, message):
    with pytest.raises(kind, match=message):
        act(ml.DeviceArray.zeros((4, 2)))


def test_check_follows_both():
    def reference(a, source, target, out):
        for i in range(len(source)):
            out[target[i]] = a[source[i]]

    def right(a, source, target, out):
        result = ml.DeviceArray(out)
        result[ml.DeviceArray(target)] = ml.DeviceArray(a)[ml.DeviceArray(source)]
        result.numpy(out)

    a = np.random.default_rng(0).random(6, np.float32)
    arguments = a, np.int32([4, 0, 2, 5]), np.int32([1, 3, 1, 0]), np.zeros(5, np.float32)
    report = ml.check(reference, right, *arguments)
    assert report.ok and not report.findings
    assert not ml.check(reference, lambda a, s, t, out: right(a, s[::-1], t, out), *arguments).ok
