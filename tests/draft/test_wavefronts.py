"""Tables and in-place sweeps, against plain Python."""

import random

import numpy as np
import pytest

from matrixlog.draft.compose import compose
from matrixlog.draft.errors import Declined
from matrixlog.gpu.logging.capture import capture
from matrixlog.program import describe

sweep = pytest.mark.sweep
SIZES = [(0, 3), (3, 0), (1, 1), (2, 2), (1, 70), (70, 1), (6, 257), (67, 35), (131, 40)]


def words(rng, n, m):
    return rng.integers(0, 3, n, np.int32), rng.integers(0, 3, m, np.int32)


def series(rng, n, m):
    return rng.normal(size=(n, 3)), rng.normal(size=(m, 3))


def grid(rng, n, m):
    return (rng.normal(size=(n, m)),)


def pixels(rng, n, m):
    return (rng.integers(0, 256, (n, m), np.uint8),)


def steps(rng, n, m):
    return rng.normal(size=(n, m)), 3


def volume(rng, n, m):
    return rng.normal(size=(4, min(n, 70), min(m, 36))), 2


def square(rng, n, m):
    return (rng.random((min(n, 20),) * 2) + 20 * np.eye(min(n, 20)),)


TILES, DIAGONALS = "workgroupBarrier", "for diagonal in"
PROGRAMS = {}


def program(name, make, form, source, is_quick=False):
    PROGRAMS[name] = pytest.param(source, make, form, id=name, marks=() if is_quick else sweep)


program(
    "time warping",
    series,
    TILES,
    """
def f(s, t):
    cost = np.full((len(s) + 1, len(t) + 1), np.inf)
    cost[0, 0] = 0.0
    for i in range(1, len(s) + 1):
        for j in range(1, len(t) + 1):
            d = np.abs(s[i - 1] - t[j - 1]).sum()
            cost[i, j] = d + min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
    return cost
""",
)
program(
    "banded warping",
    lambda *a: (*series(*a), 9),
    TILES,
    """
def f(s, t, window):
    n, m = len(s), len(t)
    cost = np.full((n + 1, m + 1), np.inf)
    cost[0, 0] = 0.0
    for i in range(1, n + 1):
        first = max(1, i - window)
        for j in range(first, min(m, i + window) + 1):
            d = abs(s[i - 1, 0] - t[j - 1, 0])
            cost[i, j] = d + min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
    return cost
""",
)
program(
    "edit distance with its border set by row",
    words,
    TILES,
    """
def f(a, b):
    d = np.zeros((len(a) + 1, len(b) + 1), np.int64)
    for j in range(len(b) + 1):
        d[0, j] = j
    for i in range(1, len(a) + 1):
        d[i, 0] = i
        letter = a[i - 1]
        for j in range(1, len(b) + 1):
            cost = 0 if letter == b[j - 1] else 1
            d[i, j] = min(d[i - 1, j] + 1, d[i, j - 1] + 1, d[i - 1, j - 1] + cost)
    return d
""",
)
program(
    "edit distance in one row",
    words,
    TILES,
    """
def f(a, b):
    row = np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        corner = row[0]
        row[0] = i
        for j in range(1, len(b) + 1):
            above = row[j]
            row[j] = min(above + 1, row[j - 1] + 1, corner + (a[i - 1] != b[j - 1]))
            corner = above
    return row
""",
)
program(
    "common subsequence, backward",
    words,
    TILES,
    """
def f(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), np.int32)
    for i in range(len(a) - 1, -1, -1):
        for j in reversed(range(len(b))):
            if a[i] == b[j]:
                table[i][j] = table[i + 1][j + 1] + 1
                continue
            table[i][j] = max(table[i + 1][j], table[i][j + 1])
    return table
""",
)
program(
    "local alignment with the first best cell",
    words,
    TILES,
    """
def f(a, b):
    h = np.zeros((len(a) + 1, len(b) + 1), np.int32)
    best, at_i, at_j = 0, -1, -1
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            score = 2 if a[i - 1] == b[j - 1] else -3
            h[i, j] = max(0, h[i - 1, j - 1] + score, h[i - 1, j] - 4, h[i, j - 1] - 4)
            if h[i, j] > best:
                best, at_i, at_j = h[i, j], i, j
    return h, best, at_i, at_j
""",
    is_quick=True,
)
program(
    "affine gaps",
    words,
    TILES,
    """
def f(a, b):
    h = np.zeros((len(a) + 1, len(b) + 1), np.int32)
    down = np.zeros(len(b) + 1, np.int32)
    best = 0
    for i in range(1, len(a) + 1):
        across = 0
        for j in range(1, len(b) + 1):
            across = max(across - 1, h[i, j - 1] - 3)
            down[j] = max(down[j] - 1, h[i - 1, j] - 3)
            match = h[i - 1, j - 1] + (2 if a[i - 1] == b[j - 1] else -1)
            h[i, j] = max(0, match, across, down[j])
            best = max(best, h[i, j])
    return best
""",
)
program(
    "summed areas",
    pixels,
    TILES,
    """
def f(image):
    table = np.zeros(image.shape, np.int64)
    for y in range(image.shape[0]):
        for x in range(image.shape[1]):
            total = int(image[y, x])
            if y > 0:
                total += table[y - 1, x]
            if x > 0:
                total += table[y, x - 1]
            if x > 0 and y > 0:
                total -= table[y - 1, x - 1]
            table[y, x] = total
    return table
""",
)
program(
    "summed areas by a running sum",
    grid,
    "",
    """
def f(a):
    table, totals = np.zeros((a.shape[0] + 1, a.shape[1] + 1)), np.zeros(len(a))
    for y in range(a.shape[0]):
        total = 0.0
        for x in range(a.shape[1]):
            total += abs(a[y, x])
            table[y + 1, x + 1] = table[y, x + 1] + total
        totals[y] = total
    return table, totals
""",
)
program(
    "chamfer distances",
    pixels,
    TILES,
    """
def f(image):
    h, w = image.shape
    d = np.where(image < 4, 0, 9999).astype(np.int32)
    for y in range(1, h):
        for x in range(1, w - 1):
            if d[y, x] > 0:
                above = min(d[y - 1, x - 1] + 4, d[y - 1, x] + 3, d[y - 1, x + 1] + 4)
                d[y, x] = min(d[y, x], above, d[y, x - 1] + 3)
    for y in range(h - 2, -1, -1):
        for x in range(w - 2, 0, -1):
            for dy, dx, step in ((1, 1, 4), (1, 0, 3), (1, -1, 4), (0, 1, 3)):
                d[y, x] = min(d[y, x], d[y + dy, x + dx] + step)
    return d
""",
)
program(
    "dithering",
    pixels,
    TILES,
    """
def f(image):
    h, w = image.shape
    work = image.astype(np.int32)
    for y in range(h):
        for x in range(w):
            error = work[y, x] - (255 if work[y, x] > 127 else 0)
            work[y, x] -= error
            if x + 2 < w:
                work[y, x + 2] += error // 8
            if x + 1 < w:
                work[y, x + 1] += error // 4
            if y + 1 < h and x > 0:
                work[y + 1, x - 1] += error // 4
            if y + 2 < h:
                work[y + 2, x] += error // 8
    return work
""",
)
program(
    "sweeps that overlap",
    steps,
    "fronts behind",
    """
def f(u, sweeps):
    for _ in range(sweeps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                u[i, j] = 0.25 * (u[i - 1, j + 1] + u[i + 1, j - 1] + u[i, j - 1] + u[i, j + 1])
""",
    is_quick=True,
)
program(
    "over-relaxation until it settles",
    steps,
    TILES,
    """
def f(u, most):
    for done in range(most):
        change, squares = 0.0, 0.0
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                step = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]) - u[i, j]
                u[i, j] += 1.5 * step
                change = max(change, abs(step))
                squares += step * step
        if change < 1e-3:
            break
    return done, change, squares
""",
)
program(
    "sweeps of a volume",
    volume,
    "behind",
    """
def f(u, sweeps):
    moved = 0.0
    for _ in range(sweeps):
        for z in range(1, u.shape[0] - 1):
            for y in range(1, u.shape[1] - 1):
                for x in range(1, u.shape[2] - 1):
                    ring = u[z, y - 1, x] + u[z, y + 1, x] + u[z, y, x - 1] + u[z, y, x + 1]
                    new = (ring + u[z - 1, y, x] + u[z + 1, y, x]) / 6
                    moved += abs(new - u[z, y, x])
                    u[z, y, x] = new
    return moved
""",
)
program(
    "sweeps of a line",
    lambda rng, n, m: (rng.normal(size=m), n),
    TILES,
    """
def f(u, sweeps):
    for _ in range(sweeps):
        for i in range(1, len(u) - 1):
            u[i] = (abs(u[i - 1]) + u[i] + u[i + 1]) / 3
""",
)
program(
    "indices that wrap",
    grid,
    "storageBarrier",
    """
def f(u):
    for i in range(u.shape[0]):
        for j in range(u.shape[1]):
            u[i, j] = 0.5 * (u[i - 1, j] + u[i, j - 1]) + u[i, j]
""",
)
program(
    "every other cell, and the last index",
    grid,
    TILES,
    """
def f(u):
    j = -1
    for i in range(2, u.shape[0], 2):
        for j in range(3, u.shape[1], 3):
            u[i, j] += 0.5 * (u[i - 2, j] + u[i, j - 3])
    return j
""",
)
program(
    "channels",
    lambda rng, n, m: (rng.random((n, m, 3)),),
    "",
    """
def f(image):
    for y in range(1, image.shape[0]):
        for x in range(1, image.shape[1]):
            for c in range(3):
                image[y, x, c] += 0.25 * (image[y - 1, x, c] + image[y, x - 1, 2 - c])
""",
)
program(
    "base pairs",
    lambda rng, n, m: (rng.integers(0, 4, min(n, 37)),),
    DIAGONALS,
    """
def f(bases):
    n = len(bases)
    pairs = np.zeros((n, n), np.int32)
    for i in range(n - 1, -1, -1):
        for j in range(i + 1, n):
            best = pairs[i + 1, j - 1] + (bases[i] + bases[j] == 3) if j > i + 1 else 0
            for k in range(i, j):
                best = max(best, pairs[i, k] + pairs[k + 1, j])
            pairs[i, j] = best
    return pairs
""",
    is_quick=True,
)
program(
    "matrix chain by columns",
    lambda rng, n, m: (rng.integers(1, 9, min(n, 37) + 1),),
    DIAGONALS,
    """
def f(sides):
    n = len(sides) - 1
    cost, cut = np.zeros((n, n), np.int64), np.zeros((n, n), np.int32)
    for j in range(1, n):
        for i in range(j - 1, -1, -1):
            cost[i, j] = 10**12
            for k in range(i, j):
                q = cost[i, k] + cost[k + 1, j] + sides[i] * sides[k + 1] * sides[j + 1]
                if q < cost[i, j]:
                    cost[i, j], cut[i, j] = q, k
    return cost, cut
""",
)

TWO_ROWS = """
def f(a, b):
    above, row = np.arange(len(b) + 1), np.zeros(len(b) + 1, np.int64)
    for i in range(1, len(a) + 1):
        FIRST
        row[0] = i
        for j in range(1, len(b) + 1):
            row[j] = min(above[j] + 1, row[j - 1] + 1, above[j - 1] + (a[i - 1] != b[j - 1]))
        LAST
    return above
"""
for last in ("above, row = row, above", "above = row.copy()", "above[:] = row"):
    source = TWO_ROWS.replace("FIRST", "pass").replace("LAST", last)
    program(last, words, TILES, source)
program(
    "a new row each time",
    words,
    TILES,
    """
def f(a, b):
    above = np.zeros(len(b) + 1, np.int32)
    for letter in a:
        row = np.zeros(len(b) + 1, np.int32)
        for j in range(len(b)):
            row[j + 1] = above[j] + 1 if letter == b[j] else max(row[j], above[j + 1])
        above = row
    return above
""",
)
program(
    "a slice and then a loop in each row",
    steps,
    "fronts behind",
    """
def f(u, sweeps):
    for _ in range(sweeps):
        for i in range(1, len(u) - 1):
            u[i, 1:-1] = u[i - 1, 1:-1] + u[i + 1, 1:-1] - u[i, 2:]
            for j in range(1, u.shape[1] - 1):
                u[i, j] = 0.25 * (u[i, j] + u[i, j - 1])
""",
)
program(
    "a cell's own vector",
    series,
    TILES,
    """
def f(s, t):
    cost = np.zeros((len(s) + 1, len(t) + 1))
    for i in range(len(s)):
        for j in range(len(t)):
            gap = s[i] - t[j]
            cost[i + 1, j + 1] = np.dot(gap, gap) + min(cost[i, j + 1], cost[i + 1, j])
    return cost
""",
    is_quick=True,
)
program(
    "the last of the largest squares",
    pixels,
    TILES,
    """
def f(image):
    side, best, corner = np.zeros(image.shape, np.int32), 0, (0, 0)
    for i in range(1, image.shape[0]):
        for j in range(1, image.shape[1]):
            if image[i, j] > 60:
                side[i, j] = 1 + min(side[i - 1, j], side[i, j - 1], side[i - 1, j - 1])
                if side[i, j] >= best:
                    best, corner = side[i, j], (i, j)
    return best, corner
""",
)
program(
    "a loop on each side of the diagonal",
    square,
    DIAGONALS,
    """
def f(a):
    n = len(a)
    for i in range(n):
        for j in range(i):
            for k in range(j):
                a[i, j] -= a[i, k] * a[k, j]
            a[i, j] /= a[j, j]
        for j in range(i, n):
            for k in range(i):
                a[i, j] -= a[i, k] * a[k, j]
""",
)
program(
    "a sum at the end of each row",
    square,
    DIAGONALS,
    """
def f(a):
    low = np.zeros(a.shape)
    for i in range(len(a)):
        for j in range(i):
            low[i, j] = (a[i, j] - np.sum(low[i, :j] * low[j, :j])) / low[j, j]
        low[i, i] = np.sqrt(a[i, i] - np.sum(low[i, :i] ** 2))
    return low
""",
)
program(
    "borders told apart by tests",
    series,
    "table_tile",
    """
def distance(p, q):
    return math.sqrt(np.sum((p - q) ** 2))
def f(s, t):
    table = np.empty((len(s), len(t)))
    for i in range(len(s)):
        for j in range(len(t)):
            d = distance(s[i], t[j])
            if i == 0 and j == 0:
                table[0, 0] = d
            elif i == 0:
                table[0, j] = max(table[0, j - 1], d)
            elif j == 0:
                table[i, 0] = max(table[i - 1, 0], d)
            else:
                table[i, j] = max(min(table[i - 1, j], table[i, j - 1]), d)
    return table
""",
)
program(
    "offsets from loops",
    pixels,
    "work_tile",
    """
def f(image):
    work = image.astype(np.int32)
    for y in range(work.shape[0] - 1, -1, -1):
        for x in range(work.shape[1]):
            error = work[y, x] % 64
            for dy in range(3):
                for dx in range(-2, 3):
                    if (dy > 0 or dx > 0) and 0 <= x + dx < work.shape[1] and y >= dy:
                        work[y - dy, x + dx] += error // (2 + dy + abs(dx))
    return work
""",
)
program(
    "rows that are skipped",
    pixels,
    TILES,
    """
def f(image):
    table, ends = image.astype(np.int32), np.zeros(len(image), np.int32)
    for i in range(1, len(table)):
        if i % 5 == 0 or i % 7 == 0:
            continue
        run = 100 // (i % 5)
        for j in range(1, table.shape[1]):
            run = table[i, j] = (table[i - 1, j] * table[i, j - 1] + run) % 101
        ends[i] = run
    return table, ends
""",
)


@pytest.mark.parametrize(("source", "make", "form"), PROGRAMS.values())
def test_a_wavefront_is_right_at_every_size(define, drafted, outcome, source, make, form):
    function = define(source)
    fast = drafted(function, *make(np.random.default_rng(0), 9, 11))
    assert form in " ".join(fast.source.replace("//", "").split())
    for size in SIZES:
        assert outcome(function, fast, lambda: make(np.random.default_rng(1), *size)) == "right"  # noqa: B023
    with capture() as run:
        fast(*make(np.random.default_rng(2), 67, 12))
    assert [each.message for each in run.findings if each.severity == "error"] == []


SWEEP = """
def f(u):
    last = 0.5
    for i in range(1, u.shape[0]):
        for j in range(1, u.shape[1]):
            BODY
    return last
"""


@pytest.mark.parametrize(
    "body",
    [
        "u[i, j] = abs(u[i, j - 1] - u[i - 1, u.shape[1] - j])",
        "last = u[i, j] = np.sin(last + u[i - 1, j])",
        pytest.param("u[i, j] = abs(u[i, j - 1] - u[i - 1, int(u[i, j]) % 99])", marks=sweep),
    ],
)
def test_a_nest_with_no_skew_is_declined(define, body):
    with pytest.raises(Declined, match="must stay in order"):
        compose(describe(define(SWEEP.replace("BODY", body)), (np.zeros((9, 100)),)))


def test_one_loop_cut_into_blocks_is_no_wavefront(define):
    function = define("""
        def f(u):
            for block in range(1, len(u) // 32):
                for i in range(32 * block, 32 * block + 32):
                    u[i] = np.sin(u[i] + u[i - 1])
    """)
    with pytest.raises(Declined, match="must stay in order"):
        compose(describe(function, (np.zeros(200),)))


@sweep
def test_an_error_within_a_tile_is_raised(define, drafted, outcome):
    function = define("""
        def f(u, scale, weight):
            for i in range(1, u.shape[0]):
                for j in range(1, u.shape[1]):
                    assert u[i - 1, j] < 99
                    u[i, j] = abs(u[i, j - 1] - u[i - 1, j]) // int(scale[u[i, j]]) + weight[j]
    """)

    def arguments(cell=1, scale=1, length=40):
        u = np.ones((70, 40), np.int32)
        u[0, 7], u[66, 33] = (cell, 1) if cell > 50 else (1, cell)
        return u, np.array([0, 2, scale], np.int32), np.zeros(length, np.int32)

    fast = drafted(function, *arguments())
    assert outcome(function, fast, arguments) == "right"
    assert outcome(function, fast, lambda: arguments(cell=3)) == "IndexError"
    assert outcome(function, fast, lambda: arguments(cell=99)) == "AssertionError"
    assert outcome(function, fast, lambda: arguments(length=39)) == "IndexError"


def random_sweep(seed):
    """Reads and writes at random offsets, in random directions, with whatever a row may add."""
    pick = random.Random(seed)

    def cell():
        i, j = pick.choices([-2, -1, -1, 0, 0, 0, 1, 1, 2], k=2)
        if pick.random() < 0.2:
            return pick.choice([f"line[j + {j}]", "side[i]"])
        return f"{pick.choice('aaab')}[i + {i}, j + {j}]"

    def span(low, high):
        return pick.choice([f"range({low}, {high})", f"range({high} - 1, {low} - 1, -1)"])

    def statement():
        value = f"({cell()} * 3 ^ {cell()} + held) % 101"
        return pick.choice(
            [
                *[f"{cell()} = {value}"] * 3,
                f"{cell()} += {value} % 7",
                f"if {cell()} % 3 == 0: {cell()} = {value}",
                f"if {cell()} % 5 == 0: continue",
                f"held = {value}",
                f"marks[i, j] = pixels[i - 1, j + 1] // 2 + ({cell()} > 50)",
                f"{cell()} += pixels[i, j]",
                f"{cell()} += mixed(i, j)",
                f"total += {cell()}",
            ]
        )

    columns = span(pick.choice(["2", "2", "max(2, i - 20)"]), "m - 2")
    border = "a[i, m - 2]" if columns.endswith("-1)") else "a[i, 1]"
    body = [statement() for _ in range(pick.randint(1, 3))]
    body.insert(pick.randint(0, 1), "a[i, j] = (a[i, j - 1] * a[i, j + 1] ^ a[i - 1, j]) % 103")
    if pick.random() < 0.4:
        body.append(f"if a[i, j] {pick.choice(['>', '>='])} best: best, at = a[i, j], i * 99 + j")
    return "\n".join(
        [
            "def mixed(i, j): return np.int32(i * 7 ^ j)",
            "def f(a, pixels, steps):",
            "    (n, m), marks = a.shape, np.zeros(a.shape, np.uint8)",
            "    b, line, side = a * 2, np.ones(m, np.int32), np.ones(n, np.int32)",
            "    total, best, at = 0, 0, -1",
            f"    {pick.choice(['for _ in range(steps)', 'if steps'])}:",
            f"        for i in {span('2', 'n - 2')}:",
            f"            held = {pick.choice(['1', 'i', 'a[i - 1, 0]'])}",
            f"            {pick.choice(['pass', 'pass', f'{border} = held'])}",
            f"            for j in {columns}:",
            *(f"                {each}" for each in body),
            f"            {pick.choice(['pass', 'pass', 'side[i] += held'])}",
            "    return b + a, marks, line, side, total, best, at",
        ]
    )


@pytest.mark.parametrize("seed", [0, *(pytest.param(k, marks=sweep) for k in range(1, 20))])
def test_random_sweeps(define, drafted, outcome, seed):
    function = define(source := random_sweep(seed))

    def arguments(*shape):
        a, pixels = np.random.default_rng(seed).integers(0, 100, (2, *shape), np.int32)
        return a, pixels.astype(np.uint8), 2

    fast = drafted(function, *arguments(12, 13))
    for shape in [(5, 5), (4, 9), (7, 90), (75, 45)]:
        assert outcome(function, fast, lambda: arguments(*shape)) == "right", source  # noqa: B023
