"""The console that commands print to."""

import io
import os
import sys

from rich.console import Console


class _Console(Console):
    def on_broken_pipe(self) -> None:
        # rich would exit with status 1, which here means that errors were found.
        raise BrokenPipeError


def plain_console(stderr: bool, pipe_width: int) -> Console:
    """A console on standard output or error that never reads text as markup.

    In a pipe it is `pipe_width` wide, unless COLUMNS is set: text in a pipe must not depend on the
    terminal that the pipe was typed in.
    """
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    return _Console(
        file=stream,
        width=None if stream.isatty() or "COLUMNS" in os.environ else pipe_width,
        color_system=None if os.environ.get("NO_COLOR") else "auto",
        markup=False,
        emoji=False,
        highlight=False,
    )
