"""The same call at other sizes: small ones to try Numba on, and the smallest that shows a fault."""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from matrixlog.check.arguments import Arguments
from matrixlog.check.launch import Launch
from matrixlog.check.values.reference import PATIENCE, quietly, run_within

Lengths = tuple[int, ...]

_FIXED = 16
"""An axis up to this long is taken for channels or weights, which do not grow with the size."""
_BORDER = 2
"""Axes whose lengths differ by this or less go together, as offsets or a padded image do."""
_LADDER = sorted({1, 2, 3, 5, *(2**n + more for n in range(2, 31) for more in (0, 1))})
"""Lengths to try. Faults begin at the multiples of a workgroup's size, or just after them."""
_THIN = 3
"""The length of the other axes while one is searched: enough for a border and an interior."""


@dataclass(frozen=True)
class Resize:
    """Makes a call's arguments again at any size up to their own, `size`."""

    size: Lengths
    make: Callable[[Lengths], Arguments]
    describe: Callable[[Lengths], str]
    """A size as the user would ask for it, such as `--size 3,65`."""

    def small(self) -> Arguments:
        """At a size that Python runs in about 0.1 s, with sides that differ."""
        side = 40 if len(self.size) <= 2 else 12
        return self.make(tuple(min(n, side + at) for at, n in enumerate(self.size)))


def usable_resize(given: Arguments, resize: Resize | None) -> Resize | None:
    """The first way to make small arguments on which the reference runs: `resize`, or cropping."""
    ways = itertools.product((False, True), repeat=2)
    for each in (
        resize,
        *(by_cropping(given, only_largest, wraps) for only_largest, wraps in ways),
    ):
        with suppress(Exception, SystemExit), quietly():
            if each and each.size and run_within(PATIENCE, each.small()):
                return each
    return None


def by_cropping(given: Arguments, only_largest: bool, wraps: bool) -> Resize:
    """Resize arguments that came without a recipe: cut arrays short, and lower numbers to match.

    With `only_largest`, lengths that the largest array lacks stay, as a histogram's bins must.
    With `wraps`, integers that look like indices are also brought into the shortened range.
    It is a guess at what the arguments mean. Callers must expect either function to raise.
    """
    values = [*given.args, *given.kwargs.values()]
    numbers = [int(x) for x in values if _is_count(x) and x > _FIXED]
    shapes = [_shape(x) for x in values]
    shapes = sorted(shapes, key=math.prod)[-1:] if only_largest else shapes
    lengths = [n for shape in shapes for n in shape if n > _FIXED] or numbers
    pairs = itertools.combinations_with_replacement(dict.fromkeys([*numbers, *lengths]), 2)
    products = {a * b: (a, b) for a, b in pairs if a * b in lengths}
    axes: list[int] = []
    for length in (n for each in lengths for n in products.get(each, (each,))):
        if all(abs(length - axis) > _BORDER for axis in axes):
            axes.append(length)

    def changes(size: Lengths) -> dict[int, int]:
        new = {
            axis + step: max(0, length + step)
            for axis, length in zip(axes, size, strict=True)
            for step in range(-_BORDER, _BORDER + 1)
            if axis + step in (*lengths, *axes)
        }
        return new | {whole: new.get(a, a) * new.get(b, b) for whole, (a, b) in products.items()}

    def make(size: Lengths) -> Arguments:
        new = changes(size)
        args = tuple(_cropped(x, new, wraps) for x in given.args)
        kwargs = {name: _cropped(x, new, wraps) for name, x in given.kwargs.items()}
        return replace(given, args=args, kwargs=kwargs)

    def describe(size: Lengths) -> str:
        before, parts = given.named(), []
        for name, value in make(size).named().items():
            if _is_count(value) and value != before[name]:
                parts.append(f"{name}={value}")
            elif (shape := _shape(value)) != _shape(before[name]):
                parts.append(f"{name}[{', '.join(f':{n}' for n in shape)}]")
                if wraps and (modulus := _modulus(before[name], changes(size))):
                    parts[-1] += f" % {modulus}"
        return ", ".join(parts)

    return Resize(tuple(axes), make, describe)


def with_launch_values(given: Arguments, resize: Resize) -> Resize:
    """Also resize those `values` of a Launch that equal a length, or the product of all."""
    launch = given.gpu
    if not isinstance(launch, Launch) or not launch.values:
        return resize

    def values(size: Lengths) -> dict[str, Any]:
        new = {math.prod(resize.size): math.prod(size)}
        for old, length in zip(resize.size, size, strict=True):
            if new.setdefault(old, length) != length:
                raise ValueError("Which of two equal lengths a value stands for is not known.")
        return {
            name: tuple(_cropped(n, new) for n in x) if isinstance(x, tuple) else _cropped(x, new)
            for name, x in launch.values.items()
        }

    def describe(size: Lengths) -> str:
        pairs = ((name, np.ravel(x)) for name, x in values(size).items())
        changed = [
            f"{name}={','.join(map(str, x))}"
            for name, x in pairs
            if not np.array_equal(x, np.ravel(launch.values[name]))
        ]
        return resize.describe(size) + f", with {' and '.join(changed)}" * bool(changed)

    return Resize(
        resize.size,
        lambda size: replace(resize.make(size), gpu=replace(launch, values=values(size))),
        describe,
    )


def _is_count(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _shape(value: Any) -> Lengths:
    if isinstance(value, list):
        return (len(value), *_shape(value[0] if value else None))
    return value.shape if isinstance(value, np.ndarray) else ()


def _cropped(value: Any, new: dict[int, int], wraps: bool = False) -> Any:
    """`value` with each length that is a key of `new` changed to that key's value."""
    if _is_count(value):
        return type(value)(new.get(int(value), value))
    if isinstance(value, list):
        rows = value[: new.get(len(value))]
        return [_cropped(row, new) if isinstance(row, list) else row for row in rows]
    if not isinstance(value, np.ndarray):
        return value
    cut = value[(*(slice(new.get(length)) for length in value.shape), ...)]
    return cut % modulus if wraps and (modulus := _modulus(value, new)) else cut


def _modulus(value: Any, new: dict[int, int]) -> int:
    """The new length of the axis that an array seems to hold indices into, or 0.

    Integers that fill most of the range of an axis are taken for such indices.
    """
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "iu" or not value.size:
        return 0
    least, most = int(value.min()), int(value.max())
    fitting = (n for old, n in sorted(new.items()) if old // 2 <= most < old and 0 < n <= most)
    return next(fitting, 0) if least >= 0 else 0


def smallest_failing(size: Lengths, fails: Callable[[Lengths], bool], seconds: float) -> Lengths:
    """The smallest size found, within about `seconds`, at which `fails`. It is known to at `size`.

    It tries a ladder of sizes from the bottom, and then bisects each axis of the first that fails.
    """
    deadline = time.process_time() + seconds
    best = size
    for candidate in sorted(set(_ladder(size)) - {size}, key=lambda x: (math.prod(x), x)):
        if time.process_time() > deadline:
            break
        if fails(candidate):
            best = candidate
            break
    for axis in range(len(size)):
        passing = 0
        while best[axis] - passing > 1 and time.process_time() < deadline:
            # Most faults begin right at a rung of the ladder, which one try confirms.
            is_rung = best[axis] in _LADDER and not passing
            middle = best[axis] - 1 if is_rung else (passing + best[axis]) // 2
            candidate = (*best[:axis], middle, *best[axis + 1 :])
            if fails(candidate):
                best = candidate
            else:
                passing = middle
    return best


def _ladder(size: Lengths) -> Iterator[Lengths]:
    for rung in _LADDER:
        yield tuple(min(rung, length) for length in size)
        for axis in range(len(size)):
            yield tuple(min(rung if at == axis else _THIN, n) for at, n in enumerate(size))
