"""Works expressions out on symbols, and lists the accesses that they make."""

from abc import ABC, abstractmethod

from matrixlog.program import nodes
from matrixlog.program.nodes import (
    Array,
    Expr,
    Load,
    Op,
    Place,
    Stmt,
    Store,
)
from matrixlog.program.proofs import arithmetic
from matrixlog.program.proofs.arithmetic import as_bool, as_int, unknown, wrapped
from matrixlog.program.proofs.events import Access, Run, State
from matrixlog.program.proofs.library import z3
from matrixlog.program.proofs.solver import Symbols, Term


class Evaluation(ABC):
    """The half of `Execution` that deals with expressions. `state` says where they stand."""

    def __init__(self, max_length: int) -> None:
        self.symbols, self._max_length = Symbols(), max_length
        self.state = State(self.symbols.true, {}, {})
        self.events: list[Access | Run] = []
        self.values: dict[int, list[tuple[Term, Term, Term]]] = {}
        """By the id of each integral expression: each condition under which it is evaluated, its
        value if integers had no limits, and its real value."""
        self._loaded: dict[tuple[Array, tuple[int, ...]], tuple[Term, object]] = {}
        self._updates: dict[Load, str] = {}
        self._stmt: Stmt | None = None

    @abstractmethod
    def _call(self, call: nodes.Call) -> Term:
        """Runs a helper's statements."""

    def probe(self, expr: Expr, state: State) -> Term:
        """The value that an expression would have in a state, of which nothing is listed."""
        outer = self.state, self.events, self.values, self._loaded
        self.state, self.events, self.values, self._loaded = state.under(state.when), [], {}, {}
        try:
            return self.value(expr)
        finally:
            self.state, self.events, self.values, self._loaded = outer

    def _any_length(self) -> Term:
        symbol = self.symbols.new("guess")
        self.symbols.define(symbol, symbol >= 0, symbol <= self._max_length)
        return symbol

    def _narrow(self, test: Term) -> None:
        self.state.when = self.symbols.both(self.state.when, test)

    def _perhaps(self) -> None:
        """Marks that the run may have ended by now, in a way that is not followed."""
        self._narrow(self.symbols.new("guess", is_bool=True))

    def value(self, expr: Expr) -> Term:
        result = self._exact(expr)
        if result is not None:
            exact = result = as_bool(result) if expr.type.family == "bool" else as_int(result)
            if isinstance(expr, Op):
                result = arithmetic.with_overflow(self.symbols, expr, exact)
            self.values.setdefault(id(expr), []).append((self.state.when, exact, result))
        return result

    def _exact(self, expr: Expr) -> Term:
        match expr:
            case nodes.Const(value) if expr.type.family == "bool":
                return self.symbols.true if value else self.symbols.false
            case nodes.Const(value) if expr.type.family == "int":
                return self.symbols.integer(int(value))
            case nodes.Var(name) if expr.type.is_integral:
                if self.state.values.get(name) is None:
                    return unknown(self.symbols, expr.type, is_data=False)
                return self.state.values[name]
            case nodes.Dim(array, axis):
                return self._lengths(array)[axis]
            case Load():
                return self._load(expr)
            case Op():
                return self._operation(expr)
            case nodes.Call():
                return self._call(expr)
        return None

    def _lengths(self, array: Array) -> tuple[Term, ...]:
        if array not in self.state.lengths:
            self.state.lengths[array] = tuple(self._any_length() for _ in range(array.ndim))
        return self.state.lengths[array]

    def _touch(self, node: Load | Store, fold: str) -> Access:
        lengths = self._lengths(node.array)
        cell = tuple(wrapped(self.value(at), n) for at, n in zip(node.index, lengths, strict=True))
        access = Access(
            node.array, cell, lengths, self.state.when, isinstance(node, Store), node.at, fold, node
        )
        access.stmt = self._stmt
        self.events.append(access)
        return access

    def _use_whole(self, value: Expr | Array | None, at: Place) -> None:
        if isinstance(value, Array):
            lengths = self._lengths(value)
            cell = tuple(self.symbols.new("index") for _ in lengths)
            self.events.append(
                Access(value, cell, lengths, self.state.when, False, at, stmt=self._stmt)
            )
        elif value is not None:
            self.value(value)

    def _load(self, load: Load) -> Term:
        # Until something is stored, the same cell gives the same value.
        access = self._touch(load, self._updates.get(load, ""))
        cell = access.cell
        key = load.array, tuple(each.get_id() for each in cell)
        if key not in self._loaded:
            self._loaded[key] = unknown(self.symbols, load.type, is_data=True), cell
        access.value = self._loaded[key][0]
        return access.value

    def _only_if(self, test: Term, expr: Expr) -> Term:
        before = self.state.when
        self._narrow(test)
        result = self.value(expr)
        self.state.when = before
        return result

    def _operation(self, op: Op) -> Term:
        if op.meaning in ("and", "or"):
            first = self.value(op.args[0])
            goes_on = as_bool(first) if op.meaning == "and" else z3.Not(as_bool(first))
            second = as_bool(self._only_if(goes_on, op.args[1]))
            return (z3.And if op.meaning == "and" else z3.Or)(as_bool(first), second)
        if op.meaning in ("if", "pick"):
            key, items = self.value(op.args[0]), op.args[1:]
            is_if = op.meaning == "if"
            tests = [key, z3.Not(key)] if is_if else [key == k for k in range(len(items))]
            found = [
                self._only_if(t, item) if is_if else self.value(item)
                for t, item in zip(tests, items, strict=True)
            ]
            return (
                self._one_of(list(zip(tests, found, strict=True))) if op.type.is_integral else None
            )
        args = [self.value(arg) for arg in op.args]
        return arithmetic.exact_value(self.symbols, op, args) if op.type.is_integral else None

    @staticmethod
    def _one_of(choices: list[tuple[Term, Term]]) -> Term:
        """The value that goes with the first condition that holds, or else the last."""
        result = choices[-1][1]
        for test, value in reversed(choices[:-1]):
            if value is None or result is None:
                return None
            if not value.eq(result):
                is_same_sort = z3.is_bool(value) == z3.is_bool(result)
                result = (
                    z3.If(test, value, result)
                    if is_same_sort
                    else z3.If(test, as_int(value), as_int(result))
                )
        return result
