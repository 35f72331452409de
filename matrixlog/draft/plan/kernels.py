"""What a planned nest of loops needs as a kernel, and the check that it may be one."""

from dataclasses import dataclass, field

from matrixlog.draft.plan.editing import arrays_used, definitions, invariance
from matrixlog.draft.plan.nan_contests import nan_contest_of
from matrixlog.draft.ranges import Ranges
from matrixlog.program.build import const, value_of
from matrixlog.program.folds import Fold, fold_of
from matrixlog.program.nodes import (
    Allocate,
    Array,
    Assign,
    Block,
    Dim,
    Expr,
    For,
    Load,
    Store,
    Var,
    While,
)
from matrixlog.program.proofs.judge import Hazard
from matrixlog.program.proofs.library import z3
from matrixlog.program.walk import (
    arrays_made,
    arrays_written,
    expressions,
    statements,
    substituted,
    variables,
)

ATOMIC_FOLDS = ("add", "min", "max", "minimum", "maximum", "bit_and", "bit_or", "bit_xor")


@dataclass(frozen=True)
class Choice:
    """Variables that keep what one iteration gave them: the last to set them, or the best."""

    variables: tuple[Var, ...]
    sites: tuple[Assign, ...]
    """Where an iteration makes itself the choice so far."""
    contest: Fold | None = None
    """With one, the first of `variables` is the best value."""
    nan_wins: bool = False
    """Whether a NaN is better than any number, as in NumPy's `argmax`."""


@dataclass(frozen=True)
class Bins:
    """An array's stand-in in workgroup memory."""

    room: int
    """How many words it has."""
    copies: Expr
    """How many of them stand for each cell, or 0 if the array is too large."""
    carries: bool
    """Whether a word may overflow into the high word of a 64-bit cell."""


class Form:
    """How a kernel lays its iterations over invocations, where not simply one on each.

    A subclass holds what a pass has decided, and `wgsl/forms.py` names the function that prints it.
    """


@dataclass
class Kernel:
    loops: list[For]
    """Those that are spread over invocations, outermost first."""
    sums: list[Fold] = field(default_factory=list)
    """The variables that any associative operator folds into."""
    choices: list[Choice] = field(default_factory=list)
    atomics: dict[Array, str] = field(default_factory=dict)
    """The arrays that several invocations update, each with its operator."""
    private: list[Array] = field(default_factory=list)
    """The arrays of which each invocation has its own."""
    conditions: list[Expr] = field(default_factory=list)
    narrow: list[For] = field(default_factory=list)
    """The loops that seem to run over channels or coordinates, and not over the data."""
    handed_on: dict[str, Array] = field(default_factory=dict)
    """The partial results of each fold that a later kernel finishes, and not the host."""
    obstacle: Hazard | None = None
    """Why the loops may not be spread, if they may not."""
    form: Form | None = None
    bins: dict[Array, Bins] = field(default_factory=dict)
    """The atomic arrays that a workgroup updates in its own memory first."""
    fixed: set[For] = field(default_factory=set)
    """The inner loops whose bounds are given when the kernel is compiled, if they are small."""
    unrolled: int = 1
    """How many iterations an invocation that strides over them runs in one go."""

    @property
    def root(self) -> For:
        return self.loops[0]

    @property
    def body(self) -> Block:
        return self.loops[-1].body

    @property
    def is_single(self) -> bool:
        """Whether it is only a wrapper around statements that one invocation runs."""
        return not self.root.index.name

    @property
    def is_reduction(self) -> bool:
        return bool(self.sums or self.choices)

    @property
    def axes(self) -> list[For]:
        """The loops along x, y and z. Neighbours along x should touch neighbouring cells."""
        known, every = definitions(self.root), list(statements(self.body))
        cells = [
            each
            for stmt in every
            for each in (stmt, *expressions(stmt))
            if isinstance(each, Load | Store)
        ]

        def contiguity(loop: For) -> int:
            along = [
                c for c in cells if loop.index.name in variables(substituted(c.index[-1], known))
            ]
            return sum(2 if isinstance(each, Store) else 1 for each in along)

        innermost_first = self.loops[::-1]
        return sorted(innermost_first, key=lambda loop: (-contiguity(loop), loop in self.narrow))


SHORT = 16
"""A loop of this many iterations or fewer is no work for a GPU: it would not fill a subgroup."""


def is_short(loop: For) -> bool:
    ends = [value_of(each) for each in (loop.start, loop.stop, loop.step)]
    return None not in ends and len(range(*ends)) <= SHORT


def long_loops(block: Block) -> list[For | While]:
    """The loops in the block, or in its helpers, that may run for more than a few iterations."""
    return [
        each
        for each in statements(block, helpers=True)
        if isinstance(each, While) or (isinstance(each, For) and not is_short(each))
    ]


def seems_narrow(loop: For, ranges: Ranges) -> bool:
    """Whether it is short, or has so few iterations in the example that it is likely to be."""
    if loop.role:  # Its iterations are chunks of the data, of which the example has few.
        return False
    return is_short(loop) or 2 <= (ranges.trips_in_example(loop) or 0) <= 4


def spread_loops(root: For) -> list[For]:
    inner = root.body[0] if len(root.body) == 1 else None
    return [root, *(spread_loops(inner) if isinstance(inner, For) and inner.is_spread else [])]


def kernel_of(root: For, ranges: Ranges, *, folds_counters: bool = False) -> Kernel:
    """Asks the prover about each spread loop, and finds a way to honour each dependence.

    With `folds_counters`, a counter that the loop does not look at is a sum like any other.
    """
    kernel = Kernel(spread_loops(root), form=getattr(root, "form", None))
    kernel.private = [a for a in arrays_used(kernel.body) if a in arrays_made(kernel.body)]
    kernel.narrow = [loop for loop in kernel.loops if seems_narrow(loop, ranges)]
    folds: dict[str, Fold] = {}
    lasts: dict[str, Hazard] = {}
    for loop in kernel.loops:
        judged = ranges.judgement(loop)
        kernel.conditions += judged.conditions
        kernel.private += [
            a for a in arrays_used(kernel.body) if a in judged.scratch and a not in kernel.private
        ]
        hazards = [*judged.hazards]
        for name in sorted(judged.counters):
            if loop is root and folds_counters and (fold := fold_of(loop, name)):
                folds[name] = fold
            else:
                hazards.append(Hazard("sequential", f"{name} counts the iterations", loop.at))
        for hazard in hazards:
            name, is_whole = hazard.variable, loop is root or hazard.variable in {*folds, *lasts}
            if name in judged.folds and is_whole:
                folds.setdefault(name, judged.folds[name])
            elif name and is_whole and (fold := nan_contest_of(loop, name)):
                folds.setdefault(name, fold)
            elif name and hazard.verdict == "reduction" and is_whole:
                lasts[name] = hazard
            elif not _make_atomic(kernel, hazard):
                kernel.obstacle = hazard
                return kernel
    _sort_variables(kernel, folds, lasts)
    kernel.obstacle = kernel.obstacle or _trouble_with_arrays(kernel, ranges)
    return kernel


def _make_atomic(kernel: Kernel, hazard: Hazard) -> bool:
    """Whether the hazard is between updates that atomic operations can make in any order."""
    if hazard.question is None or hazard.question.kind != "fold" or hazard.array is None:
        return False
    array, operator = hazard.array, hazard.question.earlier[0].fold
    dtype = array.type.dtype
    is_word = dtype.itemsize == 4 and dtype.kind in "iu"
    is_possible = (
        operator in ATOMIC_FOLDS
        if is_word
        else operator == "add"
        and (dtype.kind == "f" or (dtype.kind in "iu" and dtype.itemsize == 8))
    )
    # A wider sum that does not fit its cell raises in NumPy, which an atomic would not notice.
    stores = [s for s in statements(kernel.body) if isinstance(s, Store) and s.array is array]
    is_possible &= dtype.kind == "f" or all(each.value.type.dtype == dtype for each in stores)
    kernel.atomics[array] = operator
    return is_possible and not array.is_list


def _sort_variables(kernel: Kernel, folds: dict[str, Fold], lasts: dict[str, Hazard]) -> None:
    sites: dict[str, list[Assign]] = {}
    for stmt in statements(kernel.body):
        if isinstance(stmt, Assign):
            sites.setdefault(stmt.target.name, []).append(stmt)

    def variable(name: str) -> Var:
        of = sites[name][0].target.type
        for each in sites[name]:
            of |= each.target.type
        return Var(name, of)

    for name, fold in folds.items():
        if fold.contest is None:
            kernel.sums.append(fold)
            continue
        names = [each.target.name for each in fold.contest.companions]
        if any(len(sites[each]) > 1 for each in names):
            reason = f"{names[0]} is set both when {name} improves and elsewhere"
            kernel.obstacle = Hazard("sequential", reason, sites[names[0]][0].at)
        noted = [variable(each) for each in names if lasts.pop(each, None)]
        nan_wins = nan_contest_of(kernel.root, name) is not None
        kernel.choices.append(Choice((fold.variable, *noted), tuple(sites[name]), fold, nan_wins))
    kernel.choices += [Choice((variable(name),), tuple(sites[name])) for name in lasts]


def _trouble_with_arrays(kernel: Kernel, ranges: Ranges) -> Hazard | None:
    root, innermost = kernel.root, ranges.runs[kernel.loops[-1]]
    made, aliases = arrays_made(kernel.body), ranges.judge.aliases.within(root)
    reasons = [
        f"{array.label} is scratch space for several iterations of line {innermost.loop.at.line}"
        for array in kernel.private
        if array not in made and not ranges.judge.is_scratch(innermost, array)
    ]
    reasons += [
        f"{array.label} is also read, or changed in another way, while iterations add to it"
        for array, operator in kernel.atomics.items()
        if any(a.array is array and a.fold != operator for a in innermost.accesses())
    ]
    used = arrays_used(kernel.body)
    reasons += [
        f"{first.label} and {second.label} may be one array"
        for first in used
        for second in used
        if first is not second
        and aliases.may_be_one(first, second)
        and first in arrays_written(kernel.body)
    ]
    return Hazard("sequential", reasons[0], root.at) if reasons else None


def private_shape(array: Array, kernel: Kernel, ranges: Ranges) -> tuple[Expr, ...] | None:
    """The shape of an invocation's own array, if the host can work it out."""
    run = ranges.runs[kernel.loops[-1]]
    lengths = [z3.simplify(n) for a in run.accesses() if a.array is array for n in a.lengths][
        : array.ndim
    ]
    if lengths and all(map(z3.is_int_value, lengths)):
        return tuple(const(n.as_long()) for n in lengths)
    for stmt in statements(kernel.body):
        if isinstance(stmt, Allocate) and stmt.array is array:
            shape = tuple(substituted(n, definitions(kernel.root)) for n in stmt.shape)
            return shape if all(map(invariance(kernel.root), shape)) else None
    is_in_helper = array in arrays_made(kernel.body)
    return None if is_in_helper else tuple(Dim(array, axis) for axis in range(array.ndim))
