"""What the plans that rearrange a loop have in common."""

from collections.abc import Mapping
from dataclasses import replace

from matrixlog.draft.plan.editing import arrays_used, edited
from matrixlog.draft.plan.kernels import is_short, long_loops
from matrixlog.draft.plan.nests import operation_may_raise
from matrixlog.draft.plan.state import Planning
from matrixlog.draft.plan.tidy import in_every_function
from matrixlog.program.build import ONE, apply, from_terms, minus, terms, value_of
from matrixlog.program.liveness import Names, read_before_set
from matrixlog.program.nodes import (
    Allocate,
    Array,
    Assign,
    Bind,
    Block,
    Call,
    Expr,
    For,
    HostCall,
    Load,
    Op,
    Stmt,
    Store,
    Var,
)
from matrixlog.program.scalars import INT, Type
from matrixlog.program.walk import (
    arrays_made,
    arrays_read,
    assigned,
    expressions,
    parts,
    rewritten,
    statements,
    variables,
    variables_read,
    with_expressions,
)


def carried(loop: For) -> Names:
    """The variables that one iteration may hand to the next."""
    return read_before_set(loop.body) & assigned(loop.body)


def is_harmless(expr: Expr) -> bool:
    """Whether it reads no memory and cannot raise."""
    return not any(
        isinstance(part, Load | Call) or (isinstance(part, Op) and operation_may_raise(part))
        for part in parts(expr)
    )


def is_stepping(loop: For) -> bool:
    """Whether every iteration seems to update the same arrays all over, as time steps do.

    This only saves the time that the prover would take to turn such a loop down.
    """
    if not long_loops(loop.body):
        return False
    every = list(statements(loop.body))
    moving = {loop.index.name} | carried(loop)
    while more := {
        name
        for each in every
        if isinstance(each, Assign | For) and variables_read(each) & moving
        for name in [(each.target if isinstance(each, Assign) else each.index).name]
        if name not in moving
    }:
        moving |= more
    shared = arrays_read(loop.body) - arrays_made(loop.body)
    return any(
        isinstance(stmt, Store) and stmt.array in shared and not variables(*stmt.index) & moving
        for inner in every
        if isinstance(inner, For) and not is_short(inner)
        for stmt in statements(inner.body)
    )


def may_be_rearranged(state: Planning, loop: For) -> bool:
    """Whether it is a long loop of the source, each of whose arrays has one name.

    What it makes inside must also be made nowhere else, and not be seen outside.
    """
    if loop.role or is_short(loop):
        return False
    if any(isinstance(each, Bind | HostCall) for each in statements(loop.body)):
        return False
    judge, inside = state.ranges.judge, set(statements(loop.body))
    outside = (s for s in statements(state.program.body) if s not in inside)
    remade = {each.array for each in outside if isinstance(each, Allocate)}
    own = {each.array for each in inside if isinstance(each, Allocate)}
    if any(each in remade or judge.is_used_outside(loop, each) for each in own):
        return False
    used, aliases = arrays_used(loop.body), judge.aliases.within(loop)
    return not any(first in used and second in used for first, second in aliases.shared)


def not_for_the_host(state: Planning, loop: For) -> For:
    """Marks a new loop that is a gain only if it becomes kernels as a whole."""
    state.device_loops.add(loop)
    return loop


def iteration_number(loop: For) -> Expr:
    """How many iterations came before this one."""
    if value_of(loop.step) == -1:
        return minus(loop.start, loop.index)
    done = minus(loop.index, loop.start)
    return done if loop.step == ONE else apply("floor_divide", done, loop.step)


def with_values(block: Block, values: Mapping[str, Expr]) -> Block:
    """The block with these values for variables that it never sets, and its sums gathered."""

    def put(part: Expr) -> Expr | None:
        if isinstance(part, Var):
            return values.get(part.name)
        if not isinstance(part, Op) or not variables(part) & values.keys():
            return None
        new = Op(part.operator, tuple(rewritten(a, put) for a in part.args), part.type, part.at)
        is_sum = part.meaning in ("add", "subtract") and all(a.type == INT for a in new.args)
        # A term that cancels must not take an error with it.
        is_sum = is_sum and all(isinstance(t, Var) or t == ONE for a in new.args for t in terms(a))
        return from_terms(terms(new)) if is_sum else new

    return tuple(with_expressions(each, lambda e: rewritten(e, put)) for each in block)


def afresh(*block: Stmt) -> Block:
    """A copy that shares no node with the program, so that the prover tells the two apart."""
    return in_every_function(block, tuple)


def type_read(name: str, block: Block) -> Type:
    """All the classes that the variable may have where the block reads it."""
    reads = [p for s in statements(block) for p in expressions(s) if isinstance(p, Var)]
    return Type(frozenset().union(*(each.type.kinds for each in reads if each.name == name)))


def with_arrays(block: Block, others: Mapping[Array, Array]) -> Block:
    """The block, and the helpers that it calls, with other arrays of the same shapes."""

    def redirect(part: Expr) -> Expr | None:
        if isinstance(part, Load) and part.array in others:
            index = tuple(rewritten(at, redirect) for at in part.index)
            return Load(others[part.array], index, part.at)
        return None

    def restate(stmt: Stmt) -> Block | None:
        if isinstance(stmt, Allocate) and isinstance(stmt.fill, Array) and stmt.fill in others:
            return (replace(stmt, fill=others[stmt.fill]),)
        if isinstance(stmt, Store) and stmt.array in others:
            return (replace(stmt, array=others[stmt.array]),)
        return None

    def change(body: Block) -> Block:
        new = (with_expressions(each, lambda e: rewritten(e, redirect)) for each in body)
        return edited(tuple(new), restate)

    return in_every_function(block, change)
