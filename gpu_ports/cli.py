"""The `gpu-ports` command.

A command is a module, imported only when chosen. Its docstring is its help, and it has `EXAMPLE`,
`configure(parser)` and `run(args)`, which returns the exit status.
"""

import argparse
import importlib
import sys
from collections.abc import Sequence

import matrixlog as ml
from gpu_ports.common.selection import unknown
from matrixlog.support.process import CLEAN, COULD_NOT_RUN, exit_status

COMMANDS = {
    "verify": ("gpu_ports.verify.command", "check the kernels against their loops' traces"),
    "bench": ("gpu_ports.bench.command", "time the ports beside their peers"),
    "decimate": ("gpu_ports.decimate.command", "merge Gaussian splats until fewer are left"),
    "train": ("gpu_ports.forest.train_command", "fit a pixel classifier to painted labels"),
    "classify": ("gpu_ports.forest.classify_command", "classify every pixel of an image"),
}
_EPILOG = """example:
  gpu-ports verify scan
  gpu-ports decimate scene.ply half.ply --keep 50%

`gpu-ports COMMAND --help` describes a command.
Exit status: 0 clean, 1 errors found, 2 could not run."""


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command. The status is 0 if clean, 1 if it found errors, 2 if it could not run."""
    words = sys.argv[1:] if argv is None else list(argv)
    return exit_status("gpu-ports", lambda: _run(words), owns_process=argv is None)


def _run(words: list[str]) -> int:
    try:
        if words and not words[0].startswith("-") and words[0] not in COMMANDS:
            raise unknown("command", words[0], COMMANDS)
        args = _parser(words[:1]).parse_args(words)
        return int(args.run(args))
    except SystemExit as stop:
        return COULD_NOT_RUN if stop.code else CLEAN
    except BrokenPipeError:
        raise
    except (ml.MatrixlogError, OSError, MemoryError) as error:
        print(f"gpu-ports: error: {str(error) or 'out of memory'}", file=sys.stderr)
        return COULD_NOT_RUN


def _parser(chosen: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gpu-ports",
        description="Fast wgpu ports, each checked against the trace of its own plain loop.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (home, summary) in COMMANDS.items():
        command = commands.add_parser(
            name,
            help=summary,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        if name in chosen:
            module = importlib.import_module(home)
            command.description = module.__doc__
            command.epilog = "\n  ".join(["example:", *module.EXAMPLE.splitlines()])
            command.set_defaults(run=module.run)
            module.configure(command)
    return parser
