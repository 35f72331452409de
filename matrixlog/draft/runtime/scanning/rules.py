"""The kinds of step that a scan composes, each as the WGSL functions that `scan.wgsl.txt` calls.

| Rule | A step takes `x` to | Its columns |
|---|---|---|
| An operator, such as `add` or `max` | `op(x, term)` | term |
| `last` | `x` | the value of a reset |
| `linear` | `gain @ x + offset` | offsets, gains row by row |
| `increment` | `x + gain @ x + offset` | the same |
| `clamp` | `min(max(gain * x + offset, low), high)` | offset, low, high, and for floats gain |
| `table` | `table[x]` | table |

With a modulus, `linear` of integers and `add` of floats take the remainder.
With `resets` there is a last column, which is 0 if the step gives its first whatever `x` is.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from matrixlog.draft.runtime.storage import DType
from matrixlog.draft.wgsl.helpers import helper_name, with_needs

_INFIX = {"add": "+", "bit_and": "&", "bit_or": "|", "bit_xor": "^"}
_FLOAT_HELPERS = {"min": "python_min", "max": "python_max"}
_FLOAT_HELPERS |= {name: name for name in ("minimum", "maximum", "fmin", "fmax")}

OPERATORS = (*_INFIX, *_FLOAT_HELPERS, "gcd", "last")


def commas(items: Iterable[str]) -> str:
    return ", ".join(items)


class Rule(ABC):
    """In the kernels a complex number is two *parts*, and any other number one."""

    def __init__(self, name: str, dtype: DType, order: int, resets: bool) -> None:
        self.name, self.order, self.resets = name, order, resets
        self.each = 2 if dtype.kind == "c" else 1
        self.is_float = dtype.kind in "fc"
        self.cell = f"{'f' if self.is_float else dtype.kind}{8 * dtype.itemsize // self.each}"
        self.parts = order * self.each
        self.columns = order + resets
        self.extras = 0
        """The cells of a `Step` beyond its flag and its value."""
        self._helpers: dict[str, str] = {}

    @property
    def width(self) -> int:
        return self.columns * self.each

    @property
    def kept(self) -> str:
        return f"steps[at + {self.width - self.each}]" if self.resets else "1"

    def helper(self, name: str) -> str:
        self._helpers |= with_needs(name, self.cell)
        return helper_name(name, self.cell)

    def functions(self) -> str:
        signatures = {
            "first_value(v: Value) -> Value": self.first_value(),
            "loaded(at: i32) -> Step": self.loaded(),
            "applied(s: Step, v: Value) -> Value": self.applied(),
            "composed(a: Step, b: Step) -> Step": self.composed(),
        } | self.others()
        own = [f"fn {head} {{\n{body}\n}}" for head, body in signatures.items()]
        return "\n\n".join([*own, *self._helpers.values()])

    def first_value(self) -> str:
        return "return v;"

    def loaded(self) -> str:
        cells = range(self.parts + self.extras)
        return f"return Step({self.kept}, {commas(f'steps[at + {k}]' for k in cells)});"

    @abstractmethod
    def applied(self) -> str: ...

    @abstractmethod
    def composed(self) -> str: ...

    def others(self) -> dict[str, str]:
        return {}


class Fold(Rule):
    def _joined(self, first: str, second: str) -> str:
        if self.name == "last":
            return first
        if self.name == "gcd":
            return f"{self.helper('gcd')}({first}, {second})"
        if self.name in _INFIX:
            return f"{first} {_INFIX[self.name]} {second}"
        function = self.helper(_FLOAT_HELPERS[self.name]) if self.is_float else self.name
        return f"{function}({first}, {second})"

    def applied(self) -> str:
        parts = (self._joined(f"v[{k}]", f"s[{1 + k}]") for k in range(self.parts))
        return f"return Value({commas(parts)});"

    def composed(self) -> str:
        parts = (self._joined(f"a[{1 + k}]", f"b[{1 + k}]") for k in range(self.parts))
        return f"return Step(1, {commas(parts)});"


class Phase(Fold):
    """A sum of floats, modulo a period. Each term is at least 0, and under the period."""

    def _joined(self, first: str, second: str) -> str:
        return f"wrapped_phase({first} + {second})"

    def others(self) -> dict[str, str]:
        body = "return select(x, x - sizes.modulus, x >= sizes.modulus);"
        return {"wrapped_phase(x: Cell) -> Cell": body}


class Table(Rule):
    def __init__(self, dtype: DType, states: int) -> None:
        super().__init__("table", dtype, 1, resets=False)
        self.columns, self.extras = states, states - 1

    def applied(self) -> str:
        chosen = "s[1]"
        for state in range(1, self.columns):
            chosen = f"select({chosen}, s[{1 + state}], v[0] == {state})"
        return f"return Value({chosen});"

    def composed(self) -> str:
        table = (f"applied(b, Value(a[{1 + k}]))[0]" for k in range(self.columns))
        return f"return Step(1, {commas(table)});"


class Clamp(Rule):
    """Among floats a bound that is not there is an infinity. Any NaN is refused."""

    def __init__(self, dtype: DType) -> None:
        super().__init__("clamp", dtype, 1, resets=False)
        self.extras = 2 + self.is_float
        self.columns = 1 + self.extras

    def first_value(self) -> str:
        check = f"if {self.helper('is_nan')}(v[0]) {{ refuse(); }}" if self.is_float else ""
        return f"{check} return v;"

    def loaded(self) -> str:
        if not self.is_float:
            return super().loaded()
        is_nan, is_finite = self.helper("is_nan"), self.helper("is_finite")
        return f"""
            let s = Step(1, steps[at], steps[at + 1], steps[at + 2], steps[at + 3]);
            if {is_nan}(s[2]) || {is_nan}(s[3]) || !{is_finite}(s[1]) || !{is_finite}(s[4])
                || s[4] <= 0 {{ refuse(); }}
            return s;"""

    def applied(self) -> str:
        moved = "v[0] + s[1]"
        if self.is_float:  # The gain is positive, though it may have been rounded to 0.
            moved = f"select(v[0], s[4] * v[0] + s[1], {self.helper('is_finite')}(v[0]))"
        return f"return Value(min(max({moved}, s[2]), s[3]));"

    def composed(self) -> str:
        bounds = "applied(b, Value(a[2]))[0], applied(b, Value(a[3]))[0]"
        if not self.is_float:
            return f"return Step(1, a[1] + b[1], {bounds});"
        is_finite = self.helper("is_finite")
        return f"""
            let s = Step(1, b[4] * a[1] + b[1], {bounds}, a[4] * b[4]);
            if !{is_finite}(s[1]) || !{is_finite}(s[4]) {{ refuse(); }}
            return s;"""


class Linear(Rule):
    """Of integers, which wrap."""

    def __init__(self, name: str, dtype: DType, order: int, resets: bool) -> None:
        super().__init__(name, dtype, order, resets)
        self.columns += order**2
        self.extras = self.parts**2
        self.cells = [(row, column) for row in range(self.parts) for column in range(self.parts)]

    def gain(self, step: str, row: int, column: int) -> str:
        return f"{step}[{1 + self.parts * (1 + row) + column}]"

    def total(self, products: Iterable[tuple[str, str]], *rest: str) -> str:
        return " + ".join([*(f"{first} * {second}" for first, second in products), *rest])

    def product(self, row: int, column: int) -> str:
        """A cell of the gain of `a` and then `b`."""
        inner = range(self.parts)
        return self.total((self.gain("b", row, k), self.gain("a", k, column)) for k in inner)

    def terms(self, row: int) -> list[tuple[str, str]]:
        return [(self.gain("s", row, k), f"v[{k}]") for k in range(self.parts)]

    def applied(self) -> str:
        rows = (self.total(self.terms(row), f"s[{1 + row}]") for row in range(self.parts))
        return f"return Value({commas(rows)});"

    def composed(self) -> str:
        offsets = commas(f"v[{k}]" for k in range(self.parts))
        gains = commas(self.product(*cell) for cell in self.cells)
        return f"let v = applied(b, value_of(a)); return Step(1, {offsets}, {gains});"


class Modular(Linear):
    """Every cell of a step is below the modulus, at most 2^32, so a product fits 64 bits."""

    def terms(self, row: int) -> list[tuple[str, str]]:
        """The value before the loop may be anything."""
        reduce = self.helper("floor_mod")
        return [(gain, f"{reduce}({value}, sizes.modulus)") for gain, value in super().terms(row)]

    def total(self, products: Iterable[tuple[str, str]], *rest: str) -> str:
        modulus = "u64(sizes.modulus)"
        found = [f"u64({first}) * u64({second}) % {modulus}" for first, second in products]
        return f"Cell(({' + '.join([*found, *(f'u64({each})' for each in rest)])}) % {modulus})"
