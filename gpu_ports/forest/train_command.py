"""Train a pixel classifier on an image and a few painted labels.

IMAGE is a PNG, JPEG or TIFF. LABELS is a PNG or TIFF of the same size. It holds
either a number for each class, with 0 for no label, or a colour for each class
on a black or transparent ground. An alpha channel of IMAGE counts only if it
varies. The GPU computes the features, and scikit-learn fits the forest.
"""

import argparse

import numpy as np

from gpu_ports.common.errors import InputError
from gpu_ports.common.terminal import console, progress
from gpu_ports.forest import Features, Forest, pictures
from gpu_ports.forest.filters import KINDS
from gpu_ports.forest.running import positive, producing

EXAMPLE = """gpu-ports train cells.png strokes.png -o cells.forest
gpu-ports train cells.tif strokes.png -o cells.forest --features smoothing,hessian --scales 1,3.5"""


def _scales(text: str) -> list[float]:
    try:
        return [float(word) for word in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list like 1,3.5,10") from None


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image", metavar="IMAGE")
    parser.add_argument("labels", metavar="LABELS")
    parser.add_argument("-o", "--output", metavar="MODEL", required=True, help="the file to write")
    parser.add_argument(
        "--features",
        metavar="KIND,...",
        type=lambda text: text.split(","),
        help=f"some of {', '.join(KINDS)} (default: all)",
    )
    parser.add_argument(
        "--scales", metavar="SIGMA,...", type=_scales, help="in pixels (default: ilastik's)"
    )
    parser.add_argument(
        "--two-step", action="store_true", help="smooth first, then filter, as ilastik does"
    )
    parser.add_argument("--trees", metavar="N", type=positive, default=100, help="default: 100")
    parser.add_argument("--seed", metavar="N", type=int, default=0, help="default: 0")


def run(args: argparse.Namespace) -> int:
    features = Features(args.features, args.scales, two_step=args.two_step)
    with producing(args.output, args.image, args.labels) as draft, progress() as show:
        show("Reading", 0)
        picture = pictures.read(args.image)
        labels, colours = pictures.read_labels(args.labels)
        if labels.shape != picture.pixels.shape[:-1]:
            size = " x ".join(map(str, labels.shape[::-1]))
            raise InputError(f"{args.labels} has {size} pixels, and {args.image} has {picture}")
        last = picture.pixels[..., -1]
        image = (
            picture.pixels if picture.alpha and last.min() != last.max() else picture.without_alpha
        )
        forest = Forest.train(
            image,
            labels,
            features,
            classes=colours,
            trees=args.trees,
            seed=args.seed,
            progress=lambda done: show("Training", done),
        )
        forest.save(draft)
    out = console()
    out.print(f"Wrote {args.output}: {repr(forest).strip('<>').partition(': ')[2]}", soft_wrap=True)
    _, counts = np.unique(labels[labels != 0], return_counts=True)
    for name, count in zip(forest.classes, counts, strict=True):
        out.print(f"  class {name}: {count:,} labelled pixels")
    return 0
