"""The cheap spellings of integer arithmetic, and operands whose class depends on the path."""

import numpy as np
import pytest


def kernels(fast):
    return "\n".join(x for x in fast.source.partition("@group")[2].split("\n") if "//" not in x)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.uint64])
def test_division_rounds_down_in_every_spelling(dtype, define, drafted, outcome):
    large = np.iinfo(dtype).max // 5 * 2 + 1
    f = define(f"""
        def f(a, b):
            out = np.zeros((len(a), 8), a.dtype)
            for i in range(len(a)):
                out[i, 0], out[i, 1] = a[i] // 16, a[i] % 8
                out[i, 2], out[i, 3] = a[i] // 7, a[i] % 7
                out[i, 4], out[i, 5] = a[i] // b[i], a[i] % b[i]
                out[i, 6], out[i, 7] = a[i] // {large}, a[i] % {large}
            return out
        """)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    some = [low, low + 1, -17, -16, -1, 0, 1, 6, 7, 100, 2**31 - 1, 2**31, 2**32, high]
    some = np.array([each for each in some if low <= each <= high], dtype)

    def make():
        return [each.ravel().copy() for each in np.meshgrid(some, some)]

    assert outcome(f, drafted(f, *make()), make) == "right"


def test_a_periodic_index_needs_no_division(define, drafted, outcome):
    f = define("""
        def f(a, k):
            n = len(a)
            out = np.zeros_like(a)
            for i in range(n):
                out[i] = a[(i - 1) % n] + 10 * a[(i + 1) % n] + 100 * a[i % n] - a[(i + k) % n]
            return out
        """)
    fast = drafted(f, np.arange(5), 2)
    assert kernels(fast).count("floor_mod(") == 1 and "%" not in kernels(fast)
    for n, k in [(1, 0), (1, -7), (2, 5), (5, -1), (5, 3), (0, 1)]:
        assert outcome(f, fast, lambda: (np.arange(n) ** 2 + 1, k)) == "right"  # noqa: B023


def test_a_sum_has_the_bits_that_its_loops_can_fill(define, drafted, outcome):
    f = define("""
        def f(a):
            out = np.zeros(len(a), np.int64)
            for i in range(len(a)):
                few = many = 0
                for j in range(i % 100):
                    few += int(a[i]) & 0xFFFFF
                    many += int(a[i])
                out[i] = few - many
            return out
        """)

    def make():
        return [np.full(100, 2**31 - 1, np.int32)]

    fast = drafted(f, *make())
    assert "few: i64" not in fast.source and "many: i64" in fast.source
    assert outcome(f, fast, make) == "right"


def test_a_product_with_a_constant_is_exact_or_a_fault(define, drafted, outcome):
    f = define("""
        def f(a):
            out = np.zeros_like(a)
            for i in range(len(a)):
                out[i] = int(a[i]) * 1000003 % 999983
            return out
        """)
    fast, most = drafted(f, np.arange(3)), (2**63 - 1) // 1000003
    assert outcome(f, fast, lambda: [np.array([most, -most, 5])]) == "right"
    assert outcome(f, fast, lambda: [np.array([most + 1])]) == "guarded"


def test_an_operand_that_is_pythons_on_one_path(define, drafted, outcome):
    f = define("""
        def f(a, b, k):
            for i in range(len(a)):
                a[i] += b[i] if b[i] > 0 else k
                a[i] ^= ~i & (int(b[i]) & 7 if k else a[i] & 1)
        """)

    def make(k):
        return lambda: (np.array([9, 9], np.uint32), np.array([0, 3]), k)

    fast = drafted(f, *make(1)())
    # A kernel cannot tell NumPy's OverflowError from a path on which Python goes on.
    assert outcome(f, fast, make(-2)) == "DraftError"
    assert outcome(f, fast, make(1)) in ("right", "guarded")
