"""The arrays in which running values are scanned, and the statements that fill and read them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace

from matrixlog.draft.plan.editing import Namer, renamed
from matrixlog.draft.plan.scans import tables
from matrixlog.draft.plan.scans.chunks import Chunks
from matrixlog.draft.plan.scans.families import Clamp, Fold, Phase
from matrixlog.draft.plan.scans.linear import MAX_MODULUS, Modular
from matrixlog.draft.plan.scans.steps import Stepper
from matrixlog.program.build import (
    ONE,
    TRUE,
    ZERO,
    all_of,
    apply,
    as_int,
    cast,
    const,
    plus,
    value_of,
)
from matrixlog.program.nodes import (
    ASSUMED,
    Allocate,
    Array,
    Assign,
    Block,
    Const,
    Dim,
    Expr,
    For,
    HostCall,
    Load,
    Require,
    Stmt,
    Store,
    Var,
)
from matrixlog.program.scalars import INT, Type
from matrixlog.program.text import text

_PHASE_TOLERANCE = 1e-3
"""In periods. Far more than the rounding of a chunk, and far less than a missing `%` shows."""


class Scanned(ABC):
    """Running values that depend on each other, and the arrays in which they are scanned."""

    def __init__(
        self, variables: list[Var], cell: Type, columns: int, chunks: Chunks, fresh: Namer
    ) -> None:
        self.variables, self.chunks, self.columns = variables, chunks, columns
        self.at = chunks.loop.at
        axes, stem = len(chunks.shape), variables[0].name
        self.steps = Array(fresh(f"{stem}_steps"), cell, axes + (columns > 1), "temporary")
        self.starts = Array(fresh(f"{stem}_starts"), cell, axes + (len(variables) > 1), "temporary")
        self.is_unsure = False
        """Whether the last pass must compare each chunk's end with the next one's start."""

    @property
    def can_overflow(self) -> bool:
        """Whether one is a Python `int`, which only the loop's own body keeps from wrapping."""
        return any(each.type.family == "int" and int in each.type.kinds for each in self.variables)

    @property
    @abstractmethod
    def options(self) -> str:
        """The arguments of `DraftCall.scan` that say what the steps are."""

    @property
    @abstractmethod
    def words(self) -> str:
        """What a chunk does to the values, for a comment."""

    @abstractmethod
    def first_values(self) -> Iterator[Stmt]:
        """Stores what the variables are before the loop."""

    def allocation(self) -> Stmt:
        shape = (*self.chunks.shape, *[const(self.columns)] * (self.columns > 1))
        return Allocate(self.steps, shape, None, self.at)

    def stored(self, position: Expr, column: Expr, value: Expr) -> Store:
        index = (*self.chunks.cell(position), *[column] * (self.columns > 1))
        return Store(self.steps, index, value, self.at)

    def scan(self) -> Stmt:
        order = len(self.variables)
        lengths = [Dim(self.steps, axis) for axis in range(len(self.chunks.shape))]
        shape: tuple[Expr, ...] = (*lengths, *[const(order)] * (order > 1))
        template = f"{{call}}.scan({{0}}, {self.options}, line={self.at.line})"
        return HostCall(
            self.starts, template, (self.steps, *self._moduli()), self.at, (), True, shape
        )

    def _moduli(self) -> tuple[Expr, ...]:
        """The one by which the values are reduced, or none."""
        return ()

    def guards(self) -> Iterator[Stmt]:
        """What the host must test first."""
        yield from ()

    def value(self, variable: Var, position: Expr) -> Expr:
        """What the variable is before the chunk at this position."""
        column = [const(self.variables.index(variable))] * (len(self.variables) > 1)
        return self._from_cell(
            variable, Load(self.starts, (*self.chunks.cell(position), *column), self.at)
        )

    def _from_cell(self, variable: Var, cell: Expr) -> Expr:
        of = variable.type
        if cell.type.kinds <= of.kinds:
            return cell
        if of.kinds <= {bool, int, float}:
            return apply({"bool": "truth", "int": "truncate", "float": "to_float"}[of.family], cell)
        if of.kinds <= {int, float, complex}:
            return cast(cell, Type.of(complex))
        return cast(cell, Type.of(of.dtype.type))

    def loaded(self, position: Expr) -> Block:
        return tuple(Assign(each, self.value(each, position), self.at) for each in self.variables)

    def agreement(self) -> Iterator[Stmt]:
        """At the end of a chunk, guards what the steps cannot promise."""
        for each in self.variables if self.is_unsure else ():
            expected, name = self.value(each, plus(self.chunks.number, ONE)), each.name
            if each.type.is_integral or self._moduli():
                message = f"both passes of the scan on line {self.at.line} get the same {name}"
                yield Require(self._is_same(each, expected), ASSUMED, message, self.at)
                continue
            pair: tuple[Expr, ...] = (each, expected)
            pair = tuple(apply("real", v) for v in pair) if each.type.family == "complex" else pair
            tests = (apply("eq", *(apply(kind, v) for v in pair)) for kind in ("isnan", "isinf"))
            message = f"{name} meets no infinity"
            yield Require(all_of(*tests), ASSUMED, message, self.at)

    def _is_same(self, value: Expr, expected: Expr) -> Expr:
        if value.type.is_integral:
            return apply("eq", value, expected)
        # Rounding may leave one of two phases just under the period, and the other just over 0.
        turns = apply("divide", apply("abs", apply("subtract", value, expected)), *self._moduli())
        miss = apply("min", turns, apply("abs", apply("subtract", turns, ONE)))
        return apply("not", apply("gt", miss, const(_PHASE_TOLERANCE)))


class ByFamily(Scanned):
    def __init__(self, stepper: Stepper, chunks: Chunks, fresh: Namer) -> None:
        family = self.family = stepper.family
        order = len(family.variables)
        columns = order * len(family.labels) + family.resets
        super().__init__(family.variables, family.cell, columns, chunks, fresh)
        self.stepper, self.is_unsure = stepper, family.is_unsure

    @property
    def options(self) -> str:
        family, order = self.family, len(self.variables)
        rule = family.rule
        named = [f"order={order}"] * (order > 1) + ["resets=True"] * family.resets
        return ", ".join([f'"{rule}"', *named, *["modulus={1}"] * len(self._moduli())])

    def _moduli(self) -> tuple[Expr, ...]:
        if (modulus := self.family.modulus) is None:
            return ()
        return (as_int(modulus) if self.steps.type.is_integral else modulus,)

    def guards(self) -> Iterator[Stmt]:
        for each in self._moduli():
            fits = all_of(apply("gt", each, ZERO), apply("le", each, const(MAX_MODULUS)))
            if not value_of(fits):
                yield Require(
                    fits, ASSUMED, f"{text(each)} is positive, and at most 2**32", self.at
                )

    @property
    def words(self) -> str:
        family, names = self.family, " and ".join(each.name for each in self.variables)
        if family.rule == "last":
            return f"leaves {names} as it is, or sets it"
        if isinstance(family, Fold):
            does = "adds a sum to" if family.rule == "add" else f"applies one `{family.rule}` to"
        else:
            does = "applies a linear map" + " and two bounds" * isinstance(family, Clamp) + " to"
        return f"{does} {names}" + ", or sets it" * family.resets

    def _from_cell(self, variable: Var, cell: Expr) -> Expr:
        is_exact = isinstance(self.family, Modular) or not self.family.wraps
        if self.family.mask is not None and self.family.mask < 2**64 - 1:
            cell = apply("bit_and", cell, const(self.family.mask))
        if int in variable.type.kinds and variable.type.is_integral and is_exact:
            return cell if cell.type.kinds <= variable.type.kinds else apply("truncate", cell)
        return super()._from_cell(variable, cell)

    def first_values(self) -> Iterator[Stmt]:
        for column, each in enumerate(self.variables):
            of = each.type
            value: Expr = each
            if of.family == "int" and of.limits and of.dtype.itemsize < 4 and self.family.wraps:
                value = cast(value, Type.of(of.dtype.type))  # Raises unless it fits.
            for period in self._moduli() if isinstance(self.family, Phase) else ():
                is_reduced = all_of(apply("ge", each, ZERO), apply("lt", each, period))
                yield Require(is_reduced, ASSUMED, f"{each.name} begins as a remainder", self.at)
            if (mask := self.family.mask) is not None:
                is_reduced = all_of(apply("ge", each, ZERO), apply("le", each, const(mask)))
                yield Require(is_reduced, ASSUMED, f"{each.name} begins as a remainder", self.at)
            yield self.stored(ZERO, const(column), value)

    def ending(self) -> Iterator[Stmt]:
        """Stores the chunk's step: each variable's first column, then the rest of each."""
        steps = list(map(self.stepper.step_of, self.variables))
        values = [each.columns[0] for each in steps] + [c for s in steps for c in s.columns[1:]]
        values = list(map(self.family.finished, values))
        kept = [steps[0].kept] if steps[0].kept != TRUE else []
        for column, value in enumerate((*values, *kept)):
            yield self.stored(plus(self.chunks.number, ONE), const(column), value)


class ByTable(Scanned):
    def __init__(self, variable: Var, states: list[Const], chunks: Chunks, fresh: Namer) -> None:
        super().__init__([variable], tables.STATE, len(states), chunks, fresh)
        self.states, self._state = states, Var(fresh("state"), INT)
        self._trial = replace(variable, name=fresh(f"{variable.name}_trial"))

    @property
    def options(self) -> str:
        return f'"table", order={len(self.states)}'

    @property
    def words(self) -> str:
        return f"takes {self.variables[0].name} from each of its {len(self.states)} states to one"

    def _from_cell(self, variable: Var, cell: Expr) -> Expr:
        value = tables.state_at(cell, self.states)
        is_own = value.type.kinds <= variable.type.kinds
        return value if is_own else cast(value, Type.of(variable.type.dtype.type))

    def first_values(self) -> Iterator[Stmt]:
        (variable,) = self.variables
        if variable.type.family == "int":
            listed = ", ".join(str(each.value) for each in self.states)
            test = tables.is_a_state(variable, self.states)
            yield Require(test, ASSUMED, f"{variable.name} begins as one of {listed}", self.at)
        yield self.stored(ZERO, ZERO, tables.position_of(variable, self.states))

    def from_each_state(self, earlier: Block, body: Block) -> Stmt:
        """`earlier` loads the running values of earlier stages, which `body` also updates."""
        trial, chunks = self._trial, self.chunks
        first = Assign(trial, self._from_cell(trial, self._state), self.at)
        run = chunks.running(renamed(body, {self.variables[0].name: trial.name}))
        end = tables.position_of(trial, self.states)
        last = self.stored(plus(chunks.number, ONE), self._state, end)
        inner = (*earlier, first, *run, last)
        return For(self._state, ZERO, const(len(self.states)), ONE, inner, self.at, True)
