"""Write a pytest file that checks a kernel against the CPU loop.

It runs over several seeds and, where inputs() takes size= and a GPU function picks the dispatch,
over awkward sizes. A counterexample that the check finds now is kept in the file as a regression
case, also when the file is written again. In a new file, warnings fail.
"""

import argparse
import ast
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from matrixlog.check.errors import CheckError
from matrixlog.check.testgen.cases import tried_suite
from matrixlog.check.testgen.generate import read_suite, suite_text
from matrixlog.cli.large_runs import FOR_CHECKS, warning_of_large_runs
from matrixlog.cli.output import Output
from matrixlog.cli.pairs import add_pair, recipe_of
from matrixlog.loading.inputs import Size
from matrixlog.render.phrases import count
from matrixlog.support.files import read_bytes, write_text
from matrixlog.support.process import CLEAN, FOUND_ERRORS

EXAMPLE = """matrixlog gen-tests pool.py:pool pool.wgsl --workgroups 1,1,1 -o test_pool.py
matrixlog gen-tests blur.py:blur blur.py:gpu_blur --sizes 1x1,9x17 -o tests/test_blur.py"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_pair(parser, strict="by default they do, but an existing file stays as it was")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="test_X.py")
    parser.add_argument("--seeds", type=_seeds, default=3, metavar="N", help="how many (default 3)")
    parser.add_argument(
        "--sizes", type=_sizes, metavar="N,N", help="instead of the awkward ones: 1,65 or 1x1,9x17"
    )
    parser.add_argument(
        "--vary",
        type=_variation,
        action="append",
        default=[],
        metavar="NAME=V1,V2",
        help="also run with these values of a scalar argument",
    )
    parser.add_argument(
        "--check", action="store_true", help="write nothing; exit with 1 if the file is out of date"
    )


def run(args: argparse.Namespace, output: Output) -> int:
    recipe, path = recipe_of(args), args.output
    suite = replace(
        read_suite(path), seeds=list(range(args.seed, args.seed + args.seeds)), size=args.size
    )
    suite = replace(suite, varied=[case for cases in args.vary for case in cases])
    if args.strict is None:
        recipe = replace(recipe, strict=suite.was_strict)
    if args.sizes is not None:
        suite = replace(suite, sizes=args.sizes, large_sizes=[])
    if args.check:
        text = suite_text(recipe, suite, path.parent).encode()
        is_fresh = path.exists() and read_bytes(path).replace(b"\r\n", b"\n") == text
        if not is_fresh:
            output.print(f"{path} is out of date: run this command without --check.")
        return CLEAN if is_fresh else FOUND_ERRORS

    with output.progress("Checking"), warning_of_large_runs(output.note, FOR_CHECKS):
        suite = tried_suite(suite, recipe, args.sizes, output.note)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CheckError(f"Cannot make the folder of {path}: {error.strerror}.") from None
    write_text(path, suite_text(recipe, suite, path.parent))
    cases = {
        "seed": args.seeds,
        "size": len(suite.sizes) + len(suite.large_sizes),
        "varied argument": len(suite.varied),
        "regression case": len(suite.regressions),
    }
    output.print(f"Wrote {path}: {', '.join(count(x, n) for n, x in cases.items() if x)}.")
    return CLEAN


def _seeds(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 1000:
        raise argparse.ArgumentTypeError(f"expected a number from 1 to 1000, not {text!r}")
    return int(text)


def _variation(text: str) -> list[dict[str, Any]]:
    name, _, values = (part.strip() for part in text.partition("="))
    try:
        parsed = ast.literal_eval(f"[{values}]")
    except (ValueError, SyntaxError):
        parsed = None
    are_scalars = isinstance(parsed, list) and all(isinstance(x, int | float | str) for x in parsed)
    if not (name.isidentifier() and parsed and are_scalars):
        raise argparse.ArgumentTypeError(f"expected radius=1,3 or mode='wrap','edge', not {text!r}")
    return [{name: value} for value in parsed]


def _sizes(text: str) -> list[Size]:
    if not re.fullmatch(r"(\d+(x\d+)*(,\d+(x\d+)*)*)?", text):
        raise argparse.ArgumentTypeError(f"expected sizes such as 1,65 or 1x1,9x17, not {text!r}")
    shapes = [tuple(map(int, part.split("x"))) for part in text.split(",") if part]
    return [shape if len(shape) > 1 else shape[0] for shape in shapes]
