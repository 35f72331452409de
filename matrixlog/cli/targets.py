"""The arguments that commands share: a TARGET, its inputs, a cell."""

import argparse
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matrixlog.check.through_kernels import record_through_kernels
from matrixlog.cli.large_runs import FOR_TRACES, warning_of_large_runs
from matrixlog.cli.output import Output
from matrixlog.loading.functions import (
    LoadError,
    UserCodeError,
    load_target,
    names_function,
)
from matrixlog.loading.inputs import Inputs, Size, bind
from matrixlog.model.errors import MatrixlogError
from matrixlog.model.recording import Cell
from matrixlog.trace import Trace, load


def add_target(parser: argparse.ArgumentParser) -> None:
    """Adds TARGET and the input options, for `traced`."""
    parser.add_argument("target", metavar="TARGET", help="FILE.py:FUNC, or a saved trace")
    parser.add_argument(
        "--max-accesses", metavar="N", help="refuse a run with more accesses (default 5e7)"
    )
    add_inputs(parser)


def add_inputs(parser: argparse.ArgumentParser) -> None:
    """Adds the input options, for `inputs_of` and `arguments_of`."""
    group = parser.add_argument_group(
        "inputs",
        "Arguments come from inputs_FUNC(rng) or inputs(rng) in the function's file, "
        "which returns a dict by parameter name. --inputs and --arg replace them by name.",
    )
    group.add_argument("--inputs", type=Path, metavar="FILE.npz", help="arrays saved by np.savez")
    group.add_argument(
        "--arg",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="'a=f32[4,4]' (random), 'out=f32[4]:zeros', 'bins=i32[64]:0..7', 'radius=2'",
    )
    group.add_argument("--size", type=_size, metavar="N[,M]", help="for inputs(rng, size=...)")
    group.add_argument("--seed", type=_seed, default=0, metavar="N", help="seeds rng (default 0)")


def inputs_of(args: argparse.Namespace, target: str) -> Inputs:
    """Loads `FILE.py:FUNC` with the input options; the function is `.target.function`."""
    return Inputs(load_target(target), args.inputs, tuple(args.arg))


def arguments_of(args: argparse.Namespace, inputs: Inputs) -> dict[str, Any]:
    """The arguments by name, at the seed and size asked for."""
    return inputs.make(args.seed, args.size)


@contextmanager
def traced(args: argparse.Namespace, output: Output) -> Iterator[Trace]:
    """Traces or loads TARGET.

    If the function raises, the block runs on the trace so far, and the command then fails with the
    user's traceback.
    """
    if not names_function(args.target):
        if args.inputs or args.arg or args.size is not None:
            raise LoadError(f"inputs need FILE.py:FUNC; {args.target} is taken as a saved trace")
        yield load(args.target)
        return

    inputs = inputs_of(args, args.target)
    target = inputs.target
    positional, keywords = bind(target.function, arguments_of(args, inputs))
    try:
        with (
            output.progress(f"Tracing {target.name}"),
            warning_of_large_runs(output.note, FOR_TRACES),
        ):
            whole = record_through_kernels(target.function, positional, keywords, args.max_accesses)
    except (Exception, SystemExit) as error:
        partial = getattr(error, "trace", None)
        if not isinstance(partial, Trace) or isinstance(error, BrokenPipeError):
            raise
        failure = UserCodeError(
            f"{target.name} raised {type(error).__name__}; the trace stops there"
        )
        try:
            yield partial
        except MatrixlogError as lesser:
            output.note(str(lesser))
        raise failure from error
    yield whole


def cell(text: str) -> Cell:
    """An argparse type: `0,1`, `(0, 1)` and `[0,1]` are NumPy indices; `x=1,y=0` is as in maps."""
    parts = [part.strip() for part in text.strip("()[] ").split(",") if part.strip()]
    if all(re.fullmatch(r"-?\d+", part) for part in parts):
        return tuple(map(int, parts))
    named = [re.fullmatch(r"([xyz])\s*=\s*(-?\d+)", part) for part in parts]
    axes = {match[1]: int(match[2]) for match in named if match}
    if sorted(axes) != list("xyz"[: len(parts)]) or len(axes) != len(parts):
        raise argparse.ArgumentTypeError(f"expected a cell such as 0,1 or x=1,y=0, not {text!r}")
    return tuple(axes[axis] for axis in sorted(axes, reverse=True))


def output_path(text: str) -> Path:
    """An argparse type that refuses, before any long work, a path that is surely a slip."""
    path = Path(text)
    if path.suffix.lower() in (".py", ".wgsl", ".npz") and path.exists():
        raise argparse.ArgumentTypeError(f"{text} looks like an input, so it is left as it is")
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"cannot write {text}: there is no folder {path.parent}")
    return path


def _size(text: str) -> Size:
    if not re.fullmatch(r"\d+([,x]\d+)*", text):
        raise argparse.ArgumentTypeError(f"expected a size such as 64 or 48,64, not {text!r}")
    sizes = tuple(map(int, re.split("[,x]", text)))
    return sizes if len(sizes) > 1 else sizes[0]


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, not {text!r}")
    return int(text)
