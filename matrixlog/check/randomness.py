"""Gives every run of a check the same numbers from `random` and `np.random`."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


class Randomness:
    """The state that both global generators had when this was made."""

    def __init__(self) -> None:
        self._python = random.getstate()
        self._numpy = np.random.get_state(legacy=False)

    def _restore(self) -> None:
        random.setstate(self._python)
        np.random.set_state(self._numpy)

    @contextmanager
    def replayed(self) -> Iterator[None]:
        """Run the block from this state, and then put back the state that the caller had."""
        callers = Randomness()
        self._restore()
        try:
            yield
        finally:
            callers._restore()
