"""Finds the arrays whose cells a tile can keep in workgroup memory, and which cells those are.

Each index of such an array is shown to be in bounds and not negative, and either to stay near the
row or the column, or to be the same all over a tile.
"""

import itertools
import math
from dataclasses import dataclass, field

from matrixlog.draft.plan.editing import arrays_used, definitions, invariance
from matrixlog.draft.plan.wavefronts.nests import Nest, direction
from matrixlog.draft.precision import bytes_of
from matrixlog.draft.ranges import Ranges
from matrixlog.draft.runtime.storage import wgsl_type
from matrixlog.program.build import ONE, ZERO, const, from_terms, minus, plus, terms, value_of
from matrixlog.program.nodes import Array, Call, Expr, For, Load, Store
from matrixlog.program.proofs.arithmetic import as_int
from matrixlog.program.proofs.solver import number_in
from matrixlog.program.walk import (
    arrays_made,
    arrays_read,
    arrays_written,
    expressions,
    parts,
    statements,
    substituted,
)

_MAX_REACH = 8
"""Of an offset that varies. A wider margin would be most of the copy."""

Axis = tuple[str, int, Expr]
"""Whether an index follows the `row` or the `column` or is `fixed`, the sign with which it follows,
and the rest of it but for a constant."""
Offset = tuple[int, int]
"""By how many rows and columns an access is ahead of its iteration."""


@dataclass(frozen=True)
class Tiling:
    height: int
    """The rows of a band. It is a multiple of `steps`."""
    steps: int
    """The diagonals of a tile."""
    skew: int
    lanes: int
    """Of a workgroup. Those beyond the rows only help to copy and to prepare."""
    lag: int = 1
    """The fronts by which a plane follows the one before."""


@dataclass
class Stage:
    """The accesses of one array that differ only by their offsets."""

    array: Array
    axes: tuple[Axis, ...]
    offsets: dict[Load, tuple[Expr, Expr]] = field(default_factory=dict)
    """The offset of each cell that is read or stored into. It may vary, as `dy` and `dx` do."""
    touches: set[Offset] = field(default_factory=set)
    """Every value that those can have."""
    writes: set[Offset] = field(default_factory=set)

    def follows(self, kind: str) -> bool:
        return any(axis[0] == kind for axis in self.axes)

    def reach(self, offset: Offset, tiling: Tiling) -> list[range]:
        """The positions in the copy, before its margin is added, that an access can touch."""
        rows, columns = offset
        down = range(rows, rows + tiling.height)
        if not self.follows("column"):
            return [down]
        if not self.follows("row"):
            return [range(columns - tiling.skew * (tiling.height - 1), columns + tiling.steps)]
        first = tiling.skew * rows + columns
        return [down, range(first, first + tiling.steps)]

    def box(self, tiling: Tiling) -> list[range]:
        return hull([self.reach(each, tiling) for each in self.touches])

    def shape(self, tiling: Tiling) -> list[int]:
        """Rows of an odd length put the lanes' cells in different banks."""
        *first, last = map(len, self.box(tiling))
        return [*first, last | bool(first)]

    def size(self, tiling: Tiling) -> int:
        """In bytes."""
        return math.prod(self.shape(tiling)) * bytes_of(wgsl_type(self.array.type.dtype))


def hull(boxes: list[list[range]]) -> list[range]:
    return [
        range(min(each.start for each in sides), max(each.stop for each in sides))
        for sides in zip(*boxes, strict=True)
    ]


def stages_of(nest: Nest, root: For, ranges: Ranges) -> list[Stage]:
    """All that is worth staging and can be. `root` is the nest, in the program of `ranges`."""
    every, used = list(statements(nest.cell)), arrays_used(nest.cell)
    aliases, written = ranges.judge.aliases.within(root), arrays_written(nest.cell)
    nodes = [part for stmt in every for part in (stmt, *expressions(stmt))]
    barred = {
        a for call in nodes if isinstance(call, Call) for a in arrays_used(call.function.body)
    }
    barred |= {a for a in used for b in used if a is not b and aliases.may_be_one(a, b)}
    wanted = arrays_read(nest.cell) - barred - arrays_made(nest.cell)  # Nothing waits for a store.
    finder, found = _Finder(nest, root, ranges), list[Stage]()
    for array in (each for each in used if each in wanted):
        if array in written or array.ndim > 1:  # A vector that is only read stays in the cache.
            own = [n for n in nodes if isinstance(n, Load | Store) and n.array is array]
            found += finder.stages(own)
    return [e for e in found if e.array in written or (e.follows("row") and e.follows("column"))]


class _Finder:
    def __init__(self, nest: Nest, root: For, ranges: Ranges) -> None:
        self.nest, self.ranges = nest, ranges
        self.known, self.is_invariant = definitions(root), invariance(root)
        self.loops = {"row": nest.row, "column": nest.column}

    def stages(self, nodes: list[Load | Store]) -> list[Stage]:
        """Of one array. There are none unless they cover all its accesses."""
        forms = [(node, axes) for node in nodes if (axes := self._axes(node))]
        most = max((_moving(axes) for _, axes in forms), default=0)
        models = {axes: node for node, axes in forms if _moving(axes) == most}
        stages = {axes: Stage(node.array, axes) for axes, node in models.items()}
        for node in nodes if most else ():
            own = self._axes(node)
            tried = [own] if own in stages else list(stages)
            if not (
                self._is_valid(node)
                and any(self._add(node, stages[a], models[a]) for a in tried if a)
            ):
                return []
        for a, b in itertools.permutations(stages.values(), 2):
            if (a.writes and not _are_apart(a, b)) or a.offsets.keys() & b.offsets.keys():
                return []
        return list(stages.values())

    def _is_valid(self, node: Load | Store) -> bool:
        written = arrays_written(self.nest.cell)
        return all(
            self.ranges.is_in_bounds(node, axis)
            and self.ranges.is_within(index, (0, math.inf), None)
            and not any(isinstance(part, Load) and part.array in written for part in parts(index))
            for axis, index in enumerate(node.index)
        )

    def _axes(self, node: Load | Store) -> tuple[Axis, ...] | None:
        """If each index is the row or the column plus a constant, or is fixed within a tile."""
        plane = {self.nest.plane.index.name: ZERO} if self.nest.plane else {}
        axes: list[Axis] = []
        for index in node.index:
            found = terms(substituted(index, self.known))
            kind = next((k for k, e in self.loops.items() if abs(found.get(e.index, 0)) == 1), "")
            sign = found.pop(self.loops[kind].index) if kind else 0
            rest = from_terms({k: n for k, n in found.items() if not (kind and k == ONE)})
            if not self.is_invariant(substituted(rest, plane)) or kind in [
                a[0] for a in axes if a[1]
            ]:
                return None
            axes.append((kind or "fixed", sign, rest))
        return tuple(axes) if _moving(tuple(axes)) else None

    def _offset(self, index: Expr, axis: Axis) -> Expr:
        kind, sign, rest = axis
        loop = self.loops[kind]
        ahead = plus(minus(index, rest), loop.index, -sign)
        return plus(ZERO, ahead, sign * direction(loop))

    def _add(self, node: Load | Store, stage: Stage, model: Load | Store) -> bool:
        """Tells whether the access stays near `model`, which is one of the stage's own."""
        offsets: dict[str, Expr] = {"row": ZERO, "column": ZERO}
        spans = {"row": [0], "column": [0]}
        for index, its, axis in zip(node.index, model.index, stage.axes, strict=True):
            kind, sign, _ = axis
            gaps = self._gaps(index, its)
            if gaps is None or (kind == "fixed" and gaps != range(1)):
                return False
            if kind != "fixed":
                first, scale = (
                    value_of(self._offset(substituted(its, self.known), axis)),
                    sign * direction(self.loops[kind]),
                )
                spans[kind] = [first + scale * gap for gap in gaps]
                offsets[kind] = (
                    const(spans[kind][0]) if len(gaps) == 1 else self._offset(index, axis)
                )
        cell, both = Load(node.array, node.index), (offsets["row"], offsets["column"])
        if stage.offsets.setdefault(cell, both) != both:  # As `a[0, j]` at i == 0 and at i == 1.
            return False
        possible = set(itertools.product(spans["row"], spans["column"]))
        stage.touches |= possible
        stage.writes |= possible if isinstance(node, Store) else set()
        return True

    def _gaps(self, index: Expr, model: Expr) -> range | None:
        """What `index - model` can be where the index is used."""
        difference = minus(*(substituted(each, self.known) for each in (index, model)))
        if (gap := value_of(difference)) is not None:
            return range(gap, gap + 1)
        symbols, values = self.ranges.symbols, self.ranges.execution.values
        gaps: list[int] = []
        for when, _, own in values[id(index)]:
            term = as_int(own) - as_int(values[id(model)][0][2])
            while True:
                is_new = (
                    symbols.either(term < min(gaps), term > max(gaps)) if gaps else symbols.true
                )
                if isinstance(found := symbols.solve(when, is_new), str):
                    break
                gaps.append(number_in(found, term))
                if abs(gaps[-1]) > _MAX_REACH:
                    return None
            if found == "open":
                return None
        return range(min(gaps), max(gaps) + 1) if gaps else None


def _moving(axes: tuple[Axis, ...]) -> int:
    return sum(kind != "fixed" for kind, _, _ in axes)


def _are_apart(first: Stage, second: Stage) -> bool:
    """Whether they lie in different planes of their array."""
    return any(
        a[0] == b[0] == "fixed" and value_of(minus(a[2], b[2]))
        for a, b in zip(first.axes, second.axes, strict=True)
    )
