"""Translates the expressions of one function."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from matrixlog.draft.errors import Declined
from matrixlog.draft.intervals import EXACT_IN, LIMITS, Interval, from_float, is_inside, overlap
from matrixlog.draft.overflows import overflows_of
from matrixlog.draft.precision import (
    COMPLEXES,
    FLOATS,
    complex_of,
    inexact_carrier,
    keeps_doubles,
    part_of,
    scalar_carrier,
)
from matrixlog.draft.runtime.storage import SMALLEST_FLOAT, wgsl_type
from matrixlog.draft.wgsl import (
    complexes,
    floats,
    indexing,
    integers,
    logic,
    packed,
    sort_keys,
    watching,
)
from matrixlog.draft.wgsl.code import ATOM, INTEGERS, UNARY, Code, binary, call, integer, unary
from matrixlog.draft.wgsl.module import Module
from matrixlog.program.build import value_of
from matrixlog.program.nodes import NOWHERE, Array, Call, Const, Dim, Expr, Load, Op, Store, Var
from matrixlog.program.scalars import FLOAT, PYTHON_KINDS, Type
from matrixlog.program.text import text
from matrixlog.program.walk import parts


class Translator(ABC):
    def __init__(self, module: Module, scope: object) -> None:
        """`scope` is the helper that is being translated, or None for a kernel's own body."""
        self.module, self.ranges, self.scope = module, module.plan.ranges, scope
        self.at = NOWHERE
        self.overflows = overflows_of(module.plan.program)
        self.flows = self.overflows.flows
        self.decisive: set[int] = set()
        """Integers that become floats on their way to another integer, and so must stay exact."""
        self.choosing: set[int] = set()
        """Comparisons that choose one of their own sides. See `logic.note_choice`."""
        self._done: dict[int, tuple[Op, Code]] = {}

    @abstractmethod
    def variable(self, variable: Var) -> Code: ...

    @abstractmethod
    def length(self, array: Array, axis: int) -> Code: ...

    @abstractmethod
    def array(self, array: Array) -> str: ...

    @abstractmethod
    def called(self, call: Call) -> Code: ...

    @property
    def line(self) -> int:
        return self.at.line

    def helper(self, name: str, carrier: str, *args: Code | str | int, gives: str = "") -> Code:
        return call(self.module.helper(name, carrier), gives or carrier, *args)

    def nonzero(self, divisor: Code, op: Op) -> Code:
        """The divisor of an operation that raises for zero, at least on Python's own numbers."""
        name = "complex_nonzero" if divisor.carrier in COMPLEXES else "nonzero"
        kind = "ZERO_DIVISION" if op.type.kinds <= set(PYTHON_KINDS) else "PERHAPS_ZERO"
        return self.helper(name, divisor.carrier, divisor, kind, self.line)

    def unsupported(self, op: Op) -> Declined:
        types = " and ".join(str(arg.type) for arg in op.args)
        name = op.operator.python.strip() or op.meaning
        advice = "Write it with other operations, or apply it to the array before or after."
        return Declined(f"uses `{name}` on {types}, which kernels do not have", advice, self.at)

    def is_within(self, expr: Expr, bounds: Interval, *, exact: bool = False) -> bool:
        return self.ranges.is_within(expr, bounds, self.scope, exact=exact)

    def is_nonzero(self, expr: Expr) -> bool:
        return self.ranges.is_nonzero(expr, self.scope)

    def is_never_negative(self, expr: Expr) -> bool:
        if expr.type.is_integral:
            return self.is_within(expr, integers.NOT_NEGATIVE)
        return self.flows.is_never_negative(expr, self.scope)

    def is_never_zero(self, expr: Expr) -> bool:
        """Whether it is above zero, or NaN."""
        if expr.type.is_integral:
            return self.is_within(expr, (1, math.inf))
        return self.flows.is_never_zero(expr, self.scope)

    def python_interval(self, expr: Expr, *, exact: bool = False) -> Interval:
        """What the value can be while it is a Python `int`, and not one of NumPy's."""
        intervals = self.ranges.python_intervals
        return intervals.exact(expr, self.scope) if exact else intervals(expr, self.scope)

    def __call__(self, expr: Expr) -> Code:
        if expr.type.dtype == np.float16:
            raise Declined("computes in float16", "Convert to np.float32 first.", self.at)
        match expr:
            case Const(value, _, name):
                code = self.number(value)
                if name and code.is_abstract:
                    return replace(code, text=self.module.constant(name, code.text), level=ATOM)
                return code
            case Var():
                return self.variable(expr)
            case Dim(array, axis):
                return self.length(array, axis)
            case Load(array) if packed.stays_packed(self.module.plan.program, array):
                return packed.load(self.module, array, self.array(array), self.flat_index(expr))
            case Load(array):
                cell = Code(self.cell(expr), wgsl_type(array.type.dtype))
                is_table = array.origin == "constant" and cell.carrier == "i64"
                if is_table and self.is_within(expr, LIMITS["i32"]):
                    return integers.recast(self, cell, "i32")
                return binary(cell, "!=", integer(0)) if array.type.family == "bool" else cell
            case Call():
                return self.called(expr)
        if id(expr) not in self._done:  # Choosing a width looks at each operand several times.
            self._done[id(expr)] = expr, self._constant(expr) or self._operation(expr)
        return self._done[id(expr)][1]

    def number(self, value: Any, carrier: str = "") -> Code:
        """A literal. A float is given in `carrier`, or else as wide as it is in this draft."""
        if isinstance(value, bool | np.bool_):
            return Code(str(bool(value)).lower(), "bool")
        if isinstance(value, int | np.integer):
            if not -(2**63) <= int(value) < 2**64:
                raise Declined("has an integer of over 64 bits", "", self.at)
            return integer(int(value))
        carrier = carrier or inexact_carrier(np.result_type(value))
        if isinstance(value, complex | np.complexfloating):
            both = (self.number(each, part_of(carrier)) for each in (value.real, value.imag))
            return call(carrier, carrier, *both)
        if 0 < abs(value) < SMALLEST_FLOAT and not keeps_doubles():
            advice = "Use a number of 1e-37 or more, or draft with --float64."
            raise Declined(f"uses {value}, which is 0 in 32-bit floats", advice, self.at)
        with np.errstate(over="ignore"):
            held = float(np.float32(value) if carrier == "f32" else value)
        if not math.isfinite(held):
            code = self.helper("not_a_number" if math.isnan(held) else "infinity", carrier)
            return unary("-", code) if held < 0 else code
        spelled = str(value if held and carrier == "f32" else held)
        return Code(spelled, carrier, UNARY if spelled.startswith("-") else ATOM, float(value))

    def _constant(self, op: Op) -> Code | None:
        """An operation on constants. Simple ones keep their names, and the rest are worked out."""
        value = value_of(op)
        if value is None:
            if all(isinstance(part, Const | Op) for part in parts(op)):
                raise Declined(
                    f"has `{text(op)}`, which always raises or is too large", "", self.at
                )
            return None
        code = self.number(value)
        is_simple = op.meaning in ("add", "subtract", "multiply", "negative") or (
            op.meaning == "divide" and code.carrier in FLOATS
        )
        if not (
            is_simple
            and code.is_abstract
            and op.type.can_be_python
            and any(isinstance(p, Const) and p.name for p in parts(op))
        ):
            return code
        is_real = code.carrier in FLOATS
        args = [self.real(x, code.carrier) if is_real else self.integer(x) for x in op.args]
        if not all(each.is_abstract for each in args):
            return code
        plain = [replace(each, value=None) for each in args]
        made = (
            unary("-", plain[0])
            if len(plain) == 1
            else binary(plain[0], op.operator.wgsl, plain[1])
        )
        return replace(code, text=made.text, level=made.level)

    def test(self, expr: Expr) -> Code:
        code = self(expr)
        if code.carrier == "bool":
            return code
        if code.carrier in INTEGERS:
            return binary(code, "!=", integer(0))
        return unary("!", logic.equal(self, expr, Const(0.0, Type.of(float))))

    def integer(self, expr: Expr) -> Code:
        code = self(expr)
        if code.text in ("true", "false"):
            return integer(int(code.text == "true"))
        return call("i32", "i32", code) if code.carrier == "bool" else code

    def real(self, expr: Expr, carrier: str = "") -> Code:
        """The value as a float. With no `carrier`, a float stays as it is."""
        code = self(expr)
        if code.carrier == carrier or (code.carrier in FLOATS and not carrier):
            return code
        carrier = carrier or scalar_carrier(FLOAT)
        if code.carrier in FLOATS and (known := value_of(expr)) is not None:
            made = self.number(known, carrier)
            keeps_name = made.is_abstract and expr.type.dtype.itemsize > 4 and float(made.text)
            return replace(code, carrier=carrier) if keeps_name else made
        if code.is_abstract and code.text.lstrip("-").isdigit():
            return self.number(float(code.value), carrier)
        if id(expr) in self.decisive and code.carrier in INTEGERS:
            code = integers.fitted(self, expr, EXACT_IN[carrier], code.carrier)
        return call(carrier, carrier, code)

    def complex(self, expr: Expr, carrier: str = "") -> Code:
        code = self(expr)
        if code.carrier in COMPLEXES:
            return code if carrier in ("", code.carrier) else call(carrier, carrier, code)
        part = self.real(expr, part_of(carrier))
        return call(complex_of(part.carrier), complex_of(part.carrier), part, "0.0")

    def as_type(self, expr: Expr, of: Type, carrier: str = "") -> Code:
        """The value as one of several types, unchanged, in `carrier`. Integers must name one."""
        if of.family == "int":
            return integers.fitted(self, expr, LIMITS[carrier], carrier)
        if of.family == "bool":
            return self.test(expr)
        carrier = carrier if carrier in (*FLOATS, *COMPLEXES) else scalar_carrier(of)
        if of.family == "complex":
            return self.complex(expr, complex_of(carrier))
        carrier = part_of(carrier)
        if expr.type.family == "int" and not self(expr).is_abstract:
            # Python would keep the integer, so the float that stands for it must be exact.
            whole = integers.fitted(self, expr, EXACT_IN[carrier], self.integer(expr).carrier)
            return call(carrier, carrier, whole)
        return self.real(expr, carrier)

    def watched(self, value: Expr, code: Code) -> Code:
        """`code`, a share of the fold `value`, with the test for an overflow.

        A share that began as 1e300 may still be that, and the host then keeps its own.
        """
        is_search = self.overflows.may_be_huge(value, self.scope)
        return code if is_search else watching.result(self, value, code)

    def _operation(self, op: Op) -> Code:
        meaning, family = op.meaning, op.type.family
        families = {arg.type.family for arg in op.args}
        if meaning in ("if", "pick"):
            return self._choice(op)
        if meaning in ("index", "bound", "within"):
            return indexing.operation(self, op)
        if meaning == "ordered_bits":
            return sort_keys.ordered_bits(self, op)
        if family == "bool":
            return logic.operation(self, op)
        if "complex" in (family, *families):
            return complexes.operation(self, op)
        if family == "float":
            return floats.operation(self, op)
        if "float" not in families:
            return integers.operation(self, op)
        self.decisive |= set(map(id, parts(op)))
        rounded = self.real(op.args[0])
        if meaning not in ("truncate", "cast"):
            if meaning not in ("floor", "ceil", "round"):
                raise self.unsupported(op)
            rounded = floats.built_in(self, meaning, rounded)
        return self._whole(rounded, op.type, "TOO_LARGE")

    def _whole(self, code: Code, of: Type, kind: str) -> Code:
        """A float cut to an integer type. What NumPy gives outside its range is not defined."""
        if keeps_doubles() and code.carrier == "f32":
            code = call("f64", "f64", code)
        gives = "i64" if keeps_doubles() else "i32"
        whole = self.helper("to_int", code.carrier, code, self.line, gives=gives)
        bounds = overlap(*of.limits, from_float())
        return whole if bounds == from_float() else integers.checked(self, whole, bounds, kind)

    def _choice(self, op: Op) -> Code:
        key, items = op.args[0], op.args[1:]
        if op.type.family == "int":
            codes = integers.in_common(self, *items)
        else:
            codes = [self.as_type(each, op.type) for each in items]
        carrier = codes[0].carrier
        if op.meaning == "if":
            logic.note_choice(self, key, [items[0]], [items[1]])
            then = codes[0].concrete() if codes[1].is_abstract else codes[0]
            return call("select", carrier, codes[1], then, self.test(key))
        table = call(f"array<{carrier}, {len(codes)}>", carrier, *codes)
        is_fixed = all(
            value_of(each) is not None and c.is_abstract
            for each, c in zip(items, codes, strict=True)
        )
        name = self.module.constant("TABLE", table.text) if is_fixed else table.text
        return Code(f"{name}[{integers.recast(self, self.integer(key), 'i32').text}]", carrier)

    def flat_index(self, node: Load | Store) -> Code:
        return indexing.flat_index(self, node)

    def cell(self, node: Load | Store) -> str:
        return f"{self.array(node.array)}[{self.flat_index(node).text}]"

    def stored(self, value: Expr, array: Array) -> Code:
        """`value` converted as assigning it to a cell converts it."""
        of, carrier = array.type, wgsl_type(array.type.dtype)
        if of.family == "bool":
            return call("u32", "u32", self.test(value))
        if of.family != "int":
            if array.is_list and int in of.kinds:
                code = self.as_type(value, of, carrier)
            else:
                code = (self.real if of.family == "float" else self.complex)(value, carrier)
            return watching.result(self, value, code) if self.overflows.is_result(array) else code
        if not value.type.is_integral:
            return integers.recast(
                self,
                self._whole(
                    self.real(value), of, "TOO_LARGE" if of.dtype.kind == "u" else "OVERFLOW_ERROR"
                ),
                carrier,
            )
        bounds = overlap(*of.limits, LIMITS[carrier])
        # NumPy's own integers wrap into an unsigned cell. Anything else that does not fit raises.
        if (
            bounds[0] == 0
            and is_inside(self.python_interval(value), bounds)
            and not self.is_within(value, bounds)
        ):
            return integers.wrapped_to(self, self.integer(value), bounds, carrier)
        return integers.fitted(
            self, value, bounds, carrier, "TOO_LARGE" if array.is_list else "OVERFLOW_ERROR"
        )
