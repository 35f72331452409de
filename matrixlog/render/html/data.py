"""A recording as the JSON that the page's script reads.

The page gets the graph, not lists of dependencies, and walks it as the pointer moves. So its size
follows the trace even where the lists would be quadratic.
"""

import base64
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matrixlog.analysis.graph import Graph
from matrixlog.model.errors import MatrixlogError
from matrixlog.model.planes import Plane, plane_of
from matrixlog.model.recording import KERNEL_WRITES, NO_ADDRESS, NOT_WRITES, Ints, Source

MAX_NODES = 20_000_000
"""The script keeps about 40 bytes a node, and a browser tab can count on about 1 GB."""


class PageTooLarge(MatrixlogError, ValueError):
    """A browser could not hold the trace."""


def packed(values: NDArray[Any], dtype: str) -> str:
    """Little-endian bytes, deflated, in base 64."""
    return base64.b64encode(zlib.compress(values.astype(dtype).tobytes(), 6)).decode()


def _differences(values: Ints) -> str:
    return packed(np.diff(values.ravel(), prepend=0), "<i4")


def graph_data(
    graph: Graph, arrays: Sequence[str], sources: Sequence[Source], axes: Plane | None
) -> dict[str, Any]:
    """The graph and the named `arrays`, as JSON.

    `sources` is the list of files that the page shows, and must include those of the recording.
    """
    recording = graph.recording
    if len(recording) > MAX_NODES:
        raise PageTooLarge(
            f"a page holds up to {MAX_NODES:,} values and this trace has {len(recording):,}: "
            "trace smaller inputs"
        )
    by_site = np.argsort(recording.site, kind="stable")
    first_of_site = np.diff(recording.site[by_site], prepend=-1) != 0

    def by_steps(column: Ints) -> str:
        # In a loop, the nodes of one site mostly differ by a constant, so their differences deflate
        # to almost nothing.
        grouped = column[by_site]
        steps = np.diff(grouped, prepend=np.int32(0))
        steps[first_of_site] = grouped[first_of_site]
        in_order = np.empty_like(steps)
        in_order[by_site] = steps
        return packed(in_order, "<i4")

    placed = recording.address != NO_ADDRESS
    files = [sources.index(source) for source in recording.sources]
    return {
        "site": packed(recording.site, "<i4"),
        "left": by_steps(recording.left),
        "right": by_steps(recording.right),
        "control": by_steps(recording.control),
        "address": by_steps(recording.address),
        "value": packed(recording.value[placed], "<f8"),
        "number": packed(recording.number[placed], "i1"),
        "final": _differences(recording.final),
        "sites": [
            {
                "file": files[site.source] if files else -1,
                "line": site.line,
                "isInput": site.op == "input",
                "isMove": site.op in ("copy", "cast", "store", "join"),
                "isKernelStore": site.op in KERNEL_WRITES,
                "isMerge": site.op == "merge",
                "isWrite": site.op not in NOT_WRITES,
            }
            for site in recording.sites
        ],
        "arrays": [
            {
                "name": array.name,
                "role": array.role,
                "dtype": array.dtype,
                "shape": array.shape,
                "plane": plane_of(array.shape, axes),
                "parts": array.addresses.shape[-1],
                "addresses": _differences(array.addresses),
            }
            for array in map(graph.array, arrays)
        ],
    }
