"""From a function and an example to the text of a draft. Nothing here runs on a device."""

import inspect
import re
from dataclasses import dataclass
from pathlib import PurePath

from matrixlog.draft.errors import Declined
from matrixlog.draft.host import HostPrinter, written_arguments
from matrixlog.draft.plan.planner import MustInline, Plan, plan
from matrixlog.draft.precision import drafting_in, keeps_doubles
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
    with drafting_in(float64=float64):
        return _composed(subject, name)


def _composed(subject: Subject, name: str) -> Composed:
    try:
        lowered, planned = _planned(subject)
    except RecursionError:
        raise Declined("the function is too large to follow") from None
    program = planned.program
    for array in sorted(written_arguments(planned), key=lambda each: each.source):
        _refuse_writing(program, array)
    assert subject.function is not None
    name = name or (program.name if program.name.isidentifier() else "drafted")
    source = re.sub(r"^<ipython.*|^\d+\.py$", "notebook", PurePath(program.at.path).name)
    heading = [
        comment_text(f"Drafted by matrixlog from {source}:{program.name}. Yours to edit."),
        "Floats are as wide as in NumPy. Booleans and narrow integers take a word each."
        if keeps_doubles()
        else "Floats are 32-bit. Booleans and narrow integers take a word each.",
        *["Precision: float64. By this line, checks allow only a double's rounding."]
        * keeps_doubles(),
    ]
    module, launches = print_kernels(planned)
    signature = inspect.signature(subject.function, follow_wrapped=False)
    host = HostPrinter(planned, module, launches, signature, name, source)
    wgsl, python = module.text(heading), host.file(f"{name}.wgsl")
    return Composed(name, lowered, planned, launches, wgsl, python, keeps_doubles())


def _planned(subject: Subject) -> tuple[Program, Plan]:
    inline: set[tuple[int, ...]] = set()
    while True:
        try:
            program = lower(subject, inline)
        except Refusal as refusal:
            raise Declined(refusal.reason, refusal.advice, refusal.at) from None
        for stmt in statements(program.body):
            if isinstance(stmt, Opaque):
                raise Declined(stmt.reason, stmt.advice, stmt.cause)
        try:
            return program, plan(program)
        except MustInline as need:
            inline |= {call.function.site for call in need.calls}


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
