"""Says how far each verdict holds: proved, true of this run only, or observed only."""

from collections import defaultdict

from rich.text import Text

from matrixlog.analysis.loops.certainty import Certainty, sizes_text
from matrixlog.analysis.loops.explain import Explanation
from matrixlog.analysis.loops.judging import LoopVerdict
from matrixlog.render.phrases import has_many_files, paragraph, places

_SEEN = ("scan", "sequential")
"""The verdicts that promise no independence, so that one run which shows them settles it."""


def verdict_label(loop: LoopVerdict) -> str:
    """A loop's verdict, and in a few words how far it holds."""
    if loop.proved:
        return f"{loop.verdict}, proved"
    if loop.verdict == "unknown":
        return "unknown" + f" ({loop.unseen.removeprefix('it ')})" * (not loop.dependences)
    if loop.counterexample is not None:
        return f"{loop.verdict} in this run only"
    if loop.for_this_input:
        return f"{loop.verdict} for this input"
    return loop.verdict + ", observed only" * (loop.verdict not in _SEEN)


def certainty(judged: Certainty) -> str:
    """How far a verdict holds, in sentences; empty if there is nothing to add to the verdict."""
    assuming = f", assuming {'; '.join(judged.assumes)}" * bool(judged.assumes)
    unseen = judged.unseen if isinstance(judged, LoopVerdict) else ""
    if judged.proved:
        shown = f" The run did not show it, as {unseen}: {judged.reason}." * bool(judged.reason)
        return f"proved for every size and input{assuming}.{shown}"
    bound = f" At any size it is at worst {judged.at_worst}{assuming}." * bool(judged.at_worst)
    is_undecided = isinstance(judged, LoopVerdict) and unseen and not judged.dependences
    if judged.counterexample is not None:
        sizes = sizes_text(judged.counterexample)
        if is_undecided:
            return f"no verdict, as {unseen}. It is not parallel at {sizes}: {judged.reason}."
        return f"true of this run only. It breaks at {sizes}: {judged.reason}.{bound}"
    if is_undecided:
        return f"no verdict, as {unseen}. Trace other inputs. There is no proof: {judged.reason}."
    if judged.verdict in (*_SEEN, "unknown"):
        return ""
    return f"observed only: {judged.reason}.{bound}" + f" Also, {unseen}." * bool(unseen)


def certainty_text(explanation: Explanation, width: int) -> Text:
    """The same for all loops, and for the statements that the prover decided."""
    lines: dict[tuple[str, str], list[tuple[str, int]]] = defaultdict(list)
    # A statement's verdict follows from its NumPy calls, so a lack of proof seldom says much.
    settled = [
        each
        for each in explanation.statements
        if each.proved
        or each.counterexample is not None
        or (each.may_overlap and each.verdict == "parallel")
    ]
    for each in (*explanation.loops, *settled):
        if words := certainty(each):
            style = "" if each.proved else "yellow" if each.counterexample is None else "bold red"
            lines[words, style].append((each.path, each.line))
    with_file = has_many_files(explanation)
    rows = [
        paragraph(f"{places(sorted(at), with_file, capital=True)}: {words}", width, style, indent=2)
        for (words, style), at in lines.items()
    ]
    return Text("\n").join([Text("How far the verdicts hold:", "bold"), *rows]) if rows else Text()
