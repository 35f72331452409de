"""Says where values passed without being shown right: by a close call, or a wide tolerance."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np

from matrixlog.analysis.passes import downstream
from matrixlog.analysis.tolerance import UNRULED_ULPS, Accuracy, Narrowing, Stage
from matrixlog.check.cells import cell_at
from matrixlog.check.compare import ZERO, Compared
from matrixlog.check.reference import Reference
from matrixlog.check.search.trials import Trial
from matrixlog.check.search.variation import FEW
from matrixlog.model.recording import Mask
from matrixlog.render.phrases import cell_name, count

_LOOSE = 0.01
"""A tolerance above this share of the output proves little."""
_FILTERING = 0.02  # What any sampler may lose on a noisy 8-bit image. It is no news, so a note.
_NOISE = 1e-6  # Values this far below their tolerance are the rounding errors of float64.
_MOST_SITES = 16  # Places with close calls that are tried, to find one behind a given cell.
_STAGES = {
    Stage.INPUT: "one rounding of its inputs to {}",
    Stage.FILTER: "a sampler's filtering of {}",
    Stage.BETWEEN: "intermediate values in {}",
    Stage.THROUGHOUT: "{} arithmetic throughout",
    Stage.RESULT: "one rounding of the result to {}",
}


@dataclass(frozen=True)
class Excuse:
    """Cells of one output that are no error, although they are not shown to be right."""

    name: str
    cells: Mask
    message: str


def excuses(first: Trial, settled: Trial) -> Iterator[Excuse]:
    """The weak spots of the comparison on the given input. `settled` has its sure errors only.

    An output that has an error gets no excuse beside it.
    """
    for name, compared in first.arrays.items():
        if settled.arrays[name].fails or (settled.fails and settled.changes != first.changes):
            continue
        if compared.fails:
            yield Excuse(name, compared.wrong, _close_call(first.reference, compared))
        if (loose := _loose(first.reference, compared)).any():
            yield Excuse(name, loose, _wide_bound(compared, loose))


def tolerance_notes(reference: Reference) -> Iterator[str]:
    """What the tolerance assumed besides float32 arithmetic, if the comparison needed it."""
    if not reference.used_tolerance:
        return
    for name in reference.outputs:
        crossed = _crossed(reference, name)
        if stages := dict.fromkeys(_STAGES[x.stage].format(x.format.name) for x in crossed):
            yield f"The tolerance of {name} allows for {', and for '.join(stages)}."
    if unruled := reference.tolerance.unruled:
        share = UNRULED_ULPS * reference.accuracy.widest_ulp
        yield (
            f"There is no rounding rule for {', '.join(unruled)}: each result may be off by "
            f"{share:.0e} of itself. Give rtol or atol if that does not suit."
        )


def _crossed(reference: Reference, name: str) -> list[Narrowing]:
    return [each for each in reference.accuracy.narrowings if np.any(each.cells.get(name, False))]


def _close_call(reference: Reference, compared: Compared) -> str:
    if compared.misfit:
        what = (
            f"`{compared.name}` has shape {compared.wrong.shape} on the CPU, but {compared.misfit}."
        )
    else:
        number = int(compared.wrong.sum())
        what = (
            f"{number:,} of {count(compared.wrong.size, 'cell')} "
            f"{'differs' if number == 1 else 'differ'}: {_values(compared, compared.wrong)}."
        )
    return (
        f"{what} Rounding can explain that: {_culprit(reference, compared)} is too close to call "
        "in the GPU's floats, so it is excused. A wrong test for a tie, such as `>` for `>=`, "
        "would look the same. If ties matter, decide them in integers on both sides."
    )


def _culprit(reference: Reference, compared: Compared) -> str:
    """The text and place of a close call behind the first wrong cell, or else of any."""
    recording, tolerance = reference.recording, reference.tolerance
    calls = tolerance.close_calls if tolerance.close_calls.any() else tolerance.hidden_calls
    cell = reference.nodes(compared.name)[compared.wrong][:1]
    sites = np.unique(recording.site[calls])[:_MOST_SITES].tolist()
    behind = (x for x in sites if downstream(recording, calls & (recording.site == x))[cell].any())
    if not sites:
        return "a decision"
    site = recording.sites[next(behind, sites[0])]
    return f"`{site.text}` ({PurePath(recording.sources[site.source].path).name}:{site.line})"


def _loose(reference: Reference, compared: Compared) -> Mask:
    """The cells that differ, and pass by a tolerance of over 1%.

    That is 1% of the output's largest value or, in a table of a few columns, of the column's. Where
    the bound is only a guess for an unknown function, a cell may not be off by 1% of itself either.
    """
    if not compared.is_derived:
        return np.zeros(compared.wrong.shape, bool)
    with np.errstate(all="ignore"):
        size = np.nan_to_num(np.abs(compared.expected.astype(complex)), posinf=0)
        error = np.abs(compared.actual.astype(complex) - compared.expected)
    # A cell that agrees to its last digits is right, however much more it could have been off.
    differs = (error > Accuracy.least * Accuracy.ulp * size + np.finfo(np.float32).tiny) & (
        ~compared.wrong[..., None]
    )
    if reference.accuracy.is_double:
        # What is all but zero, such as a residual, is the reference's rounding too.
        differs &= size.max(initial=0) > compared.allowed
    shape = compared.wrong.shape
    is_table = len(shape) > 1 and shape[-1] <= FEW < compared.wrong.size // max(1, shape[-1])
    largest = size.max(axis=tuple(range(len(shape) - is_table)), initial=0)
    # A column of zeros, such as the imaginary parts of a real signal, has no scale of its own.
    largest = np.where(largest > _NOISE * compared.allowed, largest, size.max(initial=0))
    is_filtered = any(x.stage == Stage.FILTER for x in _crossed(reference, compared.name))
    loose = differs & (compared.allowed > (_LOOSE + _FILTERING * is_filtered) * largest)
    far = differs & (error > _LOOSE * size) & (size > ZERO * compared.allowed)
    if far.any() and reference.tolerance.unruled:
        guessed = reference.tolerance.rests_on_fallback(reference.nodes(compared.name))
        loose |= far & guessed.any(axis=-1, keepdims=True)
    return np.asarray(loose.any(axis=-1))


def _wide_bound(compared: Compared, cells: Mask) -> str:
    allowed = compared.allowed[cells][0].max()
    return (
        f"In {count(int(cells.sum()), 'cell')} of {compared.name}, rounding alone can exceed "
        f"{_LOOSE:.0%} of the value, so agreement proves little: {_values(compared, cells)}, and "
        f"the tolerance is {allowed:.2g}. Check fewer steps or inputs that cancel less, or give "
        "rtol or atol."
    )


def _values(compared: Compared, cells: Mask) -> str:
    """Both sides' values of the first of `cells`, in the part that differs most."""
    cell = cell_at(cells.shape, cells.argmax())
    with np.errstate(all="ignore"):
        part = np.abs(compared.actual[cell].astype(complex) - compared.expected[cell]).argmax()
    cpu, gpu = (each[cell][part] for each in (compared.expected, compared.actual))
    return f"{cell_name(compared.name, cell)} is {cpu!s} on the CPU and {gpu!s} on the GPU"
