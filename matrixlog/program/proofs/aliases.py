"""Which array variables may refer to the same memory, at each loop."""

from dataclasses import dataclass

from matrixlog.program.nodes import (
    Allocate,
    Array,
    Bind,
    Block,
    For,
    If,
    Jump,
    Loop,
    Opaque,
    Program,
    While,
)
from matrixlog.program.walk import statements

Pairs = frozenset[tuple[Array, Array]]


@dataclass(frozen=True)
class Aliases:
    shared: Pairs
    """The variables that may be one array, in both orders. A swap keeps two variables apart."""
    origins: Pairs
    """Each variable with each argument or constant that it may refer to."""

    def __or__(self, other: "Aliases") -> "Aliases":
        return Aliases(self.shared | other.shared, self.origins | other.origins)

    def may_be_one(self, first: Array, second: Array) -> bool:
        return first is second or (first, second) in self.shared

    def given(self, array: Array) -> list[Array]:
        return sorted((of for each, of in self.origins if each is array), key=lambda a: a.source)

    def behind(self, array: Array) -> list[Array]:
        """The same as `given`, and also for what the array would be a view of in NumPy."""
        return self.given(array) + (self.behind(array.stands_for) if array.stands_for else [])

    def after(self, sources: dict[Array, Array | None]) -> "Aliases":
        """With each key bound to its value, or to new memory."""
        every = {*sources, *filter(None, sources.values()), *(a for a, _ in self.shared)}
        old = {each: sources.get(each, each) for each in every}
        shared = {
            (a, b)
            for a, first in old.items()
            for b, second in old.items()
            if a is not b and first and second and self.may_be_one(first, second)
        }
        origins = {(a, of) for a, of in self.origins if a not in sources}
        origins |= {(a, of) for a, source in sources.items() if source for of in self.given(source)}
        return Aliases(frozenset(shared), frozenset(origins))


_NONE = Aliases(frozenset(), frozenset())


class AliasAnalysis:
    def __init__(self, program: Program) -> None:
        self._start = Aliases(frozenset(), frozenset((each, each) for each in program.arrays))
        self._found: dict[Loop, Aliases] = {}
        self._anywhere = self._start
        self._block(program.body, self._start, [])

    @property
    def anywhere(self) -> Aliases:
        """What may hold at any point of the program."""
        return self._anywhere

    def within(self, loop: Loop) -> Aliases:
        """What may hold at any point of the loop. For a helper's loop, at any point at all."""
        return self._found.get(loop, self._anywhere)

    def _block(self, block: Block, state: Aliases, jumps: list[Aliases]) -> Aliases:
        for stmt in block:
            match stmt:
                case Allocate():
                    state = state.after({stmt.array: None})
                case Bind():
                    state = state.after(dict(zip(stmt.targets, stmt.sources, strict=True)))
                case If():
                    then = self._block(stmt.then, state, jumps)
                    state = then | self._block(stmt.otherwise, state, jumps)
                case For() | While():
                    state = self._loop(stmt, state)
                case Jump() | Opaque():
                    jumps.append(state)
            self._anywhere |= state
        return state

    def _loop(self, loop: Loop, head: Aliases) -> Aliases:
        outside, self._anywhere = self._anywhere, head
        changes = any(isinstance(each, Allocate | Bind) for each in statements(loop.body))
        while True:
            jumps: list[Aliases] = []
            grown = head | self._block(loop.body, head, jumps)
            for each in jumps:
                grown |= each
            if grown == head or not changes:
                break
            head = grown
        self._found[loop] = self._found.get(loop, _NONE) | self._anywhere
        self._anywhere |= outside
        return head
