"""Gather formulas: for each output, the cells that one of its cells is computed from.

A formula covers one step, such as `out[i] <- out[i-1]`: it leads through variables and local
arrays to the nearest cells of arguments and results. It is checked against every write of the run.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from matrixlog.analysis.columns import distinct
from matrixlog.analysis.graph import Graph
from matrixlog.analysis.loops.boxes import boxes_behind
from matrixlog.analysis.loops.fitting import CellPairs, Domain, axis_names, coordinates, fit_boxes
from matrixlog.analysis.passes import downstream
from matrixlog.analysis.walk import Longs, Paths, TooManyPairs
from matrixlog.model.recording import NOT_WRITES, Ints, Mask

_MAX_GROUPS = 12
"""The most separate reads of one array that get a term each; more are unreadable."""
_MAX_INDIRECTION = 4
"""How deeply indices that are read from arrays may nest, as in `a[b[c[i]]]`."""
_STEPS_PER_NODE, _LEAST_STEPS = 3, 500_000
"""The budget for listing an output's reads: each parent of each node once, and a second's work."""
_PROBES = 16
"""How many paths are walked first, to estimate the cost of all."""
_SMALL_TABLE = 32
"""A global array of up to this many cells is taken as constants, such as a list of channels."""
_LEAST_EVIDENCE = 4
"""Where the data chooses what is read, fewer output cells than this can agree by chance."""
_BY_CHANCE = "the data chooses which cells are read"
_IRREGULAR = "the cells follow no pattern that could be found"
_INDIRECT = "it is read at indices that are computed from the data"
_SCATTERED = "it is written at indices that come from the data"


@dataclass(frozen=True)
class Formula:
    """Which cells of one source each cell of one output reads, or why that could not be written
    down.
    """

    output: str
    source: str
    """Empty where no source has a formula."""
    text: str
    """Such as `out[i] <- a[i-1 .. i+1]`. Empty where there is none."""
    note: str = ""
    """The cells for which it holds, or why there is no formula."""

    def to_json(self) -> dict[str, Any]:
        return {
            "output": self.output,
            "source": self.source or None,
            "formula": self.text or None,
            "note": self.note,
        }


def _subscript(name: str, axes: list[str]) -> str:
    return f"{name}[{', '.join(axes)}]" if axes else name


def _from_data(graph: Graph) -> Mask:
    """As `Graph.from_data`, but with small global arrays counted as constants."""
    recording = graph.recording
    is_outside = recording.sites_with(["outside"])
    if not is_outside.any():
        return graph.from_data
    is_outside &= np.bincount(recording.site, minlength=len(is_outside)) > _SMALL_TABLE
    return downstream(
        recording, (is_outside | recording.sites_with(["input", "gap"]))[recording.site]
    )


class FormulaFinder:
    """The tables that the formulas of all outputs share.

    Walks back from an output's writes stop at a *cell* of an argument or result, and at a *lookup*,
    which is a read at an index that came from the data.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph, self.recording = graph, graph.recording
        recording, arrays = self.recording, self.recording.arrays
        self.names = [name for name, array in arrays.items() if array.role != "local"]
        self.names += [name for name in arrays if name not in self.names]
        owner = np.full(len(recording.final) + 1, -1, np.int32)
        for number, name in reversed(list(enumerate(self.names))):
            owner[arrays[name].addresses] = number
        self.array_of = owner[recording.address]
        """For each node, the first array of `names` that holds it, or -1."""
        visible = sum(array.role != "local" for array in arrays.values())
        self.is_cell = (self.array_of >= 0) & (self.array_of < visible)
        self.from_data = _from_data(graph)
        self.is_lookup = (
            recording.nodes_with(["load"]) & self.from_data[recording.right] & ~self.is_cell
        )
        self.stop = self.is_cell | self.is_lookup
        self.alive = downstream(recording, self.is_cell | self.from_data)
        self.limit = _STEPS_PER_NODE * len(recording) + _LEAST_STEPS

    @cached_property
    def behind_branch(self) -> Mask:
        """For each node, whether a branch on the data lies between it and the cells read."""
        recording = self.recording
        seeds = self.from_data[recording.control]
        if not seeds.any():
            return seeds
        columns = (column * ~self.is_cell[column] for column in (recording.left, recording.right))
        return downstream(recording, seeds, *columns)

    def formulas(self) -> Iterator[Formula]:
        """The formulas of every output, each array once."""
        seen: list[Ints] = []
        for name in self.graph.outputs():
            addresses = self.graph.array(name).addresses
            if not any(np.array_equal(addresses, other) for other in seen):  # Returned argument.
                seen.append(addresses)
                yield from filter(self._is_telling, _Output(self, name).formulas())

    def _is_telling(self, formula: Formula) -> bool:
        """False for a string that all cells read alike: that is a setting, such as a mode."""
        source = self.recording.arrays.get(formula.source)
        index = formula.text.partition(" <- ")[2].replace(f"{formula.source}[", "")
        return not (source and source.dtype == "str") or any(map(str.isalpha, index))

    def shown(self, name: str) -> str:
        """The name to print for an array. A result goes by the variable that held it, if any."""
        array = self.graph.array(name)
        twins = (
            other.name
            for other in self.recording.arrays.values()
            if array.role == "returned" and np.array_equal(other.addresses, array.addresses)
        )
        return next(twins, name)

    def cells(self, name: str, nodes: Longs) -> Longs:
        """The flat index in the array `name` at which each node is stored."""
        return self.graph.positions(name)[self.recording.address[nodes]].astype(np.int64)

    def walk(self, paths: Paths, limit: int) -> Paths:
        """Follow `paths` to the nearest cells and lookups, and on from each lookup's index.

        Raises `TooManyPairs` if one stage visits more than `limit` nodes.
        """
        found = []
        while len(paths):
            arrived = Paths.joined(
                list(self.graph.walker.walk(paths, stop=self.stop, alive=self.alive, limit=limit))
            )
            found.append(arrived)
            if len(found) > 8 * _MAX_INDIRECTION:
                raise TooManyPairs
            lookups = arrived[self.is_lookup[arrived.node]]
            keys = distinct(lookups.owner * len(self.recording) + lookups.node)
            owners, nodes = np.divmod(keys, len(self.recording))
            paths = self.parents(owners, nodes, self.recording.right)
        return Paths.joined(found)

    def parents(self, owners: Longs, nodes: Longs, column: Ints) -> Paths:
        """New paths at the parents of `nodes` in `column`, less those that lead to no cell."""
        parents = column[nodes].astype(np.int64)
        return Paths(owners, parents, np.zeros_like(parents), nodes)[self.alive[parents]]


class _Output:
    """The search for the formulas of one output."""

    def __init__(self, finder: FormulaFinder, name: str) -> None:
        self.finder, self.name = finder, name
        self.graph, self.recording = finder.graph, finder.recording
        self.shape = self.graph.array(name).shape
        self.target = _subscript(finder.shown(name), axis_names(self.shape))
        self.position = self.graph.positions(name)
        self.is_steered = False
        """Whether a branch on the data has a say in which cells are read or written."""

    def formulas(self) -> Iterator[Formula]:
        """At least one `Formula` for each array that the output's writes read."""
        finder, recording = self.finder, self.recording
        is_change = ~recording.nodes_with(set(NOT_WRITES) - {"merge"})
        nodes = np.flatnonzero((self.position >= 0)[recording.address] & is_change)
        site, steered = recording.site[nodes], finder.from_data[recording.right[nodes]]
        if (recording.sites_with(["store"])[site] & steered).any():
            yield Formula(self.name, "", "", _SCATTERED)
            return
        owners = finder.cells(self.name, nodes)
        self.is_steered = bool(finder.behind_branch[nodes].any())
        gathers = recording.sites_with(["load"])[site] & steered  # `return table[index]`
        reads_left = ~recording.sites_with(["merge"])[site] & ~gathers
        starts = Paths.joined(
            [
                finder.parents(owners[reads_left], nodes[reads_left], recording.left),
                *(
                    finder.parents(owners, nodes, column)
                    for column in (recording.right, recording.control)
                ),
            ]
        )
        try:
            # A few paths show soon whether listing all would take too long.
            probe = starts[:: max(1, len(starts) // _PROBES)]
            finder.walk(probe, 2 * finder.limit * len(probe) // max(1, len(starts)) + 1000)
            arrived = finder.walk(starts, finder.limit)
        except TooManyPairs:
            yield from self._by_boxes(starts)
            return
        cells = arrived[finder.is_cell[arrived.node]]
        # A cell's own earlier value is a step on the way, unless it is the one on entry.
        is_own = self.position[recording.address[cells.node]] == cells.owner
        cells = cells[~(is_own & is_change[cells.node])]
        array_of = finder.array_of[cells.node]
        found = [
            formula
            for number in np.flatnonzero(np.bincount(array_of)).tolist()
            for formula in self._direct(finder.names[number], cells[array_of == number])
        ]
        lookups = arrived[finder.is_lookup[arrived.node]]
        lookups = Paths.joined([lookups, Paths.starting(owners[gathers], nodes[gathers])])
        found += self._lookups(lookups, cells)
        # A formula for some of the reads of an array would pass for one of them all.
        missing = {formula.source: formula for formula in found if not formula.text}
        yield from (formula for formula in found if formula.source not in missing)
        yield from missing.values()

    def _formula(self, source: str, terms: list[list[str]], domain: Domain) -> Formula:
        reads = ", ".join(
            dict.fromkeys(_subscript(self.finder.shown(source), term) for term in terms)
        )
        note = str(domain)
        if self.is_steered and len(domain.cells) < _LEAST_EVIDENCE:
            # All of an axis, or the output's own index, is no accident.
            sizes = self.graph.array(source).shape
            plain = [{f"0 .. {size - 1}", *domain.names, "0" * (size == 1)} for size in sizes]
            if any(text not in ok for term in terms for text, ok in zip(term, plain, strict=True)):
                return Formula(self.name, source, "", _BY_CHANCE)
        if self.is_steered and note and len(domain.cells) < _LEAST_EVIDENCE:
            note = domain.share()
        return Formula(self.name, source, f"{self.target} <- {reads}", note)

    def _relation(self, source: str, owners: Longs, nodes: Longs) -> CellPairs:
        """Pair each output cell in `owners` with the cell of `source` that holds the node beside
        it.
        """
        shape = self.graph.array(source).shape
        return CellPairs(
            owners * math.prod(shape) + self.finder.cells(source, nodes), self.shape, shape
        )

    def _direct(self, source: str, paths: Paths) -> list[Formula]:
        """The formulas for reads of `source` at indices that do not come from the data."""
        whole = self._relation(source, paths.owner, paths.node)
        if (terms := whole.fit()) is not None:
            return [self._formula(source, terms, whole.domain)]
        # Each operation in the code may have a pattern of its own, or each of its operands.
        site = self.recording.site[paths.reader]
        for reads in (site, site * 2 + (self.recording.left[paths.reader] != paths.node)):
            if found := self._by_group(source, paths, reads):
                return found
        return [Formula(self.name, source, "", _IRREGULAR)]

    def _by_group(self, source: str, paths: Paths, reads: Ints) -> list[Formula]:
        """Fit each group of `paths` apart, as numbered by `reads`. Empty unless all fit."""
        groups = np.flatnonzero(np.bincount(reads)).tolist()
        by_domain: dict[bytes, tuple[list[list[str]], Domain]] = {}
        for group in groups if 1 < len(groups) <= _MAX_GROUPS else ():
            part = self._relation(source, paths.owner[reads == group], paths.node[reads == group])
            if (terms := part.fit()) is None:
                return []
            by_domain.setdefault(part.domain.cells.tobytes(), ([], part.domain))[0].extend(terms)
        return [self._formula(source, *found) for found in by_domain.values()]

    def _by_boxes(self, starts: Paths) -> Iterator[Formula]:
        """The formulas of an output whose reads are too many to list, where they fill boxes."""
        finder, recording = self.finder, self.recording
        passing = finder.alive & ~finder.is_cell
        looked_up = finder.array_of[recording.left[finder.is_lookup]]
        is_read = np.zeros(len(recording), bool)
        for nodes in (
            starts.node,
            recording.left[passing],
            recording.right[passing],
            recording.control[passing],
        ):
            is_read[nodes] = True
        for number in np.flatnonzero(
            np.bincount(finder.array_of[is_read & finder.is_cell])
        ).tolist():
            source = finder.names[number]
            shape = self.graph.array(source).shape
            if number in looked_up or -1 in looked_up or not shape:
                yield Formula(self.name, source, "", _INDIRECT if shape else _IRREGULAR)
                continue
            cell = np.where(
                is_read & (finder.array_of == number),
                self.graph.positions(source)[recording.address],
                -1,
            )
            found = boxes_behind(recording, starts, passing, cell, shape)
            if found and not len(found[0]):
                continue
            domain = Domain(found[0], self.shape) if found else None
            if found and domain and (term := fit_boxes(domain, found[1], found[2], shape)):
                yield self._formula(source, [term], domain)
            else:
                yield Formula(self.name, source, "", _IRREGULAR)

    def _lookups(self, paths: Paths, direct: Paths) -> Iterator[Formula]:
        """The formulas for reads at indices from the data. `direct` are the other reads."""
        finder, recording = self.finder, self.recording
        groups = (
            recording.site[paths.node] * (len(finder.names) + 1)
            + finder.array_of[recording.left[paths.node]]
        )
        found: dict[tuple[str, str], list[str]] = defaultdict(list)
        for group in distinct(groups.astype(np.int64)).tolist():
            owners, nodes = paths.owner[groups == group], paths.node[groups == group]
            number = int(finder.array_of[recording.left[nodes[0]]])
            if number >= 0 and (text := self._looked_up(owners, nodes, 0)):
                found[finder.names[number], str(Domain(distinct(owners), self.shape))].append(text)
            elif not self._is_among(owners, recording.left[nodes], direct):
                source = finder.names[number] if number >= 0 else "a local or global table"
                yield Formula(self.name, source, "", _INDIRECT)
        for (source, note), texts in found.items():
            yield Formula(
                self.name, source, f"{self.target} <- {', '.join(dict.fromkeys(texts))}", note
            )

    def _is_among(self, owners: Longs, cells: Ints, direct: Paths) -> bool:
        """Whether each owner also reads its cell directly, so that the lookup adds nothing to the
        formula.

        An argmax looks up `a[best]`, but has read every cell of `a` anyway.
        """
        address = self.recording.address
        return bool(
            np.isin(owners << 32 | address[cells], direct.owner << 32 | address[direct.node]).all()
        )

    def _looked_up(self, owners: Longs, loads: Longs, depth: int) -> str | None:
        """Write lookups in one array as `table[index[i], x]`, or give None if no such text fits.

        `loads` are the lookups' nodes, and `depth` counts the lookups that this one is the index
        of.
        """
        finder, recording = self.finder, self.recording
        cells = recording.left[loads].astype(np.int64)
        if (table := self._array_of_all(cells)) is None or depth > _MAX_INDIRECTION:
            return None
        shape = self.graph.array(table).shape
        axes = coordinates(finder.cells(table, cells), shape)
        texts: dict[int, str] = {}
        for index in self._index_parts(recording.right[loads].astype(np.int64)):
            values = recording.value[index]
            for axis, size in enumerate(shape):
                if axis not in texts and np.array_equal(
                    np.where(values < 0, values + size, values), axes[axis]
                ):
                    if (text := self._index_text(owners, index, depth)) is None:
                        return None
                    texts[axis] = text
                    break
            else:
                return None
        plain = [axis for axis in range(len(shape)) if axis not in texts]
        if plain:
            sizes = tuple(shape[axis] for axis in plain)
            flat = np.ravel_multi_index([axes[axis] for axis in plain], sizes)
            rest = CellPairs(owners * math.prod(sizes) + flat, self.shape, sizes)
            # Every looked-up row must be read at all of these.
            whole = self._relation(table, owners, cells)
            rows = np.ravel_multi_index([axes[k] * (k in texts) for k in range(len(shape))], shape)
            counts = CellPairs(owners * math.prod(shape) + rows, self.shape, shape).counts
            if (spans := rest.fit_box()) is None or not np.array_equal(
                whole.counts, counts * rest.counts
            ):
                return None
            texts |= zip(plain, spans, strict=True)
        return _subscript(table, [texts[axis] for axis in range(len(shape))])

    def _index_parts(self, nodes: Longs) -> Iterator[Longs]:
        """Split the index nodes of lookups into one column for each index that came from the data.

        The row and column of `a[r[i], c[i]]` are joined in one node; copies and casts are looked
        through.
        """
        recording, finder = self.recording, self.finder
        while True:
            op = {
                recording.sites[site].op
                for site in distinct(recording.site[nodes].astype(np.int64))
            }
            if not finder.from_data[nodes].any():
                return
            if finder.stop[nodes].any() or not (
                op == {"join"} or op <= {"copy", "cast", "trunc", "load"}
            ):
                yield nodes
                return
            if op == {"join"}:
                yield from self._index_parts(recording.right[nodes].astype(np.int64))
            nodes = recording.left[nodes].astype(np.int64)

    def _index_text(self, owners: Longs, nodes: Longs, depth: int) -> str | None:
        """Write indices that were read straight from an array as `index[i]`; None for others."""
        if self.finder.is_lookup[nodes].all():
            return self._looked_up(owners, nodes, depth + 1)
        if (source := self._array_of_all(nodes)) is None:
            return None
        box = self._relation(source, owners, nodes).fit_box()
        return None if box is None else _subscript(source, box)

    def _array_of_all(self, nodes: Longs) -> str | None:
        """The name of the array that holds every one of the nodes, or None."""
        numbers = self.finder.array_of[nodes]
        return (
            self.finder.names[numbers[0]]
            if numbers[0] >= 0 and (numbers == numbers[0]).all()
            else None
        )
