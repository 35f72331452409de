"""The families of linear recurrences. `families.py` tells what a family is."""

import numpy as np

from matrixlog.draft.plan.scans.families import Column, Family, Misfit, Operand, Step, step_and_term
from matrixlog.program.build import FALSE, apply, const, value_of
from matrixlog.program.nodes import Expr, Op, Var
from matrixlog.program.scalars import Type

MAX_MODULUS = 2**32
"""A product of two residues must fit 64 bits."""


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
        step, term, is_first = step_and_term(args)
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
        self.cell, self._is_wide = Type.of(np.uint64 if is_wide else np.int64), is_wide
        self._divisor: Expr | None = None
        self.is_unsure = True  # It holds only if the loop, too, ends each iteration with `%`.

    def combined(self, op: Op, args: list[Operand]) -> Step:
        if op.meaning not in ("modulo", "bit_and"):
            return super().combined(op, args)
        step, divisor, is_first = step_and_term(args)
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
