"""Decides whether each colliding store of a loop has a winner, and writes the passes."""

from dataclasses import replace

from matrixlog.draft.errors import Declined
from matrixlog.draft.plan.editing import edited, with_blocks
from matrixlog.draft.plan.guards import host_guards
from matrixlog.draft.plan.kernels import is_short
from matrixlog.draft.plan.state import Planning
from matrixlog.draft.plan.tidy import in_every_function
from matrixlog.draft.plan.winners import keys
from matrixlog.draft.plan.winners.claims import GateClaims, settles, wrapping_alike
from matrixlog.draft.plan.winners.gates import Gate, footprint, gate_of
from matrixlog.draft.plan.winners.last_writes import LastWrites
from matrixlog.draft.plan.winners.readers import without_readers
from matrixlog.draft.plan.winners.spellings import with_plain_tests
from matrixlog.program import nodes
from matrixlog.program.build import value_of
from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import Array, Block, For, If, Load, Require, Stmt, Store
from matrixlog.program.proofs.judge import Hazard
from matrixlog.program.walk import (
    arrays_made,
    arrays_read,
    arrays_written,
    assigned,
    expressions,
    jumps,
    parts,
    statements,
)

_EXTREMES = ("min", "max", "minimum", "maximum", "fmin", "fmax")


def by_winners(state: Planning, loop: For) -> Block | None:
    """Passes that find the iteration whose store is left in each cell, and one that lets it."""
    every = list(statements(loop.body))
    leaves = any(getattr(jump, "kind", "") != "continue" for jump in jumps(loop.body))
    if leaves or any(isinstance(s, nodes.Bind | nodes.HostCall) for s in every):
        return None
    appended = {s.array for s in every if isinstance(s, nodes.Append)}
    arrays = _contested(state, loop)
    if not arrays and not appended:
        return None
    if appended:  # The prover stops at an `append`, so it is asked about the loop without.
        before, (rest,) = state.program, edited((loop,), _without_append)
        assert isinstance(rest, For)
        state.swap(loop, (rest,))
        arrays, state.program = _contested(state, rest), before
    aliases, written = state.ranges.judge.aliases.within(loop), arrays_written(loop.body)
    if not arrays or any(a in written for a, _ in aliases.shared):
        return None

    guards = host_guards(loop, state.ranges)
    root = with_plain_tests(loop, arrays, state.ranges.judge.live[loop], state.fresh)
    (root,) = _with_own_nodes(root)
    state.swap(loop, (*guards, root))
    readers: Block = ()
    if split := without_readers(root, arrays, state.ranges):
        filling, reading = _with_own_nodes(*split)
        state.swap(root, (filling, reading))
        root, readers = filling, (reading,)
        arrays = [each for each in arrays if each in arrays_written(root.body)]
    found = _Passes(state, root, must_settle=bool(readers)).block(arrays)
    return None if found is None else (*guards, *found, *readers)


def _without_append(stmt: Stmt) -> Block | None:
    return () if isinstance(stmt, nodes.Append) else None


def _with_own_nodes(*loops: For) -> list[For]:
    """Copies that share no node, since what is proved of a node must hold for all its uses."""
    return [each for each in in_every_function(loops, tuple) if isinstance(each, For)]


def _contested(state: Planning, loop: For) -> list[Array]:
    """The arrays in which stores collide in a way that one atomic operation does not settle."""
    ranges = state.ranges
    hazards = [each for each in ranges.judgement(loop).hazards if not _is_atomic(each)]
    kinds = {h.array: h.question for h in hazards if h.question and h.question.kind != "anti"}
    arrays = [h.array for h in hazards if h.array in kinds and h.array]
    has_loops = any(isinstance(s, For) and not is_short(s) for s in statements(loop.body))
    by_data = any(each.verdict == "scatter" for each in ranges.judgement(loop).hazards)
    # A loop of steps overwrites cells too, and is better left to the host.
    return list(dict.fromkeys(arrays)) if by_data or not has_loops else []


def _is_atomic(hazard: Hazard) -> bool:
    if not (hazard.array and hazard.question and hazard.question.kind == "fold"):
        return False
    dtype = hazard.array.type.dtype
    is_word = dtype.kind in "iu" and dtype.itemsize == 4
    return is_word or hazard.question.earlier[0].fold not in _EXTREMES


class _Passes:
    def __init__(self, state: Planning, root: For, *, must_settle: bool) -> None:
        """`must_settle`: whether a later loop relies on a cell being written only once."""
        self.state, self.root, self.ranges = state, root, state.ranges
        self.must_settle = must_settle
        self.made: list[Stmt] = []
        self.changes: dict[Stmt, Block] = {}
        """What the last pass has in the place of the loop's statements."""
        self.gates: dict[Stmt, tuple[nodes.Expr, Block]] = {}
        """Each gate's test there, and the guards that open its body."""
        self.words: list[str] = []

    def block(self, arrays: list[Array]) -> Block | None:
        root, groups = self.root, dict[Array, list[Gate]]()
        for stmt in statements(root.body):
            gate = gate_of(stmt, root) if isinstance(stmt, If) else None
            if gate and gate.store.array in arrays:
                groups.setdefault(gate.store.array, []).append(gate)
        tested = _tested([gate for gates in groups.values() for gate in gates])
        _refuse_other_tests(root, [each for each in arrays if each not in tested])
        gated = {s for gates in groups.values() for g in gates for s in statements(g.branch.then)}
        loose = arrays_written(
            s for s in statements(root.body) if isinstance(s, Store) and s not in gated
        )
        last = [each for each in arrays if each in loose]
        if {*last} & arrays_read(root.body) or not all(map(self._add_gates, groups.values())):
            return None
        if not (self._add_last_writes(last) if last else groups):
            return None
        self.state.label(root.at, "winners", "; ".join(self.words))
        comment = f"Line {root.at.line}: only each cell's winner stores, so no stores collide."
        given = root.role or nodes.Role("", ())  # A scan's chunks stay apart as they were.
        role = nodes.Role("", (*given.comment, comment), given.apart)
        final = replace(root, body=self._last(root.body), role=role)
        return *_without_repeats(self.made), *_with_own_nodes(final)

    def _last(self, block: Block) -> Block:
        result: list[Stmt] = []
        for old in block:
            for stmt in self.changes.get(old) or (with_blocks(old, self._last),):
                if isinstance(stmt, If) and old in self.gates:
                    test, guards = self.gates[old]
                    stmt = replace(stmt, test=test, then=(*guards, *stmt.then))
                previous = result[-1] if result else None
                if old in self.changes and _is_same_branch(previous, stmt):
                    assert isinstance(previous, If) and isinstance(stmt, If)
                    stmt = replace(stmt, then=(*result.pop().then, *stmt.then))  # type: ignore[union-attr]
                result.append(stmt)
        return tuple(result)

    def _stands_alone(self, claims: For, tested: set[Array]) -> bool:
        """Whether a pass needs nothing that the loop computes in other iterations or arrays."""
        written = arrays_written(self.root.body) - arrays_made(self.root.body)
        carried = read_before_set(claims.body) & assigned(self.root.body)
        return not carried and not (arrays_read(claims.body) & written) - tested

    def _add_last_writes(self, arrays: list[Array]) -> bool:
        writes = LastWrites(self.root, arrays, self.ranges, self.state.fresh)
        first = writes.first_pass()
        self.made += [each.guard for each in writes.numberings.values()]
        self.made += [*writes.tables.values(), *_with_own_nodes(first)]
        self.changes |= writes.guarded()
        self.words.append(f"in {' and '.join(each.name for each in arrays)} the last write wins")
        return self._stands_alone(first, set())

    def _add_gates(self, gates: list[Gate]) -> bool:
        root, first = self.root, gates[0]
        prints = {footprint(each, root) for each in gates}
        overwrites = None not in prints and len(prints) == 1 and self._leave_no_trace(gates)
        contests = [each.contest for each in gates if each.contest]
        if len({each.rule for each in gates}) > 1 or not self._own_their_cells(gates):
            return False
        if contests and not overwrites:
            raise _seen_on_the_way(first)
        if not all(map(keys.can_be_ordered, contests)):
            name, at = first.store.array.label, first.store.at
            reason = f"rounds a key as it stores it in {name}, so the order decides which is left"
            raise Declined(reason, f"Give {name} the type of the keys.", at)
        if any(
            c.nan_wins and len(arrays_written(g.branch.then)) > 1
            for c, g in zip(contests, gates, strict=False)
        ):
            return False
        is_ranked = overwrites and not (contests or self.must_settle or self._always_settle(gates))
        claims = GateClaims(root, gates, self.ranges, self.state.fresh, is_ranked=is_ranked)
        passes = claims.passes()
        self.made += [claims.numbering.guard, *claims.best, claims.winners]
        self.made += [*_with_own_nodes(*passes), *claims.recheck(passes[-1])]
        for gate in gates:
            self.gates[gate.branch] = claims.has_won(gate), wrapping_alike(gate)
            if not (contests or is_ranked):
                self.changes[gate.store] = settles(gate), gate.store
        self.words.append(f"in {first.store.array.name} {claims.outcome}")
        return all(
            self._stands_alone(e, _tested(gates)) and self._is_blind(e, gates) for e in passes
        )

    def _is_blind(self, claims: For, gates: list[Gate]) -> bool:
        """Whether a pass needs nothing that is set according to who passed a gate."""
        branches = [each.branch for each in gates]
        escaping = assigned(branches) & {n for b in branches for n in self.ranges.judge.live[b]}
        stored = arrays_written(branches) - arrays_made(branches) - _tested(gates)
        return not (escaping & assigned(claims.body) or stored & arrays_read(claims.body))

    def _own_their_cells(self, gates: list[Gate]) -> bool:
        """Whether nothing but these gates, none inside another, touches the arrays they test."""
        tested = _tested(gates)
        every = list(statements(self.root.body, helpers=True))
        loads = [p for s in every for p in expressions(s) if isinstance(p, Load)]
        loads = [each for each in loads if each.array in tested]
        own = [p for g in gates for p in parts(g.test) if isinstance(p, Load) and p.array in tested]
        stores = {s for s in every if isinstance(s, Store) and s.array in tested}
        own_stores = {each.store for g in gates for each in (g.contest, g.vacancy) if each}
        inner = {s for g in gates for s in statements((*g.branch.then, *g.branch.otherwise))}
        is_nested = any(each.branch in inner for each in gates)
        return len(loads) == len(own) and stores == own_stores and not is_nested

    def _leave_no_trace(self, gates: list[Gate]) -> bool:
        """Whether nothing else in the loop can tell that an iteration led for a while."""
        inside = {s for gate in gates for s in statements(gate.branch.then)}
        stored = arrays_written(inside) - arrays_made(inside)
        outside = [
            s for s in statements(self.root.body) if isinstance(s, Store) and s not in inside
        ]
        return not (
            stored & (arrays_written(outside) | (arrays_read(self.root.body) - _tested(gates)))
            or any(assigned([g.branch]) & self.ranges.judge.live[g.branch] for g in gates)
        )

    def _always_settle(self, gates: list[Gate]) -> bool:
        checks = {gate.store: settles(gate) for gate in gates}
        if all(value_of(each.test) for each in checks.values()):
            return True
        state, before = self.state, self.state.program
        state.swap(
            self.root,
            edited(
                (self.root,),
                lambda s: (checks[s], s) if isinstance(s, Store) and s in checks else None,
            ),
        )
        holds = all(map(state.ranges.always_holds, checks.values()))
        state.program = before
        return holds


def _refuse_other_tests(root: For, arrays: list[Array]) -> None:
    """Raises for an `if` that tests a cell and stores into it, but is no gate."""
    for branch in (stmt for stmt in statements(root.body) if isinstance(stmt, If)):
        cells = {p for p in parts(branch.test) if isinstance(p, Load) and p.array in arrays}
        stored = {Load(s.array, s.index) for s in branch.then if isinstance(s, Store)}
        if cells and cells <= stored:
            names = " and ".join(sorted(each.array.label for each in cells))
            reason = (
                f"tests and then changes a cell of {names} that iterations share, in a way for "
                "which the order of the iterations may matter"
            )
            advice = (
                "Compare one key with the cell and store that key, as in `if z < depth[k]: "
                "depth[k] = z`, or test only whether the cell is still empty."
            )
            raise Declined(reason, advice, branch.at)


def _seen_on_the_way(gate: Gate) -> Declined:
    name = gate.store.array.label
    reason = (
        f"tests a cell of {name} that iterations share, and the result depends on those that "
        "pass for a while, not only on the one that is left"
    )
    advice = (
        f"Under the test, only store, always to the same arrays, at the index used for {name}. "
        "Work out anything else in a second loop."
    )
    return Declined(reason, advice, gate.branch.at)


def _tested(gates: list[Gate]) -> set[Array]:
    return {each.store.array for gate in gates for each in (gate.contest, gate.vacancy) if each}


def _is_same_branch(first: Stmt | None, second: Stmt) -> bool:
    """Whether two stores stand under one test of their winner, with nothing between."""
    return (
        isinstance(first, If)
        and isinstance(second, If)
        and first.test == second.test
        and not (first.otherwise or second.otherwise)
    )


def _without_repeats(block: list[Stmt]) -> list[Stmt]:
    return list({s.test if isinstance(s, Require) else s: s for s in block}.values())
