"""Which function prints each form of kernel."""

from collections.abc import Callable

from matrixlog.draft.plan.kernels import Form, Kernel
from matrixlog.draft.plan.wavefronts.loops import Wavefront
from matrixlog.draft.shape.blocks import Blocks
from matrixlog.draft.shape.rows import Rows
from matrixlog.draft.shape.runs import Runs
from matrixlog.draft.shape.teams import Teams
from matrixlog.draft.shape.words import Words
from matrixlog.draft.tune.finishing import Finishing
from matrixlog.draft.wgsl import (
    finishing,
    plain,
    rows,
    runs,
    strides,
    wavefronts,
    words,
)
from matrixlog.draft.wgsl.entries import Entry
from matrixlog.draft.wgsl.entry_text import EntryText
from matrixlog.draft.wgsl.teams import blocks
from matrixlog.draft.wgsl.teams import entry as team_entry

Printer = Callable[[Entry], EntryText]

_PRINTERS: dict[type[Form], Printer] = {
    Wavefront: wavefronts.entry_text,
    Blocks: blocks.entry_text,
    Runs: runs.entry_text,
    Rows: rows.entry_text,
    Teams: team_entry.entry_text,
    Finishing: finishing.entry_text,
    Words: words.entry_text,
}


def printer_of(kernel: Kernel) -> Printer:
    if kernel.form is not None:
        return _PRINTERS[type(kernel.form)]
    return strides.entry_text if kernel.is_reduction or kernel.bins else plain.entry_text
