"""Symbols, the facts that define them, and questions to z3 whose answers repeat."""

from collections.abc import Iterable
from typing import Any, Literal

from matrixlog.program.proofs.library import z3

Term = Any
"""A z3 expression, or None for a float."""

Role = Literal["input", "index", "defined", "data", "guess"]
"""What a symbol stands for. A `defined` one is fixed by its facts. `data` is a cell of an array,
or a decision made on floats. A `guess` is any other value that the prover does not follow."""

_EFFORT = 400_000
"""z3's `rlimit` for one question: about a quarter of a second. It counts steps, not time, so an
answer does not depend on the machine. Questions about real loops take a few thousand."""
_TOTAL_EFFORT = 100 * _EFFORT
"""For one program. After this, every question is left open."""


class Symbols:
    def __init__(self) -> None:
        # z3's answers depend on what else its context holds, and a context is for one thread.
        self.context = z3.Context()
        self.true, self.false = z3.BoolVal(True, self.context), z3.BoolVal(False, self.context)
        self.all: list[Term] = []
        self._numbers: dict[int, int] = {}
        self._roles: list[Role] = []
        self._facts: list[list[Term]] = []
        self._within: dict[int, frozenset[int]] = {}
        self._kept: list[Term] = []
        self._integers: dict[int, Term] = {}
        self._spent = 0

    def new(self, role: Role, *, is_bool: bool = False) -> Term:
        name = f"{role}{len(self.all)}"
        symbol = (z3.Bool if is_bool else z3.Int)(name, self.context)
        self._numbers[symbol.get_id()] = len(self.all)
        self._within[symbol.ast.value] = frozenset((len(self.all),))
        self.all.append(symbol)
        self._roles.append(role)
        self._facts.append([])
        return symbol

    def integer(self, value: int) -> Term:
        if value not in self._integers:
            self._integers[value] = z3.IntVal(value, self.context)
        return self._integers[value]

    def define(self, symbol: Term, *facts: Term, role: Role | None = None) -> None:
        """Say what is always true of a symbol. Some value must satisfy it, whatever the others'."""
        number = self._numbers[symbol.get_id()]
        self._facts[number] += facts
        self._roles[number] = role or self._roles[number]

    def within(self, term: Term) -> frozenset[int]:
        """The numbers of the symbols that appear in a term."""
        if term.ast.value not in self._within:
            self._kept.append(term)  # Or z3 would reuse its address, and those of its parts.
        return self._within_ast(term.ast)

    def _within_ast(self, ast: Any) -> frozenset[int]:
        # z3's Python objects for the parts would take four times as long as its C interface.
        if ast.value not in self._within:
            context = self.context.ref()
            count = z3.Z3_get_app_num_args(context, ast)
            inner = (self._within_ast(z3.Z3_get_app_arg(context, ast, k)) for k in range(count))
            self._within[ast.value] = frozenset[int]().union(*inner)
        return self._within[ast.value]

    def behind(self, terms: Iterable[Term]) -> set[int]:
        """The symbols in these terms, and in the facts about those, and so on."""
        found: set[int] = set()
        waiting = [number for term in terms for number in self.within(term)]
        while waiting:
            if (number := waiting.pop()) not in found:
                found.add(number)
                waiting += [other for fact in self._facts[number] for other in self.within(fact)]
        return found

    def roles(self, *terms: Term) -> set[Role]:
        return {self._roles[number] for number in self.behind(terms)}

    def twins(self, numbers: range) -> list[tuple[Term, Term]]:
        """A second copy of these symbols and their facts, as pairs to substitute."""
        pairs = [
            (self.all[k], self.new(self._roles[k], is_bool=z3.is_bool(self.all[k])))
            for k in numbers
        ]
        for number, (_, twin) in zip(numbers, pairs, strict=True):
            self.define(twin, *(replaced(fact, pairs) for fact in self._facts[number]))
        return pairs

    def both(self, *tests: Term) -> Term:
        kept = [test for test in tests if test is not self.true]
        if any(test is self.false for test in kept):
            return self.false
        return z3.And(kept) if len(kept) > 1 else kept[0] if kept else self.true

    def either(self, *tests: Term) -> Term:
        kept = [test for test in tests if test is not self.false]
        return z3.Or(kept) if len(kept) > 1 else kept[0] if kept else self.false

    def solve(self, *tests: Term) -> z3.ModelRef | Literal["impossible", "open"]:
        """Values at which all the tests hold."""
        if any(test is self.false for test in tests):
            return "impossible"
        if self._spent > _TOTAL_EFFORT:
            return "open"
        solver = z3.SimpleSolver(ctx=self.context)
        solver.set(rlimit=_EFFORT)
        facts = [fact for number in sorted(self.behind(tests)) for fact in self._facts[number]]
        for test in (*tests, *facts):
            z3.Z3_solver_assert(self.context.ref(), solver.solver, test.as_ast())
        answer = solver.check()
        self._spent += _EFFORT if answer == z3.unknown else _EFFORT // 200
        return (
            solver.model() if answer == z3.sat else "impossible" if answer == z3.unsat else "open"
        )

    def is_impossible(self, *tests: Term) -> bool:
        found = self.solve(*tests)
        return isinstance(found, str) and found == "impossible"

    def implies(self, premise: Term, conclusion: Term) -> bool:
        return self.is_impossible(premise, z3.Not(conclusion))


def replaced(term: Term, pairs: list[tuple[Term, Term]]) -> Term:
    return z3.substitute(term, *pairs) if pairs else term


def number_in(model: z3.ModelRef, term: Term) -> int:
    value = model.eval(term, model_completion=True)
    return int(z3.is_true(value)) if z3.is_bool(value) else int(value.as_long())
