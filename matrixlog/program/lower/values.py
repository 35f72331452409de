"""What a Python expression stands for while a function is lowered. Scalars are plain `Expr`s."""

import ast
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

from matrixlog.program.build import ONE, ZERO, plus, times
from matrixlog.program.nodes import (
    NOWHERE,
    Array,
    Call,
    Const,
    Dim,
    Expr,
    Load,
    Op,
    Place,
    Stmt,
    Var,
)
from matrixlog.program.scalars import Type
from matrixlog.program.subject import Record

if TYPE_CHECKING:
    from matrixlog.program.lower.context import Scope

Position = tuple[Expr, ...]
"""An index or a length for each axis."""
SCALARS = (Const, Var, Dim, Load, Op, Call)


class Refusal(Exception):
    """Something is not understood. `reason` goes on from "line 7", as in "calls open"."""

    def __init__(self, reason: str, advice: str = "", at: Place = NOWHERE) -> None:
        super().__init__(reason)
        self.reason, self.advice, self.at = reason, advice, at


class Restart(Exception):
    """Something was learned that changes how earlier statements must be lowered."""


@dataclass(frozen=True)
class Axis:
    """One axis of a view."""

    base: int | None
    """The array's axis that it runs along; None for one that `None` inserted."""
    length: Expr
    step: Expr = ONE
    is_whole: bool = True


@dataclass(frozen=True)
class View:
    """An array, or a part of one that shares its memory."""

    array: Array
    offsets: tuple[Expr, ...]
    """The index, in the array, of the view's first cell."""
    axes: tuple[Axis, ...]
    at: Place = NOWHERE

    @property
    def shape(self) -> tuple[Expr, ...]:
        return tuple(axis.length for axis in self.axes)

    @property
    def type(self) -> Type:
        return self.array.type

    @property
    def is_whole(self) -> bool:
        bases = [axis.base if axis.is_whole else None for axis in self.axes]
        return bases == list(range(self.array.ndim))

    def index(self, position: tuple[Expr, ...]) -> tuple[Expr, ...]:
        """The array's index for a position that lies inside the view."""
        index = list(self.offsets)
        for axis, along in zip(self.axes, position, strict=True):
            if axis.base is not None:
                moved = along if axis.step == ONE else times(axis.step, along)
                start = index[axis.base]
                index[axis.base] = moved if start == ZERO else plus(start, moved)
        return tuple(index)

    def cell(self, position: tuple[Expr, ...]) -> Expr:
        return Load(self.array, self.index(position), self.at)


@dataclass(frozen=True)
class Lazy:
    """The result of arithmetic on arrays, as a formula for each cell. It has no memory yet."""

    shape: tuple[Expr, ...]
    type: Type
    cell: Callable[[tuple[Expr, ...]], Expr]
    views: tuple[Hashable, Array] | None = None
    """If NumPy may give a view here: the lesson that forbids this formula, and the array viewed."""
    lesson: Hashable = None
    named_at: tuple[int, int] = (0, 0)
    """As for `Selected`."""


Cells: TypeAlias = View | Lazy


@dataclass(frozen=True, eq=False)
class Selected:
    """`cells[mask]`, with the cells still where they lie."""

    cells: Cells
    mask: Cells
    axis: int
    """The first of the axes of `cells` that the mask covers."""
    spelling: object
    """The statement, and the source of the subscript. Where two are equal, so are the masks."""
    lengths: tuple[Expr, ...]
    """The mask's shape as it was given."""
    lesson: Hashable = None
    """If a name holds it, what to learn so that the name holds a real array."""
    named_at: tuple[int, int] = (0, 0)
    """How many statements had been emitted then, and how many loops were open."""


@dataclass(frozen=True)
class Slice:
    start: Expr | None = None
    stop: Expr | None = None
    step: Expr | None = None


@dataclass(frozen=True, eq=False)
class Hosted:
    """An object that a library made, such as a spline. It stays on the host."""

    holder: Array
    sample: object
    viewed: tuple[Array, ...]
    """The arrays that it was made from, and may still refer to."""


@dataclass(frozen=True)
class Items:
    """A tuple, or a list or dict that is never changed, with a known number of items."""

    items: tuple["Value", ...]
    kind: type = tuple
    keys: tuple[str, ...] = ()
    lesson: Hashable = None
    """For a list, what to learn if it turns out to be written to."""


@dataclass(frozen=True)
class Growing:
    """A list that is only appended to."""

    columns: tuple[Array, ...]
    """One for a list of numbers, and for a list of tuples one for each of their items."""
    lesson: Hashable
    kind: type | None
    """The class of its items, unless they are numbers."""
    count: Var | None
    last: tuple[Var, ...]
    """Its length and its last item, if anything reads them."""
    began_full: bool
    depth: int
    """How many loops were open where it was made."""

    @property
    def array(self) -> Array:
        return self.columns[0]


@dataclass(frozen=True, eq=False)
class Frames:
    """A list of arrays that is only appended to."""

    holder: Array
    """The list on the host. Its type and axes are those of the array that it would make."""
    lesson: Hashable
    home: list[Stmt]
    """The block that made it."""
    is_on_host: bool


@dataclass(frozen=True)
class Maybe:
    """What a name holds that is a number, or a tuple of them, on some paths and None on others."""

    value: "Value"
    flag: Var
    """Whether it is not None."""
    is_set: bool | None
    """The flag, if it is known here."""
    is_unbound: bool = False
    """Whether it has no value at all, in the place of None."""


@dataclass(frozen=True)
class Span:
    """A `range`."""

    start: Expr
    stop: Expr
    step: Expr


@dataclass(frozen=True, eq=False)
class Object:
    """An object or dict from the caller, whose fields are looked up when they are used."""

    record: Record
    source: str


@dataclass(frozen=True, eq=False)
class Static:
    """A Python object that is known now: a module, function, class, string or None."""

    value: object
    owner: "tuple[Static, str] | None" = None
    """The module or object of which it was reached as an attribute, and the attribute's name."""


@dataclass(frozen=True, eq=False)
class Closure:
    """A lambda or nested function."""

    node: ast.FunctionDef | ast.Lambda
    scope: "Scope"


@dataclass(frozen=True, eq=False)
class Method:
    receiver: "Value"
    name: str


@dataclass(frozen=True)
class Unknown:
    """What a name holds when lowering has lost track of it. Only reading it is refused."""

    what: str
    lesson: Hashable = None
    """What to learn, and start again with, so that it can be read."""
    cause: Refusal | None = field(default=None, compare=False)
    """Why the statement that lost it was not understood."""


Value: TypeAlias = (
    Expr
    | View
    | Lazy
    | Selected
    | Slice
    | Hosted
    | Items
    | Growing
    | Frames
    | Maybe
    | Span
    | Object
    | Static
    | Closure
    | Method
    | Unknown
)

NONE = Static(None)


def describe_value(value: Value) -> str:
    """A few words for a message."""
    match value:
        case View(array=Array(is_list=True)) | Growing() | Frames():
            return "a list"
        case View() | Lazy() | Selected():
            return "an array"
        case Slice():
            return "a slice"
        case Hosted(sample=sample):
            return f"a {type(sample).__name__}"
        case Items(kind=kind) | Object(record=Record(kind=kind)):
            return f"a {kind.__name__}"
        case Static(held):
            return "None" if held is None else f"a {type(held).__name__}"
        case Span():
            return "a range"
        case Method(name=name):
            return f"the attribute {name}"
        case Closure():
            return "a function"
        case Unknown(what):
            return what
    return "a number"


def scalar(value: Value) -> Expr:
    if not isinstance(value, SCALARS):
        raise Refusal(f"uses {describe_value(value)} where only a number is understood")
    return value


def integer(value: Value) -> Expr:
    number = scalar(value)
    if number.type.family != "int":
        raise Refusal(f"uses a value of type {number.type} as an index or a size")
    return number
