"""Walk back from one cell to the inputs, or forward from an input to the outputs.

With --of, prints the statements, iterations and values that made the cell. With --from, prints
the output cells that a cell of an argument reaches.
"""

import argparse

import numpy as np

from matrixlog.analysis.cells.why import MAX_STEPS, why
from matrixlog.analysis.graph import Graph
from matrixlog.cli.output import Output
from matrixlog.cli.show import add_axes
from matrixlog.cli.targets import add_target, cell, traced
from matrixlog.model.errors import MatrixlogError
from matrixlog.model.planes import Plane
from matrixlog.model.recording import Cell
from matrixlog.render.maps import marked_cells
from matrixlog.render.phrases import cell_name, notes, paragraph
from matrixlog.render.show import check_axes
from matrixlog.render.why import cells_text, steps_text
from matrixlog.support.process import CLEAN

EXAMPLE = """\
matrixlog why pool.py:pool --of filters --at 0,1
matrixlog why blur.mlog --from src --at 3,4"""


def configure(parser: argparse.ArgumentParser) -> None:
    question = parser.add_mutually_exclusive_group(required=True)
    question.add_argument("--of", metavar="ARRAY", help="the array whose cell to walk back from")
    question.add_argument(
        "--from", dest="source", metavar="ARRAY", help="the argument whose cell to follow forward"
    )
    parser.add_argument(
        "--at", type=cell, default=(), metavar="CELL", help="the cell, as 0,5 or x=5,y=0"
    )
    parser.add_argument(
        "--steps",
        type=int,
        default=MAX_STEPS,
        metavar="N",
        help=f"how many statements to go back (default {MAX_STEPS})",
    )
    add_axes(parser)
    add_target(parser)


def run(args: argparse.Namespace, output: Output) -> int:
    with traced(args, output) as trace:
        name = args.source if args.of is None else args.of
        if (shape := trace.graph.array(name).shape) and not args.at:
            first = ",".join("0" * len(shape))
            raise MatrixlogError(f"{name} has shape {shape}: choose a cell, as in --at {first}")
        at = trace.graph.cell(name, args.at)
        if args.of is None:
            _forward(trace.graph, name, at, args.axes, output)
        else:
            _back(trace.graph, name, at, args.steps, output)
            if reasons := "; ".join(trace.sources(name, at).incomplete):
                output.print(paragraph(f"That may be incomplete: {reasons}.", output.width))
        if remarks := notes(trace.recording, output.width):
            output.print()
            output.print(remarks)
    return CLEAN


def _back(graph: Graph, name: str, at: Cell, steps: int, output: Output) -> None:
    with output.progress("Walking back"):
        roots, sources = why(graph, name, at, steps), graph.sources(name, at)
    output.print(steps_text(roots, output.width))
    output.print()
    subject = cell_name(name, at)
    output.print(
        cells_text(
            f"{subject} depends on:", sources, f"{subject} depends on no argument.", output.width
        )
    )


def _forward(graph: Graph, name: str, at: Cell, axes: Plane | None, output: Output) -> None:
    check_axes(graph, axes)
    with output.progress("Walking forward"):
        reached = graph.reach(name, at)
    subject = cell_name(name, at)
    output.print(
        cells_text(f"{subject} reaches:", reached, f"{subject} reaches no output.", output.width)
    )
    for target, cells in reached.items():
        if shape := graph.array(target).shape:
            mask = np.zeros(shape, bool)
            mask[tuple(np.transpose(list(cells)))] = True
            output.print()
            output.print(marked_cells(target, shape, {"[*]": mask}, output.width, min(cells), axes))
