"""What `keep` asks for: one count or share, or a chain of detail levels, and their files."""

import math
import re
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import numpy as np

from gpu_ports.common.errors import InputError

_KEEP = re.compile(
    r"\s*(?:(?P<count>\d{1,18}|\d{1,3}(?:[,_]\d{3}){1,5})|(?P<percent>\d{1,9}\.?\d{0,30}|\.\d{1,30})\s*%)\s*",
    re.ASCII,
)

_ANY_SCENE = 10**18  # More splats than any count, so that levels can be ordered without a scene.


def target_count(keep: int | str, count: int) -> int:
    """How many of `count` splats `keep` leaves. Half a splat rounds up."""
    plain = isinstance(keep, int | np.integer | str)
    if not (found := plain and _KEEP.fullmatch(str(keep))):
        raise InputError(
            f"keep must be a count such as 100000 or a share such as 50%, not {keep!r}"
        )
    if found["count"]:
        return min(count, int(found["count"].replace(",", "")))
    return min(count, math.floor(count * Fraction(found["percent"]) / 100 + Fraction(1, 2)))


def split_levels(keep: int | str) -> list[int | str]:
    """The levels of "50%,25%" or "8000,2000", or `keep` alone. "200,000" is one count."""
    if not isinstance(keep, str) or _KEEP.fullmatch(keep) or "," not in keep:
        target_count(keep, 0)
        return [keep]
    levels = [part.strip() for part in keep.split(",")]
    counts = [target_count(level, _ANY_SCENE) for level in levels]
    # "12,5%" is one share with a decimal comma, and "200,000,50000" has no one reading.
    mixed = len({level.endswith("%") for level in levels}) > 1
    padded = any(re.match(r"0\d", level) for level in levels)
    if mixed or padded or any(a <= b for a, b in pairwise(counts)):
        raise InputError(
            "keep must list shares such as 50%,12.5% or counts such as 8000,2000, each fewer than "
            f"the one before, not {keep!r}"
        )
    return [*levels]


def level_path(target: Path, level: int | str) -> Path:
    """The file of one level of a chain: out_25pct.ply or out_2000.ply, for out.ply."""
    label = re.sub(r"[\s_]", "", str(level)).replace("%", "pct")
    return target.with_name(f"{target.stem}_{label}{target.suffix}")
