"""With several dispatches, a failure is traced to the first that went wrong, or to the host."""

import numpy as np
import pytest

import matrixlog as ml

F = np.float32
A = np.random.default_rng(2).random(64, F)


def only(report):
    print(report)
    return report.findings[0]


def edges(a):
    smooth = np.zeros(64, F)
    for i in range(64):
        for k in range(3):
            smooth[i] += a[(i + k) % 64] / 3
    slope = np.roll(smooth, -1) - smooth
    return np.sqrt(np.abs(slope) + 1)


STEPS = [
    "dst[i] = (src[i] + src[(i + 1u) % 64u] + src[(i + 2u) % 64u]) / 3.0;",
    "dst[i] = src[(i + 1u) % 64u] - src[i];",
    "dst[i] = sqrt(abs(src[i]) + 1.0);",
]


@pytest.mark.parametrize(
    ("step", "old", "new", "stage"),
    [
        (0, "(src[i] +", "-(src[(i + 30u) % 64u] * 9 +", "smooth"),
        (0, "/ 3.0", "/ 4.0", "smooth"),
        (0, " + src[(i + 2u) % 64u]", "", "smooth"),
        (0, "dst[i] =", "if i >= 48u { return; } dst[i] =", "smooth"),
        (1, "src[(i + 1u) % 64u] - src[i]", "src[(i + 9u) % 64u]", "slope"),
        (1, "(i + 1u) % 64u", "min(i + 1u, 63u)", "slope"),
        (2, "+ 1.0", "+ 2.0", "return"),
    ],
)
def test_the_step_is_found_by_shape_and_values(kernel, step, old, new, stage):
    kernels = [
        kernel("src:f dst:f!", body.replace(old, new) if at == step else body)
        for at, body in enumerate(STEPS)
    ]

    def gpu(a):
        for each in kernels:
            made = ml.DeviceArray.zeros(64)
            each(src=a, dst=made, workgroups=1)
            a = made
        return a.numpy()

    report = ml.check(edges, gpu, A)
    assert f"went wrong is step {step + 1} of 3" in only(report).message
    assert f"reference's `{stage}`" in report.findings[0].message
    assert all(x.source.text == kernels[step].source and x.lines == (7,) for x in report.findings)


def normalise(a):
    total = 0.0
    for x in a:
        total += x
    return a / total


@pytest.mark.parametrize(("count", "factor", "step"), [(3, 1, 2), (64, 2, 3)])
def test_a_scalar_by_name_and_partial_sums_with_no_counterpart(kernel, count, factor, step):
    body = "for (var k = 0u; k < 16u; k++) { parts[i] += a[i * 16u + k]; }"
    first = kernel("a:f parts:f!", body, size="4")
    body = f"for (var k = 0u; k < min(4u, {count}u); k++) {{ total[0] += parts[k]; }}"
    second = kernel("parts:f total:f!", body, size="1")
    third = kernel("a:f total:f out:f!", f"out[i] = {factor} * a[i] / total[0];")

    def gpu(a):
        parts, total, out = (ml.DeviceArray.zeros(n) for n in (4, 1, 64))
        first(a=a, parts=parts, workgroups=1)
        second(parts=parts, total=total, workgroups=1)
        third(a=a, total=total, out=out, workgroups=1)
        return out

    assert f"went wrong is step {step} of 3" in only(ml.check(normalise, gpu, A)).message


def test_a_total_is_not_compared_with_its_first_value(kernel):
    first = kernel("a:f total:f!", "for (var k = 1; k < 64; k++) { total[0] += a[k]; }", size="1")
    second = kernel("a:f total:f out:f!", "out[i] = a[i] / total[0];")

    def cpu(a):
        total = 0.0
        for i in range(64):
            total += a[i]
        return a / total

    def gpu(a):
        total, out = ml.DeviceArray.zeros(1), ml.DeviceArray.zeros(64)
        first(a=a, total=total, workgroups=1)
        second(a=a, total=total, out=out, workgroups=1)
        return out

    assert "(`total += a[i]`), and" in only(ml.check(cpu, gpu, A)).message


@pytest.mark.parametrize("factor", [2, 3])
def test_the_passes_of_another_algorithm_are_not_blamed(kernel, factor):
    def reference(a):
        sums = np.cumsum(a)
        return sums * 2

    head = "@group(1) @binding(0) var<uniform> gap: u32;"
    scan = kernel(
        "a:f sums:f!", "sums[i] = a[i]; if i >= gap { sums[i] += a[i - gap]; }", head=head
    )
    scale = kernel("a:f out:f!", f"out[i] = a[i] * {factor};")

    def gpu(a):
        for power in range(6):
            sums = ml.DeviceArray.empty(64)
            scan(a=a, sums=sums, gap=2**power, workgroups=1)
            a = sums
        out = np.zeros(64, F)
        scale(a=a, out=out, workgroups=1)
        return out

    report = ml.check(reference, gpu, A)
    assert not report.findings if factor == 2 else "is step 7 of 7" in only(report).message


def test_a_fault_that_only_a_changed_input_shows(kernel):
    def reference(a):
        flags = (a > 0.5).astype(F)
        return flags * 3

    flag, scale = (kernel("a:f out:f!", f"out[i] = {x};") for x in ("f32(a[i] >= 0.5)", "3 * a[i]"))

    def gpu(a):
        flags, result = np.zeros((2, 64), F)
        flag(a=a, out=flags, workgroups=1)
        scale(a=flags, out=result, workgroups=1)
        return result

    finding = only(ml.check(reference, gpu, A))
    assert finding.counterexample and finding.source.text == flag.source


@pytest.mark.parametrize(
    ("limit", "test", "words"), [(0.6, "<", "wrong is step 1"), (0.5, "<=", "wrong is step 2")]
)
def test_a_compaction(kernel, limit, test, words):
    def reference(a):
        flags = (a > 0.5).astype(np.uint32)
        offsets = np.cumsum(flags) - flags
        out = np.zeros(64, F)
        out[offsets[flags > 0]] = a[flags > 0]
        return out

    mark = kernel("a:f marks:u!", f"marks[i] = u32(a[i] > {limit});")
    body = f"for (var k = 0u; k {test} i; k++) {{ offsets[i] += marks[k]; }}"
    scan = kernel("marks:u offsets:u!", body)
    move = kernel("a:f marks:u at:u out:f!", "if marks[i] == 1u { out[at[i]] = a[i]; }")

    def gpu(a):
        marks, at, out = (ml.DeviceArray.zeros(64, each) for each in (np.uint32, np.uint32, F))
        mark(a=a, marks=marks, workgroups=1)
        scan(marks=marks, offsets=at, workgroups=1)
        move(a=a, marks=marks, at=at, out=out, workgroups=1)
        return out

    report = ml.check(reference, gpu, A)
    assert only(report) and all(words in each.message for each in report.findings)


def test_the_fields_of_a_record_in_turn(kernel):
    def move(p):
        p["v"] += 1
        p["x"] += p["v"]

    head = "struct P { x: f32, v: f32 }"
    kernels = [kernel("p:P!", body, head=head) for body in ("p[i].v += 2;", "p[i].x += p[i].v;")]

    def gpu(p):
        for each in kernels:
            each(p=p, workgroups=1)

    particles = np.rec.fromarrays([A, A[::-1]], names="x,v").view(np.ndarray)
    assert "wrong is step 1" in only(ml.check(move, gpu, particles)).message


def test_a_last_step_that_spoils_right_values_is_not_laid_at_the_host(kernel):
    double, clamp = (kernel("a:f out:f!", f"out[i] = {x};") for x in ("2 * a[i]", "min(a[i], 1)"))

    def gpu(a):
        made, result = np.zeros((2, 64), F)
        double(a=a, out=made, workgroups=1)
        clamp(a=made, out=result, workgroups=1)
        return result

    finding = only(ml.check(lambda a: np.minimum(2 * a, 10), gpu, A))
    assert "wrong is step 2" in finding.message and finding.source.text == clamp.source


def rebinding(ring):
    for _ in range(4):
        ring = 0.5 * (ring + np.roll(ring, -1))
    return ring


def in_place(ring):
    ring, spare = ring.copy(), np.empty(64, F)
    for _ in range(4):
        for i in range(64):
            spare[i] = 0.5 * (ring[i] + ring[(i + 1) % 64])
        ring[:] = spare
    return ring


@pytest.mark.parametrize("cpu", [rebinding, in_place])
@pytest.mark.parametrize(
    ("passes", "late", "pick", "words"),
    [
        (4, 9, "dst", "that of an earlier step: `dst` after step 3 of 4"),
        (4, 9, "spare", "No kernel ever wrote"),
        (3, 9, "src", "after 3 of its 4 passes"),
        (4, 2, "src", "went wrong is step 3 of 4"),
    ],
)
def test_ping_pong(kernel, cpu, passes, late, pick, words):
    body = "dst[i] = w * (src[i] + src[(i + 1u) % 64u]);"
    smooth = kernel("src:f dst:f!", body, head="@group(1) @binding(0) var<uniform> w: f32;")

    def gpu(ring):
        src, dst, spare = ml.DeviceArray(ring), ml.DeviceArray.zeros(64), ml.DeviceArray.zeros(64)
        for at in range(passes):
            smooth(src=src, dst=dst, w=0.5 if at < late else 0.4, workgroups=1)
            src, dst = dst, src
        return {"src": src, "dst": dst, "spare": spare}[pick]

    report = ml.check(cpu, gpu, A)
    assert words in only(report).message and len(report.findings) == 1
    if late > passes:
        assert (
            f"returned at test_steps.py:{gpu.__code__.co_firstlineno + 5}" in only(report).message
        )
