"""The WGSL that writes the access log, and the table of the sites that write to it."""

import re
from dataclasses import dataclass
from typing import Any

from matrixlog.model.accesses import AccessSite, Act
from matrixlog.wgsl import syntax as s
from matrixlog.wgsl import types as t
from matrixlog.wgsl.entry import EntryPoint
from matrixlog.wgsl.rewriting.rewrite import Rewriter

RECORD_BYTES = 16
HEADER_BYTES = 2 * RECORD_BYTES
"""The count of records, two flags and a zero; then the workgroup counts of a folded dispatch."""
MAX_RECORDS = 50_000_000
"""Of one dispatch. Analysis takes about 100 bytes of memory for each."""

_LONGEST_TEXT = 400  # Characters of a site's source. Generated kernels have lines of megabytes.
_MORE_NAMES_WE_USE = re.compile(r"vec[234][if]|abs|dot|tanh|pow|atan2|sin|cos|tan")


@dataclass(frozen=True)
class Gap:
    """Something that the log does not cover."""

    line: int
    text: str
    variable: str = ""


class LogRewriter(Rewriter):
    """A rewriter whose added code can make records. Added names begin with `prefix`."""

    def __init__(self, entry: EntryPoint) -> None:
        super().__init__(entry)
        self.sites: list[AccessSite] = []
        self.loads: dict[s.Node, int] = {}
        self.stores: dict[s.Node, int] = {}
        self.twins: dict[int, tuple[int, ...]] = {}
        self.gaps: list[Gap] = []
        self._defined: set[str] = set()

    def renamed(self, name: str) -> str:
        if _MORE_NAMES_WE_USE.fullmatch(name):
            return f"{self.prefix}own_{name}"
        return super().renamed(name)

    def site(self, act: Act, node: s.Node, **details: Any) -> int:
        """Add a site for `node`, and return its number."""
        text = self.source.text[node.start : min(node.end, node.start + _LONGEST_TEXT)]
        line = self.source.line(node.start)
        self.sites.append(AccessSite(act=act, line=line, text=" ".join(text.split()), **details))
        return len(self.sites) - 1

    def gap(self, node: s.Node, what: str, why: str) -> None:
        line = self.source.line(node.start)
        self.gaps.append(Gap(line, f"{what} at line {line} {why}"))

    def function(self, key: int | str, signature: str, body: str) -> str:
        """The name of an added function. There is one for each `key`, such as a site."""
        name = f"{self.prefix}fn_{re.sub(r'[^A-Za-z0-9]', '_', str(key))}"
        if name not in self._defined:
            self._defined.add(name)
            self.added.append(f"fn {name}{signature} {{ {body} }}")
        return name

    def through(self, key: int | str, kind: t.Type, body: str, value: str) -> str:
        """`value`, passed through a function that runs `body`, in which it is `{prefix}value`."""
        name, spelled = f"{self.prefix}value", self.spelled(kind)
        signature = f"({name}: {spelled}) -> {spelled}"
        return f"{self.function(key, signature, f'{body} return {name};')}({value})"

    def after(self, key: int | str, body: str, value: str) -> str:
        """`value`, whose type need not be known, with `body` run once it is worked out."""
        return f"array({value})[{self.function(key, '() -> u32', f'{body} return 0u;')}()]"

    def add_log(self, parts: int) -> None:
        """Declare the log, in `parts` buffers, and the functions that write it.

        `log(row)` writes a record of a site, an offset and a value. `claim(n)` reserves `n`
        neighbouring records, which `put(slot, row)` fills.
        """
        p = self.prefix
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
    count: atomic<u32>, too_many: atomic<u32>, cut: atomic<u32>, zero: u32, grid: vec3u,
    records: array<vec4u>,
}}
var<private> {p}invocation: u32;
var<private> {p}peak: u32;
fn {p}claim(count: u32) -> u32 {{
    let slot = atomicAdd(&{p}head.count, count);
    {p}peak = max({p}peak, slot);
    return slot;
}}
fn {p}put(claimed: u32, row: vec3u) {{
    let record = vec4u({p}invocation, row);
    var slot = claimed;
    {put}{buffers[-1]}[min(slot, arrayLength(&{buffers[-1]}) - 1u)] = record;
}}
fn {p}log(row: vec3u) {{ {p}put({p}claim(1u), row); }}""")
