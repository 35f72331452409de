"""Making expressions: their types, and the folding that keeps index arithmetic tidy."""

import itertools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from matrixlog.program.nodes import NOWHERE, Const, Expr, For, Op, Place
from matrixlog.program.operators import OPERATORS, Operator
from matrixlog.program.scalars import BOOL, INT, Type, is_number


class NoSuchOperation(Exception):
    """Python or NumPy rejects an operation on these types."""


def const(value: Any, name: str = "") -> Const:
    return Const(value, Type.of(type(value)), name)


ZERO, ONE, TRUE, FALSE = const(0), const(1), const(True), const(False)


def apply(row: Operator | str, *args: Expr, at: Place = NOWHERE) -> Expr:
    """The operation, typed. One on literals is worked out, unless that raises."""
    row = OPERATORS[row] if isinstance(row, str) else row
    result = Op(row, args, _result_type(row, args), at)
    if all(isinstance(arg, Const) and not arg.name for arg in args):
        value = value_of(result)
        return result if value is None else const(value)
    return result


def _result_type(row: Operator, args: tuple[Expr, ...]) -> Type:
    match row.meaning:
        case "if" | "pick":
            return Type(frozenset().union(*(arg.type.kinds for arg in args[1:])))
        case "min" | "max" | "and" | "or":
            return args[0].type | args[1].type
        case "index" | "bound":
            return INT
        case "within":
            return BOOL
    # The sign of an exponent decides a power's type, so there the real value is used if known.
    exponent = value_of(args[1]) if row.meaning == "power" else None
    samples = [[kind(1) for kind in arg.type.kinds] for arg in args]
    if exponent is not None and exponent < 0:
        samples[1] = [-sample for sample in samples[1]]
    try:
        with warnings.catch_warnings(action="ignore"):
            results = [row.function(*each) for each in itertools.product(*samples)]
    except (TypeError, ValueError, ArithmeticError) as error:
        raise NoSuchOperation(str(error)) from None
    if not all(map(is_number, results)):
        raise NoSuchOperation("the result is not a number")
    found = Type.of(*map(type, results))
    if np.bool_ in found.kinds and found.family != "bool":
        raise NoSuchOperation("it is logic on NumPy's booleans and arithmetic on Python's")
    return found


def cast(value: Expr, to: Type, at: Place = NOWHERE) -> Expr:
    """`value` converted as `astype` would."""
    return value if value.type == to else Op(OPERATORS["cast"], (value,), to, at)


def truth(value: Expr) -> Expr:
    return value if value.type.family == "bool" else apply("ne", value, ZERO)


_OPPOSITES = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}


def negated(test: Expr) -> Expr:
    if isinstance(test, Op):
        if test.meaning == "not":
            return truth(test.args[0])
        # With NaN, `not a < b` is not `a >= b`.
        is_total = all(arg.type.is_integral for arg in test.args) or test.meaning in ("eq", "ne")
        if test.meaning in _OPPOSITES and is_total:
            return apply(_OPPOSITES[test.meaning], *test.args, at=test.at)
        if test.meaning in ("and", "or"):
            return apply("or" if test.meaning == "and" else "and", *map(negated, test.args))
    return apply("not", test)


def all_of(*tests: Expr) -> Expr:
    kept = [test for test in dict.fromkeys(tests) if test != TRUE]
    result = kept[0] if kept else TRUE
    for test in kept[1:]:
        result = apply("and", result, test)
    return result


def conjuncts(test: Expr) -> list[Expr]:
    if isinstance(test, Op) and test.meaning == "and":
        return [part for arg in test.args for part in conjuncts(arg)]
    return [test]


_MOST_BITS = 4096
"""Of a shift or an exponent that is worked out: `9 ** 9 ** 9` must not hang the analysis."""


def value_of(expr: Expr, known: Callable[[Expr], Any] = lambda _: None) -> Any:
    """The value, given those of the leaves that `known` has. None if it lacks one, or raises."""
    if isinstance(expr, Const):
        return expr.value
    if not isinstance(expr, Op):
        return known(expr)
    args = [value_of(arg, known) for arg in expr.args]
    if any(arg is None for arg in args):
        return None
    if expr.meaning in ("power", "shift_left") and abs(args[1]) > _MOST_BITS:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            if expr.meaning == "cast":
                (kind,) = expr.type.kinds
                return kind(np.asarray(args[0]).astype(kind))
            return expr.operator.function(*args)
    except (TypeError, ValueError, ArithmeticError, IndexError):
        return None


Terms = dict[Expr, int]
"""A sum of whole multiples of expressions. The multiple of `ONE` is its constant part."""


def terms(expr: Expr) -> Terms:
    """A sum of Python integers as its terms. NumPy's can wrap, so theirs are left whole."""
    if expr.type != INT:
        return {expr: 1}
    if isinstance(expr, Const) and not expr.name:
        return {ONE: expr.value} if expr.value else {}
    if isinstance(expr, Op) and all(arg.type == INT for arg in expr.args):
        first = terms(expr.args[0])
        if expr.meaning == "negative":
            return _combined({}, first, -1)
        if expr.meaning in ("add", "subtract"):
            return _combined(first, terms(expr.args[1]), 1 if expr.meaning == "add" else -1)
        if expr.meaning == "multiply":
            second = terms(expr.args[1])
            for factor, other in ((first, second), (second, first)):
                if set(factor) <= {ONE}:
                    return _combined({}, other, factor.get(ONE, 0))
    return {expr: 1}


def _combined(first: Terms, second: Terms, times: int) -> Terms:
    total = {key: first.get(key, 0) + times * second.get(key, 0) for key in {**first, **second}}
    return {key: count for key, count in total.items() if count}


def from_terms(found: Terms) -> Expr:
    result: Expr | None = None
    for key, count in sorted(found.items(), key=lambda item: (item[1] < 0, item[0] == ONE)):
        size = count if result is None else abs(count)
        if key == ONE:
            term: Expr = const(size)
        elif abs(size) == 1:
            term = key if size == 1 else apply("negative", key)
        else:
            term = apply("multiply", const(size), key)
        result = term if result is None else apply("add" if count > 0 else "subtract", result, term)
    return result or ZERO


def as_int(value: Expr) -> Expr:
    """A NumPy integer as Python's, with which arithmetic is exact."""
    return value if value.type == INT else apply("truncate", value)


def plus(first: Expr, second: Expr, times: int = 1) -> Expr:
    """`first + times * second`, exactly."""
    return from_terms(_combined(terms(as_int(first)), terms(as_int(second)), times))


def minus(first: Expr, second: Expr) -> Expr:
    return plus(first, second, -1)


def times(first: Expr, second: Expr) -> Expr:
    return from_terms(terms(apply("multiply", as_int(first), as_int(second))))


def trips(start: Expr, stop: Expr, step: Expr) -> Expr:
    """How many numbers a range has, or a negative number if it has none."""
    size = value_of(step)
    if size is None:
        return apply("negative", apply("floor_divide", minus(start, stop), as_int(step)))
    span = minus(stop, start) if size > 0 else minus(start, stop)
    if abs(size) == 1:
        return span
    return apply("floor_divide", plus(span, const(abs(int(size)) - 1)), const(abs(int(size))))


def trips_of(loop: For) -> Expr:
    """`trips` of a loop's own range."""
    return trips(loop.start, loop.stop, loop.step)
