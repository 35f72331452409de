"""Gives the plainest names that are free to the variables that lowering and tuning have made."""

import re
from dataclasses import replace

from matrixlog.draft.plan.editing import edited, renamed
from matrixlog.draft.plan.kernels import spread_loops
from matrixlog.draft.plan.planner import on_the_host
from matrixlog.draft.tune.cells import plain_stop
from matrixlog.draft.tune.effects import mentioned
from matrixlog.draft.tune.registers import SUFFIX
from matrixlog.draft.tune.tuning import Tuning, body_of, is_kernel, is_plain, nested
from matrixlog.program.nodes import Assign, Block, For, Stmt
from matrixlog.program.walk import assigned, statements


def of_vanished_arrays(tuning: Tuning) -> Block:
    """The variable that has replaced an array takes its name, unless something else has that."""
    names, body = assigned(tuning.body), tuning.body
    taken = names | _given(tuning)
    wanted = {name: name.removesuffix(SUFFIX) for name in names if tuning.fresh.has_made(name)}
    free = {old: new for old, new in wanted.items() if new not in taken}
    return renamed(body, free) if free else body


def without_numbers(tuning: Tuning) -> Block:
    """`row_5` becomes `row` in a kernel that has no other, if nothing of the user's is called so.

    What is known of an integer is known by its name, so those that are no index keep theirs.
    """
    every = list(statements(tuning.body, helpers=True))
    ours = {s.index.name for s in every if isinstance(s, For) and s.is_implicit}
    ours |= set(filter(tuning.fresh.has_made, assigned(every)))
    ours -= {s.target.name for s in every if isinstance(s, Assign) and _must_stay(tuning, s)}
    ours -= {s.index.name for s in every if isinstance(s, For) and not s.is_implicit}
    ours -= {name for stmt in on_the_host(tuning.body) for name in tuning.live[stmt]}
    taken = _given(tuning) | assigned(every) - ours

    def rule(root: Stmt) -> Block | None:
        if not is_plain(root):
            return (root,) if is_kernel(root) else None
        used, names = taken | assigned([root]), {}
        for name in sorted(assigned([root]) & ours):
            if (plain := re.sub(r"_\d+$", "", name)) not in used and _is_numbered(tuning, name):
                names[name] = plain
                used.add(plain)
        return renamed((root,), names) if names else (root,)

    return edited(tuning.body, rule)


def _must_stay(tuning: Tuning, stmt: Assign) -> bool:
    return stmt.target.type.family == "int" or not tuning.fresh.has_made(stmt.target.name)


def _is_numbered(tuning: Tuning, name: str) -> bool:
    """Whether its number only tells it from another, unlike that of `acc_2` for `acc[i, 2]`."""
    return not tuning.fresh.has_made(name) or bool(re.search(rf"{SUFFIX}_\d+$", name))


def with_plain_stops(tuning: Tuning) -> Block:
    """`range(max(n - 2, 0))` as `range(n - 2)`."""

    def rule(root: Stmt) -> Block | None:
        if not is_plain(root):
            return (root,) if is_kernel(root) else None
        loops = spread_loops(root)
        if all(plain_stop(each) is each.stop for each in loops):
            return (root,)
        return (nested([replace(each, stop=plain_stop(each)) for each in loops], body_of(root)),)

    return edited(tuning.body, rule)


def _given(tuning: Tuning) -> set[str]:
    arrays = (*mentioned(tuning.body), *tuning.program.arrays)
    return {each.variable.name for each in tuning.program.scalars} | {a.name for a in arrays}
