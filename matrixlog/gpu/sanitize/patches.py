"""Replaces methods of wgpu-py's classes, and puts them back."""

import functools
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import wgpu

_NOT_THE_PROGRAM = (os.path.dirname(wgpu.__file__) + os.sep, os.path.dirname(__file__) + os.sep)


class Patches(ExitStack):
    """A context at whose end every method is as it was."""

    def around(self, owner: type, name: str = "") -> Callable[[Callable[..., Any]], None]:
        """A decorator that replaces the method `name`, by default that of the function's name.

        The function is called with the original, unbound, and then as the method was.
        """

        def install(replacement: Callable[..., Any]) -> None:
            key = name or replacement.__name__
            original = getattr(owner, key)

            @functools.wraps(original)
            def method(*args: Any, **kwargs: Any) -> Any:
                return replacement(original, *args, **kwargs)

            if key in vars(owner):
                self.callback(setattr, owner, key, original)
            else:
                self.callback(delattr, owner, key)
            setattr(owner, key, method)

        return install


def calling_line() -> str:
    """The line of the program that made the current call to wgpu-py, as `app.py line 12`."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_NOT_THE_PROGRAM):
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)} line {frame.f_lineno}"
