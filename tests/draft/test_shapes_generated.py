"""Random loops over rows, pairs and products, made of all that a team, a tile or a block meets."""

import random

import numpy as np
import pytest

from matrixlog.draft.errors import Declined

SCALARS = [
    "s = a[i, 0] if m > 0 else 1.0",
    "s = s + t",
    "t = t - 1.0",
    "c = c + i % 3",
    "t = out[i]",
    "low = t + 11",
    "at = c",
]
EFFECTS = [
    "out[i] += t",
    "out[i] = s + c + at",
    "whole += t",
    "last = at",
    "bins[abs(c) % 5] += 1",
    "if t > top:\n    top, where = t, i",
    "if s > t:\n    out[i] -= 1\n    s = t",
]
WAYS_OUT = [
    "if (i + c) % 4 == 0:\n    continue",
    "if t > 2:\n    out[i] = -3\n    continue",
    "assert t < 1e9",
]
TERMS = [
    "t += v",
    "c += 1",
    "if v > s:\n    c += 2",
    "low = min(low, v)",
    "if v {} best:\n    best, at = v, j",
    "if v == 2:\n    at = j",
    "b[i, j] += v + s",
    "b[i, m - 1 - j] = v - out[i]",
    "whole -= v",
    "bins[int(abs(v)) % 5] += 1",
    "if v == 1:\n    continue",
    "assert v < 1e9",
]
VALUES = ["a[i, j]", "b[i, j]", "w[j]", "w[j] - i % 3", "a[i, j] - s"]
RANGES = ["m", "m", "1, m", "i, m", "min(i, m)"]


def indented(lines):
    return ["    " + part for line in lines for part in line.split("\n")]


def statements(rng, depth):
    for _ in range(rng.randint(2, 4) - depth):
        yield rng.choice(rng.choice([SCALARS, EFFECTS, EFFECTS, WAYS_OUT]))
        if rng.random() < 0.6:
            terms = [each.format(rng.choice(["<", "<="])) for each in rng.sample(TERMS, 3)]
            yield f"for j in range({rng.choice(RANGES)}):"
            yield from indented([f"v = {rng.choice(VALUES)}", *terms])
        elif not depth:
            yield f"if i % {rng.randint(2, 3)} == 0:"
            yield from indented(statements(rng, 1))
            yield "else:"
            yield from indented(statements(rng, 1))


def program(seed):
    body = [
        "s, t, c, low, best, at = 1.0, 0.0, 0, 9.0, 2.0, -1",
        *statements(random.Random(seed), 0),
        "ends[i] = t + c + low + best + at",
    ]
    lines = [
        "n, m = a.shape",
        "b, out, ends = np.ones((n, m)), np.ones(n), np.zeros(n)",
        "bins, whole, last, top, where = np.zeros(5, np.int64), 0.0, -7, -9.0, -1",
        "for i in range(n):",
        *indented(body),
        "return b, out, ends, bins, whole, last, top, where",
    ]
    return "\n".join(["def f(a, w):", *indented(lines)])


def arguments(n, m):
    """Small whole numbers, whose sums are exact in any order."""
    rng = np.random.default_rng(n)
    return rng.integers(-2, 4, (n, m)).astype(float), rng.integers(-2, 4, m).astype(float)


@pytest.mark.parametrize(
    "seed", [2, *(pytest.param(k, marks=pytest.mark.sweep) for k in range(3, 24))]
)
def test_a_random_loop_over_rows(seed, define, drafted, outcome):
    f = define(program(seed))
    try:
        fast = drafted(f, *arguments(9, 11))
    except Declined:
        assert seed != 2, "the everyday seed must test something"
        pytest.skip("the planner has no plan for this one")
    for size in [(3, 0), (37, 21), (5, 700)]:
        assert outcome(f, fast, lambda size=size: arguments(*size)) == "right", size


PAIRS = """
def f(a, b):
    out = np.zeros({shape}, np.{result})
    for i in range({rows}):
        {nest}
    return out
"""
PRODUCT = """for j in range({columns}):
            for k in range({start}, a.shape[1]):
                {test}out[i, j] += {term}"""
ALL_PAIRS = """for k in range({columns}):
            {test}out[i] += {term}"""


def pairs(seed):
    """A product or a loop over all pairs, on cells of any type, and the dtype of its arguments."""
    rng = random.Random(seed)
    dtype = rng.choice(["uint8", "int16", "int32", "int64", "float32", "float64", "bool"])
    kind, result = ("float", dtype) if "float" in dtype else ("int", rng.choice(["int32", "int64"]))
    columns = rng.choice(["len(b)", "1, len(b)", "i + 1, len(b)", "min(i, len(b))"])
    is_product = seed % 2 == 0
    x, y = (
        ("a[i, k]", "b[j, k]") if is_product else ("a[i, 0]", rng.choice(["b[k, 1]", "b[k, -1]"]))
    )
    term = rng.choice(["{0}({1}) * {0}({2})", "abs({0}({1}) - {0}({2})) + i", "{0}({1} > {2})"])
    nest = (PRODUCT if is_product else ALL_PAIRS).format(
        columns=columns.replace("i + 1", "2") if is_product else columns,
        start=rng.randint(0, 1),
        test=rng.choice(["", f"if {y} != 0: "]),
        term=term.format(kind, x, y),
    )
    rows = rng.choice(["len(a)", "len(a) - 1, -1, -1", "1, len(a), 3"])
    shape = "(len(a), len(b))" if is_product else "len(a)"
    return PAIRS.format(shape=shape, result=result, rows=rows, nest=nest), dtype


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(16))
def test_a_random_product_or_loop_over_pairs(seed, define, drafted, outcome):
    source, dtype = pairs(seed)

    def make(n, m, width):
        rng = np.random.default_rng(n)
        return [rng.integers(0, 4, (rows, width)).astype(dtype) for rows in (n, m)]

    f = define(source)
    fast = drafted(f, *make(9, 11, 7))
    products = [(5, 3, 2), (33, 41, 14), (2, 3, 5000), (33, 32, 260)]
    for size in [(5, 3, 2), (257, 513, 2), (5, 9000, 3)] if seed % 2 else products:
        assert outcome(f, fast, lambda size=size: make(*size)) == "right", (size, source)
