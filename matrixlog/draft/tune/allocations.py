"""Makes once, before a step loop, the empty arrays that each step would make.

Condition: the shape is the same in every step and cannot be negative, and what one step leaves in
the array is not needed by the next. An array that a step hands to another name takes turns with a
spare one.
"""

from dataclasses import replace

from matrixlog.draft.plan.editing import edited
from matrixlog.draft.tune.cells import may_fail, shape_of
from matrixlog.draft.tune.effects import effects, mentioned, without
from matrixlog.draft.tune.tuning import Tuning, is_host_loop, is_kernel
from matrixlog.program.build import ZERO, apply
from matrixlog.program.nodes import (
    Allocate,
    Array,
    Bind,
    Block,
    Dim,
    Expr,
    For,
    HostCall,
    Stmt,
    While,
)
from matrixlog.program.walk import assigned, blocks, expressions, statements

Edit = dict[Stmt, Block]


def before_loops(tuning: Tuning) -> Block:
    edit: Edit = {}

    def search(block: Block, known: set[Array]) -> None:
        """`known` are the arrays that certainly exist, and so have a shape."""
        known = set(known)
        for stmt in block:
            if is_host_loop(stmt) and (new := _Hoister(tuning, stmt, known).block()):
                edit[stmt] = new
            elif not is_kernel(stmt):
                for inner in blocks(stmt):
                    search(inner, known)
            known |= set() if blocks(stmt) else effects(stmt).binds

    search(tuning.body, set(tuning.program.arrays))
    return edited(tuning.body, edit.get)


class _Hoister:
    def __init__(self, tuning: Tuning, loop: For | While, known: set[Array]) -> None:
        self.tuning, self.loop, self.known = tuning, loop, set(known)
        self.outside = mentioned(without(tuning.body, loop))
        self.binds = [each for each in statements(loop.body) if isinstance(each, Bind)]
        self.remade = {
            stmt.array
            for stmt in statements(loop.body)
            if isinstance(stmt, Allocate) and not self._keeps_its_shape(stmt)
        } | {s.target for s in statements(loop.body) if isinstance(s, HostCall) and s.target}
        """The arrays whose shapes may differ from one step to the next."""

    def _keeps_its_shape(self, made: Allocate) -> bool:
        return any(
            each.sources == (made.array,) and made.shape == shape_of(each.targets[0])
            for each in self.binds
        )

    def block(self) -> Block | None:
        """What replaces the loop, if anything can be made before it."""
        first: list[Stmt] = []
        edit: Edit = {}
        for position, stmt in enumerate(self.loop.body):
            if not (isinstance(stmt, Allocate) and stmt.fill is None and self._is_only(stmt)):
                continue
            earlier, later = self.loop.body[:position], self.loop.body[position + 1 :]
            found = self._kept(stmt, earlier, later) or self._exchanged(stmt, earlier)
            if found and not found[1].keys() & edit.keys():
                first += found[0]
                edit |= found[1]
                self.known |= {each.array for each in found[0]}
                self.remade -= {each.array for each in found[0]}
        return (*first, *edited((self.loop,), edit.get)) if first else None

    def _is_only(self, made: Allocate) -> bool:
        if made.array.is_list:  # It would keep the items of the step before.
            return False
        every = statements(self.loop.body)
        return [s for s in every if isinstance(s, Allocate) and s.array is made.array] == [made]

    def _binds_of(self, array: Array) -> list[Bind]:
        return [each for each in self.binds if array in (*each.targets, *each.sources)]

    def _has_one_shape(self, made: Allocate) -> bool:
        needs, tuning = effects(made), self.tuning
        lengths = {part.array for part in expressions(made) if isinstance(part, Dim)}
        return (
            not needs.reads & assigned([self.loop])
            and lengths <= self.known - self.remade
            and not any(map(may_fail, made.shape))
            and all(
                tuning.ranges.holds_before(self.loop, apply("ge", n, ZERO))
                for n in self._sizes(made)
            )
        )

    @staticmethod
    def _sizes(made: Allocate) -> list[Expr]:
        """The lengths that could be negative."""
        return [each for each in made.shape if not isinstance(each, Dim)]

    def _kept(
        self, made: Allocate, earlier: Block, later: Block
    ) -> tuple[list[Allocate], Edit] | None:
        """For `new = empty(...)`, perhaps with `u = new` after it."""
        array, binds = made.array, self._binds_of(made.array)
        if array in self.outside | mentioned(earlier) or not self._has_one_shape(made):
            return None
        if not binds:
            return [made], {made: ()}
        bind = binds[0]
        if (
            len(binds) > 1
            or bind not in later
            or bind.sources != (array,)
            or self._binds_of(target := bind.targets[0]) != [bind]
            or array in mentioned(later[later.index(bind) + 1 :])
        ):
            return None
        # What `u` refers to at first may be an argument, so it is never written again.
        spare = replace(array, name=self.tuning.fresh(f"{target.name}_spare"))
        turn = Bind((target, array, spare), (array, spare, array), bind.at)
        return [made, replace(made, array=spare)], {made: (), bind: (turn,)}

    def _exchanged(self, made: Allocate, earlier: Block) -> tuple[list[Allocate], Edit] | None:
        """For `old = u` and then `u = empty(old.shape)`, which become `old, u = u, old`."""
        array = made.array
        bind = next((each for each in self._binds_of(array) if each in earlier), None)
        if bind is None or bind.sources != (array,) or array.is_given or array not in self.known:
            return None
        (old,), position = bind.targets, earlier.index(bind)
        everywhere = [s for s in statements(self.tuning.body) if isinstance(s, Bind)]
        if (
            [s for s in everywhere if {old, array} & {*s.targets, *s.sources}] != [bind]
            or made.shape != shape_of(old)
            or old in self.outside | effects(*without(self.loop.body, bind)).binds
            or old in mentioned(earlier[:position])
            or array in mentioned(earlier[position + 1 :])
            or effects(*earlier[position + 1 :]).may_leave
        ):
            return None
        first = Allocate(old, shape_of(array), None, made.at)
        return [first], {made: (), bind: (Bind((old, array), (array, old), bind.at),)}
