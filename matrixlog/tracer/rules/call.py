"""One call, as a rule sees it."""

import types
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from matrixlog.model.recording import NO_ADDRESS, Ints, Pattern
from matrixlog.tracer.shadows import is_plain_array
from matrixlog.tracer.tape import NUMBERS, Nodes, Tagged

if TYPE_CHECKING:
    from matrixlog.tracer.runtime import Runtime

_RESULT: Any = object()


@dataclass
class Call:
    """A method's receiver is the first of `args`, so `a.sum(0)` and `np.sum(a, 0)` look alike.

    An argument is given by its position, its keyword, or both.
    """

    rt: "Runtime"
    site: int
    function: Any
    args: list[Any]
    tags: list[int]
    keywords: dict[str, Tagged]
    control: int
    name: str = ""
    is_method: bool = False
    chooser: int = 0
    """The tag of the function itself."""
    result: Any = None
    extent: int = 0
    """The tag of the shapes of the arrays taken so far."""
    _taken: set[int | str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.name = self.name or getattr(self.function, "__name__", type(self.function).__name__)

    @property
    def full_name(self) -> str:
        """The name as the user would write it."""
        function = self.function
        receiver = getattr(function, "__self__", None)
        if receiver is not None and not isinstance(receiver, types.ModuleType):
            owner = receiver if isinstance(receiver, type) else type(receiver)
            return f"{owner.__name__}.{self.name}"
        path = str(getattr(function, "__module__", None) or "").split(".")
        if path[0] in ("_operator", "operator"):
            return f"{self.name} on {type(self.args[0]).__name__}"
        public = [part for part in path[:2] if part not in ("", "builtins") and part[0] != "_"]
        return ".".join([*public, self.name])

    def run(self) -> Any:
        keywords = {name: value for name, (value, _) in self.keywords.items()}
        self.result = self.function(*self.args[self.is_method :], **keywords)
        return self.result

    def tie(self, pattern: Pattern) -> None:
        """Say how the call ties the cells of an array together, before it makes its last node."""
        is_ufuncs = self.is_method and isinstance(self.args[0], np.ufunc)
        name = f"{self.args[0].__name__}.{self.name}" if is_ufuncs else self.name
        self.rt.statements.tie(self.site, pattern, name)

    def pairs(self) -> list[Tagged]:
        return [*zip(self.args, self.tags, strict=True), *self.keywords.values()]

    def get(self, position: int | None, keyword: str = "", default: Any = None) -> Any:
        """The value of an argument that steers the call, such as an axis."""
        if position is not None and position < len(self.args):
            return self.args[position]
        return self.keywords.get(keyword, (default,))[0]

    def take(self, position: int | None, keyword: str = "") -> Tagged:
        """An argument whose dependencies the rule will account for; `(None, 0)` if absent."""
        if position is not None and position < len(self.args):
            self._taken.add(position)
            value, tag = self.args[position], self.tags[position]
        else:
            self._taken.add(keyword)
            value, tag = self.keywords.get(keyword, (None, 0))
        if type(value) not in NUMBERS:
            self.extent = self.rt.tape.join(self.site, self.extent, self.rt.memory.extent(value))
        return value, tag

    def nodes(self, position: int | None, keyword: str = "") -> Ints:
        return self.nodes_of(*self.take(position, keyword))

    def nodes_of(self, value: Any, tag: int) -> Ints:
        if isinstance(value, np.ndarray) and not is_plain_array(value):
            raise TypeError(f"{type(value).__name__} has rules of its own")
        return self.rt.contents.nodes(self.site, value, tag)

    def rest(self) -> int:
        """The tag of the arguments not taken yet. They are taken to affect the whole result."""
        keys: list[int | str] = [*range(len(self.args)), *self.keywords]
        left = [
            pair
            for key, pair in zip(keys, self.pairs(), strict=True)
            if key not in self._taken and key != "out" and pair[0] is not self.result
        ]
        self._taken.update(keys)
        return self.rt.tape.join(
            self.site, *(self.rt.contents.deep(self.site, *pair) for pair in left)
        )

    def give(
        self, op: str, left: Nodes = 0, right: Nodes = 0, control: Nodes = 0, to: Any = _RESULT
    ) -> int:
        """Make the result, or the array `to`, an outcome of `op`, and return its tag."""
        rt, site, tape = self.rt, self.site, self.rt.tape
        result = self.result if to is _RESULT else to
        if not isinstance(result, np.ndarray):
            parents = [
                rt.contents.join_all(site, np.asarray(nodes)) for nodes in (left, right, control)
            ]
            return tape.node(tape.variant(site, op), *parents, NO_ADDRESS, result)  # type: ignore[call-arg]
        if not rt.memory.knows(result):
            rt.contents.fill(site, op, result, left, right, control).extent = self.extent
            return 0
        # In place: a write, like any other, to cells that `tag` chose.
        outputs = self.keywords.get("out", (None, 0))
        given = rt.contents.items(site, *outputs) if isinstance(outputs[0], tuple) else self.pairs()
        tag = next((tag for value, tag in given if value is result), 0)
        guard = tape.join(site, self.control, self.extent, self.rest() if to is not _RESULT else 0)
        if tag or (guard and np.any(control)):
            left = rt.contents.make(site, op, result, left, right, control)
            op, right, control = "store", tag, 0
        rt.contents.fill(site, op, result, left, right, guard or control)
        return tag
