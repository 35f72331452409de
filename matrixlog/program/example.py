"""Runs a function's example as far as one of its calls, to see what that call is given."""

import ast
import contextlib
import copy
import io
import sys
import types
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

Arguments = tuple[list[Any], dict[str, Any]]


class _Seen(BaseException):
    """Ends the run. No `except Exception` in the function catches it."""


def _capture(*args: Any, **named: Any) -> Arguments:
    return list(args), named


class Example:
    """A call of a function. It runs only on copies of its arguments, and prints nothing."""

    def __init__(
        self, function: types.FunctionType, args: Sequence[Any], named: Mapping[str, Any]
    ) -> None:
        self._function, self._arguments = function, (args, named)
        self._seen: dict[object, Arguments | None] = {}

    def arguments_of(
        self, path: str, call: ast.Call, fits: Callable[[Arguments], bool], key: object
    ) -> Arguments | None:
        """The first arguments of a call in this file that `fits` accepts, if the run gets there.

        The arguments are evaluated when their line is reached. `key` stands for `fits` in a cache.
        """
        if (call, key) not in self._seen:
            self._seen[call, key] = self._run(path, call, fits)
        return self._seen[call, key]

    def _run(
        self, path: str, call: ast.Call, fits: Callable[[Arguments], bool]
    ) -> Arguments | None:
        capture = ast.Call(ast.Name("capture ", ast.Load()), call.args, call.keywords)
        code = compile(ast.fix_missing_locations(ast.Expression(capture)), path, "eval")
        found: list[Arguments] = []

        def watch(frame: types.FrameType, event: str, _: object) -> Any:
            if frame.f_code.co_filename != path:
                return None
            if event == "line" and frame.f_lineno == call.lineno:
                # They may not be ready yet, as on the line of a comprehension.
                with contextlib.suppress(Exception):
                    seen = eval(code, {**frame.f_globals, **frame.f_locals, "capture ": _capture})
                    found.extend([seen] * fits(seen))
                if found:
                    raise _Seen
            return watch

        before = sys.gettrace()
        with (
            contextlib.suppress(_Seen, Exception),  # The draft's check reports a failing example.
            contextlib.redirect_stdout(io.StringIO()),
            warnings.catch_warnings(action="ignore"),
        ):
            args, named = copy.deepcopy(self._arguments)
            sys.settrace(watch)
            try:
                self._function(*args, **named)
            finally:
                sys.settrace(before)
        return found[0] if found else None
