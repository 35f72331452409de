"""Emits the test that finds out whether a statement worked on whole arrays."""

import ast
from abc import ABC

from matrixlog.tracer.rewrite.expressions import ExpressionWriter
from matrixlog.tracer.rewrite.liveness import is_integer, own_nodes
from matrixlog.tracer.rewrite.writer import Value, tuple_code

_WORKING = (ast.Call, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Subscript, ast.AugAssign)
"""The syntax that can work on an array."""


class ArrayWorkWriter(ExpressionWriter, ABC):
    """The layer of the writer that brackets statements. It costs scalar code one test."""

    _watched: ast.AST
    """The syntax that the current statement runs."""

    def begin_statement(self, node: ast.AST) -> None:
        """Start a statement. Of an `if` or a `for`, only the header counts."""
        self.started = ""
        match node:
            case ast.If(test=part) | ast.For(iter=part):
                node = part
            case ast.Assign(value=value, targets=[ast.Name()]) if self._is_index(value):
                return
            case ast.Assign() | ast.AnnAssign() | ast.AugAssign() | ast.Return() | ast.Expr():
                pass
            case ast.stmt():
                return
        parts = list(own_nodes([node]))
        pauses = any(isinstance(part, ast.Yield | ast.YieldFrom) for part in parts)
        if not (pauses or self._is_index(node)) and any(isinstance(x, _WORKING) for x in parts):
            self.started, self._watched = self.temporary("start"), node
            self.emit(f"{self.started} = 0")

    def _is_index(self, node: ast.AST) -> bool:
        """Whether this only computes with integers: an index, a comparison of them, or a range."""
        builtins = self.unit.builtins - self.tagged
        match node:
            case ast.Call(ast.Name("range"), parts, []) if "range" in builtins:
                return all(isinstance(x, ast.Name) or self._is_index(x) for x in parts)
            case ast.Compare():
                return all(map(self._is_index, (node.left, *node.comparators)))
        return isinstance(node, ast.expr) and is_integer(node, self.integers, builtins)

    def end_statement(self, *results: tuple[str | tuple[str, ...], Value]) -> None:
        """End the statement that was begun. `results` are the values that it gives, by name."""
        start, self.started = self.started, ""
        if not start:
            return
        paths = dict.fromkeys(filter(None, map(_path, own_nodes([self._watched]))))
        given = [
            f"({self.literal(name).code}, {value.code}, {value.tag})" for name, value in results
        ]
        operands = f"{self.literal(tuple(paths)).code}, {tuple_code(given)}"
        site = self.site("statement")
        with self.block(f"if {start} and $tape.bulk > {start}"):
            self.emit(f"$rt.statements.end({site}, {start}, {operands})")


def _path(node: ast.AST) -> str:
    """`a` or `self.grid` for that syntax; empty for any other."""
    match node:
        case ast.Name():
            return node.id
        case ast.Attribute() if owner := _path(node.value):
            return f"{owner}.{node.attr}"
    return ""
