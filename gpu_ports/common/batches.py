"""Running a kernel once for each item, in as many dispatches as the adapter's limits call for."""

from collections.abc import Iterator, Mapping

import matrixlog as ml
from gpu_ports.common.errors import InputError
from gpu_ports.common.kernels import ceil_div, grid
from gpu_ports.common.word_arrays import binding_words

BATCH_WGSL = "common/batch.wgsl"
"""Declares `batch`, for the kernels that `for_each` runs."""

CELLS_WGSL = "common/cells.wgsl"
"""Declares `Cell` and `number`, for the kernels that get `one_for_each` workgroups."""
_CELLS_A_WORKGROUP = 256  # As in that file.

ROW_ALIGNMENT = 64
"""A view that starts at a multiple of this many rows starts at a multiple of 256 bytes, and so can
be bound, provided that a row is made of whole words."""


def binding_bytes() -> int:
    return 4 * binding_words()


def check_rows(count: int, what: str) -> None:
    """Raises InputError unless one binding holds `count` rows of 16 bytes."""
    if count > (most := binding_bytes() // 16):
        raise InputError(
            f"{count:,} {what} are too many: {ml.device().name} binds at most "
            f"{binding_bytes():,} bytes, which is enough for {most:,}"
        )


def batches(count: int, row_bytes: int, most: int = 1 << 31) -> Iterator[slice]:
    """Splits `count` rows into runs of at most `most`, each of which can be bound."""
    step = min(most, binding_bytes() // row_bytes) // ROW_ALIGNMENT * ROW_ALIGNMENT
    for first in range(0, count, step):
        yield slice(first, min(first + step, count))


def one_for_each(cells: int) -> tuple[int, int]:
    """The workgroups of a single dispatch with at least `cells` invocations."""
    return grid(ceil_div(cells, _CELLS_A_WORKGROUP))


def for_each(
    kernel: ml.Kernel, count: int, rows: Mapping[str, ml.DeviceArray] | None = None, **whole: object
) -> None:
    """Runs `kernel` for `count` items, and not at all for none.

    The arrays in `rows` have a row an item and are bound a batch at a time, so they may be larger
    than a binding. All other bindings are `whole`.
    """
    width = kernel.workgroup_size[0]
    if not rows and 0 < count <= 65535 * width:  # The usual case, in a fraction of the time.
        whole["batch"] = {"first": 0, "count": count}
        kernel(whole, workgroups=ceil_div(count, width))
        return
    rows = rows or {}
    row_bytes = max([4] + [array.nbytes // max(1, len(array)) for array in rows.values()])
    for run in batches(count, row_bytes, 65535 * width):
        size = run.stop - run.start
        bindings = {"batch": {"first": run.start, "count": size}, **whole}
        for name, array in rows.items():
            bindings[name] = array[run]
        kernel(bindings, workgroups=ceil_div(size, width))
