"""The passes of one scan: whether a loop can have them, and their loops."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from matrixlog.draft.plan import rewrites
from matrixlog.draft.plan.editing import arrays_used, invariance, renamed
from matrixlog.draft.plan.nests import may_raise
from matrixlog.draft.plan.scans import places, tables
from matrixlog.draft.plan.scans.chunks import Chunks
from matrixlog.draft.plan.scans.families import Fold
from matrixlog.draft.plan.scans.rounding import can_be_regrouped, with_fixed_rounding
from matrixlog.draft.plan.scans.slices import Dependences
from matrixlog.draft.plan.scans.stages import ByFamily, ByTable, Scanned
from matrixlog.draft.plan.scans.steps import stepper_for
from matrixlog.draft.plan.state import Planning
from matrixlog.program.build import ZERO, apply
from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import (
    Array,
    Assign,
    Block,
    Expr,
    For,
    If,
    Require,
    Role,
    Stmt,
    Store,
    Var,
)
from matrixlog.program.proofs.scratch import never_reads_own_write
from matrixlog.program.walk import (
    arrays_made,
    arrays_read,
    arrays_written,
    assigned,
    expressions,
    statements,
    variables,
)
from matrixlog.render.phrases import listed


def typed(name: str, block: Block) -> Var:
    """The variable, with every class that it has anywhere in the block."""
    every = list(statements(block))
    found = [s.target for s in every if isinstance(s, Assign)]
    found += [part for s in every for part in expressions(s) if isinstance(part, Var)]
    first, *others = (each.type for each in found if each.name == name)
    for each in others:
        first |= each
    return Var(name, first)


def free_of_flow(state: Planning, loop: For) -> set[Array] | None:
    """The arrays that the loop writes, and of which it reads only what was there before it.

    None if an iteration may read a cell of any array that an earlier one wrote.
    """
    ranges = state.ranges
    judged, aliases = ranges.judgement(loop), ranges.judge.aliases.within(loop)
    written = arrays_written(loop.body) - arrays_made(loop.body)
    used = arrays_used(loop.body)
    if any(each.verdict == "sequential" and not each.variable for each in judged.hazards):
        return None
    if any(a is not b and aliases.may_be_one(a, b) for a in written for b in used):
        return None
    state.conditions += judged.conditions
    folded = {h.array for h in judged.hazards if h.question and h.question.kind == "fold"}
    return {
        each
        for each in written & arrays_read(loop.body) - folded
        if never_reads_own_write(ranges.symbols, judged.run, each)
    }


def with_copies(state: Planning, loop: For, arrays: set[Array]) -> Block:
    """Copies those of the arrays whose cells a later iteration overwrites."""
    hazards = state.ranges.judgement(loop).hazards
    found = [h.array for h in hazards if h.array in arrays and h.verdict == "double-buffer"]
    copied = [each for each in dict.fromkeys(found) if each]
    return rewrites.reading_from_a_copy(loop, state.fresh, copied) if copied else (loop,)


def with_counts_alike(loop: For, running: set[str]) -> For:
    """The loop with fixed rounding in what decides the counters that it stores at."""
    stores = [each for each in statements(loop.body) if isinstance(each, Store)]
    counters = running & variables(*(at for each in stores for at in each.index))
    body = with_fixed_rounding(loop.body, Dependences(loop.body).slice(counters))
    return loop if body is loop.body else replace(loop, body=body)


@dataclass(frozen=True)
class Start:
    """What a scan's kernels need from before its loop."""

    common: Block = ()
    """Sets variables that the loop reads. Every invocation runs it."""
    first: Block = ()
    """Gives running values their first values. The first invocation of a line runs it."""


class Passes:
    def __init__(self, state: Planning, root: For, chunks: Chunks, start: Start) -> None:
        """`root` is the loop as the prover knows it, and `chunks` has what the kernels run."""
        self.chunks, self._start, self._fresh = chunks, start, state.fresh
        self._ranges, self._root, self._body = state.ranges, root, chunks.loop.body
        self._outermost = (*chunks.lines, root)[0]
        self._live = self._ranges.judge.live[root]
        self._dependences = Dependences(self._body)
        self._stages: list[list[Scanned]] = []
        self._placings: dict[Array, places.Placing] = {}

    @property
    def scanned(self) -> list[Scanned]:
        return [each for stage in self._stages for each in stage]

    @property
    def names(self) -> list[str]:
        return [variable.name for each in self.scanned for variable in each.variables]

    @property
    def never_refuse(self) -> bool:
        """Whether they are plain folds, which need no guard."""
        return all(
            isinstance(each, ByFamily) and isinstance(each.family, Fold) and not each.is_unsure
            for each in self.scanned
        )

    def find(self, running: set[str], unchanged: set[Array]) -> bool:
        """Tells if each running value has a family. `unchanged` is from `free_of_flow`."""
        written = arrays_written(self._body) - arrays_made(self._body)
        if arrays_read(self._dependences.slice(running)) & written - unchanged:
            return False
        for groups in self._dependences.stages(running):
            found = [self._scanned(group) for group in groups]
            if None in found:
                return False
            together: list[Scanned] = [each for each in found if isinstance(each, ByFamily)]
            self._stages += [together] * bool(together)
            self._stages += [[each] for each in found if isinstance(each, ByTable)]
        owners = {variable: each for each in self.scanned for variable in each.variables}
        for array in written:
            if placing := places.placing_of(array, self._body, list(owners)):
                self._placings[array] = placing
                # Their rounding is fixed, but the driver is not ours.
                counting = self._dependences.slice([placing.counter.name])
                owners[placing.counter].is_unsure |= can_be_regrouped(counting)
        return True

    def _scanned(self, group: list[str]) -> Scanned | None:
        own, body = (
            [typed(name, self._body) for name in group],
            self._dependences.slice(group),
        )
        cycle = self._dependences.cycle(group[0])
        if stepper := stepper_for(own, cycle, body, self._fresh):
            modulus = stepper.family.modulus
            is_fixed = modulus is None or invariance(self._outermost)(modulus)
            return ByFamily(stepper, self.chunks, self._fresh) if is_fixed else None
        if len(group) > 1:
            return None
        states = tables.states_of(own[0], body, self._first(group[0]), self._ranges)
        return ByTable(own[0], states, self.chunks, self._fresh) if states else None

    def _first(self, name: str) -> int | None:
        """An integer's value before the loop, if it is a constant."""
        term = self._ranges.runs[self._root].entry.values.get(name)
        return None if term is None else self._ranges.constant(term)

    def value(self, name: str, position: Expr) -> Expr:
        found = (
            each.value(v, position)
            for each in self.scanned
            for v in each.variables
            if v.name == name
        )
        return next(found)

    def last_values(self, names: set[str] | frozenset[str]) -> Block:
        """Gives those of the running values what they are after the loop."""
        every = (stmt for each in self.scanned for stmt in each.loaded(self.chunks.count))
        return tuple(stmt for stmt in every if assigned([stmt]) & names)

    def summaries(self) -> Iterator[Stmt]:
        """All that finds the running values at the start of each chunk."""
        for stage in self._stages:
            yield from (guard for each in stage for guard in each.guards())
            yield from (each.allocation() for each in stage)
            yield self._summary(stage)
            yield from (each.scan() for each in stage)

    def _summary(self, stage: list[Scanned]) -> For:
        chunks, at = self.chunks, self.chunks.loop.at
        own = [variable.name for each in stage for variable in each.variables]
        body, needed = self._dependences.slice(own), self._dependences.behind(own) - set(own)
        loads = (stmt for each in self.scanned for stmt in each.loaded(chunks.number))
        earlier = tuple(stmt for stmt in loads if assigned([stmt]) & needed)
        work: Block
        if isinstance(table := stage[0], ByTable):
            work = (table.from_each_state(earlier, body),)
        else:
            families = [each for each in stage if isinstance(each, ByFamily)]
            for each in families:
                body = each.stepper.rewritten(body)
            begins = (stmt for each in families for stmt in each.stepper.beginning(at))
            ends = (stmt for each in families for stmt in each.ending())
            work = (*earlier, *begins, *chunks.running(body), *ends)
        # What the host reads after the loop is for the last pass to set.
        shared = sorted(assigned(work) & self._live - set(self.names))
        work = renamed(work, {name: self._fresh(f"{name}_here") for name in shared})
        first = (*self._first_of(own), *(stmt for each in stage for stmt in each.first_values()))
        opening = If(apply("eq", chunks.number, ZERO), first, (), at)
        comment = (
            f"Line {at.line}: each iteration needs {listed(own)} from the one before.",
            f"But a chunk of {self._size} only {listed([each.words for each in stage])}.",
            "This finds how, for a scan of the chunks to give the value that each starts from.",
        )
        role = Role(f"summarise_{own[0]}", comment, frozenset(each.steps for each in stage))
        return chunks.each((*self._start.common, opening, *work), role)

    def _first_of(self, names: list[str]) -> Block:
        guards = [stmt for stmt in self._start.first if isinstance(stmt, Require)]
        return *guards, *Dependences(self._start.first).slice(names)

    @property
    def _size(self) -> str:
        return f"{self.chunks.size} iteration{'s' * (self.chunks.size > 1)}"

    def last_pass(self) -> Block:
        """Runs the loop's own body in each chunk, unless that could have no effect."""
        if not self._has_effects():
            return ()
        chunks, at = self.chunks, self.chunks.loop.at
        firsts = {name: first for name in self.names if (first := self._first(name)) is not None}
        body = places.with_guards(self._body, self._placings, firsts)
        loads = [stmt for each in self.scanned for stmt in each.loaded(chunks.number)]
        guards = [stmt for each in self.scanned for stmt in each.agreement()]
        comment = [
            f"Line {at.line}: given {listed(self.names)} at its start, a chunk of {self._size} "
            "needs no other."
        ]
        if counters := list(dict.fromkeys(p.counter.name for p in self._placings.values())):
            comment.append(f"No two chunks store at one value of {listed(counters)}.")
        given = chunks.loop.role or Role("", ())
        role = Role("", (*given.comment, *comment), given.apart.union(self._placings))
        return (chunks.each((*self._start.common, *loads, *chunks.running(body), *guards), role),)

    def _has_effects(self) -> bool:
        summarised = set(statements(self._dependences.slice(self.names)))
        others = [s for s in statements(self._body) if s not in summarised]
        return (
            any(each.is_unsure or each.can_overflow for each in self.scanned)
            or any(isinstance(s, Store | Require) or may_raise(s, self._ranges) for s in others)
            or bool(
                (assigned(self._body) - set(self.names))
                & (self._live | read_before_set(self._body))
            )
        )
