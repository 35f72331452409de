"""The syntax tree of WGSL. Every node knows its span, so that rewriting is editing text."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cache
from typing import cast


@dataclass(eq=False, slots=True)
class Node:
    start: int
    end: int


@dataclass(eq=False, slots=True)
class Literal(Node):
    text: str


@dataclass(eq=False, slots=True)
class Name(Node):
    """A use of a name, or a type such as `array<f32, 4>`."""

    name: str
    template: list["Expression"]
    target: "Declaration | None" = None
    """What the name refers to, once resolved. None for WGSL's own names."""


@dataclass(eq=False, slots=True)
class Call(Node):
    callee: Name
    arguments: list["Expression"]


@dataclass(eq=False, slots=True)
class Index(Node):
    base: "Expression"
    index: "Expression"


@dataclass(eq=False, slots=True)
class Member(Node):
    base: "Expression"
    name: str


@dataclass(eq=False, slots=True)
class Unary(Node):
    operator: str
    operand: "Expression"


@dataclass(eq=False, slots=True)
class Chain(Node):
    """Operands joined left to right by operators of one precedence. Flat, since sums get long."""

    operands: list["Expression"]
    operators: list[str]


@dataclass(eq=False, slots=True)
class Parenthesis(Node):
    inner: "Expression"


Expression = Literal | Name | Call | Index | Member | Unary | Chain | Parenthesis


@dataclass(eq=False, slots=True)
class Attribute(Node):
    name: str
    arguments: list[Expression]


@dataclass(eq=False, slots=True)
class Declaration(Node):
    name: str
    name_start: int
    attributes: list[Attribute]

    def attribute(self, name: str) -> Attribute | None:
        return next((each for each in self.attributes if each.name == name), None)


@dataclass(eq=False, slots=True)
class Value(Declaration):
    """A `var`, `let`, `const` or `override`, or with keyword `parameter` or `member`, those."""

    keyword: str
    qualifiers: list[str]
    """A variable's address space and access mode."""
    type: Name | None
    value: Expression | None


@dataclass(eq=False, slots=True)
class Alias(Declaration):
    type: Name


@dataclass(eq=False, slots=True)
class Struct(Declaration):
    members: list[Value]


@dataclass(eq=False, slots=True)
class Function(Declaration):
    parameters: list[Value]
    result: Name | None
    body: "Block"


@dataclass(eq=False, slots=True)
class Directive(Node):
    keyword: str
    names: list[Name]


@dataclass(eq=False, slots=True)
class Assert(Node):
    condition: Expression


@dataclass(eq=False, slots=True)
class Block(Node):
    statements: list["Statement"]


@dataclass(eq=False, slots=True)
class Assign(Node):
    """An assignment, `++` or `--` (no value), or `_ = value` (no target). Spans no semicolon."""

    target: Expression | None
    operator: str
    value: Expression | None


@dataclass(eq=False, slots=True)
class If(Node):
    """An `if` with all its `else if`s. A last block without a condition is the `else`."""

    conditions: list[Expression]
    blocks: list[Block]


@dataclass(eq=False, slots=True)
class Switch(Node):
    selector: Expression
    labels: list[Expression]
    blocks: list[Block]


@dataclass(eq=False, slots=True)
class Loop(Node):
    """A `for`, `while` or `loop`. A `continuing` block is the last statement of the body."""

    first: "Statement | None"
    condition: Expression | None
    update: "Statement | None"
    body: Block
    has_continuing: bool = False


@dataclass(eq=False, slots=True)
class Jump(Node):
    """A `return`, `break`, `continue` or `discard`. The value of a `break` is its condition."""

    keyword: str
    value: Expression | None


Statement = Value | Assign | Call | If | Switch | Loop | Jump | Block | Assert


@dataclass(eq=False, slots=True)
class Module(Node):
    directives: list[Directive]
    declarations: list[Declaration | Assert]


@cache
def _child_fields(kind: type) -> tuple[str, ...]:
    plain = {"start", "end", "target"} if kind is Name else {"start", "end"}
    return tuple(field.name for field in fields(kind) if field.name not in plain)


def children(node: Node) -> Iterator[Node]:
    for name in _child_fields(cast(type, type(node))):
        value = getattr(node, name)
        if isinstance(value, Node):
            yield value
        elif isinstance(value, list):
            yield from (item for item in value if isinstance(item, Node))


def walk(node: Node) -> Iterator[Node]:
    """`node` and everything under it, parents first."""
    pending = [node]
    while pending:
        node = pending.pop()
        yield node
        pending.extend(reversed(list(children(node))))


def bare(expression: Expression) -> Expression:
    """`expression` without the parentheses around it."""
    while isinstance(expression, Parenthesis):
        expression = expression.inner
    return expression
