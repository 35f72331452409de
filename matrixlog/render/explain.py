"""An explanation as text: the source with a verdict beside each loop, then the reasons."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePath

from rich.text import Text

from matrixlog.analysis.loops.dependences import Dependence
from matrixlog.analysis.loops.explain import Explanation
from matrixlog.analysis.loops.judging import LoopVerdict
from matrixlog.model.recording import Source
from matrixlog.render.certainty import certainty_text, verdict_label
from matrixlog.render.phrases import (
    STYLES,
    cell_name,
    count,
    has_many_files,
    notes,
    paragraph,
    places,
)
from matrixlog.render.plan import plan_text, statements_text

_BUSY_GPU = 10_000
"""About how many operations at once keep a GPU busy."""


def explanation_text(explanation: Explanation, width: int) -> Text:
    blocks = [
        block for source in explanation.sources for block in _listings(source, explanation, width)
    ]
    if not explanation.loops and not explanation.statements:
        blocks.append(paragraph(f"{explanation.name} ran no loop of its own.", width))
    many_files = has_many_files(explanation)
    blocks += [
        reasons_text(loop, many_files, width) for loop in explanation.loops if loop.dependences
    ]
    blocks += [
        certainty_text(explanation, width),
        statements_text(explanation, width),
        formulas_text(explanation, width),
        payoff_text(explanation, width),
        notes(explanation, width),
        plan_text(explanation, width),
    ]
    return Text("\n\n").join(block for block in blocks if block)


def _listings(source: Source, explanation: Explanation, width: int) -> Iterator[Text]:
    """Each function of a file in which a loop or a whole-array statement ran."""
    verdicts: dict[int, list[Text]] = defaultdict(list)
    for loop in explanation.loops:
        if loop.path == source.path:
            verdicts[loop.line].append(Text(verdict_label(loop), STYLES[loop.verdict]))
    looped = set(verdicts)
    for statement in explanation.statements:
        if statement.path == source.path:
            label = Text.assemble(
                ("array: ", "dim"), (statement.verdict, STYLES[statement.verdict])
            )
            verdicts[statement.line].append(label)
    if not verdicts:
        return
    text = source.text.removeprefix("\ufeff")
    lines, shown = text.split("\n"), 0
    nodes = list(ast.walk(_parsed(text)))
    idle = {node.lineno for node in nodes if isinstance(node, ast.For | ast.While)} - looped
    functions = [(n.lineno, n.end_lineno or 0) for n in nodes if isinstance(n, ast.FunctionDef)]
    for line in sorted(verdicts):
        first, last = min((f for f in functions if f[0] <= line <= f[1]), default=(line, line))
        if first <= shown:
            continue
        shown = last
        rows = []
        for number, code in enumerate(lines[first - 1 : last], first):
            label = Text("; ").join(verdicts.get(number, []))
            rows.append(
                (
                    number,
                    code.expandtabs(4).rstrip(),
                    Text("not run", "dim") if number in idle else label,
                )
            )
        yield Text("\n").join([Text(PurePath(source.path).name, "bold"), *_beside(rows, width)])


def _parsed(text: str) -> ast.AST:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError):  # Saved by a newer Python.
        return ast.Module([], [])


def _beside(rows: list[tuple[int, str, Text]], width: int) -> Iterator[Text]:
    digits = len(str(rows[-1][0]))
    longest = max(len(label) for *_, label in rows)
    room = width - digits - 2
    column = min(max(len(code) for _, code, label in rows if label), max(20, room - longest - 5))
    for number, code, label in rows:
        limit = column if label else max(20, room)
        code = code if len(code) <= limit else code[: limit - 3] + "..."
        row = Text.assemble((f"{number:>{digits}}", "dim"), f"  {code}".rstrip())
        yield Text.assemble(row, " " * (column - len(code)), "  <- ", label) if label else row


def reasons_text(loop: LoopVerdict, with_file: bool, width: int) -> Text:
    place = places([(loop.path, loop.line)], with_file, capital=True)
    lines = [Text.assemble((f"{place}: ", "bold"), (verdict_label(loop), STYLES[loop.verdict]))]
    advised = set()
    for dependence in loop.dependences:
        verdict = f" ({dependence.verdict})" * (dependence.verdict != loop.verdict)
        lines += [
            paragraph(f"{dependence.reason}{verdict}.", width, indent=2),
            paragraph(conflict_text(dependence, loop.path), width, indent=4),
        ]
        if dependence.advice not in advised:
            advised.add(dependence.advice)
            lines.append(paragraph(f"Way out: {dependence.advice}", width, indent=4))
    return Text("\n").join(lines)


def conflict_text(dependence: Dependence, path: str) -> str:
    """Such as: i=1 writes a[1] on line 4; i=2 reads it on line 4. Distance 1."""
    subject, parts = cell_name(dependence.variable, dependence.cell), []
    for access in dependence.accesses:
        where = f"on line {access.line}" + f" of {PurePath(access.path).name}" * (
            access.path != path
        )
        what = f" {subject}" if access.action in ("reads", "writes", "calls") else ""
        parts.append(f"{access.iteration} {access.action}{what} {where}")
        subject = "it"
    if dependence.distance is None:
        return "; ".join(parts) + "."
    least, most = dependence.distance
    return "; ".join(parts) + f". Distance {least}" + f" to {most}" * (most > least) + "."


def formulas_text(explanation: Explanation, width: int) -> Text:
    lines = [paragraph("Gather formulas, checked against every access of this run:", width, "bold")]
    for formula in explanation.formulas:
        if formula.text:
            lines.append(Text.assemble(f"  {formula.text}", (f"   {formula.note}".rstrip(), "dim")))
        else:
            origin = f" from {formula.source}" if formula.source else ""
            lines.append(
                paragraph(f"none for {formula.output}{origin}: {formula.note}", width, indent=2)
            )
    return Text("\n").join(lines) if explanation.formulas else Text()


def payoff_text(explanation: Explanation, width: int) -> Text:
    work, ratio = explanation.work, explanation.parallelism
    words = f"Work: {count(work, 'operation')}. Critical path: {explanation.critical_path:,}."
    words += f" Ratio: {ratio:,.1f}."
    if explanation.critical_path_without_folds < explanation.critical_path:
        ratio = work / explanation.critical_path_without_folds
        words += (
            " Without the steps of reductions and scans, which can run as trees, the path is "
            f"{explanation.critical_path_without_folds:,} and the ratio {ratio:,.1f}."
        )
    if ratio >= _BUSY_GPU:
        advice = "That is enough to keep a GPU busy."
    else:
        advice = (
            f"A port pays if the ratio reaches about {_BUSY_GPU:,} at your real sizes: "
            "see how it grows with a larger input."
        )
    return Text("\n").join([paragraph(words, width, "bold"), paragraph(advice, width)])
