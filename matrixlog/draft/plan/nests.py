"""Brings a loop to the outside of a block, by interchange and fusion, as a candidate to spread."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from matrixlog.draft.plan.editing import definitions, invariance, renamed
from matrixlog.draft.plan.extents import Header, hulls, tightened, within_own_range
from matrixlog.draft.ranges import Ranges
from matrixlog.program.build import TRUE, trips, value_of
from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import (
    Assign,
    Block,
    Call,
    Expr,
    For,
    If,
    Jump,
    Load,
    Op,
    Require,
    Stmt,
)
from matrixlog.program.walk import (
    assigned,
    expressions,
    jumps,
    statements,
    substituted,
    variables_read,
)


@dataclass(frozen=True)
class Candidate:
    loop: For
    """It does all that the block did, if its iterations are independent."""
    model: For
    """The loop of the block that it was made from."""
    keeps_order: bool
    """Whether it does so in the same order, too."""
    is_widened: bool
    """Whether it runs over a hull, with a test, as the inner loop of a triangular nest must."""


class _Stuck(Exception):
    """Something in the block must run once, and not once for each iteration of the loop."""


def candidates(block: Block, root: For, ranges: Ranges) -> Iterator[Candidate]:
    """Ways to make `block`, which is or lies in `root`, one loop. Outer loops come first."""
    known, is_invariant, headers = definitions(root), invariance(root), hulls(root)

    def is_fixed(end: Expr) -> bool:
        return is_invariant(substituted(end, known))

    loops = [each for each in _by_depth(block) if each in headers]
    tried: list[list[For]] = []
    for model in loops:
        alike = [each for each in loops if headers[each] == headers[model]]
        for chosen in ([each for each in alike if each.index.name == model.index.name], alike):
            if chosen not in tried:
                tried.append(chosen)
                try:
                    guards = {c: within_own_range(c, model.index, is_fixed) for c in chosen}
                    yield _Puller(block, model, guards, ranges).pull(headers[model])
                except _Stuck:
                    continue


def _by_depth(block: Block) -> list[For]:
    found: list[For] = []
    while block:
        found += [each for each in block if isinstance(each, For)]
        inner = [
            (*s.then, *s.otherwise) if isinstance(s, If) else s.body
            for s in block
            if isinstance(s, If | For)
        ]
        block = tuple(stmt for each in inner for stmt in each)
    return found


class _Puller:
    def __init__(self, block: Block, model: For, chosen: dict[For, Expr], ranges: Ranges) -> None:
        """`chosen` has the loops to pull out, each with the test that a number is in its range."""
        self.whole, self.model, self.chosen, self.ranges = block, model, chosen, ranges
        self.pulled: list[For] = []
        self.repeated: list[Stmt] = []
        """What stood outside the loops, and will now be done by each iteration."""

    def pull(self, header: Header) -> Candidate:
        body = self._block(self.whole, is_last=True)
        keeps_order = len(self.pulled) == 1 and not any(isinstance(s, For) for s in self.repeated)
        outside = {s.target.name for s in self.repeated if isinstance(s, Assign)}
        read = {name for stmt in self.repeated for name in variables_read(stmt)}
        read |= {name for loop in self.pulled for name in variables_read(loop)}
        # A variable that is set outside the loops must start afresh in each iteration, and one
        # that the loops carry or hand on must be theirs alone.
        is_stuck = not self.pulled or bool(outside & read_before_set(self.whole))
        is_stuck |= bool(outside & self.ranges.judge.live[self.whole[-1]])
        for loop in self.pulled:
            shared = assigned(loop.body) & (
                read_before_set(loop.body) | self.ranges.judge.live[loop]
            )
            is_stuck |= bool(shared & (outside | read)) or (bool(shared) and not keeps_order)
        # If the loops have no iteration, nothing is left to raise what these might.
        has_any = (value_of(trips(*header)) or 0) > 0
        is_stuck |= not has_any and any(may_raise(stmt, self.ranges) for stmt in self.repeated)
        name = self.model.index.name
        if is_stuck or name in assigned(body) or name in read:
            raise _Stuck
        start, stop, step = header
        return Candidate(
            replace(self.model, start=start, stop=stop, step=step, body=body),
            self.model,
            keeps_order,
            any(each != TRUE for each in self.chosen.values()),
        )

    def _block(self, block: Block, *, is_last: bool) -> Block:
        """`is_last`: whether `continue` here would skip nothing that follows the block."""
        result: list[Stmt] = []
        for stmt in block:
            ends = is_last and stmt is block[-1]
            if stmt in self.chosen:
                assert isinstance(stmt, For)
                if any(not ends or getattr(j, "kind", "") != "continue" for j in jumps(stmt.body)):
                    raise _Stuck
                self.pulled.append(stmt)
                is_named = stmt.index.name == self.model.index.name
                names = {stmt.index.name: self.model.index.name}
                body, guard = (
                    stmt.body if is_named else renamed(stmt.body, names),
                    self.chosen[stmt],
                )
                result += body if guard == TRUE else (If(guard, body, (), stmt.at),)
                continue
            self.repeated.append(stmt)
            if isinstance(stmt, If):
                then, otherwise = (
                    self._block(arm, is_last=ends) for arm in (stmt.then, stmt.otherwise)
                )
                result.append(replace(stmt, then=then, otherwise=otherwise))
            elif isinstance(stmt, For) and any(
                each in self.chosen for each in statements(stmt.body)
            ):
                loop = replace(stmt, body=self._block(stmt.body, is_last=True))
                is_guarded = len(stmt.body) == 1 and stmt.body[0] in self.chosen
                is_guarded = is_guarded and TRUE not in self.chosen.values()
                result.append(tightened(loop) if is_guarded else loop)
            elif isinstance(stmt, Assign | Require | Jump):
                result.append(stmt)
            else:
                raise _Stuck
        return tuple(result)


def may_raise(stmt: Stmt, ranges: Ranges) -> bool:
    """Whether the statement itself, without its blocks, might raise in Python."""
    if isinstance(stmt, Require) and not ranges.always_holds(stmt):
        return True
    for part in expressions(stmt):
        if isinstance(part, Call) and any(
            may_raise(s, ranges) for s in statements(part.function.body)
        ):
            return True
        if isinstance(part, Load) and not all(
            ranges.is_in_bounds(part, k) for k in range(len(part.index))
        ):
            return True
        if isinstance(part, Op) and operation_may_raise(part):
            return True
    return False


_TOTAL = (
    "erf",
    "gcd",
    "exp",
    "sin",
    "cos",
    "atan",
    "atan2",
    "tanh",
    "hypot",
    "abs",
    "radians",
    "degrees",
    "isnan",
)


def operation_may_raise(op: Op) -> bool:
    if value_of(op) is not None:
        return False
    if op.meaning in ("divide", "floor_divide", "modulo"):
        return op.type.can_be_python and not value_of(op.args[1])
    if op.meaning == "power":
        exponent = value_of(op.args[1])
        return op.type.can_be_python and not (isinstance(exponent, int) and exponent >= 0)
    from_float = op.type.family == "int" and not all(arg.type.is_integral for arg in op.args)
    is_partial = op.operator.raises_outside_domain and op.meaning not in _TOTAL
    return from_float or is_partial or op.meaning == "index"
