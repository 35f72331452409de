"""Run a function, record which cells it reads and writes, and list its arrays.

With -o the trace is saved for `show`, `why` and `explain`. If the function raises, the trace so far
is saved.
"""

import argparse

from matrixlog.cli.output import Output
from matrixlog.cli.targets import add_target, output_path, traced
from matrixlog.render.phrases import inventory, notes
from matrixlog.support.process import CLEAN

EXAMPLE = """\
matrixlog trace pool.py:pool -o pool.mlog
matrixlog trace pool.py:pool --arg 'weights=f32[4,4]' --arg 'filters=f32[2,2]:zeros'
matrixlog trace blur.py:blur --inputs photo.npz -o blur.mlog"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=output_path, metavar="OUT.mlog", help="save the trace"
    )
    add_target(parser)


def run(args: argparse.Namespace, output: Output) -> int:
    with traced(args, output) as trace:
        if args.output:
            with output.progress(f"Saving {args.output}"):
                trace.save(args.output)
        output.print(inventory(trace.graph))
        if remarks := notes(trace.recording, output.width):
            output.print(remarks)
        if args.output:
            output.print(f"Saved to {args.output}")
    return CLEAN
