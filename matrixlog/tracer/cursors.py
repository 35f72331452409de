"""Follows how far an iterator has got, which is state like a variable's.

An iterator that one statement makes and uses up needs none of this. Any other gets a counter that
each item taken advances. If some iterations of a loop take more items than others, that counter is
what ties them together.
"""

import re
from dataclasses import dataclass

from matrixlog.model.recording import POSITION
from matrixlog.tracer.tape import Tape

_ITERATOR = re.compile(r"(?:\bin |\bnext\(|\bislice\()([\w.]+)|([\w.]+)\.(?:send|__next__)\(")
"""Finds the iterator's name in the code that takes from it."""


@dataclass(slots=True)
class Cursor:
    made_at: int = 0
    """The site that made the iterator, until something has started to take from it."""
    count: int = 0
    node: int = 0
    """The tag of `count`."""
    address: int = 0

    def claim(self, tape: Tape, site: int) -> bool:
        """Start taking items at `site`. True for the first taker, on the line that made it."""
        made, here, self.made_at = tape.sites[self.made_at], tape.sites[site], 0
        return made.line == here.line != 0 and made.scope == here.scope

    def advance(self, tape: Tape, site: int, step: int, control: int) -> None:
        """Record that `step` items were taken under the branch `control`."""
        self.address = self.address or tape.allocate(1)
        before = self.node or tape.constant(self.count)
        self.count += step
        self.node = tape.node(site, before, tape.constant(step), control, self.address, self.count)


def advancing_site(tape: Tape, site: int) -> int:
    """The site for `Cursor.advance`, where the code at `site` takes the items."""
    match = _ITERATOR.search(tape.sites[site].text)
    return tape.variant(site, "add", POSITION + (match[1] or match[2] if match else "an iterator"))
