"""What must hold in a recording for every query over it to stay in bounds and to end."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from matrixlog.model.recording import NO_ADDRESS, Blocks, Loop, Number, Recording, Statement


def check_consistency(recording: Recording) -> None:
    """Raises a `ValueError` that names the first rule broken."""
    _check_nodes(recording)
    for name, array in recording.arrays.items():
        addresses = array.addresses
        _require(array.name == name, f"array {name} has two names")
        _require(addresses.ndim >= 1 and addresses.shape[-1] >= 1, f"array {name} has no cells")
        _within(addresses, NO_ADDRESS, len(recording.final), f"an address of {name}")
    files = max(1, len(recording.sources))
    unrun = [write for loop in recording.loops for write in loop.unrun]
    for places in (recording.sites, recording.loops, recording.notes, unrun):
        _require(
            all(0 <= place.source < files and place.line >= 0 for place in places),
            "a source file or line is out of range",
        )
    for loop in recording.loops:
        _check_loop(loop, len(recording))
    for statement in recording.statements:
        _check_statement(statement, recording)
    _check_blocks(recording.blocks)
    hidden = recording.hidden_writes
    _require(hidden.ndim == 2 and hidden.shape[1] == 4, "the skipped writes do not add up")
    _within(hidden[:, 0], 0, len(recording.sites), "the site of a skipped write")
    _within(hidden[:, 3], 0, len(recording), "the branch of a skipped write")
    _within(hidden[:, 1:3], 0, len(recording.final) + 1, "an address of a skipped write")


def _check_nodes(recording: Recording) -> None:
    parents = (recording.left, recording.right, recording.control)
    columns = (recording.site, *parents, recording.address, recording.value, recording.number)
    nodes = recording.site.size
    _require(all(column.shape == (nodes,) for column in columns), "the columns differ in length")
    _require(nodes > 0 and recording.final.ndim == 1, "there are no nodes")
    latest = np.maximum(np.arange(-1, nodes - 1, dtype=np.int32), 0)
    for column in parents:
        _require(((column >= 0) & (column <= latest)).all(), "a node precedes its parent")
    _within(recording.site, 0, len(recording.sites), "a node's site")
    _within(recording.address, NO_ADDRESS, len(recording.final), "a node's address")
    _within(recording.number, 0, len(Number), "a node's kind of number")
    _within(recording.final, 0, nodes, "a cell's final node")


def _check_loop(loop: Loop, nodes: int) -> None:
    executions = loop.counts.size
    _require(
        loop.counts.shape == loop.ends.shape == (executions,)
        and loop.ranges.shape == (executions, 2)
        and loop.starts.shape == (loop.counts.sum(),)
        and (loop.counts > 0).all()
        and (np.diff(loop.starts) >= 0).all(),
        f"the iterations of the loop on line {loop.line} do not add up",
    )
    _within(loop.starts, 0, nodes + 1, "an iteration's start")
    _within(loop.ends, 0, nodes + 1, "a loop's end")


def _check_statement(statement: Statement, recording: Recording) -> None:
    fault = "a statement's nodes or arrays are out of range"
    _require(0 <= statement.site < len(recording.sites), fault)
    for run in statement.runs:
        _require(0 <= run.start <= run.end <= len(recording), fault)
        _require(all(0 <= view.first < len(recording) for view in run.numbers), fault)
        for view in (*run.operands, *run.arrays):
            _require(len(view.shape) == len(view.strides) > 0 and min(view.shape) > 0, fault)
            reach = [(n - 1) * step for n, step in zip(view.shape, view.strides, strict=True)]
            low = view.first + sum(step for step in reach if step < 0)
            _require(0 <= low <= low + sum(map(abs, reach)) < len(recording.final), fault)


def _check_blocks(blocks: Blocks) -> None:
    _require(
        blocks.starts.shape == blocks.labels.shape == (blocks.starts.size,)
        and len(blocks.names) == len(blocks.shapes)
        and all(shape and min(shape) >= 0 and shape[-1] > 0 for shape in blocks.shapes),
        "the names of addresses do not add up",
    )
    _within(blocks.labels, 0, len(blocks.names), "an address's name")


def _within(values: NDArray[Any], low: int, stop: int, what: str) -> None:
    inside = not values.size or (low <= values.min() and values.max() < stop)
    _require(inside, f"{what} is out of range")


def _require(holds: bool | np.bool_, fault: str) -> None:
    if not holds:
        raise ValueError(fault)
