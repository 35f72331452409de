"""What a check's findings say about each cell, as one small number a cell."""

from collections.abc import Iterable, Iterator, Mapping
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from matrixlog.model.evidence import Evidence
from matrixlog.model.recording import Mask

States = NDArray[np.uint8]


class State(IntEnum):
    """Where several apply to a cell, the highest is drawn. `STATES` in view.js has their signs."""

    UNPROVED = 1
    """Excused or left out by a warning."""
    WRONG_ELSEWHERE = 2
    """Right in this run, but a changed input shows that it depends on the wrong cells."""
    AT_FAULT = 3
    """The cell that a race, a stray index or the like is about."""
    WRONG = 4
    UNWRITTEN = 5


CONFIRMED = 0x80
"""Added to a state if a changed input confirmed that the two sides' inputs of the cell differ."""


def states_of(findings: Iterable[Evidence], differing: Mapping[str, Mask]) -> dict[str, States]:
    """The state of each cell, for each array that has any.

    `differing` has the cells that were wrong in this run and are in no finding, as under a race.
    """
    states: dict[str, States] = {}
    for name, cells, state, flag in _claims(findings, differing):
        table = states.setdefault(name, np.zeros(cells.shape, np.uint8))
        if table.shape == cells.shape:
            flags = table & CONFIRMED | flag
            table[...] = np.where(cells, np.maximum(table % CONFIRMED, state) | flags, table)
    return states


def _claims(
    findings: Iterable[Evidence], differing: Mapping[str, Mask]
) -> Iterator[tuple[str, Mask, int, int]]:
    for name, cells in differing.items():
        yield name, cells, State.WRONG, 0
    for finding in findings:
        if finding.wrong is not None:
            yield finding.array, finding.wrong, state_of(finding), flag_of(finding)


def flag_of(finding: Evidence) -> int:
    return CONFIRMED if finding.kind.endswith("dependency") else 0


def state_of(finding: Evidence) -> State:
    """What a finding says about the cells that it lists."""
    if finding.severity == "warning" or finding.kind == "inconclusive":
        return State.UNPROVED
    if finding.counterexample:
        return State.WRONG_ELSEWHERE
    if finding.kind == "unwritten":
        return State.UNWRITTEN
    return State.WRONG if finding.kind == "value" or finding.wrong is not None else State.AT_FAULT
