"""What must be known of a call, before it runs, to lower its function later."""

import functools
import inspect
import itertools
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matrixlog.program.example import Example
from matrixlog.program.scalars import Type, is_number

_MAX_DEPTH = 4
_MAX_ITEMS = 64
"""Objects within objects are followed this deep, and this wide, so that describing stays cheap."""
_MAX_ARRAYS = 256
"""Every pair of arrays is tested for overlap."""
_OVERLAP_WORK = 10_000
"""What NumPy may spend on an exact answer; slices of one array need far less."""


@dataclass(frozen=True)
class Number:
    value: Any


@dataclass(frozen=True)
class Cells:
    """An array, or a rectangular list of numbers."""

    type: Type
    shape: tuple[int, ...]
    is_list: bool = False


@dataclass(frozen=True)
class Record:
    """An object, a dict with strings for keys, or a tuple, by its attributes or items."""

    kind: type
    fields: dict[Any, "Description"]


@dataclass(frozen=True)
class Fixed:
    """None, a string, a dtype or a function: it selects code, and is no data."""

    value: object


@dataclass(frozen=True)
class Other:
    what: str


Description = Number | Cells | Record | Fixed | Other


@dataclass(frozen=True, eq=False)
class Subject:
    """A function, and the types, shapes and scalars of one call."""

    function: types.FunctionType | None
    arguments: dict[str, Description] = field(default_factory=dict)
    overlapping: frozenset[frozenset[str]] = frozenset()
    """The pairs of arrays or lists that share memory."""
    namespace: dict[str, Any] = field(default_factory=dict)
    """The module's names as they were at the call."""
    problem: str = ""
    """Why there is no function."""
    byte_orders: dict[str, str] = field(default_factory=dict)
    """For a draft, the arguments whose byte order passes on to its results, and how."""
    example: Example | None = None
    """The call itself, on which a library's functions can be tried. A proof goes without."""

    def without_example(self) -> "Subject":
        """The same, keeping no argument array."""
        return replace(self, example=None)


def describe(
    function: Callable[..., Any], args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
) -> Subject:
    """Take note of a call that is about to be made. This is cheap, and never raises."""
    kwargs = dict(kwargs or {})
    while isinstance(function, functools.partial):
        args, kwargs = (*function.args, *args), function.keywords | kwargs
        function = function.func
    if isinstance(function, types.MethodType):
        args = (function.__self__, *args)
        function = function.__func__
    plain = plain_function(function)
    if plain is None:
        return Subject(None, problem=f"a {type(function).__name__} is not a plain function")
    try:
        bound = inspect.signature(plain, follow_wrapped=False).bind(*args, **kwargs)
    except (TypeError, ValueError) as error:
        return Subject(None, problem=f"the arguments do not fit: {error}")
    bound.apply_defaults()
    describer = Describer()
    arguments = {name: describer.describe(value, name) for name, value in bound.arguments.items()}
    for name in plain.__code__.co_names:
        if type(value := plain.__globals__.get(name)) is np.ndarray and name not in arguments:
            describer.describe(value, name)
    example = Example(plain, args, kwargs)
    return Subject(
        plain, arguments, describer.overlapping(), dict(plain.__globals__), example=example
    )


def plain_function(function: object) -> types.FunctionType | None:
    """`function` if it is written in Python, or the one that a Numba decorator wraps."""
    if type(function).__module__.startswith("numba."):
        function = getattr(function, "py_func", None)
    return function if isinstance(function, types.FunctionType) else None


def item_source(source: str, kind: type, key: object) -> str:
    """The Python that reaches a field of a `Record`."""
    is_item = kind is dict or issubclass(kind, tuple)
    return f"{source}[{key!r}]" if is_item else f"{source}.{key}"


class Describer:
    def __init__(self) -> None:
        self._arrays: dict[str, NDArray[Any]] = {}
        self._rows: dict[str, set[int]] = {}

    def describe(self, value: Any, source: str, depth: int = 0) -> Description:
        kind = type(value)
        if is_number(value):
            return Number(value)
        if kind is np.ndarray:
            return self._array(value, source)
        if kind is list:
            return self._list(value, source)
        is_code = isinstance(value, np.dtype | np.ufunc | type | types.BuiltinFunctionType)
        if value is None or kind is str or is_code or plain_function(value):
            return Fixed(value)
        fields = _fields(value)
        if fields is None or depth >= _MAX_DEPTH or len(fields) > _MAX_ITEMS:
            return Other(f"a {kind.__name__}")
        return Record(
            kind,
            {
                k: self.describe(v, item_source(source, kind, k), depth + 1)
                for k, v in fields.items()
            },
        )

    def _array(self, array: NDArray[Any], source: str) -> Description:
        if array.dtype.kind not in "biufc" or not array.ndim:
            return Other(f"an array of {array.dtype}" if array.ndim else "an array without axes")
        if array.flags.writeable and overlaps_itself(array):
            return Other("an array whose cells share memory")
        if len(self._arrays) >= _MAX_ARRAYS:
            return Other(f"one of over {_MAX_ARRAYS} arrays")
        self._arrays[source] = array
        return Cells(Type.of(array.dtype.type), array.shape)

    def _list(self, value: list[Any], source: str) -> Description:
        shape, level, rows = [], [value], set[int]()
        while level and all(type(each) is list for each in level):
            count = len(rows) + len(level)
            rows |= set(map(id, level))
            if len(rows) < count or len(set(map(len, level))) > 1:
                return Other("a list with ragged or repeated rows")
            shape.append(len(level[0]))
            level = list(itertools.chain.from_iterable(level))
        samples = dict(zip(map(type, level), level, strict=True))
        if not samples or not all(map(is_number, samples.values())):
            return Other("a list that does not hold numbers")
        self._rows[source] = rows
        return Cells(Type.of(*samples), tuple(shape), is_list=True)

    def overlapping(self) -> frozenset[frozenset[str]]:
        arrays = itertools.combinations(self._arrays.items(), 2)
        lists = itertools.combinations(self._rows.items(), 2)
        pairs = [(a, b) for (a, first), (b, second) in arrays if share_memory(first, second)]
        pairs += [(a, b) for (a, first), (b, second) in lists if first & second]
        return frozenset(map(frozenset, pairs))


def share_memory(first: NDArray[Any], second: NDArray[Any]) -> bool:
    """Whether two arrays have a cell in common, or it is too hard to tell."""
    return bool(np.may_share_memory(first, second, max_work=_OVERLAP_WORK))  # type: ignore[arg-type]


def overlaps_itself(array: NDArray[Any]) -> bool:
    """Whether two cells may be the same memory, as in a view that `as_strided` made."""
    reach = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride < reach:
            return array.size > 0
        reach += stride * (length - 1)
    return False


def _fields(value: Any) -> dict[Any, Any] | None:
    kind = type(value)
    if kind is tuple or (isinstance(value, tuple) and hasattr(kind, "_fields")):
        return dict(enumerate(value))
    if kind is dict:
        return value if all(type(key) is str for key in value) else None
    is_plain = kind.__getattribute__ is object.__getattribute__  # type: ignore[comparison-overlap]
    if not (is_plain or kind is types.SimpleNamespace):
        return None
    slots = [
        name
        for base in kind.__mro__
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType) and "__slots__" in vars(base)
    ]
    try:
        fields = {name: object.__getattribute__(value, name) for name in slots}
        return fields if slots and not kind.__dictoffset__ else vars(value) | fields
    except (AttributeError, TypeError):
        return None
