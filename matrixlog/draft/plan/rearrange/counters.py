"""Counters: variables whose value in an iteration follows from the indices alone.

The loop gets a variable of its own, `k_now`, which each iteration works out from `k`. The host
moves `k` on afterwards.
"""

import math
from dataclasses import replace

import numpy as np

from matrixlog.draft.plan.editing import definitions, invariance, renamed
from matrixlog.draft.plan.extents import tightened
from matrixlog.draft.plan.nests import may_raise
from matrixlog.draft.plan.rearrange.common import carried, is_harmless
from matrixlog.draft.plan.rearrange.needs import needed
from matrixlog.draft.plan.rearrange.polynomials import Polynomial
from matrixlog.draft.plan.state import Planning
from matrixlog.program.build import ZERO, apply, plus, trips_of, value_of
from matrixlog.program.folds import update_of
from matrixlog.program.nodes import (
    Assign,
    Block,
    Expr,
    For,
    If,
    Jump,
    Require,
    Stmt,
    Var,
)
from matrixlog.program.scalars import INT, Type
from matrixlog.program.walk import assigned, expressions, jumps, statements, substituted, variables

_NOTHING = Polynomial({})


class _Irregular(Exception):
    """What an iteration adds does not follow from the indices."""


def with_closed_counters(state: Planning, root: For) -> Block | None:
    """The loop with all its counters closed, and then their last values. It need not be placed."""
    block: Block = (root,)
    for name in sorted(carried(root)):
        if isinstance(loop := block[0], For) and (new := with_closed_counter(state, loop, name)):
            block = *new, *block[1:]
    return None if block == (root,) else block


def with_closed_counter(state: Planning, root: For, name: str) -> Block | None:
    """`k += 1`, anywhere in a nest that may be triangular, as a polynomial in the indices."""
    sites = [s for s in statements(root.body) if isinstance(s, Assign) and s.target.name == name]
    if not sites or not all(each.target.type.kinds <= {int, float, np.float64} for each in sites):
        return None
    try:
        closer = _Closer(state, root, sites)
        loop = closer.without_empty_iterations(root)
        new, total = closer.loop(loop, _NOTHING)
    except _Irregular:
        return None
    own = closer.own.name
    last = Assign(closer.counter, closer.after(total), sites[0].at)
    return *without_unread(new, {own}), last


def without_unread(loop: For, names: set[str]) -> Block:
    """The loop without needless assignments to these variables, or nothing if it has no others."""

    def is_kept(stmt: Stmt) -> bool:
        if isinstance(stmt, If | For):
            return not all(map(is_harmless, expressions(stmt)))
        return not (isinstance(stmt, Assign) and stmt.target.name in names)

    return needed((loop,), (), is_kept)


class _Closer:
    def __init__(self, state: Planning, root: For, sites: list[Assign]) -> None:
        self.ranges, self.root = state.ranges, root
        self.known, self.is_invariant = definitions(root), invariance(root)
        self.indices = {each.index for each in statements([root]) if isinstance(each, For)}
        of = Type(frozenset().union(*(each.target.type.kinds for each in sites)))
        self.counter = Var(sites[0].target.name, of)
        steps = [update_of(each.target, each.value) for each in sites]
        terms = [each.term for each in steps if each and each.operator == "add"]
        if len(terms) < len(sites):
            raise _Irregular
        self.unit: Expr | None = None
        """What each statement adds to a float. The polynomials then count those statements."""
        if of == INT:
            self.steps = {s: self._polynomial(term) for s, term in zip(sites, terms, strict=True)}
        elif len(set(terms)) == 1 and self.is_invariant(terms[0]):
            self.unit, self.steps = terms[0], dict.fromkeys(sites, Polynomial.constant(1))
        else:
            raise _Irregular
        if any(may_raise(each, self.ranges) for each in sites):
            raise _Irregular
        self.own = replace(self.counter, name=state.fresh(f"{self.counter.name}_now"))
        self._never_negative: set[For] = set()

    def _polynomial(self, expr: Expr) -> Polynomial:
        found = Polynomial.of(
            substituted(expr, self.known), lambda e: e in self.indices or self.is_invariant(e)
        )
        if found is None:
            raise _Irregular
        return found

    def after(self, steps: Polynomial) -> Expr:
        if self.unit is None:
            return plus(self.counter, steps.expr)
        moved = apply("add", self.counter, apply("multiply", steps.expr, self.unit))
        if (step := value_of(self.unit)) is not None and math.isfinite(step):
            return moved
        return apply("if", apply("eq", steps.expr, ZERO), self.counter, moved)  # 0 * inf is NaN.

    def without_empty_iterations(self, root: For) -> For:
        """Ends a loop where its inner range would turn round, as `range(i + 2, n)` does."""
        *before, inner = root.body
        is_placed = root in self.ranges.runs
        if not (is_placed and isinstance(inner, For) and abs(value_of(inner.step) or 0) == 1):
            return root
        count = substituted(trips_of(inner), self.known)
        test = apply("ge", count, ZERO)
        if root.index.name not in variables(count) or self.ranges.holds_inside(root, test):
            return root
        is_idle = all(isinstance(s, Assign | Require) and s not in self.steps for s in before)
        is_idle = is_idle and not any(may_raise(each, self.ranges) for each in before)
        if not is_idle or assigned(before) & self.ranges.judge.live[root]:
            return root
        guarded = replace(root, body=(If(test, root.body, (), root.at),))
        if (shorter := tightened(guarded)) is guarded:
            return root
        self._never_negative.add(inner)
        return shorter

    def _count(self, loop: For) -> Polynomial:
        """The number of iterations."""
        count = substituted(trips_of(loop), self.known)
        is_asked = loop in self.ranges.runs
        if loop in self._never_negative or (
            is_asked and self.ranges.holds_before(loop, apply("ge", count, ZERO))
        ):
            return self._polynomial(count)
        return self._polynomial(apply("max", count, ZERO))

    def loop(self, loop: For, before: Polynomial) -> tuple[For, Polynomial]:
        """The loop in closed form, and what has been added when it ends."""
        if any(not isinstance(each, Jump) or each.kind == "break" for each in jumps(loop.body)):
            raise _Irregular
        start, step, index = self._polynomial(loop.start), self._polynomial(loop.step), loop.index
        _, each = self._block(loop.body, _NOTHING)
        done = self._polynomial(index) - start
        if abs(value_of(loop.step) or 0) == 1:
            done *= step
        elif self.is_invariant(loop.start) and self.is_invariant(loop.step):
            done = Polynomial.factor(apply("floor_divide", done.expr, loop.step))
        else:
            raise _Irregular
        head = before + each.summed(index, start, step, done)
        body, _ = self._block(loop.body, head)
        new = replace(loop, body=(Assign(self.own, self.after(head), loop.at), *body))
        return new, before + each.summed(index, start, step, self._count(loop))

    def _block(self, block: Block, added: Polynomial) -> tuple[Block, Polynomial]:
        name, result, may_have_left = self.counter.name, list[Stmt](), False
        for stmt in block:
            if name not in assigned([stmt]):
                result += renamed((stmt,), {name: self.own.name})
            elif may_have_left:
                raise _Irregular
            elif isinstance(stmt, Assign):
                added += self.steps[stmt]
                result += renamed((stmt,), {name: self.own.name})
            elif isinstance(stmt, For):
                loop, added = self.loop(stmt, added)
                result += loop, Assign(self.own, self.after(added), stmt.at)
            elif isinstance(stmt, If):
                (then, first), (otherwise, second) = (
                    self._block(arm, added) for arm in (stmt.then, stmt.otherwise)
                )
                if first != second:
                    raise _Irregular
                test = substituted(stmt.test, {name: self.own})
                result.append(If(test, then, otherwise, stmt.at))
                added = first
            else:
                raise _Irregular
            may_have_left |= any(jumps([stmt]))
        return tuple(result), added
