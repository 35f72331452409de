"""Compare a kernel with the CPU loop, cell by cell: values, unwritten cells, dependencies, races,
bounds and layouts.

GPU is a WGSL file, whose bindings take the arguments of the same name, or a function that takes
what the CPU function takes.
"""

import argparse

from matrixlog.cli.large_runs import FOR_CHECKS, warning_of_large_runs
from matrixlog.cli.output import Output
from matrixlog.cli.pages import add_html, write_page
from matrixlog.cli.pairs import add_pair, recipe_of
from matrixlog.support.process import CLEAN, FOUND_ERRORS

EXAMPLE = """matrixlog check pool.py:pool pool.wgsl --workgroups 1,1,1
matrixlog check blur.py:blur blur.py:gpu_blur --size 48,64 --json
matrixlog check blur.py:blur blur.py:gpu_blur --size 1080,1920 --values-only"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_pair(parser, strict="by default they pass")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    add_html(parser)


def run(args: argparse.Namespace, output: Output) -> int:
    pair = recipe_of(args).pair()
    with output.progress("Checking"), warning_of_large_runs(output.note, FOR_CHECKS):
        report = pair.check(args.seed, args.size)
    if args.json:
        output.json(report.to_json())
    else:
        output.print(report.text(output.width))
    if args.html:
        write_page(args.html, report.page(), output)
    return CLEAN if report.ok else FOUND_ERRORS
