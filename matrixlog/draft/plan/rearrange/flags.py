"""Flags such as `found`, which a search changes only in the iteration that ends it."""

from dataclasses import dataclass
from functools import partial

from matrixlog.draft.plan.editing import with_blocks
from matrixlog.draft.plan.rearrange.common import carried, is_harmless, type_read
from matrixlog.draft.plan.rearrange.settling import with_constant, without_constant_branches
from matrixlog.draft.ranges import Ranges
from matrixlog.program.build import apply, const, value_of
from matrixlog.program.nodes import Assign, Block, Const, Expr, For, If, Stmt, Var
from matrixlog.program.walk import (
    assigned,
    jumps,
    statements,
    substituted,
    variables,
    variables_read,
    with_expressions,
)


@dataclass(frozen=True)
class Flag:
    name: str
    value: Const
    """What it holds at the start of every iteration."""
    stays_turned: bool
    """Whether every statement that sets it gives it another value than that."""

    def reset(self, loop: For) -> Assign:
        return Assign(Var(self.name, self.value.type), self.value, loop.at)

    def sites(self, block: Block) -> set[Assign]:
        return {
            s for s in statements(block) if isinstance(s, Assign) and s.target.name == self.name
        }

    def is_turned_if(self, test: Expr) -> bool:
        outcome = value_of(substituted(test, {self.name: self.value}))
        return variables(test) == {self.name} and outcome is not None and not outcome


def steady_flags(loop: For, ranges: Ranges) -> list[Flag]:
    body, found = loop.body, []
    for name in sorted(carried(loop)):
        value = ranges.steady_value(loop, name)
        if value is not None and const(value).type.kinds <= type_read(name, body).kinds:
            sites = Flag(name, const(value), False).sites(body)
            others = (each.value for each in sites)
            differs = all(
                is_harmless(each)
                and not variables(each) & assigned(body)
                and ranges.holds_inside(loop, apply("ne", each, const(value)))
                for each in others
            )
            found.append(Flag(name, const(value), differs))
    return found


def with_flags_kept(body: Block, flags: list[Flag]) -> Block:
    """For iterations that do not end the loop, and so take no branch that turns a flag."""
    for flag in flags:
        body = _without_branches_to(body, flag.sites(body)) if flag.stays_turned else body
    return body


def _without_branches_to(block: Block, unreached: set[Assign]) -> Block:
    for stmt in block:
        if stmt in unreached:
            return ()
        if any(jumps([stmt])):
            break
    return tuple(with_blocks(s, partial(_without_branches_to, unreached=unreached)) for s in block)


def as_if_unturned(body: Block, flag: Flag) -> Block | None:
    """For finding out only whether an iteration turns the flag, which its last statement tests.

    Until it does, the flag has its first value, and afterwards nothing turns it back.
    """
    *before, last = body
    if not (flag.stays_turned and isinstance(last, If) and flag.is_turned_if(last.test)):
        return None
    if len({each.value for each in flag.sites(body)} - {flag.value}) != 1:
        return None
    if any(jumps(before)) or not any(flag.name in variables_read(s) for s in statements(before)):
        return None
    put = partial(with_constant, name=flag.name, value=flag.value)
    return *without_constant_branches(tuple(with_expressions(s, put) for s in before)), last


def with_flag_turned(path: Block, flag: Flag) -> Block:
    """For the iteration that has turned the flag: the branches to its one site are taken."""
    if len(sites := flag.sites(path)) != 1:
        return path
    result: list[Stmt] = []
    for stmt in path:
        if isinstance(stmt, If) and not sites.isdisjoint(statements([stmt])):
            arm = stmt.otherwise if sites.isdisjoint(statements(stmt.then)) else stmt.then
            result += with_flag_turned(arm, flag)
        else:
            result.append(stmt)
    return tuple(result)
