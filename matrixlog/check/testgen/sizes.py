"""The sizes at which a dispatch tends to go wrong."""

from collections.abc import Iterator

from matrixlog.loading.inputs import Inputs, Size, bind
from matrixlog.model.accesses import Triple
from matrixlog.model.errors import TooLargeError
from matrixlog.tracer import record

_MOST_ACCESSES = 1_000_000
"""A check of a longer trace takes over ten seconds, which is too slow for one test case."""
_USUAL_WORKGROUP = (64, 1, 1)
"""Assumed when the GPU function runs no WGSL. It is the size that WebGPU guides recommend."""


def awkward_sizes(axes: int, workgroups: list[Triple]) -> list[Size]:
    """Choose input sizes that expose mistakes in guards and dispatch sizes.

    They are 1, one less and one more than a workgroup, a size that is no power of two and, with
    several axes, shapes that are not square. `axes` is the length of a size, or 0 if a size is a
    plain number. `workgroups` has the workgroup sizes that the port uses.
    """
    sizes: list[Size] = []
    for x, y, z in workgroups or [_USUAL_WORKGROUP]:
        if not axes:
            sizes += [1, x - 1, x + 1, *([y - 1, y + 1] if y > 1 else [])]
            sizes.append(2 * x + x // 2 + 3)
            continue
        # The workgroup's sides in NumPy's order. Where a side is 1, a few cells are enough.
        sides = [side if side > 1 else 4 for side in (*[1] * axes, z, y, x)][-axes:]
        sizes += [(1,) * axes, tuple(n - 1 for n in sides), tuple(n + 1 for n in sides)]
        sizes += [(*[3] * (axes - 1), 2 * sides[-1] + 3), (2 * sides[0] + 3, *[2] * (axes - 1))]
    return [size for size in dict.fromkeys(sizes) if size]


def refusals(inputs: Inputs, sizes: list[Size], seed: int) -> Iterator[tuple[Size, str]]:
    """Yield each size at which the reference raises or is slow to trace, with the reason."""
    function = inputs.target.function
    for size in sizes:
        try:
            record(function, *bind(function, inputs.make(seed, size)), _MOST_ACCESSES)
        except TooLargeError:
            yield size, "it is slow to trace"
        except Exception as error:
            cause = error.__cause__ or error
            yield size, f"{type(cause).__name__}: {cause}"
