"""Stencils, filters and other kernels that read a cell's neighbours."""

import numpy as np

from .case import case

F = np.float32


@case(
    "u:f32 out:f32!",
    lambda rng: {"u": rng.normal(293, 4, (5, 7))},
    """
    if id.x >= 7u || id.y >= 5u { return; }
    let at = id.y * 7u + id.x;
    if id.x == 0u || id.x == 6u || id.y == 0u || id.y == 4u { out[at] = u[at]; return; }
    out[at] = u[at] + 0.15 * (u[at - 1u] + u[at + 1u] + u[at - 7u] + u[at + 7u] - 4.0 * u[at]);""",
    """
    if any(id.xy >= vec2(7u, 5u)) { return; }
    let at = dot(id.xy, vec2(1u, 7u));
    var v = u[at];
    if all(id.xy - 1u < vec2(5u, 3u)) {
        v = 0.4 * v + dot(vec4(u[at - 7u], u[at - 1u], u[at + 1u], u[at + 7u]), vec4(0.15));
    }
    out[at] = v;""",
    size="4, 4",
    workgroups=(2, 2),
)
def heat(u):
    out = u.copy()
    around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
    out[1:-1, 1:-1] += 0.15 * (around - 4 * u[1:-1, 1:-1])
    return out


@case(
    "pascals:f32 out:f32!",
    lambda rng: {"pascals": rng.normal(101325, 0.5, 18).astype(F)},
    """
    let a = pascals[id.x];
    let b = pascals[id.x + 1u];
    let c = pascals[id.x + 2u];
    out[id.x] = max(min(a, b), min(max(a, b), c));""",
    """
    var v = array(pascals[id.x], pascals[id.x + 1u], pascals[id.x + 2u]);
    for (var k = 0u; k < 3u; k++) {
        let j = k % 2u;
        if v[j] > v[j + 1u] { let t = v[j]; v[j] = v[j + 1u]; v[j + 1u] = t; }
    }
    out[id.x] = v[1];""",
)
def despike(pascals):
    return [np.median(pascals[i : i + 3]) for i in range(len(pascals) - 2)]


@case(
    "depth:f32 out:f32!",
    lambda rng: {"depth": (rng.normal(size=18).cumsum() * 0.05 - 3800).astype(F)},
    """
    out[id.x] = abs(depth[id.x + 2u] - depth[id.x]) / (2.0 * 0.3);""",
    """
    let ends = vec2(depth[id.x], depth[id.x + 2u]);
    out[id.x] = distance(ends.x, ends.y) * 1.6666667;""",
)
def slope(depth):
    return np.abs(np.gradient(depth, 0.3)[1:-1])


@case(
    "image:f32 out:f32!",
    lambda rng: {"image": rng.random((4, 4)).astype(F)},
    """
    let p = (vec2f(id.xy) + 0.5) * 0.6 - 0.5;
    let c = clamp(p, vec2(0.0), vec2(3.0));
    let low = vec2u(floor(c));
    let high = min(low + 1u, vec2(3u));
    let t = c - vec2f(low);
    let top = mix(image[low.y * 4u + low.x], image[low.y * 4u + high.x], t.x);
    let bottom = mix(image[high.y * 4u + low.x], image[high.y * 4u + high.x], t.x);
    out[id.y * 7u + id.x] = mix(top, bottom, t.y);""",
    """
    let c = clamp(vec2f(id.xy) * 0.6 - 0.2, vec2(0.0), vec2(3.0));
    var total = 0.0;
    for (var k = 0u; k < 16u; k++) {
        let w = 1.0 - abs(c - vec2f(vec2(k % 4u, k / 4u)));
        if all(w > vec2(0.0)) { total += w.x * w.y * image[k]; }
    }
    out[id.y * 7u + id.x] = total;""",
    size="7, 6",
)
def enlarge(image):
    out = np.zeros((6, 7), F)
    for y in range(6):
        for x in range(7):
            u, v = (min(max((k + 0.5) * 0.6 - 0.5, 0), 3) for k in (x, y))
            x0, y0 = int(u), int(v)
            x1, y1, s, t = min(x0 + 1, 3), min(y0 + 1, 3), u - x0, v - y0
            top = image[y0, x0] * (1 - s) + image[y0, x1] * s
            out[y, x] = top * (1 - t) + (image[y1, x0] * (1 - s) + image[y1, x1] * s) * t
    return out


@case(
    "volts:f32 taps:f32 out:f32!",
    lambda rng: {"volts": rng.normal(0, 3e-6, 16), "taps": rng.normal(size=5)},
    """
    tile[local.x + 2u] = volts[id.x];
    workgroupBarrier();
    var total = 0.0;
    for (var k = 0u; k < 5u; k++) {
        let at = local.x + 4u - k;
        if at >= 2u && at < 18u { total += taps[k] * tile[at]; }
    }
    out[id.x] = total;""",
    """
    let i = i32(id.x);
    var total = 0.0;
    for (var j = max(i - 2, 0); j <= min(i + 2, 15); j++) {
        total = fma(volts[j], taps[i + 2 - j], total);
    }
    out[i] = total;""",
    head="var<workgroup> tile: array<f32, 20>;",
)
def fir_filter(volts, taps):
    return np.convolve(volts, taps, "same")


@case(
    "x:f32 out:f32!",
    lambda rng: {"x": rng.normal(-0.5, 1, (6, 8)).astype(F)},
    """
    var best = 0.0;
    for (var dy = 0u; dy < 2u; dy++) {
        for (var dx = 0u; dx < 2u; dx++) {
            best = max(best, x[(id.y * 2u + dy) * 8u + id.x * 2u + dx]);
        }
    }
    out[id.y * 4u + id.x] = best;""",
    """
    let at = id.y * 16u + id.x * 2u;
    let pair = max(vec2(x[at], x[at + 1u]), vec2(x[at + 8u], x[at + 9u]));
    let best = select(pair.x, pair.y, pair.y > pair.x);
    out[id.y * 4u + id.x] = best * step(0.0, best);""",
    size="4, 3",
)
def rectified_pool(x):
    return np.maximum(x, 0).reshape(3, 2, 4, 2).max(axis=(1, 3))


@case(
    "a:f32 out:f32!",
    lambda rng: {"a": rng.lognormal(0, 8, (4, 8)).astype(F)},
    """
    tile[local.y][local.x] = a[id.y * 8u + id.x];
    workgroupBarrier();
    out[(id.x - local.x + local.y) * 4u + local.x] = tile[local.x][local.y];""",
    """
    out[id.x * 4u + id.y] = a[id.y * 8u + id.x];""",
    head="var<workgroup> tile: array<array<f32, 4>, 4>;",
    size="4, 4",
    workgroups=2,
)
def transpose(a):
    return a.T.copy()


@case(
    "frame:f32!",
    lambda rng: {"frame": rng.uniform(200, 60000, (7, 7)).astype(F)},
    """
    let d = vec2f(id.xy) - 3.0;
    let r = length(d) / 3.3;
    if r > 1.0 { frame[id.y * 7u + id.x] = 0.0; }
    else { frame[id.y * 7u + id.x] *= 1.0 - 0.4 * r * r; }""",
    """
    let d = vec2i(id.xy) - 3;
    let gain = 1.0 - f32(dot(d, d)) * (0.4 / 10.89);
    frame[id.y * 7u + id.x] *= gain * f32(dot(d, d) <= 10);""",
    size="7, 7",
)
def vignette(frame):
    for y in range(7):
        for x in range(7):
            r = ((x - 3) ** 2 + (y - 3) ** 2) ** 0.5 / 3.3
            frame[y, x] = 0 if r > 1 else frame[y, x] * (1 - 0.4 * r * r)
