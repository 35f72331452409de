"""The first plan: spreads a nest of loops over invocations, after a small rewrite if need be."""

import math
from dataclasses import replace
from functools import reduce

from matrixlog.draft.errors import Declined
from matrixlog.draft.plan import rewrites
from matrixlog.draft.plan.editing import arrays_used, edited
from matrixlog.draft.plan.guards import host_guards
from matrixlog.draft.plan.kernels import (
    SHORT,
    Kernel,
    is_short,
    kernel_of,
    private_shape,
    seems_narrow,
    spread_loops,
)
from matrixlog.draft.plan.nests import Candidate, candidates
from matrixlog.draft.plan.scratch import fits_in_registers, with_a_slice_each
from matrixlog.draft.plan.state import LoopPlan, MustInline, Planning, replaced
from matrixlog.draft.ranges import Ranges
from matrixlog.program import nodes
from matrixlog.program.build import all_of, apply, const, times, trips_of, value_of
from matrixlog.program.nodes import ASSUMED, Block, For, Stmt, While
from matrixlog.program.proofs.scratch import never_reads_own_write
from matrixlog.program.walk import expressions, statements, variables

_MAX_AXES = 3
_MAX_BOUND = 2**30
"""Of a spread loop's index, so that the invocations past its end do not leave `i32`."""


def as_kernel(state: Planning, loop: For, *, allows_atomics: bool = True) -> Block | None:
    """The block that replaces the loop, if any rewrite of it can be spread over invocations."""
    if not can_be_in_a_kernel(loop):
        return None

    def applied(step: LoopPlan, block: Block) -> Block | None:
        root = _the_loop(block)
        new = step(state, root)
        return None if new is None else replaced(block, root, state.swap(root, new))

    start = applied(_with_guards, (loop,)) or (loop,)
    prepared = state.checkpoint()
    attempts: list[tuple[LoopPlan | None, bool]] = [
        (None, False),
        (_with_copies, False),
        (_with_copies_behind, False),
        (_plain(rewrites.with_extremes_apart), False),
        (_plain(rewrites.comparing_what_is_kept), False),
        (_plain(rewrites.split_by_divisors), False),
        (_plain(rewrites.with_cells_as_variables), False),
        (_plain(rewrites.with_guarded_stores), False),
        (None, True),
    ]
    for rewrite, is_atomic in attempts:
        if is_atomic and not allows_atomics:
            continue
        block = start if rewrite is None else applied(rewrite, start)
        if block is not None:
            block = applied(_with_guards, block) if rewrite else block
            block = applied(_plain(rewrites.counted), block or start) or start
            root = _the_loop(block)
            if (spread := _spread(state, root, is_atomic, allows_atomics)) is not None:
                return replaced(block, root, _completed(state, spread))
        state.roll_back(prepared)
    return None


def _plain(rewrite: rewrites.Rewrite) -> LoopPlan:
    return lambda state, root: rewrite(root, state.fresh)


def _with_guards(state: Planning, root: For) -> Block:
    return *host_guards(root, state.ranges), root


def _with_copies(state: Planning, root: For) -> Block | None:
    """Copies the arrays whose only trouble is that a cell is read before it is overwritten."""
    ranges = state.ranges
    judged, hazards = ranges.judgement(root), ranges.judgement(root).hazards
    arrays = dict.fromkeys(each.array for each in hazards if each.array)
    is_plain = all(each.verdict == "double-buffer" for each in hazards if each.array)
    aliases = ranges.judge.aliases.within(root)
    if not (arrays and is_plain) or any(a in arrays for a, _ in aliases.shared):
        return None
    if not all(never_reads_own_write(ranges.symbols, judged.run, each) for each in arrays):
        return None
    state.conditions += judged.conditions
    return rewrites.reading_from_a_copy(root, state.fresh, arrays)


def _with_copies_behind(state: Planning, root: For) -> Block | None:
    """The same for `for c in range(capacity, w - 1, -1): best[c] = f(best[c - w])`, given w >= 0.

    Only a number from the data that both ends the range and is taken from an index is assumed so.
    """
    given = {each.variable.name for each in state.program.scalars}
    offsets = {
        part.args[1].name: part.args[1]
        for stmt in statements(root.body)
        for load in expressions(stmt)
        if isinstance(load, nodes.Load)
        for part in load.index
        if isinstance(part, nodes.Op) and part.meaning == "subtract" and part.args[0] == root.index
        if isinstance(part.args[1], nodes.Var) and part.args[1].name not in given
    }
    ends = variables(root.start, root.stop)
    tests = [apply("ge", each, const(0)) for name, each in offsets.items() if name in ends]
    if not tests or all(state.ranges.holds_before(root, each) for each in tests):
        return None
    guard = nodes.Require(all_of(*tests), ASSUMED, "the offset is not negative", root.at)
    state.swap(root, (guard, root))
    block = _with_copies(state, root)
    state.swap(guard, ())
    return block and (guard, *block)


def _spread(state: Planning, root: For, is_atomic: bool, allows_atomics: bool) -> Kernel | None:
    """Adds one axis after another, for as long as the prover allows.

    `is_atomic`: whether the first may need atomic operations. `allows_atomics`: whether any may.
    """
    best: Kernel | None = None
    is_in_order = True
    for _ in range(_MAX_AXES):
        before, ranges = state.program, state.ranges
        outer = best.loops if best else []
        for candidate in candidates(best.body if best else (root,), root, ranges):
            has_enough = best and best.narrow != best.loops and _is_slight(candidate, ranges)
            is_only_few = not best and is_short(candidate.loop) and not candidate.keeps_order
            if has_enough or is_only_few:
                continue
            nest = replace(candidate.loop, is_spread=True)
            for loop in reversed(outer):
                nest = replace(loop, body=(nest,))
            state.swap(root, (nest,))
            kernel = kernel_of(nest, state.ranges)
            in_order = is_in_order and candidate.keeps_order
            # A choice numbers its iterations in 32 bits, which all pairs of 50,000 would exceed.
            may_choose = in_order and not candidate.is_widened
            # Atomic operations are a last resort, and no reason for a further axis, unless a few
            # invocations would be left to fill a histogram for each channel.
            may_be_atomic = is_atomic and (not best or best.atomics.keys() >= kernel.atomics.keys())
            if best and best.narrow == best.loops and allows_atomics:
                hazards = state.ranges.judgement(kernel.loops[-1]).hazards
                may_be_atomic |= all(each.verdict == "scatter" for each in hazards if each.array)
            if (
                not kernel.obstacle
                and (may_choose or not kernel.choices)
                and (may_be_atomic or not kernel.atomics)
            ):
                best, root, is_in_order = kernel, nest, in_order
                break
            state.program = before
        else:
            break
    if best is None or _is_worthwhile(root):
        return best
    # A few invocations will do only if they have little to do.
    inner = [s for s in statements(best.body, helpers=True) if isinstance(s, For | While)]
    is_little = all(isinstance(s, For) and state.ranges.never_runs_more(s, SHORT) for s in inner)
    return best if is_little else None


def _completed(state: Planning, kernel: Kernel) -> Block:
    """The kernel's loops with what must come before them."""
    block: Block = (kernel.root,)
    for array in kernel.private:
        shape = private_shape(array, kernel, state.ranges)
        if shape and fits_in_registers(shape):
            continue
        calls = [
            p
            for s in statements(kernel.body)
            for p in expressions(s)
            if isinstance(p, nodes.Call) and array in arrays_used(p.function.body)
        ]
        if calls:
            raise MustInline(calls)
        if shape is None:
            advice = "Make one array of the greatest length, and use a part of it."
            raise Declined(
                f"has a loop in which the length of {array.name} varies", advice, kernel.root.at
            )
        new = state.swap(kernel.root, with_a_slice_each(kernel, array, shape, state.fresh))
        block = replaced(block, kernel.root, new)
        kernel = kernel_of(_the_loop(new), state.ranges)
    root = kernel.root
    ends = [end for loop in kernel.loops for end in (loop.start, loop.stop)]
    limit = const(_MAX_BOUND)
    small = [
        apply("le", apply("abs", end), limit)
        for end in ends
        if not state.ranges.is_within(end, (-_MAX_BOUND, _MAX_BOUND), None)
    ]
    if kernel.choices and len(kernel.loops) > 1:  # A choice is known by its iteration's number.
        count = reduce(times, (trips_of(each) for each in kernel.loops))
        small.append(apply("lt", count, const(2**31)))
    guards = (
        [nodes.Require(all_of(*small), ASSUMED, "the loop's indices fit 32 bits", root.at)]
        if small
        else []
    )
    sites = {
        stmt: (fold, update)
        for fold in kernel.sums
        for stmt, update in fold.updates.items()
        if update.needs_numbers
    }

    def refuse_nan(stmt: Stmt) -> Block | None:
        if stmt not in sites:
            return None
        fold, update = sites[stmt]
        test = apply("not", apply("isnan", update.term))
        return nodes.Require(
            test, ASSUMED, f"no term of {fold.variable.name} is NaN", stmt.at
        ), stmt

    return replaced(block, root, state.swap(root, (*guards, *edited((root,), refuse_nan))))


def _is_slight(candidate: Candidate, ranges: Ranges) -> bool:
    """Whether the loop is over a few channels or coordinates, with little to do for each."""
    inner = statements(candidate.model.body, helpers=True)
    is_long = any(isinstance(s, While) or (isinstance(s, For) and not is_short(s)) for s in inner)
    return seems_narrow(candidate.model, ranges) and not is_long


def _is_worthwhile(root: For) -> bool:
    counts = [value_of(trips_of(each)) for each in spread_loops(root)]
    return None in counts or math.prod(counts) > SHORT


def _the_loop(block: Block) -> For:
    return next(stmt for stmt in block if isinstance(stmt, For))


def can_be_in_a_kernel(loop: For) -> bool:
    inner = list(statements(loop.body))
    return not any(
        isinstance(s, nodes.Bind | nodes.Append | nodes.HostCall | nodes.Return) for s in inner
    )
