"""What is known of each word of a DeviceArray that began empty: set, unset or tainted."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from matrixlog.gpu.array import DeviceArray
from matrixlog.gpu.logging.unset_reads import UnsetReads
from matrixlog.model.findings import Finding
from matrixlog.model.recording import Source
from matrixlog.wgsl.types import round_up

SET, UNSET = 0, -1


@dataclass
class Shadow:
    """What is known of the words of one allocation, not all of which are set."""

    nbytes: int
    known: NDArray[np.int32] | None = None
    """For each word SET, UNSET, or the number of what tainted it. None if all are unset."""
    other: NDArray[np.uint32] | None = None
    """What each tainted word would hold if the unset ones had held something else."""
    writer: tuple[Source, Finding] | None = None
    """A warning for the unset words, in case they reach the host."""

    @property
    def state(self) -> NDArray[np.int32]:
        if self.known is None:
            self.known = np.full(round_up(self.nbytes, 4) // 4, UNSET, np.int32)
        return self.known

    @property
    def others(self) -> NDArray[np.uint32]:
        if self.other is None:
            self.other = np.zeros(len(self.state), np.uint32)
        return self.other


@dataclass(frozen=True)
class Suspect:
    """A binding of which a dispatch read words that are not set, as it was before the dispatch."""

    reads: UnsetReads
    state: NDArray[np.int32]
    others: NDArray[np.uint32]

    @property
    def cause(self) -> int:
        """What tainted the words that were read, or UNSET if none is tainted."""
        return int(self.state[self.reads.words].max())

    def planted(self, word: int) -> tuple[NDArray[np.bool_], NDArray[np.uint32]]:
        """Which words would differ if the unset ones had held `word`, and what they would hold."""
        return self.state != SET, np.where(self.state > 0, self.others, np.uint32(word))


def words_of(array: DeviceArray) -> slice:
    """The words of its allocation that an array or a view takes up."""
    return slice(array.offset // 4, round_up(array.offset + array.nbytes, 4) // 4)
