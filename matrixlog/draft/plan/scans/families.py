"""The families of maps that stay in their family when composed, and so can be scanned.

A family works out, operation by operation, the map from the running values at the start of a chunk
to a value inside it. It holds such a map, a *step*, as a few expressions: its *columns*. They are
the columns of `runtime/scanning/rules.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from matrixlog.draft.precision import widest_dtype
from matrixlog.program.build import FALSE, TRUE, apply, as_int, cast, const, value_of
from matrixlog.program.nodes import Expr, Op, Var
from matrixlog.program.scalars import BOOL, Type


class Misfit(Exception):
    """The loop does something to a running value that the family does not have."""


@dataclass(frozen=True)
class Step:
    columns: tuple[Expr, ...]
    kept: Expr = TRUE
    """Whether it depends on the running values at all."""
    units: tuple[int, ...] = ()
    """Whole numbers that are yet to be added to the gains."""


Operand = Step | Expr
Column = Callable[[str, str, Type], Var]
"""Gives the variable for a column, from the name of the user's variable, a label and a type."""

_CONVERSIONS = ("cast", "to_float", "truncate", "truth", "as_rounded")
_INT32, _INT64 = Type.of(np.int32), Type.of(np.int64)


class Family(ABC):
    rule = ""
    labels: tuple[str, ...] = ()
    wraps = True
    """Whether its integers may be worked out modulo a power of two."""

    def __init__(self, variables: list[Var], resets: bool) -> None:
        self.variables, self.resets = variables, resets
        self.of = Type(frozenset().union(*(each.type.kinds for each in variables)))
        self.cell = self._cell_type()
        self.is_unsure = False
        """Whether a chunk's own result must be compared with the scan's."""
        self.modulus: Expr | None = None
        self.mask: int | None = None
        """The bits of the scan's results that count, if not all."""

    def _cell_type(self) -> Type:
        of = self.of
        if of.family != "int":
            return Type.of(widest_dtype(of).type)
        if of.can_be_python and not self.wraps and of.dtype != np.uint64:
            return _INT64
        return _INT32 if of.dtype.itemsize < 4 else Type.of(of.dtype.type)

    def number(self, value: float) -> Expr:
        return const(self.cell.dtype.type(value) if self.cell.is_integral else float(value))

    def joined(self, operator: str, column: Expr, term: Expr) -> Expr:
        """`column <operator> term`, in the type of the columns."""
        if self.cell.family != "int":
            return apply(operator, column, term)
        made = apply(operator, column, term) if self.wraps and term.type.is_integral else None
        is_right = made is not None and made.type == self.cell
        return made if made and is_right else apply(operator, column, self.converted(term))

    def converted(self, value: Expr) -> Expr:
        if self.cell.is_integral and not value.type.is_integral:
            raise Misfit
        return cast(value, self.cell) if self.cell.family == "int" else value

    def finished(self, column: Expr) -> Expr:
        """What to store for a column at the end of a chunk."""
        return column

    def read(self, name: str, column: Column) -> Step:
        columns = tuple(column(name, label, self.cell) for label in self.labels)
        return Step(columns, column(name, "kept", BOOL) if self.resets else TRUE)

    def written(self, name: str, step: Step) -> tuple[Expr, ...]:
        """The columns that a variable has once it is given this step."""
        return step.columns

    def operation(self, op: Op, args: list[Operand]) -> Step:
        first = args[0]
        if op.type.is_integral != self.of.is_integral and not op.type.is_integral:
            raise Misfit
        if op.meaning in _CONVERSIONS and isinstance(first, Step):
            self._check_conversion(op)
            return first
        if op.type.family == "bool" and self.of.family != "bool":
            raise Misfit
        if op.type.limits and op.meaning not in _ORDERS:
            is_narrower = op.type.dtype.itemsize < self.of.dtype.itemsize
            if not self.of.is_integral or (is_narrower and len(op.type.limits) == 1):
                raise Misfit  # It wraps, and the running value does not.
        return self.combined(op, args)

    def _check_conversion(self, op: Op) -> None:
        source, target = op.args[0].type, op.type
        if source.family != target.family and (target.is_integral or source.family == "complex"):
            raise Misfit
        if target.is_integral and not np.can_cast(source.dtype, target.dtype):
            if target.dtype.itemsize < self.of.dtype.itemsize:
                raise Misfit
            if not self.wraps and target.dtype.kind == "u":
                raise Misfit  # Storing into a signed cell raises where this would wrap.

    @abstractmethod
    def identity(self, variable: Var) -> Step: ...

    @abstractmethod
    def constant(self, value: Expr) -> Step: ...

    @abstractmethod
    def combined(self, op: Op, args: list[Operand]) -> Step: ...

    def check(self) -> None:  # noqa: B027
        """Raises Misfit if, now that the whole loop is seen, another family would do better."""


_ORDERS = {
    **dict.fromkeys(("min", "minimum", "fmin"), "min"),
    **dict.fromkeys(("max", "maximum", "fmax"), "max"),
}
_LOGIC = {"and": "bit_and", "or": "bit_or", "ne": "bit_xor", "min": "bit_and", "max": "bit_or"}


def step_and_term(args: list[Operand]) -> tuple[Step, Expr, bool]:
    """The operands of a binary operation of which one is running, and whether that is the first."""
    steps = [each for each in args if isinstance(each, Step)]
    terms = [each for each in args if not isinstance(each, Step)]
    if len(steps) != 1 or len(terms) != 1:
        raise Misfit
    return steps[0], terms[0], args[0] is steps[0]


class Fold(Family):
    """`x = x <operator> term`, or with the operator `last` no change at all."""

    OPERATORS = ("last", "add", *_ORDERS, "bit_and", "bit_or", "bit_xor", "gcd")

    def __init__(self, variables: list[Var], resets: bool, operator: str) -> None:
        self.rule, self.wraps = operator, operator not in ("last", "gcd", *_ORDERS)
        super().__init__(variables, resets)
        self.is_unsure = operator == "gcd"  # A chunk with no term would drop a minus sign.
        self.labels = ("sum" if operator == "add" else "part",)

    def identity(self, variable: Var) -> Step:
        dtype, order = self.cell.dtype, _ORDERS.get(self.rule)
        if dtype.kind == "b":
            return Step((const(self.rule == "bit_and"),))
        if self.rule == "bit_and" and dtype.kind in "iu":
            return Step((const(~dtype.type(0)),))
        if order is None:
            return Step((self.number(0),))
        if dtype.kind in "iu":
            return Step(
                (self.number(np.iinfo(dtype).max if order == "min" else np.iinfo(dtype).min),)
            )
        far = np.inf if order == "min" else -np.inf
        return Step((const(np.nan if self.rule in ("fmin", "fmax") else far),))

    def constant(self, value: Expr) -> Step:
        if not self.resets:
            raise Misfit
        return Step((self.converted(value),), FALSE)

    def combined(self, op: Op, args: list[Operand]) -> Step:
        step, term, is_first = step_and_term(args)
        (own,), meaning = step.columns, op.meaning
        if self.of.is_integral:
            meaning = _ORDERS.get(meaning, meaning)
        if self.of.family == "bool":
            if term.type.family != "bool" or _LOGIC.get(meaning, meaning) != self.rule:
                raise Misfit
            if meaning in ("and", "or") and is_first and not isinstance(term, Var):
                raise Misfit  # The term is worked out only for some running values.
            meaning = self.rule
        elif meaning in ("min", "max") and not is_first and not term.type.is_integral:
            # Python's `max(term, x)` is the term if either is NaN.
            if self.rule != f"f{meaning}" or not self.resets:
                raise Misfit
            is_nan = apply("isnan", term)
            value = apply("if", is_nan, term, apply(self.rule, own, term))
            return Step((value,), apply("and", step.kept, apply("not", is_nan)))
        elif meaning in ("min", "max") and not is_first and not self.of.is_integral:
            meaning = f"f{meaning}"
        if ("add" if meaning == "subtract" and is_first else meaning) != self.rule:
            raise Misfit
        if meaning == "gcd":
            return Step((cast(apply(op.operator, as_int(own), term), self.cell),), step.kept)
        return Step((self.joined(meaning, own, term),), step.kept)


class Phase(Fold):
    """`x = (x + term) % period`, of floats."""

    def __init__(self, variables: list[Var]) -> None:
        super().__init__(variables, False, "add")
        self.is_unsure = True  # It holds only if the loop, too, ends each iteration with `%`.
        if self.of.family != "float":
            raise Misfit

    def combined(self, op: Op, args: list[Operand]) -> Step:
        if op.meaning != "modulo":
            return super().combined(op, args)
        step, period, is_first = step_and_term(args)
        if not is_first or self.modulus not in (None, period):
            raise Misfit
        self.modulus = period
        return step

    def finished(self, column: Expr) -> Expr:
        return column if self.modulus is None else apply("modulo", column, self.modulus)


_UNBOUNDED = 2**61
"""Stands for an infinity among integers, and leaves room for what is added to it."""


class Clamp(Family):
    """`x = min(max(gain * x + offset, low), high)`: a queue, a battery, an envelope."""

    rule, wraps = "clamp", False

    def __init__(self, variables: list[Var]) -> None:
        super().__init__(variables, resets=False)
        if self.of.family not in ("int", "float"):
            raise Misfit
        self.is_unsure = self.of.is_integral  # The loop's integers may wrap, and these do not.
        self.cell = _INT64 if self.of.is_integral else self.cell
        self.labels = ("offset", "low", "high", *["gain"] * (not self.of.is_integral))

    def identity(self, variable: Var) -> Step:
        far = _UNBOUNDED if self.of.is_integral else np.inf
        return Step(tuple(map(self.number, (0, -far, far, 1)))[: len(self.labels)])

    def constant(self, value: Expr) -> Step:
        value = self.converted(value)
        return Step((self.number(0), value, value, self.number(1))[: len(self.labels)])

    def combined(self, op: Op, args: list[Operand]) -> Step:
        step, term, is_first = step_and_term(args)
        offset, low, high, *gain = step.columns
        meaning = op.meaning
        if meaning in _ORDERS:  # NumPy's keep a NaN, for the scan to refuse.
            extreme = {"min": "minimum", "max": "maximum"}[_ORDERS[meaning]]
            return Step((offset, *(self.joined(extreme, end, term) for end in (low, high)), *gain))
        if meaning == "add" or (meaning == "subtract" and is_first):
            return Step(
                (*(self.joined(meaning, each, term) for each in (offset, low, high)), *gain)
            )
        if gain and (meaning == "multiply" or (meaning == "divide" and is_first)):
            # A negative factor would swap the bounds. It makes the gain 0, which the scan refuses.
            factor = term if (value_of(term) or 0) > 0 else apply("maximum", term, const(0.0))
            return Step(tuple(self.joined(meaning, each, factor) for each in step.columns))
        raise Misfit
