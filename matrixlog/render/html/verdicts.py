"""What goes on the page for an explanation."""

from matrixlog.analysis.graph import Graph
from matrixlog.analysis.loops.explain import Explanation
from matrixlog.analysis.loops.judging import LoopVerdict
from matrixlog.render.explain import formulas_text, payoff_text, reasons_text, verdict_label
from matrixlog.render.html.page import Item, Page, Side, Tone
from matrixlog.render.html.pages import drawn_arrays, starting_cell
from matrixlog.render.phrases import count
from matrixlog.render.show import Selection

_UNWRAPPED = 10_000
_TONES: dict[str, Tone] = {"parallel": "good", "sequential": "error", "unknown": "error"}


def explanation_page(graph: Graph, explanation: Explanation) -> Page:
    overall = (formulas_text(explanation, _UNWRAPPED), payoff_text(explanation, _UNWRAPPED))
    return Page(
        title=explanation.name,
        summary="\n".join(text.plain for text in overall if text),
        sides=[Side("CPU", graph, drawn_arrays(graph))],
        items=[_item(loop, explanation) for loop in explanation.loops],
        start=starting_cell(graph, Selection()),
    )


def _item(loop: LoopVerdict, explanation: Explanation) -> Item:
    sources = {source.path: source for source in explanation.sources}
    heading, _, reasons = reasons_text(loop, True, _UNWRAPPED).plain.partition("\n")
    first = loop.dependences[0] if loop.dependences else None
    accesses = first.accesses if first else ()
    return Item(
        badge=verdict_label(loop),
        tone=_TONES.get(loop.verdict, "warning"),
        title=f"{heading.rpartition(': ')[0]}, up to {count(loop.iterations, 'iteration')}",
        text=reasons or "  No iteration affects another: give each its own invocation.",
        lines=[(sources[loop.path], loop.line)],
        related=[(sources[each.path], each.line) for each in accesses if each.path in sources],
        cell=(first.variable, first.cell) if first and first.cell is not None else None,
    )
