"""Merges neighbouring Gaussian splats until as many are left as --keep says.

IN is a PLY file, plain or compressed, or a .splat, .spz or .sog file. OUT.ply is
plain binary PLY with the same columns, and appears whole or not at all.
With several levels, OUT.ply gives the names: OUT_50pct.ply, OUT_25pct.ply.
"""

import argparse

import matrixlog as ml
from gpu_ports.common.errors import InputError
from gpu_ports.common.terminal import console, progress
from gpu_ports.decimate.levels import split_levels
from gpu_ports.decimate.rounds import Summary, decimate_file, left_out_note

EXAMPLE = """\
gpu-ports decimate scene.ply half.ply --keep 50%
gpu-ports decimate scene.sog lod.ply --keep 50%,25%,10%
gpu-ports decimate scene.ply small.ply --keep 200000 --device cpu"""


def _keep(text: str) -> str:
    try:
        split_levels(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error).removeprefix("keep ")) from None
    return text


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="IN")
    parser.add_argument("target", metavar="OUT.ply")
    parser.add_argument(
        "--keep",
        required=True,
        type=_keep,
        metavar="N|P%",
        help="a count or a percentage, or several with commas between",
    )
    parser.add_argument(
        "--device",
        choices=("gpu", "cpu"),
        default="gpu",
        help="gpu (the default), or cpu for NumPy and SciPy",
    )


def run(args: argparse.Namespace) -> int:
    stderr = console(stderr=True)
    with progress() as bar:
        last = ""

        def show(doing: str, done: float) -> None:
            nonlocal last
            bar(doing, done)
            # A log gets a line for each stage in place of the bar.
            stage = doing.partition(":")[0]
            if stage != last and not stderr.is_terminal:
                stderr.print(stage)
            last = stage

        summary = decimate_file(
            args.source, args.target, args.keep, device=args.device, progress=show
        )
    if summary.dropped_elements:
        names = ", ".join(summary.dropped_elements)
        stderr.print(f"note: only the vertices were written, and not: {names}")
    if summary.left_out:
        stderr.print(f"note: {left_out_note(summary.left_out)}")
    if len(summary.files) > 1:
        for path, count in summary.files:
            console().print(f"{path}: {count:,} splats", soft_wrap=True)
    console().print(_report(summary, args.device), soft_wrap=True)
    return 0


def _report(summary: Summary, device: str) -> str:
    work = "nothing to merge"
    if rounds := len(summary.pairs):
        where = ml.device().name if device == "gpu" else "the CPU"
        work = f"{rounds} round{'s' * (rounds > 1)} on {where}"
    return (
        f"{summary.before:,} -> {summary.after:,} splats in {summary.seconds:.2f} s ({work})\n"
        f"total mass (opacity x area): {summary.mass_change:+.2%}"
    )
