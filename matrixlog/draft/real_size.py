"""The command with which to time a draft against its function, at a size that is worth timing."""

import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

from matrixlog.check.recipe import Recipe
from matrixlog.check.values.outputs import arrays_of
from matrixlog.check.values.reference import quietly
from matrixlog.loading.inputs import Inputs, Size, bind

Lengths = tuple[int, ...]
Work = tuple[float, float]
"""The lines that Python runs, and the cells of the arguments and results."""

_WANTED: Work = 2e7, 8e6
"""At most a few seconds of Python, so that the command also ends soon without Numba."""
_TRIED: Work = 1e5, 1e5
"""Up to here the function is run to see how its work grows, which takes about 0.1 s."""
_STEEPEST = 20
"""Doubling the size of a nest of four loops makes 16 times the work. More is no power law."""
_MOST_DOUBLINGS = 20


def timing_command(pair: Recipe, inputs: Inputs, seed: int, size: Size | None) -> tuple[str, bool]:
    """The command for a shell, and whether its `--size` sets the size of every argument."""
    words = ["matrixlog", "check", _as_operand(pair.cpu), _as_operand(str(pair.gpu))]
    words += [f"--inputs={pair.npz}"] * bool(pair.npz)
    words += [word for spec in pair.args for word in ("--arg", spec)]
    words += ["--seed", str(seed)] * bool(seed)
    margins = {"--rtol": pair.rtol, "--atol": pair.atol}
    words += [f"{flag}={float(value)}" for flag, value in margins.items() if value is not None]
    lengths = inputs.lengths(size)
    is_sized = lengths is not None and not (pair.npz or pair.args)
    if lengths and (is_sized or size is not None):
        lengths = _enlarged(inputs, seed, lengths) if is_sized else lengths
        words += ["--size", ",".join(map(str, lengths))]
    return shlex.join([*words, "--values-only"]), is_sized


def _as_operand(target: str) -> str:
    return f"./{target}" if target.startswith("-") else target


def _enlarged(inputs: Inputs, seed: int, start: Lengths) -> Lengths:
    """`start`, doubled as often as `_WANTED` allows. So whatever divides it divides the result."""

    def doubled(times: int) -> Lengths:
        return tuple(length << times for length in start)

    seen: list[Work] = []
    while len(seen) < _MOST_DOUBLINGS and (len(seen) < 2 or _is_within(_next(*seen[-2:]), _TRIED)):
        if (work := _work(inputs, seed, doubled(len(seen)))) is None:
            return doubled(max(0, len(seen) - 1))
        seen.append(work)
    growth = max(now / before for before, now in zip(*seen[-2:], strict=True))
    if not 1 < growth <= _STEEPEST:
        return doubled(len(seen) - 1) if growth > 1 else start
    while len(seen) < _MOST_DOUBLINGS and _is_within(guess := _next(*seen[-2:]), _WANTED):
        seen.append(guess)
    return doubled(len(seen) - 1)


def _next(before: Work, now: Work) -> Work:
    return now[0] ** 2 / before[0], now[1] ** 2 / before[1]


def _is_within(work: Work, limits: Work) -> bool:
    return work[0] <= limits[0] and work[1] <= limits[1]


class _TooLong(BaseException):
    """Not an Exception, which the user's code might catch."""


def _work(inputs: Inputs, seed: int, lengths: Lengths) -> Work | None:
    """None if the function raises at this size, or takes far longer than expected."""
    lines, function, tracer = 1, inputs.target.function, sys.gettrace()

    def count(frame: FrameType, event: str, argument: Any) -> Callable[..., Any]:
        nonlocal lines
        if (lines := lines + 1) > _STEEPEST * _TRIED[0]:
            raise _TooLong
        return count

    with suppress(Exception, SystemExit, _TooLong), quietly():
        values = inputs.make(seed, lengths if inputs.size_axes else lengths[0])
        args, kwargs = bind(function, values)
        sys.settrace(count)
        try:
            result = function(*args, **kwargs)
        finally:
            sys.settrace(tracer)
        return lines, 1 + sum(each.size for each in arrays_of(values | {"return": result}).values())
    return None
