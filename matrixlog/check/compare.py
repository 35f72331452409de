"""Compares what the two sides left in each array."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from matrixlog.check.cells import as_array, find, parts_of, whole_parts
from matrixlog.check.reference import Reference
from matrixlog.model.recording import Mask
from matrixlog.tracer.shadows import AnyArray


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

    @property
    def fails(self) -> bool:
        return bool(self.misfit or self.wrong.any())

    def only(self, cells: Mask | bool) -> "Compared":
        """A copy in which no cell outside `cells` counts as wrong."""
        return replace(self, wrong=self.wrong & cells, misfit=self.misfit * bool(np.any(cells)))


def apart(a: AnyArray, b: AnyArray, allowed: AnyArray | float = 0) -> Mask:
    """Which numbers differ by more than `allowed`. NaN equals NaN, and an infinity only itself."""
    if a.dtype.kind in "biu" and b.dtype.kind in "biu":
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
        actual, misfit = _fitted(value, expected)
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
    actual, misfit = _fitted(gpu, expected)
    # A cell that was near zero then has a tolerance too small to go by.
    allowed = np.maximum(earlier.allowed, np.median(earlier.allowed) if expected.size else 0)
    return not misfit and not apart(parts_of(expected), parts_of(actual), allowed).any()


def _fitted(value: Any, expected: AnyArray) -> tuple[AnyArray, str]:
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
    allowed = np.zeros(expected.shape)
    unset = reference.holds(name, "empty")[..., None]
    wrong = apart(expected, actual) & ~unset
    # A list of floats can come out as integers, such as the zeros of `max(0, x)`.
    if wrong.any() and {expected.dtype.kind, actual.dtype.kind} & {"f", "c"}:
        size = np.nan_to_num(np.abs(expected).astype(float), posinf=0)
        nodes = reference.nodes(name)
        if margin:
            allowed = (margin.atol + margin.rtol * size) * ~whole_parts(
                reference.values[name].dtype
            )
        elif reference.has_floats:
            bounds = reference.tolerance.of(nodes)
            same_parts = bounds.shape == allowed.shape
            allowed = allowed + (bounds if same_parts else bounds.max(axis=-1, keepdims=True))
        if actual.dtype == np.float16:
            allowed = allowed + np.spacing(np.abs(actual)).astype(float)
        wrong &= apart(expected, actual, allowed)
    return Compared(name, expected, actual, allowed, np.asarray(wrong.any(axis=-1)))
