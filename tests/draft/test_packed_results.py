"""Kernels that write arrays of 8 or 16 bits a word at a time, or read such words."""

import numpy as np
import pytest

import matrixlog as ml

PACKED = {
    "a row": """
        def f(a):
            out = np.empty(len(a), np.int8)
            for i in range(len(a)):
                out[i] = a[i, 0, 0] % 200 - 100
            return out, out[-1]
    """,
    "inside a border, transposed": """
        def f(a):
            word, part = a.shape[:2]
            out = np.zeros((part, word), np.uint16)
            for y in range(1, word - 1):
                for x in range(2, part):
                    if a[y, x, 0] % 2:
                        out[x, y] = a[y - 1, x, 0]
                    else:
                        out[x, y] = 1000 // a[y + 1, x, 0]
            return out, out.copy()
    """,
    "three axes": "def f(a): return (a * 7).astype(np.uint8)",
    "no cells": """
        def f(a):
            out = np.zeros((len(a), a.shape[1] - 1), np.int16)
            for y in range(len(a)):
                for x in range(a.shape[1] - 1):
                    out[y, x] = -a[y, x, 0]
            return out
    """,
}
NOT_PACKED = {
    "from the end": "for i in range(-2, n - 2): out[i] = a[i, 0, 0] % 9",
    "sometimes": "for i in range(n + 5):\n        if i < n: out[i] = 7",
    "twice": "for i in range(n): out[i] = 3\n    for i in range(n // 2): out[i] = 4",
    "in steps": "for k in range(n):\n        for i in range(n - k): out[i] += 1",
}
SHAPES = [(2, 1, 1), (3, 3, 1), (7, 5, 3), (41, 34, 2)]


def cells(shape):
    return np.random.default_rng(0).integers(1, 300, shape, dtype=np.int32)


@pytest.mark.parametrize("name", PACKED)
def test_packed_results(define, drafted, outcome, name):
    f = define(PACKED[name])
    fast = drafted(f, cells((20, 21, 22)))
    assert "makes whole words" in fast.source
    for shape in SHAPES:
        assert outcome(f, fast, lambda shape=shape: (cells(shape),)) == "right"
    got, want = fast(ml.DeviceArray(cells(SHAPES[2]))), f(cells(SHAPES[2]))
    if isinstance(want, tuple):
        got, want = got[0], want[0]
    np.testing.assert_array_equal(got.numpy(), want, strict=True)


def test_a_value_that_does_not_fit_still_raises(define, drafted, outcome):
    f = define("""
        def f(a):
            out = np.zeros(len(a), np.uint8)
            for i in range(len(a)):
                out[i] = int(a[i])
            return out
    """)
    fast = drafted(f, np.arange(20))
    assert "packed=True" in fast.source
    assert outcome(f, fast, lambda: (np.arange(257),)) == "OverflowError"


@pytest.mark.parametrize("name", NOT_PACKED)
def test_other_stores_keep_their_meaning(define, drafted, outcome, name):
    start = "def f(a):\n    n = len(a)\n    out = np.zeros(n, np.uint8)"
    f = define(f"{start}\n    {NOT_PACKED[name]}\n    return out")
    fast = drafted(f, cells((20, 2, 2)))
    for shape in SHAPES:
        assert outcome(f, fast, lambda shape=shape: (cells(shape),)) == "right"


FROM_PACKED = {
    "a tiled wavefront": """
        def f(a):
            s = np.zeros((a.shape[0] + 1, a.shape[1] + 1), np.int64)
            for y in range(a.shape[0]):
                for x in range(a.shape[1]):
                    s[y + 1, x + 1] = a[y, x] + s[y, x + 1] + s[y + 1, x] - s[y, x]
            return s
    """,
    "a product": """
        def f(a):
            g = np.zeros((len(a), len(a)), np.int64)
            for i in range(len(a)):
                for j in range(len(a)):
                    for k in range(a.shape[1]):
                        g[i, j] += int(a[i, k]) * int(a[j, k])
            return g
    """,
    "a scan": "def f(a): return np.cumsum(a, axis=1)",
    "a selection": "def f(a): return a[a > 50]",
}


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16])
@pytest.mark.parametrize("name", FROM_PACKED)
def test_other_forms_of_kernel_read_packed_arguments(define, drafted, outcome, name, dtype):
    f = define(FROM_PACKED[name])
    fast = drafted(f, cells((18, 21)).astype(dtype))
    assert "packed=True" in fast.source
    for shape in [(1, 1), (3, 5), (67, 131)]:
        assert outcome(f, fast, lambda shape=shape: (cells(shape).astype(dtype),)) == "right"
