"""Random loops with carried values, special iterations, exits and crossed dependences.

All the numbers are integers, so a draft must agree with Python exactly, or be declined.
"""

import functools
import random
from collections import Counter

import numpy as np
import pytest

from matrixlog.draft.errors import Declined


class Writer:
    """Writes `f(a, b, c, g, p)`: three vectors, a table and a position."""

    def __init__(self, seed):
        self.random, self.indices, self.temporaries = random.Random(seed), ["i"], []
        kinds = [self.carry, self.counter, self.special, self.leave, self.store, self.nest]
        self.kinds = [*self.random.sample(kinds, self.pick(1, 1, 2)), self.other]
        header = self.pick(
            *["range(len(a))", "range(1, len(a) - 1)"] * 2,
            *["range(len(a) - 2, 0, -1)", "range(1, len(a), 2)", "range(p, len(a))"],
        )
        body = [line for kind in self.kinds[:2] for line in self.pick(self.other, list)() + kind()]
        body += self.block(self.pick(0, 0, 1))
        results = self.random.sample(["u", "v", "k", "first", "total"], self.pick(0, 1, 3))
        lines = [
            "u, v, k, first, total = 1, 2, 0, True, 0",
            "out, long = np.zeros(len(a), np.int64), np.zeros(2 * g.size + 99, np.int64)",
            f"for i in {header}:",
            *self.indented([*body, f"out[i] += {self.value()}"][: len(body) + self.pick(0, 1, 1)]),
            f"return out, long, {', '.join(results)}",
        ]
        self.source = "\n    ".join(["def f(a, b, c, g, p):", *lines])

    def pick(self, *choices):
        return self.random.choice(choices)

    @staticmethod
    def indented(lines):
        return ["    " + line for line in lines]

    def block(self, count):
        return [line for _ in range(count) for line in self.pick(*self.kinds)()]

    def branch(self, header, make):
        known = list(self.temporaries)
        lines = [header, *self.indented(make())]
        self.temporaries = known
        return lines

    def cell(self):
        if "j" in self.indices and self.pick(0, 1, 1):
            return f"g[{self.pick('i', 'i', 'i - 1', '0')}, {self.pick('j', 'j', 'j - 1')}]"
        index = self.pick("i", "i", "i", "i", "i", "i - 1", "i + 1")
        if self.special in self.kinds:
            index = self.pick("i", "i", "i", "0", "p", "-1")
        return f"{self.pick('a', 'b', 'c')}[{index}]"

    def value(self, depth=1):
        if depth and self.pick(0, 1):
            return f"({self.value(depth - 1)} {self.pick('+', '-', '^')} {self.value(0)})"
        names = [*self.temporaries * 2, *self.indices, "3"]
        names += ["u", "v"] * 2 * (self.carry in self.kinds or self.special in self.kinds)
        names += ["k"] * 2 * (self.counter in self.kinds)
        return self.pick(f"int({self.cell()})", self.pick(*names))

    def test(self):
        simple = f"{self.value()} {self.pick('>', '==', '!=')} {self.pick(3, 7, self.value(0))}"
        return self.pick(simple, simple, simple, f"{simple} and 9 // int({self.cell()}) > 1")

    def other(self):
        kind = self.pick("temporary", "temporary", "sum", "branch", "skip", "out")
        if kind == "temporary":
            name, value = self.pick("s", "t"), self.value()
            self.temporaries.append(name)
            return [f"{name} = {value}"]
        if kind == "branch":
            lines = self.branch(f"if {self.test()}:", lambda: self.block(1))
            return lines + self.branch("else:", lambda: self.block(1)) * self.pick(0, 1)
        if kind == "skip":
            return [f"if {self.test()}:", "    continue"]
        return [f"{'total +=' if kind == 'sum' else 'out[i] ='} {self.value()}"]

    def store(self):
        return [f"{self.cell()} {self.pick('=', '=', '+=')} {self.value()}" for _ in range(2)]

    def carry(self):
        value = self.value()
        return self.pick(
            [f"out[i] += u - {value}", f"u = {self.value()}"],
            [f"v, u = u, {value}"],
            [f"if u != {value}:", "    total += 1", f"    u = {value}"],
            [f"u += {value}"],
        )

    def counter(self):
        step = self.pick(
            *[["k += 1"]] * 3,
            *[["k += 2"], ["k -= 1"], [f"k += {self.indices[-1]}"], ["k = 1 - k"]],
            *[["k = (k + 2) % 5"], ["k += 1", "if k == 3:", "    k = 0", "    v += 1"]],
        )
        use = [self.pick(f"long[k] = {self.value()}", "out[i] += k + v")]
        return self.pick(step + use, use + step)

    def special(self):
        test = self.pick("i == 0", "i == 1", "i == p", "i < p", "i > 1", "i == len(a) - 1")
        test = self.pick(test, "first")
        effect = self.pick(f"u = {self.value()}", f"{self.cell()} = {self.value()}")
        if test == "first" and self.pick(0, 1):
            test = f"first {self.pick('or', 'and')} {self.test()}"
            return [f"if {test}:", f"    {effect}", "    first = False"]
        if test == "first":
            return ["if first:", f"    {effect}", self.pick("    ", "") + "first = False"]
        return self.pick([f"if {test}:", f"    {effect}"], [f"{self.cell()} += {self.value()}"])

    def leave(self):
        way = self.pick("break", "break", f"return out, {self.value()}")
        effect = self.pick([], [f"v = {self.value()}"], [f"{self.cell()} = 5"], ["first = False"])
        lines = [f"if {self.test()}:", *self.indented([*effect, way])]
        stop = ["if not first:", "    break"]
        flagged = [lines[0], *self.indented([*effect, "first = False"])]
        return self.pick(lines, lines, stop + lines, flagged + stop)

    def nest(self):
        if "j" in self.indices:
            return self.store()
        self.indices.append("j")
        header = self.pick(
            "len(a)", "1, len(a)", "i", "i + 1, len(a)", "i + 2, len(a)", "i, -1, -1"
        )
        lines = self.branch(f"for j in range({header}):", lambda: self.block(self.pick(1, 2)))
        self.indices.pop()
        return lines


def arguments(n, seed):
    rng = np.random.default_rng(seed)
    vectors = [rng.integers(seed % 2, 9, n + extra) for extra in (0, 1, seed % 3)]
    return [*vectors, rng.integers(0, 9, (n, n)), (2, 0, -1, n)[seed % 4]]


def tried(seed, define, drafted, outcome):
    source = Writer(seed).source
    function = define(source)
    try:
        fast = drafted(function, *arguments(8, 5))
    except Declined:
        return ["declined"]
    try:
        return [
            outcome(function, fast, functools.partial(arguments, n, data))
            for data, n in enumerate((0, 1, 2, 3, 4, 5, 9, 9, 1, 2, 12, 19))
        ]
    except AssertionError as error:
        raise AssertionError(f"seed {seed}\n{source}\n{fast.source}") from error


@pytest.mark.parametrize("seeds", [range(4), pytest.param(range(4, 64), marks=pytest.mark.sweep)])
def test_random_loops_agree_with_python(seeds, define, drafted, outcome):
    found = Counter(each for seed in seeds for each in tried(seed, define, drafted, outcome))
    assert found["right"] > max(2 * len(seeds), 4 * found["guarded"]), found
