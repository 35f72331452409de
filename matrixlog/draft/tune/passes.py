"""The order of the passes, and the proof of what they leave."""

import warnings
from bisect import bisect_left
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from typing import TypeVar

from matrixlog.draft.errors import Declined
from matrixlog.draft.plan.planner import MustInline, Placed
from matrixlog.draft.plan.state import Label
from matrixlog.draft.plan.tidy import in_every_function
from matrixlog.draft.tune import (
    allocations,
    buffers,
    convergence,
    copies,
    edges,
    fills,
    fusion,
    inlining,
    inner_loops,
    moving,
    names,
    registers,
    scalars,
    steps,
    unrolling,
    unused,
)
from matrixlog.draft.tune.tuning import Pass, Tuning
from matrixlog.program.nodes import Block, For, Place
from matrixlog.program.walk import statements

Finished = TypeVar("Finished")

_FUSING: list[Pass] = [
    buffers.with_names_given_late,
    moving.with_cells_read_by_kernels,
    fusion.with_their_readers,
    inner_loops.merged,
    registers.in_variables,
    unused.without_unread_stores,
    unused.without_unused_arrays,
    fusion.along_rows,
    inlining.into_readers,
    fusion.over_the_same_range,
    steps.inside_their_kernel,
]
_WIDENING: list[Pass] = [
    buffers.swapped,
    fills.by_the_first_kernel,
    edges.by_the_kernel_beside,
    fusion.over_nearly_the_same_range,
]
"""These put a kernel's body under a test, after which less of it fuses."""
STAGES: list[list[Pass]] = [
    [unrolling.written_out, unrolling.with_small_arrays_as_variables],
    _FUSING,
    [scalars.on_the_device],
    [*_FUSING, *_WIDENING, edges.with_each_other],
    [convergence.with_one_word_read],
    [registers.with_tests_on_the_host, allocations.before_loops],
    [copies.without_copies, names.with_plain_stops, names.plainest],
]
"""In each stage, the first pass that changes anything is applied, until none does."""
_ONCE = (scalars.on_the_device, names.plainest)
"""These would take up their own work again."""
_FATES: dict[Pass, tuple[str, str]] = {
    unrolling.written_out: ("serial", "written out inside each invocation"),
    unused.without_unread_stores: ("unused", "left out, since nothing reads what it computes"),
}
_MAX_CHANGES = 200
"""Of one program. Each costs a run of the prover, and the longest of NPBench needs about 30."""


def tuned(placed: Placed, finish: Callable[[Placed], Finished]) -> Finished:
    """Tunes a program, and gives it to `finish`, which proves it afresh or raises Declined.

    The prover may fail to follow what a pass has done. The program is then tuned without that pass.
    The same goes for a pass that breaks, with a warning: a slower draft is better than none.
    """
    left_out: set[Pass] = set()
    while changes := list(_changes(placed, left_out)):
        try:
            return finish(changes[-1][1])
        except Exception as error:
            finish(placed)  # If the passes are not the cause, this raises the true reason.
            first = bisect_left(changes, True, key=lambda each: _fails(finish, each[1]))
            left_out.add(changes[first][0])
            _warn_unless_expected(changes[first][0], error)
    return finish(placed)


def _fails(finish: Callable[[Placed], object], placed: Placed) -> bool:
    try:
        finish(placed)
    except Exception:
        return True
    return False


def _warn_unless_expected(applied: Pass, error: Exception) -> None:
    if not isinstance(error, Declined | MustInline | RecursionError):
        name = f"{applied.__module__.rpartition('.')[2]}.{applied.__name__}"
        message = f"The tuning pass {name} failed with {error!r}, and is left out of this draft."
        warnings.warn(message, RuntimeWarning, stacklevel=1)


def _changes(placed: Placed, left_out: set[Pass]) -> Iterator[tuple[Pass, Placed]]:
    """Each change in turn: the pass that made it, and the program after it."""
    program = replace(placed.program, body=in_every_function(placed.program.body, tuple))
    tuning, count = Tuning(program, placed.limits, deepcopy(placed.fresh)), 0
    labels = placed.labels
    for stage in STAGES:
        passes = [each for each in stage if each not in left_out]
        while count < _MAX_CHANGES and (found := _first_change(passes, tuning)):
            applied, new = found
            labels = [*labels, *_labels(applied, tuning.body, new.body)]
            tuning = new
            count += 1
            if applied in _ONCE:
                passes.remove(applied)
            yield (
                applied,
                replace(placed, program=tuning.program, fresh=tuning.fresh, labels=labels),
            )


def _labels(applied: Pass, before: Block, after: Block) -> list[Label]:
    """For the summary: what became of the lines that the pass has left without a loop."""
    if applied not in _FATES:
        return []
    left = {(at.path, at.line) for at in _loops(after)}
    return [Label(at, *_FATES[applied]) for at in _loops(before) if (at.path, at.line) not in left]


def _loops(body: Block) -> list[Place]:
    loops = [each for each in statements(body, helpers=True) if isinstance(each, For)]
    return [at for each in loops if each.index.name for at in (each.at, *each.fused)]


def _first_change(passes: list[Pass], tuning: Tuning) -> tuple[Pass, Tuning] | None:
    """A pass that breaks is taken off the list."""
    for each in list(passes):
        try:
            if (new := tuning.with_body(each(tuning))) is not tuning:
                return each, new
        except Exception as error:
            passes.remove(each)
            _warn_unless_expected(each, error)
    return None
