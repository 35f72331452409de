"""What a function does with the values of its inputs, besides arithmetic."""

from dataclasses import dataclass

import numpy as np

from matrixlog.analysis.cells.needs import gather
from matrixlog.analysis.graph import Graph
from matrixlog.model.recording import INDEXED_OPS, Number

_ORDERINGS = ("less", "less_equal", "greater", "greater_equal")
_SEARCHES = ("equal", "not_equal", "searchsorted", "digitize", "interp", "isin", "unique")


@dataclass(frozen=True)
class Use:
    """The ways in which a function uses one input array."""

    indexes: bool
    """Whether an index is computed from its values."""
    indexes_itself: bool
    """Whether it is read at such an index, as a linked list is."""
    moves_itself: bool
    """Whether its values decide where its values go, as in a sort."""
    bounds: bool
    """Whether it decides where a loop starts or ends."""
    is_searched: bool
    """Whether it is tested for equality, or ordered against something other than itself."""


def uses_of(graph: Graph, names: list[str]) -> dict[str, Use]:
    """Find how each of the named inputs is used, from where its values flow in the graph."""
    recording = graph.recording
    is_input = recording.nodes_with(["input"])
    inputs = np.flatnonzero(is_input)
    seeds: dict[int, int] = {}
    for bit, name in enumerate(names):
        inside = graph.positions(name)[recording.address[inputs]] >= 0
        seeds |= dict.fromkeys(inputs[inside].tolist(), 1 << bit)

    left, right, indexed = recording.left, recording.right, recording.nodes_with(INDEXED_OPS)
    places = {
        "index": indexed & (right != 0),
        "load": recording.nodes_with(["load"]) & is_input[left],
        "move": indexed & (right != 0),
        "bound": recording.nodes_with(["range", "branch"])
        & (recording.number[left] != Number.BOOL),
        "order": recording.nodes_with(_ORDERINGS),
        "search": recording.nodes_with(_SEARCHES),
    }
    nodes = np.concatenate([np.flatnonzero(mask) for mask in places.values()])
    labels = [label for label, mask in places.items() for _ in range(mask.sum())]
    wanted = np.stack([left[nodes], right[nodes]], axis=1).ravel()
    sets = gather(recording, seeds, wanted, left, right * ~indexed)

    # `a` and `b` have a bit for each input that flows into a node's left and right operand.
    found = dict.fromkeys(places, 0)
    for label, a, b in set(zip(labels, sets[::2], sets[1::2], strict=True)):
        found[label] |= {"index": b, "bound": a, "order": a ^ b, "search": a | b}.get(label, a & b)
    searched = found["order"] | found["search"]
    columns = (found["index"], found["load"], found["move"], found["bound"], searched)
    return {name: Use(*(bool(x >> bit & 1) for x in columns)) for bit, name in enumerate(names)}
