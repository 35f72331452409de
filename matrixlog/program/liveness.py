"""Which variables still matter after each statement."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from matrixlog.program.nodes import Assign, Block, Const, For, If, Jump, Opaque, Return, Stmt, While
from matrixlog.program.walk import variables_read

Names = frozenset[str]
_READ_BY_BODY: WeakKeyDictionary[For | While, Names] = WeakKeyDictionary()
"""Every loop around a loop asks this of it, and the planner asks again for each candidate."""


@dataclass
class _Targets:
    """What is live where `break` and `continue` lead."""

    after: Names = frozenset()
    head: Names = frozenset()


def dead_assignments(block: Block) -> list[Assign]:
    """Those whose value nothing reads."""
    found = live_after(block).items()
    return [s for s, live in found if isinstance(s, Assign) and s.target.name not in live]


def live_after(block: Block) -> dict[Stmt, Names]:
    """For each statement, the variables whose values when it ends may be read later."""
    found: dict[Stmt, Names] = {}
    _live(block, frozenset(), _Targets(), found)
    return found


def read_before_set(block: Block) -> Names:
    """The variables whose values at the start of the block it may read."""
    return _live(block, frozenset(), _Targets(), None)


def _read_by_body(loop: For | While) -> Names:
    if loop not in _READ_BY_BODY:
        _READ_BY_BODY[loop] = read_before_set(loop.body)
    return _READ_BY_BODY[loop]


def _always_runs(loop: For) -> bool:
    """Whether it is such as `range(3)`, so that what its body sets is set after it."""
    ends = [each.value for each in (loop.start, loop.stop, loop.step) if isinstance(each, Const)]
    return len(ends) == 3 and bool(ends[2]) and bool(range(*ends))


def _live(block: Block, live: Names, targets: _Targets, found: dict[Stmt, Names] | None) -> Names:
    for stmt in reversed(block):
        if found is not None:
            found[stmt] = live
        live = _step(stmt, live, targets, found) | variables_read(stmt)
    return live


def _step(stmt: Stmt, live: Names, targets: _Targets, found: dict[Stmt, Names] | None) -> Names:
    match stmt:
        case Assign():
            return live - {stmt.target.name}
        case If():
            return _live(stmt.then, live, targets, found) | _live(
                stmt.otherwise, live, targets, found
            )
        case Jump():
            return targets.after if stmt.kind == "break" else targets.head
        case Return():
            return frozenset()
        case For() | While():
            own = {stmt.index.name} if isinstance(stmt, For) else set()
            head = live | (_read_by_body(stmt) - own)
            if isinstance(stmt, While):
                head |= variables_read(stmt)
            if found is not None:
                _live(stmt.body, head, _Targets(live, head), found)
            if isinstance(stmt, For) and _always_runs(stmt):
                return _live(stmt.body, head, _Targets(live, head), None) - own
            return head
        case Opaque():  # It may break or continue.
            return live | targets.after | targets.head
    return live
