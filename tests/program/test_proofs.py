"""What is proved, assumed, disproved and left open. `# VERDICT` marks what a loop must get."""

import collections
import dataclasses
import json
import subprocess
import sys

import numpy as np
import pytest

from matrixlog.program import Proofs, describe, prove
from matrixlog.program.lower import lower
from matrixlog.program.text import program_text


def arguments(function):
    made = {
        "a": np.ones(12),
        "out": np.ones(16),
        "g": np.ones((4, 5)),
        "keys": np.zeros(12, np.int64),
        "bytes_": np.zeros(12, np.uint8),
        "rows": [[0, 0], [0, 0]],
        **{"n": 4, "m": 3, "k": 1, "x": 0.5, "mode": "wrap"},
    }
    code = function.__code__
    return {name: made[name] for name in code.co_varnames[: code.co_argcount]}


@pytest.fixture
def proofs_of(define):
    def run(source, **given):
        function = define(source)
        proofs = prove(describe(function, (), given or arguments(function)))
        return lambda line: proofs.loop(function.__code__.co_filename, line + 1)

    return run


CASES = """
def f(out, n, m):
    for y in range(n):  # parallel
        for x in range(m):  # parallel
            out[y * m + x] = 1

def f(out, n):
    for i in range(n):  # parallel
        for j in range(i + 1):  # parallel
            out[i * (i + 1) // 2 + j] = 1

def f(g):
    for colour in range(2):  # None
        for y in range(1, g.shape[0] - 1):  # parallel
            for x in range(1, g.shape[1] - 1):  # parallel
                if (x + y) % 2 == colour:
                    g[y, x] = g[y - 1, x] + g[y + 1, x] + g[y, x - 1] + g[y, x + 1]

def f(a, out):
    for i in range(len(a)):  # parallel
        out[(i + 1) % len(a)] = a[i]

def f(a):
    for i in range(len(a) - 1):  # double-buffer
        a[i] = a[i + 1]

def f(a):
    for i in range(len(a)):  # None
        a[i] = a[i - 1]

def f(a, out):
    for i in range(len(a)):  # reduction
        out[i - 5] = a[i]

def f(a):
    for i in range(len(a) // 2):  # parallel
        a[i], a[-1 - i] = a[-1 - i], a[i]

def f(out, n):
    for i in range(n):  # reduction
        out[np.uint8(i)] = 1

def f(out, bytes_, n):
    start = bytes_[0]
    for i in range(n):  # reduction
        out[start + i] = 1

def f(keys, out):
    for key in keys:  # scatter
        out[key] += 1

def f(keys, out):
    for key in keys:  # None
        out[key] += 1
        out[key] *= 2

def f(keys, a):
    for x in a:  # None
        keys[0] += x

def f(out, n, m):
    at = 0
    for y in range(n):  # parallel
        for x in range(m):  # parallel
            out[at] = y
            at += 1

def f(a, out):
    at = 0
    for x in a:  # None
        if x > 0:
            out[at] = x
            at += 1

def f(a):
    best, where = -np.inf, -1
    for i, x in enumerate(a):  # reduction
        if x > best:
            best, where = x, i
    return where

def f(a, out):
    best = 0.0
    for i, x in enumerate(a):  # None
        is_record = 0
        if x > best:
            best = x
            is_record = 1
        out[i] = is_record

def f(a, out):
    total = 0
    for i in range(len(a)):  # None
        total += a[i]
        out[i] = total

def f(a):
    for i in range(len(a)):  # reduction
        last = a[i]
    return last

def f(a, out):
    for i in range(len(a)):  # None
        if a[i] < 0:
            break
        out[i] = 1

def f(g, out):
    row = np.empty(g.shape[1])
    for y in range(len(g)):  # parallel
        row[:] = np.exp(g[y] - g[y].max())
        out[y] = row.sum()

def f(g, out):
    row = np.zeros(g.shape[1])
    for y in range(len(g)):  # None
        row[1:] = g[y, 1:]
        out[y] = row.sum()
        row[0] = y

def f(g, out):
    kept = np.zeros(99)
    for y in range(len(g)):  # parallel
        count = 0
        for value in g[y]:  # None
            if value > 0:
                kept[count] = value
                count += 1
        for j in range(count):  # reduction
            out[y] += kept[j]

def f(g, out):
    kept = np.zeros(99)
    for y in range(len(g)):  # None
        count = 0
        for value in g[y]:
            if value > 0:
                kept[count] = value
                count += 1
        out[y] = kept[count // 2]

def f(a):
    old, new = a.copy(), a.copy()
    for _ in range(9):  # None
        for i in range(1, len(a)):  # parallel
            new[i] = old[i - 1]
        old, new = new, old

def f(a):
    old, new = a.copy(), a.copy()
    for _ in range(9):
        for i in range(1, len(a)):  # None
            new[i] = old[i - 1]
        old = new

def f(a):
    behind = a[:-1]
    for i in range(1, len(a)):  # None
        a[i] = behind[i - 1]

def f(g):
    flipped = g.T
    for i in range(len(g)):  # None
        for j in range(len(g)):
            g[i, j] = flipped[i, j]

def f(a, out):
    step(a, out)
    step(a, a)
def step(old, new):
    for i in range(1, len(old)):  # None
        new[i] = old[i - 1]

def f(a, out):
    step(a, out)
    list(map(step, [a], [a]))
def step(old, new):
    for i in range(1, len(old)):  # None
        new[i] = old[i - 1]

def f(a, out):
    for i in range(len(a)):  # None
        out[i] = bump(a)
def bump(a):
    a[0] += 1
    return a[0]

def f(a, out):
    other = np.fft.fft(a)
    for i in range(len(a)):  # parallel
        out[i] = a[i]
    for i in range(len(a)):  # None
        out[i] = other[i]

def f(a):
    same = a.reshape(-1)
    for i in range(1, len(a)):  # None
        a[i] = same[i - 1]

def f(a, out):
    numbers = iter(a)
    for i in range(len(a)):  # None
        out[i] = next(numbers)

def f(rows):
    for y in range(len(rows)):  # parallel
        for x in range(len(rows[0])):  # parallel
            rows[y][x] += 0.5

def f(n, m):
    table = [[0] * m for _ in range(n)]
    for y in range(n):  # parallel
        table[y][0] = y
    return table

def f(n, m):
    table = [[0] * m] * n
    for y in range(n):  # None
        table[y][0] = y
    return table

def f(out, n):
    shift = [0]
    also = shift
    also.insert(0, 1)
    for i in range(n):  # None
        out[i + shift[0]] = out[i]

def f(out, n):
    for i in range(n):  # reduction
        i = i // 2
        out[i] = 1

def f(out, n):
    for i in range(n):  # reduction
        for i in range(2):  # reduction
            pass
        out[i] = 1

def f(out, n):
    stride = 1
    def cell(i):
        return i * stride
    stride = 0
    for i in range(n):  # reduction
        out[cell(i)] = i

def f(out, n):
    for i in range(n):  # None
        out[i * STRIDE] = i
STRIDE = 1
def forget():
    global STRIDE
    STRIDE = 0

def f(out, n):
    for i in range(n):  # reduction
        out[abs(i)] = i
def abs(i):
    return 0

def f(g):
    return [sum(x * x for x in row) for row in g]  # reduction

def f(a, n):
    i = 0
    while i < n:  # parallel
        a[i] += 1
        i += 2

def f(a, n):
    i = 0
    while i < n:  # None
        n = int(a[i])
        i += 2

def f(a, k):
    same = a.conj()
    for i in range(len(a) - k):  # None
        a[i + k] = same[i]

def f(a, k):
    same = np.real(a)
    for i in range(len(a) - k):  # None
        a[i + k] = same[i]

def f(n):
    out = [[0.0] * 3 for _ in range(n)]
    for i in range(n):  # parallel
        out[i][1] = i
    return out

def f(g):
    flat = g.ravel()
    for i in range(1, len(g)):  # None
        g[i, 0] = flat[0]

def f(g):
    for y, x in np.ndindex(g.shape):  # parallel
        g[y, x] *= 2
""".strip().split("\n\n")


@pytest.mark.parametrize("source", CASES, ids=range(len(CASES)))
def test_loops_get_the_mildest_verdict_that_always_holds(proofs_of, source):
    loop, lines = proofs_of(source), list(enumerate(source.split("\n"), 1))
    wanted = {number: line.partition("# ")[2] for number, line in lines if "# " in line}
    assert {number: str(loop(number).verdict) for number in wanted} == wanted, source


def test_the_smallest_counterexample_is_a_call_that_runs(proofs_of):
    claim = proofs_of("def f(a, out):\n for i in range(len(a)):\n  out[i % 16] = a[i]")(2).about(
        "parallel"
    )
    assert not claim.proved and claim.counterexample == {"len(a)": 17, "len(out)": 16}
    assert claim.reason == "i=0 writes out[0] on line 4, and i=16 writes it on line 4"


def test_a_store_that_small_runs_skip_has_a_counterexample(proofs_of):
    source = "def f(a):\n for i in range(len(a)):\n  if i >= 14:\n   a[i] += a[i - 14]"
    assert proofs_of(source)(2).about("parallel").counterexample == {"len(a)": 29}


def test_a_meeting_that_depends_on_the_data_has_a_reason_and_no_counterexample(proofs_of):
    claim = proofs_of("def f(keys, out):\n for k in keys:\n  out[k] = 1")(2).about("parallel")
    assert (claim.proved, claim.counterexample) == (False, None)
    assert claim.reason == "the index of out on line 4 comes from the data"


def test_assumptions_are_only_those_that_the_proof_needs(proofs_of):
    source = "def f(a, out, n, k):\n for i in range(n):\n  out[i * k] = a[i]"
    assert proofs_of(source)(2).about("parallel").assumes == ("k >= 1", "a and out do not overlap")
    source = "def f(a, mode):\n for i in range(len(a)):\n  a[i if mode == 'wrap' else 0] = 1"
    assert proofs_of(source)(2).about("parallel").assumes == ("mode is 'wrap'",)


def test_a_reshaped_argument_may_still_overlap_another(proofs_of):
    source = "def f(g, a):\n flat = g.ravel()\n for i in range(len(a)):\n  a[i] = flat[i - 1]"
    assert proofs_of(source)(3).about("parallel").assumes == ("g and a do not overlap",)


def test_nothing_is_assumed_that_the_example_breaks(proofs_of):
    source = "def f(a, out, k):\n for i in range(len(a)):\n  out[i * k] = a[i]"
    cells = np.zeros(20)
    assert proofs_of(source, a=cells[:9], out=cells[10:], k=0)(2).verdict == "reduction"
    assert proofs_of(source, a=cells[::2], out=cells[1::2], k=1)(2).verdict == "parallel"
    claim = proofs_of(source, a=cells[1:], out=cells, k=1)(2).about("parallel")
    assert claim.reason == "a and out share memory in this call"
    repeated = np.lib.stride_tricks.as_strided(cells, (9,), (0,))
    assert proofs_of(source, a=np.zeros(9), out=repeated, k=1)(2).verdict is None


@dataclasses.dataclass
class Grid:
    cells: np.ndarray
    width: int


def test_attributes_are_inputs_until_unknown_code_may_have_changed_them(proofs_of):
    loop = " for i in range(3):\n  grid.cells[i * grid.width] = 1"
    for grid in (
        Grid(np.zeros(9), 2),
        collections.namedtuple("Grid", "cells width")(np.zeros(9), 2),
    ):
        (assumed,) = proofs_of(f"def f(grid):\n{loop}", grid=grid)(2).about("parallel").assumes
        assert assumed in ("grid.width >= 1", "grid[1] >= 1")
    changed = proofs_of(f"def f(grid):\n grid.width = 0\n{loop}", grid=Grid(np.zeros(9), 2))
    assert changed(3).verdict is None


def test_what_is_not_understood_is_named(proofs_of):
    source = "def f(out):\n for i in range(9):\n  out[i] = np.random.rand()"
    reason = proofs_of(source)(2).about("parallel").reason
    assert reason == "line 4 calls np.random.rand, which is not understood"
    assert "plain function" in prove(describe(len, ([],))).loop("", 1).about("parallel").reason


def test_whole_array_statements_are_proved_and_saved(define):
    function = define("""
        def f(a, out):
            twice = 2 * a
            thrice = twice + a
            out[1:] = thrice[1:] - thrice[:-1]
            return a.sum()
    """)
    path = function.__code__.co_filename
    proofs = prove(describe(function, (np.ones(5), np.ones(5))))
    assert [proofs.statement(path, n).verdict for n in (3, 5, 6)] == [
        "parallel",
        "parallel",
        "reduction",
    ]
    assert Proofs.from_json(json.loads(json.dumps(proofs.to_json()))) == proofs


def test_a_statement_that_may_read_what_it_overwrites_is_not_proved_parallel(define):
    function = define("def f(a, b, k):\n a[:] = np.roll(a, k)\n a[1:] = b[:-1]\n a *= 2")
    proofs = prove(describe(function, (np.ones(5), np.ones(5), 0)))
    found = [proofs.statement(function.__code__.co_filename, line) for line in (3, 4, 5)]
    assert [each.verdict for each in found] == ["double-buffer", "parallel", "parallel"]
    assert found[1].about("parallel").assumes == ("a and b do not overlap", "len(b) == len(a)")


def test_no_size_is_blamed_for_what_the_example_has_too(proofs_of):
    claim = proofs_of("def f(a, keys):\n for x in a:\n  keys[0] += x")(2).about("reduction")
    assert (claim.proved, claim.counterexample) == (False, None)


def test_a_program_prints_with_its_names_types_and_lines(define):
    function = define("""
        def f(pixels):
            total = 0
            for p in pixels[::2]:
                total += p
            return total
    """)
    assert program_text(lower(describe(function, (np.ones(5, np.uint8),)))).split("\n") == [
        "def f(pixels: np.uint8[:]):",
        "    total: int = 0  # 3",
        "    for p_index in range(max((len(pixels) + 1) // 2, 0)):  # 4",
        "        p: np.uint8 = pixels[2 * p_index]  # 4",
        "        total: np.uint8 = total + p  # 5",
        "    return total  # 6",
    ]


def test_describing_a_call_does_not_import_z3():
    code = "import sys, matrixlog.program as p; p.describe(len); sys.exit('z3' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_solver_works_after_the_graphics_driver_has_loaded_its_own_z3():
    code = (
        "import matrixlog as ml; ml.DeviceArray.zeros(3); "
        "from matrixlog.program.proofs.library import z3; assert z3.IntVal(2).as_long() == 2"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
