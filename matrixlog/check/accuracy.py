"""Works out how accurate the GPU side's arithmetic is, from its kernels and the adapter."""

import functools
import re

import numpy as np

from matrixlog.analysis.tolerance import Accuracy
from matrixlog.check.logged import Logged
from matrixlog.check.reference import Reference
from matrixlog.gpu import Kernel

HALF_ULP = 2.0**-10
_FINE = 2.0**-20  # The least error assumed of an angle function: 8 ULP of a result near 1.
_ANGLES = r"\b(a?sin|a?cos|a?tan2?)\s*\("
_PROBE = """
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<array<f32, 6>>;

@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
    let unit = x[id.x];
    let angle = unit * 4.0;
    y[id.x] = array(sin(angle), cos(angle), asin(unit), acos(unit), atan(angle), atan2(unit, -.25));
}
"""


@functools.cache
def _angle_errors() -> tuple[float, ...]:
    """Twice the adapter's worst error in sin and cos, in asin and acos, and in atan and atan2.

    WGSL allows about 5e-4 for most, which would hide real faults. Adapters mostly do far better.
    """
    x = np.linspace(-1, 1, 8192, dtype=np.float32)
    y = np.zeros((len(x), 6), np.float32)
    Kernel(_PROBE)(x=x, y=y, workgroups=len(x) // 64)
    unit, angle = x.astype(float), 4 * x.astype(float)
    waves = [np.sin(angle), np.cos(angle)]
    arcs = [np.arcsin(unit), np.arccos(unit), np.arctan(angle), np.arctan2(unit, -0.25)]
    errors = np.maximum(2 * np.abs(y.T - [*waves, *arcs]).max(axis=1), _FINE)
    return tuple(errors.reshape(3, 2).max(axis=1).tolist())


def accuracy_of(logged: Logged, reference: Reference, has_halves: bool) -> Accuracy:
    """The accuracy of the logged run's kernels. `has_halves` says that an output is float16."""
    errors: tuple[float, ...] = (_FINE,) * 3
    if logged.sources:
        computes_angles = logged.mentions(_ANGLES)
        errors = _angle_errors() if computes_angles else errors
        has_halves = logged.mentions(r"\benable\s+f16|2x16float|quantizeToF16")
    else:
        computes_angles = any(re.search(_ANGLES, x.text) for x in reference.recording.sources)
    sine, arcsine, arctangent = (2.0**-7,) * 3 if has_halves else errors
    ulp = HALF_ULP if has_halves else Accuracy.ulp
    # The kernel may use these where the reference multiplies, and then the trace shows no sign.
    is_coarse = not has_halves and logged.mentions(r"\b(pow|tanh|exp2?|log2?)\s*\(")
    least = 64 if is_coarse else Accuracy.least
    return Accuracy(ulp, sine, arcsine, arctangent, computes_angles, least)
