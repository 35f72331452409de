"""Prints the sharing of one loop by several workgroups, for when there are very few outputs.

The kernel is then dispatched twice. In the first dispatch each team leaves its piece of each fold
in an array. In the second, a team combines the pieces in place of running the loop, and goes on.
"""

from collections.abc import Callable
from functools import reduce

from matrixlog.draft.wgsl.bodies import assignment, indented
from matrixlog.draft.wgsl.code import Code, binary, integer
from matrixlog.draft.wgsl.entries import Entry
from matrixlog.draft.wgsl.module import Binding
from matrixlog.draft.wgsl.teams.folds import TeamFolds, ending_of
from matrixlog.program.folds import Fold

_DTYPES = {
    **{"i32": "int32", "u32": "uint32", "i64": "int64", "u64": "uint64"},
    **{"f32": "float32", "f64": "float64", "vec2f": "complex64", "vec2<f64>": "complex128"},
}
Shares = list[tuple[Fold, Code]]
"""Each fold, with the place where an invocation keeps its share."""


class Pieces:
    def __init__(self, entry: Entry, folds: TeamFolds, counts: list[Code]) -> None:
        """`counts` are those of the kernel's loops."""
        self._outputs = reduce(lambda a, b: binary(a, "*", b), counts)
        self._entry, self._module, self._folds = entry, entry.module, folds
        self.output = self._module.local("output")
        """The variable that numbers the iteration. The caller declares it."""

    def or_gathering(
        self, shares: Shares, loop: list[str], around: Callable[[list[str]], list[str]]
    ) -> list[str]:
        """`loop`, and what the second dispatch does in its place. `around` encloses each step."""
        piece, steps, folds = self._module.local("piece"), [], self._folds
        for fold, own in shares:
            cell = Code(self._cell(shares, fold, piece), own.carrier)
            cell = binary(cell, "!=", integer(0)) if own.carrier == "bool" else cell
            both = folds.combined(fold.operator, fold.variable.type, own, cell)
            steps.append(assignment(own.text, both))
        head = f"var {piece} = i32(id.{folds.axis}); {piece} < PIECES; {piece} += {folds.size}"
        gathering = [f"for ({head}) {{", *indented(around(steps)), "}"]
        return ["if GATHERS {", *indented(gathering), "} else {", *indented(loop), "}"]

    def leaving(self, shares: Shares, then: str) -> list[str]:
        """What a leader does in the first of two dispatches, in place of the rest of the body."""
        piece, lines = f"i32(group.{self._folds.axis})", []
        for fold, own in shares:
            value = f"u32({own.text})" if own.carrier == "bool" else own.text
            lines.append(f"{self._cell(shares, fold, piece)} = {value};")
        return ["if PIECES > 1 && !GATHERS {", *indented([*lines, then]), "}"]

    def _cell(self, shares: Shares, fold: Fold, piece: str) -> str:
        """Where a piece is kept. Folds of one type share an array, in which they alternate."""
        types = {each.variable.name: own.carrier.replace("bool", "u32") for each, own in shares}
        cells, launch = types[fold.variable.name], self._entry.launch
        alike = [name for name, each in types.items() if each == cells]
        name = self._module.name(("pieces", cells), "pieces" + ending_of(cells))
        self._module.bindings[name] = Binding(name, f"array<{cells}>", "storage, read_write")
        launch.pieces[name] = _DTYPES[cells], len(alike)
        place, position = (
            f"{piece} * {self._outputs.text} + {self.output}",
            alike.index(fold.variable.name),
        )
        if len(alike) > 1:
            place = f"({place}) * {len(alike)}" + f" + {position}" * bool(position)
        return f"{name}[{place}]"
