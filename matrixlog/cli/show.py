"""Draw which input cells each output cell needs.

Each distinct pattern is drawn once, the interior and then the borders, with the number of cells
that share it. An array too large for the terminal is drawn around its marks.
"""

import argparse
import itertools

from matrixlog.cli import CLEAN
from matrixlog.cli.output import Output
from matrixlog.cli.targets import add_target, cell, traced
from matrixlog.render.show import Selection, show
from matrixlog.render.window import Room

EXAMPLE = """\
matrixlog show pool.py:pool
matrixlog show blur.mlog --of dst --from src --at 0,5"""

# Two arrays of 64x64, whole.
_ROOM_FOR_ALL = Room(width=420, height=64, every_mark=True)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--of", metavar="ARRAY", help="the array written (default: every output)")
    parser.add_argument(
        "--from", dest="source", metavar="ARRAY", help="the array read (default: every argument)"
    )
    parser.add_argument("--at", type=cell, metavar="CELL", help="one cell, as 0,5 or x=5,y=0")
    parser.add_argument("--all", action="store_true", help="every cell, and every mark")
    add_target(parser)


def run(args: argparse.Namespace, output: Output) -> int:
    selection = Selection(args.of, args.source, args.at, args.all)
    room = Room(output.width, every_mark=args.all)
    if output.console.is_terminal:
        room = Room(output.width, max(10, output.console.height - 6), args.all)
    elif args.all:
        room = _ROOM_FOR_ALL
    with traced(args, output) as trace:
        blocks = show(trace.graph, selection, room)
        with output.progress("Finding patterns"):
            first = list(itertools.islice(blocks, 1 if args.all else None))
        for number, block in enumerate(itertools.chain(first, blocks)):
            if number:
                output.print()
            output.print(block)
    return CLEAN
