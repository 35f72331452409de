"""Products and other linear algebra.

A cell of `a @ b` depends on a row and a column. Each row and column gets one tree of `norm` nodes
that all its products share, so the trace is as large as the operands and the result together.
"""

import string
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from matrixlog.model.recording import Ints
from matrixlog.tracer.rules.call import Call
from matrixlog.tracer.rules.reduce import lanes
from matrixlog.tracer.rules.table import after

Labels = Sequence[Hashable]


def _contract(call: Call, operands: list[tuple[Ints, Labels]], output: Labels) -> int:
    """Sum the product of the operands over every label that is not in `output`."""
    contents, site = call.rt.contents, call.site
    factors, is_sum = [], False
    for position, (nodes, labels) in enumerate(operands):
        distinct = list(dict.fromkeys(labels))
        nodes = np.einsum(nodes, [distinct.index(label) for label in labels], range(len(distinct)))
        summed = tuple(axis for axis, label in enumerate(distinct) if label not in output)
        kept = [label for label in distinct if label in output]
        is_sum |= bool(summed)
        # Sites of its own for each operand keep the two sides of `a @ a.T` apart in formulas.
        own = call.rt.tape.variant(site, f"operand {position}")
        nodes = contents.fold(own, "norm" if len(operands) > 1 else "add", lanes(nodes, summed))
        nodes = nodes.transpose([kept.index(label) for label in output if label in kept])
        missing = tuple(axis for axis, label in enumerate(output) if label not in kept)
        factors.append(np.expand_dims(nodes, missing))
    control = call.extent if is_sum else 0
    if is_sum:
        call.tie("reduction")
    if len(factors) == 1:
        return call.give("copy", factors[0], 0, control)
    left = factors[0]
    for factor in factors[1:-1]:
        left = contents.combine(site, "multiply", left, factor)
    return call.give("dot" if is_sum else "multiply", left, factors[-1], control)


def _batch(count: int) -> list[Hashable]:
    """Labels for leading axes, which broadcast from the right."""
    return list(range(-count, 0))


@after("linalg.matmul")
def matmul(call: Call) -> int:
    if call.keywords.keys() & {"axes", "axis"}:
        raise NotImplementedError
    a, b = call.nodes(0), call.nodes(1)
    rows, columns = ["i"] * (a.ndim > 1), ["j"] * (b.ndim > 1)
    operands: list[tuple[Ints, Labels]] = [
        (a, [*_batch(a.ndim - 2), *rows, "k"]),
        (b, [*_batch(b.ndim - 2), "k", *columns]),
    ]
    return _contract(call, operands, [*_batch(max(a.ndim, b.ndim) - 2), *rows, *columns])


@after("linalg.vecdot")
def vector_product(call: Call) -> int:
    cores = {"vecdot": ("k", "k", ""), "matvec": ("ik", "k", "i"), "vecmat": ("k", "ki", "i")}
    if call.name not in cores or call.get(None, "axis", -1) != -1 or "axes" in call.keywords:
        raise NotImplementedError
    *own, result = cores[call.name]
    operands: list[tuple[Ints, Labels]] = [
        (nodes, [*_batch(nodes.ndim - len(core)), *core])
        for nodes, core in zip((call.nodes(0), call.nodes(1)), own, strict=True)
    ]
    return _contract(call, operands, [*_batch(np.ndim(call.result) - len(result)), *result])


@after("dot inner vdot outer tensordot linalg.outer linalg.tensordot")
def _tensor_product(call: Call) -> int:
    a, b = call.nodes(0, "a"), call.nodes(1, "b")
    if call.name in ("vdot", "outer"):
        a, b = a.ravel(), b.ravel()
    axes = call.get(2, "axes", 2) if call.name == "tensordot" else 0
    if call.name in ("dot", "inner", "vdot") and a.ndim and b.ndim:
        axes = (-1, -2 if call.name == "dot" and b.ndim > 1 else -1)
    if isinstance(axes, int | np.integer):
        axes = (range(-axes, 0), range(axes))
    first: list[Hashable] = [("a", axis) for axis in range(a.ndim)]
    second: list[Hashable] = [("b", axis) for axis in range(b.ndim)]
    for of_a, of_b in zip(np.ravel(axes[0]), np.ravel(axes[1]), strict=True):
        second[of_b] = first[of_a]
    output = [label for label in (*first, *second) if (label in first) != (label in second)]
    return _contract(call, [(a, first), (b, second)], output)


@after("", (np.ufunc, "outer"))
def _ufunc_outer(call: Call) -> int:
    op, a, b = call.take(0)[0].__name__, call.nodes(1), call.nodes(2)
    return call.give(op, a.reshape(a.shape + (1,) * b.ndim), b)


@after("kron")
def _kronecker(call: Call) -> int:
    a, b = call.nodes(0, "a"), call.nodes(1, "b")
    return call.give("multiply", np.kron(a, np.ones_like(b)), np.kron(np.ones_like(a), b))


@after("einsum")
def _einsum(call: Call) -> int:
    if (
        isinstance(call.result, np.ndarray)
        and "out" not in call.keywords
        and call.rt.memory.knows(call.result)
    ):
        return call.take(1 if isinstance(call.args[0], str) else 0)[1]  # A view.
    if isinstance(call.args[0], str):
        inputs, arrow, output = call.take(0)[0].replace(" ", "").replace("...", ".").partition("->")
        terms, positions = inputs.split(","), range(1, len(call.args))
    else:
        positions, arrow = range(0, len(call.args) - 1, 2), "->" * (len(call.args) % 2)
        *terms, output = (
            "".join(
                "." if axis is ... else string.ascii_letters[axis - 26]
                for axis in call.take(at)[0] or ()
            )
            for at in (*(position + 1 for position in positions), len(call.args) - bool(arrow))
        )
    arrays = [call.nodes(position) for position in positions]
    letters = "".join(terms)
    if not arrow:
        output = "." + "".join(sorted(x for x in letters if x != "." and letters.count(x) == 1))

    def labels(term: str, rank: int) -> Labels:
        before, dots, rest = term.partition(".")
        return [*before, *_batch((rank - len(before + rest)) * bool(dots)), *rest]

    operands = [
        (nodes, labels(term, nodes.ndim)) for nodes, term in zip(arrays, terms, strict=True)
    ]
    return _contract(call, operands, labels(output, np.ndim(call.result)))


@after("convolve correlate")
def _convolve(call: Call) -> int:
    signal, taps = np.atleast_1d(call.nodes(0, "a"), call.nodes(1, "v"))
    if call.name == "convolve":
        taps = taps[::-1]
    swapped = len(taps) > len(signal)
    if swapped:
        signal, taps = taps, signal
    windows = sliding_window_view(np.pad(signal, len(taps) - 1), len(taps))
    first = (len(windows) - len(call.result)) // 2
    if swapped:
        windows = windows[::-1]
        first = first if call.name == "convolve" else len(windows) - len(call.result) - first
    windows = windows[first : first + len(call.result)]
    zero = np.int32(call.rt.tape.constant(0))
    trees = (np.where(windows, nodes, zero) for nodes in (windows, taps))
    return call.give("dot", *(call.rt.contents.fold(call.site, "norm", nodes) for nodes in trees))


@after("cov corrcoef")
def _covariance(call: Call) -> int:
    if call.get(1, "y") is not None:
        raise NotImplementedError
    nodes = np.atleast_2d(call.nodes(0, "m"))
    if not call.get(2, "rowvar", True) and len(nodes) > 1:
        nodes = nodes.T
    rows = call.rt.contents.fold(call.site, "join", nodes)
    left, right = (rows[:, None], rows) if np.ndim(call.result) else (rows[0], 0)
    call.tie("reduction")
    return call.give(call.name, left, right, call.extent)


def _whole(call: Call, nodes: Ints) -> Ints:
    """One node for each matrix of a stack."""
    call.tie("sequential")
    return call.rt.contents.fold(call.site, "join", lanes(nodes, (-2, -1)))


@after("linalg.inv linalg.pinv linalg.det linalg.slogdet linalg.matrix_rank linalg.cond")
@after("linalg.matrix_power")
@after("linalg.eig linalg.eigvals linalg.eigh linalg.eigvalsh linalg.svd linalg.svdvals linalg.qr")
def _decompose(call: Call) -> int:
    """Every result depends on the whole matrix."""
    if call.result is call.get(0, "a"):  # The first power.
        return call.take(0, "a")[1]
    nodes = call.nodes(0, "a")
    if call.name in ("eigh", "eigvalsh"):  # These read one triangle.
        nodes = np.triu(nodes) if call.get(1, "UPLO", "L").upper() == "U" else np.tril(nodes)
    whole, results = (
        _whole(call, nodes),
        call.result if isinstance(call.result, tuple) else [call.result],
    )
    tags = [
        call.give(
            f"linalg.{call.name}",
            whole.reshape(whole.shape + (1,) * (np.ndim(x) - whole.ndim)),
            to=x,
        )
        for x in results
    ]
    if not isinstance(call.result, tuple):
        return tags[0]
    call.rt.contents.build(call.site, call.result, tags)
    return 0


@after("linalg.solve")
def _solve(call: Call) -> int:
    matrix, sides = _whole(call, call.nodes(0, "a")), call.nodes(1, "b")
    if sides.ndim == 1:
        return call.give(
            "linalg.solve", matrix[..., None], call.rt.contents.join_all(call.site, sides)
        )
    columns = call.rt.contents.fold(call.site, "join", lanes(sides, -2))
    return call.give("linalg.solve", matrix[..., None, None], columns[..., None, :])


@after("linalg.cholesky")
def _cholesky(call: Call) -> int:
    """`L[i, j]` depends on the triangle up to `j`, and on row `i` up to `j`."""
    contents, site, upper = call.rt.contents, call.site, call.get(None, "upper")
    nodes = call.nodes(0, "a")
    call.tie("sequential")
    nodes = np.tril(np.swapaxes(nodes, -1, -2) if upper else nodes)
    along = np.moveaxis(contents.running(site, "join", np.moveaxis(nodes, -1, 0)), 0, -1)
    diagonal = np.moveaxis(np.diagonal(along, 0, -2, -1), -1, 0)
    triangle = np.moveaxis(contents.running(site, "join", diagonal), 0, -1)[..., None, :]
    parents = [np.tril(np.broadcast_to(column, nodes.shape)) for column in (along, triangle)]
    return call.give("linalg.cholesky", *(np.swapaxes(p, -1, -2) if upper else p for p in parents))
