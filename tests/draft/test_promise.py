"""Functions of every accepted shape, against Python on ordinary and on hostile arguments."""

import types

import numpy as np
import pytest

import matrixlog as ml
from matrixlog.draft.errors import Declined


def maker(function, length, seed=0):
    """Makes the arguments that the function's parameters name."""

    def make():
        rng = np.random.default_rng(seed)
        floats = lambda *shape: rng.integers(-40, 41, shape) / 8  # noqa: E731
        made = {
            **{"x": floats(length), "y": floats(length), "grid": floats(length, length + 2)},
            **{"z": floats(length) + 1j * floats(length), "points": floats(length, 3)},
            "keys": rng.integers(0, 5, length, np.int32),
            "ids": rng.integers(-(2**63), 2**63, length),
            "pixels": rng.integers(0, 256, (length, 5, 3), np.uint8),
            "mask": rng.random(length) < 0.5,
            **{"n": length, "k": 2 + seed, "dt": 0.25, "flag": seed % 2 == 0, "mode": "wrap"},
            **{"numbers": floats(length).tolist(), "shape": (length, 3)},
            "model": types.SimpleNamespace(gain=1.5, table=floats(5)),
        }
        code = function.__code__
        return [made[name] for name in code.co_varnames[: code.co_argcount] if name in made]

    return make


ACCEPTED = """
def f(ids):  # A hash on Python's integers, which needs all 64 bits.
    out = np.empty(len(ids), np.uint64)
    for i, key in enumerate(ids):
        h = int(key) & 0xFFFFFFFFFFFFFFFF
        h = ((h ^ (h >> 30)) * 0xBF58476D1CE4E5B9) & 0xFFFFFFFFFFFFFFFF
        h = ((h ^ (h >> 27)) * 0x94D049BB133111EB) % 2**64
        out[i] = h ^ (h >> 31)
    return out

def f(ids, k):  # A hash that wraps in NumPy's integers.
    out = np.zeros_like(ids)
    for i in range(len(ids)):
        h = 17
        for _ in range(k):
            h = h * 1000003 + ids[i]
        out[i] = h
    return out

def f(pixels):  # Sums of bytes wrap.
    out = np.zeros(pixels.shape[:2], np.int64)
    total = 0
    for y, x in np.ndindex(pixels.shape[:2]):
        r, g, b = pixels[y, x]
        out[y, x] = (r + g - b) // 3 + int(0.299 * r + 0.5)
        total += b
    return out, total

def f(x):  # A search that returns early, in a helper.
    return np.array([first_above(x, v) for v in x], np.int32)
def first_above(x, v):
    for j in range(len(x)):
        if x[j] > v:
            return j
    return -1

def f(points):  # Rows, and a temporary array whose length is not a constant.
    near = np.zeros(len(points), np.int64)
    for i, p in enumerate(points):
        best = np.inf
        for j in range(len(points)):
            d = p - points[j]
            if j != i and d @ d < best:
                best, near[i] = d @ d, j
    return near

def f(grid):  # Scratch space that all the iterations share in Python.
    row, out = np.empty(grid.shape[1]), np.empty_like(grid)
    for i in range(len(grid)):
        row[:] = np.exp(grid[i] - grid[i].max())
        out[i] = row / row.sum()
    return out

def f(x):  # Small arrays and lists of an invocation's own.
    out = []
    y = np.zeros(len(x))
    for i in range(len(x)):
        v, w = np.array([x[i], 1.0, 2.0]), [0.0] * 3
        w[i % 3] = 2
        y[i] = np.linalg.norm(v) + sum(a * b for a, b in zip(v, w))
    return y, out

def f(n, k):  # Counters, nested and in floats.
    out, at, t = np.zeros(n * k), 0, 0.5
    for i in range(n):
        for j in range(k):
            out[at] = t * j
            at += 1
        t += 0.25
    return out, at, t

def f(x):  # In place, from the right: it needs a copy.
    for i in range(len(x) - 1):
        x[i] = 0.5 * (x[i] + x[i + 1])
    return x

def f(grid, k):  # Triangular bounds under a sequential loop.
    a = grid[:, :-2] / 8 + 9 * np.eye(len(grid))
    for p in range(len(a)):
        for i in range(p + 1, len(a)):
            m = a[i, p] / a[p, p]
            for j in range(p, len(a)):
                a[i, j] -= m * a[p, j]
    return a

def f(grid, k):  # Red-black sweeps with a convergence test that breaks.
    for sweep in range(50):
        moved = 0
        for colour in (0, 1):
            for i in range(1, len(grid) - 1):
                for j in range(1 + (i + colour) % 2, grid.shape[1] - 1, 2):
                    low = min(grid[i - 1, j], grid[i + 1, j], grid[i, j - 1], grid[i, j + 1]) + 1
                    if low < grid[i, j]:
                        grid[i, j] = low
                        moved += 1
        if not moved:
            break
    return sweep

def f(x, y, dt, k):  # Steps with a helper over whole arrays, and a list of results.
    history = []
    for step in range(k):
        for i in range(len(x)):
            y[i] -= dt * x[i]
            x[i] += dt * y[i]
        history.append(energy(x, y, step))
    return {"energy": np.array(history), "x": x}
def energy(x, y, step):
    total = 0.0
    for a, b in zip(x, y):
        total += a * a + b * b
    return total + step

def f(grid):  # Sums by column, and the last of equal extremes, in column order.
    sums, best, where = np.zeros(grid.shape[1]), -9.0, (-1, -1)
    for i in range(len(grid)):
        for j in range(grid.shape[1]):
            sums[j] += grid[i, j]
    for j in range(grid.shape[1]):
        for i in range(len(grid)):
            if np.floor(grid[i, j]) >= best:
                best, where = np.floor(grid[i, j]), (i, j)
    return sums, best, where

def f(x, mask):  # A mean of what may be nothing.
    total, count = 0.0, 0
    for v, keep in zip(x, mask):
        if keep:
            total += v
            count += 1
    return total / count

def f(keys, x):  # Atomic updates.
    counts, sums, peaks = np.zeros(5, np.int64), np.zeros(5), np.zeros(5, np.int32)
    for i in range(len(keys)):
        counts[keys[i]] -= 3_000_000_000
        sums[keys[i]] += x[i]
        if keys[i - 1] > peaks[keys[i]]:
            peaks[keys[i]] = keys[i - 1]
    return counts, sums, peaks

def f(keys, pixels, ids):  # Extremes that begin outside the range of their terms.
    low, high, least, at, left, owed = 10**18, -1, np.inf, -1, 0, np.zeros(5, np.uint32)
    for i in range(len(keys)):
        if keys[i] < low:
            low, at = keys[i], i
        if pixels[i, 0, 0] > 250:
            high = max(high, pixels[i, 0, 1])
        least = min(least, keys[i] - 7)
        left -= pixels[i, 1, 1]
        owed[keys[i]] -= 1
    return low, high, least, at, left, owed, (ids > 0).any(), (ids > 0).all()

def f(x, k):  # What an outer loop sets is kept even if the inner one is empty.
    out, last = np.zeros((len(x), k - 2)), 0.5
    for i in range(len(x)):
        last = x[i]
        for j in range(k - 2):
            out[i, j] = last
    return out, last

def f(grid, k):  # Statistics of a window.
    p = np.pad(grid, k, mode="constant")
    out = np.empty(grid.shape)
    for i in range(grid.shape[0]):
        for j in range(grid.shape[1]):
            w = p[i:i+2*k+1, j:j+2*k+1]
            out[i, j] = w.max() - w.mean() + w.std()
    return out

def f(x, n):  # A loop with an `else`.
    out = np.zeros(n, bool)
    for i in range(2, n):
        for d in range(2, int(math.sqrt(i)) + 1):
            if i % d == 0:
                break
        else:
            out[i] = True
    return out

def f(points):  # Vectors.
    out = np.zeros_like(points)
    for i in range(len(points)):
        n = np.cross(points[i], points[i - 1])
        out[i] = n / (1 + np.sqrt(n.dot(n)))
    return out

def f(grid):  # Flat views that are only read.
    flat = grid.ravel()
    s = 0.0
    for v in flat:
        s += v
    for v in grid.flat:
        s += v * v
    return s

def f(x):  # A helper that returns a pair from inside its loop.
    out = np.empty((len(x), 2))
    for i, v in enumerate(x):
        out[i] = solve(v)
    return out
def solve(v):
    if v < 0:
        return 0.0, -1
    r = max(v, 1.0)
    for it in range(20):
        if abs(r * r - v) < 1e-3:
            return r, it
        r = 0.5 * (r + v / r)
    return r, 20

def f(x):  # A `while` loop that only counts.
    i, out = 0, np.zeros(len(x))
    while i < len(x):
        out[i] = x[i] * 2
        i += 1
    return out

def f(x, y):  # Sorting a few numbers.
    out = np.zeros(len(x))
    for i in range(len(x)):
        a = sorted([x[i], y[i], 0.0])
        out[i] = a[1] + np.median([x[i], y[i], 1.0])
    return out

def f(x):  # Python's own folds.
    best = x[0]; at = 0
    for i in range(1, len(x)):
        d = abs(x[i])
        if d > best:
            best = d
            at = i
    mean = sum(x) / len(x)
    return best, at, math.sqrt(sum((v - mean) ** 2 for v in x)), max(x)

def f(x, y):  # Two extremes in one `if`.
    lo = hi = x[0]
    for v in x:
        if v < lo:
            lo = v
        elif v > hi:
            hi = v
    return lo, hi

def f(grid, k):  # Whole-array steps.
    u = grid.copy()
    for t in range(k):
        un = u.copy()
        u[1:-1, 1:-1] = 0.25 * (un[2:, 1:-1] + un[:-2, 1:-1] + un[1:-1, 2:] + un[1:-1, :-2])
        u[:, 0] = 0
        u[-1, :] = u[-2, :]
        if np.allclose(u, un) or np.max(np.abs(u - un)) < 1e-9:
            break
    return u

def f(x, k):  # Three buffers.
    prev, cur, nxt = x.copy(), x.copy(), np.zeros_like(x)
    out = np.zeros((k, len(x)))
    for t in range(k):
        for i in range(1, len(x) - 1):
            nxt[i] = 2 * cur[i] - prev[i] + 0.25 * (cur[i + 1] - 2 * cur[i] + cur[i - 1])
        nxt[0] = nxt[-1] = 0
        prev, cur, nxt = cur, nxt, prev
        out[t] = cur
    return out

def f(grid):  # Grids.
    X, Y = np.meshgrid(np.arange(grid.shape[1]), np.arange(grid.shape[0]))
    c = 0
    for (i, j), v in np.ndenumerate(grid):
        c += v > X[i, j] - Y[i, j]
    return c

def f(ids):  # Bits.
    out = np.zeros(len(ids), np.int32)
    for i, v in enumerate(ids):
        v = int(v) & 0xFFFFFFFF
        c = 0
        while v:
            v &= v - 1
            c += 1
        out[i] = c + math.gcd(c, 12)
    return out

def f(x):  # Special functions, and NaN where a compiler would fold to 0.
    out = np.empty((len(x), 3))
    for i, v in enumerate(x):
        odd = np.log(v)
        out[i] = math.erf(v / 2) + math.log(3 + abs(v), 2), odd - odd, odd * 0
    return out

def f(keys, x, mask):  # The last write wins.
    out, when, twice = np.zeros(5), np.full((2, 5), -1), np.zeros(len(x))
    for i in range(len(x) - 1, -1, -1):
        twice[i] = 2 * x[i]
        if mask[i]:
            out[keys[i] - 2] = x[i]
            when[i % 2, keys[i]] = i
            out[keys[i - 1]] = 1
    return out, when, twice

def f(grid):  # A search of a row, in a helper.
    return np.array([find(grid[i], 3) + find(grid[i, i:], 1) for i in range(len(grid))], int)
def find(row, limit):
    for j in range(len(row)):
        if row[j] > limit:
            return j
    return -1

def f(x, k):  # The index of a loop, read after it has ended.
    out = np.zeros(len(x), int)
    for i in range(len(x)):
        for j in range(k):
            if x[i] < j:
                break
        out[i] = j
    return out

def f(grid, k):  # Windows, whose guards make long conditions.
    out = np.zeros_like(grid)
    for y in range(k, grid.shape[0] - k):
        for x in range(k, grid.shape[1] - k):
            out[y, x] = grid[y - k : y + k + 1, x - k : x + k + 1].mean()
    return out

def f(z):
    out = np.empty_like(z)
    for i, c in enumerate(z):
        out[i] = (c * c.conjugate() + 1j) / (c - 9) + np.exp(0.1j * c.real) * abs(c) - c**2
    return out

def f(x, y):
    out = np.empty((len(x), 8))
    for i in range(len(x)):
        u, v = x[i], y[i]
        out[i, 0], out[i, 1] = math.atan2(u, v), math.acos(u / 5) + math.asin(v / 5)
        out[i, 2], out[i, 3] = np.log10(abs(u)), np.expm1(u / 999) + np.sinh(v)
        out[i, 4], out[i, 5] = u**-2 + abs(v) ** 0.3, math.copysign(math.cos(u), v)
        out[i, 6], out[i, 7] = np.fmod(u, v), np.clip(u, -1, v)
    return out

def f(x, model, numbers, shape, flag, mode="wrap", weights=None):
    out = np.zeros(shape)
    for i in range(shape[0]):
        j = (i + 1) % len(x) if mode == "wrap" else i
        w = 1 if weights is None else weights[i]
        out[i, :] = w * model.gain * model.table[i % 5] + (x[j] if flag else numbers[-i])
    return out

def f(x, n):  # Names that WGSL or the draft itself uses.
    call = np.zeros(n)
    for id in range(n):
        max, p, fn, select, größe = x[id], 2, 3, 4, 5
        call[id] = min(max, p) + fn * select + größe
    return call

def f(x, k):  # A module's tables, and a call that stays on the host.
    t = np.linspace(0, 1, len(x))
    out = np.zeros(len(x))
    for i in range(len(x)):
        for shift, weight in TAPS:
            out[i] += weight * x[(i + shift) % len(x)] * t[i] + TABLE[i % 2]
    return out
TAPS = [(-1, 0.25), (0, 0.5), (1, 0.25)]
TABLE = np.array([1.0, np.inf])

def f(grid, x):
    grid[grid < 0] *= -2
    hot = grid > 4
    grid[hot] = grid[hot] - 4
    return grid.T @ x, grid[1:].mean(axis=1), np.count_nonzero(hot)

def f(keys, x):  # A `while` loop that runs off the end unless it finds a zero.
    out = np.zeros(len(x), np.int32)
    for i in range(len(x)):
        j = i
        while keys[j] != 0:
            j += 1
        out[i] = j
        assert j - i < 12, "too far"
    return out
""".strip().split("\n\n")


@pytest.mark.parametrize(
    "source",
    [
        pytest.param(each, marks=[pytest.mark.sweep] * (k % 6 > 0))
        for k, each in enumerate(ACCEPTED)
    ],
    ids=range(len(ACCEPTED)),
)
def test_a_draft_does_what_python_does(define, drafted, outcome, source):
    function = define(source)
    arguments = lambda length, seed: maker(function, length, seed)  # noqa: E731
    fast = drafted(function, *arguments(7, 0)())
    seen = [
        outcome(function, fast, arguments(n, seed)) for seed, n in enumerate((7, 0, 1, 2, 9, 40))
    ]
    assert "guarded" not in seen and "right" in seen, seen


DECLINED = {
    "x[i] = x[i - 1] ** 2": "line 3 has a loop whose iterations must stay in order: a cell of x",
    "x[i] = np.random.rand()": "line 4 calls np.random.rand.*Draw the random numbers into an array",
    "x[i] *= 1e-300": "line 4 uses 1e-300, which is 0 in 32-bit floats",
    "print(i)": "line 4 prints",
    "x[i] = math.gamma(x[i])": "line 4 uses `math.gamma`",
    "x[i] = f(x)": "calls itself",
    "x[0] = x[0] ** 2\n  if x[0] > 9: break": "line 5 may end the loop early, and .* x .*line 4",
    "x[i] = np.sqrt(np.uint8(i))": "float16",
}


@pytest.mark.parametrize(("line", "message"), DECLINED.items())
def test_what_has_no_honest_draft_is_declined(define, drafted, line, message):
    with pytest.raises(Declined, match=message):
        drafted(define(f"def f(x):\n for i in range(len(x)):\n  {line}"), np.ones(9))


def test_a_loop_of_tiny_dispatches_is_declined(define, drafted):
    source = "def f(x):\n for i in range(1, len(x)):\n  for c in range(i - 1, i + 1):\n   x[c] += i"
    with pytest.raises(Declined, match="line 3"):
        drafted(define(source.replace("+= i", "= x[c] * i + 1")), np.ones(9))


@pytest.fixture(scope="module")
def gather(define, drafted):
    source = """
        def f(table, index, out, k):
            total = np.zeros(len(index), np.uint8)
            for i in range(len(index)):
                out[i] = table[index[i]] / 2
                total[i] = 100 // k + index[i]
            return total, out
    """
    return drafted(define(source), np.ones(4), np.zeros(3, np.int64), np.zeros(3), 7)


def test_errors_name_the_python_line_and_leave_the_arguments(gather):
    out = np.zeros(3)
    with pytest.raises(IndexError, match="line 5"):
        gather(np.ones(4), np.array([0, -5, 1]), out, 7)
    with pytest.raises(ZeroDivisionError, match="line 6"):
        gather(np.ones(4), np.array([0, -4, 1]), out, 0)
    with pytest.raises(IndexError, match="line 5: an index is out of bounds for out"):
        gather(np.ones(4), np.zeros(4, np.int64), out, 7)
    assert not out.any()


def test_broken_assumptions_are_named(gather):
    table, index, out = np.ones(4), np.zeros(3, np.int64), np.zeros(3)
    frozen = np.broadcast_to(0.0, 3)
    for arguments, message in [
        ((table, index, table[1:], 7), "table and out do not overlap"),
        ((table.astype(np.float32), index, out, 7), "table is a 1-D array of float32"),
        ((table, index, out, 7.5), "k is of type float"),
        ((table, index, out, np.int64(7)), "k is of type int64"),
        ((table, index, out, 2**70), "k is too large"),
        ((table, index, frozen, 7), "read-only"),
        ((table * 1e300, index, out, 7), "floats in 32 bits"),
    ]:
        with pytest.raises(ml.DraftError, match=message):
            gather(*arguments)


def test_an_empty_list_whose_type_would_change_is_refused(define, drafted):
    fast = drafted(define("def f(n):\n return np.array([i for i in range(n)])"), 3)
    assert fast(2).tolist() == [0, 1]
    with pytest.raises(ml.DraftError, match="no empty list"):
        fast(0)


def test_numbers_beyond_32_bits_are_never_lost_in_silence(define, drafted):
    source = """
        def f(x, ids):
            out, low = np.zeros(len(x)), 1e300
            for i in range(len(x)):
                out[i] = np.log(x[i] + 1e-300) + (x[i] - 1 < 1e-300) + int(ids[i] / 1)
                if x[i] > 9:
                    low = min(low, x[i])
            return out.sum(), low
    """
    one = np.ones(1, np.int64)
    fast = drafted(define(source), np.ones(1), one)
    assert fast(np.ones(1), one) == (2, 1e300)
    with pytest.raises(ml.DraftError, match="line 5: a result is too near to zero"):
        fast(np.zeros(1), one)
    with pytest.raises(ml.DraftError, match="line 5: an integer is too large"):
        fast(np.ones(1), one + 2**24)


def test_integers_that_pass_through_floats_are_exact_or_refused(define, drafted):
    source = "def f(ids):\n return [int(math.log2(v)) + int(math.log10(v)) for v in ids]"
    function = define(source)
    fast = drafted(function, np.ones(2, np.int64))
    powers = np.array([*(2 ** np.arange(24)), *(10 ** np.arange(8))])
    assert fast(powers) == function(powers)
    with pytest.raises(ml.DraftError, match="too large"):
        fast(np.array([2**25 - 1]))


def test_a_loop_with_a_bound_from_the_data_stops_at_its_first_fault(define, drafted):
    source = "def f(a, n):\n for i in range(len(a)):\n  for j in range(n[i]):\n   a[i, j] += 1"
    fast = drafted(define(source), np.ones((2, 2)), np.ones(2, np.int32))
    with pytest.raises(IndexError, match="line 5"):
        fast(np.ones((2, 2)), np.full(2, 800_000_000, np.int32))


def test_cells_that_are_not_written_keep_all_their_digits(gather):
    out = np.full(5, 0.1)
    assert gather(np.ones(4), np.zeros(3, np.int64), out, 7)[1] is out
    assert out.tolist() == [0.5, 0.5, 0.5, 0.1, 0.1]


def test_device_arrays_stay_on_the_device_and_faults_wait_for_a_read(gather):
    table, out = ml.DeviceArray(np.arange(4.0)), ml.DeviceArray(np.zeros(5))
    total, same = gather(table, ml.DeviceArray(np.array([3, -2, 0, 1, 1])), out, 7)
    assert same is out and out.numpy().tolist() == [1.5, 1, 0, 0.5, 0.5]
    assert (total.dtype, total.numpy().tolist()) == (np.uint8, [17, 12, 14, 15, 15])
    total, _ = gather(table, ml.DeviceArray(np.array([9])), out[2:], 7)
    with pytest.raises(IndexError, match="line 5"):
        total.numpy()


def test_bytes_on_the_device_are_changed_in_place(define, drafted):
    fast = drafted(
        define("def f(a):\n for i in range(len(a)):\n  a[i] += 200"), np.ones(3, np.uint8)
    )
    cells = ml.DeviceArray(np.arange(50, 61, dtype=np.uint8))
    fast(cells[4:9])
    assert cells.numpy().tolist() == [50, 51, 52, 53, 254, 255, 0, 1, 2, 59, 60]


@pytest.mark.sweep
def test_more_workgroups_than_an_axis_allows(define, drafted):
    source = "def f(n):\n s = 0\n for i in range(n):\n  s += i % 3\n return s"
    count = 3 * (65_536 * 256 // 3 + 1)
    assert drafted(define(source), 5)(count) == count


@pytest.mark.parametrize("zero", ["0.0", "-0.0", "0", "(np.floor(1.5) - 1)"])
@pytest.mark.parametrize("sign", ["/", "//", "%"])
def test_numpy_floats_over_a_constant_zero(define, drafted, outcome, sign, zero):
    function = define(
        f"def f(x, y):\n    for i in range(len(x)):\n        y[i] = x[i] {sign} {zero}"
    )

    def make():
        return [np.array([-0.25, 0, 3, np.inf, np.nan]), np.zeros(5)]

    with np.errstate(all="ignore"):
        assert outcome(function, drafted(function, *make()), make) == "right"


def test_a_negative_index_in_a_branch_that_is_never_taken(define, drafted, outcome):
    function = define(
        "def f(x, y):\n    for i in range(len(x)):\n        y[i] = x[i] if i >= i else x[-1]"
    )

    def make():
        return [np.arange(5.0), np.zeros(5)]

    assert outcome(function, drafted(function, *make()), make) == "right"
