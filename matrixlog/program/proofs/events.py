"""What running a program on symbols lists: its accesses, within its loops."""

from dataclasses import dataclass, field

from matrixlog.program import nodes
from matrixlog.program.nodes import (
    Array,
    Load,
    Loop,
    Place,
    Store,
)
from matrixlog.program.proofs.library import z3
from matrixlog.program.proofs.solver import Term


@dataclass(eq=False)
class Access:
    array: Array
    cell: tuple[Term, ...]
    """With negative indices wrapped."""
    lengths: tuple[Term, ...]
    when: Term
    is_write: bool
    at: Place
    fold: str = ""
    """The operator, if this is half of an update such as `a[i] += x`."""
    node: Load | Store | None = None
    """None for a use of the whole array."""
    value: Term = None
    """What a read of an integer gives."""
    stmt: nodes.Stmt | None = None
    """The statement that makes the access, or that calls the helper which does."""

    def is_inside(self) -> Term:
        pairs = zip(self.cell, self.lengths, strict=True)
        return z3.And([z3.And(at >= 0, at < length) for at, length in pairs])


@dataclass(eq=False)
class Cursor:
    """An integer variable that a loop changes."""

    before: Term
    head: Term
    end: Term
    after: Term


@dataclass(eq=False)
class Run:
    """One appearance of a loop."""

    loop: Loop
    entry: "State"
    iteration: Term
    """Counted from 0."""
    index: Term
    trips: Term
    own: range = range(0)
    """The symbols that differ from one iteration to another."""
    inside: Term = None
    """The condition for starting this iteration."""
    head: "State | None" = None
    end: "State | None" = None
    """The states in which this iteration starts, and in which it hands over to the next."""
    runs_whole: bool = False
    """Whether it is a `for` loop that nothing leaves early."""
    events: list["Access | Run"] = field(default_factory=list)
    cursors: dict[str, Cursor] = field(default_factory=dict)
    counters: set[str] = field(default_factory=set)
    """The variables that advance equally in every iteration."""
    assumed: list[nodes.Require] = field(default_factory=list)
    """What the program assumed up to the end of the loop."""

    @property
    def when(self) -> Term:
        """The condition for reaching the loop."""
        return self.entry.when

    def accesses(self) -> list[Access]:
        return [a for e in self.events for a in (e.accesses() if isinstance(e, Run) else [e])]


@dataclass
class State:
    when: Term
    values: dict[str, Term]
    lengths: dict[Array, tuple[Term, ...]]

    def under(self, when: Term) -> "State":
        return State(when, dict(self.values), dict(self.lengths))
