"""Prints a helper of the user's as a WGSL function, and the call of it."""

from typing import TYPE_CHECKING

from matrixlog.draft.errors import Declined
from matrixlog.draft.wgsl.code import Code, call
from matrixlog.program import nodes
from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import Assign, Block, Call, Expr, If
from matrixlog.program.scalars import Type
from matrixlog.program.walk import assigned, statements

if TYPE_CHECKING:
    from matrixlog.draft.wgsl.bodies import Body


def called(caller: "Body", inner: "Body", call_: Call) -> Code:
    """The call. Its helper is printed with `inner`, for the types that this call gives it."""
    function = call_.function
    given = {each.name for each in function.parameters}
    for name in sorted(read_before_set(function.body) & assigned(function.body) - given):
        reason = f"begins a helper that may read {name} before it has a value"
        raise Declined(reason, "Give it a value first.", function.at)
    changing, head, first, args = assigned(function.body), [], [], []
    for parameter, arg in zip(function.parameters, call_.args, strict=True):
        carrier = caller.carrier_for(parameter.type, [arg])
        if (
            parameter.type.family == "int"
            and not caller(arg).is_abstract
            and caller.integer(arg).carrier == "i32"
        ):
            carrier = "i32"
        args.append(caller.as_type(arg, parameter.type, carrier))
        name = inner.spelling(parameter.name + "_given" * (parameter.name in changing))
        head.append(f"{name}: {carrier}")
        inner.locals[parameter.name] = Code(name, carrier)
        if parameter.name in changing:
            sites = sites_of(function.body, parameter.name)
            own = inner.carrier_for(type_of(sites) | parameter.type, [s.value for s in sites])
            own = (
                carrier
                if own == "i32"
                else "i64"
                if {own, carrier} == {"i32", "u32"} or (own, carrier) == ("u32", "i64")
                else own
            )
            start = inner.as_type(parameter, parameter.type, own)
            inner.locals[parameter.name] = Code(inner.spelling(parameter.name), own)
            first.append(f"var {inner.spelling(parameter.name)} = {start.text};")
    returned = [
        s.value
        for s in statements(function.body)
        if isinstance(s, nodes.Return) and isinstance(s.value, Expr)
    ]
    inner.result = call_.type, inner.carrier_for(call_.type, returned)
    lines = [*first, *inner.block(function.body)]
    if not isinstance(function.body[-1], nodes.Return | If):
        lines += inner.leave()
    rest = "\n".join(
        [f"({', '.join(head)}) -> {inner.result[1]} {{", *("    " + line for line in lines), "}"]
    )
    name = caller.module.name(("function", function.name, rest), function.name)
    caller.module.functions[name] = f"fn {name}{rest}"
    return call(name, inner.result[1], *args)


def sites_of(block: Block, name: str) -> list[Assign]:
    """The assignments to a variable, at every depth."""
    return [s for s in statements(block) if isinstance(s, Assign) and s.target.name == name]


def type_of(sites: list[Assign]) -> Type:
    """The type of a variable with these assignments."""
    return Type(frozenset().union(*(each.target.type.kinds for each in sites)))
