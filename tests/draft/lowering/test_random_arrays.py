"""Random whole-array programs, full of views, masks and changes in place, against NumPy.

They hold small integers, so that no rounding can excuse a difference.
"""

import random
import re
from collections import Counter
from functools import partial

import numpy as np
import pytest

import matrixlog as ml

# In a form, M and V stand for any matrix or vector, m and v for a name of one, and I for an index.
MATRICES = [
    *("(M + M)", "(M * 2 - V)", "M.T", "M[::-1]", "np.flip(M)", "np.roll(M, I, 1)", "M[keys]"),
    *("np.where(M > 1, M, V)", "np.outer(V, V)", "(M @ M % 7)", "M.reshape(n, n)", "M.copy()"),
    *("M.ravel().reshape(n, -1)", "np.asarray(M)", "np.triu(M)", "M[:, keys]", "twice(M)"),
    *("np.pad(M, 1, 'edge')[2:, :-2]", "np.cumsum(M, 0)", "same(M)", "M.astype(int, copy=False)"),
]
VECTORS = [
    *("(V + V)", "(V - I)", "M[I]", "M[:, I]", "V[::-1]", "V[keys]", "M.sum(0)", "M.max(axis=1)"),
    *("np.diag(M)", "(M @ V % 5)", "(V + V[V > 1].sum())", "M.ravel()[:n]", "V.real", "same(V)"),
    *("M[V > 0].sum(axis=0)", "np.append(V[1:], I)", "M[keys, keys]", "(V * V[I])", "(V % 3)"),
    *("np.diff(V, prepend=I)", "V.reshape(-1, 1)[:, 0]", "np.minimum(V, I)", "twice(V)"),
]
CHANGES = [
    *("m += M", "v -= V", "m[I] = V", "m[:, I] += V", "v[1:] = V[:-1]", "m[M > 1] = I", "v[I] = 3"),
    *("v[keys] = V", "v[keys] += V", "np.add.at(v, keys, V)", "np.add(M, V, out=m)", "m.T[:] = M"),
    *("m[V > 1] += V", "m[m > 2] = m[m > 2] % 3", "bump(V)", "v.fill(I)", "m = M", "v = V"),
    *("t += V[V > 0].sum()", "t += M[I, I]", "v[a[0] > 1] = V[a[0] > 1]", "m, m = m, m"),
]
HELPERS = """
def twice(w):
    doubled = w * 2
    return doubled - 1
def same(w):
    return w
def bump(w):
    w[0] += 1
"""


class Writer:
    def __init__(self, seed):
        self.random, self.count = random.Random(seed), 0

    def filled(self, form, names, depth):
        def part(match):
            letter = match[0]
            if letter == "I":
                return self.random.choice(names["I"])
            if letter.islower() or depth > 1 or self.random.random() < 0.6:
                return self.random.choice(names[letter.upper()][-3:])
            forms = MATRICES if letter == "M" else VECTORS
            return self.filled(self.random.choice(forms), names, depth + 1)

        return re.sub(r"\b[MVImv]\b", part, form)

    def block(self, names, length, depth):
        names = {kind: list(each) for kind, each in names.items()}
        for _ in range(length):
            self.count += 1
            choice, name = self.random.random(), f"w{self.count}"
            if choice < 0.35:
                kind, forms = self.random.choice([("M", MATRICES), ("V", VECTORS)])
                yield f"{name} = {self.filled(self.random.choice(forms), names, 0)}"
                names[kind].append(name)
            elif choice < 0.42:
                yield f"{name} = {self.filled('V[V > 1]', names, 0)}"
                yield self.filled(self.random.choice(CHANGES), names, 0)
                yield f"t += {name}.sum() + len({name})"
            elif choice < 0.6 and depth < 2:
                is_loop = choice < 0.55
                yield f"for {name} in range(n):" if is_loop else "if n % 2:"
                inner = names | {"I": names["I"] + [name] * 3 * is_loop}
                yield from (f"    {line}" for line in self.block(inner, 3, depth + 1))
            else:
                yield self.filled(self.random.choice(CHANGES), names, 0)
        yield f"out[{self.random.choice(names['I'])}] += {names['M'][-1]}[0] + {names['V'][-1]}"

    def source(self):
        names = {"M": ["a", "b"], "V": ["x", "y"], "I": ["0", "-1"]}
        lines = ["n, t, out = len(x), np.int64(0), np.zeros_like(a)", *self.block(names, 4, 0)]
        body = "".join(f"    {line}\n" for line in (*lines, "return out, t"))
        return f"def f(a, b, x, y, keys):\n{body}{HELPERS}"


def arguments(n):
    rng = np.random.default_rng(n)
    shapes = (n, n), (n, n), n, n
    return [*(rng.integers(-2, 5, shape) for shape in shapes), rng.integers(-n, n, n)]


def tally(define, outcome, translate, seeds, sizes):
    found = Counter()
    for seed in seeds:
        source = Writer(seed).source()
        function = define(source)
        try:
            other = translate(function, *arguments(3))
        except ml.DraftError:
            found["declined"] += 1
            continue
        try:
            found.update({outcome(function, other, partial(arguments, n)) for n in sizes})
        except AssertionError as error:
            raise AssertionError(f"seed {seed}:\n{source}") from error
    return found


def test_the_loops_mean_what_numpy_does(define, outcome, interpreted):
    assert tally(define, outcome, interpreted, range(20), (3, 4))["right"] >= 10


@pytest.mark.sweep
def test_the_loops_of_many_more_programs_do(define, outcome, interpreted):
    assert tally(define, outcome, interpreted, range(20, 450), (1, 3, 4))["right"] >= 300


@pytest.mark.sweep
def test_drafts_give_what_numpy_does(define, outcome, drafted):
    assert tally(define, outcome, drafted, range(12), (1, 4, 17))["right"] >= 6
