"""Which of a loop's variables depend on which, and the statements that decide some of them."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

from matrixlog.draft.plan.editing import arrays_used, with_blocks
from matrixlog.program.build import negated
from matrixlog.program.nodes import (
    Allocate,
    Array,
    Assign,
    Block,
    For,
    If,
    Jump,
    Stmt,
    Store,
    While,
)
from matrixlog.program.walk import arrays_made, blocks, jumps, variables_read

Name = str | Array
"""A variable, or an array that each iteration makes for itself."""


class Dependences:
    """By name alone: a variable depends on all that any of its assignments does."""

    def __init__(self, body: Block) -> None:
        self.body, self._own = _without_continues(body), arrays_made(body)
        self._sources: dict[Name, set[Name]] = defaultdict(set)
        self._note(self.body, set())

    def _target(self, stmt: Stmt) -> Name | None:
        if isinstance(stmt, Store | Allocate) and stmt.array in self._own:
            return stmt.array
        return stmt.target.name if isinstance(stmt, Assign) else None

    def _read(self, stmt: Stmt) -> set[Name]:
        bare = with_blocks(stmt, lambda _: ())
        return {*variables_read(stmt), *self._own.intersection(arrays_used([bare]))}

    def _note(self, block: Block, control: set[Name]) -> set[Name]:
        """Returns what decides whether a jump leaves the block."""
        leaving: set[Name] = set()
        for stmt in block:
            here = control | leaving | self._read(stmt)
            if isinstance(stmt, Jump):
                leaving |= here
            elif isinstance(stmt, If):
                for arm in blocks(stmt):
                    leaving = leaving | self._note(arm, here)
            elif isinstance(stmt, For | While):
                here |= self._note(stmt.body, here)  # A jump also decides the later iterations.
                self._note(stmt.body, here)
            elif (target := self._target(stmt)) is not None:
                self._sources[target] |= here
        return leaving

    def behind(self, names: Iterable[Name]) -> set[Name]:
        """The names, and all that they depend on."""
        found, waiting = set(names), list(names)
        while waiting:
            more = self._sources.get(waiting.pop(), set()) - found
            found |= more
            waiting += more
        return found

    def cycle(self, name: str) -> set[Name]:
        """The name, and all that both depend on it and decide it."""
        return {each for each in self.behind([name]) if name in self.behind([each])}

    def stages(self, running: Collection[str]) -> list[list[list[str]]]:
        """The running variables in groups that depend on each other, and those in stages.

        A group needs only groups of earlier stages.
        """
        groups = {tuple(sorted(n for n in running if n in self.cycle(name))) for name in running}
        waiting, done, result = sorted(groups), set[Name](), []
        while waiting:
            ready = [g for g in waiting if self.behind(g).intersection(running) <= {*done, *g}]
            result.append([list(each) for each in ready])
            done.update(name for each in ready for name in each)
            waiting = [each for each in waiting if each not in ready]
        return result

    def slice(self, names: Iterable[Name]) -> Block:
        """The statements that decide these variables. They store into no array of the function."""
        return self._sliced(self.body, self.behind(list(names)), keeps_jumps=False)

    def _sliced(self, block: Block, needed: set[Name], *, keeps_jumps: bool) -> Block:
        kept: list[Stmt] = []
        for stmt in reversed(block):
            matters = keeps_jumps or bool(kept)
            if isinstance(stmt, If):
                then, otherwise = (
                    self._sliced(arm, needed, keeps_jumps=matters) for arm in blocks(stmt)
                )
                if then:
                    kept.append(replace(stmt, then=then, otherwise=otherwise))
                elif otherwise:
                    kept.append(If(negated(stmt.test), otherwise, (), stmt.at))
            elif isinstance(stmt, For | While):
                if self._sliced(stmt.body, needed, keeps_jumps=False):
                    kept.append(
                        replace(stmt, body=self._sliced(stmt.body, needed, keeps_jumps=True))
                    )
            elif matters if isinstance(stmt, Jump) else self._target(stmt) in needed:
                kept.append(stmt)
        return tuple(reversed(kept))


def _without_continues(block: Block) -> Block:
    """`if test: continue` becomes a branch around the rest, whose test can then be recognised."""
    for position, stmt in enumerate(block):
        if isinstance(stmt, If) and stmt.then and isinstance(stmt.then[-1], Jump):
            rest = _without_continues((*stmt.otherwise, *block[position + 1 :]))
            then = _without_continues(stmt.then[:-1])
            return *block[:position], If(stmt.test, then, rest, stmt.at)
        if any(jumps([stmt])):
            break
    return block
