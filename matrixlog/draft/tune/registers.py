"""Keeps a cell in a variable: one that is stored and used again, or that an inner loop uses.

Condition: its indices do not change between the first and the last statement that use it, nothing
there leaves early or may reach the cell in another way, and its indices are valid even where the
program would have skipped it. If the kernel writes the array, each cell belongs to one invocation.
"""

from collections import defaultdict
from dataclasses import replace

from matrixlog.draft.plan.editing import CellUpdate, WriteBack, edited, invariance, with_blocks
from matrixlog.draft.plan.kernels import spread_loops
from matrixlog.draft.tune.cells import (
    Cell,
    Indices,
    as_stored,
    cells_in,
    certain_cells,
    is_inside,
    may_fail,
)
from matrixlog.draft.tune.tuning import Tuning, body_of, in_kernels, is_kernel, is_plain, nested
from matrixlog.program.build import apply, value_of
from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import (
    Array,
    Assign,
    Block,
    Const,
    Expr,
    For,
    If,
    Load,
    Stmt,
    Store,
    Var,
    While,
)
from matrixlog.program.walk import (
    arrays_made,
    arrays_written,
    assigned,
    jumps,
    reads_memory,
    rewritten,
    statements,
    variables,
    with_expressions,
)

Key = tuple[Array, tuple[Expr, ...]]
SUFFIX = "_cell"
"""Of a variable that stands for a cell. It is dropped if the array goes."""


def in_variables(tuning: Tuning) -> Block:
    def change(root: For) -> Block:
        return _Keeper(tuning, root).block(body_of(root), spread_loops(root)[-1])

    return in_kernels(tuning.body, change)


def with_tests_on_the_host(tuning: Tuning) -> Block:
    """A kernel that is all one `if` on sizes is launched only if that holds."""

    def rule(stmt: Stmt) -> Block | None:
        if is_plain(stmt) and len(body := body_of(stmt)) == 1 and isinstance(branch := body[0], If):
            is_of_sizes = all(each.type.is_integral for each in getattr(branch.test, "args", ()))
            is_safe = is_of_sizes and not any(map(may_fail, getattr(branch.test, "args", ())))
            if is_safe and not branch.otherwise and invariance(stmt)(branch.test):
                return (replace(branch, then=(nested(spread_loops(stmt), branch.then),)),)
        return (stmt,) if is_kernel(stmt) else None

    return edited(tuning.body, rule)


def _key(cell: Cell) -> Key:
    return cell.array, cell.index


class _Keeper:
    def __init__(self, tuning: Tuning, root: For) -> None:
        self.tuning, self.indices = tuning, Indices(tuning, root)
        self.written, self.private = arrays_written([root]), arrays_made([root])

    def block(self, block: Block, around: For | While) -> Block:
        """Deals with the cells that this block can keep, or if it has none with inner blocks."""
        uses: dict[Key, list[tuple[int, Cell]]] = defaultdict(list)
        for position, stmt in enumerate(block):
            for cell in cells_in([stmt]):
                uses[_key(cell)].append((position, cell))
        kept: dict[Key, tuple[int, int]] = {}
        values: dict[Store, Expr] = {}
        unsafe: dict[For, list[Key]] = defaultdict(list)
        for key, found in uses.items():
            first, last, cells = found[0][0], found[-1][0], [cell for _, cell in found]
            span = block[first : last + 1]
            if not (self._pays(key, span, cells) and self._is_alone(key, span, cells)):
                continue
            stored = {
                s: as_stored(self.tuning, s.value, key[0]) for s in cells if isinstance(s, Store)
            }
            if None in stored.values():
                continue
            values |= {store: value for store, value in stored.items() if value}
            if self._is_valid(key, span, cells[0], around):
                kept[key] = first, last
            elif len(span) == 1 and isinstance(span[0], For) and stored:
                unsafe[span[0]].append(key)
        if kept:
            return self._keeping(block, kept, values)
        for loop, keys in unsafe.items():
            if new := self._if_it_runs(keys, loop, values):
                return tuple(s for each in block for s in (new if each is loop else (each,)))
        return tuple(self._inside(each, around) for each in block)

    def _inside(self, stmt: Stmt, around: For | While) -> Stmt:
        loop = stmt if isinstance(stmt, For | While) else around
        return with_blocks(stmt, lambda inner: self.block(inner, loop))

    @staticmethod
    def _pays(key: Key, span: Block, cells: list[Cell]) -> bool:
        if len(span) == 1 and isinstance(span[0], If):
            return False  # An inner block will see to it, and only where the branch is taken.
        loops = [each for each in statements(span) if isinstance(each, For | While)]
        in_loop = any(_key(cell) == key for each in loops for cell in cells_in(each.body))
        stores = [k for k, each in enumerate(cells) if isinstance(each, Store)]
        # Stores under tests alone would gain a load, to keep the cell as it was if none holds.
        is_settled = len(stores) < len(cells) or any(each in span for each in cells)
        return in_loop or (is_settled and bool(stores) and stores[0] < len(cells) - 1)

    def _is_alone(self, key: Key, span: Block, cells: list[Cell]) -> bool:
        """Whether, throughout the span, the indices name one cell and nothing else reaches it."""
        array, changing = key[0], assigned(span)

        def is_steady(expr: Expr) -> bool:
            return not (variables(expr) & changing or reads_memory(expr))

        if not all(map(is_steady, key[1])) or array in self.private:
            return False
        if array not in self.written:
            return True
        others = [c for c in cells_in(span) if c.array is array and _key(c) != key]
        is_stored = any(isinstance(each, Store) for each in cells)
        return (
            not (is_stored and any(jumps(span)))
            and self.indices.is_owned(array)
            and all(
                self.indices.differ(cells[0], each, is_steady)
                for each in others
                if is_stored or isinstance(each, Store)
            )
        )

    def _is_valid(self, key: Key, span: Block, cell: Cell, around: For | While) -> bool:
        """Whether touching the cell before the span raises only if the span would."""
        if _certainly_touches(span, key):
            return True
        return is_inside(self.tuning, cell, self.tuning.ranges.runs[around].inside)

    def _if_it_runs(self, keys: list[Key], loop: For, values: dict[Store, Expr]) -> Block | None:
        """The loop with cells in variables, where their indices are valid only if it runs."""
        step, ends = value_of(loop.step), (loop.start, loop.stop)
        cells = {_key(each): each for each in cells_in(loop.body)}
        valid = [k for k in keys if k in cells and self._is_valid(k, loop.body, cells[k], loop)]
        spans = dict.fromkeys(valid, (0, 0))
        if not (step and spans) or any(map(may_fail, ends)):
            return None
        has_any = apply("gt" if step > 0 else "lt", loop.stop, loop.start)
        return (If(has_any, self._keeping((loop,), spans, values), (), loop.at),)

    def _keeping(
        self, block: Block, spans: dict[Key, tuple[int, int]], values: dict[Store, Expr]
    ) -> Block:
        names = {key: Var(self.tuning.fresh(_name(key)), key[0].type) for key in spans}

        def as_update(stmt: Stmt) -> Block | None:
            if isinstance(stmt, Store) and _key(stmt) in names:
                return (CellUpdate(names[_key(stmt)], values[stmt], stmt.at),)
            return None

        def as_variable(part: Expr) -> Expr | None:
            return names.get(_key(part)) if isinstance(part, Load) else None

        new = [
            with_expressions(each, lambda e: rewritten(e, as_variable))
            for each in edited(block, as_update)
        ]
        before: dict[int, list[Stmt]] = defaultdict(list)
        after: dict[int, list[Stmt]] = defaultdict(list)
        for key, (first, last) in spans.items():
            cells = [each for each in cells_in(block[first : last + 1]) if _key(each) == key]
            stores = [WriteBack(*key, names[key], c.at) for c in cells if isinstance(c, Store)][-1:]
            after[last] += stores
            if names[key].name in read_before_set((*new[first : last + 1], *stores)):
                before[first].append(Assign(names[key], Load(*key, cells[0].at), cells[0].at))
        return tuple(s for k, stmt in enumerate(new) for s in (*before[k], stmt, *after[k]))


def _certainly_touches(block: Block, key: Key) -> bool:
    for stmt in block:
        if any(_key(each) == key for each in certain_cells(stmt)):
            return True
        if any(jumps([stmt])):
            break
    return False


def _name(key: Key) -> str:
    """`acc_2` for `acc[i, 2]`, and `total_cell` for `total[i]`."""
    array, index = key
    last = index[-1].value if isinstance(index[-1], Const) else -1
    return f"{array.name}_{last}" if last >= 0 and len(index) > 1 else array.name + SUFFIX
