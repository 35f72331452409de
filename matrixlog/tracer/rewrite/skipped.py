"""Reads off the syntax which writes a piece of code would make, for when it does not run."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from matrixlog.tracer.rewrite.liveness import Names, assigned, jumps, own_nodes, read

Target = ast.Subscript | ast.Attribute

MESSAGES = ("print", "debug", "info", "warning", "warn", "error", "set_description")
"""The names of functions whose arguments are only shown to a person."""
_RESIZING = ("append", "appendleft", "extend", "insert", "pop", "popleft", "add", "clear")
"""The methods whose skipped call makes a container's length depend on the branch."""


@dataclass(frozen=True)
class Sweep:
    """A loop that moves one index in equal steps, so that the cells it did not reach are known."""

    variable: str
    step: int
    """0 for a `for` loop, whose range has the step."""
    bounds: tuple[ast.expr, ...] = ()
    """The parts of a `while` test that only compare indices."""


def written(body: Sequence[ast.stmt]) -> Iterator[tuple[Target, Names]]:
    """The subscripts and attributes that `body` assigns, and the resizing methods that it calls.

    Each comes with those of its variables that `body` has assigned by then. If there are any, it
    is not known what the target refers to without running `body`.
    """
    changed: Names = frozenset()
    for node in own_nodes(body):
        if isinstance(node, ast.Name | ast.For | ast.While):
            changed |= assigned([node])
        elif isinstance(node, ast.Subscript | ast.Attribute):
            resizes = isinstance(node, ast.Attribute) and node.attr in _RESIZING
            if resizes or isinstance(node.ctx, ast.Store):
                yield node, read(node) & changed


def procedure_calls(body: Sequence[ast.stmt]) -> Iterator[ast.Call]:
    """The calls in `body` that are made for their effect alone, other than to show a message."""
    for node in own_nodes(body):
        if isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
            name = getattr(call.func, "id", None) or getattr(call.func, "attr", "")
            if name not in MESSAGES:
                yield call


def changed_in_calls(body: Sequence[ast.stmt]) -> Iterator[ast.expr]:
    """The receivers and arguments that the `procedure_calls` of `body` could write to."""
    for call in procedure_calls(body):
        if not isinstance(call.func, ast.Attribute):
            yield from call.args
        elif call.func.attr not in _RESIZING:
            yield from (call.func.value, *call.args)


def whole_object(node: ast.expr) -> ast.expr:
    """`a` for `a[i][j]`, and `self.a` for `self.a[i]`."""
    while isinstance(node, ast.Subscript):
        node = node.value
    return node


def sweep_of(loop: ast.For | ast.While) -> Sweep | None:
    """How a loop over a range, or a `while` with one `j += 1`, moves its index; else None."""
    if isinstance(loop, ast.For):
        match loop.target, loop.iter:
            case ast.Name(name), ast.Call(ast.Name("range")) if name not in assigned(loop.body):
                return Sweep(name, 0) if ast.Break in jumps(loop.body) else None
        return None
    for statement in loop.body:
        match statement:
            case ast.AugAssign(ast.Name(name), op, ast.Constant(int(amount))):
                pass
            case ast.Assign(
                [ast.Name(name)], ast.BinOp(ast.Name(same), op, ast.Constant(int(amount)))
            ) if same == name:
                pass
            case _:
                continue
        others = assigned(node for node in loop.body if node is not statement)
        is_index = any(name in changed for _, changed in written([loop]))
        if isinstance(op, ast.Add | ast.Sub) and amount and is_index and name not in others:
            is_and = isinstance(loop.test, ast.BoolOp) and isinstance(loop.test.op, ast.And)
            tests = loop.test.values if is_and else [loop.test]  # type: ignore[attr-defined]
            bounds = [x for x in tests if not (read(x) & others or reads_memory(x))]
            return Sweep(name, amount if isinstance(op, ast.Add) else -amount, tuple(bounds))
    return None


def reads_memory(node: ast.expr) -> bool:
    """Whether an expression has a subscript, or a call other than of `len`."""
    return any(
        isinstance(part, ast.Subscript)
        or (isinstance(part, ast.Call) and getattr(part.func, "id", "") != "len")
        for part in ast.walk(node)
    )


def cell_writes(body: Sequence[ast.stmt], stored: Sequence[ast.expr]) -> Iterator[tuple[int, str]]:
    """The line of each write in `body` to something other than a variable, and its target's text.

    `stored` are all the subscripts that the function assigns. The text is left out where running
    the same assignment elsewhere would not show what this one does: for an update such as `+=`, a
    call, or if `body` reads a stored array at an index at which it is not stored.
    """
    texts, arrays = set(map(ast.unparse, stored)), {ast.unparse(whole_object(x)) for x in stored}
    nodes = list(own_nodes(body))
    rows = {node.value for node in nodes if isinstance(node, ast.Subscript)}
    updated = {node.target for node in nodes if isinstance(node, ast.AugAssign)}
    reads_elsewhere = any(
        isinstance(node, ast.Subscript)
        and node not in rows
        and ast.unparse(whole_object(node)) in arrays
        and ast.unparse(node) not in texts
        for node in nodes
    )
    for node in nodes:
        if isinstance(node, ast.Subscript | ast.Attribute) and not isinstance(node.ctx, ast.Load):
            is_plain = isinstance(node, ast.Subscript) and node not in updated
            yield node.lineno, ast.unparse(node) if is_plain and not reads_elsewhere else ""
    yield from ((call.lineno, "") for call in procedure_calls(body))
