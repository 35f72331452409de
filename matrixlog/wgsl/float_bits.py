"""Finds the atomic integers that a module uses only to hold the bits of floats.

WGSL has no atomic floats, so kernels declare `atomic<u32>` and bitcast. The host's array then holds
floats, and binding it is no mistake. It is one as soon as the kernel computes with those integers.

Values that are copied to one another (by assignment, a call, `select`, an atomic load, store or
exchange) are put in one class. A class holds float bits if one of its values is bitcast to or from
a float and none is used as an integer.
"""

from collections.abc import Hashable, Iterable
from dataclasses import replace

from matrixlog.wgsl import syntax as s
from matrixlog.wgsl import types as t
from matrixlog.wgsl.inference import Inference, is_constant, scalar_of

Path = tuple[str, ...]
_COPYING = (
    *("atomicLoad", "atomicStore", "atomicExchange", "atomicCompareExchangeWeak"),
    *("atomicMin", "atomicMax", "min", "max"),  # Floats of one sign order as their bits do.
    "workgroupUniformLoad",
)
_COMPARISONS = ("==", "!=", "<", ">", "<=", ">=")
_FLOAT, _INTEGER = "float", "integer"


def mark_float_bits(
    kinds: dict[s.Value, t.Type], declarations: Iterable[s.Declaration], inference: Inference
) -> dict[s.Value, t.Type]:
    """The types of these variables, with `float_bits` set on each atomic that holds them."""
    classes = _Classes(inference)
    for function in declarations:
        if isinstance(function, s.Function):
            classes.survey(function)

    def marked(kind: t.Type, node: s.Value, path: Path) -> t.Type:
        if isinstance(kind, t.Struct):
            fields = (replace(f, type=marked(f.type, node, (*path, f.name))) for f in kind.fields)
            return replace(kind, fields=tuple(fields)) if has_atomic_words(kind) else kind
        if isinstance(kind, t.Array):
            return replace(kind, element=marked(kind.element, node, path))
        if isinstance(kind, t.Scalar) and has_atomic_words(kind):
            return replace(kind, float_bits=classes.uses((node, path)) == {_FLOAT})
        return kind

    return {node: marked(kind, node, ()) for node, kind in kinds.items()}


def has_atomic_words(kind: t.Type) -> bool:
    return any(leaf.scalar.atomic and leaf.scalar.name in ("u32", "i32") for leaf in t.leaves(kind))


class _Classes:
    """A union-find over values. A variable and its fields, and a function's result, are values."""

    def __init__(self, inference: Inference) -> None:
        self._inference = inference
        self._parent: dict[Hashable, Hashable] = {}
        self._uses: list[tuple[Hashable, str]] = []

    def _root(self, value: Hashable) -> Hashable:
        while value in self._parent:
            value = self._parent[value]
        return value

    def _join(self, *values: Hashable) -> None:
        first, *others = dict.fromkeys(map(self._root, values))
        self._parent |= dict.fromkeys(others, first)

    def uses(self, value: Hashable) -> set[str]:
        root = self._root(value)
        return {use for each, use in self._uses if self._root(each) == root}

    def _place(self, node: s.Node) -> tuple[s.Value, Path] | None:
        """The variable and the fields that `node` names, whatever its indices."""
        match node:
            case s.Name(target=s.Value(keyword="let", value=s.Unary(operator="&") as pointer)):
                return self._place(pointer)
            case s.Name(target=s.Value(keyword="var" | "let" | "parameter") as declared):
                return declared, ()
            case s.Parenthesis(inner=inner) | s.Unary(operator="&" | "*", operand=inner):
                return self._place(inner)
            case s.Index():
                return self._place(node.base)
            case s.Member(name="old_value") if self._inference.type(node.base) is None:
                return self._place(node.base)
            case s.Member():
                base = self._place(node.base)
                return base and (base[0], (*base[1], node.name))
        return None

    def _value(self, node: s.Expression) -> Hashable:
        node = s.bare(node)
        if place := self._place(node):
            return place
        if isinstance(node, s.Member) and node.name == "old_value":
            return self._value(node.base)
        return node

    def _use(self, use: str, *nodes: s.Expression) -> None:
        self._uses += [(self._value(node), use) for node in nodes]

    def survey(self, function: s.Function) -> None:
        for node in s.walk(function.body):
            match node:
                case s.Value(value=value) if value:
                    self._inference.declared(node)  # In source order, this never recurses far.
                    self._join((node, ()), self._value(value))
                case s.Assign(target=target, operator="=", value=value) if target and value:
                    self._join(self._value(target), self._value(value))
                case s.Assign(target=target, value=value) if target:
                    self._use(_INTEGER, target, *([value] if value else []))
                case s.Jump(keyword="return", value=value) if value:
                    self._join(function, self._value(value))
                case s.Chain() if node.operators[0] in _COMPARISONS:
                    pass
                case s.Chain() if not is_constant(node):
                    self._use(_INTEGER, node, *node.operands)
                case s.Unary(operator="-" | "~") if not is_constant(node):
                    self._use(_INTEGER, node, node.operand)
                case s.Index():
                    self._use(_INTEGER, node.index)
                case s.Call():
                    self._call(node)

    def _call(self, node: s.Call) -> None:
        callee, given = node.callee, node.arguments
        if isinstance(callee.target, s.Function):
            self._join(node, callee.target)
            for parameter, argument in zip(callee.target.parameters, given, strict=False):
                self._join((parameter, ()), self._value(argument))
        elif callee.name == "bitcast" and given:
            result, source = (scalar_of(self._inference.type(each)) for each in (node, given[0]))
            if result == t.Scalar("f32"):
                self._use(_FLOAT, given[0])
            elif source == t.Scalar("f32"):
                self._use(_FLOAT, node)
            else:
                self._join(node, self._value(given[0]))
        elif callee.name in _COPYING or callee.name == "select":
            self._join(node, *map(self._value, given[:2] if callee.name == "select" else given))
        elif callee.name != "arrayLength" and not is_constant(node):
            self._use(_INTEGER, node, *given)
