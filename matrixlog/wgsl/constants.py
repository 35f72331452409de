"""Works out types and the constant expressions that size arrays and workgroups."""

import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from matrixlog.model.gpu_errors import ShaderError
from matrixlog.wgsl import syntax as s
from matrixlog.wgsl import types as t
from matrixlog.wgsl.lexer import Text

Constant = Any
"""A bool, int or float; a list for a vector, matrix or array; a dict for a struct."""

_SHAPED = re.compile(r"(?:vec([234])|mat([234])x([234]))([fhiu]?)")
_TEXTURE = re.compile(
    r"texture_(?:external|(storage_|depth_)?(?:multisampled_)?([123]d|2d_array|cube|cube_array))"
)
_SUFFIXES = {"f": "f32", "h": "f16", "i": "i32", "u": "u32", "": "f32"}
_WORD = 0xFFFFFFFF
_CANNOT_EVALUATE = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)


class _Unsigned(int):
    """A `u32`. Its arithmetic wraps, which shows in `~0u >> 1u`."""


def _divide(a: Constant, b: Constant) -> Constant:
    if isinstance(a, float) or isinstance(b, float):
        return a / b
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_UNARY: dict[str, Callable[..., Constant]] = {
    "-": operator.neg,
    "!": operator.not_,
    "~": operator.invert,
}
_BINARY: dict[str, Callable[..., Constant]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
    "%": lambda a, b: a - b * math.trunc(_divide(a, b)),
    "<<": lambda a, b: a << min(b, 64),
    ">>": operator.rshift,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "&&": operator.and_,
    "||": operator.or_,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_EACH_COMPONENT: dict[str, Callable[..., Constant]] = {
    "abs": abs,
    "min": min,
    "max": max,
    "clamp": lambda x, low, high: min(max(x, low), high),
    "select": lambda no, yes, condition: yes if condition else no,
    "sign": lambda x: type(x)((x > 0) - (x < 0)),
    "ceil": lambda x: float(math.ceil(x)),
    "floor": lambda x: float(math.floor(x)),
    "trunc": lambda x: float(math.trunc(x)),
    "round": lambda x: float(round(x)),
    "fract": lambda x: x - math.floor(x),
    "exp2": lambda x: 2.0**x,
    "countOneBits": lambda x: (x & _WORD).bit_count(),
    "countLeadingZeros": lambda x: 32 - (x & _WORD).bit_length(),
    "countTrailingZeros": lambda x: (x & -x).bit_length() - 1 if x else 32,
    "reverseBits": lambda x: int(f"{x & _WORD:032b}"[::-1], 2),
    "extractBits": lambda x, offset, count: x >> offset & (1 << min(count, 32)) - 1,
    "fma": lambda a, b, c: a * b + c,
    "firstLeadingBit": lambda x: x.bit_length() - 1,
    "firstTrailingBit": lambda x: (x & -x).bit_length() - 1,
    **{name: getattr(math, name) for name in ("sqrt", "pow", "log2", "log", "exp", "sin", "cos")},
}
_WHOLE: dict[str, Callable[..., Constant]] = {
    "all": lambda x: all(_flat(x)),
    "any": lambda x: any(_flat(x)),
    "dot": lambda a, b: sum(map(operator.mul, a, b)),
}


def swizzle(name: str) -> list[int] | None:
    """The components that `name` picks from a vector."""
    for letters in ("xyzw", "rgba"):
        if set(name) <= set(letters):
            return [letters.index(letter) for letter in name]
    return None


def number(text: str) -> Constant:
    """The value of a literal."""
    if text in ("true", "false"):
        return text == "true"
    if text[:2].lower() != "0x":
        digits = text.rstrip("liufh")
        return int(digits) if digits.isdigit() and text[-1] not in "fh" else float(digits)
    if "p" in text.lower():
        return float.fromhex(text.rstrip("lfh"))
    return float.fromhex(text) if "." in text else int(text.rstrip("liu"), 16)


class Constants:
    """The types and constants of one module, under one set of overrides."""

    def __init__(self, source: Text, overrides: Mapping[str, Constant]) -> None:
        self._source = source
        self._overrides = overrides
        self._values: dict[s.Value, Constant] = {}
        self._structs: dict[s.Struct, t.Struct] = {}

    def type(self, node: s.Expression) -> t.Type:
        """The type that `node` names. Element types left to inference come out as `f32`."""
        if not isinstance(node, s.Name):
            raise self._source.error(node.start, "expected a type")
        name, template = node.name, node.template
        if isinstance(node.target, s.Alias):
            return self.type(node.target.type)
        if isinstance(node.target, s.Struct):
            return self._struct(node.target)
        if name in t.DTYPES:
            return t.Scalar(name)
        if shaped := _SHAPED.fullmatch(name):
            scalar = t.Scalar(str(self.type(template[0])) if template else _SUFFIXES[shaped[4]])
            if shaped[1]:
                return t.Vector(scalar, int(shaped[1]))
            return t.Matrix(t.Vector(scalar, int(shaped[3])), int(shaped[2]))
        if name == "atomic" and template:
            return t.Scalar(str(self.type(template[0])), atomic=True)
        if name == "array" and template:
            count = self.integer(template[1]) if len(template) > 1 else None
            return t.Array(self.type(template[0]), count)
        if name == "ptr" and len(template) > 1 and isinstance(template[0], s.Name):
            return t.Pointer(template[0].name, self.type(template[1]))
        if texture := _TEXTURE.fullmatch(name):
            dimension = (texture[2] or "2d").replace("_", "-")
            if not (texture[1] == "storage_" and template):
                return t.Texture(
                    name, dimension, str(self.type(template[0])) if template else "f32"
                )
            texel, access = (getattr(each, "name", "") for each in (template[0], template[-1]))
            scalar_name = {"uint": "u32", "sint": "i32"}.get(texel[-4:], "f32")
            return t.Texture(name, dimension, scalar_name, texel, access)
        return t.Sampler(name) if name in ("sampler", "sampler_comparison") else t.Opaque(name)

    def _struct(self, node: s.Struct) -> t.Struct:
        if node not in self._structs:
            fields, end, widest = [], 0, 1
            for member in node.members:
                assert member.type is not None
                kind = self.type(member.type)
                align = self.attribute(member, "align") or kind.align
                fields.append(t.Field(member.name, kind, t.round_up(end, align)))
                end = fields[-1].offset + (self.attribute(member, "size") or kind.size)
                widest = max(widest, align)
            # The specification aligns a struct to `widest` too. wgpu does not: to it, `@align` on a
            # member pads the struct's end, but never moves the struct within another.
            natural = max((field.type.align for field in fields), default=1)
            size = t.round_up(end, widest)
            self._structs[node] = t.Struct(node.name, tuple(fields), natural, size)
        return self._structs[node]

    def attribute(self, node: s.Declaration, name: str) -> int | None:
        found = node.attribute(name)
        return self.integer(found.arguments[0]) if found and found.arguments else None

    def integer(self, node: s.Expression) -> int:
        try:
            return int(operator.index(self._value(node)))
        except ShaderError:
            raise
        except _CANNOT_EVALUATE as error:
            raise self._source.error(node.start, f"cannot work out this size: {error}") from None

    def _value(self, node: s.Expression) -> Constant:
        match node:
            case s.Literal():
                value = number(node.text)
                return _Unsigned(value) if node.text.endswith("u") else value
            case s.Parenthesis():
                return self._value(node.inner)
            case s.Name(target=s.Value(keyword="const" | "override") as declared):
                return self._declared(declared)
            case s.Unary():
                return _each(_UNARY[node.operator], self._value(node.operand))
            case s.Chain():
                value = self._value(node.operands[0])
                for symbol, operand in zip(node.operators, node.operands[1:], strict=True):
                    value = _each(_BINARY[symbol], value, self._value(operand))
                return value
            case s.Index():
                return self._value(node.base)[self._value(node.index)]
            case s.Member():
                base = self._value(node.base)
                if isinstance(base, dict):
                    return base[node.name]
                picked = [base[index] for index in swizzle(node.name) or ()]
                return picked if len(picked) > 1 else picked[0]
            case s.Call():
                return self._call(node.callee, [self._value(each) for each in node.arguments])
        raise self._source.error(node.start, "this is not a constant")

    def _declared(self, node: s.Value) -> Constant:
        if node not in self._values:
            if node.keyword == "override" and node.name in self._overrides:
                value = self._overrides[node.name]
            elif node.value is None:
                raise self._source.error(node.name_start, f"override `{node.name}` needs a value")
            else:
                value = self._value(node.value)
            self._values[node] = _convert(self.type(node.type), value) if node.type else value
        return self._values[node]

    def _call(self, callee: s.Name, arguments: list[Constant]) -> Constant:
        if callee.target is None:
            if callee.name in _EACH_COMPONENT:
                return _each(_EACH_COMPONENT[callee.name], *arguments)
            if callee.name in _WHOLE:
                return _WHOLE[callee.name](*arguments)
            if callee.name == "array" and arguments:
                return arguments
        kind = self.type(callee)
        if isinstance(kind, t.Struct) and arguments:
            pairs = zip(kind.fields, arguments, strict=False)
            return {field.name: _convert(field.type, value) for field, value in pairs}
        if isinstance(kind, t.Array) and arguments:
            return _convert(kind, arguments)
        if isinstance(kind, t.Vector):
            parts = _flat(arguments or [0])
            parts *= kind.count // len(parts)
            inferred = callee.target is None and not callee.template and callee.name[-1].isdigit()
            return parts if inferred else _convert(kind, parts)
        if isinstance(kind, t.Scalar) or (callee.name == "bitcast" and callee.template):
            kind = kind if isinstance(kind, t.Scalar) else self.type(callee.template[0])
            return _convert(kind, arguments[0] if arguments else 0)
        raise LookupError(f"`{callee.name}` is not evaluated here; write the number out")


def _flat(value: Constant) -> list[Constant]:
    return [part for item in value for part in _flat(item)] if isinstance(value, list) else [value]


def _each(function: Callable[..., Constant], *values: Constant) -> Constant:
    count = max((len(value) for value in values if isinstance(value, list)), default=0)
    if not count:
        result = function(*values)
        wraps = type(result) is int and isinstance(values[0], _Unsigned)
        return _Unsigned(result & _WORD) if wraps else result
    rows = zip(*(v if isinstance(v, list) else [v] * count for v in values), strict=False)
    return [_each(function, *row) for row in rows]


def _convert(kind: t.Type, value: Constant) -> Constant:
    if isinstance(kind, t.Indexable):
        return [_convert(kind.element, item) for item in value]
    if not isinstance(kind, t.Scalar):
        return value
    if kind.name == "bool":
        return bool(value)
    if kind.name[0] == "f":
        return float(value)
    return _Unsigned(int(value) & _WORD) if kind.name == "u32" else int(value)
