"""Compares what the two sides left in each array."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from matrixlog.analysis.tolerance import Accuracy
from matrixlog.check.cells import as_array, find, parts_of, whole_parts
from matrixlog.check.reference import Reference
from matrixlog.model.recording import Mask
from matrixlog.tracer.shadows import AnyArray

_FEW = 3  # So many cells may always cancel by chance.
_COMMON = 16
"""How many times its bound a regrouped formula may cost every cell, as `x * s - mean * s` does."""
ZERO = 1e-9
"""A value below this share of its tolerance is a zero that float64 did not quite reach."""


@dataclass(frozen=True)
class Margin:
    """The user's tolerance for floats, in place of the trace's."""

    rtol: float
    atol: float


@dataclass(frozen=True, eq=False)
class Compared:
    """One array as both sides left it, with each number's tolerance and the cells that exceed it.

    `expected`, `actual` and `allowed` have a last axis for the fields of a record; `wrong` has not.
    """

    name: str
    expected: AnyArray
    actual: AnyArray
    allowed: AnyArray
    wrong: Mask
    misfit: str = ""
    """Why the cells could not be paired up, as the end of a sentence."""
    is_derived: bool = False
    """Whether `allowed` was worked out from the trace, and is not the user's or zero."""

    @property
    def fails(self) -> bool:
        return bool(self.misfit or self.wrong.any())

    def only(self, cells: Mask | bool) -> "Compared":
        """A copy in which no cell outside `cells` counts as wrong."""
        return replace(self, wrong=self.wrong & cells, misfit=self.misfit * bool(np.any(cells)))


def apart(a: AnyArray, b: AnyArray, allowed: AnyArray | float = 0) -> Mask:
    """Which numbers differ by more than `allowed`. NaN equals NaN, and an infinity only itself."""
    if a.dtype.kind in "biu" and b.dtype.kind in "biu" and not np.any(allowed):
        return np.asarray(a != b)
    with np.errstate(all="ignore"):
        distance = np.abs(np.subtract(a, b, dtype=np.result_type(a, b, float)))
    near = (distance <= allowed) & np.isfinite(distance)
    return np.asarray(~(near | (a == b) | np.isnan(a) & np.isnan(b)))


def compare(
    reference: Reference, roots: Mapping[str, Any], margin: Margin | None
) -> dict[str, Compared]:
    """Compare the reference's arrays with the GPU's in `roots`, its arguments and result by name.

    Arguments that the reference only reads are compared too: the GPU must have left them alone.
    """
    compared = {}
    for name, expected in reference.values.items():
        value = find(roots, name)
        if (same := reference.argument_behind(name)) and (
            value is None or value is find(roots, same)
        ):
            continue
        actual, misfit = fitted(value, expected)
        parts = parts_of(expected)
        if misfit:
            wrong = np.zeros(expected.shape, bool)
            compared[name] = Compared(name, parts, parts, np.zeros(parts.shape), wrong, misfit)
        else:
            compared[name] = _cells(reference, name, parts, parts_of(actual), margin)
    return compared


def still_close(earlier: Compared, cpu: Any, gpu: Any) -> bool:
    """Whether two new values agree within the tolerance of an earlier comparison."""
    if (expected := as_array(cpu)) is None or expected.shape != earlier.wrong.shape:
        return False
    actual, misfit = fitted(gpu, expected)
    parts, allowed = parts_of(expected), earlier.allowed
    if earlier.is_derived and parts.shape == allowed.shape:
        # A computed cell that has grown since then has a tolerance too small to go by.
        floor = Accuracy.least * Accuracy.ulp * np.abs(parts) * (allowed > 0)
        allowed = np.fmax(allowed, floor)
    return not misfit and not apart(parts, parts_of(actual), allowed).any()


def fitted(value: Any, expected: AnyArray) -> tuple[AnyArray, str]:
    """The GPU's array in the shape of `expected`, and "". If it has no such form, the reason."""
    actual = as_array(value)
    if actual is None:
        what = "nothing" if value is None else f"a {type(value).__name__}"
        return expected, f"the GPU function gives {what}"
    fields, theirs = expected.dtype.names or (), actual.dtype.names or ()
    if not set(fields) <= set(theirs) or (theirs and not fields):
        return expected, f"the GPU's cells are {actual.dtype}, not {expected.dtype}"
    is_flat = actual.size == expected.size and min(actual.ndim, expected.ndim) <= 1
    if not is_flat and actual.squeeze().shape != expected.squeeze().shape:
        return expected, f"the GPU's has shape {actual.shape}"
    actual = actual[list(fields)] if fields else actual
    if parts_of(actual).shape[-1] != parts_of(expected).shape[-1]:
        return expected, f"the GPU's cells are {actual.dtype}, not {expected.dtype}"
    return actual.reshape(expected.shape), ""


def _cells(
    reference: Reference, name: str, expected: AnyArray, actual: AnyArray, margin: Margin | None
) -> Compared:
    """Compare two arrays of one shape. The tolerance is worked out only if they differ at all."""
    allowed, is_derived = np.zeros(expected.shape), False
    unset = reference.holds(name, "empty")[..., None]
    wrong = apart(expected, actual) & ~unset
    # A list of floats can come out as integers, such as the zeros of `max(0, x)`.
    has_floats = bool({expected.dtype.kind, actual.dtype.kind} & {"f", "c"})
    has_levels = any(each.format.step for each in reference.accuracy.narrowings)
    if wrong.any() and (has_floats or has_levels):
        if margin and has_floats:
            size = np.nan_to_num(np.abs(expected).astype(float), posinf=0)
            is_whole = whole_parts(reference.values[name].dtype)
            allowed = (margin.atol + margin.rtol * size) * ~is_whole
            if actual.dtype == np.float16:
                allowed = allowed + np.spacing(np.abs(actual)).astype(float)
        elif reference.has_floats:
            allowed, is_derived = _derived(reference, name, expected, actual, wrong), True
        wrong &= apart(expected, actual, allowed)
    return Compared(name, expected, actual, allowed, np.asarray(wrong.any(axis=-1)), "", is_derived)


def _derived(
    reference: Reference, name: str, expected: AnyArray, actual: AnyArray, differs: Mask
) -> AnyArray:
    """Each number's tolerance, from its trace.

    It is that of the reference's formula. A number beyond it may also use what another form of the
    formula loses where its terms cancel, if such numbers are as rare as chance makes them.
    """
    nodes = reference.nodes(name)

    def shaped(bounds: AnyArray) -> AnyArray:
        same_parts = bounds.shape == expected.shape
        return np.zeros(expected.shape) + (bounds if same_parts else bounds.max(-1, keepdims=True))

    allowed = shaped(reference.tolerance.of(nodes, name))
    beyond = differs & apart(expected, actual, allowed)
    if not beyond.any() or expected.dtype.kind == "b":
        return allowed
    wider = allowed + shaped(reference.tolerance.of_regrouping(nodes))
    explained = beyond & ~apart(expected, actual, wider)
    is_zero = np.abs(expected) <= ZERO * wider
    counted = explained & ~is_zero
    with np.errstate(all="ignore"):
        excess = np.sort(np.abs(actual[counted] - expected[counted]) / allowed[counted])[::-1]
    # Terms cancel to 1/x of their size in about one cell of x.
    is_rare = (np.arange(len(excess)) < _FEW + _COMMON * expected.size / excess).all()
    return np.where(explained & (is_zero | is_rare), wider, allowed)
