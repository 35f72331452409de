"""Makes one loop over the columns of a row that has several, or that swaps its arrays.

A table that keeps only two rows, and ends each with `previous, current = current, previous`, gets
a loop that swaps their cells. The loops of a row are then merged, each delayed by as many columns
as the prover says it needs to stay behind those before it.
"""

from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import groupby, pairwise

from matrixlog.draft.plan.editing import definitions, invariance, renamed
from matrixlog.draft.plan.scratch import filling
from matrixlog.draft.plan.state import Planning, replaced
from matrixlog.draft.plan.tidy import in_every_function
from matrixlog.draft.plan.wavefronts.nests import at_column, count, writing_loops
from matrixlog.draft.plan.wavefronts.skews import MAX_SKEW
from matrixlog.draft.ranges import Ranges
from matrixlog.program.build import ONE, ZERO, all_of, apply, const, minus, plus, value_of
from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import (
    Allocate,
    Array,
    Assign,
    Bind,
    Block,
    Call,
    Dim,
    Expr,
    For,
    If,
    Load,
    Require,
    Stmt,
    Store,
    Var,
)
from matrixlog.program.proofs.solver import number_in
from matrixlog.program.scalars import INT
from matrixlog.program.walk import (
    arrays_made,
    assigned,
    expressions,
    jumps,
    operands,
    reads_memory,
    rewritten,
    statements,
    substituted,
    variables,
    variables_read,
    with_expressions,
)


def has_one_loop(row: For) -> bool:
    return len(writing_loops(row.body)) == 1 and not any(
        isinstance(stmt, Bind | Allocate) for stmt in row.body
    )


def with_one_loop(state: Planning, root: For, row: For) -> tuple[Block, For] | None:
    """Swaps `root`, which is `row` or holds it, for what it gives: new arrays, and the nest."""
    if (joined := _end_to_end(row, state.ranges)) is not None:
        (nest,) = state.swap(root, in_every_function(replaced((root,), row, (joined,)), tuple))
        assert isinstance(nest, For)
        return (), nest
    if (found := _with_fixed_arrays(state, root, row)) is None:
        return None
    (made, body), live = found, state.ranges.judge.live[row]
    spelled = _parted(body, live, state)
    if spelled is None:
        return None
    before, pieces, after = spelled
    (trial,) = replaced((root,), row, (replace(row, body=(*before, *pieces, *after)),))
    program = state.program
    state.swap(root, (*made, trial))
    delays = _delays(pieces, state.ranges)
    if delays is None:
        return None
    parts = [_Part(*each) for each in zip(pieces, delays, strict=True)]
    for stmt in list(made):
        if (contracted := _contracted(stmt.array, parts, state)) is not None:
            parts, made = contracted, [each for each in made if each is not stmt]
    merged = replace(row, body=(*before, _merged(parts), *after))
    (nest,) = in_every_function(replaced((root,), row, (merged,)), tuple)
    assert isinstance(nest, For)
    state.program = program
    state.swap(root, (*made, nest))
    return tuple(made), nest


def _end_to_end(row: For, ranges: Ranges) -> For | None:
    """Joins loops that each start where the last stopped, as left and right of a diagonal."""
    first, *others = loops = writing_loops(row.body)
    at, ends = row.body.index(first), [e for each in loops for e in (each.start, each.stop)]
    if (
        not others
        or list(row.body[at : at + len(loops)]) != loops
        or variables(*ends) & assigned(loops)
        or any(map(reads_memory, ends))
        or any(each.step != ONE or any(jumps(each.body)) for each in loops)
        or any(value_of(minus(a.stop, b.start)) != 0 for a, b in pairwise(loops))
    ):
        return None
    for loop in loops:  # One that stops before it starts would make the next repeat columns.
        run = ranges.runs[loop]
        (_, _, start), (_, _, stop) = (
            ranges.execution.values[id(end)][0] for end in (loop.start, loop.stop)
        )
        if not ranges.symbols.implies(run.when, start <= stop):
            return None
    body: Block = ()
    for loop in reversed(loops):
        own = renamed(loop.body, {loop.index.name: first.index.name})
        body = (If(apply("lt", first.index, loop.stop), own, body, loop.at),) if body else own
    if first.index.name in assigned(body):
        return None
    whole = replace(first, stop=loops[-1].stop, body=body)
    return replace(row, body=(*row.body[:at], whole, *row.body[at + len(loops) :]))


def _with_fixed_arrays(state: Planning, root: For, row: For) -> tuple[list[Allocate], Block] | None:
    """The row's body with loops over cells where it made or swapped arrays, and those it made."""
    ranges, fresh, is_invariant = state.ranges, state.fresh, invariance(root)
    entry, outside = ranges.runs[root].entry, _mentioned_outside(state, root)
    earlier = [
        s for s in statements(state.program.body) if isinstance(s, Bind) and s not in row.body
    ]
    rebound = {array for each in earlier for array in (*each.targets, *each.sources)}
    own, known = arrays_made(row.body), definitions(root)
    made: list[Allocate] = []
    body: list[Stmt] = []
    for stmt in row.body:
        if isinstance(stmt, Allocate):
            shape = tuple(substituted(each, known) for each in stmt.shape)
            if stmt.array in entry.lengths:  # It keeps its shape, so its memory can stay too.
                if stmt.array.is_given or stmt.array in rebound:
                    return None
            elif stmt.array in outside or not all(map(is_invariant, shape)):
                return None
            else:
                # Python makes none if there is no row, and raises if a length is negative.
                if not all(ranges.is_within(each, (0, float("inf")), None) for each in stmt.shape):
                    return None
                lengths = tuple(apply("max", each, ZERO) for each in shape)
                made.append(Allocate(stmt.array, lengths, None, stmt.at))
            body += filling(stmt, stmt.array, (), fresh)
        elif isinstance(stmt, Bind):
            arrays = {*stmt.targets, *stmt.sources}
            is_swap = {*stmt.targets} == {*stmt.sources}
            # After `a = b` the two are one array, which only matters if `b` is used again.
            is_handed_on = stmt is row.body[-1] and all(
                each in stmt.targets or (each in own and each not in outside)
                for each in stmt.sources
            )
            if not (is_swap or is_handed_on) or len({*stmt.sources}) < len(stmt.sources):
                return None
            if any(a.is_given or a.ndim != 1 or a in rebound for a in arrays):
                return None
            if not {*stmt.targets} <= entry.lengths.keys() | own:
                return None
            body.append(_moving_cells(stmt, state))
        else:
            body.append(stmt)
    return made, tuple(body)


def _mentioned_outside(state: Planning, root: For) -> set[Array]:
    inside = set(statements([root], helpers=True))
    found: set[Array] = set()
    for stmt in statements(state.program.body, helpers=True):
        if stmt not in inside:
            found |= {each for each in operands(stmt) if isinstance(each, Array)}
            found |= {
                p.array for p in (stmt, *expressions(stmt)) if isinstance(p, Load | Store | Dim)
            }
    return found


def _moving_cells(bind: Bind, state: Planning) -> For:
    cell, at = Var(state.fresh("cell"), INT), bind.at
    held = [Var(state.fresh(f"{each.name}_cell"), each.type) for each in bind.sources]
    loads = [Assign(v, Load(a, (cell,), at), at) for v, a in zip(held, bind.sources, strict=True)]
    stores = [Store(a, (cell,), v, at) for v, a in zip(held, bind.targets, strict=True)]
    return For(cell, ZERO, Dim(bind.targets[0], 0), ONE, (*loads, *stores), at, is_implicit=True)


def _parted(
    body: Block, live: frozenset[str], state: Planning
) -> tuple[Block, list[For], Block] | None:
    """What precedes the loops, the loops, and what follows. A store between is a loop of one."""
    loops = writing_loops(body)
    first, last = body.index(loops[0]), body.index(loops[-1])
    before, pieces = list(body[:first]), list[For]()
    for stmt in body[first : last + 1]:
        touched = assigned(pieces) | {n for s in statements(pieces) for n in variables_read(s)}
        if isinstance(stmt, For) and stmt in loops:
            if value_of(stmt.step) != 1 or any(jumps(stmt.body)):
                return None
            pieces.append(stmt)
        elif isinstance(stmt, Store):
            once = Var(state.fresh("once"), INT)
            pieces.append(For(once, ZERO, ONE, ONE, (stmt,), stmt.at, is_implicit=True))
        elif (
            isinstance(stmt, Assign | Require)
            and not any(map(reads_memory, expressions(stmt)))
            and not (assigned([stmt]) & touched or variables_read(stmt) & assigned(pieces))
        ):
            before.append(stmt)
        else:
            return None
    for piece in pieces:  # Each loop's variables must be its own.
        others = [each for each in pieces if each is not piece]
        later = live | read_before_set(body[last + 1 :])
        carried = read_before_set((piece,)) | (assigned([piece]) & later)
        if carried & assigned(others) or any(map(reads_memory, (piece.start, piece.stop))):
            return None
    return tuple(before), pieces, body[last + 1 :]


def _delays(pieces: list[For], ranges: Ranges) -> list[int] | None:
    """For each loop, how many iterations of the first must have begun before its own first."""
    symbols, delays = ranges.symbols, list[int]()
    aliases = ranges.judge.aliases.within(pieces[0])
    for piece in pieces:
        later, delay = ranges.runs[piece], max(delays, default=0)
        for earlier, its_delay in zip((ranges.runs[each] for each in pieces), delays, strict=False):
            meet = symbols.either(
                *(
                    symbols.both(
                        *(a.when, b.when, a.is_inside(), b.is_inside()),
                        *(x == y for x, y in zip(a.cell, b.cell, strict=True)),
                    )
                    for a in earlier.accesses()
                    for b in later.accesses()
                    if (a.is_write or b.is_write) and aliases.may_be_one(a.array, b.array)
                )
            )
            needed = earlier.iteration + its_delay - later.iteration
            while not isinstance(found := symbols.solve(meet, needed > delay), str):
                if (delay := number_in(found, needed)) > MAX_SKEW:
                    return None
            if found == "open":
                return None
        delays.append(delay)
    return delays


@dataclass(frozen=True)
class _Part:
    loop: For
    delay: int

    @property
    def span(self) -> tuple[int, Expr]:
        return self.delay, count(self.loop)


def _contracted(array: Array, parts: list[_Part], state: Planning) -> list[_Part] | None:
    """With a variable for an array whose cells are used only in the step that makes them."""

    def uses(block: Block) -> list[Load | Store | Dim]:
        nodes = (p for s in statements(block, helpers=True) for p in (s, *expressions(s)))
        return [p for p in nodes if isinstance(p, Load | Store | Dim) and p.array is array]

    users = [k for k, part in enumerate(parts) if uses(part.loop.body)]
    if not users or len({part.span for part in parts[users[0] : users[-1] + 1]}) > 1:
        return None
    found = [(parts[k].loop, use) for k in users for use in uses(parts[k].loop.body)]
    maker = parts[users[0]].loop.body
    if (
        len(found) < len(uses(state.program.body))
        or any(isinstance(u, Dim) or (u.index, e.start) != ((e.index,), ZERO) for e, u in found)
        or [use for _, use in found if isinstance(use, Store)] != uses(maker)
        or uses(maker) != [maker[-1]]
        or any(
            isinstance(p, Call)
            for k in users
            for s in statements(parts[k].loop.body)
            for p in expressions(s)
        )
        or not all(
            state.ranges.is_in_bounds(use, 0) for _, use in found if not isinstance(use, Dim)
        )
    ):
        return None
    store, own = maker[-1], Var(state.fresh(array.name.removesuffix("s")), array.type)
    assert isinstance(store, Store)
    if store.value.type != array.type:
        return None

    def rule(part: Expr) -> Expr | None:
        return own if isinstance(part, Load) and part.array is array else None

    def changed(body: Block) -> Block:
        body = replaced(body, store, (Assign(own, store.value, store.at),))
        return tuple(with_expressions(each, partial(rewritten, rule=rule)) for each in body)

    return [replace(part, loop=replace(part.loop, body=changed(part.loop.body))) for part in parts]


def _merged(parts: list[_Part]) -> For:
    """One loop, with the index of the first that the user wrote."""
    main = next((each for each in parts if not each.loop.is_implicit), parts[0])
    index, start = main.loop.index, minus(main.loop.start, const(main.delay))
    stops = [plus(plus(start, const(each.delay)), count(each.loop)) for each in parts]
    whole = replace(main.loop, start=start, stop=reduce(_greater, dict.fromkeys(stops)))
    body: list[Stmt] = []
    for (delay, length), group in groupby(parts, lambda each: each.span):
        first, block = plus(start, const(delay)), list[Stmt]()
        for part in group:
            own = {part.loop.index.name: plus(minus(index, first), part.loop.start)}
            block += (with_expressions(s, partial(_shifted, own=own)) for s in part.loop.body)
        stop = plus(first, length)
        tests = [apply("ge", index, first)] * bool(delay)
        tests += [apply("lt", index, stop)] * (stop != whole.stop)
        if length == ONE:
            body += at_column(main.loop, first, tuple(block), ())
        else:
            body += [If(all_of(*tests), tuple(block), (), block[0].at)] if tests else block
    return replace(whole, body=tuple(body))


def _shifted(expr: Expr, own: dict[str, Expr]) -> Expr:
    """With the index replaced, and sums such as `j - 1 + 1` worked out."""

    def tidy(part: Expr) -> Expr | None:
        is_sum = getattr(part, "meaning", "") in ("add", "subtract") and part.type == INT
        return plus(part, ZERO) if is_sum and not reads_memory(part) else None

    return rewritten(substituted(expr, own), tidy)


def _greater(first: Expr, second: Expr) -> Expr:
    gap = value_of(minus(first, second))
    return apply("max", first, second) if gap is None else first if gap >= 0 else second
