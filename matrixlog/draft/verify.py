"""Checks a draft before anyone sees it."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from matrixlog.check.arguments import Arguments
from matrixlog.check.checker import Checker
from matrixlog.check.compare import Margin
from matrixlog.check.report import Report, Waiver
from matrixlog.draft.errors import OUR_FAULT, Declined, FaultyDraft
from matrixlog.gpu import DeviceArray
from matrixlog.gpu.logging.capture import capture
from matrixlog.model.errors import DraftError
from matrixlog.model.gpu_errors import ShaderError
from matrixlog.program.nodes import Place

_ROOM = 30
"""How many times the example's error a test allows, for inputs that are worse conditioned."""
_MOST_AMPLIFIED = 3e-4
"""With that room, a greater error would need a tolerance of over 1%, which proves little."""


@dataclass
class Verified:
    report: Report
    largest_error: float
    """Among the float results at every size, as a share of the greatest magnitude in its array."""
    sizes: list[Any] = field(default_factory=list)
    """The other sizes at which the values were compared and the access log was read."""
    margin: Margin | None = None
    """The tolerance that the check was given, if a library's call amplifies rounding."""

    @property
    def waivers(self) -> list[Waiver]:
        """For the check's warnings, such as close calls, which an edit is not to blame for."""
        found = [
            Waiver(
                each.kind,
                None if each.lines else each.array or None,
                line=line,
                reason="the draft had it too",
            )
            for each in self.report.findings
            for line in each.lines[:1] or (None,)
        ]
        return list(dict.fromkeys(found))


def verified(example: Arguments, *, float64: bool, host_calls: Sequence[Place] = ()) -> Verified:
    """Runs the full check on the example. Raises unless it passes.

    `host_calls` are those of library functions that the draft makes between its kernels.
    """
    with warnings.catch_warnings(action="ignore"):
        expected = _outputs(example, example.cpu)
    try:
        got = _outputs(example, example.gpu)
    except DraftError as error:
        raise Declined(
            f"the example breaks an assumption of its own draft: {str(error).rstrip('.')}"
        ) from None
    except ShaderError as error:
        raise FaultyDraft(f"The draft's WGSL is not valid. {OUR_FAULT}\n{error}") from None
    except (ArithmeticError, ValueError, IndexError, AssertionError) as error:
        what = f"the example raises {type(error).__name__}: {error}"
        if float64:
            raise Declined(f"with the GPU's rounding {what}") from None
        raise Declined(f"in 32 bits {what}", "Draft with --float64.") from None
    if not float64 and any(map(_is_lost, expected, got)):
        raise Declined(
            "in 32-bit floats most of a result of the example has no right digit",
            "Draft with --float64, or subtract any large offset, such as the first timestamp, "
            "before the call.",
        )
    report, margin = Checker().check_call(example), None
    largest = max(map(_error, expected, got), default=0.0)
    if host_calls and _is_amplified_rounding(report, example):
        if largest > _MOST_AMPLIFIED:
            reason = f"makes a call that amplifies rounding to {largest:.0e} of a result's peak"
            raise Declined(reason, "" if float64 else "Draft with --float64.", host_calls[0])
        share = _ROOM * largest
        peak = max(
            _peak(want) for want, have in zip(expected, got, strict=True) if _error(want, have)
        )
        margin = Margin(float(f"{share:.0e}"), float(f"{share * peak:.0e}"))
        report = Checker(rtol=margin.rtol, atol=margin.atol).check_call(example)
    _raise_errors(report, "the example")
    return Verified(report, largest, margin=margin)


def _is_amplified_rounding(report: Report, example: Arguments) -> bool:
    """Whether only values are off, and no further than noise in the reference moves them.

    A trace does not show the inside of a call such as a solve, so its tolerance there is a guess.
    """
    kinds = {each.kind for each in report.findings if each.severity == "error"}
    # A wrong cell of an array that the host has made counts as unwritten.
    if not kinds or not kinds <= {"value", "unwritten"}:
        return False
    found = Checker(values_only=True).check_call(example).findings
    return all(each.kind == "inconclusive" or each.severity != "error" for each in found)


def try_at(found: Verified, arguments: Arguments, size: Any) -> None:
    """Compares the values and reads the access log at another size, and adds it to `found`.

    A size that one of the draft's guards refuses is left out.
    """
    try:
        with capture() as run:
            got = _outputs(arguments, arguments.gpu)
    except DraftError:
        return
    for finding in run.findings:
        if finding.severity == "error":
            raise FaultyDraft(f"At size {size}: {finding.message} {OUR_FAULT}")
    report = Checker(values_only=True).check_call(arguments)
    report.findings = [each for each in report.findings if each.kind != "inconclusive"]
    _raise_errors(report, f"size {size}")
    with warnings.catch_warnings(action="ignore"):
        errors = map(_error, _outputs(arguments, arguments.cpu), got)
    found.sizes.append(size)
    found.largest_error = max(found.largest_error, *errors, 0.0)


def _raise_errors(report: Report, where: str) -> None:
    errors = [each for each in report.findings if each.severity == "error"]
    if errors and all(each.kind == "inconclusive" for each in errors):
        raise FaultyDraft(f"The example cannot show whether a draft is right. {errors[0].message}")
    if errors:
        raise FaultyDraft(f"The draft failed its check at {where}. {OUR_FAULT}\n\n{report}")


def _outputs(example: Arguments, function: Any) -> list[Any]:
    """The arguments after a call on copies of them, and the parts of its result."""
    own = example.copy()
    found, waiting = [], [function(*own.args, **own.kwargs), *own.args, *own.kwargs.values()]
    while waiting:
        value = waiting.pop()
        if isinstance(value, tuple | dict):
            waiting += value.values() if isinstance(value, dict) else value
        else:
            found.append(value)
    return found


def _is_lost(expected: Any, got: Any) -> bool:
    """Whether most cells of a float array are off by half their size, as after cancellation."""
    if not isinstance(expected, np.ndarray) or expected.dtype.kind not in "fc":
        return False
    if expected.shape != np.shape(got) or expected.size < 2:
        return False
    with np.errstate(all="ignore"):
        # Doubles' own noise, such as a residual that should be 0, has no digits to lose.
        is_off = (np.abs(expected - got) > 0.5 * np.abs(expected)) & (np.abs(expected) > 1e-9)
    return bool(
        is_off.mean() > 0.5 and expected.dtype.itemsize > 4 * (1 + (expected.dtype.kind == "c"))
    )


def _peak(values: Any) -> float:
    return float(np.nan_to_num(np.abs(values), posinf=0).max(initial=0))


def _error(expected: Any, got: Any) -> float:
    if not isinstance(expected, float | complex | np.inexact | np.ndarray | DeviceArray):
        return 0.0
    want, have = np.asarray(expected), np.asarray(got)
    if want.dtype.kind not in "fc" or want.shape != have.shape:
        return 0.0
    finite = np.isfinite(want) & np.isfinite(have)
    scale = _peak(want[finite])
    return float(np.abs(want[finite] - have[finite]).max(initial=0) / scale) if scale else 0.0
