"""Keeps track of the writes that a run did not make, as far as they limit what it shows."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from matrixlog.model.recording import Ints, Unrun
from matrixlog.tracer.linker import Context, Linker
from matrixlog.tracer.memory import SEQUENCES, Memory


class Coverage:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self.ran: set[int] = set()
        """The sites of the watched arms that were entered. Rewritten code adds to it."""
        self._hidden: dict[tuple[int, int], tuple[int, int]] = {}
        """By site and first address, the address after the last, and the latest branch."""

    def hide(self, site: int, target: Any, control: int) -> None:
        """Note that the branch `control` prevented a write to an unknown cell of `target`."""
        if isinstance(target, np.ndarray):
            buffer = self._memory.shadow(target, site, None).buffer
            self._hidden[site, buffer.start] = buffer.start + buffer.addresses.size, control
        elif isinstance(target, SEQUENCES) and target:
            addresses = self._memory.slots(target, site).addresses
            if addresses and (site, addresses[0]) not in self._hidden:
                self._hidden[site, addresses[0]] = max(addresses) + 1, control
                for row in target if isinstance(target[0], (*SEQUENCES, np.ndarray)) else ():
                    self.hide(site, row, control)

    def hidden_writes(self) -> Ints:
        """The rows of `Recording.hidden_writes`."""
        rows = [(*key, *rest) for key, rest in self._hidden.items()]
        return np.array(rows, np.int32).reshape(-1, 4)

    def unrun(self, linker: Linker, idle_loops: Collection[int]) -> dict[int, list[Unrun]]:
        """By the site of a loop, the writes in it or in its helpers that never ran.

        `idle_loops` are the sites of the loops that were reached and never had an iteration.
        """
        found: dict[int, list[Unrun]] = defaultdict(list)
        tape = self._memory.tape
        for context in linker.contexts:
            base = context.base
            for arm in context.routine.arms:
                site = base + arm.site
                was_reached = site in idle_loops or base + arm.other in self.ran
                if site in self.ran or site in tape.muted or not was_reached:
                    continue
                for write in arm.writes:
                    unrun = Unrun(tape.sites[site].source, write.line, write.target)
                    around = _loops_around(context) if write.is_seen_outside else ()
                    for loop in (*(base + own for own in write.loops), *around):
                        found[loop].append(unrun)
        return found


def _loops_around(context: Context) -> Iterator[int]:
    """The sites of the callers' loops from whose bodies a function was called."""
    while caller := context.caller:
        for site, facts in caller.routine.loops.items():
            if context.site - caller.base in facts.body:
                yield caller.base + site
        context = caller
