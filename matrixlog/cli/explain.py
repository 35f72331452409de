"""Say what keeps each loop from running in parallel, and the way out.

Prints the source with a verdict beside each loop and whole-array statement, and says which are
proved for every size and input. Then come the formulas, the work beside the critical path, and a
plan of dispatches.
"""

import argparse

from matrixlog.cli.output import Output
from matrixlog.cli.pages import add_html, write_page
from matrixlog.cli.targets import add_target, traced
from matrixlog.render.explain import explanation_text
from matrixlog.render.html.verdicts import explanation_page
from matrixlog.support.process import CLEAN
from matrixlog.trace import explain

EXAMPLE = """\
matrixlog explain pool.py:pool
matrixlog explain blur.mlog --json"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    add_html(parser)
    add_target(parser)


def run(args: argparse.Namespace, output: Output) -> int:
    with traced(args, output) as trace:
        with output.progress("Explaining"):
            explanation = explain(trace)
        if not args.json:
            output.print(explanation_text(explanation, output.width))
        if args.html:
            write_page(args.html, explanation_page(trace.graph, explanation), output)
    if args.json:
        output.json({"ok": True, "findings": [], **explanation.to_json()})
    return CLEAN
