"""Runs the reference again without the tracer, to see that it gives the same results."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from matrixlog.check.arguments import Arguments
from matrixlog.check.cells import as_array, find, parts_of
from matrixlog.check.compare import apart
from matrixlog.check.coverage import Coverage
from matrixlog.check.inconclusive import inconclusive
from matrixlog.check.reference import Reference
from matrixlog.model.evidence import Evidence
from matrixlog.model.recording import Mask
from matrixlog.render.phrases import count
from matrixlog.tracer.linker import numba_original
from matrixlog.tracer.shadows import AnyArray


def unrepeatable(given: Arguments, reference: Reference, coverage: Coverage) -> Iterator[Evidence]:
    """An error if two runs of the reference on the same input differ. `coverage` watches one."""
    try:
        with coverage.watching():
            second = _rerun(given)
    except Exception as error:
        error.add_note(
            f"{reference.recording.name} raised this only when it was called again on the same "
            "arguments. A check calls it several times, so it must keep no state outside them."
        )
        raise
    if not any(_differences(reference, reference.values, second)):
        return
    # The tracer runs Numba's functions as Python, which may round otherwise. So that is no proof.
    values = {name: as_array(find(second, name)) for name in reference.outputs}
    for name, cells in _differences(reference, values, _rerun(given)):
        how = "another shape" if cells is None else f"other values in {count(cells.sum(), 'cell')}"
        yield inconclusive(
            f"{reference.recording.name} is not repeatable: a second run on the same arguments "
            f"gives {name} {how}, so no kernel can be compared with it. Look for state outside its "
            "arguments, such as a global counter, a clock or a random generator of its own. Pass a "
            "generator as an argument, or seed it inside the function.",
            name,
            cells,
            severity="error",
        )
        return


def _rerun(given: Arguments) -> dict[str, Any]:
    arguments = given.copy()
    with warnings.catch_warnings(action="ignore"):  # The traced run has shown them.
        return arguments.call(numba_original(arguments.cpu) or arguments.cpu)


def _differences(
    reference: Reference, values: Mapping[str, AnyArray | None], roots: Mapping[str, Any]
) -> Iterator[tuple[str, Mask | None]]:
    """The outputs that differ between `values` and a run, with their cells if the shapes agree."""
    for name in reference.outputs:
        old, new = values[name], as_array(find(roots, name))
        if old is None or new is None or old.shape != new.shape:
            yield name, None
            continue
        cells = np.asarray(apart(parts_of(old), parts_of(new)).any(axis=-1))
        if cells.shape == reference.values[name].shape:
            cells = cells & ~reference.holds(name, "empty")
        if cells.any():
            yield name, np.asarray(cells)
