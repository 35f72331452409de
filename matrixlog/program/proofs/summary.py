"""Turns the judgement of each loop into claims that can be shown and saved."""

import itertools
from collections import defaultdict
from typing import Any

from matrixlog.program.lower import Refusal, lower
from matrixlog.program.nodes import Array, For, Opaque, Program, Require, Return
from matrixlog.program.proofs.counterexample import Counterexample, smallest
from matrixlog.program.proofs.events import Run
from matrixlog.program.proofs.judge import SEQUENTIAL, Hazard, Judge, Judgement
from matrixlog.program.proofs.library import z3
from matrixlog.program.results import PROVABLE, Claim, LoopProof, Proofs
from matrixlog.program.subject import Subject
from matrixlog.program.text import text
from matrixlog.program.walk import arrays_read, arrays_written, operands, statements

_RANKS = (*PROVABLE, SEQUENTIAL)


def summarize(subject: Subject) -> Proofs:
    try:
        return _Summary(lower(subject), subject).proofs()
    except Refusal as refusal:
        return Proofs(reason=f"line {refusal.at.line} " * bool(refusal.at.line) + refusal.reason)
    except RecursionError:
        return Proofs(reason="the function is too large to follow")


class _Summary:
    def __init__(self, program: Program, subject: Subject) -> None:
        self.program, self.judge = program, Judge(program)
        assert subject.function is not None
        self._own_lines = {line for _, _, line in subject.function.__code__.co_lines()}
        self._needed: dict[Require, bool] = {}

    def proofs(self) -> Proofs:
        program = self.program
        gaps = [stmt for stmt in statements(program.body) if isinstance(stmt, Opaque)]
        reasons = [f"line {gap.cause.line} {gap.reason}" for gap in gaps]
        judged = {run: self.judge.judge(run) for run in self.judge.execution.runs}
        loops: dict[Any, list[LoopProof]] = defaultdict(list)
        whole: dict[Any, list[LoopProof]] = defaultdict(list)
        for run, judgement in judged.items():
            at = run.loop.at
            # Code that is not understood may call a helper with other arguments.
            if program.hides_calls and not (
                at.path == program.at.path and at.line in self._own_lines
            ):
                continue
            if isinstance(run.loop, For) and run.loop.is_implicit:
                whole[at.path, at.line].append(self._proof(judgement))
            else:
                loops[at.path, at.line, at.column].append(self._proof(judgement))
        for first, second in itertools.combinations(judged, 2):
            if (reason := self._overwrites(first, second)) and (
                key := (first.loop.at.path, first.loop.at.line)
            ) in whole:
                claims = dict.fromkeys(PROVABLE, Claim(True)) | {"parallel": Claim(reason=reason)}
                whole[key].append(LoopProof(claims))
        return Proofs(
            {at: LoopProof.of_all(found) for at, found in loops.items()},
            {at: LoopProof.of_all(found) for at, found in whole.items()},
            gaps=tuple(
                (g.at.path, g.at.line, g.last_line, why)
                for g, why in zip(gaps, reasons, strict=True)
            ),
            reason=reasons[0] if reasons else Proofs.reason,
        )

    def _overwrites(self, first: Run, second: Run) -> str:
        """Says so if a statement's loops are parallel only because its operand is copied first."""
        loops = [
            run.loop
            for run in (first, second)
            if isinstance(run.loop, For) and run.loop.is_implicit
        ]
        if (
            len(loops) < 2
            or first.loop.at != second.loop.at
            or second.loop in statements(first.loop.body)
        ):
            return ""
        if not any(each.origin == "temporary" for each in arrays_written(first.loop.body)):
            return ""
        aliases = self.judge.aliases.within(second.loop)
        for array in sorted(arrays_written(second.loop.body), key=lambda each: each.label):
            if any(aliases.may_be_one(array, each) for each in arrays_read(first.loop.body)):
                return (
                    f"line {first.loop.at.line} may read cells of {array.label} that it also writes"
                )
        return ""

    def _proof(self, judgement: Judgement) -> LoopProof:
        claims, tried = {}, dict[int, Counterexample | None]()
        for rank, verdict in enumerate(PROVABLE):
            worse = [each for each in judgement.hazards if _RANKS.index(each.verdict) > rank]
            if not worse:
                claims[verdict] = Claim(True, self._assumptions(judgement))
                continue
            claims[verdict] = Claim(reason=max(worse, key=lambda h: _RANKS.index(h.verdict)).reason)
            for hazard in worse:
                if id(hazard) not in tried:
                    tried[id(hazard)] = self._counterexample(judgement, hazard)
            # Where the example has the same meeting, a run that saw a milder verdict has judged
            # what the iterations do there differently, and no size is to blame.
            worse = [
                h
                for h in worse
                if tried[id(h)] and not (rank and self._meets_in_example(judgement, h))
            ]
            if found := [each for hazard in worse if (each := tried[id(hazard)])]:
                best = min(found, key=lambda each: sum(map(abs, each.sizes.values())))
                claims[verdict] = Claim(counterexample=best.sizes, reason=best.story)
        return LoopProof(claims)

    def _counterexample(self, judgement: Judgement, hazard: Hazard) -> Counterexample | None:
        """One only where the meeting certainly matters, as it does not in scratch space."""
        question, run, symbols = hazard.question, judgement.run, self.judge.symbols
        if question is None or hazard.array is None:
            return None
        if question.earlier[0].array is not question.later[0].array:
            return None
        if question.kind == "output" and not self._outlives_call(hazard.array):
            return None
        if question.kind in ("flow", "anti"):
            reads = question.later if question.kind == "flow" else question.earlier
            order, touches = run.accesses(), judgement.pair.touches
            rewritten = [
                z3.And(touches(write, is_later=False), touches(read, is_later=False))
                for read in reads
                for write in order[: order.index(read)]
                if write.is_write and write.array is read.array
            ]
            has_inner_loop = any(isinstance(each, Run) for each in run.events)
            if rewritten and (has_inner_loop or not symbols.is_impossible(z3.Or(rewritten))):
                return None
        return smallest(self.judge.execution, judgement.pair, question)

    def _meets_in_example(self, judgement: Judgement, hazard: Hazard) -> bool:
        assert hazard.question is not None
        given = [term == value for term, value in self.judge.execution.example()]
        return not self.judge.symbols.is_impossible(judgement.pair.meet(hazard.question), *given)

    def _outlives_call(self, array: Array) -> bool:
        returns = (stmt for stmt in statements(self.program.body) if isinstance(stmt, Return))
        return array.is_given or any(each is array for stmt in returns for each in operands(stmt))

    def _assumptions(self, judgement: Judgement) -> tuple[str, ...]:
        found = [text(each) for each in judgement.conditions]
        found += sorted(f"{a.label} and {b.label} do not overlap" for a, b in judgement.apart)
        found += [each.message for each in judgement.run.assumed if self._is_needed(each)]
        found += [
            f"no term of {name} is NaN"
            for name, fold in judgement.folds.items()
            if fold.needs_numbers
        ]
        lists = {each.array for each in judgement.run.accesses() if each.array.is_list}
        found += sorted(
            f"the rows of {a.label} are separate and equally long"
            for a in lists
            if a.is_given and a.ndim > 1
        )
        found += [f"{source} is {_shown(value)}" for source, value in self.program.fixed.items()]
        return tuple(dict.fromkeys(found))

    def _is_needed(self, assumption: Require) -> bool:
        """Whether it does not follow from what comes before it."""
        if assumption not in self._needed:
            self._needed[assumption] = not all(
                self.judge.symbols.implies(when, test)
                for check, when, test in self.judge.execution.checks
                if check is assumption
            )
        return self._needed[assumption]


def _shown(value: object) -> str:
    return str(
        getattr(value, "__name__", None) or (repr(value) if isinstance(value, str) else value)
    )
