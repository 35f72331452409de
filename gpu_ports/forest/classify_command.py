"""Classify every pixel of images with a saved forest or an ilastik project.

IMAGE is a PNG, JPEG, TIFF, HDF5 or Zarr file; cells.h5/raw names one dataset,
and plate.tif/2 one series. OUT is any of those, as its suffix says:

  labels         The classes' own numbers; 1, 2, ... if they have names or do
                 not fit the file.
  probabilities  float32, a channel for each class. In a PNG, 0 to 255 in red,
                 green and blue, for up to three classes.
  overlay        The classes' colours over the image. Only this may be a JPEG.

For several images, OUT is a folder, or a name in which {name} stands for each
image's. A large image goes through the GPU in tiles, with the same result, and
unless it is a PNG or JPEG it need not fit in memory.
"""

import argparse
import math
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_ports.common.errors import InputError
from gpu_ports.common.terminal import console, progress
from gpu_ports.forest import Features, Forest
from gpu_ports.forest.files import chunked, pictures, results, tiff
from gpu_ports.forest.files.flat import JPEG, PNG
from gpu_ports.forest.files.pictures import Picture
from gpu_ports.forest.files.stored import Arranged
from gpu_ports.forest.overlay import Overlay, palette
from gpu_ports.forest.running import axis_letters, plain_warnings, positive, refuse_overwriting
from matrixlog.support.process import CLEAN, COULD_NOT_RUN

EXAMPLE = """gpu-ports classify cells.forest slide.tif -o labels.tif
gpu-ports classify cells.forest cells.png -o look.png --as overlay
gpu-ports classify cells.ilp scans/*.h5 -o 'out/{name}.zarr' --axes zyx"""

_STACKS = (*tiff.SUFFIXES, *chunked.HDF5, *chunked.ZARR)
_SUFFIXES = {
    "labels": PNG + _STACKS,
    "probabilities": PNG + _STACKS,
    "overlay": PNG + JPEG + _STACKS,
}
_SAME_SHAPE = 0.05  # Voxels whose proportions differ by less than this share count as alike.
Convert = Callable[[tuple[Any, ...], NDArray[Any]], NDArray[Any]]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("image", metavar="IMAGE", nargs="+")
    parser.add_argument("-o", "--output", metavar="OUT", required=True, help="the file to write")
    parser.add_argument(
        "--as", dest="kind", choices=_SUFFIXES, default="labels", help="default: labels"
    )
    parser.add_argument(
        "--axes",
        type=axis_letters,
        help="the images' axes, such as zyx or cyx (default: from each file)",
    )
    parser.add_argument(
        "--tile", metavar="N", type=positive, help="the longest side of a tile, to use less memory"
    )


@dataclass
class _Sink:
    """Takes the forest's answers tile by tile, and stores what `convert` makes of them."""

    shape: tuple[int, ...]
    pixels: Arranged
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
    rgb: bool
    convert: Convert
    legend: list[str]
    """How each class shows in the file."""


def _numbers(classes: NDArray[Any], deep: bool) -> NDArray[Any]:
    if classes.dtype.kind not in "iu" or not (deep or 0 <= classes.min() <= classes.max() < 65536):
        classes = np.arange(1, len(classes) + 1)
    if classes.min() < 0:
        return classes
    return classes.astype(np.min_scalar_type(classes.max()))


def _rendering(kind: str, classes: NDArray[Any], image: Arranged, deep: bool) -> _Rendering:
    """`deep` says that the file can hold any type and any number of channels."""
    byte, count = np.dtype(np.uint8), len(classes)
    if kind == "labels":
        numbers = _numbers(classes, deep)
        legend = [f"value {number}" for number in numbers]
        return _Rendering((), numbers.dtype, False, lambda _, places: numbers[places], legend)
    if kind == "overlay":
        legend = [f"colour #{colour.tobytes().hex()}" for colour in palette(classes)]
        return _Rendering((3,), byte, True, Overlay(image, classes), legend)
    legend = [f"channel {place}" for place in range(count)]
    if deep:
        return _Rendering((count,), np.dtype(np.float32), False, lambda _, p: p, legend)
    if count > 3:
        raise InputError(f"a PNG cannot hold the probabilities of {count} classes: write a .tif")
    spare = ((0, 0), (0, 0), (0, 3 - count))
    return _Rendering((3,), byte, True, lambda _, p: np.pad(np.rint(255 * p), spare), legend)


def run(args: argparse.Namespace) -> int:
    outputs = _outputs(args.image, args.output)
    for output in outputs:
        if output.suffix.lower() not in (allowed := _SUFFIXES[args.kind]):
            raise InputError(f"for {args.kind}, the name {output} must end in {', '.join(allowed)}")
        refuse_overwriting(output, [args.model, *args.image])
    status = CLEAN
    with plain_warnings():
        forest = _forest(args.model)
        if (features := forest.features) is None:
            raise InputError(f"{args.model} was saved without feature settings: it takes tables")
        for image, output in zip(args.image, outputs, strict=True):
            try:
                _classify(args, forest, features, image, output)
            except InputError as error:  # One bad file need not cost a night's run the others.
                console(stderr=True).print(f"gpu-ports: error: {error}", soft_wrap=True)
                status = COULD_NOT_RUN
    return status


def _outputs(images: list[str], pattern: str) -> list[Path]:
    """The file for each image."""
    if os.path.isdir(pattern) and Path(pattern).suffix.lower() not in chunked.ZARR:
        pattern = os.path.join(pattern, "{name}.tif")
    elif pattern.endswith(("/", os.sep)) and not Path(pattern).suffix:
        raise InputError(f"there is no folder {pattern}")
    outputs: dict[Path, str] = {}
    for image in images:
        file, part = pictures.split_path(image)
        name = "_".join([file.stem.removesuffix(".ome"), *filter(None, part.split("/"))])
        if (output := Path(pattern.replace("{name}", name))) in outputs:
            raise InputError(
                f"{outputs[output]} and {image} would both go to {output}. For several images, "
                "-o takes a folder or a name with {name} in it, and their names must differ"
            )
        outputs[output] = image
    return list(outputs)


def _forest(path: str) -> Forest:
    return Forest.from_ilastik(path) if path.lower().endswith(".ilp") else Forest.load(path)


def _classify(
    args: argparse.Namespace, forest: Forest, features: Features, name: str, output: Path
) -> None:
    deep, classes = output.suffix.lower() in _STACKS, forest.classes
    with results.whole_result(output) as partial, progress() as show:
        show(f"Reading {name}", 0)
        picture = pictures.read(name, args.axes, len(features.axes), tinted=forest.channels == 3)
        *grid, channels = picture.pixels.shape
        image = picture.pixels if channels == forest.channels else picture.without_alpha
        if image.shape[-1] != forest.channels:
            raise InputError(
                f"{args.model} takes {forest.channels} channel(s), and {name} has {picture}"
            )
        if math.prod(grid[:-2]) > 1 and not deep:
            raise InputError(f"{name} is a stack, which only a .tif, .h5 or .zarr can hold")
        _warn_of_other_voxels(picture, features, name)

        how = _rendering(args.kind, classes, picture.without_alpha, deep)
        counts = np.zeros(len(classes), np.int64)
        options = {"tile": args.tile, "progress": lambda done: show(f"Classifying {name}", done)}
        with results.creating(partial, args.kind, picture, how.cell, how.dtype, how.rgb) as pixels:
            if args.kind == "probabilities":
                sink = _Sink((*grid, len(classes)), pixels, how.convert, counts)
                forest.predict_proba(image=image, out=sink, **options)
            else:
                sink = _Sink(tuple(grid), pixels, how.convert, counts)
                forest.predict(image=image, indices=True, out=sink, **options)
            show(f"Writing {output}", 1)
    out = console()
    out.print(f"Wrote {output}: {args.kind} for {picture}", soft_wrap=True)
    for label, shown, count in zip(classes, how.legend, counts, strict=True):
        out.print(f"  class {label}: {shown}, {count / max(counts.sum(), 1):.1%} of the pixels")


def _warn_of_other_voxels(picture: Picture, features: Features, name: str) -> None:
    """Filters count in voxels, so a forest suits only volumes sampled like those that it saw."""
    sizes = picture.stored.spacing.along("zyx")
    # A forest with cubic voxels may only have been told nothing of them, as ilastik's never are.
    if sizes and features.axes == "zyx" and set(features.voxel_size) != {1}:
        shape = np.divide(sizes, min(sizes))
        if not np.allclose(shape, features.voxel_size, rtol=_SAME_SHAPE):
            theirs, ours = (" : ".join(f"{n:.3g}" for n in x) for x in (shape, features.voxel_size))
            warnings.warn(
                f"the voxels of {name} have the proportions {theirs} (z, y, x), and the forest "
                f"was trained on {ours}. The image is not resampled.",
                stacklevel=1,
            )
