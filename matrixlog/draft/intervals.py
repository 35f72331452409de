"""The least and greatest value that each integer can have, by interval arithmetic.

A variable's interval covers all its assignments, wherever they are. That is coarse, but it knows
about masks and shifts, which the prover does not. `ranges` asks both.
"""

import itertools
import math
from collections.abc import Callable

import numpy as np

from matrixlog.draft.precision import keeps_doubles
from matrixlog.draft.runtime.storage import MAX_LENGTH
from matrixlog.draft.tallies import tallies
from matrixlog.program.build import value_of
from matrixlog.program.folds import update_of
from matrixlog.program.nodes import (
    Assign,
    Block,
    Call,
    Const,
    Dim,
    Expr,
    For,
    Load,
    Loop,
    Op,
    Program,
    Return,
    Var,
)
from matrixlog.program.scalars import Type
from matrixlog.program.walk import expressions, statements

Interval = tuple[float, float]
"""Whole numbers or infinities. It is empty if the first is the greater."""

EMPTY: Interval = (math.inf, -math.inf)
ANY: Interval = (-math.inf, math.inf)
LIMITS: dict[str, tuple[int, int]] = {
    "i32": (-(2**31), 2**31 - 1),
    "u32": (0, 2**32 - 1),
    "i64": (-(2**63), 2**63 - 1),
    "u64": (0, 2**64 - 1),
}
MAX_STEPS = 2**40
"""No run adds to a variable this often, so a sum of small terms stays within 64 bits."""
_MAX_SHIFT = 128
_PATIENCE = 3
"""An interval that has grown this often is taken to grow for ever."""
EXACT_IN = {"f32": (-(2**24), 2**24), "f64": (-(2**53), 2**53)}
"""Beyond these, floats skip whole numbers."""


def from_float() -> Interval:
    """What `int(x)` may give in the draft that is being made. Anything else is a fault."""
    return EXACT_IN["f64" if keeps_doubles() else "f32"]


def hull(*intervals: Interval) -> Interval:
    return min(low for low, _ in intervals), max(high for _, high in intervals)


def is_inside(inner: Interval, outer: Interval) -> bool:
    return inner[0] > inner[1] or (outer[0] <= inner[0] and inner[1] <= outer[1])


def overlap(*intervals: Interval) -> Interval:
    return max(low for low, _ in intervals), min(high for _, high in intervals)


def of_type(of: Type) -> Interval:
    """What a value of this type can be, if a Python `int` is kept in 64 bits."""
    return hull(*of.limits, (0, 1), LIMITS["i64"] if int in of.kinds else (0, 0))


def _corners(combine: Callable[[float, float], float], a: Interval, b: Interval) -> Interval:
    found = [combine(x, y) if x else 0 for x, y in itertools.product(a, b)]
    return ANY if any(x != x for x in found) else (min(found), max(found))


def _all_ones(high: float) -> float:
    return high if high == math.inf else 2 ** int(high).bit_length() - 1


def _combined(meaning: str, a: Interval, b: Interval) -> Interval:
    size = max(-a[0], a[1])
    match meaning:
        case "add":
            return a[0] + b[0], a[1] + b[1]
        case "subtract":
            return a[0] - b[1], a[1] - b[0]
        case "multiply":
            return _corners(lambda x, y: x * y if y else 0, a, b)
        case "floor_divide" if b[0] >= 1 and size < math.inf:
            return min(a[0] // b[0], 0), max(a[1] // b[0], 0)
        case "floor_divide":
            return (0, a[1]) if min(a[0], b[0]) >= 0 else (-size, size)
        case "modulo":
            return min(b[0] + 1, 0), max(b[1] - 1, 0)
        case "min" | "minimum" | "fmin":
            return min(a[0], b[0]), min(a[1], b[1])
        case "max" | "maximum" | "fmax":
            return max(a[0], b[0]), max(a[1], b[1])
        case "bit_and" if max(a[0], b[0]) >= 0:
            return 0, min(high for low, high in (a, b) if low >= 0)
        case "bit_and" | "bit_or" | "bit_xor":
            top = _all_ones(max(a[1], b[1], -a[0] - 1, -b[0] - 1, 0))
            return 0 if min(a[0], b[0]) >= 0 else -top - 1, top
        case "shift_right":
            least = 2 ** int(min(max(b[0], 0), _MAX_SHIFT))
            return (
                (min(a[0] // least, 0), max(a[1] // least, 0))
                if size < math.inf
                else hull(a, (0, 0))
            )
        case "shift_left" if b[1] <= _MAX_SHIFT:
            return _corners(lambda x, y: x * y, a, (int(b[0] >= 0), 2 ** int(max(b[1], 0))))
        case "power" if 0 <= b[1] <= _MAX_SHIFT:
            top = max(size, 1) ** int(b[1])
            return 0 if a[0] >= 0 or (b[0] == b[1] and b[0] % 2 == 0) else -top, top
        case "shift_left" | "power" if a[0] >= 0:
            return 0, math.inf
        case "gcd":
            return 0, max(size, -b[0], b[1])
        case "index" | "bound":
            return 0, b[1]
    return ANY


def _applied(meaning: str, a: Interval) -> Interval:
    size = max(-a[0], a[1])
    table = {"negative": (-a[1], -a[0]), "invert": (-a[1] - 1, -a[0] - 1), "sign": (-1, 1)}
    table |= {"abs": (0, size), "square": (0, size * size)}
    table |= dict.fromkeys(("truncate", "floor", "ceil", "round", "cast", "real"), a)
    return table.get(meaning, ANY)


class Intervals:
    """`scope` is the helper that an expression is in, or None."""

    def __init__(
        self, program: Program, limits: dict[str, int], *, python_only: bool = False
    ) -> None:
        """With `python_only`, a value counts only while it is a Python `int`, and not NumPy's."""
        self._everything = Intervals(program, limits) if python_only else None
        self._known: dict[tuple[object, str], Interval] = {}
        self._inputs = {
            each.variable.name for each in program.scalars if not each.source.isidentifier()
        }
        self._growths: dict[tuple[object, str], int] = {}
        for each in program.scalars:
            limit = limits.get(each.variable.name)
            self._known[None, each.variable.name] = (
                (-limit, limit) if limit else of_type(each.variable.type)
            )
        self._tallies = tallies(program.body, self._term)
        while True:
            before = dict(self._known)
            self._block(program.body, None)
            if before == self._known:
                break

    def declare(self, name: str, interval: Interval) -> None:
        """Adds a variable that the program does not have, such as one share of a sum."""
        self._known[None, name] = interval

    def variable(self, name: str, scope: object) -> Interval | None:
        return self._known.get((None if name in self._inputs else scope, name))

    def _block(self, block: Block, scope: object) -> None:
        for stmt in statements(block):
            for call in expressions(stmt):
                if isinstance(call, Call):
                    for parameter, arg in zip(call.function.parameters, call.args, strict=True):
                        self._grow(call.function, parameter.name, self(arg, scope))
                    self._block(call.function.body, call.function)
            if isinstance(stmt, For):
                whole = self._everything or self
                self._grow(
                    scope, stmt.index.name, hull(whole(stmt.start, scope), whole(stmt.stop, scope))
                )
            elif isinstance(stmt, Return) and scope and isinstance(stmt.value, Expr):
                self._grow(scope, "return", self(stmt.value, scope))
            elif isinstance(stmt, Assign) and stmt.target.type.is_integral:
                self._assign(stmt, scope)

    def _term(self, stmt: Assign) -> Expr | None:
        """What `x += term` adds, if the sum is Python's or has 64 bits."""
        update = update_of(stmt.target, stmt.value)
        is_wide = stmt.value.type.kinds <= ({int} if self._everything else {int, np.int64})
        return update.term if update and update.operator == "add" and is_wide else None

    def _added(self, stmt: Assign, term: Expr, scope: object) -> Interval:
        """All that may have been added to the variable since it was last set otherwise."""
        if stmt not in self._tallies:
            low, high = self(term, scope)
            return min(low, 0) * MAX_STEPS, max(high, 0) * MAX_STEPS
        least: float = 0
        most: float = 0
        for each, loops in self._tallies[stmt]:
            steps = min(math.prod(self._trips(loop, scope) for loop in loops), MAX_STEPS)
            low, high = self(each, scope) if steps else (0, 0)
            least, most = least + min(low, 0) * steps, most + max(high, 0) * steps
        return least, most

    def _trips(self, loop: Loop, scope: object) -> float:
        if not isinstance(loop, For):
            return MAX_STEPS
        whole = self._everything or self
        low, high = hull(whole(loop.start, scope), whole(loop.stop, scope))
        return min(max(high - low, 0), MAX_STEPS)

    def _assign(self, stmt: Assign, scope: object) -> None:
        name = stmt.target.name
        if (term := self._term(stmt)) is not None:
            # `x += small` adds to what the other assignments give, and not to its own result.
            low, high = self._added(stmt, term, scope)
            base = self._known.get((scope, f"{name} "), EMPTY)
            base = hull(base, self._known.get((scope, name), EMPTY)) if base == EMPTY else base
            self._known[scope, f"{name} "] = base
            reach = base[0] + low, base[1] + high
            may_wrap = stmt.value.type.limits and not is_inside(reach, LIMITS["i64"])
            self._grow(scope, name, LIMITS["i64"] if may_wrap else reach)
            return
        value = self(stmt.value, scope)
        self._grow(scope, name, value)
        if (scope, f"{name} ") in self._known:
            self._grow(scope, f"{name} ", value)

    def _grow(self, scope: object, name: str, value: Interval) -> None:
        old = self._known.get((scope, name), EMPTY)
        if is_inside(value, old):
            self._known[scope, name] = old
            return
        low, high = hull(old, value)
        self._growths[scope, name] = self._growths.get((scope, name), 0) + 1
        if self._growths[scope, name] > _PATIENCE:
            low = low if low == old[0] else next(x for x in (0, -(2**31), -math.inf) if x <= low)
            tops = (2**31 - 1, 2**32 - 1, 2**63 - 1, 2**64 - 1, math.inf)
            high = high if high == old[1] else next(x for x in tops if x >= high)
        # A variable has 64 bits, and a value that they cannot hold is a fault where it is assigned.
        is_unsigned = old[1] >= 2**63 or (2**63 <= value[1] < 2**64 and value[0] >= 0)
        self._known[scope, name] = overlap((low, high), LIMITS["u64" if is_unsigned else "i64"])

    def __call__(self, expr: Expr, scope: object) -> Interval:
        if not expr.type.is_integral:
            return ANY
        if self._everything and not expr.type.can_be_python:
            return EMPTY
        if expr.type.family == "bool":
            return 0, 1
        exact = self.exact(expr, scope)
        if self._everything or not expr.type.limits:
            return exact
        return exact if is_inside(exact, overlap(*expr.type.limits)) else self._wrapped(expr, exact)

    @staticmethod
    def _wrapped(expr: Expr, exact: Interval) -> Interval:
        if isinstance(expr, Op) and expr.meaning not in ("if", "pick", "min", "max"):
            return hull(*expr.type.limits, exact if int in expr.type.kinds else EMPTY)
        return exact if int in expr.type.kinds else overlap(exact, hull(*expr.type.limits, (0, 1)))

    def exact(self, expr: Expr, scope: object) -> Interval:
        """The value before NumPy's overflow."""
        match expr:
            case Const(value):
                return int(value), int(value)
            case Var(name):
                return self.variable(name, scope) or EMPTY
            case Dim():
                return 0, MAX_LENGTH
            case Load(array) if array.origin == "constant" and np.size(array.constant):
                return int(np.min(array.constant)), int(np.max(array.constant))  # None is written.
            case Load():
                return of_type(expr.type)
            case Call(function):
                return self._known.get((function, "return"), EMPTY)
        if (constant := value_of(expr)) is not None and expr.type.kinds == {int}:
            return constant, constant
        if expr.meaning in ("if", "pick"):
            return hull(*(self(arg, scope) for arg in expr.args[1:]))
        if not all(arg.type.is_integral for arg in expr.args):
            is_any = expr.meaning in ("cast", "ordered_bits")
            return overlap(*expr.type.limits, ANY) if is_any else from_float()
        # `int(x)` and the like make a Python integer of any.
        converts = (len(expr.args) == 1 and expr.type.kinds == {int}) or expr.meaning in (
            "index",
            "bound",
            "min",
            "max",
        )
        source = self._everything if self._everything and converts else self
        args = [source(arg, scope) for arg in expr.args]
        if any(low > high for low, high in args):
            return EMPTY
        return _applied(expr.meaning, *args) if len(args) == 1 else _combined(expr.meaning, *args)
