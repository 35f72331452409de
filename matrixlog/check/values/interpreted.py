"""Runs the noisy copy of a function in Python."""

import ast
import functools
import types
from collections.abc import Callable
from typing import Any

from matrixlog.analysis.tolerance import Accuracy
from matrixlog.check.values.library import noisy_version
from matrixlog.check.values.noise import Noise
from matrixlog.check.values.rewrite import STEPS, UNKNOWN, Rewriter, Style, rewritten
from matrixlog.tracer.linker import is_users, numba_original, users_method
from matrixlog.tracer.source import NoSource

Function = Callable[..., Any]
_FORGIVEN = (IndexError, ValueError, ArithmeticError)
"""What noise can cause: an index just past the end, or the root of a number just below zero."""


class Interpreter:
    """Gives the noisy version of each function that the reference calls, when it is called."""

    def __init__(self, accuracy: Accuracy) -> None:
        self._accuracy = accuracy
        self._style = Style(self._rewrite_call, forgiven=_FORGIVEN)
        self._versions: dict[int, tuple[Any, Function | None]] = {}
        """By the `id` of a function, which is kept so that the `id` is not used again."""

    def noisy(self, function: Any) -> Function | None:
        """`function` as one that first takes the noise and the steps. None if it is left alone."""
        if known := self._versions.get(id(function)):
            return known[1]
        if isinstance(function, types.MethodType) and is_users(function.__func__):
            return self._bound(self.noisy(function.__func__), function.__self__)
        if isinstance(function, functools.partial):
            return self._bound(self.noisy(function.func), *function.args, **function.keywords)
        if method := users_method(function, "__call__"):
            return self._bound(self.noisy(method), function)
        version = self._new_version(function)
        owner = getattr(function, "__self__", None)
        # A bound method is a new object at each call, and so is a function that a copy defines.
        is_inner = "_ml_copy" in getattr(function, "__qualname__", "")
        if (owner is None or isinstance(owner, types.ModuleType)) and not is_inner:
            self._versions[id(function)] = function, version
        return version

    @staticmethod
    def _bound(version: Function | None, /, *first: Any, **fixed: Any) -> Function | None:
        if version is None:
            return None
        return lambda noise, steps, /, *a, **kw: version(noise, steps, *first, *a, **fixed | kw)

    def _new_version(self, function: Any) -> Function | None:
        python = numba_original(function) or function
        if is_users(python):
            try:
                is_noisy = "_ml_copy" in python.__code__.co_qualname
                return None if is_noisy else rewritten(python, self._style)
            except NoSource:
                return None
        if (library := noisy_version(function, self._accuracy)) is None:
            return None
        return lambda noise, steps, /, *args, **kwargs: library(noise, *args, **kwargs)

    def _callee(self, noise: Noise, steps: Any, function: Any) -> Any:
        version = self.noisy(function)
        return function if version is None else functools.partial(version, noise, steps)

    def _rewrite_call(self, node: ast.Call, function: Any, rewriter: Rewriter) -> ast.expr:
        # Calls such as `min` and `range` are many, and known to need nothing.
        is_builtin = isinstance(function, type | types.BuiltinFunctionType)
        if function is UNKNOWN or not is_builtin or noisy_version(function, self._accuracy):
            node.func = rewriter.call(self._callee, ast.Name(STEPS, ast.Load()), node.func)
        return node
