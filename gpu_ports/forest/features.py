"""Features: which filter responses describe a pixel."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from gpu_ports.common.errors import InputError
from gpu_ports.common.selection import unknown
from gpu_ports.forest import filters, tiles
from gpu_ports.forest.filters import KINDS, Gaussian, Response
from gpu_ports.forest.samples import Output, interleave

SCALES = (0.3, 0.7, 1.0, 1.6, 3.5, 5.0, 10.0)
"""ilastik's. It offers the first for smoothing only."""
_SCALE_RANGE, _WINDOW_RANGE = (0.1, 1000.0), (1.0, 10.0)
_SECOND_WINDOW = 2.0


def _number(what: str, value: Any, bounds: tuple[float, float]) -> float:
    low, high = bounds
    if not (isinstance(value, int | float | np.integer | np.floating) and low <= value <= high):
        raise InputError(f"{what} must be a number from {low:g} to {high:g}, not {value!r}")
    return float(value)


def _listed(value: Any) -> list[Any]:
    return list(value) if np.iterable(value) and not isinstance(value, str) else [value]


def _scales(kind: str, scales: object) -> tuple[float, ...]:
    if kind not in KINDS:
        raise unknown("feature", kind, KINDS)
    if scales is None:
        return SCALES if kind == "smoothing" else SCALES[1:]
    if not (checked := tuple(_number("a scale", each, _SCALE_RANGE) for each in _listed(scales))):
        raise InputError(f"{kind} needs at least one scale")
    return checked


class Features:
    """A choice of filters. Call it with an image to get their responses.

    `kinds` names some of smoothing, laplacian, gradient_magnitude, difference, structure_tensor and
    hessian (all by default), or maps each to its own scales. `scales` are sigmas in pixels,
    ilastik's by default. A kernel reaches `window` sigmas to each side. `two_step` follows ilastik,
    which smooths first and then applies the feature at a scale of at most 1.

    Columns run by kind, scale, channel and eigenvalue, the first two in the order given.
    """

    def __init__(
        self,
        kinds: str | Iterable[str] | Mapping[str, Iterable[float]] | None = None,
        scales: float | Iterable[float] | None = None,
        *,
        two_step: bool = False,
        window: float = 3.5,
    ) -> None:
        chosen: Mapping[str, object]
        if isinstance(kinds, Mapping):
            if scales is not None:
                raise InputError("give the scales in `kinds` or in `scales`, not in both")
            chosen = kinds
        else:
            names = KINDS if kinds is None else _listed(kinds)
            chosen = dict.fromkeys(names, None if scales is None else _listed(scales))
        if not chosen:
            raise InputError(f"choose at least one feature from: {', '.join(KINDS)}")
        self.kinds = {kind: _scales(kind, own) for kind, own in chosen.items()}
        self.two_step = bool(two_step)
        self.window = _number("`window`", window, _WINDOW_RANGE)

    def __repr__(self) -> str:
        return f"Features({self.kinds}, two_step={self.two_step}, window={self.window})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Features) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    @property
    def per_channel(self) -> int:
        """How many columns each channel of an image gives."""
        return sum(KINDS[kind].columns * len(scales) for kind, scales in self.kinds.items())

    def channels(self, columns: int) -> int:
        """How many channels give `columns`. Raises InputError if no number does."""
        if columns % self.per_channel:
            raise InputError(
                f"the forest reads {columns} features, and these settings give "
                f"{self.per_channel} for each channel: they are not the ones it was trained with"
            )
        return columns // self.per_channel

    def __call__(
        self,
        image: Any,
        *,
        tile: int | None = None,
        out: Any = None,
        progress: tiles.Progress | None = None,
    ) -> Any:
        """The float32 responses (..., y, x, column) of an image (y, x) or (..., y, x, channel).

        The keywords are those of `Forest.predict`.
        """
        image = tiles.as_image(image)
        columns = self.per_channel * tiles.channels(image)
        output = Output(interleave, (columns,), np.dtype(np.float32))
        return tiles.over_image(image, responses(self), output, tile, out, progress)


def responses(features: Features) -> list[Response]:
    def response(kind: filters.Kind, sigma: float) -> Response:
        if not features.two_step:
            return Response(kind, Gaussian(sigma, features.window), None)
        before = Gaussian(math.sqrt(sigma**2 - 1) if sigma > 1 else sigma, features.window)
        return Response(kind, Gaussian(min(sigma, 1.0), _SECOND_WINDOW), before)

    return [response(KINDS[kind], s) for kind, scales in features.kinds.items() for s in scales]
