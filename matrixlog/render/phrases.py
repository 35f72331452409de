"""Sentences about a recording, for any command."""

import math
import textwrap
from collections.abc import Iterable
from pathlib import PurePath

from rich.text import Text

from matrixlog.analysis.graph import Graph
from matrixlog.analysis.loops.explain import Explanation
from matrixlog.model.recording import Cell, Note, Recording

STYLES = {
    "parallel": "bold green",
    "double-buffer": "bold cyan",
    "reduction": "bold cyan",
    "scatter": "bold yellow",
    "scan": "bold yellow",
    "sequential": "bold red",
    "unknown": "bold magenta",
}


def has_many_files(explanation: Explanation) -> bool:
    """Whether a line number alone would not say where a verdict belongs."""
    return len({each.path for each in (*explanation.loops, *explanation.statements)}) > 1


def places(lines: Iterable[tuple[str, int]], with_file: bool, capital: bool = False) -> str:
    """`line 7` or `lines 7, 9`; `with_file`, `blur.py:7, blur.py:9`."""
    found = list(dict.fromkeys(lines))
    if with_file:
        return ", ".join(f"{PurePath(path).name}:{line}" for path, line in found)
    word = ("Line" if capital else "line") + "s" * (len(found) > 1)
    return f"{word} {', '.join(str(line) for _, line in found)}"


def count(number: int, noun: str) -> str:
    """`1 cell`, `4,096 cells`."""
    plural = "es" if noun.endswith(("ch", "ss")) else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def cell_name(name: str, cell: Cell | None) -> str:
    """`a[1, 2]`, or the name alone for a scalar."""
    return f"{name}[{', '.join(map(str, cell))}]" if cell else name


def paragraph(words: str, width: int, style: str = "", indent: int = 0) -> Text:
    lines = textwrap.wrap(
        words,
        max(20, width),
        initial_indent=" " * indent,
        subsequent_indent=" " * (indent + 2),
        break_long_words=False,
        break_on_hyphens=False,
    )
    return Text("\n".join(lines), style)


def note_text(recording: Recording | Explanation, note: Note) -> str:
    """`blur.py:12: message (3 times)`."""
    place = ""
    if recording.sources and note.line:
        place = f"{PurePath(recording.sources[note.source].path).name}:{note.line}: "
    return place + note.message + (f" ({count(note.count, 'time')})" if note.count > 1 else "")


def notes(recording: Recording | Explanation, width: int) -> Text:
    """The recording's notes, one a line; empty if it has none."""
    lines = [f"note: {note_text(recording, note)}" for note in recording.notes]
    return Text("\n").join(paragraph(line, width, "yellow") for line in lines)


def inventory(graph: Graph) -> Text:
    """The size of a trace, and a line for each of its arrays."""
    recording = graph.recording
    rows = []
    for name, array in recording.arrays.items():
        written, size = int(graph.written(name).sum()), math.prod(array.shape)
        state = "written" if written == size else f"{written:,} of {size:,} cells written"
        shape = ",".join(map(str, array.shape))
        rows.append((name, f"{array.dtype}[{shape}]", array.role + f", {state}" * bool(written)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    heading = Text(f"{recording.name}: {count(len(recording) - 1, 'value')} recorded", "bold")
    lines = [f"  {name:<{widths[0]}}  {kind:<{widths[1]}}  {role}" for name, kind, role in rows]
    return Text("\n").join([heading, *map(Text, lines)])


def listed(words: list[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
