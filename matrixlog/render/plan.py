"""The text about whole-array statements, and the plan of dispatches."""

import itertools
from collections.abc import Iterator, Sequence

from rich.text import Text

from matrixlog.analysis.loops.explain import Explanation
from matrixlog.analysis.loops.plan import PlanStep
from matrixlog.analysis.loops.statements import StatementVerdict
from matrixlog.render.phrases import STYLES, has_many_files, paragraph, places

_ORDERED = ("scan", "sequential", "unknown")


def statements_text(explanation: Explanation, width: int) -> Text:
    """Each whole-array statement with its verdict and formula. A way out is given once."""
    lines, advised = [Text("Array statements:", "bold")], {""}
    for each in explanation.statements:
        place = places([(each.path, each.line)], has_many_files(explanation), capital=True)
        lines.append(Text.assemble(f"  {place}: ", (each.verdict, STYLES[each.verdict])))
        lines += statement_lines(each, width, each.advice not in advised)
        advised.add(each.advice)
    return Text("\n").join(lines) if explanation.statements else Text()


def statement_lines(statement: StatementVerdict, width: int, with_advice: bool) -> Iterator[Text]:
    """A statement's formulas, and what ties its cells together."""
    at = f"(at {statement.at})" * bool(statement.at)
    for text, note in statement.joined():
        yield paragraph("   ".join(filter(None, (text, note, at))), width, indent=4)
    for formula in statement.formulas:
        if not formula.text:
            origin = f" from {formula.source}" * bool(formula.source)
            yield paragraph(
                f"no formula for {formula.output}{origin}: {formula.note}", width, indent=4
            )
    if statement.cause:
        advice = f" Way out: {statement.advice}" * with_advice
        yield paragraph(f"{statement.cause}.{advice}", width, "dim", indent=4)


def plan_text(explanation: Explanation, width: int) -> Text:
    """Which loops and statements can share a dispatch, and where it must split."""
    rows = list(_steps(explanation.plan, has_many_files(explanation), itertools.count(1), 2))
    lines = [paragraph(words, width, style, indent) for words, style, indent in rows]
    return Text("\n").join([Text("Plan, from this run:", "bold"), *lines]) if rows else Text()


def _steps(
    steps: Sequence[PlanStep], with_file: bool, numbers: Iterator[int], indent: int
) -> Iterator[tuple[str, str, int]]:
    """The words, style and indentation of each line of a plan."""
    for step in steps:
        where = places(step.lines, with_file)
        if step.split:
            yield f"Split: {step.split}.", "yellow", indent
        if step.kind == "repeat":
            order = ", in order" if step.verdicts[0] in _ORDERED else ""
            free = " (or as one more axis)" * (step.verdicts[0] == "parallel")
            yield f"For each iteration of {where}{order}{free}:", "", indent
            yield from _steps(step.steps, with_file, numbers, indent + 2)
        elif step.kind == "wavefronts":
            yield f"One dispatch for each wavefront of {where}.", "", indent
        elif step.kind == "serial":
            yield f"In one invocation, or on the host: {where}.", "", indent
        else:
            size = f", over {' x '.join(map(str, step.shape))} invocations" * bool(step.shape)
            pairs = list(zip(step.lines, step.verdicts, strict=True))
            remarks = [
                verdict
                + f" on {places((x for x, v in pairs if v == verdict), with_file)}"
                * (len(pairs) > 1)
                for verdict in dict.fromkeys(step.verdicts)
                if verdict != "parallel"
            ]
            more = f" ({'; '.join(remarks)})" * bool(remarks)
            yield f"Dispatch {next(numbers)}: {where}{size}{more}.", "", indent
