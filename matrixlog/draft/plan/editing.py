"""Small tools for rewriting a program."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import (
    Array,
    Assign,
    Block,
    Call,
    Dim,
    Expr,
    For,
    If,
    Load,
    Program,
    Stmt,
    Store,
    Var,
    While,
)
from matrixlog.program.walk import (
    arrays_made,
    assigned,
    expressions,
    parts,
    rewritten,
    statements,
    with_expressions,
)

Rule = Callable[[Stmt], Iterable[Stmt] | None]


@dataclass(frozen=True, eq=False)
class CellUpdate(Assign):
    """A store of the source, made to the variable that now stands for its cell."""


@dataclass(frozen=True, eq=False)
class WriteBack(Store):
    """A store that no line of the source asks for, such as of that variable to its cell."""


def edited(block: Block, rule: Rule) -> Block:
    """The block with each outermost statement for which `rule` gives something replaced by that."""
    result: list[Stmt] = []
    for stmt in block:
        new = rule(stmt)
        result += [with_blocks(stmt, lambda inner: edited(inner, rule))] if new is None else new
    return tuple(result)


def with_blocks(stmt: Stmt, change: Callable[[Block], Block]) -> Stmt:
    """The statement with its blocks changed. It stays the same object if they do."""
    if isinstance(stmt, If):
        then, otherwise = change(stmt.then), change(stmt.otherwise)
        is_same = (then, otherwise) == (stmt.then, stmt.otherwise)
        return stmt if is_same else replace(stmt, then=then, otherwise=otherwise)
    if isinstance(stmt, For | While):
        body = change(stmt.body)
        return stmt if body == stmt.body else replace(stmt, body=body)
    return stmt


def renamed(block: Block, names: Mapping[str, str]) -> Block:
    def rename(part: Expr) -> Expr | None:
        return (
            replace(part, name=names.get(part.name, part.name)) if isinstance(part, Var) else None
        )

    def targets(stmt: Stmt) -> list[Stmt] | None:
        if isinstance(stmt, Assign) and stmt.target.name in names:
            return [replace(stmt, target=replace(stmt.target, name=names[stmt.target.name]))]
        if isinstance(stmt, For) and stmt.index.name in names:
            index = replace(stmt.index, name=names[stmt.index.name])
            return [replace(stmt, index=index, body=edited(stmt.body, targets))]
        return None

    return edited(
        tuple(with_expressions(s, lambda e: rewritten(e, rename)) for s in block), targets
    )


class Namer:
    """Makes names that the program does not have yet."""

    def __init__(self, program: Program) -> None:
        every = list(statements(program.body, helpers=True))
        self._taken = assigned(every) | {each.variable.name for each in program.scalars}
        self._taken |= {array.name for array in (*program.arrays, *arrays_made(every))}
        self._first = frozenset(self._taken)

    def has_made(self, name: str) -> bool:
        """Whether a name is one of ours, and not the user's."""
        return name in self._taken and name not in self._first

    def __call__(self, wanted: str) -> str:
        name, number = wanted, 1
        while name in self._taken:
            number += 1
            name = f"{wanted}_{number}"
        self._taken.add(name)
        return name


def invariance(root: Stmt) -> Callable[[Expr], bool]:
    """A test of whether the host can work an expression out before `root` runs."""
    changing, made = assigned([root]), arrays_made([root])
    return lambda expr: (
        not any(
            isinstance(part, Load | Call)
            or (isinstance(part, Var) and part.name in changing)
            or (isinstance(part, Dim) and part.array in made)
            for part in parts(expr)
        )
    )


def definitions(root: For) -> dict[str, Expr]:
    """The integers that a loop sets in one place only, from its indices and what it never sets."""
    every = list(statements(root.body))
    sites = [
        s.target.name if isinstance(s, Assign) else s.index.name
        for s in every
        if isinstance(s, Assign | For)
    ]
    indices = {s.index.name for s in (root, *every) if isinstance(s, For)}
    found: dict[str, Expr] = {}
    carried = read_before_set(root.body)
    for stmt in every:
        if (
            isinstance(stmt, Assign)
            and sites.count(stmt.target.name) == 1
            and stmt.target.name not in carried
            and stmt.target.type == stmt.value.type
        ):
            value = rewritten(
                stmt.value, lambda p: found.get(p.name) if isinstance(p, Var) else None
            )
            if value.type.is_integral and not any(
                isinstance(p, Load | Call)
                or (isinstance(p, Var) and p.name in sites and p.name not in indices)
                for p in parts(value)
            ):
                found[stmt.target.name] = value
    return found


def arrays_used(block: Iterable[Stmt]) -> list[Array]:
    """Every array whose cells the block touches, in order of appearance."""
    found: dict[Array, None] = {}
    for stmt in statements(block, helpers=True):
        found |= {part.array: None for part in expressions(stmt) if isinstance(part, Load)}
        for array in (getattr(stmt, "fill", None), getattr(stmt, "array", None)):
            if isinstance(array, Array):
                found[array] = None
    return list(found)
