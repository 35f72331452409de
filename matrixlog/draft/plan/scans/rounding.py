"""Makes two kernels that take the same decision round alike.

A driver fuses and regroups float arithmetic as suits each kernel. One that counts items and one
that places them would then differ on a close call, as on an H100 in 30M tests of `x*x + y*y < r`.
"""

from dataclasses import replace

from matrixlog.draft.plan.state import MustInline
from matrixlog.program.build import apply, value_of
from matrixlog.program.nodes import Assign, Block, Call, Expr, Load, Op
from matrixlog.program.walk import expressions, statements, with_expressions

_EXACT = (
    *("abs", "negative", "cast", "to_float", "if", "pick", "real", "floor", "ceil", "truncate"),
    *("min", "max", "minimum", "maximum", "fmin", "fmax", "as_rounded"),
)


def _roundings(block: Block) -> list[Op]:
    return [
        part
        for stmt in statements(block, helpers=True)
        for part in expressions(stmt)
        if isinstance(part, Op) and part.type.family == "float" and part.meaning not in _EXACT
        if value_of(part) is None
    ]


def can_be_regrouped(block: Block) -> bool:
    """Whether it rounds more than once, so that a driver has a choice."""
    return len(_roundings(block)) > 1


def with_fixed_rounding(body: Block, deciding: Block) -> Block:
    """The body, in which `deciding`, a slice of it, rounds each result before it is used again."""
    if not can_be_regrouped(deciding):
        return body
    found = (part for stmt in statements(deciding) for part in expressions(stmt))
    if calls := [
        each for each in found if isinstance(each, Call) and _roundings(each.function.body)
    ]:
        raise MustInline(calls)
    rounding = set(map(id, _roundings(deciding)))
    kept = {id(each.value) for each in statements(deciding) if isinstance(each, Assign)}

    def fixed(expr: Expr, is_used_again: bool = False) -> Expr:
        if isinstance(expr, Load):
            return replace(expr, index=tuple(map(fixed, expr.index)))
        if not isinstance(expr, Op | Call) or getattr(expr, "meaning", "") == "as_rounded":
            return expr
        rounds, is_used_again = id(expr) in rounding, is_used_again or id(expr) in kept
        passes_on = rounds or (is_used_again and expr.type.family == "float")
        new = replace(expr, args=tuple(fixed(each, passes_on) for each in expr.args))
        return apply("as_rounded", new) if rounds and is_used_again else new

    return tuple(with_expressions(each, fixed) for each in body)
