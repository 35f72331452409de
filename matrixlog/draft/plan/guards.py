"""Moves conditions on sizes out of a kernel, so that the host tests them once.

Only a test that every iteration would certainly make is moved, so the host raises exactly when
Python would. The prover then finds the kernel's own test needless.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from matrixlog.draft.plan.editing import definitions, invariance
from matrixlog.draft.ranges import Ranges
from matrixlog.program.build import (
    ONE,
    all_of,
    apply,
    as_int,
    from_terms,
    minus,
    negated,
    plus,
    terms,
    times,
    trips,
    value_of,
)
from matrixlog.program.nodes import (
    Array,
    Block,
    Dim,
    Expr,
    For,
    If,
    Jump,
    Load,
    Op,
    Place,
    Require,
    Store,
    Var,
    While,
)
from matrixlog.program.walk import jumps, operands, substituted


@dataclass(frozen=True)
class _Path:
    """What must hold for a statement to run, and the first and last value of each loop's index."""

    conditions: tuple[Expr, ...] = ()
    ends: tuple[tuple[str, Expr, Expr], ...] = ()


def host_guards(root: For, ranges: Ranges) -> list[Require]:
    """Requirements to put before `root`."""
    found: dict[tuple[tuple[Expr, ...], str, str], tuple[list[Expr], Place]] = {}
    for path, test, error, message, at in _Lifter(root, ranges).block((root,), _Path()):
        if not value_of(test):
            found.setdefault((path.conditions, error, message), ([], at))[0].append(test)
    guards = []
    for (conditions, error, message), (tests, at) in found.items():
        test = all_of(*tests)
        if kept := [each for each in conditions if not value_of(each)]:
            test = apply("or", negated(all_of(*kept)), test)
        guards.append(Require(test, error, message, at))
    return guards


_Found = Iterator[tuple[_Path, Expr, str, str, Place]]


class _Lifter:
    def __init__(self, root: For, ranges: Ranges) -> None:
        self.ranges, self.is_invariant, self.known = ranges, invariance(root), definitions(root)

    def resolved(self, expr: Expr) -> Expr:
        return substituted(expr, self.known)

    def block(self, block: Block, path: _Path) -> _Found:
        for stmt in block:
            for operand in operands(stmt):
                if not isinstance(operand, Array):
                    for load in _certain_loads(operand):
                        yield from self._access(load, path)
            match stmt:
                case Store():
                    yield from self._access(stmt, path)
                case Require(Op(row, (position, length))) if row.meaning == "within":
                    for each in self._bounds(position, self.resolved(length), path):
                        if not self.ranges.always_holds(stmt):
                            yield path, each, stmt.error, stmt.message, stmt.at
                case Require() if self.is_invariant(test := self.resolved(stmt.test)):
                    yield path, test, stmt.error, stmt.message, stmt.at
                case If() if self.is_invariant(test := self.resolved(stmt.test)):
                    for arm, holds in ((stmt.then, test), (stmt.otherwise, negated(test))):
                        yield from self.block(
                            arm, replace(path, conditions=(*path.conditions, holds))
                        )
                case For():
                    yield from self._loop(stmt, path)
            if any(jumps([stmt])) or isinstance(stmt, While):
                return

    def _loop(self, loop: For, path: _Path) -> _Found:
        start, stop, step = map(self.resolved, (loop.start, loop.stop, loop.step))
        runs_whole = all(isinstance(j, Jump) and j.kind == "continue" for j in jumps(loop.body))
        if (
            runs_whole
            and self.is_invariant(start)
            and self.is_invariant(stop)
            and (size := value_of(step))
        ):
            last = plus(start, times(step, minus(trips(start, stop, step), ONE)))
            ends = (loop.index.name, start, last) if size > 0 else (loop.index.name, last, start)
            has_any = apply("gt" if size > 0 else "lt", *_balanced(stop, start))
            yield from self.block(loop.body, _Path((*path.conditions, has_any), (*path.ends, ends)))

    def _access(self, node: Load | Store, path: _Path) -> _Found:
        for axis, position in enumerate(node.index):
            length = Dim(node.array, axis)
            if self.is_invariant(length) and not self.ranges.is_in_bounds(node, axis):
                message = f"an index is out of bounds for {node.array.label}"
                for test in self._bounds(position, length, path):
                    yield path, test, "IndexError", message, node.at

    def _bounds(self, position: Expr, length: Expr, path: _Path) -> list[Expr]:
        """Tests that an index is always valid, if it is linear in the loops' indices."""
        ends = {name: pair for name, *pair in path.ends}
        least: Expr = from_terms({})
        greatest = least
        found = terms(as_int(self.resolved(position)))
        for key, count in found.items():
            if isinstance(key, Var) and key.name in ends:
                low, high = ends[key.name][:: 1 if count > 0 else -1]
            elif (moving := _divided_index(key)) in ends and len(found.keys() - {ONE}) == 1:
                low, high = (
                    substituted(key, {moving: end})
                    for end in ends[moving][:: 1 if count > 0 else -1]
                )
            elif self.is_invariant(key):
                low = high = key
            else:
                return []
            least, greatest = plus(least, low, count), plus(greatest, high, count)
        if not self.is_invariant(length):
            return []
        tests = [apply("le", *_balanced(plus(greatest, ONE), length))]
        if not self.ranges.is_within(position, (0, float("inf")), None):
            tests.append(apply("ge", least, apply("negative", length)))
        return tests


def _divided_index(expr: Expr) -> str:
    """The `i` of `i // 2`, which never falls as `i` rises."""
    if (
        isinstance(expr, Op)
        and expr.meaning == "floor_divide"
        and (value_of(expr.args[1]) or 0) > 0
    ):
        return expr.args[0].name if isinstance(expr.args[0], Var) else ""
    return ""


def _balanced(left: Expr, right: Expr) -> tuple[Expr, Expr]:
    """Both sides of a comparison with their common terms gone: `n - 1 > 1` becomes `n > 2`."""
    difference = terms(minus(left, right))
    constant = difference.pop(ONE, 0)
    positive = {key: count for key, count in difference.items() if count > 0}
    negative = {key: -count for key, count in difference.items() if count < 0}
    if constant:
        (negative if positive else positive)[ONE] = -constant if positive else constant
    return from_terms(positive), from_terms(negative)


def _certain_loads(expr: Expr) -> Iterator[Load]:
    """The loads that evaluating `expr` makes whatever its operands turn out to be."""
    if isinstance(expr, Load):
        yield expr
    inner = expr.index if isinstance(expr, Load) else getattr(expr, "args", ())
    for each in (
        inner[:1] if isinstance(expr, Op) and expr.meaning in ("if", "and", "or") else inner
    ):
        yield from _certain_loads(each)
