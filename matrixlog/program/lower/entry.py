"""Lowers a whole function, starting again for as long as each attempt learns something."""

import itertools
from collections.abc import Hashable, Iterable
from typing import Any

from matrixlog.program.lower import given, helpers, lists, names, optionals, sharing, statements
from matrixlog.program.lower.context import Context, Scope
from matrixlog.program.lower.values import Refusal, Restart, View
from matrixlog.program.nodes import Place, Program, Var
from matrixlog.program.source import Definition
from matrixlog.program.subject import Subject, share_memory

_MAX_ATTEMPTS = 100
"""Each attempt learns about one variable, so this is far more than a function needs."""


def lower(subject: Subject, inline: Iterable[tuple[int, ...]] = ()) -> Program:
    """The program for this call's types. Raises Refusal only if none of it can be lowered.

    `inline` has the sites of calls that must be inlined.
    """
    if subject.function is None:
        raise Refusal(subject.problem)
    definition = helpers.definition_of(None, subject.function)
    at = Place(definition.source.path, definition.node.lineno)
    lessons: dict[Hashable, Any] = {("inline", site): True for site in inline}
    for _ in range(_MAX_ATTEMPTS):
        try:
            return _attempt(subject, definition, lessons, at)
        except Restart:
            continue
        except RecursionError:
            break
        except Refusal as refusal:
            raise Refusal(
                refusal.reason, refusal.advice, refusal.at if refusal.at.line else at
            ) from None
    raise Refusal("begins a function that is too large to follow", at=at)


def _attempt(
    subject: Subject, definition: Definition, lessons: dict[Hashable, Any], at: Place
) -> Program:
    assert subject.function is not None
    node = definition.node
    scope = Scope((), subject.function, definition, subject.namespace, helpers.sites_of(node))
    ctx = Context(subject, scope, lessons)
    ctx.at, ctx.sources[at.path] = at, definition.source.text.split("\n")
    values = {name: given.given(ctx, each, name) for name, each in subject.arguments.items()}
    ctx.frame.taken |= set(values)
    for name, value in values.items():
        scope.names.values[name] = value
        if isinstance(value, Var):
            _receive(ctx, name, value)
        elif isinstance(value, View) and ("reference", (), name) in lessons:
            ctx.frame.references[(), name] = value.array
            ctx.rebound.add(value.array)
        elif scope.sites[name] > 1 and not isinstance(value, View):
            names.bind(ctx, [(name, value)])
    optionals.begin(ctx)
    statements.block(ctx, helpers.body_of(node))
    sharing.check(ctx)
    if ctx.is_recursive:
        raise Refusal("begins a function that calls itself", "Write the recursion as a loop.")
    shared = {
        frozenset((a.source, b.source))
        for a, b in itertools.combinations(ctx.constants, 2)
        if not (a.is_list or b.is_list) and share_memory(a.constant, b.constant)
    }
    return Program(
        name=subject.function.__name__,
        scalars=tuple(ctx.inputs.values()),
        arrays=ctx.arrays,
        fixed=ctx.fixed,
        holders=ctx.holders,
        overlapping=subject.overlapping | shared,
        body=lists.guarded(ctx, tuple(ctx.block)),
        sources=ctx.sources,
        hides_calls=ctx.hides_calls,
        at=at,
    )


def _receive(ctx: Context, name: str, variable: Var) -> None:
    """Makes a scalar argument the first value of its name."""
    ctx.frame.slots[(), name, variable.type.family] = variable.name
    if ctx.scope.sites[name] == 1:
        ctx.frame.stable.add(variable.name)
        ctx.frame.known[variable] = variable
    elif names.variable_for(ctx, name, variable.type) != variable:
        names.bind(ctx, [(name, variable)])
