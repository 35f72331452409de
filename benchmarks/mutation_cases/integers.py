"""Kernels whose results are integers: counts, searches, hashes and decisions on floats."""

import numpy as np

from .case import case

F, I32, U32 = np.float32, np.int32, np.uint32


@case(
    "cells:u32 out:u32!",
    lambda rng: {"cells": (rng.random((6, 6)) < 0.4).astype(U32)},
    """
    var around = 0u;
    for (var k = 0u; k < 9u; k++) {
        if k != 4u { around += cells[(id.y + 5u + k / 3u) % 6u * 6u + (id.x + 5u + k % 3u) % 6u]; }
    }
    let at = id.y * 6u + id.x;
    out[at] = u32(around == 3u || (around == 2u && cells[at] == 1u));""",
    """
    var block = 0u;
    for (var dy = 5u; dy < 8u; dy++) {
        let row = (id.y + dy) % 6u * 6u;
        block += cells[row + (id.x + 5u) % 6u] + cells[row + id.x] + cells[row + (id.x + 1u) % 6u];
    }
    let own = cells[id.y * 6u + id.x];
    out[id.y * 6u + id.x] = u32(((block - own) | own) == 3u);""",
    size="6, 6",
)
def life(cells):
    shifts = [(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x]
    around = sum(np.roll(cells, shift, (0, 1)) for shift in shifts)
    return ((around == 3) | (around == 2) & (cells == 1)).astype(U32)


@case(
    "cents:i32 out:i32!",
    lambda rng: {"cents": rng.integers(-(10**7), 10**7, 8, I32)},
    """
    var total = cents[id.x];
    for (var reach = 1u; reach < 8u; reach *= 2u) {
        part[id.x] = total;
        workgroupBarrier();
        if id.x >= reach { total += part[id.x - reach]; }
        workgroupBarrier();
    }
    out[id.x] = total;""",
    """
    var total = 0;
    for (var k = 0u; k < 8u; k++) { total += cents[k] * i32(k <= id.x); }
    out[id.x] = total;""",
    head="var<workgroup> part: array<i32, 8>;",
    size="8",
)
def balance(cents):
    return np.cumsum(cents)


@case(
    "x:f32 bins:atomic<u32>!",
    lambda rng: {"x": rng.normal(0, 1.5, 30).astype(F), "bins": np.zeros(8, U32)},
    """
    if id.x >= 30u { return; }
    let bin = clamp(i32(floor((x[id.x] + 2.0) * 2.0)), 0, 7);
    atomicAdd(&bins[bin], 1u);""",
    """
    if id.x >= 8u { return; }
    let low = f32(id.x) * 0.5 - 2.0;
    var count = 0u;
    for (var k = 0u; k < 30u; k++) {
        count += u32((id.x == 0u || x[k] >= low) && (id.x == 7u || x[k] < low + 0.5));
    }
    atomicAdd(&bins[id.x], count);""",
    workgroups=2,
)
def histogram(x, bins):
    for value in x:
        bins[min(max(int(np.floor((value + 2) * 2)), 0), 7)] += 1


@case(
    "keys:u32 out:u32!",
    lambda rng: {"keys": rng.integers(0, 2**32, 16, U32)},
    """
    var h = keys[id.x] + 2654435769u;
    h = (h ^ (h >> 15u)) * 739982445u;
    h = (h ^ (h >> 12u)) * 695872825u;
    out[id.x] = (h ^ (h >> 15u)) & 1048575u;""",
    """
    var h = keys[id.x] - 1640531527u;
    let shifts = array(15u, 12u, 15u);
    let factors = array(739982445u, 695872825u, 1u);
    for (var k = 0; k < 3; k++) { h ^= h >> shifts[k]; h *= factors[k]; }
    out[id.x] = extractBits(h, 0u, 20u);""",
)
def hash_keys(keys):
    h = keys + U32(2654435769)
    h = (h ^ h >> 15) * U32(739982445)
    h = (h ^ h >> 12) * U32(695872825)
    return (h ^ h >> 15) % 2**20


@case(
    "table:i32 queries:i32 out:u32!",
    lambda rng: {
        "table": np.sort(rng.integers(-20, 20, 11, I32)),
        "queries": rng.integers(-24, 24, 16, I32),
    },
    """
    var low = 0u;
    var high = 11u;
    while low < high {
        let middle = (low + high) / 2u;
        if table[middle] < queries[id.x] { low = middle + 1u; } else { high = middle; }
    }
    out[id.x] = low;""",
    """
    var smaller = 0u;
    for (var k = 0u; k < 11u; k++) { smaller += u32(table[k] < queries[id.x]); }
    out[id.x] = smaller;""",
)
def lower_bound(table, queries):
    return np.searchsorted(table, queries)


@case(
    "scores:i32 out:u32!",
    lambda rng: {"scores": rng.integers(0, 7, 10, I32)},
    """
    var rank = 0u;
    for (var k = 0u; k < 10u; k++) {
        if scores[k] < scores[id.x] || (scores[k] == scores[id.x] && k < id.x) { rank++; }
    }
    out[rank] = id.x;""",
    """
    var rank = 9u;
    for (var k = 0; k < 10; k++) {
        rank -= u32(scores[k] * 16 + k > scores[id.x] * 16 + i32(id.x));
    }
    out[rank] = id.x;""",
    size="10",
)
def stable_order(scores):
    return np.argsort(scores, kind="stable")


@case(
    "points:vec2f centres:vec2f out:u32!",
    lambda rng: {"points": rng.random((16, 2), F), "centres": rng.random((4, 2), F)},
    """
    var least = 1e30;
    for (var c = 0u; c < 4u; c++) {
        let d = points[id.x] - centres[c];
        let far = d.x * d.x + d.y * d.y;
        if far < least { least = far; out[id.x] = c; }
    }""",
    """
    var best = 3u;
    for (var c = 2; c >= 0; c--) {
        let closer = distance(points[id.x], centres[c]) <= distance(points[id.x], centres[best]);
        best = select(best, u32(c), closer);
    }
    out[id.x] = best;""",
)
def nearest_centre(points, centres):
    return [np.argmin(((centres - point) ** 2).sum(axis=1)) for point in points]


@case(
    "x:f32 out:i32!",
    lambda rng: {"x": rng.normal(0, 4, 32).astype(F)},
    """
    out[id.x] = clamp(i32(round(x[id.x] / 0.047)) + 11, -128, 127);""",
    """
    out[id.x] = i32(min(max(round(fma(x[id.x], 21.276596, 11.0)), -128.0), 127.0));""",
    size="32",
)
def quantize(x):
    return np.clip(np.rint(x / 0.047) + 11, -128, 127).astype(I32)


@case(
    "levels:f32 out:u32! limit=f32",
    lambda rng: {"levels": rng.uniform(60, 100, (4, 9)).astype(F), "limit": 80.0},
    """
    var run = 0u;
    var longest = 0u;
    for (var t = 0u; t < 9u; t++) {
        if levels[id.x * 9u + t] >= limit { run++; } else { run = 0u; }
        longest = max(longest, run);
    }
    out[id.x] = longest;""",
    """
    var bits = 0u;
    for (var t = 0u; t < 9u; t++) { bits |= u32(!(levels[id.x * 9u + t] < limit)) << t; }
    var longest = 0u;
    for (; bits != 0u; bits &= bits >> 1u) { longest++; }
    out[id.x] = longest;""",
    size="4",
)
def longest_alarm(levels, limit):
    out = np.zeros(len(levels), U32)
    for row in range(len(levels)):
        run = 0
        for level in levels[row]:
            run = run + 1 if level >= limit else 0
            out[row] = max(out[row], run)
    return out
