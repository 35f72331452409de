"""What the passes that keep scalars on the device share: folds, and cells for their results."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from matrixlog.draft.precision import keeps_doubles, widest_dtype
from matrixlog.draft.tune.tuning import (
    Tuning,
    is_host_loop,
    is_kernel,
)
from matrixlog.program.build import ZERO, apply, const
from matrixlog.program.folds import Fold, fold_of
from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import (
    Array,
    Assign,
    Block,
    Const,
    Expr,
    For,
    Load,
    Stmt,
    Var,
)
from matrixlog.program.scalars import BOOL, FLOAT, INT, Type
from matrixlog.program.walk import (
    assigned,
    blocks,
    jumps,
)

_TO_PYTHON = {BOOL: "truth", INT: "truncate", FLOAT: "to_float"}


@dataclass(frozen=True, eq=False)
class Site:
    """A statement of the host, or a kernel, and where it stands."""

    stmt: Stmt
    block: Block
    loops: tuple[Stmt, ...]


def host_sites(block: Block, loops: tuple[Stmt, ...] = ()) -> Iterator[Site]:
    for stmt in block:
        yield Site(stmt, block, loops)
        for inner in () if is_kernel(stmt) else blocks(stmt):
            yield from host_sites(inner, (*loops, stmt) if is_host_loop(stmt) else loops)


def finishable_fold(root: For, name: str) -> Fold | None:
    """How a kernel folds into a variable, if another kernel could finish that."""
    fold = fold_of(root, name)
    if fold is None or fold.contest or name not in read_before_set(root.body):
        return None
    of = fold.variable.type
    terms = {each.term.type.family for each in fold.updates.values()}
    is_mixed = fold.operator != "add" and terms != {of.family}
    return None if is_mixed or identity_of(fold) is None else fold


def identity_of(fold: Fold) -> Const | None:
    of = fold.variable.type
    low: float | None
    high: float | None
    if of.family == "float":
        low, high = -math.inf, math.inf
    elif len(of.limits) == 1 and not of.can_be_python:
        low, high = of.limits[0]
    else:
        low, high = (False, True) if of.family == "bool" else (None, None)
    found: dict[str, float | None] = {"add": 0, "or": False, "and": True, "bit_or": 0}
    found |= {"max": low, "maximum": low, "min": high, "minimum": high}
    kind = next(iter(of.kinds)) if len(of.kinds) == 1 else of.dtype.type
    value = found.get(fold.operator)
    return None if value is None else const(kind(value))


def start_of(site: Site, name: str) -> Assign | None:
    """The assignment that gives a fold its first value, if nothing else reads that."""
    for stmt in reversed(site.block[: site.block.index(site.stmt)]):
        if isinstance(stmt, Assign) and stmt.target.name == name:
            return stmt
        if name in read_before_set((stmt,)) | assigned([stmt]) or any(jumps([stmt])):
            break
    return None


def fits_a_cell(of: Type) -> bool:
    """Whether one dtype holds all that a variable can be."""
    if of.family == "int":
        return len(of.kinds) == 1 or of.kinds == {int, np.int64}
    return (
        of.family in ("float", "bool")
        and all(Type.of(kind).family == of.family for kind in of.kinds - {int})
        and not (keeps_doubles() and widest_dtype(of) != of.dtype)
    )


def cell_for(tuning: Tuning, name: str, of: Type) -> Array:
    cells = INT if of == INT else Type.of(of.dtype.type)
    return Array(tuning.fresh(f"{name}_value"), cells, 1, "temporary", is_list=of == INT)


def read_back(cell: Array, variable: Var, before: Stmt) -> Assign:
    """The host's read of the cell, as the class that the variable would have."""
    value: Expr = Load(cell, (ZERO,), before.at)
    if conversion := _TO_PYTHON.get(variable.type):
        value = apply(conversion, value)
    return Assign(variable, value, before.at)
