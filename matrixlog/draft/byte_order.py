"""Finds which arguments pass their byte order on to new arrays, as in `np.zeros_like(a)`.

Some of NumPy's functions do (`roll`, `copy`, indexing), and others do not (`where`, arithmetic). No
value depends on it, so the function is simply tried on the example with the bytes swapped.
"""

import warnings
from collections.abc import Collection
from contextlib import redirect_stdout
from io import StringIO
from typing import Any

import numpy as np

from matrixlog.check.arguments import Arguments
from matrixlog.check.values.outputs import arrays_of
from matrixlog.draft.runtime.storage import DType, native


def byte_orders(example: Arguments) -> dict[str, str]:
    """What `DraftCall.upload` must know, by the argument's name. Most need nothing.

    It is "kept" if every new array of the argument's dtype that is returned takes its order, and
    "native" if only some do. The draft cannot tell those apart, and so refuses any other order.
    """
    try:
        given = {k: x for k, x in arrays_of(example.named()).items() if x.dtype.itemsize > 1}
        if all(each.isnative for each in _new_dtypes(example, given, given)):
            return {}
        tried = {name: _new_dtypes(example, given, [name]) for name in given}
    except Exception:  # The check that follows reports what is wrong with the example.
        return {}
    found = {}
    for name, dtypes in tried.items():
        alike = [each for each in dtypes if native(each) == native(given[name].dtype)]
        if not all(each.isnative for each in alike):
            found[name] = "native" if any(each.isnative for each in alike) else "kept"
    return found


def _new_dtypes(example: Arguments, given: dict[str, Any], swapped: Collection[str]) -> list[DType]:
    """Those of the new arrays that the function returns, if just these arguments are swapped."""
    call = example.replacing(
        (x, x.astype(native(x.dtype).newbyteorder("S" if name in swapped else "=")))
        for name, x in given.items()
    )
    with warnings.catch_warnings(action="ignore"), redirect_stdout(StringIO()):
        after = arrays_of(call.call(call.cpu))
    old = [x for name, x in after.items() if not name.startswith("return")]
    return [
        x.dtype
        for x in after.values()
        if x.ndim and not any(np.may_share_memory(x, y) or x is y for y in old)
    ]
