"""Consoles and progress for the commands."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from matrixlog.support.console import plain_console

_PIPE_WIDTH = 200


def console(stderr: bool = False) -> Console:
    """A console that never reads text as markup, nor folds a table in a pipe."""
    return plain_console(stderr, _PIPE_WIDTH)


def print_table(terminal: Console, table: Table) -> None:
    """Prints a table of strings, or a paragraph for each row where words would be cut short."""
    columns = [[str(column.header), *map(str, column.cells)] for column in table.columns]
    least = [max(map(len, " ".join(cells).split())) for cells in columns]
    wanted = [max(map(len, cells)) - width for cells, width in zip(columns, least, strict=True)]
    if (spare := terminal.width - sum(least) - 3 * len(columns)) >= 0:
        # Left to itself, rich narrows the columns evenly, and so cuts the longer words.
        share = min(1, spare / max(1, sum(wanted)))
        for column, width, more in zip(table.columns, least, wanted, strict=True):
            column.width = width + int(share * more)
        terminal.print(table)
        return
    headers, *rows = zip(*columns, strict=True)
    for cells, row in zip(rows, table.rows, strict=True):
        pairs = zip(headers, cells, strict=True)
        terminal.print("; ".join(f"{h}: {cell}" for h, cell in pairs if cell), style=row.style)
        terminal.print()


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
