"""Puts a comparison in the form that a person would write: `n > 0` for `-1 < n - 1`."""

from matrixlog.program.build import ONE, apply, const, from_terms, minus, negated, terms, value_of
from matrixlog.program.nodes import Expr, Op
from matrixlog.program.scalars import INT

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_WITHOUT_ONE = {("gt", -1): "ge", ("le", -1): "lt", ("lt", 1): "le", ("ge", 1): "gt"}
"""Between integers, `a > b - 1` is `a >= b`."""


def plain(op: Op) -> Expr:
    """The same test with its constants on the right. Any other operation stays as it is."""
    first = op.args[0]
    if op.meaning == "not" and isinstance(first, Op) and (inner := _with_one_end(first)):
        return negated(inner)
    if op.meaning not in _MIRRORED:
        return _with_one_end(op) or op
    meaning, second = op.meaning, op.args[1]
    if first.type == second.type == INT:
        difference = terms(minus(first, second))
        constant = -difference.pop(ONE, 0)
        if not difference:
            return op
        if all(count < 0 for key, count in difference.items() if value_of(key) is None):
            difference = {key: -count for key, count in difference.items()}
            meaning, constant = _MIRRORED[meaning], -constant
        left = {
            key: count for key, count in difference.items() if count > 0 and value_of(key) is None
        }
        right = {key: -count for key, count in difference.items() if key not in left}
        if (meaning, constant) in _WITHOUT_ONE and (right or constant < 0):
            meaning, constant = _WITHOUT_ONE[meaning, constant], 0
        if left:
            return apply(
                meaning, from_terms(left), from_terms(right | ({ONE: constant} if constant else {}))
            )
    elif value_of(first) is not None and value_of(second) is None:
        return apply(_MIRRORED[meaning], second, first)
    return op


def _with_one_end(op: Op) -> Expr | None:
    """Whether a constant index is valid, as a test of the length alone."""
    position = value_of(op.args[0]) if op.meaning == "within" else None
    if position is None:
        return None
    return apply("gt" if position >= 0 else "ge", op.args[1], const(abs(int(position))))
