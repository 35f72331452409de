"""Finds the kernels that can be brought together, and makes one body of two."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

from matrixlog.draft.plan.editing import renamed
from matrixlog.draft.plan.kernels import spread_loops
from matrixlog.draft.tune.cells import (
    Cell,
    Indices,
    with_values,
)
from matrixlog.draft.tune.effects import Effects, effects
from matrixlog.draft.tune.tuning import (
    Tuning,
    in_host_blocks,
    is_kernel,
    is_plain,
    is_single,
)
from matrixlog.program.build import ZERO, minus, plus
from matrixlog.program.nodes import Assign, Block, Expr, For, Stmt, Store, Var
from matrixlog.program.scalars import INT
from matrixlog.program.walk import (
    assigned,
    statements,
    variables,
    variables_read,
)

Join = Callable[[For, For], For | None]


def joining(tuning: Tuning, join: Join, *, edges: bool = False) -> Block:
    """Joins each kernel with at most one other, since a new kernel has no proofs yet.

    Two that each write an edge are joined only with `edges`: a larger kernel may yet take them.
    """
    effects_of: Callable[[Stmt], Effects] = cache(effects)

    def in_block(block: Block) -> Block:
        done: list[Stmt] = []
        waiting = list(block)
        while waiting:
            first = waiting.pop(0)
            if is_plain(first) and first in block:
                for second, before, after in partners(tuning, first, waiting, effects_of):
                    is_open = second in block and (edges or not all(map(_is_edge, (first, second))))
                    if is_open and (root := join(first, second)):
                        waiting = [*before, root, *after, *waiting[waiting.index(second) + 1 :]]
                        break
                else:
                    done.append(first)
            else:
                done.append(first)
        return tuple(done)

    return in_host_blocks(tuning.body, in_block)


def partners(
    tuning: Tuning, first: For, rest: list[Stmt], effects_of: Callable[[Stmt], Effects] = effects
) -> Iterator[tuple[For, list[Stmt], list[Stmt]]]:
    """Each later kernel that can be brought next to `first`, and what then goes before and after.

    Guards never go after, so all that is proved where the later kernel stands holds for the two.
    """
    aliases = tuning.aliases.anywhere
    before: list[Stmt] = []
    after: list[Stmt] = []
    for stmt in rest:
        own = effects_of(stmt)
        passes_the_rest = all(own.commutes_with(effects_of(each), aliases) for each in after)
        if is_plain(stmt) and passes_the_rest:
            yield stmt, list(before), list(after)
        if passes_the_rest and own.commutes_with(effects_of(first), aliases):
            before.append(stmt)
        elif is_kernel(stmt) or isinstance(stmt, Assign):
            after.append(stmt)
        else:
            return


@dataclass(frozen=True)
class Match:
    """Two loops that become one: the second's index is the first's plus `shift`."""

    first: For
    second: For
    shift: Expr


def follow_alike(mine: Indices, a: Cell, its: Indices, b: Cell, match: Match) -> bool:
    """Whether two accesses can reach one cell only when the matched loops are in step."""
    later = its.offsets(b, match.second.index)
    return any(
        axis in later and minus(offset, plus(later[axis], match.shift)) == ZERO
        for axis, offset in mine.offsets(a, match.first.index).items()
    )


def joined(
    tuning: Tuning, matches: list[Match], first: Block, second: Block, live: set[str]
) -> Block:
    """Two bodies in turn. The second takes the first's indices, and keeps only `live` names."""
    indices = {each.first.index.name for each in matches}
    taken = indices | {s.target.name for s in statements(first) if isinstance(s, Assign)}
    taken |= {name for s in statements(first) for name in variables_read(s)} - assigned(first)
    taken |= variables(*(end for m in matches for end in (m.first.start, m.first.stop, m.shift)))
    own = {s.target.name for s in statements(second) if isinstance(s, Assign)}
    clashes = (assigned(second) & taken | own & assigned(first)) - live
    second = renamed(second, {name: tuning.fresh(name) for name in sorted(clashes)})
    values = {m.second.index.name: plus(Var(m.first.index.name, INT), m.shift) for m in matches}
    return *first, *with_values(second, values)


def _is_edge(root: For) -> bool:
    loops = spread_loops(root)
    match loops[-1].body:
        case (Store(array),):
            return array.ndim > len(loops) and not is_single(root)
    return False
