"""What goes on the page for a trace."""

import numpy as np

from matrixlog.analysis.graph import Graph
from matrixlog.model.recording import Cell
from matrixlog.render.html.page import Page, Side
from matrixlog.render.phrases import count
from matrixlog.render.show import Selection, distinct_outputs, flat_cell, shown_cells

_MOST_LOCALS = 8


def drawn_arrays(graph: Graph) -> list[str]:
    """The arguments, the first few local arrays that are not views of others, and the results."""
    outputs = distinct_outputs(graph)
    covered = np.zeros(len(graph.recording.final), bool)
    for name in [*graph.inputs(), *outputs]:
        covered[graph.array(name).addresses] = True
    local = []
    for name, array in graph.recording.arrays.items():
        if array.role == "local" and not covered[array.addresses].all():
            covered[array.addresses] = True
            local.append(name)
    read = [name for name in graph.inputs() if name not in outputs]
    return [*outputs, *local[:_MOST_LOCALS], *read]


def trace_page(graph: Graph, selection: Selection) -> Page:
    """The page of `show`. Naming an array to read narrows it to that one and the outputs."""
    outputs = selection.outputs(graph)
    others = drawn_arrays(graph) if selection.source is None else [selection.source]
    return Page(
        title=graph.recording.name,
        summary=f"{count(len(graph.recording) - 1, 'value')} recorded",
        sides=[Side(graph.recording.device.upper(), graph, list(dict.fromkeys(outputs + others)))],
        start=starting_cell(graph, selection),
        axes=selection.axes,
    )


def starting_cell(graph: Graph, selection: Selection) -> tuple[str, Cell] | None:
    """The cell asked for, or else a written one near the centre of the first output."""
    outputs = selection.outputs(graph)
    if not outputs:
        return None
    name, at = outputs[0], selection.at
    shape = graph.array(name).shape
    cells = shown_cells(graph, name) if at is None else flat_cell(graph, name, at)
    if not len(cells):
        return None
    centre = flat_cell(graph, name, tuple((length - 1) // 2 for length in shape))
    nearest = cells[np.abs(cells - centre).argmin()]
    return name, tuple(map(int, np.unravel_index(nearest, shape)))
