"""Runs a function under the tracer."""

import contextlib
import inspect
import os
import sys
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from matrixlog.model.errors import TraceError
from matrixlog.model.recording import Note, Recording, Site, Source
from matrixlog.program import describe
from matrixlog.trace import Trace, provable
from matrixlog.tracer.budget import admitted, budget_of, too_large
from matrixlog.tracer.linker import is_users, numba_original
from matrixlog.tracer.naming import Namer
from matrixlog.tracer.runtime import Extension, Runtime
from matrixlog.tracer.tape import OverBudget, Tagged

MAX_ACCESSES = 50_000_000
_FRAMES_A_CALL = 4
"""At most this many frames are on the stack for each of the user's."""
_PACKAGE = os.path.dirname(__file__) + os.sep


def trace(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Trace:
    """Call `function(*args, **kwargs)`, and record which cells it reads and writes.

    The call is a plain one: it changes its arguments as it always does, and `result` holds what
    it returns. If it raises, so does this, with the trace so far in the exception's `trace`.

    A run of more than 50 million accesses is refused. The keyword `max_accesses`, unless the
    function has a parameter of that name, or MATRIXLOG_MAX_ACCESSES sets another limit.
    """
    budget = None
    if "max_accesses" in kwargs and "max_accesses" not in _parameters(function):
        budget = kwargs.pop("max_accesses")
    return record(function, args, kwargs, budget)


def record(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    max_accesses: int | None = None,
    extension: Extension | None = None,
    every_float: bool = False,
) -> Trace:
    if not callable(function):
        raise TraceError(f"Only a function can be traced, not {type(function).__name__}.")
    name = getattr(function, "__name__", type(function).__name__)
    rt = Runtime(budget_of(max_accesses, MAX_ACCESSES), extension, every_float)
    try:
        with admitted(name, [*args, *kwargs.values()], rt.tape), _deeper_stack():
            return _run(rt, name, function, args, kwargs)
    except OverBudget as error:
        raise too_large(name, str(error)) from None


def _run(
    rt: Runtime,
    name: str,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Trace:
    site = _entry_site(rt, name, function)
    namer, subject = Namer(rt, site), describe(function, args, kwargs).without_example()
    namer.enter(named_arguments(function, args, kwargs))
    keywords = {key: (value, 0) for key, value in kwargs.items()}
    try:
        result = rt.call(site, function, 0, list(args), [0] * len(args), 0, keywords)
    except (Exception, SystemExit) as error:
        _hide_tracer(error)
        if not isinstance(error, TraceError):
            recording = _finish(rt, name, namer, None, _raised(rt, error))
            error.trace = provable(Trace(recording), subject)  # type: ignore[union-attr]
        raise
    rt.tape.require(0)  # The function may have swallowed the refusal.
    return provable(Trace(_finish(rt, name, namer, result), result[0]), subject)


def _finish(rt: Runtime, name: str, namer: Namer, result: Tagged | None, *notes: Note) -> Recording:
    tape = rt.tape
    tape.budget = sys.maxsize
    loops = rt.loops()
    arrays = namer.leave(result)
    columns, made = tape.close()
    return Recording(
        name=name,
        device="cpu",
        **columns,
        sites=tuple(tape.sites),
        sources=tuple(tape.sources),
        arrays=arrays,
        loops=loops,
        blocks=rt.memory.blocks(),
        notes=(*made, *notes),
        statements=rt.statements.statements(),
        hidden_writes=rt.coverage.hidden_writes(),
    )


def _entry_site(rt: Runtime, name: str, function: Any) -> int:
    """The site of the call itself. Raises `NoSource` for a Python function that has no source."""
    python = numba_original(function) or getattr(function, "__func__", function)
    source, line = Source("", ""), 0
    if is_users(python):
        source, line = rt.linker.link(python)[1].source, python.__code__.co_firstlineno
        if python.__code__.co_flags & inspect.CO_GENERATOR:
            raise TraceError(f"{name} is a generator. Trace a function that takes its items.")
    rt.tape.sites.append(Site("call", rt.tape.source(source), line, name))
    return len(rt.tape.sites) - 1


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(numba_original(function) or function).parameters
    except (TypeError, ValueError):
        return {}


def named_arguments(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    named = {}
    if isinstance(function, types.MethodType) and not isinstance(function.__self__, type):
        named[next(iter(_parameters(function.__func__)), "self")] = function.__self__
    elif hasattr(function, "__dict__") and is_users(type(function).__call__):
        named["self"] = function
    parameters = _parameters(function).values()
    positional = [
        p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
    ]
    rest = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), "args")
    positional += [f"{rest}[{i}]" for i in range(len(args) - len(positional))]
    return {**named, **dict(zip(positional, args, strict=False)), **kwargs}


@contextlib.contextmanager
def _deeper_stack() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(min(limit * _FRAMES_A_CALL, 2**31 - 1))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def _hide_tracer(error: BaseException) -> None:
    """Take the tracer's frames out from between the user's."""
    seen: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        entries = [entry for entry in _entries(link) if not _file_of(entry).startswith(_PACKAGE)]
        head = None
        for entry in reversed(entries):
            head = types.TracebackType(head, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
        link.__traceback__ = head or link.__traceback__
        link = link.__cause__ or link.__context__


def _raised(rt: Runtime, error: BaseException) -> Note:
    paths = [source.path for source in rt.tape.sources]
    places = [
        (paths.index(_file_of(e)), e.tb_lineno) for e in _entries(error) if _file_of(e) in paths
    ]
    message = f"raised {type(error).__name__}: {error}; the trace ends here"
    return Note("raised", *(places[-1] if places else (0, 0)), message)


def _entries(error: BaseException) -> Iterator[types.TracebackType]:
    entry = error.__traceback__
    while entry:
        yield entry
        entry = entry.tb_next


def _file_of(entry: types.TracebackType) -> str:
    return entry.tb_frame.f_code.co_filename
