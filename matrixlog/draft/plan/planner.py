"""Chooses, from the outside in, the loops to spread over invocations. The host runs the rest."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

from matrixlog.draft.errors import Declined
from matrixlog.draft.plan import rewrites, tidy
from matrixlog.draft.plan.editing import Namer, arrays_used, edited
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
from matrixlog.draft.plan.last_writes import in_two_passes
from matrixlog.draft.plan.nests import candidates
from matrixlog.draft.plan.scratch import fits_in_registers, with_a_slice_each
from matrixlog.draft.ranges import Ranges, narrow_inputs
from matrixlog.program import nodes
from matrixlog.program.build import ONE, ZERO, all_of, apply, const, times, trips, value_of
from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import ASSUMED, Block, For, If, Loop, Program, Stmt, Store, Var, While
from matrixlog.program.proofs.judge import Hazard
from matrixlog.program.proofs.scratch import never_reads_own_write
from matrixlog.program.scalars import INT
from matrixlog.program.walk import (
    arrays_made,
    arrays_read,
    arrays_written,
    assigned,
    blocks,
    expressions,
    reads_memory,
    statements,
)

_MAX_AXES = 3
_MAX_BOUND = 2**30
"""Of a spread loop's index, so that the invocations past its end do not leave `i32`."""

_ADVICE = {
    "scatter": (
        "Stores that collide can be drafted as `+=` into floats or integers of 32 or 64 bits, or "
        "if the loop never reads the array."
    ),
    "double-buffer": "Read from a copy of the array, or write to a second one.",
    "reduction": "Let each iteration write a cell of its own, or use `+=`.",
    "sequential": (
        "Give each iteration a cell of its own that no other reads. For a running value, "
        "gpu_ports.scan may help; `matrixlog explain` tells more."
    ),
}
_ADVICE_BY_REASON = {
    "end the loop early": "Let every iteration run, and keep `first = min(first, i)` on a match.",
    "prints": "Print after the loop.",
    "appends": "Write a flag and a value for each item, and select with the flags afterwards.",
    "`while` loop": "If each iteration has work of its own, write it as `for i in range(n)`.",
}


class MustInline(Exception):
    """The plan needs these calls of helpers inlined."""

    def __init__(self, calls: list[nodes.Call]) -> None:
        self.calls = calls


@dataclass(frozen=True)
class Plan:
    program: Program
    ranges: Ranges
    kernels: dict[For, Kernel]
    """By outermost loop. Everything outside them runs on the host."""
    conditions: list[nodes.Expr]
    """What is assumed of the scalar arguments, which are named as the caller reaches them."""


def plan(program: Program) -> Plan:
    planner = _Planner(replace(program, body=tidy.in_every_function(program.body, tuple)))
    planner.place_all(planner.program.body, depth=0)
    program = tidy.spelled_out(planner.program, planner.fresh)
    program = tidy.without_needless(program, Ranges(program, planner.limits))
    ranges = Ranges(program, planner.limits)
    kernels = {root: kernel_of(root, ranges) for root in _roots(program.body)}
    for kernel in kernels.values():
        if kernel.obstacle:  # This is the last word: the program that is printed is the one proved.
            raise _declined(kernel.root, kernel.obstacle)
    if all(kernel.is_single for kernel in kernels.values()):
        raise Declined("there is no loop over the data to spread over a GPU", "", nodes.NOWHERE)
    if calls := [
        p for s in on_the_host(program.body) for p in expressions(s) if isinstance(p, nodes.Call)
    ]:
        raise MustInline(calls)
    conditions = planner.conditions + [c for each in kernels.values() for c in each.conditions]
    return Plan(program, ranges, kernels, list(dict.fromkeys(conditions)))


def on_the_host(block: Block) -> Iterator[Stmt]:
    """The statements outside kernels, and each kernel's outermost loop."""
    for stmt in block:
        yield stmt
        if not (isinstance(stmt, For) and stmt.is_spread):
            for inner in blocks(stmt):
                yield from on_the_host(inner)


def _roots(block: Block) -> list[For]:
    return [stmt for stmt in on_the_host(block) if isinstance(stmt, For) and stmt.is_spread]


def _is_worthwhile(root: For) -> bool:
    counts = [value_of(trips(each.start, each.stop, each.step)) for each in spread_loops(root)]
    return None in counts or math.prod(counts) > SHORT


def _declined(loop: Loop, hazard: Hazard) -> Declined:
    reason = f"has a loop whose iterations must stay in order: {hazard.reason}"
    special = (advice for words, advice in _ADVICE_BY_REASON.items() if words in hazard.reason)
    return Declined(reason, next(special, _ADVICE[hazard.verdict]), loop.at)


def _alone(block: Block) -> For:
    """A kernel of one invocation."""
    return For(Var("", INT), ZERO, ONE, ONE, block, block[0].at, is_implicit=True, is_spread=True)


class _Planner:
    """`program` changes as loops are planned. A statement that no edit touched stays itself."""

    def __init__(self, program: Program) -> None:
        self.program, self.fresh, self.limits = program, Namer(program), narrow_inputs(program)
        self._ranges: Ranges | None = None
        self._winners: set[nodes.Array] = set()
        self.conditions: list[nodes.Expr] = []
        """What rewrites have assumed of the arguments."""

    @property
    def ranges(self) -> Ranges:
        if self._ranges is None or self._ranges.program is not self.program:
            self._ranges = Ranges(self.program, self.limits)
        return self._ranges

    def swap(self, old: Stmt, new: Block) -> Block:
        if new != (old,):
            self.program = replace(self.program, body=_replaced(self.program.body, old, new))
        return new

    def place_all(self, block: Block, depth: int) -> bool:
        """Plans a block that the host runs within `depth` loops. Tells if it has real work."""
        return any([self._place(stmt, depth) for stmt in block])  # noqa: C419

    def _place(self, stmt: Stmt, depth: int) -> bool:
        if calls := [part for part in expressions(stmt) if isinstance(part, nodes.Call)]:
            raise MustInline(calls)
        if isinstance(stmt, Store):
            self._single(stmt)
        elif isinstance(stmt, If):
            return self.place_all((*stmt.then, *stmt.otherwise), depth)
        elif isinstance(stmt, For) and stmt.is_spread:
            loops = spread_loops(stmt)
            most = SHORT if len(loops) == 1 else math.isqrt(SHORT)
            return not all(self.ranges.never_runs_more(each, most) for each in loops)
        elif isinstance(stmt, For | While):
            return self._loop(stmt, depth)
        return False

    def _single(self, stmt: Stmt) -> None:
        (root,) = self.swap(stmt, (_alone((stmt,)),))
        assert isinstance(root, For)
        self.swap(root, (*host_guards(root, self.ranges), root))

    def _loop(self, loop: Loop, depth: int) -> bool:
        if isinstance(loop, For):
            if any(map(reads_memory, (loop.start, loop.stop, loop.step))):
                return self.place_all(self.swap(loop, self._with_bounds_first(loop)), depth)
            if (planned := self._as_kernel(loop)) is not None:
                return self.place_all(planned, depth)
        hazards = self.ranges.judge.judge(self.ranges.runs[loop]).hazards
        order = list(_ADVICE)
        fallback = Hazard("sequential", "its variables cannot be split among invocations", loop.at)
        hazard = max(hazards, key=lambda each: order.index(each.verdict), default=fallback)
        has_loops = any(isinstance(s, For) and not is_short(s) for s in statements(loop.body))
        if isinstance(loop, For) and is_short(loop) and not has_loops:
            shared = self.ranges.judge.live[loop] | read_before_set((loop,))
            stays_inside = not assigned([loop]) & shared and not arrays_made([loop])
            if stays_inside and arrays_used([loop]) and _can_be_in_a_kernel(loop):
                self._single(loop)
                return False
        # A dispatch or a read-back for each cell would be far slower than the original.
        cell_by_cell = any(
            isinstance(part, Store | nodes.Load)
            for stmt in loop.body
            if not isinstance(stmt, For | While)
            for inner in statements([stmt])
            for part in (inner, *expressions(inner))
        )
        is_few = isinstance(loop, For) and is_short(loop)
        if calls := [
            p
            for s in statements(loop.body)
            for p in expressions(s)
            if isinstance(p, nodes.Call) and _has_loops(p)
        ]:
            raise MustInline(calls)
        cell_by_cell &= depth > 0
        cell_by_cell |= any(
            isinstance(s, For) and any(map(reads_memory, (s.start, s.stop)))
            for s in statements(loop.body)
        )
        if not is_few and (not has_loops or cell_by_cell):
            raise _declined(loop, hazard)
        has_work = self.place_all(loop.body, depth + (not is_few))
        if not (has_work or is_few):
            raise _declined(loop, hazard)
        return has_work

    def _with_bounds_first(self, loop: For) -> Block:
        named = {
            part: Var(self.fresh(f"{loop.index.name}_{part}"), INT)
            for part in ("start", "stop", "step")
            if reads_memory(getattr(loop, part))
        }
        first = [nodes.Assign(name, getattr(loop, part), loop.at) for part, name in named.items()]
        return *first, replace(loop, **named)  # type: ignore[arg-type]

    def _as_kernel(self, loop: For) -> Block | None:
        """The block that replaces the loop, if any rewrite of it can be spread over invocations."""
        if not _can_be_in_a_kernel(loop):
            return None
        original, assumed = self.program, list(self.conditions)

        def applied(step: rewrites.Rewrite, block: Block) -> Block | None:
            root = _the_loop(block)
            new = step(root, self.fresh)
            return None if new is None else _replaced(block, root, self.swap(root, new))

        start = applied(rewrites.with_closed_counters, (loop,)) or (loop,)
        start = applied(self._with_guards, start) or start
        prepared = self.program
        attempts: list[tuple[rewrites.Rewrite | None, bool]] = [
            (None, False),
            (self._with_copies, False),
            (rewrites.with_extremes_apart, False),
            (rewrites.split_by_divisors, False),
            (rewrites.with_cells_as_variables, False),
            (rewrites.with_guarded_stores, False),
            (None, True),
            (self._with_last_writes, True),
        ]
        for rewrite, allows_atomics in attempts:
            block = start if rewrite is None else applied(rewrite, start)
            if block is not None:
                block = applied(self._with_guards, block) if rewrite else block
                block = applied(rewrites.counted, block or start) or start
                root = _the_loop(block)
                if (spread := self._spread(root, allows_atomics)) is not None:
                    return _replaced(block, root, self._completed(spread))
            self.program, self.conditions = prepared, list(assumed)
        self.program = original
        return None

    def _with_guards(self, root: For, fresh: Namer) -> Block:
        return *host_guards(root, self.ranges), root

    def _with_copies(self, root: For, fresh: Namer) -> Block | None:
        """Copies the arrays whose only trouble is that a cell is read before it is overwritten."""
        ranges = self.ranges
        judged, hazards = ranges.judgement(root), ranges.judgement(root).hazards
        arrays = dict.fromkeys(each.array for each in hazards if each.array)
        is_plain = all(each.verdict == "double-buffer" for each in hazards if each.array)
        aliases = ranges.judge.aliases.within(root)
        if not (arrays and is_plain) or any(a in arrays for a, _ in aliases.shared):
            return None
        if not all(never_reads_own_write(ranges.symbols, judged.run, each) for each in arrays):
            return None
        self.conditions += judged.conditions
        return rewrites.reading_from_a_copy(root, fresh, arrays)

    def _with_last_writes(self, root: For, fresh: Namer) -> Block | None:
        hazards, read = self.ranges.judgement(root).hazards, arrays_read(root.body)
        arrays = {
            h.array: None for h in hazards if h.array and h.question and h.question.kind == "output"
        }
        written = arrays_written(root.body) - arrays_made(root.body)
        aliases = self.ranges.judge.aliases.within(root)
        if (
            not arrays
            or any(each.array not in arrays for each in hazards)
            or any(each.verdict != "scatter" for each in hazards)
            or any(aliases.may_be_one(a, b) for a in written for b in read | written - {a})
            or read & self._winners  # The second pass has failed, and a third would too.
            or assigned(root.body) & read_before_set(root.body)
        ):
            return None
        block, winners = in_two_passes(root, arrays, fresh)
        self._winners |= set(winners)
        return block

    def _spread(self, root: For, allows_atomics: bool) -> Kernel | None:
        """Adds one axis after another, for as long as the prover allows."""
        best: Kernel | None = None
        is_in_order = True
        for _ in range(_MAX_AXES):
            before, ranges = self.program, self.ranges
            outer = best.loops if best else []
            for candidate in candidates(best.body if best else (root,), root, ranges):
                has_enough = (
                    best and best.narrow != best.loops and seems_narrow(candidate.model, ranges)
                )
                is_only_few = not best and is_short(candidate.loop) and not candidate.keeps_order
                if has_enough or is_only_few:
                    continue
                nest = replace(candidate.loop, is_spread=True)
                for loop in reversed(outer):
                    nest = replace(loop, body=(nest,))
                self.swap(root, (nest,))
                kernel = kernel_of(nest, self.ranges)
                in_order = is_in_order and candidate.keeps_order
                # Atomic operations are a last resort, and no reason for a further axis.
                may_be_atomic = allows_atomics and (
                    not best or best.atomics.keys() >= kernel.atomics.keys()
                )
                if (
                    not kernel.obstacle
                    and (in_order or not kernel.choices)
                    and (may_be_atomic or not kernel.atomics)
                ):
                    best, root, is_in_order = kernel, nest, in_order
                    break
                self.program, self._ranges = before, ranges
            else:
                break
        if best is None or _is_worthwhile(root):
            return best
        # A few invocations will do only if they have little to do.
        inner = [s for s in statements(best.body, helpers=True) if isinstance(s, For | While)]
        is_little = all(isinstance(s, For) and self.ranges.never_runs_more(s, SHORT) for s in inner)
        return best if is_little else None

    def _completed(self, kernel: Kernel) -> Block:
        """The kernel's loops with what must come before them."""
        block: Block = (kernel.root,)
        for array in kernel.private:
            shape = private_shape(array, kernel, self.ranges)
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
            new = self.swap(kernel.root, with_a_slice_each(kernel, array, shape, self.fresh))
            block = _replaced(block, kernel.root, new)
            kernel = kernel_of(_the_loop(new), self.ranges)
        root = kernel.root
        ends = [end for loop in kernel.loops for end in (loop.start, loop.stop)]
        limit = const(_MAX_BOUND)
        small = [
            apply("le", apply("abs", end), limit)
            for end in ends
            if not self.ranges.is_within(end, (-_MAX_BOUND, _MAX_BOUND), None)
        ]
        if kernel.choices and len(kernel.loops) > 1:  # A choice is known by its iteration's number.
            count = reduce(
                times, (trips(each.start, each.stop, each.step) for each in kernel.loops)
            )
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

        return _replaced(block, root, self.swap(root, (*guards, *edited((root,), refuse_nan))))


def _the_loop(block: Block) -> For:
    return next(stmt for stmt in block if isinstance(stmt, For))


def _replaced(block: Block, old: Stmt, new: Block) -> Block:
    return edited(block, lambda stmt: new if stmt is old else None)


def _has_loops(call: nodes.Call) -> bool:
    return any(
        isinstance(s, For) and not is_short(s) for s in statements(call.function.body, helpers=True)
    )


def _can_be_in_a_kernel(loop: For) -> bool:
    inner = list(statements(loop.body))
    return not any(
        isinstance(s, nodes.Bind | nodes.Append | nodes.HostCall | nodes.Return) for s in inner
    )
