"""Prints the Python of a draft: the function's own host steps, with a launch for each kernel."""

import inspect
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from matrixlog.draft.errors import Declined
from matrixlog.draft.host_launch import LaunchPrinter
from matrixlog.draft.host_text import HostText
from matrixlog.draft.layout import fitted
from matrixlog.draft.plan.editing import arrays_used
from matrixlog.draft.plan.planner import Plan, on_the_host
from matrixlog.draft.precision import keeps_doubles
from matrixlog.draft.wgsl.launch import Launch
from matrixlog.draft.wgsl.module import Module
from matrixlog.draft.wgsl.names import comment_text
from matrixlog.program import nodes
from matrixlog.program.build import FALSE, ZERO, negated, value_of
from matrixlog.program.nodes import ASSUMED, Array, Block, Dim, Expr, For, Require, Stmt
from matrixlog.program.scalars import PYTHON_KINDS, is_number, kind_name
from matrixlog.program.text import literal
from matrixlog.program.text import text as plain_text
from matrixlog.program.walk import arrays_written, expressions, operands, statements, variables_read

_MAX_CONSTANT_CELLS = 4096
"""A module's array is written out in the draft, and a larger one would bury the code."""


def _indented(lines: Iterator[str] | list[str]) -> list[str]:
    return ["    " + line for line in lines] or ["    pass"]


def _string(text: str) -> str:
    spelled = repr(text)
    return f'"{spelled[1:-1]}"' if '"' not in text and "'" not in text else spelled


def plain_value(value: Any) -> str | None:
    """Source for a default or a fixed argument, if it has any."""
    if value is None or type(value) is str:
        return "None" if value is None else _string(value)
    if is_number(value):
        return literal(value)
    if type(value) in (tuple, list) and None not in (items := list(map(plain_value, value))):
        inside = ", ".join(map(str, items))
        return f"[{inside}]" if type(value) is list else f"({inside}{',' * (len(items) == 1)})"
    if isinstance(value, type) and (
        value in PYTHON_KINDS or issubclass(value, np.number | np.bool_)
    ):
        return kind_name(value)
    return (
        f"np.dtype({_string(value.name)})"
        if isinstance(value, np.dtype) and value.kind in "biufc"
        else None
    )


class HostPrinter:
    def __init__(
        self,
        plan: Plan,
        module: Module,
        launches: dict[For, Launch],
        signature: inspect.Signature,
        name: str,
        source: str,
    ) -> None:
        """`name` is the drafted function's, and `source` the original file's."""
        self.plan, self.program, self.module, self.launches = plan, plan.program, module, launches
        self.signature, self.name, self.source = signature, name, source
        self.text = HostText(list(signature.parameters), name)
        for each in self.program.scalars:
            if each.source in signature.parameters:
                self.text.adopt(("variable", each.variable.name), each.source)
        for array in self.program.arrays:
            if array.origin == "argument" and array.source in signature.parameters:
                self.text.adopt(array, array.source)
        self.call, every = self.text.call, list(statements(self.program.body, helpers=True))
        self._lists = {s.array for s in every if isinstance(s, nodes.Append)}
        self._lists |= {
            s.array
            for s in every
            if isinstance(s, nodes.Allocate) and s.array.is_list and s.shape == (ZERO,)
        }
        bound = {a for s in every if isinstance(s, nodes.Bind) for a in (*s.targets, *s.sources)}
        copied = {
            s.fill for s in every if isinstance(s, nodes.Allocate) and isinstance(s.fill, Array)
        }
        needed = {*arrays_used(self.program.body), *bound, *copied}
        self._on_host = self._lists | {
            s.target
            for s in every
            if isinstance(s, nodes.HostCall) and s.target and s.target not in needed
        }
        self._mentioned = needed | {a for s in every for a in operands(s) if isinstance(a, Array)}
        self._mentioned |= {p.array for s in every for p in expressions(s) if isinstance(p, Dim)}
        self._read = {name for stmt in every for name in variables_read(stmt)}
        self._private = {a for k in plan.kernels.values() for a in k.private} - {
            p.array
            for s in on_the_host(self.program.body)
            for p in expressions(s)
            if isinstance(p, Dim)
        }

    def file(self, wgsl_file: str) -> str:
        body = [*self._prologue(), *self._block(self.program.body)]
        if not (self.program.body and isinstance(self.program.body[-1], nodes.Return)):
            body.append(f"{self.call}.finish()")
        path = self.text.name("wgsl", "WGSL")
        kernels = [f"{path} = Path(__file__).with_name({_string(wgsl_file)})"]
        finite = ", finite_loops=True" * (
            not any(each.has_while for each in self.launches.values())
        )
        for launch in self.launches.values():
            kernels.append(
                f"{self._kernel(launch)} = ml.Kernel({path}, {_string(launch.entry)}{finite})"
            )
        constants = [f"{name} = {value}" for name, value in self.text.constants.items()]
        code = [
            *constants,
            *[""] * bool(constants),
            *kernels,
            "",
            "",
            f"def {self.name}({self._parameters()}):",
            *_indented(body),
        ]
        words = set(
            re.findall(
                r"(?<![\w.])(\w+)\.",
                "\n".join(re.sub(r"^\s*#.*|\"[^\"]*\"", "", line) for line in code),
            )
        )
        imports = [f"import {name}" for name in ("builtins", "cmath", "math") if name in words]
        imports += [
            "from pathlib import Path",
            "",
            *["import numpy as np", "", "# isort: split"] * ("np" in words),
            "import matrixlog as ml",
            "",
        ]
        title = (
            comment_text(f"{self.source}:{self.program.name}").replace("\\", "/").replace('"', "'")
        )
        lines = [
            f'"""{title} on the GPU. Drafted by matrixlog, and yours to edit."""',
            "",
            *imports,
            *code,
        ]
        return "\n".join(part for line in lines for part in fitted(line)) + "\n"

    def _kernel(self, launch: Launch) -> str:
        return self.text.name(("kernel", launch.entry), launch.entry)

    def _parameters(self) -> str:
        class Spelled(str):
            __repr__ = str.__str__

        plain = []
        for each in self.signature.parameters.values():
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

    def _error(self, error: str, message: str, at: nodes.Place) -> str:
        where = f"{self.source}, line {at.line}: " if at.line else ""
        if error == ASSUMED:
            return f"ml.DraftError({_string(f'{where}this draft assumes that {message}')})"
        return f"{self.text.builtin(error)}({_string((where + message).rstrip(': '))})"

    def _prologue(self) -> Iterator[str]:
        program, text, call = self.program, self.text, self.call
        errors = ", ".join(
            self._error(each.error, each.message, each.at) for each in self.module.requirements
        )
        options = f", [{errors}]" * bool(errors) + ", float64=True" * keeps_doubles()
        yield f"{call} = ml.DraftCall({_string(self.source)}{options})"
        for source, (kind, count) in program.holders.items():
            is_tuple = issubclass(kind, tuple)
            test = (
                f"{text.builtin('len')}({source}) != {count}"
                if is_tuple
                else f"{text.builtin('type')}({source}).__name__ != {_string(kind.__name__)}"
            )
            yield from self._unless(
                test,
                f"{source} has {count} items" if is_tuple else f"{source} is a {kind.__name__}",
            )
        for source, value in program.fixed.items():
            if (spelled := plain_value(value)) is None:
                raise Declined(
                    f"the argument {source} is a function or a class, which a draft cannot hold",
                    "Call it by its name in the function.",
                )
            yield from self._unless(
                f"{source} {'is not' if value is None else '!='} {spelled}",
                f"{source} is {spelled}",
            )
        groups: dict[tuple[str, bool], list[str]] = {}
        for each in program.scalars:
            if each.variable.name in self._read:
                name = text(each.variable)
                if name != each.source:
                    yield f"{name} = {each.source}"
                is_wide = (
                    each.variable.type.kinds == {int}
                    and each.variable.name not in self.plan.ranges.limits
                )
                groups.setdefault((str(each.variable.type), is_wide), []).append(f"{name}={name}")
        for (spelling, is_wide), named in groups.items():
            method = "expect_wide" if is_wide else "expect"
            yield f"{call}.{method}({', '.join([text.builtin(spelling)] * (not is_wide) + named)})"
        for condition in self.plan.conditions:
            yield from self._unless(plain_text(negated(condition)), plain_text(condition))
        yield from self._uploads()

    def _unless(self, test: str, assumption: str) -> list[str]:
        return [f"if {test}:", f"    raise {self._error(ASSUMED, assumption, nodes.NOWHERE)}"]

    def _uploads(self) -> Iterator[str]:
        written = written_arguments(self.plan)
        for array in self.program.arrays:
            name, dtype = self.text.array(array), f"np.{array.type.dtype.name}"
            if array not in self._mentioned:
                continue
            if array.origin == "argument":
                writes = ", writes=True" * (array in written)
                given = f"{_string(array.source)}, {array.source}, {dtype}, ndim={array.ndim}"
                yield f"{name} = {self.call}.upload({given}{writes})"
                continue
            cells = np.asarray(array.constant)
            if cells.size > _MAX_CONSTANT_CELLS:
                raise Declined(
                    f"{array.label} is a large array of the module", "Pass it as an argument."
                )
            table = self.text.name((array, "table"), f"{array.name.upper()}_CELLS")
            self.text.constants[table] = (
                f"np.array({plain_value(cells.tolist())}, {dtype})"
                if cells.size
                else f"np.empty({cells.shape}, {dtype})"
            )
            yield f"{name} = {self.call}.array({table})"

    def _block(self, block: Block) -> list[str]:
        return [line for stmt in block for line in self._statement(stmt)]

    def _statement(self, stmt: Stmt) -> Iterator[str]:
        text, call = self.text, self.call
        match stmt:
            case For(is_spread=True):
                launch = self.launches[stmt]
                yield from LaunchPrinter(text, launch).lines(self._kernel(launch))
            case nodes.Assign(target, value):
                name = text(target) if target.name in self._read else "_"
                is_sum = isinstance(value, nodes.Op) and value.meaning in ("add", "subtract")
                if isinstance(value, nodes.Op) and is_sum and text(value.args[0]) == name:
                    yield f"{name} {value.operator.python}= {text(value.args[1])}"
                else:
                    yield f"{name} = {text(value)}"
            case nodes.If(test, then, otherwise):
                yield from (f"if {text(test)}:", *_indented(self._block(then)))
                yield from ("else:", *_indented(self._block(otherwise))) if otherwise else ()
            case For() | nodes.While():
                yield f"# Line {stmt.at.line} stays in order: each step needs the one before."
                if isinstance(stmt, For):
                    is_used = any(
                        stmt.index.name in variables_read(s)
                        for s in statements(stmt.body, helpers=False)
                    )
                    numbers = text.builtin("range") + text.ranged(stmt).removeprefix("range")
                    yield f"for {text(stmt.index) if is_used else '_'} in {numbers}:"
                else:
                    yield f"while {text(stmt.test)}:"
                yield from _indented(self._block(stmt.body))
            case nodes.Jump(kind):
                yield kind
            case nodes.Return(value):
                yield from self._return(value)
            case nodes.Allocate() if stmt.array not in self._private:
                yield f"{text.array(stmt.array)} = {self._new(stmt)}"
            case nodes.Bind(targets, sources):
                yield " = ".join(", ".join(map(text.array, side)) for side in (targets, sources))
            case nodes.Append(array, value):
                yield f"{text.array(array)}.append({text(value)})"
            case Require(test, error, message, at):
                line = f"raise {self._error(error, message, at)}"
                yield from (
                    [line] if test == FALSE else [f"if {text(negated(test))}:", f"    {line}"]
                )
            case nodes.HostCall(target, template, values):
                made = template.format(*map(self._host_value, values))
                made = (
                    made if target is None or target in self._on_host else f"{call}.array({made})"
                )
                yield f"{text.array(target)} = {made}" if target else made

    def _host_value(self, value: Expr | Array) -> str:
        if not isinstance(value, Array):
            return self.text(value)
        name = self.text.array(value)
        return (
            name
            if value in self._on_host
            else f"{self.call}.read({name}){'.tolist()' * value.is_list}"
        )

    def _new(self, stmt: nodes.Allocate) -> str:
        if stmt.array in self._lists:
            return "[]"
        if isinstance(stmt.fill, Array):
            return f"{self.call}.copy({self.text.array(stmt.fill)})"
        shape, dtype = self.text.tupled(stmt.shape), f"np.{stmt.array.type.dtype.name}"
        model = stmt.shape[0].array if isinstance(stmt.shape[0], Dim) else None
        if model and stmt.shape == tuple(Dim(model, axis) for axis in range(model.ndim)):
            shape = f"{self.text.array(model)}.shape"
        if stmt.fill is None or value_of(stmt.fill) == 0:
            return f"{self.call}.{'empty' if stmt.fill is None else 'zeros'}({shape}, {dtype})"
        return f"{self.call}.full({shape}, {self.text(stmt.fill)}, {dtype})"

    def _return(self, value: nodes.Result) -> Iterator[str]:
        """Scalars come first: they may raise, and the arguments must then be unchanged."""
        early: list[str] = []

        def spelled(item: nodes.Result) -> str:
            if isinstance(item, nodes.Group):
                items = list(map(spelled, item.items))
                if item.kind is dict:
                    return (
                        "{"
                        + ", ".join(
                            f"{_string(k)}: {v}" for k, v in zip(item.keys, items, strict=True)
                        )
                        + "}"
                    )
                return (
                    f"[{', '.join(items)}]"
                    if item.kind is list
                    else f"({', '.join(items)}{',' * (len(items) == 1)})"
                )
            if isinstance(item, Array):
                name = self.text.array(item)
                is_new_list = item.is_list and not item.is_given
                return (
                    name
                    if item in self._on_host
                    else self._host_value(item)
                    if is_new_list
                    else f"{self.call}.result({name})"
                )
            if isinstance(item, nodes.Op | nodes.Load) and written_arguments(self.plan):
                name = self.text.name(("result", len(early)), "result")
                early.append(f"{name} = {self.text(item)}")
                return name
            return "None" if item is None else self.text(item)

        text = spelled(value)
        is_bare = isinstance(value, nodes.Group) and value.kind is tuple and len(value.items) > 1
        yield from (*early, f"{self.call}.finish()", f"return {text[1:-1] if is_bare else text}")


def written_arguments(plan: Plan) -> set[Array]:
    """The arguments and constants that some kernel may write to, under any name."""
    aliases = plan.ranges.judge.aliases
    return {
        given
        for root, kernel in plan.kernels.items()
        for array in arrays_written(kernel.body)
        for given in aliases.within(root).given(array)
    }
