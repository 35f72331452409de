"""Classes as colours over the image that they came from."""

import colorsys
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_ports.forest.files.labels import painted_colour
from gpu_ports.forest.files.stored import Arranged

# Okabe and Ito's, which stay apart for most kinds of colour blindness.
_FIRST = ("#e69f00", "#0072b2", "#009e73", "#cc79a7", "#f0e442", "#56b4e9", "#d55e00")
_SAMPLED = 1 << 20


def palette(classes: NDArray[Any]) -> NDArray[np.uint8]:
    """A row of red, green and blue for each class. One that was painted keeps its colour."""

    def colour(place: int, name: object) -> tuple[float, ...]:
        own = painted_colour(name) or painted_colour(_FIRST[place] if place < len(_FIRST) else "")
        return own or colorsys.hsv_to_rgb(place * 0.618 % 1, 0.75, 240)

    return np.array([colour(*each) for each in enumerate(classes)]).astype(np.uint8)


class Overlay:
    """Turns the class indices of a part of `image` into 8-bit RGB."""

    def __init__(self, image: Arranged, classes: NDArray[Any]) -> None:
        self._image, self._colours = image.first_channels(3), palette(classes)
        self._low, self._high = 0.0, 255.0
        if image.dtype != np.uint8:
            step = math.isqrt(math.prod(image.shape) // _SAMPLED) + 1
            sample = self._image[..., ::step, ::step, :].astype(np.float64)
            if (finite := sample[np.isfinite(sample)]).size:
                self._low, self._high = np.percentile(finite, [0.5, 99.5])

    def __call__(self, where: tuple[Any, ...], indices: NDArray[np.uint32]) -> NDArray[np.uint8]:
        with np.errstate(all="ignore"):
            grey = self._image[where].mean(axis=-1, dtype=np.float32, keepdims=True)
            grey = np.nan_to_num((grey - self._low) / (self._high - self._low)).clip(0, 1)
        return np.asarray(np.rint(127.5 * grey + self._colours[indices] / np.float32(2)), np.uint8)
