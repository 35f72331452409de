"""The word on the device in which the kernels of one call report a fault. See `faults.py`."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matrixlog.draft.runtime.causes import Causes
from matrixlog.draft.runtime.faults import KINDS, NUMBER_BITS
from matrixlog.gpu import DeviceArray, device
from matrixlog.gpu.array import array_observers
from matrixlog.gpu.kernel import runners

_clean: deque[DeviceArray] = deque(maxlen=256)
"""Words that were read back as zero. Making and clearing one takes as long as a small call."""


class FaultWord:
    """`source` and `requirements` are those of the `DraftCall`."""

    __slots__ = ("_requirements", "_source", "_word", "causes")

    def __init__(self, source: str, requirements: Sequence[Exception]) -> None:
        self._source, self._requirements = source, requirements
        self._word: DeviceArray | None = None
        self.causes = Causes()

    def array(self) -> DeviceArray:
        """What a kernel that can fail binds as `fault`."""
        if self._word is None and not _is_observed():
            with suppress(IndexError):
                self._word = _clean.pop()
        if self._word is None:
            self._word = DeviceArray.zeros(1, np.uint32)
        return self._word

    def __enter__(self) -> None:
        """Have the next read-back raise whatever has been reported so far.

        Other threads wait until the block ends, since one that read first would be told as well.
        """
        gpu = device()
        gpu.commands.lock.acquire()
        try:
            if self._word is not None:
                word, self._word = self._word, None
                gpu.defer(word, partial(self._raise, None if _is_observed() else word))
        except BaseException:
            gpu.commands.lock.release()
            raise

    def __exit__(self, *_: object) -> None:
        device().commands.lock.release()

    def _raise(self, reusable: DeviceArray | None, words: NDArray[Any]) -> None:
        code, number = divmod(int(words[0]), 1 << NUMBER_BITS)
        if not (code or number):
            _clean.extend([] if reusable is None else [reusable])
            return
        if not code:
            self.causes.judge(number, self._source)
        if code == KINDS["REQUIREMENT"][0]:
            raise self._requirements[number]
        for value, error, message in KINDS.values():
            if value == code:
                raise error(f"{self._source}{f', line {number}' * bool(number)}: {message}")


def _is_observed() -> bool:
    """A check follows each array from its making, so it is given a new word."""
    return bool(array_observers.get() or runners.get())
