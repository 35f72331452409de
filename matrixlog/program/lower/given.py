"""What comes from outside the function: arguments, their attributes, and a module's names."""

import ast
import builtins
import importlib
import inspect
import types
from typing import Any

import numpy as np

from matrixlog.program.build import const
from matrixlog.program.libraries import is_installed
from matrixlog.program.lower.context import Context, Scope
from matrixlog.program.lower.values import (
    Items,
    Method,
    Object,
    Refusal,
    Slice,
    Static,
    Unknown,
    Value,
)
from matrixlog.program.nodes import Array, Input, Var
from matrixlog.program.scalars import Type, is_number
from matrixlog.program.subject import (
    Cells,
    Describer,
    Description,
    Fixed,
    Number,
    Record,
    item_source,
)

_MAX_ITEMS = 64
"""A module's list of more numbers than this is an array, and not spelled out where it is used."""
LIBRARIES = ("numpy", "math", "cmath", "itertools", "builtins")


def given(ctx: Context, description: Description, source: str) -> Value:
    """The value of an argument, or of a part of one."""
    is_parameter = source.isidentifier()
    if isinstance(description, Record):
        ctx.holders[source] = description.kind, len(description.fields)
    match description:
        case Number(value):
            if source not in ctx.inputs:
                name = ctx.fresh(source.removeprefix("self."), everywhere=not is_parameter)
                ctx.inputs[source] = Input(Var(name, Type.of(type(value))), source, value)
            return ctx.inputs[source].variable
        case Cells():
            return ctx.whole(_array(ctx, description, source))
        case Record(kind, fields) if issubclass(kind, tuple):
            items = (given(ctx, each, f"{source}[{key}]") for key, each in fields.items())
            return Items(tuple(items), keys=getattr(kind, "_fields", ()))
        case Record():
            return Object(description, source)
        case Fixed(value):
            ctx.fixed[source] = value
            return Static(value)
    return Unknown(description.what)


def _array(ctx: Context, cells: Cells, source: str, constant: Any = None) -> Array:
    for array in ctx.arrays:
        if array.source == source and array.constant is constant:
            return array
    name = source.removeprefix("self.")
    name = name if name.isidentifier() else ctx.fresh(name, everywhere=True)
    of = ctx.lessons.get(("list", source), cells.type)
    array = Array(name, of, len(cells.shape), "argument", source, cells.is_list)
    array.byte_order = ctx.subject.byte_orders.get(source, "")
    if constant is not None:
        array.origin, array.constant = "constant", constant
    ctx.arrays[array] = cells.shape
    return array


def field_of(ctx: Context, holder: Object, key: str, *, is_item: bool) -> Value:
    """`holder.key`, or `holder[key]`."""
    kind, fields = holder.record.kind, holder.record.fields
    if ctx.objects_changed:
        raise Refusal(f"reads {holder.source}, which code that is not understood may have changed")
    if is_item != (kind is dict):
        raise Refusal(f"uses a {kind.__name__} in a way that is not understood")
    member = None if is_item else inspect.getattr_static(kind, key, None)
    is_slot = isinstance(member, types.MemberDescriptorType)
    if key in fields and (is_slot or not inspect.isdatadescriptor(member)):
        return given(ctx, fields[key], item_source(holder.source, kind, key))
    if isinstance(member, types.FunctionType | property):
        return Method(holder, key)
    if isinstance(member, staticmethod):
        return Static(member.__func__)
    if is_number(member):  # An attribute of the class, which another instance may have its own of.
        return given(ctx, Number(member), item_source(holder.source, kind, key))
    raise Refusal(f"reads {item_source(holder.source, kind, key)}, which is not understood")


def outer_name(ctx: Context, scope: Scope, name: str) -> Value:
    """A name of the enclosing function, of the module, or a built-in."""
    code, cells = scope.function.__code__, scope.function.__closure__ or ()
    if name in code.co_freevars:
        try:
            return constant(ctx, cells[code.co_freevars.index(name)].cell_contents, name)
        except ValueError:
            raise Refusal(f"reads {name}, which has no value") from None
    if name in scope.definition.changing_globals:
        raise Refusal(
            f"reads {name}, a global variable that a function changes", "Pass it as an argument."
        )
    if name in scope.namespace:
        return constant(ctx, scope.namespace[name], name)
    if hasattr(builtins, name):
        return Static(getattr(builtins, name))
    raise Refusal(f"reads {name}, which is not defined")


def module_member(ctx: Context, module: types.ModuleType, name: str) -> Value:
    if not hasattr(module, name):
        raise Refusal(f"reads {module.__name__}.{name}, which is not defined")
    owner = Static(module), name
    if module.__name__.partition(".")[0] in LIBRARIES:
        value = getattr(module, name)
        return (
            const(value, "PI" if name == "pi" else "") if is_number(value) else Static(value, owner)
        )
    if ctx.objects_changed:
        raise Refusal(f"reads {module.__name__}.{name}, which earlier code may have changed")
    found = constant(ctx, getattr(module, name), name)
    return Static(found.value, owner) if isinstance(found, Static) else found


def static_member(holder: Static, name: str) -> Value | None:
    """A fact about a dtype, such as `np.finfo(float).eps`, or a function of a library's object."""
    member = getattr(holder.value, name, None) if is_installed(holder.value) else None
    if is_number(member) and isinstance(holder.value, np.finfo | np.iinfo | np.dtype):
        return const(member)
    return Static(member, (holder, name)) if callable(member) else None


def imported(ctx: Context, node: ast.Import | ast.ImportFrom) -> list[tuple[str, Value]]:
    """What an `import` of a library inside the function binds."""
    path = node.module or "" if isinstance(node, ast.ImportFrom) and not node.level else ""
    found: list[tuple[str, Value]] = []
    for alias in node.names:
        whole = alias.name if isinstance(node, ast.Import) else path
        if whole.partition(".")[0] not in (*LIBRARIES, "scipy"):
            raise Refusal("has an `import` that is not understood", "Move it out of the function.")
        try:
            module = importlib.import_module(whole)
        except ImportError:
            raise Refusal(f"imports {whole}, which is not installed") from None
        if isinstance(node, ast.ImportFrom):
            found.append((alias.asname or alias.name, module_member(ctx, module, alias.name)))
        else:
            root = whole.partition(".")[0]
            module = module if alias.asname else importlib.import_module(root)
            found.append((alias.asname or root, Static(module)))
    return found


def constant(ctx: Context, value: Any, name: str) -> Value:
    """An object of a module. Numbers count as constants; the cells of an array do not."""
    kind = type(value)
    if is_number(value):
        return const(value, name if name.isidentifier() else "")
    if kind is slice and all(type(e) in (int, type(None)) for e in _ends(value)):
        return Slice(*(None if end is None else const(end) for end in _ends(value)))
    if kind in (list, dict) and ctx.objects_changed:
        raise Refusal(f"reads {name}, which code that is not understood may have changed")
    if kind in (tuple, list) and len(value) <= _MAX_ITEMS and not _holds_itself(value):
        return Items(
            tuple(constant(ctx, each, f"{name}[{k}]") for k, each in enumerate(value)), kind
        )
    if kind is dict and len(value) <= _MAX_ITEMS and all(type(key) is str for key in value):
        numbers = {key: each for key, each in value.items() if is_number(each)}
        if len(numbers) == len(value):
            return Items(tuple(map(const, numbers.values())), dict, tuple(numbers))
    if kind in (np.ndarray, list):
        description = Describer().describe(value, name)
        if isinstance(description, Cells):
            # Two names for one array, or for parts of one, must not look like two arrays.
            known = next((each for each in ctx.constants if each.constant is value), None)
            if known is None:
                ctx.constants.append(known := _array(ctx, description, name, value))
            return ctx.whole(known)
    return Static(value)


def _ends(value: slice) -> tuple[Any, Any, Any]:
    return value.start, value.stop, value.step


def _holds_itself(value: Any, depth: int = 0) -> bool:
    """Whether lists nest more deeply than any table of constants would."""
    if type(value) not in (tuple, list):
        return False
    return depth > 3 or any(_holds_itself(each, depth + 1) for each in value[:_MAX_ITEMS])
