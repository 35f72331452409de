"""Prints the size of a launch, and the arrays whose length follows from it."""

from matrixlog.draft.host_text import HostText, quoted
from matrixlog.draft.wgsl.launch import Launch


def grid_text(text: HostText, launch: Launch) -> str:
    """Source for what `DraftCall.launch` takes as its size."""
    if launch.grid is None:
        return text.tupled(launch.counts)
    options = [f"{k}={quoted(v) if isinstance(v, str) else v}" for k, v in launch.grid.items()]
    return f"{text.call}.grid({', '.join([*map(text, launch.counts), *options])})"


def pieces_text(text: HostText, launch: Launch, grid: str) -> dict[str, str]:
    """Source for the array of each binding that holds pieces of a fold."""
    return {
        binding: f"{text.call}.empty(({grid}.pieces,), np.{dtype})"
        for binding, dtype in launch.pieces.items()
    }
