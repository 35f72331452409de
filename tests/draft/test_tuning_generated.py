"""The promise with every tuning pass at work, on random array statements, loops and steps.

Every value is a small whole number, so that 32-bit floats are exact and any difference is a fault.
"""

import random

import numpy as np
import pytest

from matrixlog.draft.errors import Declined

pytestmark = pytest.mark.filterwarnings("error:The tuning pass")

ALIKE = [[":", ":", "::-1"], ["1:", ":-1"], ["1:-1", "2:", ":-2"], ["::2"]]
"""Slices that give the same length."""


class ArrayWriter:
    """Writes `f(a, b, k, v, w, n)`: three grids, of which k has integers, a column and a row."""

    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        self.lines, self.count, self.indent = [], 0, 1
        self.dtype = self.pick(float, float, np.float32, np.int64, np.int16, np.int8)
        self.grids, self.rows, self.scalars = ["a", "b"], ["v"], ["1", "2"]
        self.add("s = 0.0", "log = []")
        self.some(0, 3)
        if self.random.random() < 0.65:
            self.steps()
        self.some(1, 2)
        names = [*self.grids, *self.rows, *self.scalars[2:], "s", "log"]
        self.add(f"return {', '.join(self.random.sample(names, 3))}")
        self.source = "\n".join(["def f(a, b, k, v, w, n):", *self.lines]) + "\n"

    def arguments(self, height, width, steps, spoilt=""):
        """They may be `spoilt` by a "nan", or by a b that is too "short"."""
        rng = np.random.default_rng(self.seed)
        shapes = [(height, width), (height - (spoilt == "short"), width), (height,), (width,)]
        a, b, v, w = (rng.integers(-4, 5, shape).astype(self.dtype) for shape in shapes)
        if spoilt == "nan" and a.dtype.kind == "f":
            a[1, 2] = np.nan
        return a, b, rng.integers(-3, 9, (height, width), dtype=np.int32), v, w, steps

    def pick(self, *choices):
        return self.random.choice(choices)

    def add(self, *lines):
        self.lines += ["    " * self.indent + line for line in lines]

    def new(self, names, stem):
        self.count += 1
        names.append(f"{stem}{self.count}")
        return names[-1]

    def grid(self):
        return self.pick(*self.grids, self.grids[-1])

    def some(self, least, most):
        for _ in range(self.random.randint(least, most)):
            kinds = [self.whole, self.whole, self.sliced, self.folded]
            self.pick(*kinds, *kinds, self.looped, self.looped, self.by_rows, self.stencil)()

    def steps(self):
        known = [list(each) for each in (self.grids, self.rows, self.scalars)]
        is_counted = self.random.random() < 0.8
        self.add(*(["for t in range(n):"] if is_counted else ["t = 0", "while t < n and s < 99:"]))
        self.indent += 1
        self.scalars.append("t")
        for _ in range(self.random.randint(1, 3)):
            self.some(0, 2)
            self.pick(self.handed_on, self.handed_on, self.folded, self.sliced, self.branched)()
        self.add(*["t += 1"] * (not is_counted))
        self.indent -= 1
        self.grids, self.rows, self.scalars = known

    def branched(self):
        known = [list(each) for each in (self.grids, self.rows, self.scalars)]
        self.add(f"if {self.pick(*self.scalars[2:], 's')} {self.pick('>', '==', '<')} 1:")
        self.indent += 1
        self.pick(self.sliced, self.handed_on, self.folded)()
        self.add(*self.pick([], [], ["break"]))
        self.indent -= 1
        self.grids, self.rows, self.scalars = known

    def handed_on(self):
        p, q = self.pick(*self.grids[:3]), self.grid()
        self.add(
            self.pick(
                f"{p}, {q} = {q}, {p}",
                f"{p} = {q}",
                f"{p} = {self.value(self.cells)}",
                f"{p} = {self.value(self.cells)}",
                f"{p}[:] = {q}",
                f"{p} = {q}.copy()",
            )
        )

    def value(self, leaf):
        p, q, r, c = leaf(), leaf(), leaf(), self.pick(*self.scalars)
        return self.pick(
            f"np.minimum(np.maximum({p} + {q} - {c}, -9), 9)",
            f"np.minimum(np.maximum({p} * {q} + {r}, -9), 9)",
            f"np.where({p} > {q}, {r}, {c})",
            f"np.minimum(np.abs({p} - {q}), 7)",
            f"-{p}",
        )

    def cells(self):
        p = self.grid()
        rolled = f"np.roll({p}, {self.pick(1, -1)}, axis={self.pick(0, 1)})"
        return self.pick(
            p, p, p, p, rolled, f"({p} + {self.pick(*self.rows)}[:, None])", f"({p} - w)"
        )

    def whole(self):
        p, q, value = self.grid(), self.grid(), self.value(self.cells)
        self.pick(
            lambda: self.add(f"{self.new(self.grids, 'g')} = {value}"),
            lambda: self.add(f"{self.new(self.grids, 'g')} = {value}"),
            lambda: self.add(f"{self.new(self.grids, 'g')} = {p}.copy()"),
            lambda: self.add(f"{self.new(self.grids, 'g')} = np.full({p}.shape, 3.0)"),
            lambda: self.add(f"{self.new(self.grids, 'g')} = np.zeros_like({p})"),
            lambda: self.add(f"{p}[:] = {value}"),
            lambda: self.add(f"{p}[{q} > 1] = {self.pick(*self.scalars)}"),
            lambda: self.add(f"k += {p} > {q}"),
        )()

    def sliced(self):
        down, across = self.pick(*ALIKE), self.pick(*ALIKE)
        names = [self.grid(), self.grid()]

        def part():
            return f"{self.pick(*names)}[{self.pick(*down)}, {self.pick(*across)}]"

        kind = self.random.random()
        if kind < 0.15:
            edge = self.pick("0, :", "-1, :", ":, 0", ":, -1", "0, 0", "1, -1")
            self.add(f"{names[0]}[{edge}] = {self.pick(*self.scalars, f'{names[1]}[{edge}]')}")
        elif kind < 0.4:
            flux, value = self.new([], "flux"), self.value(part)
            self.add(f"{flux} = {value}")
            inner = self.pick(f"{flux}[1:, :] - {flux}[:-1, :]", f"{flux}[:-1, :] * 2")
            self.add(f"{part()}[1:, :] = np.minimum(np.abs({inner}), 8)")
        else:
            self.add(f"{part()} = {self.value(part)}")

    def by_rows(self):
        p, along = self.grid(), self.pick("max", "min", "sum")
        self.add(f"{self.new(self.rows, 'r')} = {p}.{along}(axis=1) % 5")
        value = f"np.abs({self.pick(p, self.grid())} - {self.rows[-1]}[:, None]) % 7"
        self.add(self.pick(f"{p}[:] = {value}", f"{self.new(self.grids, 'g')} = {value}"))
        if self.lines[-1].lstrip().startswith(f"{p}[:]"):
            self.grids.pop()

    def stencil(self):
        p, q = self.grid(), self.grid()
        old = self.pick(p, q, self.new([], "old"))
        self.add(*[f"{old} = {p}.copy()"] * (old not in (p, q)))
        self.add(f"{p}[1:-1, 1:-1] = ({old}[2:, 1:-1] - {old}[1:-1, :-2] + {q}[1:-1, 1:-1]) % 7")
        edges = ["0, :", "-1, :", "1:, 0", ":-1, -1", "1, 1", "len(v) // 2, 1:-1"]
        for edge in self.random.sample(edges, self.random.randint(0, 3)):
            value = self.pick(*self.scalars, f"{q}[{edge}] - 1", f"-{p}[{edge}]")
            self.add(f"{p}[{edge}] = {value}")

    def folded(self):
        p, q, row = self.grid(), self.grid(), self.pick(*self.rows)
        whole = self.pick(
            f"({p} * {q}).sum() % 5",
            f"{p}.max()",
            f"np.abs({p}).min()",
            f"{p}[0, -1]",
            f"{row}.sum() % 3",
        )
        along = self.pick(
            f"{p}.max(axis=1)", f"np.minimum(np.abs(({p} + {q}).sum(axis=1)), 9)", f"{p} @ w % 7"
        )
        self.pick(
            lambda: self.add(f"{self.new(self.scalars, 'c')} = {whole}"),
            lambda: self.add(f"{self.new(self.scalars, 'c')} = {whole}"),
            lambda: self.add(f"{self.new(self.rows, 'r')} = {along}"),
            lambda: self.add(f"{self.new(self.rows, 'r')} = {along}"),
            lambda: self.add(f"s += {whole}"),
            lambda: self.add(f"s = max(s, {whole})"),
            lambda: self.add(f"log.append({whole})"),
            lambda: self.add(f"{row}[0] = np.count_nonzero(k > {self.pick(*self.scalars)}) % 4"),
        )()

    def looped(self):
        p, q, row, c = self.grid(), self.grid(), self.pick(*self.rows), self.pick(*self.scalars)
        low, high = self.pick(("0", ""), ("0", ""), ("1", " - 1"), ("1", ""), ("-1", " - 1"))
        head = [
            f"for i in range({low}, len(a){high}):",
            f"    for j in range({low}, len(w){high}):",
        ]
        made = self.pick("np.zeros(len(v))", "v.copy()", "np.ones(len(a))")
        out = self.new([], "out")
        cell = self.pick(f"{q}[i, j]", f"{q}[i, j - 1]", f"{q}[i - 1, j]", "w[k[i, j] % 3]")
        first, body, names = self.pick(
            (
                f"{out} = {made}",
                [f"if {cell} > {c}:", f"    {out}[i] = ({out}[i] + 1) % 9"],
                self.rows,
            ),
            (
                f"{out} = {made}",
                [f"if {cell} < 0:", "    continue", f"{out}[i] = max({out}[i], {row}[i], {cell})"],
                self.rows,
            ),
            (
                f"{out} = np.zeros_like(a)",
                [f"if {cell} > {c}:", f"    {out}[i, j] = {p}[i, j]"],
                self.grids,
            ),
            (
                f"{out} = {p}.copy()",
                [
                    f"{p}[i, j] = max({out}[i - 1, j], {out}[i, j - 1]) - 1",
                    f"s = max(s, {p}[i, j])",
                ],
                self.grids,
            ),
            (
                f"{out} = np.zeros_like(a)",
                [
                    "for di, dj in ((0, 0), (-1, 0), (0, -1)):",
                    f"    if di == dj and {c} > 1:",
                    "        continue",
                    f"    {out}[i, j] += {p}[i + di, j + dj] > di",
                ],
                self.grids,
            ),
            (
                f"{out} = np.ones(a.shape)",
                [
                    "pair = np.zeros(2)",
                    "for d in range(2):",
                    f"    pair[d] += {p}[i - d, j]",
                    f"{out}[i, j] = min(pair[0], pair[1])",
                ],
                self.grids,
            ),
        )
        self.add(first, *head, *("        " + line for line in body))
        names.append(out)


class LoopWriter(ArrayWriter):
    """Writes loops alone, whose variables share names and whose indices are shifted or wrap."""

    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        self.lines, self.indent = [], 1
        self.dtype = self.pick(float, np.int32, np.int64, np.int8)
        self.add("s = x = v[0] * 0", "h, at = len(v), 0")
        for name in "pq":
            made = self.pick("np.zeros_like(v)", "v.copy()", "np.full(h + 1, 2, v.dtype)")
            self.add(f"{name} = {made}")
        has_steps = self.random.random() < 0.5
        self.add(*["for t in range(n):"] * has_steps)
        self.indent += has_steps
        for _ in range(self.random.randint(2, 4)):
            self.loop()
            between = [
                "x = p[0]",
                "q[-1] = s",
                "q = np.zeros_like(q)",
                "x = s % 3",
                "s = q[0]",
                "p[1] += 1",
            ]
            self.add(*self.pick([], [], [], [self.pick(*between)]))
        self.indent = 1
        self.add(f"return {', '.join(self.random.sample([*'pqsx', 'at'], 2))}")
        self.source = "\n".join(["def f(a, b, k, v, w, n):", *self.lines]) + "\n"

    def loop(self):
        i, j = self.pick("ij", "ji", "iz")
        ends = self.pick("h", "h", "h", "1, h", "h - 1", "1, h - 1", "-1, h - 1", "h - 1, -1, -1")
        target = self.pick("p", "q", "v")
        own = f"{target}[{self.pick(i, i, i, f'{i} - 1', f'-1 - {i}')}]"

        def cell():
            other = self.pick(*sorted({"p", "q", "v"} - {target}))
            at = self.pick(i, i, i, i, f"{i} - 1", f"({i} + 1) % h", "0")
            return self.pick(f"{other}[{at}]", f"{other}[{at}]", own, "x", f"a[{i}, 0]")

        inner = f"for {j} in range({self.pick('len(w)', 'len(w)', '1, len(w)', '2')}):"
        parts = [
            [f"{own} = ({cell()} + {cell()}) % 9"],
            [f"y = {cell()} - {cell()}", "if y > 0:", f"    {own} = y % 9"],
            [f"s = max(s, {cell()})"],
            [f"y = a[{i}, 0] + {self.pick('p', 'q')}[0]", "if y > s:", f"    s, at = y, {i}"],
            [f"if {cell()} < 0:", "    continue"],
            [inner, f"    {own} = ({own} + a[{i}, {j}] * {cell()}) % 9"],
            [inner, f"    if b[{i}, {j}] > {cell()}:", f"        {own} = {j} % 9"],
            [inner, f"    b[{i}, {j}] = (a[{i}, {j} - 1] + {cell()}) % 9"],
            [
                "y = v[0] * 0" if target != "v" else "y = x",
                inner,
                f"    y = max(y, b[{i}, {j}])",
                f"{own} = y",
            ],
        ]
        chosen = [self.pick(*parts[:2] * 2, *parts) for _ in range(self.random.randint(1, 3))]
        self.add(f"for {i} in range({ends}):", *("    " + line for each in chosen for line in each))


SIZES = [(6, 7, 3), (1, 1, 2), (2, 3, 1), (0, 4, 2), (3, 0, 1), (5, 4, 0), (35, 9, 4)]
SIZES += [(4, 5, 2, "nan"), (2, 4, 2, "short")]


@pytest.mark.sweep
@pytest.mark.parametrize("kind", [ArrayWriter, LoopWriter])
@pytest.mark.parametrize("seed", range(40))
def test_a_tuned_draft_keeps_the_promise(kind, seed, define, drafted, outcome):
    writer = kind(seed)
    function = define(writer.source)
    try:
        fast = drafted(function, *writer.arguments(6, 7, 2), float64=seed % 4 == 0)
    except Declined as reason:
        pytest.skip(str(reason))
    found = [outcome(function, fast, lambda size=size: writer.arguments(*size)) for size in SIZES]
    # The passes assume nothing. A plan may assume that `v[j - 1]` does not wrap, and it can.
    assert found[0] != "guarded" or "counts its cells from the start" in fast.source, writer.source
