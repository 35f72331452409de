"""Gives the plainest names that are free to the variables that lowering and tuning have made."""

import itertools
import re
from dataclasses import replace

from matrixlog.draft.plan.editing import edited, renamed
from matrixlog.draft.plan.kernels import spread_loops
from matrixlog.draft.plan.planner import on_the_host
from matrixlog.draft.tune.cells import plain_stop
from matrixlog.draft.tune.effects import mentioned, without
from matrixlog.draft.tune.registers import SUFFIX
from matrixlog.draft.tune.tuning import Tuning, body_of, is_kernel, is_plain, nested
from matrixlog.program.nodes import Assign, Block, For, Stmt
from matrixlog.program.walk import assigned, statements


def plainest(tuning: Tuning) -> Block:
    """In each kernel `row_5` becomes `row`, and `flux_cell_3` becomes `flux` if that array is gone.

    What is known of an integer is known by its name, so two that are no indices never share one.
    """
    every = list(statements(tuning.body, helpers=True))
    sites = [each for each in every if isinstance(each, Assign)]
    loops = [each for each in every if isinstance(each, For)]
    cells = {s.target.name for s in sites if tuning.fresh.has_made(s.target.name)}
    ours = {name for name in cells if SUFFIX in name} | {s.index.name for s in loops}
    ours -= {s.index.name for s in loops if not s.is_implicit}
    ours -= {s.target.name for s in sites} - cells
    ours -= {name for stmt in on_the_host(tuning.body) for name in tuning.live[stmt]}
    plain = [each for each in on_the_host(tuning.body) if is_plain(each)]
    ours -= assigned(without(tuning.body, *plain))
    integers = {s.target.name for s in sites if s.target.type.family == "int"}
    arrays = (*mentioned(tuning.body), *tuning.program.arrays)
    taken = {each.variable.name for each in tuning.program.scalars} | {a.name for a in arrays}
    taken |= assigned(every) - ours
    given, shared = set(taken), set[str]()

    def rule(root: Stmt) -> Block | None:
        if not is_plain(root):
            return (root,) if is_kernel(root) else None
        names: dict[str, str] = {}
        for stmt in (each for each in statements([root]) if isinstance(each, For | Assign)):
            name = (stmt.index if isinstance(stmt, For) else stmt.target).name
            if name in ours and name and name not in names:
                is_alone = name in integers
                names[name] = _free(
                    name, given, taken | {*names.values()} | (shared if is_alone else set())
                )
                (taken if is_alone else shared).add(names[name])
        return renamed((root,), names)

    return edited(tuning.body, rule)


def _free(name: str, given: set[str], taken: set[str]) -> str:
    stem = re.sub(rf"{SUFFIX}.*" if SUFFIX in name else r"_\d+$", "", name) or name
    # A variable beside its array is that array's cell.
    stem += SUFFIX * (SUFFIX in name and stem in given)
    numbered = (f"{stem}_{number}" for number in itertools.count(2))
    return next(each for each in itertools.chain([stem], numbered) if each not in taken)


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
