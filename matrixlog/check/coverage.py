"""Finds the statements of the reference that a run never reached."""

import ast
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import PurePath
from types import CodeType, FrameType
from typing import Any

from matrixlog.model.recording import Source

_NO_WORK = (ast.Raise, ast.Assert, ast.Pass, ast.Global, ast.Nonlocal, ast.FunctionDef)
"""Statements that a kernel has no counterpart of. A refusal of bad input should never run."""
_MOST_LISTED = 8  # Ranges of lines in one note.


class Coverage:
    """Watches the functions of some source files, and notes their lines that do not run."""

    def __init__(self, sources: Iterable[Source]) -> None:
        self._statements = {each.path: _statements(each.text) for each in sources}
        self._waiting: dict[tuple[str, CodeType], set[int]] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watch this thread until the block ends. A debugger's own hook is then put back."""
        earlier = sys.gettrace()
        sys.settrace(self._entered)
        try:
            yield
        finally:
            sys.settrace(earlier)

    def _entered(self, frame: FrameType, event: str, argument: Any) -> Any:
        code = frame.f_code
        statements = self._statements.get(code.co_filename)
        if not statements or code.co_name.startswith("<"):  # A comprehension or a lambda.
            return None
        if (waiting := self._waiting.get((code.co_filename, code))) is None:
            lines = {line for _, _, line in code.co_lines()}
            waiting = self._waiting[code.co_filename, code] = statements & lines

        def stepped(frame: FrameType, event: str, argument: Any) -> Any:
            waiting.discard(frame.f_lineno)
            frame.f_trace_lines = bool(waiting)  # From then on the function runs at full speed.
            return stepped

        return stepped if waiting else None

    def notes(self) -> Iterator[str]:
        """A sentence for each file that has statements which never ran."""
        for path, statements in self._statements.items():
            missed = {x for (own, _), lines in self._waiting.items() if own == path for x in lines}
            if not missed:
                continue
            ranges: list[list[int]] = [[]]
            for line in sorted(statements):
                if line in missed:
                    ranges[-1].append(line)
                elif ranges[-1]:
                    ranges.append([])
            texts = [f"{x[0]}-{x[-1]}" if len(x) > 1 else str(x[0]) for x in ranges if x]
            listed = ",".join(texts[:_MOST_LISTED]) + ",..." * (len(texts) > _MOST_LISTED)
            this, it = ("These lines", "them") if len(missed) > 1 else ("This line", "it")
            yield (
                f"{PurePath(path).name}:{listed}: {this} of the reference never ran on the given "
                f"input. Add inputs that reach {it}, to check that part of the kernel."
            )


def _statements(text: str) -> set[int]:
    """The first line of each statement that does work."""
    try:
        tree = ast.parse(text.removeprefix("\ufeff"))
    except (SyntaxError, ValueError):
        return set()
    lines, stack = set(), list[ast.AST]([tree])
    while stack:
        node = stack.pop()
        for _, block in ast.iter_fields(node):
            # The lines that lead up to a `raise` only build its message.
            if isinstance(block, list) and block and not isinstance(block[-1], ast.Raise):
                stack += [each for each in block if isinstance(each, ast.AST)]
            elif isinstance(block, list) and isinstance(node, ast.FunctionDef):
                stack += block
        if isinstance(node, ast.stmt) and not isinstance(node, _NO_WORK):
            lines.add(node.lineno)
    return lines
