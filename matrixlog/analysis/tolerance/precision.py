"""What is known of the GPU side's precision: its arithmetic, and the formats that values cross."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto

import numpy as np

from matrixlog.analysis.tolerance.arithmetic import Floats, fits
from matrixlog.model.recording import Mask

HALF_ULP = 2.0**-10
DOUBLE_ULP = 2.0**-51
"""Twice a double's own, since the reference rounds as much as such a kernel does."""
_HALF_NORMAL = 2.0**-14  # The smallest normal float16. A GPU may turn anything smaller into zero.
CONVERSION = 0.6
"""In steps, how far a conversion to a normalized format may be off. Direct3D allows this much."""
SUBTEXEL = 2.0**-8
"""Samplers hold a position between two texels in 8 bits, and may truncate it."""


@dataclass(frozen=True)
class Format:
    """A number format that is coarser than float32."""

    name: str
    step: float = 0
    """The distance between two values of a normalized format, such as 1/255. It is 0 for f16."""

    def error(self, values: Floats) -> Floats:
        """How far one conversion can move each value. WGSL lets a float round up or down."""
        if self.step:
            return np.full(values.shape, CONVERSION * self.step)
        size = np.abs(np.nan_to_num(values, posinf=0, neginf=0))
        return np.where(size < _HALF_NORMAL, size, np.ldexp(HALF_ULP / 2, np.frexp(size)[1]))

    def holds(self, values: Floats) -> Mask:
        """Which values the format holds, so that converting them changes nothing."""
        if self.step:
            nearest = np.rint(values / self.step) * self.step
            return np.asarray(nearest.astype(np.float32) == values.astype(np.float32))
        return fits(values, np.float16)


HALF = Format("float16")


def filter_error(texels: Floats, axes: int, stored: Format | None) -> Floats:
    """For each texel, the error of a linear sample near it. The first `axes` are filtered.

    A weight that is off moves the sample toward a neighbour, so the error is a share of the
    difference from that neighbour. A sampler may also round to the format that is `stored`.
    With several axes, NVIDIA's also round each product of their weights to 8 bits, a second step.
    """
    share = SUBTEXEL * min(axes, 2)
    texels = np.nan_to_num(texels, posinf=0, neginf=0)
    error = stored.error(texels) * axes if stored else np.zeros(texels.shape)
    for axis in range(axes):
        steps = (np.abs(texels - np.roll(texels, shift, axis)) for shift in (1, -1))
        error += share * np.maximum(*steps)
    return error


class Stage(Enum):
    """Where on their way from the inputs to the results values lose digits."""

    INPUT = auto()  # They are converted before any arithmetic.
    FILTER = auto()  # A sampler interpolates them, with weights of few digits.
    BETWEEN = auto()  # Intermediate values are converted, a known number of times.
    THROUGHOUT = auto()  # The kernel computes in f16: in a loop, or with functions such as exp.
    RESULT = auto()  # They are converted after all arithmetic.


@dataclass(frozen=True, eq=False)
class Narrowing:
    """One way in which the GPU side loses digits that float32 would have kept."""

    format: Format
    """For FILTER, that of the texture, if that is `HALF` or normalized."""
    stage: Stage
    cells: Mapping[str, Mask | bool]
    """By output, the cells whose values come this way. An output that is left out has none."""
    source: str | None = None
    """For INPUT and FILTER, the input array; "" for constants and settings; None if not known."""
    count: int = 1
    """For BETWEEN, the most conversions on one path. For FILTER, the axes that are filtered."""


@dataclass(frozen=True)
class Accuracy:
    """What the GPU's arithmetic is good to. The defaults are the specification's, for f32."""

    ulp: float = 2.0**-23
    sine: float = 2.0**-11
    """The absolute error of sin and cos from -pi to pi."""
    arcsine: float = 2.0**-10
    """The absolute error of asin and acos."""
    arctangent: float = 2.0**-10
    computes_angles: bool = False
    """Whether the kernel calls sin or cos, and so may compute what the reference has in a table."""
    least: float = 8
    """The ULPs that any computed value may be off by: the kernel's formula may be a longer one."""
    wide_angles: bool = False
    """Whether an angle is a product of indices that is not reduced to one turn: `2 pi k n / N`."""
    calls_tanh: bool = False
    """Whether the kernel calls tanh, and so may use it for the logistic function."""
    accesses: int = 0
    """How many memory accesses the kernels made. It tells a direct Fourier sum from an FFT."""
    position: float = 0
    """How far a position that is rounded to a texel may be off, if the kernel has a sampler."""
    narrowings: tuple[Narrowing, ...] = field(default=(), compare=False)
    single: "Accuracy | None" = None
    """For kernels in doubles that have f32 too, the accuracy of the reference's float32 values."""

    @property
    def float_type(self) -> type[np.floating]:
        return np.float16 if self.ulp >= HALF_ULP else self.widest_type

    @property
    def widest_type(self) -> type[np.floating]:
        """The type of the kernel's constants and inputs, whatever it computes in."""
        return np.float64 if self.is_double else np.float32

    @property
    def widest_ulp(self) -> float:
        return min(self.ulp, Accuracy.ulp)

    @property
    def is_double(self) -> bool:
        return self.ulp <= DOUBLE_ULP

    def in_double_precision(self, *, has_singles: bool) -> "Accuracy":
        """For kernels that keep doubles, with functions as good as a draft's."""
        angles, single = 2 * DOUBLE_ULP, self if has_singles else None
        return replace(
            self, ulp=DOUBLE_ULP, sine=angles, arcsine=angles, arctangent=angles, single=single
        )

    def in_half_precision(self) -> "Accuracy":
        """The specification's accuracy for f16."""
        angles = 2.0**-7
        return replace(self, ulp=HALF_ULP, sine=angles, arcsine=angles, arctangent=angles)

    def on_other_inputs(self) -> "Accuracy":
        """For a run that was not logged, where any cell of an output may take a narrow path."""
        whole = (
            replace(each, cells={name: bool(np.any(x)) for name, x in each.cells.items()})
            for each in self.narrowings
        )
        return replace(self, narrowings=tuple(whole))
