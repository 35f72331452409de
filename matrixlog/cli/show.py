"""Draw which input cells each output cell needs.

Each distinct pattern is drawn once, the interior and then the borders, with the number of cells
that share it. An array too large for the terminal is drawn around its marks.
"""

import argparse
import itertools
import re

from matrixlog.analysis.graph import Graph
from matrixlog.cli.output import Output
from matrixlog.cli.pages import add_html, write_page
from matrixlog.cli.targets import add_target, cell, traced
from matrixlog.model.planes import Plane
from matrixlog.render.html.pages import trace_page
from matrixlog.render.phrases import notes
from matrixlog.render.show import Selection, show
from matrixlog.render.window import Room
from matrixlog.support.process import CLEAN

EXAMPLE = """\
matrixlog show pool.py:pool
matrixlog show blur.mlog --of dst --from src --at 0,5
matrixlog show blur.py:blur --html blur.html"""

# Two arrays of 64x64, whole.
_ROOM_FOR_ALL = Room(width=420, height=64, every_mark=True)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--of", metavar="ARRAY", help="the array written (default: every output)")
    parser.add_argument(
        "--from", dest="source", metavar="ARRAY", help="the array read (default: every argument)"
    )
    parser.add_argument("--at", type=cell, metavar="CELL", help="one cell, as 0,5 or x=5,y=0")
    parser.add_argument("--all", action="store_true", help="every cell, and every mark")
    add_axes(parser)
    add_html(parser)
    add_target(parser)


def add_axes(parser: argparse.ArgumentParser) -> None:
    """Adds `--axes`, for `Selection`."""
    parser.add_argument(
        "--axes",
        type=_plane,
        metavar="ROWS,COLUMNS",
        help="the two axes to draw of an array with three or more (default: the last two, or "
        "the two before the channels)",
    )


def _plane(text: str) -> Plane:
    if not (match := re.fullmatch(r"(-?\d+), ?(-?\d+)", text)):
        raise argparse.ArgumentTypeError(f"expected two axes such as 0,1, not {text!r}")
    return int(match[1]), int(match[2])


def run(args: argparse.Namespace, output: Output) -> int:
    selection = Selection(args.of, args.source, args.at, args.all, args.axes)
    with traced(args, output) as trace:
        if not args.html:
            _print_maps(trace.graph, selection, output)
            return CLEAN
        write_page(args.html, trace_page(trace.graph, selection), output)
        if remarks := notes(trace.recording, output.width):
            output.print(remarks)
    return CLEAN


def _print_maps(graph: Graph, selection: Selection, output: Output) -> None:
    room = _ROOM_FOR_ALL if selection.every_cell else Room(output.width)
    if output.console.is_terminal:
        room = Room(output.width, max(10, output.console.height - 6), selection.every_cell)
    blocks = show(graph, selection, room)
    with output.progress("Finding patterns"):
        ready = list(itertools.islice(blocks, 1 if selection.every_cell else None))
    for number, block in enumerate(itertools.chain(ready, blocks)):
        if number:
            output.print()
        output.print(block)
