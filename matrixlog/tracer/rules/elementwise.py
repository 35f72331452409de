"""NumPy functions in which each result depends on the cells that broadcast to it."""

import numpy as np

from matrixlog.model.recording import Ints
from matrixlog.tracer.indexing import picked
from matrixlog.tracer.rules.call import Call
from matrixlog.tracer.rules.contract import matmul, vector_product
from matrixlog.tracer.rules.scalars import cast_op
from matrixlog.tracer.rules.table import after
from matrixlog.tracer.shadows import Picked
from matrixlog.tracer.tape import NUMBERS, Nodes


def elementwise(call: Call, op: str = "", count: int | None = None) -> int:
    """`op` on the first `count` arguments."""
    rt, site, op = call.rt, call.site, op or call.name
    operands = [call.take(position) for position in range(len(call.args[:count]))]
    origins = [picked(rt, value) if not tag else None for value, tag in operands]
    arrays = [
        origin for origin, (value, _) in zip(origins, operands, strict=True) if np.ndim(value)
    ]
    first = arrays[0] if arrays and isinstance(call.result, np.ndarray) else None
    if not all(o and first and np.array_equal(o.mask, first.mask) for o in arrays):
        first = None
    nodes = [
        origin.bare if first and origin else call.nodes_of(*operand)
        for origin, operand in zip(origins, operands, strict=True)
    ]
    left, right = nodes[0], _joined(call, nodes[1:])
    if "where" in call.keywords:
        return _masked(call, op, left, right)
    if isinstance(call.result, tuple):  # divmod, modf, frexp
        tags = [call.give(op, left, right, to=result) for result in call.result]
        rt.contents.build(site, call.result, tags)
        return 0
    if first is None:
        return call.give(op, left, right)
    bare = rt.contents.make(site, op, call.result, left, right)
    tag = call.give("load", bare, first.places)
    shadow = rt.memory.shadow(call.result, site)
    shadow.picked = Picked(first.mask, first.places, bare, rt.tape.held(shadow.addresses))
    return tag


def _joined(call: Call, columns: list[Ints]) -> Nodes:
    joined: Nodes = columns[0] if columns else 0
    for column in columns[1:]:
        joined = call.rt.contents.combine(call.site, "join", joined, column)
    return joined


def _masked(call: Call, op: str, left: Nodes, right: Nodes) -> int:
    """A ufunc with `where=`: elsewhere the output keeps what it had."""
    mask = np.asarray(call.get(None, "where"))
    new = call.rt.contents.make(call.site, op, call.result, left, right)
    old = call.nodes_of(call.result, 0) if call.rt.memory.knows(call.result) else 0
    return call.give("select", np.where(mask, new, old), 0, call.nodes(None, "where"))


def ufunc(call: Call) -> int:
    function = call.function
    if getattr(function, "signature", None):
        return matmul(call) if function is np.matmul else vector_product(call)
    return elementwise(call, count=function.nin)


@after("round around fix real imag angle sinc i0 nan_to_num isreal iscomplex isneginf isposinf")
@after("real_if_close", (np.ndarray, "conj conjugate"))
def _unary(call: Call) -> int:
    is_known = isinstance(call.result, np.ndarray) and call.rt.memory.knows(call.result)
    is_unchanged = call.result is call.get(0) and call.name != "nan_to_num"
    if is_known and (call.name in ("real", "imag") or is_unchanged):
        return call.take(0)[1]  # A view.
    is_whole = call.name in ("round", "around") and not call.get(1, "decimals", 0)
    return elementwise(call, "rint" if is_whole else {"fix": "trunc"}.get(call.name, ""), 1)


@after("isclose")
def _binary(call: Call) -> int:
    return elementwise(call, count=2)


@after("astype", *(kind for kind in NUMBERS if issubclass(kind, np.generic)))
def _convert(call: Call) -> int:
    if not call.args or call.result is call.args[0]:
        return call.take(0)[1]
    return elementwise(call, cast_op(call.args[0], call.result), 1)


@after("clip")
def _clip(call: Call) -> int:
    nodes = call.nodes(0, "a")
    for position, side, op in ((1, "min", "maximum"), (2, "max", "minimum")):
        keyword = side if side in call.keywords else f"a_{side}"
        if call.get(position, keyword) is not None:
            nodes = call.rt.contents.combine(call.site, op, nodes, call.nodes(position, keyword))
    return call.give("copy", nodes)


def where(call: Call) -> int:
    """Only the operand that was chosen counts, as in an `if`."""
    chosen = np.where(call.args[0], call.nodes(1), call.nodes(2))
    return call.give("select", chosen, 0, call.nodes(0))


@after("select")
def _select(call: Call) -> int:
    contents, site = call.rt.contents, call.site
    tests, choices = (
        list(contents.items(site, *call.take(*key))) for key in ((0, "condlist"), (1, "choicelist"))
    )
    default = call.nodes(2, "default") if call.get(2, "default") is not None else 0
    chosen = np.select(
        [test for test, _ in tests], [call.nodes_of(*item) for item in choices], default
    )
    return call.give("select", chosen, 0, _joined(call, [call.nodes_of(*test) for test in tests]))


@after("copyto")
def _copy_to(call: Call) -> int:
    return _assign_where(call, call.take(0, "dst"), call.nodes(1, "src"), None, "where")


@after("putmask")
def _put_mask(call: Call) -> int:
    target = call.take(0, "a")
    return _assign_where(
        call, target, np.resize(call.nodes(2, "values"), target[0].shape), 1, "mask"
    )


def _assign_where(
    call: Call, target: tuple[np.ndarray, int], nodes: Ints, position: int | None, keyword: str
) -> int:
    mask = call.get(position, keyword)
    if mask is None:
        call.give("store", nodes, to=target[0])
    else:
        chosen = np.where(mask, nodes, call.nodes_of(target[0], 0))
        call.give("select", chosen, 0, call.nodes(position, keyword), to=target[0])
    return 0


@after("diff ediff1d")
def _difference(call: Call) -> int:
    if call.keywords.keys() & {"prepend", "append", "to_begin", "to_end"}:
        raise NotImplementedError
    nodes = call.nodes(0, "a")
    if call.name == "ediff1d":
        nodes = nodes.ravel()
    axis = call.get(2, "axis", -1)
    nodes = np.moveaxis(nodes, axis, 0)
    for _ in range(call.get(1, "n", 1)):
        nodes = call.rt.contents.combine(call.site, "subtract", nodes[1:], nodes[:-1])
    return call.give("copy", np.moveaxis(nodes, 0, axis))


@after("gradient")
def _gradient(call: Call) -> int:
    if call.get(None, "edge_order", 1) != 1 or any(np.ndim(spacing) for spacing in call.args[1:]):
        raise NotImplementedError
    nodes, axes = call.nodes(0), call.get(None, "axis")
    results = call.result if isinstance(call.result, tuple | list) else [call.result]
    for axis, result in zip(
        range(nodes.ndim) if axes is None else np.ravel(axes), results, strict=True
    ):
        at = np.arange(nodes.shape[axis])
        ahead, behind = (np.take(nodes, at + step, axis, mode="clip") for step in (1, -1))
        call.give(
            "scale", call.rt.contents.combine(call.site, "subtract", ahead, behind), to=result
        )
    return 0


@after("cross linalg.cross")
def _cross(call: Call) -> int:
    a, b, combine = call.nodes(0), call.nodes(1), call.rt.contents.combine
    if len(call.pairs()) != 2 or a.shape[-1] != 3 or b.shape[-1] != 3:
        raise NotImplementedError
    terms = [
        combine(call.site, "multiply", np.roll(a, -first, -1), np.roll(b, first - 3, -1))
        for first in (1, 2)
    ]
    return call.give("subtract", *terms)


@after("polyval")
def _polynomial(call: Call) -> int:
    x, combine = call.nodes(1, "x"), call.rt.contents.combine
    total, *rest = call.nodes(0, "p")
    for coefficient in rest:
        total = combine(call.site, "add", combine(call.site, "multiply", total, x), coefficient)
    return call.give("copy", total)
