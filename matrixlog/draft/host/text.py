"""Spells a program's scalars as the Python of a draft's host code."""

import builtins
import keyword
import re
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from matrixlog.draft.errors import Declined
from matrixlog.draft.host import comparisons
from matrixlog.program.build import value_of
from matrixlog.program.nodes import (
    ASSUMED,
    ASSUMED_IN_BOUNDS,
    NOWHERE,
    Array,
    Call,
    Const,
    Dim,
    Load,
    Op,
    Place,
    Var,
)
from matrixlog.program.scalars import PYTHON_KINDS, is_number, kind_name
from matrixlog.program.text import ATOM, PythonText, Spelled, literal

_MODULES = ("np", "ml", "math", "cmath", "Path", "builtins", "gpu_ports")
_LIBRARY_CONSTANTS = {"PI": "np.pi"}


def indented(lines: Iterable[str]) -> list[str]:
    return ["    " + line for line in lines] or ["    pass"]


def quoted(text: str) -> str:
    spelled = repr(text)
    return f'"{spelled[1:-1]}"' if '"' not in text and "'" not in text else spelled


def plain_value(value: Any) -> str | None:
    """Source for a default or a fixed argument, if it has any."""
    if value is None or type(value) is str:
        return "None" if value is None else quoted(value)
    if is_number(value):
        return literal(value)
    if type(value) in (tuple, list) and None not in (items := list(map(plain_value, value))):
        inside = ", ".join(map(str, items))
        return f"[{inside}]" if type(value) is list else f"({inside}{',' * (len(items) == 1)})"
    if isinstance(value, type) and (
        value in PYTHON_KINDS or issubclass(value, np.number | np.bool_)
    ):
        return kind_name(value)
    return (
        f"np.dtype({quoted(value.name)})"
        if isinstance(value, np.dtype) and value.kind in "biufc"
        else None
    )


class HostText(PythonText):
    def __init__(self, parameters: list[str], function: str, source: str) -> None:
        """`function` is the draft's name, and `source` that of the original's file."""
        self._parameters, self._function, self.source = parameters, function, source
        self._taken = {*parameters, function, *_MODULES, *dir(builtins), *keyword.kwlist}
        self._names: dict[Hashable, str] = {}
        self.constants: dict[str, str] = {}
        self.imports: set[str] = set()
        """Lines that the file needs, beyond those for NumPy, math and matrixlog."""
        self.on_host: set[Array] = set()
        """The arrays that no kernel uses, and that are never uploaded."""
        self.call = self.name("our call", "call")
        if hidden := set(parameters) & set(_MODULES):
            raise Declined(
                f"the parameter {min(hidden)} hides a module that the draft needs", "Rename it."
            )

    def name(self, key: Hashable, wanted: str) -> str:
        if key not in self._names:
            stem = wanted if wanted.isidentifier() else re.sub(r"\W", "_", wanted)
            name, number = stem, 1
            while name in self._taken:
                number += 1
                name = f"{stem}_{number}"
            self._names[key] = name
            self._taken.add(name)
        return self._names[key]

    def reserve(self, module: str) -> None:
        """Keeps the name of a module that the draft imports from all else."""
        if module in (*self._parameters, self._function):
            raise Declined(f"the name {module} hides a module that the draft needs", "Rename it.")
        self._taken.add(module)

    def adopt(self, key: Hashable, parameter: str) -> None:
        self._names[key] = parameter

    def builtin(self, name: str) -> str:
        return f"builtins.{name}" if name in self._parameters else name

    def array(self, array: Array) -> str:
        return self.name(array, array.name)

    def error(self, error: str, message: str, at: Place) -> str:
        """Source for the exception of a requirement that fails."""
        where = f"{self.source}, line {at.line}: " if at.line else ""
        if error in (ASSUMED, ASSUMED_IN_BOUNDS):
            kind = "ml.DraftError" if error == ASSUMED else f"{self.call}.OutOfBounds"
            return f"{kind}({quoted(f'{where}this draft assumes that {message}')})"
        return f"{self.builtin(error)}({quoted((where + message).rstrip(': '))})"

    def unless(self, test: str, assumption: str) -> list[str]:
        """Lines that raise DraftError if `test` holds, since `assumption` then does not."""
        return [f"if {test}:", f"    raise {self.error(ASSUMED, assumption, NOWHERE)}"]

    def leaf(self, expr: Const | Var | Dim | Load | Call) -> str:
        match expr:
            case Const(value, _, name) if name and name not in _LIBRARY_CONSTANTS:
                own = self.name(("constant", name, literal(value)), name)
                self.constants[own] = literal(value)
                return own
            case Const(value):
                return "np.pi" if expr.name and value == 3.141592653589793 else literal(value)
            case Var(name):
                return self.name(("variable", name), name)
            case Dim(array, axis):
                return f"{self.array(array)}.shape[{axis}]"
            case Load(array) if array.holds == "scalar" and array in self.on_host:
                return self.array(array)
            case Load(array, index, at):
                return (
                    f"{self.call}.cell({self.array(array)}, {self.tupled(index)}, line={at.line})"
                )
        raise AssertionError("The planner inlines every helper that the host calls.")

    def operation(self, op: Op) -> Spelled:
        if isinstance(simpler := comparisons.plain(op), Op):
            op = simpler
        text, level = super().operation(op)
        if op.meaning in ("index", "bound") or (
            not op.operator.precedence and op.operator.python.isidentifier()
        ):
            text = re.sub(
                r"^(?:(len)\()?(\w+)\(",
                lambda m: (f"{self.builtin('len')}(" if m[1] else "") + f"{self.builtin(m[2])}(",
                text,
            )
        is_division = op.meaning in ("divide", "floor_divide", "modulo")
        if (
            is_division
            and op.type.can_be_python
            and len(op.type.kinds) > 1
            and not value_of(op.args[1])
        ):
            # A sum to which nothing was added is still Python's 0.0, which raises where NumPy's
            # would give NaN. The device cannot tell, so the divisor is checked here.
            divisor = f"{self.call}.nonzero({self(op.args[1])}, line={op.at.line})"
            return f"{self(op.args[0], level)} {op.operator.python} {divisor}", level
        return text, ATOM if level == ATOM else level
