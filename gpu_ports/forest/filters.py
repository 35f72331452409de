"""The filter responses of one tile, computed on the device and left there."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import matrixlog as ml
from gpu_ports.common.batches import CELLS_WGSL, one_for_each
from gpu_ports.common.kernels import ceil_div, shader

_NARROW = 0.66  # The second Gaussian of a difference, as a share of the first.
_OUTER = 0.5  # The structure tensor's averaging, as a share of its gradient's scale.


def radius(sigma: float, window: float) -> int:
    return max(1, math.floor(window * sigma + 0.5))


@lru_cache(maxsize=256)
def _weights(sigma: float, order: int, window: float) -> NDArray[np.float32]:
    """The correlation weights of a Gaussian derivative, from the centre on."""
    reach = radius(sigma, window)
    x = np.arange(-reach, reach + 1.0)
    bell = np.exp(-0.5 * (x / sigma) ** 2)
    weights = (bell, x * bell, ((x / sigma) ** 2 - 1) * bell)[order]
    if order == 2:
        weights = weights - weights.mean()
    weights = weights / (x**order * weights / math.factorial(order)).sum()
    return np.array(weights[reach:], np.float32)


class Slots(NamedTuple):
    """Where results go: that of channel c to plane `first + c * step` of `planes`."""

    planes: ml.DeviceArray
    first: int = 0
    step: int = 1


def _like(planes: ml.DeviceArray) -> Slots:
    return Slots(ml.DeviceArray.empty(planes.shape))


def _pointwise(entry: str, into: Slots | None, **operands: ml.DeviceArray) -> ml.DeviceArray:
    channels, height, width = operands["a"].shape
    into = into or _like(operands["a"])
    shader("forest/pointwise.wgsl", CELLS_WGSL).entry(entry)(
        {**operands, "results": into.planes},
        job={"area": height * width, "first": into.first, "step": into.step},
        workgroups=(*one_for_each(height * width), channels),
    )
    return into.planes


def split_channels(words: ml.DeviceArray, shape: tuple[int, ...], bits: int) -> ml.DeviceArray:
    """Planes (channel, y, x) of floats, from the words of an image of `shape` (y, x, channel)."""
    height, width, channels = shape
    planes = ml.DeviceArray.empty((channels, height, width))
    shader("forest/pointwise.wgsl", CELLS_WGSL).entry("split_channels", BITS=bits)(
        image=words,
        results=planes,
        job={"area": height * width, "first": 0, "step": 1},
        workgroups=(*one_for_each(height * width), channels),
    )
    return planes


class Gaussian(NamedTuple):
    sigma: float
    window: float

    @property
    def radius(self) -> int:
        return radius(*self)

    def times(self, factor: float) -> "Gaussian":
        return Gaussian(factor * self.sigma, self.window)

    def __call__(
        self, planes: ml.DeviceArray, dx: int = 0, dy: int = 0, into: Slots | None = None
    ) -> ml.DeviceArray:
        """Smooths `planes`, and differentiates `dx` times along x and `dy` times along y."""
        rows = self._pass(planes, dx, _like(planes), along_rows=True)
        return self._pass(rows, dy, into or _like(planes), along_rows=False)

    def _pass(
        self, planes: ml.DeviceArray, order: int, into: Slots, along_rows: bool
    ) -> ml.DeviceArray:
        channels, height, width = planes.shape
        kernel = shader("forest/correlate.wgsl").entry(ALONG_ROWS=along_rows)
        wide, high, _ = kernel.workgroup_size
        wide, high = (4 * wide, high) if along_rows else (wide, 4 * high)
        kernel(
            source=planes,
            weights=_weights(self.sigma, order, self.window),
            filtered=into.planes,
            job={
                "width": width,
                "height": height,
                "radius": self.radius,
                "parity": (-1.0) ** order,
                "first": into.first,
                "step": into.step,
            },
            workgroups=(ceil_div(width, wide), ceil_div(height, high), channels),
        )
        return into.planes


def _smoothing(image: ml.DeviceArray, gaussian: Gaussian, into: Slots) -> None:
    gaussian(image, into=into)


def _laplacian(image: ml.DeviceArray, gaussian: Gaussian, into: Slots) -> None:
    _pointwise("add", into, a=gaussian(image, dx=2), b=gaussian(image, dy=2))


def _gradient_magnitude(image: ml.DeviceArray, gaussian: Gaussian, into: Slots) -> None:
    _pointwise("magnitude", into, a=gaussian(image, dx=1), b=gaussian(image, dy=1))


def _difference(image: ml.DeviceArray, gaussian: Gaussian, into: Slots) -> None:
    _pointwise("subtract", into, a=gaussian(image), b=gaussian.times(_NARROW)(image))


def _structure_tensor(image: ml.DeviceArray, gaussian: Gaussian, into: Slots) -> None:
    x, y, outer = gaussian(image, dx=1), gaussian(image, dy=1), gaussian.times(_OUTER)
    xx, xy, yy = (
        outer(_pointwise("multiply", None, a=a, b=b)) for a, b in ((x, x), (x, y), (y, y))
    )
    _pointwise("eigenvalues", into, a=xx, b=xy, c=yy)


def _hessian(image: ml.DeviceArray, gaussian: Gaussian, into: Slots) -> None:
    xx, xy, yy = (gaussian(image, dx, 2 - dx) for dx in (2, 1, 0))
    _pointwise("eigenvalues", into, a=xx, b=xy, c=yy)


class Kind(NamedTuple):
    compute: Callable[[ml.DeviceArray, Gaussian, Slots], None]
    work: int
    """How many other arrays like the image it has alive at once."""
    columns: int = 1
    """For each channel."""
    chain: tuple[float, ...] = (1.0,)
    """The scales that it applies one after another, as shares of its own."""


KINDS = {
    "smoothing": Kind(_smoothing, 1),
    "laplacian": Kind(_laplacian, 3),
    "gradient_magnitude": Kind(_gradient_magnitude, 3),
    "difference": Kind(_difference, 3),
    "structure_tensor": Kind(_structure_tensor, 7, 2, (1.0, _OUTER)),
    "hessian": Kind(_hessian, 4, 2),
}


class Response(NamedTuple):
    """One kind of feature at one scale, of the image or of its smoothing by `before`."""

    kind: Kind
    gaussian: Gaussian
    before: Gaussian | None

    @property
    def halo(self) -> int:
        """How far from a pixel the image affects it."""
        own = sum(self.gaussian.times(share).radius for share in self.kind.chain)
        return own + (self.before.radius if self.before else 0)


def buffers(responses: Sequence[Response]) -> list[int]:
    """The planes for each channel in every buffer that `respond` and its input hold at once."""
    work = max(each.kind.work + (each.before is not None) for each in responses)
    return [sum(each.kind.columns for each in responses), *[1] * (2 + work)]


def respond(image: ml.DeviceArray, responses: Sequence[Response]) -> ml.DeviceArray:
    """Planes (column, y, x) from planes (channel, y, x): by response, channel, eigenvalue."""
    channels, height, width = image.shape
    sharing: dict[Gaussian | None, list[tuple[Response, int]]] = {}
    columns = 0
    for response in responses:
        sharing.setdefault(response.before, []).append((response, columns))
        columns += channels * response.kind.columns
    planes = ml.DeviceArray.empty((columns, height, width))
    for before, group in sharing.items():
        source = before(image) if before else image
        for (kind, gaussian, _), first in group:
            kind.compute(source, gaussian, Slots(planes, first, kind.columns))
    return planes
