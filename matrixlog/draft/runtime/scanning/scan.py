"""Builds the two kernels of a scan from a rule, and dispatches them."""

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from string import Template

import numpy as np

from matrixlog.draft.runtime.faults import KINDS, NUMBER_BITS
from matrixlog.draft.runtime.scanning.gains import FloatLinear
from matrixlog.draft.runtime.scanning.rules import (
    OPERATORS,
    Clamp,
    Fold,
    Linear,
    Modular,
    Phase,
    Rule,
    Table,
)
from matrixlog.draft.runtime.storage import DType
from matrixlog.gpu import DeviceArray, Kernel

_LANES = 128
"""Few enough that the steps of four doubles, a matrix each, fit in workgroup memory."""
_RUN = 4
"""With 8 or 16 cells for a lane, a sum took half as long again on an H100."""
_MAX_SPANS = 1024
"""Enough workgroups to fill a GPU. Each composes the totals of all before it, so no more."""


class Scan:
    def __init__(self, rule: Rule) -> None:
        self._rule = rule
        parts, size = range(rule.parts), 1 + rule.parts + rule.extras
        template = Template(Path(__file__).with_name("scan.wgsl.txt").read_text("utf-8"))
        source = template.substitute(
            LANES=_LANES,
            RUN=_RUN,
            ORDER=rule.parts,
            SIZE=size,
            WIDTH=rule.width,
            UNSTABLE=KINDS["UNSTABLE"][0] << NUMBER_BITS,
            FUNCTIONS=rule.functions(),
            VALUE_OF=", ".join(f"s[{1 + k}]" for k in parts),
            CONSTANT=", ".join(["0", *(f"v[{k}]" for k in parts), *["0"] * rule.extras]),
            FIRST=", ".join(f"steps[at + {k}]" for k in parts),
            KEEP_TOTAL=" ".join(f"totals[at + {k}] = s[{k}];" for k in range(size)),
            READ_TOTAL=", ".join(f"totals[at + {k}]" for k in range(size)),
            KEEP_START=" ".join(f"starts[at + {k}] = s[{1 + k}];" for k in parts),
        )
        # wgpu would take an alias for another type, in the copy that `check` makes.
        for name, count in (("Step", size), ("Value", rule.parts)):
            source = re.sub(rf"\b{name}\b", f"array<Cell, {count}>", source)
        source = re.sub(r"\bCell\b", rule.cell, source)
        self._size = size
        self._total, self._finish = (
            Kernel(source, entry, finite_loops=True) for entry in ("total", "finish")
        )

    def shape_of_result(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Steps of one column have no axis for it, and nor have the starts of one variable."""
        rule = self._rule
        return (*shape[: len(shape) - (rule.columns > 1)], *[rule.order] * (rule.order > 1))

    def run(
        self,
        launch: Callable[..., None],
        steps: DeviceArray,
        starts: DeviceArray,
        line: int,
        modulus: float,
    ) -> None:
        """`launch` is the `DraftCall`'s, and `line` the source line that a fault names."""
        if not steps.size:
            return
        cells, tile = steps.size // self._rule.columns, _LANES * _RUN
        span = tile * -(-cells // (tile * _MAX_SPANS))
        spans = -(-cells // span)
        sizes = {
            "cells": cells,
            "line_cells": steps.shape[-1 - (self._rule.columns > 1)],
            "span": span,
            "source_line": line,
            "modulus": float(modulus) if self._rule.is_float else modulus,
        }
        steps, starts = _as_reals(steps), _as_reals(starts)
        totals = DeviceArray.empty(spans * self._size, steps.dtype)
        shared = {"steps": steps, "totals": totals, "sizes": sizes}
        launch(self._total, ((spans - 1) * _LANES,), **shared)
        launch(self._finish, (spans * _LANES,), starts=starts, **shared)


def _as_reals(array: DeviceArray) -> DeviceArray:
    return array.view(np.finfo(array.dtype).dtype) if array.dtype.kind == "c" else array


def _rule_of(name: str, dtype: DType, order: int, resets: bool, is_modular: bool) -> Rule:
    """For a table, `order` is the number of states."""
    if name in ("linear", "increment"):
        kind = FloatLinear if dtype.kind in "fc" else Modular if is_modular else Linear
        return kind(name, dtype, order, resets)
    if name == "table":
        return Table(dtype, order)
    if name == "clamp":
        return Clamp(dtype)
    if name not in OPERATORS:
        raise ValueError(f"{name!r} is not a rule for a scan")
    return (Phase if is_modular else Fold)(name, dtype, order, resets)


@cache
def scan_of(rule: str, dtype: DType, order: int, resets: bool, is_modular: bool) -> Scan:
    """The kernels for steps whose cells have this dtype on the device."""
    return Scan(_rule_of(rule, dtype, order, resets, is_modular))
