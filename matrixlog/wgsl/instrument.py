"""Rewrites an entry point so that a real run logs every access to shared memory.

Nothing is hoisted, so short circuits, loop headers and `continuing` keep their meaning. Each index
passes through a function that keeps it in a private variable, and each value read or written passes
through one that logs the access:

    tile[i] = data[j] * 2.0;        tile[keep1(i)] = log2(log4(data[keep3(j)]) * 2.0);

WGSL has no recursion, so the kept index is still there when its access, or a pointer, needs it.
"""

from dataclasses import dataclass
from typing import Any

from matrixlog.model.accesses import AccessSite, Act, Stray
from matrixlog.wgsl import syntax as s
from matrixlog.wgsl import types as t
from matrixlog.wgsl.entry import EntryPoint
from matrixlog.wgsl.inference import is_constant, pointee
from matrixlog.wgsl.references import Reference, References, is_followed, unit_of
from matrixlog.wgsl.rewrite import Program, Rewriter

RECORD_BYTES = 16
"""Also those of the header: the count of records, two flags and a zero."""
MAX_RECORDS = 50_000_000
"""Of one dispatch. Analysis takes about 100 bytes of memory for each."""

_BARRIERS = {
    "workgroupBarrier": ("workgroup",),
    "storageBarrier": ("storage",),
    "textureBarrier": (),
}
_NO_CHANGE_AT_ZERO = ("atomicAdd", "atomicSub", "atomicOr", "atomicXor")


@dataclass(frozen=True)
class Instrumented:
    program: Program
    """Its extra bindings are the parts of the log, of which the first begins with the header."""
    sites: tuple[AccessSite, ...]
    gaps: tuple[str, ...]
    """What the log does not cover."""
    loads: dict[s.Node, int]
    """The site of each expression that gets a value from outside its invocation."""
    stores: dict[s.Node, int]
    """The site of each statement or call that gives one away."""


def instrument(entry: EntryPoint, parts: int = 1, cuts_loops: bool = False) -> Instrumented:
    """`entry` with a log in `parts` buffers, at free bindings of group 0.

    For a driver that `cuts_loops`, the header says whether it did, and workgroup memory is zeroed.
    """
    return _Instrumenter(entry).finish(parts, cuts_loops)


class _Instrumenter(Rewriter):
    def __init__(self, entry: EntryPoint) -> None:
        super().__init__(entry)
        self._references = References(entry)
        self._sites: list[AccessSite] = []
        self._loads: dict[s.Node, int] = {}
        self._stores: dict[s.Node, int] = {}
        self._gaps = [
            f"`{each.name}` (line {each.line}) is a {each.type}, whose accesses are not followed"
            for each in entry.bindings
            if not is_followed(each) and not str(each.type).startswith("sampler")
        ]
        self._runs: set[s.Node] = set()  # Everything inside a function's body.
        self._discarded: set[s.Node] = set()
        self._selected: set[s.Node] = set()
        self._with_barrier: set[s.Declaration] = set()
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

    def _survey(self, function: s.Function) -> None:
        for node in s.walk(function.body):
            self._runs.add(node)
            if isinstance(node, s.Block):
                self._discarded.update(node.statements)
            elif isinstance(node, s.Loop):
                self._discarded.update(part for part in (node.first, node.update) if part)
            elif isinstance(node, s.Assign) and node.target is None and node.value:
                self._discarded.add(node.value)
            elif isinstance(node, s.Call) and _builtin(node) in _BARRIERS:
                self._with_barrier.add(function)
            elif isinstance(node, s.Call) and _builtin(node) == "select":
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
            elif isinstance(node, s.Call):
                return self._call(node, _builtin(node))
        elif isinstance(node, s.Function) and node in self._waiting:
            return self.helper(node, self.renamed(node.name), f"{self.prefix}calls: u32")
        return self.spliced(node, {})

    def _site(self, act: Act, node: s.Node, **details: Any) -> int:
        text = " ".join(self.source.text[node.start : min(node.end, node.start + 400)].split())
        line = self.source.line(node.start)
        self._sites.append(AccessSite(act=act, line=line, text=text, **details))
        return len(self._sites) - 1

    def _function(self, site: int, signature: str, body: str) -> str:
        self.added.append(f"fn {self.prefix}site{site}{signature} {{ {body} }}")
        return f"{self.prefix}site{site}"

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
        """A new site, and statements that log it, if `valued` with the value of `_through`."""
        variable, unit = at.variable, unit_of(at.variable)
        is_word = isinstance(at.type, t.Scalar) and at.type.name in ("f32", "i32", "u32")
        number = t.DTYPES[self.spelled(at.type)] if is_word and valued else ""
        site = self._site(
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
            stray_site = self._site(Act.STRAY, node, variable=variable.name, stray=stray, **details)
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

    def _through(self, site: int, kind: t.Type, body: str, value: str) -> str:
        """`value`, passed through a function that runs `body`."""
        name, spelled = f"{self.prefix}value", self.spelled(kind)
        signature = f"({name}: {spelled}) -> {spelled}"
        return f"{self._function(site, signature, f'{body} return {name};')}({value})"

    def _after(self, site: int, body: str, value: str) -> str:
        """`value`, whose type need not be known, with `body` run once it is worked out."""
        return f"array({value})[{self._function(site, '() -> u32', f'{body} return 0u;')}()]"

    def _load(self, key: s.Node, node: s.Node, at: Reference, value: str) -> str:
        act = Act.ATOMIC_READ if _is_atomic(at) else Act.READ
        once = not at.variable.writable and all(is_constant(each.node.index) for each in at.steps)
        site, body = self._access(act, node, at, once=once)
        self._loads[key] = site
        if once:
            seen = f"{self.prefix}seen{site}"
            self.added.append(f"var<private> {seen}: bool;")
            body = f"if !{seen} {{ {seen} = true; {body} }}"
        return self._through(site, at.type, body, value)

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
            value = f"{old} {node.operator[:-1]} ({value})"
        site, body = self._access(Act.ATOMIC_WRITE if _is_atomic(at) else Act.WRITE, target, at)
        self._stores[node] = site
        return f"{place} = {self._through(site, at.type, body, value)}"

    def _local_index(self, node: s.Index) -> str:
        kind = pointee(self.entry.inference.type(node.base))
        if not isinstance(kind, t.Indexable) or kind.count is None:
            if not isinstance(kind, t.Opaque):
                line = self.source.line(node.index.start)
                self._gaps.append(f"an index at line {line} is not checked: its range is unknown")
            return self.spliced(node, {})
        names = (each.name for each in s.walk(node.base) if isinstance(each, s.Name))
        stray = Stray(None, 0, kind.count, node in self._selected)
        site = self._site(Act.STRAY, node, variable=next(names, ""), stray=stray)
        p = self.prefix
        body = f"if {p}value >= {kind.count}u {{ {p}log(vec3u({site}u, 0u, {p}value)); }}"
        index = self._through(site, t.Scalar("u32"), body, f"u32({self.text(node.index)})")
        return self.spliced(node, {node.index: index})

    def _call(self, node: s.Call, name: str) -> str:
        p = self.prefix
        if name in _BARRIERS or name == "subgroupBarrier":
            act = Act.BARRIER if name in _BARRIERS else Act.SUBGROUP_BARRIER
            site = self._site(act, node, orders=_BARRIERS.get(name, ()))
            body = f"{p}log(vec3u({site}u, 0u, {p}value)); {name}();"
            value = f"{p}calls" if name in _BARRIERS else f"{p}subgroup"
            return f"{self._function(site, f'({p}value: u32)', body)}({value})"
        if node.callee.target in self._waiting:
            arguments = [f"{p}calls * 8191u + {node.end}u", *map(self.text, node.arguments)]
            return f"{self.text(node.callee)}({', '.join(arguments)})"
        if name.startswith(("subgroup", "quad")) and node not in self._discarded:
            site = self._loads[node] = self._stores[node] = self._site(Act.EXCHANGE, node)
            body = f"let slot = {p}claim(); {p}put(slot, vec3u({site}u, 0u, subgroupMin(slot)));"
            return self._after(site, body, self.spliced(node, {}))
        at = self._references.of(node.arguments[0]) if node.arguments else None
        if at and name == "workgroupUniformLoad":
            act = Act.ATOMIC_READ if _is_atomic(at) else Act.READ
            site, body = self._access(act, node, at, fenced=True)
            self._loads[node] = site
            # The barrier keeps anyone's next write from being logged before this read.
            call = self.spliced(node, {})
            return self._through(site, at.type, f"{body} workgroupBarrier();", call)
        if at and name.startswith("atomic"):
            return self._atomic(node, name, at)
        if at and at.is_pointer and name != "arrayLength":
            line = self.source.line(node.start)
            self._gaps.append(f"`{node.callee.name}` at line {line} takes a pointer, not followed")
        return self.spliced(node, {})

    def _atomic(self, node: s.Call, name: str, at: Reference) -> str:
        operand, used = node.arguments[-1], node not in self._discarded
        zero = isinstance(operand, s.Literal) and operand.text in ("0", "0u", "0i")
        if name == "atomicLoad" or (zero and name in _NO_CHANGE_AT_ZERO):
            return self._load(node, node, at, self.spliced(node, {}))
        site, body = self._access(
            Act.ATOMIC_WRITE if name == "atomicStore" else Act.UPDATE, node, at
        )
        self._stores[node] = site
        call = self.spliced(node, {operand: self._through(site, at.type, body, self.text(operand))})
        if not used:
            return call
        nameless = name == "atomicCompareExchangeWeak"
        site, body = self._access(Act.RESULT, node, at, valued=not nameless)
        self._loads[node] = site
        if nameless:
            return self._after(site, body, call)
        return self._through(site, at.type, body, call)

    def finish(self, parts: int, cuts_loops: bool) -> Instrumented:
        p, entry = self.prefix, self.entry
        self.add_binding(f"{p}head", f"{p}Head")
        buffers = [f"{p}head.records", *(f"{p}part{n}" for n in range(1, parts))]
        put = ""
        for buffer in buffers[:-1]:
            put += (
                f"if slot < arrayLength(&{buffer}) {{ {buffer}[slot] = record; return; }} "
                f"slot -= arrayLength(&{buffer}); "
            )
        for buffer in buffers[1:]:
            self.add_binding(buffer, "array<vec4u>")
        self.added.append(f"""
struct {p}Head {{
    count: atomic<u32>, too_many: atomic<u32>, cut: atomic<u32>, zero: u32, records: array<vec4u>,
}}
const {p}calls = 0u;
var<private> {p}invocation: u32;
var<private> {p}subgroup: u32;
var<private> {p}peak: u32;
fn {p}claim() -> u32 {{
    let slot = atomicAdd(&{p}head.count, 1u);
    {p}peak = max({p}peak, slot);
    return slot;
}}
fn {p}put(claimed: u32, row: vec3u) {{
    let record = vec4u({p}invocation, row);
    var slot = claimed;
    {put}{buffers[-1]}[min(slot, arrayLength(&{buffers[-1]}) - 1u)] = record;
}}
fn {p}log(row: vec3u) {{ {p}put({p}claim(), row); }}""")

        x, y, z = entry.workgroup_size
        group, groups = self.builtin("workgroup_id"), self.builtin("num_workgroups")
        before = (
            f"{p}invocation = (({group}.z * {groups}.y + {group}.y) * {groups}.x + {group}.x) "
            f"* {x * y * z}u + {self.builtin('local_invocation_index')};"
        )
        if any(isinstance(n, s.Call) and _builtin(n) == "subgroupBarrier" for n in self._runs):
            before += f" {p}subgroup = subgroupMin({p}invocation);"
        # The count itself could wrap around.
        after = f"if {p}peak >= {MAX_RECORDS}u {{ atomicStore(&{p}head.too_many, 1u); }} "
        if cuts_loops:  # That driver also leaves old data in workgroup memory.
            before += self.zeroing()
            after += self.if_cut(f"{p}head.zero", f"atomicStore(&{p}head.cut, 1u);")
        # A derived layout has only the bindings that wgpu sees used.
        keeps = " ".join(
            f"_ = {'' if each.space == 'handle' else '&'}{self.renamed(each.name)};"
            for each in entry.bindings
        )
        self.added.append(f"fn {p}keep_bindings() {{ {keeps} }}")
        program = self.program(before, f"{after} {p}keep_bindings();")
        return Instrumented(
            program, tuple(self._sites), tuple(self._gaps), self._loads, self._stores
        )


def _builtin(call: s.Call) -> str:
    return "" if call.callee.target else call.callee.name


def _is_atomic(at: Reference) -> bool:
    return isinstance(at.type, t.Scalar) and at.type.atomic
