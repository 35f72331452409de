"""Walks back through the graph from many nodes at once, keeping each start apart."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from matrixlog.model.errors import MatrixlogError
from matrixlog.model.recording import INDEXED_OPS, Ints, Mask, Recording

KINDS = ("data", "index", "control")
"""Kinds of dependence, weakest first. A path is of the strongest kind among its edges."""

_WIDE = 96
"""From this many paths on, a NumPy round is quicker than stepping each in Python."""
_NARROW_STEPS = 1 << 14
"""How many single steps are taken between two checks of the limit."""

Longs = NDArray[np.int64]


class TooManyPairs(MatrixlogError):
    """A relation between cells is too large to list."""


def check_kinds(kinds: str | Collection[str]) -> tuple[int, ...]:
    """The positions of `kinds` in `KINDS`, ascending. Raises if it is empty or has another word."""
    names = [kinds] if isinstance(kinds, str) else list(kinds)
    if not names or not set(names) <= set(KINDS):
        raise MatrixlogError(f"kinds must be some of {', '.join(KINDS)}, not {names}")
    return tuple(sorted({KINDS.index(name) for name in names}))


@dataclass(frozen=True)
class Paths:
    """Paths that lead back through the graph, in columns.

    `owner` is the caller's number for whoever started the path, usually an output cell. `node` is
    where the path has got to, and `reader` the child of it that the path came from. `kind` is the
    position in `KINDS` of the strongest edge so far.
    """

    owner: Longs
    node: Longs
    kind: Longs
    reader: Longs

    def __getitem__(self, keep: Mask | Longs | slice) -> "Paths":
        return Paths(self.owner[keep], self.node[keep], self.kind[keep], self.reader[keep])

    def __len__(self) -> int:
        return len(self.owner)

    @staticmethod
    def starting(owners: NDArray[np.integer], nodes: NDArray[np.integer]) -> "Paths":
        """New paths at `nodes`, which have crossed no edge yet."""
        zeros = np.zeros(len(nodes), np.int64)
        return Paths(owners.astype(np.int64), nodes.astype(np.int64), zeros, zeros)

    @staticmethod
    def of_rows(rows: list[tuple[int, int, int, int]]) -> "Paths":
        """Paths from tuples of owner, node, kind and reader."""
        return Paths(*np.array(rows, np.int64).reshape(-1, 4).T)

    @staticmethod
    def joined(parts: list["Paths"]) -> "Paths":
        """All the paths of `parts`, in order."""
        columns = zip(*(part.columns() for part in [Paths.of_rows([]), *parts]), strict=True)
        return Paths(*(np.concatenate(column) for column in columns))

    def columns(self) -> tuple[Longs, Longs, Longs, Longs]:
        return self.owner, self.node, self.kind, self.reader


class Walker:
    """Walks back from many nodes at once, to find the nearest nodes of interest behind each."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._indexed = recording.sites_with(INDEXED_OPS)

    @cached_property
    def _shared(self) -> Mask:
        """The nodes with several children: only there can two paths meet."""
        recording = self._recording
        children = np.zeros(len(recording), np.int32)
        for column in (recording.left, recording.right, recording.control):
            np.add.at(children, column, np.int32(1))
        return children > 1

    def walk(
        self,
        paths: Paths,
        *,
        stop: Mask,
        alive: Mask,
        kinds: str | Collection[str] = KINDS,
        home: Ints | None = None,
        limit: int | None = None,
    ) -> Iterator[Paths]:
        """Follow every parent from `paths`, and yield the paths that arrive at a node marked in
        `stop`.

        They come in batches, and one may come twice. Parents that are not marked in `alive` are not
        followed. `home` gives each owner an address whose earlier writes are walked through rather
        than stopped at, so that `out[i] += x` does not end at `out[i]`. Raises `TooManyPairs` after
        visiting `limit` nodes.
        """
        wanted = check_kinds(kinds)
        search = _Search(self._recording, self._indexed, self._shared, stop, alive, wanted, home)
        while len(paths):
            step = search.step_all if len(paths) >= _WIDE else search.step_each
            paths, arrived = step(paths)
            if limit is not None and search.steps > limit:
                raise TooManyPairs(f"listing these dependencies takes more than {limit:,} steps")
            yield arrived[np.isin(arrived.kind, wanted)] if search.graded else arrived


class _Search:
    """The state of one walk. Both kinds of step return the paths still under way, and those
    arrived.
    """

    def __init__(
        self,
        recording: Recording,
        indexed: Mask,
        shared: Mask,
        stop: Mask,
        alive: Mask,
        wanted: tuple[int, ...],
        home: Ints | None,
    ) -> None:
        self.recording, self.indexed, self.shared = recording, indexed, shared
        self.stop, self.alive, self.home = stop, alive, home
        self.strongest = wanted[-1]
        self.graded = len(wanted) < len(KINDS)
        """Whether the kinds of paths have to be tracked, because only some are wanted."""
        self.is_input = recording.sites_with(["input"])
        self.seen: set[int] = set()
        self.steps = 0

    def step_all(self, paths: Paths) -> tuple[Paths, Paths]:
        """Move every path back by one edge, with NumPy: the quicker way for many paths."""
        recording = self.recording
        self.steps += len(paths)
        stops = self.stop[paths.node]
        if self.home is not None:
            at_home = recording.address[paths.node] == self.home[paths.owner]
            stops &= ~at_home | self.is_input[recording.site[paths.node]]
        arrived, paths = paths[stops], paths[~stops]
        paths = paths[self._unseen(paths)]

        by_index = self.indexed[recording.site[paths.node]]
        onward = []
        for column, strength in (
            (recording.left, 0),
            (recording.right, by_index),
            (recording.control, 2),
        ):
            parent = column[paths.node]
            follow = self.alive[parent]
            kind = paths.kind
            if self.graded:
                kind = np.maximum(kind, strength)
                follow &= kind <= self.strongest
            onward.append(Paths(paths.owner, parent.astype(np.int64), kind, paths.node)[follow])
        return Paths.joined(onward), arrived

    def _unseen(self, paths: Paths) -> Mask:
        """Which paths are the first of their owner and kind to reach their node. Remembers them."""
        unseen = ~self.shared[paths.node]
        meeting = np.flatnonzero(~unseen)
        if len(meeting):
            at = paths[meeting]
            keys, first = np.unique(
                (at.owner * len(self.recording) + at.node) * 4 + at.kind, return_index=True
            )
            listed = keys.tolist()
            known = np.fromiter(map(self.seen.__contains__, listed), bool, len(listed))
            self.seen.update(listed)
            unseen[meeting[first[~known]]] = True
        return unseen

    def step_each(self, paths: Paths) -> tuple[Paths, Paths]:
        """Follow the paths one at a time in Python, until they end or become many."""
        recording, seen, size = self.recording, self.seen, len(self.recording)
        left, right, control = recording.left.data, recording.right.data, recording.control.data
        site, address = recording.site.data, recording.address.data
        stop, alive, shared = self.stop.data, self.alive.data, self.shared.data
        indexed, is_input = self.indexed.tolist(), self.is_input.tolist()
        home = None if self.home is None else self.home.data
        graded, strongest = self.graded, self.strongest

        stack = list(zip(*(column.tolist() for column in paths.columns()), strict=True))
        arrived = []
        for _ in range(_NARROW_STEPS):
            if not 0 < len(stack) < _WIDE:
                break
            self.steps += 1
            path = owner, node, kind, _ = stack.pop()
            if stop[node] and not (
                home is not None and address[node] == home[owner] and not is_input[site[node]]
            ):
                arrived.append(path)
                continue
            if shared[node]:
                key = (owner * size + node) * 4 + kind
                if key in seen:
                    continue
                seen.add(key)
            if alive[parent := left[node]]:
                stack.append((owner, parent, kind, node))
            if alive[parent := right[node]]:
                grade = max(kind, 1) if graded and indexed[site[node]] else kind
                if grade <= strongest:
                    stack.append((owner, parent, grade, node))
            if alive[parent := control[node]] and strongest == 2:
                stack.append((owner, parent, 2 if graded else 0, node))
        return Paths.of_rows(stack), Paths.of_rows(arrived)
