"""Python's `//` and `%` on integers, each in the cheapest spelling that is shown to be right.

A GPU has no instruction for dividing integers: 32 bits take some 20, and 64 bits over 100.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from matrixlog.draft.intervals import LIMITS
from matrixlog.draft.wgsl.code import Code, binary, integer
from matrixlog.program.nodes import Op
from matrixlog.program.proofs.arithmetic import as_int

if TYPE_CHECKING:
    from matrixlog.draft.wgsl.expressions import Translator

_FAR = 2**70
"""Beyond any difference of 64-bit integers."""


def divided(t: "Translator", op: Op, a: Code, b: Code, recast: Callable[[Code, str], Code]) -> Code:
    """`a // b` or `a % b`, as `op` says. The operands have one type, and so has the result."""
    is_modulo, carrier, known = op.meaning == "modulo", a.carrier, b.value
    is_natural = t.is_within(op.args[0], (0, math.inf)) and t.is_within(op.args[1], (1, math.inf))
    is_power_of_two = known is not None and known > 0 and int(known).bit_count() == 1
    if is_power_of_two and not (is_natural and carrier[1:] == "32"):  # Shifts round down too.
        if is_modulo:
            return binary(a, "&", integer(int(known) - 1, carrier))
        return binary(a, ">>", integer(int(known).bit_length() - 1, "u32"))
    if is_modulo and known is None:
        if _is_between_multiples(t, op, 0, 1) and not t.module.can_fail(b.text):
            return a
        if _is_between_multiples(t, op, -1, 2):
            return t.helper("wrapped_once", carrier, a, b)
    symbol = "%" if is_modulo else "/"
    is_wide = carrier[1:] == "64"
    if is_natural and is_wide and all(t.is_within(each, LIMITS["u32"]) for each in op.args):
        return recast(binary(recast(a, "u32"), symbol, recast(b, "u32")), carrier)
    name = "floor_mod" if is_modulo else "floor_div"
    if is_wide:
        return t.helper(f"{'constant' if (known or 0) > 0 else 'wide'}_{name}", carrier, a, b)
    return binary(a, symbol, b) if is_natural else t.helper(name, carrier, a, b)


def _is_between_multiples(t: "Translator", op: Op, least: int, most: int) -> bool:
    """Whether `least * b <= a < most * b` is shown of `a % b`. Then `b` is above zero."""
    dividends, divisors = (t.ranges.execution.values.get(id(each), []) for each in op.args)
    sizes = {term.get_id(): as_int(term) for _, _, term in divisors}
    return bool(dividends and sizes) and all(
        t.ranges.is_between(as_int(a) - least * b, when, 0, _FAR)
        and t.ranges.is_between(most * b - as_int(a), when, 1, _FAR)
        for when, _, a in dividends
        for b in sizes.values()
    )
