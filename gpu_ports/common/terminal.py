"""Consoles and progress for the commands."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn


class _Terminal(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # For `main`, instead of rich's exit status of 1.


def console(stderr: bool = False) -> Console:
    """A console that never reads text as markup, nor folds a table in a pipe."""
    piped = not (sys.stderr if stderr else sys.stdout).isatty()
    return _Terminal(
        stderr=stderr, width=200 if piped else None, markup=False, emoji=False, highlight=False
    )


@contextmanager
def progress() -> Iterator[Callable[[str, float], None]]:
    """Gives `show(doing, fraction_done)`, which draws a bar if standard error is a terminal."""
    stderr = console(stderr=True)
    columns = BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(
        *columns,
        console=stderr,
        transient=True,
        disable=not stderr.is_terminal,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task("", total=1)
        yield lambda doing, done: bar.update(task, description=doing, completed=done)
