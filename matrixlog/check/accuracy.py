"""What the arithmetic of the GPU under test is good to."""

import functools
import re

import numpy as np

from matrixlog.analysis.tolerance import Accuracy
from matrixlog.check.logged import Logged
from matrixlog.check.reference import Reference
from matrixlog.gpu import Kernel

HALF_ULP = 2.0**-10
_FINE = 2.0**-20
_ANGLES = r"\b(a?sin|a?cos|a?tan2?)\s*\("
_PROBE = """
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<array<f32, 6>>;

@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
    let unit = x[id.x];
    let angle = unit * 4.0;
    y[id.x] = array(sin(angle), cos(angle), asin(unit), acos(unit), atan(angle), atan2(unit, -0.25));
}
"""


@functools.cache
def _angle_errors() -> tuple[float, float]:
    """Twice the adapter's worst error in sin and cos, and in their inverses.

    WGSL allows about 5e-4 for both, which would hide real faults. Most adapters do far better.
    """
    x = np.linspace(-1, 1, 8192, dtype=np.float32)
    y = np.zeros((len(x), 6), np.float32)
    Kernel(_PROBE)(x=x, y=y, workgroups=len(x) // 64)
    unit, angle = x.astype(float), 4 * x.astype(float)
    waves = [np.sin(angle), np.cos(angle)]
    arcs = [np.arcsin(unit), np.arccos(unit), np.arctan(angle), np.arctan2(unit, -0.25)]
    errors = np.maximum(2 * np.abs(y.T - [*waves, *arcs]).max(axis=1), _FINE)
    return float(errors[:2].max()), float(errors[2:].max())


def accuracy_of(logged: Logged, reference: Reference, has_halves: bool) -> Accuracy:
    """`has_halves` says that the outputs are float16."""
    if logged.sources:
        computes_angles = logged.mentions(_ANGLES)
        sine, arc = _angle_errors() if computes_angles else (_FINE, _FINE)
        has_halves = logged.mentions(r"\benable\s+f16|2x16float|quantizeToF16")
    else:
        texts = (source.text for source in reference.recording.sources)
        computes_angles, sine, arc = any(re.search(_ANGLES, text) for text in texts), _FINE, _FINE
    if has_halves:
        return Accuracy(HALF_ULP, 2.0**-7, 2.0**-7, computes_angles)
    return Accuracy(sine=sine, arc=arc, computes_angles=computes_angles)
