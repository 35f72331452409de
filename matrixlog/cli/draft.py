"""Write WGSL, host code and a test for an unchanged Python function, and check them.

The draft is right for arguments of any size with the example's types, or it raises. If the function
has no such draft, the command says why, writes nothing and exits with 1.
"""

import argparse
from pathlib import Path

from rich.text import Text

from matrixlog.check.recipe import Recipe
from matrixlog.check.values.reference import without_prints
from matrixlog.cli.output import Output
from matrixlog.cli.targets import add_inputs
from matrixlog.draft.drafter import Drafter
from matrixlog.draft.errors import Declined
from matrixlog.draft.project import draft_to_files
from matrixlog.draft.wgsl.names import comment_text
from matrixlog.render.phrases import paragraph
from matrixlog.support.process import CLEAN, FOUND_ERRORS

EXAMPLE = """matrixlog draft blur.py:blur
matrixlog draft heat.py:simulate -o gpu --size 12,20"""

_WITH_SIZE = "run this, with your real size for --size"
_OTHER_ARGUMENTS = "run this, with your real arrays for --inputs or --arg"
_NO_SIZE = "run this; for your real size add --inputs FILE.npz, or define inputs(rng, size=...)"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="FILE.py:FUNC", help="the CPU function")
    parser.add_argument("-o", "--output", type=Path, metavar="FOLDER", help="default: beside FILE")
    parser.add_argument("--float64", action="store_true", help="compute in doubles")
    parser.add_argument("--force", action="store_true", help="replace files that were edited")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    add_inputs(parser)


def run(args: argparse.Namespace, output: Output) -> int:
    recipe = Recipe(args.target, "", args.inputs, tuple(args.arg))
    drafter = Drafter(float64=args.float64)
    try:
        with output.progress("Drafting"), without_prints():
            written = draft_to_files(
                drafter, recipe, args.seed, args.size, args.output, force=args.force
            )
    except Declined as declined:
        _say_why(declined, output, args.json)
        return FOUND_ERRORS
    if args.json:
        output.json(written.to_json())
        return CLEAN
    host, *others = written.files
    output.print(Text(str(written.draft), no_wrap=True, overflow="ignore"))
    output.print(Text(f"\nWrote {host}, {others[0]} and {others[1]}."))
    how = (
        _WITH_SIZE
        if written.is_sized
        else _OTHER_ARGUMENTS
        if recipe.npz or recipe.args
        else _NO_SIZE
    )
    output.print(paragraph(f"To time it against the function, {how}:", output.width))
    output.print(Text(f"  {written.timing_command}", no_wrap=True, overflow="ignore"))
    return CLEAN


def _say_why(declined: Declined, output: Output, as_json: bool) -> None:
    at = declined.at
    if as_json:
        where = {"path": at.path or None, "line": at.line or None, "advice": declined.advice}
        output.json(
            {"ok": False, "findings": [], "files": [], "loops": [], "reason": declined.reason}
            | where
        )
        return
    output.print(paragraph(f"Declined: {declined.reason}.", output.width, "bold"))
    if declined.source_line:
        output.print(
            Text(f"  {Path(at.path).name}:{at.line}: {comment_text(declined.source_line)}")
        )
    if declined.advice:
        output.print(paragraph(declined.advice, output.width))
