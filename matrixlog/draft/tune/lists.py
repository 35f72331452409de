"""Turns a list that gets one item in each step into an array that kernels can write.

Condition: the list is new before a `for` loop that nothing leaves early, and only that loop's one
`append` touches it until the loop has ended.
"""

from matrixlog.draft.tune.cells import cells_in, may_fail
from matrixlog.draft.tune.effects import mentioned, without
from matrixlog.draft.tune.tuning import Tuning, host_blocks
from matrixlog.program.build import ONE, ZERO, apply, minus
from matrixlog.program.nodes import Allocate, Append, For, Store
from matrixlog.program.walk import assigned, jumps, statements, variables


def is_one_for_each_step(tuning: Tuning, append: Append) -> bool:
    return _made_and_loop(tuning, append) is not None


def as_array(tuning: Tuning, append: Append) -> tuple[Allocate, Allocate, Store]:
    """The statement that makes the list, one for just before the loop instead, and the store."""
    found = _made_and_loop(tuning, append)
    assert found is not None
    made, loop = found
    length = apply("max", minus(loop.stop, loop.start), ZERO)
    store = Store(made.array, (minus(loop.index, loop.start),), append.value, append.at)
    return made, Allocate(made.array, (length,), None, made.at), store


def _made_and_loop(tuning: Tuning, append: Append) -> tuple[Allocate, For] | None:
    array = append.array
    if array.ndim != 1 or not tuning.is_own(array) or array.type != append.value.type:
        return None
    if array.type.family == "complex" or (array.type.is_integral and len(array.type.kinds) > 1):
        return None
    for block in host_blocks(tuning.body):
        for position, loop in enumerate(block):
            if not (isinstance(loop, For) and append in loop.body):
                continue
            earlier = [each for each in block[:position] if array in mentioned([each])]
            others = list(statements(without(tuning.body, append, *earlier)))
            is_possible = (
                [getattr(each, "shape", None) for each in earlier] == [(ZERO,)]
                and loop.step == ONE
                and not any(jumps(block[block.index(earlier[0]) : position]))
                and not any(jumps(loop.body))
                and not any(map(may_fail, (loop.start, loop.stop)))
                and not variables(loop.start) & assigned([loop])
                and array not in mentioned(without(loop.body, append))
                and not any(getattr(each, "array", None) is array for each in others)
                and not any(each.array is array for each in cells_in(tuning.body))
            )
            if is_possible and isinstance(earlier[0], Allocate):
                return earlier[0], loop
    return None
