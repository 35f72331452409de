"""Loops that are parallel only once they are rearranged, against plain Python."""

import functools
import inspect
import itertools
import textwrap

import numpy as np
import pytest

from matrixlog import DraftError
from matrixlog.draft.compose import compose
from matrixlog.draft.errors import Declined
from matrixlog.draft.summary import outcomes
from matrixlog.program import describe


def arguments(function, n, seed=0):
    """Each parameter's name says what it is."""
    rng = np.random.default_rng(seed)
    makers = {
        "x": lambda: rng.integers(1, 64, n) / 8,
        "y": lambda: rng.integers(1, 64, n) / 8,
        "k": lambda: rng.integers(0, 9, n, dtype=np.int32),
        "word": lambda: rng.integers(0, 9, 2, dtype=np.int32),
        "a": lambda: rng.integers(1, 64, (n, n + 2)) / 8,
        "square": lambda: rng.integers(1, 64, (n, n)) / 64 + n * np.eye(n),
        "points": lambda: rng.integers(1, 64, (n, 3)) / 8,
        "t": lambda: (7.0, 9.0, 0.0)[seed % 3],
        "n": lambda: n + (0, 2, -1)[seed % 3],
        "p": lambda: (n // 2, -1, n + 1)[seed % 3],
    }
    return [makers[name]() for name in inspect.signature(function).parameters]


def cases(text):
    """Programs, each under a line `# name: what the summary says of its first loop`."""
    found = {}
    for part in textwrap.dedent(text).split("\n# ")[1:]:
        heading, source = part.split("\n", 1)
        name, words = heading.split(": ")
        found[name] = source, words
    return found


PROGRAMS = cases("""
# value that a short loop made: works out prev afresh
def f(points):
    prev, out = 0.0, np.zeros(len(points))
    for i in range(len(points)):
        total = 0.0
        for c in range(3):
            total += points[i, c]
        out[i] = total - prev
        prev = total
    return out

# value from the iteration before: works out prev afresh
def f(x, t):
    out = np.zeros(len(x))
    prev = t
    for i, v in enumerate(x):
        out[i] = v - prev
        prev = v * v
    return out, prev

# two values behind, going down: works out older afresh
def f(x):
    out = np.zeros(len(x))
    old = older = 0.0
    for i in range(len(x) - 1, -1, -2):
        out[i] = x[i] + 2 * old + 3 * older
        older, old = old, x[i]
    return out

# changes of sign: works out was afresh
def f(x):
    was, count = False, 0
    for v in x:
        now = v > 4
        if now == was:
            was = now
            continue
        count += 1
        was = now
    return count

# number of runs: works out prev afresh
def f(k):
    prev, runs = -1, 0
    for v in k:
        if v != prev:
            runs += 1
            prev = v
    return runs, prev

# length of a path: works out px afresh
def f(points):
    px, py, total = points[0, 0], points[0, 1], 0.0
    for i in range(1, len(points)):
        total += math.hypot(points[i, 0] - px, points[i, 1] - py)
        px, py = points[i, 0], points[i, 1]
    return total

# index of the iteration before: works out j afresh
def f(x, y):
    j, area = len(x) - 1, 0.0
    for i in range(len(x)):
        area += (x[j] + x[i]) * (y[j] - y[i])
        j = i
    return area

# left neighbour in each row: an invocation each
def f(a):
    out = np.zeros_like(a)
    for i in range(a.shape[0]):
        left = 0.0
        for j in range(a.shape[1]):
            out[i, j] = a[i, j] - left
            left = a[i, j]
    return out

# differences in place: split
def f(x):
    prev = 0.0
    for i in range(len(x)):
        now = x[i]
        x[i] = now - prev
        prev = now

# costly value from the iteration before: split
def f(a):
    out = np.zeros(len(a))
    prev = 0.0
    for i in range(len(a)):
        energy = 0.0
        for j in range(a.shape[1]):
            energy += a[i, j] ** 2
        out[i] = energy - prev
        prev = energy
    return out

# condensed distances: an invocation each
def f(points):
    n = len(points)
    out = np.zeros(n * (n - 1) // 2)
    k = 0
    for i in range(n):
        for j in range(i + 1, n):
            out[k] = np.sqrt(np.sum((points[i] - points[j]) ** 2))
            k += 1
    return out, k

# packed lower triangle: an invocation each
def f(square):
    n = len(square)
    out = np.zeros(n * (n + 1) // 2)
    k = -1
    for i in range(n):
        for j in range(i + 1):
            k += 1
            out[k] = square[i, j]
    return out

# pairs that are no neighbours: an invocation each
def f(x):
    n = len(x)
    out = np.zeros(n * n)
    k = 0
    for i in range(n):
        xi = x[i]
        for j in range(i + 2, n):
            out[k] = xi * x[j]
            k += 1
    return out, k

# counter that steps twice: an invocation each
def f(x, y):
    out = np.zeros(2 * len(x))
    k = 0
    for u, v in zip(x, y):
        out[k] = u
        k += 1
        out[k] = v
        k += 1
    return out, k

# counter of a rectangle, and a clock: an invocation each
def f(a, t):
    out = np.zeros(a.size)
    k, clock = 0, 0.5
    for j in range(a.shape[1]):
        for i in range(0, a.shape[0], 2):
            out[k] = a[i, j] + clock
            k += 1
        clock += t
    return out, k, clock

# counter that gains speed: an invocation each
def f(x):
    out = np.zeros(len(x), np.int64)
    k = 3
    for i in range(len(x)):
        k += 2 * i + 1
        out[i] = k
    return out, k

# sign, side and ring: an invocation each
def f(x, y):
    sign, is_odd, slot, total = 1.0, False, 0, 0.0
    for i in range(len(x)):
        total += sign * x[i]
        x[i] = y[slot] if is_odd else 0.0
        sign, is_odd = -sign, not is_odd
        slot = (slot + 3) % len(y)
    return total, sign, is_odd, slot

# column that wraps: an invocation each
def f(x):
    out = np.zeros((len(x) // 4 + 1, 4))
    row = column = 0
    for v in x:
        out[row, column] = v
        column += 1
        if column == 4:
            column = 0
            row += 1
    return out, row, column

# neighbour of a new array: split
def f(x):
    y, out = np.zeros(len(x)), np.zeros(len(x))
    for i in range(1, len(x)):
        v = x[i] * 2
        y[i] = v + 1
        out[i] = y[i] - y[i - 1] + v
    return y, out

# statements in the wrong order: split
def f(x, y):
    out = np.zeros(len(x))
    for i in range(1, len(x)):
        out[i] = y[i - 1] * 2
        y[i] = x[i] + 1
    return out

# saved value and saved test: split
def f(x, y):
    out = np.zeros(len(x))
    for i in range(1, len(x)):
        old = x[i]
        if x[i] > 3:
            x[i] = y[i]
            out[i] = old + x[i - 1]
    return out

# two passes over an image: split
def f(a):
    gray, out = np.zeros_like(a), np.zeros_like(a)
    for i in range(1, a.shape[0]):
        for j in range(1, a.shape[1]):
            gray[i, j] = a[i, j] ** 2
            out[i, j] = gray[i, j] - gray[i - 1, j] - gray[i, j - 1]
    return out

# first iteration sets the base: the first iteration apart
def f(x):
    out = np.zeros(len(x))
    base = 0.0
    for i in range(len(x)):
        if i == 0:
            base = x[i]
        out[i] = x[i] - base
    return out

# flag for the first iteration: apart
def f(x):
    first, low, total = True, 0.0, 0.0
    for v in x:
        if first:
            low, first = v, False
            continue
        low = min(low, v)
        total += v
    return low, total, first

# all divide by the first: the first iteration apart
def f(x):
    for i in range(len(x)):
        x[i] = x[i] / x[0]

# all subtract one in the middle: apart
def f(x, p):
    for i in range(len(x)):
        x[i] -= x[p] / 2

# all read the last, going down: apart
def f(x):
    for i in range(len(x) - 1, -1, -1):
        x[i] += x[-1]

# all rows subtract the first: the first iteration apart
def f(a):
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            a[i, j] -= a[0, j] / 2 + a[0, 0]

# elimination in place: on the host
def f(square):
    n = len(square)
    for k in range(n):
        for j in range(n):
            square[k, j] /= square[k, k]
        for i in range(k + 1, n):
            for j in range(n):
                square[i, j] -= square[i, k] * square[k, j]

# shortest paths by min: on the host
def f(square):
    n = len(square)
    for k in range(n):
        for i in range(n):
            for j in range(n):
                square[i, j] = min(square[i, j], square[i, k] + square[k, j])

# first match: first to end
def f(x, t):
    for i in range(len(x)):
        if x[i] > t:
            return i
    return -1

# last match, with else: first to end
def f(x, t):
    for i in range(len(x) - 1, -1, -1):
        if x[i] > t:
            value = x[i] * 2
            break
    else:
        i, value = -1, 0.0
    return i, value

# error only if it comes before the match: first to end
def f(x, k, n, t):
    for i in range(n):
        if x[k[i]] > t and 10 // int(k[i]) > 1:
            return i
    return -1

# work until a sentinel: the iterations before
def f(x, k):
    total, count = 0.0, 0
    for i in range(len(x)):
        if k[i] == 0:
            x[i] = -1.0
            break
        total += x[i]
        count += 1
        x[i] = 1 / k[i]
    return total, count

# two ways out: first to end
def f(x, y):
    for i, (u, v) in enumerate(zip(x, y)):
        if u == v:
            continue
        if u > v + 5:
            return i, 1
        elif v > u + 5:
            return i, -1
    return 0, 0

# first cell of a table: first to end
def f(a, t):
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            if a[i, j] > t + 0.7:
                return i, j
    return -1, -1

# first cell by a flag: first to end
def f(a, t):
    found, row, column = False, -1, -1
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            if a[i, j] > t + 0.7:
                found, row, column = True, i, j
                break
        if found:
            break
    return found, row, column

# word in a text: first to end
def f(k, word):
    for i in range(len(k) - len(word) + 1):
        same = True
        for j in range(len(word)):
            if k[i + j] != word[j]:
                same = False
                break
        if same:
            return i
    return -1

# is it sorted: first to end
def f(x):
    prev = -np.inf
    for v in x:
        if v < prev - 6:
            return False
        prev = v
    return True

# test of what was just stored: the iterations before
def f(x, t):
    for i in range(len(x)):
        x[i] = x[i] * x[i]
        if x[i] > t * t:
            break

# while with a bound: first to end
def f(x, t):
    i = 0
    while i < len(x) and x[i] <= t:
        i += 1
    return i

# while without one: first to end
def f(x, t):
    i = 0
    while x[i] <= t:
        i += 1
    return i

# upper triangle: an invocation each
def f(x):
    n = len(x)
    out = np.zeros((n, n))
    for i in range(n):
        for j in range(i + 1, n):
            out[i, j] = out[j, i] = abs(x[i] - x[j])
    return out

# greatest kept as a Python number: a tree
def f(k):
    best, where = -1, (0, 0)
    for i in range(len(k)):
        if k[i] > best:
            best, where = int(k[i]), (i, -i)
    return best, where

# closest pair: a tree
def f(x):
    best, first, second = np.inf, -1, -1
    for i in range(len(x)):
        for j in range(i):
            if abs(x[i] - x[j]) < best:
                best, first, second = abs(x[i] - x[j]), i, j
    return best, first, second

# columns of a triangle: inside each invocation
def f(square, x):
    out = np.zeros(len(x))
    for i in range(len(x)):
        for j in range(i + 1):
            out[j] += square[i, j] * x[i]
    return out

# rank update of a triangle: an invocation each
def f(square, a):
    for i in range(a.shape[0]):
        square[i, : i + 1] *= 0.5
        for k in range(a.shape[1]):
            square[i, : i + 1] += a[i, k] * a[: i + 1, k]

# forces on both partners: gathers
def f(points, x):
    n = len(points)
    force, d, energy = np.zeros((n, 3)), np.zeros(3), 0.0
    for i in range(n - 1):
        for j in range(i + 1, n):
            r2 = 1.0
            for c in range(3):
                d[c] = points[j, c] - points[i, c]
                r2 += d[c] * d[c]
            energy += 1 / r2
            for c in range(3):
                force[i, c] += x[j] * d[c] / r2
                force[j, c] -= x[i] * d[c] / r2
    return force, energy

# until the total passes a limit: first to end
def f(k, n):
    total = 0
    for i in range(len(k)):
        if total + k[i] > n:
            break
        total += k[i]
    return total

# weighted choice: first to end
def f(x, t):
    total = 0.0
    for i, w in enumerate(x):
        total += w
        if total >= 3 * t:
            return i
    return len(x) - 1

# while with a flag: first to end
def f(x, t):
    i, found = 0, False
    while not found and i < len(x):
        if x[i] > t:
            found = True
        i += 1
    return i, found

# while with an else: first to end
def f(k):
    i = len(k) - 1
    while i >= 0:
        if k[i] == 3:
            return i
        else:
            i -= 1
    return -1

# nearest neighbour of each: gathers
def f(x):
    best = np.full(len(x), np.inf)
    for i in range(len(x)):
        for j in range(i + 1, len(x)):
            d = abs(x[i] - x[j])
            if d < best[i]:
                best[i] = d
            if d < best[j]:
                best[j] = d
    return best

# pairs within reach, and a histogram of them: gathers
def f(x):
    counts, near = np.zeros(8, np.int64), np.zeros(len(x), np.int16)
    for i in range(len(x) - 1):
        for j in range(i + 1, len(x)):
            d = abs(x[i] - x[j])
            if d >= 4:
                continue
            counts[int(2 * d)] += 2
            near[i] += 1
            near[j] += 1
    return counts, near

# sums of rows and columns: gathers
def f(a):
    rows, columns = np.zeros(a.shape[0]), np.zeros(a.shape[1])
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            rows[i] += a[i, j]
            columns[j] += a[i, j]
    return rows, columns

# forces on whole rows: gathers
def f(points):
    force = np.zeros_like(points)
    for i in range(len(points)):
        for j in range(i):
            d = points[j] - points[i]
            push = d / (1 + np.dot(d, d))
            force[i] += push
            force[j] -= push
    return force

# smoothing that starts at the first: scan
def f(x):
    out = np.zeros(len(x))
    for i in range(len(x)):
        if i == 0:
            out[i] = x[i]
        else:
            out[i] = 0.5 * out[i - 1] + x[i]
    return out

# two running totals, one of the other: scan
def f(x):
    v, s = np.zeros(len(x) + 1), np.zeros(len(x) + 1)
    for i in range(len(x)):
        v[i + 1] = v[i] + x[i]
        s[i + 1] = s[i] + v[i + 1] * v[i]
    return s

# collect until a sentinel: first to end
def f(k):
    kept = []
    for v in k:
        if v == 0:
            break
        kept.append(v * 2)
    return kept

# first duplicate: first to end
def f(k):
    for i in range(len(k)):
        for j in range(i + 1, len(k)):
            if k[i] == k[j]:
                return i, j
    return -1, -1

# first row over a sum: first to end
def f(a, t):
    for i in range(len(a)):
        if np.sum(a[i] * a[i]) > 3 * t * len(a):
            return i
    return -1

# triples: an invocation each
def f(x):
    n = len(x)
    out = np.zeros(n * (n - 1) * (n - 2) // 6)
    c = 0
    for i in range(n):
        for j in range(i):
            for m in range(j):
                out[c] = x[i] + x[j] * x[m]
                c += 1
    return out

# condensed index by formula: an invocation each
def f(x):
    n = len(x)
    out = np.zeros(n * (n - 1) // 2)
    for i in range(n - 1):
        for j in range(i + 1, n):
            out[n * i - i * (i + 1) // 2 + j - i - 1] = x[i] - x[j]
    return out

# condensed by rows: an invocation each
def f(x):
    n = len(x)
    out = np.zeros(n * (n - 1) // 2)
    c = 0
    for i in range(n - 1):
        out[c : c + n - i - 1] = x[i + 1 :] - x[i]
        c += n - i - 1
    return out

# raster order carry: scan
def f(a):
    out, prev = np.zeros_like(a), 0.0
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            out[i, j] = a[i, j] - prev
            prev = a[i, j]
    return out

# first flag in a nest: two stretches
def f(a):
    first, low = True, 0.0
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            if first or a[i, j] < low:
                low, first = a[i, j], False
    return low

# best with an index of minus one: two stretches
def f(x):
    where, best = -1, 0.0
    for i in range(len(x)):
        if where < 0 or x[i] > best:
            where, best = i, x[i]
    return where, best

# reverse in place: an invocation each
def f(x):
    i, j = 0, len(x) - 1
    while i < j:
        x[i], x[j] = x[j], x[i]
        i += 1
        j -= 1

# prime test: first to end
def f(n):
    for d in range(2, n):
        if n % d == 0:
            return False
    return True

# best so far, from None: two stretches
def f(x, t):
    best = where = None
    for i, v in enumerate(x):
        if v <= t and (best is None or v > best):
            best, where = v, i
    return best, where

# best of some, from minus one: two stretches
def f(x, k):
    where, best = -1, 0.0
    for i in range(len(x)):
        if k[i] > 3:
            continue
        if where < 0 or x[i] < best:
            where, best = i, x[i]
    return where, best

# mirror: cut at
def f(x):
    for i in range(len(x)):
        x[i] = x[len(x) - 1 - i] + 1

# knapsack: on the host
def f(k, x, n):
    best = np.zeros(n + 1)
    for i in range(len(k)):
        for c in range(n, k[i] - 1, -1):
            best[c] = max(best[c], best[c - k[i]] + x[i])
    return best

# knapsack over pairs: on the host
def f(k, x, n):
    best = np.zeros(n + 1)
    for weight, value in zip(k, x):
        for c in range(n, weight - 1, -1):
            if best[c - weight] + value > best[c]:
                best[c] = best[c - weight] + value
    return best

# histogram of each channel: atomics
def f(points):
    counts = np.zeros((points.shape[1], 9), np.int32)
    for c in range(points.shape[1]):
        for i in range(len(points)):
            counts[c, int(points[i, c])] += 1
    return counts
""")


def _check(name, define, drafted, outcome, sizes):
    function = define(PROGRAMS[name][0])
    fast = drafted(function, *arguments(function, 9))
    for n, seed in sizes:
        make = functools.partial(arguments, function, n, seed)
        assert outcome(function, fast, make, 1e-3) != "guarded", (n, seed)


@pytest.mark.parametrize("name", list(PROGRAMS)[::6])
def test_draft_agrees_with_python(name, define, drafted, outcome):
    _check(name, define, drafted, outcome, [(0, 0), (1, 0), (9, 1), (9, 2), (23, 0)])


@pytest.mark.sweep
@pytest.mark.parametrize("name", PROGRAMS)
def test_every_draft_agrees_with_python_and_says_what_it_did(name, define, drafted, outcome):
    _check(name, define, drafted, outcome, itertools.product((0, 1, 2, 9, 41), range(5)))
    function, words = define(PROGRAMS[name][0]), PROGRAMS[name][1]
    assert words in str(outcomes(compose(describe(function, arguments(function, 9))))[0])


EDGES = {
    "a step that is no number": (
        "def f(x, dt):\n t = 0.0\n for i in range(len(x)):\n  x[i] = t\n  t += dt\n return t",
        [([1.0, 2.0], 0.5), ([1.0, 2.0], np.inf), ([], np.nan)],
    ),
    "a flag that turns on a tie which 32 bits would break": (
        "def f(x, t):\n found = False\n for v in x:\n  if v >= t:\n   found = True\n"
        "  if found:\n   break\n return found",
        [([0.1, 0.9], 0.5), ([0.1, 0.7], 0.7)],
    ),
    "errors that lie beyond the match": (
        "def f(x, t):\n for i in range(99):\n  if math.sqrt(x[i]) + int(x[i]) > t:\n   return i\n"
        " return -1",
        [([1.0] * 99, 9.0), ([1.0, 16.0, -1.0, np.nan, np.inf, 1e30], 9.0)],
    ),
    "a first value that is NaN": (
        "def f(x, t):\n b = None\n for v in x:\n  if not v > t and (b is None or v > b):\n"
        "   b = v\n return b",
        [([1.0, 2.0], 5.0), ([9.0, np.nan, 2.0], 5.0), ([9.0, 1.0, np.nan, 2.0], 5.0)],
    ),
}


@pytest.mark.parametrize("name", EDGES)
def test_edges_fall_as_in_python(name, define, drafted, outcome):
    source, calls = EDGES[name]
    function = define(source)
    fast = drafted(function, np.array(calls[0][0]), calls[0][1])
    for x, t in calls:
        assert outcome(function, fast, lambda x=x, t=t: (np.array(x), t)) == "right", (x, t)


def test_an_array_shorter_than_a_loop_that_skips_cells_raises_both_errors(define, drafted):
    source = """
        def f(x, y):
            out = np.zeros(len(x))
            for i in range(len(x)):
                for j in range(len(x)):
                    if i != j:
                        out[i] += y[j]
            return out
    """
    fast = drafted(define(source), np.ones(9), np.ones(9))
    with pytest.raises(IndexError, match="line 7") as raised:
        fast(np.ones(9), np.ones(5))
    assert isinstance(raised.value, DraftError)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (
            "t = (t + x[i] / t) / 2\n  if t > 9: break",
            "may end the loop early, and t, set on line 4",
        ),
        ("x[int(x[i])] += x[int(t + x[i])]", "so an iteration may read what an earlier one wrote"),
        (
            "t = t * t + x[i]\n  m = int(x[i])\n  for j in range(m):\n   x[j] += t",
            "line 3 has a loop whose iterations must stay in order",
        ),
        (
            "for p in range(len(x)):\n   if x[(i + p) % len(x)] < t:\n    x[(i + p) % len(x)] = t\n"
            "    break",
            "line 3 has a loop whose iterations must stay in order",
        ),
    ],
)
def test_a_loop_that_no_rearranging_helps_is_declined_for_its_true_reason(
    body, reason, define, drafted
):
    with pytest.raises(Declined, match=reason):
        drafted(define(f"def f(x, t):\n for i in range(len(x)):\n  {body}"), np.ones(9), 2.0)
