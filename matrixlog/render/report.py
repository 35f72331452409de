"""The findings of a check, each with its WGSL lines and its maps."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath

import numpy as np
from rich.text import Text

from matrixlog.model.evidence import Evidence
from matrixlog.model.recording import Recording, Site
from matrixlog.render.maps import WRONG, cell_map, marked_cells, side_by_side
from matrixlog.render.phrases import paragraph
from matrixlog.render.window import Room

_MOST_LINES = 6
_TONES = {"error": "bold red", "warning": "bold yellow"}


def report_text(
    headline: str,
    findings: Sequence[Evidence],
    waived: Sequence[tuple[Evidence, str]],
    remarks: Sequence[tuple[str, str]],
    summary: str,
    width: int,
) -> Text:
    blocks = []
    for finding in findings:
        # A dependency's own maps say more than those of the wrong values that it causes.
        explained = finding.kind == "value" and any(
            other.array == finding.array and other.kind.endswith("dependency") for other in findings
        )
        blocks += [statement(finding, width), *_maps(finding, width, with_needs=not explained)]
    lines = [paragraph(f"waived: {_heading(x)}: {reason}", width, "dim") for x, reason in waived]
    lines += [paragraph(f"{label}: {words}", width, "yellow") for label, words in remarks]
    if lines:
        blocks.append(Text("\n").join(lines))
    blocks.append(
        paragraph(headline, width, _tone(findings)) + "\n" + paragraph(summary, width, "dim")
    )
    return Text("\n\n").join(blocks)


def _tone(findings: Sequence[Evidence]) -> str:
    """The style of the headline: that of the worst finding."""
    present = {each.severity for each in findings}
    return next((style for tone, style in _TONES.items() if tone in present), "bold green")


def _heading(finding: Evidence) -> str:
    return finding.kind + finding_place(finding)


def finding_place(finding: Evidence) -> str:
    """Such as " in tile at sum.wgsl:14,17"."""
    words = f" in {finding.array}" if finding.array else ""
    if finding.source and finding.lines:
        words += f" at {PurePath(finding.source.path).name}:{','.join(map(str, finding.lines))}"
    return words


def site_text(recording: Recording, site: Site) -> str:
    """Such as "blur.py:12 (`total += a[i]`)"."""
    place = f"{PurePath(recording.sources[site.source].path).name}:{site.line}"
    return place + f" (`{site.text}`)" * bool(site.text)


def statement(finding: Evidence, width: int) -> Text:
    """The finding's heading, its message and its lines of WGSL."""
    lines = [paragraph(f"{finding.severity}: {_heading(finding)}", width, _TONES[finding.severity])]
    for words in finding.message.splitlines():
        lines.append(paragraph(f"  {words}", width))
    if finding.source:
        code = re.split(r"\r\n|\r|\n", finding.source.text)
        for line in finding.lines[:_MOST_LINES]:
            lines.append(Text.assemble((f"{line:>6} | ", "dim"), (code[line - 1].strip(), "cyan")))
    return Text("\n").join(lines)


def _maps(finding: Evidence, width: int, with_needs: bool) -> Iterator[Text]:
    wrong, reads = finding.wrong, finding.reads
    if reads and reads.gpu is not None:
        yield side_by_side(reads.name, reads.shape, reads.cpu, reads.gpu, width)
    elif wrong is not None:
        yield marked_cells(finding.array, wrong.shape, {WRONG: wrong}, width, finding.cell)
        if reads and with_needs:
            flat = int(np.ravel_multi_index(finding.cell, wrong.shape))
            needs = (reads.name, reads.shape, reads.cpu)
            yield cell_map(finding.array, wrong.shape, flat, *needs, Room(width))
