"""A key as one or two 32-bit integers in the same order, since atomic operations take no others."""

import numpy as np

from matrixlog.draft.intervals import LIMITS, is_inside
from matrixlog.draft.plan.winners.gates import Contest
from matrixlog.draft.ranges import Ranges
from matrixlog.draft.runtime.storage import wgsl_type
from matrixlog.program.build import apply, cast, const
from matrixlog.program.nodes import Expr, Op
from matrixlog.program.operators import Operator
from matrixlog.program.scalars import Type

INT32, UINT32, INT64 = Type.of(np.int32), Type.of(np.uint32), Type.of(np.int64)


def _ordered_bits(value: np.floating) -> np.signedinteger:
    bits = np.abs(value).view(f"i{value.itemsize}")
    return -bits if value < 0 else bits  # type: ignore[no-any-return]


ORDERED_BITS = Operator("ordered_bits", "ordered_bits", _ordered_bits)
"""The bits of a float's magnitude as an integer, with its sign. Both zeros give 0."""


def can_be_ordered(contest: Contest) -> bool:
    """Whether a key that is stored still compares as it did. One that is rounded may not."""
    store = contest.store
    return _holds(store.array.type, store.value.type) and _holds(
        contest.rival.type, contest.key.type
    )


def _holds(cells: Type, key: Type) -> bool:
    if "complex" in (key.family, cells.family):
        return False
    if cells.is_integral:
        return key.is_integral and (cells.family, key.family) != ("bool", "int")
    return wgsl_type((key | cells).dtype) == wgsl_type(cells.dtype)


def has_one_word(contests: list[Contest], ranges: Ranges) -> bool:
    cells = contests[0].rival.type
    keys = [each.key for each in contests]
    return wgsl_type(cells.dtype)[1:] == "32" or (
        cells.is_integral and all(is_inside(ranges.intervals(k, None), LIMITS["i32"]) for k in keys)
    )


def words(contest: Contest, *, is_one: bool) -> list[Expr]:
    """The more significant first. An integer key must fit its array, and a float be no NaN."""
    key, cells = contest.key, Type.of(contest.rival.type.dtype.type)
    whole = cast(key, cells)
    if cells.family == "float":
        whole = cast(key, Type.of(np.float32 if is_one else np.float64))
        whole = Op(ORDERED_BITS, (whole,), INT32 if is_one else INT64)
        if contest.nan_wins:
            best = const(extreme(whole.type, contest.operator))
            whole = apply("if", apply("isnan", key), best, whole)
    upper = UINT32 if cells.dtype.kind == "u" and cells.dtype.itemsize >= 4 else INT32
    if is_one:
        return [cast(key if cells.is_integral else whole, upper)]
    return [cast(apply("shift_right", whole, const(32)), upper), cast(whole, UINT32)]


def extreme(of: Type, operator: str) -> np.integer:
    """The integer that always wins under `min` or `max`."""
    return of.dtype.type(of.limits[0][operator == "max"])  # type: ignore[no-any-return]
