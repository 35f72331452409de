"""Prints the sharing of one loop by several workgroups, for when there are very few outputs.

The kernel is then dispatched twice. In the first dispatch each team leaves its piece of each fold
in an array. In the second, a team combines the pieces in place of running the loop, and goes on.
"""

from collections.abc import Callable
from functools import reduce

from matrixlog.draft.plan.kernels import Choice
from matrixlog.draft.wgsl.bodies import Body, assignment, indented
from matrixlog.draft.wgsl.code import Code, binary, integer
from matrixlog.draft.wgsl.entries import Entry
from matrixlog.draft.wgsl.module import Binding
from matrixlog.draft.wgsl.reductions import preferring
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
        self.choices: list[tuple[Choice, list[Code]]] = []
        """Each choice that the loop makes, with the turn at which it was made and its variables."""

    def or_gathering(
        self, shares: Shares, loop: list[str], around: Callable[[list[str]], list[str]]
    ) -> list[str]:
        """`loop`, and what the second dispatch does in its place. `around` encloses each step."""
        piece, folds, lines = self._module.local("piece"), self._folds, []
        values = self._values(shares)
        read = map(_loaded, self._cells(values, piece), values)
        steps = [
            assignment(own.text, folds.combined(fold.operator, fold.variable.type, own, next(read)))
            for fold, own in shares
        ]
        if steps:
            head = f"var {piece} = i32(id.{folds.axis}); {piece} < PIECES; {piece} += {folds.size}"
            lines += [f"for ({head}) {{", *indented(around(steps)), "}"]
        body, steps = Body(self._entry, None), []
        for choice, own_values in self.choices:
            steps += preferring(body, choice, own_values, [next(read) for _ in own_values])
        if steps:
            lines.append("// Each member goes through all the choices, and so they end up alike.")
            head = f"var {piece} = 0; {piece} < PIECES; {piece}++"
            lines += [f"for ({head}) {{", *indented(around(steps)), "}"]
        return ["if GATHERS {", *indented(lines), "} else {", *indented(loop), "}"]

    def leaving(self, shares: Shares, then: str) -> list[str]:
        """What a leader does in the first of two dispatches, in place of the rest of the body."""
        values = self._values(shares)
        lines = [
            f"{cell} = {f'u32({own.text})' if own.carrier == 'bool' else own.text};"
            for cell, own in zip(
                self._cells(values, f"i32(group.{self._folds.axis})"), values, strict=True
            )
        ]
        return ["if PIECES > 1 && !GATHERS {", *indented([*lines, then]), "}"]

    def _values(self, shares: Shares) -> list[Code]:
        """All that a piece is made of."""
        return [own for _, own in shares] + [own for _, each in self.choices for own in each]

    def _cells(self, values: list[Code], piece: str) -> list[str]:
        """Where a piece's values are kept. Those of one type take turns in one array."""
        types, cells = [each.carrier.replace("bool", "u32") for each in values], []
        for k, own in enumerate(types):
            name = self._module.name(("pieces", own), "pieces" + ending_of(own))
            self._module.bindings[name] = Binding(name, f"array<{own}>", "storage, read_write")
            alike, position = types.count(own), types[:k].count(own)
            self._entry.launch.pieces[name] = _DTYPES[own], alike
            place = f"{piece} * {self._outputs.text} + {self.output}"
            if alike > 1:
                place = f"({place}) * {alike}" + f" + {position}" * bool(position)
            cells.append(f"{name}[{place}]")
        return cells


def _loaded(cell: str, like: Code) -> Code:
    code = Code(cell, like.carrier.replace("bool", "u32"))
    return binary(code, "!=", integer(0)) if like.carrier == "bool" else code
