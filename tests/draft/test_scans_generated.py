"""Random loops that carry values, each held to the promise. Many have no scan, and are declined."""

import random
import re

import numpy as np
import pytest

import matrixlog as ml

DTYPES = ("int64", "int64", "int32", "uint8", "int16", "uint32", "float64", "float64", "float32")


class Writer:
    """Floats stay whole or NaN, and are never multiplied, so that every result is exact."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.dtype = self.pick(*DTYPES)
        self.is_float = self.dtype.startswith("float")
        self.step = self.pick(1, 1, 1, -1, 2)
        self.earlier = []
        self.axis = self.pick(None, None, 0, 1)
        """The axis that the loop runs along, if the arrays have two."""

    def pick(self, *choices):
        return self.random.choice(choices)

    def term(self):
        return self.pick("a[i]", "a[i]", "b[i]", "2", "0", "a[i] + b[i]", *self.earlier * 2)

    def test(self):
        term = self.pick("a[i]", "b[i]", *self.earlier)
        return self.pick(f"{term} > 3", f"{term} <= 1", "i % 5 == 0", "a[i] < b[i]")

    def update(self, x, old, kind):
        term, less = self.term(), self.pick("<", "<=", ">", ">=")
        extreme = self.pick("min", "max", "np.maximum", "np.fmin")
        forms = {
            "sum": [f"{x} = {old} + {term}", f"{x} = {old} - ({term})", f"{x} = {term} + {old}"],
            "order": [
                f"{x} = {extreme}({old}, {term})",
                f"{x} = {extreme}({term}, {old})",
                f"{x} = {term} if {term} {less} {old} else {old}",
                f"{x} = {old} if {old} {less} {term} else {term}",
                f"if {term} {less} {old}:\n    {x} = {term}",
            ],
            "linear": [f"{x} = {term} - {old}"]
            + [f"{x} = {old} * 3 + {term}", f"{x} = ({old} + {term}) * b[i]"] * (not self.is_float),
            "bits": [f"{x} = {old}"] if self.is_float else [f"{x} = {old} ^ ({term})"],
            "reset": [f"{x} = {term}"],
        }
        return self.pick(*forms[kind])

    def updates(self, x, old):
        kinds = self.pick(*(["sum"], ["order"], ["linear", "sum"], ["sum", "order"], ["bits"]))
        for _ in range(self.pick(1, 1, 2)):
            line = self.update(x, old, self.pick(*kinds))
            other = self.update(x, old, self.pick("reset", *kinds))
            yield self.pick(
                line,
                line,
                f"if {self.test()}:\n{_indented(line)}",
                f"if {self.test()}:\n{_indented(line)}\nelse:\n{_indented(other)}",
                f"if {self.test()}:\n{_indented(other)}\n    continue\n{line}",
                f"for j in range(i % 3):\n{_indented(line)}",
            )

    def source(self):
        body = []
        for name in self.pick("s", "st", "c", "cs", "sc", "f", "sf"):
            if name == "c":
                cell = self.pick("c", "c", "b")
                body += self.updates(f"{cell}[i]", f"{cell}[i - {self.step}]")
                self.earlier.append(f"{cell}[i]")
            elif name == "f":  # A cell that does not move, and that may only be set.
                setting = [f"if {self.test()}:\n    c[0] = {self.term()}"]
                body += self.pick(setting, list(self.updates("c[0]", "c[0]")))
                self.earlier.append(self.pick("c[0]", "a[i]"))
            else:
                body += self.updates(name, name)
                self.earlier.append(name)
        value = self.pick(*self.earlier)
        uses = [
            f"out[i] = {value}",
            f"out[i] = {value}",
            f"if {self.test()}:\n    out[k] = {value}\n    k += 1",
            f"if {self.test()}:\n    found.append(i)",
            f"out[k] = {value}\nif {self.test()}:\n    k += 1",
            "out[i] = at[i * 7 % 4 + int(a[i] > 2)]\nat[i * 7 % 4 + int(a[i] > 2)] += 1",
        ]
        use = self.pick(*uses[: None if self.axis is None else 3])
        body.insert(self.pick(0, len(body), len(body)), use)
        span = {1: self.pick("len(a)", "1, len(a)"), -1: "len(a) - 2, -1, -1", 2: "2, len(a), 2"}
        first = self.pick("0", "1", f"np.{self.dtype}(3)")
        lines = [
            "c, out, at = np.ones_like(a), np.zeros_like(a), np.zeros(5, int)",
            f"s, t, k, found = {first}, 0, 0, []",
            f"for i in range({span[self.step]}):",
            *map(_indented, body),
            self.pick("return c, out, at, s, t, k, found", "return out - c, np.array(found)"),
        ]
        if self.axis is not None:
            lines = self.for_each_line(lines)
        return "\n".join(["def f(a, b):", *map(_indented, lines)])

    def for_each_line(self, lines):
        cell = r"\1[\2, y]" if self.axis == 0 else r"\1[y, \2]"
        inner = [
            re.sub(r"\b(a|b|c|out)\[([^\]]*)\]", cell, line).replace("len(a)", "n")
            for line in lines[2:-1]
        ]
        return [
            f"n, m = a.shape[{self.axis}], a.shape[{1 - self.axis}]",
            "c, out, ends = np.ones_like(a), np.zeros_like(a), np.zeros(m)",
            "for y in range(m):",
            _indented(lines[1].replace(", found =", " =").removesuffix(", []")),
            *map(_indented, inner),
            _indented("ends[y] = s + k"),
            "return c, out, ends",
        ]

    def arguments(self, n):
        rng, low = np.random.default_rng(n), 0 if self.dtype[0] == "u" else -5
        shape = {None: (n,), 0: (n, 5), 1: (5, n)}[self.axis]
        a, b = rng.integers(low, 8, (2, *shape)).astype(self.dtype)
        if self.is_float and n % 2:
            a[rng.random(shape) < 0.1] = np.nan
        return a, b


def _indented(text):
    return "\n".join(f"    {line}" for line in text.split("\n"))


def outcomes(seed, define, drafted, outcome):
    writer = Writer(seed)
    function = define(writer.source())
    try:
        fast = drafted(function, *writer.arguments(40), float64=seed % 5 == 0)
    except ml.DraftError:
        return {"declined"}
    sizes = (0, 1, 2, 3, 10, 41, 300, 1031)
    return {outcome(function, fast, lambda n=n: writer.arguments(n)) for n in sizes}


@pytest.mark.sweep
@pytest.mark.parametrize("first", range(0, 40, 10))
def test_random_scans_keep_the_promise(first, define, drafted, outcome):
    found = [outcomes(seed, define, drafted, outcome) for seed in range(first, first + 10)]
    assert sum("right" in each for each in found) >= 3
