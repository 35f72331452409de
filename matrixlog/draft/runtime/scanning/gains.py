"""The rules `linear` and `increment` for floats, whose gains need care."""

from collections.abc import Iterable

import numpy as np

from matrixlog.draft.runtime.scanning.rules import Linear, commas
from matrixlog.draft.runtime.storage import DType


class FloatLinear(Linear):
    """A product of many gains must neither overflow, nor vanish, nor lose its distance from 1.

    So a step ends with an exponent that scales its gain, and a flag. With the flag the gain is
    *near* the identity, and only the difference is kept.
    """

    def __init__(self, name: str, dtype: DType, order: int, resets: bool) -> None:
        super().__init__(name, dtype, order, resets)
        self.extras += 2
        self.exponent, self.near = self.parts + self.extras - 1, self.parts + self.extras
        self.limits = np.finfo(dtype)

    def total(self, products: Iterable[tuple[str, str]], *rest: str) -> str:
        return " + ".join([*(f"times({first}, {second})" for first, second in products), *rest])

    def _stored_gain(self, row: int, column: int) -> str:
        """A complex gain becomes the matrix that multiplies as it does."""
        at = self.each * (self.order * (1 + row // self.each) + column // self.each)
        if row % self.each == column % self.each:
            return f"steps[at + {at}]"
        return f"{'-' * (column % 2)}steps[at + {at + 1}]"

    def _largest(self, values: Iterable[str]) -> str:
        first, *others = (f"abs({each})" for each in values)
        for each in others:
            first = f"max({first}, {each})"
        return first

    def _gains(self, step: str) -> list[str]:
        return [self.gain(step, *cell) for cell in self.cells]

    def _offsets(self, step: str) -> str:
        return commas(f"{step}[{1 + k}]" for k in range(self.parts))

    def loaded(self) -> str:
        offsets = commas(f"steps[at + {k}]" for k in range(self.parts))
        gains = commas(self._stored_gain(*cell) for cell in self.cells)
        is_near = int(self.name == "increment")
        return f"return in_range(Step({self.kept}, {offsets}, {gains}, 0, {is_near}));"

    def applied(self) -> str:
        return "return applied_far(far(s), v);"

    def _applied_far(self) -> str:
        parts, is_finite = range(self.parts), self.helper("is_finite")
        rows = (f"scaled({self.total(self.terms(row))}, exponent) + s[{1 + row}]" for row in parts)
        term = self._largest(self.total([each]) for row in parts for each in self.terms(row))
        given, result = (self._largest(f"{name}[{k}]" for k in parts) for name in ("v", "result"))
        inputs = (*self._gains("s"), *(f"s[{1 + k}]" for k in parts), *(f"v[{k}]" for k in parts))
        much = f"{2.0 ** ((self.limits.nmant + 1) // 2)}"
        vanished = f"{self.gain('s', 0, 0)} == 0 && {self.helper('is_infinite')}(v[0])"
        return f"""
            let exponent = i32(s[{self.exponent}]);
            let result = Value({commas(rows)});
            if {vanished if self.parts == 1 else "false"} {{
                refuse();
            }}
            if exponent > 0 && {" && ".join(f"{is_finite}({each})" for each in inputs)} {{
                // What has grown this much and then cancels has lost half of its digits.
                let term = scaled({term}, exponent);
                let cancels = term > {much} * {given} && term > {much} * {result};
                if cancels || !{is_finite}(term) {{ refuse(); }}
            }}
            return result;"""

    def composed(self) -> str:
        changes = (
            f"{self.gain('a', *cell)} + {self.gain('b', *cell)} + {self.product(*cell)}"
            for cell in self.cells
        )
        return f"""
            let v = applied(b, value_of(a));
            if a[{self.near}] != 0 && b[{self.near}] != 0 {{
                return in_range(Step(1, {self._values}, {commas(changes)}, 0, 1));
            }}
            return composed_far(far(a), far(b), v);"""

    @property
    def _values(self) -> str:
        return commas(f"v[{k}]" for k in range(self.parts))

    def others(self) -> dict[str, str]:
        is_finite, is_infinite = self.helper("is_finite"), self.helper("is_infinite")
        gains = self._gains("s")
        whole = [
            f"{each} + 1" if row == column else each
            for each, (row, column) in zip(gains, self.cells, strict=True)
        ]
        word, rounded = f"u{self.limits.bits}", self.helper("as_rounded")
        bias = self.limits.maxexp - 1
        third = -self.limits.minexp - 1
        shrunk = commas(f"scaled({each}, -shift)" for each in gains)
        products = commas(self.product(*cell) for cell in self.cells)
        exponent = f"a[{self.exponent}] + b[{self.exponent}]"
        return {
            "applied_far(s: Step, v: Value) -> Value": self._applied_far(),
            "composed_far(a: Step, b: Step, v: Value) -> Step": (
                f"return in_range(Step(1, {self._values}, {products}, {exponent}, 0));"
            ),
            # In a matrix, 0 stands for no dependence, which passes on no NaN.
            "times(gain: Cell, x: Cell) -> Cell": (
                "return gain * x;" if self.parts == 1 else "return select(gain * x, 0, gain == 0);"
            ),
            "scaled(x: Cell, exponent: i32) -> Cell": f"""
                if exponent == 0 {{ return x; }}
                let whole = clamp(exponent, {-3 * third}, {3 * third});
                let part = whole / 3;
                let first = {rounded}({rounded}(x) * two_to(part));
                return {rounded}(first * two_to(part)) * two_to(whole - 2 * part);""",
            "two_to(n: i32) -> Cell": (
                f"return bitcast<Cell>({word}(u32(n + {bias})) << {self.limits.nmant});"
            ),
            "far(s: Step) -> Step": f"""
                if s[{self.near}] == 0 {{ return s; }}
                return Step(s[0], {self._offsets("s")}, {commas(whole)}, 0, 0);""",
            "in_range(given: Step) -> Step": f"""
                var s = given;
                if s[0] == 0 || (s[{self.near}] != 0 && {self._largest(gains)} <= 0.5) {{
                    return s;
                }}
                s = far(s);
                let size = {self._largest(gains)};
                if {is_infinite}(size) {{ refuse(); }}
                if (size > 1e-9 && size < 1e3) || size == 0 || !{is_finite}(size) {{ return s; }}
                let shift = i32(u32(bitcast<{word}>(size) >> {self.limits.nmant})) - {bias};
                let exponent = clamp(s[{self.exponent}] + Cell(shift), -1e7, 1e7);
                return Step(1, {self._offsets("s")}, {shrunk}, exponent, 0);""",
        }
