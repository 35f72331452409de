"""Guesses the indexing mistake, such as a transposition, from the cells that each side reads."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from matrixlog.analysis.walk import Longs


def name_cause(
    shape: tuple[int, ...], samples: Sequence[tuple[Longs, Longs]], everywhere: bool
) -> str:
    """Describe the mistake that fits the most samples, or return "" if none fits half of them.

    `shape` is that of one input. A sample is a pair: the sorted flat cells of that input behind one
    output cell on the CPU, and those on the GPU. `everywhere` says that nearly all output cells are
    affected, rather than some.
    """
    votes = Counter(
        cause
        for cpu, gpu in samples
        if len(cpu) and len(gpu)
        for cause in _causes(shape or (1,), cpu, gpu, everywhere)
    )
    return next((cause for cause, n in votes.most_common(1) if 2 * n >= len(samples)), "")


def _causes(shape: tuple[int, ...], cpu: Longs, gpu: Longs, everywhere: bool) -> Iterator[str]:
    """Yield every mistake that would turn the cells `cpu` into `gpu`, the most specific first."""
    width = shape[-1]
    missing, extra = np.setdiff1d(cpu, gpu), np.setdiff1d(gpu, cpu)
    if len(shape) > 1 and len(extra) and not everywhere:
        ends = cpu[cpu % width == width - 1], cpu[cpu % width == 0]
        reach = np.arange(1, width // 2 + 1)
        if np.isin(extra, np.add.outer(ends[0], reach)).all():
            yield "spilled into the next row: x runs past the row's end"
        if np.isin(extra, np.subtract.outer(ends[1], reach)).all():
            yield "spilled into the previous row: x runs below zero"
    if len(cpu) == len(gpu):
        yield from _moves(shape, cpu, gpu)
    for odd, whole, is_short in ((missing, cpu, True), (extra, gpu, False)):
        if not len(odd) or (len(missing) and not is_short):
            continue
        for axis, end in _faces(shape, odd, whole):
            if not everywhere and _wraps(shape, whole):
                yield (
                    "no wrap-around: at an edge, the cells from the opposite side are not read"
                    if is_short
                    else "wraps around: at an edge, the kernel reads from the opposite side"
                )
            elif is_short and not everywhere and _is_window(shape, cpu):
                yield "short halo: for some outputs, the outermost neighbours are not read"
            elif not (is_short and len(extra)):
                slip = f"leaves out the {end} cell" if is_short else f"has an extra {end} cell"
                yield f"off by one: the range along {axis} {slip}"
            break


def _moves(shape: tuple[int, ...], cpu: Longs, gpu: Longs) -> Iterator[str]:
    """Yield the mistakes that move every cell and keep their number: shifts, swaps and strides."""
    steps = np.array(np.unravel_index(gpu, shape)) - np.array(np.unravel_index(cpu, shape))
    moved = np.flatnonzero(steps[:, 0])
    if (steps == steps[:, :1]).all() and len(moved):
        along = [(_axis_name(shape, int(axis)), int(steps[axis, 0])) for axis in moved]
        if all(abs(step) == 1 for _, step in along):
            where = " and ".join(f"{axis}{step:+}" for axis, step in along)
            yield f"shifted by one: the kernel reads at {where}"
        else:
            yield "shifted: the kernel reads at " + " and ".join(f"{a}{n:+}" for a, n in along)
    if len(shape) < 2:
        return
    height, width = shape[-2:]
    row, x = np.divmod(cpu, width)
    layer, y = np.divmod(row, height)
    for stride in {height, width}:
        if np.array_equal(np.sort(layer * height * width + x * stride + y), gpu):
            yield "transposed: the kernel swaps x and y"
    if row[-1]:
        stride = int(gpu[-1] - x[-1]) // int(row[-1])
        if stride != width and np.array_equal(np.sort(row * stride + x), gpu):
            yield f"wrong row stride: the kernel steps {stride} cells a row, and a row has {width}"


def _faces(shape: tuple[int, ...], odd: Longs, whole: Longs) -> Iterator[tuple[str, str]]:
    """Yield each side of the bounding box of `whole` on which all of `odd` lie, as (axis, end)."""
    pairs = zip(np.unravel_index(odd, shape), np.unravel_index(whole, shape), strict=True)
    for axis, (some, every) in enumerate(pairs):
        for end, edge in (("last", every.max()), ("first", every.min())):
            if np.ptp(every) and (some == edge).all():
                yield _axis_name(shape, axis), end


def _wraps(shape: tuple[int, ...], cells: Longs) -> bool:
    """Whether, along some axis, the cells lie at both ends and not in the middle."""
    axes = zip(np.unravel_index(cells, shape), shape, strict=True)
    return any(np.ptp(axis) == n - 1 and 2 * len(np.unique(axis)) <= n for axis, n in axes)


def _is_window(shape: tuple[int, ...], cells: Longs) -> bool:
    """Whether the cells are a neighbourhood, rather than whole rows or columns."""
    spans = [int(np.ptp(axis)) + 1 for axis in np.unravel_index(cells, shape)]
    return all(span == 1 or 2 * span <= n for span, n in zip(spans, shape, strict=True))


def _axis_name(shape: tuple[int, ...], axis: int) -> str:
    return "xyz"[len(shape) - 1 - axis] if len(shape) <= 3 else f"axis {axis} "
