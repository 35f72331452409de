"""The filter responses of one tile, computed on the device and left there.

Arrays of "planes" have the axes (channel, y, x), or (channel, z, y, x) for a volume.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import matrixlog as ml
from gpu_ports.common.batches import CELLS_WGSL, one_for_each
from gpu_ports.common.kernels import ceil_div, shader

_NARROW = 0.66  # The second Gaussian of a difference, as a share of the first.
_OUTER = 0.5  # The structure tensor's averaging, as a share of its gradient's scale.
_LEAST_SIGMA = 0.1  # In voxels. From here down a kernel is a plain finite difference.

Box = tuple[range, ...]
"""A part of a volume: its range along z, y and x."""


def radius(sigma: float, window: float) -> int:
    return max(1, math.floor(window * sigma + 0.5))


@lru_cache(maxsize=256)
def _weights(sigma: float, order: int, window: float, step: float) -> NDArray[np.float32]:
    """The correlation weights of a Gaussian derivative, from the centre on.

    `sigma` is in samples, and the derivative per unit of a length in which they lie `step` apart.
    """
    reach = radius(sigma, window)
    x = np.arange(-reach, reach + 1.0)
    bell = np.exp(-0.5 * (x / sigma) ** 2)
    weights = (bell, x * bell, ((x / sigma) ** 2 - 1) * bell)[order]
    if order == 2:
        weights = weights - weights.mean()
    weights = weights / (x**order * weights / math.factorial(order)).sum()
    return np.array(weights[reach:] / step**order, np.float32)


class Slots(NamedTuple):
    """Where results go: that of channel c to plane `first + c * step` of `planes`."""

    planes: ml.DeviceArray
    first: int = 0
    step: int = 1


def _like(planes: ml.DeviceArray) -> Slots:
    return Slots(ml.DeviceArray.empty(planes.shape))


def _pointwise(entry: str, into: Slots | None, *operands: ml.DeviceArray) -> ml.DeviceArray:
    channels, area = len(operands[0]), math.prod(operands[0].shape[1:])
    into = into or _like(operands[0])
    shader("forest/pointwise.wgsl", CELLS_WGSL).entry(entry)(
        dict(zip("abcdef", operands, strict=False)),
        results=into.planes,
        job={"area": area, "first": into.first, "step": into.step},
        workgroups=(*one_for_each(area), channels),
    )
    return into.planes


def _fold(entry: str, into: Slots, terms: Sequence[ml.DeviceArray]) -> None:
    """Combine two or three `terms` by a pointwise kernel that takes two."""
    first, *middle, last = terms
    for term in middle:
        first = _pointwise(entry, None, first, term)
    _pointwise(entry, into, first, last)


def split_channels(words: ml.DeviceArray, shape: tuple[int, ...], bits: int) -> ml.DeviceArray:
    """Planes of floats, from the words of an image whose `shape` ends with its channels."""
    *grid, channels = shape
    planes, area = ml.DeviceArray.empty((channels, *grid)), math.prod(grid)
    shader("forest/pointwise.wgsl", CELLS_WGSL).entry("split_channels", BITS=bits)(
        image=words,
        results=planes,
        job={"area": area, "first": 0, "step": 1},
        workgroups=(*one_for_each(area), channels),
    )
    return planes


def crop(planes: ml.DeviceArray, box: Box, into: Slots | None = None) -> ml.DeviceArray:
    """A box of each channel of a volume."""
    channels, *whole = planes.shape
    size = [len(span) for span in box]
    if into is None and size == whole:
        return planes
    into, corner = into or Slots(ml.DeviceArray.empty((channels, *size))), [s.start for s in box]
    shader("forest/pointwise.wgsl", CELLS_WGSL).entry("crop")(
        a=planes,
        results=into.planes,
        part={
            "whole": tuple(whole[::-1]),
            "corner": tuple(corner[::-1]),
            "size": tuple(size[::-1]),
        },
        job={"area": math.prod(size), "first": into.first, "step": into.step},
        workgroups=(*one_for_each(math.prod(size)), channels),
    )
    return into.planes


class Gaussian(NamedTuple):
    """A Gaussian over the last two or three axes, whose samples lie `steps` apart."""

    sigma: float
    window: float
    steps: tuple[float, ...] = (1.0, 1.0)

    @property
    def axes(self) -> range:
        """Those that it filters, counted from the end: x is -1, y is -2 and z is -3."""
        return range(-1, -len(self.steps) - 1, -1)

    def _sigma(self, axis: int) -> float:
        return max(self.sigma / self.steps[axis], min(self.sigma, _LEAST_SIGMA))

    def radius(self, axis: int) -> int:
        return radius(self._sigma(axis), self.window) if axis in self.axes else 0

    def times(self, factor: float) -> "Gaussian":
        return self._replace(sigma=factor * self.sigma)

    def __call__(
        self, planes: ml.DeviceArray, *derivatives: int, into: Slots | None = None
    ) -> ml.DeviceArray:
        """Smooths `planes`, and differentiates once along each axis in `derivatives`."""
        for axis in self.axes:
            target = into if into and axis == self.axes[-1] else _like(planes)
            planes = self._pass(planes, axis, derivatives.count(axis), target)
        return planes

    def _pass(self, planes: ml.DeviceArray, axis: int, order: int, into: Slots) -> ml.DeviceArray:
        channels, *slices, height, width = planes.shape
        if axis == -3:
            height, width = slices.pop(), height * width
        kernel = shader("forest/correlate.wgsl").entry(ALONG_ROWS=axis == -1)
        wide, high, _ = kernel.workgroup_size
        wide, high = (4 * wide, high) if axis == -1 else (wide, 4 * high)
        depth = math.prod(slices)
        kernel(
            source=planes,
            weights=_weights(self._sigma(axis), order, self.window, self.steps[axis]),
            filtered=into.planes,
            job={
                "width": width,
                "height": height,
                "radius": self.radius(axis),
                "parity": (-1.0) ** order,
                "first": into.first,
                "step": into.step,
                "slices": depth,
            },
            workgroups=(ceil_div(width, wide), ceil_div(height, high), channels * depth),
        )
        return into.planes


def _smoothing(image: ml.DeviceArray, gaussian: Gaussian, into: Slots) -> None:
    gaussian(image, into=into)


def _laplacian(image: ml.DeviceArray, gaussian: Gaussian, into: Slots) -> None:
    _fold("add", into, [gaussian(image, axis, axis) for axis in gaussian.axes])


def _gradient_magnitude(image: ml.DeviceArray, gaussian: Gaussian, into: Slots) -> None:
    _fold("magnitude", into, [gaussian(image, axis) for axis in gaussian.axes])


def _difference(image: ml.DeviceArray, gaussian: Gaussian, into: Slots) -> None:
    _pointwise("subtract", into, gaussian(image), gaussian.times(_NARROW)(image))


def _eigenvalues(into: Slots, upper_triangle: Sequence[ml.DeviceArray]) -> None:
    entry = "eigenvalues" if len(upper_triangle) == 3 else "eigenvalues_3d"
    _pointwise(entry, into, *upper_triangle)


def _structure_tensor(
    image: ml.DeviceArray,
    gaussian: Gaussian,
    into: Slots,
    shares: tuple[float, float] = (1.0, _OUTER),
) -> None:
    inner, outer = map(gaussian.times, shares)
    pairs = combinations_with_replacement([inner(image, axis) for axis in gaussian.axes], 2)
    _eigenvalues(into, [outer(_pointwise("multiply", None, *pair)) for pair in pairs])


def _hessian(image: ml.DeviceArray, gaussian: Gaussian, into: Slots) -> None:
    pairs = combinations_with_replacement(gaussian.axes, 2)
    _eigenvalues(into, [gaussian(image, *pair) for pair in pairs])


class Kind(NamedTuple):
    compute: Callable[[ml.DeviceArray, Gaussian, Slots], None]
    work: tuple[int, int]
    """How many other arrays like the image it has alive at once, in 2D and in 3D."""
    eigenvalues: bool = False
    """Whether it gives a column for each axis, and not just one."""
    chain: tuple[float, ...] = (1.0,)
    """The scales that it applies one after another, as shares of its own."""


KINDS = {
    "smoothing": Kind(_smoothing, (1, 2)),
    "laplacian": Kind(_laplacian, (3, 4)),
    "gradient_magnitude": Kind(_gradient_magnitude, (3, 4)),
    "difference": Kind(_difference, (3, 3)),
    "structure_tensor": Kind(_structure_tensor, (7, 11), True, (1.0, _OUTER)),
    "hessian": Kind(_hessian, (4, 7), True),
}
SWAPPED_TENSOR = KINDS["structure_tensor"]._replace(
    compute=partial(_structure_tensor, shares=(_OUTER, 1.0))
)
"""The structure tensor of fastfilters: the gradient at half the scale, averaged at the whole."""


class Response(NamedTuple):
    """One kind of feature at one scale, of the image or of its smoothing by `before`."""

    kind: Kind
    gaussian: Gaussian
    before: Gaussian | None

    @property
    def columns(self) -> int:
        """For each channel."""
        return len(self.gaussian.axes) if self.kind.eigenvalues else 1

    @property
    def work(self) -> int:
        """How many arrays like the image it needs at once, besides the image and its result."""
        return self.kind.work[len(self.gaussian.axes) - 2] + (self.before is not None)

    def own_halo(self, axis: int) -> int:
        """How far along `axis` the feature reads the image that `before` has smoothed."""
        return sum(self.gaussian.times(share).radius(axis) for share in self.kind.chain)

    def halo(self, axis: int) -> int:
        """How far from a pixel, along `axis`, the image affects it."""
        return self.own_halo(axis) + (self.before.radius(axis) if self.before else 0)


def buffers(responses: Sequence[Response]) -> list[int]:
    """The planes for each channel in every buffer that `respond` and its input hold at once."""
    work = max(each.work for each in responses)
    return [sum(each.columns for each in responses), *[1] * (2 + work)]


def by_smoothing(
    responses: Sequence[Response], channels: int
) -> dict[Gaussian | None, list[tuple[Response, int]]]:
    """The responses that share each `before`, with their first columns."""
    sharing: dict[Gaussian | None, list[tuple[Response, int]]] = {}
    first = 0
    for response in responses:
        sharing.setdefault(response.before, []).append((response, first))
        first += channels * response.columns
    return sharing


def respond(image: ml.DeviceArray, responses: Sequence[Response]) -> ml.DeviceArray:
    """Planes (column, y, x) from planes (channel, y, x): by response, channel, eigenvalue."""
    channels, *grid = image.shape
    planes = ml.DeviceArray.empty((channels * sum(each.columns for each in responses), *grid))
    for before, group in by_smoothing(responses, channels).items():
        source = before(image) if before else image
        for response, first in group:
            response.kind.compute(source, response.gaussian, Slots(planes, first, response.columns))
    return planes
