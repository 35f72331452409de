"""Stores that collide, where the order of the iterations decides, against plain Python."""

import random

import numpy as np
import pytest

import matrixlog as ml
from matrixlog.draft.compose import compose
from matrixlog.draft.errors import Declined
from matrixlog.gpu.logging.capture import capture
from matrixlog.program import describe

SIZES = [(0, 3), (1, 1), (5, 40), (300, 2), (700, 37)]
"""Of the items, and of the cells that they fall in."""
ODD = [np.nan, np.inf, -np.inf, 0.0, -0.0, 0.25, -0.25, 1.0, 2.0, -3.0]


def floats(rng, n, cells):
    """With ties, both zeros, infinities, NaN and negative indices."""
    return rng.integers(-cells, cells, n), rng.choice(ODD, n), rng.choice(ODD, cells)


def numbers(rng, n, cells):
    return rng.integers(-cells, cells, n), rng.choice(ODD[1:], n), rng.choice(ODD[1:], cells)


def positive(rng, n, cells):
    return rng.integers(0, cells, n), rng.integers(1, 9, n) / 4, np.zeros(cells)


def integers(dtype):
    limits = np.iinfo(dtype)
    values = [limits.min, limits.max, limits.max - 1, limits.max // 2, limits.max // 2 + 1, 0, 1]

    def make(rng, n, cells):
        pool = np.array(values, dtype)
        return rng.integers(0, cells, n), rng.choice(pool, n), rng.choice(pool, cells)

    return make


def image(rng, n, cells):
    return rng.integers(0, cells, (n // 20, 21)), rng.choice(ODD, (n // 20, 21)), np.ones(cells)


def triangles(rng, n, cells):
    return rng.integers(-2, 14, (n // 8, 3, 2)), rng.integers(0, 9, (n // 8, 3)) / 1.0, cells


PROGRAMS = {}


def program(name, make, source, is_quick=False):
    PROGRAMS[name] = pytest.param(
        source, make, id=name, marks=() if is_quick else pytest.mark.sweep
    )


DEPTH_TEST = """
def f(key, z, depth):
    who = np.full(len(depth), -1)
    for i in range(len(key)):
        if TEST:
            who[key[i]] = i
            depth[key[i]] = z[i]
    return who
"""
for relation in ("<", "<=", ">", ">="):
    source = DEPTH_TEST.replace("TEST", f"z[i] {relation} depth[key[i]]")
    program(f"floats {relation}", floats, source, is_quick=relation == "<=")
for dtype in (np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64):
    source = DEPTH_TEST.replace("TEST", "depth[key[i]] < z[i]")
    program(f"keys of {dtype.__name__}", integers(dtype), source)
for name, test, make in [
    ("a further condition", "i % 3 != 1 and z[i] < depth[key[i]] and z[i] > -1", floats),
    ("a negated test", "not z[i] >= depth[key[i]]", numbers),
    ("zero for empty", "depth[key[i]] == 0 or z[i] < depth[key[i]]", positive),
    ("no owner for empty", "who[key[i]] < 0 or z[i] > depth[key[i]]", numbers),
]:
    program(name, make, DEPTH_TEST.replace("TEST", test))

BY_KEY = """
def f(key, x, out):
    counts = np.zeros(len(out), np.int32)
    for k, value in zip(key, x):
        out[k] = UPDATE
        counts[k] += 1
    return counts
"""
for update, make in [
    ("min(out[k], value)", floats),
    ("max(value, out[k])", numbers),
    ("np.maximum(out[k], value)", floats),
    ("np.minimum(value, out[k])", floats),
    ("np.fmin(out[k], value)", floats),
    ("value if value > out[k] else out[k]", floats),
    ("max(out[k], value)", integers(np.int64)),
    ("value", floats),
]:
    program(update, make, BY_KEY.replace("UPDATE", update))

program(
    "skipping what is hidden",
    numbers,
    """
def f(key, z, depth):
    colour = np.zeros((3, len(depth)), np.uint8)
    for i in range(len(key)):
        k = key[i]
        old = depth[k]
        if z[i] >= old:
            continue
        depth[k] = z[i]
        for channel in range(3):
            if i % 2:
                colour[channel, k] = (i + channel) % 256
            else:
                colour[channel, k] = 7
    return colour
""",
)
program(
    "least and greatest together",
    floats,
    """
def f(key, x, low):
    high = np.full(len(low), -np.inf)
    for i in range(len(key)):
        if x[i] < low[key[i]]:
            low[key[i]] = x[i]
        if x[i] > high[key[i]]:
            high[key[i]] = x[i]
    return high
""",
)
program(
    "both ends of each edge",
    floats,
    """
def f(key, length, shortest):
    edge = np.full(len(shortest), -1, np.int32)
    for e in range(1, len(key)):
        a, b = key[e - 1], key[e]
        if length[e] < shortest[a]:
            shortest[a], edge[a] = length[e], e
        if length[e] < shortest[b]:
            shortest[b], edge[b] = length[e], e
    return edge
""",
)
program(
    "a depth test in nested loops",
    image,
    """
def f(label, z, depth):
    where = np.zeros((len(depth), 2), np.int32)
    for y in range(label.shape[0] - 1, -1, -1):
        for x in range(label.shape[1]):
            if z[y, x] <= depth[label[y, x]]:
                depth[label[y, x]] = z[y, x]
                where[label[y, x], 0] = y
                where[label[y, x], 1] = x
    return where
""",
)
program(
    "triangles",
    triangles,
    """
def f(corners, z, side):
    depth, face = np.full((side, side), np.inf), np.full((side, side), -1)
    for t in range(len(corners)):
        ax, ay, bx, by = corners[t, 0, 0], corners[t, 0, 1], corners[t, 1, 0], corners[t, 1, 1]
        cx, cy = corners[t, 2, 0], corners[t, 2, 1]
        for y in range(max(min(ay, by, cy), 0), min(max(ay, by, cy) + 1, side)):
            for x in range(max(min(ax, bx, cx), 0), min(max(ax, bx, cx) + 1, side)):
                u = (bx - x) * (cy - y) - (by - y) * (cx - x)
                v = (cx - x) * (ay - y) - (cy - y) * (ax - x)
                w = (ax - x) * (by - y) - (ay - y) * (bx - x)
                if u >= 0 and v >= 0 and w >= 0:
                    here = u * z[t, 0] + v * z[t, 1] + w * z[t, 2]
                    if here < depth[y, x]:
                        depth[y, x] = here
                        face[y, x] = t
    return depth, face
""",
)
program(
    "the first index",
    floats,
    """
def f(key, x, model):
    first = np.full(len(model), -1)
    for i in range(len(key)):
        if first[key[i]] == -1:
            first[key[i]] = i
    return first
""",
)
program(
    "the first of each, and the rest",
    floats,
    """
def f(key, x, kept):
    seen, is_repeat, distinct = np.zeros(len(kept), bool), np.zeros(len(key), bool), 0
    for i in range(len(key)):
        if seen[key[i]]:
            is_repeat[i] = True
            continue
        seen[key[i]] = True
        if x[i] > 0:
            kept[key[i]] = x[i]
        distinct += 1
    return is_repeat, distinct
""",
    is_quick=True,
)
program(
    "the first that is a number",
    floats,
    """
def f(key, x, out):
    source = np.full(len(out), -1)
    for i in range(len(key)):
        if np.isnan(out[key[i]]):
            out[key[i]] = x[i]
            source[key[i]] = i
    return source
""",
)
program(
    "the first to cover each cell",
    floats,
    """
def f(key, x, out):
    label = np.zeros(len(out) + 3, np.int32)
    for i in range(len(key)):
        for k in range(abs(key[i]), abs(key[i]) + i % 4):
            if label[k] == 0:
                label[k] = i % 5
    return label
""",
)
program(
    "the last write in nested loops",
    image,
    """
def f(label, x, out):
    total = 0
    for y in range(label.shape[0]):
        for column in range(label.shape[1]):
            if not np.isnan(x[y, column]):
                out[label[y, column]] = x[y, column]
                total += label[y, column]
    return total
""",
)
program(
    "the last row written",
    image,
    """
def f(label, x, model):
    rows, longer = np.zeros((len(model), x.shape[1])), np.zeros(len(model) + 1, np.int32)
    for i in range(len(label)):
        k = label[i, 0] - len(model)
        rows[k] = x[i]
        longer[k] = i
        longer[k + 1] = -i
    return rows, longer
""",
)
program(
    "the index of each group's best",
    numbers,
    """
def f(key, x, model):
    best = np.full(len(model), -1)
    for i, (k, value) in enumerate(zip(key, x)):
        if best[k] == -1 or value > x[best[k]]:
            best[k] = i
    return best
""",
)
program(
    "the greatest magnitude",
    floats,
    """
def f(key, x, out):
    for i in range(len(key)):
        if abs(x[i]) >= abs(out[key[i]]):
            out[key[i]] = x[i]
""",
)
program(
    "numbers in order of appearance",
    floats,
    """
def f(key, x, model):
    label, out, count = np.full(len(model), -1), np.empty(len(key), np.int64), 0
    for i, k in enumerate(key):
        if label[k] < 0:
            label[k] = count
            count += 1
        out[i] = label[k]
    return out, count
""",
)
program(
    "a list without repeats",
    floats,
    """
def f(key, x, model):
    seen, out = np.zeros(len(model), bool), []
    for k in key:
        if not seen[k]:
            seen[k] = True
            out.append(int(k))
    return out
""",
)
program(
    "first, highest and last together",
    numbers,
    """
def f(bar, price, high):
    first, last, seen = np.zeros(len(high)), np.zeros(len(high)), np.zeros(len(high), bool)
    for b, now in zip(bar, price):
        if not seen[b]:
            first[b], seen[b] = now, True
        high[b] = max(high[b], now)
        last[b] = now
    return first, last
""",
)
program(
    "points in a raster",
    lambda rng, n, side: (rng.integers(-8, 40, (n, 3)) / 4, side),
    """
def f(points, side):
    top, count = np.full((side, side), -np.inf), np.zeros((side, side), np.int64)
    for x, y, z in points:
        if 0 <= x * 2 < side and 0 <= y * 2 < side:
            count[int(y * 2), int(x * 2)] += 1
            if z > top[int(y * 2), int(x * 2)]:
                top[int(y * 2), int(x * 2)] = z
    return top, count
""",
)


@pytest.mark.parametrize(("source", "make"), PROGRAMS.values())
def test_the_loops_winner_is_left_in_each_cell(define, drafted, outcome, source, make):
    function = define(source)
    fast = drafted(function, *make(np.random.default_rng(0), 140, 7))
    for size in SIZES:
        assert outcome(function, fast, lambda: make(np.random.default_rng(1), *size)) == "right"  # noqa: B023
    with capture() as run:
        fast(*make(np.random.default_rng(2), 300, 9))
    assert [each.message for each in run.findings if each.severity == "error"] == []


@pytest.mark.sweep
@pytest.mark.parametrize(
    "extra",
    [
        "passed += 1",
        "flags[i] = True",
        "if z[i] > 0: other[k] = i",
        "other[k] += 1",
    ],
)
def test_an_iteration_that_leads_for_a_while_leaves_its_trace(define, drafted, outcome, extra):
    function = define(f"""
        def f(key, z, depth):
            other, flags, passed = np.zeros(len(depth)), np.zeros(len(key), bool), 0
            for i in range(len(key)):
                k = key[i]
                if z[i] < depth[k]:
                    depth[k] = z[i]
                    {extra}
            return other, flags, passed
    """)
    fast = drafted(function, *floats(np.random.default_rng(0), 40, 7))
    assert "depth_winner" not in fast.source
    assert outcome(function, fast, lambda: floats(np.random.default_rng(1), 300, 9)) == "right"


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("test", "store", "reason"),
    [
        ("z[i] < depth[k]", "other[k // 2] += other[k]", "those that pass for a while"),
        ("z[i] < depth[k] - 0.5", "other[k // 2] = i", "the order of the iterations may matter"),
    ],
)
def test_a_test_with_no_winner_is_declined(define, test, store, reason):
    function = define(f"""
        def f(key, z, depth):
            other = np.zeros(len(depth))
            for i in range(len(key)):
                k = key[i]
                if {test}:
                    depth[k] = z[i]
                    {store}
            return other
    """)
    with pytest.raises(Declined, match=reason):
        compose(describe(function, floats(np.random.default_rng(0), 40, 7)))


def test_the_first_zero_keeps_its_sign(define, drafted):
    function = define(BY_KEY.replace("UPDATE", "min(out[k], value)"))
    key, x, out = np.array([0, 0, 1, 1, 2]), np.array([0.0, -0.0, -0.0, 0.0, -0.0]), np.ones(3)
    out[2] = 0.0
    drafted(function, key, x, out)(key, x, out)
    assert np.signbit(out).tolist() == [False, True, False]


@pytest.mark.sweep
def test_an_iteration_that_loses_still_raises(define, drafted, outcome):
    source = """
        def f(key, z, pick, palette):
            depth, image = np.full(3, np.inf), np.zeros(3, np.int8)
            for i in range(len(key)):
                if TEST:
                    depth[key[i]] = z[i]
                    image[key[i]] = palette[pick[i]]
            return image
    """

    def arguments(first):
        pick, palette = np.array([first, 0]), np.array([5, 6, 300])
        return np.array([1, 1]), np.array([2.0, 1.0]), pick, palette

    for test, errors in [
        ("z[i] > 0", ("OverflowError", "IndexError")),
        ("z[i] < depth[key[i]]", ("DraftError", "DraftError")),
    ]:
        function = define(source.replace("TEST", test))
        fast = drafted(function, *arguments(1))
        found = [outcome(function, fast, lambda: arguments(k)) for k in (1, 2, 3)]  # noqa: B023
        assert found == ["right", *errors]


@pytest.mark.sweep
def test_what_the_order_of_keys_cannot_express_is_guarded(define, drafted, outcome):
    for test, make in [
        ("not z[i] >= depth[key[i]]", floats),
        ("depth[key[i]] == 0 or z[i] < depth[key[i]]", numbers),
    ]:
        function = define(DEPTH_TEST.replace("TEST", test))
        fast = drafted(function, *make(np.random.default_rng(0), 40, 7))
        assert outcome(function, fast, lambda: make(np.random.default_rng(1), 300, 9)) == "guarded"  # noqa: B023


@pytest.mark.sweep
def test_doubles_that_differ_in_their_last_bit_are_told_apart(define):
    function = define(DEPTH_TEST.replace("TEST", "z[i] < depth[key[i]]"))
    key, z, depth = numbers(np.random.default_rng(0), 60, 5)
    fast = ml.Drafter(float64=True).draft(function, key, z, depth)
    z = np.random.default_rng(1).choice([-1.0, 1.0], 60) + np.arange(60) % 7 * 2.0**-52
    assert fast(key, z, np.full(5, 9.0)).tolist() == function(key, z, np.full(5, 9.0)).tolist()


def random_scatter(seed):
    pick = random.Random(seed)
    cell, key = pick.choice(["k", "key[i]", "k - d"]), pick.choice(["z[i]", "z[i] + d", "value"])
    test = pick.choice(
        [
            f"{key} {pick.choice(['<', '<=', '>', '>='])} best[{cell}]",
            f"best[{cell}] {pick.choice(['<', '<=', '>', '>='])} {key}",
            f"best[{cell}] == 2",
            f"best[{cell}] < 1",
            "value > 0",
        ]
    )
    test = pick.choice([test, f"i % 3 and {test}", f"{test} and z[i] != 1"])
    stores = [
        f"best[{cell}] = {key}",
        *pick.sample([f"who[{cell}] = i + d", f"rows[{cell}] = z[i]"], pick.randint(0, 2)),
    ]
    pick.shuffle(stores)
    others = ["pass", "counts[k] += 1", "total += d + i", "if z[i] == 2: continue", "last[k] = i"]
    return "\n".join(
        [
            "def f(key, z, best):",
            "    n, total = len(best), 0",
            "    who, counts, last = np.zeros(n, np.int32), np.zeros(n, int), np.zeros(n, int)",
            "    rows = np.zeros((n, 2))",
            f"    for i in {pick.choice(['range(len(z))', 'range(len(z) - 1, 0, -2)'])}:",
            f"        for d in {pick.choice(['range(2)', 'range(i % 3)'])}:",
            "            k, value = key[i], z[i] * 2",
            f"            {pick.choice(others[:4])}",
            f"            if {test}:",
            *(f"                {each}" for each in stores),
            f"            {pick.choice(others)}",
            "    return who, counts, last, rows, total",
        ]
    )


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(k, marks=pytest.mark.sweep) for k in range(1, 24))]
)
def test_random_scatters(define, drafted, outcome, seed):
    function = define(source := random_scatter(seed))

    def arguments(n, cells):
        key, z, best = floats(np.random.default_rng(seed), n, cells)
        return np.abs(key) % cells, z, best

    fast = drafted(function, *arguments(40, 7))
    for size in SIZES:
        assert outcome(function, fast, lambda: arguments(*size)) == "right", source  # noqa: B023
