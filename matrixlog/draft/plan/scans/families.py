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


def _step_and_term(args: list[Operand]) -> tuple[Step, Expr, bool]:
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
        step, term, is_first = _step_and_term(args)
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
        step, period, is_first = _step_and_term(args)
        if not is_first or self.modulus not in (None, period):
            raise Misfit
        self.modulus = period
        return step

    def finished(self, column: Expr) -> Expr:
        return column if self.modulus is None else apply("modulo", column, self.modulus)


class Linear(Family):
    """`x = gain * x + offset`, of one variable or of several.

    As `x += rate * (goal - x)`, the gain is so near to 1 that only its difference from 1 is kept.
    That is the rule `increment`.
    """

    def __init__(self, variables: list[Var], resets: bool, rule: str) -> None:
        super().__init__(variables, resets)
        names = [each.name for each in variables]
        self.rule, self._names = rule, names
        gain = "change" if rule == "increment" else "gain"
        self.labels = ("offset", *(f"per_{name}" if names[1:] else gain for name in names))
        self._units = {
            name: tuple(int(rule == "increment" and name == other) for other in names)
            for name in names
        }
        self._adds_change = False
        # Neither a matrix nor a sum of two running values treats an infinity as the loop does.
        self.is_unsure = not self.of.is_integral and (len(names) > 1 or self.of.family == "complex")
        if self.of.family == "bool" or (self.of.is_integral and rule == "increment"):
            raise Misfit
        if len({each.type.dtype for each in variables if each.type.is_integral}) > 1:
            raise Misfit
        if len({each.type.family for each in variables}) > 1:
            raise Misfit

    def identity(self, variable: Var) -> Step:
        units = tuple(int(name == variable.name) for name in self._names)
        return Step((self.number(0),) * len(self.labels), units=units)

    def constant(self, value: Expr) -> Step:
        if not self.resets and len(self.variables) == 1:
            raise Misfit
        zeros = (self.number(0),) * len(self._names)
        return Step((self.converted(value), *zeros), FALSE, (0,) * len(zeros))

    def read(self, name: str, column: Column) -> Step:
        step = super().read(name, column)
        return Step(step.columns, step.kept, self._units[name])

    def written(self, name: str, step: Step) -> tuple[Expr, ...]:
        own = self._units.setdefault(name, step.units)
        return self.with_units(step, own).columns

    def with_units(self, step: Step, units: tuple[int, ...]) -> Step:
        """The same step, with the rest of its whole numbers moved into the gains."""
        gains = (
            self._sum("add", gain, self.number(have - want))
            for gain, have, want in zip(step.columns[1:], step.units, units, strict=True)
        )
        return Step((step.columns[0], *gains), step.kept, units)

    def _sum(self, operator: str, first: Expr, second: Expr) -> Expr:
        if value_of(second) == 0:
            return first
        if value_of(first) == 0 and operator == "add":
            return self.converted(second)
        return self.joined(operator, first, second)

    def combined(self, op: Op, args: list[Operand]) -> Step:
        meaning = op.meaning
        if meaning == "negative" and isinstance(args[0], Step):
            return self._negated(args[0])
        if meaning in ("add", "subtract"):
            return self._added(meaning, *args)
        step, term, is_first = _step_and_term(args)
        if meaning == "shift_left" and is_first and 0 <= (value_of(term) or -1) < 31:
            meaning, term = "multiply", const(1 << int(value_of(term)))
        if meaning != "multiply" and not (meaning == "divide" and is_first):
            raise Misfit
        step = self.with_units(step, (0,) * len(self._names))
        scaled = tuple(self.joined(meaning, each, term) for each in step.columns)
        return Step(scaled, step.kept, step.units)

    def _negated(self, step: Step) -> Step:
        columns = tuple(apply("negative", each) for each in step.columns)
        return Step(columns, step.kept, tuple(-each for each in step.units))

    def _added(self, meaning: str, first: Operand, second: Operand) -> Step:
        if not isinstance(first, Step):
            assert isinstance(second, Step)
            return self._added(
                "add", self._negated(second) if meaning == "subtract" else second, first
            )
        if not isinstance(second, Step):
            offset = self.joined(meaning, first.columns[0], second)
            return Step((offset, *first.columns[1:]), first.kept, first.units)
        self._adds_change |= any(first.units) or any(second.units)
        self.is_unsure |= not self.of.is_integral
        pairs = zip(first.columns, second.columns, strict=True)
        sign = 1 if meaning == "add" else -1
        units = tuple(a + sign * b for a, b in zip(first.units, second.units, strict=True))
        kept = first.kept if first.kept == second.kept else apply("or", first.kept, second.kept)
        return Step(tuple(self._sum(meaning, a, b) for a, b in pairs), kept, units)

    def check(self) -> None:
        if self.rule == "increment" and not self._adds_change:
            raise Misfit


class Modular(Linear):
    """`x = (gain * x + offset) % modulus`: a rolling hash, a congruential generator, a ring."""

    def __init__(self, variables: list[Var], resets: bool, is_wide: bool) -> None:
        """With `is_wide` the modulus is a power of two beyond 32 bits, which wrapping serves."""
        super().__init__(variables, resets, "linear")
        if self.of.family != "int":
            raise Misfit
        self.cell, self._is_wide = Type.of(np.uint64) if is_wide else _INT64, is_wide
        self._divisor: Expr | None = None
        self.is_unsure = True  # It holds only if the loop, too, ends each iteration with `%`.

    def combined(self, op: Op, args: list[Operand]) -> Step:
        if op.meaning not in ("modulo", "bit_and"):
            return super().combined(op, args)
        step, divisor, is_first = _step_and_term(args)
        known = value_of(divisor)
        if op.meaning == "bit_and":
            if known is None or known < 0 or int(known) & (int(known) + 1):
                raise Misfit
            known, is_first = int(known) + 1, True
        divisor = divisor if known is None else const(int(known))
        is_wide = known is not None and known > MAX_MODULUS
        if not is_first or self._divisor not in (None, divisor) or is_wide != self._is_wide:
            raise Misfit
        self._divisor = divisor
        if is_wide:
            if known > 2**64 or known & (known - 1):
                raise Misfit
            self.mask = known - 1
            return step
        self.modulus = divisor
        step = self.with_units(step, (0,) * len(self.variables))
        return Step(tuple(map(self.finished, step.columns)), step.kept, step.units)

    def finished(self, column: Expr) -> Expr:
        return column if self.modulus is None else self.joined("modulo", column, self.modulus)

    def check(self) -> None:
        if self._divisor is None:
            raise Misfit


MAX_MODULUS = 2**32
"""A product of two residues must fit 64 bits."""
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
        step, term, is_first = _step_and_term(args)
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
