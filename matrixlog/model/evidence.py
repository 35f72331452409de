"""A finding of `check`, with what it takes to draw it and to reproduce it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matrixlog.model.findings import Finding
from matrixlog.model.recording import Cell, Mask, Source

Changes = dict[str, dict[Cell, Any]]
"""New values for some cells of the arguments. A record's value lists its numbers."""


@dataclass(frozen=True, eq=False)
class Reads:
    """The flat cells of one input behind one output cell."""

    name: str
    shape: tuple[int, ...]
    cpu: NDArray[np.int64]
    gpu: NDArray[np.int64] | None = None


@dataclass(frozen=True, kw_only=True)
class Evidence(Finding):
    counterexample: Changes = field(default_factory=dict, compare=False)
    """The changes to the inputs that show the fault; empty if it shows without any."""
    source: Source | None = field(default=None, repr=False)
    """The WGSL that `lines` are in."""
    wrong: Mask | None = field(default=None, repr=False, compare=False)
    reads: Reads | None = field(default=None, repr=False, compare=False)

    def to_json(self) -> dict[str, Any]:
        document = super().to_json()
        if self.counterexample:
            document["counterexample"] = [
                {"array": name, "cell": list(cell), "value": _json_value(value)}
                for name, cells in self.counterexample.items()
                for cell, value in cells.items()
            ]
        return document


def _json_value(value: Any) -> Any:
    if isinstance(value, list):
        return [_json_value(part) for part in value]
    return str(value) if isinstance(value, complex) or not np.isfinite(value) else value
