"""Moves conditions on sizes out of a kernel, so that the host tests them once.

Where every iteration would certainly make a test, the host raises exactly when Python would. An
inner loop that skips some iterations, as in `if i != j: mass[j]`, is assumed to stay in bounds over
its whole range. The prover then finds the kernel's own tests needless.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from matrixlog.draft.plan.editing import definitions, invariance
from matrixlog.draft.plan.extents import Extent, extent, hulls, index_extent
from matrixlog.draft.plan.nests import operation_may_raise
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
    value_of,
)
from matrixlog.program.nodes import (
    ASSUMED_IN_BOUNDS,
    Array,
    Block,
    Call,
    Const,
    Dim,
    Expr,
    For,
    If,
    Jump,
    Load,
    Op,
    Place,
    Require,
    Stmt,
    Store,
    Var,
    While,
)
from matrixlog.program.operators import COMPARISONS
from matrixlog.program.scalars import INT
from matrixlog.program.text import text
from matrixlog.program.walk import (
    assigned,
    jumps,
    operands,
    parts,
    statements,
    substituted,
    variables,
)


@dataclass(frozen=True)
class _Path:
    """What must hold for a statement to run, and the first and last value of each loop's index."""

    conditions: tuple[Expr, ...] = ()
    ends: tuple[tuple[str, Extent], ...] = ()
    is_certain: bool = True
    """Whether it then runs for every value of the indices."""
    limited: frozenset[str] = frozenset()
    """The indices that tests on the way may keep from their ends, as `if j < m` does."""


def host_guards(root: For, ranges: Ranges) -> list[Require]:
    """Requirements to put before `root`."""
    found: dict[tuple[tuple[Expr, ...], str, str], tuple[list[Expr], Place]] = {}
    for path, test, error, message, at in _Lifter(root, ranges).block((root,), _Path()):
        if not value_of(test):
            found.setdefault((path.conditions, error, message), ([], at))[0].append(test)
    guards = []
    for (conditions, error, message), (tests, at) in found.items():
        test = all_of(*_strongest(tests))
        kept = _strongest([each for each in conditions if not value_of(each)])
        if root in ranges.runs and not any(map(_may_raise, parts(test))):
            # An empty loop needs no exception if its test holds anyway, as `n <= len(a)` does.
            kept = [each for each in kept if not ranges.holds_before(root, apply("or", each, test))]
        if kept:
            test = apply("or", negated(all_of(*kept)), test)
        guards.append(Require(test, error, message, at))
    # What Python is certain to raise comes first.
    return sorted(guards, key=lambda each: each.error == ASSUMED_IN_BOUNDS)


def _strongest(tests: list[Expr]) -> list[Expr]:
    """Without the comparisons that another implies, as `n < m` does `n <= m`."""
    found: dict[object, tuple[int, Expr]] = {}
    for test in tests:
        key, margin = object(), 0
        is_order = isinstance(test, Op) and test.meaning in ("lt", "le", "gt", "ge")
        if isinstance(test, Op) and is_order and all(each.type == INT for each in test.args):
            low, high = test.args if test.meaning[0] == "l" else test.args[::-1]
            room = terms(minus(high, low))
            margin = room.pop(ONE, 0) - (test.meaning[1] == "t")
            key = frozenset(room.items())
        if key not in found or margin < found[key][0]:
            found[key] = margin, test
    return [test for _, test in found.values()]


def _may_raise(part: Expr) -> bool:
    return isinstance(part, Op) and operation_may_raise(part)


_Found = Iterator[tuple[_Path, Expr, str, str, Place]]


class _Lifter:
    def __init__(self, root: For, ranges: Ranges) -> None:
        self.root, self.ranges, self.hulls = root, ranges, hulls(root)
        self.is_invariant, self.known = invariance(root), definitions(root)

    def resolved(self, expr: Expr) -> Expr:
        return substituted(expr, self.known)

    def block(self, block: Block, path: _Path) -> _Found:
        for stmt in block:
            for operand in operands(stmt):
                if not isinstance(operand, Array):
                    for load in certain_loads(operand):
                        yield from self._access(load, path)
            match stmt:
                case Store():
                    yield from self._access(stmt, path)
                case Require(Op(row, (position, length))) if row.meaning == "within":
                    if not self.ranges.always_holds(stmt):
                        yield from self._inside(position, self.resolved(length), path, stmt)
                case Require() if self.is_invariant(test := self.resolved(stmt.test)):
                    if path.is_certain:
                        yield path, test, stmt.error, stmt.message, stmt.at
                case Require() if path.is_certain and not self.ranges.always_holds(stmt):
                    for test in self._at_the_ends(self.resolved(stmt.test), path):
                        yield path, test, stmt.error, stmt.message, stmt.at
                case If() if self.is_invariant(test := self.resolved(stmt.test)):
                    for arm, holds in ((stmt.then, test), (stmt.otherwise, negated(test))):
                        yield from self.block(
                            arm, replace(path, conditions=(*path.conditions, holds))
                        )
                case If() if (past := self._past([stmt.test], path)) is not None:
                    for arm in (stmt.then, stmt.otherwise):
                        yield from self.block(arm, past)
                case For():
                    yield from self._loop(stmt, path)
            if isinstance(stmt, While) or not _only_continues([stmt]):
                return
            if any(jumps([stmt])):
                tests = [each.test for each in statements([stmt]) if isinstance(each, If)]
                if (after := self._past(tests, path)) is None:
                    return
                path = after

    def _at_the_ends(self, test: Expr, path: _Path) -> list[Expr]:
        """A test on the lengths of slices, in the last and the first iteration.

        Slices grow or shrink steadily, so the prover can usually tell the rest from these.
        """
        if not any(
            isinstance(part, Op) and part.meaning in ("bound", "min") for part in parts(test)
        ):
            return []
        ends = ({name: pair[side] for name, pair in path.ends} for side in (1, 0))
        return [each for end in ends if self.is_invariant(each := substituted(test, end))]

    def _past(self, tests: list[Expr], path: _Path) -> _Path | None:
        """The path beyond tests that vary. None if they may depend on how long an array is."""
        found = [part for test in tests for part in parts(self.resolved(test))]
        changing = assigned([self.root]) - {name for name, _ in path.ends}
        if any(isinstance(part, Call) for part in found) or any(
            isinstance(part, Var) and part.type.is_integral and part.name in changing
            for part in found
        ):
            return None
        compared = [
            arg
            for part in found
            if isinstance(part, Op) and part.meaning in (*COMPARISONS, "within")
            if not (part.meaning in ("eq", "ne") and all(isinstance(a, Var) for a in part.args))
            for arg in part.args
            if arg.type.is_integral
        ]
        return replace(path, is_certain=False, limited=path.limited | variables(*compared))

    def _loop(self, loop: For, path: _Path) -> _Found:
        header = self.hulls.get(loop)
        if header and _only_continues(loop.body) and (ends := index_extent(*header)):
            start, stop, step = header
            has_any = apply("gt" if value_of(step) > 0 else "lt", *_balanced(stop, start))
            is_whole = (start, stop) == (self.resolved(loop.start), self.resolved(loop.stop))
            inside = _Path(
                (*path.conditions, has_any),
                (*path.ends, (loop.index.name, ends)),
                path.is_certain and is_whole,
                path.limited,
            )
            yield from self.block(loop.body, inside)

    def _access(self, node: Load | Store, path: _Path) -> _Found:
        for axis, position in enumerate(node.index):
            length = Dim(node.array, axis)
            if self.is_invariant(length) and not self.ranges.is_in_bounds(node, axis):
                yield from self._inside(position, length, path, node)

    def _inside(
        self, position: Expr, length: Expr, path: _Path, node: Load | Store | Require
    ) -> _Found:
        if path.is_certain:
            error, message = (
                (node.error, node.message)
                if isinstance(node, Require)
                else ("IndexError", f"an index is out of bounds for {node.array.label}")
            )
            for test in self._bounds(position, length, path):
                yield path, test, error, message, node.at
            return
        # A test in an inner loop costs more than the loop's own work, and bars tiles.
        plain = self.resolved(position)
        is_plain = isinstance(plain, Const) or (
            isinstance(plain, Var) and plain.name not in path.limited
        )
        tests = self._bounds(position, length, path) if is_plain and len(path.ends) > 1 else []
        if all(self.ranges.holds_in_example(self.root, test) for test in tests):
            for test in tests:
                yield path, test, ASSUMED_IN_BOUNDS, text(test), node.at

    def _bounds(self, position: Expr, length: Expr, path: _Path) -> list[Expr]:
        """Tests that an index is always valid, if it reaches its extremes at the loops' ends."""
        resolved = self.resolved(position)
        moving = [key for key in terms(as_int(resolved)) if not self.is_invariant(key)]
        is_linear = all(isinstance(key, Var) for key in moving)
        if not (is_linear or (len(moving) == 1 and _is_divided_index(moving[0]))):
            return []
        found = extent(resolved, dict(path.ends), self.is_invariant)
        if found is None or not self.is_invariant(length):
            return []
        tests = [apply("le", *_balanced(plus(found[1], ONE), length))]
        if not self.ranges.is_within(position, (0, float("inf")), None):
            tests.append(apply("ge", found[0], apply("negative", length)))
        return tests


def _only_continues(block: Iterable[Stmt]) -> bool:
    return all(isinstance(each, Jump) and each.kind == "continue" for each in jumps(block))


def _is_divided_index(expr: Expr) -> bool:
    """Whether it is such as `i // 2`, which never falls as `i` rises."""
    return isinstance(expr, Op) and expr.meaning == "floor_divide" and isinstance(expr.args[0], Var)


def _balanced(left: Expr, right: Expr) -> tuple[Expr, Expr]:
    """Both sides of a comparison with their common terms gone: `n - 1 > 1` becomes `n > 2`."""
    difference = terms(minus(left, right))
    constant = difference.pop(ONE, 0)
    positive = {key: count for key, count in difference.items() if count > 0}
    negative = {key: -count for key, count in difference.items() if count < 0}
    if constant:
        (negative if positive else positive)[ONE] = -constant if positive else constant
    return from_terms(positive), from_terms(negative)


def certain_loads(expr: Expr) -> Iterator[Load]:
    """The loads that evaluating `expr` makes whatever its operands turn out to be."""
    if isinstance(expr, Load):
        yield expr
    inner = expr.index if isinstance(expr, Load) else getattr(expr, "args", ())
    for each in (
        inner[:1] if isinstance(expr, Op) and expr.meaning in ("if", "and", "or") else inner
    ):
        yield from certain_loads(each)
