"""Mechanical edits to a WGSL module, each of the kind that a slip of the hand or mind makes."""

from dataclasses import dataclass

from matrixlog.wgsl import syntax as s
from matrixlog.wgsl.constants import number
from matrixlog.wgsl.entry import EntryPoint
from matrixlog.wgsl.shader import Shader

OPERATORS = {
    **{"+": "-", "-": "+", "*": "/", "/": "*", "%": "/", "<<": ">>", ">>": "<<"},
    **{"<": "<= >", "<=": "< >=", ">": ">= <", ">=": "> <=", "==": "!= <=", "!=": "== >"},
    **{"&&": "||", "||": "&&", "&": "|", "|": "&", "^": "|"},
    **{"+=": "= -=", "-=": "+=", "*=": "=", "/=": "*=", "=": "+="},
}
FUNCTIONS = {
    **{"min": "max", "max": "min", "sin": "cos", "cos": "sin", "floor": "round", "round": "floor"},
    **{"exp": "exp2", "log": "log2", "sqrt": "inverseSqrt", "inverseSqrt": "sqrt", "abs": ""},
    **{"asin": "", "tanh": "sin", "atomicAdd": "atomicMax"},
}
COMPONENTS = {"x": "y", "y": "x", "z": "y", "xy": "yx"}
FLOAT_SLIP = 1.01
"""What a float literal is multiplied by. A zero becomes 0.01."""
MOST_ITERATIONS = 200
"""Of one loop in one invocation. The right kernels need under 50."""


@dataclass(frozen=True)
class Mutant:
    label: str
    text: str


def mutants(text):
    """Every single edit to the entry point's body. Some of them do not compile."""
    entry = EntryPoint(Shader(text), None, {})
    for start, end, new in dict.fromkeys(_edits(entry, text)):
        first, last = text.rfind("\n", 0, start) + 1, text.find("\n", end)
        label = f"{text[first:start]}[[{text[start:end]} => {new}]]{text[end:last]}"
        yield Mutant(" ".join(label.split()), text[:start] + new + text[end:])


def with_bounded_loops(text):
    """The module with a limit on every loop, since an endless one would hang a real GPU."""
    loops = [node for node in s.walk(Shader(text).module) if isinstance(node, s.Loop)]
    for n, at in enumerate(sorted((loop.body.start + 1 for loop in loops), reverse=True)):
        guard = f" turns{n}++; if turns{n} > {MOST_ITERATIONS} {{ break; }}"
        text = f"{text[:at]}{guard}{text[at:]}\nvar<private> turns{n}: i32;"
    return text


def _edits(entry, text):
    """Yield the start and end of a span, and its replacement."""

    def operator(old, after, before):
        start = text.index(old, after, before)
        return [(start, start + len(old), new) for new in OPERATORS.get(old, "").split()]

    declared = []
    for node in s.walk(entry.function.body):
        match node:
            case s.Chain():
                for old, a, b in zip(
                    node.operators, node.operands, node.operands[1:], strict=False
                ):
                    yield from operator(old, a.end, b.start)
            case s.Assign(target=target, value=value) if target and value:
                yield from operator(node.operator, target.end, value.start)
            case s.Unary(operator="-" | "!"):
                yield node.start, node.start + 1, ""
            case s.Literal():
                yield from ((node.start, node.end, new) for new in _near(node.text))
            case s.Call(callee=callee) if callee.name in FUNCTIONS:
                yield callee.start, callee.end, FUNCTIONS[callee.name]
            case s.Member() if node.name in COMPONENTS:
                yield node.end - len(node.name), node.end, COMPONENTS[node.name]
            case s.Block():
                for each in node.statements:
                    if isinstance(each, s.Assign | s.Call | s.Jump):
                        yield each.start, each.end, ""
            case s.Value():
                declared.append(node)
            case s.Name(target=variable) if variable in declared:
                # The nearest other variable of the same type that was declared before this use.
                kind = entry.inference.declared(variable)
                alike = (x for x in declared if entry.inference.declared(x) == kind)
                others = [x.name for x in alike if x.name != node.name and x.end < node.start]
                yield from ((node.start, node.end, name) for name in others[-1:])


def _near(literal):
    value = number(literal)
    if isinstance(value, float):
        return [repr(float(f"{value * FLOAT_SLIP or FLOAT_SLIP - 1:.9g}"))]
    suffix = literal.lstrip("0123456789")
    return [f"{value + step}{suffix}" for step in (1, -1) if value + step >= 0]
