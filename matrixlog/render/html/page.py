"""The page: its contents as data, inside one file with its script and style."""

import base64
import hashlib
import html
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import PurePath
from typing import Any, Literal

from matrixlog.analysis.graph import Graph
from matrixlog.model.planes import Plane, plane_of
from matrixlog.model.recording import Cell, Source
from matrixlog.render.html.data import PageTooLarge, graph_data, packed
from matrixlog.render.html.marks import States
from matrixlog.render.phrases import note_text

Tone = Literal["good", "warning", "error"]

_SCRIPTS = ("numbers.js", "run.js", "frame.js", "view.js", "answer.js", "listing.js", "page.js")


@dataclass(frozen=True)
class Grid:
    """An array that is in no trace, such as workgroup memory. It is drawn with marks alone."""

    name: str
    shape: tuple[int, ...]
    dtype: str = ""


@dataclass(frozen=True)
class Side:
    """One run, and the arrays of it to draw."""

    label: str
    graph: Graph | None
    arrays: Sequence[str]
    states: Mapping[str, States] = field(default_factory=dict)
    """What a check found in the cells of some arrays and grids."""
    grids: Sequence[Grid] = ()


@dataclass(frozen=True, kw_only=True)
class Item:
    """A finding or a verdict, which leads to its cell and its lines."""

    badge: str
    """Stands beside each of the lines too."""
    tone: Tone
    title: str
    text: str = ""
    lines: Sequence[tuple[Source, int]] = ()
    related: Sequence[tuple[Source, int]] = ()
    """Lines that are lit too, but get no badge."""
    cell: tuple[str, Cell] | None = None


@dataclass(frozen=True, kw_only=True)
class Page:
    """With two sides, the second is drawn with its differences from the first."""

    title: str
    tone: Tone | None = None
    """The colour of the title, if it is the headline of a check."""
    summary: str = ""
    sides: Sequence[Side]
    items: Sequence[Item] = ()
    remarks: Sequence[str] | None = None
    """By default, the notes of the first side's recording."""
    start: tuple[str, Cell] | None = None
    """The cell chosen at first."""
    axes: Plane | None = None
    """The axes to draw as rows and columns, for `plane_of`."""

    def html(self) -> str:
        assets = files(__package__)
        style = assets.joinpath("page.css").read_text("utf-8")
        script = "".join(assets.joinpath(name).read_text("utf-8") for name in _SCRIPTS)
        # With no "<" in it, no name or source text can end the element that holds the data.
        data = json.dumps(self._data(), separators=(",", ":")).replace("<", "\\u003c")
        parts = {
            "title": html.escape(self.title),
            "policy": f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}",
            "style": style,
            "data": data,
            "script": script,
        }
        template = assets.joinpath("page.html").read_text("utf-8")
        return re.sub(r"\{\{(\w+)\}\}", lambda match: parts[match[1]], template)

    def framed(self) -> str | None:
        """For Jupyter: in a frame, which keeps the notebook's scripts and styles apart.

        None, which asks Jupyter for text instead, if the page is too large.
        """
        try:
            page = self.html()
        except PageTooLarge:
            return None
        return (
            f'<iframe title="{html.escape(self.title)}" sandbox="allow-scripts" '
            'style="width:100%;height:600px;border:1px solid #8884;resize:vertical" '
            f'srcdoc="{html.escape(page)}"></iframe>'
        )

    def _data(self) -> dict[str, Any]:
        recordings = [side.graph.recording for side in self.sides if side.graph]
        cited = [source for item in self.items for source, _ in (*item.lines, *item.related)]
        sources = list(dict.fromkeys([*(s for r in recordings for s in r.sources), *cited]))
        notes = [note_text(first, note) for first in recordings[:1] for note in first.notes]

        def places(lines: Sequence[tuple[Source, int]]) -> list[tuple[int, int]]:
            return [(sources.index(source), line) for source, line in lines]

        return {
            "tone": self.tone,
            "summary": self.summary,
            "start": self.start,
            "notes": notes if self.remarks is None else self.remarks,
            "files": [
                {"name": PurePath(source.path).name, "lines": _lines(source.text)}
                for source in sources
            ],
            "sides": [
                {
                    "label": side.label,
                    "run": side.graph and graph_data(side.graph, side.arrays, sources, self.axes),
                    "grids": [
                        vars(grid) | {"size": math.prod(grid.shape), "plane": plane_of(grid.shape)}
                        for grid in side.grids
                    ],
                    "states": [(name, packed(table, "u1")) for name, table in side.states.items()],
                }
                for side in self.sides
            ],
            "items": [
                vars(item) | {"lines": places(item.lines), "related": places(item.related)}
                for item in self.items
            ],
        }


def _lines(text: str) -> list[str]:
    return re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff").rstrip())


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
