"""The typed loop program: scalar expressions, and statements over them.

It means what the Python meant. Indices may be negative and wrap, `//` rounds down, and NumPy's
integers overflow. Views and whole-array statements are gone: every access names one cell of one
whole array. Expressions have no effects, except that they can raise.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from matrixlog.program.operators import Operator
from matrixlog.program.scalars import INT, Type


@dataclass(frozen=True, order=True)
class Place:
    """Where something stands in the user's source."""

    path: str
    line: int
    column: int = 0


NOWHERE = Place("", 0)


@dataclass(eq=False)
class Array:
    """A variable that refers to a whole array. Its shape is the same whatever it refers to."""

    name: str
    type: Type
    ndim: int
    origin: Literal["argument", "constant", "local", "temporary"]
    """A `constant` belongs to a module. A `temporary` has no name in the source."""
    source: str = ""
    """How the caller reaches an argument or constant, such as `model.weights`."""
    is_list: bool = False
    """Whether it is a Python list, or a rectangular list of lists."""
    constant: Any = None
    stands_for: "Array | None" = None
    """For a copy in the place of what NumPy may make a view, the array that it would view."""
    byte_order: str = ""
    """For an argument, its entry of `Subject.byte_orders`."""
    holds: Literal["cells", "scalar", "object"] = "cells"
    """What a `HostCall` leaves in it. A scalar is its one cell, and an object has no cells."""

    @property
    def is_given(self) -> bool:
        """Whether it exists before the call, and so after it too."""
        return self.origin in ("argument", "constant")

    @property
    def label(self) -> str:
        """What the user calls it."""
        return self.source or self.name


@dataclass(frozen=True)
class Const:
    value: Any
    type: Type
    name: str = field(default="", compare=False)
    """The name of the module's constant that it came from."""


@dataclass(frozen=True)
class Var:
    name: str
    type: Type


@dataclass(frozen=True)
class Dim:
    """The length of an array along one axis."""

    array: Array
    axis: int
    type: Type = INT


@dataclass(frozen=True)
class Load:
    array: Array
    index: tuple["Expr", ...]
    at: Place = field(default=NOWHERE, compare=False)

    @property
    def type(self) -> Type:
        return self.array.type


@dataclass(frozen=True)
class Op:
    operator: Operator
    args: tuple["Expr", ...]
    type: Type
    at: Place = field(default=NOWHERE, compare=False)

    @property
    def meaning(self) -> str:
        return self.operator.meaning


@dataclass(frozen=True)
class Call:
    function: "Function"
    args: tuple["Expr", ...]
    type: Type


Expr: TypeAlias = Const | Var | Dim | Load | Op | Call
Block: TypeAlias = tuple["Stmt", ...]


@dataclass(frozen=True, eq=False)
class Assign:
    target: Var
    value: Expr
    at: Place


@dataclass(frozen=True, eq=False)
class Store:
    """`array[index] = value`, converted as NumPy converts a scalar."""

    array: Array
    index: tuple[Expr, ...]
    value: Expr
    at: Place


@dataclass(frozen=True, eq=False)
class If:
    test: Expr
    then: Block
    otherwise: Block
    at: Place


@dataclass(frozen=True)
class Role:
    """What a plan knows about a loop of its own making, and the program does not show."""

    name: str
    """For the loop's kernel. If it is empty, the kernel is named as any other."""
    comment: tuple[str, ...]
    """The dependence that shaped the loop, in sentences."""
    apart: frozenset[Array] = frozenset()
    """The arrays of which the plan has shown that no two iterations touch one cell."""


@dataclass(frozen=True, eq=False)
class For:
    """A loop over a range, whose bounds are evaluated once. The body never assigns `index`."""

    index: Var
    start: Expr
    stop: Expr
    step: Expr
    body: Block
    at: Place
    is_implicit: bool = False
    """Whether it spells out a whole-array operation, and is no loop in the source."""
    is_spread: bool = False
    """Whether a plan gives each iteration an invocation of its own."""
    fused: tuple[Place, ...] = ()
    """For the outermost loop of a kernel, the other loops whose work it has taken over."""
    role: Role | None = None


@dataclass(frozen=True, eq=False)
class While:
    test: Expr
    body: Block
    at: Place


@dataclass(frozen=True, eq=False)
class Jump:
    kind: Literal["break", "continue"]
    at: Place


@dataclass(frozen=True)
class Group:
    """A tuple, list or dict in a result."""

    kind: type
    items: tuple["Result", ...]
    keys: tuple[str, ...] = ()


Result: TypeAlias = Expr | Array | Group | None


@dataclass(frozen=True, eq=False)
class Return:
    value: Result
    at: Place


@dataclass(frozen=True, eq=False)
class Allocate:
    """Makes `array` refer to new memory: empty, filled with a scalar, or a copy of an array."""

    array: Array
    shape: tuple[Expr, ...]
    fill: Expr | Array | None
    at: Place


@dataclass(frozen=True, eq=False)
class Bind:
    """Makes each target refer to what its source did, all at once, as in `a, b = b, a`."""

    targets: tuple[Array, ...]
    sources: tuple[Array, ...]
    at: Place


@dataclass(frozen=True, eq=False)
class Append:
    """Adds to a list that is only ever appended to. It began as an `Allocate` of length 0."""

    array: Array
    value: Expr
    at: Place


ASSUMED = "assumed"
ASSUMED_IN_BOUNDS = "assumed in bounds"
"""An assumption without which Python raises IndexError, unless it skips the cells in question."""


@dataclass(frozen=True, eq=False)
class Require:
    """The program goes on only if `test` holds."""

    test: Expr
    error: str
    """The built-in exception that Python raises otherwise. `ASSUMED` if Python might go on, in a
    way that this program does not describe."""
    message: str
    at: Place


@dataclass(frozen=True, eq=False)
class HostCall:
    """A call that only reads its arguments: `print`, or a function that makes a new `target`."""

    target: Array | None
    template: str
    """Python source, with `{0}`, `{1}` for the values and `{call}` for the `DraftCall`."""
    values: tuple[Expr | Array, ...]
    at: Place
    imports: tuple[str, ...] = ()
    """The lines that import what the template names, other than `np`."""
    on_device: bool = False
    """Whether it takes and gives `DeviceArray`s, so that nothing is read back or uploaded."""
    shape: tuple[Expr, ...] = ()
    """That of `target`, if it is known: in terms of the values, and of their lengths."""


@dataclass(frozen=True, eq=False)
class Opaque:
    """A statement that was not understood. It may change the cells of any array, or leave."""

    values: tuple[Expr | Array, ...]
    """What it can read."""
    reason: str
    advice: str
    cause: Place
    """The part, perhaps in a helper, that was not understood."""
    last_line: int
    at: Place


Stmt: TypeAlias = (
    Assign
    | Store
    | If
    | For
    | While
    | Jump
    | Return
    | Allocate
    | Bind
    | Append
    | Require
    | HostCall
    | Opaque
)
Loop: TypeAlias = For | While


@dataclass(frozen=True, eq=False)
class Function:
    """A helper that returns a scalar and changes nothing, as one call uses it.

    Its body names the caller's arrays directly. Helpers of any other kind are inlined.
    """

    name: str
    parameters: tuple[Var, ...]
    body: Block
    at: Place
    site: tuple[int, ...]
    """Names this call, for `lower` to be asked to inline it."""


@dataclass(frozen=True)
class Input:
    """A scalar that the caller gives: an argument, or an attribute or item of one."""

    variable: Var
    source: str
    example: Any


@dataclass(frozen=True, eq=False)
class Program:
    name: str
    scalars: tuple[Input, ...]
    arrays: dict[Array, tuple[int, ...]]
    """The arguments and constants, with their shapes in the example."""
    fixed: dict[str, object]
    """Arguments that are not numbers, such as a string or None. It holds for these values only."""
    holders: dict[str, tuple[type, int]]
    """The class and the number of fields of each object, dict or tuple among the arguments."""
    overlapping: frozenset[frozenset[str]]
    """The pairs of arrays, by source, that share memory in the example."""
    body: Block
    sources: dict[str, list[str]]
    """The lines of each file."""
    hides_calls: bool
    """Whether an `Opaque` statement may call the helpers in ways that the program does not show."""
    at: Place
