"""Chooses which dispatches to check, so that a long simulation is not slowed a hundredfold.

Dispatches of one entry point with the same workgroup counts and sizes of bindings are *repeats*.
All are checked until that has cost a fixed amount, and then ever fewer. The cost is counted in
records and not in time, so that every run of a program checks the same ones.
"""

from collections.abc import Hashable
from dataclasses import dataclass

_BUDGET = 1_000_000
"""For checking every repeat, in records of the log: about a quarter of a second."""
_OVERHEAD = 15_625
"""What a check costs apart from its records, which allows 64 of the smallest."""
_LONGEST_GAP = 499
"""A check takes about as long as 100 plain dispatches, so at this gap they add a fifth. It is a
prime, so that the checks do not fall in step with a cycle in the program."""
_MOST_FORMS = 32
"""Of one entry point. Further counts and sizes are all taken for repeats of each other."""


@dataclass
class Series:
    """The repeats of one dispatch."""

    count: int = 0
    spent: int = 0
    _next: int = 1
    _gap: int = 1

    def add(self) -> bool:
        """Count one more, and say whether it must be checked whatever the cost."""
        self.count += 1
        if self.count < self._next:
            return False
        # Odd gaps alternate between the two halves of a ping-pong.
        self._next, self._gap = self.count + self._gap, min(2 * self._gap + 1, _LONGEST_GAP)
        return True

    @property
    def has_budget(self) -> bool:
        """Whether another may be checked that need not be."""
        return self.spent < _BUDGET

    @property
    def is_young(self) -> bool:
        """Whether the budget could last until the latest one runs."""
        return self.count * _OVERHEAD <= _BUDGET and self.has_budget

    def charge(self, records: int) -> None:
        self.spent += _OVERHEAD + records


SPENT = Series(spent=_BUDGET)
"""Stands for the series of a repeat that is certain not to be checked."""


class Sampling:
    def __init__(self) -> None:
        self._series: dict[Hashable, dict[Hashable, Series]] = {}

    def series(self, entry: Hashable, form: Hashable) -> Series:
        """The repeats of `entry` with the counts and sizes `form`."""
        forms = self._series.setdefault(entry, {})
        if form not in forms and len(forms) >= _MOST_FORMS:
            form = None
        return forms.get(form) or forms.setdefault(form, Series())
