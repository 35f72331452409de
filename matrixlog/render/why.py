"""The answers of `why` as text: a tree of steps back from a cell, or the cells that one reaches."""

from collections.abc import Iterator, Mapping
from pathlib import PurePath

from rich.text import Text

from matrixlog.analysis.cells.why import Step
from matrixlog.model.recording import Cell
from matrixlog.render.phrases import cell_name, count, paragraph

_MAX_CAUSES = 12
_MAX_LISTED = 12
_MAX_INDENT = 8


def steps_text(roots: list[Step], width: int) -> Text:
    """A step's own earlier value follows it at the same depth, so that a long sum is a list."""
    lines: list[Text] = []
    shown: set[Step] = set()
    home = roots[0].path
    stack: list[tuple[int, str, Step | str]] = [(0, "data", root) for root in reversed(roots)]
    while stack:
        depth, kind, step = stack.pop()
        indent = "  " * min(depth, _MAX_INDENT) + f"({depth}) " * (depth > _MAX_INDENT)
        if isinstance(step, str):
            lines.append(Text(indent + step, "dim"))
            continue
        is_repeat = step in shown and not step.given
        lines.append(_line(indent, kind, step, is_repeat, home, width))
        if is_repeat:
            continue
        shown.add(step)
        causes = list(step.causes)
        earlier = [
            c for c in causes if (c[1].name, c[1].cell, c[0]) == (step.name, step.cell, "data")
        ][:1]
        causes = [cause for cause in causes if cause not in earlier]
        stack += [(depth, "earlier", cause) for _, cause in earlier]
        if len(causes) > _MAX_CAUSES:
            stack.append((depth + 1, "", f"and {len(causes) - _MAX_CAUSES:,} more"))
        if step.is_cut:
            stack.append((depth + 1, "", "... (--steps shows more)"))
        stack += [(depth + 1, *cause) for cause in reversed(causes[:_MAX_CAUSES])]
    return Text("\n").join(lines)


def _line(indent: str, kind: str, step: Step, is_repeat: bool, home: str, width: int) -> Text:
    role = {"index": "as an index: ", "control": "in a condition: ", "earlier": "earlier, "}
    subject = cell_name(step.name, step.cell) + f" = {step.value}" * bool(step.value)
    line = Text.assemble(
        indent, (role.get(kind, ""), "dim"), (subject, "green" if step.given else "bold")
    )
    if step.given or is_repeat:
        return line.append(f"  ({step.given or 'see above'})", "dim")
    if not step.code:
        return line
    place = (
        f"line {step.line}"
        if step.path == home or not home
        else f"{PurePath(step.path).name}:{step.line}"
    )
    line.append(f"  {', '.join([place, *step.iterations])}{', not written' * step.kept}: ", "dim")
    if len(line) + len(step.code) > width:
        line.rstrip()
        line.append(f"\n{' ' * (len(indent) + 4)}")
    return line.append(step.code)


def cells_text(heading: str, cells: Mapping[str, set[Cell]], none: str, width: int) -> Text:
    """Such as `Inputs: 4 cells of a: a[0], a[1], ...`, a line for each array."""
    if not cells:
        return paragraph(none, width)
    return Text("\n").join([Text(heading, "bold"), *_listed(cells, width)])


def _listed(cells: Mapping[str, set[Cell]], width: int) -> Iterator[Text]:
    for name, found in cells.items():
        first = [cell_name(name, cell).replace(" ", "") for cell in sorted(found)[:_MAX_LISTED]]
        listed = ", ".join(first) + ", ..." * (len(found) > len(first))
        yield paragraph(f"{count(len(found), 'cell')} of {name}: {listed}", width, indent=2)
