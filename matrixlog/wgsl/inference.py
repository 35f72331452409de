"""The type of an expression, as far as indexing needs it.

Shapes are exact. The scalar type of a literal without a suffix is taken to be `i32` or `f32`,
whatever it is converted to later.
"""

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
    **dict.fromkeys(("textureLoad", "textureSample", "textureGather"), t.Vector(_F32, 4)),
    "dot4I8Packed": _I32,
    "unpack4xI8": t.Vector(_I32, 4),
    "unpack4x8": t.Vector(_F32, 4),
    "unpack2x16": t.Vector(_F32, 2),
}
"""By the start of the built-in function's name."""
_TO_SCALAR = ("dot", "length", "distance", "determinant")
_UNKNOWN = ("atomicCompareExchangeWeak", "frexp", "modf", "textureDimensions")
_LIKE_FIRST = ("subgroup", "quad", "extractBits", "insertBits")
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
                kind = self.type(node.operands[0])
                for operator, operand in zip(node.operators, node.operands[1:], strict=True):
                    kind = _binary(operator, kind, self.type(operand))
                return kind
            case s.Call():
                return self._call(node)
        return None

    def _call(self, node: s.Call) -> t.Type | None:
        callee, name = node.callee, node.callee.name
        if isinstance(callee.target, s.Function):
            return self._named(callee.target.result) if callee.target.result else None
        constructed = self._named(callee)
        if not isinstance(constructed, t.Opaque):
            return constructed
        if name == "bitcast" and callee.template:
            return self._named(callee.template[0])
        for start, result in _RESULTS.items():
            if name.startswith(start):
                return result
        if name in _UNKNOWN or not node.arguments:
            return None
        first = pointee(self.type(node.arguments[0]))
        if name == "array":
            return t.Array(first, len(node.arguments)) if first else None
        if name in _TO_SCALAR or name.startswith("atomic"):
            return scalar_of(first)
        if name == "transpose" and isinstance(first, t.Matrix):
            return t.Matrix(t.Vector(first.element.element, first.count), first.element.count)
        if name.startswith(_LIKE_FIRST) or not isinstance(first, t.Scalar):
            return first
        for argument in node.arguments[1:2]:
            first = _binary("+", first, self.type(argument))
        return first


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
    if operator == "*" and isinstance(right, t.Matrix) and isinstance(left, t.Matrix | t.Vector):
        return type(left)(left.element, right.count)  # type: ignore[arg-type]
    if isinstance(left, t.Matrix) and isinstance(right, t.Vector):
        return left.element
    if isinstance(left, t.Scalar) and (left == _I32 or not isinstance(right, t.Scalar)):
        return right
    return left
