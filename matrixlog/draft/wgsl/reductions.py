"""Prints what a kernel that folds into variables does before its iterations and after them.

Each invocation folds into variables of its own. A tree in workgroup memory combines them, and each
workgroup leaves its result in an array.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from matrixlog.draft.intervals import LIMITS, MAX_STEPS, hull, is_inside, of_type, overlap
from matrixlog.draft.plan.kernels import Choice
from matrixlog.draft.runtime.grid import LANES
from matrixlog.draft.runtime.storage import wgsl_type
from matrixlog.draft.wgsl.bodies import Body, indented
from matrixlog.draft.wgsl.code import Code, binary, integer
from matrixlog.draft.wgsl.launch import Partial
from matrixlog.draft.wgsl.module import Binding
from matrixlog.program.build import apply, const
from matrixlog.program.folds import Fold
from matrixlog.program.nodes import Assign, Var
from matrixlog.program.scalars import INT, Type
from matrixlog.program.walk import statements

if TYPE_CHECKING:
    from matrixlog.draft.wgsl.entries import Entry

IDENTITIES = {"add": 0, "multiply": 1, "bit_xor": 0}
"""The other operators do not mind a term twice, so each invocation starts from the host's value."""
ORDER = "iteration"


def share_of(fold: Fold) -> Var:
    """An invocation's part of a fold, under a name that no variable of the program has."""
    return Var(f"{fold.variable.name} share", fold.variable.type)


def _declare(entry: "Entry", fold: Fold, carrier: str, *shares: Var) -> None:
    """Tells the analysis of integers what the parts of a fold can be."""
    if carrier not in LIMITS:
        return
    ranges, bounds = entry.ranges, overlap(LIMITS[carrier], of_type(fold.variable.type))
    if fold.variable.type.dtype == np.uint64 or fold.operator not in IDENTITIES:
        bounds = LIMITS[carrier]
    if fold.operator == "add":
        low, high = hull(
            (0, 0), *(ranges.intervals(each.term, None) for each in fold.updates.values())
        )
        bounds = (
            overlap(bounds, (low * MAX_STEPS, high * MAX_STEPS))
            if not fold.variable.type.limits
            else bounds
        )
    for share in shares:
        ranges.intervals.declare(share.name, bounds)
        ranges.python_intervals.declare(share.name, bounds)


@dataclass(frozen=True)
class _Slot:
    """One value that goes through the tree."""

    own: Code
    tile: str
    partial: Partial


def around(entry: "Entry") -> tuple[list[str], list[str]]:
    """The lines that start an invocation's folds, and those that finish the workgroup's."""
    kernel, body = entry.kernel, Body(entry, None)
    if not kernel.is_reduction:
        return [], []
    slots: list[_Slot] = []
    starts: list[str] = []
    steps: list[str] = []
    for fold in kernel.sums:
        slot = _slot(entry, fold.variable.name, fold.variable)
        share = share_of(fold)
        entry.shared[share.name] = slot.own
        _declare(entry, fold, slot.own.carrier, share)
        first = const(IDENTITIES[fold.operator]) if fold.operator in IDENTITIES else None
        start = (
            body.as_type(first, share.type, slot.own.carrier)
            if first
            else _incoming(entry, fold.variable, slot)
        )
        slots.append(slot)
        starts.append(f"{slot.own.text} = {start.text};")
        steps.append(_combine(entry, fold, slot))
    for choice in kernel.choices:
        order = _slot(
            entry, f"{choice.variables[0].name}_order", None, f"{choice.variables[0].name} "
        )
        kept = [_slot(entry, each.name, each) for each in choice.variables]
        entry.orders |= dict.fromkeys(choice.sites, order.own)
        slots += [order, *kept]
        starts.append(f"{order.own.text} = -1;")
        if choice.contest:
            starts.append(
                f"{kept[0].own.text} = {_incoming(entry, choice.variables[0], kept[0]).text};"
            )
        steps += _choose(body, choice, order, kept)
    axes = "xyz"[: len(entry.launch.counts)][::-1]
    group = flat(
        [Code(f"group.{axis}", "u32") for axis in axes],
        [Code(f"workgroups.{axis}", "u32") for axis in axes],
    )
    own = entry.module.local("part")
    return starts, [
        *(f"{each.tile}[lane] = {_stored(each.own).text};" for each in slots),
        f"for (var reach = {LANES // 2}u; reach > 0; reach /= 2) {{",
        "    workgroupBarrier(); // Publishes the previous round's results.",
        "    if lane < reach {",
        *indented(indented(steps)),
        "    }",
        "}",
        "if lane == 0 {",
        f"    let {own} = {group.text};",
        *(f"    {each.partial.binding}[{own}] = {_result(body, each).text};" for each in slots),
        "}",
    ]


def _result(body: Body, slot: _Slot) -> Code:
    """A workgroup's result, watched for an overflow like any other that leaves the kernel."""
    code, variable = Code(f"{slot.tile}[0]", slot.own.carrier), slot.partial.variable
    if variable is None or variable.type.family not in ("float", "complex"):
        return code
    every = statements(body.entry.kernel.body)
    body.at = next(s.at for s in every if isinstance(s, Assign) and s.target.name == variable.name)
    return body.watched(variable, code)


def flat(positions: list[Code], counts: list[Code]) -> Code:
    """A position in several axes as one number. The last axis varies fastest."""
    number = positions[0]
    for position, count in zip(positions[1:], counts[1:], strict=True):
        number = binary(binary(number, "*", count), "+", position)
    return number


def _stored(own: Code) -> Code:
    return Code(f"u32({own.text})", "u32") if own.carrier == "bool" else own


def _dtype(entry: "Entry", variable: Var) -> str:
    """What holds a variable's partial results, and whatever it began with, such as 10**18."""
    of = variable.type
    if of.family != "int":
        return of.dtype.name
    is_own = len(of.kinds) == 1 and not of.can_be_python
    if any(
        f.variable.name == variable.name and f.operator in IDENTITIES for f in entry.kernel.sums
    ):
        return of.dtype.name if is_own or of.dtype == np.uint64 else "int64"
    interval = entry.ranges.intervals.variable(variable.name, None) or LIMITS["i64"]
    if is_own and is_inside(interval, of.limits[0]):
        return of.dtype.name
    return (
        "int32"
        if is_inside(interval, LIMITS["i32"])
        else "uint64"
        if interval[1] >= 2**63
        else "int64"
    )


def _slot(entry: "Entry", label: str, variable: Var | None, key: str = "") -> _Slot:
    module, of = entry.module, variable.type if variable else Type.of(int)
    dtype = _dtype(entry, variable) if variable else "int32"
    cells = wgsl_type(np.dtype(dtype))
    key, scope = key or label, entry.launch.entry
    own = Code(module.name((scope, key), f"my_{label}"), "bool" if of.family == "bool" else cells)
    tile = module.name((scope, key, "tile"), f"{label}_tile")
    partial = Partial(module.name((scope, key, "parts"), f"{label}_parts"), variable, dtype)
    module.variables[own.text] = f"var<private> {own.text}: {own.carrier};"
    module.variables[tile] = f"var<workgroup> {tile}: array<{cells}, {LANES}>;"
    module.bindings[partial.binding] = Binding(
        partial.binding, f"array<{cells}>", "storage, read_write"
    )
    entry.launch.partials[key] = partial
    if variable:
        entry.shared[variable.name] = own
    return _Slot(own, tile, partial)


def _incoming(entry: "Entry", variable: Var, slot: _Slot) -> Code:
    return entry.from_host(variable, slot.own.carrier)


def _combine(entry: "Entry", fold: Fold, slot: _Slot) -> str:
    body, share = Body(entry, None), share_of(fold)
    body.at = entry.kernel.root.at
    mine, other = Var(f"mine {share.name}", share.type), Var(f"other {share.name}", share.type)
    _declare(entry, fold, slot.own.carrier, mine, other)
    for variable, lane in ((mine, "lane"), (other, "lane + reach")):
        cell = Code(
            f"{slot.tile}[{lane}]", "u32" if slot.own.carrier == "bool" else slot.own.carrier
        )
        body.locals[variable.name] = (
            binary(cell, "!=", integer(0)) if slot.own.carrier == "bool" else cell
        )
    if slot.own.carrier in LIMITS and fold.operator not in IDENTITIES:
        mine, other = (Var(each.name, INT) for each in (mine, other))  # Nothing here can wrap.
    operator = (
        {"minimum": "min", "maximum": "max", "fmin": "min", "fmax": "max"}.get(fold.operator)
        if mine.type == INT
        else None
    )
    combined = body.as_type(
        apply(operator or fold.operator, mine, other), share.type, slot.own.carrier
    )
    if combined.sides and combined.sides[0].text == f"{slot.tile}[lane]":
        return f"{slot.tile}[lane] {combined.sides[1]}= {combined.sides[2].text};"
    return f"{slot.tile}[lane] = {_stored(combined).text};"


def _choose(body: Body, choice: Choice, order: _Slot, kept: list[_Slot]) -> list[str]:
    mine, others = (
        [Code(f"{each.tile}[{lane}]", each.own.carrier) for each in (order, *kept)]
        for lane in ("lane", "lane + reach")
    )
    return preferring(body, choice, mine, others)


def preferring(body: Body, choice: Choice, own: list[Code], others: list[Code]) -> list[str]:
    """Takes over another choice if the loop would have preferred it.

    Each list has the number of the iteration that was chosen, or -1, and then the variables.
    """
    (mine, best), (other, rival) = (
        [f"u32({each.text})" if each.carrier == "bool" else each.text for each in side[:2]]
        for side in (own, others)
    )
    wins = f"{other} > {mine}"
    if choice.contest and (contest := choice.contest.contest):
        tie = f"{other} {'>' if contest.ties_win else '<'} {mine}"
        better = f"{rival} {'<' if contest.operator == 'min' else '>'} {best}"
        wins = f"{better} || ({rival} == {best} && {tie})"
        if choice.nan_wins:
            nans = [body.helper("is_nan", own[1].carrier, each).text for each in (rival, best)]
            wins += f" || ({nans[0]} && (!{nans[1]} || {tie}))"
        wins = f"{other} >= 0 && ({mine} < 0 || {wins})"
    moves = [f"{a.text} = {b.text};" for a, b in zip(own, others, strict=True)]
    return [f"if {wins} {{", *indented(moves), "}"]
