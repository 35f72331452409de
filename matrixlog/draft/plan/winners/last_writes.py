"""Stores such as `out[index[i]] = x[i]` into arrays that the loop never reads: the last wins."""

from dataclasses import dataclass, replace

from matrixlog.draft.plan.editing import Namer, edited
from matrixlog.draft.plan.slices import sliced
from matrixlog.draft.plan.winners import keys
from matrixlog.draft.plan.winners.checks import Checks
from matrixlog.draft.plan.winners.claims import Numbering, gathered, table
from matrixlog.draft.ranges import Ranges
from matrixlog.program.build import apply
from matrixlog.program.nodes import Allocate, Array, Block, Expr, For, If, Load, Role, Stmt, Store
from matrixlog.program.walk import assigned, blocks, jumps, statements, variables


@dataclass(frozen=True)
class _Site:
    """A store, or a loop that stores a whole row: `out[k, :] = ...`."""

    stmt: Stmt
    store: Store
    index: tuple[Expr, ...]
    """The axes that tell the winner."""


class LastWrites:
    def __init__(self, root: For, arrays: list[Array], ranges: Ranges, fresh: Namer) -> None:
        self.root, self.ranges = root, ranges
        self.checks = Checks(ranges, fresh, is_certain=True)
        self.sites = {array: self._sites(array) for array in arrays}
        self.tables: dict[Array, Allocate] = {}
        """Arrays that are always stored into together, at one index, share their winners."""
        self.numberings: dict[Array, Numbering] = {}
        self._leaders: list[Array] = []
        for array, sites in self.sites.items():
            leader = next((each for each in self._leaders if self._go_together(each, array)), None)
            if leader:
                self.tables[array] = self.tables[leader]
                self.numberings[array] = self.numberings[leader]
                continue
            name, ndim = fresh(f"{array.name}_writer"), len(sites[0].index)
            self.tables[array] = table(name, keys.INT32, array, ndim, "max", root.at)
            self.numberings[array] = Numbering.of(root, [each.stmt for each in sites], ranges)
            self._leaders.append(array)

    def _sites(self, array: Array) -> list[_Site]:
        every = list(statements(self.root.body))
        stores = [s for s in every if isinstance(s, Store) and s.array is array]
        rows = [
            _Site(loop, store, store.index[:-1])
            for store in stores
            for loop in every
            if isinstance(loop, For) and loop.body == (store,) and self._is_whole_row(loop, store)
        ]
        return rows if len(rows) == len(stores) else [_Site(s, s, s.index) for s in stores]

    def _is_whole_row(self, loop: For, store: Store) -> bool:
        *first, last = store.index
        if not first or last != loop.index or loop.index.name in variables(*first):
            return False
        run = self.ranges.runs[loop]
        lengths = next(each.lengths for each in run.accesses() if each.node is store)
        is_whole = self.ranges.symbols.both(run.index == run.iteration, run.trips == lengths[-1])
        # An empty row would be claimed, and its index tested, where Python tests none.
        return self.ranges.symbols.implies(run.inside, is_whole) and (
            loop.is_implicit or self.ranges.symbols.implies(run.when, run.trips > 0)
        )

    def _go_together(self, first: Array, second: Array) -> bool:
        mine, its = self.sites[first], self.sites[second]
        lengths = self.ranges.runs[self.root].entry.lengths
        if len(mine) != len(its) or first not in lengths or second not in lengths:
            return False
        pairs = list(zip(lengths[first], lengths[second], strict=False))[: len(mine[0].index)]
        when = self.ranges.runs[self.root].when
        return all(map(self._are_adjacent, mine, its)) and all(
            self.ranges.symbols.implies(when, a == b) for a, b in pairs
        )

    def _are_adjacent(self, first: _Site, second: _Site) -> bool:
        """Whether whatever comes to one comes to the other, with the same index."""
        for stmt in statements([self.root]):
            for block in blocks(stmt):
                if first.stmt in block and second.stmt in block:
                    start, stop = sorted(map(block.index, (first.stmt, second.stmt)))
                    between = block[start:stop]
                    is_changed = assigned(between) & variables(*first.index)
                    return first.index == second.index and not (is_changed or any(jumps(between)))
        return False

    def first_pass(self) -> For:
        """Finds the last iteration to store into each cell."""
        claims = {
            site.stmt: gathered(
                self.tables[array].array, site.index, "max", numbering.number, site.store.at
            )
            for array in self._leaders
            for numbering in [self.numberings[array]]
            for site in self.sites[array]
        }
        (whole,) = edited((self.root,), lambda s: (claims[s],) if s in claims else None)
        assert isinstance(whole, For)
        names = " and ".join(array.name for array in self.sites)
        comment = (
            f"Line {whole.at.line}: iterations may store into one cell of {names}, where the last "
            "write wins.",
            "This pass finds the last iteration to store into each cell.",
        )
        role = Role(f"find_{self.tables[self._leaders[0]].array.name}", comment)
        return replace(sliced(whole, claims.values()), role=role)

    def guarded(self) -> dict[Stmt, Block]:
        """What becomes of each store in the last pass. A loser still raises what it would."""
        found: dict[Stmt, Block] = {}
        for array, sites in self.sites.items():
            for site in sites:
                store, checks = site.store, tuple(self.checks.of_value(site.store))
                if checks and site.stmt is not store:
                    checks = edited((site.stmt,), lambda s: checks if s is store else None)  # noqa: B023
                winner = Load(self.tables[array].array, site.index, store.at)
                has_won = apply("eq", winner, self.numberings[array].number)
                found[site.stmt] = *checks, If(has_won, (site.stmt,), (), store.at)
        return found
