"""Finds the axes of a dispatch along which an entry point cannot tell its invocations apart."""

from dataclasses import dataclass

from matrixlog.wgsl import syntax as s
from matrixlog.wgsl.constants import swizzle
from matrixlog.wgsl.entry import EntryPoint
from matrixlog.wgsl.facts.influence import builtin_inputs

_ALL = frozenset(range(3))


@dataclass(frozen=True)
class UnreadAxes:
    """Axes, 0 to 2, whose ids the kernel never reads."""

    of_grid: frozenset[int]
    """Workgroups that differ only along these do the very same."""
    of_workgroup: frozenset[int]
    """So do the invocations of a workgroup that differ only along these."""


def unread_axes(entry: EntryPoint) -> UnreadAxes:
    """Any use of an id other than picking components, or passing it on, counts as reading all."""
    parents = {
        child: node
        for declaration in entry.reachable
        for node in s.walk(declaration)
        for child in s.children(node)
    }

    def uses(declared: s.Value) -> list[s.Node]:
        return [node for node in parents if isinstance(node, s.Name) and node.target is declared]

    def axes(node: s.Node, member: str = "") -> frozenset[int]:
        """The axes read through `node`: an id, or with `member` a struct that has one there."""
        onward: list[s.Node] = []
        match parent := parents[node]:
            case s.Member() if member:
                return axes(parent) if parent.name == member else frozenset()
            case s.Member():
                return frozenset(swizzle(parent.name) or _ALL)
            case s.Value():
                onward = uses(parent)
            case s.Call(callee=s.Name(target=s.Function() as function)):
                onward = uses(function.parameters[parent.arguments.index(node)])  # type: ignore[arg-type]
            case s.Parenthesis():
                onward = [parent]
            case _:
                return _ALL
        return frozenset().union(*(axes(each, member) for each in onward))

    read: dict[str, frozenset[int]] = {}
    for parameter, holder, name in builtin_inputs(entry):
        member = "" if holder is parameter else holder.name
        read[name] = frozenset().union(*(axes(each, member) for each in uses(parameter)))

    def unread(*names: str) -> frozenset[int]:
        return _ALL.difference(*(read.get(name, ()) for name in ("global_invocation_id", *names)))

    linear = ("local_invocation_index", "subgroup_invocation_id", "subgroup_id")
    return UnreadAxes(unread("workgroup_id"), unread("local_invocation_id", *linear))
