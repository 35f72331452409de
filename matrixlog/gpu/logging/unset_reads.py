"""Finds a dispatch's reads of cells that nothing has written, and tries whether they matter."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from matrixlog.analysis.accesses.touched import cells_of
from matrixlog.analysis.columns import Positions, distinct
from matrixlog.gpu.binding import Argument
from matrixlog.gpu.commands import Range
from matrixlog.gpu.kernel import Call
from matrixlog.gpu.logging.access_text import VERBS, sentence
from matrixlog.gpu.logging.calls import logger_of, resources_of
from matrixlog.gpu.logging.dispatch import Dispatch
from matrixlog.gpu.logging.unfriendly import IN_ORDER, has_atomics
from matrixlog.gpu.textures import Texture
from matrixlog.model.accesses import ACCESSES, WRITES, Act, Words
from matrixlog.model.findings import Finding
from matrixlog.model.gpu_errors import LoopCutError
from matrixlog.wgsl.types import round_up

Mask = NDArray[np.bool_]
Changes = dict[str, tuple[Positions, Words]]
"""For each binding, the words that came out differently, and what they then held."""
Planted = Mapping[str, tuple[Mask, Words]]
"""For each binding, which words are to hold something else, and what."""


@dataclass(frozen=True)
class UnsetReads:
    words: Positions
    finding: Finding
    """The error to report if they turn out to matter."""


def _touched(dispatch: Dispatch, name: str, acts: Collection[Act]) -> tuple[Positions, Positions]:
    """The records of `acts` on the binding `name`, and the 4-byte word that each touches."""
    log = dispatch.log
    records, offset = cells_of(log, log.where(lambda s: s.variable == name and s.act in acts))
    return records, offset * log.regions[name].unit // 4


def written_words(dispatch: Dispatch, name: str) -> Positions:
    return _touched(dispatch, name, WRITES)[1]


def unset_reads(dispatch: Dispatch, name: str, unset: Mask) -> UnsetReads | None:
    """The reads and updates of those words of `name` that were `unset` and not yet stored to."""
    log, describer = dispatch.log, dispatch.describer
    records, words = _touched(dispatch, name, ACCESSES)
    stores = log.table(lambda site: site.act in (Act.WRITE, Act.ATOMIC_WRITE))[log.site[records]]
    first_store = np.full(len(unset), len(log.site))
    np.minimum.at(first_store, words[stores], records[stores])
    early = unset[words] & (records < first_store[words])
    if not early.any():
        return None
    records, words = records[early], words[early]
    record = describer.witness(records)
    site = log.site_of(record)
    place, cell = describer.place(
        name, int(words[records == record][0]) * 4 // log.regions[name].unit
    )
    message = (
        f"{describer.author(record)} {VERBS[site.act]} {place} at line {site.line}, which comes "
        "from DeviceArray.empty and which nothing has written. The result depends on whatever is "
        "in that memory. Use DeviceArray.zeros or fill(), or write the cell first."
    )
    return UnsetReads(
        words,
        Finding(
            kind="uninitialized",
            severity="error",
            array=name,
            cell=cell,
            lines=describer.lines(records),
            count=len(distinct(records)),
            message=sentence(message),
        ),
    )


class Rerun:
    """Repeats a call with other contents in some words. Make it before the call first runs.

    It saves the bindings that the call writes, and those named in `also`.
    """

    def __init__(self, call: Call, also: Collection[str]) -> None:
        self._call, self._device = call, call.entry.device
        self._arguments = {each.variable.name: each for each in call.arguments}
        self._outputs = [name for name, each in self._arguments.items() if each.variable.written]
        self._saved = [self._whole(self._arguments[name]) for name in {*self._outputs, *also}]
        self._restores = [self._device.snapshot(each) for each in self._saved]

    @staticmethod
    def _whole(argument: Argument) -> Range | Texture:
        """The argument's memory, in whole words."""
        if isinstance(argument.resource, Texture):
            return argument.resource
        return argument.range._replace(size=round_up(argument.range.size, 4))

    def _read(self, name: str) -> Words:
        where = self._whole(self._arguments[name])
        if isinstance(where, Texture):
            return where.read(self._device).astype(np.uint32)
        return self._device.transfers.read(where).view(np.uint32)

    @contextmanager
    def keeping_results(self) -> Iterator[None]:
        """After the block, the bindings hold the results of the call's first run again."""
        restores = [self._device.snapshot(each) for each in self._saved]
        try:
            yield
        finally:
            for restore in restores:
                restore()

    def _run(self, dispatch: Dispatch, planted: Planted) -> dict[str, Words]:
        """The outputs of a run from the saved bindings, with `planted` put into them."""
        for restore in self._restores:
            restore()
        for name, (where, values) in planted.items():
            target = self._whole(self._arguments[name])
            assert isinstance(target, Range)
            words = np.where(where, values, self._read(name))
            self._device.transfers.write(target, words.view(np.uint8))
        if has_atomics(self._call.entry.point):
            IN_ORDER.launch(self._call)  # So that tickets come out the same each time.
        else:
            logger_of(self._call.entry).launch(resources_of(self._call), dispatch.workgroups)
        return {each: self._read(each) for each in self._outputs}

    def changes(self, dispatch: Dispatch, planted: Planted, spared: str = "") -> Changes:
        """The words of the outputs that `planted` changes.

        With `spared`, the comparison is with a run in which all bindings but that one are planted.
        """
        base = {name: each for name, each in planted.items() if spared and name != spared}
        found = {}
        try:
            usual, other = self._run(dispatch, base), self._run(dispatch, planted)
            for output in self._outputs:
                differs = usual[output] != other[output]
                if output in planted:  # What was planted and left alone is no change.
                    where, values = planted[output]
                    untouched = where & (other[output] == values)
                    untouched[written_words(dispatch, output)] = False
                    differs &= ~untouched
                if differs.any():
                    found[output] = np.flatnonzero(differs), other[output][differs]
            if found and has_atomics(self._call.entry.point):
                # On a GPU, the subgroups of one workgroup still reach an atomic in any order.
                for given, first in ((base, usual), (planted, other)):
                    again = self._run(dispatch, given)
                    found = {n: each for n, each in found.items() if (again[n] == first[n]).all()}
        except LoopCutError:  # The other contents made a loop endless, so they matter to all.
            found = {each: (np.arange(len(own := self._read(each))), own) for each in self._outputs}
        return found
