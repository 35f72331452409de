"""One formula for each cell, at scales from 1e-21 to 1e11."""

import math

import numpy as np

from .case import case

F = np.float32


@case(
    "state:vec4f! dt=f32",
    lambda rng: {
        "state": rng.uniform((1e5, 2e3, -30, 1e-4), (2e5, 3e3, 30, 1e-3), (20, 4)).astype(F),
        "dt": 0.35,
    },
    """
    if id.x >= arrayLength(&state) { return; }
    var s = state[id.x];
    s.z -= 9.81 * dt;
    s.x += 240.0 * dt;
    s.y += s.z * dt;
    s.w *= 0.97;
    state[id.x] = s;""",
    """
    if id.x < 20u {
        let s = state[id.x];
        state[id.x] = s * vec4(1.0, 1.0, 1.0, 0.97)
            + dt * vec4(240.0, s.z - 9.81 * dt, -9.81, 0.0);
    }""",
    workgroups=2,
)
def projectiles(state, dt):
    for row in state:
        row[2] -= 9.81 * dt
        row[0] += 240 * dt
        row[1] += row[2] * dt
        row[3] *= 0.97


@case(
    "x:f32 out:f32!",
    lambda rng: {"x": rng.normal(0, 1.5, 27).astype(F)},
    """
    if id.x < arrayLength(&x) {
        let v = x[id.x];
        out[id.x] = 0.5 * v * (1.0 + tanh(0.7978845608 * (v + 0.044715 * v * v * v)));
    }""",
    """
    for (var k = id.x; k < 27u; k += 32u) {
        out[k] = x[k] / (1.0 + exp(-x[k] * fma(x[k] * x[k], 0.0713548163, 1.5957691216)));
    }""",
    workgroups=2,
)
def gelu(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


@case(
    "light:f32 out:f32!",
    lambda rng: {"light": (rng.random(30) ** 4).astype(F)},
    """
    if id.x >= 30u { return; }
    let c = light[id.x];
    if c <= 0.0031308 { out[id.x] = 12.92 * c; }
    else { out[id.x] = 1.055 * pow(c, 1.0 / 2.4) - 0.055; }""",
    """
    if id.x >= 30u { return; }
    let c = light[id.x];
    let curved = fma(exp2(log2(max(c, 1e-6)) * 0.41666667), 1.055, -0.055);
    out[id.x] = select(curved, c * 12.92, c <= 0.0031308);""",
    workgroups=2,
)
def srgb(light):
    return [12.92 * c if c <= 0.0031308 else 1.055 * c ** (1 / 2.4) - 0.055 for c in light]


@case(
    "a:vec2f b:vec2f out:f32!",
    lambda rng: {"a": rng.uniform(-60, 60, (16, 2)), "b": rng.uniform(-60, 60, (16, 2))},
    """
    let p = radians(a[id.x]);
    let q = radians(b[id.x]);
    let s = sin((q - p) * 0.5);
    out[id.x] = 12742000.0 * asin(sqrt(s.x * s.x + cos(p.x) * cos(q.x) * s.y * s.y));""",
    """
    let s = sin((b[id.x] - a[id.x]) * 0.00872664626);
    let c = cos(vec2(a[id.x].x, b[id.x].x) * 0.01745329252);
    let h = dot(s * s, vec2(1.0, c.x * c.y));
    out[id.x] = 2.0 * 6371000.0 * atan2(sqrt(h), sqrt(1.0 - h));""",
)
def haversine(a, b):
    out = np.zeros(len(a))
    for i, (p, q) in enumerate(zip(np.radians(a), np.radians(b), strict=True)):
        along = math.cos(p[0]) * math.cos(q[0]) * math.sin((q[1] - p[1]) / 2) ** 2
        out[i] = 2 * 6371e3 * math.asin(math.sqrt(math.sin((q[0] - p[0]) / 2) ** 2 + along))
    return out


@case(
    "kelvin:f32 out:f32!",
    lambda rng: {"kelvin": rng.uniform(180, 2500, 16)},
    """
    let t = kelvin[id.x];
    out[id.x] = 2.4e-11 * sqrt(t / 300.0) * exp(-4200.0 / t);""",
    """
    let inverse = 1.0 / kelvin[id.x];
    out[id.x] = exp2(-6059.319172 * inverse) * inverseSqrt(inverse) * 1.38564065e-12;""",
)
def reaction_rates(kelvin):
    return 2.4e-11 * np.sqrt(kelvin / 300) * np.exp(-4200 / kelvin)


@case(
    "x:f32 c:f32 out:f32!",
    lambda rng: {"x": rng.uniform(-2, 2, 16).astype(F), "c": rng.normal(size=6).astype(F)},
    """
    var total = c[0];
    for (var k = 1u; k < 6u; k++) { total = total * x[id.x] + c[k]; }
    out[id.x] = total;""",
    """
    let t = x[id.x];
    let t2 = t * t;
    out[id.x] = (c[5] + c[4] * t) + t2 * (c[3] + c[2] * t) + t2 * t2 * (c[1] + c[0] * t);""",
)
def polynomial(x, c):
    return np.polyval(c, x)


@case(
    "bodies:vec4f out:vec2f!",
    lambda rng: {"bodies": rng.uniform((-2e11, -2e11, 1e23, 0), (2e11, 2e11, 1e27, 1), (7, 4))},
    """
    if id.x >= 7u { return; }
    var pull = vec2f();
    for (var j = 0u; j < 7u; j++) {
        if j == id.x { continue; }
        let d = bodies[j].xy - bodies[id.x].xy;
        let r = length(d);
        pull += 6.674e-11 * bodies[j].z / (r * r) * (d / r);
    }
    out[id.x] = pull;""",
    """
    if id.x >= 7u { return; }
    var pull = vec2f();
    for (var step = 6u; step > 0u; step--) {
        let other = bodies[(id.x + step) % 7u];
        let d = other.xy - bodies[id.x].xy;
        pull += normalize(d) * (other.z / dot(d, d));
    }
    out[id.x] = pull * 6.674e-11;""",
)
def gravity(bodies):
    out = np.zeros((len(bodies), 2))
    for i, (x, y, _, _) in enumerate(bodies):
        for j, (u, v, mass, _) in enumerate(bodies):
            if i != j:
                strength = 6.674e-11 * mass / math.hypot(u - x, v - y) ** 3
                out[i, 0] += strength * (u - x)
                out[i, 1] += strength * (v - y)
    return out


@case(
    "z:vec2f w:vec2f out:vec2f!",
    lambda rng: {name: rng.normal(size=(16, 2)).view(complex)[:, 0] for name in "zw"},
    """
    let p = z[id.x];
    let q = w[id.x];
    out[id.x] = vec2(p.x * q.x + p.y * q.y, p.y * q.x - p.x * q.y) / (dot(q, q) + 0.01);""",
    """
    let q = w[id.x] / (length(w[id.x]) * length(w[id.x]) + 0.01);
    out[id.x] = mat2x2(q.x, -q.y, q.y, q.x) * z[id.x];""",
)
def wiener(z, w):
    return z * w.conj() / (np.abs(w) ** 2 + 0.01)


@case(
    "prices:f32 out:f32!",
    lambda rng: {"prices": rng.normal(4200, 25, (4, 10)).astype(F)},
    """
    var level = prices[id.x * 10u];
    for (var t = 0u; t < 10u; t++) {
        level = 0.8 * level + 0.2 * prices[id.x * 10u + t];
        out[id.x * 10u + t] = level;
    }""",
    """
    let first = id.x * 10u;
    out[first] = prices[first];
    for (var at = first + 1u; at < first + 10u; at++) {
        out[at] = mix(out[at - 1u], prices[at], 0.2);
    }""",
    size="4",
)
def moving_average(prices):
    out = np.zeros_like(prices)
    for row in range(len(prices)):
        level = prices[row, 0]
        for t in range(prices.shape[1]):
            level += 0.2 * (prices[row, t] - level)
            out[row, t] = level
    return out
