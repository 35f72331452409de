"""A parsed module: its entry points, bindings and overrides."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

import numpy as np

from matrixlog.model.gpu_errors import ShaderError
from matrixlog.support.nearest import no_such
from matrixlog.wgsl import syntax as s
from matrixlog.wgsl import types as t
from matrixlog.wgsl.constants import Constant, Constants
from matrixlog.wgsl.inference import Inference
from matrixlog.wgsl.lexer import Text
from matrixlog.wgsl.parser import parse
from matrixlog.wgsl.scopes import resolve
from matrixlog.wgsl.uniform_matrices import as_storage, has_two_row_matrix, uniform_pointers

MAX_REFERENCES = 100
"""How deep declarations may build on each other: calls, constants, aliases and structs."""
MAX_INLINED = 4_000_000
"""Syntax nodes of a function once its calls are inlined, as drivers do."""


@dataclass(frozen=True, eq=False)
class Variable:
    """A variable at module scope."""

    name: str
    space: str
    """`storage`, `uniform`, `workgroup`, `private`, `immediate`, or `handle` for a texture."""
    writable: bool
    type: t.Type
    line: int
    group: int | None
    binding: int | None
    moved: bool = False
    """Whether it is declared uniform and compiled as storage; see `Shader.move_uniforms`."""

    @property
    def compiled_space(self) -> str:
        return "storage" if self.moved else self.space

    @property
    def written(self) -> bool:
        """Whether a shader may change it: `writable` memory, or a writable storage texture."""
        return self.writable or (isinstance(self.type, t.Texture) and self.type.writable)


class Shader:
    """A WGSL module. Refuses what would crash a driver, but leaves validation to wgpu."""

    def __init__(self, text: str, path: str = "<wgsl>") -> None:
        self.source = Text(text, path)
        self.module = parse(self.source)
        self.declarations = resolve(self.module, self.source)
        self.entries = [
            name
            for name, node in self.declarations.items()
            if isinstance(node, s.Function) and node.attribute("compute")
        ]
        self._uses: dict[s.Declaration, list[s.Declaration]] = {}
        self._moved: list[s.Value] = []
        self._measure()

    def _measure(self) -> None:
        inlined: dict[s.Declaration, int] = {}
        for node in self.declarations.values():
            nodes = list(s.walk(node))
            inlined[node] = len(nodes)
            self._uses[node] = [
                each.target
                for each in nodes
                if isinstance(each, s.Name)
                and each.target
                and self.declarations.get(each.name) is each.target
            ]
        try:
            order = list(TopologicalSorter(self._uses).static_order())
        except CycleError as error:
            node = error.args[1][0]
            raise self.source.error(node.name_start, f"`{node.name}` refers to itself") from None
        depth: dict[s.Declaration, int] = {}
        for node in order:
            depth[node] = 1 + max((depth[used] for used in self._uses[node]), default=0)
            inlined[node] += sum(inlined[u] for u in self._uses[node] if type(u) is type(node))
            if depth[node] > MAX_REFERENCES:
                problem = f"builds on a chain of more than {MAX_REFERENCES} declarations"
            elif inlined[node] > MAX_INLINED and not isinstance(node, s.Value):
                problem = f"grows past {MAX_INLINED:,} terms once everything it uses is inlined"
            else:
                continue
            raise self.source.too_much(node.name_start, f"`{node.name}` {problem}")

    def reachable(self, root: s.Declaration) -> list[s.Declaration]:
        """`root` and all that it uses at module scope, in source order."""
        seen, pending = {root}, [root]
        while pending:
            fresh = set(self._uses[pending.pop()]) - seen
            seen |= fresh
            pending += fresh
        return sorted(seen, key=lambda node: node.start)

    @cached_property
    def code(self) -> str:
        """The text for wgpu, which offers subgroups but rejects the line that enables them.

        Every character keeps its offset.
        """
        code = self.source.text
        for directive in self.module.directives:
            kept = [each.name for each in directive.names if each.name != "subgroups"]
            if directive.keyword == "enable" and len(kept) < len(directive.names):
                old = code[directive.start : directive.end]
                new = f"enable {','.join(kept)};" if kept else ""
                new = (new + "\n" * old.count("\n")).ljust(len(old))
                code = code[: directive.start] + new + code[directive.end :]
        return code

    def _uniforms(self) -> list[s.Value]:
        return [node for node in self.values("var").values() if node.qualifiers == ["uniform"]]

    def two_row_uniforms(self) -> list[s.Value]:
        """The uniforms that hold a matrix of two rows, which wgpu often cannot compile."""
        kind = Constants(self.source, {}).type
        return [n for n in self._uniforms() if n.type and has_two_row_matrix(kind(n.type))]

    def move_uniforms(self) -> bool:
        """From now on, compile as storage the uniforms that wgpu cannot. Returns whether any are.

        Call it before making an entry point, and only if the buffers can be bound either way.
        """
        if moved := self.two_row_uniforms():
            pointers = uniform_pointers(self.module)
            self._moved = self._uniforms() if pointers else moved  # A pointer may be to any.
            self.code = as_storage(self.code, self._moved, pointers)
        return bool(moved)

    def values(self, keyword: str) -> dict[str, s.Value]:
        """The declarations at module scope that begin with `keyword`."""
        return {
            name: node
            for name, node in self.declarations.items()
            if isinstance(node, s.Value) and node.keyword == keyword
        }

    def override_names(self) -> dict[str, str]:
        """The names of the overrides that have an `@id`, by that number."""
        constants = Constants(self.source, {})
        return {
            str(constants.attribute(node, "id")): name
            for name, node in self.values("override").items()
            if node.attribute("id")
        }

    def variable(self, node: s.Value, constants: Constants) -> Variable:
        space = node.qualifiers[0] if node.qualifiers else "handle"
        return Variable(
            name=node.name,
            space=space,
            writable=space in ("workgroup", "private") or node.qualifiers[1:] == ["read_write"],
            type=constants.type(node.type) if node.type else t.Opaque("inferred"),
            line=self.source.line(node.name_start),
            group=constants.attribute(node, "group"),
            binding=constants.attribute(node, "binding"),
            moved=node in self._moved,
        )

    @cached_property
    def bindings(self) -> dict[str, Variable]:
        """Every declared binding, used or not."""
        constants = Constants(self.source, {})
        return {
            name: self.variable(node, constants)
            for name, node in self.values("var").items()
            if node.attribute("binding")
        }

    def entry_name(self, name: str | None) -> str:
        """`name` if it is a compute entry point, or the only one there is."""
        path = self.source.path
        if not self.entries:
            raise ShaderError(f"{path} has no `@compute` entry point.")
        if name is None and len(self.entries) > 1:
            raise ShaderError(
                f"{path} has several entry points: choose one of {', '.join(self.entries)}, "
                f"as in Kernel(source, entry={self.entries[0]!r})."
            )
        if name is not None and name not in self.entries:
            raise ShaderError(f"{path} has {no_such('entry point', name, self.entries)}")
        return name or self.entries[0]

    def checked_overrides(self, given: Mapping[str, object]) -> dict[str, Constant]:
        """`given` as Python numbers. Raises ShaderError for an unknown name or an unfit value."""
        declared, result = self.values("override"), {}
        for name, value in given.items():
            if name not in declared:
                raise ShaderError(f"{self.source.path} has {no_such('override', name, declared)}")
            value = value.item() if isinstance(value, np.generic) else value
            node = declared[name]
            kind = self._override_type(node)
            dtype = np.dtype(t.DTYPES.get(kind, "<f4"))
            if not isinstance(value, numbers.Real):
                fits = False
            elif dtype.kind == "f":
                fits = abs(float(value)) <= float(np.finfo(dtype).max)
            else:
                fits = np.iinfo(dtype).min <= float(value) <= np.iinfo(dtype).max and not value % 1
            if not fits or not isinstance(value, numbers.Real):
                raise self.source.error(
                    node.name_start, f"override `{name}` is {kind} and cannot be {value!r}"
                )
            result[name] = float(value) if dtype.kind == "f" else int(float(value))
        return result

    def _override_type(self, node: s.Value) -> str:
        kind = Inference(Constants(self.source, {})).declared(node)
        return str(kind) if isinstance(kind, t.Scalar) else "f32"
