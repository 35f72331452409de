"""Prints the size of a launch, and the arrays whose length follows from it."""

from matrixlog.draft.host.text import HostText, quoted
from matrixlog.draft.wgsl.launch import Launch


def grid_text(text: HostText, launch: Launch) -> str:
    """Source for what `DraftCall.launch` takes as its size."""
    if launch.grid is None and not launch.fixed:
        return text.tupled(launch.counts)
    given = (launch.grid or {}).items()
    options = [f"{name}={quoted(each) if isinstance(each, str) else each}" for name, each in given]
    options += [f"{name}={text(size)}" for name, size in launch.fixed.items()]
    return f"{text.call}.grid({', '.join([*map(text, launch.counts), *options])})"


def pieces_text(text: HostText, launch: Launch, grid: str) -> dict[str, str]:
    """Source for the array of each binding that holds pieces of folds."""
    return {
        binding: f"{grid}.pieces(np.{dtype}{f', folds={folds}' * (folds > 1)})"
        for binding, (dtype, folds) in launch.pieces.items()
    }
