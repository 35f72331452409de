"""What is shown about a program's integers: which fit 32 bits, and which indices need no check."""

from collections import defaultdict
from functools import cached_property

from matrixlog.draft.intervals import Interval, Intervals, is_inside
from matrixlog.draft.runtime.storage import MAX_LENGTH
from matrixlog.program.nodes import (
    Allocate,
    Assign,
    Call,
    Expr,
    For,
    Load,
    Loop,
    Program,
    Require,
    Stmt,
    Store,
    While,
)
from matrixlog.program.proofs.arithmetic import as_bool, as_int
from matrixlog.program.proofs.events import Access, Run, State
from matrixlog.program.proofs.execution import Execution
from matrixlog.program.proofs.judge import Judge, Judgement
from matrixlog.program.proofs.library import z3
from matrixlog.program.proofs.solver import Term, replaced
from matrixlog.program.walk import expressions, statements, variables

_CLEARLY_SMALL = 2**24
"""An example above this suggests that other calls will not stay under `MAX_LENGTH`."""


def narrow_inputs(program: Program) -> dict[str, int]:
    """The integer arguments that are kept in 32 bits, each with the limit that guards it.

    These are the small ones, unless they are data of a function that works in 64 bits anyway, such
    as the salt of a hash.
    """
    every = list(statements(program.body, helpers=True))
    sizes: set[str] = set()
    flows: list[tuple[str, set[str]]] = []
    uses_64_bits = False
    for stmt in every:
        cells = [each for each in (stmt, *expressions(stmt)) if isinstance(each, Load | Store)]
        uses_64_bits |= any(
            each.array.type.limits and each.array.type.dtype.itemsize == 8 for each in cells
        )
        sizes |= variables(*(at for each in cells for at in each.index))
        if isinstance(stmt, For | While | Allocate):
            sizes |= variables(*expressions(stmt))
        if isinstance(stmt, Assign):
            flows.append((stmt.target.name, variables(stmt.value)))
        for call in expressions(stmt):
            if isinstance(call, Call):
                flows += [
                    (p.name, variables(a))
                    for p, a in zip(call.function.parameters, call.args, strict=True)
                ]
    while more := {name for target, names in flows if target in sizes for name in names} - sizes:
        sizes |= more
    return {
        each.variable.name: MAX_LENGTH
        for each in program.scalars
        if each.variable.type.kinds == {int}
        and abs(each.example) < _CLEARLY_SMALL
        and (each.variable.name in sizes or not uses_64_bits)
    }


class Ranges:
    """Answers are about the very nodes of `program`, each where it stands."""

    def __init__(
        self, program: Program, limits: dict[str, int], skipped: frozenset[Stmt] = frozenset()
    ) -> None:
        """Nothing may be asked about the `skipped` loops, nor about the loops around them."""
        self.program, self.limits, self.skipped = program, limits, skipped
        self.execution = Execution(program, MAX_LENGTH, limits, skipped)
        self.symbols, self.judge = self.execution.symbols, Judge(program, self.execution)
        self.runs: dict[object, Run] = {run.loop: run for run in self.execution.runs}
        self._accesses: dict[int, list[Access]] = defaultdict(list)
        for access in self.execution.accesses():
            self._accesses[id(access.node)].append(access)
        self._answers: dict[tuple[int, int], tuple[Term, Term, bool]] = {}
        self._judgements: dict[Loop, Judgement] = {}

    @cached_property
    def intervals(self) -> Intervals:
        return Intervals(self.program, self.limits)

    @cached_property
    def python_intervals(self) -> Intervals:
        return Intervals(self.program, self.limits, python_only=True)

    def judgement(self, loop: Loop) -> Judgement:
        if loop not in self._judgements:
            self._judgements[loop] = self.judge.judge(self.runs[loop])
        return self._judgements[loop]

    def _follows(self, when: Term, test: Term) -> bool:
        key = when.get_id(), test.get_id()
        if key not in self._answers:
            self._answers[key] = when, test, self.symbols.implies(when, test)
        return self._answers[key][2]

    def holds_before(self, loop: Loop, test: Expr) -> bool:
        """Whether a test, which need not be in the program, holds as the loop starts."""
        return self._holds(self.runs[loop].entry, test)

    def holds_inside(self, loop: Loop, test: Expr) -> bool:
        """The same, as each iteration starts."""
        head = self.runs[loop].head
        return head is not None and self._holds(head, test)

    def holds_in_example(self, loop: Loop, test: Expr) -> bool:
        """Whether the example's sizes and scalars make the test hold as the loop starts."""
        term = as_bool(self.execution.probe(test, self.runs[loop].entry))
        return bool(z3.is_true(z3.simplify(replaced(term, self.execution.example()))))

    def _holds(self, state: State, test: Expr) -> bool:
        return self._follows(state.when, as_bool(self.execution.probe(test, state)))

    def constant_before(self, loop: Loop, name: str) -> bool | int | None:
        """The value of an integer or a flag as the loop starts, if it is always the same."""
        if (term := self.runs[loop].entry.values.get(name)) is None:
            return None
        simple = z3.simplify(term)
        is_flag = z3.is_true(simple) or z3.is_false(simple)
        return bool(z3.is_true(simple)) if is_flag else self.constant(simple)

    def steady_value(self, loop: Loop, name: str) -> bool | int | None:
        """The constant with which the variable starts every iteration, if that is shown."""
        run = self.runs[loop]
        assert run.head and run.end
        first, head, last = (each.values.get(name) for each in (run.entry, run.head, run.end))
        if first is None or any(x is None or x.sort() != first.sort() for x in (head, last)):
            return None
        is_kept = self._follows(z3.And(run.end.when, head == first), last == first)
        return self.constant_before(loop, name) if is_kept else None

    def outcome(self, test: Expr) -> bool | None:
        """What a test of the program gives every time, if that is shown."""
        found = self.execution.values.get(id(test), [])
        for outcome in (True, False) if found else ():
            if all(self._follows(when, as_bool(value) == outcome) for when, _, value in found):
                return outcome
        return None

    def is_within(
        self, expr: Expr, bounds: Interval, scope: object, *, exact: bool = False
    ) -> bool:
        """Whether the value is always within bounds; with `exact`, before NumPy's overflow."""
        if is_inside(
            self.intervals.exact(expr, scope) if exact else self.intervals(expr, scope), bounds
        ):
            return True
        found = self.execution.values.get(id(expr), [])

        def test(term: Term) -> Term:
            low, high = bounds
            sides = [term >= int(low)] if abs(low) < 2**99 else []
            return z3.And(sides + ([term <= int(high)] if abs(high) < 2**99 else []))

        return bool(found) and all(
            self._follows(when, test(as_int(before if exact else after)))
            for when, before, after in found
        )

    def is_nonzero(self, expr: Expr, scope: object) -> bool:
        low, high = self.intervals(expr, scope)
        found = self.execution.values.get(id(expr), [])
        shown = bool(found) and all(
            self._follows(when, as_int(value) != 0) for when, _, value in found
        )
        return low > 0 or high < 0 or shown

    def accesses_of(self, node: Load | Store) -> list[Access]:
        return self._accesses.get(id(node), [])

    def is_in_bounds(self, node: Load | Store, axis: int) -> bool:
        """Whether the index never raises. It may still be negative."""
        found = self._accesses.get(id(node), [])
        return bool(found) and all(
            self._follows(a.when, z3.And(a.cell[axis] >= 0, a.cell[axis] < a.lengths[axis]))
            for a in found
        )

    def is_valid_index(self, op: Expr, length: Expr) -> bool:
        """The same for the `index` operation, which gives the position wrapped."""
        found, lengths = (self.execution.values.get(id(each), []) for each in (op, length))
        sizes = {term.get_id(): term for _, _, term in lengths}
        return (
            bool(found)
            and len(sizes) == 1
            and all(
                self._follows(when, z3.And(at >= 0, at < size))
                for when, _, at in found
                for size in sizes.values()
            )
        )

    def trips_in_example(self, loop: For) -> int | None:
        """How often a loop runs in the example, if sizes and scalars alone decide that."""
        return self.constant(replaced(self.runs[loop].trips, self.execution.example()))

    def never_runs_more(self, loop: For, most: int) -> bool:
        run = self.runs[loop]
        return self._follows(run.when, run.trips <= most)

    def is_between(self, term: Term, when: Term, low: int, high: int) -> bool:
        return self._follows(when, z3.And(low <= as_int(term), as_int(term) <= high))

    @staticmethod
    def constant(term: Term) -> int | None:
        simple = z3.simplify(term)
        return int(simple.as_long()) if z3.is_int_value(simple) else None

    def always_holds(self, requirement: Require) -> bool:
        checks = [(when, test) for each, when, test in self.execution.checks if each is requirement]
        return bool(checks) and all(self._follows(when, test) for when, test in checks)
