"""The `matrixlog` command.

A command is a module of this package, imported only when chosen. Its docstring is its help, and it
has `EXAMPLE`, `configure(parser)` and `run(args, output)`, which returns the exit status.
"""

import argparse
import importlib
import sys
from collections.abc import Sequence

from matrixlog.support.nearest import no_such
from matrixlog.support.process import CLEAN, COULD_NOT_RUN, exit_status

COMMANDS = {
    "demo": "take one loop from its map to a checked kernel",
    "doctor": "name the GPU adapter, its limits and its defects",
    "trace": "record a function's reads and writes",
    "show": "draw which input cells each output cell needs",
    "why": "walk back from one cell to the inputs behind it",
    "explain": "say what keeps each loop from running in parallel",
    "draft": "write a checked kernel and its host code for a loop",
    "check": "compare a kernel with the CPU loop, cell by cell",
    "gen-tests": "write a pytest file for a kernel",
    "sanitize": "find races and bad indices in a wgpu program",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command. The status is 0 if clean, 1 if it found errors, 2 if it could not run."""
    words, owns_process = list(sys.argv[1:] if argv is None else argv), argv is None
    return exit_status("matrixlog", lambda: dispatch(words, owns_process), owns_process)


def dispatch(argv: list[str], owns_process: bool = False) -> int:
    """`main`, but Ctrl-C and a closed pipe are left to the caller."""
    if argv[:1] == ["help"]:
        argv = [*argv[1:2], "--help"]
    if not argv or argv[0] in ("-h", "--help"):
        print(_overview(), file=sys.stdout if argv else sys.stderr)
        return CLEAN if argv else COULD_NOT_RUN
    if argv[0] == "--version":
        from importlib.metadata import version

        print("matrixlog", version("matrixlog"))
        return CLEAN
    if argv[0] not in COMMANDS:
        print(f"matrixlog: error: {no_such('command', argv[0], COMMANDS)}", file=sys.stderr)
        return COULD_NOT_RUN

    command = importlib.import_module(f"{__name__}.{argv[0].replace('-', '_')}")
    parser = argparse.ArgumentParser(
        prog=f"matrixlog {argv[0]}",
        description=command.__doc__,
        epilog="example:\n" + "\n".join(f"  {line}" for line in command.EXAMPLE.splitlines()),
        formatter_class=_HelpFormatter,
        allow_abbrev=False,
    )
    command.configure(parser)
    try:
        args = parser.parse_args(argv[1:])
    except SystemExit as stop:
        return COULD_NOT_RUN if stop.code else CLEAN

    from matrixlog.cli.output import Output

    output = Output(json_only=getattr(args, "json", False), owns_process=owns_process)
    with output.guarding_stdout():
        try:
            return int(command.run(args, output))
        except BrokenPipeError:
            raise
        except (Exception, SystemExit) as error:
            output.failure(error)
            return COULD_NOT_RUN


class _HelpFormatter(argparse.HelpFormatter):
    """Wraps each paragraph to the terminal, and leaves examples whole for copying."""

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        if text.startswith("example:"):
            return text
        fill = super()._fill_text
        return "\n\n".join(fill(paragraph, width, indent) for paragraph in text.split("\n\n"))


def _overview() -> str:
    commands = "\n".join(f"  {name:<10} {summary}" for name, summary in COMMANDS.items())
    return f"""usage: matrixlog [--version] COMMAND ...

Trace a CPU loop cell by cell and check a WGSL kernel against it.

commands:
{commands}

example:
  matrixlog show pool.py:pool
  matrixlog check pool.py:pool pool.wgsl --workgroups 1,1,1

`matrixlog COMMAND --help` describes a command.
Exit status: 0 clean, 1 errors found, 2 could not run."""
