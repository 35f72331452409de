"""Works out what the source does with each value that it gets from an atomic.

That is what tells a flag, a ticket or a compare-exchange loop from a counter that is read too soon.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from matrixlog.model.accesses import LoadUse
from matrixlog.wgsl import syntax as s
from matrixlog.wgsl.facts.exchanges import COMPARE_EXCHANGE
from matrixlog.wgsl.facts.influence import Influence, Operation

_SETTLING = ("atomicMin", "atomicMax", "atomicOr", "atomicAnd")
"""An old value of a variable that goes back into it through one of these does no harm."""


def find_uses(
    graph: Influence,
    loads: Mapping[s.Node, int],
    stores: Mapping[s.Node, int],
    stale: Collection[s.Node],
) -> dict[int, LoadUse]:
    """The use of each atomic's value, by its site.

    `loads` and `stores` have the nodes' sites, and `stale` is from `stale_exchanges`.
    """
    copies: defaultdict[s.Node, list[Operation]] = defaultdict(list)
    for each in graph.operations:
        if each.name.startswith("atomic") and each.node in loads:
            copies[each.node].append(each)
    writes = [each for each in graph.operations if each.writes and each.node in stores]
    exchanges = {
        each.operands[0] for each in graph.operations if not each.variable and each.operands
    }
    influenced = {
        node: graph.reach((each.result for each in these), decisions=True)
        for node, these in copies.items()
    }

    def sites(operations: Iterable[Operation]) -> tuple[int, ...]:
        return tuple(sorted({stores[each.node] for each in operations}))

    def use(node: s.Node) -> LoadUse:
        these, decided = copies[node], influenced[node]
        computed = graph.reach((each.result for each in these), decisions=False)
        own = [each for each in writes if any(map(each.overlaps, these))]
        results = [each for each in writes if each.variable and each.variable.space != "workgroup"]
        own_stores = [each for each in own if each.name in ("atomicStore", "atomicExchange")]
        counted = {each.control for each in writes if each.name in ("atomicAdd", "atomicSub")}
        polled = any(each.control in decided for each in these)
        tested = not decided.isdisjoint(graph.conditions)

        def unguarded(exchange: Operation) -> bool:
            """Whether a compare-exchange lets a change since this load go unnoticed."""
            if exchange.node not in loads and not polled:  # Nobody looks at it, or repeats it.
                return True
            return not tested and (exchange.node in stale or exchange.operands[0] not in computed)

        return LoadUse(
            tested=tested,
            polled=polled,
            confirmed=these[0].name == COMPARE_EXCHANGE
            or any(e.name == COMPARE_EXCHANGE and not computed.isdisjoint(e.operands) for e in own),
            signalled=any(
                each.control in reached
                for other, reached in influenced.items()
                if other is not node
                for each in these
            ),
            guards_update=any(each.control in decided for each in own),
            passed_on=not decided.isdisjoint(graph.workgroup_memory | exchanges),
            computes=sites(
                each
                for each in results
                if not computed.isdisjoint((each.index, *each.operands))
                and not (each in own and each.name in _SETTLING)
            ),
            decides=sites(
                each
                for each in results
                if each not in own
                and not decided.isdisjoint((each.control, each.index, *each.operands))
            ),
            stored_back=sites(
                each
                for each in own
                if each.operands[-1] in computed
                and (each in own_stores or (each.name == COMPARE_EXCHANGE and unguarded(each)))
            ),
            releases=sites(
                each
                for each in writes
                if these[0].name in ("atomicAdd", "atomicSub") and each.control in decided
            ),
            claims=sites(
                each
                for each in own_stores
                if each.guard in computed and each.control in counted and each.node not in loads
            ),
        )

    return {loads[node]: use(node) for node in copies}
