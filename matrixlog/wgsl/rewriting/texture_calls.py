"""Rewrites the calls of texture functions so that they log their arguments.

Each call stays where it is, since some of its arguments must be constants. The others pass through
functions that keep them, and the last of those writes the records:

    textureLoad(image, at, n)        textureLoad(image, keep1(vec2i(at)), log2(i32(n), ...))

A function that takes a texture or a sampler gets an added parameter that says which binding it is.
"""

import re

from matrixlog.model.accesses import Act, Stray
from matrixlog.wgsl import syntax as s
from matrixlog.wgsl import types as t
from matrixlog.wgsl.constants import swizzle
from matrixlog.wgsl.references import texture_dimension
from matrixlog.wgsl.rewriting.log_code import LogRewriter
from matrixlog.wgsl.shader import Variable

_SAMPLES = {
    "textureSampleLevel": ("level",),
    "textureSampleGrad": ("", ""),
    "textureSampleCompareLevel": ("",),
    "textureSampleBaseClampToEdge": (),
    "textureGather": (),
    "textureGatherCompare": ("",),
}
"""The arguments between the layer and the optional offset. Those without a name are not logged."""
_ALL_CHANNELS = (0, 1, 2, 3)


def touches_texels(name: str) -> bool:
    """Whether the built-in function `name` reads or writes texels."""
    return bool(re.match("texture(Load|Store|Atomic|Sample|Gather)", name))


class TextureCalls:
    def __init__(self, rewriter: LogRewriter) -> None:
        self._out, self._entry = rewriter, rewriter.entry
        self._picked: dict[s.Node, tuple[int, ...]] = {}  # The channels that a swizzle takes.
        for declaration in self._entry.reachable if self._handles() else ():
            for node in s.walk(declaration):
                if isinstance(node, s.Member) and (picked := swizzle(node.name)):
                    self._picked[node.base] = tuple(sorted(set(picked)))

    def _handles(self) -> list[Variable]:
        return [each for each in self._entry.bindings if each.space == "handle"]

    def _type(self, node: s.Expression) -> t.Type | None:
        return self._entry.inference.type(node)

    def _alike(self, kind: t.Type | None) -> list[Variable]:
        """The bindings that a handle of this type can be. All samplers count as alike."""
        if isinstance(kind, t.Sampler):
            return [each for each in self._handles() if isinstance(each.type, t.Sampler)]
        return [each for each in self._handles() if each.type == kind]

    def handle_parameters(self, function: s.Function) -> dict[int, str]:
        """By position, the name of the added parameter for each that is a texture or sampler."""
        return {
            position: f"{self._out.prefix}which{parameter.start}"
            for position, parameter in enumerate(function.parameters)
            if self._alike(self._entry.inference.declared(parameter))
        }

    def which(self, node: s.Expression) -> str | None:
        """An expression for a handle's position among the bindings like it, if that is known."""
        target = getattr(s.bare(node), "target", None)
        if not isinstance(target, s.Value) or not (alike := self._alike(self._type(node))):
            return None
        if target in self._entry.variables:
            return f"{alike.index(self._entry.variables[target])}u"
        return f"{self._out.prefix}which{target.start}" if target.keyword == "parameter" else None

    def logged(self, node: s.Call, name: str, in_select: bool) -> str:
        """The text of a call for which `touches_texels` holds."""
        out, given = self._out, list(node.arguments)
        channels = self._picked.get(node, _ALL_CHANNELS)
        if name == "textureGather" and not isinstance(self._type(given[0]), t.Opaque):
            component = given.pop(0)
            literal = isinstance(component, s.Literal)
            channels = (self._entry.constants.integer(component),) if literal else _ALL_CHANNELS
        kind, sampled = self._type(given[0]), name in _SAMPLES
        texture, sampler = self.which(given[0]), self.which(given[1]) if sampled else "0u"
        if not (kind and (dimension := texture_dimension(kind)) and texture and sampler):
            out.gap(node, f"`{name}`", "is not followed: its texture or sampler is unknown")
            return out.spliced(node, {})

        rest = given[1 + sampled :]
        plan = self._plan(name, kind, dimension)
        extra = f"{sampler} << 16u"
        if len(rest) > len(plan):
            count = 3 if dimension == "3d" else 2
            bits = f"vec{count}u(vec{count}i({out.text(rest.pop())}) & vec{count}i(15))"
            places = ", ".join(["1u", "16u", "256u"][:count])
            extra = f"({extra}) + dot({bits}, vec{count}u({places}))"
        kept = [
            (argument, *step)
            for argument, step in zip(rest, plan, strict=True)
            if step[0]
            and not (step[1] == ("level",) and getattr(argument, "text", "") in ("0", "0u"))
        ]
        names = [each for _, _, fields in kept for each in fields] + ["extra"] * sampled
        first = self._sites(node, name, given[0], in_select, arguments=tuple(names), units=channels)
        site = f"{first}u + 2u * {texture}" if first in out.twins else f"{first}u"
        return out.spliced(node, self._keeping(node, first, kept, site, extra * sampled))

    def _plan(self, name: str, kind: t.Type, dimension: str) -> list[tuple[str, tuple[str, ...]]]:
        """For each argument after the handles: the type to keep it in, and its logged names."""
        axes = tuple("xyz"[: {"1": 1, "2": 2}.get(dimension[0], 3)])
        scalar = "f32" if name in _SAMPLES else "i32"
        plan = [(f"vec{len(axes)}<{scalar}>" if len(axes) > 1 else scalar, axes)]
        if dimension.endswith("array"):
            plan.append(("i32", ("layer",)))
        if name in _SAMPLES:
            level = "i32" if "depth" in str(kind) else "f32"
            plan += [(level if each else "", (each,)) for each in _SAMPLES[name]]
        elif name != "textureLoad":
            assert isinstance(kind, t.Texture)
            wide = kind.scalar.replace("32", "64") if "64" in kind.format else kind.scalar
            plan.append((f"vec4<{wide}>" if name == "textureStore" else wide, ()))
        elif "multisampled" in str(kind):
            plan.append(("i32", ("layer",)))
        elif "storage" not in str(kind):
            plan.append(("i32", ("level",)))
        return plan

    def _sites(
        self,
        node: s.Call,
        name: str,
        texture: s.Expression,
        in_select: bool,
        **details: tuple[object, ...],
    ) -> int:
        """Add a site and its stray site for each binding that `texture` can be. Give the first."""
        out, sampled = self._out, name in _SAMPLES
        act = Act.READ if sampled or name == "textureLoad" else Act.WRITE
        act = Act.UPDATE if name.startswith("textureAtomic") else act
        known = self._entry.variables.get(getattr(s.bare(texture), "target", None))  # type: ignore[arg-type]
        sites = []
        for variable in [known] if known else self._alike(self._type(texture)):
            common = {"variable": variable.name, "operation": name, "atoms": (0,), **details}
            sites.append(out.site(act, node, sampled=sampled, **common))
            out.site(Act.STRAY, node, stray=Stray(act, 0, None, in_select), **common)
        (out.loads if act == Act.READ else out.stores)[node] = sites[0]
        if not known:
            out.twins[sites[0]] = tuple(sites)
        return sites[0]

    def _keeping(
        self,
        node: s.Call,
        first: int,
        kept: list[tuple[s.Expression, str, tuple[str, ...]]],
        site: str,
        extra: str,
    ) -> dict[s.Node, str]:
        """The new text of the arguments in `kept`. The last one makes the records."""
        out, p = self._out, self._out.prefix
        given: dict[s.Node, str] = {}
        words = []
        for number, (argument, kind, fields) in enumerate(kept):
            store = f"{p}argument{first}_{number}"
            out.added.append(f"var<private> {store}: {kind};")
            for field in fields:
                word = f"{store}.{field}" if len(fields) > 1 else store
                is_detail = field == "level" and extra  # A depth texture's is an integer.
                words.append(f"bitcast<u32>({f'f32({word})' if is_detail else word})")
            body, parameters = f"{store} = value;", f"value: {kind}"
            arguments = f"{kind}({out.text(argument)})"
            if number == len(kept) - 1:
                words += ["extra"] * bool(extra)
                pairs = [(*words, "0u")[n : n + 2] for n in range(0, len(words), 2)]
                more = f"{out.site(Act.ARGUMENTS, node)}u"
                body += f" let slot = {p}claim({len(pairs)}u);" + "".join(
                    f" {p}put(slot + {n}u, vec3u({more if n else 'site'}, {a}, {b}));"
                    for n, (a, b) in enumerate(pairs)
                )
                parameters += ", site: u32, extra: u32"
                arguments += f", {site}, {extra or '0u'}"
            signature = f"({parameters}) -> {kind}"
            function = out.function(f"{first}_{number}", signature, f"{body} return value;")
            given[argument] = f"{function}({arguments})"
        return given
