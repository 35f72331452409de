"""Rewrites choices that depend on a running value as the `min` or `max` that they are."""

from collections.abc import Callable, Hashable

from matrixlog.draft.plan.scans.families import Misfit
from matrixlog.program.build import ONE, apply, value_of
from matrixlog.program.nodes import Assign, Block, Const, Expr, If, Load, Op, Var
from matrixlog.program.scalars import Type
from matrixlog.program.walk import parts, reads_memory, rewritten, statements, substituted


def as_assignment(branch: If) -> Assign:
    """`if test: x = a` as `x = a if test else x`. The branch must set one variable, and no more."""
    sites = [each for each in statements([branch]) if not isinstance(each, If)]
    targets = [each.target for each in sites if isinstance(each, Assign)]
    if len(targets) < len(sites) or len({each.name for each in targets}) != 1:
        raise Misfit
    target = targets[0]
    for each in targets:
        target = Var(target.name, target.type | each.type)

    def value_after(block: Block, value: Expr) -> Expr:
        for stmt in block:
            own = {} if value is target else {target.name: value}
            if isinstance(stmt, If):
                arms = (value_after(arm, value) for arm in (stmt.then, stmt.otherwise))
                value = apply("if", substituted(stmt.test, own), *arms)
            elif isinstance(stmt, Assign):
                value = substituted(stmt.value, own)
        return value

    return Assign(target, value_after((branch,), target), sites[0].at)


class Choices:
    def __init__(self, runs: Callable[[Expr], bool], known: dict[str, Expr], of: Type) -> None:
        """`runs` tells what depends on a running value, which is `of` that type.

        `known` has what some variables hold.
        """
        self._runs, self._known, self._of = runs, known, of
        self.assumed: list[Expr] = []

    def without_running_test(self, test: Expr, then: Expr, otherwise: Expr) -> Expr:
        """`then if test else otherwise`, spelled so that its own test, if any, is not running."""
        if not isinstance(test, Op):
            raise Misfit
        if test.meaning in ("not", "truth"):
            arms = (then, otherwise)[:: -1 if test.meaning == "not" else 1]
            return self.without_running_test(test.args[0], *arms)
        if test.meaning in ("and", "or"):
            plain, running = sorted(test.args, key=self._runs)
            is_moved = plain is not test.args[0]
            if self._runs(plain) or (is_moved and any(isinstance(p, Load) for p in parts(plain))):
                raise Misfit
            inner = apply("if", running, then, otherwise)
            arms = (inner, otherwise) if test.meaning == "and" else (then, inner)
            return apply("if", plain, *arms)
        if test.meaning not in ("lt", "le", "gt", "ge") or all(map(self._runs, test.args)):
            raise Misfit
        return self._extreme(test, then, otherwise)

    def _extreme(self, test: Op, then: Expr, otherwise: Expr) -> Expr:
        """`f(x) if x > t else f(t)` is `f(max(t, x))`, which also takes `t` if either is NaN."""
        value, bound = test.args[:: 1 if self._runs(test.args[0]) else -1]
        is_above = (test.meaning[0] == "g") == (value is test.args[0])
        if self._runs(then) == self._runs(otherwise):
            return self._saturating(test, value, bound, is_above, then, otherwise)
        if self._runs(then):
            moving, fixed = then, otherwise
            extreme = apply("max" if is_above else "min", bound, value)
        else:
            moving, fixed = otherwise, then
            extreme = apply("min" if is_above else "max", value, bound)
        if isinstance(moving, Op) and moving.meaning == "if" and self._runs(moving.args[0]):
            moving = self.without_running_test(*moving.args)
        key = self._form(value)

        def given(new: Expr) -> Expr:
            return rewritten(moving, lambda part: new if self._form(part) == key else None)

        at_bound = given(bound)
        if self._runs(at_bound):
            raise Misfit
        if self._form(at_bound) != self._form(fixed):
            # `if x > high: x = high elif x < low: x = low` clamps, so long as low <= high.
            is_extreme = isinstance(at_bound, Op) and at_bound.meaning in ("min", "max")
            if not is_extreme or reads_memory(at_bound) or self._form(fixed) != self._form(bound):
                raise Misfit
            self.assumed.append(apply("eq", at_bound, fixed))
        return given(extreme)

    def _saturating(
        self, test: Op, value: Expr, bound: Expr, is_above: bool, then: Expr, otherwise: Expr
    ) -> Expr:
        """`x + 1 if x < t else x` is `min(x + 1, t)`, unless x is past t already.

        Only `Clamp` has both operations, and the last pass checks the results of its integers.
        """
        is_strict = test.meaning[1] == "t"
        moved, same = (then, otherwise) if is_strict else (otherwise, then)
        goes_up = is_above != is_strict
        step = "add" if goes_up else "subtract"
        is_whole = self._of.family == value.type.family == bound.type.family == "int"
        if not is_whole or self._form(same) != self._form(value):
            raise Misfit
        if self._form(moved) != self._form(apply(step, value, ONE)):
            raise Misfit
        return apply("min" if goes_up else "max", moved, bound)

    def _form(self, expr: Expr) -> Hashable:
        """Equal for expressions that have one value, whatever their classes."""
        if isinstance(expr, Var):
            return self._form(self._known[expr.name]) if expr.name in self._known else expr.name
        if isinstance(expr, Const) or (isinstance(expr, Op) and value_of(expr) is not None):
            return ("number", value_of(expr))
        if isinstance(expr, Load):
            return expr.array, *map(self._form, expr.index)
        if not isinstance(expr, Op):
            return expr
        args = list(map(self._form, expr.args))
        if expr.meaning == "as_rounded":
            return args[0]
        if expr.meaning == "cast" and not expr.type.is_integral:
            return args[0] if expr.type.family == expr.args[0].type.family else (expr.type, *args)
        if expr.meaning == "add" and ("number", 0) in args:
            return args[args[0] == ("number", 0)]
        return expr.meaning, expr.type.dtype if expr.type.limits else None, *args
