"""The places at which a loop may end early, and its body with each of them taken or passed by."""

from collections.abc import Callable
from dataclasses import replace

from matrixlog.draft.plan.rearrange.needs import branch, without_jumps
from matrixlog.program.build import FALSE
from matrixlog.program.nodes import ASSUMED, Block, For, If, Jump, Require, Return, Stmt
from matrixlog.program.walk import jumps, statements

Exit = If | For
"""An `if` whose first arm always ends the loop and that has no other, or an inner loop that may
return."""


def with_plain_exits(block: Block, *, is_inner: bool = False) -> Block:
    """Gives each `if` that always leaves in one arm the form of an `Exit`.

    The block must have no `continue` of the loop in question. In an inner loop, only `return`
    leaves.
    """
    result: list[Stmt] = []
    for stmt in block:
        if isinstance(stmt, If):
            first, second = (_leaves(arm, is_inner) for arm in (stmt.then, stmt.otherwise))
            if first or second:
                leaving = branch(stmt, *((stmt.then, ()) if first else ((), stmt.otherwise)))
                rest = stmt.otherwise if first else stmt.then
                result += leaving, *with_plain_exits(rest, is_inner=is_inner)
                continue
            arms = (with_plain_exits(arm, is_inner=is_inner) for arm in (stmt.then, stmt.otherwise))
            result.append(branch(stmt, *arms))
        elif isinstance(stmt, For) and any(jumps([stmt])):
            result.append(replace(stmt, body=with_plain_exits(stmt.body, is_inner=True)))
        else:
            result.append(stmt)
    return tuple(result)


def _leaves(block: Block, is_inner: bool) -> bool:
    if not block or (is_inner and any(isinstance(each, Jump) for each in jumps(block))):
        return False
    last = block[-1]
    if isinstance(last, If):
        return _leaves(last.then, is_inner) and _leaves(last.otherwise, is_inner)
    return isinstance(last, Return | Jump)


def exits_of(block: Block) -> list[Exit]:
    """In the order in which an iteration comes to them."""
    found: list[Exit] = []
    for stmt in block:
        if isinstance(stmt, If):
            found += [stmt] if _leaves(stmt.then, False) else exits_of(stmt.then + stmt.otherwise)
        elif isinstance(stmt, For) and any(jumps([stmt])):
            found.append(stmt)
    return found


def passing_by(block: Block, instead: Callable[[Exit], Block], inside: For | None = None) -> Block:
    """The block with `instead(exit)` for what each exit does. The iteration then goes on."""
    result: list[Stmt] = []
    for stmt in block:
        if isinstance(stmt, If) and _leaves(stmt.then, inside is not None):
            stmt = replace(stmt, then=instead(inside or stmt))
        elif isinstance(stmt, If):
            arms = (passing_by(arm, instead, inside) for arm in (stmt.then, stmt.otherwise))
            stmt = branch(stmt, *arms)
        elif isinstance(stmt, For) and any(jumps([stmt])):
            stmt = replace(stmt, body=passing_by(stmt.body, instead, inside or stmt))
        result.append(stmt)
    return tuple(result)


def taking(block: Block, taken: Exit) -> tuple[Block, Block] | None:
    """What an iteration that is known to end at this exit does before it, and what there.

    The tests on the way are left out.
    """
    k, stmt = next((k, each) for k, each in enumerate(block) if taken in statements([each]))
    before = passing_by(block[:k], lambda _: ())
    if isinstance(stmt, For):
        message = f"the match on line {stmt.at.line} is no close call"
        return before, (stmt, Require(FALSE, ASSUMED, message, stmt.at))
    assert isinstance(stmt, If)
    if stmt is taken:
        there = without_jumps(stmt.then, "break")
        return None if there is None else (before, there)
    inner = taking(stmt.then if taken in statements(stmt.then) else stmt.otherwise, taken)
    return inner and ((*before, *inner[0]), inner[1])
