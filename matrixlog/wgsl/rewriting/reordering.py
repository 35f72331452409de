"""Rewrites an entry point to run as the least friendly driver may run it.

The host launches a few workgroups at a time, and an added buffer tells the kernel which of the
dispatch's workgroups they stand for. So their order is the host's choice. The invocations inside a
workgroup swap ids as well, and `atomicCompareExchangeWeak` can be made to fail for no reason.
"""

from collections.abc import Collection
from math import prod

from matrixlog.wgsl import syntax as s
from matrixlog.wgsl.entry import EntryPoint
from matrixlog.wgsl.inference import scalar_of
from matrixlog.wgsl.references import builtin_name
from matrixlog.wgsl.rewriting.rewrite import Program, Rewriter

PLAN = (
    *("x", "y", "z", "at_once"),
    *("group_first", "group_step", "lane_first", "lane_step", "backwards", "failures"),
    *("zero", "started", "stalled", "cut"),
)
"""The words of the added buffer. Place `n` in the order of launch goes to `first + n * step`,
modulo the count, and from the other end if `backwards`. `failures` is how often a compare-exchange
of one invocation may fail spuriously. `stalled` gets the line of a loop that gave up waiting, and
`cut` is set if the driver ended one."""
MOST_TURNS = 1 << 20
"""A loop that reads atomics gives up after this many, which is about a second on a GPU."""
_UNLIKELY = 0x5BD1E995
"""A failing compare-exchange expects its value with these bits flipped, which will not match."""


def is_atomic_call(node: s.Node) -> bool:
    return isinstance(node, s.Call) and builtin_name(node).startswith("atomic")


def _is_look(node: s.Node) -> bool:
    """Whether `node` is an atomic on which a loop could wait. One that takes a ticket moves on."""
    if not (isinstance(node, s.Call) and is_atomic_call(node)):
        return False
    adds_nothing = getattr(node.arguments[-1], "text", "") in ("0", "0u", "0i")
    return adds_nothing or builtin_name(node) not in ("atomicAdd", "atomicSub")


def reordered(entry: EntryPoint, cuts_loops: bool) -> Program:
    """`entry`, with one added buffer of the words PLAN."""
    return _Reorderer(entry, cuts_loops).finish()


class _Reorderer(Rewriter):
    def __init__(self, entry: EntryPoint, cuts_loops: bool) -> None:
        super().__init__(entry)
        self._plan = f"{self.prefix}plan"
        self._cuts_loops = cuts_loops
        self._bodies: dict[s.Node, s.Loop] = {}  # Of the loops that may wait for an atomic.
        self._uses_subgroups = False
        for declaration in entry.reachable:
            nodes = list(s.walk(declaration))
            unused = {
                each for node in nodes if isinstance(node, s.Block) for each in node.statements
            }
            for node in nodes:
                self._uses_subgroups |= isinstance(node, s.Name) and node.name.startswith(
                    ("subgroup", "quad")
                )
                if isinstance(node, s.Loop) and self._may_wait(node, unused):
                    self._bodies[node.body] = node

    def _may_wait(self, loop: s.Loop, unused: Collection[s.Node]) -> bool:
        called = {getattr(node, "target", None) for node in s.walk(loop)}
        functions = (each for each in called if isinstance(each, s.Function))
        inside = [loop, *(used for each in functions for used in self.entry.shader.reachable(each))]
        return any(_is_look(n) and n not in unused for each in inside for n in s.walk(each))

    def text(self, node: s.Node) -> str:
        p = self.prefix
        if node in self._bodies:
            turns, line = f"{p}turns{node.start}", self.source.line(self._bodies[node].start)
            # The software driver would cut the loop sooner, and lose track of which one it was.
            most = 30_000 if self._cuts_loops else MOST_TURNS
            self.added.append(f"var<private> {turns}: u32;")
            stall = f"atomicMax(&{self._plan}.stalled, {line}u); break;"
            return f"{{ {turns}++; if {turns} > {most}u {{ {stall} }} {self.spliced(node, {})[1:]}"
        if isinstance(node, s.Call) and builtin_name(node) == "atomicCompareExchangeWeak":
            return self._failing(node)
        return self.spliced(node, {})

    def _failing(self, node: s.Call) -> str:
        """A compare-exchange of which every other attempt fails, until `failures` have."""
        pointer, expected, new = node.arguments
        kind = scalar_of(getattr(self.entry.inference.type(pointer), "element", None))
        name = f"{self.prefix}exchange{node.end}"
        self.added.append(f"""
var<private> {name}_tries: u32;
var<private> {name}_unlikely: {kind};
fn {name}_fails() -> bool {{
    return {name}_tries % 2u == 1u && {name}_tries < 2u * {self._plan}.failures;
}}
fn {name}_expected(value: {kind}) -> {kind} {{
    {name}_tries++;
    {name}_unlikely = value ^ {_UNLIKELY};
    return select(value, {name}_unlikely, {name}_fails());
}}
fn {name}_new(value: {kind}) -> {kind} {{
    return select(value, {name}_unlikely, {name}_fails());
}}""")
        given = {expected: "expected", new: "new"}
        return self.spliced(
            node, {n: f"{name}_{what}({self.text(n)})" for n, what in given.items()}
        )

    def finish(self) -> Program:
        p, plan, lanes = self.prefix, self._plan, prod(self.entry.workgroup_size)
        words = ", ".join(f"{w}: {'atomic<u32>' if w in PLAN[-3:] else 'u32'}" for w in PLAN)
        self.add_binding(plan, f"{p}Plan")
        self.added.append(f"""
struct {p}Plan {{ {words} }}
fn {p}moved(place: u32, first: u32, step: u32, count: u32) -> u32 {{
    let moved = (first + place * step) % count;
    return select(moved, count - 1u - moved, {plan}.backwards != 0u);
}}
fn {p}group(launched: u32) -> u32 {{
    // Earlier launches have ended, and each invocation of theirs was counted once.
    let launches = atomicAdd(&{plan}.started, 1u) / ({plan}.at_once * {lanes}u);
    let place = launches * {plan}.at_once + launched;
    return {p}moved(place, {plan}.group_first, {plan}.group_step, {plan}.x * {plan}.y * {plan}.z);
}}""")
        # Kernels take a subgroup for neighbouring invocations, as it is on every driver.
        lane = f"{p}moved({self.launched_lane()}, {plan}.lane_first, {plan}.lane_step, {lanes}u)"
        self.renumber(
            f"{p}group({self.launched()})",
            f"vec3u({plan}.x, {plan}.y, {plan}.z)",
            lane="" if self._uses_subgroups else lane,
        )
        before, after = self.zeroing(), ""
        if self._cuts_loops:
            after = self.if_cut(f"{plan}.zero", f"atomicMax(&{plan}.cut, 1u);")
        return self.program(before, after)
