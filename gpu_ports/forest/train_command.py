"""Train a pixel classifier on images and a few painted labels for each.

IMAGE is a PNG, JPEG, TIFF, HDF5 or Zarr file; cells.h5/raw names one dataset.
LABELS has the same size and is no JPEG. It holds either a number for each
class, with 0 for no label, or a colour for each class on a black or transparent
ground. An alpha channel of IMAGE counts only if it varies.

An image with a z axis is filtered in 3D, with the file's voxel size; --axes yx
filters it plane by plane. The GPU computes the features, and scikit-learn fits
the forest.
"""

import argparse

import numpy as np

from gpu_ports.common.errors import InputError
from gpu_ports.common.files import whole_file
from gpu_ports.common.terminal import console, progress
from gpu_ports.forest import Features, Forest
from gpu_ports.forest.files import pictures
from gpu_ports.forest.files.labels import Labels, read_labels, with_one_set_of_colours
from gpu_ports.forest.files.pictures import Picture
from gpu_ports.forest.filters import KINDS
from gpu_ports.forest.running import axis_letters, plain_warnings, positive, refuse_overwriting

EXAMPLE = """gpu-ports train cells.png strokes.png -o cells.forest
gpu-ports train cells.tif strokes.png -o cells.forest --features smoothing,hessian --scales 1,3.5
gpu-ports train a.tif a_labels.tif b.tif b_labels.tif -o cells.forest --axes zyx"""


def _numbers(text: str) -> list[float]:
    try:
        return [float(word) for word in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list like 1,3.5,10") from None


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image", metavar="IMAGE")
    parser.add_argument("labels", metavar="LABELS")
    parser.add_argument("more", metavar="IMAGE LABELS", nargs="*", default=[], help="further pairs")
    parser.add_argument("-o", "--output", metavar="MODEL", required=True, help="the file to write")
    parser.add_argument(
        "--features",
        metavar="KIND,...",
        type=lambda text: text.split(","),
        help=f"some of {', '.join(KINDS)} (default: all)",
    )
    parser.add_argument(
        "--scales", metavar="SIGMA,...", type=_numbers, help="in pixels (default: ilastik's)"
    )
    parser.add_argument(
        "--two-step", action="store_true", help="smooth first, then filter, as ilastik does"
    )
    parser.add_argument(
        "--axes",
        type=axis_letters,
        help="the images' axes, such as zyx or cyx (default: from each file)",
    )
    parser.add_argument(
        "--voxel-size",
        metavar="Z,Y,X",
        type=_numbers,
        help="in any one unit (default in 3D: from the first file)",
    )
    parser.add_argument("--trees", metavar="N", type=positive, default=100, help="default: 100")
    parser.add_argument("--seed", metavar="N", type=int, default=0, help="default: 0")


def run(args: argparse.Namespace) -> int:
    paths = [args.image, args.labels, *args.more]
    if len(paths) % 2:
        raise InputError(f"{paths[-1]} has no labels: give a file of them after each image")
    Features(args.features, args.scales)  # Refuses a slip before any file is read.
    refuse_overwriting(args.output, paths)
    with plain_warnings(), whole_file(args.output) as partial, progress() as show:
        show("Reading", 0)
        first = pictures.read(args.image, args.axes)
        images = [first, *(pictures.read(x, args.axes, first.dimensions) for x in paths[2::2])]
        examples = zip(images, paths[::2], paths[1::2], strict=True)
        labels, colours = with_one_set_of_colours([_labels(*each) for each in examples])
        features = _features(args, first)
        with_alpha = any(map(_alpha_varies, images))
        forest = Forest.train(
            [each.pixels if with_alpha else each.without_alpha for each in images],
            labels,
            features,
            classes=colours,
            trees=args.trees,
            seed=args.seed,
            progress=lambda done: show("Training", done),
        )
        forest.save(partial)
    out = console()
    out.print(f"Wrote {args.output}: {repr(forest).strip('<>').partition(': ')[2]}", soft_wrap=True)
    if features.axes == "zyx":
        shape = " : ".join(f"{side:g}" for side in features.voxel_size)
        out.print(f"  filtered in 3D, with voxels of {shape} (z, y, x)")
    elif np.prod(first.pixels.shape[:-3]) > 1 and not args.axes:
        out.print("  filtered plane by plane; for a volume, give --axes zyx")
    _, counts = np.unique(np.concatenate([each[each != 0] for each in labels]), return_counts=True)
    for name, count in zip(forest.classes, counts, strict=True):
        out.print(f"  class {name}: {count:,} labelled pixels")
    return 0


def _labels(image: Picture, image_path: str, path: str) -> Labels:
    labels, colours = read_labels(path, image)
    grid = image.pixels.shape[:-1]
    if [n for n in labels.shape if n > 1] != [n for n in grid if n > 1]:
        size = " x ".join(map(str, labels.shape[::-1]))
        raise InputError(f"{path} has {size} pixels, and {image_path} has {image}")
    return labels.reshape(grid), colours


def _features(args: argparse.Namespace, image: Picture) -> Features:
    is_volume = image.dimensions == 3
    return Features(
        args.features,
        args.scales,
        two_step=args.two_step,
        axes="zyx" if is_volume else "yx",
        voxel_size=args.voxel_size or (image.stored.spacing.along("zyx") if is_volume else None),
    )


def _alpha_varies(image: Picture) -> bool:
    return image.stored.alpha and bool(np.ptp(image.pixels[..., -1].astype(float)))
