"""Which inner loops the invocations of a team can share, each taking every nth iteration.

Condition: the prover shows the iterations independent, apart from folds into variables and the
kernel's own atomic updates. Each member then folds a share, and a tree combines the shares.
"""

from dataclasses import dataclass, replace

from matrixlog.draft.intervals import LIMITS, is_inside
from matrixlog.draft.plan.kernels import Choice, Kernel, is_short, kernel_of
from matrixlog.draft.plan.planner import Plan
from matrixlog.draft.ranges import Ranges
from matrixlog.program.build import value_of
from matrixlog.program.folds import Fold
from matrixlog.program.nodes import Array, Assign, Call, Expr, For, Load, Op, Var
from matrixlog.program.operators import COMPARISONS
from matrixlog.program.walk import arrays_read, arrays_written, parts

_NEVER_RAISE = ("add", "subtract", "multiply", "negative", "abs", *COMPARISONS)


@dataclass(frozen=True)
class Column:
    """One value of each item in a tile."""

    array: Array
    places: tuple[int | None, ...]
    """The constant subscripts, and None for the loop's index."""
    unproved: tuple[int, ...]
    """The axes along which a cell that is fetched might lie outside the array."""


@dataclass(frozen=True)
class SharedLoop:
    loop: For
    divided: For
    """The loop whose iterations are dealt out: `loop` itself, or one nested in it."""
    sums: tuple[Fold, ...]
    """Without those of the whole kernel, whose shares go straight into the kernel's tree."""
    choices: tuple[Choice, ...]
    tile: tuple[Column, ...] = ()
    """What the workgroup fetches into its own memory, 256 iterations at a time."""

    @property
    def variables(self) -> list[Var]:
        """What the team must combine afterwards."""
        chosen = [variable for each in self.choices for variable in each.variables]
        return [each.variable for each in self.sums] + chosen


def shared_loop(loop: For, kernel: Kernel, plan: Plan) -> SharedLoop | None:
    """How a team would share a loop in the kernel's body, if it may."""
    if is_short(loop) or value_of(loop.step) != 1:
        return None
    if arrays_read([replace(loop, body=())]) & arrays_written(loop.body):
        return None  # One member could change a bound before another has read it.
    ranges = plan.ranges
    inner = kernel_of(loop, ranges, folds_counters=True)
    own = arrays_written(loop.body) & set(kernel.private)
    if (
        inner.obstacle
        or not inner.atomics.items() <= kernel.atomics.items()
        or set(inner.private) != own
        or not set(inner.conditions) <= set(plan.conditions)
    ):
        return None
    whole = {each.variable.name for each in kernel.sums}
    sums = tuple(each for each in inner.sums if each.variable.name not in whole)
    if not all(_can_be_split(each, ranges) for each in sums):
        return None
    if not all(_can_be_chosen(each, kernel, ranges) for each in inner.choices):
        return None
    return SharedLoop(loop, loop, sums, tuple(inner.choices))


def _can_be_split(fold: Fold, ranges: Ranges) -> bool:
    """Whether combining shares gives what the loop gives, with no check for overflow."""
    if fold.needs_numbers:
        return False
    if fold.variable.type.family != "int" or fold.operator not in ("add", "multiply"):
        return True
    if fold.operator == "multiply":
        return False
    # A sum that wraps at the width that it is kept in, or never wraps, can be taken in any order.
    limits = fold.variable.type.limits or [LIMITS["i64"]]
    interval = ranges.intervals.variable(fold.variable.name, None)
    return interval is not None and all(
        each in LIMITS.values() and is_inside(interval, each) for each in limits
    )


def _can_be_chosen(choice: Choice, kernel: Kernel, ranges: Ranges) -> bool:
    """A member's best so far need not be the loop's, so noting it must have no other effect."""
    if any(each.variable.name in {v.name for v in choice.variables} for each in kernel.sums):
        return False
    contest = choice.contest and choice.contest.contest
    notes: tuple[Assign, ...] = contest.companions if contest else ()
    return all(never_raises(each.value, ranges) for each in notes)


def never_raises(expr: Expr, ranges: Ranges) -> bool:
    def is_safe(part: Expr) -> bool:
        if isinstance(part, Load):
            return all(ranges.is_in_bounds(part, axis) for axis in range(len(part.index)))
        if isinstance(part, Op) and part.meaning == "cast" and part.args[0].type.is_integral:
            return all(ranges.is_within(part.args[0], each, None) for each in part.type.limits)
        if isinstance(part, Op):
            return part.meaning in _NEVER_RAISE
        return not isinstance(part, Call)

    return all(map(is_safe, parts(expr)))
