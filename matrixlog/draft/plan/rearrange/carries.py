"""Frees a loop of the variables that it hands on, where an iteration can work them out itself."""

from dataclasses import replace

from matrixlog.draft.plan.editing import invariance, renamed
from matrixlog.draft.plan.kernels import is_short, long_loops
from matrixlog.draft.plan.rearrange.common import (
    afresh,
    carried,
    not_for_the_host,
    type_read,
    with_values,
)
from matrixlog.draft.plan.rearrange.counters import with_closed_counter
from matrixlog.draft.plan.rearrange.cycles import with_closed_cycle
from matrixlog.draft.plan.rearrange.needs import needed, without_jumps
from matrixlog.draft.plan.spreading import can_be_in_a_kernel
from matrixlog.draft.plan.state import Planning, replaced
from matrixlog.program.build import apply, minus
from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import NOWHERE, Assign, Bind, Block, For, If, Op, Stmt, Var
from matrixlog.program.scalars import Type
from matrixlog.program.walk import (
    arrays_made,
    arrays_read,
    arrays_written,
    assigned,
    blocks,
    expressions,
    jumps,
    statements,
    variables,
)

_MAX_REPEATED = 24
"""Statements that an iteration does again for the one before it. More are better done once."""


def with_fewer_carries(state: Planning, loop: For) -> Block | None:
    """The loop with its counters in closed form, and its lagging values worked out afresh."""
    if loop.role or (long_loops(loop.body) and not can_be_in_a_kernel(loop)):
        return None
    block: Block = (loop,)
    for depth in (0, 1):
        while change := _next_change(state, block, depth):
            block = replaced(block, change[0], state.swap(*change))
    if block == (loop,):
        return None
    for each in _outermost(block):
        not_for_the_host(state, each)
    left = {each.at for each in statements(block) if isinstance(each, For)}
    for stmt in statements([loop]):
        if isinstance(stmt, For) and stmt.at not in left:
            state.label(stmt.at, "closed form", "a formula, on the host")
    return block


def _next_change(state: Planning, block: Block, depth: int) -> tuple[For, Block] | None:
    """`depth` 1 looks at the loops just inside the outermost, which could be a second axis."""
    loops = _outermost(block)
    for loop in [each for root in loops for each in _outermost(root.body)] if depth else loops:
        if depth and (is_short(loop) or long_loops(loop.body) or not _only_maps(loop)):
            continue
        for name in sorted(carried(loop)):
            for rewrite in (with_closed_counter, _recomputed, with_closed_cycle)[: 3 - depth]:
                if (new := rewrite(state, loop, name)) is not None:
                    return loop, new
    return None


def _outermost(block: Block) -> list[For]:
    inner = (each for stmt in block if isinstance(stmt, If) for each in blocks(stmt))
    return [each for each in block if isinstance(each, For)] + [
        each for arm in inner for each in _outermost(arm)
    ]


def _only_maps(loop: For) -> bool:
    written = arrays_written(loop.body)
    return bool(written) and not written & arrays_read(loop.body)


def _recomputed(state: Planning, loop: For, name: str) -> Block | None:
    """`prev = x[i]` at the end of an iteration becomes `prev = x[i - 1]` at the start of the next.

    The value must depend on nothing that the loop changes, but for the index.
    """
    body = without_jumps(loop.body)
    if body is None or any(jumps(body)) or not all(map(invariance(loop), (loop.start, loop.step))):
        return None
    maker = needed(_set_either_way(body, name, _is_only_compared(state, loop, name)), {name})
    changed = arrays_written(loop.body) | arrays_made(loop.body)
    changed |= {a for s in statements(loop.body) if isinstance(s, Bind) for a in s.targets}
    aliases = state.ranges.judge.aliases.within(loop)
    if (
        name in _read_after(maker, name)
        or read_before_set(maker) & assigned(loop.body)
        or any(aliases.may_be_one(a, b) for a in arrays_read(maker) for b in changed)
        or long_loops(maker)
        or len(list(statements(maker, helpers=True))) > _MAX_REPEATED
    ):
        return None
    of = type_read(name, loop.body)
    variable, first = Var(name, of), Var(state.fresh(f"{name}_first"), of)
    names = {each: state.fresh(f"{each}_before") for each in sorted(assigned(maker) - {name})}
    earlier = with_values(renamed(maker, names), {loop.index.name: minus(loop.index, loop.step)})
    is_first = apply("eq", loop.index, loop.start)
    choice = If(is_first, (Assign(variable, first, loop.at),), _shortened(earlier), maker[-1].at)
    state.label(loop.at, "", f"each works out {name} afresh")
    return Assign(first, variable, loop.at), replace(loop, body=(*afresh(choice), *loop.body))


def _is_only_compared(state: Planning, loop: For, name: str) -> bool:
    """Whether the variable's value matters only as far as `==` can tell: 0.0 is as good as -0.0."""
    every = [part for stmt in statements(loop.body) for part in expressions(stmt)]
    compared = [a for p in every if isinstance(p, Op) and p.meaning in ("eq", "ne") for a in p.args]
    reads, tests = (
        sum(isinstance(each, Var) and each.name == name for each in found)
        for found in (every, compared)
    )
    return reads == tests and name not in state.ranges.judge.live[loop]


def _set_either_way(block: Block, name: str, takes_floats: bool) -> Block:
    """Adds `prev = v` after a branch that always leaves it so, as `if v != prev: prev = v`."""
    result: list[Stmt] = []
    for stmt in block:
        result.append(stmt)
        if not isinstance(stmt, If):
            continue
        sites = [[s for s in arm if name in assigned([s])] for arm in blocks(stmt)]
        last = next(reversed(sites[0] or sites[1]), None)
        if not isinstance(last, Assign) or variables(last.value) & assigned([stmt]):
            continue
        is_set = [bool(each) and getattr(each[-1], "value", None) == last.value for each in sites]
        if isinstance(test := stmt.test, Op) and test.meaning in ("eq", "ne"):
            others = [e for e in test.args if not (isinstance(e, Var) and e.name == name)]
            is_exact = takes_floats or all(each.type.is_integral for each in test.args)
            equal_arm = int(test.meaning == "ne")
            is_set[equal_arm] |= others == [last.value] and is_exact and not sites[equal_arm]
        result += [replace(last)] * all(is_set)
    return tuple(result)


def _read_after(block: Block, name: str) -> frozenset[str]:
    """What is read before it is set, if the variable is read at the end of the block."""
    variable = Var(name, Type.of(int))
    return read_before_set((*block, Assign(variable, variable, NOWHERE)))


def _shortened(block: Block) -> Block:
    """`x = a[i]; prev = x` as `prev = a[i]`."""
    match block:
        case (*before, Assign(passed, value), Assign(target, same) as last) if passed == same:
            return _shortened((*before, replace(last, target=target, value=value)))
    return block
