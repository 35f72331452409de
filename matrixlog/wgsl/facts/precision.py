"""Which values of an entry point pass through a narrow format, such as f16, and where.

The parsed code is run on `Route`s in place of numbers. Both arms of a branch count, unless its
condition is a constant or an override. Comments, unused helpers and other entry points do not.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from matrixlog.model.gpu_errors import ShaderError
from matrixlog.wgsl import syntax as s
from matrixlog.wgsl import types as t
from matrixlog.wgsl.constants import number
from matrixlog.wgsl.entry import EntryPoint
from matrixlog.wgsl.facts.routes import Route, Routes, joined
from matrixlog.wgsl.inference import pointee, scalar_of

HALF = "float16"
SAMPLED = "sampled"
"""Stands for the digits that a sampler's filtering may cost, as if it were a format."""
CONSTANT = ""
"""Stands for the literals and constants, among the names of bindings."""
STEPS = {"8unorm": 1 / 255, "8snorm": 1 / 127, "16unorm": 1 / 65535, "16snorm": 1 / 32767}
"""The normalized formats, each with the distance between two of its values."""

_SAMPLES = ("textureSampleLevel", "textureSampleGrad", "textureSampleBaseClampToEdge")
_CONVERSIONS = {
    **dict.fromkeys(("quantizeToF16", "pack2x16float", "unpack2x16float"), HALF),
    **{f"pack{32 // int(name[:-5])}x{name}": name for name in STEPS},
    **dict.fromkeys(_SAMPLES, SAMPLED),
}
_MOVES = (
    *("abs", "min", "max", "clamp", "saturate", "select", "transpose", "bitcast", "array", "pack"),
    *("unpack", "quantize", "texture", "atomic", "workgroupUniformLoad", "quad", "extractBits"),
    *("insertBits", "subgroupBroadcast", "subgroupShuffle", "subgroupMin", "subgroupMax"),
)
"""The starts of the names of built-in functions that do no float arithmetic."""
_DECISIONS = ("floor", "ceil", "round", "trunc", "fract", "sign", "step")
_ROUNDINGS = {
    **dict.fromkeys(("+", "-", "*", *_DECISIONS), 1),
    **dict.fromkeys(("fma", "cross", "inverseSqrt"), 2),
    **dict.fromkeys(("/", "mix"), 3),
    "dot": 4,
    "sqrt": 5,
}
"""What an operation in f16 is worth in roundings. WGSL gives the others no such fixed bound."""
_COMPARISONS = ("<", ">", "<=", ">=", "==", "!=", "&&", "||")
_SHORT = 2.0**-4  # Literals such as 0, 2 and 0.25 are multiples of this, and lose nothing in f16.
_SETTLED = 3  # Passes over a loop, after which a count that still grows is taken to be endless.


def narrow_routes(entry: EntryPoint) -> dict[str, Routes]:
    """By format (`HALF`, `SAMPLED` or a key of `STEPS`), the routes of the values through it."""
    formats = {_CONVERSIONS.get(name) for name in builtins_called(entry)}
    formats |= {texel_format(each.type) for each in entry.bindings}
    for directive in entry.shader.module.directives:
        formats |= {HALF for each in directive.names if each.name == "f16"}
    found = {name: _Run(entry, name).routes() for name in sorted(filter(None, formats))}
    return {name: x for name, x in found.items() if x.decisions or any(x.stores.values())}


def builtin_calls(entry: EntryPoint) -> Iterator[s.Call]:
    """The calls of WGSL's own functions and types, in all that the entry point uses."""
    for declaration in entry.reachable:
        for node in s.walk(declaration):
            if isinstance(node, s.Call) and node.callee.target is None:
                yield node


def builtins_called(entry: EntryPoint) -> set[str]:
    return {call.callee.name for call in builtin_calls(entry)}


def texel_format(kind: t.Type | None) -> str | None:
    """The narrow format of a storage texture's channels, if it has one."""
    name = kind.format.lstrip("rgba") if isinstance(kind, t.Texture) else ""
    return HALF if name == "16float" else name if name in STEPS else None


class _Run:
    """One pass over an entry point, for one format. A variable keeps all that it was ever given."""

    def __init__(self, entry: EntryPoint, format_name: str) -> None:
        self._entry, self._format, self._types = entry, format_name, entry.inference
        self._held: dict[s.Declaration, Route] = {}
        self._pointers: dict[s.Declaration, s.Value] = {}
        self._stores: dict[int, Route] = {}
        self._decisions, self._computes = Route(), False

    def routes(self) -> Routes:
        self._run(self._entry.function.body, self._entry.function)
        return Routes(self._stores, self._decisions, self._computes)

    def _run(self, node: s.Node | None, function: s.Function) -> None:
        match node:
            case s.Value():
                self._bind(node, node.value)
            case s.Assign(target=None):
                pass
            case s.Assign(target=target, value=value) if target and value:
                route = self._value(value)
                if node.operator != "=":
                    route = self._operate(node.operator[:-1], target, [self._value(target), route])
                self._store(target, self._typed(target, route))
            case s.If():
                self._branch(node, function)
            case s.Loop():
                self._loop(node, function)
            case s.Jump(value=value) if value:
                self._keep(function, self._value(value) if node.keyword == "return" else Route())
            case s.Block() | s.Switch():
                for child in s.children(node):
                    self._run(child, function)
            case s.Call() | s.Chain() | s.Parenthesis() | s.Unary():
                self._value(node)

    def _branch(self, node: s.If, function: s.Function) -> None:
        for condition, block in zip([*node.conditions, None], node.blocks, strict=False):
            known = None
            if condition:
                self._value(condition)
                with suppress(ShaderError):  # It is only known as the kernel runs.
                    known = self._entry.constants.integer(condition)
            if known != 0:
                self._run(block, function)
            if known:
                return

    def _loop(self, node: s.Loop, function: s.Function) -> None:
        self._run(node.first, function)
        passes, before = 0, None
        while before != self._held:
            before, passes = dict(self._held), passes + 1
            for part in (node.condition, node.body, node.update):
                self._run(part, function)
            for variable, route in self._held.items() if passes >= _SETTLED else ():
                if route.between > before.get(variable, route).between:
                    self._held[variable] = replace(route, between=math.inf)

    def _bind(self, variable: s.Value, value: s.Expression | None) -> None:
        """Give a new local variable or a parameter its first value."""
        route = self._value(value) if value else Route()
        kind = self._types.declared(variable)
        if value and isinstance(kind, t.Pointer | t.Texture) and (root := self._root(value)):
            self._pointers[variable] = root
        self._held[variable] = route

    def _root(self, node: s.Expression) -> s.Value | None:
        """The variable that a reference or a pointer is part of."""
        while not isinstance(node, s.Name):
            if not isinstance(node, s.Index | s.Member | s.Unary | s.Parenthesis):
                return None
            node = next(s.children(node))  # type: ignore[assignment]
        return (
            self._pointers.get(node.target, node.target)
            if isinstance(node.target, s.Value)
            else None
        )

    def _keep(self, holder: s.Declaration, route: Route) -> None:
        self._held[holder] = joined([self._held.get(holder, Route()), route])

    def _store(self, target: s.Expression, route: Route, at: s.Node | None = None) -> None:
        if (root := self._root(target)) is None:
            return
        if not root.attribute("binding"):
            self._keep(root, route)
            return
        # Whether a binding's cell is read again is left to the access log, which knows the cells.
        line = self._entry.shader.source.line((at or target).start)
        self._stores[line] = joined([self._stores.get(line, Route()), route])

    def _scalar(self, node: s.Expression) -> str:
        scalar = scalar_of(pointee(self._types.type(node)))
        return scalar.name if scalar else ""

    def _is_half(self, node: s.Expression) -> bool:
        return self._format == HALF and self._scalar(node) == "f16"

    def _typed(self, node: s.Expression, route: Route) -> Route:
        return route.narrowed() if self._is_half(node) else route

    def _value(self, node: s.Expression) -> Route:
        match node:
            case s.Name() if root := self._root(node):
                route = self._variable(root)
            case s.Literal() if not number(node.text) % _SHORT:
                route = Route()
            case s.Index():
                self._value(node.index)
                route = self._value(node.base)
            case s.Member() | s.Unary() | s.Parenthesis():
                route = self._value(next(s.children(node)))  # type: ignore[arg-type]
            case s.Chain():
                route = self._value(node.operands[0])
                for operator, operand in zip(node.operators, node.operands[1:], strict=True):
                    route = self._operate(operator, node, [route, self._value(operand)])
            case s.Call():
                route = self._call(node)
            case _:
                route = Route(frozenset([CONSTANT]))
        return self._typed(node, route)

    def _variable(self, variable: s.Value) -> Route:
        if variable.attribute("binding"):
            return Route(frozenset([variable.name]))
        if variable.keyword == "override":
            return Route(frozenset([CONSTANT]))
        if variable not in self._held:  # It is declared at module scope.
            self._bind(variable, variable.value)
        return self._held[variable]

    def _operate(self, name: str, node: s.Expression, operands: list[Route]) -> Route:
        """The route of the result of an operator or a built-in function, of the type of `node`."""
        route = joined(operands)
        if name in _COMPARISONS or name in _DECISIONS:
            self._decide(route)
        if name in _COMPARISONS:
            return Route()
        if self._is_half(node):
            self._computes, roundings = True, _ROUNDINGS.get(name, math.inf) - 1
            return route.narrowed().after_arithmetic(roundings).narrowed()
        # Shifts and masks of packed words only move the narrow numbers in them.
        is_bits = name in ("<<", ">>", "&", "|", "^")
        return route if is_bits else route.after_arithmetic()

    def _decide(self, route: Route) -> None:
        self._decisions = joined([self._decisions, route.after_arithmetic()])

    def _call(self, node: s.Call) -> Route:
        name, function = node.callee.name, node.callee.target
        if isinstance(function, s.Function):
            for parameter, argument in zip(function.parameters, node.arguments, strict=False):
                self._bind(parameter, argument)
            self._held.pop(function, None)
            self._run(function.body, function)
            return self._held.get(function, Route())
        arguments = [self._value(each) for each in node.arguments]
        if function:  # A struct or an alias.
            return joined(arguments)
        if name.startswith("texture"):
            route = self._texture_call(node, arguments)
        else:
            route = joined(arguments[:2] if name == "select" else arguments)
        if name.startswith("atomic") and len(arguments) > 1:
            self._store(node.arguments[0], arguments[-1], node)
        if _CONVERSIONS.get(name) == self._format:
            return route.narrowed()
        if not name.startswith((*_MOVES, "vec", "mat", *t.DTYPES)):
            return self._operate(name, node, arguments)
        takes_float = any(self._scalar(each).startswith("f") for each in node.arguments)
        if name.startswith(("vec", *t.DTYPES)) and takes_float > self._scalar(node).startswith("f"):
            self._decide(route)
        return route

    def _texture_call(self, node: s.Call, arguments: list[Route]) -> Route:
        """The route of the texels that a built-in function reads, after storing any it writes."""
        kinds = map(self._types.type, node.arguments)
        at = next((at for at, kind in enumerate(kinds) if isinstance(kind, t.Texture)), None)
        if at is None or node.callee.name.startswith(("textureNum", "textureDimensions")):
            return Route()
        is_narrow = texel_format(self._types.type(node.arguments[at])) == self._format
        is_store = node.callee.name == "textureStore"
        route = arguments[-1 if is_store else at]
        route = route.narrowed() if is_narrow else route
        if is_store:
            self._store(node.arguments[at], route, node)
        return route
