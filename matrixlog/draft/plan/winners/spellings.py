"""Brings the ways to write a conditional update to one form: `if test of the cell: store`."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from matrixlog.draft.plan.editing import Namer, with_blocks
from matrixlog.draft.plan.guards import certain_loads
from matrixlog.program.build import ONE, all_of, apply, conjuncts, negated, terms
from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import (
    Array,
    Assign,
    Block,
    Const,
    Dim,
    Expr,
    For,
    If,
    Jump,
    Load,
    Op,
    Stmt,
    Store,
    Var,
    While,
)
from matrixlog.program.walk import (
    arrays_made,
    arrays_read,
    arrays_written,
    assigned,
    parts,
    rewritten,
    statements,
    substituted,
    variables,
    variables_read,
    with_expressions,
)

_RELATIONS = {
    **dict.fromkeys(("min", "minimum", "fmin"), "lt"),
    **dict.fromkeys(("max", "maximum", "fmax"), "gt"),
}


def with_plain_tests(
    loop: For, arrays: Collection[Array], live: Collection[str], fresh: Namer
) -> For:
    """The same loop, with each update of these arrays in that form. `live` are read after it."""
    return replace(loop, body=_Speller(loop, arrays, live, fresh).block(loop.body, is_last=True))


class _Speller:
    def __init__(
        self, loop: For, arrays: Collection[Array], live: Collection[str], fresh: Namer
    ) -> None:
        self.loop, self.arrays, self.fresh = loop, set(arrays), fresh
        self.outlive = {*live, *read_before_set(loop.body)}

    def block(self, block: Block, *, is_last: bool) -> Block:
        """`is_last`: whether nothing follows the block in its iteration."""
        if not block:
            return ()
        stmt, rest = block[0], block[1:]
        if isinstance(stmt, Assign) and (inlined := self._inlined(stmt, rest)):
            return self.block(inlined, is_last=is_last)
        if isinstance(stmt, Store) and stmt.array in self.arrays:
            if named := self._with_index_named(stmt.index, block):
                return self.block(named, is_last=is_last)
            if new := self._as_test(stmt):
                return *new, *self.block(rest, is_last=is_last)
        if isinstance(stmt, If) and self._tests_a_cell(stmt):
            if is_last and stmt.then and _is_continue(stmt.then[-1]):
                stmt = If(stmt.test, stmt.then[:-1], (*stmt.otherwise, *rest), stmt.at)
                rest = ()
            stmt = _with_keys_spelled_out(self._with_the_store_first(stmt))
            if named := self._with_cell_named(stmt, rest):
                return self.block(named, is_last=is_last)
        is_end = isinstance(stmt, For | While) or (is_last and not rest)
        stmt = with_blocks(stmt, lambda inner: self.block(inner, is_last=is_end))
        return stmt, *self.block(rest, is_last=is_last)

    def _tests_a_cell(self, branch: If) -> bool:
        return any(isinstance(p, Load) and p.array in self.arrays for p in parts(branch.test))

    def _with_the_store_first(self, branch: If) -> If:
        tested = {p.array for p in parts(branch.test) if isinstance(p, Load)} & self.arrays
        if not tested & arrays_written(branch.then) and tested & arrays_written(branch.otherwise):
            branch = If(negated(branch.test), branch.otherwise, branch.then, branch.at)
        while not branch.otherwise and len(branch.then) == 1:
            inner = branch.then[0]
            if not isinstance(inner, If) or inner.otherwise:
                break
            branch = replace(branch, test=all_of(branch.test, inner.test), then=inner.then)
        return branch

    def _with_index_named(self, index: tuple[Expr, ...], block: Block) -> Block | None:
        """Works out `key[i]` or `int(x)` once. The prover would not know it for the same again."""
        written = arrays_written(self.loop.body) | arrays_made(self.loop.body)
        at = block[0].at
        for part in index:
            first = Assign(Var("", part.type), part, at)
            is_exact = all(key == ONE or isinstance(key, Var | Dim) for key in terms(part))
            if is_exact or isinstance(part, Const) or arrays_read([first]) & written:
                continue
            changes = (k for k, each in enumerate(block) if assigned([each]) & variables(part))
            if end := next(changes, len(block)):
                own = Var(self.fresh("cell"), part.type)
                names: dict[Expr, Expr] = {part: own}
                named = (
                    with_expressions(s, partial(rewritten, rule=names.get)) for s in block[:end]
                )
                return replace(first, target=own), *named, *block[end:]
        return None

    def _with_cell_named(self, branch: If, rest: Block) -> Block | None:
        """The same for the cell that is tested, once the conditions before it have held."""
        tests = conjuncts(branch.test)
        for k, test in enumerate(tests):
            for cell in (each for each in certain_loads(test) if each.array in self.arrays):
                if k == 0:
                    return self._with_index_named(cell.index, (branch, *rest))
                inner = replace(branch, test=all_of(*tests[k:]))
                named = None if branch.otherwise else self._with_index_named(cell.index, (inner,))
                return named and (If(all_of(*tests[:k]), named, (), branch.at), *rest)
        return None

    def _inlined(self, stmt: Assign, rest: Block) -> Block | None:
        """`old = depth[k]` goes into the test of the next `if`, if nothing else reads `old`."""
        name = stmt.target.name
        if not arrays_read([stmt]) & self.arrays or name in self.outlive:
            return None
        readers = [s for s in statements(self.loop.body) if name in variables_read(s)]
        at = next((k for k, each in enumerate(rest) if not isinstance(each, Assign)), None)
        if at is None or readers != [branch := rest[at]] or not isinstance(branch, If):
            return None
        first = branch.test
        while isinstance(first, Op) and first.meaning in ("and", "or"):
            first = first.args[0]
        is_always_read = name in variables(first)  # Or an index out of bounds might not raise.
        if not is_always_read or assigned(rest[:at]) & (variables(stmt.value) | {name}):
            return None
        test = substituted(branch.test, {name: stmt.value})
        return *rest[:at], replace(branch, test=test), *rest[at + 1 :]

    def _as_test(self, store: Store) -> Block | None:
        """`a[k] = min(a[k], x)` and its like, with their own ways with NaN."""
        cell, value = Load(store.array, store.index, store.at), store.value
        if not isinstance(value, Op):
            return None
        if value.meaning == "if" and cell in value.args[1:]:
            test, then, otherwise = value.args
            test, term = (test, then) if otherwise == cell else (negated(test), otherwise)
            return (If(test, (replace(store, value=term),), (), store.at),)
        if value.meaning not in _RELATIONS or value.args.count(cell) != 1:
            return None
        is_first, relation = value.args[0] == cell, _RELATIONS[value.meaning]
        term, named = value.args[is_first], list[Stmt]()
        if not isinstance(term, Var):
            named.append(Assign(own := Var(self.fresh("term"), term.type), term, store.at))
            term = own
        test = apply(relation, term, cell)
        if not value.type.is_integral:
            if value.meaning in ("minimum", "maximum"):
                test = apply("or", test, apply("isnan", term))
            elif value.meaning in ("fmin", "fmax"):
                is_number = negated(apply("isnan", term))
                test = all_of(apply("or", apply("isnan", cell), test), is_number)
            elif not is_first:
                test = negated(apply(relation, cell, term))
        return *named, If(test, (replace(store, value=term),), (), store.at)


def _with_keys_spelled_out(branch: If) -> If:
    """`a[k], b[k] = x, i` goes through variables, which hide that `x` is what was compared."""
    compared, changing = set(parts(branch.test)), assigned(branch.then)
    sites = [s.target.name for s in statements(branch.then) if isinstance(s, Assign)]
    known: dict[str, Expr] = {}
    then: list[Stmt] = []
    for stmt in branch.then:
        then.append(with_expressions(stmt, partial(substituted, values=dict(known))))
        if (
            isinstance(stmt, Assign)
            and stmt.value in compared
            and sites.count(stmt.target.name) == 1
            and not variables(stmt.value) & changing
            and not arrays_read([stmt]) & arrays_written(branch.then)
        ):
            known[stmt.target.name] = stmt.value
    return replace(branch, then=tuple(then))


def _is_continue(stmt: Stmt) -> bool:
    return isinstance(stmt, Jump) and stmt.kind == "continue"
