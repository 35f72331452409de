"""Why a loop is declined, and a rewrite that would help."""

from dataclasses import replace

from matrixlog.draft.errors import Declined
from matrixlog.draft.ranges import Ranges
from matrixlog.program.nodes import For, Loop
from matrixlog.program.proofs.judge import Hazard

_ADVICE = {
    "scatter": (
        "Stores that collide can be drafted as `+=` into floats or integers of 32 or 64 bits, as a "
        "test for the least or the greatest, or if the loop never reads the array."
    ),
    "double-buffer": "Read from a copy of the array, or write to a second one.",
    "reduction": "Let each iteration write a cell of its own, or use `+=`.",
    "sequential": (
        "Give each iteration a cell of its own that no other reads. A running value can be drafted "
        "if it changes by sums, factors, `min` or `max`, under tests that do not depend on it. "
        "`matrixlog explain` tells more."
    ),
}
_ADVICE_BY_REASON = {
    "end the loop early": (
        "A search can be drafted if its test depends on the data, or on running sums and extremes, "
        "and needs no `while` loop."
    ),
    "comes from the data, so": (
        "If an iteration need not see what earlier ones changed, as in a repeated relaxation, "
        "let it read a copy that is made before the loop."
    ),
    "prints": "Print after the loop.",
    "appends": "Decide on each item from the data, or from running sums and extremes alone.",
    "`while` loop": "If each iteration has work of its own, write it as `for i in range(n)`.",
}


def declined(loop: Loop, hazard: Hazard) -> Declined:
    if hazard.verdict == "sequential" and hazard.reason.endswith("comes from the data"):
        more = "so an iteration may read what an earlier one wrote"
        hazard = replace(hazard, reason=f"{hazard.reason}, {more}")
    reason = f"has a loop whose iterations must stay in order: {hazard.reason}"
    special = (advice for words, advice in _ADVICE_BY_REASON.items() if words in hazard.reason)
    return Declined(reason, next(special, _ADVICE[hazard.verdict]), loop.at)


def declined_as_it_stands(loop: Loop, ranges: Ranges) -> Declined:
    """Names the gravest of the loop's dependences."""
    order = list(_ADVICE)
    fallback = Hazard("sequential", "its variables cannot be split among invocations", loop.at)
    hazards = ranges.judgement(loop).hazards
    hazard = max(hazards, key=lambda each: order.index(each.verdict), default=fallback)
    if isinstance(loop, For) and not (hazard.array or hazard.variable) and hazards:
        # Ending early or appending is no obstacle by itself, so say what makes it one.
        others = ranges.judge.dependences(ranges.runs[loop])
        if other := next((each for each in others if each.verdict == "sequential"), None):
            hazard = replace(hazard, reason=f"{hazard.reason}, and {other.reason}")
    return declined(loop, hazard)
