"""Rewrites what makes control dependence: branches, and the merges where they end.

`$c` holds the innermost branch on a tagged value. Writes to cells take it as a parent. Variables
do not: where the arms meet again, each live variable that either arm assigns gets a merge node.
So does a cell that the other arm would have written, if it is plain which cell that is.
"""

import ast
from abc import ABC
from collections.abc import Iterator, Sequence

from matrixlog.tracer.rewrite.liveness import YIELDED, Names, assigned, own_nodes, read
from matrixlog.tracer.rewrite.places import PlaceWriter
from matrixlog.tracer.rewrite.writer import Value, tag_name, tuple_code

_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "//", ast.Mod: "%"}
_RESIZING = ("append", "appendleft", "extend", "insert", "pop", "popleft", "add")


def shown(variable: str) -> str:
    """What to call a variable in messages; nothing for the rewriter's own."""
    if variable == YIELDED:
        return "the number of items yielded"
    return "" if variable.startswith("_ml_") else variable


class ControlWriter(PlaceWriter, ABC):
    def save_control(self) -> str:
        saved = self.temporary("c")
        self.emit(f"{saved} = $c")
        return saved

    def truth(self, value: Value) -> str:
        """A variable holding the tag of the value's truth."""
        tag = self.result().tag
        self.emit(
            f"{tag} = {value.tag} if $type({value.code}) in $numbers "
            f"else $rt.truth({self.site('join')}, {value.code}, {value.tag})"
        )
        return tag

    def branch(self, value: Value, tag: str) -> None:
        self.emit(f"if {tag}: $c = $node({self.site('branch')}, {tag}, 0, $c, -1, {value.code})")

    def variable_tag(self, name: str) -> str:
        """Code for a variable's tag that can be assigned to."""
        return tag_name(name) if name in self.tagged else f"$globals[{self.literal(name).code}]"

    def merge_variables(self, names: Names) -> None:
        for name in sorted(names):
            tag, site = self.variable_tag(name), self.site("merge", shown(name))
            with self.block("try"):
                self.emit(f"{tag} = $rt.merge({site}, {name}, {tag}, $c)")
            self.emit("except $unbound: pass")

    def merge_cells(self, skipped: Sequence[ast.stmt], instead: Sequence[ast.stmt] = ()) -> None:
        """Make what `skipped` would have written depend on `$c`, unless `instead` writes it."""
        done = {
            ast.unparse(target)
            for statement in instead
            if isinstance(statement, ast.Assign | ast.AugAssign)
            for target in _written([statement])
        }
        for target in _written(skipped):
            if (text := ast.unparse(target)) in done:
                continue
            done.add(text)
            owner = self._peek(target.value)
            if isinstance(target, ast.Subscript):
                method, key = "skip_item", self._peek(target.slice)
            else:
                method, key = "skip_attribute", self.literal(target.attr).code
            if owner and key:
                with self.block("try"):
                    self.emit(
                        f"$rt.{method}({self.site('merge', node=target)}, {owner}, {key}, $c)"
                    )
                # The branch may well be there because this index is out of range.
                self.emit("except $exception: pass")

    def _peek(self, node: ast.expr | None) -> str | None:
        """Code that evaluates `node` without tags or side effects, if there is such."""
        parts: Sequence[ast.expr | None]
        match node:
            case None:
                return "None"
            case ast.Constant() | ast.UnaryOp(operand=ast.Constant()):
                return self.unchanged(node)
            case ast.Name():
                return node.id
            case ast.BinOp(op=op) if type(op) in _ARITHMETIC:
                parts, template = [node.left, node.right], f"({{}} {_ARITHMETIC[type(op)]} {{}})"
            case ast.Tuple():
                parts, template = node.elts, tuple_code(["{}"] * len(node.elts))
            case ast.Slice():
                parts, template = [node.lower, node.upper, node.step], "$slice({}, {}, {})"
            case ast.Subscript():
                parts, template = [node.value, node.slice], "$rt.peek_item({}, {})"
            case ast.Attribute():
                parts = [node.value]
                template = f"$rt.peek_attribute({{}}, {self.literal(node.attr).code})"
            case _:
                return None
        codes = [self._peek(part) for part in parts]
        return template.format(*codes) if all(codes) else None


def _written(body: Sequence[ast.stmt]) -> Iterator[ast.Subscript | ast.Attribute]:
    """The targets and resizing methods in `body` whose names it does not assign beforehand."""
    changed: Names = frozenset()
    for node in own_nodes(body):
        if isinstance(node, ast.Name | ast.For | ast.While):
            changed |= assigned([node])
        elif isinstance(node, ast.Subscript | ast.Attribute):
            resizes = isinstance(node, ast.Attribute) and node.attr in _RESIZING
            if (resizes or isinstance(node.ctx, ast.Store)) and not read(node) & changed:
                yield node
