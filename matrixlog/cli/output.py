"""Where a command's words go: results to standard output, the rest to standard error."""

import json
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from matrixlog.loading.functions import UserCodeError
from matrixlog.model.errors import MatrixlogError
from matrixlog.support.console import plain_console

_PACKAGE = str(Path(__file__).parent.parent) + os.sep
_PIPE_WIDTH = 120


class Output:
    """A command's terminal. Strings are printed as they are, never read as markup."""

    def __init__(self, json_only: bool = False, owns_process: bool = False) -> None:
        self._json_only = json_only
        self._owns_process = owns_process
        self._document: Any = None
        self._stderr = plain_console(True, _PIPE_WIDTH)
        self.console = self._stderr if json_only else plain_console(False, _PIPE_WIDTH)

    @property
    def width(self) -> int:
        return self.console.width

    def print(self, content: RenderableType = "") -> None:
        """Prints a result. Lines of text are left whole; tables and the like fit the width."""
        if isinstance(content, str | Text) and self.console.color_system is None:
            # 50 times as fast as rich on long maps.
            self.console.file.write(f"{content}\n")
        else:
            self.console.print(content, soft_wrap=isinstance(content, str | Text))

    def json(self, document: Any) -> None:
        """Sets the one document that `--json` prints when the command ends."""
        self._document = document

    def note(self, message: str) -> None:
        """Prints a remark on standard error."""
        self._stderr.print(message, style="dim", soft_wrap=True)

    @contextmanager
    def progress(self, doing: str) -> Iterator[None]:
        """Shows a spinner on a terminal while the block runs."""
        if not self._stderr.is_terminal or self._stderr.is_dumb_terminal:
            yield
            return
        from rich.live import Live
        from rich.spinner import Spinner

        spinner = Spinner("line", Text(doing))
        with Live(
            spinner, console=self._stderr, transient=True, redirect_stdout=sys.stdout.isatty()
        ):
            yield

    def failure(self, error: BaseException) -> None:
        """Says why a command could not run: with a traceback only where the user's code raised."""
        message = "\n".join([str(error), *getattr(error, "__notes__", ())])
        if isinstance(error, UserCodeError) and error.__cause__ is not None:
            self._stderr.out(_users_traceback(error.__cause__), end="")
        elif not isinstance(error, MatrixlogError):
            self._stderr.out(_users_traceback(error), end="")
            message = f"stopped by {type(error).__name__}"
        self._stderr.print(
            Text.assemble(("matrixlog: error: ", "bold red"), message), soft_wrap=True
        )
        self._document = {"ok": False, "findings": [], "error": message}

    @contextmanager
    def guarding_stdout(self) -> Iterator[None]:
        """Under `--json`, sends whatever is printed to standard error, then prints the document."""
        if not self._json_only:
            yield
            return
        stdout = sys.stdout
        with ExitStack() as stack:
            if self._owns_process:
                # Never undone: C libraries, child processes and exit handlers print too.
                stdout.flush()
                stdout = stack.enter_context(open(os.dup(1), "w", encoding="utf-8"))
                os.dup2(2, 1)
            with redirect_stdout(sys.stderr):
                yield
            print(json.dumps(self._document, indent=2), file=stdout)


def _users_traceback(error: BaseException) -> str:
    """The traceback without our frames. It stays whole if the fault can only be ours."""
    summary = traceback.TracebackException.from_exception(error)
    theirs = [
        frame
        for frame in summary.stack
        if not frame.filename.startswith((_PACKAGE, "<frozen "))
        and Path(frame.filename).name != "contextlib.py"
    ]
    libraries = (sys.prefix, sys.base_prefix)
    if isinstance(error, SyntaxError) or any(not f.filename.startswith(libraries) for f in theirs):
        summary.stack = traceback.StackSummary.from_list(theirs)
    return "".join(summary.format())
