"""What every pass is given: the program as it stands, and what is proved about it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import TypeGuard

from matrixlog.draft.plan.editing import Namer, edited, with_blocks
from matrixlog.draft.plan.kernels import spread_loops
from matrixlog.draft.plan.tidy import in_every_function
from matrixlog.draft.ranges import Ranges
from matrixlog.program.liveness import Names, live_after, read_before_set
from matrixlog.program.nodes import (
    Array,
    Bind,
    Block,
    Const,
    Expr,
    For,
    HostCall,
    Program,
    Stmt,
    While,
)
from matrixlog.program.proofs.aliases import AliasAnalysis
from matrixlog.program.proofs.arithmetic import as_int
from matrixlog.program.proofs.solver import Term
from matrixlog.program.walk import arrays_made, arrays_written, assigned, blocks, statements


class Tuning:
    """One version of the program. The analyses are made when a pass first asks for them."""

    def __init__(self, program: Program, limits: dict[str, int], fresh: Namer) -> None:
        self.program, self.limits, self.fresh = program, limits, fresh
        self.body = program.body

    def with_body(self, body: Block) -> "Tuning":
        """The next version. Its nodes are all new, since a proof is about a node in its place."""
        if body == self.body:
            return self
        program = replace(self.program, body=in_every_function(body, tuple))
        return Tuning(program, self.limits, self.fresh)

    @cached_property
    def ranges(self) -> Ranges:
        return Ranges(self.program, self.limits)

    @cached_property
    def live(self) -> dict[Stmt, Names]:
        return live_after(self.body)

    @cached_property
    def aliases(self) -> AliasAnalysis:
        return AliasAnalysis(self.program)

    @cached_property
    def bound(self) -> set[Array]:
        """The arrays on either side of an `a = b`. Only these can have a second name."""
        binds = [each for each in statements(self.body) if isinstance(each, Bind)]
        return {array for each in binds for array in (*each.targets, *each.sources)}

    @cached_property
    def written(self) -> set[Array]:
        """The arrays that are made or may be changed on the device, under any name."""
        calls = [each for each in statements(self.body) if isinstance(each, HostCall)]
        on_host = {each.target for each in calls if not each.on_device}
        return arrays_made(self.body) - on_host | arrays_written(self.body) | self.bound

    def is_own(self, array: Array) -> bool:
        """Whether the function made the array, and nothing but this name ever refers to it."""
        return not array.is_given and array not in self.bound

    def results(self, root: For) -> set[str]:
        """The variables that outlive an iteration of a kernel: its folds, and last values.

        One counts even if nothing reads it afterwards, as the best so far beside its index.
        """
        return assigned([root]) & (self.live[root] | read_before_set((root,)))

    def term(self, expr: Expr) -> Term:
        """An integer of the program, outside any helper, as the prover knows it."""
        if isinstance(expr, Const):
            return self.ranges.symbols.integer(int(expr.value))
        return as_int(self.ranges.execution.values[id(expr)][0][2])

    def shows(self, when: Term, test: Term) -> bool:
        """Whether the prover shows that `test` holds wherever `when` does."""
        return self.ranges.symbols.implies(when, test)

    def equal(self, when: Term, first: Term, second: Term) -> bool:
        difference = self.ranges.constant(first - second)
        return self.shows(when, first == second) if difference is None else not difference


Pass = Callable[[Tuning], Block]


def is_kernel(stmt: Stmt) -> TypeGuard[For]:
    return isinstance(stmt, For) and stmt.is_spread


def is_plain(stmt: Stmt) -> TypeGuard[For]:
    """Whether it is a kernel of ordinary loops. Passes step round any other, such as a scan."""
    return is_kernel(stmt) and has_only_plain_loops((stmt,))


def has_only_plain_loops(block: Block) -> bool:
    loops = [each for each in statements(block) if isinstance(each, For)]
    return all(type(each) is For and each.role is None for each in loops)


def is_single(root: For) -> bool:
    """Whether the kernel has one invocation."""
    return not root.index.name


def is_host_loop(stmt: Stmt) -> TypeGuard[For | While]:
    return isinstance(stmt, While) or (isinstance(stmt, For) and not stmt.is_spread)


def body_of(root: For) -> Block:
    """What one invocation of a kernel does."""
    return spread_loops(root)[-1].body


def nested(loops: list[For], body: Block) -> For:
    """The loops, outermost first, around another body."""
    for loop in reversed(loops):
        root = replace(loop, body=body)
        body = (root,)
    return root


def taking_over(root: For, *others: For) -> For:
    """The kernel, noting that it does the work of these too."""
    places = [at for each in others for at in (*(s.at for s in spread_loops(each)), *each.fused)]
    return replace(root, fused=tuple(dict.fromkeys((*root.fused, *places))))


def host_blocks(block: Block) -> Iterator[Block]:
    """The block, and each one inside it that the host runs."""
    yield block
    for stmt in block:
        for inner in () if is_kernel(stmt) else blocks(stmt):
            yield from host_blocks(inner)


def in_host_blocks(block: Block, change: Callable[[Block], Block]) -> Block:
    """Applies `change` to the block, or if that changes nothing, to the host's blocks inside it.

    So `change` always sees the very statements that the proofs are about.
    """
    if (new := change(block)) != block:
        return new
    return tuple(
        each if is_kernel(each) else with_blocks(each, lambda inner: in_host_blocks(inner, change))
        for each in block
    )


def in_kernels(block: Block, change: Callable[[For], Block]) -> Block:
    """Gives each plain kernel the body that `change` makes for it."""

    def rule(stmt: Stmt) -> Block | None:
        if is_plain(stmt) and (body := change(stmt)) != body_of(stmt):
            return (nested(spread_loops(stmt), body),)
        return (stmt,) if is_kernel(stmt) else None

    return edited(block, rule)
