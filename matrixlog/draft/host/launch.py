"""Prints the host's side of one kernel: the launch, and the last step of each reduction."""

from collections.abc import Iterable, Iterator

import numpy as np

from matrixlog.draft.host.grid import grid_text, pieces_text
from matrixlog.draft.host.text import HostText
from matrixlog.draft.plan.editing import invariance
from matrixlog.draft.plan.kernels import Choice
from matrixlog.draft.precision import COMPLEXES, FLOATS
from matrixlog.draft.ranges import Ranges
from matrixlog.draft.runtime.storage import wgsl_type
from matrixlog.draft.tune.cells import may_fail
from matrixlog.draft.wgsl.launch import Field, Launch
from matrixlog.program.folds import Fold
from matrixlog.program.nodes import Array, Assign, Dim, Expr, Loop
from matrixlog.program.scalars import PYTHON_KINDS, Type, kind_name
from matrixlog.program.text import ATOM
from matrixlog.program.walk import parts as parts_of
from matrixlog.program.walk import statements

_METHODS = {
    **{"add": "sum", "multiply": "prod", "and": "all", "or": "any"},
    **{"min": "min", "max": "max", "minimum": "min", "maximum": "max"},
}
_SYMBOLS = {"add": "+", "multiply": "*", "bit_xor": "^"}


def _type_of(exprs: Iterable[Expr]) -> Type:
    return Type(frozenset().union(*(each.type.kinds for each in exprs)))


def _as_words(array: Array) -> str:
    """The view for atomic operations, which change a double whole and an integer word by word."""
    return f".view(np.uint{64 if wgsl_type(array.type.dtype) == 'f64' else 32})"


class LaunchPrinter:
    def __init__(self, text: HostText, launch: Launch) -> None:
        self.text, self.launch, self.call = text, launch, text.call
        self.parts = {
            key: text.name((launch.entry, key), each.binding)
            for key, each in launch.partials.items()
            if key not in launch.kernel.handed_on
        }
        self.parts |= {key: text.array(each) for key, each in launch.kernel.handed_on.items()}
        self._grid = ""
        """The name of the launch's size, if that was worked out before a loop."""

    def before_the_loop(self, kernel: str, loop: Loop, ranges: Ranges) -> list[str]:
        """Makes the partial results once for all steps, if only kernels use them.

        Their number must be the same in each step, and known before the first.
        """
        launch, sizes = self.launch, (*self.launch.counts, *self.launch.fixed.values())
        if not launch.partials or launch.partials.keys() != launch.kernel.handed_on.keys():
            return []
        lengths = {part.array for each in sizes for part in parts_of(each) if isinstance(part, Dim)}
        is_known = lengths <= ranges.runs[loop].entry.lengths.keys()
        if not (is_known and all(map(invariance(loop), sizes))) or any(map(may_fail, sizes)):
            return []
        self._grid = self.text.name((launch.entry, "grid"), f"{launch.entry}_grid")
        return list(self._setting_up(kernel, self._grid))

    def _setting_up(self, kernel: str, grid: str) -> Iterator[str]:
        yield f"{grid} = {grid_text(self.text, self.launch)}"
        for key, each in self.launch.partials.items():
            yield f"{self.parts[key]} = {self.call}.partials({kernel}, {grid}, np.{each.dtype})"

    def lines(self, kernel: str) -> Iterator[str]:
        """`kernel` is the name of its `ml.Kernel`."""
        text, launch, parts = self.text, self.launch, self.parts
        counts = self._grid or grid_text(text, launch)
        if (parts or launch.pieces) and not self._grid:
            counts = text.name("counts", "grid")
            yield from self._setting_up(kernel, counts)
        bound = {
            name: text.array(array) + _as_words(array) * (name in launch.as_words)
            for name, array in launch.arrays.items()
        }
        bound |= {each.binding: parts[key] for key, each in launch.partials.items()}
        bound |= pieces_text(text, launch, counts)
        if launch.fields:
            fields = (f'"{name}": {self._field(each)}' for name, each in launch.fields.items())
            bound[launch.uniform] = "{" + ", ".join(fields) + "}"
        named = [f"{name}={value}" for name, value in bound.items()]
        yield f"{self.call}.launch({', '.join([kernel, counts, *named])})"
        if sums := [
            f for f in launch.kernel.sums if f.variable.name not in launch.kernel.handed_on
        ]:
            yield f"if {parts[sums[0].variable.name]}.size:"
            yield from ("    " + line for fold in sums for line in self._fold(fold))
        for choice in launch.kernel.choices:
            yield from self._choice(choice)

    def _field(self, field: Field) -> str:
        if field.carrier in COMPLEXES:
            number = self.text(field.value, ATOM)
            return f"({number}.real, {number}.imag)"
        is_flag = any(np.dtype(kind).kind == "b" for kind in field.value.type.kinds)
        kind = self.text.builtin("float" if field.carrier in FLOATS else "int")
        return f"{kind}({self.text(field.value)})" if is_flag else self.text(field.value)

    def _read(self, name: str) -> str:
        return f"{self.call}.read({self.parts[name]})"

    def _as_type(self, value: str, name: str, of: Type) -> str:
        """A cell of the partial results for `name`, as the class that the loop would have left."""
        if of.kinds <= set(PYTHON_KINDS):
            return f"{self.text.builtin(of.family)}({value})"
        is_same = self.launch.partials[name].dtype == of.dtype.name
        return value if is_same else f"{kind_name(of.dtype.type)}({value})"

    def _fold(self, fold: Fold) -> Iterator[str]:
        variable, operator = fold.variable, fold.operator
        name, read, of = self.text(variable), self._read(variable.name), variable.type
        if operator in ("add", "multiply") and of.family == "int":
            if of.kinds == {int}:
                function = self.text.builtin("sum") if operator == "add" else "math.prod"
                total = f"{function}({read}.tolist())"
            else:
                total = f"{read}.{_METHODS[operator]}(dtype=np.{of.dtype.name})"
            yield f"{name} {_SYMBOLS[operator]}= {total}"
            return
        ufunc = operator.replace("bit_", "bitwise_")
        total = (
            f"{read}.{_METHODS[operator]}()"
            if operator in _METHODS
            else f"np.{ufunc}.reduce({read})"
        )
        terms = _type_of(each.term for each in fold.updates.values())
        if operator in ("min", "max") and terms.is_integral and terms != of:
            # It stays as it began, perhaps an infinity, unless an integer was better.
            found = self.text.name("found", "found")
            yield f"if ({found} := {total}) != {self._began(name, of)}:"
            yield f"    {name} = {self._as_type(found, variable.name, terms)}"
        elif operator in ("min", "max") and of.family == "float":
            # What it began as may be beyond 32 bits, and then stays as it is.
            best = self._as_type(total, variable.name, of)
            yield f"{name} = {self.text.builtin(operator)}({name}, {best})"
        else:
            yield f"{name} {_SYMBOLS.get(operator, '')}= {self._as_type(total, variable.name, of)}"

    @staticmethod
    def _began(name: str, of: Type) -> str:
        """The variable as the kernel received it."""
        return f"np.float32({name})" if wgsl_type(of.dtype) == "f32" else name

    def _choice(self, choice: Choice) -> Iterator[str]:
        first, winner = choice.variables[0].name, self.text.name("winner", "winner")
        rule = ""
        if choice.contest and (contest := choice.contest.contest):
            order = "last" if contest.ties_win else "first"
            rule = f', {self.parts[first]}, "{order} {contest.operator}"'
        yield f"{winner} = {self.call}.winner({self.parts[first + ' ']}{rule})"
        yield f"if {winner} is not None:"
        sites = [each for each in statements(self.launch.kernel.body) if isinstance(each, Assign)]
        for each in choice.variables:
            of = _type_of(site.value for site in sites if site.target.name == each.name)
            cell = self._as_type(f"{self._read(each.name)}[{winner}]", each.name, of)
            yield f"    {self.text(each)} = {cell}"
