"""Prints how a draft receives its arguments: the parameters, their guards and the uploads."""

import inspect
from collections.abc import Iterator

import numpy as np

from matrixlog.draft.errors import Declined
from matrixlog.draft.host.text import HostText, plain_value, quoted
from matrixlog.draft.overwritten import overwritten_box
from matrixlog.draft.plan.editing import arrays_used
from matrixlog.draft.plan.planner import Plan
from matrixlog.draft.precision import keeps_doubles
from matrixlog.draft.wgsl.module import Module
from matrixlog.draft.wgsl.packed import stays_packed
from matrixlog.program import nodes
from matrixlog.program.build import negated
from matrixlog.program.nodes import Array, Block, Dim, Expr
from matrixlog.program.text import text as plain_text
from matrixlog.program.walk import (
    arrays_written,
    expressions,
    operands,
    parts,
    statements,
    variables_read,
)

_MAX_CONSTANT_CELLS = 4096
"""A module's array is written out in the draft, and a larger one would bury the code."""


def parameters(signature: inspect.Signature) -> str:
    class Spelled(str):
        __repr__ = str.__str__

    plain = []
    for each in signature.parameters.values():
        default = each.default if each.default is each.empty else plain_value(each.default)
        if default is None:
            raise Declined(
                f"the default of {each.name} is not a plain value", "Remove the default."
            )
        plain.append(
            each.replace(
                annotation=each.empty,
                default=default if default is each.empty else Spelled(default),
            )
        )
    return str(inspect.Signature(plain))[1:-1]


def prologue(plan: Plan, module: Module, text: HostText) -> Iterator[str]:
    """The lines that begin the call, check the scalars and upload the arrays."""
    program, call = plan.program, text.call
    read = {name for s in statements(program.body, helpers=True) for name in variables_read(s)}
    errors = ", ".join(
        text.error(each.error, each.message, each.at) for each in module.requirements
    )
    options = f", [{errors}]" * bool(errors) + ", float64=True" * keeps_doubles()
    yield f"{call} = ml.DraftCall({quoted(text.source)}{options})"
    for source, (kind, count) in program.holders.items():
        is_tuple = issubclass(kind, tuple)
        test = (
            f"{text.builtin('len')}({source}) != {count}"
            if is_tuple
            else f"{text.builtin('type')}({source}).__name__ != {quoted(kind.__name__)}"
        )
        yield from text.unless(
            test,
            f"{source} has {count} items" if is_tuple else f"{source} is a {kind.__name__}",
        )
    for source, value in program.fixed.items():
        if (spelled := plain_value(value)) is None:
            raise Declined(
                f"the argument {source} is a function or a class, which a draft cannot hold",
                "Call it by its name in the function.",
            )
        yield from text.unless(
            f"{source} {'is not' if value is None else '!='} {spelled}",
            f"{source} is {spelled}",
        )
    groups: dict[tuple[str, bool], list[str]] = {}
    for each in program.scalars:
        if each.variable.name in read:
            name = text(each.variable)
            if name != each.source:
                yield f"{name} = {each.source}"
            is_wide = (
                each.variable.type.kinds == {int} and each.variable.name not in plan.ranges.limits
            )
            groups.setdefault((str(each.variable.type), is_wide), []).append(f"{name}={name}")
    for (spelling, is_wide), named in groups.items():
        method = "expect_wide" if is_wide else "expect"
        yield f"{call}.{method}({', '.join([text.builtin(spelling)] * (not is_wide) + named)})"
    for condition in plan.conditions:
        yield from text.unless(plain_text(negated(condition)), plain_text(condition))
    yield from _uploads(plan, text)


def _uploads(plan: Plan, text: HostText) -> Iterator[str]:
    written, mentioned = written_arguments(plan), _mentioned(plan.program.body)
    boxes = {each: box for each in written if (box := overwritten_box(plan.program, each))}
    # Those come last, since their boxes may speak of the other arguments.
    for array in sorted(plan.program.arrays, key=lambda each: each in boxes):
        name, dtype = text.array(array), f"np.{array.type.dtype.name}"
        if array not in mentioned:
            continue
        if array.origin == "argument":
            options = ", writes=True" * (array in written)
            options += _overwrites(array, boxes, text) if array in boxes else ""
            options += f", byte_order={quoted(array.byte_order)}" * bool(array.byte_order)
            options += ", packed=True" * stays_packed(plan.program, array)
            given = f"{quoted(array.source)}, {array.source}, {dtype}, ndim={array.ndim}"
            yield f"{name} = {text.call}.upload({given}{options})"
            continue
        cells = np.asarray(array.constant)
        if cells.size > _MAX_CONSTANT_CELLS:
            raise Declined(
                f"{array.label} is a large array of the module", "Pass it as an argument."
            )
        table = text.name((array, "table"), f"{array.name.upper()}_CELLS")
        text.constants[table] = (
            f"np.array({plain_value(cells.tolist())}, {dtype})"
            if cells.size
            else f"np.empty({cells.shape}, {dtype})"
        )
        yield f"{name} = {text.call}.array({table})"


def _overwrites(array: Array, boxes: dict[Array, tuple[Expr, ...]], text: HostText) -> str:
    counts = [None if n == Dim(array, axis) else n for axis, n in enumerate(boxes[array])]
    if any(isinstance(p, Dim) and p.array in boxes for n in counts if n for p in parts(n)):
        return ""
    spelled = ["None" if count is None else text(count) for count in counts]
    return f", overwrites=({', '.join(spelled)}{',' * (len(spelled) == 1)})"


def _mentioned(body: Block) -> set[Array]:
    """The arrays whose cells or lengths the program uses."""
    every = list(statements(body, helpers=True))
    found = {*arrays_used(body), *(a for s in every for a in operands(s) if isinstance(a, Array))}
    found |= {a for s in every if isinstance(s, nodes.Bind) for a in s.targets}
    return found | {p.array for s in every for p in expressions(s) if isinstance(p, Dim)}


def written_arguments(plan: Plan) -> set[Array]:
    """The arguments and constants that some kernel may write to, under any name."""
    aliases = plan.ranges.judge.aliases
    return {
        given
        for root, kernel in plan.kernels.items()
        for array in arrays_written(kernel.body)
        for given in aliases.within(root).given(array)
    }
