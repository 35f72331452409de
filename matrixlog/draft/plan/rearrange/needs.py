"""Cuts a block down to the statements that some result needs."""

from collections.abc import Callable, Collection
from dataclasses import replace

from matrixlog.program.build import negated
from matrixlog.program.liveness import Names
from matrixlog.program.nodes import (
    Allocate,
    Array,
    Assign,
    Block,
    Dim,
    For,
    If,
    Jump,
    Loop,
    Return,
    Stmt,
    Store,
    While,
)
from matrixlog.program.walk import arrays_read, expressions, jumps, statements, variables_read

_MAX_GROWTH = 3
"""How many times longer a body may get where two branches each need a copy of what follows."""


def needed(
    block: Block, names: Collection[str] = (), is_kept: Callable[[Stmt], bool] = lambda _: False
) -> Block:
    """The statements that `is_kept`, and all that they and the last values of `names` depend on.

    A store is needed if anything that stays reads its array. Statements without blocks stay the
    same objects. The caller must see to it that no array of the block has a second name.
    """
    arrays: set[Array] = set()
    while True:
        result, _ = _Needs(arrays, is_kept).block(block, frozenset(names), (frozenset(),) * 2)
        found = arrays_read(result) | {s.array for s in statements(result) if isinstance(s, Store)}
        found |= {p.array for s in statements(result) for p in expressions(s) if isinstance(p, Dim)}
        if found <= arrays:
            return result
        arrays |= found


class _Needs:
    def __init__(self, arrays: set[Array], is_kept: Callable[[Stmt], bool]) -> None:
        self.arrays, self.is_kept = arrays, is_kept

    def block(self, block: Block, live: Names, targets: tuple[Names, ...]) -> tuple[Block, Names]:
        """Also gives what is live before it. `targets`: what is after `break` and `continue`."""
        kept: list[Stmt] = []
        for stmt in reversed(block):
            match stmt:
                case Jump():
                    kept, live = [stmt], targets[stmt.kind == "continue"]
                case Return():
                    kept, live = [stmt], frozenset(variables_read(stmt))
                case If():
                    then, first = self.block(stmt.then, live, targets)
                    otherwise, second = self.block(stmt.otherwise, live, targets)
                    if then or otherwise or self.is_kept(stmt):
                        kept.append(branch(stmt, then, otherwise))
                        live = first | second | variables_read(stmt)
                case For() | While():
                    if found := self._loop(stmt, live):
                        kept.append(found[0])
                        live = found[1]
                case Assign() if stmt.target.name in live or self.is_kept(stmt):
                    kept.append(stmt)
                    live = live - {stmt.target.name} | variables_read(stmt)
                case _ if self.is_kept(stmt) or (
                    isinstance(stmt, Store | Allocate) and stmt.array in self.arrays
                ):
                    kept.append(stmt)
                    live |= variables_read(stmt)
        return tuple(reversed(kept)), live

    def _loop(self, loop: Loop, after: Names) -> tuple[Loop, Names] | None:
        own = {loop.index.name} if isinstance(loop, For) else set()
        head = after | (variables_read(loop) if isinstance(loop, While) else set())
        while True:
            body, live = self.block(loop.body, head, (after, head))
            if live - own <= head:
                break
            head |= live - own
        # A `while` loop that only moves its own test along has no result.
        effects, _ = self.block(loop.body, after, (after, after))
        if self.is_kept(loop) or any(
            not isinstance(each, Jump | If) or self.is_kept(each) for each in statements(effects)
        ):
            return replace(loop, body=body), head | variables_read(loop)
        return None


def branch(model: If, then: Block, otherwise: Block) -> If:
    """An `if` with the model's test and these arms, turned round if the first is empty."""
    if otherwise and not then:
        return If(negated(model.test), otherwise, (), model.at)
    return replace(model, then=then, otherwise=otherwise)


def without_jumps(body: Block, kind: str = "continue") -> Block | None:
    """The body of a loop, with branches in the place of each jump of this kind to its end.

    None if that would repeat too much of it. A statement may stand in the result twice.
    """
    allowance = _MAX_GROWTH * len(list(statements(body)))

    def structured(block: Block) -> Block:
        nonlocal allowance
        for k, stmt in enumerate(block):
            allowance -= 1
            if allowance < 0 or (isinstance(stmt, Jump) and stmt.kind == kind):
                return block[:k]
            if isinstance(stmt, Jump | Return):
                return block[: k + 1]
            if any(isinstance(each, Jump) and each.kind == kind for each in jumps([stmt])):
                assert isinstance(stmt, If)
                arms = (structured(arm + block[k + 1 :]) for arm in (stmt.then, stmt.otherwise))
                return *block[:k], branch(stmt, *arms)
        return block

    result = structured(body)
    return result if allowance >= 0 else None
