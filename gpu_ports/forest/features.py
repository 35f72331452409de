"""Features: which filter responses describe a pixel."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from gpu_ports.common.errors import InputError
from gpu_ports.common.selection import unknown
from gpu_ports.forest import filters, pieces, tiles, volumes
from gpu_ports.forest.filters import KINDS, SWAPPED_TENSOR, Gaussian, Response
from gpu_ports.forest.samples import Output, interleave

SCALES = (0.3, 0.7, 1.0, 1.6, 3.5, 5.0, 10.0)
"""ilastik's. It offers the first for smoothing only."""
_SCALE_RANGE, _WINDOW_RANGE = (0.1, 1000.0), (1.0, 10.0)
_SECOND_WINDOW = 2.0
_MOST_ANISOTROPY = 1000.0  # Beyond it, the sides of a voxel are surely in different units.
AXES = ("yx", "zyx")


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


def _voxel_size(given: Iterable[float] | None, axes: str) -> tuple[float, ...]:
    """The sides of a voxel, as multiples of the shortest."""
    if given is None:
        return (1.0,) * len(axes)
    sides = [_number("a voxel's side", each, (1e-30, 1e30)) for each in _listed(given)]
    if len(sides) != len(axes) or max(sides) > _MOST_ANISOTROPY * min(sides):
        raise InputError(
            f"`voxel_size` must be {len(axes)} lengths in one unit, along {', '.join(axes)}, "
            f"not {tuple(sides)}"
        )
    # Sizes from files carry rounding, and 0.3 by 0.1 should be the same setting as 3 by 1.
    return tuple(round(side / min(sides), 4) for side in sides)


class Features:
    """A choice of filters. Call it with an image to get their responses.

    `kinds` names some of smoothing, laplacian, gradient_magnitude, difference, structure_tensor and
    hessian (all by default), or maps each to its own scales. `scales` are sigmas in pixels,
    ilastik's by default. A kernel reaches `window` sigmas to each side. `two_step` follows ilastik,
    which smooths first and then applies the feature at a scale of at most 1.

    `axes` is "yx", or "zyx" to filter volumes in 3D. `voxel_size` has a length for each axis, and
    scales then count in the shortest. The scales in `in_2d` filter a volume slice by slice.
    `swap_tensor_scales` gives the structure tensor of ilastik's fastfilters.

    Columns run by kind, scale, channel and eigenvalue, the first two in the order given.
    """

    def __init__(
        self,
        kinds: str | Iterable[str] | Mapping[str, Iterable[float]] | None = None,
        scales: float | Iterable[float] | None = None,
        *,
        two_step: bool = False,
        window: float = 3.5,
        axes: str = "yx",
        voxel_size: Iterable[float] | None = None,
        in_2d: Iterable[float] = (),
        swap_tensor_scales: bool = False,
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
        if axes not in AXES:
            raise InputError(f"`axes` must be 'yx' or 'zyx', not {axes!r}")
        self.axes = axes
        self.voxel_size = _voxel_size(voxel_size, axes)
        self.in_2d = tuple(sorted({_number("a scale", s, _SCALE_RANGE) for s in _listed(in_2d)}))
        if unused := set(self.in_2d).difference(*self.kinds.values()):
            raise InputError(f"`in_2d` has the scale {min(unused):g}, which no feature has")
        self.swap_tensor_scales = bool(swap_tensor_scales)

    def __repr__(self) -> str:
        more = "".join(f", {name}={value!r}" for name, value in further_settings(self).items())
        return f"Features({self.kinds}, two_step={self.two_step}, window={self.window}{more})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Features) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    @property
    def per_channel(self) -> int:
        """How many columns each channel of an image gives."""
        return sum(response.columns for response in responses(self))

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
        progress: pieces.Progress | None = None,
    ) -> Any:
        """The float32 responses (..., y, x, column) of an image (y, x) or (..., y, x, channel).

        With `axes="zyx"` both have z before y. The keywords are those of `Forest.predict`.
        """
        image = pieces.as_image(image, len(self.axes))
        columns = self.per_channel * pieces.channels(image, len(self.axes))
        output = Output(interleave, (columns,), np.dtype(np.float32))
        return over_pixels(image, self, output, tile, out, progress)


def further_settings(features: Features) -> dict[str, Any]:
    """The keywords after `window` that are not at their defaults."""
    chosen = {
        "axes": features.axes != "yx",
        "voxel_size": set(features.voxel_size) != {1},
        "in_2d": features.in_2d,
        "swap_tensor_scales": features.swap_tensor_scales,
    }
    return {name: getattr(features, name) for name, is_set in chosen.items() if is_set}


def responses(features: Features) -> list[Response]:
    kinds = KINDS | ({"structure_tensor": SWAPPED_TENSOR} if features.swap_tensor_scales else {})

    def response(kind: filters.Kind, sigma: float) -> Response:
        steps = features.voxel_size[-2:] if sigma in features.in_2d else features.voxel_size
        if not features.two_step:
            return Response(kind, Gaussian(sigma, features.window, steps), None)
        before = Gaussian(math.sqrt(sigma**2 - 1) if sigma > 1 else sigma, features.window, steps)
        return Response(kind, Gaussian(min(sigma, 1.0), _SECOND_WINDOW, steps), before)

    return [response(kinds[kind], s) for kind, scales in features.kinds.items() for s in scales]


def over_pixels(
    image: Any,
    features: Features,
    output: Output,
    tile: int | None,
    out: Any,
    progress: pieces.Progress | None,
    wanted: Callable[[tuple[Any, ...]], bool] | None = None,
) -> Any:
    """`output` for the features of each pixel or voxel. See `tiles.over_image`."""
    over = tiles.over_image if features.axes == "yx" else volumes.over_volume
    return over(image, responses(features), output, tile, out, progress, wanted)
