"""Prints a program, or a part of one, as Python."""

import math
from collections.abc import Iterator

from matrixlog.program.nodes import (
    ASSUMED,
    Allocate,
    Append,
    Array,
    Assign,
    Bind,
    Block,
    Call,
    Const,
    Dim,
    Expr,
    For,
    Group,
    HostCall,
    If,
    Jump,
    Load,
    Op,
    Program,
    Require,
    Result,
    Return,
    Stmt,
    Store,
    Var,
    While,
)
from matrixlog.program.operators import COMPARISONS, OPERATORS
from matrixlog.program.scalars import PYTHON_KINDS, kind_name
from matrixlog.program.walk import expressions, statements

ATOM = 20
"""The precedence of what never needs brackets."""


def literal(value: object) -> str:
    if type(value) not in PYTHON_KINDS:
        return f"{kind_name(type(value))}({literal(value.item())})"  # type: ignore[attr-defined]
    if isinstance(value, float) and not math.isfinite(value):
        return "np.nan" if math.isnan(value) else "-" * (value < 0) + "np.inf"
    if isinstance(value, complex) and (value.real or not math.isfinite(value.imag)):
        return f"complex({literal(value.real)}, {literal(value.imag)})"
    return f"{value.imag:.17g}j" if isinstance(value, complex) else repr(value)


class PythonText:
    """Spells expressions. A subclass may spell the leaves in its own way."""

    def __call__(self, expr: Expr, least: int = 0) -> str:
        """The text, in brackets if it binds less tightly than `least`."""
        text, precedence = self.operation(expr) if isinstance(expr, Op) else (self.leaf(expr), ATOM)
        if text.startswith("-"):
            precedence = min(precedence, OPERATORS["negative"].precedence)
        return f"({text})" if precedence < least else text

    def listed(self, exprs: tuple[Expr, ...]) -> str:
        return ", ".join(map(self, exprs))

    def tupled(self, exprs: tuple[Expr, ...]) -> str:
        return f"({self.listed(exprs)}{',' * (len(exprs) == 1)})"

    def array(self, array: Array) -> str:
        return array.label

    def leaf(self, expr: Const | Var | Dim | Load | Call) -> str:
        match expr:
            case Const():
                return expr.name or literal(expr.value)
            case Var():
                return expr.name
            case Dim(array, axis):
                if array.is_list or array.ndim == 1:
                    return f"len({self.array(array)}{'[0]' * axis})"
                return f"{self.array(array)}.shape[{axis}]"
            case Load():
                return f"{self.array(expr.array)}[{self.listed(expr.index)}]"
        return f"{expr.function.name}({self.listed(expr.args)})"

    def operation(self, op: Op) -> "Spelled":
        row, args = op.operator, op.args
        match op.meaning:
            case "if":
                return f"{self(args[1], 2)} if {self(args[0], 2)} else {self(args[2], 1)}", 1
            case "pick":
                return f"{self.tupled(args[1:])}[{self(args[0])}]", ATOM
            case "index":
                return f"range({self(args[1])})[{self(args[0])}]", ATOM
            case "within":
                return f"-{self(args[1], ATOM)} <= {self(args[0], 6)} < {self(args[1], 6)}", 5
            case "bound":
                return f"len(range({self(args[1])})[: {self(args[0])}])", ATOM
            case "cast":
                (kind,) = op.type.kinds
                return f"{kind_name(kind)}({self(args[0])})", ATOM
            case "real" | "imag":
                return f"{self(args[0], ATOM)}.{op.meaning}", ATOM
        level = row.precedence
        if not level:
            return f"{row.python}({self.listed(args)})", ATOM
        if len(args) == 1:
            return row.python + self(args[0], level), level
        # Comparisons would chain, and powers group from the right.
        left = level + (op.meaning in (*COMPARISONS, "power"))
        return f"{self(args[0], left)} {row.python} {self(args[1], level + 1)}", level

    def result(self, value: Result) -> str:
        if isinstance(value, Group):
            items = list(map(self.result, value.items))
            if value.kind is dict:
                return "{" + ", ".join(map("{!r}: {}".format, value.keys, items)) + "}"
            inside = ", ".join(items)
            return f"[{inside}]" if value.kind is list else f"({inside}{',' * (len(items) == 1)})"
        if isinstance(value, Array):
            return self.array(value)
        return "None" if value is None else self(value)

    def ranged(self, loop: For) -> str:
        bounds: list[Expr] = [loop.start, loop.stop, loop.step]
        if self(loop.step) == "1":
            bounds = bounds[self(loop.start) == "0" : 2]
        return f"range({self.listed((*bounds,))})"


Spelled = tuple[str, int]
"""Text, and how tightly it binds."""

text = PythonText()


def program_text(program: Program) -> str:
    """The program as Python to read, with its types and each statement's line."""
    given = [f"{each.variable.name}: {each.variable.type}" for each in program.scalars]
    given += [f"{a.label}: {a.type}[{', '.join(':' * a.ndim)}]" for a in program.arrays]
    lines = [f"def {program.name}({', '.join(given)}):", *_block(program.body)]
    for stmt in statements(program.body, helpers=True):
        for call in expressions(stmt):
            if isinstance(call, Call):
                own = ", ".join(f"{each.name}: {each.type}" for each in call.function.parameters)
                lines += ["", f"def {call.function.name}({own}) -> {call.type}:"]
                lines += _block(call.function.body)
    return "\n".join(lines)


def _block(block: Block) -> list[str]:
    lines = []
    for stmt in block:
        first, *rest = _statement(stmt)
        lines += [f"{first}  # {stmt.at.line}", *rest]
    return ["    " + line for line in lines or ["pass"]]


def _statement(stmt: Stmt) -> Iterator[str]:
    match stmt:
        case Assign():
            yield f"{stmt.target.name}: {stmt.target.type} = {text(stmt.value)}"
        case Store():
            yield f"{text(Load(stmt.array, stmt.index))} = {text(stmt.value)}"
        case If():
            yield from (f"if {text(stmt.test)}:", *_block(stmt.then))
            if stmt.otherwise:
                yield from ("else:", *_block(stmt.otherwise))
        case For():
            yield from (f"for {stmt.index.name} in {text.ranged(stmt)}:", *_block(stmt.body))
        case While():
            yield from (f"while {text(stmt.test)}:", *_block(stmt.body))
        case Jump():
            yield stmt.kind
        case Return():
            yield f"return {text.result(stmt.value)}"
        case Allocate(array, shape, fill):
            yield f"{array.name} = new({text.tupled(shape)}, {array.type}, {text.result(fill)})"
        case Bind(targets, sources):
            yield " = ".join(", ".join(a.name for a in side) for side in (targets, sources))
        case Append():
            yield f"{stmt.array.name}.append({text(stmt.value)})"
        case Require():
            yield f"{'assume' if stmt.error == ASSUMED else 'assert'} {text(stmt.test)}"
        case HostCall():
            call = stmt.template.format(*map(text.result, stmt.values), call="call")
            yield f"{stmt.target.name} = {call}" if stmt.target else call
        case _:
            yield f"not_understood({stmt.reason!r})"
