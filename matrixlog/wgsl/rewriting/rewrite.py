"""Rewrites an entry point by source span, and wraps it in a new one."""

from dataclasses import dataclass
from itertools import count
from math import prod

from matrixlog.wgsl import syntax as s
from matrixlog.wgsl import types as t
from matrixlog.wgsl.entry import EntryPoint

_BUILTINS = {
    "workgroup_id": "vec3u",
    "num_workgroups": "vec3u",
    "global_invocation_id": "vec3u",
    "local_invocation_id": "vec3u",
    "local_invocation_index": "u32",
}
_NAMES_WE_USE = frozenset(
    (
        *t.DTYPES,
        *(f"vec{n}{suffix}" for n in "234" for suffix in ("", "u")),
        *(f"mat{n}x{m}" for n in "234" for m in "234"),
        *("array", "arrayLength", "atomic", "atomicAdd", "atomicMax", "atomicStore", "bitcast"),
        *("max", "min", "select", "subgroupMin", "workgroupBarrier"),
    )
)
_UNROLLED = 8
"""The most stores of zeros that are written out in place of a loop, which NVIDIA never unrolls."""


@dataclass(frozen=True)
class Program:
    """WGSL that is ready to compile."""

    code: str
    entry: str
    constants: dict[str, float]
    extra_bindings: tuple[int, ...] = ()
    """The writable storage buffers that were added to group 0."""


class Rewriter:
    """Writes out what an entry point uses. Subclasses change `text` for some nodes.

    A declaration that shadows one of WGSL's names is renamed, so that added code can rely on them.
    """

    def __init__(self, entry: EntryPoint) -> None:
        self.entry = entry
        self._gate = ""
        self.source = entry.shader.source
        self.prefix = next(p for n in count() if (p := f"ml{n}_") not in self.source.text)
        self.added: list[str] = []
        self._parameters: list[str] = []
        self._builtins: dict[str, str] = {}
        self._extra_bindings: list[int] = []
        self._renumbering = ""
        self._renumbered: dict[str, str] = {}

    def renamed(self, name: str) -> str:
        return f"{self.prefix}own_{name}" if name in _NAMES_WE_USE else name

    def spelled(self, kind: t.Type) -> str:
        if isinstance(kind, t.Array):
            return f"array<{self.spelled(kind.element)}, {kind.count}>"
        if isinstance(kind, t.Scalar):
            return kind.name
        return self.renamed(kind.name) if isinstance(kind, t.Struct) else str(kind)

    def text(self, node: s.Node) -> str:
        """The new text of `node`."""
        return self.spliced(node, {})

    def spliced(self, node: s.Node, given: dict[s.Node, str]) -> str:
        """The text of `node`, with `given` for some children and `text` for the others."""
        if isinstance(node, s.Name) and isinstance(node.target, s.Alias):
            # wgpu takes an array of an alias for another type than the one that `spelled` gives.
            return f"{self.text(node.target.type)} "
        edits = [
            (child.start, child.end, given[child] if child in given else self.text(child))
            for child in s.children(node)
        ]
        if isinstance(node, s.Name) and node.target:
            edits.append((node.start, node.start + len(node.name), self.renamed(node.name)))
        elif isinstance(node, s.Declaration) and getattr(node, "keyword", "") != "member":
            end = node.name_start + len(node.name)
            edits.append((node.name_start, end, self.renamed(node.name)))
        code, position, pieces = self.entry.shader.code, node.start, []
        for start, end, new in sorted(edits):
            pieces += [code[position:start], new]
            position = end
        return "".join(pieces) + code[position : node.end]

    def add_binding(self, name: str, kind: str) -> None:
        """Declare a writable storage buffer at a free binding of group 0."""
        used = {each.binding for each in self.entry.bindings if each.group == 0}
        used |= set(self._extra_bindings)
        self._extra_bindings.append(next(n for n in count() if n not in used))
        self.added.append(
            f"@group(0) @binding({self._extra_bindings[-1]}) "
            f"var<storage, read_write> {name}: {kind};"
        )

    def builtin(self, name: str) -> str:
        """An expression for a built-in value inside the new entry point, as the kernel sees it."""
        return self._renumbered.get(name) or self._launched_builtin(name)

    def launched(self) -> str:
        """An expression for this workgroup's place among those launched, counted along x first."""
        at, grid = map(self._launched_builtin, ("workgroup_id", "num_workgroups"))
        return f"(({at}.z * {grid}.y + {at}.y) * {grid}.x + {at}.x)"

    def launched_lane(self) -> str:
        """An expression for this invocation's place in its workgroup, as it was launched."""
        return self._launched_builtin("local_invocation_index")

    def renumber(self, number: str, grid: str, lane: str = "", active: str = "") -> None:
        """Give the kernel the ids of workgroup `number` in a `grid`, whatever was launched.

        All four are expressions. `grid` is a vec3u, and `lane` replaces the local invocation index.
        A workgroup that is not `active`, by default one launched beyond the grid's count, returns
        before `number` is evaluated. Call this before `builtin`.
        """
        n, g, at = (self.prefix + name for name in ("as_number", "as_grid", "as_group"))
        size = f"vec3u({', '.join(map(str, self.entry.workgroup_size))})"
        active = active or f"{self.launched()} < {g}.x * {g}.y * {g}.z"
        self._renumbering = (
            f"let {g} = {grid}; if !({active}) {{ return; }} "
            f"let {n} = {number}; let {at} = {_unraveled(n, g)};"
        )
        self._renumbered = {"workgroup_id": at, "num_workgroups": g}
        if lane:
            index = self._renumbered["local_invocation_index"] = f"{self.prefix}as_lane"
            self._renumbering += f" let {index} = {lane};"
            self._renumbered["local_invocation_id"] = _unraveled(index, size)
        within = self.builtin("local_invocation_id")
        self._renumbered["global_invocation_id"] = f"({at} * {size} + {within})"

    def _launched_builtin(self, name: str) -> str:
        if name not in self._builtins:
            self._builtins[name] = self._declared_builtin(name) or self._new_builtin(name)
        return self._builtins[name]

    def _inputs(self, parameter: s.Value) -> dict[str, str]:
        """By built-in name, an expression for what a parameter, or each of its members, holds."""
        path = self.renamed(parameter.name)
        places = [(parameter, path)]
        holder = parameter.type.target if parameter.type else None
        while isinstance(holder, s.Alias):
            holder = holder.type.target
        if isinstance(holder, s.Struct):
            places = [(member, f"{path}.{member.name}") for member in holder.members]
        return {
            getattr(attribute.arguments[0], "name", ""): expression
            for node, expression in places
            if (attribute := node.attribute("builtin"))
        }

    def _declared_builtin(self, name: str) -> str | None:
        found = (self._inputs(each).get(name) for each in self.entry.function.parameters)
        return next(filter(None, found), None)

    def _argument(self, parameter: s.Value) -> str:
        """What the new entry point passes for a parameter of the old one."""
        inputs = self._inputs(parameter)
        if not (inputs.keys() & self._renumbered and parameter.type):
            return self.renamed(parameter.name)
        values = ", ".join(self._renumbered.get(name, own) for name, own in inputs.items())
        return f"{self.text(parameter.type)}({values})"

    def _new_builtin(self, name: str) -> str:
        self._parameters.append(
            f"@builtin({name}) {self.prefix}{name}: {_BUILTINS.get(name, 'u32')}"
        )
        return self.prefix + name

    def if_cut(self, zero: str, statement: str) -> str:
        """Code that runs `statement` if the driver has begun to end loops early.

        Mesa 22's lavapipe gives all loops of 8 invocations 65,535 turns, then runs each at
        most once. `zero` must be 0 at run time and unknown to the compiler.
        """
        if not self.entry.has_loops:
            return ""
        width, height, _ = self.entry.workgroup_size
        if width % 16:
            # It also runs the spare lanes of its last vector, which read zeros and so can loop
            # until the turns are spent. A branch that they fail keeps them out.
            # Their x comes from the index, since in a width of 1 the compiler takes it for 0.
            at = self._launched_builtin("local_invocation_id")
            x = f"{self.launched_lane()} - ({at}.z * {height}u + {at}.y) * {width}u"
            self._gate = f"if {x} < {zero} + {width}u "
        turns = f"{self.prefix}turns"
        return (
            f"var {turns} = 0u; while {turns} < {zero} + 2u {{ {turns}++; }} "
            f"if {turns} < 2u {{ {statement} }}"
        )

    def zeroing(self) -> str:
        """Code that gives workgroup memory the zeros that WGSL promises."""
        shared = [each for each in self.entry.variables.values() if each.space == "workgroup"]
        if not shared:
            return ""
        lane, lanes = self.builtin("local_invocation_index"), prod(self.entry.workgroup_size)

        def zero(place: str, kind: t.Type, cells: int) -> str:
            """`place` stands for `cells` values, of which the one meant is number `k`."""
            if isinstance(kind, t.Struct):
                return " ".join(zero(f"{place}.{f.name}", f.type, cells) for f in kind.fields)
            if isinstance(kind, t.Array):
                count = kind.count or 1
                # Earlier indices take the higher digits of k.
                return zero(
                    f"{place.replace(k, f'{k} / {count}u')}[{k} % {count}u]",
                    kind.element,
                    cells * count,
                )
            if isinstance(kind, t.Scalar) and kind.atomic:
                store = f"atomicStore(&{place}, {kind.name}());"
            else:
                store = f"{place} = {self.spelled(kind)}();"
            if cells > _UNROLLED * lanes:
                return f"for (var {k} = {lane}; {k} < {cells}u; {k} += {lanes}u) {{ {store} }}"
            return " ".join(
                f"{{ let {k} = {lane} + {first}u; if {k} < {cells}u {{ {store} }} }}"
                for first in range(0, cells, lanes)
            )

        k = f"{self.prefix}k"
        code = " ".join(zero(self.renamed(each.name), each.type, 1) for each in shared)
        return f" {code} workgroupBarrier();"

    def program(self, before: str, after: str) -> Program:
        """The entry point as a plain function, called by a new one between the given code."""
        entry, function, code = self.entry, self.entry.function, self.entry.shader.code
        parts = [code[each.start : each.end] for each in entry.shader.module.directives]
        try:
            for node in entry.reachable:
                if node is function:
                    parts.append(self.helper(function, f"{self.prefix}body"))
                else:
                    parts.append(self.text(node) + ";")
        except RecursionError:
            raise self.source.too_much(node.start, "this is nested too deeply") from None
        attributes = " ".join(self.text(each) for each in function.attributes)
        parameters = ", ".join([*map(self.text, function.parameters), *self._parameters])
        arguments = ", ".join(map(self._argument, function.parameters))
        wrapper = (
            f"{attributes} fn {self.prefix}main({parameters}) {{\n"
            f"{self._renumbering}{before}\n"
            f"{self._gate}{{ {self.prefix}body({arguments}); }}\n{after}\n}}"
        )
        return Program(
            "\n".join([*parts, *self.added, wrapper]),
            f"{self.prefix}main",
            {self.renamed(key): value for key, value in entry.pipeline_constants().items()},
            tuple(self._extra_bindings),
        )

    def helper(self, function: s.Function, name: str, *first: str) -> str:
        """`function` as a plain one of another name, with added `first` parameters."""
        own = (
            f"{self.renamed(p.name)}: {self.text(p.type)}" for p in function.parameters if p.type
        )
        filters = " ".join(self.text(a) for a in function.attributes if a.name == "diagnostic")
        result = f"-> {self.text(function.result)}" if function.result else ""
        parameters = ", ".join([*first, *own])
        return f"{filters} fn {name}({parameters}) {result} {self.text(function.body)}"


def _unraveled(number: str, grid: str) -> str:
    """An expression for the vec3u at place `number` of `grid`, counted along x first."""
    x, y = f"{grid}.x", f"{grid}.y"
    return f"vec3u({number} % {x}, {number} / {x} % {y}, {number} / ({x} * {y}))"


def unchanged(entry: EntryPoint) -> Program:
    return Program(entry.shader.code, entry.name, entry.pipeline_constants())


def adapted(entry: EntryPoint, *, cut_mark: int, zeroed: bool, folded: bool) -> Program:
    """`entry` with what a plain run on this adapter needs. Added buffers come in this order.

    With a `cut_mark`, it stores that in the first word of an added buffer if a loop was cut; the
    second word must be 0. `zeroed` clears workgroup memory first. If `folded`, an added buffer
    holds the three workgroup counts that the kernel is to see, whichever were launched.
    """
    rewriter = Rewriter(entry)
    state, grid = f"{rewriter.prefix}state", f"{rewriter.prefix}grid"
    if cut_mark:
        rewriter.add_binding(state, "array<u32, 2>")
    if folded:
        rewriter.add_binding(grid, "vec3u")
        rewriter.renumber(rewriter.launched(), grid)
    before = rewriter.zeroing() if zeroed else ""
    after = rewriter.if_cut(f"{state}[1]", f"{state}[0] = {cut_mark}u;") if cut_mark else ""
    return rewriter.program(before, after)
