"""What goes on the page for an explanation."""

from matrixlog.analysis.graph import Graph
from matrixlog.analysis.loops.certainty import Certainty
from matrixlog.analysis.loops.explain import Explanation
from matrixlog.analysis.loops.judging import LoopVerdict
from matrixlog.analysis.loops.statements import StatementVerdict
from matrixlog.render.certainty import certainty, verdict_label
from matrixlog.render.explain import formulas_text, payoff_text, reasons_text
from matrixlog.render.html.page import Item, Page, Side, Tone
from matrixlog.render.html.pages import drawn_arrays, starting_cell
from matrixlog.render.phrases import count, places
from matrixlog.render.plan import plan_text, statement_lines
from matrixlog.render.show import Selection

_UNWRAPPED = 10_000
_FREE = "  No iteration affects another: give each its own invocation."
_TONES: dict[str, Tone] = {"parallel": "good", "sequential": "error", "unknown": "error"}


def explanation_page(graph: Graph, explanation: Explanation) -> Page:
    overall = [part(explanation, _UNWRAPPED) for part in (formulas_text, payoff_text, plan_text)]
    return Page(
        title=explanation.name,
        summary="\n".join(text.plain for text in overall if text),
        sides=[Side("CPU", graph, drawn_arrays(graph))],
        items=[
            *(_item(loop, explanation) for loop in explanation.loops),
            *(_statement_item(each, explanation) for each in explanation.statements),
        ],
        start=starting_cell(graph, Selection()),
    )


def _item(loop: LoopVerdict, explanation: Explanation) -> Item:
    sources = {source.path: source for source in explanation.sources}
    heading, _, reasons = reasons_text(loop, True, _UNWRAPPED).plain.partition("\n")
    is_free = loop.verdict == "parallel" and loop.counterexample is None
    first = loop.dependences[0] if loop.dependences else None
    accesses = first.accesses if first else ()
    return Item(
        badge=verdict_label(loop),
        tone=_tone(loop),
        title=f"{heading.rpartition(': ')[0]}, up to {count(loop.iterations, 'iteration')}",
        text="\n".join(filter(None, (reasons or _FREE * is_free, _how_far(loop)))),
        lines=[(sources[loop.path], loop.line)],
        related=[(sources[each.path], each.line) for each in accesses if each.path in sources],
        cell=(first.variable, first.cell) if first and first.cell is not None else None,
    )


def _statement_item(statement: StatementVerdict, explanation: Explanation) -> Item:
    source = next(each for each in explanation.sources if each.path == statement.path)
    lines = [text.plain[2:] for text in statement_lines(statement, _UNWRAPPED, with_advice=True)]
    return Item(
        badge=f"array: {statement.verdict}",
        tone=_tone(statement),
        title=f"{places([(statement.path, statement.line)], True)}, {statement.code}",
        text="\n".join(filter(None, (*lines, _how_far(statement)))),
        lines=[(source, statement.line)],
    )


def _tone(judged: Certainty) -> Tone:
    return _TONES.get(judged.verdict, "warning") if judged.counterexample is None else "error"


def _how_far(judged: Certainty) -> str:
    words = certainty(judged)
    return words and f"  {words[0].upper()}{words[1:]}"
