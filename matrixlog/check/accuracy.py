"""Works out how accurate the GPU side's arithmetic is, from its kernels and the adapter."""

import functools
import re
from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from matrixlog.analysis.tolerance import Accuracy
from matrixlog.analysis.tolerance.precision import SUBTEXEL
from matrixlog.check.logged import Logged
from matrixlog.check.narrowing import narrowings
from matrixlog.check.reference import Reference
from matrixlog.gpu import Kernel
from matrixlog.wgsl import types as t
from matrixlog.wgsl.entry import EntryPoint
from matrixlog.wgsl.facts.angles import has_wide_angles
from matrixlog.wgsl.facts.precision import HALF, builtins_called, narrow_routes

_IN_DOUBLES = re.compile(r"^// Precision: float64( and float32)?", re.MULTILINE)
"""The line by which a shader asks to be held to a double's rounding. Its types cannot say that: one
that has lost digits in an f32 would be excused by that very f32."""
_FINE = 2.0**-20  # The least error assumed of an angle function: 8 ULP of a result near 1.
_ANGLES = {"sin", "cos", "tan", "asin", "acos", "atan", "atan2"}
_COARSE = {
    "pow": ("power", "float_power", "cbrt"),
    "tanh": ("tanh", "exp"),
    **dict.fromkeys(("exp", "exp2"), ("exp", "exp2", "expm1", "power", "tanh", "erf", "logaddexp")),
    **dict.fromkeys(("log", "log2"), ("log", "log2", "log10", "log1p", "power", "logaddexp")),
}
"""WGSL's least accurate functions, each with the operations of a trace that allow for it."""
_COARSE_ULPS = 64  # Those of `pow(x, 3)` for `x * x * x`, with x from 1/16 to 16.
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


def accuracy_of(logged: Logged, reference: Reference) -> Accuracy:
    """The accuracy of a logged run, with the narrow formats that each output's values crossed."""
    entries = {each.entry_point for each in logged.capture.dispatches}
    accuracy = _of_functions(entries, {site.op for site in reference.recording.sites})
    found = tuple(narrowings(logged, reference))
    return replace(accuracy, accesses=logged.capture.accesses, narrowings=found)


def accuracy_of_entries(entries: Iterable[EntryPoint]) -> Accuracy:
    """The accuracy of kernels that were not logged: that of f16 if any of them computes in it."""
    entries = set(entries)
    accuracy = _of_functions(entries, ())
    routes = (narrow_routes(entry).get(HALF) for entry in entries)
    return accuracy.in_half_precision() if any(x and x.computes for x in routes) else accuracy


def _of_functions(entries: Collection[EntryPoint], traced: Collection[str]) -> Accuracy:
    """The accuracy, given the functions that `entries` call and the `traced` operations.

    With no entry point the GPU code is not WGSL, and may call anything.
    """
    called = set().union(*map(builtins_called, entries))
    sine, arcsine, arctangent = _angle_errors() if called & _ANGLES else (_FINE,) * 3
    # The kernel may use `pow` where the reference multiplies, and then the trace shows no sign.
    is_coarse = any(set(_COARSE[name]).isdisjoint(traced) for name in called & _COARSE.keys())
    accuracy = Accuracy(
        sine=sine,
        arcsine=arcsine,
        arctangent=arctangent,
        computes_angles=bool(called & _ANGLES) or not entries,
        least=_COARSE_ULPS if is_coarse else Accuracy.least,
        wide_angles=any(map(has_wide_angles, entries)),
        position=SUBTEXEL * any(map(_has_sampler, entries)),
        calls_tanh="tanh" in called,
    )
    claims = [_IN_DOUBLES.search(each.shader.source.text) for each in entries]
    if not any(claims):
        return accuracy
    return accuracy.in_double_precision(has_singles=any(each and each[1] for each in claims))


def _has_sampler(entry: EntryPoint) -> bool:
    return any(isinstance(each.type, t.Sampler) for each in entry.bindings)
