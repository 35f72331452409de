"""Python's indices as positions in a buffer: wrapped, checked where need be, and flattened."""

from typing import TYPE_CHECKING

from matrixlog.draft.intervals import LIMITS
from matrixlog.draft.wgsl import integers
from matrixlog.draft.wgsl.code import Code, binary, call, integer, unary
from matrixlog.program.build import value_of
from matrixlog.program.nodes import Expr, Load, Op, Store

if TYPE_CHECKING:
    from matrixlog.draft.wgsl.expressions import Translator


def operation(t: "Translator", op: Op) -> Code:
    position, length = op.args
    count = integers.recast(t, t.integer(length), "i32")
    if op.meaning == "index":
        return _index(t, position, count, is_valid=t.ranges.is_valid_index(op, length))
    at, size = integers.in_common(t, position, length)
    if at.carrier[0] == "u":
        at, size = (integers.fitted(t, each, LIMITS["i64"], "i64") for each in op.args)
    if op.meaning == "within":
        below = binary(at, "<", size)
        return (
            below
            if t.is_within(position, integers.NOT_NEGATIVE)
            else binary(binary(at, ">=", unary("-", size)), "&&", below)
        )
    if not t.is_within(position, integers.NOT_NEGATIVE):
        behind = call("max", at.carrier, binary(at, "+", size), 0)
        at = call("select", at.carrier, at, behind, binary(at, "<", integer(0)))
    return integers.recast(t, call("min", at.carrier, at, size), "i32")


def _counts_from_start(t: "Translator", position: Expr) -> bool:
    """Whether an index is never negative. In dead code that is proved even of -1."""
    return (value_of(position) or 0) >= 0 and t.is_within(position, integers.NOT_NEGATIVE)


def _index(t: "Translator", position: Expr, count: Code, *, is_valid: bool) -> Code:
    """The cell that a Python index names, as an `i32`."""
    code = t.integer(position)
    if is_valid and _counts_from_start(t, position):
        return integers.recast(t, code, "i32")
    if is_valid and code.is_abstract:
        return binary(count, "-", integer(-code.value))
    if code.carrier[0] == "u":
        code = integers.fitted(t, position, LIMITS["i64"], "i64", "INDEX_ERROR")
    if is_valid:
        return t.helper("wrapped", code.carrier, code, count, gives="i32")
    return t.helper("checked", code.carrier, code, count, t.line, gives="i32")


def flat_index(t: "Translator", node: Load | Store) -> Code:
    flat = None
    for axis, position in enumerate(node.index):
        is_valid = t.ranges.is_in_bounds(node, axis)
        is_plain = is_valid and _counts_from_start(t, position)
        count = integer(0) if is_plain and not axis else t.length(node.array, axis)
        along = _index(t, position, count, is_valid=is_valid)
        if flat is None or flat.value == 0:
            flat = along
        elif whole := _rejoined(flat, count, along):
            flat = whole
        else:
            flat = count if flat.value == 1 else binary(flat, "*", count)
            flat = flat if along.value == 0 else _added(flat, along)
    assert flat is not None
    return flat


def _rejoined(row: Code, count: Code, column: Code) -> Code | None:
    """`k` for `k / n * n + k % n`, which is how a cell of a flattened array is found."""
    match row.sides, column.sides:
        case (whole, "/", n), (same, "%", m) if whole.text == same.text and n.text == m.text:
            return whole if n.text == count.text else None
    return None


def _added(total: Code, term: Code) -> Code:
    """`total + term` without brackets around a sum, which integers do not need."""
    if term.sides and term.sides[1] in ("+", "-") and not term.is_abstract:
        left, symbol, right = term.sides
        return binary(_added(total, left), symbol, right)
    return binary(total, "+", term)
