"""What the source of an entry point says, for the findings and the graphs of all its dispatches."""

from functools import cached_property

from matrixlog.model.accesses import Flow, LoadUse
from matrixlog.wgsl import syntax as s
from matrixlog.wgsl.entry import EntryPoint
from matrixlog.wgsl.facts.atomic_uses import find_uses
from matrixlog.wgsl.facts.axes import UnreadAxes, unread_axes
from matrixlog.wgsl.facts.exchanges import stale_exchanges
from matrixlog.wgsl.facts.influence import Influence
from matrixlog.wgsl.facts.subgroup_width import (
    blind_stores,
    heeds_subgroups,
    narrow_ballots,
    second_stages,
)
from matrixlog.wgsl.rewriting.instrument import Instrumented
from matrixlog.wgsl.rewriting.reaching_reads import find_flow


class SourceFacts:
    """Each fact is worked out when first needed, and names places in the code by their sites."""

    def __init__(self, entry: EntryPoint, instrumented: Instrumented) -> None:
        self.entry = entry
        self.instrumented = instrumented

    @cached_property
    def _influence(self) -> Influence:
        return Influence(self.entry)

    @cached_property
    def flow(self) -> Flow | None:
        """Which reads can reach each write."""
        return find_flow(self.entry, self.instrumented)

    @cached_property
    def uses(self) -> dict[int, LoadUse]:
        """What becomes of each value that an atomic gives."""
        functions = (each for each in self.entry.reachable if isinstance(each, s.Function))
        stale = {call for each in functions for call in stale_exchanges(each)}
        return find_uses(self._influence, self.instrumented.loads, self.instrumented.stores, stale)

    @cached_property
    def unread_axes(self) -> UnreadAxes:
        return unread_axes(self.entry)

    @cached_property
    def blind_stores(self) -> list[tuple[int, int]]:
        """Each subgroup operation and store that together assume a size of subgroup."""
        sites = self.instrumented.stores
        found = ((each.call, each.store) for each in blind_stores(self.entry, self._influence))
        return sorted({(sites[a], sites[b]) for a, b in found if a in sites and b in sites})

    @cached_property
    def narrow_ballots(self) -> list[int]:
        """The ballots that lose the votes of a subgroup of more than 32."""
        sites = self.instrumented.stores
        return sorted(sites[c] for c in narrow_ballots(self.entry, self._influence) if c in sites)

    @cached_property
    def second_stages(self) -> list[int]:
        """The subgroup operations that combine the parts of all subgroups in one go."""
        sites = self.instrumented.stores
        return sorted({sites[c] for c in second_stages(self.entry, self._influence) if c in sites})

    @cached_property
    def heeds_subgroups(self) -> bool:
        return heeds_subgroups(self.entry, self._influence)

    @cached_property
    def scattered(self) -> set[str]:
        """The bindings that are written at places which come from the data, as by a compaction."""
        graph = self._influence
        from_data = graph.reach([graph.storage], decisions=True)
        return {
            each.variable.name
            for each in graph.operations
            if each.variable
            and each.writes
            and not from_data.isdisjoint((each.index, each.control))
        }
