"""All that can tie a loop's iterations together, and what must be assumed to rule it out."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from matrixlog.program import nodes
from matrixlog.program.build import ONE, ZERO, apply
from matrixlog.program.folds import Fold, fold_of, update_of
from matrixlog.program.liveness import Names, live_after, read_before_set
from matrixlog.program.nodes import Array, Expr, For, Loop, Program, Var
from matrixlog.program.proofs.aliases import AliasAnalysis, Aliases
from matrixlog.program.proofs.conflicts import Question, TwoIterations, by_array, questions
from matrixlog.program.proofs.counterexample import story
from matrixlog.program.proofs.events import Access, Run
from matrixlog.program.proofs.execution import Execution
from matrixlog.program.proofs.scratch import is_written_first
from matrixlog.program.proofs.solver import Term
from matrixlog.program.walk import (
    arrays_made,
    assigned,
    expressions,
    jumps,
    operands,
    reads_memory,
    statements,
    variables,
)

SEQUENTIAL = "sequential"


@dataclass(frozen=True)
class Hazard:
    """One way in which iterations may depend on each other."""

    verdict: str
    """The mildest verdict that allows it."""
    reason: str
    at: nodes.Place
    array: Array | None = None
    question: Question | None = None
    variable: str = ""


@dataclass
class Judgement:
    """A loop without hazards is parallel, given what is assumed."""

    run: Run
    pair: TwoIterations
    hazards: list[Hazard] = field(default_factory=list)
    apart: set[tuple[Array, Array]] = field(default_factory=set)
    """Arguments that are assumed not to overlap."""
    conditions: list[Expr] = field(default_factory=list)
    """What is assumed of the scalar arguments."""
    scratch: set[Array] = field(default_factory=set)
    """Arrays of which each iteration could have its own."""
    folds: dict[str, Fold] = field(default_factory=dict)
    counters: set[str] = field(default_factory=set)


class Judge:
    def __init__(self, program: Program, execution: Execution | None = None) -> None:
        self.program, self.execution = program, execution or Execution(program)
        self.symbols, self.aliases = self.execution.symbols, AliasAnalysis(program)
        self.live: dict[nodes.Stmt, Names] = live_after(program.body)
        for stmt in statements(program.body, helpers=True):
            for call in expressions(stmt):
                if isinstance(call, nodes.Call):
                    self.live |= live_after(call.function.body)

    def judge(self, run: Run) -> Judgement:
        result = Judgement(run, TwoIterations(self.symbols, run))
        result.hazards += _obstacles(run.loop)
        if not result.hazards:
            assert isinstance(run.loop, For)
            result.hazards += self._through_variables(result, run.loop)
            result.hazards += self._through_arrays(result)
        return result

    def dependences(self, run: Run) -> list[Hazard]:
        """What a `for` loop hands from one iteration to another, even if it may also end early."""
        assert isinstance(run.loop, For)
        result = Judgement(run, TwoIterations(self.symbols, run))
        return [*self._through_variables(result, run.loop), *self._through_arrays(result)]

    def _through_variables(self, result: Judgement, loop: For) -> Iterator[Hazard]:
        carried, changed = read_before_set(loop.body), assigned(loop.body)
        for name in sorted(changed & (carried | self.live[loop])):
            at = next(
                (
                    s.at
                    for s in statements(loop.body)
                    if name in assigned([s]) and not isinstance(s, nodes.If | For | nodes.While)
                ),
                loop.at,
            )
            if name not in carried:
                reason = f"the last value that line {at.line} gives {name} may be used afterwards"
                yield Hazard("reduction", reason, at, variable=name)
            elif name in result.run.counters or counter_step(loop, name) is not None:
                result.counters.add(name)
            elif fold := fold_of(loop, name):
                result.folds[name] = fold
                yield Hazard(
                    "reduction", f"line {at.line} may fold terms into {name}", at, variable=name
                )
            else:
                reason = f"{name}, set on line {at.line}, may be read by a later iteration"
                yield Hazard(SEQUENTIAL, reason, at, variable=name)

    def _through_arrays(self, result: Judgement) -> Iterator[Hazard]:
        run = result.run
        aliases, private = self.aliases.within(run.loop), arrays_made(run.loop.body)
        if isinstance(run.loop, For) and run.loop.role:
            private |= run.loop.role.apart
        groups = {a: found for a, found in by_array(run.accesses()).items() if a not in private}
        for first, earlier in groups.items():
            for second, later in groups.items():
                if not any(each.is_write for each in (*earlier, *later)):
                    continue
                if first is not second:
                    yield from self._overlaps(result, aliases, first, second)
                if aliases.may_be_one(first, second):
                    found = list(self._conflicts(result, earlier, later))
                    if found and first is second and self.is_scratch(run, first):
                        result.scratch.add(first)
                    else:
                        yield from found

    def _overlaps(
        self, result: Judgement, aliases: Aliases, first: Array, second: Array
    ) -> Iterator[Hazard]:
        order = list(self.program.arrays)
        for one in aliases.behind(first):
            for other in aliases.behind(second):
                if order.index(one) >= order.index(other) or one.is_list != other.is_list:
                    continue
                if frozenset((one.source, other.source)) in self.program.overlapping:
                    reason = f"{one.label} and {other.label} share memory in this call"
                    yield Hazard(SEQUENTIAL, reason, result.run.loop.at, first)
                result.apart.add((one, other))

    def _conflicts(
        self, result: Judgement, earlier: list[Access], later: list[Access]
    ) -> Iterator[Hazard]:
        symbols = self.symbols
        for question in questions(earlier, later):
            meet = result.pair.meet(question)
            answer = symbols.solve(meet)
            if (isinstance(answer, str) and answer == "impossible") or self._assume_away(
                result, meet
            ):
                continue
            both = (*question.earlier, *question.later)
            write = next(each for each in both if each.is_write)
            name = write.array.label
            by_data = next((a for a in both if self._varies_with_data(result.run, a)), None)
            if by_data:
                reason = f"the index of {name} on line {by_data.at.line} comes from the data"
            elif isinstance(answer, str):
                reason = (
                    f"the indices of {name} on line {write.at.line} are too hard for the prover"
                )
            else:
                reason = story(result.pair, question, answer, with_numbers=False)
            verdict = {"flow": SEQUENTIAL, "anti": "double-buffer"}.get(question.kind, "reduction")
            if verdict == "reduction" and by_data:
                verdict = "scatter"
            yield Hazard(verdict, reason, write.at, write.array, question)

    def _varies_with_data(self, run: Run, access: Access) -> bool:
        own = [self.symbols.all[k] for k in self.symbols.behind(access.cell) if k in run.own]
        return "data" in self.symbols.roles(*own)

    @cached_property
    def _signs(self) -> list[tuple[Expr, Term]]:
        """What may be assumed of each integer argument: that it has the sign of the example's."""
        found = []
        for each in self.program.scalars:
            if each.variable.type.family == "int":
                term, named = (
                    self.execution.inputs[each.variable],
                    Var(each.source, each.variable.type),
                )
                rows = [(apply("ge", named, ZERO), term >= 0, each.example >= 0)]
                rows += [(apply("ge", named, ONE), term >= 1, each.example >= 1)]
                rows += [(apply("lt", named, ZERO), term < 0, each.example < 0)]
                found += [(condition, test) for condition, test, holds in rows if holds]
        return found

    def _assume_away(self, result: Judgement, meet: Term) -> bool:
        """Rules the meeting out with as few assumptions about signs as will do it, if any will."""
        behind = self.symbols.behind([meet])
        needed = [each for each in self._signs if self.symbols.within(each[1]) <= behind]
        if not needed or not self.symbols.is_impossible(meet, *(test for _, test in needed)):
            return False
        for spare in reversed(needed):
            fewer = [each for each in needed if each is not spare]
            if fewer and self.symbols.is_impossible(meet, *(test for _, test in fewer)):
                needed = fewer
        result.conditions += [each for each, _ in needed if each not in result.conditions]
        return True

    def is_scratch(self, run: Run, array: Array) -> bool:
        return not self.is_used_outside(run.loop, array) and is_written_first(
            self.symbols, run, array
        )

    def is_used_outside(self, loop: Loop, array: Array) -> bool:
        """Whether anything but the loop itself may see what the array holds."""
        inside = set(statements(loop.body, helpers=True))
        for stmt in statements(self.program.body, helpers=True):
            if isinstance(stmt, nodes.Bind) and array in stmt.targets:
                return True
            loads = (each.array for each in expressions(stmt) if isinstance(each, nodes.Load))
            if stmt not in inside and any(each is array for each in (*operands(stmt), *loads)):
                return True
        return array.is_given


def _obstacles(loop: Loop) -> Iterator[Hazard]:
    """What keeps a loop in order whatever cells it touches."""
    for stmt in statements(loop.body, helpers=True):
        line, reason = stmt.at.line, ""
        if isinstance(stmt, nodes.Opaque):
            yield Hazard(SEQUENTIAL, f"line {stmt.cause.line} {stmt.reason}", stmt.cause)
        elif isinstance(stmt, nodes.Append) and stmt.array not in arrays_made(loop.body):
            reason = f"line {line} appends to a list, whose order depends on earlier iterations"
        elif isinstance(stmt, nodes.HostCall) and stmt.target is None:
            reason = f"line {line} prints"
        elif isinstance(stmt, nodes.Bind):
            reason = f"line {line} makes {stmt.targets[0].name} refer to another array"
        if reason:
            yield Hazard(SEQUENTIAL, reason, stmt.at)
    for jump in jumps(loop.body):
        if isinstance(jump, nodes.Return) or jump.kind == "break":
            yield Hazard(SEQUENTIAL, f"line {jump.at.line} may end the loop early", jump.at)
    if isinstance(loop, nodes.While):
        yield Hazard(
            SEQUENTIAL, "each iteration of a `while` loop decides whether there is another", loop.at
        )


def counter_step(loop: For, name: str) -> Expr | None:
    """What each iteration adds to a variable, if one statement always adds the same."""
    sites = [
        s for s in statements(loop.body) if isinstance(s, nodes.Assign) and s.target.name == name
    ]
    if (
        len(sites) != 1
        or sites[0] not in loop.body
        or any(jumps(loop.body[: loop.body.index(sites[0])]))
    ):
        return None
    update = update_of(sites[0].target, sites[0].value)
    if update is None or update.operator != "add" or reads_memory(update.term):
        return None
    return None if variables(update.term) & assigned([loop]) else update.term
