"""Spells the lengths of arrays that are made inside loops by what they were made from."""

from collections import Counter
from dataclasses import replace

from matrixlog.program.nodes import (
    Allocate,
    Append,
    Array,
    Bind,
    Call,
    Dim,
    Expr,
    For,
    HostCall,
    Load,
    Program,
    Var,
    While,
)
from matrixlog.program.walk import (
    arrays_made,
    assigned,
    parts,
    rewritten,
    statements,
    with_expressions,
)


def with_known_lengths(program: Program) -> Program:
    """After `row = np.zeros(a.shape[1])` in a loop, `len(row)` is `a.shape[1]`.

    A loop over `row` then has bounds that the host can work out before the loop around it starts.
    """
    every = list(statements(program.body))
    sites = Counter(s.array for s in every if isinstance(s, Allocate | Append))
    sites.update(s.target for s in every if isinstance(s, HostCall) and s.target)
    sites.update(array for s in every if isinstance(s, Bind) for array in s.targets)
    grown = {each.array for each in every if isinstance(each, Append)}
    shapes: dict[Array, tuple[Expr, ...]] = {}

    def spelled(part: Expr) -> Expr | None:
        return (
            shapes[part.array][part.axis]
            if isinstance(part, Dim) and part.array in shapes
            else None
        )

    in_loops = set(statements(each for each in every if isinstance(each, For | While)))
    unsettled = assigned(in_loops)
    for k, stmt in enumerate(every):
        if isinstance(stmt, Allocate) and stmt in in_loops and sites[stmt.array] == 1:
            shape = tuple(rewritten(each, spelled) for each in stmt.shape)
            changing = unsettled | assigned(every[k:])
            made = arrays_made(in_loops) | arrays_made(every[k:]) | grown
            if not any(
                isinstance(part, Load | Call)
                or (isinstance(part, Var) and part.name in changing)
                or (isinstance(part, Dim) and part.array in made)
                for length in shape
                for part in parts(length)
            ):
                shapes[stmt.array] = shape
    body = tuple(with_expressions(s, lambda e: rewritten(e, spelled)) for s in program.body)
    return replace(program, body=body)
