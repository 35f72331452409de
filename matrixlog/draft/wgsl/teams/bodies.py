"""Prints the body of an iteration that a team runs together.

Every invocation must reach every barrier, so none may return early. An iteration that ends early,
or fails, clears a flag, and whatever follows is run under a guard.
"""

from collections.abc import Iterator
from functools import partial
from itertools import groupby, takewhile

from matrixlog.draft.plan.kernels import Choice
from matrixlog.draft.shape.shared_loops import SharedLoop
from matrixlog.draft.shape.teams import Teams, has_effects
from matrixlog.draft.wgsl.bodies import Body, indented
from matrixlog.draft.wgsl.code import Code, binary, call, integer
from matrixlog.draft.wgsl.entries import Entry
from matrixlog.draft.wgsl.reductions import IDENTITIES
from matrixlog.draft.wgsl.teams.folds import TeamFolds
from matrixlog.draft.wgsl.teams.pieces import Pieces, Shares
from matrixlog.draft.wgsl.teams.tiles import Tile
from matrixlog.program.build import const, value_of
from matrixlog.program.folds import Fold
from matrixlog.program.nodes import Assign, Block, For, If, Load, Require, Stmt, Store, While
from matrixlog.program.scalars import INT
from matrixlog.program.walk import jumps, statements

_STORAGE_BARRIER = "storageBarrier(); // Other members are done with the cells that come next."

Guard = tuple[str, ...]
"""Tests that must all hold."""


def guarded(guard: Guard, lines: list[str]) -> list[str]:
    return [f"if {' && '.join(guard)} {{", *indented(lines), "}"] if guard and lines else lines


class TeamBody(Body):
    def __init__(self, entry: Entry, teams: Teams) -> None:
        super().__init__(entry, None)
        self.teams, self.folds = teams, TeamFolds(entry, teams.axis)
        self.member = Code(f"i32(id.{self.folds.axis})", "i32")
        self.going = self.module.local("going")
        self.counts = [entry.count(self, loop) for loop in entry.kernel.loops]
        self.pieces = Pieces(entry, self.folds, self.counts) if teams.may_split else None
        self.may_stop = self.has_leader = False
        """Whether `going` and `leads` have been used, and so must be declared."""
        self._is_replicated = True
        """Whether all members run the statement that is being printed, and in the same way."""
        self._may_return = False
        self._turns: dict[Stmt, tuple[str, For]] = {}
        """For each site of a choice, the variable that notes when it last ran, and in what loop."""
        self.starts: dict[For, Code] = {}
        """For each shared loop, the index that the leader begins with."""
        self._tile: Tile | None = None

    @property
    def leads(self) -> str:
        """The variable that tells the leader of a team from the other members."""
        self.has_leader = True
        return self.module.local("leads")

    def iteration(self, *, is_last: bool) -> list[str]:
        """With `is_last` no barrier follows, so all but the leader return when they are done."""
        body, teams = self.entry.kernel.body, self.teams
        end = len(body)
        while is_last and body[end - 1] in teams.alone and body[end - 1] not in teams.barriers:
            end -= 1
        if self.pieces:
            end = body.index(next(iter(teams.shared))) + 1
        lines, guard = self._together(body[:end], body[end:], ())
        if tail := body[end:]:
            if tail[0] in teams.barriers or (self.pieces and teams.barriers):
                lines.append(_STORAGE_BARRIER)
            stops = " || ".join(f"!{each}" for each in (self.leads, *guard) if each != "inside")
            lines += [f"if {stops} {{", "    return;", "}"]
            if self.pieces:
                lines += self.pieces.leaving(self._shares_of(*teams.shared.values()), "return;")
            self._is_replicated, self._may_return = False, True
            lines += self.sequence(tail, ())
        return [f"var {self.going} = true;"] * self.may_stop + lines

    def _together(self, block: Block, later: Block, guard: Guard) -> tuple[list[str], Guard]:
        """The lines, and the guard of what comes after them."""
        lines, done = list[str](), 0
        for run in self._runs(block):
            done += len(run)
            first, rest = run[0], (*block[done:], *later)
            lines += [_STORAGE_BARRIER] * (first in self.teams.barriers)
            is_alone = first in self.teams.alone
            if guard or is_alone or self._holds_shared(first):
                lines += self.declarations(run, rest)
            if first in self.teams.shared:
                shared = self.teams.shared[first]
                is_once = has_effects(run, self.entry.kernel) and "inside" not in guard
                own = ("inside",) * is_once + guard
                lines += self._shared(shared, own)
                # The folds of an invocation past the end are then not those of its iteration.
                guard = own if shared.variables else guard
            elif isinstance(first, If) and self._holds_shared(first):
                branch, guard = self._shared_branch(first, rest, guard)
                lines += branch
            elif is_alone:
                self._is_replicated = False
                own = (self.leads, *(each for each in guard if each != "inside"))
                lines += guarded(own, self.block(run))
                self._is_replicated = True
            elif guard:
                lines += guarded(guard, self.block(run))
            elif self._may_leave(first):
                lines += self.declarations(run, rest) + super().sequence(run, rest)
            else:
                lines += super().sequence(run, rest)
            if any(map(self._may_leave, run)) and self.going not in guard:
                guard = (*guard, self.going)
        return lines, guard

    def _runs(self, block: Block) -> Iterator[Block]:
        """The block in stretches that the same members run, with no barrier or way out inside."""
        number, keys = 0, []
        for before, stmt in zip((None, *block), block, strict=False):
            number += stmt in self.teams.barriers or self._holds_shared(stmt)
            if before is not None:
                is_alone = before in self.teams.alone
                number += self._holds_shared(before) or is_alone != (stmt in self.teams.alone)
                number += not is_alone and (self._may_leave(before) or self._may_leave(stmt))
            keys.append(number)
        for _, run in groupby(zip(keys, block, strict=True), key=lambda pair: pair[0]):
            yield tuple(stmt for _, stmt in run)

    def _holds_shared(self, stmt: Stmt) -> bool:
        return any(each in self.teams.shared for each in statements([stmt]))

    def _may_leave(self, stmt: Stmt) -> bool:
        """Whether the statement can end the whole iteration."""
        may_fail = any(isinstance(each, Require) for each in statements([stmt]))
        return may_fail or (not self._loops and any(jumps([stmt])))

    def _shared_branch(self, branch: If, later: Block, guard: Guard) -> tuple[list[str], Guard]:
        self.at, taken = branch.at, self.fresh("taken")
        test = self.test(branch.test)
        for each in reversed(guard):
            test = binary(Code(each, "bool"), "&&", test)
        lines, after = [f"let {taken} = {test.text};"], guard
        for block, own in ((branch.then, taken), (branch.otherwise, f"!{taken}")):
            outer = dict(self.locals)
            inner, left = self._together(block, later, (*guard, own))
            self.locals = outer
            lines += ["{", *indented(inner), "}"] if inner else []
            after += tuple(each for each in left if each != own and each not in after)
        return lines, after

    def _shared(self, shared: SharedLoop, guard: Guard) -> list[str]:
        """The loop, between the starting of the members' shares and their combining."""
        lines, fresh_starts = [], []
        for fold in shared.sums:
            if fold.operator in IDENTITIES and not self._starts_as_identity(fold, shared.loop):
                own = self.variable(fold.variable)
                identity = const(IDENTITIES[fold.operator])
                start = self.as_type(identity, fold.variable.type, own.carrier)
                fresh_starts.append(f"{own.text} = {start.text};")
        others = f"id.{self.folds.axis} > 0" + " || GATHERS" * bool(self.pieces)
        lines += guarded((others,), fresh_starts)
        turns = [self.fresh(f"{each.variables[0].name}_turn") for each in shared.choices]
        for choice, turn in zip(shared.choices, turns, strict=True):
            self._turns |= dict.fromkeys(choice.sites, (turn, shared.loop))
            lines.append(f"var {turn} = -1;")
        self._is_replicated = False
        if shared.tile:
            self._tile = Tile(self, shared)
            loop, self._tile = self._tile.lines(guard), None
        else:
            loop = guarded(guard, list(self._statement(shared.loop)))
        self._is_replicated = True
        if self.pieces:
            self.pieces.choices = [
                (choice, [Code(turn, "i32"), *map(self.variable, choice.variables)])
                for choice, turn in zip(shared.choices, turns, strict=True)
            ]
            loop = self.pieces.or_gathering(self._shares_of(shared), loop, partial(guarded, guard))
        lines += loop
        for fold in shared.sums:
            own = self.variable(fold.variable)
            whole = self.folds.fold(fold.operator, fold.variable.type, own)
            lines.append(f"{own.text} = {whole.text};")
        for choice, turn in zip(shared.choices, turns, strict=True):
            lines += self._choose(choice, Code(turn, "i32"))
        return lines

    def _shares_of(self, shared: SharedLoop) -> Shares:
        return [(fold, self.variable(fold.variable)) for fold in shared.sums]

    def _starts_as_identity(self, fold: Fold, loop: For) -> bool:
        """Whether the variable is always 0, or whatever changes nothing, when the loop begins."""
        body = self.entry.kernel.body
        before = takewhile(lambda each: each is not loop, statements(body))
        return all(
            value_of(each.value) == IDENTITIES[fold.operator]
            for each in before
            if isinstance(each, Assign) and each.target.name == fold.variable.name
        )

    def cell(self, node: Load | Store) -> str:
        tiled = self._tile.cell(node) if self._tile and isinstance(node, Load) else None
        return tiled or super().cell(node)

    def _choose(self, choice: Choice, turn: Code) -> list[str]:
        """Finds the iteration whose choice the loop would have kept, and gives all its values."""
        lines, rule, running = [], "max", turn
        if choice.contest and (contest := choice.contest.contest):
            variable = choice.variables[0]
            own, best = self.variable(variable), self.fresh(f"team_{variable.name}")
            operator = contest.operator + "imum" * choice.nan_wins
            lines = [f"let {best} = {self.folds.fold(operator, variable.type, own).text};"]
            rule, never = ("max", -1) if contest.ties_win else ("min", 2**31 - 1)
            has_it = binary(own, "==", Code(best, own.carrier))
            if choice.nan_wins:
                has_it = binary(has_it, "||", self.helper("is_nan", own.carrier, own, gives="bool"))
            running = call(
                "select", "i32", f"{never:#x}" if never > 0 else integer(never), turn, has_it
            )
        lines.append(f"{turn.text} = {self.folds.fold(rule, INT, running).text};")
        kept = [self.variable(each) for each in choice.variables]
        kept += [self.entry.orders[choice.sites[0]]] if choice.sites[0] in self.entry.orders else []
        return lines + [f"{each.text} = {self.folds.pick(each, turn.text).text};" for each in kept]

    def sequence(self, block: Block, later: Block) -> list[str]:
        """After a statement that may end the iteration, the rest must be skipped."""
        stops = [k for k, stmt in enumerate(block) if self._may_leave(stmt)]
        if self._may_return or not stops:
            return super().sequence(block, later)
        head, rest = block[: stops[0] + 1], block[stops[0] + 1 :]
        lines = super().sequence(head, (*rest, *later))
        if not self._loops:
            return lines + guarded((self.going,), self.block(rest))
        if any(
            isinstance(each, For | While) and self._may_leave(each) for each in statements(head)
        ):
            lines += [f"if !{self.going} {{", "    break;", "}"]
        return lines + self.sequence(rest, later)

    def leave(self) -> list[str]:
        if self._may_return:
            return super().leave()
        self.may_stop = True
        return [f"{self.going} = false;", *["break;"] * bool(self._loops)]

    def _statement(self, stmt: Stmt) -> Iterator[str]:
        is_update = isinstance(stmt, Store | Assign) or stmt in self.entry.atomic_contests
        if self._is_replicated and is_update and has_effects((stmt,), self.entry.kernel):
            yield from guarded((self.leads,), list(super()._statement(stmt)))
        elif isinstance(stmt, For) and any(
            stmt is each.divided for each in self.teams.shared.values()
        ):
            yield from self._divided(stmt)
        else:
            yield from super()._statement(stmt)
        if stmt in self._turns:
            turn, loop = self._turns[stmt]
            index, start = self.locals[loop.index.name], self.starts[loop]
            number = index if start.value == 0 else binary(index, "-", start)
            number = number if index.carrier == "i32" else call("i32", "i32", number)
            yield f"{turn} = {number.text};"

    def _divided(self, loop: For) -> list[str]:
        lines, start, stop, _ = self.range_of(loop, is_strided=True)
        if not start.is_abstract and any(each is loop for _, each in self._turns.values()):
            name = self.fresh(f"{loop.index.name}_start")
            lines.append(f"let {name} = {start.text};")
            start = Code(name, start.carrier)
        self.starts[loop], carrier = start, start.carrier
        member, stride = self.member, self.folds.size + " * PIECES" * bool(self.pieces)
        if carrier != "i32":
            member, stride = (
                Code(f"{carrier}(id.{self.folds.axis})", carrier),
                f"{carrier}({stride})",
            )
        first = member if start.value == 0 else binary(start, "+", member)
        test = binary(Code(self.spelling(loop.index.name), carrier), "<", stop)
        return lines + self.counted(loop, first, test, f" += {stride}")
