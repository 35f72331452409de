"""Decisions within rounding of their threshold are excused. Exact ties are not."""

import math

import numpy as np
import pytest

import matrixlog as ml

F = np.float32
TENTHS = np.arange(64) % 10 / 10 + np.arange(64) // 10


def rng():
    return np.random.default_rng(2)


def excused(report):
    """The number of cells in the report's only finding, which must be about a close call."""
    (finding,) = report.findings
    assert (finding.kind, finding.severity) == ("inconclusive", "warning")
    assert "Rounding" in finding.message and "too close to call" in finding.message
    return finding.count


def floors(a):
    out = np.zeros(len(a), np.int32)
    for i in range(len(a)):
        out[i] = math.floor(a[i] / 0.1)
    return out


def test_a_floor_on_its_edge_may_fall_either_way(launch):
    report = ml.check(floors, launch("a:f out:i!", "out[i] = i32(floor(a[i] * 10.0));"), TENTHS)
    assert excused(report) == report.undecided > 0
    assert "`math.floor(a[i] / 0.1)` (test_close_calls.py:" in report.findings[0].message


def test_a_fault_behind_close_calls_is_found_on_nudged_inputs(launch):
    report = ml.check(floors, launch("a:f out:i!", "out[i] = i32(round(a[i] * 10.0));"), TENTHS)
    assert [each.kind for each in report.findings] == ["value"]
    assert report.findings[0].counterexample


def histogram(a, bins):
    for x in a:
        bins[int(x / 0.1)] += 1


@pytest.mark.parametrize(("rounding", "ok"), [("floor", True), ("ceil", False)])
def test_a_close_call_in_an_index_excuses_the_other_bin_too(launch, rounding, ok):
    gpu = launch("a:f bins:atomic<u32>!", f"atomicAdd(&bins[u32({rounding}(a[i] * 10.0))], 1u);")
    assert ml.check(histogram, gpu, TENTHS, np.zeros(70, np.uint32)).ok == ok


def test_a_close_call_may_change_the_length_of_the_result():
    def kept(a):
        return [x for x in a if x * 3 > 0.3]

    a = np.array([0.0, 0.1, 0.5, 0.7])
    assert len(kept(a)) == 3
    assert ml.check(kept, lambda a: a[a.astype(F) > F(0.1)], a).ok
    assert not ml.check(kept, lambda a: a[a > 0.6], a).ok


def above(a, b):
    out = np.zeros(len(a), np.uint32)
    for i in range(len(a)):
        if a[i] * 0.5 + b[i] >= 2:
            out[i] = 1
    return out


@pytest.mark.parametrize(("test", "found"), [(">=", []), (">", ["value"])])
def test_an_exact_tie_must_break_the_same_way(launch, kinds, test, found):
    a, b = rng().integers(0, 9, (2, 64)) / 4
    gpu = launch("a:f b:f out:u!", f"out[i] = u32(a[i] * 0.5 + b[i] {test} 2.0);")
    assert kinds(above, gpu, a, b) == found


def nearest(points, centres):
    return np.argmin(np.sqrt(((points[:, None] - centres) ** 2).sum(axis=-1)), axis=1)


NEAREST = """var best = 1e30;
for (var c = 0u; c < arrayLength(&centres); c++) {
    let d = points[i] - centres[c];
    if dot(d, d) TEST best { best = dot(d, d); out[i] = c; } }"""


@pytest.mark.parametrize(("test", "ok"), [("<", True), ("<=", False)])
def test_ties_between_equal_distances_on_a_grid(launch, test, ok):
    gpu = launch("points:vec2f centres:vec2f out:u!", NEAREST.replace("TEST", test))
    points, centres = rng().integers(0, 6, (64, 2)), [[0, 0], [2, 0], [4, 4], [0, 4]]
    assert ml.check(nearest, gpu, points.astype(F), F(centres)).ok == ok


def test_near_ties_in_an_argmin_and_an_argsort(launch):
    points, centres = rng().integers(0, 9, (64, 2)) * 0.1, np.array([[1, 1], [5, 1], [3, 7]]) * 0.1
    gpu = launch("points:vec2f centres:vec2f out:u!", NEAREST.replace("TEST", "<="))
    report = ml.check(nearest, gpu, points, centres)
    assert excused(report)

    def order(a):
        return np.argsort(a[:, 0] + a[:, 1], kind="stable")

    report = ml.check(order, lambda a: order(a.astype(F)), points)
    assert excused(report)
    assert not ml.check(order, lambda a: order(a * [1, 1.5]), points).ok


def test_equal_float64_inputs_stay_tied():
    def first_largest(a):
        return np.argmax(a)

    def last_largest(a):
        return len(a) - 1 - np.argmax(a[::-1])

    assert not ml.check(first_largest, last_largest, np.array([0.1, 0.7, 0.3, 0.7])).ok


@pytest.mark.parametrize(("bias", "found"), [("0.5", ["inconclusive"]), ("0.49", ["value"])])
def test_rounding_integer_pixels(launch, kinds, bias, found):
    def grey(r, g):
        return np.floor(0.3 * r + 0.7 * g + 0.5).astype(np.uint32)

    body = f"out[i] = u32(mix(f32(r[i]), f32(g[i]), 0.7) + {bias} - 0.1 * f32({bias} < 0.5));"
    r, g = rng().integers(0, 256, (2, 1024), np.uint32)
    assert kinds(grey, launch("r:u g:u out:u!", body, groups=16), r, g)[:1] == found


def escape_times(c):
    out = np.zeros(len(c), np.uint32)
    for i in range(len(c)):
        x = y = 0.0
        while out[i] < 150 and x * x + y * y <= 4:
            x, y = x * x - y * y + c[i, 0], 2 * x * y + c[i, 1]
            out[i] += 1
    return out


@pytest.mark.parametrize(("limit", "ok"), [("4.0", True), ("4.2", False)])
def test_a_chaotic_loop(launch, limit, ok):
    body = f"""var z = vec2f(); while out[i] < 150u && dot(z, z) <= {limit} {{
        z = vec2f((z.x - z.y) * (z.x + z.y), 2.0 * z.x * z.y) + c[i]; out[i]++; }}"""
    c = rng().uniform((-0.76, 0.1), (-0.73, 0.13), (64, 2))
    report = ml.check(escape_times, launch("c:vec2f out:u!", body), c)
    assert report.ok == ok, str(report)


def test_differences_that_stay_undecided_get_a_warning():
    def always_tied(a):
        return (a * 0.1 + a * 0.2 > a * 0.3).astype(int)

    report = ml.check(always_tied, lambda a: 1 - always_tied(a), rng().uniform(1, 2, 20))
    assert [each.severity for each in report.findings] == ["warning"] and report.ok


@pytest.mark.parametrize(("scale", "found"), [("1.0", []), ("1.01", ["value"])])
def test_a_loop_that_runs_to_convergence(launch, scale, found):
    def roots(a):
        out = np.zeros(len(a))
        for i in range(len(a)):
            x = a[i]
            while abs(x * x - a[i]) > 1e-12:
                x = (x + a[i] / x) / 2
            out[i] = x
        return out

    gpu = launch("a:f out:f!", f"out[i] = sqrt(a[i]) * {scale};")
    report = ml.check(roots, gpu, rng().uniform(2, 9, 64))
    assert [each.kind for each in report.findings] == found and report.ok == (not found)


def resized(a, out):
    scale = len(a) / len(out)
    for i in range(len(out)):
        out[i] = a[int(i * scale)]


def resized_at_once(a, out):
    out[:] = a[(np.arange(len(out)) * (len(a) / len(out))).astype(int)]


@pytest.mark.parametrize("reference", [resized, resized_at_once])
def test_a_close_call_on_a_loop_index(launch, reference):
    def checked(index):
        gpu = launch("a:f out:f!", f"out[i] = a[{index}];", size="200")
        return ml.check(reference, gpu, rng().random(140, F), np.zeros(200, F))

    ties = sum(int(i * 0.7) != i * 7 // 10 for i in range(200))
    assert excused(checked("i * 7u / 10u")) == ties > 0
    assert not checked("u32(f32(i) * 0.7 + 0.1)").ok
    assert not checked("(max(i * 7u, 2u) - 2u) / 10u").ok


@pytest.mark.parametrize(
    ("pitch", "test", "outcome"),
    [(0.1, "<= 25", "excused"), (0.1, "<= 26", "error"), (0.5, "< 25", "error")],
)
def test_a_disc_mask(launch, pitch, test, outcome):
    def masked(a):
        for y in range(16):
            for x in range(16):
                if (x * pitch - 7 * pitch) ** 2 + (y * pitch - 7 * pitch) ** 2 > (5 * pitch) ** 2:
                    a[y, x] = 0

    body = f"let d = vec2i(id.xy) - 7; if !(dot(d, d) {test}) {{ a[id.y * 16u + i] = 0.0; }}"
    report = ml.check(masked, launch("a:f!", body, size="16, 16"), rng().uniform(1, 2, (16, 16)))
    assert excused(report) if outcome == "excused" else not report.ok


def test_ties_that_a_nudge_removes_are_still_reported(launch):
    def busy(a):
        return ((a[:-2] + a[1:-1] + a[2:]) / 3 >= 2).astype(np.uint32)

    a = rng().integers(0, 5, 66).astype(F)
    report = ml.check(busy, launch("a:f out:u!", "out[i] = u32(a[i] + a[i+1] + a[i+2] > 6.0);"), a)
    assert excused(report) == (a[:-2] + a[1:-1] + a[2:] == 6).sum()


@pytest.mark.parametrize(("scale", "ok"), [("1.0", True), ("1.1", False)])
def test_a_tie_that_falls_alike_everywhere_hides_no_fault(launch, scale, ok):
    def smooth(a, out):
        for i in range(int(len(a) * 0.1) * 8):
            for d in range(6):
                if math.sqrt(d * d + 9) <= 5:
                    out[i] += a[i + d]

    body = f"for (var d = 0u; d < 5u; d++) {{ out[i] += a[i + d] * {scale}; }}"
    report = ml.check(smooth, launch("a:f out:f!", body), rng().random(80), np.zeros(64))
    assert report.ok == ok and (not ok or not report.findings)


@pytest.mark.parametrize(("scale", "ok"), [("1.0", True), ("1.1", False)])
def test_a_doubtful_write_does_not_excuse_the_whole_array(launch, scale, ok):
    def binned(a, out):
        for i in range(len(a)):
            out[int(i * 0.7)] += a[i]

    body = f"for (var k = 0u; k < 200u; k++) {{ out[k * 7u / 10u] += a[k] * {scale}; }}"
    gpu = launch("a:f out:f!", body, size="1")
    assert ml.check(binned, gpu, rng().random(200), np.zeros(140)).ok == ok
