"""The type of an expression.

That is exact for one that is worked out at run time. A constant made of literals without a suffix
is taken to be `i32` or `f32`, whatever it is converted to later.
"""

import re
from collections.abc import Iterable
from dataclasses import replace

from matrixlog.model.gpu_errors import ShaderError
from matrixlog.wgsl import syntax as s
from matrixlog.wgsl import types as t
from matrixlog.wgsl.constants import Constants, number, swizzle

_F32, _I32, _U32, _BOOL = (t.Scalar(name) for name in ("f32", "i32", "u32", "bool"))
_SUFFIXES = {"lu": "u64", "li": "i64", "lf": "f64", "u": "u32", "i": "i32", "f": "f32", "h": "f16"}
_RESULTS: dict[str, t.Type] = {
    **dict.fromkeys(("all", "any", "subgroupAll", "subgroupAny", "subgroupElect"), _BOOL),
    **dict.fromkeys(("arrayLength", "pack", "dot4U8Packed", "textureNum"), _U32),
    **dict.fromkeys(("subgroupBallot", "unpack4xU8"), t.Vector(_U32, 4)),
    "textureSampleCompare": _F32,
    "dot4I8Packed": _I32,
    "unpack4xI8": t.Vector(_I32, 4),
    "unpack4x8": t.Vector(_F32, 4),
    "unpack2x16": t.Vector(_F32, 2),
}
"""By the start of the built-in function's name."""
_TO_SCALAR = ("dot", "length", "distance", "determinant")
_PARTS = {
    "atomicCompareExchangeWeak": {"old_value": "", "exchanged": "bool"},
    "frexp": {"fract": "", "exp": "i32"},
    "modf": {"fract": "", "whole": ""},
}
"""The functions that return a struct: each member, with its scalar unless that is the operand's."""
_LIKE_FIRST = ("subgroup", "quad", "extractBits", "insertBits", "ldexp")
_INFERRED = re.compile(r"vec[234]|mat[234]x[234]")  # Constructors that leave their scalar open.
_COMPARISONS = ("<", ">", "<=", ">=", "==", "!=")


def pointee(kind: t.Type | None) -> t.Type | None:
    return kind.element if isinstance(kind, t.Pointer) else kind


def scalar_of(kind: t.Type | None) -> t.Scalar | None:
    while isinstance(kind, t.Indexable):
        kind = kind.element
    return t.Scalar(kind.name) if isinstance(kind, t.Scalar) else None


def member_type(kind: t.Type | None, name: str) -> t.Type | None:
    if isinstance(kind, t.Struct):
        field = kind.field(name)
        return field.type if field else None
    if isinstance(kind, t.Vector) and swizzle(name):
        return kind.element if len(name) == 1 else t.Vector(kind.element, len(name))
    return None


def is_constant(node: s.Expression) -> bool:
    """Whether `node` is worked out when the module is compiled."""
    return not any(
        isinstance(each, s.Name)
        and (
            isinstance(each.target, s.Function)
            or (isinstance(each.target, s.Value) and each.target.keyword != "const")
            or (each.target is None and each.name.startswith("subgroup"))
        )
        for each in s.walk(node)
    )


class Inference:
    """Ask about a function's declarations in source order, and no question recurses far."""

    def __init__(self, constants: Constants) -> None:
        self._constants = constants
        self._declared: dict[s.Value, t.Type | None] = {}
        self._found: dict[s.Expression, t.Type | None] = {}

    def _named(self, node: s.Expression) -> t.Type | None:
        try:
            return self._constants.type(node)
        except ShaderError:  # A size that is not worked out here.
            return None

    def declared(self, node: s.Value) -> t.Type | None:
        if node not in self._declared:
            if node.type:
                self._declared[node] = self._named(node.type)
            else:
                self._declared[node] = self.type(node.value) if node.value else None
        return self._declared[node]

    def type(self, node: s.Expression) -> t.Type | None:
        """None where the type is not known."""
        if node not in self._found:
            self._found[node] = self._find(node)
        return self._found[node]

    def steps(self, node: s.Chain) -> list[t.Type | None]:
        """The type of a chain's first operand, and then of its value after each operator."""
        kinds = [self.type(node.operands[0])]
        for operator, operand in zip(node.operators, node.operands[1:], strict=True):
            kinds.append(_binary(operator, kinds[-1], self.type(operand)))
        return kinds

    def _find(self, node: s.Expression) -> t.Type | None:
        match node:
            case s.Literal():
                return _literal(node.text)
            case s.Parenthesis():
                return self.type(node.inner)
            case s.Name(target=s.Value() as declared):
                return self.declared(declared)
            case s.Unary(operator="&"):
                kind = self.type(node.operand)
                return t.Pointer("", kind) if kind else None
            case s.Unary():
                return pointee(self.type(node.operand))
            case s.Index():
                base = pointee(self.type(node.base))
                return base.element if isinstance(base, t.Indexable) else None
            case s.Member():
                return member_type(pointee(self.type(node.base)), node.name)
            case s.Chain():
                return self.steps(node)[-1]
            case s.Call():
                return self._call(node)
        return None

    def _call(self, node: s.Call) -> t.Type | None:
        callee, name = node.callee, node.callee.name
        if isinstance(callee.target, s.Function):
            return self._named(callee.target.result) if callee.target.result else None
        constructed, given = self._named(callee), [pointee(self.type(a)) for a in node.arguments]
        if _INFERRED.fullmatch(name) and not (callee.template or callee.target) and given:
            return _with_scalar(constructed, _common(given))
        if not isinstance(constructed, t.Opaque):
            return constructed
        if name == "bitcast" and callee.template:
            return self._named(callee.template[0])
        for start, result in _RESULTS.items():
            if name.startswith(start):
                return result
        return _builtin(name, given) if given and given[0] else None


def _builtin(name: str, given: list[t.Type | None]) -> t.Type | None:
    """The type that a built-in function returns for arguments of the `given` types."""
    first = given[0]
    if name.startswith("texture"):
        return _texture_result(name, next((a for a in given if isinstance(a, t.Opaque)), None))
    if name in _PARTS and (plain := _with_scalar(first, scalar_of(first))):
        members = {
            n: _with_scalar(plain, t.Scalar(own)) if own else plain
            for n, own in _PARTS[name].items()
        }
        return t.Struct(
            name, tuple(t.Field(n, kind or plain, 0) for n, kind in members.items()), 1, 0
        )
    if name.startswith("atomic"):
        return scalar_of(first)
    if name == "transpose" and isinstance(first, t.Matrix):
        return t.Matrix(t.Vector(first.element.element, first.count), first.element.count)
    if name.startswith(_LIKE_FIRST) or name == "workgroupUniformLoad":
        return _with_scalar(first, scalar_of(first))
    given = given[:2] if name == "select" else given
    if name in _TO_SCALAR:
        return _common(given)
    widest = _with_scalar(
        next((a for a in given if not isinstance(a, t.Scalar)), first), _common(given)
    )
    return t.Array(widest, len(given)) if name == "array" and widest else widest


def _texture_result(name: str, texture: t.Opaque | None) -> t.Type | None:
    if texture is None or name.startswith(("textureStore", "textureAtomic")):
        return None
    if name == "textureDimensions":
        axes = 1 if "1d" in texture.name else 3 if "3d" in texture.name else 2
        return t.Vector(_U32, axes) if axes > 1 else _U32
    if "depth" in texture.name and not name.startswith("textureGather"):
        return _F32
    if isinstance(texture, t.Texture):
        return t.Vector(t.Scalar(texture.scalar), 4)
    return None if texture.name == "texture_multisampled_2d" else t.Vector(_F32, 4)


def _common(kinds: Iterable[t.Type | None]) -> t.Scalar | None:
    """The scalar of operands that must agree. `i32`, then `f32`, may be literals, which yield."""
    scalars = [scalar_of(each) for each in kinds]
    return max(scalars, key=lambda each: (each is None, each != _I32, each != _F32))


def _with_scalar(kind: t.Type | None, scalar: t.Scalar | None) -> t.Type | None:
    """The type of the same shape as `kind`, made of `scalar`. A struct stays as it is."""
    if scalar and isinstance(kind, t.Indexable):
        return replace(kind, element=_with_scalar(kind.element, scalar))  # type: ignore[arg-type]
    return scalar if isinstance(kind, t.Scalar) else kind


def _literal(text: str) -> t.Scalar:
    value = number(text)
    if isinstance(value, bool):
        return _BOOL
    for suffix, name in _SUFFIXES.items():
        if text.endswith(suffix) and (name[0] == "f") == isinstance(value, float):
            return t.Scalar(name)
    return _F32 if isinstance(value, float) else _I32


def _binary(operator: str, left: t.Type | None, right: t.Type | None) -> t.Type | None:
    if left is None or right is None:
        return None
    if operator in _COMPARISONS:
        return t.Vector(_BOOL, left.count) if isinstance(left, t.Vector) else _BOOL
    if operator in ("<<", ">>"):
        return left
    shape: t.Type = right if isinstance(left, t.Scalar) else left
    if operator == "*" and isinstance(right, t.Matrix) and isinstance(left, t.Matrix | t.Vector):
        shape = type(left)(left.element, right.count)  # type: ignore[arg-type]
    elif isinstance(left, t.Matrix) and isinstance(right, t.Vector):
        shape = left.element
    return _with_scalar(shape, _common((left, right)))
