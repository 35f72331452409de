"""A forest's votes in fixed point, and how they become labels and probabilities."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import matrixlog as ml
from gpu_ports.common.batches import CELLS_WGSL, one_for_each
from gpu_ports.common.kernels import ceil_div, shader
from gpu_ports.forest.ballots import Ballots
from gpu_ports.forest.branches import Branches
from gpu_ports.forest.samples import Output, Samples
from gpu_ports.forest.trees import Ensemble
from gpu_ports.forest.walk import Walk

Form = Callable[[Samples, ml.DeviceArray], None]
FORMS: dict[str, Callable[[Ballots], Form]] = {"buffer": Walk, "code": Branches}


class Voting:
    """An ensemble on the device. It goes there at first use, in each process that it reaches."""

    def __init__(self, ensemble: Ensemble, form: str) -> None:
        self._ensemble, self._form = ensemble, form

    def __reduce__(self) -> tuple[Any, ...]:
        return Voting, (self._ensemble, self._form)

    @cached_property
    def _ballots(self) -> Ballots:
        return Ballots(self._ensemble)

    @cached_property
    def _vote(self) -> Form:
        return FORMS[self._form](self._ballots)

    def probabilities(self) -> Output:
        classes = len(self._ensemble.classes)
        return Output(self._shares, (classes,), np.dtype(np.float32), self._scratch)

    def labels(self, names: NDArray[Any]) -> Output:
        """For each sample, the winning class's cell of `names`."""
        if names.dtype.kind in "biuf" and names.dtype.isnative and names.itemsize <= 8:
            return Output(partial(self._labels, names), (), names.dtype, self._scratch)
        indices = np.arange(len(names), dtype=np.uint16)
        return Output(partial(self._labels, indices), (), names.dtype, self._scratch, names)

    @property
    def _scratch(self) -> int:
        return 16 * ceil_div(len(self._ensemble.classes), 4)

    def _count(self, samples: Samples) -> dict[str, object]:
        """The bindings that both entry points of count.wgsl have."""
        ballots = self._ballots
        votes = ml.DeviceArray.empty(4 * ballots.quads * samples.size, np.uint32)
        self._vote(samples, votes)
        tally = {
            "samples": samples.size,
            "classes": len(self._ensemble.classes),
            "total": ballots.total,
            "slack": ballots.slack,
        }
        return {"votes": votes, "tally": tally}

    def _shares(self, samples: Samples) -> ml.DeviceArray:
        shares = ml.DeviceArray.empty(samples.size * len(self._ensemble.classes))
        kernel = shader("forest/count.wgsl", CELLS_WGSL).entry("share")
        kernel(self._count(samples), shares=shares, workgroups=one_for_each(shares.size))
        return shares

    def _labels(self, names: NDArray[Any], samples: Samples) -> ml.DeviceArray:
        size = names.itemsize
        words = ml.DeviceArray.empty(ceil_div(samples.size * size, 4), np.uint32)
        shader("forest/count.wgsl", CELLS_WGSL).entry("label", BITS=8 * size)(
            self._count(samples),
            names=np.ascontiguousarray(names).view(f"u{min(size, 4)}").astype(np.uint32),
            labels=words,
            workgroups=one_for_each(words.size),
        )
        return words.view(np.uint8 if names.dtype == bool else names.dtype)[: samples.size]
