"""Rewrites an entry point so that a real run logs every access to shared memory.

Nothing is hoisted, so short circuits, loop headers and `continuing` keep their meaning. Each index
passes through a function that keeps it in a private variable, and each value read or written passes
through one that logs the access:

    tile[i] = data[j] * 2.0;        tile[keep1(i)] = log2(log4(data[keep3(j)]) * 2.0);

WGSL has no recursion, so the kept index is still there when its access, or a pointer, needs it.
"""

from dataclasses import dataclass, replace
from typing import Any

from matrixlog.model.accesses import AccessSite, Act, Stray
from matrixlog.wgsl import syntax as s
from matrixlog.wgsl import types as t
from matrixlog.wgsl.entry import EntryPoint
from matrixlog.wgsl.facts.exchanges import unchecked_exchanges
from matrixlog.wgsl.facts.influence import Influence
from matrixlog.wgsl.facts.subgroup_width import blind_shuffles
from matrixlog.wgsl.inference import is_constant, pointee
from matrixlog.wgsl.references import (
    Reference,
    References,
    builtin_name,
    is_followed,
    texture_dimension,
    unit_of,
)
from matrixlog.wgsl.rewriting.hazards import Hazards
from matrixlog.wgsl.rewriting.log_code import MAX_RECORDS, Gap, LogRewriter
from matrixlog.wgsl.rewriting.rewrite import Program
from matrixlog.wgsl.rewriting.texture_calls import TextureCalls, touches_texels

_BARRIERS = {
    "workgroupBarrier": ("workgroup",),
    "storageBarrier": ("storage",),
    "textureBarrier": ("texture",),
    "subgroupBarrier": (),
}
"""The address spaces that each orders for a whole workgroup."""
_NO_CHANGE_AT_ZERO = ("atomicAdd", "atomicSub", "atomicOr", "atomicXor")


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the instrumented copy must allow for."""

    parts: int = 1
    """The number of buffers that the log is spread over, at free bindings of group 0."""
    folded: bool = False
    """Whether the kernel is to see the workgroup counts in the header, whichever were launched."""
    cuts_loops: bool = False
    """Whether the driver may end loops early. The header then says if it did."""
    hazards: bool = True
    """Whether to probe the operations on which GPUs differ."""


@dataclass(frozen=True)
class Instrumented:
    program: Program
    """Its extra bindings are the parts of the log, of which the first begins with the header."""
    sites: tuple[AccessSite, ...]
    gaps: tuple[Gap, ...]
    loads: dict[s.Node, int]
    """The site of each expression that gets a value from outside its invocation."""
    stores: dict[s.Node, int]
    """The site of each statement or call that gives one away."""
    twins: dict[int, tuple[int, ...]]
    """For such a site that acts on a texture parameter, the sites for all that it can be."""


def instrument(entry: EntryPoint, options: Options) -> Instrumented:
    """`entry`, rewritten to write the access log. Only `options.hazards` changes its sites."""
    return _Instrumenter(entry, options).finish()


class _Instrumenter(LogRewriter):
    def __init__(self, entry: EntryPoint, options: Options) -> None:
        super().__init__(entry)
        self._options = options
        self._references = References(entry)
        self.gaps += [
            Gap(
                v.line,
                f"`{v.name}` (line {v.line}) is a {v.type}, whose accesses are not followed",
                v.name,
            )
            for v in entry.bindings
            if not (is_followed(v) or texture_dimension(v.type) or isinstance(v.type, t.Sampler))
        ]
        self._runs: set[s.Node] = set()  # Everything inside a function's body.
        self._discarded: set[s.Node] = set()
        self._selected: set[s.Node] = set()
        self._with_barrier: set[s.Declaration] = set()
        self._unchecked: dict[s.Node, s.Call] = {}
        for function in entry.reachable:
            if isinstance(function, s.Function):
                self._survey(function)
        # The helpers that can reach a barrier. An added parameter tells their calls apart.
        self._waiting = {
            function
            for function in entry.reachable
            if function is not entry.function
            and self._with_barrier.intersection(entry.shader.reachable(function))
        }
        self._called = {builtin_name(node) for node in self._runs if isinstance(node, s.Call)}
        shuffles = any(
            name.startswith(("subgroupShuffle", "subgroupBroadcast")) for name in self._called
        )
        blind = blind_shuffles(entry, Influence(entry)) if shuffles else ()
        self._hazards = Hazards(self, blind, options.hazards)
        self._textures = TextureCalls(self)

    def _survey(self, function: s.Function) -> None:
        self._unchecked |= unchecked_exchanges(function)
        for node in s.walk(function.body):
            self._runs.add(node)
            if isinstance(node, s.Block):
                self._discarded.update(node.statements)
            elif isinstance(node, s.Loop):
                self._discarded.update(part for part in (node.first, node.update) if part)
            elif isinstance(node, s.Assign) and node.target is None and node.value:
                self._discarded.add(node.value)
            elif isinstance(node, s.Call) and builtin_name(node) in _BARRIERS:
                self._with_barrier.add(function)
            elif isinstance(node, s.Call) and builtin_name(node) == "select":
                self._selected.update(part for each in node.arguments[:2] for part in s.walk(each))

    def text(self, node: s.Node) -> str:
        if node in self._runs:
            if reference := self._references.of(node):
                return self._read(node, reference)
            if isinstance(node, s.Index) and not is_constant(node.index):
                return self._local_index(node)
            if isinstance(node, s.Assign) and node.target:
                if reference := self._references.of(node.target):
                    return self._assignment(node, node.target, reference)
                if node.value and self._hazards.watches(node):
                    place, kind = self.text(node.target), self.entry.inference.type(node.target)
                    operands = place, node.operator[:-1], self.text(node.value)
                    return f"{place} = {self._hazards.binary(node, kind, *operands)}"
            elif node in self._unchecked:
                return self._old_value(node, self._unchecked[node])
            elif isinstance(node, s.Chain):
                return self._hazards.chain(node)
            elif isinstance(node, s.Call):
                return self._call(node, builtin_name(node))
        elif isinstance(node, s.Function):
            added = [f"{self.prefix}calls"] * (node in self._waiting)
            if added := [*added, *self._textures.handle_parameters(node).values()]:
                return self.helper(node, self.renamed(node.name), *(f"{a}: u32" for a in added))
        return self.spliced(node, {})

    def _path(self, node: s.Node, again: bool = False) -> str:
        """A reference whose indices are kept, or `again`, one that reuses the kept indices."""
        inner = next(s.children(node), None)
        if inner is None:
            return self.spliced(node, {})
        given = {inner: self._path(inner, again)}
        if isinstance(node, s.Index):
            given[node.index] = kept = self._kept(node)
            if not again:
                self.added.append(
                    f"var<private> {kept}: u32; "
                    f"fn {kept}_keep(index: u32) -> u32 {{ {kept} = index; return index; }}"
                )
                given[node.index] = f"{kept}_keep(u32({self.text(node.index)}))"
        return self.spliced(node, given)

    def _kept(self, node: s.Index) -> str:
        return f"{self.prefix}index{node.end}"

    def _access(
        self, act: Act, node: s.Node, at: Reference, valued: bool = True, **details: Any
    ) -> tuple[int, str]:
        """A new site, and statements that log it, if `valued` with the value of `through`."""
        variable, unit = at.variable, unit_of(at.variable)
        is_word = isinstance(at.type, t.Scalar) and at.type.name in ("f32", "i32", "u32")
        number = t.DTYPES[self.spelled(at.type)] if is_word and valued else ""
        site = self.site(
            act,
            node,
            variable=variable.name,
            units=at.units(),
            atoms=at.atoms(),
            vector=at.vector.align // unit if at.vector else 1,
            number=number,
            **details,
        )
        p = self.prefix
        bits = f"bitcast<u32>({p}value)" if number else "0u"
        offset, checks = "0u", []
        for step in at.steps:
            index, array = self._kept(step.node), f"{offset} + {step.skip // unit}u"
            stray = Stray(act, step.depth, step.into.count, step.node in self._selected)
            stray_site = self.site(Act.STRAY, node, variable=variable.name, stray=stray, **details)
            checks.append(
                f"{p}row = select({p}row, vec3u({stray_site}u, {array}, {index}), "
                f"{index} >= {self._length(at, step.into)});"
            )
            offset = f"{array} + {index} * {step.into.stride // unit}u"
        row = f"var {p}row = vec3u({site}u, {offset} + {at.skip // unit}u, {bits});"
        # The first stray index is the one to report, so its check comes last.
        return site, " ".join([row, *reversed(checks), f"{p}log({p}row);"])

    def _length(self, at: Reference, array: t.Indexable) -> str:
        if array.count is not None:
            return f"{array.count}u"
        kind, name = at.variable.type, self.renamed(at.variable.name)
        field = f".{kind.fields[-1].name}" if isinstance(kind, t.Struct) else ""
        return f"arrayLength(&{name}{field})"

    def _load(self, key: s.Node, node: s.Node, at: Reference, value: str) -> str:
        act = Act.ATOMIC_READ if _is_atomic(at) else Act.READ
        once = not at.variable.writable and all(is_constant(each.node.index) for each in at.steps)
        site, body = self._access(act, node, at, once=once)
        self.loads[key] = site
        if once:
            seen = f"{self.prefix}seen{site}"
            self.added.append(f"var<private> {seen}: bool;")
            body = f"if !{seen} {{ {seen} = true; {body} }}"
        body += self._hazards.seen(at.type, f"{self.prefix}value")
        return self.through(site, at.type, body, value)

    def _read(self, node: s.Node, at: Reference) -> str:
        # `_ = params;` only keeps a binding in the layout.
        if at.is_pointer or (node in self._discarded and not at.steps):
            return self._path(node)
        return self._load(node, node, at, self._path(node))

    def _assignment(self, node: s.Assign, target: s.Expression, at: Reference) -> str:
        place = self._path(target)
        value = self.text(node.value) if node.value else "1"
        if node.operator != "=":
            old = self._load(node, target, at, self._path(target, again=True))
            value = self._hazards.binary(node, at.type, old, node.operator[:-1], value)
        site, body = self._access(Act.ATOMIC_WRITE if _is_atomic(at) else Act.WRITE, target, at)
        self.stores[node] = site
        return f"{place} = {self.through(site, at.type, body, value)}"

    def _local_index(self, node: s.Index) -> str:
        kind = pointee(self.entry.inference.type(node.base))
        if not isinstance(kind, t.Indexable) or kind.count is None:
            if not isinstance(kind, t.Opaque):
                self.gap(node.index, "an index", "is not checked: its range is unknown")
            return self.spliced(node, {})
        names = (each.name for each in s.walk(node.base) if isinstance(each, s.Name))
        stray = Stray(None, 0, kind.count, node in self._selected)
        site = self.site(Act.STRAY, node, variable=next(names, ""), stray=stray)
        p = self.prefix
        body = f"if {p}value >= {kind.count}u {{ {p}log(vec3u({site}u, 0u, {p}value)); }}"
        index = self.through(site, t.Scalar("u32"), body, f"u32({self.text(node.index)})")
        return self.spliced(node, {node.index: index})

    def _call(self, node: s.Call, name: str) -> str:
        p = self.prefix
        if name in _BARRIERS:
            act = Act.BARRIER if _BARRIERS[name] else Act.SUBGROUP_BARRIER
            site = self.site(act, node, orders=_BARRIERS[name])
            body = f"{p}log(vec3u({site}u, 0u, {p}value)); {name}();"
            return f"{self.function(site, f'({p}value: u32)', body)}({p}calls)"
        if isinstance(function := node.callee.target, s.Function):
            return self._own_call(node, function)
        if touches_texels(name):
            return self._hazards.call(
                node, name, self._textures.logged(node, name, node in self._selected)
            )
        if name.startswith(("subgroup", "quad")) and node not in self._discarded:
            site = self.loads[node] = self.stores[node] = self.site(Act.EXCHANGE, node)
            body = f"let slot = {p}claim(1u); {p}put(slot, vec3u({site}u, 0u, subgroupMin(slot)));"
            return self.after(site, body, self._hazards.call(node, name))
        at = self._references.of(node.arguments[0]) if node.arguments else None
        if at and name == "workgroupUniformLoad":
            act = Act.ATOMIC_READ if _is_atomic(at) else Act.READ
            site, body = self._access(act, node, at, fenced=True)
            self.loads[node] = site
            # The barrier keeps anyone's next write from being logged before this read.
            call = self.spliced(node, {})
            body += self._hazards.seen(at.type, f"{p}value")
            return self.through(site, at.type, f"{body} workgroupBarrier();", call)
        if at and name.startswith("atomic"):
            return self._atomic(node, name, at)
        if at and at.is_pointer and name != "arrayLength":
            self.gap(node, f"`{node.callee.name}`", "takes a pointer, which is not followed")
        return self._hazards.call(node, name)

    def _own_call(self, node: s.Call, function: s.Function) -> str:
        """A call of one of the module's functions, with the arguments that were added to it."""
        # 8191 is a prime, which makes a fair hash of the chain of calls.
        added = [f"{self.prefix}calls * 8191u + {node.end}u"] * (function in self._waiting)
        for position in self._textures.handle_parameters(function):
            if not (which := self._textures.which(node.arguments[position])):
                self.gap(
                    node, f"`{function.name}`", "gets a texture or sampler that is not followed"
                )
            added.append(which or "0u")
        if not added:
            return self.spliced(node, {})
        return f"{self.text(node.callee)}({', '.join([*added, *map(self.text, node.arguments)])})"

    def _atomic(self, node: s.Call, name: str, at: Reference) -> str:
        operand, used = node.arguments[-1], node not in self._discarded
        zero = isinstance(operand, s.Literal) and operand.text in ("0", "0u", "0i")
        if name == "atomicLoad" or (zero and name in _NO_CHANGE_AT_ZERO):
            return self._load(node, node, at, self.spliced(node, {}))
        stores = name == "atomicStore" or (name == "atomicExchange" and not used)
        act = Act.ATOMIC_WRITE if stores else Act.UPDATE
        site, body = self._access(act, node, at, operation=name, constant=is_constant(operand))
        self.stores[node] = site
        given: dict[s.Node, str] = {}
        if node in self._unchecked.values():
            p, expected = self.prefix, node.arguments[1]
            kept = f"{p}expected{node.end}"
            self.added.append(f"var<private> {kept}: {self.spelled(at.type)};")
            self.added.append(f"var<private> {kept}_changes: bool;")
            keep = f"{kept} = {p}value;"
            given[expected] = self.through(f"keep{site}", at.type, keep, self.text(expected))
            body += f" {kept}_changes = {p}value != {kept};"
        given[operand] = self.through(site, at.type, body, self.text(operand))
        call = self.spliced(node, given)
        if not used:
            return call
        nameless = name == "atomicCompareExchangeWeak"
        site, body = self._access(Act.RESULT, node, at, valued=not nameless)
        self.loads[node] = site
        if nameless:
            return self.after(site, body, call)
        return self.through(site, at.type, body, call)

    def _old_value(self, node: s.Node, call: s.Call) -> str:
        """The `old_value` of an unchecked compare-exchange, with a record if it is as expected."""
        text, at = self.spliced(node, {}), self._references.of(call.arguments[0])
        if not at or call not in self.loads:
            return text
        p, site = self.prefix, self.site(Act.MATCH, node)
        kept, row = f"{p}expected{call.end}", f"vec3u({site}u, 0u, {self.loads[call]}u)"
        body = f"if {kept}_changes && {p}value == {kept} {{ {p}log({row}); }}"
        return self.through(site, at.type, body, text)

    def finish(self) -> Instrumented:
        p, entry, options = self.prefix, self.entry, self._options
        self.add_log(options.parts)
        self.added.append(f"const {p}calls = 0u;")
        if options.folded:
            self.renumber(self.launched(), f"{p}head.grid")
        x, y, z = entry.workgroup_size
        lane = self.builtin("local_invocation_index")
        before = f"{p}invocation = {self.launched()} * {x * y * z}u + {lane};"
        if "subgroupBarrier" in self._called:
            site = self.site(Act.MEMBER, entry.function)
            before += f" {p}log(vec3u({site}u, 0u, subgroupMin({p}invocation)));"
        before += self.zeroing()
        # The count itself could wrap around.
        after = f"if {p}peak >= {MAX_RECORDS}u {{ atomicStore(&{p}head.too_many, 1u); }} "
        if options.cuts_loops:
            after += self.if_cut(f"{p}head.zero", f"atomicStore(&{p}head.cut, 1u);")
        # A derived layout has only the bindings that wgpu sees used.
        keeps = " ".join(
            f"_ = {'' if each.space == 'handle' else '&'}{self.renamed(each.name)};"
            for each in entry.bindings
        )
        self.added.append(f"fn {p}keep_bindings() {{ {keeps} }}")
        program = self.program(before, f"{p}log_hazards(); {after} {p}keep_bindings();")
        # Only now is it known which hazards the kernel has.
        known = len(self.added)
        self.added.append(f"fn {p}log_hazards() {{ {self._hazards.finish()} }}")
        program = replace(program, code="\n".join([program.code, *self.added[known:]]))
        return Instrumented(
            program, tuple(self.sites), tuple(self.gaps), self.loads, self.stores, self.twins
        )


def _is_atomic(at: Reference) -> bool:
    return isinstance(at.type, t.Scalar) and at.type.atomic
