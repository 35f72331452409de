"""The passes that find each cell's winner, and the tests by which the loop then knows it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce

from matrixlog.draft.plan.editing import Namer, edited, invariance, with_blocks
from matrixlog.draft.plan.kernels import seems_narrow
from matrixlog.draft.plan.slices import sliced
from matrixlog.draft.plan.winners import keys
from matrixlog.draft.plan.winners.checks import Checks
from matrixlog.draft.plan.winners.gates import Gate
from matrixlog.draft.ranges import Ranges
from matrixlog.program.build import (
    ONE,
    ZERO,
    all_of,
    apply,
    cast,
    conjuncts,
    const,
    minus,
    negated,
    plus,
    times,
    trips_of,
    value_of,
)
from matrixlog.program.nodes import (
    ASSUMED,
    Allocate,
    Array,
    Block,
    Dim,
    Expr,
    For,
    If,
    Load,
    Op,
    Place,
    Require,
    Role,
    Stmt,
    Store,
    Var,
    While,
)
from matrixlog.program.scalars import INT, Type
from matrixlog.program.walk import arrays_made, expressions, operands, statements

MAX_ITERATIONS = 2**30 - 1
"""A winner's number is an `i32`, whose upper half is for writes that leave a cell empty."""
_LAST_RANK = const(2 * MAX_ITERATIONS)
_OTHER = {"min": "max", "max": "min"}
_ROUNDED = ("multiply", "divide", "power", "square")
"""The operations that a compiler may fuse with a sum."""


@dataclass(frozen=True)
class Numbering:
    """Numbers the iterations of the outer loops, in order. Those further in stay in one piece."""

    loops: list[For]
    is_single: bool
    """Whether one number comes to one gate at most once."""

    @staticmethod
    def of(root: For, sites: list[Stmt], ranges: Ranges) -> "Numbering":
        """Takes in every loop over the data that is around all the sites, so that it can spread."""
        loops, is_invariant = [root], invariance(root)
        for each in statements(root.body):
            if not isinstance(each, For | While) or not {*sites} & {*statements(each.body)}:
                continue
            if (
                not isinstance(each, For)
                or not {*sites} <= {*statements(each.body)}
                or not all(map(is_invariant, (each.start, each.stop, each.step)))
                or (seems_narrow(each, ranges) and not all(seems_narrow(k, ranges) for k in loops))
            ):
                return Numbering(loops, False)
            loops.append(each)
        return Numbering(loops, len(sites) == 1)

    @property
    def number(self) -> Expr:
        result: Expr = ZERO
        for loop in self.loops:
            step = value_of(loop.step)
            done = minus(loop.index, loop.start)
            done = (
                times(loop.step, done)
                if step in (1, -1)
                else apply("floor_divide", done, loop.step)
            )
            result = plus(times(result, trips_of(loop)), done)
        return result

    @property
    def guard(self) -> Require:
        counts = [trips_of(each) for each in self.loops]
        test = apply("le", reduce(times, counts), const(MAX_ITERATIONS))
        return Require(test, ASSUMED, "the loop has under 2**30 iterations", self.loops[0].at)


def table(name: str, of: Type, model: Array, ndim: int, operator: str, at: Place) -> Allocate:
    """Makes an array like the first axes of `model`, for `min` or `max` to gather into."""
    shape = tuple(Dim(model, axis) for axis in range(ndim))
    nothing = const(keys.extreme(of, _OTHER[operator]))
    return Allocate(Array(name, of, ndim, "temporary"), shape, nothing, at)


def gathered(array: Array, index: tuple[Expr, ...], operator: str, term: Expr, at: Place) -> Store:
    return Store(array, index, apply(operator, Load(array, index, at), cast(term, array.type)), at)


class GateClaims:
    """For the gates of one array. Each pass tests them against the cells as they were at first."""

    def __init__(
        self, root: For, gates: list[Gate], ranges: Ranges, fresh: Namer, *, is_ranked: bool
    ) -> None:
        """`is_ranked`: whether a store may leave its cell empty, so that a later one passes too."""
        self.root, self.gates, self.ranges, self.is_ranked = root, gates, ranges, is_ranked
        self.checks = Checks(ranges, fresh, is_certain=False)
        self.numbering = Numbering.of(root, [each.branch for each in gates], ranges)
        contest, array, at = gates[0].contest, gates[0].store.array, root.at
        self.order = "max" if contest and contest.ties_win else "min"
        self.words: dict[Gate, list[Expr]] = {gate: [] for gate in gates}
        self.best: list[Allocate] = []
        if contest:
            is_one = keys.has_one_word([each.contest for each in gates if each.contest], ranges)
            self.words = {g: keys.words(g.contest, is_one=is_one) for g in gates if g.contest}
            label = f"{array.name}_{contest.operator}"
            self.best = [
                table(fresh(label + part), word.type, array, array.ndim, contest.operator, at)
                for part, word in zip(
                    [""] if is_one else ["_high", "_low"], self.words[gates[0]], strict=True
                )
            ]
        name = fresh(f"{array.name}_winner")
        self.winners = table(name, keys.INT32, array, array.ndim, self.order, at)
        self.fresh = fresh

    def passes(self) -> list[For]:
        """One for each word of the key, and one for the number among those with the best key."""
        return [self._pass(k) for k in range(len(self.best) + 1)]

    def _pass(self, word: int) -> For:
        wanted: list[Stmt] = []
        gates = {each.branch: each for each in self.gates}

        def keep(made: Iterable[Stmt]) -> Block:
            block = tuple(made)
            wanted.extend(statements(block))
            return block

        def claim(stmt: Stmt) -> Block | None:
            if not isinstance(stmt, If) or stmt not in gates:
                return None
            gate, tests = gates[stmt], conjuncts(stmt.test)
            if word == 0 and (gate.contest or self.is_ranked):
                body = *keep(wrapping_alike(gate)), *self._checked(gate, stmt.then, keep)
            else:
                body = keep(self._claim(gate, word))
            # Python comes to a later condition only while the cell is still open to this iteration.
            for k in range(len(tests) - 1, tests.index(gate.test), -1) if word == 0 else ():
                if checks := keep(self.checks.of_expression(tests[k], stmt.at)):
                    body, tests = (*checks, If(all_of(*tests[k:]), body, (), stmt.at)), tests[:k]
            return (If(all_of(*tests), body, (), stmt.at),)

        (whole,) = edited((self.root,), claim)
        assert isinstance(whole, For)
        return replace(sliced(whole, wanted), role=self._role(word))

    def _role(self, word: int) -> Role:
        store, contest = self.gates[0].store, self.gates[0].contest
        why = (
            f"Line {store.at.line}: iterations may meet at a cell of {store.array.name}, where "
            f"{self.outcome}."
        )
        if word < len(self.best):
            half = "" if len(self.best) == 1 else ("the upper half of ", "the lower half of ")[word]
            found = f"{half}each cell's best key, as an integer"
            return Role(f"find_{self.best[word].array.name}", (why, f"This pass finds {found}."))
        which = f"{'last' if self.order == 'max' else 'first'} iteration"
        found = f"the {which} that has that key" if contest else f"the {which} to fill each cell"
        found += ", or else the last to leave it empty" * self.is_ranked
        return Role(f"find_{self.winners.array.name}", (why, f"This pass finds {found}."))

    @property
    def outcome(self) -> str:
        """Who wins, in words."""
        if (contest := self.gates[0].contest) is None:
            return "the first write wins"
        best = "least" if contest.operator == "min" else "greatest"
        return f"the {best} key wins, and of equals the {'last' if contest.ties_win else 'first'}"

    def _checked(self, gate: Gate, block: Block, keep: Callable[[Iterable[Stmt]], Block]) -> Block:
        """What the gate lets through, with only its errors kept and the claim for its store."""
        checks, private = self.checks, arrays_made(gate.branch.then)

        def rule(stmt: Stmt) -> Block | None:
            if isinstance(stmt, Require):
                return keep([checks.require(stmt.test, stmt.error, stmt.message, stmt.at)])
            own = [each for each in operands(stmt) if not isinstance(each, Array)]
            own = own[1:] if isinstance(stmt, Store) else own
            made = [check for each in own for check in checks.of_expression(each, stmt.at)]
            if isinstance(stmt, Store):
                if gate.contest and gate.vacancy and stmt is gate.store:
                    # Python may not work the key out where the cell is vacant.
                    made += checks.of_expression(gate.contest.key, stmt.at)
                made += self._guards(gate, stmt)
                if not (gate.contest and stmt is gate.store):
                    made += [*checks.of_index(stmt), *checks.of_value(stmt)]
                made += self._claim(gate, 0) if stmt is gate.store else ()
                return *keep(made), *[stmt] * (stmt.array in private)
            return *keep(made), with_blocks(stmt, lambda inner: edited(inner, rule))

        return edited(block, rule)

    def _guards(self, gate: Gate, store: Store) -> Iterator[Require]:
        """What must hold for the last of the leaders to be the one that the passes find."""
        contest, vacancy, name = gate.contest, gate.vacancy, store.array.label
        if contest and vacancy and store is vacancy.store:
            yield settles(gate)
        if not contest or store is not contest.store:
            return
        if fits := self.checks.fits(store.value, store.array):
            yield Require(fits, ASSUMED, f"whatever may be stored in {name} fits it", store.at)
        numbers = [contest.key] * (contest.is_negated or bool(vacancy))
        numbers += [contest.rival] * contest.is_negated
        if tests := [negated(apply("isnan", e)) for e in numbers if not e.type.is_integral]:
            yield Require(all_of(*tests), ASSUMED, f"no NaN is compared with {name}", store.at)

    def _claim(self, gate: Gate, word: int) -> Block:
        index, at, words = gate.store.index, gate.store.at, self.words[gate]
        if gate.contest and word < len(words):
            claim = gathered(self.best[word].array, index, gate.contest.operator, words[word], at)
        else:
            rank = self.numbering.number
            if gate.vacancy and self.is_ranked:
                rank = apply("if", gate.vacancy.after_store, minus(_LAST_RANK, rank), rank)
            claim = gathered(self.winners.array, index, self.order, rank, at)
        ties = [
            apply("eq", own, Load(best.array, index, at))
            for own, best in zip(words[:word], self.best, strict=False)
        ]
        return (If(all_of(*ties), (claim,), (), at),) if ties else (claim,)

    def has_won(self, gate: Gate) -> Expr:
        """The gate's whole test, as the last pass makes it."""
        winner, number = (
            Load(self.winners.array, gate.store.index, gate.store.at),
            self.numbering.number,
        )
        mine = apply("eq", winner, number)
        if self.is_ranked:
            mine = apply("or", mine, apply("eq", winner, minus(_LAST_RANK, number)))
        own = [mine] if self.numbering.is_single else [mine, gate.test]
        tests = conjuncts(gate.branch.test)
        return all_of(*(part for each in tests for part in (own if each is gate.test else [each])))

    def recheck(self, first: For) -> Block:
        """Raises if a cell has a best key and no winner, where a pass works the key out in floats.

        A compiler may fuse a product and a sum in one kernel and not in the next.
        """
        computes = any(
            isinstance(part, Op) and part.type.family == "float" and part.meaning in _ROUNDED
            for stmt in statements(first.body, helpers=True)
            for part in expressions(stmt)
        )
        if not (computes and self.best):
            return ()
        at, winners, best = self.root.at, self.winners, self.best[0]
        index = tuple(Var(self.fresh("cell"), INT) for _ in winners.shape)
        is_unclaimed, is_unkeyed = (
            apply("eq", Load(each.array, index, at), each.fill)  # type: ignore[arg-type]
            for each in (winners, best)
        )
        message = "the device works out a key alike in every pass"
        body: Stmt = Require(apply("or", is_unkeyed, negated(is_unclaimed)), ASSUMED, message, at)
        for variable, length in reversed(list(zip(index, winners.shape, strict=True))):
            body = For(variable, ZERO, length, ONE, (body,), at, is_implicit=True)
        return (body,)


def settles(gate: Gate) -> Require:
    """That the store fills its cell, so that no later iteration finds it empty."""
    assert gate.vacancy is not None
    store = gate.vacancy.store
    message = f"what is stored in {store.array.label} does not leave the cell looking empty"
    return Require(negated(gate.vacancy.after_store), ASSUMED, message, store.at)


def wrapping_alike(gate: Gate) -> Block:
    """A negative index that is used on arrays of two lengths names cells that do not correspond."""
    own, found = gate.store, dict[Expr, Require]()
    for store in statements(gate.branch.then):
        if not isinstance(store, Store) or store.array in {own.array} | arrays_made([gate.branch]):
            continue
        for axis, index in enumerate(store.index) if {*own.index} <= {*store.index} else ():
            if index in own.index:
                lengths = Dim(store.array, axis), Dim(own.array, own.index.index(index))
                test = apply("or", apply("ge", index, ZERO), apply("eq", *lengths))
                names = f"{store.array.label} and {own.array.label}"
                message = f"{names} have one length where an index is negative"
                found[test] = Require(test, ASSUMED, message, store.at)
    return tuple(found.values())
