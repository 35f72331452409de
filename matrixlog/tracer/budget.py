"""How large a traced run may be, and how large the one in progress is."""

import operator
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from matrixlog.model.errors import TooLargeError, TraceError
from matrixlog.tracer.tape import Tape

BYTES_AN_ACCESS = 200
"""About what a trace and its analysis take together, for `explain` of a blur."""
_VARIABLE = "MATRIXLOG_MAX_ACCESSES"


@dataclass(frozen=True)
class Tracing:
    """A run that is being traced."""

    name: str
    cells: int
    """In the arrays among its arguments."""
    tape: Tape


watcher: ContextVar[Callable[[Tracing | None], None] | None] = ContextVar("watcher", default=None)
"""Is told of each run as it starts, and of None when it has ended."""


def budget_of(given: Any, default: int) -> int:
    """The most accesses that a run may make: those given, or the variable's, or the default."""
    setting = os.environ.get(_VARIABLE) or default if given is None else given
    try:
        budget = operator.index(int(float(setting)))
    except (TypeError, ValueError, OverflowError):
        budget = 0
    if not 0 < budget < 2**31 - 2**20:  # Nodes are numbered in int32.
        what = _VARIABLE if given is None else "max_accesses"
        raise TraceError(f"{what} must be a number from 1 to 2 billion, not {setting!r}.")
    return budget


def too_large(name: str, reason: str) -> TooLargeError:
    return TooLargeError(
        f"{name} is too large to trace: {reason}. Trace smaller inputs (--size), and compare a "
        "kernel's results at this size with `check --values-only` or Checker(values_only=True). "
        f"To raise the limit, use max_accesses=, --max-accesses or {_VARIABLE}."
    )


def cells_in(values: Iterable[Any]) -> int:
    """How many cells the arrays among the arguments hold. Views of one array count once."""
    largest: dict[int, int] = {}
    for value in values:
        if isinstance(value, np.ndarray):
            owner = value
            while isinstance(owner.base, np.ndarray):
                owner = owner.base
            # A broadcast or windowed view has more cells than the memory under it.
            cells = min(value.size, owner.size) if 0 not in value.strides else 0
            largest[id(owner)] = max(largest.get(id(owner), 0), cells)
    return sum(largest.values())


@contextmanager
def admitted(name: str, arguments: Iterable[Any], tape: Tape) -> Iterator[None]:
    """Around a traced run. Raises TooLargeError if the arguments alone exceed the tape's budget."""
    cells = cells_in(arguments)
    if cells > tape.budget:
        raise too_large(
            name,
            f"its arguments alone hold {cells:,} cells, and the limit is {tape.budget:,} accesses",
        )
    tell = watcher.get() or (lambda _: None)
    tell(Tracing(name, cells, tape))
    try:
        yield
    finally:
        tell(None)
