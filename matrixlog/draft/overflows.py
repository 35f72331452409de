"""Finds where a 32-bit draft must watch for values that only the function's doubles could hold.

Testing every operation would cost as much as the operation. But an overflow leaves an infinity or a
NaN, so kernels test only what they store in results, and what they divide by or compare where an
infinity would vanish. Such a value is right if the function has it too, which takes a cause:

- An infinity or a NaN that the source spells out. What it can reach is watched before they meet.
- A pole: NumPy's division by zero, root of a negative number, and the like. Kernels report those.
- An infinity or a NaN among the arguments. The host looks for one, once a kernel has reported.

Without a cause the draft raises. `exp` and powers, where most overflows begin, also tell their own,
and a result that one of those spoils is a fault whatever else has happened.
"""

import cmath
import itertools
from collections.abc import Iterator
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from matrixlog.draft.flows import Flows, Source
from matrixlog.draft.precision import is_double, keeps_doubles
from matrixlog.draft.runtime.storage import LARGEST_FLOAT
from matrixlog.program import nodes
from matrixlog.program.build import value_of
from matrixlog.program.nodes import Array, Const, Expr, Load, Op, Program, Var
from matrixlog.program.walk import blocks, expressions, operands, statements

STEEP = ("exp", "exp2", "expm1", "sinh", "cosh", "power")
"""The operations that leave the range of 32 bits from operands of an everyday size."""
_GROWING = (*STEEP, "add", "subtract", "multiply", "divide", "square", "hypot", "floor_divide")
_KEEP_SMALL = ("add", "multiply", "divide", "sqrt", "abs", "negative", "cast", "to_float", "if")
"""With these, a value that has underflowed can still be all that a result is made of."""
_KNOWN: "WeakKeyDictionary[Program, Overflows]" = WeakKeyDictionary()


def overflows_of(program: Program) -> "Overflows":
    """Worked out once for all the kernels of a program."""
    if program not in _KNOWN:
        _KNOWN[program] = Overflows(program)
    return _KNOWN[program]


class Overflows:
    """`scope` is the helper that an expression is in, or None."""

    def __init__(self, program: Program) -> None:
        self.flows, self._body, self._given = Flows(program), program.body, set(program.arrays)

    @cached_property
    def _results(self) -> set[Array]:
        """The arrays whose cells the caller or the host gets to see, under any name."""
        found = set(self._given)
        for stmt in _on_host(self._body):
            if not isinstance(stmt, nodes.Bind | nodes.Allocate):
                found |= {each for each in operands(stmt) if isinstance(each, Array)}
            found |= {each.array for each in expressions(stmt) if isinstance(each, Load)}
        names = self.flows.behind(((array, None) for array in found), lambda _: False)
        return {each for each, _ in names if isinstance(each, Array)}

    def is_result(self, array: Array) -> bool:
        return array in self._results

    def may_overflow(self, expr: Expr, scope: object) -> bool:
        """Whether the value can be an infinity or a NaN in 32 bits, and not in the function."""
        behind = [] if keeps_doubles() else list(self.flows.behind([(expr, scope)]))
        # A scalar argument that meets only float32 is narrowed by the function too.
        computed = [expr, *(each for each, _ in behind if isinstance(each, Op))]
        if not any(is_double(each.type) for each in computed):
            behind = [source for source in behind if not isinstance(source[0], Var)]
        return any(self._may_be_large(*each) for each in behind)

    def _may_be_large(self, value: Expr | Array, scope: object) -> bool:
        """Whether a double that is too large for 32 bits can begin here."""
        if not is_double(value.type):
            return False
        if isinstance(value, Const):
            return bool(LARGEST_FLOAT < abs(value.value) < np.inf)
        if isinstance(value, Var):
            return self.flows.is_input(value, scope)
        return isinstance(value, Op) and value.meaning in _GROWING

    def may_be_steep(self, expr: Expr, scope: object) -> bool:
        return any(is_steep(each) for each, _ in self.flows.behind([(expr, scope)]))

    def grows_fast(self, expr: Expr, scope: object) -> bool:
        """Whether it can overflow from values that are far inside the range, as a square can."""
        return any(
            each.meaning in (*STEEP, "square")
            or (each.meaning == "multiply" and all(value_of(x) is None for x in each.args))
            for each, _ in self.flows.behind([(expr, scope)])
            if isinstance(each, Op)
        )

    def may_be_spelled_infinite(self, expr: Expr, scope: object) -> bool:
        """Whether an infinity or a NaN that the source spells out can reach the value."""
        return any(
            isinstance(each, Const) and not cmath.isfinite(each.value)
            for each, _ in self.flows.behind([(expr, scope)])
        )

    def may_be_huge(self, expr: Expr, scope: object) -> bool:
        """The same, or a number such as 1e300, which is an infinity in 32 bits."""
        behind = self.flows.behind([(expr, scope)])
        return self._has_huge and any(_is_huge(each) for each, _ in behind)

    @cached_property
    def _has_huge(self) -> bool:
        """Few programs have one, and the rest are spared a search for each operation."""
        every = statements(self._body, helpers=True)
        return any(_is_huge(each) for stmt in every for each in expressions(stmt))

    def begins_apart(self, expr: Expr, scope: object) -> bool:
        """Whether it soon overflows, and is not itself mixed with a spelled infinity."""
        return (
            self.may_overflow(expr, scope)
            and self.grows_fast(expr, scope)
            and not self.may_be_huge(expr, scope)
        )

    def side_to_watch(self, comparison: Op, scope: object) -> Expr | None:
        """One side of a comparison that an overflow could turn, by making both sides infinite."""
        for side, other in itertools.permutations(comparison.args):
            if self.begins_apart(side, scope) and (
                self.grows_fast(other, scope) or self.may_be_huge(other, scope)
            ):
                return side
        return None

    @cached_property
    def _watched(self) -> set[int]:
        """The operations that a watched value can come from."""
        ends: list[Source] = [(array, None) for array in self._results]
        for stmt in _on_host(self._body):
            ends += [(each, None) for each in expressions(stmt) if isinstance(each, Var)]
        for each, scope in self.flows.comparisons:
            ends += [(side, scope)] if (side := self.side_to_watch(each, scope)) else []
        behind = [] if keeps_doubles() else list(self.flows.behind(ends))
        is_watching = any(self._may_be_large(*each) for each in behind)
        return {id(each) for each, _ in behind if is_watching}

    def reaches_a_result(self, op: Op) -> bool:
        """Whether an overflow or a pole of this operation must be reported."""
        return id(op) in self._watched

    def may_underflow(self, expr: Expr, scope: object) -> bool:
        """Whether a zero is likely to be a tiny double: an `exp`, or a long product."""
        behind = self.flows.behind([(expr, scope)], lambda op: op.meaning in _KEEP_SMALL)
        return any(
            is_double(each.type)
            and isinstance(each, Op)
            and (each.meaning in ("exp", "exp2") or self._is_running_product(each, at))
            for each, at in behind
        )

    def _is_running_product(self, op: Op, scope: object) -> bool:
        factors = (each for each in op.args if isinstance(each, Var))
        return op.meaning == "multiply" and any(
            self.flows.is_updated_by(each, scope, op) for each in factors
        )


def is_steep(value: Expr | Array) -> bool:
    """Whether it is an operation on doubles that tells its own overflow."""
    if not (isinstance(value, Op) and value.meaning in STEEP and value.type.family == "float"):
        return False
    return is_double(value.type) and (value.meaning != "power" or value_of(value.args[1]) is None)


def _is_huge(value: Expr | Array) -> bool:
    return isinstance(value, Const) and not abs(complex(value.value)) <= LARGEST_FLOAT


def _on_host(block: nodes.Block) -> Iterator[nodes.Stmt]:
    for stmt in block:
        if not (isinstance(stmt, nodes.For) and stmt.is_spread):
            yield stmt
            for inner in blocks(stmt):
                yield from _on_host(inner)
