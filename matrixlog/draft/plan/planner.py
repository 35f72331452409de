"""Tries the plans on each loop, from the outside in. The host runs what is left around kernels."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace

from matrixlog.draft.errors import Declined
from matrixlog.draft.plan import tidy
from matrixlog.draft.plan.advice import declined, declined_as_it_stands
from matrixlog.draft.plan.bounds import has_plain_bounds, with_plain_bounds
from matrixlog.draft.plan.cursors.plan import by_keys
from matrixlog.draft.plan.editing import Namer
from matrixlog.draft.plan.host_loops import alone, as_host_loop, is_few
from matrixlog.draft.plan.kernels import SHORT, Kernel, kernel_of, spread_loops
from matrixlog.draft.plan.lengths import with_known_lengths
from matrixlog.draft.plan.rearrange.carries import with_fewer_carries
from matrixlog.draft.plan.rearrange.counted_whiles import as_range
from matrixlog.draft.plan.rearrange.distribution import in_finest_parts, in_parallel_parts, in_parts
from matrixlog.draft.plan.rearrange.pairs import as_two_gathers
from matrixlog.draft.plan.rearrange.peeling import peeled, peeled_for_other_plans
from matrixlog.draft.plan.rearrange.phases import in_two_phases
from matrixlog.draft.plan.rearrange.searches import as_search
from matrixlog.draft.plan.scans.lags import by_lags
from matrixlog.draft.plan.scans.lines import as_kernel_or_scans
from matrixlog.draft.plan.scans.plan import as_scan
from matrixlog.draft.plan.state import Label, LoopPlan, MustInline, Planning
from matrixlog.draft.plan.wavefronts.plan import as_table, as_wavefront, as_wavefront_in_time
from matrixlog.draft.plan.winners.plan import by_winners
from matrixlog.draft.ranges import Ranges
from matrixlog.program import nodes
from matrixlog.program.nodes import Block, For, If, Loop, Program, Stmt, Store, While
from matrixlog.program.walk import blocks, expressions, statements

__all__ = ["MustInline", "Placed", "Plan", "on_the_host", "placed", "proved"]

PLANS: list[LoopPlan] = [
    with_fewer_carries,
    as_two_gathers,
    as_kernel_or_scans,
    as_search,
    peeled,
    in_parallel_parts,
    as_scan,
    by_winners,
    by_keys,
    by_lags,
    in_two_phases,
    as_table,
    in_parts,
    as_wavefront,
    as_host_loop,
    as_wavefront_in_time,
    peeled_for_other_plans,
    in_finest_parts,
]
"""In order of preference. The block that a plan gives is planned in turn. If that is declined, all
that the plan did is rolled back, and the next is tried."""
_REPEATABLE = (with_fewer_carries, as_kernel_or_scans, as_host_loop)
"""These cannot go on for ever. No other plan is tried again on the loops that it has made."""
_FALLBACKS: dict[LoopPlan, LoopPlan] = {
    peeled_for_other_plans: peeled,
    in_parts: in_parallel_parts,
    in_finest_parts: in_parts,
}
"""Each is left out for a loop on which the other has been tried in vain."""
_MAX_FAILURES = 4
"""Of plans whose blocks were declined, at one place of the source. Cutting and splitting are then
given up there, since the ways to combine them multiply."""


@dataclass(frozen=True)
class Plan:
    program: Program
    ranges: Ranges
    kernels: dict[For, Kernel]
    """By outermost loop. Everything outside them runs on the host."""
    conditions: list[nodes.Expr]
    """What is assumed of the scalar arguments, which are named as the caller reaches them."""
    labels: list[Label] = field(default_factory=list)


@dataclass(frozen=True)
class Placed:
    """A program whose loops are marked as spread, or left to the host. Passes may still tune it."""

    program: Program
    limits: dict[str, int]
    conditions: list[nodes.Expr]
    labels: list[Label]
    fresh: Namer


def placed(program: Program) -> Placed:
    program = with_known_lengths(program)
    state = Planning(replace(program, body=tidy.in_every_function(program.body, tuple)))
    _Planner(state).place_all(state.program.body)
    return Placed(state.program, state.limits, state.conditions, state.labels, state.fresh)


def proved(state: Placed) -> Plan:
    """Tidies the program, and proves each of its kernels afresh."""
    program = tidy.spelled_out(state.program, state.fresh)
    program = tidy.without_needless(program, Ranges(program, state.limits))
    ranges = Ranges(program, state.limits)
    kernels = {root: kernel_of(root, ranges) for root in _roots(program.body)}
    for kernel in kernels.values():
        if kernel.obstacle:  # This is the last word: the program that is printed is the one proved.
            raise declined(kernel.root, kernel.obstacle)
    if all(kernel.is_single for kernel in kernels.values()):
        raise Declined("there is no loop over the data to spread over a GPU", "", nodes.NOWHERE)
    if calls := [
        p for s in on_the_host(program.body) for p in expressions(s) if isinstance(p, nodes.Call)
    ]:
        raise MustInline(calls)
    conditions = state.conditions + [c for each in kernels.values() for c in each.conditions]
    return Plan(program, ranges, kernels, list(dict.fromkeys(conditions)), state.labels)


def on_the_host(block: Block) -> Iterator[Stmt]:
    """The statements outside kernels, and each kernel's outermost loop."""
    for stmt in block:
        yield stmt
        if not (isinstance(stmt, For) and stmt.is_spread):
            for inner in blocks(stmt):
                yield from on_the_host(inner)


def _roots(block: Block) -> list[For]:
    return [stmt for stmt in on_the_host(block) if isinstance(stmt, For) and stmt.is_spread]


class _Planner:
    def __init__(self, state: Planning) -> None:
        self.state = state
        self._under_way: list[tuple[LoopPlan, nodes.Place]] = []
        """The plans whose blocks are being planned."""
        self._failures: Counter[nodes.Place] = Counter()

    def place_all(self, block: Block) -> bool:
        """Plans a block that the host runs. Tells if it has real work for the device."""
        has_work = False
        for stmt in block:
            is_placed_whole = isinstance(stmt, For | While | Store)
            with self.state.working_on(stmt) if is_placed_whole else nullcontext():
                has_work |= self._place(stmt)
        return has_work

    def _place(self, stmt: Stmt) -> bool:
        state = self.state
        if calls := [part for part in expressions(stmt) if isinstance(part, nodes.Call)]:
            raise MustInline(calls)
        if isinstance(stmt, Store):
            alone(state, stmt)
        elif isinstance(stmt, If):
            return self.place_all((*stmt.then, *stmt.otherwise))
        elif isinstance(stmt, For) and stmt.is_spread:
            loops = spread_loops(stmt)
            most = SHORT if len(loops) == 1 else math.isqrt(SHORT)
            is_little = all(state.ranges.never_runs_more(each, most) for each in loops)
            return not is_little
        elif isinstance(stmt, For | While) and stmt in state.host_loops:
            return self._on_the_host(stmt)
        elif isinstance(stmt, While):
            return self._while(stmt)
        elif isinstance(stmt, For):
            if not has_plain_bounds(stmt):
                return self.place_all(state.swap(stmt, with_plain_bounds(state, stmt)))
            return self._by_the_first_plan_that_works(stmt)
        return False

    def _while(self, loop: While) -> bool:
        state, before = self.state, self.state.checkpoint()
        if block := as_range(state, loop):
            with suppress(Declined):
                return self.place_all(state.swap(loop, block))
            state.roll_back(before)
        if as_host_loop(state, loop) is None:
            raise declined_as_it_stands(loop, state.ranges)
        return self._on_the_host(loop)

    def _by_the_first_plan_that_works(self, loop: For) -> bool:
        state, before = self.state, self.state.checkpoint()
        reasons: list[Declined] = []
        failed: list[LoopPlan] = []
        for each in PLANS:
            if _FALLBACKS.get(each) in failed or not self._is_worth_trying(each, loop.at):
                continue
            block = None
            self._under_way.append((each, loop.at))
            try:
                if (block := each(state, loop)) == (loop,):
                    return self._on_the_host(loop)
                if block is not None:
                    if not _stands_in(state.program, block, loop):
                        state.program = before.program
                        state.swap(loop, block)
                    # A search may end at once, as a probe of a hash table does. It is no reason
                    # to run a long loop around it on the host, with a read-back for each step.
                    return self.place_all(block) and not (each is as_search and state.depth)
            except Declined as reason:
                # What is wrong with a plan's own loops would mean nothing to the user.
                reasons += [reason] if block in (None, (loop,)) else []
            finally:
                self._under_way.pop()
            if block is not None:
                failed.append(each)
                self._failures[loop.at] += 1
            state.roll_back(before)
        raise reasons[0] if reasons else declined_as_it_stands(loop, state.ranges)

    def _is_worth_trying(self, plan: LoopPlan, at: nodes.Place) -> bool:
        under_way = {each for each, place in self._under_way if place == at}
        if plan in (peeled, peeled_for_other_plans) and under_way & {
            peeled,
            peeled_for_other_plans,
        }:
            return False
        if plan in (*_FALLBACKS, *_FALLBACKS.values()) and self._failures[at] >= _MAX_FAILURES:
            return False
        return plan in _REPEATABLE or plan not in under_way

    def _on_the_host(self, loop: Loop) -> bool:
        state, before, depth = self.state, self.state.checkpoint(), self.state.depth
        state.depth += not is_few(loop)
        try:
            has_work = self.place_all(loop.body)
        finally:
            state.depth = depth
        if not (has_work or is_few(loop)):
            state.roll_back(before)
            raise declined_as_it_stands(loop, state.ranges)
        return has_work


def _stands_in(program: Program, block: Block, loop: For) -> bool:
    """Whether a plan has already put its block in the loop's place, to ask the prover about it."""
    every = list(statements(program.body))
    if loop in every or not block:
        return False
    return any(
        inner[k : k + len(block)] == block
        for inner in (program.body, *(each for stmt in every for each in blocks(stmt)))
        for k, stmt in enumerate(inner)
        if stmt is block[0]
    )
