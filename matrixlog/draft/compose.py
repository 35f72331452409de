"""From a function and an example to the text of a draft. Nothing here runs on a device."""

import inspect
import re
from dataclasses import dataclass
from functools import partial
from pathlib import PurePath

from matrixlog.draft import precision
from matrixlog.draft.errors import Declined
from matrixlog.draft.host import work as host_work
from matrixlog.draft.host.arguments import written_arguments
from matrixlog.draft.host.printer import HostPrinter
from matrixlog.draft.plan.planner import MustInline, Placed, Plan, placed, proved
from matrixlog.draft.shape.passes import shaped
from matrixlog.draft.tune.finishing import with_folds_finished
from matrixlog.draft.tune.passes import tuned
from matrixlog.draft.wgsl.launch import Launch
from matrixlog.draft.wgsl.names import comment_text
from matrixlog.draft.wgsl.printer import print_kernels
from matrixlog.program.lower import Refusal, lower
from matrixlog.program.nodes import Array, For, Opaque, Program
from matrixlog.program.subject import Subject
from matrixlog.program.walk import statements


@dataclass(frozen=True)
class Composed:
    name: str
    lowered: Program
    plan: Plan
    launches: dict[For, Launch]
    wgsl: str
    python: str
    float64: bool


def compose(subject: Subject, name: str = "", *, float64: bool = False) -> Composed:
    """Raises Declined if the function has no draft. With `float64`, doubles stay doubles."""
    with precision.drafting_in(float64=float64):
        return _composed(subject, name)


def _composed(subject: Subject, name: str) -> Composed:
    inline: set[tuple[int, ...]] = set()
    while True:
        try:
            lowered = _lowered(subject, inline)
            host_work.refuse_calls_for_each_cell(lowered)
            state = placed(lowered)
            host_work.refuse_bulk_on_the_host(lowered, state.program)
            return tuned(state, partial(_printed, subject, name, lowered))
        except MustInline as need:
            inline |= {call.function.site for call in need.calls}
        except RecursionError:
            raise Declined("the function is too large to follow") from None


def _lowered(subject: Subject, inline: set[tuple[int, ...]]) -> Program:
    try:
        program = lower(subject, inline)
    except Refusal as refusal:
        raise Declined(refusal.reason, refusal.advice, refusal.at) from None
    for stmt in statements(program.body):
        if isinstance(stmt, Opaque):
            raise Declined(stmt.reason, stmt.advice, stmt.cause)
    return program


def _printed(subject: Subject, name: str, lowered: Program, state: Placed) -> Composed:
    planned = shaped(with_folds_finished(proved(state)))
    program = planned.program
    for array in sorted(written_arguments(planned), key=lambda each: each.source):
        _refuse_writing(program, array)
    assert subject.function is not None
    name = name or (program.name if program.name.isidentifier() else "drafted")
    source = re.sub(r"^<ipython.*|^\d+\.py$", "notebook", PurePath(program.at.path).name)
    heading = [
        comment_text(f"Drafted by matrixlog from {source}:{program.name}. Yours to edit."),
        *precision.heading(program),
    ]
    module, launches = print_kernels(planned)
    signature = inspect.signature(subject.function, follow_wrapped=False)
    host = HostPrinter(planned, module, launches, signature, name, source)
    wgsl, python = module.text(heading), host.file(f"{name}.wgsl")
    return Composed(name, lowered, planned, launches, wgsl, python, precision.keeps_doubles())


def _refuse_writing(program: Program, array: Array) -> None:
    if array.origin == "constant":
        raise Declined(
            f"the function changes {array.label}, an array of its module", "Pass it as an argument."
        )
    if array.is_list:
        raise Declined(f"the function changes the list {array.label}", "Pass a NumPy array.")
    for pair in program.overlapping:
        if array.source in pair:
            names = " and ".join(sorted(pair))
            raise Declined(f"{names} share memory in the example", "Pass separate arrays.")
