"""Which columns of a table of splats take part in the arithmetic, and how they become float32."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import matrixlog as ml
from gpu_ports.common.errors import DTypeError, InputError
from gpu_ports.edge_cost.reference import (
    CENTRE,
    COLOUR,
    GEOMETRY,
    LINEAR_OPACITY,
    SCALE,
    Doubles,
    Splats,
)

_ORIGIN_SAMPLE = 1024


def logit(opacity: NDArray[Any]) -> Doubles:
    """The `opacity` column for these opacities, kept finite at 0 and from 1 on."""
    inside = np.clip(np.asarray(opacity, float), 1e-7, 1 - 1e-7)
    return np.asarray(np.log(inside / (1 - inside)))


class Columns:
    """Turns rows of `splats` into rows of float32 cells and back, without a copy where it can.

    The cells always have three scales: the third of a 2D splat is minus infinity.
    Raises InputError if a column is missing or is no float. Opens no device.
    """

    def __init__(self, splats: Splats | ml.DeviceArray, what: str = "splats") -> None:
        self._dtype = dtype = splats.dtype
        if dtype.names is None or splats.ndim != 1:
            raise DTypeError(
                f"{what} must be a one-dimensional structured array of PLY columns, "
                f"not {dtype} of shape {splats.shape}"
            )
        self.flat = SCALE[2] not in dtype.names
        """Whether these are 2D splats."""
        self.linear = LINEAR_OPACITY in dtype.names
        """Whether the column `opacity` names holds the opacity itself, and not its logit."""
        self.opacity = LINEAR_OPACITY if self.linear else "opacity"
        geometry = tuple(self.opacity if name == "opacity" else name for name in GEOMETRY)
        if missing := [name for name in geometry if name not in (*dtype.names, SCALE[2])]:
            raise InputError(
                f"{what} lacks the column{'s' * (len(missing) > 1)} {', '.join(missing)}, "
                "which every Gaussian splat has"
            )
        self.colours = tuple(name for name in COLOUR if name in dtype.names)
        self.names = geometry + self.colours
        self._stored = [name for name in self.names if name in dtype.names]
        self._has_both_opacities = self.linear and "opacity" in dtype.names
        self.others = tuple(name for name in dtype.names if name not in self.names)
        for name in self._stored:
            if dtype[name].kind != "f":
                raise DTypeError(f"column {name} of {what} is {dtype[name]}, not float or double")

        fields: Any = dtype.fields
        derived = self.flat or self._has_both_opacities
        self.direct = not (derived or dtype.hasobject or dtype.itemsize % 4) and all(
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
                raise DTypeError(
                    f"the columns of {what} on the device must be aligned float32, with three "
                    "scales and one opacity"
                )
            self._origin = _origin(splats)

    def places(self, names: tuple[str, ...]) -> list[int]:
        """Where these columns are in a row of cells."""
        return [self._places[name] for name in names]

    def cells(self, rows: Splats) -> NDArray[np.float32]:
        if self.direct:
            return np.ascontiguousarray(rows).view(np.float32).reshape(len(rows), self.width)
        with np.errstate(over="ignore"):
            packed = np.empty(len(rows), self._packed)
            packed[self._stored] = rows[self._stored]
            if self.flat:
                packed[SCALE[2]] = -np.inf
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
        for name, place in zip(self._stored, self.places(tuple(self._stored)), strict=True):
            merged = cells[:, place].astype(np.float64) + self._origin.get(name, 0.0)
            np.copyto(rows[name], merged, where=changed[:, place])
        if self._has_both_opacities:
            merged_rows = changed[:, self._places[LINEAR_OPACITY]]
            rows["opacity"][merged_rows] = logit(rows[LINEAR_OPACITY][merged_rows])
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
