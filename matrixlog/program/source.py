"""Finds the syntax tree of a function, and makes sure that it is the code that would run."""

import ast
import dis
import functools
import inspect
import linecache
import types
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from matrixlog.model.errors import TraceError
from matrixlog.model.recording import Source

FunctionNode = ast.FunctionDef | ast.Lambda


class NoSource(TraceError):
    """A function's source cannot be had."""


@dataclass(frozen=True)
class Definition:
    source: Source
    node: FunctionNode
    class_name: str
    """The innermost class around it, which decides what private names mean."""
    changing_globals: frozenset[str]
    """The names that some function in the file declares `global`."""
    builtins: frozenset[str]
    """Those of `range` and `len` that the function's module has not replaced."""


def find_definition(function: types.FunctionType) -> Definition:
    code = function.__code__
    path = code.co_filename
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise NoSource(f"{code.co_name} is asynchronous; only ordinary functions can be traced.")
    text = ""
    for _ in range(2):  # What Python has cached of the file, then what the file holds now.
        text = "".join(linecache.getlines(path, function.__globals__)) or _interactive_text(code)
        if text and (definition := _match(Source(path, text), function)):
            return definition
        linecache.checkcache(path)
    if text:
        raise NoSource(
            f"{path} has changed since {code.co_name} was defined. Import or run it again."
        )
    magic = " that does not start with %%time or %%timeit" * path.startswith(("<timed", "<magic"))
    raise NoSource(
        f"The source of {code.co_name} is not available (it comes from {path}). "
        f"Define it in a file or a notebook cell{magic}."
    )


def _interactive_text(code: types.CodeType) -> str:
    """From Python 3.13 on, the prompt keeps its input where only `inspect` looks."""
    try:
        return "".join(inspect.findsource(code)[0])
    except OSError:
        return ""


@functools.lru_cache(maxsize=32)
def _parse(source: Source) -> tuple[ast.Module, types.CodeType] | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source.text.removeprefix("\ufeff"))
            flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            return tree, compile(tree, source.path, "exec", flags, dont_inherit=True)
    except SyntaxError:
        return None


def _match(source: Source, function: types.FunctionType) -> Definition | None:
    code, parsed = function.__code__, _parse(source)
    if parsed is None:
        return None
    tree, module = parsed
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and end_line and column is not None and end_column is not None
        if (line, column) != (end_line, end_column)
    ]
    found: tuple[FunctionNode, str] | None = None
    for node, class_name in _functions(tree, ""):
        if isinstance(node, ast.FunctionDef):
            first = min([node.lineno, *(part.lineno for part in node.decorator_list)])
            if first == code.co_firstlineno and node.name == code.co_name:
                found = node, class_name
        elif node.lineno == code.co_firstlineno and code.co_name == "<lambda>":
            # Lambdas can share a line. The last to enclose the code is the innermost.
            begin, body = (node.lineno, node.col_offset), (node.body.lineno, node.body.col_offset)
            end = (node.end_lineno or 0, node.end_col_offset or 0)
            inside = all(begin <= a and b <= end for a, b in spans)
            if inside and (not spans or any(a >= body for a, _ in spans)):
                found = node, class_name
    if found is None:
        return None
    # pytest rewrites assertions, so they are left out of the comparison.
    asserts = {
        line
        for node in ast.walk(found[0])
        if isinstance(node, ast.Assert)
        for line in range(node.lineno, (node.end_lineno or node.lineno) + 1)
    }
    twins = [twin for twin in _codes(module) if twin.co_firstlineno == code.co_firstlineno]
    if code not in twins:
        expected = _fingerprint(code, asserts)
        if all(_fingerprint(twin, asserts) != expected for twin in twins):
            return None
    declarations = [node for node in ast.walk(tree) if isinstance(node, ast.Global)]
    changing = frozenset(name for node in declarations for name in node.names)
    builtins = frozenset(("range", "len")) - changing - set(function.__globals__)
    return Definition(source, *found, changing, builtins)


def _functions(node: ast.AST, class_name: str) -> Iterator[tuple[FunctionNode, str]]:
    stack = [(node, class_name)]
    while stack:
        node, class_name = stack.pop()
        if isinstance(node, FunctionNode):
            yield node, class_name
        elif isinstance(node, ast.ClassDef):
            class_name = node.name
        stack += [(child, class_name) for child in ast.iter_child_nodes(node)]


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _fingerprint(code: types.CodeType, skipped: set[int]) -> list[tuple[int, str]]:
    """The names, constants and operators of each line, in order.

    The bytecode itself varies with what else was compiled along with it, as in a notebook.
    """
    marks = []
    for inner in _codes(code):
        for step in dis.get_instructions(inner):
            line = step.positions.lineno if step.positions else None
            value = step.argval
            if line in skipped or line is None:
                continue
            if step.opcode in (*dis.hasname, *dis.haslocal, *dis.hasfree):
                names = value if isinstance(value, tuple) else (value,)
                marks += [(line, name) for name in names if not name.startswith("@")]
            elif step.opcode in dis.hasconst or step.opname == "LOAD_SMALL_INT":
                if value is not None and not isinstance(value, types.CodeType):
                    ordered = sorted(map(repr, value)) if isinstance(value, frozenset) else value
                    marks.append((line, repr(ordered)))
            elif step.opname.startswith(("BINARY_OP", "COMPARE_OP", "UNARY_", "IS_", "CONTAINS")):
                marks.append((line, f"{step.opname} {step.argrepr}"))
            elif "JUMP" in step.opname and "_IF_" in step.opname:
                marks.append((line, step.opname.partition("_IF_")[2]))
    return marks
