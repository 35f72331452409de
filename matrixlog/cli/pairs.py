"""The arguments that `check` and `gen-tests` share: the two sides, and the options of a check."""

import argparse
import ast
import re
from typing import Any

from matrixlog.check.errors import CheckError
from matrixlog.check.launch import Launch
from matrixlog.check.recipe import Recipe
from matrixlog.check.report import Waiver
from matrixlog.cli.targets import add_inputs
from matrixlog.loading.functions import names_function


def add_pair(parser: argparse.ArgumentParser, strict: str) -> None:
    """Adds both sides and the options, for `recipe_of`. `strict` says what the default of it is."""
    parser.add_argument("cpu", metavar="FILE.py:FUNC", help="the CPU function")
    parser.add_argument("gpu", metavar="GPU", help="KERNEL.wgsl, or FILE.py:GPU_FUNC")
    kernel = parser.add_argument_group("with KERNEL.wgsl")
    size = kernel.add_mutually_exclusive_group()
    size.add_argument("--workgroups", type=_counts, metavar="X,Y,Z", help="the dispatch size")
    size.add_argument(
        "--invocations",
        type=_counts,
        metavar="X,Y,Z",
        help="in place of --workgroups: at least this many invocations",
    )
    kernel.add_argument("--entry", metavar="NAME", help="the entry point, if there are several")
    kernel.add_argument(
        "--set",
        type=_setting,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a uniform, a field of one, an override or a sampler that is no argument of FUNC",
    )
    add_inputs(parser)
    options = parser.add_argument_group(
        "judging", "By default each float's tolerance comes from its trace, and integers are exact."
    )
    options.add_argument(
        "--strict", action=argparse.BooleanOptionalAction, help=f"whether warnings fail ({strict})"
    )
    options.add_argument(
        "--values-only",
        action="store_true",
        help="compare the results alone, at any size, with no trace and no log",
    )
    options.add_argument("--rtol", type=float, metavar="R", help="allow R times a float's size")
    options.add_argument("--atol", type=float, metavar="A", help="allow A in every float")
    options.add_argument(
        "--max-accesses", type=_limit, metavar="N", help="refuse a longer trace (default 5e7)"
    )
    options.add_argument(
        "--waive",
        type=_waiver,
        action="append",
        default=[],
        metavar="KIND[:ARRAY][@LINE]=REASON",
        help="accept a finding: 'race:flags=every writer stores 1'",
    )


def recipe_of(args: argparse.Namespace) -> Recipe:
    gpu: str | Launch = args.gpu
    if names_function(args.gpu):
        if args.workgroups or args.invocations or args.entry or args.set:
            raise CheckError(
                "--workgroups, --invocations, --entry and --set go with a WGSL file, not with "
                f"{args.gpu}."
            )
    elif args.workgroups is None and args.invocations is None:
        raise CheckError(
            f"{args.gpu} needs its dispatch size, as in --workgroups 4,1,1 or --invocations 256."
        )
    else:
        gpu = Launch(
            args.gpu, args.workgroups, args.entry, dict(args.set), invocations=args.invocations
        )
    return Recipe(
        args.cpu,
        gpu,
        args.inputs,
        tuple(args.arg),
        args.rtol,
        args.atol,
        tuple(args.waive),
        args.max_accesses,
        strict=bool(args.strict),
        values_only=args.values_only,
    )


def _counts(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\d+(\s*[,x]\s*\d+){0,2}", text):
        raise argparse.ArgumentTypeError(f"expected up to three counts such as 4,4,1, not {text!r}")
    return tuple(map(int, re.split("[,x]", text)))


def _limit(text: str) -> int:
    if not re.fullmatch(r"\d+(\.\d*)?(e\d)?", text):
        raise argparse.ArgumentTypeError(f"expected a number such as 2e8, not {text!r}")
    return int(float(text))


def _setting(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        parsed = ast.literal_eval(value.strip())
    except (ValueError, SyntaxError):
        parsed = None
    numbers = parsed if isinstance(parsed, tuple | list) else [parsed]
    if not isinstance(parsed, dict) and not all(isinstance(x, int | float) for x in numbers):
        raise argparse.ArgumentTypeError(
            f"expected n=100, size=4,6 or sampler={{'filter':'linear'}}, not {text!r}"
        )
    return name.strip(), tuple(parsed) if isinstance(parsed, list) else parsed


def _waiver(text: str) -> Waiver:
    match = re.fullmatch(r"([\w-]+)(?::([^@=]+))?(?:@(\d+))?=(.*)", text, re.DOTALL)
    if not match:
        raise argparse.ArgumentTypeError(f"expected KIND[:ARRAY][@LINE]=REASON, not {text!r}")
    kind, array, line, reason = match.groups()
    try:
        return Waiver(kind, array, line=int(line) if line else None, reason=reason)  # type: ignore[arg-type]
    except CheckError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
