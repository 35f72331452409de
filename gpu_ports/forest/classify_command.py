"""Classify every pixel of a PNG, JPEG or TIFF with a saved forest.

  labels         PNG or TIFF. The classes' own numbers; 1, 2, ... if they have
                 names or do not fit the file.
  probabilities  TIFF: float32, a channel for each class. PNG: 0 to 255 in red,
                 green and blue, for up to three classes.
  overlay        PNG, JPEG or TIFF: the classes' colours over the image.

A large image goes through the GPU in tiles, with the same result. From TIFF to
TIFF it need not fit in memory, and may be a stack.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_ports.common.errors import InputError
from gpu_ports.common.terminal import console, progress
from gpu_ports.forest import Forest, pictures
from gpu_ports.forest.overlay import Overlay, palette
from gpu_ports.forest.pictures import JPEG, PNG, TIFF
from gpu_ports.forest.running import positive, producing

EXAMPLE = """gpu-ports classify cells.forest slide.tif -o labels.tif
gpu-ports classify cells.forest cells.png -o look.png --as overlay"""

_SUFFIXES = {"labels": PNG + TIFF, "probabilities": PNG + TIFF, "overlay": PNG + JPEG + TIFF}
Convert = Callable[[tuple[Any, ...], NDArray[Any]], NDArray[Any]]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("image", metavar="IMAGE")
    parser.add_argument("-o", "--output", metavar="OUT", required=True, help="the file to write")
    parser.add_argument(
        "--as", dest="kind", choices=_SUFFIXES, default="labels", help="default: labels"
    )
    parser.add_argument(
        "--tile", metavar="N", type=positive, help="the longest side of a tile, to use less memory"
    )


@dataclass
class _Sink:
    """Takes the forest's answers tile by tile, and stores what `convert` makes of them."""

    shape: tuple[int, ...]
    pixels: NDArray[Any]
    convert: Convert
    counts: NDArray[np.int64]

    def __setitem__(self, where: tuple[Any, ...], answers: NDArray[Any]) -> None:
        self.pixels[where] = self.convert(where, answers)
        winners = answers.argmax(axis=-1) if answers.dtype.kind == "f" else answers
        self.counts += np.bincount(winners.ravel(), minlength=len(self.counts))


@dataclass
class _Rendering:
    cell: tuple[int, ...]
    dtype: np.dtype[Any]
    kind: str
    convert: Convert
    legend: list[str]
    """How each class shows in the file."""


def _numbers(classes: NDArray[Any], tiff: bool) -> NDArray[Any]:
    if classes.dtype.kind not in "iu" or not (tiff or 0 <= classes.min() <= classes.max() < 65536):
        classes = np.arange(1, len(classes) + 1)
    if classes.min() < 0:
        return classes
    return classes.astype(np.min_scalar_type(classes.max()))


def _rendering(kind: str, classes: NDArray[Any], image: NDArray[Any], tiff: bool) -> _Rendering:
    byte, count = np.dtype(np.uint8), len(classes)
    if kind == "labels":
        numbers = _numbers(classes, tiff)
        legend = [f"value {number}" for number in numbers]
        return _Rendering((), numbers.dtype, "grey", lambda _, places: numbers[places], legend)
    if kind == "overlay":
        legend = [f"colour #{colour.tobytes().hex()}" for colour in palette(classes)]
        return _Rendering((3,), byte, "rgb", Overlay(image, classes), legend)
    legend = [f"channel {place}" for place in range(count)]
    if tiff:
        return _Rendering((count,), np.dtype(np.float32), "planes", lambda _, p: p, legend)
    if count > 3:
        raise InputError(f"a PNG cannot hold the probabilities of {count} classes: write a .tif")
    spare = ((0, 0), (0, 0), (0, 3 - count))
    return _Rendering((3,), byte, "rgb", lambda _, p: np.pad(np.rint(255 * p), spare), legend)


def run(args: argparse.Namespace) -> int:
    suffix = Path(args.output).suffix.lower()
    if suffix not in _SUFFIXES[args.kind]:
        raise InputError(
            f"for {args.kind}, the name {args.output} must end in {', '.join(_SUFFIXES[args.kind])}"
        )
    with producing(args.output, args.model, args.image) as draft, progress() as show:
        show("Reading", 0)
        forest = Forest.load(args.model)
        if forest.features is None:
            raise InputError(f"{args.model} was saved without feature settings: it takes tables")
        picture, classes = pictures.read(args.image), forest.classes
        *grid, channels = picture.pixels.shape
        image = picture.pixels if channels == forest.channels else picture.without_alpha
        if image.shape[-1] != forest.channels:
            raise InputError(
                f"{args.model} takes {forest.channels} channel(s), and {args.image} has {picture}"
            )
        if len(grid) > 2 and suffix not in TIFF:
            raise InputError(f"{args.image} is a stack, which only a .tif can hold")

        how = _rendering(args.kind, classes, picture.without_alpha, suffix in TIFF)
        counts = np.zeros(len(classes), np.int64)
        options = {"tile": args.tile, "progress": lambda done: show("Classifying", done)}
        with pictures.creating(draft, (*grid, *how.cell), how.dtype, how.kind) as pixels:
            if args.kind == "probabilities":
                sink = _Sink((*grid, len(classes)), pixels, how.convert, counts)
                forest.predict_proba(image=image, out=sink, **options)
            else:
                sink = _Sink(tuple(grid), pixels, how.convert, counts)
                forest.predict(image=image, indices=True, out=sink, **options)
            show("Writing", 1)
    out = console()
    out.print(f"Wrote {args.output}: {args.kind} for {picture}", soft_wrap=True)
    for name, shown, count in zip(classes, how.legend, counts, strict=True):
        out.print(f"  class {name}: {shown}, {count / counts.sum():.1%} of the pixels")
    return 0
