"""Finds the cells that the CPU writes and the GPU never does, whatever they held."""

import numpy as np

from matrixlog.check.cells import as_array, find, parts_of
from matrixlog.check.compare import Compared, apart
from matrixlog.check.search.trials import Trials
from matrixlog.model.recording import Mask
from matrixlog.tracer.shadows import AnyArray


def unwritten(trials: Trials, compared: Compared) -> Mask:
    """The cells of one output that the reference writes and the GPU function leaves alone.

    The GPU's graph shows this where there is one. A cell that holds the right value because it held
    it before is tested by running again with another value in it.
    """
    reference, logged, name = trials.first.reference, trials.logged, compared.name
    written, differs = reference.written(name), trials.first.arrays[name].wrong
    if compared.misfit or not written.any():
        return np.zeros(written.shape, bool)
    before = as_array(find(trials.given.named() | {"return": None}, name))
    kept = np.zeros(written.shape, bool)
    if before is not None and before.shape == written.shape:
        kept = np.asarray(~apart(parts_of(before), compared.actual).any(axis=-1))

    if logged.follows(name, written.shape):
        origins = logged.origins(name)
        kept &= origins["input"]
        # A buffer that the GPU function cleared is written, where that gives the right value.
        sure = origins["empty"] | (kept | origins["constant"]) & compared.wrong
        hidden = kept & ~differs
    else:
        sure, hidden = np.zeros(written.shape, bool), kept & (compared.wrong | ~differs)
    if before is not None and (hidden := hidden & written).any():
        # A write that takes the old value into account, such as `a[i] = max(a[i], 0)`, is no
        # different from leaving the cell alone when it gives that value back.
        hidden &= _never_read(trials, name)
        sure |= _stay_marked(trials, name, before, hidden) if hidden.any() else False
    return np.asarray(sure & written)


def _never_read(trials: Trials, name: str) -> Mask:
    """The cells whose value on entry the reference does not use."""
    reference = trials.first.reference
    recording = reference.recording
    used = np.zeros(len(recording), bool)
    for column in (recording.left, recording.right, recording.control):
        used[reference.graph.origin[column[~recording.nodes_with(["merge"])]]] = True
    read = np.zeros(len(recording.final), bool)
    read[recording.address[used & recording.nodes_with(["input"])]] = True
    return ~np.asarray(read[reference.graph.array(name).addresses].any(axis=-1))


def _stay_marked(trials: Trials, name: str, before: AnyArray, cells: Mask) -> Mask:
    """Run the GPU function with other first values in `cells`, and return those that keep them."""
    marks = (parts_of(before)[cells] == 0).astype(int)
    values = (marks if before.dtype.names else marks[:, 0]).tolist()
    changes = {name: dict(zip(map(tuple, np.argwhere(cells).tolist()), values, strict=True))}
    roots = trials.run_gpu(changes, trials.first.reference)
    after = as_array(find(roots, name)) if roots else None
    stayed = np.zeros(cells.shape, bool)
    if after is not None and after.shape == cells.shape:
        stayed[cells] = (parts_of(after)[cells] == marks).all(axis=-1)
    return stayed
