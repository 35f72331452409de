"""Runs the reference without a trace: plainly, through Numba, or with noise in its arithmetic."""

import dis
import importlib.util
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from matrixlog.check.arguments import Arguments, Function
from matrixlog.check.values.interpreted import Interpreter
from matrixlog.check.values.noise import EXACT, Noise, jitter, splitter, terms
from matrixlog.check.values.outputs import BLOCK, arrays_of
from matrixlog.check.values.precision import HALF_ULP, Precision
from matrixlog.check.values.rewrite import GIVEN_UP, ROUNDS_LEFT, Endless
from matrixlog.tracer.linker import is_users

Roots = dict[str, Any]
"""A finished call's arguments by name, and its result under "return"."""

PATIENCE = 1.0
"""CPU seconds. A reference that ends sooner would not repay Numba's compiling."""
_MANY_CELLS = 200_000
"""Where a run cannot be interrupted, arguments of this size are taken for a slow one."""
_FIRST_ROUNDS = 100_000
_MORE_ROUNDS = 10
"""A noisy run whose `while` loops take this many times the rounds of an exact one is endless."""
_UNLIMITED = 2**62
_MOST_GIVEN_UP = 64
"""Noise pushes a few indices over an edge. With more iterations lost, the run tells nothing."""


class _Slow(BaseException):
    """Not an Exception, which the user's code might catch."""


@contextmanager
def _interrupted_after(seconds: float) -> Iterator[None]:
    def interrupt(*_: object) -> None:
        raise _Slow

    handler = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler or signal.SIG_DFL)


@dataclass(frozen=True)
class Run:
    roots: Roots
    seconds: float


def timed(arguments: Arguments, function: Function | None = None) -> Run:
    """Call `function`, by default the reference, on a copy of the arguments."""
    call = arguments.copy()
    start = time.perf_counter()
    roots = call.call(function or call.cpu)
    return Run(roots, time.perf_counter() - start)


def run_if_quick(given: Arguments) -> Run | None:
    """The plain run, unless it is slow and Numba may be able to do better."""
    if not _has_loops(given.cpu) or not _has_numba():
        return timed(given)
    return run_within(PATIENCE, given)


def run_within(seconds: float, given: Arguments) -> Run | None:
    """The plain run, or None if it takes more CPU time than this."""
    if not hasattr(signal, "setitimer") or threading.current_thread() != threading.main_thread():
        cells = sum(array.size for array in arrays_of(given.named()).values())
        return timed(given) if cells < _MANY_CELLS else None
    try:
        with _interrupted_after(seconds):
            return timed(given)
    except _Slow:
        return None


def _has_loops(function: Any, seen: tuple[Any, ...] = ()) -> bool:
    """Whether a function, or a helper that it names, has a Python loop for Numba to speed up."""
    if not is_users(function) or function in seen:
        return False
    code = function.__code__
    if any("BACKWARD" in step.opname for step in dis.get_instructions(code)):
        return True
    helpers = map(function.__globals__.get, code.co_names)
    return any(_has_loops(each, (*seen, function)) for each in helpers)


def _has_numba() -> bool:
    try:
        return importlib.util.find_spec("numba") is not None
    except ValueError:  # It is blocked in `sys.modules`.
        return False


@contextmanager
def without_prints() -> Iterator[None]:
    """Drops what the user's function prints, for a block that runs it many times."""
    with open(os.devnull, "w", encoding="utf-8") as nowhere, redirect_stdout(nowhere):
        yield


@contextmanager
def quietly() -> Iterator[None]:
    """For runs that the user did not ask for, whose warnings and prints would only puzzle."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"), without_prints():
        yield


def with_numba(function: Function) -> Function:
    """The function, compiled on its first call. Either step raises if Numba cannot do it."""
    from matrixlog.check.values.compiled import compiled

    return partial(compiled(function), EXACT, np.zeros(2, np.int64))


class NoisyRuns:
    """Runs the reference with noise, in the best way that works for it.

    The ways are, in order: compiled, compiled with failing iterations given up, in Python, and the
    unchanged function with noise in its arguments alone.
    """

    def __init__(self, function: Function, precision: Precision, numba: bool) -> None:
        self._function, self._accuracy = function, precision.accuracy
        self._half_inputs = precision.half_inputs
        self._compiled_ways = [False, True] if numba else []
        """Whether each compiled way that is still to be tried gives up failing iterations."""
        self._compiled: Function | None = None
        self._interpreter = Interpreter(precision.accuracy)
        self._rounds = _FIRST_ROUNDS
        self.only_arguments = False
        """Whether the function could not be run with noise in its operations."""

    def run(self, given: Arguments, noise: Noise) -> tuple[Roots, int] | None:
        """The outcome and the number of iterations given up, or None if the run tells nothing."""
        with quietly():
            while not self.only_arguments:
                try:
                    roots, steps = self._within_rounds(given, noise)
                except Endless:
                    self.only_arguments = True
                except (Exception, SystemExit):
                    self._compiled = None
                    self.only_arguments = not self._compiled_ways
                    del self._compiled_ways[:1]
                else:
                    given_up = int(steps[GIVEN_UP])
                    return (roots, given_up) if given_up <= _MOST_GIVEN_UP else None
            call = _moved(given, partial(terms, noise, count=16))
            try:
                return call.call(call.cpu), 0
            except (Exception, SystemExit):
                return None

    def _within_rounds(self, given: Arguments, noise: Noise) -> tuple[Roots, Any]:
        try:
            return self._once(given, noise, self._rounds)
        except Endless:
            needed = _UNLIMITED - int(self._once(given, EXACT, _UNLIMITED)[1][ROUNDS_LEFT])
            if _MORE_ROUNDS * needed <= self._rounds:
                raise
            self._rounds = _MORE_ROUNDS * needed
            return self._once(given, noise, self._rounds)

    def _once(self, given: Arguments, noise: Noise, rounds: int) -> tuple[Roots, Any]:
        narrowing = noise
        if self._half_inputs and noise != EXACT:
            narrowing = (float(np.sign(noise[0])) * 4 * HALF_ULP, noise[1], splitter(11))
        call = _moved(given, partial(_narrowed, narrowing))
        steps: Any = [rounds, 0]
        if self._compiled_ways:
            from matrixlog.check.values.compiled import compiled

            if self._compiled is None:
                self._compiled = compiled(self._function, self._accuracy, self._compiled_ways[0])
            function, steps = self._compiled, np.array(steps)
        elif (version := self._interpreter.noisy(call.cpu)) is not None:
            function = version
        else:
            raise LookupError("The function has no source.")
        return call.call(partial(function, noise, steps)), steps


def _narrowed(noise: Noise, array: Any) -> Any:
    """With noise in the cells that the GPU's floats cannot hold."""
    fits = jitter((0.0, 0.0, noise[2]), array, 0, 0) == array
    return array if fits.all() else np.where(fits, array, jitter(noise, array, 1, 0))


def _moved(given: Arguments, move: Callable[[Any], Any]) -> Arguments:
    """A copy of the arguments in which `move` has replaced the cells of each array of floats."""
    call = given.copy()
    for array in arrays_of(call.named()).values():
        if array.dtype.kind in "fc" and array.size:
            was, array.flags.writeable = array.flags.writeable, True
            rows = np.atleast_1d(array)
            step = max(1, BLOCK // rows[0].size)
            for start in range(0, len(rows), step):
                rows[start : start + step] = move(rows[start : start + step])
            array.flags.writeable = was
    return call
