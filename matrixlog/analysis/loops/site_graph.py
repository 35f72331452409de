"""A loop's dependences between sites instead of nodes, which is small enough to reason about."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from matrixlog.analysis.columns import distinct
from matrixlog.analysis.iterations import Edges, Iterations
from matrixlog.model.recording import Ints, Recording

PASSING = frozenset(("copy", "cast", "load", "store", "merge", "select", "positive"))
"""The operations that hand a value on without computing anything."""
_CARRYING = {"copy", "cast", "load", "store"}
"""The operations that move a value between a cell and the arithmetic on it."""
_FEW_SITES = 512
"""Below this, a table of all pairs of sites is smaller than the work of sorting the edges."""
_LONGEST_UPDATE = 5
"""The most nodes between reading a cell and storing it: load, operation, cast and store fit."""


class SiteGraph:
    """Which sites of a loop read from which, and the cycles among them.

    An *operand* is a pair of a site and a slot. A cycle means that a value goes into its own next
    value.
    """

    def __init__(self, loop: Iterations, flow: Edges) -> None:
        """`flow` holds the loop-carried reads of values, leaving out those of branches."""
        self.loop = loop
        recording, history = loop.recording, loop.history
        self.feeds: dict[tuple[int, int], set[int]] = defaultdict(set)
        """For each operand, the sites whose nodes it reads within one execution."""
        self.induction: set[int] = set()
        """The sites of induction variables (counters), which the caller adds as it finds them."""
        is_branch = recording.sites_with(["branch"])
        for slot, (parent, inside) in enumerate(zip(loop.parents, loop.inside, strict=True)):
            producer = recording.site[parent]
            # That an earlier iteration did not leave the loop is judged apart.
            keep = inside & ~(is_branch[producer] & (parent < loop.start)) & ~loop.is_unused
            self._add(loop.site[keep], slot, producer[keep])

        # What was read from an earlier iteration might as well have come from the site that
        # replaces it in this one. So a first value set by other code still belongs to its fold.
        successor = history.next_write[flow.origin]
        updates = successor < loop.stop[loop.index_of(flow.reader)]
        self.producer = recording.site[flow.parent]
        """For each edge of `flow`, the site that counts as having made the value read."""
        self._add(
            recording.site[flow.reader[updates]],
            flow.slot[updates],
            recording.site[successor[updates]],
        )

        self.components = list(_components(self._inputs()))
        """The strongly connected components, each after those that feed it."""
        self.component = np.full(len(recording.sites), -1)
        for number, sites in enumerate(self.components):
            self.component[list(sites)] = number
        closes = (
            self.component[recording.site[flow.reader]]
            == self.component[recording.site[np.where(updates, successor, 0)]]
        )
        self.producer[closes] = recording.site[successor[closes]]
        reader = recording.site[flow.reader]
        closed = self.component[reader] == self.component[self.producer]
        for number in distinct(self.component[reader[closed]]).tolist():
            while self.components[number] and self._absorb_update(number):
                pass
        self.in_cycle = self.component[reader] == self.component[self.producer]
        """For each edge of `flow`, whether the value read goes into its own next value."""
        self.is_cyclic = np.isin(self.component, distinct(self.component[reader[self.in_cycle]]))
        self.cyclic = set(np.flatnonzero(self.is_cyclic).tolist())

    def _absorb_update(self, number: int) -> bool:
        """Add to the cycle `number` one more statement that continues its fold in the same cells.

        In `f[i] += x; f[j] -= x` values may only ever pass from the second statement to the first.
        The first is then on no cycle, although it is a step of the same sum. Returns whether one
        was added.
        """
        loop, recording = self.loop, self.loop.recording
        own = self.components[number]
        ops = {_family(recording.sites[site].op) for site in own}
        for (site, slot), producers in list(self.feeds.items()):
            if site in own or not producers & own:
                continue
            at = np.flatnonzero((loop.site == site) & loop.inside[slot])
            at = at[self.component[recording.site[loop.parents[slot][at]]] == number]
            writes = loop.history.next_write[loop.history.origin(loop.parents[slot][at])]
            if not len(at) or (writes >= loop.stop[at]).any() or np.ptp(recording.site[writes]):
                continue
            path = _update_path(recording, int(writes[0]), int(loop.nodes[at[0]]))
            if path and {_family(recording.sites[step].op) for step in path} <= ops | _CARRYING:
                for other in {int(self.component[step]) for step in path} - {number}:
                    own |= self.components[other]
                    self.components[other] = set()
                self.component[list(own)] = number
                return True
        return False

    def _add(self, consumers: Ints, slots: Ints | int, producers: Ints) -> None:
        """Note in `feeds` that each consumer site reads, in its slot, from the producer site beside
        it.
        """
        count = len(self.loop.recording.sites)
        keys = (consumers.astype(np.int64) * 3 + slots) * count + producers
        found = np.flatnonzero(np.bincount(keys)) if count < _FEW_SITES else distinct(keys)
        for key in found.tolist():
            self.feeds[divmod(key // count, 3)].add(key % count)

    def _inputs(self) -> dict[int, set[int]]:
        """For each site, the sites that it reads from in any slot."""
        inputs: dict[int, set[int]] = defaultdict(set)
        for (site, _), producers in self.feeds.items():
            inputs[site] |= producers
        return dict(inputs)

    def behind(
        self, operands: Iterable[tuple[int, int]], own: set[int]
    ) -> Iterator[tuple[int, int]]:
        """These operands and all that they depend on in the loop.

        The search does not enter induction variables, nor the sites in `own`.
        """
        stack, seen = list(operands), own | self.induction
        while stack:
            operand = stack.pop()
            yield operand
            for site in self.feeds.get(operand, set()) - seen:
                seen.add(site)
                stack += [(site, slot) for slot in range(3)]

    def varies(self, operands: Iterable[tuple[int, int]], own: set[int] | None = None) -> bool:
        """Whether the operands depend on data that differs between the iterations of an execution.

        Loop indices do not count, nor does data that every iteration reads alike, nor the sites in
        `own`.
        """
        loop, own = self.loop, own or set()
        from_data = loop.history.graph.from_data
        for site, slot in self.behind(operands, own):
            at = np.flatnonzero(loop.site == site)
            parent = loop.parents[slot][at]
            inside = loop.inside[slot][at] & from_data[parent]
            if loop.recording.sites[site].op == "gap" or (
                inside.any() and self.feeds[site, slot] & (self.cyclic - self.induction - own)
            ):
                return True
            at = at[~loop.inside[slot][at] & from_data[parent]]
            parent, begin = loop.parents[slot][at], loop.begin[at]
            if ((parent[1:] != parent[:-1]) & (begin[1:] == begin[:-1])).any():
                return True
        return False


def _family(op: str) -> str:
    """One name for an operation and its inverse, which may share a fold."""
    return {"subtract": "add", "divide": "multiply"}.get(op, op)


def _update_path(
    recording: Recording, write: int, reader: int, steps: int = _LONGEST_UPDATE
) -> list[int]:
    """The sites on a chain of at most `steps` parents from the node `write` back to `reader`.

    The list is empty if there is no such chain, so that the write is no update of what was read.
    """
    site = int(recording.site[write])
    if write == reader:
        return [site]
    if steps and write > reader:
        for column in (recording.left, recording.right):
            if rest := _update_path(recording, int(column[write]), reader, steps - 1):
                return [site, *rest]
    return []


def _components(inputs: dict[int, set[int]]) -> Iterator[set[int]]:
    """The strongly connected components of a graph, each after those that it reads from.

    This is Tarjan's algorithm, with a stack in place of recursion.
    """
    low: dict[int, int] = {}
    done, path = set[int](), list[int]()
    for root in inputs:
        if root in low:
            continue
        low[root] = len(low)
        path.append(root)
        stack = [(root, low[root], iter(inputs[root]))]
        while stack:
            site, number, pending = stack[-1]
            for other in pending:
                if other not in low:
                    low[other] = len(low)
                    path.append(other)
                    stack.append((other, low[other], iter(inputs.get(other, ()))))
                    break
                if other not in done:
                    low[site] = min(low[site], low[other])
            else:
                stack.pop()
                if low[site] < number:
                    low[stack[-1][0]] = min(low[stack[-1][0]], low[site])
                    continue
                component = set(path[path.index(site) :])
                del path[-len(component) :]
                done |= component
                yield component
