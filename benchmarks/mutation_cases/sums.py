"""Reductions, products and transforms, in float32 and with float16 storage."""

import numpy as np

from .case import case

F, H = np.float32, np.float16


@case(
    "a:f32 b:f32 out:f32!",
    lambda rng: {"a": rng.normal(size=45).astype(F), "b": rng.uniform(1e3, 1e4, 45).astype(F)},
    """
    var total = 0.0;
    for (var k = id.x; k < 45u; k += 8u) { total += a[k] * b[k]; }
    part[id.x] = total;
    for (var stride = 4u; stride > 0u; stride /= 2u) {
        workgroupBarrier();
        if id.x < stride { part[id.x] += part[id.x + stride]; }
    }
    if id.x == 0u { out[0] = part[0]; }""",
    """
    if id.x != 0u { return; }
    var total = 0.0;
    for (var k = 44; k >= 0; k--) { total = fma(b[k], a[k], total); }
    out[0] = total;""",
    head="var<workgroup> part: array<f32, 8>;",
    size="8",
)
def inner_product(a, b):
    return a @ b


@case(
    "points:f32 m:f32 out:f32!",
    lambda rng: {
        "points": rng.uniform((4e5, 5e6, 0.01), (6e5, 6e6, 1), (5, 3)),
        "m": np.block([[rng.normal(size=(2, 2)), np.zeros((2, 1))], [rng.normal(size=(1, 3))]]),
    },
    """
    var total = 0.0;
    for (var k = 0u; k < 3u; k++) { total += points[id.y * 3u + k] * m[k * 3u + id.x]; }
    out[id.y * 3u + id.x] = total * 0.3048;""",
    """
    let p = vec3(points[id.y * 3u], points[id.y * 3u + 1u], points[id.y * 3u + 2u]) * 0.3048;
    out[id.y * 3u + id.x] = dot(p, vec3(m[id.x], m[id.x + 3u], m[id.x + 6u]));""",
    size="3, 5",
)
def survey_transform(points, m):
    return points @ m * 0.3048


@case(
    "x:f32 gain:f32 out:f32!",
    lambda rng: {"x": rng.normal(2, 0.1, (4, 6)).astype(F), "gain": rng.uniform(0.5, 2, 6)},
    """
    let row = id.x * 6u;
    var mean = 0.0;
    for (var k = 0u; k < 6u; k++) { mean += x[row + k]; }
    mean /= 6.0;
    var spread = 0.0;
    for (var k = 0u; k < 6u; k++) { spread += (x[row + k] - mean) * (x[row + k] - mean); }
    let scale = inverseSqrt(spread / 6.0 + 1e-3);
    for (var k = 0u; k < 6u; k++) { out[row + k] = (x[row + k] - mean) * scale * gain[k]; }""",
    """
    let row = id.x * 6u;
    var mean = 0.0;
    var spread = 0.0;
    for (var k = 0u; k < 6u; k++) {
        let delta = x[row + k] - mean;
        mean += delta / f32(k + 1u);
        spread += delta * (x[row + k] - mean);
    }
    for (var k = 0u; k < 6u; k++) {
        let scale = gain[k] / sqrt(spread / 6.0 + 1e-3);
        out[row + k] = x[row + k] * scale - mean * scale;
    }""",
    size="4",
)
def layer_norm(x, gain):
    centred = x - x.mean(axis=1, keepdims=True)
    return centred / np.sqrt(x.var(axis=1, keepdims=True) + 1e-3) * gain


@case(
    "logits:f32 out:f32!",
    lambda rng: {"logits": rng.normal(0, 3, (5, 6)).astype(F)},
    """
    var peak = logits[id.x * 6u];
    for (var k = 1u; k < 6u; k++) { peak = max(peak, logits[id.x * 6u + k]); }
    var total = 0.0;
    for (var k = 0u; k < 6u; k++) { total += exp(logits[id.x * 6u + k] - peak); }
    out[id.x] = peak + log(total);""",
    """
    var total = logits[id.x * 6u];
    for (var k = 1u; k < 6u; k++) {
        let next = logits[id.x * 6u + k];
        total = max(total, next) + log(1.0 + exp(-abs(total - next)));
    }
    out[id.x] = total;""",
    size="5",
)
def log_sum_exp(logits):
    peak = logits.max(axis=1)
    return peak + np.log(np.exp(logits - peak[:, None]).sum(axis=1))


@case(
    "samples:f32 out:vec2f!",
    lambda rng: {"samples": rng.random(12).astype(F)},
    """
    var total = vec2f();
    for (var n = 0u; n < 12u; n++) {
        let angle = -6.2831853 * f32(id.x * n % 12u) / 12.0;
        total += samples[n] * vec2(cos(angle), sin(angle));
    }
    out[id.x] = total;""",
    """
    let w = vec2(cos(0.523598776 * f32(id.x)), -sin(0.523598776 * f32(id.x)));
    var total = vec2f();
    for (var n = 11; n >= 0; n--) {
        total = mat2x2(w.x, w.y, -w.y, w.x) * total + vec2(samples[n], 0.0);
    }
    out[id.x] = total;""",
    size="7",
)
def spectrum(samples):
    return np.fft.rfft(samples)


def sparse_inputs(rng):
    starts = np.append(0, rng.integers(0, 5, 8).cumsum()).astype(np.uint32)
    return {
        "starts": starts,
        "columns": rng.integers(0, 9, starts[-1] + 1, np.uint32),
        "values": rng.normal(size=starts[-1] + 1).astype(F),
        "x": rng.normal(size=9).astype(F),
    }


@case(
    "starts:u32 columns:u32 values:f32 x:f32 out:f32!",
    sparse_inputs,
    """
    var total = 0.0;
    for (var k = starts[id.x]; k < starts[id.x + 1u]; k++) { total += values[k] * x[columns[k]]; }
    out[id.x] = total;""",
    """
    out[id.x] = 0.0;
    var k = starts[id.x + 1u];
    while k > starts[id.x] { k--; out[id.x] += x[columns[k]] * values[k]; }""",
    size="8",
)
def sparse_product(starts, columns, values, x):
    out = np.zeros(len(starts) - 1, F)
    for row in range(len(out)):
        for k in range(starts[row], starts[row + 1]):
            out[row] += values[k] * x[columns[k]]
    return out


@case(
    "w:f16 x:f32 out:f32!",
    lambda rng: {"w": rng.normal(size=(6, 8)).astype(H), "x": rng.normal(size=8).astype(F)},
    """
    var total = 0.0;
    for (var k = 0u; k < 8u; k++) { total += f32(w[id.x * 8u + k]) * x[k]; }
    out[id.x] = max(total, 0.1 * total);""",
    """
    var halves = vec2f();
    for (var k = 0u; k < 4u; k++) {
        let at = id.x * 8u + k;
        halves += vec2f(vec2(w[at], w[at + 4u])) * vec2(x[k], x[k + 4u]);
    }
    let total = halves.x + halves.y;
    out[id.x] = total * select(0.1, 1.0, total > 0.0);""",
    size="6",
)
def half_weights(w, x):
    total = w.astype(F) @ x
    return np.where(total > 0, total, 0.1 * total)


@case(
    "radiance:f32 out:f16!",
    lambda rng: {"radiance": rng.lognormal(0, 1.5, 32).astype(F)},
    """
    let x = radiance[id.x] * 0.6;
    out[id.x] = f16(x * (2.51 * x + 0.03) / (x * (2.43 * x + 0.59) + 0.14));""",
    """
    let r = radiance[id.x];
    let powers = vec3(r * r, r, 1.0);
    let above = dot(powers.xy, vec2(0.9036, 0.018));
    out[id.x] = f16(above / dot(powers, vec3(0.8748, 0.354, 0.14)));""",
    size="32",
)
def tone_map(radiance):
    x = radiance * 0.6
    return (x * (2.51 * x + 0.03) / (x * (2.43 * x + 0.59) + 0.14)).astype(H)
