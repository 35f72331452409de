"""Looking through a program, and rebuilding it with parts replaced."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from matrixlog.program.nodes import (
    Allocate,
    Append,
    Array,
    Assign,
    Bind,
    Block,
    Call,
    Expr,
    For,
    Group,
    HostCall,
    If,
    Jump,
    Load,
    Op,
    Opaque,
    Require,
    Result,
    Return,
    Stmt,
    Store,
    Var,
    While,
)


def parts(expr: Expr) -> Iterator[Expr]:
    """The expression and everything in it, without the bodies of the helpers that it calls."""
    yield expr
    if isinstance(expr, Load | Op | Call):
        for inner in expr.index if isinstance(expr, Load) else expr.args:
            yield from parts(inner)


def leaves(result: Result) -> Iterator[Expr | Array]:
    if isinstance(result, Group):
        for item in result.items:
            yield from leaves(item)
    elif result is not None:
        yield result


def operands(stmt: Stmt) -> list[Expr | Array]:
    """The scalars that the statement itself evaluates, and the arrays that it uses whole."""
    match stmt:
        case Assign() | Append():
            return [stmt.value]
        case Store():
            return [stmt.value, *stmt.index]
        case If() | While() | Require():
            return [stmt.test]
        case For():
            return [stmt.start, stmt.stop, stmt.step]
        case Return():
            return list(leaves(stmt.value))
        case Allocate():
            return [*stmt.shape, *leaves(stmt.fill)]
        case Bind():
            return list(stmt.sources)
        case HostCall() | Opaque():
            return list(stmt.values)
    return []


def expressions(stmt: Stmt) -> Iterator[Expr]:
    """Every part of the scalars that the statement itself evaluates."""
    for operand in operands(stmt):
        if not isinstance(operand, Array):
            yield from parts(operand)


def blocks(stmt: Stmt) -> tuple[Block, ...]:
    if isinstance(stmt, If):
        return stmt.then, stmt.otherwise
    return (stmt.body,) if isinstance(stmt, For | While) else ()


def statements(block: Iterable[Stmt], *, helpers: bool = False) -> Iterator[Stmt]:
    """The statements at every depth, in order; with `helpers`, also those of called helpers."""
    for stmt in block:
        yield stmt
        if helpers:
            for call in expressions(stmt):
                if isinstance(call, Call):
                    yield from statements(call.function.body, helpers=True)
        for inner in blocks(stmt):
            yield from statements(inner, helpers=helpers)


def variables(*exprs: Expr) -> set[str]:
    return {part.name for expr in exprs for part in parts(expr) if isinstance(part, Var)}


def variables_read(stmt: Stmt) -> set[str]:
    return {part.name for part in expressions(stmt) if isinstance(part, Var)}


def assigned(block: Iterable[Stmt]) -> set[str]:
    """The variables that the block may set, the indices of its loops included."""
    return {
        (stmt.target if isinstance(stmt, Assign) else stmt.index).name
        for stmt in statements(block)
        if isinstance(stmt, Assign | For)
    }


def arrays_read(block: Iterable[Stmt]) -> set[Array]:
    """The arrays whose cells the block may read, or hand on whole."""
    found: set[Array] = set()
    for stmt in statements(block, helpers=True):
        found |= {each for each in operands(stmt) if isinstance(each, Array)}
        found |= {part.array for part in expressions(stmt) if isinstance(part, Load)}
    return found


def arrays_written(block: Iterable[Stmt]) -> set[Array]:
    return {s.array for s in statements(block, helpers=True) if isinstance(s, Store | Append)}


def arrays_made(block: Iterable[Stmt]) -> set[Array]:
    """The arrays that the block gives new memory."""
    found = list(statements(block, helpers=True))
    made = {stmt.array for stmt in found if isinstance(stmt, Allocate)}
    return made | {stmt.target for stmt in found if isinstance(stmt, HostCall) and stmt.target}


def jumps(block: Iterable[Stmt]) -> Iterator[Jump | Return]:
    """The statements that leave a loop's body before its end."""
    for stmt in block:
        if isinstance(stmt, Jump | Return):
            yield stmt
        for inner in blocks(stmt):
            for jump in jumps(inner):
                if isinstance(stmt, If) or isinstance(jump, Return):
                    yield jump


def reads_memory(expr: Expr) -> bool:
    """Whether the value can change with the cells of an array."""
    return any(
        isinstance(part, Load) or (isinstance(part, Call) and bool(arrays_read(part.function.body)))
        for part in parts(expr)
    )


def rewritten(expr: Expr, rule: Callable[[Expr], Expr | None]) -> Expr:
    """`expr` with each outermost part for which `rule` gives something replaced by that."""
    if (new := rule(expr)) is not None:
        return new
    if isinstance(expr, Load):
        return replace(expr, index=tuple(rewritten(each, rule) for each in expr.index))
    if isinstance(expr, Op | Call):
        return replace(expr, args=tuple(rewritten(each, rule) for each in expr.args))
    return expr


def substituted(expr: Expr, values: Mapping[str, Expr]) -> Expr:
    return rewritten(expr, lambda part: values.get(part.name) if isinstance(part, Var) else None)


def with_expressions(stmt: Stmt, change: Callable[[Expr], Expr]) -> Stmt:
    """The statement with `change` applied to each scalar that it, or a block in it, evaluates."""

    def block(body: Block) -> Block:
        return tuple(with_expressions(each, change) for each in body)

    def result(value: Result) -> Result:
        if isinstance(value, Group):
            return replace(value, items=tuple(map(result, value.items)))
        return value if value is None or isinstance(value, Array) else change(value)

    match stmt:
        case Assign() | Append():
            return replace(stmt, value=change(stmt.value))
        case Store():
            return replace(stmt, index=tuple(map(change, stmt.index)), value=change(stmt.value))
        case If():
            return If(change(stmt.test), block(stmt.then), block(stmt.otherwise), stmt.at)
        case While():
            return While(change(stmt.test), block(stmt.body), stmt.at)
        case Require():
            return replace(stmt, test=change(stmt.test))
        case For():
            start, stop, step = map(change, (stmt.start, stmt.stop, stmt.step))
            return replace(stmt, start=start, stop=stop, step=step, body=block(stmt.body))
        case Return():
            return Return(result(stmt.value), stmt.at)
        case Allocate(fill=fill):
            fill = fill if fill is None or isinstance(fill, Array) else change(fill)
            return replace(stmt, shape=tuple(map(change, stmt.shape)), fill=fill)
        case HostCall() | Opaque():
            values = (each if isinstance(each, Array) else change(each) for each in stmt.values)
            if isinstance(stmt, HostCall):
                return replace(stmt, values=tuple(values), shape=tuple(map(change, stmt.shape)))
            return replace(stmt, values=tuple(values))
    return stmt
