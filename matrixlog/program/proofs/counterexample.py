"""The smallest sizes and scalars at which two iterations really do meet."""

from dataclasses import dataclass

from matrixlog.program.nodes import Dim, Expr, For
from matrixlog.program.proofs.arithmetic import as_int
from matrixlog.program.proofs.conflicts import Question, TwoIterations
from matrixlog.program.proofs.events import Access
from matrixlog.program.proofs.execution import Execution
from matrixlog.program.proofs.library import z3
from matrixlog.program.proofs.solver import Symbols, Term, number_in, replaced
from matrixlog.program.text import text

_MAX_REPAIRS = 8
"""Rounds of growing arrays until no access of the run is out of bounds."""


@dataclass(frozen=True)
class Counterexample:
    sizes: dict[str, int]
    story: str


def smallest(
    execution: Execution, pair: TwoIterations, question: Question
) -> Counterexample | None:
    """A counterexample that holds whatever the arrays contain, if there is one.

    Only accesses whose conditions and indices follow from sizes and scalars alone are used. The run
    must also get that far, so sizes at which an earlier access raises IndexError are passed over.
    """
    symbols = execution.symbols
    earlier, later = (
        tuple(each for each in side if _is_certain(symbols, each.when, *each.cell))
        for side in (question.earlier, question.later)
    )
    question = Question(question.kind, earlier, later)
    if not (earlier and later):
        return None
    tests = [pair.meet(question)]
    # Arrays without cells make a poor example, so they are a last resort.
    behind = symbols.behind(tests)
    filled = [
        t >= 1
        for e, t in execution.inputs.items()
        if isinstance(e, Dim) and symbols.within(t) <= behind
    ]
    if not isinstance(symbols.solve(*tests, *filled), str):
        tests += filled
    for _ in range(_MAX_REPAIRS):
        behind = symbols.behind(tests)
        inputs = {e: term for e, term in execution.inputs.items() if symbols.within(term) <= behind}
        sizes = [z3.Abs(as_int(term)) for term in inputs.values()]
        goals = [z3.Sum(sizes)] if sizes else []
        goals += [pair.later(pair.run.iteration), pair.run.iteration]
        if (model := _minimized(symbols, tests, goals)) is None:
            return None
        chosen = [as_int(term) == number_in(model, term) for term in inputs.values()]
        if (repair := _repair(execution, chosen)) is None:
            found = {_name(execution, e): number_in(model, term) for e, term in inputs.items()}
            return Counterexample(found, story(pair, question, model, with_numbers=True))
        tests.append(repair)
    return None


def _is_certain(symbols: Symbols, *terms: Term) -> bool:
    return symbols.roles(*terms).isdisjoint(("data", "guess"))


def _name(execution: Execution, expr: Expr) -> str:
    sources = {each.variable: each.source for each in execution.program.scalars}
    return text(expr) if isinstance(expr, Dim) else sources[expr]  # type: ignore[index]


def _minimized(symbols: Symbols, tests: list[Term], goals: list[Term]) -> z3.ModelRef | None:
    """A solution with each goal in turn as small as can be found. None of them is negative."""
    model, tests = symbols.solve(*tests), list(tests)
    if isinstance(model, str):
        return None
    for goal in goals:
        low, high = 0, number_in(model, goal)
        while low < high:
            # Small answers are the likely ones, so the search doubles before it halves.
            middle = min((low + high) // 2, 2 * low + 4)
            better = symbols.solve(*tests, goal <= middle)
            if isinstance(better, str):
                low = middle + 1
            else:
                model, high = better, number_in(better, goal)
        tests.append(goal <= high)
    return model


def _repair(execution: Execution, chosen: list[Term]) -> Term:
    """A test that rules out one way in which a call with these inputs raises, if it can."""
    symbols = execution.symbols
    fixed = symbols.behind(chosen)
    for access in execution.accesses():
        if access.node is None or not _is_certain(symbols, access.when, *access.cell):
            continue
        for at, length in zip(access.cell, access.lengths, strict=True):
            fails = z3.And(access.when, z3.Or(at < 0, at >= length))
            used = symbols.behind([fails])
            inputs = {k for term in execution.inputs.values() for k in symbols.within(term)}
            if not used & inputs <= fixed or "defined" in symbols.roles(fails):
                continue  # An input that the counterexample leaves open can be chosen to suit.
            worst = _worst(symbols, [fails, *chosen], z3.Abs(at))
            if worst is not None:
                values = [(symbols.all[k], worst.eval(symbols.all[k], True)) for k in used - inputs]
                return z3.Not(replaced(fails, values))
    return None


def _worst(symbols: Symbols, tests: list[Term], size: Term) -> z3.ModelRef | None:
    """A solution at which `size` is within a factor of two of its largest, or nearer."""
    model = symbols.solve(*tests)
    if isinstance(model, str):
        return None
    stride = 1
    for _ in range(64):  # Enough to find any size that fits in memory exactly.
        better = symbols.solve(*tests, size >= number_in(model, size) + stride)
        if not isinstance(better, str):
            model, stride = better, stride * 2
        elif (stride := stride // 2) == 0:
            break
    return model


def story(
    pair: TwoIterations, question: Question, model: z3.ModelRef, *, with_numbers: bool
) -> str:
    """What the two iterations of a solution do, in words."""

    def taken(side: tuple[Access, ...], is_later: bool) -> Access:
        return next(
            (a for a in side if number_in(model, pair.touches(a, is_later=is_later))), side[0]
        )

    first, second = taken(question.earlier, False), taken(question.later, True)
    verbs = ["updates" if a.fold else "writes" if a.is_write else "reads" for a in (first, second)]
    name, loop = first.array.label, pair.run.loop
    if not with_numbers:
        return (
            f"a cell of {name} that one iteration {verbs[0]} on line {first.at.line} may be one "
            f"that a later iteration {verbs[1]} on line {second.at.line}"
        )
    cell = ", ".join(str(number_in(model, each)) for each in pair.cell(len(first.cell)))
    index = loop.index.name if isinstance(loop, For) else "iteration"
    one, other = (number_in(model, each) for each in (pair.run.index, pair.later(pair.run.index)))
    return (
        f"{index}={one} {verbs[0]} {name}[{cell}] on line {first.at.line}, "
        f"and {index}={other} {verbs[1]} it on line {second.at.line}"
    )
