"""Which columns of a table of splats take part in the arithmetic, and how they become float32."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import matrixlog as ml
from gpu_ports.common.errors import DTypeError, InputError
from gpu_ports.edge_cost.reference import CENTRE, COLOUR, GEOMETRY, Splats

_ORIGIN_SAMPLE = 1024


class Columns:
    """Turns rows of `splats` into rows of float32 cells and back, without a copy where it can.

    Raises InputError if a column is missing or is no float. Opens no device.
    """

    def __init__(self, splats: Splats | ml.DeviceArray, what: str = "splats") -> None:
        self._dtype = dtype = splats.dtype
        if dtype.names is None or splats.ndim != 1:
            raise DTypeError(
                f"{what} must be a one-dimensional structured array of PLY columns, "
                f"not {dtype} of shape {splats.shape}"
            )
        if missing := [name for name in GEOMETRY if name not in dtype.names]:
            raise InputError(
                f"{what} lacks the column{'s' * (len(missing) > 1)} {', '.join(missing)}, "
                "which every Gaussian splat has"
            )
        self.colours = tuple(name for name in COLOUR if name in dtype.names)
        self.names = GEOMETRY + self.colours
        self.others = tuple(name for name in dtype.names if name not in self.names)
        for name in self.names:
            if dtype[name].kind != "f":
                raise DTypeError(f"column {name} of {what} is {dtype[name]}, not float or double")

        fields: Any = dtype.fields
        self.direct = not (dtype.hasobject or dtype.itemsize % 4) and all(
            dtype[name] == np.float32 and fields[name][1] % 4 == 0 for name in self.names
        )
        """Whether rows are cells as they stand, so that `rows` needs only the `others`."""
        self.width = dtype.itemsize // 4 if self.direct else len(self.names)
        self._places = {
            name: fields[name][1] // 4 if self.direct else place
            for place, name in enumerate(self.names)
        }
        self._packed = np.dtype([(name, np.float32) for name in self.names])
        self._origin: dict[str, float] = {}
        if not self.direct:
            if isinstance(splats, ml.DeviceArray):
                raise DTypeError(f"the columns of {what} on the device must be aligned float32")
            self._origin = _origin(splats)

    def places(self, names: tuple[str, ...]) -> list[int]:
        """Where these columns are in a row of cells."""
        return [self._places[name] for name in names]

    def cells(self, rows: Splats) -> NDArray[np.float32]:
        if self.direct:
            return np.ascontiguousarray(rows).view(np.float32).reshape(len(rows), self.width)
        with np.errstate(over="ignore"):
            packed = rows[list(self.names)].astype(self._packed)
            for name, shift in self._origin.items():
                packed[name] = rows[name] - shift
        return packed.view(np.float32).reshape(len(rows), self.width)

    def rows(self, cells: NDArray[np.float32], splats: Splats, heirs: NDArray[Any]) -> Splats:
        """The inverse of `cells`. Whatever they do not hold comes from `splats[heirs]`."""
        if self.direct:
            rows = cells.view(self._dtype).reshape(len(cells))
            for name in self.others:
                rows[name] = splats[name][heirs]
            return rows
        rows = splats[heirs]
        # A cell that no merge has changed keeps all the digits that it came with.
        changed = self.cells(rows) != cells
        for name, place in self._places.items():
            merged = cells[:, place].astype(np.float64) + self._origin.get(name, 0.0)
            np.copyto(rows[name], merged, where=changed[:, place])
        return np.asarray(rows)


def _origin(splats: Splats) -> dict[str, float]:
    """What to subtract from centres too precise for float32, as those on a map's grid are."""
    sample = splats[:: max(1, len(splats) // _ORIGIN_SAMPLE)]
    origin = {}
    for name in CENTRE:
        values = sample[name][np.abs(sample[name]) <= np.finfo(np.float32).max]
        if (values != values.astype(np.float32)).any():
            origin[name] = float(np.median(values))
    return origin
