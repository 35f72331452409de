"""What the planner knows while it works. Every plan is given this, and a loop."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace

from matrixlog.draft.plan.editing import Namer, edited
from matrixlog.draft.ranges import Ranges, narrow_inputs
from matrixlog.program.liveness import live_after, read_before_set
from matrixlog.program.nodes import (
    Assign,
    Block,
    Call,
    Expr,
    For,
    Loop,
    Place,
    Program,
    Require,
    Stmt,
    While,
)
from matrixlog.program.walk import blocks, statements

_KEPT_RANGES = 8
"""A plan that fails goes back to a recent program, which need not be run on symbols again."""


class MustInline(Exception):
    """The plan needs these calls of helpers inlined. Planning then starts again."""

    def __init__(self, calls: list[Call]) -> None:
        self.calls = calls


@dataclass(frozen=True)
class Label:
    """What a plan did to the loop on one line of the source."""

    at: Place
    plan: str
    """One word for programs to read, such as `scan`. Without one, `words` only add to the usual."""
    words: str
    """For people, such as "a scan of total". The summary adds the names of the kernels."""


@dataclass(frozen=True)
class Checkpoint:
    program: Program
    conditions: tuple[Expr, ...]
    labels: tuple[Label, ...]
    names: Namer


class Planning:
    """`program` changes as loops are planned. A statement that no edit touched stays itself."""

    def __init__(self, program: Program) -> None:
        self.program, self.fresh, self.limits = program, Namer(program), narrow_inputs(program)
        self.conditions: list[Expr] = []
        """What plans have assumed of the arguments."""
        self.labels: list[Label] = []
        self.host_loops: set[Loop] = set()
        """Loops that a plan made for the host to run. Only their bodies are planned."""
        self.depth = 0
        """How many loops of many iterations the host runs around the loop in hand."""
        self.device_loops: set[Loop] = set()
        """Loops that a plan made, and that are no gain if the host has to run them."""
        self._ranges: dict[Program, Ranges] = {}
        self._elsewhere: frozenset[Stmt] = frozenset()

    @contextmanager
    def working_on(self, stmt: Stmt) -> Iterator[None]:
        """Lets `ranges` skip all loops but those in this statement, or in what replaces it."""
        outer, self._elsewhere = self._elsewhere, _beside(stmt, self.program.body)
        try:
            yield
        finally:
            self._elsewhere = outer

    @property
    def ranges(self) -> Ranges:
        """The prover, for the program as it now stands. It knows only of the loop in hand."""
        found = self._ranges.pop(self.program, None)
        if found is None or not found.skipped <= self._elsewhere:
            found = Ranges(self.program, self.limits, self._elsewhere)
        self._ranges[self.program] = found
        if len(self._ranges) > _KEPT_RANGES:
            del self._ranges[next(iter(self._ranges))]
        return found

    def swap(self, old: Stmt, new: Block) -> Block:
        """Puts `new` in the place of `old`, so that `ranges` can be asked about it."""
        if new != (old,):
            self.program = replace(self.program, body=replaced(self.program.body, old, new))
        return new

    def label(self, at: Place, plan: str, words: str) -> None:
        """Tells the summary what became of the loop at `at`. The labels of one line add up."""
        self.labels.append(Label(at, plan, words))

    def checkpoint(self) -> Checkpoint:
        conditions, labels = tuple(self.conditions), tuple(self.labels)
        names = deepcopy(self.fresh)
        return Checkpoint(self.program, conditions, labels, names)

    def roll_back(self, to: Checkpoint) -> None:
        """Forgets every swap, condition, label and fresh name since the checkpoint."""
        self.program, self.conditions = to.program, list(to.conditions)
        self.labels = list(to.labels)
        vars(self.fresh).update(deepcopy(vars(to.names)))  # In place: a plan may be holding it.


LoopPlan = Callable[[Planning, For], Block | None]
"""Gives a block that does what the loop does and is nearer to being kernels, or None.

The loop's bounds read no memory, and nothing that the loop changes."""


def _beside(stmt: Stmt, body: Block) -> frozenset[Stmt]:
    """The other loops, and the later requirements, from which nothing could be learnt about `stmt`.

    An earlier loop that counts something up does tell how large the count can be.
    """
    live, found, is_later = live_after(body), set[Stmt](), False

    def visit(block: Block) -> None:
        nonlocal is_later
        for each in block:
            if each is stmt:
                is_later = True
            elif isinstance(each, For | While) and stmt not in statements([each]):
                sites = (s.target for s in statements([each]) if isinstance(s, Assign))
                counts = {target.name for target in sites if target.type.is_integral}
                if is_later or not counts & live[each] & read_before_set((each,)):
                    found.add(each)
            elif is_later and isinstance(each, Require):
                found.add(each)
            else:
                for inner in blocks(each):
                    visit(inner)

    visit(body)
    return frozenset(found)


def replaced(block: Block, old: Stmt, new: Block) -> Block:
    return edited(block, lambda stmt: new if stmt is old else None)
