"""Each kernel is the body of an entry point of 64 invocations; its first line is line 1."""

import numpy as np
import pytest

import matrixlog as ml
from matrixlog.wgsl.rewriting.hazards import Hazards

ENTRY = (
    "enable f16; @compute @workgroup_size(64) fn main(@builtin(local_invocation_index) t: u32, "
    "@builtin(subgroup_size) size: u32, @builtin(subgroup_invocation_id) lane: u32, "
    "@builtin(subgroup_id) part: u32) { let x = a[t]; let i = i32(t); "
)
DECLARATIONS = """
@group(0) @binding(0) var<storage> a: array<f32>;
@group(0) @binding(1) var<storage, read_write> out: array<f32>;
@group(0) @binding(2) var<storage, read_write> total: atomic<u32>;
@group(0) @binding(3) var<uniform> limits: Limits; struct Limits { low: f32, high: f32 }
var<workgroup> parts: array<f32, 64>;
"""
PARTS = """let sum = subgroupAdd(x); if lane == 0u { parts[part] = sum; } workgroupBarrier(); \
let count = 64u / size; """


def findings(body):
    if not {"shader-f16", "subgroup"} <= ml.device().features:
        pytest.skip("this adapter lacks f16 or subgroups")
    kernel, results = ml.Kernel(f"{ENTRY}{body}\n}}{DECLARATIONS}"), np.zeros((2, 64), np.float32)
    values = {"a": np.arange(-32.0, 32), "limits": {"low": -np.inf, "high": 1}}
    kernel(**values, total=[0], out=results[0], workgroups=1)
    with ml.capture() as run:
        kernel(**values, total=[0], out=results[1], workgroups=1)
    np.testing.assert_allclose(*results, rtol=1e-3)
    return run.findings


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("out[t] = tanh(x * 3.0);", "gives -96.0 to `tanh(x * 3.0)`"),
        ("out[t] = f32(tanh(2 * vec2(0.5, f16(x) / 4)).y);", "past 11 in f16"),
        ("out[t] = pow(vec2(x, 1), vec2(2.0)).y;", "the base -32.0"),
        ("out[t] = cos(x * 1e5);", "Reduce the angle"),
        ("out[t] = atan2(x, x);", "two zeros"),
        ("out[t] = f32(2 * (i - 1) % 12 + 7 % 3);", "whose dividend is -2"),
        ("var k = vec2(1, i - 5); k %= 3; out[t] = f32(k.x);", "whose dividend is -5"),
        ("out[t] = 1.0 / (1.0 + exp(4.0 * x));", "inf from finite numbers in `exp(4.0 * x)`"),
        ("let y = x * 1e30; out[t] = min(y * y + 1.0, 9.0);", "`y * y + 1.0`"),
        ("var h = f16(x); h *= 4000; out[t] = f32(h);", "-inf from finite numbers in `h *= 4000`"),
        ("let sum = subgroupAdd(x); if t % 8u == 0u { out[t / 8u] = sum; }", "fixed subgroup size"),
        ("let sum = subgroupAdd(x); if lane == 0u { out[t] = sum; }", "fixed subgroup size"),
        ("let sum = subgroupAdd(t); if t % 8u == 0u { atomicAdd(&total, sum); }", "fixed subgroup"),
        ("var v = x; for (var d = 4u; d > 0u; d /= 2u) { v += subgroupShuffleXor(v, d); } "
         "out[t] = v;", "distance 4"),
        ("out[t] = subgroupBroadcast(x, 7u);", "lane or distance 7"),
        ("let votes = subgroupBallot(x > 0); "
         "if lane == 0u { atomicAdd(&total, countOneBits(votes.x)); }", "at most 32"),
        (f"{PARTS} if part == 0u {{ var v = 0.0; if lane < count {{ v = parts[lane]; }} "
         "let all = subgroupAdd(v); if lane == 0u { out[0] = all; } }", "size of at least 8"),
        ("parts[t] = x; subgroupBarrier(); out[t] = parts[t ^ 7u];", "Only subgroupBarrier()"),
    ],
)  # fmt: skip
def test_what_differs_between_gpus(body, words):
    (finding,) = findings(body)
    assert (finding.kind, finding.severity, finding.lines) == ("portability", "warning", (1,))
    assert words in finding.message


@pytest.mark.parametrize(
    "body",
    [
        """out[t] = tanh(clamp(x * 9, -10, 10)) + pow(abs(x) + 1, 2) + sin(x * 9) + atan2(x, 1);
        out[t] += f32((i + 63) % 64 + i * 0x7fffffff);
        out[t] += x % 3.0 + modf(x).whole * f32(frexp(x).exp);""",
        "let curve = pow(x, 0.4); out[t] = select(x, curve, x > 0) + select(exp(9 * x), x, x > 0);",
        "let all = limits; out[t] = max(all.low * 2.0, x);",
        "out[t] = min(1.0 / x * 2.0, 5.0) + max(log(abs(x)) - 1.0, 0.0);",
        "let sum = subgroupAdd(x); if lane == 0u { out[part] = sum; }",
        "let sum = subgroupAdd(t); if lane == 0u { atomicAdd(&total, sum); }",
        f"""{PARTS} var v = 0.0; for (var k = lane; k < count; k += size) {{ v += parts[k]; }}
        let all = subgroupAdd(v); if part == 0u && lane == 0u {{ out[0] = all; }}""",
        f"{PARTS} let rest = subgroupAdd(parts[0] - x); if lane == 0u {{ out[part] = rest; }}",
        "parts[t] = x; subgroupBarrier(); out[t] = parts[t ^ 3u];",
        "parts[t] = x; subgroupBarrier(); out[t] = parts[t ^ (size - 1u)];",
        "atomicMax(&total, subgroupMax(t)); out[t] = subgroupShuffleXor(x, 2u);",
        "var v = x; for (var d = 1u; d < size; d *= 2u) { v += subgroupShuffleXor(v, d); } "
        "out[t] = v;",
        """let place = subgroupExclusiveAdd(1u); let all = subgroupAdd(1u); var first = 0u;
        if place == 0u { first = atomicAdd(&total, all); }
        out[subgroupBroadcastFirst(first) + place] = 1;""",
    ],
)  # fmt: skip
def test_what_is_the_same_everywhere(body):
    assert findings(body) == []


def test_only_an_overflow_or_a_nan_can_be_excused_by_the_reference():
    found = findings("out[t] = exp(4 * x) + tanh(4 * x);")
    assert [each.produces for each in found] == ["inf", ""]


def test_probes_that_do_not_compile_leave_the_rest_checked(monkeypatch):
    monkeypatch.setattr(Hazards, "seen", lambda self, *_: "nonsense" * self._enabled)
    kinds = [each.kind for each in findings("out[t + 1u] = x;")]
    assert kinds == ["out-of-bounds", "inconclusive"]
