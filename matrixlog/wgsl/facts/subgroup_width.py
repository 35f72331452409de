"""Finds code that is right only for one size of subgroup.

A subgroup has from 4 to 128 invocations, as the driver chooses. A sum over it is therefore a part
of unknown size, and code that stores it must ask which part it has, or add it to a total once for
each subgroup. An override counts as asking, since the host can set it from the adapter.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from matrixlog.wgsl import syntax as s
from matrixlog.wgsl.entry import EntryPoint
from matrixlog.wgsl.facts.influence import Influence, Operation

SMALLEST = 4
"""The least size that WGSL allows a subgroup."""
_COMBINING = tuple(
    f"subgroup{way}{name}"
    for way in ("", "Inclusive", "Exclusive")
    for name in ("Add", "Mul", "Min", "Max", "And", "Or", "Xor", "Ballot")
)
_BY_LANE = ("subgroupBroadcast", *(f"subgroupShuffle{way}" for way in ("", "Xor", "Up", "Down")))
_SIZES = ("subgroup_size", "num_subgroups")
_LANES = ("subgroup_invocation_id", "local_invocation_index", "local_invocation_id")
_SETTLING = ("atomicMin", "atomicMax", "atomicOr", "atomicAnd")
"""It does not matter how often, or in what parts, these get their operands."""


@dataclass(frozen=True)
class BlindStore:
    """A store of a subgroup's result that takes no account of the subgroup's size."""

    call: s.Node
    store: s.Node


def _knowing(entry: EntryPoint, graph: Influence) -> list[int]:
    """The nodes that know the size of a subgroup."""
    size = entry.function.attribute("workgroup_size")
    shape = {getattr(each, "target", None) for each in s.walk(size)} if size else set()
    settable = (node for each, node in graph.overrides.items() if each not in shape)
    return [*settable, *(graph.inputs.get(name, 0) for name in _SIZES)]


def _results(graph: Influence, *starts: str) -> Iterator[int]:
    return (each.result for each in graph.operations if each.name.startswith(starts))


def blind_stores(entry: EntryPoint, graph: Influence) -> Iterator[BlindStore]:
    """The stores whose value depends on the size of a subgroup, and whose place does not."""
    placing = [*_knowing(entry, graph), graph.inputs.get("subgroup_id", 0)]
    placed = graph.reach([*placing, *_results(graph, "atomic")], decisions=True)
    electing = [graph.inputs.get("subgroup_invocation_id", 0), *_results(graph, "subgroup")]
    elected = placed | graph.reach(electing, decisions=True)

    def is_blind(store: Operation) -> bool:
        if store.name in ("atomicAdd", "atomicSub", "atomicXor", "atomicCompareExchangeWeak"):
            return store.control not in elected
        parts = (store.control, store.index, *store.operands)
        return store.name not in _SETTLING and placed.isdisjoint(parts)

    stores = [each for each in graph.operations if each.writes and is_blind(each)]
    for call in graph.operations if stores else ():
        if call.name in _COMBINING and call.control not in placed:
            computed = graph.reach([call.result], decisions=False)
            first = next((each for each in stores if each.operands[-1] in computed), None)
            if first:
                yield BlindStore(call.node, first.node)


def blind_shuffles(entry: EntryPoint, graph: Influence) -> set[s.Node]:
    """The calls that name a lane, or a distance between two, without knowing their number."""
    known = [
        *_knowing(entry, graph),
        *_results(graph, "subgroupBallot", "subgroupMin", "subgroupMax"),
    ]
    sized = graph.reach(known, decisions=True)
    relative = graph.reach([graph.inputs.get("subgroup_invocation_id", 0)], decisions=False)
    return {
        each.node
        for each in graph.operations
        if each.name in _BY_LANE
        and sized.isdisjoint((each.control, each.operands[-1]))
        and each.operands[-1] not in relative
    }


def narrow_ballots(entry: EntryPoint, graph: Influence) -> Iterator[s.Node]:
    """The ballots of which only the first 32 votes are used, by code that never asks the size."""
    sized = graph.reach(_knowing(entry, graph), decisions=True)
    if any(not sized.isdisjoint((e.control, e.index, *e.operands)) for e in graph.operations):
        return
    nodes = [node for each in entry.reachable for node in s.walk(each)]
    first_words = {
        node.base for node in nodes if isinstance(node, s.Member) and node.name in ("x", "r")
    }
    for call in {each.node for each in graph.operations if each.name == "subgroupBallot"}:
        names = [node for node in nodes if isinstance(node, s.Value) and node.value is call]
        uses = [node for node in nodes if isinstance(node, s.Name) and node.target in names]
        if first_words.issuperset(uses or [call]):
            yield call


def second_stages(entry: EntryPoint, graph: Influence) -> Iterator[s.Node]:
    """The calls in which one subgroup combines the parts of all, with a lane for each part.

    That needs no more subgroups than lanes. A kernel may have seen to it if it has a third stage,
    loops as often as the size asks, branches on the size, or adds up the outcome atomically.
    """
    knowing = _knowing(entry, graph)
    if not graph.reach(knowing, decisions=True).isdisjoint(graph.loops):
        return
    calls = [each for each in graph.operations if each.name in _COMBINING and each.operands]
    borders = {*graph.workgroup_memory, *(each.result for each in calls)}

    def derived(*starts: int) -> set[int]:
        """What one invocation computes from `starts`, with no help from another."""
        return graph.reach(starts, decisions=False, avoid=borders)

    def stores(call: Operation) -> list[Operation]:
        computed = derived(call.result)
        return [each for each in graph.operations if each.writes and each.operands[-1] in computed]

    sized, numbered = derived(*knowing), derived(graph.inputs.get("subgroup_id", 0))
    by_lane = derived(*(graph.inputs.get(name, 0) for name in _LANES))
    by_subgroup = numbered | (sized & by_lane)
    chosen = graph.reach(graph.conditions & (sized - by_lane - numbered), decisions=True)
    parts = {each.memory for call in calls for each in stores(call) if each.index in by_subgroup}
    gathered = derived(
        *(e.value for e in graph.reads if e.memory in parts and e.place in by_lane - by_subgroup)
    )
    found = [each for each in calls if each.operands[0] in gathered and each.control not in chosen]
    onward = (each for call in found for each in stores(call))
    if not any(e.name.startswith("atomic") or (e.memory in parts and e.index in by_subgroup)
               for e in onward):  # fmt: skip
        yield from (each.node for each in found)


def heeds_subgroups(entry: EntryPoint, graph: Influence) -> bool:
    """Whether the kernel has any way to know which invocations form its subgroup."""
    own = (graph.inputs.get(name, 0) for name in ("subgroup_id", "subgroup_invocation_id"))
    results = (each.result for each in graph.operations if each.name != "subgroupBarrier"
               and each.name.startswith("subgroup"))  # fmt: skip
    known = graph.reach([*_knowing(entry, graph), *own, *results], decisions=True)
    return any(not known.isdisjoint((e.control, e.index, *e.operands)) for e in graph.operations)
