"""Proofs about random loop nests, against what the nests really do at many sizes.

The oracle shares nothing with the prover. It runs a twin of each program in plain Python, in which
arrays and variables record their accesses, and compares the iterations' sets of cells.
"""

import itertools
import random
import re
import warnings
from collections import Counter, defaultdict

import numpy as np
import pytest

from matrixlog.program import describe, prove

RANKS = ["parallel", "double-buffer", "reduction", "scatter", "sequential"]


class Writer:
    """Writes a random function of arrays `a`, `b`, `g` (2-D), `keys` and integers `n`, `k`."""

    def __init__(self, seed):
        self.random, self.lines = random.Random(seed), []
        self.lines += ["def f(a, b, g, keys, n, k):", "    s = 0", "    t = 1"]
        self.lines += ["    w = np.zeros(6, np.int64)", "    p = a", "    q = b"]
        if self.random.random() < 0.2:
            self.lines.append(
                self.pick("    if k > 1:\n        q = a", "    q = a[1:]", "    p = g[0]")
            )
        self.loop([], 1)
        self.lines.append(
            self.pick("    return 0", "    return 0", "    return s", "    return w[1]")
        )

    def pick(self, *choices):
        return self.random.choice(choices)

    def index(self, names, depth=0):
        i, j, c = self.pick(*names), self.pick(*names), self.random.randint(1, 3)
        if self.random.random() < 0.55:
            return names[-1] if self.random.random() < 0.5 else i
        inner = self.index(names, depth + 1) if depth < 1 else i
        return self.pick(
            *(f"{inner} + {c}", f"{inner} - {c}", f"{c} * {i}", f"2 * {i} + 1", f"({inner}) // 2"),
            *(f"({inner}) % 4", f"({i} + 1) % n", f"{i} + k", f"{i} * k", f"{i} * n + {j}"),
            *(f"n - 1 - {i}", f"-{i}", f"-1 - {i}", f"min({inner}, 4)", f"abs({i} - 2)", f"{c}"),
            *(f"keys[{i}]", "s", "t", f"{i} ^ 1", f"{i} & 3", f"{i} >> 1", f"({i} - 3) // -2"),
            *(f"{i} + {j}", f"({i} if {i} < 3 else {j} - 3)", f"{i} % -3", f"twice({i})"),
        )

    def cell(self, names):
        array = self.pick("a", "a", "b", "b", "b", "g", "g", "w", "p", "q")
        index = ", ".join(self.index(names) for _ in range(1 + (array == "g")))
        return f"{array}[{index}]"

    def test(self, names):
        i = self.pick(*names)
        return self.pick(
            *(f"{i} % 2 == 0", f"{i} > 3", f"{i} == k", f"{i} < n // 2", f"keys[{i}] > 2"),
            *(f"{self.cell(names)} > 1", f"{i} > 0 and {self.cell(names)} > 1", "k > 1", "s < 2"),
        )

    def value(self, names):
        return self.pick(*names, *names, "1", "t", self.cell(names), f"keys[{names[-1]}]")

    def loop(self, names, depth):
        name, pad = "ijm"[len(names)], "    " * depth
        ends = ["n", "n", "len(a)", "1, n", "0, n, 2", "n - 1, -1, -1", "3", "k, n", "-2, n"]
        ends += [end for outer in names for end in (outer, f"{outer} + 1, n", "3", "k")]
        self.lines.append(f"{pad}for {name} in range({self.pick(*ends)}):")
        self.block([*names, name], depth + 1)

    def block(self, names, depth):
        for _ in range(self.pick(1, 1, 1, 2, 2, 3)):
            self.statement(names, depth)

    def statement(self, names, depth):
        pad, kind = "    " * depth, self.random.random()
        if kind < 0.2 and len(names) < 3:
            self.loop(names, depth)
        elif kind < 0.38 and depth < 5:
            self.lines.append(f"{pad}if {self.test(names)}:")
            if self.random.random() < 0.3:
                self.lines.append(f"{pad}    {self.pick('continue', 'continue', 'break')}")
                return
            self.block(names, depth + 1)
            if self.random.random() < 0.3:
                self.lines.append(f"{pad}else:")
                self.block(names, depth + 1)
        elif kind < 0.55:
            value = self.value(names)
            options = ["s += 1", "s += 2", "s = 0", f"t = {value}", f"s += {value}", "s -= 1"]
            options += [f"w[s] = {value}\n{pad}s += 1", f"s = max(s, {value})", "p, q = q, p"]
            options += [f"w[0] = {value}", f"while s > 0:\n{pad}    s -= 1"]
            self.lines.append(pad + self.pick(*options))
        else:
            sign = self.pick("=", "=", "=", "+=", "*=")
            self.lines.append(f"{pad}{self.cell(names)} {sign} {self.value(names)}")

    def source(self):
        return (
            "\n".join(self.lines)
            + "\ndef twice(x):\n    if x < 0:\n        return 0\n    return 2 * x\n"
        )


def twin(source):
    """The same lines, made to report to an `Oracle` called `o`."""
    lines = []
    for number, line in enumerate(source.split("\n"), 2):
        line = re.sub(r"\b([st])\b", r"o.\1[0]", line)
        line = re.sub(r"(range\(.*\)):", rf"o.loop({number}, \1):", line)
        line = line.replace("np.zeros(6, np.int64)", "o.w")
        if found := re.match(r"( *)(.*\] ([-+*])= .*|o.s\[0\] = (m)ax.*)", line):
            kind = (found[3] or found[4]).replace("-", "+")
            line = f"{found[1]}o.update = {kind!r}; {found[2]}"
        lines.append(line)
    return "\n".join(lines).replace("break", "o.leave(); break")


class Watched:
    def __init__(self, oracle, name, values, places=None):
        self.oracle, self.name, self.values = oracle, name, values
        self.places = np.arange(values.size).reshape(values.shape) if places is None else places

    def __len__(self):
        return len(self.values)

    def __getitem__(self, key):
        if np.ndim(self.places[key]):
            return Watched(self.oracle, self.name, self.values[key], self.places[key])
        self.oracle.touch((self.name, int(self.places[key])), False, self.values[key])
        return self.values[key]

    def __setitem__(self, key, value):
        self.values[key] = value
        self.oracle.touch((self.name, int(self.places[key])), True, value)


class Oracle:
    def __init__(self):
        self.log, self.open, self.runs, self.update = [], [], [], ""
        self.s, self.t = (Watched(self, name, np.zeros(1, object)) for name in "st")
        self.w = Watched(self, "w", np.zeros(6, np.int64))

    def touch(self, cell, is_write, value):
        self.log.append([cell, is_write, "", value])
        if is_write and self.update:
            read = next(e for e in self.log[::-1] if e[0] == cell and not e[1])
            read[2] = self.log[-1][2] = self.update
            self.update = ""

    def loop(self, line, numbers):
        run = {"line": line, "marks": [], "leaves": False}
        self.runs.append(run)
        self.open.append(run)
        try:
            for number in numbers:
                run["marks"].append(len(self.log))
                yield number
        finally:
            run["marks"].append(len(self.log))
            self.open.remove(run)

    def leave(self):
        self.open[-1]["leaves"] = True

    def rank(self, run):
        """The mildest verdict that this execution of a loop allows."""
        marks, worst = run["marks"], 4 * run["leaves"]
        by_cell = defaultdict(lambda: defaultdict(list))
        for iteration, (start, stop) in enumerate(itertools.pairwise(marks)):
            for cell, *rest in self.log[start:stop]:
                by_cell[cell][iteration].append(rest)
        for cell, touches in by_cell.items():
            if len(touches) < 2 or not any(w for each in touches.values() for w, *_ in each):
                continue
            if cell[0] in "st" and self.is_counter(touches, len(marks) - 1):
                continue
            following = next((e for e in self.log[marks[-1] :] if e[0] == cell), None)
            is_used = cell[0] not in "stw" or (following is not None and not following[1])
            if all(each[0][0] for each in touches.values()):
                worst = max(worst, 2 * is_used)
                continue
            for early, late in itertools.combinations(touches.values(), 2):
                for (wrote, one, _), (k, (writes, other, _)) in itertools.product(
                    early, enumerate(late)
                ):
                    if one and one == other:
                        worst = max(worst, 2)
                    elif wrote and not writes and not any(w and not f for w, f, _ in late[:k]):
                        worst = 4
                    elif writes:
                        worst = max(worst, 2 if wrote else 1)
        return worst

    @staticmethod
    def is_counter(touches, count):
        if any(each[0][0] for each in touches.values()):
            return False
        steps = {each[-1][2] - each[0][2] for each in touches.values()}
        return len(steps | ({0} if len(touches) < count else set())) == 1


def observe(function, sizes, n, k, rng):
    """The worst rank seen for each line's loop, and whether the call ran to its end."""
    oracle = function.__globals__["o"] = Oracle()
    shapes = {"a": sizes[0], "b": sizes[1], "g": sizes[2:4], "keys": sizes[4]}
    arrays = [Watched(oracle, name, rng.integers(0, 5, shape)) for name, shape in shapes.items()]
    try:
        with warnings.catch_warnings(action="ignore"):
            function(*arrays, n, k)
    except (IndexError, ZeroDivisionError, OverflowError, ValueError):
        return {}
    worst = Counter()
    for run in oracle.runs:
        worst[run["line"]] = max(worst[run["line"]], oracle.rank(run))
    return worst


def examine(define, seed):
    source, rng, tally = Writer(seed).source(), np.random.default_rng(seed), Counter()
    example = [np.zeros(shape, np.int64) for shape in (9, 9, (9, 9), 9)]
    proofs = prove(describe(define(source), (*example, 4, 1)))
    assert not proofs.gaps or "q = a[1:]" in source or "p = g[0]" in source, proofs.gaps
    watched = define(twin(source))
    for _ in range(30):
        n, k = int(rng.integers(0, 8)), int(rng.integers(-3, 5))
        sizes = tuple(rng.choice([max(n, 1), n + 1, n + 3, 9, 16 if n > 4 else 6], 5))
        seen = observe(watched, sizes, n, k, rng)
        for (_, line, _), proof in proofs.loops.items():
            if not proof.verdict or line not in seen:
                continue
            conditions = [
                each for each in proof.about(proof.verdict).assumes if "overlap" not in each
            ]
            if all("keeps" in each or eval(each, {"n": n, "k": k}) for each in conditions):
                if any("keeps" in each for each in conditions) and sizes[0] != sizes[1]:
                    continue
                assert seen[line] <= RANKS.index(proof.verdict), f"{source}\n{line} {sizes} {n} {k}"
                tally[proof.verdict] += 1
    for (_, line, _), proof in proofs.loops.items():
        if (found := proof.about("parallel").counterexample) and max(
            found.values(), default=0
        ) < 99:
            labels = ["len(a)", "len(b)", "g.shape[0]", "g.shape[1]", "len(keys)"]
            sizes = tuple(found.get(label, 40) for label in labels)
            seen = observe(watched, sizes, found.get("n", 4), found.get("k", 1), rng)
            if seen:
                assert seen[line] > 0, f"{source}\n{line} {proof.about('parallel')}"
            tally["counterexample" if seen else "raised"] += 1
    return tally


def check(define, seeds):
    tally = sum((examine(define, seed) for seed in seeds), Counter())
    # The test means something only if much was proved and then really run.
    assert tally["parallel"] > 2 * len(seeds) and tally["reduction"] > len(seeds), tally
    assert tally["counterexample"] > len(seeds) // 8, tally


def test_proofs_hold_at_every_size_tried(define):
    check(define, range(25))


@pytest.mark.sweep
def test_proofs_of_many_more_programs_hold(define):
    check(define, range(25, 600))
