"""Tells the user early that a trace will be long, and what to do instead."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from matrixlog.render.phrases import count
from matrixlog.tracer.budget import BYTES_AN_ACCESS, Tracing, watcher

_MANY_CELLS = 250_000
"""At the usual ten or so accesses a cell, such arguments take many seconds."""
_MANY_ACCESSES = 1_200_000
"""A check of such a trace takes over ten seconds. It is above what gen-tests tries for itself."""
_PATIENCE = 1.5
"""Seconds. With Python's start, the note is out within three."""
_POLL = 0.25

FOR_TRACES = (
    "Trace smaller inputs (--size) instead. To compare a kernel's results at this size, use "
    "`matrixlog check --values-only`."
)
FOR_CHECKS = (
    "Add --values-only to compare the results at this size, and make the full check on smaller "
    "inputs (--size)."
)


@contextmanager
def warning_of_large_runs(note: Callable[[str], None], instead: str) -> Iterator[None]:
    """Call `note` once if a trace in the block has large arguments, or is long and still going.

    `instead` is the sentence that says what to do.
    """
    current: Tracing | None = None
    said, ended = threading.Lock(), threading.Event()

    def say(run: Tracing, size: str) -> None:
        if said.acquire(blocking=False):
            limit = run.tape.budget
            note(
                f"matrixlog: {run.name} is a large run: {size}. Tracing it may take minutes, and "
                f"up to {limit * BYTES_AN_ACCESS / 1e9:.2g} GB before it stops at {limit:,} "
                f"accesses. {instead}"
            )

    def started(run: Tracing | None) -> None:
        nonlocal current
        current = run
        if run and run.cells >= _MANY_CELLS:
            say(run, f"its arguments hold {count(run.cells, 'cell')}")

    def poll() -> None:
        wait = _PATIENCE
        while not ended.wait(wait):
            if (run := current) and (spent := run.tape.spent) >= _MANY_ACCESSES:
                cells = f" to {count(run.cells, 'cell')} of arguments" if run.cells else ""
                say(run, f"it needs at least {spent:,} accesses{cells}")
            wait = _POLL

    token = watcher.set(started)
    threading.Thread(target=poll, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        watcher.reset(token)
