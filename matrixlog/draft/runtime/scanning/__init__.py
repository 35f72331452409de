"""The middle of a drafted scan, which `DraftCall.scan` runs.

A draft cuts a loop into chunks, and its own kernel works out each chunk's *step*: the map from the
running value before the chunk to the value after it. This package composes the steps, to find the
value at which each chunk starts. `rules.py` has the kinds of step.
"""

from matrixlog.draft.runtime.scanning.scan import scan_of

__all__ = ["scan_of"]
