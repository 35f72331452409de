"""Rewrites assignments and `del`."""

import ast
from abc import ABC
from collections.abc import Sequence

from matrixlog.tracer.rewrite.array_work import ArrayWorkWriter
from matrixlog.tracer.rewrite.control import shown
from matrixlog.tracer.rewrite.liveness import Names
from matrixlog.tracer.rewrite.writer import Value, tag_name, tuple_code


class AssignmentWriter(ArrayWorkWriter, ABC):
    """The layer of the writer that emits assignments."""

    carried: Names
    """The variables that can take a value from one iteration to the next.

    Even a constant gets a node when it is assigned to one, or that dependence would not show.
    """
    shared: Names
    """The `global` and `nonlocal` variables.

    Another function may read one before a branch here has ended, so like cells they take `$c` when
    assigned.
    """

    def assignment(self, target: ast.expr, node: ast.expr) -> None:
        """Emit `target = node`, with shortcuts for `x = a + b` and for `x, y = a, b`."""
        match target, node:
            case ast.Name(name), ast.BinOp():
                self._update(name, node.op, [self.value(node.left), self.value(node.right)], False)
            case ast.Tuple(targets), ast.Tuple(sources) if len(targets) == len(sources) and not any(
                isinstance(element, ast.Starred) for element in (*targets, *sources)
            ):
                values = [self.hold(self.value(source)) for source in sources]
                self.assign_all(list(zip(targets, values, strict=True)))
            case _:
                self.assign_all([(target, self.value(node))])

    def assign_all(self, pairs: Sequence[tuple[ast.expr, Value]]) -> None:
        """Make the assignments of one statement, and end it while its names still mean the same."""
        named = [(_label(target), value) for target, value in pairs]
        has_cells = any(isinstance(target, ast.Subscript) for target, _ in pairs)
        if not has_cells:
            self.end_statement(*named)
        for target, value in pairs:
            self.assign(target, value)
        if has_cells:
            self.end_statement(*named)

    def _update(self, name: str, op: ast.operator, operands: list[Value], in_place: bool) -> None:
        """Assign an operator's result to the variable `name`, with one node for both where
        possible.
        """
        if name in self.shared:
            result = self.operation(op, operands, in_place, "", True)
            self.assign_all([(ast.Name(name, ast.Store()), result)])
        else:
            result = self.operation(op, operands, in_place, name, name in self.carried)
            self.end_statement((shown(name) or "the value", result))
            self.move(Value(name, tag_name(name)), result)
            self.drop_grids(name)

    def augmented(self, node: ast.AugAssign) -> None:
        """Emit `target += value` and its like, evaluating the target's parts only once."""
        target = node.target
        if isinstance(target, ast.Name):
            self._update(
                target.id, node.op, [self.variable(target.id), self.value(node.value)], True
            )
        elif isinstance(target, ast.Subscript):
            with self.at(target):
                place = self.place(target)
                old = self.read(place)
            self.write(place, self.operation(node.op, [old, self.value(node.value)], True))
            self.end_statement()
        else:
            owner = self.value(target.value)
            operands = [self.attribute(owner, target.attr), self.value(node.value)]
            result = self.operation(node.op, operands, True)
            self.end_statement((ast.unparse(target), result))
            self._set_attribute(owner, target, result)

    def assign(self, target: ast.expr, value: Value) -> None:
        """Assign an evaluated value to a variable, cell, attribute or tuple of them."""
        match target:
            case ast.Name(name):
                self.emit(f"{name} = {value.code}")
                self.drop_grids(name)
                self.name_value(name, Value(name, value.tag))
            case ast.Subscript():
                self.write(self.place(target), value)
            case ast.Attribute():
                self._set_attribute(self.value(target.value), target, value)
            case ast.Tuple(elements) | ast.List(elements):
                items = [self.result() for _ in elements]
                stars = [isinstance(element, ast.Starred) for element in elements]
                operands = f"{value.code}, {value.tag}, {-1 if any(stars) else len(elements)}"
                self.emit(f"$unpacked, $tags = $rt.unpack({self.site('load')}, {operands})")
                for column, source in enumerate(("$unpacked", "$tags")):
                    names = [
                        "*" * star + str(item[column])
                        for star, item in zip(stars, items, strict=True)
                    ]
                    self.emit(f"{tuple_code(names)} = {source}")
                for element, item in zip(elements, items, strict=True):
                    if isinstance(element, ast.Starred):
                        self.emit(f"$rt.built({self.site('copy')}, {item.code}, {item.tag})")
                        self.emit(f"{item.tag} = 0")
                        element = element.value
                    self.assign(element, item)

    def name_value(self, name: str, value: Value) -> None:
        """Set the tag of a variable that has just been given `value`."""
        tag, shared = self.variable_tag(name), name in self.shared
        carried, control = shared or name in self.carried, "$c" if shared else "0"
        with self.block(f"if {name in self.integers or f'$type({name}) in $numbers'}"):
            site = self.site("copy", shown(name))
            if shared:
                self.emit(f"{tag} = $node({site}, {value.tag}, 0, $c, -1, {name})")
            else:
                with self.block(f"if {carried or value.tag}"):
                    self.emit_node(tag, site, value.tag, "0", name)
                self.emit(f"else: {tag} = 0")
        with self.block("else"):
            self.bind(name, value, carried, tag, control)

    def _set_attribute(self, owner: Value, target: ast.Attribute, value: Value) -> None:
        """Emit `owner.name = value`. Setting an array's `shape` makes the cached grids stale."""
        site, name = self.site("store"), self.literal(target.attr).code
        operands = f"{owner.code}, {owner.tag}, {name}, {value.code}, {value.tag}"
        self.emit(f"$rt.set_attribute({site}, {operands}, $c)")
        self.drop_grids()

    def delete(self, targets: Sequence[ast.expr]) -> None:
        """Emit `del` for each target."""
        for target in targets:
            match target:
                case ast.Subscript():
                    place = self.place(target)
                    self.emit(f"$rt.delete_item({self.operands(self.site('store'), place)}, $c)")
                case ast.Attribute():
                    owner, name = self.value(target.value), self.literal(target.attr).code
                    operands = f"{self.site('store')}, {owner.code}, {owner.tag}, {name}"
                    self.emit(f"$rt.delete_attribute({operands}, $c)")
                case ast.Tuple(elements) | ast.List(elements):
                    self.delete(elements)
                case ast.Name(name):
                    self.emit(f"del {name}")
                    if name in self.carried:  # A later iteration may find out, by a `NameError`.
                        node = f"$node({self.site('copy', shown(name))}, 0, 0, $c, -1, None)"
                        self.emit(f"{self.variable_tag(name)} = {node}")


def _label(target: ast.expr) -> str | tuple[str, ...]:
    """What a statement calls the value that it assigns to `target`, or each item of it."""
    if isinstance(target, ast.Tuple | ast.List):
        return tuple(map(ast.unparse, target.elts))
    return shown(ast.unparse(target)) or "the value"
