"""The forest as data in buffers, which one fixed kernel walks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import matrixlog as ml
from gpu_ports.common.errors import InputError
from gpu_ports.common.kernels import ceil_div, shader
from gpu_ports.forest.ballots import FILES, Ballot, Ballots, layout
from gpu_ports.forest.samples import Samples

_QUADS = 4  # Of classes, in registers. More classes take further walks.
_TURNS = 1 << 14  # Of an invocation's loops in one dispatch. Lavapipe cuts them at 65,535.
_WAYS = 4  # Trees that the kernel walks at once.
# Staging pays where neighbours read different columns, as in a table. But it takes workgroup
# memory: with 147 columns an H100 held so few invocations that direct reads were far faster.
_MOST_STAGED = 32


class _Batch(NamedTuple):
    trees: int
    nodes: ml.DeviceArray
    leaves: dict[range, ml.DeviceArray]
    """By the quads that they hold."""


def _pack(batch: Sequence[Ballot], bits: int) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    """The nodes as walk.wgsl reads them, and the distinct votes of the leaves."""
    votes = np.pad(np.concatenate([ballot.votes for ballot in batch]), ((0, 1), (0, 0)))
    # As one opaque cell each, rows sort several times as fast as with `axis=0`.
    distinct, rows = np.unique(votes.view(f"V{votes[0].nbytes}")[:, 0], return_inverse=True)
    free = _WAYS * ceil_div(len(batch), _WAYS)
    nodes = np.zeros((free + sum(len(ballot.limits) - 1 for ballot in batch), 2), np.uint32)
    nodes[len(batch) : free, 0] = rows[-1]
    for root, (tree, limits, own) in enumerate(batch):
        place = np.empty(len(limits), np.int64)
        place[tree.order] = np.append(root, free + np.arange(len(limits) - 1))
        free += len(limits) - 1
        split = ~tree.is_leaf
        link = place[tree.left[split]] << 1 | tree.missing_left[split]
        nodes[place[split]] = np.stack([limits[split], link << bits | tree.feature[split]], 1)
        nodes[place[tree.is_leaf], 0], rows = rows[: len(own)], rows[len(own) :]
    return nodes, distinct.view(np.uint32).reshape(len(distinct), -1)


class Walk:
    def __init__(self, ballots: Ballots) -> None:
        self._columns = ballots.columns
        self._bits = (ballots.columns - 1).bit_length()
        binding = ml.device().limits["max-storage-buffer-binding-size"]
        room = min((1 << 31) >> self._bits, binding // (8 * min(ballots.quads, _QUADS) + 8)) - _WAYS
        for tree, *_ in ballots.trees:
            if len(tree.left) > room:
                raise InputError(
                    f"{tree.name} has {len(tree.left):,} nodes, and with {ballots.columns:,} "
                    f"features the limit for one tree on this adapter is {room:,}"
                )
        quads = [range(ballots.quads)[n : n + _QUADS] for n in range(0, ballots.quads, _QUADS)]
        self._batches = []
        for batch in ballots.batches(
            lambda each: max(len(each.limits) / room, (each.tree.depth + 2 * _QUADS) / _TURNS)
        ):
            nodes, votes = _pack(batch, self._bits)
            leaves = {q: ml.DeviceArray(votes[:, 4 * q.start : 4 * q.stop]) for q in quads}
            self._batches.append(_Batch(len(batch), ml.DeviceArray(nodes), leaves))

    def __call__(self, samples: Samples, votes: ml.DeviceArray) -> None:
        staged = self._columns if self._columns <= _MOST_STAGED else 0
        # Pixels in a patch tend to take the same branches, but direct reads want whole lines.
        shape, workgroups = layout(samples, 8 if staged else 32, 8)
        module = shader("forest/walk.wgsl", *FILES, finite_loops=True)  # A Tree has no cycle.
        for number, batch in enumerate(self._batches):
            for quads, leaves in batch.leaves.items():
                module.entry(COLUMN_BITS=self._bits, QUADS=len(quads), STAGED=staged, **shape)(
                    samples.bindings,
                    votes=votes,
                    nodes=batch.nodes,
                    leaves=leaves,
                    batch={"trees": batch.trees, "first_quad": quads.start, "add": min(number, 1)},
                    workgroups=workgroups,
                )
