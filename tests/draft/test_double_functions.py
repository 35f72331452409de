"""The functions of doubles, each held to its stated error against mpmath, over its whole range."""

import math

import mpmath
import numpy as np
import pytest

import matrixlog as ml
from matrixlog.draft.wgsl.helpers import helper_name, with_needs

SPECIAL = [0.0, 5e-324, 2.2250738585072014e-308, 0.5, 1.0, 2.0, 3.0, 800.0, 2.0**53, 1e300]
SPECIAL += [1.7976931348623157e308, np.inf, np.nan]
SPECIAL = np.array([*SPECIAL, *np.negative(SPECIAL)])


def anywhere(rng, count):
    """Every exponent is as likely as any other."""
    return rng.integers(0, 0x7FF << 52, count).view(float) * rng.choice([-1, 1], count)


def within(*limits):
    """Numbers of all sizes up to the last limit, and an even spread up to each."""

    def make(rng, count):
        tiny = np.exp(rng.uniform(-740, 0, count // 4)) * rng.uniform(-1, 1, count // 4)
        return np.concatenate([tiny, *(rng.uniform(-each, each, count) for each in limits)])

    return make


def beside(centre, rng, count):
    return centre + rng.uniform(-1, 1, count) * 2.0 ** -rng.integers(0, 53, count)


def positive(rng, count):
    return np.abs(np.r_[anywhere(rng, count), beside(1, rng, count), rng.uniform(0, 4, count)])


def above_minus_one(rng, count):
    return np.r_[positive(rng, count) - 1, within(1)(rng, count)]


def unit(rng, count):
    return np.r_[within(1)(rng, count), 1 - np.abs(beside(0, rng, count))]


def real(rng, count):
    return np.r_[anywhere(rng, count), within(1, 10)(rng, count)]


def turns(rng, count):
    # The last is the double that comes nearest to a multiple of pi / 2.
    quarters = rng.integers(1, 2 ** rng.integers(2, 30, count)) * (np.pi / 2)
    wide = within(4, 2e6)(rng, count)
    return np.r_[anywhere(rng, count), wide, quarters, 6381956970095103 * 2.0**797]


def pairs(rng, count):
    x = real(rng, count)
    return np.r_[x, x], np.r_[rng.permutation(x), x * rng.uniform(-1, 1, len(x))]


def powers(rng, count):
    x = positive(rng, count)
    x = x[x != 1]
    whole = rng.uniform(-9, 9, count), rng.integers(-300, 300, count)
    return np.r_[x, whole[0]], np.r_[rng.uniform(-745, 709, len(x)) / np.log(x), whole[1]]


def remainder(a, b):
    return mpmath.mpf(math.fmod(a, b))


FUNCTIONS = {
    # The helper: its greatest error in ULP, the true function, NumPy's, and where to try it.
    "exp": (1.5, mpmath.exp, np.exp, within(1, 745)),
    "exp2": (1.5, lambda x: 2**x, np.exp2, within(1, 1075)),
    "expm1": (1.5, mpmath.expm1, np.expm1, within(1, 40, 709)),
    "logarithm": (1.5, mpmath.log, np.log, positive),
    "logarithm2": (1, lambda x: mpmath.log(x, 2), np.log2, positive),
    "logarithm10": (1, mpmath.log10, np.log10, positive),
    "log1p": (1.5, mpmath.log1p, np.log1p, above_minus_one),
    "power": (1, mpmath.power, np.power, powers),
    "cube_root": (1, lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)), np.cbrt, real),
    "sin": (1.5, mpmath.sin, np.sin, turns),
    "cos": (1.5, mpmath.cos, np.cos, turns),
    "tan": (3, mpmath.tan, np.tan, turns),
    "angle": (2, mpmath.atan2, np.arctan2, pairs),
    "arc_sine": (3, mpmath.asin, np.arcsin, unit),
    "arc_cosine": (3, mpmath.acos, np.arccos, unit),
    "hyperbolic_sine": (2, mpmath.sinh, np.sinh, within(1, 25, 710.4)),
    "cosh": (2, mpmath.cosh, np.cosh, within(1, 25, 710.4)),
    "hyperbolic_tangent": (3, mpmath.tanh, np.tanh, within(1, 25)),
    "area_sine": (3, mpmath.asinh, np.arcsinh, real),
    "area_cosine": (3, mpmath.acosh, np.arccosh, lambda *given: 1 + positive(*given)),
    "area_tangent": (3, mpmath.atanh, np.arctanh, unit),
    "error_function": (2, mpmath.erf, np.vectorize(math.erf), within(1, 6)),
    "error_complement": (4, mpmath.erfc, np.vectorize(math.erfc), within(1, 6, 27.3)),
    "hypot": (1.5, mpmath.hypot, np.hypot, pairs),
    "float_remainder": (0, remainder, np.fmod, pairs),
}


def on_device(name, *operands):
    args = ", ".join(f"given[{k} * count + id.x]" for k in range(len(operands)))
    helpers = "\n".join(with_needs(name, "f64").values())
    kernel = ml.Kernel(f"""
        @group(0) @binding(0) var<storage, read> given: array<f64>;
        @group(0) @binding(1) var<storage, read_write> found: array<f64>;
        @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {{
            let count = arrayLength(&found);
            if id.x < count {{ found[id.x] = {helper_name(name, "f64")}({args}); }}
        }}
        {helpers}""")
    found = np.zeros(len(operands[0]))
    kernel(given=np.concatenate(operands, dtype=float), found=found, invocations=len(found))
    return found


def errors_in_ulp(name, count):
    """The error at each of some operands, and those. Special values must come out as NumPy's."""
    _, true, numpys, make = FUNCTIONS[name]
    made = make(np.random.default_rng(count), count)
    special = np.reshape(np.meshgrid(SPECIAL, SPECIAL), (2, -1)) if type(made) is tuple else SPECIAL
    operands = np.hstack([np.atleast_2d(made), np.atleast_2d(special)])
    found = on_device(name, *operands)
    with np.errstate(all="ignore"):
        near = numpys(*operands)
    is_limit = ~np.isfinite(near) | ~np.isfinite(operands).all(0) | (operands == 0).any(0)
    is_limit |= (near == 0) & (found == 0)
    np.testing.assert_allclose(found[is_limit], near[is_limit], rtol=2.3e-16, err_msg=name)
    assert (np.signbit(found) == np.signbit(near))[~np.isnan(near)].all(), name
    is_limit |= (np.abs(operands[0]) > 1e15) & name.startswith("error")  # mpmath gives up.
    operands, found, near = operands[:, ~is_limit], found[~is_limit], near[~is_limit]
    with mpmath.workprec(200):
        misses = [
            float(abs(true(*map(mpmath.mpf, given)) - got) / math.ulp(size))
            for given, got, size in zip(operands.T.tolist(), found.tolist(), near, strict=True)
        ]
    return np.array(misses), operands


@pytest.mark.parametrize("count", [40, pytest.param(2000, marks=pytest.mark.sweep)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_keeps_its_stated_error(name, count):
    misses, operands = errors_in_ulp(name, count)
    assert len(misses) > count
    assert misses.max() <= FUNCTIONS[name][0], operands[:, misses.argmax()].tolist()


def test_what_a_double_can_hold_comes_out_exactly():
    base, exponent = np.reshape(np.meshgrid(np.arange(-20.0, 21), np.arange(12.0)), (2, -1))
    assert (on_device("power", base, exponent) == base**exponent).all()
    assert (on_device("cube_root", base**3) == base).all()
    assert (on_device("logarithm10", 10.0 ** np.arange(23)) == np.arange(23)).all()
    octaves = np.arange(-1074, 1024)
    assert (on_device("logarithm2", np.ldexp(1.0, octaves)) == octaves).all()
    assert (on_device("exp2", octaves) == np.ldexp(1.0, octaves)).all()
