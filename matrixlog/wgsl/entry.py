"""One entry point under one set of overrides: what it uses and how large it is."""

from collections.abc import Mapping
from dataclasses import replace

from matrixlog.wgsl import syntax as s
from matrixlog.wgsl import types as t
from matrixlog.wgsl.constants import Constants
from matrixlog.wgsl.float_bits import has_atomic_words, mark_float_bits
from matrixlog.wgsl.inference import Inference
from matrixlog.wgsl.shader import Shader

MAX_LOCAL_BYTES = 64 << 10
"""Of one function's variables, or of one private variable. WebGPU promises 8 KiB."""


class EntryPoint:
    def __init__(self, shader: Shader, name: str | None, overrides: Mapping[str, object]) -> None:
        self.shader = shader
        self.name = shader.entry_name(name)
        self.label = f"`{self.name}` of {shader.source.path}"
        self.overrides = shader.checked_overrides(overrides)
        self.constants = Constants(shader.source, self.overrides)
        self.inference = Inference(self.constants)

        function = shader.declarations[self.name]
        assert isinstance(function, s.Function)
        self.function = function
        self.reachable = shader.reachable(function)
        values = [node for node in self.reachable if isinstance(node, s.Value)]
        for node in values:
            if node.keyword == "override" and not node.value and node.name not in self.overrides:
                raise shader.source.error(node.name_start, f"override `{node.name}` needs a value")
        self.variables = {
            node: shader.variable(node, self.constants) for node in values if node.keyword == "var"
        }

        size = function.attribute("workgroup_size")
        x, y, z, *_ = [*map(self.constants.integer, size.arguments if size else ()), 1, 1, 1]
        self.workgroup_size = (x, y, z)
        self.workgroup_bytes = sum(
            t.round_up(each.type.size, 16)
            for each in self.variables.values()
            if each.space == "workgroup"
        )
        self.loop_lines: list[int] = []
        for declaration in self.reachable:
            self._survey(declaration)
        self.has_loops = bool(self.loop_lines)

        atomics = {
            node: each.type
            for node, each in self.variables.items()
            if each.space == "storage" and has_atomic_words(each.type)
        }
        if atomics:
            marked = mark_float_bits(atomics, shader.declarations.values(), self.inference)
            for node, kind in marked.items():
                self.variables[node] = replace(self.variables[node], type=kind)
        self.bindings = [each for each in self.variables.values() if each.binding is not None]

    def _survey(self, declaration: s.Declaration) -> None:
        local_bytes = 0
        for node in s.walk(declaration):
            if isinstance(node, s.Loop):
                self.loop_lines.append(self.shader.source.line(node.start))
            if not isinstance(node, s.Value) or node.keyword in ("member", "parameter"):
                continue
            kind = self.inference.declared(node)
            is_local = node is not declaration or node.qualifiers == ["private"]
            if kind and node.keyword == "var" and is_local:
                local_bytes += kind.size
                if local_bytes > MAX_LOCAL_BYTES:
                    raise self.shader.source.too_much(
                        node.name_start,
                        f"with `{node.name}`, each invocation holds {local_bytes:,} bytes; the "
                        f"limit is {MAX_LOCAL_BYTES:,}. Keep large arrays in a storage buffer.",
                    )

    def pipeline_constants(self) -> dict[str, float]:
        """The overrides that this entry point uses, keyed as wgpu wants them."""
        keyed = {}
        for node in self.reachable:
            if node.name in self.overrides:
                number = self.constants.attribute(node, "id")
                keyed[node.name if number is None else str(number)] = self.overrides[node.name]
        return keyed
