"""Copies the user's function, with each float operation replaced by its noisy version.

A copy takes two more arguments in front: the `Noise`, and `steps`, which counts the rounds that
`while` loops may still make and the iterations that were given up. Noise can keep a loop from
converging, or push an index over the edge of an array, where a GPU would go on regardless.
"""

import ast
import builtins
import copy
import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from matrixlog.check.values import noise as arithmetic
from matrixlog.tracer.source import NoSource, find_definition

ROUNDS_LEFT, GIVEN_UP = 0, 1
"""The entries of `steps`."""
NOISE, STEPS = "_ml_noise", "_ml_steps"
_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Pow: "power",
}
_ADDITIVE = (ast.Add, ast.Sub)
UNKNOWN = object()
"""Stands for a called function that is not known until the code runs."""


class Endless(Exception):
    """The `while` loops have used up their rounds."""


class Calls(Protocol):
    """Decides what becomes of the calls in a function, which differs between Python and Numba."""

    def __call__(self, node: ast.Call, function: Any, rewriter: "Rewriter", /) -> ast.expr:
        """The replacement for `node`, whose arguments are rewritten. `function` may be UNKNOWN."""


@dataclass(frozen=True)
class Style:
    calls: Calls
    is_noisy: bool = True
    forgiven: type[Exception] | tuple[type[Exception], ...] = ()
    """An iteration of a `for` loop that raises one of these is given up, and the loop goes on."""


def rewritten(function: types.FunctionType, style: Style) -> types.FunctionType:
    """The copy of a function. Raises NoSource if its source is missing or cannot stand alone."""
    code = function.__code__
    if "__class__" in code.co_freevars:
        raise NoSource(f"{code.co_name} calls super().")
    definition = find_definition(function)
    node = copy.deepcopy(definition.node)
    body = node.body if isinstance(node, ast.FunctionDef) else [ast.Return(node.body)]
    rewriter = Rewriter(function, style)
    inner: Any = ast.parse(f"def _ml_copy({NOISE}, {STEPS}): pass").body[0]
    front, inner.args = inner.args.args, node.args
    (inner.args.posonlyargs or inner.args.args)[:0] = front
    inner.args.defaults, inner.args.kw_defaults = [], [None] * len(inner.args.kwonlyargs)
    for parameter in ast.walk(inner.args):
        if isinstance(parameter, ast.arg):
            parameter.annotation = None
    inner.body = body
    rewriter.generic_visit(inner)

    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    cells |= {name: types.CellType(value) for name, value in rewriter.helpers.items()}
    # Inside its class, so that private names such as `self.__x` mean the same.
    scope = f"class {definition.class_name}: pass" if definition.class_name else "if True: pass"
    module: Any = ast.parse(f"def _ml_outer({', '.join(cells)}):\n {scope}")
    module.body[0].body[0].body = [inner]
    compiled = compile(ast.fix_missing_locations(module), code.co_filename, "exec")
    own = next(each for each in _codes(compiled) if each.co_name == "_ml_copy")
    closure = tuple(cells[name] for name in own.co_freevars)
    made = types.FunctionType(own, function.__globals__, None, function.__defaults__, closure)
    made.__kwdefaults__ = function.__kwdefaults__
    return made


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _name(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _is_additive(node: ast.AST) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, _ADDITIVE)


class Rewriter(ast.NodeTransformer):
    def __init__(self, function: types.FunctionType, style: Style) -> None:
        self._function, self._style = function, style
        codes = list(_codes(function.__code__))
        self._locals = {name for code in codes for name in (*code.co_varnames, *code.co_cellvars)}
        self.helpers: dict[str, Any] = {}
        """The objects that the new code refers to, by the names that it has for them."""
        self._whole: set[ast.AST] = set()
        """Operations that must give integers, since they are indices. They stay as they are."""
        self._in_sums: set[ast.AST] = set()
        self._in_try = False
        self._temporaries = 0

    def refer(self, value: Any) -> ast.Name:
        """An expression for any object."""
        known = (name for name, each in self.helpers.items() if each is value)
        name = next(known, f"_ml_{len(self.helpers)}")
        self.helpers[name] = value
        return _name(name)

    def call(self, helper: Any, *args: ast.expr | float) -> ast.Call:
        """A call of `helper` with the noise and these arguments."""
        nodes = [x if isinstance(x, ast.expr) else ast.Constant(x) for x in args]
        return ast.Call(self.refer(helper), [_name(NOISE), *nodes], [])

    def _lookup(self, node: ast.expr) -> Any:
        """The value of `name` or `module.name`, if it cannot differ from call to call."""
        if isinstance(node, ast.Attribute):
            owner = self._lookup(node.value)
            is_module = isinstance(owner, types.ModuleType)
            return getattr(owner, node.attr, UNKNOWN) if is_module else UNKNOWN
        if not isinstance(node, ast.Name) or node.id in self._locals:
            return UNKNOWN
        function = self._function
        if node.id in (free := function.__code__.co_freevars):
            return (function.__closure__ or ())[free.index(node.id)].cell_contents
        return function.__globals__.get(node.id, getattr(builtins, node.id, UNKNOWN))

    def _mark_whole(self, node: ast.AST | None) -> None:
        parts: list[Any] = []
        if isinstance(node, ast.BinOp):
            self._whole.add(node)
            parts = [node.left, node.right]
        elif isinstance(node, ast.Tuple | ast.Slice | ast.UnaryOp):
            parts = list(ast.iter_child_nodes(node))
        elif isinstance(node, ast.Call) and any(self._lookup(node.func) is f for f in (min, max)):
            parts = node.args
        for part in parts:
            self._mark_whole(part)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self._mark_whole(node.slice)
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        function = self._lookup(node.func)
        self.generic_visit(node)
        return ast.copy_location(self._style.calls(node, function, self), node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if node in self._whole or not self._style.is_noisy:
            return self.generic_visit(node)
        operands = (node.left, node.right)
        is_lone = node not in self._in_sums and not any(map(_is_additive, operands))
        if _is_additive(node):
            self._in_sums.update(operands)
        self.generic_visit(node)
        return ast.copy_location(self._operation(node.left, node.op, node.right, is_lone), node)

    def _operation(self, a: ast.expr, op: ast.operator, b: ast.expr, is_lone: bool) -> ast.expr:
        if name := _OPERATORS.get(type(op)):
            name = "difference" if name == "subtract" and is_lone else name
            return self.call(arithmetic.OPERATORS[name], a, b)
        if isinstance(op, ast.MatMult):
            matmul = ast.Call(self.refer(np.matmul), [a, b], [])
            return self._style.calls(matmul, np.matmul, self)
        has_effects = any(isinstance(part, ast.Call | ast.NamedExpr) for part in ast.walk(b))
        if isinstance(op, ast.FloorDiv | ast.Mod) and not has_effects:
            a = self.call(arithmetic.dividend, a, copy.deepcopy(b))
        return ast.BinOp(a, op, b)

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        if type(node.op) not in _OPERATORS or not self._style.is_noisy:
            return self.generic_visit(node)
        self._in_sums.update([node.value] if isinstance(node.op, _ADDITIVE) else [])
        hoisted: list[ast.stmt] = []
        target = self.visit(_Hoister(self, hoisted).generic_visit(node.target))
        old = copy.deepcopy(target)
        old.ctx = ast.Load()
        first = self.temporary(old, hoisted)
        result = self._operation(first, node.op, self.visit(node.value), False)
        if isinstance(target, ast.Name) and isinstance(node.op, _ADDITIVE):
            assert isinstance(result, ast.Call)
            result.args[0] = self.call(arithmetic.for_total, first)
        value = ast.Call(self.refer(arithmetic.updated), [first, result], [])
        return [ast.copy_location(x, node) for x in (*hoisted, ast.Assign([target], value))]

    def temporary(self, value: ast.expr, statements: list[ast.stmt]) -> ast.Name:
        """A new variable, which a statement appended to `statements` sets to `value`."""
        self._temporaries += 1
        name = f"_ml_value{self._temporaries}"
        statements.append(ast.Assign([ast.Name(name, ast.Store())], value))
        return _name(name)

    def visit_Try(self, node: ast.Try) -> ast.AST:
        was, self._in_try = self._in_try, True
        self.generic_visit(node)
        self._in_try = was
        return node

    def visit_For(self, node: ast.For) -> ast.AST:
        self.generic_visit(node)
        if self._style.forgiven and not self._in_try:
            guard: Any = ast.parse(f"try: pass\nexcept X: {STEPS}[{GIVEN_UP}] += 1").body[0]
            guard.body, guard.handlers[0].type = node.body, self.refer(self._style.forgiven)
            node.body = [guard]
        return node

    def visit_While(self, node: ast.While) -> ast.AST:
        self.generic_visit(node)
        if self._style.is_noisy:
            left, error = f"{STEPS}[{ROUNDS_LEFT}]", self.refer(Endless).id
            node.body[:0] = ast.parse(f"{left} -= 1\nif {left} < 0: raise {error}()").body
        return node

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        pattern = copy.deepcopy(node.pattern)  # A pattern such as `1 + 2j` is no arithmetic.
        self.generic_visit(node)
        node.pattern = pattern
        return node


class _Hoister(ast.NodeTransformer):
    """Moves the calls out of the target of `+=`, which is about to be evaluated twice."""

    def __init__(self, rewriter: Rewriter, statements: list[ast.stmt]) -> None:
        self._rewriter, self._statements = rewriter, statements

    def visit_Call(self, node: ast.Call) -> ast.AST:
        return self._rewriter.temporary(self._rewriter.visit(node), self._statements)
