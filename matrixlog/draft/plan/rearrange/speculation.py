"""Makes a statement safe to run in iterations that Python may never reach."""

from collections.abc import Iterator
from dataclasses import dataclass

from matrixlog.draft.intervals import from_float
from matrixlog.draft.plan.nests import may_raise, operation_may_raise
from matrixlog.draft.plan.state import MustInline
from matrixlog.draft.ranges import Ranges
from matrixlog.program.build import ONE, ZERO, all_of, apply, const, negated, truth, value_of
from matrixlog.program.nodes import ASSUMED, Array, Call, Dim, Expr, Load, Op, Require, Stmt, Store
from matrixlog.program.walk import operands, statements


class Unforeseeable(Exception):
    """No simple test tells whether an operation would raise."""


@dataclass(frozen=True)
class Fault:
    test: Expr
    """It cannot raise itself, once the faults that come before it are ruled out."""
    error: str
    message: str


def faults_of(stmt: Stmt, ranges: Ranges) -> Iterator[Fault]:
    """The ways in which the statement itself may raise, in the order in which it would."""
    for operand in operands(stmt):
        if not isinstance(operand, Array):
            yield from _faults(operand, (), ranges)
    if isinstance(stmt, Store):
        yield from _out_of_bounds(stmt, (), ranges)
    elif isinstance(stmt, Require) and not ranges.always_holds(stmt):
        yield Fault(negated(stmt.test), stmt.error, stmt.message)


def _faults(expr: Expr, path: tuple[Expr, ...], ranges: Ranges) -> Iterator[Fault]:
    """`path` has the tests that let `and`, `or` and `if` come to this operand."""
    if isinstance(expr, Op) and expr.meaning in ("and", "or", "if"):
        test = truth(expr.args[0])
        yield from _faults(expr.args[0], path, ranges)
        reaches = [negated(test)] if expr.meaning == "or" else [test, negated(test)]
        for arg, condition in zip(expr.args[1:], reaches, strict=False):
            yield from _faults(arg, (*path, condition), ranges)
        return
    for inner in expr.index if isinstance(expr, Load) else getattr(expr, "args", ()):
        yield from _faults(inner, path, ranges)
    if isinstance(expr, Load):
        yield from _out_of_bounds(expr, path, ranges)
    elif isinstance(expr, Call):
        if any(may_raise(each, ranges) for each in statements(expr.function.body)):
            raise MustInline([expr])
    elif isinstance(expr, Op) and operation_may_raise(expr):
        for test, error, message in _outside_the_domain(expr, ranges):
            yield Fault(all_of(*path, test), error, message)


def _out_of_bounds(node: Load | Store, path: tuple[Expr, ...], ranges: Ranges) -> Iterator[Fault]:
    for axis, position in enumerate(node.index):
        if not ranges.is_in_bounds(node, axis):
            test = negated(apply("within", position, Dim(node.array, axis)))
            message = f"an index is out of bounds for {node.array.label}"
            yield Fault(all_of(*path, test), "IndexError", message)


def _outside_the_domain(op: Op, ranges: Ranges) -> list[tuple[Expr, str, str]]:
    x, domain = op.args[0], ("ValueError", "math domain error")
    match op.meaning:
        case "divide" | "floor_divide" | "modulo":
            if op.args[1].type.is_integral and ranges.is_nonzero(op.args[1], None):
                return []
            is_certain = len(op.type.kinds) == 1  # NumPy's numbers would go on.
            error = "ZeroDivisionError" if is_certain else ASSUMED
            message = "division by zero" if is_certain else "no divisor is zero"
            return [(apply("eq", op.args[1], ZERO), error, message)]
        case "index":
            if ranges.is_valid_index(op, op.args[1]):
                return []
            return [(negated(apply("within", *op.args)), "IndexError", "an index is out of bounds")]
        case "sqrt" | "isqrt" if x.type.family != "complex":
            return [(apply("lt", x, ZERO), *domain)]
        case "log" | "log2" | "log10" if x.type.family != "complex":
            return [(apply("le", x, ZERO), *domain)]
        case "log1p":
            return [(apply("le", x, const(-1)), *domain)]
        case "asin" | "acos":
            return [(apply("gt", apply("abs", x), ONE), *domain)]
        case "truncate" | "floor" | "ceil" | "round" if op.type.family == "int":
            most = int(from_float()[1])
            return [
                (apply("isnan", x), "ValueError", "NaN is no integer"),
                (apply("isinf", x), "OverflowError", "an infinity is no integer"),
                (apply("gt", apply("abs", x), const(most)), ASSUMED, "the integer is exact"),
            ]
        case "power" if (value_of(op.args[1]) or 0) > 0:
            return []  # A result that would be complex is a failed assumption anyway.
        case "cast" | "isinf" | "isfinite" | "copysign" | "cbrt" | "erfc":
            return []
    raise Unforeseeable
