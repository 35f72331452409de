"""Polynomials in a nest's indices, and their sums over a loop."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from itertools import pairwise

from matrixlog.program.build import ONE, apply, const, from_terms, terms
from matrixlog.program.nodes import Expr, Op, Var
from matrixlog.program.scalars import INT
from matrixlog.program.text import text

Monomial = tuple[Expr, ...]
"""A product of factors, each an index or something that the nest does not change."""


@dataclass(frozen=True)
class Polynomial:
    """Its coefficients are fractions, but its value is whole wherever its factors are."""

    coefficients: dict[Monomial, Fraction]

    @staticmethod
    def constant(value: Fraction | int) -> "Polynomial":
        return Polynomial({(): Fraction(value)} if value else {})

    @staticmethod
    def factor(expr: Expr) -> "Polynomial":
        return Polynomial({(expr,): Fraction(1)})

    @staticmethod
    def of(expr: Expr, is_factor: Callable[[Expr], bool]) -> "Polynomial | None":
        """None unless `expr` is made of Python's integers, by sums and products of factors."""
        total = Polynomial({})
        for term, count in terms(expr).items():
            product = Polynomial.constant(count)
            if term.type != INT:
                return None
            if isinstance(term, Op) and term.meaning == "multiply":
                for arg in term.args:
                    if (factor := Polynomial.of(arg, is_factor)) is None:
                        return None
                    product *= factor
            elif term != ONE:
                if not is_factor(term):
                    return None
                product *= Polynomial.factor(term)
            total += product
        return total

    def __add__(self, other: "Polynomial") -> "Polynomial":
        total = defaultdict(Fraction, self.coefficients)
        for monomial, coefficient in other.coefficients.items():
            total[monomial] += coefficient
        return Polynomial({monomial: each for monomial, each in total.items() if each})

    def __mul__(self, other: "Polynomial") -> "Polynomial":
        products = (
            Polynomial({tuple(sorted(first + second, key=text)): a * b})
            for first, a in self.coefficients.items()
            for second, b in other.coefficients.items()
        )
        return sum(products, Polynomial({}))

    def __sub__(self, other: "Polynomial") -> "Polynomial":
        return self + other * Polynomial.constant(-1)

    def degree(self, index: Var) -> int:
        return max((each.count(index) for each in self.coefficients), default=0)

    def at(self, index: Var, value: "Polynomial") -> "Polynomial":
        total = Polynomial({})
        for monomial, coefficient in self.coefficients.items():
            product = Polynomial({tuple(each for each in monomial if each != index): coefficient})
            for _ in range(monomial.count(index)):
                product *= value
            total += product
        return total

    def summed(
        self, index: Var, start: "Polynomial", step: "Polynomial", count: "Polynomial"
    ) -> "Polynomial":
        """The sum of its first `count` values, by Newton's forward differences."""
        numbers = map(Polynomial.constant, range(self.degree(index) + 1))
        values = [self.at(index, start + step * number) for number in numbers]
        total, binomial = Polynomial({}), Polynomial.constant(1)
        for k in range(len(values)):
            binomial *= (count - Polynomial.constant(k)) * Polynomial.constant(Fraction(1, k + 1))
            total += values[0] * binomial
            values = [after - before for before, after in pairwise(values)]
        return total

    @property
    def expr(self) -> Expr:
        """The terms with whole coefficients, and the others over their common denominator."""

        def product(monomial: Monomial) -> Expr:
            return reduce(lambda a, b: apply("multiply", a, b), monomial) if monomial else ONE

        whole = {product(m): int(c) for m, c in self.coefficients.items() if c.denominator == 1}
        rest = {m: c for m, c in self.coefficients.items() if c.denominator > 1}
        if rest:
            divisor = math.lcm(*(each.denominator for each in rest.values()))
            sign = 1 if rest[max(rest, key=len)] > 0 else -1
            dividend = from_terms({product(m): int(sign * c * divisor) for m, c in rest.items()})
            whole[apply("floor_divide", dividend, const(divisor))] = sign
        return from_terms(whole)
