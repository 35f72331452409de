"""Keeps the errors of statements that are skipped: Python would have run those of losers too."""

from collections.abc import Iterator

from matrixlog.draft.plan.editing import Namer
from matrixlog.draft.plan.guards import certain_loads
from matrixlog.draft.plan.nests import may_raise, operation_may_raise
from matrixlog.draft.ranges import Ranges
from matrixlog.program.build import all_of, apply, as_int, const
from matrixlog.program.nodes import (
    ASSUMED,
    Array,
    Assign,
    Call,
    Dim,
    Expr,
    Load,
    Op,
    Place,
    Require,
    Stmt,
    Store,
    Var,
)
from matrixlog.program.walk import parts


class Checks:
    """Writes statements that raise where others would, and do nothing else."""

    def __init__(self, ranges: Ranges, fresh: Namer, *, is_certain: bool) -> None:
        """`is_certain`: whether Python would surely have come this far. If that depends on the
        order, a failure is only a broken assumption."""
        self.ranges, self.fresh, self.is_certain = ranges, fresh, is_certain

    def require(self, test: Expr, error: str, message: str, at: Place) -> Require:
        if self.is_certain or error == ASSUMED:
            return Require(test, error, message, at)
        return Require(test, ASSUMED, f"no possible winner raises {error}", at)

    def of_expression(self, expr: Expr, at: Place) -> Iterator[Stmt]:
        loads = list(certain_loads(expr))
        for load in reversed(loads):  # An index before the load that it is for.
            yield from self.of_index(load)
        others = [p for p in parts(expr) if isinstance(p, Load | Call) and p not in loads]
        if any(isinstance(p, Op) and operation_may_raise(p) for p in parts(expr)) or any(
            may_raise(Assign(Var("", each.type), each, at), self.ranges) for each in others
        ):
            yield Assign(Var(self.fresh("may_raise"), expr.type), expr, at)

    def of_index(self, node: Load | Store) -> Iterator[Stmt]:
        message = f"an index is out of bounds for {node.array.label}"
        for axis, index in enumerate(node.index):
            if not self.ranges.is_in_bounds(node, axis):
                test = apply("within", index, Dim(node.array, axis))
                yield self.require(test, "IndexError", message, node.at)

    def of_value(self, store: Store) -> Iterator[Stmt]:
        """Of working out what a store stores, and converting it."""
        value, of = store.value, store.array.type
        if of.family == "int" and not value.type.is_integral:
            value = apply("truncate", value)
        yield from self.of_expression(value, store.at)
        wraps = of.dtype.kind == "u" and not value.type.can_be_python
        if not wraps and (test := self.fits(value, store.array)):
            message = f"a value does not fit {store.array.label}"
            yield self.require(test, "OverflowError", message, store.at)

    def fits(self, value: Expr, array: Array) -> Expr | None:
        """The test that an integer is one that the array can hold, unless it always is."""
        if array.type.family != "int" or value.type.family != "int" or value.type == array.type:
            return None
        (low, high), (least, most) = array.type.limits[0], self.ranges.intervals(value, None)
        tests = [apply("ge", as_int(value), const(low))] * (least < low)
        tests += [apply("le", as_int(value), const(high))] * (most > high)
        return all_of(*tests) if tests else None
