"""Writes out a short loop inside a kernel, so that tables become numbers and arrays variables.

NVIDIA's driver unrolls no WGSL loop, so a small array that a loop indexes stays in memory.

Condition: the loop's range is constant, it holds no other loop and no `break`, and the result is
short. It may be longer where the index picks from a table or from an invocation's own array.
"""

import itertools
import math
from dataclasses import replace

import numpy as np

from matrixlog.draft.plan.editing import CellUpdate, edited, with_blocks
from matrixlog.draft.plan.kernels import SHORT, spread_loops
from matrixlog.draft.plan.tidy import in_every_function
from matrixlog.draft.tune.cells import as_stored, cells_in, may_fail, read_unseen
from matrixlog.draft.tune.effects import mentioned, without
from matrixlog.draft.tune.tuning import Tuning, body_of, host_blocks, in_kernels, is_plain
from matrixlog.program.build import cast, const, from_terms, negated, terms, value_of
from matrixlog.program.liveness import dead_assignments, read_before_set
from matrixlog.program.nodes import (
    Allocate,
    Array,
    Assign,
    Block,
    Const,
    Dim,
    Expr,
    For,
    If,
    Jump,
    Load,
    Op,
    Stmt,
    Store,
    Var,
    While,
)
from matrixlog.program.scalars import INT, Type
from matrixlog.program.walk import (
    assigned,
    expressions,
    jumps,
    rewritten,
    statements,
    variables,
    with_expressions,
)

_INT64 = Type.of(np.int64)
_MAX_STATEMENTS = 12
_MAX_WITH_CONSTANTS = 40
"""Of what replaces a loop. The second is enough for a 3 by 3 window with three lines for a cell."""
_MAX_VARIABLES = 9
"""For the cells of one array: a 3 by 3 matrix."""


def written_out(tuning: Tuning) -> Block:
    sizes = _constant_lengths(tuning)

    def in_block(block: Block) -> Block:
        result: list[Stmt] = []
        for whole in block:
            stmt = with_blocks(whole, in_block)
            result += (_unrolled(stmt, sizes) if isinstance(stmt, For) else None) or [stmt]
        return tuple(result)

    def change(root: For) -> Block:
        body = body_of(root)
        inner = [s for s in statements(body, helpers=True) if isinstance(s, For)]
        is_any = any(_unrolled(each, sizes) for each in inner)
        return in_every_function(body, in_block) if is_any else body

    return in_kernels(tuning.body, change)


def _constant_lengths(tuning: Tuning) -> dict[Expr, Expr]:
    made = [s for s in statements(tuning.body, helpers=True) if isinstance(s, Allocate)]
    shapes: dict[Array, tuple[Expr, ...]] = {
        array: tuple(map(const, shape))
        for array, shape in tuning.program.arrays.items()
        if array.origin == "constant"
    }
    shapes |= {
        each.array: each.shape
        for each in made
        if not each.array.is_list and sum(other.array is each.array for other in made) == 1
    }
    return {
        Dim(array, axis): const(int(value_of(length)))
        for array, shape in shapes.items()
        for axis, length in enumerate(shape)
        if value_of(length) is not None
    }


def _unrolled(loop: For, sizes: dict[Expr, Expr]) -> Block | None:
    ends = [value_of(rewritten(e, sizes.get)) for e in (loop.start, loop.stop, loop.step)]
    if None in ends or not ends[2] or not 0 < len(values := range(*map(int, ends))) <= SHORT:
        return None
    body = _without_continue(loop.body)
    if any(jumps(body)) or any(isinstance(s, For | While | Allocate) for s in statements(body)):
        return None
    copies = tuple(s for k in values for s in _folded(body, {loop.index.name: const(k)}))
    # The last value of a variable may be read after the loop, which `unused` will find out.
    needless = [s for s in dead_assignments(copies) if isinstance(s.value, Const)]
    size = len(list(statements(without(copies, *needless))))
    return (
        copies
        if size <= (_MAX_WITH_CONSTANTS if _picks(loop, sizes) else _MAX_STATEMENTS)
        else None
    )


def _picks(loop: For, sizes: dict[Expr, Expr]) -> bool:
    """Whether the loop takes items of a tuple, or cells along an axis of constant length."""
    every = [part for stmt in statements(loop.body) for part in expressions(stmt)]
    return any(isinstance(part, Op) and part.meaning == "pick" for part in every) or any(
        Dim(cell.array, axis) in sizes and variables(position) & assigned([loop])
        for cell in cells_in(loop.body)
        for axis, position in enumerate(cell.index)
    )


def _without_continue(body: Block) -> Block:
    """`if test: continue` as an `if` around the rest."""
    for position, stmt in enumerate(body):
        match stmt:
            case If(test, (Jump("continue"),), ()):
                rest = _without_continue(body[position + 1 :])
                return *body[:position], If(negated(test), rest, (), stmt.at)
    return body


def _folded(block: Block, known: dict[str, Const]) -> Block:
    """The block with the values of these variables worked in, and of those that they settle."""
    result: list[Stmt] = []
    for stmt in block:
        new = with_expressions(with_blocks(stmt, lambda _: ()), lambda e: _simplified(e, known))
        if isinstance(stmt, If) and isinstance(new, If):
            if isinstance(new.test, Const):
                result += _folded(stmt.then if new.test.value else stmt.otherwise, known)
                continue
            then, otherwise = (_folded(arm, dict(known)) for arm in (stmt.then, stmt.otherwise))
            new = replace(new, then=then, otherwise=otherwise)
        for name in assigned([stmt]):
            known.pop(name, None)
        if isinstance(new, Assign) and _changes_nothing(new):
            continue
        if isinstance(new, Assign) and isinstance(new.value, Const) and new.value.type == INT:
            known[new.target.name] = new.value
        result.append(new)
    return tuple(result)


def _changes_nothing(stmt: Assign) -> bool:
    value = stmt.value
    if isinstance(value, Op) and value.meaning == "cast" and value.type == _INT64:
        (value,) = value.args
    is_same = isinstance(value, Var) and value.name == stmt.target.name
    return is_same and value.type.kinds <= {int, np.int64}


def _simplified(expr: Expr, known: dict[str, Const]) -> Expr:
    if isinstance(expr, Var):
        return known[expr.name] if expr.name in known and expr.type == INT else expr
    if isinstance(expr, Const | Dim):
        return expr
    if isinstance(expr, Load):
        return _from_a_table(replace(expr, index=tuple(_simplified(e, known) for e in expr.index)))
    new = replace(expr, args=tuple(_simplified(each, known) for each in expr.args))
    return _worked_out(new) if isinstance(new, Op) and new.args != expr.args else new


def _from_a_table(load: Load) -> Expr:
    index = tuple(map(value_of, load.index))
    if load.array.origin != "constant" or load.array.is_list or None in index:
        return load
    table = np.asarray(load.array.constant)
    if not all(-n <= at < n for at, n in zip(index, table.shape, strict=True)):
        return load
    value = table[index]
    # The drafter declines a number that is too small for 32 bits, and not such a cell of a table.
    is_usual = table.dtype.kind in "biu" or value == 0 or 1e-30 < abs(value) < 1e30
    return const(value) if is_usual else load


def _worked_out(op: Op) -> Expr:
    first = op.args[0]
    if op.meaning in ("pick", "if") and isinstance(first, Const):
        items = op.args[1:]
        position = int(not first.value) if op.meaning == "if" else int(first.value)
        is_safe = op.meaning == "if" or all(isinstance(each, Const | Var) for each in items)
        if is_safe and -len(items) <= position < len(items) and items[position].type == op.type:
            return items[position]
    if op.meaning in ("and", "or") and isinstance(first, Const) and op.type.family == "bool":
        return op.args[1] if bool(first.value) == (op.meaning == "and") else first
    if not op.type.is_integral:
        return op
    if all(isinstance(each, Const) for each in op.args):
        value = value_of(op)
        return const(value) if type(value) in op.type.kinds and abs(int(value)) < 2**31 else op
    if op.type == INT and op.meaning in ("add", "subtract", "multiply") and not may_fail(op):
        return from_terms(terms(op))
    return _without_zeros_and_ones(op) if op.type == _INT64 and len(op.args) == 2 else op


def _without_zeros_and_ones(op: Op) -> Expr:
    """Only for integers: a float times zero may be NaN."""
    for number, other in itertools.permutations(op.args):
        if isinstance(number, Const) and not number.name:
            if (op.meaning, number.value) == ("multiply", 0) and isinstance(other, Var):
                return const(np.int64(0))
            if (op.meaning, number.value) in (("add", 0), ("multiply", 1)):
                return cast(other, op.type)
    return op


def with_small_arrays_as_variables(tuning: Tuning) -> Block:
    """Gives each cell of an invocation's own array a variable, if all its indices are constants."""
    body = tuning.body
    for root in (each for block in host_blocks(body) for each in block if is_plain(each)):
        for made in (each for each in statements(body) if isinstance(each, Allocate)):
            if (new := _as_variables(tuning, root, made)) is not None:
                return edited(body, {made: (), root: (new,)}.get)
    return body


def _as_variables(tuning: Tuning, root: For, made: Allocate) -> For | None:
    array, shape = made.array, [value_of(each) for each in made.shape]
    if None in shape or not 0 < math.prod(shape) <= _MAX_VARIABLES or not tuning.is_own(array):
        return None
    cells = [each for each in cells_in([root]) if each.array is array]
    places: dict[tuple[Expr, ...], Var] = {
        tuple(map(const, index)): Var("_".join(map(str, (array.name, *index))), array.type)
        for index in itertools.product(*map(range, shape))
    }
    if not cells or any(each.index not in places for each in cells) or array.is_list:
        return None
    if array in mentioned(without(tuning.body, made, root)) | read_unseen([root]):
        return None
    values = {s: as_stored(tuning, s.value, array) for s in cells if isinstance(s, Store)}
    fill = as_stored(tuning, made.fill, array) if isinstance(made.fill, Const) else None
    if None in values.values() or (fill is None) != (made.fill is None):
        return None
    places = {index: replace(v, name=tuning.fresh(v.name)) for index, v in places.items()}

    def as_update(stmt: Stmt) -> Block | None:
        if stmt is made:
            return tuple(Assign(each, fill, made.at) for each in places.values()) if fill else ()
        if isinstance(stmt, Store) and (value := values.get(stmt)):
            return (CellUpdate(places[stmt.index], value, stmt.at),)
        return None

    def as_variable(part: Expr) -> Expr | None:
        if isinstance(part, Dim) and part.array is array:
            return const(int(shape[part.axis]))
        return places[part.index] if isinstance(part, Load) and part.array is array else None

    new = with_expressions(edited((root,), as_update)[0], lambda e: rewritten(e, as_variable))
    assert isinstance(new, For)
    is_carried = read_before_set(spread_loops(new)[-1].body) & variables(*places.values())
    return None if is_carried or array in mentioned([new]) else new
