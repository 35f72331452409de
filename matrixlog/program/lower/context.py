"""The state of one lowering: the names in scope, the statements so far, and what is known."""

import ast
import copy
import keyword
import re
import types
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

from matrixlog.program.build import (
    ONE,
    TRUE,
    ZERO,
    apply,
    const,
    from_terms,
    minus,
    plus,
    terms,
    value_of,
)
from matrixlog.program.lower.values import Axis, Refusal, Restart, Span, Value, View
from matrixlog.program.nodes import (
    ASSUMED,
    NOWHERE,
    Allocate,
    Array,
    Assign,
    Const,
    Dim,
    Expr,
    Input,
    Op,
    Place,
    Require,
    Stmt,
    Var,
)
from matrixlog.program.scalars import INT, Type
from matrixlog.program.source import Definition
from matrixlog.program.subject import Subject
from matrixlog.program.text import text
from matrixlog.program.walk import parts, rewritten


@dataclass
class Names:
    """What each Python name holds at one point."""

    values: dict[str, Value] = field(default_factory=dict)
    doubtful: set[str] = field(default_factory=set)
    """Those that some path to this point has not assigned."""

    def copy(self) -> "Names":
        return Names(dict(self.values), set(self.doubtful))


@dataclass
class Exits:
    """The names as they stand at each `break` and `continue` of a loop."""

    breaks: list[Names] = field(default_factory=list)
    continues: list[Names] = field(default_factory=list)
    sites: Counter[str] = field(default_factory=Counter)
    """The names that the loop assigns."""


@dataclass(frozen=True)
class OpenLoop:
    """A `for` loop whose body is being lowered."""

    index: Var
    span: Span
    body: list[Stmt]
    around: list[Stmt]
    """The block that the loop will be added to."""


@dataclass(eq=False)
class Scope:
    """One call of a function, or one comprehension."""

    key: tuple[int, ...]
    """The calls that lead here. It is the same in each attempt at lowering."""
    function: types.FunctionType
    definition: Definition
    namespace: dict[str, Any]
    sites: Counter[str]
    """In how many places each local name is assigned."""
    parent: "Scope | None" = None
    """Where a closure or a comprehension finds the names that are not its own."""
    names: Names = field(default_factory=Names)
    loops: list[Exits] = field(default_factory=list)
    outliving: set[str] = field(default_factory=set)
    """The names whose arrays are read after the loop or branch that makes them."""
    results: list[Value] | None = None
    """What each `return` gives, in a helper that stays a function."""


def count_sites(*nodes: ast.AST) -> Counter[str]:
    """How many places in these trees assign each name."""
    sites: Counter[str] = Counter()
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            sites[node.id] += 1
        elif isinstance(node, ast.alias):
            sites[node.asname or node.name.partition(".")[0]] += 1
        elif isinstance(node, ast.comprehension):  # Its own variables are not the function's.
            sites += count_sites(node.iter, *node.ifs)
        elif not isinstance(node, ast.Lambda):
            for attribute in ("name", "rest"):  # Of def, class, except and the patterns of match.
                if isinstance(name := getattr(node, attribute, None), str):
                    sites[name] += 1
            if not isinstance(node, ast.FunctionDef | ast.ClassDef):
                sites += count_sites(*ast.iter_child_nodes(node))
    return sites


@dataclass
class Frame:
    """The variables of one function of the program. Inlined helpers share their caller's."""

    taken: set[str] = field(default_factory=set)
    slots: dict[tuple[tuple[int, ...], str, str], str] = field(default_factory=dict)
    """The variable for each Python name and family of types."""
    stable: set[str] = field(default_factory=set)
    """Variables that keep their value for as long as anything made from them is in scope."""
    varying: set[str] = field(default_factory=set)
    """Variables that are assigned in a loop."""
    known: dict[Expr, Expr] = field(default_factory=dict)
    """Variables and lengths that are the same function of the inputs throughout the call."""
    references: dict[tuple[tuple[int, ...], str], Array] = field(default_factory=dict)
    """For each Python name that refers to different arrays in turn, its variable."""
    depth: int = 0
    """How many loops are open."""

    def copy(self) -> "Frame":
        return Frame(**{name: copy.copy(value) for name, value in vars(self).items()})


class Context:
    def __init__(self, subject: Subject, scope: Scope, lessons: dict[Hashable, Any]) -> None:
        self.subject, self.scope, self.lessons = subject, scope, lessons
        self.frame = Frame()
        self.block: list[Stmt] = []
        self.at = NOWHERE
        self.calling: list[object] = [scope.function]
        self.inputs: dict[str, Input] = {}
        self.arrays: dict[Array, tuple[int, ...]] = {}
        self.fixed: dict[str, object] = {}
        self.holders: dict[str, tuple[type, int]] = {}
        self.sources: dict[str, list[str]] = {}
        self.constants: list[Array] = []
        self.objects_changed = False
        """Whether code that was not understood may have changed attributes or a module's lists."""
        self.hides_calls = self.is_recursive = self.has_closures = False
        self.lists: dict[Array, Hashable] = {}
        """For each list that the function makes, the lesson that holds the type of its items."""
        self.steps = 0
        self.break_flags: dict[ast.stmt, str] = {}
        """For each `break` of a loop with an `else`, the name that notes it."""
        self.reshaped: list[tuple[Hashable, Array, Array]] = []
        """Each copy that stands for a view, with its original and the lesson that forbids it."""
        self.emitted: list[Stmt] = []
        """Every statement so far, at any depth, even those that were taken back."""
        self.unless_only_returned: list[tuple[Array, Require]] = []
        """Arrays made from lists, each with the guard that it needs if it is used any further."""
        self.looped_over: set[Array] = set()
        """The lists that a loop has run over, or is running over."""
        self.unbound: set[tuple[tuple[int, ...], str]] = set()
        """The names that were read in a loop before anything had assigned them."""
        self.seen_shapes: dict[Array, tuple[int | None, ...]] = {}
        """The shapes, in the example, of what libraries gave and of the arrays made since."""
        self.open_loops: list[OpenLoop] = []
        self.tables: dict[Hashable, Array] = {}
        """For each list that gets an array in every iteration of a loop, the array of them all."""
        self.formulas_read: list[Hashable] = []
        """For each read of a name that keeps a formula, the lesson that has it stored."""
        self.rebound: set[Array] = set()
        """The array variables that can be made to refer to the memory of others."""
        self.fallible: list[Place] = []
        self._every_name: set[str] = set()
        self._reserved: set[str] = set()

    @property
    def is_in_a_cell(self) -> bool:
        """Whether this may be work for one invocation, which cannot wait for the host."""
        return self.frame.depth > 0 or self.scope.results is not None

    def parent_of(self, node: ast.expr) -> ast.AST | None:
        every = ast.walk(self.scope.definition.node)
        return next((each for each in every if node in ast.iter_child_nodes(each)), None)

    def emit(self, stmt: Stmt) -> None:
        self.block.append(stmt)
        self.emitted.append(stmt)

    def fallible_place(self) -> Place:
        """This place, as an object that marks the loads whose indices may be out of bounds."""
        self.fallible.append(replace(self.at))
        return self.fallible[-1]

    @contextmanager
    def nested(self) -> Iterator[list[Stmt]]:
        """Collects what is emitted meanwhile into a block of its own."""
        outer, self.block = self.block, []
        try:
            yield self.block
        finally:
            self.block = outer

    def checkpoint(self) -> Callable[[], None]:
        """A function that takes the lowering back to this point."""
        scope, frame, names = self.scope, self.frame.copy(), self.scope.names.copy()
        block, length, calling, at = self.block, len(self.block), list(self.calling), self.at
        open_loops = list(self.open_loops)
        loops = [(each, len(each.breaks), len(each.continues)) for each in scope.loops]

        def roll_back() -> None:
            self.scope, self.frame, self.block, self.at = scope, frame.copy(), block, at
            self.calling, scope.names = list(calling), names.copy()
            scope.loops = [each for each, _, _ in loops]
            self.open_loops = list(open_loops)
            del block[length:]
            for each, breaks, continues in loops:
                del each.breaks[breaks:], each.continues[continues:]

        return roll_back

    def learn(self, lesson: Hashable, value: Any = True) -> NoReturn:
        """Start again with something that earlier statements needed to know."""
        if self.lessons.get(lesson) == value:
            raise Refusal("uses a name that holds different kinds of thing on different paths")
        self.lessons[lesson] = value
        raise Restart

    def fresh(self, wanted: str, *, everywhere: bool = False) -> str:
        """A name like `wanted` that this function, or with `everywhere` any, does not have yet."""
        wanted = re.sub(r"\W+", "_", wanted).rstrip("_") or "step"
        taken = self._every_name if everywhere else self.frame.taken | self._reserved
        name, number = wanted, 1
        while name in taken or keyword.iskeyword(name):
            number += 1
            name = f"{wanted}_{number}"
        (self._reserved if everywhere else self.frame.taken).add(name)
        self._every_name.add(name)
        return name

    def temporary(self, value: Expr, name: str) -> Var:
        """A new variable that holds `value`."""
        variable = Var(self.fresh(name), value.type)
        self.assign(variable, value, only_site=True)
        return variable

    def assign(self, variable: Var, value: Expr, *, only_site: bool) -> None:
        self.emit(Assign(variable, value, self.at))
        if self.frame.depth:
            self.frame.varying.add(variable.name)
        if only_site:
            self.frame.stable.add(variable.name)
            if variable.type == value.type and (fixed := self.as_fixed(value)) is not None:
                self.frame.known[variable] = fixed

    def is_stable(self, expr: Expr) -> bool:
        return all(
            isinstance(part, Const | Dim | Op)
            or (isinstance(part, Var) and (part.name in self.frame.stable or self._is_input(part)))
            for part in parts(expr)
        )

    def kept(self, expr: Expr, name: str) -> Expr:
        """An expression that will go on having the value that `expr` has now."""
        return expr if self.is_stable(expr) else self.temporary(expr, name)

    def _is_input(self, variable: Var) -> bool:
        """Whether it is an attribute of an argument. Every function of the program sees those."""
        return variable.name in self._reserved

    def canonical(self, expr: Expr) -> Expr:
        """`expr` in terms of the inputs where that is known, so that equal sizes look equal."""

        def rule(part: Expr) -> Expr | None:
            if isinstance(part, Op):
                inner = Op(part.operator, tuple(map(self.canonical, part.args)), part.type)
                return from_terms(terms(inner))
            return const(part.value) if isinstance(part, Const) else self.frame.known.get(part)

        return rewritten(expr, rule)

    def as_fixed(self, expr: Expr) -> Expr | None:
        """`expr` as a function of the inputs, if it is one."""
        found = self.canonical(expr)
        is_fixed = all(
            isinstance(part, Const | Op)
            or part in self.frame.known
            or (isinstance(part, Dim) and part.array.is_given)
            or (isinstance(part, Var) and self._is_input(part))
            for part in parts(found)
        )
        return found if is_fixed else None

    def constant(self, expr: Expr) -> Any:
        """The value that `expr` has in every call, or None."""
        return value_of(self.canonical(expr))

    def example(self, expr: Expr) -> Any:
        """The value that `expr` has in the example call, or None if that is not known."""
        scalars = {each.variable.name: each.example for each in self.inputs.values()}

        def leaf(part: Expr) -> Any:
            if isinstance(part, Dim):
                shape = self.arrays.get(part.array) or self.seen_shapes.get(part.array)
                return shape[part.axis] if shape else None
            is_fixed = isinstance(part, Var) and (part in self.frame.known or self._is_input(part))
            return scalars.get(part.name) if isinstance(part, Var) and is_fixed else None

        return value_of(self.canonical(expr), leaf)

    def is_never_negative(self, expr: Expr) -> bool:
        """Whether that is plain from the starts of the loops around it."""
        found = terms(expr)
        for loop in reversed(self.open_loops):
            rises = (value_of(loop.span.step) or 0) > 0 and self.is_stable(loop.span.start)
            if rises and (count := found.get(loop.index, 0)) > 0:
                found = terms(plus(from_terms(found), minus(loop.span.start, loop.index), count))
        return all(n > 0 and (key == ONE or isinstance(key, Dim)) for key, n in found.items())

    def same(self, first: Expr, second: Expr) -> bool:
        return terms(self.canonical(first)) == terms(self.canonical(second))

    def require(self, test: Expr, error: str, message: str) -> None:
        if test != TRUE and not self.constant(test):
            self.emit(Require(test, error, message, self.at))

    def assume(self, test: Expr, message: str) -> None:
        """Go on as if `test` holds, which it must in the example."""
        holds = self.example(test)
        if holds is not None and not holds:
            raise Refusal(f"is understood only where {message}")
        self.require(test, ASSUMED, message)

    def hold_to(self, number: Expr, value: int) -> None:
        """Go on as if an integer has this value, as it has in the example."""
        test = apply("eq", number, const(value))
        self.assume(test, text(test))

    def allocate(
        self, shape: tuple[Expr, ...], of: Type, fill: Expr | Array | None, name: str = "values"
    ) -> View:
        array = Array(name, of, len(shape), "temporary")
        self.emit(Allocate(array, shape, fill, self.at))
        self.note_shape(array, shape)
        return self.whole(array)

    def note_shape(self, array: Array, shape: tuple[Expr, ...]) -> None:
        if self.seen_shapes:
            self.seen_shapes[array] = tuple(map(self.example, shape))
        for axis, length in enumerate(shape):
            if (fixed := self.as_fixed(length)) is not None:
                self.frame.known[Dim(array, axis)] = fixed

    def whole(self, array: Array) -> View:
        axes = []
        for axis in range(array.ndim):
            length = self.constant(Dim(array, axis))
            if array.origin == "constant":
                length = self.arrays[array][axis]
            axes.append(Axis(axis, Dim(array, axis) if length is None else Const(int(length), INT)))
        return View(array, (ZERO,) * array.ndim, tuple(axes))
