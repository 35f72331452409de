"""One traced run of the CPU function."""

from functools import cached_property
from typing import Any

import numpy as np

from matrixlog.analysis.passes import skip
from matrixlog.analysis.tolerance import Accuracy, Tolerance
from matrixlog.check.arguments import Arguments
from matrixlog.check.cells import as_array, find
from matrixlog.check.errors import CheckError
from matrixlog.check.launch import Expected
from matrixlog.model.recording import Ints, Mask, Number, Recording
from matrixlog.tracer import record
from matrixlog.tracer.shadows import AnyArray

MOVES = ("copy", "cast", "load", "store", "merge", "select")
"""The operations that hand on their left operand."""


def sources(recording: Recording) -> Ints:
    """For each node, the one that made its value, before it was copied, loaded or stored."""
    return skip(recording, recording.nodes_with(MOVES) & (recording.left != 0))


class Reference:
    """Traces the CPU function on `arguments`. It changes them, so they must be a private copy."""

    def __init__(self, arguments: Arguments, max_accesses: int | None = None) -> None:
        with arguments.randomness.replayed():
            self.trace = record(
                arguments.cpu, arguments.args, arguments.kwargs, max_accesses, every_float=True
            )
        self.recording, self.graph = self.trace.recording, self.trace.graph
        self.roots: dict[str, Any] = arguments.named() | {"return": self.trace.result}
        self.outputs = self.graph.outputs()
        self.accuracy = Accuracy()
        """Of the GPU. To be set before `tolerance` is used."""

    @cached_property
    def values(self) -> dict[str, AnyArray]:
        """A copy of each argument and result as it was at the end, by name."""
        values = {}
        for name in dict.fromkeys([*self.outputs, *self.graph.inputs()]):
            value = find(self.roots, name)
            if (array := as_array(value)) is not None:
                values[name] = array
            elif name in self.outputs:
                raise CheckError(
                    f"{self.recording.name} leaves a {type(value).__name__} in `{name}` that is "
                    "not an array of numbers, so it cannot be compared. Use an array or a list."
                )
        computes = self.graph.from_data & self.recording.nodes_with(["store"])
        if not self.outputs and (computes.any() or not values):
            raise CheckError(
                f"{self.recording.name} writes to no argument and returns no numbers, so there is "
                "nothing to compare. Pass its output array as an argument, or return it."
            )
        return values

    @cached_property
    def expected(self) -> Expected:
        """What a Launch has to know of this run."""
        arrays = self.recording.arrays
        returned = {
            name: self.values[name]
            for name in self.outputs
            if arrays[name].role == "returned" and not self.argument_behind(name)
        }
        variables = {
            local: name
            for name in returned
            for local, array in arrays.items()
            if np.array_equal(array.addresses, arrays[name].addresses)
        }
        return Expected(self.recording.name, self.outputs, self.trace.result, returned, variables)

    @cached_property
    def has_floats(self) -> bool:
        return bool((self.recording.number >= Number.FLOAT).any())

    @cached_property
    def tolerance(self) -> Tolerance:
        return Tolerance(self.recording, self.accuracy)

    @property
    def used_tolerance(self) -> bool:
        """Whether any comparison needed the tolerance. It is not worked out while all are exact."""
        return "tolerance" in vars(self)

    def nodes(self, name: str) -> Ints:
        """The node that each cell of `values[name]` held at the end, with a last axis of parts."""
        nodes, shape = self.graph.final_nodes(name), self.values[name].shape
        if nodes.shape[:-1] == shape:
            return nodes
        # A list that shrank keeps its old length in the trace.
        if nodes.ndim == len(shape) + 1 and all(np.greater_equal(nodes.shape[:-1], shape)):
            return nodes[tuple(map(slice, shape))]
        return np.resize(nodes, (*shape, 1))

    def holds(self, name: str, ops: str) -> Mask:
        """For each cell, whether its final value came from one of `ops`, as in "input empty"."""
        sites = self.recording.site[self.graph.origin[self.nodes(name)]]
        return np.asarray(self.recording.sites_with(ops.split())[sites].all(axis=-1))

    def written(self, name: str) -> Mask:
        """For each cell, whether the function wrote to it."""
        return ~self.holds(name, "input outside parameter empty")

    def computes(self, what: str) -> bool:
        """Whether the run met a "nan" or an "inf" of its own making. False for anything else."""
        if what not in ("nan", "inf"):
            return False
        recording = self.recording
        is_such = (np.isnan if what == "nan" else np.isinf)(recording.value)
        is_such &= recording.number >= Number.FLOAT
        is_made = is_such & ~is_such[recording.left] & ~is_such[recording.right]
        return bool((is_made & (recording.left != 0)).any())

    def results(self) -> dict[str, AnyArray]:
        """For each output, the values of the cells that the function wrote or returned, flat."""
        return {
            name: self.values[name][
                ~self.holds(name, "empty") if name in self.expected.returned else self.written(name)
            ]
            for name in self.outputs
            if not self.argument_behind(name)
        }

    def argument_behind(self, name: str) -> str | None:
        """If the result `name` is just one of the arguments, returned, that argument's name."""
        addresses = self.graph.array(name).addresses
        same = (
            other
            for other in self.graph.inputs()
            if other != name and np.array_equal(self.graph.array(other).addresses, addresses)
        )
        return next(same, None) if addresses.size and name.startswith("return") else None
