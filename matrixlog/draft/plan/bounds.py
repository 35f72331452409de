"""Has the host work out the bounds of a loop first, where they are not plain."""

from dataclasses import replace

from matrixlog.draft.plan.editing import invariance
from matrixlog.draft.plan.guards import certain_loads
from matrixlog.draft.plan.state import Planning
from matrixlog.program.nodes import Assign, Bind, Block, Dim, Expr, For, Load, Var
from matrixlog.program.scalars import INT
from matrixlog.program.walk import arrays_written, rewritten, statements, with_expressions


def has_plain_bounds(loop: For) -> bool:
    """Whether they read no memory, and nothing that the loop goes on to change."""
    return all(map(invariance(loop), (loop.start, loop.stop, loop.step)))


def with_plain_bounds(state: Planning, loop: For) -> Block:
    """Names the bounds. A cell that they read, and the loop cannot change, is read once for all."""
    is_invariant, aliases = invariance(loop), state.ranges.judge.aliases.within(loop)
    cells: dict[Load, Var] = {
        load: Var(state.fresh(f"{load.array.name}_cell"), load.type)
        for load in dict.fromkeys(x for end in (loop.start, loop.stop) for x in certain_loads(end))
        if all(map(is_invariant, (*load.index, Dim(load.array, 0))))
        and not any(aliases.may_be_one(load.array, each) for each in arrays_written(loop.body))
        and not any(isinstance(each, Bind) for each in statements(loop.body))
    }
    first = [Assign(name, load, loop.at) for load, name in cells.items()]

    def named(part: Expr) -> Expr | None:
        return replace(cells[part]) if isinstance(part, Load) and part in cells else None

    new = with_expressions(loop, lambda expr: rewritten(expr, named))
    assert isinstance(new, For)
    for part in ("start", "stop", "step"):
        if not is_invariant(value := getattr(new, part)):
            first.append(Assign(Var(state.fresh(f"{loop.index.name}_{part}"), INT), value, loop.at))
            new = replace(new, **{part: first[-1].target})  # type: ignore[arg-type]
    if loop in state.device_loops:
        state.device_loops.add(new)
    return *first, new
