"""The promise, on random programs: each is drafted at one size, and compared with Python at others.

Floats are multiples of a quarter, and go through exact operations until the last, so that no
comparison is a close call and any difference is a fault.
"""

import random
from collections import Counter
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from matrixlog.draft.errors import Declined

INTEGERS = [
    np.uint8,
    np.int8,
    np.int16,
    np.uint16,
    np.int32,
    np.uint32,
    np.int64,
    np.int64,
    np.uint64,
]
HELPERS = """
def clamp(v, low, high):
    if v < low:
        return low
    return high if v > high else v
def steps(v):
    count = 0
    while v > 1 and count < 9:
        v = v // 2 if v % 2 == 0 else v - 3
        count += 1
    return count
"""


class Writer:
    """Writes `f(a, b, x, g, out, y, n, k)`: a, b, g and out hold integers, and x and y floats."""

    def __init__(self, source):
        self.random, self.names, self.lines = source, [], []
        self.dtypes = [self.pick(*INTEGERS)] * 2 + [self.pick(*INTEGERS[:-1], np.bool_)]
        self.dtypes[1] = self.pick(
            self.dtypes[0], np.int64 if self.dtypes[0] != np.uint64 else np.uint8
        )
        self.dtypes.append(self.pick(self.dtypes[0], np.int64, np.int64, np.uint32))
        self.pick(
            self.cells, self.cells, self.grid, self.folds, self.folds, self.steps, self.arrays
        )()
        self.source = "\n    ".join(["def f(a, b, x, g, out, y, n, k):", *self.lines]) + HELPERS

    def pick(self, *choices):
        return self.random.choice(choices)

    def index(self):
        i = self.pick(*self.names)
        if self.random.random() < 0.7:
            return i
        return self.pick(
            f"{i} - 1",
            f"-1 - {i}",
            f"{i} // 2",
            f"({i} + k) % len(a)",
            "0",
            "-1",
            f"min({i} + 1, len(a) - 1)",
            f"int(b[{i}]) % 3",
            f"{i} + k",
        )

    def integer(self, depth=2):
        if not depth or self.random.random() < 0.15:
            at = self.index()
            return self.pick(
                f"a[{at}]",
                f"a[{at}]",
                f"b[{at}]",
                f"int(a[{at}])",
                f"int(b[{at}])",
                "k",
                *self.names,
                f"g[{at}, 0]",
            )
        p, q, c = self.integer(depth - 1), self.integer(depth - 1), self.random.randint(1, 9)
        return self.pick(
            *(f"({p} {sign} {q})" for sign in ("+", "-", "*", "//", "%", "&", "|", "^")),
            *(f"({p} {sign} {c})" for sign in ("+", "-", "*", "//", "%", ">>", "<<")),
            *(f"min({p}, {q})", f"max({p}, {c})", f"abs({p})", f"(-{p})", f"(~{p})", f"({p} ** 2)"),
            *(f"({p} if {self.test(depth - 1)} else {q})", f"clamp({p}, 1, 99)", f"steps({p})"),
            *(
                f"(int({p}) // -{c})",
                f"(int({p}) % -{c})",
                f"np.int16({p} & 99)",
                f"({p} >> ({q} & 7))",
            ),
            *(f"(int({p}) * 0x9E3779B97F4A7C15 & 0xFFFFFFFF)", f"int({self.test(depth - 1)})"),
            *(
                f"round({self.real(depth - 1)})",
                f"math.floor({self.real(0)})",
                f"np.maximum({p}, {c})",
            ),
        )

    def real(self, depth=2):
        if not depth or self.random.random() < 0.15:
            at = self.index()
            return self.pick(
                f"x[{at}]",
                f"x[{at}]",
                f"float(x[{at}])",
                f"({self.pick(*self.names)} * 0.5)",
                "1.5",
            )
        p, q = self.real(depth - 1), self.real(depth - 1)
        return self.pick(
            *(f"({p} {sign} {q})" for sign in "+-*"),
            *(f"{name}({p}, {q})" for name in ("min", "max", "np.minimum", "np.fmax")),
            *(f"abs({p})", f"np.floor({p})", f"np.rint({p})", f"({p} % 0.75)", f"({p} // -0.5)"),
            *(f"({p} if {self.test(depth - 1)} else {q})", f"clamp({p}, -1, 2.5)", f"np.sign({p})"),
        )

    def rounded(self):
        p, q = self.real(), self.real(1)
        names = [
            "np.sqrt",
            "math.sqrt",
            "np.log",
            "math.log",
            "np.tanh",
            "math.atan",
            "np.log1p",
            "np.cbrt",
        ]
        return self.pick(
            p,
            p,
            f"{p} / (abs({q}) - 1)",
            f"{self.pick(*names)}({p})",
            f"np.hypot({p}, {q})",
            f"np.power({p}, 3.0)",
        )

    def test(self, depth=1):
        make, sign = self.pick(self.integer, self.real), self.pick("<", "<=", ">", ">=", "==", "!=")
        plain = f"{make(depth)} {sign} {make(0)}"
        if not depth or self.random.random() < 0.6:
            return f"({plain})"
        return self.pick(
            f"({plain} and {self.test(0)})",
            f"({plain} or {self.test(0)})",
            f"(not {plain})",
            f"np.isnan({self.real(1)})",
        )

    def loop(self, name, pad=""):
        ends = self.pick(
            "len(a)", "len(a)", "n", "1, n", "n - 1, -1, -1", "0, len(a), 2", "0, n, abs(k) + 1"
        )
        self.lines.append(f"{pad}for {name} in range({ends}):")
        self.names.append(name)

    def cells(self):
        self.loop("i")
        if self.random.random() < 0.3:
            self.lines += [f"    if {self.test()}:", "        continue"]
        self.lines += [f"    t = {self.integer()}", f"    y[i] = {self.rounded()}"]
        if self.random.random() < 0.4:
            self.loop("j", "    ")
            self.lines += [
                f"        if {self.test()}:",
                f"            {self.pick('break', 'continue')}",
            ]
            self.lines.append(f"        t {self.pick('+', '^', '-')}= {self.integer(1)}")
            self.names.pop()
        self.lines.append(f"    out[i] {self.pick('=', '=', '+=')} t")

    def grid(self):
        self.lines.append(
            f"made = np.zeros((len(a), n), np.{self.pick('int64', 'uint8', 'float32')})"
        )
        self.loop("i")
        self.lines.append(f"    t = {self.integer(1)} % 50")
        self.loop("j", "    ")
        place = self.pick("i, j", "i, j", "i // 2, j // 2", "i, 0", "0, j")
        self.lines += [f"        made[{place}] += t + {self.integer(1)} % 7", "return made"]

    def folds(self):
        self.lines += ["s = 0", "best, at = -np.inf, -1", "low = 9.0", "seen = False"]
        self.loop("i")
        pad = "    "
        if self.random.random() < 0.4:
            self.loop("j", pad)
            pad *= 2
        value, sign = self.real(1), self.pick(">", ">=")
        options = [
            [f"s {self.pick('+', '-', '^', '|')}= {self.integer()}"],
            [f"if {value} {sign} best:", f"    best, at = {value}, {' * 99 + '.join(self.names)}"],
            [f"low = {self.pick('min', 'np.minimum')}(low, {self.real()})"],
            [f"if {self.test()}:", "    seen = True"],
            [f"out[{self.pick('0', 'int(b[i]) % 3')}] += {self.pick('1', 'a[i]')}"],
        ]
        for lines in self.random.sample(options, self.random.randint(1, 3)):
            self.lines += [pad + line for line in lines]
        self.lines.append("return s, best, at, low, seen")

    def steps(self):
        self.lines += ["old, new = a.copy(), a.copy()", "for step in range(k):"]
        self.loop("i", "    ")
        self.lines.append(f"        new[i] = old[{self.index()}] ^ old[{self.index()}] >> step")
        self.lines += [self.pick("    old, new = new, old", "    old = new.copy()"), "return old"]

    def arrays(self):
        def part(name):
            return name + self.pick("[1:]", "[:-1]", "[::-1][1:]")

        self.lines.append(f"{part('y')} {self.pick('=', '+=')} {part('y')} * {part('x')} - k")
        self.lines.append(
            self.pick(
                "out[k:] = 1",
                "out[:k] += 2",
                "out[out > 3] = 0",
                "out[:] = np.roll(out, k)",
                "out[1::2] *= 2",
            )
        )
        name = self.pick("sum", "max", "min", "argmax", "any")
        self.lines.append(
            f"return g.{name}(axis={self.pick(0, 1)}), np.where(x > 0, x, k).max(), (a * b).sum()"
        )

    def arguments(self, seed, length, trouble=""):
        rng = np.random.default_rng(seed)

        def integers(dtype, *shape):
            low, high = (0, 1) if dtype == np.bool_ else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            if trouble != "extremes":
                low, high = max(low, -9), min(high, 12)
            return rng.integers(low, high, shape, dtype, endpoint=True)

        a, b, out = (integers(self.dtypes[k], 2 * length) for k in (0, 1, 3))
        x, y = rng.integers(-12, 13, (2, 2 * length)) / 4
        if trouble == "nan":
            x[rng.random(len(x)) < 0.2] = rng.choice([np.nan, np.inf, -np.inf])
        cut = slice(None, None, -2) if trouble == "strided" else slice(length)
        a, b, x, out, y = (
            a[cut],
            b[cut],
            x[cut],
            out[cut],
            x[1 : length + 1] if trouble == "overlap" else y[cut],
        )
        n, k = length + (trouble == "past the end"), int(rng.integers(-2, 4)) if seed else 0
        return [a, b, x, integers(self.dtypes[2], 3, length).T, out, y, n, k]


TRIALS = [
    (0, ""),
    (1, ""),
    (3, ""),
    (4, ""),
    (9, "strided"),
    (5, "nan"),
    (35, "nan"),
    (4, "extremes"),
]
TRIALS += [(7, "extremes"), (5, "overlap"), (6, "past the end"), (37, "")]


def examine(source, define, drafted, outcome):
    writer, tally = Writer(source), Counter()
    function = define(writer.source)
    try:
        fast = drafted(function, *writer.arguments(0, 6))
    except Declined:
        return Counter(["declined"])
    for seed, (length, trouble) in enumerate(TRIALS, 1):
        try:
            tally[outcome(function, fast, lambda: writer.arguments(seed, length, trouble))] += 1  # noqa: B023
        except Exception as error:
            error.add_note(
                f"{writer.source.removesuffix(HELPERS)}\n{writer.dtypes} {seed} {length} {trouble}"
                f"\n{fast.source}"
            )
            raise
    return tally


def check(count, *fixtures):
    tally = Counter()

    @settings(max_examples=count, derandomize=True, deadline=None, database=None)
    @given(st.integers(0, 2**32))
    def keeps_the_promise(seed):
        tally.update(examine(random.Random(seed), *fixtures))

    keeps_the_promise()
    # A drafter that always declined or raised would keep the promise too.
    assert tally["right"] > 5 * count and tally["declined"] < count / 3, tally


def test_drafts_keep_the_promise(define, drafted, outcome):
    check(8, define, drafted, outcome)


@pytest.mark.sweep
def test_many_more_drafts_keep_the_promise(define, drafted, outcome):
    check(200, define, drafted, outcome)


@pytest.mark.sweep
def test_drafts_in_doubles_keep_the_promise(define, drafted, outcome):
    check(80, define, partial(drafted, float64=True), partial(outcome, rtol=1e-11))


@pytest.mark.sweep
@pytest.mark.parametrize("seed", [900014, 900238])
def test_operands_that_are_pythons_on_one_path(seed, define, drafted, outcome):
    assert examine(random.Random(seed), define, drafted, outcome)["right"]
