"""Finds the cells whose sources may be incomplete, because a write went elsewhere or was skipped.

A trace knows where each write went, not where other data would have sent it. So a cell of an array
that is written at indices from the data may depend on more than it lists, and so may all that is
computed from that cell.
"""

from collections import defaultdict
from functools import cached_property
from pathlib import PurePath

import numpy as np

from matrixlog.analysis.graph import Graph
from matrixlog.analysis.passes import downstream
from matrixlog.model.recording import Ints, Mask


class HiddenWrites:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.recording = graph, graph.recording
        self._reached: dict[tuple[int, int], Mask] = {}

    @cached_property
    def _targets(self) -> dict[tuple[int, int], Mask]:
        """By source and line, the addresses that other data could have had that line write."""
        recording = self.recording
        size = len(recording.final) + 1  # The last is for `NO_ADDRESS`.
        found: dict[tuple[int, int], Mask] = defaultdict(lambda: np.zeros(size, bool))
        from_data = self.graph.from_data
        for site, first, stop, branch in recording.hidden_writes.tolist():
            if from_data[branch]:
                found[recording.sites[site].source, recording.sites[site].line][first:stop] = True
        stores = np.flatnonzero(recording.nodes_with(["store"]) & from_data[recording.right])
        for number in np.unique(recording.site[stores]).tolist():
            site, written = recording.sites[number], np.zeros(size, bool)
            written[recording.address[stores[recording.site[stores] == number]]] = True
            written[-1] = False
            for array in recording.arrays.values() if site.scope else ():
                if written[array.addresses].any():
                    found[site.source, site.line][array.addresses] = True
            if site.scope:  # The others only put the result's cells in order.
                found[site.source, site.line] |= written
        return dict(found)

    def behind(self, nodes: Ints) -> tuple[str, ...]:
        """A sentence for each line that could hide a dependency of one of these nodes."""
        recording, reasons = self.recording, []
        for (source, line), addresses in sorted(self._targets.items()):
            if (source, line) not in self._reached:
                self._reached[source, line] = downstream(recording, addresses[recording.address])
            if self._reached[source, line][nodes].any():
                place = f"{PurePath(recording.sources[source].path).name}:{line}"
                reasons.append(f"with other data, {place} could write to other cells")
        return tuple(reasons)
