"""What is known of a value's way through a narrow format: where it was converted, how often."""

from collections.abc import Iterable
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Route:
    """What may have happened to a value on any of the paths by which it came."""

    moved: frozenset[str] = frozenset()
    """The bindings from which it came with no arithmetic."""
    converted: frozenset[str] = frozenset()
    """The bindings whose values were narrowed before any arithmetic."""
    between: float = 0
    """The most narrowings on one path that had arithmetic both before and after. May be inf."""
    computed: bool = False
    """Whether the last thing on some path was arithmetic."""
    result: float = 0
    """If some path has arithmetic and ends in a narrowing, the most narrowings on it. Else 0."""

    def __bool__(self) -> bool:
        """Whether anything was narrowed."""
        return bool(self.converted or self.between or self.result)

    def narrowed(self) -> "Route":
        converted = self.converted | self.moved
        result = max(self.result, self.between + 1 if self.computed else 0)
        return replace(self, converted=converted, computed=False, result=result)

    def after_arithmetic(self, roundings: float = 0) -> "Route":
        return Route(frozenset(), self.converted, max(self.between, self.result) + roundings, True)


def joined(routes: Iterable[Route]) -> Route:
    """The route of a value that may have come by any of `routes`."""
    routes = list(routes)
    return Route(
        frozenset().union(*(each.moved for each in routes)),
        frozenset().union(*(each.converted for each in routes)),
        max((each.between for each in routes), default=0),
        any(each.computed for each in routes),
        max((each.result for each in routes), default=0),
    )


@dataclass(frozen=True)
class Routes:
    """How one format touches what an entry point writes and decides."""

    stores: dict[int, Route]
    """By line, the stores to bindings."""
    decisions: Route
    """The operands of all comparisons, roundings and conversions to an integer."""
    computes: bool
    """Whether there is arithmetic in the format itself, which only f16 has."""
