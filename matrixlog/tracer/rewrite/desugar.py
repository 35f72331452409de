"""Turns the rarer constructs into plainer ones, before any tags are added."""

import ast
import copy
import itertools
from collections.abc import Sequence
from typing import Any, TypeVar

from matrixlog.tracer.rewrite.liveness import COMPREHENSIONS, own_nodes

Node = TypeVar("Node", bound=ast.AST)


class Matches(ast.expr):
    """A made-up expression that stands for one `case`, so that `match` can become a chain of `if`.

    It is true if `subject` fits `pattern`, and then binds the pattern's names.
    """

    _fields = ("subject", "pattern")
    subject: ast.expr
    pattern: ast.pattern


def placed(node: Node, like: ast.AST) -> Node:
    """Give `node` the source position of `like`, as well as all its children that have none."""
    return ast.fix_missing_locations(ast.copy_location(node, like))


def load(name: str) -> ast.Name:
    """The expression that reads the variable `name`."""
    return ast.Name(name, ast.Load())


def function_def(name: str, arguments: ast.arguments, body: list[ast.stmt]) -> ast.FunctionDef:
    """A function definition, with whatever further fields this version of Python requires."""
    definition = ast.parse("def f(): pass").body[0]
    assert isinstance(definition, ast.FunctionDef)
    definition.name, definition.args, definition.body = name, arguments, body
    return definition


def comprehension_function(
    node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp, globals_: frozenset[str]
) -> ast.FunctionDef:
    """Turn a comprehension into a function with ordinary loops, as Python once did itself.

    The function's one argument is the iterable of the first `for`. `globals_` are the names
    declared `global` around it, which decides where a `:=` inside assigns.
    """
    items = load("_ml_items")
    body: list[ast.stmt]
    start: ast.expr | None = None
    if isinstance(node, ast.GeneratorExp):
        body = [ast.Expr(ast.Yield(node.elt))]
    elif isinstance(node, ast.DictComp):
        start = ast.Dict([], [])
        body = [
            ast.Assign([ast.Name("_ml_key", ast.Store())], node.key),
            ast.Assign([ast.Subscript(items, load("_ml_key"), ast.Store())], node.value),
        ]
    else:
        is_list = isinstance(node, ast.ListComp)
        start = ast.List([], ast.Load()) if is_list else ast.Set([])
        method = ast.Attribute(items, "append" if is_list else "add", ast.Load())
        body = [ast.Expr(ast.Call(method, [node.elt], []))]
    for clause in reversed(node.generators):
        for test in reversed(clause.ifs):
            body = [placed(ast.If(test, body, []), test)]
        source = load("_ml_first") if clause is node.generators[0] else clause.iter
        body = [placed(ast.For(clause.target, source, body, []), clause.target)]
    if start is not None:
        body = [ast.Assign([ast.Name(items.id, ast.Store())], start), *body, ast.Return(items)]
    for walrus in own_nodes([node]):
        if isinstance(walrus, ast.NamedExpr):
            kind = ast.Global if walrus.target.id in globals_ else ast.Nonlocal
            body.insert(0, kind([walrus.target.id]))
    arguments = ast.arguments([], [ast.arg("_ml_first")], None, [], [], None, [])
    return placed(function_def("<comprehension>", arguments, body), node)


def desugar(node: ast.FunctionDef | ast.Lambda, class_name: str) -> ast.FunctionDef:
    """A copy of a function in which there is less for the writers to handle.

    A lambda becomes a `def` and `match` a chain of `if`. Private names and `super()` are spelled
    out for the class `class_name`, since the copy is compiled outside it.
    """
    node = _Desugar(class_name).visit(copy.deepcopy(node))
    return as_function(node)


def as_function(node: ast.FunctionDef | ast.Lambda) -> ast.FunctionDef:
    """A lambda as the `def` that returns its body. A `def` is returned as it is."""
    if isinstance(node, ast.FunctionDef):
        return node
    body: list[ast.stmt] = [placed(ast.Return(node.body), node.body)]
    return placed(function_def("<lambda>", node.args, body), node)


class _Desugar(ast.NodeTransformer):
    """Makes the changes that `desugar` lists, in place. Nested classes are left alone."""

    def __init__(self, class_name: str) -> None:
        self._class = class_name.lstrip("_")
        self._counter = itertools.count()
        self._receiver = ""

    def generic_visit(self, node: ast.AST) -> ast.AST:
        # The function is compiled outside its class, so private names are mangled here.
        for field in ("id", "attr", "arg"):
            name = getattr(node, field, None)
            private = isinstance(name, str) and name.startswith("__") and not name.endswith("__")
            if private and self._class and not isinstance(node, ast.keyword):
                setattr(node, field, f"_{self._class}{name}")
        return super().generic_visit(node)

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        parameters = [*node.args.posonlyargs, *node.args.args]
        if parameters and not self._receiver:
            self._receiver = parameters[0].arg
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(func=ast.Name("super"), args=[]) if self._class and self._receiver:
                node.args = [placed(load(name), node) for name in ("__class__", self._receiver)]
        return self.generic_visit(node)

    def visit_Assert(self, node: ast.Assert) -> Any:
        return self.generic_visit(node) if __debug__ else placed(ast.Pass(), node)

    def visit_Match(self, node: ast.Match) -> Any:
        self.generic_visit(node)
        name = f"_ml_subject{next(self._counter)}"
        chain: list[ast.stmt] = []
        for case in reversed(node.cases):
            test: Any = Matches()
            test.subject, test.pattern = load(name), case.pattern
            if case.guard:
                test = ast.BoolOp(ast.And(), [test, case.guard])
            chain = [placed(ast.If(test, case.body, chain), case.pattern)]
        return [placed(ast.Assign([ast.Name(name, ast.Store())], node.subject), node), *chain]


def is_plain(node: ast.AST) -> bool:
    """Whether an expression has no side effects, and so may be evaluated early or needlessly."""
    busy = (ast.Call, ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Lambda, ast.Starred, Matches)
    return not any(isinstance(part, (*busy, *COMPREHENSIONS)) for part in ast.walk(node))


def all_constant(nodes: Sequence[ast.expr]) -> bool:
    """Whether the expressions are literals, or tuples of them."""
    return all(
        isinstance(node, ast.Constant)
        or (
            isinstance(node, ast.UnaryOp)
            and isinstance(node.operand, ast.Constant)
            and type(node.operand.value) in (int, float)
            and isinstance(node.op, ast.USub | ast.UAdd)
        )
        or (isinstance(node, ast.Tuple) and all_constant(node.elts))
        for node in nodes
    )
