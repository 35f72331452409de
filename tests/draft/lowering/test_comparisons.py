"""How the host's code spells comparisons."""

import itertools

from matrixlog.draft.host.text import HostText
from matrixlog.program.build import apply, const, minus, plus, value_of
from matrixlog.program.nodes import Var
from matrixlog.program.operators import COMPARISONS
from matrixlog.program.scalars import INT

N, M = Var("n", INT), Var("m", INT)


def test_constants_go_to_the_right():
    text = HostText([], "f", "f.py")
    assert text(apply("lt", const(-1), minus(N, const(1)))) == "n > 0"
    assert text(apply("gt", N, minus(M, const(1)))) == "n >= m"
    assert text(apply("not", apply("within", const(0), N))) == "n <= 0"
    assert text(apply("lt", const(0.5), N)) == "n > 0.5"


def test_the_text_means_what_the_comparison_does():
    text = HostText([], "f", "f.py")
    sides = [
        const(-1),
        const(0),
        const(2, "K"),
        N,
        minus(const(1), N),
        plus(M, const(1)),
        minus(N, M),
    ]
    for meaning, first, second in itertools.product((*COMPARISONS, "within"), sides, sides):
        for test in (plain := apply(meaning, first, second), apply("not", plain)):
            code = compile(text(test), "", "eval")
            for n, m in itertools.product(range(-2, 4), repeat=2):
                want = value_of(test, {N: n, M: m}.get)
                assert eval(code, {"n": n, "m": m, "K": 2}) == want, text(test)
