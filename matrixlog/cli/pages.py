"""The `--html` option."""

import argparse
from pathlib import Path

from matrixlog.cli.output import Output
from matrixlog.cli.targets import output_path
from matrixlog.render.html.page import Page
from matrixlog.support.files import write_text


def add_html(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--html",
        type=output_path,
        metavar="OUT.html",
        help="write a page to explore; it needs no network",
    )


def write_page(path: Path, page: Page, output: Output) -> None:
    with output.progress(f"Writing {path}"):
        write_text(path, page.html())
    output.note(f"Wrote {path}")
