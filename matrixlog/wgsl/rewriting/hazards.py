"""Rewrites operations on which GPUs are known to differ, so that a run logs when it meets one.

The operands pass through a probe without a branch. An invocation keeps the first case of each kind
of hazard in a private variable, and logs it when it ends:

    tanh        the argument is so large that a driver's formula overflows
    pow         the base is negative, or base and exponent are 0
    angle       `sin`, `cos` or `tan` of an angle so large that drivers reduce it differently
    atan2       both arguments are 0
    remainder   `%` has a negative integer operand
    overflow    a float becomes infinite, in an invocation that had seen only finite ones
    lane        a shuffle names a lane that a small subgroup lacks
"""

from collections.abc import Collection, Iterator

from matrixlog.model.accesses import Act
from matrixlog.wgsl import syntax as s
from matrixlog.wgsl import types as t
from matrixlog.wgsl.facts.subgroup_width import SMALLEST
from matrixlog.wgsl.inference import is_constant, pointee
from matrixlog.wgsl.references import builtin_name
from matrixlog.wgsl.rewriting.log_code import LogRewriter

TANH_LIMITS = {"f32": 43, "f16": 11}
"""WGSL promises nothing once exp(x) overflows, at 88.7 or 11.09. Metal takes exp(2x) in f32."""
LARGEST_ANGLE = 100_000
"""WGSL's promise ends at pi, but drivers agree well beyond. Here an f32 has steps of 0.008."""
_INFINITY = "0x7f800000u"  # The bits of an f32. Those of a NaN, without the sign, are greater.
_MOST_PARTS = 16  # The vectors of one loaded struct or matrix that are tested for infinities.
_LETS_FOLLOWED = 3  # From a `select` to its input. Without a bound, unrolled code takes long.
_GROWING = frozenset(
    ("exp", "exp2", "sinh", "cosh", "pow", "ldexp", "fma", "dot", "length", "distance", "f16")
)
_INFINITE_BY_RIGHT = (
    "bitcast",
    "log",
    "inverseSqrt",
    "atanh",
    "unpack2x16float",
    "texture",
    "subgroup",
)
"""By the start of their names, functions that can give an infinity without an overflow."""


def _scalar(kind: t.Type | None) -> str:
    """The name of a scalar's type, or of a vector's components; else ""."""
    kind = kind.element if isinstance(kind, t.Vector) else kind
    return kind.name if isinstance(kind, t.Scalar) else ""


def _components(kind: t.Type, value: str) -> list[str]:
    return [f"{value}.{c}" for c in "xyzw"[: kind.count]] if isinstance(kind, t.Vector) else [value]


def _float_parts(kind: t.Type, value: str) -> Iterator[tuple[t.Type, str]]:
    """Each scalar or vector of floats inside `value`, with its type."""
    if _scalar(kind) in TANH_LIMITS:
        yield kind, value
    elif isinstance(kind, t.Struct):
        for field in kind.fields:
            yield from _float_parts(field.type, f"{value}.{field.name}")
    elif isinstance(kind, t.Matrix | t.Array):
        for index in range(min(kind.count or 0, _MOST_PARTS)):
            yield from _float_parts(kind.element, f"{value}[{index}]")


class Hazards:
    """`shuffles` are the subgroup calls to probe. Without `enabled`, nothing is probed."""

    def __init__(self, rewriter: LogRewriter, shuffles: Collection[s.Node], enabled: bool) -> None:
        self._out, self._inference = rewriter, rewriter.entry.inference
        self._shuffles, self._enabled = shuffles, enabled
        self._kinds: set[str] = set()
        self._constant: set[s.Node] = set()  # What must stay a constant expression.
        self._inner: set[s.Node] = set()  # Sums and products whose infinity reaches an outer one.
        self._tested: set[s.Node] = set()  # Values that a `select` drops after testing their input.
        for declaration in rewriter.entry.reachable if enabled else ():
            self._survey(declaration)

    def _survey(self, declaration: s.Declaration) -> None:
        for node in s.walk(declaration):
            if isinstance(node, s.Value) and node.keyword == "const":
                self._constant.update(s.walk(node))
            elif isinstance(node, s.Chain) and set(node.operators) <= set("+-*"):
                self._inner.update(map(s.bare, node.operands))
            elif isinstance(node, s.Call) and builtin_name(node) == "select":
                tested = {getattr(each, "target", None) for each in _spelled_out(node.arguments[2])}
                for value in node.arguments[:2]:
                    parts = _spelled_out(value)
                    names = (each.target for each in parts if isinstance(each, s.Name))
                    if any(isinstance(each, s.Value) and each in tested for each in names):
                        self._tested |= parts - _spelled_out(node.arguments[2])

    def _noting(self, hazard: str, condition: str, value: str) -> str:
        """A statement that keeps `site` and the bits of `value`, if this is the first such case."""
        self._kinds.add(hazard)
        kept = f"{self._out.prefix}hazard_{hazard}"
        case = f"vec2u(site + 1u, bitcast<u32>({value}))"
        return f"{kept} = select({kept}, {case}, ({condition}) & ({kept}.x == 0u));"

    def _site(self, node: s.Node, hazard: str, number: str = "<f4") -> int:
        return self._out.site(Act.HAZARD, node, operation=hazard, number=number)

    def _probe(
        self, node: s.Node, hazard: str, kind: t.Type, test: str, does: str, *texts: str
    ) -> str:
        """A call that notes if `test` holds for components of `a` and `b`, and gives `does`."""
        whole = _scalar(kind)[0] != "f"
        body = "".join(
            self._noting(hazard, test.format(a=a, b=b), f"{'i32' if whole else 'f32'}({a})")
            for a, b in zip(_components(kind, "a"), _components(kind, "b"), strict=True)
        )
        parameters = ", ".join(f"{name}: {kind}" for name in "ab"[: len(texts)])
        signature = f"({parameters}, site: u32) -> {kind}"
        key = f"{hazard}_{kind}_{does.partition('(')[0]}"
        function = self._out.function(key, signature, f"{body} return {does};")
        site = self._site(node, hazard, "<i4" if whole else "<f4")
        return f"{function}({', '.join(f'{kind}({each})' for each in texts)}, {site}u)"

    def seen(self, kind: t.Type, value: str) -> str:
        """Statements that note the floats in `value`, so that their infinity is no overflow."""
        widest = f"{self._out.prefix}widest"
        parts = list(_float_parts(kind, value))[: _MOST_PARTS * self._enabled]
        return "".join(
            f"{widest} = max({widest}, bitcast<u32>(f32({each})) & 0x7fffffffu);"
            for part, text in parts
            for each in _components(part, text)
        )

    def _result(self, node: s.Node, kind: t.Type | None, text: str, overflows: bool) -> str:
        """`text`, watched for an infinity. That is a hazard if it `overflows`, else just noted."""
        out = self._out
        if kind is None or _scalar(kind) not in TANH_LIMITS:
            return text
        if not overflows or node in self._tested:
            return out.through(f"seen_{kind}", kind, self.seen(kind, f"{out.prefix}value"), text)
        test = (
            f"((bitcast<u32>(f32({{a}})) & 0x7fffffffu) == {_INFINITY}) "
            f"& ({out.prefix}widest < {_INFINITY})"
        )
        return self._probe(node, "overflow", kind, test, "a", text)

    def binary(
        self, node: s.Node, kind: t.Type | None, left: str, operator: str, right: str
    ) -> str:
        """The text of the value that `left operator= right` assigns, which is of type `kind`."""
        if self._enabled and kind and operator == "%" and _scalar(kind) == "i32":
            return self._probe(
                node, "remainder", kind, "({a} < 0) | ({b} < 0)", "(a % b)", left, right
            )
        text = f"{left} {operator} ({right})"
        if self._enabled and operator in ("+", "-", "*", "/"):
            return self._result(node, kind, text, overflows=operator != "/")
        return text

    def watches(self, node: s.Assign) -> bool:
        """Whether a compound assignment to a local variable should go through `binary`."""
        if not (
            self._enabled and node.target and node.value and node.operator[:-1] in set("+-*/%")
        ):
            return False
        # The target is written out twice, so it must have no effects.
        fixed = all(
            not isinstance(each, s.Call)
            and (not isinstance(each, s.Index) or is_constant(each.index))
            for each in s.walk(node.target)
        )
        # A function of the module could change the target between its read and its write.
        calls = (each for each in s.walk(node.value) if isinstance(each, s.Call))
        fixed &= not any(isinstance(each.callee.target, s.Function) for each in calls)
        scalar = _scalar(pointee(self._inference.type(node.target)))
        return fixed and (scalar == "i32" if node.operator == "%=" else scalar in TANH_LIMITS)

    def chain(self, node: s.Chain) -> str:
        """The text of a chain of operators."""
        out, operators = self._out, set(node.operators)
        if not self._enabled or not operators <= set("+-*/%"):
            return out.spliced(node, {})
        kinds = self._inference.steps(node)
        if "%" in operators and _scalar(kinds[-1]) == "i32" and not is_constant(node):
            text, constant = out.text(node.operands[0]), is_constant(node.operands[0])
            for operator, operand, kind in zip(
                node.operators, node.operands[1:], kinds[1:], strict=True
            ):
                constant = constant and is_constant(operand)
                text = self.binary(
                    node, None if constant else kind, text, operator, out.text(operand)
                )
            return text
        text = out.spliced(node, {})
        if _scalar(kinds[-1]) not in TANH_LIMITS or is_constant(node):
            return text
        if "/" in operators:
            return self._result(node, kinds[-1], text, overflows=False)
        return text if node in self._inner else self._result(node, kinds[-1], text, overflows=True)

    def call(self, node: s.Call, name: str, text: str | None = None) -> str:
        """The text of a call of a built-in function. `text` is that call if it is rewritten too."""
        out = self._out
        if self._enabled and node in self._shuffles:
            lane = node.arguments[-1]
            probe = self._probe(
                node, "lane", t.Scalar("u32"), f"{{a}} >= {SMALLEST}u", "a", out.text(lane)
            )
            if name == "subgroupBroadcast":  # Its lane must stay a constant.
                return f"array({out.spliced(node, {})})[0u * {probe}]"
            text = out.spliced(node, {lane: probe})
        watched = name in _GROWING or name in _TESTS or name.startswith(_INFINITE_BY_RIGHT)
        kind = self._inference.type(node) if self._enabled and watched else None
        if (
            not kind
            or _scalar(kind) not in TANH_LIMITS
            or (node in self._constant if name == "bitcast" else is_constant(node))
        ):
            return text or out.spliced(node, {})
        if name in _TESTS and node not in self._tested:
            hazard, test = _TESTS[name]
            test = test.replace("LIMIT", f"{TANH_LIMITS[_scalar(kind)]}.0")
            does = f"{name}({', '.join('ab'[: len(node.arguments)])})"
            text = self._probe(node, hazard, kind, test, does, *map(out.text, node.arguments))
        text = text or out.spliced(node, {})
        if name in _TESTS and name not in _GROWING:
            return text
        return self._result(node, kind, text, overflows=name in _GROWING)

    def finish(self) -> str:
        """Declare what the probes use, and return the statements that log what they kept."""
        p = self._out.prefix
        self._out.added.append(f"var<private> {p}widest: u32;")
        names = [f"{p}hazard_{hazard}" for hazard in sorted(self._kinds)]
        self._out.added += (f"var<private> {name}: vec2u;" for name in names)
        return "".join(f"if {n}.x > 0u {{ {p}log(vec3u({n}.x - 1u, 0u, {n}.y)); }} " for n in names)


_TESTS = {
    "tanh": ("tanh", "abs({a}) > LIMIT"),
    "pow": ("pow", "({a} < 0.0) | (({a} == 0.0) & ({b} == 0.0))"),
    "atan2": ("atan2", "({a} == 0.0) & ({b} == 0.0)"),
    **dict.fromkeys(("sin", "cos", "tan"), ("angle", f"abs(f32({{a}})) > {LARGEST_ANGLE}.0")),
}
"""For a function, its hazard and the test on its arguments."""


def _spelled_out(node: s.Node, depth: int = _LETS_FOLLOWED) -> set[s.Node]:
    """The nodes of an expression, and of the `let`s that it uses."""
    found = set(s.walk(node))
    for target in {each.target for each in found if isinstance(each, s.Name)} if depth else ():
        if isinstance(target, s.Value) and target.keyword == "let" and target.value:
            found |= _spelled_out(target.value, depth - 1)
    return found
