"""Prints the sharing of one loop by several workgroups, for when there are very few outputs.

The kernel is then dispatched twice. In the first dispatch each team leaves its piece of each fold
in an array. In the second, a team combines the pieces in place of running the loop, and goes on.
"""

from typing import TYPE_CHECKING

from matrixlog.draft.shape.shared_loops import SharedLoop
from matrixlog.draft.wgsl.bodies import assignment, indented
from matrixlog.draft.wgsl.code import Code, binary, integer
from matrixlog.draft.wgsl.module import Binding

if TYPE_CHECKING:
    from matrixlog.draft.wgsl.team_bodies import TeamBody

_DTYPES = {
    **{"i32": "int32", "u32": "uint32", "i64": "int64", "u64": "uint64", "bool": "uint32"},
    **{"f32": "float32", "f64": "float64", "vec2f": "complex64", "vec2<f64>": "complex128"},
}


class Pieces:
    def __init__(self, body: "TeamBody") -> None:
        self._body, self._module = body, body.module
        self.output = self._module.local("output")
        """The variable that numbers the iteration."""
        self._arrays: dict[str, Code] = {}

    def or_gathering(
        self, shared: SharedLoop, loop: list[str], guard: tuple[str, ...]
    ) -> list[str]:
        """`loop`, and what the second dispatch does in its place."""
        body, piece, steps = self._body, self._module.local("piece"), []
        for fold in shared.sums:
            own = body.variable(fold.variable)
            array = self._array(fold.variable.name, own)
            cell = Code(f"{array}[{self.output} * PIECES + {piece}]", own.carrier)
            cell = binary(cell, "!=", integer(0)) if own.carrier == "bool" else cell
            both = body.folds.combined(fold.operator, fold.variable.type, own, cell)
            steps.append(assignment(own.text, both))
        first, size = body.member.text, body.folds.size
        head = f"for (var {piece} = {first}; {piece} < PIECES; {piece} += {size})"
        gathering = [f"{head} {{", *indented(steps), "}"]
        if guard:
            gathering = [f"if {' && '.join(guard)} {{", *indented(gathering), "}"]
        return ["if GATHERS {", *indented(gathering), "} else {", *indented(loop), "}"]

    def _array(self, variable: str, own: Code) -> str:
        launch = self._body.entry.launch
        name = self._module.name((launch.entry, variable, "pieces"), f"{variable}_pieces")
        cells = "u32" if own.carrier == "bool" else own.carrier
        self._module.bindings[name] = Binding(name, f"array<{cells}>", "storage, read_write")
        launch.pieces[name], self._arrays[name] = _DTYPES[own.carrier], own
        return name

    def leaving(self) -> list[str]:
        """What a leader does in the first of two dispatches, in place of the rest of the body."""
        place = f"{self.output} * PIECES + i32(group.{self._body.folds.axis})"
        stores = [
            f"{name}[{place}] = {f'u32({own.text})' if own.carrier == 'bool' else own.text};"
            for name, own in self._arrays.items()
        ]
        return ["if PIECES > 1 && !GATHERS {", *indented([*stores, "return;"]), "}"]
