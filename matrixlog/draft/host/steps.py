"""Prints the statements that the host runs, with a launch in the place of each kernel."""

from collections import Counter
from collections.abc import Iterator

from matrixlog.draft.host.arguments import written_arguments
from matrixlog.draft.host.launch import LaunchPrinter
from matrixlog.draft.host.text import HostText, indented, quoted
from matrixlog.draft.plan.editing import arrays_used
from matrixlog.draft.plan.planner import Plan, on_the_host
from matrixlog.draft.shape.words import is_written_packed
from matrixlog.draft.wgsl.launch import Launch
from matrixlog.program import nodes
from matrixlog.program.build import FALSE, ZERO, negated, value_of
from matrixlog.program.nodes import Array, Block, Dim, Expr, For, Load, Require, Stmt
from matrixlog.program.scalars import PYTHON_KINDS
from matrixlog.program.walk import arrays_made, expressions, statements, variables_read


class StepPrinter:
    def __init__(self, plan: Plan, launches: dict[For, Launch], text: HostText) -> None:
        self.plan, self.program, self.launches, self.text = plan, plan.program, launches, text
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
        needed = {*arrays_used(launches), *bound, *copied}
        needed |= {array for each in launches.values() for array in each.arrays.values()}
        needed |= {
            each
            for s in every
            if isinstance(s, nodes.HostCall) and s.on_device
            for each in (s.target, *s.values)
            if isinstance(each, Array)
        }
        self._on_host = self._lists | {
            s.target
            for s in every
            if isinstance(s, nodes.HostCall) and s.target and s.target not in needed
        }
        self._on_host |= {a for a in arrays_made(every) if a.holds == "object"}
        text.on_host |= self._on_host
        for line in (line for s in every if isinstance(s, nodes.HostCall) for line in s.imports):
            text.reserve(line.split()[1].partition(".")[0])
        self._loads = Counter(p.array for s in every for p in expressions(s) if isinstance(p, Load))
        self._printers: dict[For, LaunchPrinter] = {}
        self._read = {name for stmt in every for name in variables_read(stmt)}
        self._private = {a for k in plan.kernels.values() for a in k.private} - {
            p.array
            for s in on_the_host(self.program.body)
            for p in expressions(s)
            if isinstance(p, Dim)
        }

    def kernel(self, launch: Launch) -> str:
        """The name of the launch's `ml.Kernel`."""
        return self.text.name(("kernel", launch.entry), launch.entry)

    def _printer(self, root: For) -> LaunchPrinter:
        if root not in self._printers:
            self._printers[root] = LaunchPrinter(self.text, self.launches[root])
        return self._printers[root]

    def block(self, block: Block) -> list[str]:
        lines: list[str] = []
        for before, stmt in zip((None, *block), block, strict=False):
            if self._passes_on(before, stmt):
                assert isinstance(stmt, nodes.Assign)
                lines[-1] = f"{self.text(stmt.target)} = {lines[-1].partition(' = ')[2]}"
            else:
                lines += self._statement(stmt)
        return lines

    def _passes_on(self, before: Stmt | None, stmt: Stmt) -> bool:
        """Whether a statement only names the scalar that a call before it gave."""
        match before, stmt:
            case nodes.HostCall(target), nodes.Assign(variable, Load(array)) if array is target:
                is_only = self._loads[array] == 1 and variable.name in self._read
                return is_only and array.holds == "scalar" and array in self._on_host
        return False

    def _statement(self, stmt: Stmt) -> Iterator[str]:
        text = self.text
        match stmt:
            case For(is_spread=True):
                yield from self._printer(stmt).lines(self.kernel(self.launches[stmt]))
            case nodes.Assign(target, value):
                name = text(target) if target.name in self._read else "_"
                is_sum = isinstance(value, nodes.Op) and value.meaning in ("add", "subtract")
                if isinstance(value, nodes.Op) and is_sum and text(value.args[0]) == name:
                    yield f"{name} {value.operator.python}= {text(value.args[1])}"
                else:
                    yield f"{name} = {text(value)}"
            case nodes.If(test, then, otherwise):
                yield from (f"if {text(test)}:", *indented(self.block(then)))
                yield from ("else:", *indented(self.block(otherwise))) if otherwise else ()
            case For() | nodes.While():
                for root in (s for s in stmt.body if isinstance(s, For) and s.is_spread):
                    kernel = self.kernel(self.launches[root])
                    yield from self._printer(root).before_the_loop(kernel, stmt, self.plan.ranges)
                role = stmt.role if isinstance(stmt, For) else None
                why = f"Line {stmt.at.line} stays in order: each step needs the one before."
                yield from (f"# {line}" for line in (role.comment if role else [why]))
                if isinstance(stmt, For):
                    is_used = any(
                        stmt.index.name in variables_read(s)
                        for s in statements(stmt.body, helpers=False)
                    )
                    numbers = text.builtin("range") + text.ranged(stmt).removeprefix("range")
                    yield f"for {text(stmt.index) if is_used else '_'} in {numbers}:"
                else:
                    yield f"while {text(stmt.test)}:"
                yield from indented(self.block(stmt.body))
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
                line = f"raise {self.text.error(error, message, at)}"
                yield from (
                    [line] if test == FALSE else [f"if {text(negated(test))}:", f"    {line}"]
                )
            case nodes.HostCall():
                yield self._call(stmt)

    def _call(self, stmt: nodes.HostCall) -> str:
        text, target = self.text, stmt.target
        text.imports.update(stmt.imports)
        if stmt.on_device:
            values = [text.array(v) if isinstance(v, Array) else text(v) for v in stmt.values]
        else:
            values = list(map(self._host_value, stmt.values))
        made = stmt.template.format(*values, call=self.call)
        if target is None:
            return made
        is_ready = stmt.on_device or target in self._on_host
        if target.holds == "scalar" and not is_ready:
            made = f"np.array([{made}])"
        return f"{text.array(target)} = {made if is_ready else f'{self.call}.array({made})'}"

    def _host_value(self, value: Expr | Array) -> str:
        if not isinstance(value, Array):
            return self.text(value)
        name = self.text.array(value)
        if value in self._on_host:
            return name
        if value.is_list and value.ndim == 1 and not value.type.kinds <= set(PYTHON_KINDS):
            return f"{self.text.builtin('list')}({self.call}.read({name}))"
        return f"{self.call}.read({name}){'.tolist()' * value.is_list}"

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
            dtype += ", packed=True" * is_written_packed(self.plan, stmt.array)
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
                            f"{quoted(k)}: {v}" for k, v in zip(item.keys, items, strict=True)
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
                return self._host_value(item) if is_new_list else f"{self.call}.result({name})"
            if isinstance(item, nodes.Op | nodes.Load) and written_arguments(self.plan):
                name = self.text.name(("result", len(early)), "result")
                early.append(f"{name} = {self.text(item)}")
                return name
            return "None" if item is None else self.text(item)

        text = spelled(value)
        is_bare = isinstance(value, nodes.Group) and value.kind is tuple and len(value.items) > 1
        yield from (*early, f"{self.call}.finish()", f"return {text[1:-1] if is_bare else text}")
