"""Chooses the sizes at which a dispatch tends to go wrong, by trying the reference at each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from matrixlog.check.arguments import Arguments, Function
from matrixlog.check.cells import parts_of
from matrixlog.check.reference import Reference
from matrixlog.check.values.device import most_workgroups
from matrixlog.check.values.reference import quietly, run_within
from matrixlog.loading.inputs import Inputs, Size, bind
from matrixlog.model.accesses import Triple
from matrixlog.model.errors import TooLargeError

Lengths = tuple[int, ...]
Line = tuple[str, int]

_MOST_ACCESSES = 1_000_000
"""A check of a longer trace takes over ten seconds, which is too slow for one test case."""
_MOST_SECONDS = 10.0
"""The same limit for a plain run, where only the values are compared."""
_USUAL_WORKGROUP = (64, 1, 1)
"""Assumed when the GPU function runs no WGSL. It is the size that WebGPU guides recommend."""
_WIDER = (4, 8, 16, 32)
"""What the short axes become if the reference has nothing to do on two or three cells, or refuses
them. Being powers of two, these also suit a reference that pools or tiles."""
_LONGER = (1, 2, 4, 8, 16)
"""Factors on the long axis, for ports in which one invocation stands for several input cells."""


@dataclass(frozen=True)
class _Outcome:
    """What the reference did at one size."""

    refusal: str = ""
    """Why the size is of no use, as the end of a sentence."""
    is_slow: bool = False
    iterations: dict[Line, int] = field(default_factory=dict)
    """Of each loop that ran."""
    extent: int = 0
    """The most written cells in a line along any axis of any output."""


@dataclass
class Sizes:
    traced: list[Size] = field(default_factory=list)
    large: list[Size] = field(default_factory=list)
    """Those that are needed to cross a workgroup's border but are slow to trace."""
    left_out: list[tuple[Size, str]] = field(default_factory=list)


class SizeChooser:
    def __init__(self, inputs: Inputs, gpu: Function, seed: int) -> None:
        self._inputs, self._gpu, self._seed = inputs, gpu, seed
        self._axes = inputs.size_axes or 0
        self._outcomes: dict[Lengths, _Outcome] = {}

    def choose(self, workgroups: list[Triple]) -> Sizes:
        """Sizes for a port that uses these workgroup sizes.

        They are 1, one less and one more than a workgroup and, for each axis, one at which that
        axis spans several workgroups and a part of one. Of the sizes at which the main loop's body
        never runs, only the first is kept.
        """
        sizes, has_idle = Sizes(), False
        wanted: dict[Lengths, bool] = {}
        for workgroup in workgroups or [_USUAL_WORKGROUP]:
            wanted |= {each: False for each in self._around(workgroup) if each not in wanted}
            wanted |= dict.fromkeys(self._across(workgroup), True)
        for lengths, crosses in wanted.items():
            size, outcome = self._size(lengths), self._outcome(lengths)
            if outcome.refusal:
                sizes.left_out.append((size, outcome.refusal))
            elif outcome.is_slow and crosses and self._runs_plainly(lengths):
                sizes.large.append(size)
            elif outcome.is_slow:
                sizes.left_out.append((size, "it is slow to trace"))
            elif self._is_idle(outcome) and has_idle:
                sizes.left_out.append((size, "the loop's body never runs"))
            else:
                has_idle |= self._is_idle(outcome)
                sizes.traced.append(size)
        return sizes

    def _around(self, workgroup: Triple) -> Iterator[Lengths]:
        x, y, z = workgroup
        yield (1,) * max(1, self._axes)
        if not self._axes:
            yield from ((side + step,) for side in (x, y, z) if side > 1 for step in (-1, 1))
            return
        # The workgroup's sides in NumPy's order. Where a side is 1, a few cells are enough.
        sides = [side if side > 1 else 4 for side in (*[1] * self._axes, z, y, x)][-self._axes :]
        yield from (tuple(side + step for side in sides) for step in (-1, 1))

    def _across(self, workgroup: Triple) -> Iterator[Lengths]:
        """A size for each axis that crosses the border of a workgroup along it.

        Any axis of the inputs may lie along any axis of the workgroup, so the longest side counts.
        """
        side = max(workgroup)
        if not self._axes:
            longest = self._crossing(side, 2 * side + side // 2 + 3, 0, lambda long, _: (long,))
            yield (side + 1,) if self._outcome(longest).is_slow else longest
        for axis in reversed(range(self._axes)):

            def shape(long: int, short: int, axis: int = axis) -> Lengths:
                return tuple(long if at == axis else short for at in range(self._axes))

            yield self._crossing(side, 2 * side + 3, 3 if axis == self._axes - 1 else 2, shape)

    def _crossing(
        self, side: int, long: int, short: int, shape: Callable[[int, int], Lengths]
    ) -> Lengths:
        """`shape(long, short)`, enlarged until the reference works and a border is crossed."""
        options = [(long, short)]
        for wider in _WIDER:
            options += [(long, wider), (-(-long // wider) * wider, wider)]
        options.append((1 << long.bit_length(), _WIDER[-1]))
        usable = (pair for pair in options if self._is_busy(shape(*pair)))
        long, short = next(usable, options[0])

        # Multiples of a length that the reference takes, with the same remainder where it is odd.
        longer = [shape(long * factor + long % 2 * (factor > 1), short) for factor in _LONGER]
        best = longer[0]
        for lengths in longer[1:]:
            now = self._outcome(best)
            if now.is_slow or not 0 < now.extent <= side or not self._is_busy(lengths):
                break
            if self._outcome(lengths).extent <= now.extent:
                break  # The output does not grow along this axis.
            best = lengths
        if self._workgroups(best) == 1:
            several = (x for x in longer[longer.index(best) + 1 :] if self._workgroups(x) > 1)
            best = next(several, best)
        return best

    def _size(self, lengths: Lengths) -> Size:
        return lengths if self._axes else lengths[0]

    def _arguments(self, lengths: Lengths | None) -> Arguments:
        cpu = self._inputs.target.function
        values = self._inputs.make(self._seed, lengths and self._size(lengths))
        return Arguments(cpu, self._gpu, *bind(cpu, values))

    def _outcome(self, lengths: Lengths) -> _Outcome:
        if lengths not in self._outcomes:
            self._outcomes[lengths] = self._traced(lengths)
        return self._outcomes[lengths]

    def _traced(self, lengths: Lengths | None) -> _Outcome:
        try:
            with quietly():
                reference = Reference(self._arguments(lengths), _MOST_ACCESSES)
            written = {name: reference.written(name) for name in reference.outputs}
        except TooLargeError:
            return _Outcome(is_slow=True)
        except (Exception, SystemExit) as error:
            cause = error.__cause__ or error
            return _Outcome(f"{type(cause).__name__}: {cause}")
        values = [parts_of(reference.values[name][cells]) for name, cells in written.items()]
        if any(each.size and not np.isfinite(each).any() for each in values):
            return _Outcome("an output holds no finite number")
        recording = reference.recording
        iterations: dict[Line, int] = {}
        for loop in recording.loops:
            line = recording.sources[loop.source].path, loop.line
            iterations[line] = iterations.get(line, 0) + len(loop.starts)
        masks = [np.atleast_1d(cells) for cells in written.values()]
        lines = [int(x.sum(axis).max(initial=0)) for x in masks for axis in range(x.ndim)]
        return _Outcome(iterations=iterations, extent=max(lines, default=0))

    @cached_property
    def _main_loop(self) -> Line | None:
        """The loop with the most iterations at the default size, or at half of it if need be."""
        outcome, lengths = self._traced(None), self._inputs.lengths(None)
        while outcome.is_slow and lengths and max(lengths) > 1:
            lengths = tuple((length + 1) // 2 for length in lengths)
            outcome = self._outcome(lengths)
        return max(outcome.iterations, key=outcome.iterations.__getitem__, default=None)

    def _is_idle(self, outcome: _Outcome) -> bool:
        loop = self._main_loop
        return not outcome.extent or (loop is not None and loop not in outcome.iterations)

    def _is_busy(self, lengths: Lengths) -> bool:
        outcome = self._outcome(lengths)
        return outcome.is_slow or not (outcome.refusal or self._is_idle(outcome))

    def _runs_plainly(self, lengths: Lengths) -> bool:
        try:
            with quietly():
                return run_within(_MOST_SECONDS, self._arguments(lengths)) is not None
        except (Exception, SystemExit):
            return False

    def _workgroups(self, lengths: Lengths) -> int:
        """The most workgroups in one dispatch of the port, or 0 if that cannot be told cheaply."""
        if self._outcome(lengths).is_slow or not self._is_busy(lengths):
            return 0
        try:
            with quietly():
                return most_workgroups(self._arguments(lengths))
        except (Exception, SystemExit):
            return 0  # The test at this size will show it.
