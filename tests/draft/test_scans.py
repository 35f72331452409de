"""Running values, conditional counters and lists, against the loops themselves."""

import numpy as np
import pytest

import matrixlog as ml
from matrixlog.draft.compose import compose
from matrixlog.draft.errors import Declined
from matrixlog.draft.runtime.scanning import scan_of
from matrixlog.program import describe

SIZES = (0, 1, 2, 8, 9, 77, 4500)
"""Around a chunk of 8 iterations, and past a tile of 512 chunks."""


def floats(rng, n):
    return (rng.integers(-64, 64, n) / 16,)  # Exact, so that no comparison is a close call.


def gappy(rng, n):
    return (np.where(rng.random(n) < 0.3, np.nan, *floats(rng, n)),)


def ints(rng, n):
    return (rng.integers(-9, 10, n),)


def of(dtype, low, high):
    return lambda rng, n: (rng.integers(low, high, n, dtype=dtype),)


def flagged(rng, n):
    return *floats(rng, n), rng.random(n) < 0.1


def image(rng, n):
    return (rng.integers(-9, 10, (min(n, 11), n // 7 + min(n, 5))),)


def tall(rng, n):
    return floats(rng, (n, 3))


def each(step, first="0", out="np.zeros(len(a))", head="a"):
    """A function that notes a running value `s` after each step."""
    lines = "\n".join(f"        {line}" for line in step.split("\n"))
    return f"""
def f({head}):
    out, s = {out}, {first}
    for i in range(len(a)):
{lines}
        out[i] = s
    return out, s
"""


LIKE = "np.zeros_like(a)"
PROGRAMS = {
    "sum past 32 bits": (each("s += a[i]", out=LIKE), of(np.int64, -(2**50), 2**50)),
    "sum that wraps": (each("s += a[i]", out=LIKE), of(np.uint8, 0, 256)),
    "sum of words": (each("s -= a[i]", out=LIKE), of(np.int32, -(2**31), 2**31)),
    "exact sum": (each("s += int(a[i]) * 3", out=LIKE), ints),
    "product": (each("s *= 1 + a[i] / 500", "1.0"), floats),
    "product that wraps": (each("s *= 2 * a[i] + 1", "1", LIKE), ints),
    "xor": (each("s ^= a[i]", out=LIKE), of(np.uint32, 0, 2**32)),
    "and": (each("s &= a[i] | 1 << i % 60", "-1", LIKE), ints),
    "all so far": (each("s = s and a[i] < 3.9", "True", "np.zeros(len(a), bool)"), floats),
    "max": (each("s = max(s, a[i])", "-np.inf"), gappy),
    "max, term first": (each("s = max(a[i], s)", "-9.0"), gappy),
    "maximum": (each("s = np.maximum(s, a[i])", "-9.0"), gappy),
    "min by if": (each("if a[i] < s:\n    s = a[i]", "10**18", LIKE), ints),
    "min by continue": (each("if a[i] >= s:\n    continue\ns = a[i]", "9.0"), gappy),
    "last valid": (each("if not np.isnan(a[i]):\n    s = a[i]", "0.0"), gappy),
    "segments": (each("if b[i]:\n    s = 0.0\ns += a[i]", "1.0", head="a, b"), flagged),
    "max of segments": (each("if b[i] or a[i] > s:\n    s = a[i]", "0.0", head="a, b"), flagged),
    "streak": (each("s = s + 1 if a[i] > -5 else 0", out=LIKE), ints),
    "varying gain": (each("s = s * a[i] / 4.1 + i % 3", "2.0"), floats),
    "towards a goal": (each("gap = a[i] - s\ns += gap / (i + 1)", "0.0"), floats),
    "complex": (each("s = s * (0.6 + 0.7j) + a[i]", "1j", "np.zeros(len(a), complex)"), floats),
    "hash": (each("s = s * 31 + a[i]", "np.int64(7)", LIKE), ints),
    "rolling hash": (each("s = (s * 131 + int(a[i])) % 1_000_000_007", "-5", LIKE), ints),
    "generator": (each("s = (6364136223846793005 * s + 1) & (2**63 - 1)", "5", LIKE), ints),
    "saturating": (each("if a[i] > 0 and s < 3:\n    s += 1\nif a[i] < 0 < s:\n    s -= 1"), ints),
    "divisor": (each("s = math.gcd(s, 2 ** int(a[i] + 20) * 3)", out=LIKE), ints),
    "phase": (each("s = (s + a[i]) % 3.0", "0.5"), floats),
    "queue": (each("s = max(0.0, s + a[i])", "0.0"), floats),
    "battery": (each("s += a[i]\nif s > 20:\n    s = 20\nelif s < 0:\n    s = 0", "5", LIKE), ints),
    "kadane": (each("s = s + a[i] if s > 0 else a[i]", out=LIKE), ints),
    "envelope": (each("s = max(abs(a[i]), 0.9 * s)", "0.0"), floats),
    "hysteresis": (
        each("if s and a[i] < -3:\n    s = False\nelif not s and a[i] > 3:\n    s = True", "False"),
        floats,
    ),
    "states": (
        each("if s == 0 and a[i] > 5:\n    s = 1\nelif s == 1:\n    s = -1 if a[i] else 0\n"
             "elif a[i] < -5:\n    s = 0"),
        ints,
    ),
    "in place": ("""
        def f(a):
            for i in range(1, len(a)):
                a[i] += a[i - 1]
        """, ints),
    "backward, exclusive": ("""
        def f(a):
            out = np.zeros(len(a), np.int32)
            for i in range(len(a) - 2, -1, -1):
                out[i] = out[i + 1] + a[i + 1]
            return out
        """, ints),
    "wraps to the last cell": ("""
        def f(a):
            for i in range(len(a)):
                a[i] = a[i] + 0.5 * a[i - 1]
        """, floats),
    "every other": ("""
        def f(a):
            for i in range(2, len(a), 2):
                a[i] = max(a[i - 2], a[i - 1])
        """, ints),
    "fill in place": ("""
        def f(a):
            for i in range(1, len(a)):
                if np.isnan(a[i]):
                    a[i] = a[i - 1]
        """, gappy),
    "max in place": ("""
        def f(a):
            for i in range(1, len(a)):
                if a[i] < a[i - 1]:
                    a[i] = a[i - 1]
        """, gappy),
    "second order": ("""
        def f(x):
            y = np.zeros(len(x))
            for n in range(2, len(x)):
                y[n] = 0.2 * x[n] + 0.1 * x[n - 1] + 1.1 * y[n - 1] - 0.5 * y[n - 2]
            return y
        """, floats),
    "level and trend": ("""
        def f(x):
            level, trend, out = 1.0, 0.0, np.empty(len(x))
            for i, value in enumerate(x):
                last, level = level, 0.3 * value + 0.7 * (level + trend)
                trend = 0.1 * (level - last) + 0.9 * trend
                out[i] = level + trend
            return out, trend
        """, floats),
    "drawdown": ("""
        def f(a):
            total, peak, worst, since, ages = 0, 0, 0, 0, np.zeros(len(a), int)
            for i in range(len(a)):
                total += a[i]
                if total > peak:
                    peak, since = total, i
                worst = max(worst, peak - total)
                ages[i] = i - since
            return worst, ages
        """, ints),
    "only the last value": ("""
        def f(a):
            s = 0.0
            for value in a:
                s = 0.9 * s + value
            return s
        """, floats),
    "stored, then summed": ("""
        def f(a):
            size, far, total = np.empty(len(a)), np.empty(len(a)), 0.0
            for i in range(len(a)):
                size[i] = abs(a[i])
                total += size[i]
                far[i] = total
            return size, far
        """, floats),
    "counter": ("""
        def f(a):
            out, k = np.zeros(len(a)), 0
            for value in a:
                if value > 1:
                    out[k] = value
                    k += 1
            return out[:k].copy(), k
        """, floats),
    "counter in a cell": ("""
        def f(a):
            out, count = np.zeros((len(a), 2), int), np.zeros(1, int)
            for i in range(len(a)):
                if a[i] > 0:
                    count[0] += 1
                    out[count[0] - 1, 0] = i
                    out[count[0] - 1, 1] = a[i]
            return out, count
        """, ints),
    "compact in place": ("""
        def f(a):
            k = 0
            for i in range(len(a)):
                if a[i] != 0:
                    a[k] = a[i]
                    k += 1
            return k
        """, ints),
    "both ends": ("""
        def f(a):
            out, low, high = np.empty_like(a), 0, len(a) - 1
            for value in a:
                if value < 0:
                    out[low] = value
                    low += 1
                else:
                    out[high] = value
                    high -= 1
            return out
        """, ints),
    "sums of runs": ("""
        def f(a, b):
            out, k = np.zeros(len(a) + 1), 0
            for i in range(len(a)):
                k += b[i]
                out[k] += a[i]
            return out
        """, flagged),
    "repeats": ("""
        def f(a):
            out, k = np.zeros(4 * len(a), int), 0
            for i in range(len(a)):
                for j in range(a[i]):
                    out[k + j] = i
                k += a[i]
            return out
        """, of(np.int32, 0, 4)),
    "lists": ("""
        def f(a):
            where, sizes, others = [], [], []
            for i, value in enumerate(a):
                if value > 3:
                    where.append(i)
                    sizes.append(value / 2)
                    continue
                others.append(np.float32(value))
                if value < -3:
                    others.append(np.float32(0))
            return np.array(where), sizes, np.array(others)
        """, floats),
    "lists out of step": ("""
        def f(a):
            xs, ys = [], []
            for value in a:
                xs.append(value)
                if value > 0:
                    xs.append(-value)
                    ys.append(value + 100)
                ys.append(value + 200)
            return xs, ys
        """, ints),
    "flags in cells": ("""
        def f(a):
            on = np.empty(len(a), bool)
            for i in range(len(a)):
                on[i] = a[i] > 7 or (i > 0 and on[i - 1] and a[i] > -8)
            return on
        """, ints),
    "two updates for a key": ("""
        def f(keys):
            held, out = np.zeros(10, np.uint8), np.zeros((len(keys), 2), int)
            for i in range(1, len(keys)):
                held[keys[i]] += 77
                out[i, 0] = held[keys[i]]
                held[keys[i - 1]] -= i % 5
                out[i, 1] = held[keys[0]]
            return out, held
        """, ints),
    "list of every item": ("""
        def f(a):
            out, total = [], 0
            for value in a:
                total += value
                out.append(total)
            return np.array(out, dtype=np.int32)
        """, ints),
    "list with other items": ("""
        def f(a):
            edges = []
            edges.append(0)
            for i in range(1, len(a)):
                if a[i] != a[i - 1]:
                    edges.append(i)
            edges.append(len(a))
            return np.array(edges)
        """, of(np.int64, 0, 2)),
    "list from a nest": ("""
        def f(a):
            found = []
            for y in range(a.shape[0]):
                for x in range(a.shape[1]):
                    if a[y, x] > 6:
                        found.append(y * 1000 + x)
            return found
        """, image),
    "list of pairs": ("""
        def f(a):
            first, second = [], []
            for i in range(len(a)):
                for j in range(i + 1, min(len(a), i + 40)):
                    if a[i] == a[j]:
                        first.append(i)
                        second.append(j)
            return np.array(first), np.array(second)
        """, ints),
    "list by a test that rounds": ("""
        def f(a):
            found = []
            for i in range(1, len(a)):
                square = a[i] * a[i]
                if square + a[i - 1] * 0.5 < 3:
                    found.append(square)
            return np.array(found)
        """, floats),
    "comprehension": ("""
        def f(a):
            return [value * value for value in a if value % 3 == 0]
        """, ints),
    "through a nest": ("""
        def f(a):
            out, total = np.empty_like(a), 0
            for y, row in enumerate(a):
                for x, value in enumerate(row):
                    total += value
                    out[y, x] = total
            return out
        """, image),
    "in a loop of steps": ("""
        def f(a):
            s = 0.0
            for _ in range(3):
                for i in range(len(a)):
                    s = 0.5 * s + 0.5 * a[i]
                    a[i] = s
            return s
        """, floats),
    "down columns": ("""
        def f(a):
            for i in range(1, a.shape[0]):
                for j in range(a.shape[1]):
                    a[i, j] += 0.5 * a[i - 1, j]
        """, tall),
    "along rows": ("""
        def f(a):
            out, ends = np.empty_like(a), np.empty(len(a), int)
            for y in range(len(a)):
                total = y
                out[y, 0] = total
                for x in range(1, a.shape[1]):
                    total += a[y, x]
                    out[y, x] = total
                ends[y] = total
            return out, ends
        """, image),
    "echo": ("""
        def f(x, delay):
            y = np.empty_like(x)
            for n in range(len(x)):
                y[n] = x[n]
                if n >= delay:
                    y[n] += 0.5 * y[n - delay]
            return y
        """, lambda rng, n: (*floats(rng, n), 7)),
    "seasons, backward": ("""
        def f(a):
            for i in range(len(a) - 13, -1, -1):
                a[i] += a[i + 12]
        """, ints),
    "results in fixed cells": ("""
        def f(a):
            best, where, last = np.zeros(3), np.zeros(3, int), np.full(3, -1, np.int32)
            wraps = np.zeros(3, np.uint8)
            for c in range(3):
                for i in range(len(a)):
                    if a[i, c] > best[c]:
                        best[c], where[c] = a[i, c], i
                    if a[i, c] == 1:
                        last[c] = i
                    wraps[c] += 101
            return best, where, last, wraps
        """, tall),
    "fixed cell read after its store": ("""
        def f(a):
            cell, out, total = np.full(1, 7.0), np.zeros(len(a)), 0.0
            for i in range(len(a)):
                if a[i] > 3.5:
                    cell[0] = a[i]
                    total += cell[0]
                out[i] = total
            return cell, out
        """, floats),
    "by column": ("""
        def f(a):
            p = np.zeros((len(a), 3))
            for i in range(1, len(a)):
                for c in range(3):
                    p[i, c] = p[i - 1, c] + 0.5 * a[i, c]
            return p
        """, tall),
    "state for each column": ("""
        def f(a):
            state, out = np.zeros(a.shape[1]), np.empty_like(a)
            for t in range(len(a)):
                for j in range(a.shape[1]):
                    state[j] = 0.75 * state[j] + a[t, j]
                    out[t, j] = state[j]
            return out, state
        """, lambda rng, n: floats(rng, (n, 6))),
    "counting sort": ("""
        def f(keys):
            ends, out = np.zeros(10, int), np.empty(len(keys), int)
            for key in keys:
                ends[key] += 1
            for k in range(1, len(ends)):
                ends[k] += ends[k - 1]
            for i in range(len(keys) - 1, -1, -1):
                ends[keys[i]] -= 1
                out[ends[keys[i]]] = i
            return out, ends
        """, ints),
    "cursors that overlap": ("""
        def f(keys):
            at, out = np.arange(10), np.zeros(len(keys) + 10, int)
            for i, key in enumerate(keys):
                out[at[key]] = i
                at[key] += 1
            return out
        """, ints),
    "both ends of an edge": ("""
        def f(keys):
            degree, table = np.zeros(10, np.int32), np.zeros((10, 2 * len(keys)), np.int32)
            for i in range(1, len(keys)):
                u, v = keys[i - 1], keys[i]
                if u > -7:
                    table[u, degree[u]] = v
                    degree[u] += 1
                    table[v, degree[v]] = u
                    degree[v] += 1
            return table, degree
        """, ints),
    "linked cells": ("""
        def f(x):
            head, after = np.full((9, 2), -1), np.empty(len(x), np.int32)
            for i in range(len(x)):
                c = int(x[i] + 4)
                after[i] = head[c, i % 2]
                head[c, i % 2] = i
            return head, after
        """, floats),
    "buckets with a capacity": ("""
        def f(keys):
            count, cells = np.zeros(10, int), np.full((10, 5), -1)
            for i, key in enumerate(keys):
                if key >= 0:
                    held = count[key]
                    if held < 5:
                        cells[key, held] = i
                        count[key] = held + 1
            return cells, count
        """, ints),
    "average for each key": ("""
        def f(keys):
            level, out = np.ones(10), np.empty(len(keys))
            for i, key in enumerate(keys):
                level[key] = 0.5 * level[key] + i % 7
                out[i] = level[key]
            return out
        """, ints),
    "ragged rows": ("""
        def f(keys):
            seen, rank = np.zeros(10, int), np.zeros(len(keys), int)
            for row in range(len(keys) // 3):
                for p in range(3 * row, 3 * row + keys[row] % 4):
                    rank[p] = seen[keys[p]]
                    seen[keys[p]] += row
            return rank
        """, ints),
    "first of each": ("""
        def f(keys):
            seen, out = np.zeros(10, bool), []
            for key in keys:
                if not seen[key]:
                    seen[key] = True
                    out.append(key)
            return out
        """, ints),
}  # fmt: skip
QUICK = ("segments", "queue", "list by a test that rounds", "cursors that overlap")


@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.sweep) for n in PROGRAMS]
)
def test_a_scan_does_what_the_loop_does(define, drafted, outcome, name):
    source, make = PROGRAMS[name]
    function = define(source)
    fast = drafted(function, *make(np.random.default_rng(0), 77))
    assert "call.scan(" in fast.source
    for n in SIZES:
        found = outcome(function, fast, lambda n=n: make(np.random.default_rng(n), n), rtol=3e-4)
        assert found in ("right", "IndexError"), (n, fast.source)


@pytest.mark.parametrize(
    "step",
    [
        "s = s * s + a[i]",
        "s = a[i] - s * 0.5 if s > 1 else s + a[i]",
        "s = int(s * 0.5 + a[i])",
    ],
)
def test_a_recurrence_of_no_family_is_declined(define, step):
    with pytest.raises(Declined, match="must stay in order"):
        compose(describe(define(each(step, "1")), floats(np.random.default_rng(0), 30)))


def test_gains_neither_overflow_nor_vanish_where_the_loop_does_not(define, drafted, outcome):
    function = define(each("s = b[i] * s + a[i]", "first", head="a, b, first"))
    fast = drafted(function, np.ones(20), np.ones(20), 1.0)

    def judged(a, b, first):
        return outcome(function, fast, lambda: (np.array(a, float), np.array(b, float), first))

    assert judged([0] * 900 + [1], [4] * 901, 0.0) == "right"
    assert judged([0] * 400, [0.5] * 200 + [2] * 200, 1e30) == "right"
    assert judged([1, np.inf] + [1] * 3000, [0.9] * 3002, 0.0) == "right"
    assert judged([1] * 50 + [np.nan] + [1] * 50, [0] * 101, 0.0) == "right"
    # The loop stays at 1, which a scan would find as the difference of two huge numbers.
    with pytest.raises(ml.DraftError, match="line 4: a running value"):
        fast(np.full(900, -1.0), np.full(900, 2.0), 1.0)


@pytest.mark.sweep
def test_a_tiny_rate_keeps_its_digits(define, drafted, outcome):
    function = define(each("s += 1e-8 * (a[i] - s)", "1000.0"))
    fast = drafted(function, np.ones(20))
    assert outcome(function, fast, lambda: (np.zeros(200_000),), rtol=1e-5) == "right"


@pytest.mark.sweep
def test_a_scan_raises_what_the_loop_raises(define, drafted, outcome):
    source = """
        def f(a, out):
            k, total = 0, 0
            for value in a:
                total += int(value)
                if value > 0:
                    out[k] = total % 7
                    k += 1
        """
    function = define(source)
    fast = drafted(function, np.arange(20), np.zeros(20))

    def judged(a, room):
        return outcome(function, fast, lambda: (np.array(a), np.zeros(room)))

    assert judged([1] * 100, 100) == "right"
    assert judged([1] * 100, 99) == "IndexError"
    assert judged([2**60] * 100, 100) == "guarded"


@pytest.mark.sweep
def test_lines_start_afresh_across_spans():
    steps, call = np.random.default_rng(0).integers(-(2**40), 2**40, (3, 400_001)), ml.DraftCall("")
    starts = call.scan(call.array(steps), "add", line=1)
    np.testing.assert_array_equal(call.read(starts), steps.cumsum(axis=1))


@pytest.mark.parametrize(
    ("rule", "dtype", "order", "is_modular"),
    [
        *((rule, "float32", 1, False) for rule in ("max", "fmin", "minimum", "last", "clamp")),
        *((rule, "int32", 1, False) for rule in ("min", "gcd", "bit_or", "linear", "clamp")),
        ("add", "float32", 1, True),
        ("increment", "float32", 4, False),
        ("linear", "complex64", 1, False),
        ("linear", "int64", 2, True),
        ("table", "int32", 5, False),
    ],
)
def test_each_rule_is_valid_wgsl(rule, dtype, order, is_modular):
    scan = scan_of(rule, np.dtype(dtype), order, False, is_modular)
    assert scan.shape_of_result((3, 7, 9))[:2] == (3, 7)
