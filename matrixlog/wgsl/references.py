"""Follows expressions to the shared memory that they name, through pointers too."""

import re
from dataclasses import dataclass, replace

from matrixlog.wgsl import syntax as s
from matrixlog.wgsl import types as t
from matrixlog.wgsl.constants import swizzle
from matrixlog.wgsl.entry import EntryPoint
from matrixlog.wgsl.shader import Variable

_TEXTURE = re.compile(r"texture_(?:storage_|depth_)?(?:multisampled_)?([123]d|cube)(_array)?")


def builtin_name(call: s.Call) -> str:
    """The name of the built-in function or type that is called, or "" for one of the module's."""
    return "" if call.callee.target else call.callee.name


def texture_dimension(kind: t.Type) -> str:
    """As wgpu spells it, such as `2d-array`; or "" if `kind` is no texture that can be logged."""
    found = _TEXTURE.fullmatch(kind.name) if isinstance(kind, t.Opaque) else None
    return found[1] + "-array" * bool(found[2]) if found else ""


def is_followed(variable: Variable) -> bool:
    """Whether `variable` is memory that invocations share, and not a texture."""
    shared = variable.space in ("storage", "uniform", "workgroup")
    return shared and not isinstance(variable.type, t.Opaque)


def unit_of(variable: Variable) -> int:
    """The bytes that an offset into `variable` counts."""
    return min([4, *(leaf.scalar.size for leaf in t.leaves(variable.type))])


@dataclass(frozen=True)
class Step:
    """One index on the way to a cell."""

    node: s.Index
    into: t.Indexable
    depth: int
    skip: int
    """The bytes that fields add between the previous index and this one."""


@dataclass(frozen=True)
class Reference:
    variable: Variable
    type: t.Type
    steps: tuple[Step, ...] = ()
    skip: int = 0
    """The bytes that fields add after the last index."""
    depth: int = 0
    is_pointer: bool = False
    vector: t.Vector | None = None
    """The vector of which this is a part."""
    components: tuple[int, ...] = ()
    """Of a swizzle that picks several."""

    def units(self) -> tuple[int, ...]:
        unit = unit_of(self.variable)
        if self.vector and self.components:
            size = self.vector.stride
            spans = [(size * index, size) for index in sorted(set(self.components))]
        else:
            spans = [
                (start, leaf.scalar.size)
                for leaf in t.leaves(self.type)
                for start in t.offsets(leaf.offset, leaf.shape, leaf.strides).ravel().tolist()
            ]
        return tuple(n // unit for start, size in spans for n in range(start, start + size, unit))

    def atoms(self) -> tuple[int, ...]:
        unit = unit_of(self.variable)
        return tuple(start // unit for start in _atoms(self.type, 0))


def _atoms(kind: t.Type, offset: int) -> list[int]:
    if isinstance(kind, t.Struct):
        return [atom for each in kind.fields for atom in _atoms(each.type, offset + each.offset)]
    if isinstance(kind, t.Array | t.Matrix):
        first = _atoms(kind.element, offset)
        return [atom + kind.stride * index for index in range(kind.count or 1) for atom in first]
    return [offset]


class References:
    def __init__(self, entry: EntryPoint) -> None:
        self._variables = entry.variables
        self._known: dict[s.Node, Reference | None] = {}

    def of(self, node: s.Node) -> Reference | None:
        """None where `node` is a value, or names memory of one invocation alone."""
        if node not in self._known:
            self._known[node] = self._find(node)
        return self._known[node]

    def _find(self, node: s.Node) -> Reference | None:
        match node:
            case s.Name(target=s.Value(keyword="var") as declared):
                variable = self._variables.get(declared)
                if variable and is_followed(variable):
                    return Reference(variable, variable.type)
            case s.Name(target=s.Value(keyword="let", value=value)) if value:
                if (found := self.of(value)) and found.is_pointer:
                    return found
            case s.Parenthesis():
                return self.of(node.inner)
            case s.Unary(operator="&" | "*"):
                if found := self.of(node.operand):
                    return replace(found, is_pointer=node.operator == "&")
            case s.Index() | s.Member():
                if (base := self.of(node.base)) and not base.components:
                    return _inside(replace(base, is_pointer=False, depth=base.depth + 1), node)
        return None


def _inside(base: Reference, node: s.Index | s.Member) -> Reference | None:
    kind = base.type
    vector = kind if isinstance(kind, t.Vector) else None
    if isinstance(node, s.Index):
        if not isinstance(kind, t.Indexable):
            return None
        steps = (*base.steps, Step(node, kind, base.depth - 1, base.skip))
        return replace(base, type=kind.element, steps=steps, skip=0, vector=vector)
    if isinstance(kind, t.Struct) and (field := kind.field(node.name)):
        return replace(base, type=field.type, skip=base.skip + field.offset)
    if not vector or not (picked := swizzle(node.name)):
        return None
    if len(picked) == 1:
        skip = base.skip + picked[0] * vector.stride
        return replace(base, type=vector.element, skip=skip, vector=vector)
    part = t.Vector(vector.element, len(picked))
    return replace(base, type=part, vector=vector, components=tuple(picked))
