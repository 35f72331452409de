"""Tells the user early that a trace will be long, and what to do instead."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from matrixlog.render.phrases import count
from matrixlog.tracer.budget import BYTES_AN_ACCESS, Tracing, watcher

_MANY_CELLS = 500_000
"""At the usual ten or so accesses a cell, such arguments take many seconds and half a gigabyte."""
_MANY_ACCESSES = 1_200_000
"""A check of such a trace takes over ten seconds. It is above what gen-tests tries for itself."""
_FEW_ACCESSES = 100_000
"""Below this a trace is slow for some other reason, and smaller inputs may not help."""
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
    since = 0.0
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
        nonlocal current, since
        current, since = run, time.process_time()
        if run and run.cells >= _MANY_CELLS:
            say(run, f"its arguments hold {count(run.cells, 'cell')}")

    def poll() -> None:
        wait = _PATIENCE
        while not ended.wait(wait):
            least = _FEW_ACCESSES if time.process_time() - since > _PATIENCE else _MANY_ACCESSES
            if (run := current) and (spent := run.tape.spent) >= least:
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
