"""Where each value of a program can come from, and what follows from that about its floats.

A variable or an array stands for all that is ever put in it, wherever that happens. That is coarse,
but it holds at every point, and so also in whatever a plan makes of the statements.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from matrixlog.draft.runtime.storage import SMALLEST_FLOAT
from matrixlog.program import nodes
from matrixlog.program.build import value_of
from matrixlog.program.nodes import Array, Block, Call, Const, Dim, Expr, Load, Op, Program, Var
from matrixlog.program.operators import COMPARISONS
from matrixlog.program.walk import blocks, expressions, variables

Source = tuple[Expr | Array, object]
"""A value, and the helper that it stands in, or None."""

_NEVER_NEGATIVE = ("abs", "square", "exp", "exp2", "cosh", "hypot", "erfc", "acos")
_PRODUCTS = ("multiply", "divide", "negative")
_KEEP_SIGN = (
    *("add", "sqrt", "cbrt", "cast", "to_float", "floor", "ceil", "round"),
    *("min", "minimum", "fmin", "max", "maximum", "fmax", "power", "if", "pick", "tanh", "log1p"),
)
"""These are not negative if their operands are not."""
_MAX_DEPTH = 8
"""How far a question follows variables. Real formulas need less, and the work can double a step."""


class Flows:
    """`scope` is the helper that an expression is in, or None."""

    def __init__(self, program: Program) -> None:
        self._given: dict[object, list[Source]] = defaultdict(list)
        self._inputs = {each.variable.name for each in program.scalars}
        self._attributes = {x.variable.name for x in program.scalars if not x.source.isidentifier()}
        self._indices: dict[object, list[nodes.For]] = defaultdict(list)
        self.running: set[object] = set()
        """The keys of the variables that a loop updates from their own values."""
        self.scratch: set[Array] = set()
        """The arrays that are made inside a kernel."""
        self.comparisons: list[tuple[Op, object]] = []
        """Those that kernels make, each with its scope."""
        self._on_host: set[object] = set()
        self._block(program.body, None, in_loop=False, in_kernel=False)

    def key(self, variable: Var, scope: object) -> object:
        return None if variable.name in self._attributes else scope, variable.name

    def _block(self, block: Block, scope: object, *, in_loop: bool, in_kernel: bool) -> None:
        for stmt in block:
            for part in expressions(stmt):
                if isinstance(part, Call):
                    for parameter, arg in zip(part.function.parameters, part.args, strict=True):
                        self._given[part.function, parameter.name].append((arg, scope))
                    self._block(part.function.body, part.function, in_loop=False, in_kernel=True)
                elif in_kernel and isinstance(part, Op) and part.meaning in COMPARISONS:
                    self.comparisons.append((part, scope))
            self._statement(stmt, scope, in_loop=in_loop, in_kernel=in_kernel)
            is_spread = isinstance(stmt, nodes.For) and stmt.is_spread
            is_loop = isinstance(stmt, nodes.For | nodes.While)
            for inner in blocks(stmt):
                self._block(
                    inner, scope, in_loop=in_loop or is_loop, in_kernel=in_kernel or is_spread
                )

    def _statement(
        self, stmt: nodes.Stmt, scope: object, *, in_loop: bool, in_kernel: bool
    ) -> None:
        match stmt:
            case nodes.Assign(target, value):
                key = self.key(target, scope)
                self._given[key].append((value, scope))
                if in_loop and target.name in variables(value):
                    self.running.add(key)
                if not in_kernel:
                    self._on_host.add(key)
            case nodes.For(index):
                self._indices[self.key(index, scope)].append(stmt)
            case nodes.Return(value) if scope and isinstance(value, Expr):
                self._given[scope].append((value, scope))
            case nodes.Store(array, _, value) | nodes.Append(array, value):
                self._given[array].append((value, scope))
            case nodes.Allocate(array, _, fill):
                self._given[array] += [(fill, scope)] if fill is not None else []
                self.scratch |= {array} if in_kernel else set()
            case nodes.Bind(targets, sources):
                for name, source in zip(targets, sources, strict=True):
                    self._given[name].append((source, scope))
                    self._given[source].append((name, scope))
            case nodes.HostCall(made, _, values) if made:
                self._given[made] += [(each, scope) for each in values]

    def _sources(self, value: Expr | Array, scope: object) -> list[Source]:
        """What a value is directly made of. An index or a condition only chooses, and is not."""
        match value:
            case Array():
                return self._given.get(value, [])
            case Load(array):
                return [(array, None)]
            case Var():
                return self._given.get(self.key(value, scope), [])
            case Call(function):
                return self._given.get(function, [])
            case Op(_, args):
                return [(each, scope) for each in args[value.meaning in ("if", "pick") :]]
        return []

    def behind(
        self, starts: Iterable[Source], passes: Callable[[Op], bool] = lambda _: True
    ) -> Iterator[Source]:
        """These values and the floats that they come from, through operations that `passes`."""
        waiting, seen = list(starts), set[tuple[int, int]]()
        while waiting:
            value, scope = source = waiting.pop()
            if (id(value), id(scope)) not in seen and not value.type.is_integral:
                seen.add((id(value), id(scope)))
                yield source
                if not isinstance(value, Op) or passes(value):
                    waiting += self._sources(value, scope)

    def is_input(self, variable: Var, scope: object) -> bool:
        return self.key(variable, scope) == (None, variable.name) and variable.name in self._inputs

    def _is_known(self, variable: Var, scope: object) -> bool:
        """Whether the program's own assignments give it every value that it has."""
        key = self.key(variable, scope)
        return (
            key in self._given and key not in self._indices and not self.is_input(variable, scope)
        )

    def is_updated_by(self, variable: Var, scope: object, op: Op) -> bool:
        """Whether a loop assigns the variable the result of this very operation."""
        key = self.key(variable, scope)
        return key in self.running and any(each is op for each, _ in self._given[key])

    def is_never_negative(self, expr: Expr, scope: object, seen: set[object] | None = None) -> bool:
        """Whether a float is above zero, +0.0 or NaN. The variables in `seen` are taken to be."""
        seen = set() if seen is None else seen
        if (known := value_of(expr)) is not None:
            return expr.type.family != "complex" and not str(known).startswith("-")
        if expr.type.family != "float" or isinstance(expr, Load):
            return isinstance(expr, Dim) or expr.type.family == "bool"
        if isinstance(expr, Op):
            if expr.meaning in _NEVER_NEGATIVE or _is_even_power(expr):
                return True
            if expr.meaning in _PRODUCTS:
                is_negated, rest = _unpaired_factors(expr)
                return not is_negated and all(self.is_never_negative(x, scope, seen) for x in rest)
            if expr.meaning not in _KEEP_SIGN:
                return False
        elif isinstance(expr, Var):
            if (key := self.key(expr, scope)) in seen:
                return True
            if not self._is_known(expr, scope):
                return False
            seen.add(key)
        return all(
            not isinstance(each, Array) and self.is_never_negative(each, at, seen)
            for each, at in self._sources(expr, scope)
        )

    def is_never_positive(self, expr: Expr, scope: object) -> bool:
        """Whether a float is at most zero, or NaN, as `-0.5 * z * z` is."""
        is_negated, rest = _unpaired_factors(expr)
        return is_negated and all(self.is_never_negative(each, scope) for each in rest)

    def is_never_zero(self, expr: Expr, scope: object, depth: int = 0) -> bool:
        """Whether a float is NaN or a normal number above zero, as `x * x + 0.01` is."""
        if (known := value_of(expr)) is not None:
            return expr.type.family != "complex" and bool(known >= SMALLEST_FLOAT)
        if expr.type.family != "float" or depth > _MAX_DEPTH:
            return False
        sources = [(x, at) for x, at in self._sources(expr, scope) if not isinstance(x, Array)]
        clear = (self.is_never_zero(each, at, depth + 1) for each, at in sources)
        if isinstance(expr, Var):
            is_plain = self._is_known(expr, scope) and self.key(expr, scope) not in self.running
            return is_plain and all(clear)
        if not isinstance(expr, Op):
            return False
        if expr.meaning == "add":
            return any(clear) and self.is_never_negative(expr, scope)
        if expr.meaning in ("max", "maximum"):  # Python's `max` passes over a second NaN.
            return any(clear) and (expr.meaning == "maximum" or _has_constant(expr))
        return expr.meaning in ("sqrt", "to_float", "if", "pick") and all(clear)

    def may_be_folded(self, expr: Expr, scope: object, depth: int = 0) -> bool:
        """Whether a driver's compiler could work the value out, if need be by unrolling loops."""
        if isinstance(expr, Const) or depth > _MAX_DEPTH:
            return True
        if isinstance(expr, Load | Dim):
            return expr.array in self.scratch
        if isinstance(expr, Var):
            key = self.key(expr, scope)
            if key in self.running:
                return False
            if any(not x.is_spread and value_of(x.stop) for x in self._indices.get(key, ())):
                return True
            if key in self._on_host and len(self._given[key]) == 1:
                return False
        found = (
            not isinstance(each, Array) and self.may_be_folded(each, at, depth + 1)
            for each, at in self._sources(expr, scope)
        )
        if not isinstance(expr, Op) or expr.meaning in ("if", "pick"):
            return any(found)
        is_difference_of_same = expr.meaning == "subtract" and expr.args[0] == expr.args[1]
        return all(found) or (is_difference_of_same and expr.type.is_integral)


def _is_even_power(op: Op) -> bool:
    return op.meaning == "power" and value_of(op.args[1]) in (2, 4)


def _unpaired_factors(expr: Expr) -> tuple[bool, list[Expr]]:
    """Whether constants and minus signs negate a product, and its factors that have no twin."""
    is_negated, rest, waiting = False, list[Expr](), [expr]
    while waiting:
        factor = waiting.pop()
        if factor.type.family != "complex" and (known := value_of(factor)) is not None:
            is_negated ^= str(known).startswith("-")
        elif (
            isinstance(factor, Op) and factor.meaning in _PRODUCTS and factor.type.family == "float"
        ):
            is_negated ^= factor.meaning == "negative"
            waiting += factor.args
        elif factor in rest:
            rest.remove(factor)
        else:
            rest.append(factor)
    return is_negated, rest


def _has_constant(op: Op) -> bool:
    return any((value_of(each) or 0) >= SMALLEST_FLOAT for each in op.args)
