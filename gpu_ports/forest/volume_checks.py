"""What `gpu-ports verify forest` checks of the 3D features."""

from typing import Any

from numpy.typing import NDArray

from gpu_ports.forest import Features, volume_reference
from gpu_ports.forest.reference import SIGMA
from gpu_ports.verify import Case, Fault


def smooth_in_tiles(volume: NDArray[Any]) -> Any:
    return Features("smoothing", SIGMA, axes="zyx")(volume, tile=4)[..., 0]


def hessian(volume: NDArray[Any]) -> Any:
    return Features("hessian", SIGMA, axes="zyx")(volume)


_SMOOTH = Case("smooth in 3D tiles", volume_reference.smooth, smooth_in_tiles, ((8, 2, 3),))
# The kernel rotates where the loop solves a cubic, so the loop's own rounding says nothing of it.
_OTHER_METHOD = {"rtol": 1e-5, "atol": 1e-5}
_HESSIAN = Case(
    "3D Hessian", volume_reference.hessian, hessian, ((3, 3, 3),), options=_OTHER_METHOD
)
CASES = [_SMOOTH, _HESSIAN]

FAULTS = [
    Fault(
        "a tile is cut out without its offset in z",
        _SMOOTH,
        "forest/pointwise.wgsl",
        "part.whole.z + at.z;",
        "part.whole.z + at.z - part.corner.z;",
        kinds=("value",),
        size=(8, 2, 3),
    ),
]
