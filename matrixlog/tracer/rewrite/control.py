"""Rewrites what makes control dependence: branches, and the merges where they end.

In the generated code, `$c` holds the node of the innermost branch whose condition has a tag. A
write to a cell takes it as a parent at once. A variable is dealt with where the arms meet again: if
either arm assigns it and it may still be read, it gets a merge node that depends on the branch. A
cell that the other arm would have written gets a merge node too, if its index can be worked out
without running that arm.
"""

import ast
from abc import ABC
from collections.abc import Collection, Iterable, Mapping, Sequence
from types import MappingProxyType

from matrixlog.tracer.rewrite.liveness import YIELDED, Names
from matrixlog.tracer.rewrite.places import PlaceWriter
from matrixlog.tracer.rewrite.skipped import (
    Target,
    changed_in_calls,
    sweep_of,
    whole_object,
    written,
)
from matrixlog.tracer.rewrite.writer import Value, tag_name, tuple_code

_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "//", ast.Mod: "%"}
"""The operators that may be evaluated to find the index of a skipped write."""
_COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.NotEq: "!="}
"""The same for the bounds of an index."""
_LONGEST_SWEEP = 64
"""How many unreached cells get a merge when a loop stops early: enough for a 7x7 window."""


def shown(variable: str) -> str:
    """What to call a variable in messages; the empty string for one that the rewriter made up."""
    if variable == YIELDED:
        return "the number of items yielded"
    return "" if variable.startswith("_ml_") else variable


class ControlWriter(PlaceWriter, ABC):
    """The layer of the writer that emits branches and merges."""

    _renamed: Mapping[str, str] = MappingProxyType({})
    """Variables for which `_peek` reads another."""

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
        with self.block(f"if {tag}"):
            self.emit_node("$new", self.site("branch"), tag, "0", value.code)
            self.emit("if $c: $extras.append($new); $extras.append($c); $extras.append(-1)")
            self.emit("$c = $new")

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

    def merge_cells(
        self,
        skipped: Sequence[ast.stmt],
        instead: Sequence[ast.stmt] = (),
        swept: Collection[Target] = (),
    ) -> None:
        """Emit code that makes the cells that `skipped` would have written depend on the branch
        `$c`.

        `instead` is the arm that does run. A cell that it is sure to write needs no merge, nor do
        the targets in `swept`. Where the cell cannot be worked out, its array is noted instead.
        """
        done = {
            ast.unparse(target)
            for statement in instead
            if isinstance(statement, ast.Assign | ast.AugAssign)
            for target, changed in written([statement])
            if not changed
        }
        unknown = list(changed_in_calls(skipped))
        for target, changed in written(skipped):
            if (text := ast.unparse(target)) in done or target in swept:
                continue
            if not changed and (code := self._skip(target)):
                done.add(text)
                self._attempt(code)
            elif isinstance(target, ast.Subscript):
                unknown.append(target)
        self._hide(unknown)

    def merge_unreached(
        self, loop: ast.For | ast.While, items: str, finished: str, after: Sequence[ast.stmt]
    ) -> None:
        """Emit code that makes what further iterations would have written depend on `$c`.

        In an insertion sort, the cells below the one where the shifting stopped depend on the item
        that stopped it. `items` and `finished` name the loop's iterable and whether it ran out.
        `after` are the statements that follow the loop.
        """
        sweep, index = sweep_of(loop), self.temporary("index")
        swept: dict[Target, str] = {}
        if sweep:
            self._renamed = {sweep.variable: index}
            swept = {
                target: code
                for target, changed in written([loop])
                if changed == {sweep.variable} and (code := self._skip(target))
            }
            bounds = " and ".join(filter(None, map(self._peek, sweep.bounds))) or "True"
            self._renamed = {}
        if sweep and swept:
            # A store after the loop, of the item that was inserted, reaches one cell further.
            trailing = {ast.unparse(target) for target, _ in written(after)}
            step = sweep.step or f"{items}.step"
            stop = f"{sweep.variable} + {(_LONGEST_SWEEP + 1) * sweep.step}"
            indices = f"$range({sweep.variable}, {stop if sweep.step else f'{items}.stop'}, {step})"
            each = f"for {index} in {indices}[:{_LONGEST_SWEEP + 1}]"
            with self.block(f"if {bool(sweep.step)} or not {finished}"):
                with self.block("try"), self.block(each):
                    for is_trailing in (True, False):
                        for target, code in swept.items():
                            if (ast.unparse(target) in trailing) == is_trailing:
                                self.emit(code)
                        if is_trailing:
                            self.emit(f"if not ({bounds}): break")
                    with self.block(f"if {index} == {sweep.variable} + {_LONGEST_SWEEP} * {step}"):
                        self._hide(swept)
                self.emit("except $exception: pass")
            if not sweep.step:
                with self.block("else"):
                    self._hide(swept)
        self.merge_cells([loop], swept=swept)

    def _skip(self, target: Target) -> str | None:
        """Code that gives the target a merge on `$c`; None if finding it could have effects."""
        root, links = whole_object(target), list[str | None]()
        link: ast.expr = target
        while isinstance(link, ast.Subscript):
            links.insert(0, self._peek(link.slice))
            link = link.value
        if len(links) > 1 and all(links) and (whole := self._peek(root)):
            site, keys = self.site("merge", node=target), tuple_code(list(filter(None, links)))
            return f"$rt.skip_chained({site}, {whole}, {keys}, $c)"
        owner = self._peek(target.value)
        if isinstance(target, ast.Subscript):
            method, key = "skip_item", self._peek(target.slice)
        else:
            method, key = "skip_attribute", self.literal(target.attr).code
        if not (owner and key):
            return None
        return f"$rt.{method}({self.site('merge', node=target)}, {owner}, {key}, $c)"

    def _hide(self, targets: Iterable[ast.expr]) -> None:
        """Emit code that notes a skipped write to an unknown cell of each target's array."""
        for whole in {ast.unparse(x): x for x in map(whole_object, targets)}.values():
            if isinstance(whole, ast.Name | ast.Attribute) and (code := self._peek(whole)):
                self._attempt(f"$rt.coverage.hide({self.site('merge', node=whole)}, {code}, $c)")

    def _attempt(self, code: str) -> None:
        """Emit code about a skipped write. It may fail: the branch may be there to prevent that."""
        with self.block("try"):
            self.emit(code)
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
                return self._renamed.get(node.id, node.id)
            case ast.Call(ast.Name("len"), [ast.Name(name)]) if "len" in self.unit.builtins:
                return f"$rt.peek_length({name})"
            case ast.Compare(ops=ops) if all(type(op) in _COMPARISONS for op in ops):
                parts = [node.left, *node.comparators]
                template = "({}" + "".join(f" {_COMPARISONS[type(op)]} {{}}" for op in ops) + ")"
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
