"""Renumbers the graph of one dispatch so that it can be appended to a larger recording.

`whole_run` appends it to the graphs of earlier dispatches, and `check.device_tracer` to the trace
of the host code. They differ in how they track memory between dispatches, and share this step.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matrixlog.model.recording import Ints, Recording, Site


class Graft:
    """The nodes that a dispatch made, as columns in the larger recording's numbering.

    In `part`, the dispatch's own graph, node 0 is "nothing" and the next `len(before)` nodes stand
    for what its bindings held. They become the existing nodes `before`, and the rest are numbered
    from `first`. `add_site` puts a site into the larger recording and returns its number there.
    """

    def __init__(
        self, part: Recording, before: Ints, first: int, add_site: Callable[[Site], int]
    ) -> None:
        made = slice(1 + len(before), None)
        fresh = first + np.arange(len(part) - made.start)
        self.renumbered: Ints = np.concatenate([[0], before, fresh]).astype(np.int32)
        """For each node of `part`, its new number."""
        self.site: Ints = np.array([add_site(each) for each in part.sites])[part.site[made]]
        self.left: Ints = self.renumbered[part.left[made]]
        self.right: Ints = self.renumbered[part.right[made]]
        self.value: NDArray[Any] = part.value[made]
        self.number: NDArray[Any] = part.number[made]
        self.address: Ints = part.address[made]
        """Still in the dispatch's own addresses."""
        self.final: Ints = self.renumbered[part.final]
        """For each of the dispatch's addresses, the node that it holds afterwards."""
