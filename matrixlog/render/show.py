"""The text of `matrixlog show` and of `Trace.map`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from rich.text import Text

from matrixlog.analysis.cells.patterns import MOST_PATTERNS, Pattern, patterns
from matrixlog.analysis.cells.relation import Relation, affordable, in_batches, is_steered_by_data
from matrixlog.analysis.graph import Graph
from matrixlog.model.errors import MatrixlogError
from matrixlog.model.planes import Plane
from matrixlog.model.recording import Cell
from matrixlog.render import grid
from matrixlog.render.maps import cell_map, cell_text, span_text
from matrixlog.render.phrases import count, notes, paragraph
from matrixlog.render.window import Flat, Room, drawing_order

_SIDES = ({-1: "left", 1: "right"}, {-1: "top", 1: "bottom"}, {-1: "front", 1: "back"})


@dataclass(frozen=True)
class Selection:
    """What to show. By default, each pattern of every output against every argument."""

    of: str | None = None
    source: str | None = None
    at: Cell | None = None
    every_cell: bool = False
    axes: Plane | None = None
    """The axes to draw as rows and columns, for `plane_of`."""

    def outputs(self, graph: Graph) -> list[str]:
        """The arrays to show. Raises if a name or the cell does not exist."""
        if self.source is not None:
            graph.array(self.source)
        check_axes(graph, self.axes)
        names = distinct_outputs(graph) if self.of is None else [graph.array(self.of).name]
        if self.at is None or not names:
            return names
        errors = []
        for name in names.copy():
            try:
                flat_cell(graph, name, self.at)
            except MatrixlogError as error:
                errors.append(error)
                names.remove(name)
        if not names:
            raise errors[0]
        return names

    def sources(self, graph: Graph) -> list[str]:
        return graph.inputs() if self.source is None else [self.source]


def check_axes(graph: Graph, axes: Plane | None) -> None:
    """Raise unless the chosen axes are two different ones of some array that has three or more."""
    ranks = {len(array.shape) for array in graph.recording.arrays.values()}
    if axes and not any(
        rank > 2 and all(-rank <= axis < rank for axis in axes) and (axes[0] - axes[1]) % rank
        for rank in ranks
    ):
        raise MatrixlogError(
            f"axes {axes[0]},{axes[1]} are not two different axes of an array with three or more; "
            f"the arrays here have up to {max(ranks, default=0)}"
        )


def distinct_outputs(graph: Graph) -> list[str]:
    """The outputs, less any result that is an argument written in place and handed back."""
    names: list[str] = []
    for name in sorted(graph.outputs(), key=lambda name: graph.array(name).role == "returned"):
        addresses = graph.array(name).addresses
        if not any(np.array_equal(addresses, graph.array(other).addresses) for other in names):
            names.append(name)
    return names


def shown_cells(graph: Graph, name: str) -> Flat:
    """The flat cells worth a map: those written, or all of a result, which may be a mere view."""
    written = graph.written(name)
    return np.flatnonzero(written | (graph.array(name).role == "returned"))


def whole_map(graph: Graph, of: str, source: str, at: int | Sequence[int] | None = None) -> str:
    """Every cell of `of`, or one, in the format of `MatrixLog.to_string`."""
    size, source_size = (grid.as_size(graph.array(name).shape) for name in (of, source))
    cells = np.arange(math.prod(size)) if at is None else flat_cell(graph, of, graph.cell(of, at))
    grid.check_area(
        len(cells) * (math.prod(size) + math.prod(source_size)),
        "Ask for one cell with at=, or print the trace to see each pattern once",
    )
    entries = (
        (
            grid.as_point(cell, size),
            grid.Grid(source_size, {grid.as_point(c, source_size): 1 for c in needed.tolist()}),
        )
        for batch in in_batches(graph, of, source, cells)
        for cell, needed in batch
    )
    return grid.draw(of, size, source, entries)


def show(graph: Graph, selection: Selection, room: Room) -> Iterator[Text]:
    """Blocks of text, to be printed with a blank line between them."""
    outputs, room = selection.outputs(graph), replace(room, axes=selection.axes)
    if not outputs:
        others = ", ".join(graph.recording.arrays)
        yield paragraph(
            f"{graph.recording.name} wrote to no argument and returned no array."
            + (f" --of can name one of: {others}." if others else ""),
            room.width,
        )
    is_steered = is_steered_by_data(graph)
    for of in outputs:
        if selection.at is not None:
            yield from _cells(graph, of, flat_cell(graph, of, selection.at), selection, room)
        elif selection.every_cell:
            yield from _cells(graph, of, shown_cells(graph, of), selection, room)
        else:
            yield from _summary(graph, of, selection, is_steered, room)
    if outputs and is_steered:
        yield paragraph(
            "The data decides indices or branches: maps are for this input.", room.width
        )
    if remarks := notes(graph.recording, room.width):
        yield remarks


def flat_cell(graph: Graph, name: str, cell: Cell) -> Flat:
    """The cell as an array of one flat index. Raises if the array has no such cell."""
    shape = graph.array(name).shape
    # Maps give a 1D array a y of 0, so x=3,y=0 must name a cell of it.
    while len(cell) > len(shape) and cell[0] == 0:
        cell = cell[1:]
    return np.array([np.ravel_multi_index(graph.cell(name, cell), shape) if shape else 0])


def _map(relation: Relation, cell: int, room: Room) -> Text:
    parent, child = (relation.of, relation.of_shape), (relation.source, relation.source_shape)
    return cell_map(*parent, cell, *child, relation.needs(cell), room)


def _cells(graph: Graph, of: str, cells: Flat, selection: Selection, room: Room) -> Iterator[Text]:
    drawn = False
    for source in selection.sources(graph):
        for batch in in_batches(graph, of, source, cells):
            for cell, _ in batch:
                drawn = True
                yield _map(batch, cell, room)
    if not drawn:
        shape = graph.array(of).shape
        what = f"{of} {cell_text(shape, int(cells[0]), room.axes)}" if len(cells) == 1 else of
        yield _independent(what, selection, room)


def _independent(what: str, selection: Selection, room: Room) -> Text:
    return paragraph(
        f"{what} depends on no cell of {selection.source or 'any argument'}.", room.width
    )


def _summary(
    graph: Graph, of: str, selection: Selection, is_steered: bool, room: Room
) -> Iterator[Text]:
    cells = shown_cells(graph, of)
    remarks, found_any = [], False
    for source in selection.sources(graph):
        relation = affordable(graph, of, source, cells)
        if not len(relation.needed):
            if len(relation.cells) < len(cells):
                sample = count(len(relation.cells), "cell")
                remarks.append(f"{of} <- {source}: nothing, in a sample of {sample}.")
            continue
        found_any = True
        dtype = graph.array(source).dtype
        if selection.source is None and (remark := _in_a_word(relation, len(cells), dtype)):
            remarks.append(f"{of} <- {source}: {remark}.")
        else:
            yield from _patterns(relation, len(cells), is_steered, room)

    size = math.prod(graph.array(of).shape)
    if size and not len(cells):
        yield paragraph(f"{of} was never written.", room.width)
        return
    if not found_any and not remarks:
        yield _independent(of, selection, room)
    if len(cells) < size:
        remarks.append(f"{of}: {size - len(cells):,} of {count(size, 'cell')} never written.")
    if remarks:
        yield Text("\n").join(paragraph(remark, room.width) for remark in remarks)


def _in_a_word(relation: Relation, total: int, dtype: str) -> str | None:
    """Says a relation whose map would tell nothing more."""
    needing = relation.cells[relation.counts > 0]
    every = len(needing) == total
    if not relation.source_shape:
        return (
            "every cell needs this scalar" if every else f"a scalar, for {_share(relation, total)}"
        )
    if dtype == "str" and (relation.counts[relation.counts > 0] == relation.source_shape[0]).all():
        return f"the whole string, for {_share(relation, total)}"
    if relation.of == relation.source and np.array_equal(needing, relation.needed):
        own = "needs its own value on entry"
        return f"each cell {own}" if every else f"each of {_share(relation, total)} {own}"
    return None


def _share(relation: Relation, total: int) -> str:
    return count(int(np.count_nonzero(relation.counts)), _noun(relation, total))


def _noun(relation: Relation, total: int) -> str:
    return "cell" if len(relation.cells) == total else "sampled cell"


def _patterns(relation: Relation, total: int, is_steered: bool, room: Room) -> Iterator[Text]:
    found = patterns(relation, is_steered)
    kinds = count(len(found), "pattern") if found[0].is_regular else "no fixed pattern"
    kinds = f"{kinds} in " if total > 1 else ""
    heading = f"{relation.of} <- {relation.source}: {kinds}{_share(relation, total)}"
    heading += f" of {total:,}" * (len(relation.cells) < total)
    heading += _sizes(found[0]) * (len(found) == 1)
    if idle := np.count_nonzero(relation.counts == 0):
        heading += f"; nothing for {idle:,} more"
    if len(found) == 1:
        yield from _examples(relation, found[0], paragraph(heading, room.width, "bold cyan"), room)
        return

    yield paragraph(heading, room.width, "bold cyan")
    noun = _noun(relation, total)
    if order := drawing_order(relation.of_shape, room.axes):  # Channels have no border.
        found = [replace(x, sides=tuple(x.sides[axis] for axis in order[-2:])) for x in found]
    has_borders = any(any(pattern.sides) for pattern in found)
    for pattern in found[:MOST_PATTERNS]:
        span = span_text(relation.of_shape, pattern.cells, room.axes)
        caption = f"{count(len(pattern.cells), noun)} ({span}){_sizes(pattern)}"
        if any(pattern.sides) or (has_borders and pattern is found[0]):
            caption = f"{_place(pattern)}: {caption}"
        yield from _examples(relation, pattern, paragraph(caption, room.width, "cyan"), room)
    if rest := found[MOST_PATTERNS:]:
        cells = count(sum(len(pattern.cells) for pattern in rest), noun)
        more = count(len(rest), "more pattern")
        yield paragraph(f"{more} in {cells}: see --at CELL or --all.", room.width, "cyan")


def _sizes(pattern: Pattern) -> str:
    fewest = f"{pattern.fewest:,} to " * (pattern.fewest < pattern.most)
    return f"{', each' * (len(pattern.cells) > 1)} from {fewest}{count(pattern.most, 'cell')}"


def _examples(relation: Relation, pattern: Pattern, caption: Text, room: Room) -> list[Text]:
    first, *others = (_map(relation, cell, room) for cell in pattern.examples)
    return [Text("\n").join([caption, first]), *others]


def _place(pattern: Pattern) -> str:
    """`interior`, `top border` or `top left corner`."""
    sides = pattern.sides[::-1]
    if not any(sides):
        return "interior"
    if len(sides) > len(_SIDES):
        return "border"
    words = [names[side] for names, side in zip(_SIDES, sides, strict=False) if side]
    return " ".join([*words[::-1], "corner" if len(words) == len(sides) > 1 else "border"])
