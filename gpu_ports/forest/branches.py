"""The forest as generated WGSL: an if/else for each split, with its threshold as a literal."""

from collections.abc import Iterator, Sequence

import numpy as np

import matrixlog as ml
from gpu_ports.common.errors import InputError
from gpu_ports.common.kernels import shader
from gpu_ports.forest.ballots import FILES, Ballot, Ballots, layout
from gpu_ports.forest.samples import Samples

MAX_DEPTH = 60  # Compilers bound the nesting of blocks.
MAX_TREE_NODES = 20_000
MAX_NODES = 100_000
_MODULE_NODES = 2_500  # Compile time grows faster than the size of a module.


def _statements(ballot: Ballot) -> Iterator[str]:
    tree, rows = ballot.tree, np.cumsum(ballot.tree.is_leaf) - 1

    def below(node: int) -> Iterator[str]:
        if tree.is_leaf[node]:
            votes = ballot.votes[rows[node]]
            yield " ".join(f"v{c // 4}.{'xyzw'[c % 4]} += {votes[c]}u;" for c in votes.nonzero()[0])
            return
        wrap = " + NANS" if tree.missing_left[node] else ""
        yield f"if k{tree.feature[node]}{wrap} <= {ballot.limits[node]}u {{"
        yield from below(tree.left[node])
        yield "} else {"
        yield from below(tree.right[node])
        yield "}"

    return below(0)


def source(batch: Sequence[Ballot], quads: int, add: bool) -> str:
    """An entry point that casts the votes of `batch`. Only numbers go into the text."""
    columns = np.unique(np.concatenate([tree.feature[~tree.is_leaf] for tree, *_ in batch]))
    lines = [
        "@compute @workgroup_size(WIDE, HIGH)",
        "fn branch(@builtin(global_invocation_id) id: vec3u) {",
        "if id.x >= samples.width || id.y >= samples.height { return; }",
        "let start = first_value(id.xy);",
        *(f"let k{c} = key_at(start, {c}u);" for c in columns),
        *(f"var v{quad} = vec4u();" for quad in range(quads)),
        *(line for ballot in batch for line in _statements(ballot)),
        *(f"cast_votes(id.xy, {quad}u, v{quad}, {str(add).lower()});" for quad in range(quads)),
        "}",
    ]
    return "\n".join(lines)


class Branches:
    def __init__(self, ballots: Ballots) -> None:
        advice = 'Use form="buffer"'
        if (nodes := sum(len(each.limits) for each in ballots.trees)) > MAX_NODES:
            raise InputError(
                f"{nodes:,} nodes exceed the {MAX_NODES:,} of generated code. {advice}"
            )
        for tree, *_ in ballots.trees:
            if tree.depth > MAX_DEPTH or len(tree.left) > MAX_TREE_NODES:
                raise InputError(
                    f"{tree.name} has {len(tree.left):,} nodes and depth {tree.depth}; generated "
                    f"code allows {MAX_TREE_NODES:,} and {MAX_DEPTH}. {advice}"
                )
        batches = ballots.batches(lambda each: len(each.limits) / _MODULE_NODES)
        self._sources = [source(each, ballots.quads, n > 0) for n, each in enumerate(batches)]

    def __call__(self, samples: Samples, votes: ml.DeviceArray) -> None:
        shape, workgroups = layout(samples, 8, 32)
        for text in self._sources:
            kernel = shader(*FILES, generated=text).entry(**shape)
            kernel(samples.bindings, votes=votes, workgroups=workgroups)
