"""Decides which functions are followed, and ties their rewritten code to one run."""

import ast
import bisect
import dataclasses
import functools
import heapq
import inspect
import sys
import types
import weakref
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from matrixlog.model.recording import Site
from matrixlog.program.source import find_definition
from matrixlog.tracer.cursors import Cursor
from matrixlog.tracer.rewrite import FRAME, PREFIX, Program, Routine, rewrite, tag_name
from matrixlog.tracer.tape import Tagged, Tape

LIBRARIES = frozenset(
    [
        "IPython",
        "PIL",
        "_pytest",
        "cupy",
        "cv2",
        "dask",
        "h5py",
        "imageio",
        "jax",
        "llvmlite",
        "matplotlib",
        "matrixlog",
        "networkx",
        "numba",
        "numpy",
        "pandas",
        "pytest",
        "rich",
        "scipy",
        "skimage",
        "sklearn",
        "sympy",
        "tensorflow",
        "tifffile",
        "torch",
        "tqdm",
        "triton",
        "wgpu",
        "xarray",
    ]
)
"""Packages whose Python code is not followed, since their work is done in compiled code."""
_CALLERS_APART = 64
"""A function gets separate sites for this many callers; the rest share the last one's."""

_programs: weakref.WeakKeyDictionary[types.CodeType, dict[str, Program]] = (
    weakref.WeakKeyDictionary()
)


@dataclass(slots=True)
class Frame:
    """What passes between one call of a rewritten function and its caller."""

    base: int
    control: int
    tags: list[Any]
    result: Tagged = (None, 0)
    position: int = 0
    """In a generator, the tag of the number of items so far."""
    sent: int = 0
    cursor: Cursor | None = None
    """For a generator, how far it has got."""


@dataclass
class Context:
    """A function as called from one place: the block of sites that starts at `base`."""

    routine: Routine
    base: int
    caller: "Context | None"
    site: int
    """The site of the call."""
    deeper: "Context | None" = None


def is_users(function: Any) -> bool:
    """Whether this is a Python function outside the standard library and `LIBRARIES`."""
    if type(function) is not types.FunctionType:
        return False
    package = str(function.__globals__.get("__name__", "")).partition(".")[0]
    path = function.__code__.co_filename
    # The user's own `statistics.py` or `code.py` is not the standard library's.
    is_standard = path.startswith(("<frozen ", _standard_library())) and "-packages" not in path
    return package not in LIBRARIES and not is_standard


@functools.cache
def _standard_library() -> str:
    return heapq.__file__.removesuffix("heapq.py")


@functools.cache
def python_versions() -> dict[int, types.FunctionType]:
    """By `id`, the Python originals that `heapq` and `bisect` replace with C when imported."""
    versions = {}
    for module in (heapq, bisect):
        try:
            tree = ast.parse(inspect.getsource(module))
        except OSError:
            continue
        tree.body = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
        scope: dict[str, Any] = {"__name__": module.__name__}
        exec(compile(tree, inspect.getfile(module), "exec"), scope)
        for name, function in scope.items():
            if isinstance(function, types.FunctionType) and hasattr(module, name):
                versions[id(function)] = versions[id(getattr(module, name))] = function
    return versions


class Linker:
    def __init__(self, tape: Tape, helpers: Mapping[str, Any]) -> None:
        self._tape = tape
        self._helpers = {PREFIX + name: types.CellType(value) for name, value in helpers.items()}
        self._helpers[PREFIX + "holder"] = tape.holder_cell
        self._routines: dict[int, Routine] = {}
        self._linked: dict[types.FunctionType, tuple[types.FunctionType, Routine]] = {}
        self._tag_cells: dict[int, tuple[types.CellType, types.CellType]] = {}
        self.global_tags: dict[int, dict[str, int]] = defaultdict(lambda: defaultdict(int))
        """By the `id` of a module's namespace."""
        self.contexts: list[Context] = []
        self._bases: list[int] = []
        self._by_caller: dict[tuple[int, Routine], Context] = {}
        self._by_routine: dict[Routine, list[Context]] = defaultdict(list)

    def link(self, function: types.FunctionType) -> tuple[types.FunctionType, Routine]:
        """The rewritten function to call in place of `function`. Raises `NoSource`."""
        code = function.__code__
        if routine := self._routines.get(id(code)):  # Defined by rewritten code of this run.
            rt = code.co_freevars.index(PREFIX + "rt")
            if (function.__closure__ or ())[rt] is self._helpers[PREFIX + "rt"]:
                return function, routine
        if function not in self._linked:
            self._linked[function] = self._link(function)
        return self._linked[function]

    def _link(self, function: types.FunctionType) -> tuple[types.FunctionType, Routine]:
        code = function.__code__
        # Equal code objects can come from different files.
        programs = _programs.setdefault(code, {})
        if code.co_filename not in programs:
            programs[code.co_filename] = rewrite(find_definition(function), code.co_freevars)
        program = programs[code.co_filename]
        self._routines.update(program.by_code)
        cells = dict(self._helpers)
        cells[PREFIX + "routines"] = types.CellType(program.routines)
        cells[PREFIX + "globals"] = types.CellType(self.global_tags[id(function.__globals__)])
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            cells[name] = cell
            cells[tag_name(name)] = self._tag_cells.setdefault(id(cell), (cell, types.CellType(0)))[
                1
            ]
        closure = tuple(cells[name] for name in program.code.co_freevars)
        linked = types.FunctionType(
            program.code, function.__globals__, code.co_name, function.__defaults__, closure
        )
        linked.__kwdefaults__ = {**(function.__kwdefaults__ or {}), FRAME: None}
        linked.__qualname__ = function.__qualname__
        return linked, program.routines[0]

    def captured_tags(self, function: types.FunctionType) -> list[int]:
        """The tags of the variables that a function which is not followed could read."""
        cells = [self._tag_cells.get(id(cell)) for cell in function.__closure__ or ()]
        tags = self.global_tags.get(id(function.__globals__), {})
        return [*(pair[1].cell_contents for pair in cells if pair), *tags.values()]

    def context(self, routine: Routine, site: int) -> Context:
        """The context for a call from `site`, which is 0 for a call from outside."""
        context = self._by_caller.get((site, routine))
        if context is None:
            context = self._by_caller[site, routine] = self._new_context(routine, site)
        return context

    def context_of(self, site: int) -> Context:
        return self.contexts[bisect.bisect(self._bases, site) - 1]

    def _new_context(self, routine: Routine, site: int) -> Context:
        tape = self._tape
        caller = ancestor = (
            self.context_of(site) if self._bases and site >= self._bases[0] else None
        )
        while ancestor and ancestor.routine is not routine:
            ancestor = ancestor.caller
        # In recursion each depth has its own variables, whichever call led there.
        if ancestor and ancestor.deeper:
            return ancestor.deeper
        siblings = self._by_routine[routine]
        if len(siblings) >= _CALLERS_APART:
            return siblings[-1]

        is_library = routine.source.path.startswith(_standard_library()) and bool(
            caller and "-packages" not in routine.source.path
        )
        context = Context(routine, len(tape.sites), caller, site)
        if ancestor:
            ancestor.deeper = context
        scope = len(self.contexts) + 1
        if is_library:  # To the user, all of it happens at the call.
            call = tape.sites[site]
            tape.sites += [
                dataclasses.replace(call, op=own.op, variable="", scope=scope)
                for own in routine.sites
            ]
            tape.muted.update(range(context.base, len(tape.sites)))
        else:
            source = tape.source(routine.source)
            tape.sites += [
                Site(s.op, source, s.line, s.text, s.variable, s.scope or scope)
                for s in routine.sites
            ]
        self.contexts.append(context)
        self._bases.append(context.base)
        siblings.append(context)
        return context


def parameter_tags(
    function: types.FunctionType,
    routine: Routine,
    tags: list[int],
    keywords: Mapping[str, Tagged],
    defaults: Mapping[str, int],
) -> list[Any]:
    """The tags of a call's arguments, in the order of `routine.parameters`."""
    code = function.__code__
    count = code.co_argcount
    names = routine.parameters[: count + code.co_kwonlyargcount - 1]  # Less the frame.
    given = {name: tag for name, (_, tag) in keywords.items()}
    bound: list[Any] = tags[:count]
    bound += [given.pop(name, defaults.get(name, 0)) for name in names[len(bound) :]]
    if code.co_flags & inspect.CO_VARARGS:
        bound.append(tags[count:])
    if code.co_flags & inspect.CO_VARKEYWORDS:
        bound.append(given)
    return bound


def numba_original(function: Any) -> types.FunctionType | None:
    """The Python function under `numba.njit`, if `function` is one."""
    original = getattr(function, "py_func", None) if "numba" in sys.modules else None
    return original if isinstance(original, types.FunctionType) else None


def users_method(target: Any, name: str) -> types.FunctionType | None:
    """The method of `target`'s class with this name, if it is the user's code."""
    method = getattr(type(target), name, None)
    return method if is_users(method) else None
