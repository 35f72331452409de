"""What goes on the page for a check."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from matrixlog.analysis.graph import Graph
from matrixlog.model.evidence import Evidence
from matrixlog.model.recording import Cell, Mask
from matrixlog.render.html.marks import States, flag_of, state_of, states_of
from matrixlog.render.html.page import Grid, Item, Page, Side, Tone
from matrixlog.render.html.pages import drawn_arrays, starting_cell
from matrixlog.render.report import finding_place
from matrixlog.render.show import Selection
from matrixlog.wgsl import types as t
from matrixlog.wgsl.entry import EntryPoint


def report_page(
    headline: str,
    summary: str,
    graphs: tuple[Graph, Graph | None] | None,
    findings: Sequence[Evidence],
    waived: Sequence[tuple[Evidence, str]],
    remarks: Sequence[str],
    differing: Mapping[str, Mask] | None = None,
    entries: Sequence[EntryPoint] = (),
) -> Page:
    """The page of a report. `graphs` are the CPU's and the GPU's; a check of values has none.

    `differing` has the cells that were wrong in this run and are in no finding, and `entries` the
    entry points that ran.
    """
    cpu, gpu = graphs or (None, None)
    states = states_of(findings, differing or {})
    sides = []
    if cpu is not None:
        arrays = [name for name in drawn_arrays(cpu) if cpu.array(name).role != "local"]
        sides = [Side("CPU", cpu, arrays)]
    if gpu is not None:
        named = dict.fromkeys([*sides[0].arrays, *(finding.array for finding in findings)])
        sides.append(Side("GPU", gpu, [name for name in named if name in gpu.recording.arrays]))
    last = sides.pop() if sides else Side("GPU", None, [])
    shapes = {name: last.graph.array(name).shape for name in last.arrays if last.graph}
    # An array that the side's trace lacks is drawn as a grid with marks and no values.
    grids = {name: Grid(name, table.shape) for name, table in states.items() if name not in shapes}
    items = []
    for finding, waiver in [*((each, "") for each in findings), *waived]:
        name = finding.array
        if name not in shapes and (members := list(_workgroup_grids(finding, entries))):
            grids |= {each.name: each for each in members}
            name = _member_meant(finding, members)
        shape = grids[name].shape if name in grids else shapes.get(name)
        cell = None if shape is None else _cell_within(finding.cell, shape)
        if shape is not None and cell is not None and finding.wrong is None and not waiver:
            _mark(states.setdefault(name, np.zeros(shape, np.uint8)), shape, cell, finding)
        items.append(_item(finding, waiver, None if cell is None else (name, cell)))
    tones: list[Tone] = ["error", "warning"]
    return Page(
        title=headline,
        tone=next((x for x in tones if any(each.severity == x for each in findings)), "good"),
        summary=summary,
        sides=[*sides, replace(last, states=states, grids=list(grids.values()))],
        items=items,
        remarks=remarks,
        start=starting_cell(cpu, Selection()) if cpu else None,
    )


def _mark(table: States, shape: tuple[int, ...], cell: Cell, finding: Evidence) -> None:
    """Mark the one cell that a finding names, unless a finding with more to say has done so."""
    if table.shape == shape and not table[cell]:
        table[cell] = state_of(finding) | flag_of(finding)


def _cell_within(cell: Cell, shape: tuple[int, ...]) -> Cell | None:
    """The cell of this shape that a finding's cell is, or None if there is no such cell.

    A finding about a whole array has no indices, and one about a whole vector lacks the last.
    """
    if not cell and shape:
        return (0,) * len(shape) if np.prod(shape) == 1 else None
    cell = (*cell, 0) if len(cell) == len(shape) - 1 else cell
    is_inside = len(cell) == len(shape) and all(
        0 <= i < n for i, n in zip(cell, shape, strict=True)
    )
    return cell if is_inside else None


def _workgroup_grids(finding: Evidence, entries: Sequence[EntryPoint]) -> Iterator[Grid]:
    """The workgroup variable that a finding is about: a grid for each member of a struct."""
    for entry in entries:
        is_own = finding.source is None or finding.source.text == entry.shader.source.text
        for variable in entry.variables.values() if is_own else ():
            if variable.space == "workgroup" and variable.name == finding.array:
                for leaf in t.leaves(variable.type):
                    name = ".".join((variable.name, *leaf.path))
                    yield Grid(name, leaf.shape, f"workgroup {leaf.scalar.name}")
                return


def _member_meant(finding: Evidence, members: Sequence[Grid]) -> str:
    """The member of a struct that the finding's message names first."""

    def position(grid: Grid) -> int:
        field = re.escape(grid.name.rpartition(".")[2])
        found = re.search(rf"\b{re.escape(finding.array)}\S*\.{field}\b", finding.message)
        return found.start() if found else len(finding.message)

    return min(members, key=position).name


def _item(finding: Evidence, waiver: str, cell: tuple[str, Cell] | None) -> Item:
    return Item(
        badge=finding.kind,
        tone="good" if waiver else finding.severity,
        title=f"{'waived' if waiver else finding.severity}{finding_place(finding)}",
        text=finding.message + f"\nWaived: {waiver}" * bool(waiver),
        lines=[(finding.source, line) for line in finding.lines] if finding.source else [],
        cell=cell,
    )
