"""What goes on the page for a check."""

from collections.abc import Sequence

from matrixlog.analysis.graph import Graph
from matrixlog.model.evidence import Evidence
from matrixlog.model.recording import Mask
from matrixlog.render.html.page import Item, Page, Side
from matrixlog.render.html.pages import drawn_arrays, starting_cell
from matrixlog.render.report import finding_place
from matrixlog.render.show import Selection


def report_page(
    title: str,
    summary: str,
    graphs: tuple[Graph, Graph | None],
    findings: Sequence[Evidence],
    waived: Sequence[tuple[Evidence, str]],
    remarks: Sequence[str],
) -> Page:
    cpu, gpu = graphs
    arrays = [name for name in drawn_arrays(cpu) if cpu.array(name).role != "local"]
    wrong: dict[str, Mask] = {}
    for finding in findings:
        if finding.wrong is not None:
            wrong[finding.array] = wrong.get(finding.array, False) | finding.wrong
    sides = [Side("CPU", cpu, arrays, wrong)]
    if gpu is not None:
        named = dict.fromkeys([*arrays, *(finding.array for finding in findings)])
        on_gpu = [name for name in named if name in gpu.recording.arrays]
        sides = [Side("CPU", cpu, arrays), Side("GPU", gpu, on_gpu, wrong)]
    return Page(
        title=title,
        summary=summary,
        sides=sides,
        items=[*map(_item, findings), *(_item(*pair) for pair in waived)],
        remarks=remarks,
        start=starting_cell(cpu, Selection()),
    )


def _item(finding: Evidence, waiver: str = "") -> Item:
    return Item(
        badge=finding.kind,
        tone="good" if waiver else finding.severity,
        title=f"{'waived' if waiver else finding.severity}{finding_place(finding)}",
        text=finding.message + f"\nWaived: {waiver}" * bool(waiver),
        lines=[(finding.source, line) for line in finding.lines] if finding.source else [],
        cell=(finding.array, finding.cell),
    )
