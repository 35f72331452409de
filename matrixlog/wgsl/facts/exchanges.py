"""Finds calls of `atomicCompareExchangeWeak` that are written in a way which can lose an update.

The type of its result has no name, so a result never leaves the function that made the call.
"""

from collections.abc import Iterator

from matrixlog.wgsl import syntax as s
from matrixlog.wgsl.references import builtin_name

COMPARE_EXCHANGE = "atomicCompareExchangeWeak"


def _exchanges(node: s.Node) -> Iterator[s.Call]:
    for each in s.walk(node):
        if isinstance(each, s.Call) and builtin_name(each) == COMPARE_EXCHANGE:
            yield each


def unchecked_exchanges(function: s.Function) -> dict[s.Node, s.Call]:
    """Each `.old_value` of a call whose result is used in no other way, and that call."""
    if not (calls := list(_exchanges(function))):
        return {}
    nodes = list(s.walk(function))
    members = {s.bare(each.base): each for each in nodes if isinstance(each, s.Member)}
    found: dict[s.Node, s.Call] = {}
    for call in calls:
        named = [e for e in nodes if isinstance(e, s.Value) and e.value and s.bare(e.value) is call]
        uses: list[s.Expression]
        uses = [each for each in nodes if isinstance(each, s.Name) and each.target in named]
        read = [members.get(each) for each in uses or [call]]
        if all(each and each.name == "old_value" for each in read):
            found.update({each: call for each in read if each})
    return found


def stale_exchanges(function: s.Function) -> set[s.Node]:
    """The calls in a loop that expect another value in each turn, and offer the same new one."""
    found: set[s.Node] = set()
    for loop in s.walk(function):
        if isinstance(loop, s.Loop) and (calls := list(_exchanges(loop))):
            changing = _changed_in(loop)
            for call in calls:
                _, expected, new = (_varies(each, changing) for each in call.arguments)
                if expected and not new:
                    found.add(call)
    return found


def _changed_in(loop: s.Loop) -> set[s.Node | None]:
    """The declarations that `loop` makes, assigns to, or takes the address of."""
    changed: set[s.Node | None] = set()
    for node in s.walk(loop):
        place: s.Node | None = None
        if isinstance(node, s.Value):
            changed.add(node)
        elif isinstance(node, s.Assign):
            place = node.target
        elif isinstance(node, s.Unary) and node.operator == "&":
            place = node.operand
        while place and not isinstance(place, s.Name):
            place = next(s.children(place), None)
        if isinstance(place, s.Name):
            changed.add(place.target)
    return changed - {None}


def _varies(value: s.Expression, changing: set[s.Node | None]) -> bool:
    """Whether `value` may differ between turns. Pointers and private variables may."""
    return any(
        (isinstance(node, s.Unary) and node.operator == "*")
        or (
            isinstance(node, s.Name)
            and (
                node.target in changing
                or isinstance(node.target, s.Function)
                or (isinstance(node.target, s.Value) and "private" in node.target.qualifiers)
            )
        )
        for node in s.walk(value)
    )
