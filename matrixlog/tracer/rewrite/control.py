"""Rewrites what makes control dependence: branches, and the merges where they end.

In the generated code, `$c` holds the node of the innermost branch whose condition has a tag. A
write to a cell takes it as a parent at once. A variable is dealt with where the arms meet again: if
either arm assigns it and it may still be read, it gets a merge node that depends on the branch. A
cell that the other arm would have written gets a merge node too, if its index can be worked out
without running that arm.
"""

import ast
from abc import ABC
from collections.abc import Iterator, Sequence

from matrixlog.tracer.rewrite.liveness import YIELDED, Names, assigned, own_nodes, read
from matrixlog.tracer.rewrite.places import PlaceWriter
from matrixlog.tracer.rewrite.writer import Value, tag_name, tuple_code

_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "//", ast.Mod: "%"}
"""The operators that may be evaluated to find the index of a skipped write."""
_RESIZING = ("append", "appendleft", "extend", "insert", "pop", "popleft", "add")
"""The methods whose skipped call makes a container's length depend on the branch."""


def shown(variable: str) -> str:
    """What to call a variable in messages; the empty string for one that the rewriter made up."""
    if variable == YIELDED:
        return "the number of items yielded"
    return "" if variable.startswith("_ml_") else variable


class ControlWriter(PlaceWriter, ABC):
    """The layer of the writer that emits branches and merges."""

    def save_control(self) -> str:
        """Emit a copy of `$c`, to restore when a branch ends, and return the copy's name."""
        saved = self.temporary("c")
        self.emit(f"{saved} = $c")
        return saved

    def truth(self, value: Value) -> str:
        """Emit code for the tag of `bool(value)`, and return the name of the variable that holds
        it.

        It differs from the value's own tag for a container, whose truth depends on its length.
        """
        tag = self.result().tag
        self.emit(
            f"{tag} = {value.tag} if $type({value.code}) in $numbers "
            f"else $rt.truth({self.site('join')}, {value.code}, {value.tag})"
        )
        return tag

    def branch(self, value: Value, tag: str) -> None:
        """Emit code that makes `$c` a new branch on `value`, if `tag`, the tag of its truth, is not
        0.
        """
        self.emit(f"if {tag}: $c = $node({self.site('branch')}, {tag}, 0, $c, -1, {value.code})")

    def variable_tag(self, name: str) -> str:
        """The assignable expression that holds a variable's tag. Those of globals are in a dict."""
        return tag_name(name) if name in self.tagged else f"$globals[{self.literal(name).code}]"

    def merge_variables(self, names: Names) -> None:
        """Emit code that makes each of these variables depend on `$c`, if it has a value."""
        for name in sorted(names):
            tag, site = self.variable_tag(name), self.site("merge", shown(name))
            with self.block("try"):
                self.emit(f"{tag} = $rt.merge({site}, {name}, {tag}, $c)")
            self.emit("except $unbound: pass")

    def merge_cells(self, skipped: Sequence[ast.stmt], instead: Sequence[ast.stmt] = ()) -> None:
        """Emit code that makes the cells that `skipped` would have written depend on the branch
        `$c`.

        `instead` is the arm that does run. A cell that it is sure to write needs no merge.
        """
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
        """Code that evaluates an expression of a skipped arm, recording and changing nothing.

        Returns None if the expression could have side effects, as a call could.
        """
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
    """The subscripts and attributes that `body` assigns, and the resizing methods that it calls.

    One that uses a variable which `body` has assigned by then is left out: without running `body`,
    it is not known what it refers to.
    """
    changed: Names = frozenset()
    for node in own_nodes(body):
        if isinstance(node, ast.Name | ast.For | ast.While):
            changed |= assigned([node])
        elif isinstance(node, ast.Subscript | ast.Attribute):
            resizes = isinstance(node, ast.Attribute) and node.attr in _RESIZING
            if (resizes or isinstance(node.ctx, ast.Store)) and not read(node) & changed:
                yield node
