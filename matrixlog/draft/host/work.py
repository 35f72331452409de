"""Declines a function whose calls of libraries, which stay on the host, are most of its work."""

import math
import re
from collections.abc import Iterator
from typing import Any

from matrixlog.draft.errors import Declined
from matrixlog.draft.plan.kernels import SHORT, is_short
from matrixlog.program.build import trips_of, value_of
from matrixlog.program.nodes import (
    Allocate,
    Array,
    Block,
    Dim,
    Expr,
    For,
    HostCall,
    Load,
    Loop,
    Op,
    Program,
    Stmt,
    While,
)
from matrixlog.program.walk import arrays_made, blocks, expressions, statements

# Work is counted in NumPy's operations on one cell, at a size that stands for a real one.
_LONG = 1000
"""The length of the example's longest axis. One a third as long there is taken to be a ninth as
long, since examples shrink the long axes most."""
_INTERPRETED = 50
"""An operation in a loop that Python runs: some 50 ns, against 1 ns in NumPy."""
_LIBRARY = 10
"""For each cell that a library is given: a sort or a Fourier transform takes about this."""
_DENSE = 0.1
"""For each of the n³ steps of a factorisation, which LAPACK takes several at a time."""

_ADVICE = "Call it outside the function, and draft the loops around it as functions of their own."


def _name(call: HostCall) -> str:
    found = re.match(r"(?:\{call\}\.on_host\()?(?:\{0\}\.)?([A-Za-z][\w.]*)", call.template)
    return found[1] if found else "a library"


def _is_library_call(stmt: Stmt) -> bool:
    return isinstance(stmt, HostCall) and stmt.target is not None and not stmt.on_device


def _is_long(stmt: Stmt) -> bool:
    return isinstance(stmt, While) or (isinstance(stmt, For) and not is_short(stmt))


def _within(block: Block, loops: tuple[Loop, ...] = ()) -> Iterator[tuple[Stmt, tuple[Loop, ...]]]:
    """Each statement, with the loops around it."""
    for stmt in block:
        yield stmt, loops
        for inner in blocks(stmt):
            yield from _within(inner, (*loops, stmt) if isinstance(stmt, For | While) else loops)


def refuse_calls_for_each_cell(program: Program) -> None:
    """Declines a call in a loop that has no other loop in it, and so nothing to spread."""
    for stmt, loops in _within(program.body):
        long = list(filter(_is_long, loops))
        if long and _is_library_call(stmt) and not any(map(_is_long, statements(long[-1].body))):
            assert isinstance(stmt, HostCall)
            if not any(isinstance(each, Array) and each.is_list for each in stmt.values):
                reason = f"calls {_name(stmt)} in each iteration, and only the host can call it"
                advice = "Call it once, on the whole array, or write it out as loops."
                raise Declined(reason, advice, stmt.at)


def refuse_bulk_on_the_host(lowered: Program, planned: Program) -> None:
    """Compares the work of the calls with that of the rest, as the original function does them."""
    kept = {stmt.at for stmt in statements(planned.body) if _is_library_call(stmt)}
    work = _Work(lowered)
    calls = {
        stmt: work.of_call(stmt) * work.repeats(loops)
        for stmt, loops in _within(lowered.body)
        if isinstance(stmt, HostCall) and _is_library_call(stmt) and stmt.at in kept
        if not _is_between_loops(stmt, loops[-1].body if loops else lowered.body, planned)
    }
    if calls and sum(calls.values()) > work.of_loops():
        worst = max(calls, key=calls.__getitem__)
        reason = f"calls {_name(worst)}, which would stay on the host, and is most of the work"
        raise Declined(reason, _ADVICE, worst.at)


def _is_between_loops(call: HostCall, block: Block, planned: Program) -> bool:
    """Whether loops of the source, which Python runs slowly, become kernels on both sides of it."""
    kernels = [s for s in statements(planned.body) if isinstance(s, For) and s.is_spread]
    drafted = {stmt.at for stmt in statements(kernels) if isinstance(stmt, For)}
    every = list(statements(block))
    sides = every[: every.index(call)], every[every.index(call) :]
    return all(
        any(isinstance(s, For) and not s.is_implicit and s.at in drafted for s in side)
        for side in sides
    )


class _Work:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.longest = max((n for shape in program.arrays.values() for n in shape), default=1)
        self.shapes: dict[Array, tuple[Expr, ...]] = {}
        for stmt in statements(program.body):
            if isinstance(stmt, Allocate) and not stmt.array.is_list:
                self.shapes[stmt.array] = stmt.shape
            elif isinstance(stmt, HostCall) and stmt.target and stmt.shape:
                self.shapes[stmt.target] = stmt.shape

    def length(self, expr: Expr) -> float:
        if isinstance(expr, Dim) and expr.array in self.shapes:
            return self.length(self.shapes[expr.array][expr.axis])
        if isinstance(expr, Op) and expr.meaning == "multiply":
            return math.prod(map(self.length, expr.args))
        if (known := value_of(expr)) is not None:
            return max(int(known), 0)
        example = value_of(expr, self._in_example)
        share = 1 if example is None else min(max(example, 1) / max(self.longest, 1), 1)
        return _LONG * share**2

    def _in_example(self, leaf: Expr) -> Any:
        if isinstance(leaf, Dim) and leaf.array in self.shapes:
            return value_of(self.shapes[leaf.array][leaf.axis], self._in_example)
        if isinstance(leaf, Dim) and leaf.array in self.program.arrays:
            return self.program.arrays[leaf.array][leaf.axis]
        return next((each.example for each in self.program.scalars if each.variable == leaf), None)

    def repeats(self, loops: tuple[Loop, ...]) -> float:
        return math.prod(
            self.length(trips_of(each)) if isinstance(each, For) else _LONG for each in loops
        )

    def of_call(self, call: HostCall) -> float:
        given = [each for each in call.values if isinstance(each, Array)]
        shapes = [
            [self.length(Dim(array, axis)) for axis in range(array.ndim)]
            for array in given or arrays_made([call])
            if array.holds == "cells" and not array.is_list
        ]
        if ".linalg." in call.template:
            dense = [math.prod(s) * min(s[-2:]) for s in shapes if s[1:] and min(s[-2:]) > SHORT]
            if dense:
                return _DENSE * max(dense)
        return max(map(math.prod, shapes), default=1) * (_LIBRARY if given else 1)

    def of_loops(self) -> float:
        total = 0.0
        for stmt, loops in _within(self.program.body):
            if not loops:
                continue
            own = [stmt] if blocks(stmt) else statements([stmt], helpers=True)
            steps = 1 + sum(
                isinstance(part, Load) or (isinstance(part, Op) and part.type.kinds != {int})
                for inner in own
                for part in expressions(inner)
            )
            is_numpy = isinstance(loops[-1], For) and loops[-1].is_implicit
            total += steps * self.repeats(loops) * (1 if is_numpy else _INTERPRETED)
        return total
