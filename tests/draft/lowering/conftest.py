"""Runs a loop program in Python, so that lowering can be tested with no prover and no device."""

import builtins
import cmath
import math

import numpy as np
import pytest

import matrixlog as ml
from matrixlog.program import describe, nodes
from matrixlog.program.lower import lower
from matrixlog.program.walk import statements


class Leave(Exception):
    """A `break`, a `continue` or a `return`."""


@pytest.fixture(scope="session")
def interpreted():
    return _interpreted


def _interpreted(function, *example):
    """The function as its loop program has it. Raises DraftError unless all of it is understood."""
    program = lower(describe(function, example))
    for stmt in statements(program.body):
        if isinstance(stmt, nodes.Opaque):
            raise ml.DraftError(f"line {stmt.cause.line} {stmt.reason}")
    names = function.__code__.co_varnames[: function.__code__.co_argcount]

    def run(*args):
        given = dict(zip(names, args, strict=True))
        arrays = {a: given[a.source] if a.constant is None else a.constant for a in program.arrays}
        before = {array: np.copy(cells) for array, cells in arrays.items()}
        scalars = {each.variable.name: given[each.source] for each in program.scalars}
        try:
            Machine(scalars, dict(arrays)).block(program.body)
        except Leave as leave:
            return leave.args[1]
        except Exception:  # As a draft does, it leaves the arguments as they were.
            for array, cells in before.items():
                arrays[array][...] = cells
            raise

    run.program = program
    return run


class Machine:
    def __init__(self, scalars, arrays):
        self.scalars, self.arrays = scalars, arrays

    def value(self, expr):
        match expr:
            case None:
                return None
            case nodes.Const(value):
                return value
            case nodes.Var(name):
                return self.scalars[name]
            case nodes.Array(is_list=True, holds="cells"):
                cells = self.arrays[expr]
                return cells if isinstance(cells, list) else cells.tolist()
            case nodes.Array():
                return self.arrays[expr]
            case nodes.Group(kind, items, keys):
                values = map(self.value, items)
                return dict(zip(keys, values, strict=True)) if kind is dict else kind(values)
            case nodes.Dim(array, axis):
                return np.shape(self.arrays[array])[axis]
            case nodes.Load(array, index):
                cell = self.arrays[array]
                for position in index if array.holds == "cells" else ():
                    cell = cell[self.value(position)]
                return cell
            case nodes.Call(function, args):
                own = zip(function.parameters, args, strict=True)
                scalars = self.scalars | {each.name: self.value(arg) for each, arg in own}
                try:
                    Machine(scalars, self.arrays).block(function.body)
                except Leave as leave:
                    return leave.args[1]
        return self.operation(expr)

    def operation(self, op):
        first = self.value(op.args[0])
        match op.meaning:
            case "if":
                return self.value(op.args[1 if first else 2])
            case "and":
                return first and self.value(op.args[1])
            case "or":
                return first or self.value(op.args[1])
            case "cast":
                return np.asarray(first).astype(op.type.dtype)[()]
        return op.operator.function(first, *map(self.value, op.args[1:]))

    def block(self, block):
        for stmt in block:
            self.statement(stmt)

    def statement(self, stmt):
        value, arrays = self.value, self.arrays
        match stmt:
            case nodes.Assign():
                self.scalars[stmt.target.name] = value(stmt.value)
            case nodes.Store():
                arrays[stmt.array][tuple(map(value, stmt.index))] = value(stmt.value)
            case nodes.If():
                self.block(stmt.then if value(stmt.test) else stmt.otherwise)
            case nodes.For():
                for number in range(value(stmt.start), value(stmt.stop), value(stmt.step)):
                    self.scalars[stmt.index.name] = number
                    if not self.goes_on(stmt.body):
                        break
            case nodes.While():
                while value(stmt.test) and self.goes_on(stmt.body):
                    pass
            case nodes.Jump():
                raise Leave(stmt.kind)
            case nodes.Return():
                raise Leave("return", value(stmt.value))
            case nodes.Allocate(array, shape, fill):
                dtype = object if array.is_list else array.type.dtype
                made = np.full(tuple(map(value, shape)), 77 if fill is None else value(fill), dtype)
                arrays[array] = [] if array.is_list and made.shape == (0,) else made
            case nodes.Bind(targets, sources):
                arrays.update(zip(targets, [arrays[each] for each in sources], strict=True))
            case nodes.Append():
                arrays[stmt.array].append(value(stmt.value))
            case nodes.Require() if not value(stmt.test):
                raise getattr(builtins, stmt.error, ml.DraftError)(stmt.message)
            case nodes.HostCall():
                names = {f"v{k}": value(each) for k, each in enumerate(stmt.values)}
                code = stmt.template.format(*names, call="call")
                names |= {"np": np, "math": math, "cmath": cmath, "call": ml.DraftCall("f.py")}
                exec("\n".join(stmt.imports), names)
                arrays[stmt.target] = eval(code, names)

    def goes_on(self, body):
        try:
            self.block(body)
        except Leave as leave:
            if leave.args[0] == "return":
                raise
            return leave.args[0] == "continue"
        return True
