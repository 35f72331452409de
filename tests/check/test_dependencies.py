"""Dependencies through tiles, passes and host code, and the counterexamples that confirm them."""

import numpy as np
import pytest

import matrixlog as ml

F = np.float32


def rng():
    return np.random.default_rng(3)


def dilate(a):
    out = np.zeros_like(a)
    for y in range(16):
        for x in range(16):
            out[y, x] = a[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2].max()
    return out


TILED = """
for (var k = lid.y * 8u + lid.x; k < 100u; k += 64u) {
    let p = clamp(vec2i(wid.xy * 8u + vec2u(k % 10u, k / 10u)) - 1, vec2i(0), vec2i(15));
    tile[k] = a[p.y * 16 + p.x];
}
workgroupBarrier();
var top = -1e30;
for (var y = 0u; y < 3u; y++) { for (var x = 0u; x < 3u; x++) {
    top = max(top, tile[(lid.y + y) * 10u + max(lid.x + x, FIRST)]); } }
out[id.y * 16u + id.x] = top;"""
RISING = np.add.outer(np.arange(16), np.arange(16)).astype(F) + rng().random((16, 16), F) / 2


def tiled(launch, first):
    head = f"var<workgroup> tile: array<f32, 100>; const FIRST = {first}u;"
    return launch("a:f out:f!", TILED, size="8, 8", groups=(2, 2), head=head)


def test_a_tiled_stencil_equals_the_plain_loop(launch):
    report = ml.check(dilate, tiled(launch, 0), RISING)
    assert (report.findings, report.suspicions, report.reruns) == ([], 0, 0)


def test_a_short_halo_that_the_values_hide(launch):
    (finding,) = ml.check(dilate, tiled(launch, 1), RISING).findings
    assert finding.kind == "missing-dependency" and "short halo" in finding.message
    ((cell, value),) = finding.counterexample["a"].items()
    assert cell[1] == 7 and finding.cell[1] == 8 and RISING.min() <= F(value) <= RISING.max()
    changed = RISING.copy()
    changed[cell] = value
    assert ml.check(dilate, tiled(launch, 1), changed).findings[0].kind == "value"
    assert ml.check(dilate, tiled(launch, 0), changed).ok


def twice(a):
    return a * 2


def right_sum(a):
    out = a.copy()
    out[:, :-1] += a[:, 1:]
    return out


SYMMETRIC = (lambda a: a + a.T)(rng().random((8, 8), F))
LEVEL_ROWS = np.repeat(rng().random((8, 1), F), 8, axis=1)
ZERO_FIRST = rng().random((8, 8), F) * (np.arange(8, dtype=F) > 0)


@pytest.mark.parametrize(
    ("reference", "a", "read", "kind", "cause"),
    [
        (twice, SYMMETRIC, "2.0 * a[i % 8u * 8u + i / 8u]", "dependency", "transposed"),
        (twice, LEVEL_ROWS, "2.0 * a[i + u32(i % 8u < 7u)]", "dependency", "shifted by one"),
        (twice, SYMMETRIC, "2.0 * a[i / 8u * 7u + i % 8u]", "dependency", "steps 7 cells a row"),
        (
            right_sum,
            ZERO_FIRST,
            "a[i] + a[min(i + 1u, 63u)] * f32(i < 63u)",
            "extra-dependency",
            "spilled into the next row",
        ),
    ],
)
def test_causes_are_named(launch, reference, a, read, kind, cause):
    report = ml.check(reference, launch("a:f out:f!", f"out[i] = {read};"), a)
    finding = report.findings[-1]
    assert finding.kind.endswith(kind) and cause in finding.message, str(report)
    assert "CPU: a" in str(report) and "GPU: a" in str(report)


def test_a_harmless_read_is_only_counted(launch):
    gpu = launch("a:f out:f!", "let b = a[63u - i]; out[i] = select(2.0 * a[i], b, i > 99u);")
    report = ml.check(twice, gpu, rng().random(64, F))
    assert (report.findings, report.suspicions) == ([], 64) and report.reruns


def largest(a):
    top = a[0]
    for x in a[1:]:
        if x > top:
            top = x
    return top


REDUCE = """part[lid.x] = -1e30;
if i < arrayLength(&a) { part[lid.x] = a[i]; }
for (var s = 32u; s > 0u; s /= 2u) { workgroupBarrier();
    if lid.x < s { part[lid.x] = max(part[lid.x], part[lid.x + s]); } }
if lid.x == 0u { out[wid.x] = part[0]; }"""


@pytest.mark.parametrize(("spare", "found"), [(63, []), (0, ["missing-dependency"])])
def test_a_reduction_in_passes_that_stay_on_the_device(kernel, kinds, spare, found):
    reduce = kernel("a:f out:f!", REDUCE, head="var<workgroup> part: array<f32, 64>;")

    def gpu(values):
        level = ml.DeviceArray(values)
        while len(level) > 1:
            groups = max(1, (len(level) + spare) // 64)
            out = ml.DeviceArray.empty(groups)
            reduce(a=level, out=out, workgroups=groups)
            level = out
        return level

    a = rng().random(700, F)
    a[5] = 2
    assert kinds(largest, gpu, a) == found


def test_a_sorted_input_is_not_kept_sorted_where_nothing_relies_on_it(launch, kinds):
    gpu = launch("a:f out:f!", "out[0] = a[15];", size="1")
    assert kinds(largest, gpu, np.arange(16, dtype=F)) == ["missing-dependency"]


def column_smooth(a, out):
    for y in range(len(a)):
        for x in range(a.shape[1]):
            out[y, x] = max(a[max(y - 1, 0), x], a[y, x])


@pytest.mark.parametrize(("mode", "found"), [("edge", []), ("reflect", ["extra-dependency"])])
def test_padding_and_transposing_on_the_host(kernel, kinds, mode, found):
    rows = kernel("a:f out:f!", "out[i] = max(a[i + i / 8u], a[i + i / 8u + 1u]);", size="40")

    def gpu(image, result):
        padded = np.pad(image.T, ((0, 0), (1, 0)), mode)
        flat = np.empty(40, F)
        rows(a=padded, out=flat, workgroups=1)
        result[...] = flat.reshape(5, 8).T

    falling = (rng().random((8, 5)) - np.arange(8)[:, None]).astype(F)
    assert kinds(column_smooth, gpu, falling, np.zeros((8, 5), F)) == found


def test_packed_bytes_and_np_asarray(kernel):
    add = kernel("a:u out:u!", "out[i] = dot(unpack4xU8(a[i]), vec4u(1u));", size="8")

    def reference(a):
        return a.reshape(-1, 4).sum(axis=1)

    def gpu(a):
        out = ml.DeviceArray.zeros(8, np.uint32)
        add(a=ml.DeviceArray(a).view(np.uint32), out=out, workgroups=1)
        return np.asarray(out)

    report = ml.check(reference, gpu, rng().integers(0, 256, 32, np.uint8))
    assert (report.findings, report.suspicions, report.skipped) == ([], 0, [])


def test_a_binary_search_is_never_given_an_unsorted_table(launch):
    def bucket(edges, a):
        out = np.zeros(len(a), np.uint32)
        for i in range(len(a)):
            for edge in edges:
                out[i] += edge <= a[i]
        return out

    body = """var low = 0u; var high = arrayLength(&edges);
    while low < high { let mid = (low + high) / 2u;
        if edges[mid] <= a[i] { low = mid + 1u; } else { high = mid; } }
    out[i] = low;"""
    edges = np.sort(rng().random(20, F))
    report = ml.check(bucket, launch("edges:f a:f out:u!", body), edges, rng().random(64, F))
    assert not report.findings and report.suspicions and report.reruns > 4
    assert "kept edges sorted" in report.notes[0]


def test_a_permutation_stays_one(launch):
    def place(order, a, out):
        for i in range(64):
            out[order[i]] = a[i]

    body = "var k = 0u; while k < 63u && order[k] != i { k++; } out[i] = a[k];"
    order, out = rng().permutation(64).astype(np.uint32), np.zeros(64, F)
    report = ml.check(place, launch("order:u a:f out:f!", body), order, rng().random(64, F), out)
    assert not report.findings and report.suspicions and report.reruns


def test_a_linked_list_is_left_alone(launch):
    def lengths(after):
        out = np.zeros(64, np.uint32)
        for i in range(64):
            node = after[i]
            while node >= 0:
                node = after[node]
                out[i] += 1
        return out

    body = (
        "var n = after[i]; while n >= 0 { n = after[n]; out[i]++; } out[i] += 0u * u32(after[0]);"
    )
    order = rng().permutation(64)
    after = np.full(64, -1, np.int32)
    after[order[:-1]] = order[1:]
    report = ml.check(lengths, launch("after:i out:u!", body), after)
    assert not report.findings and report.suspicions and not report.reruns


def test_inputs_that_the_reference_refuses_accuse_nobody(launch, kinds):
    def symmetric_twice(a):
        if (a != a.T).any():
            raise ValueError("not symmetric")
        return a * 2

    gpu = launch("a:f out:f!", "out[i] = 2.0 * a[i % 8u * 8u + i / 8u];")
    assert kinds(symmetric_twice, gpu, SYMMETRIC) == []


def test_a_fault_that_zero_weights_hide(launch, kinds):
    def weigh(a, w):
        return (a.reshape(-1, 16) * w).sum(axis=1)

    body = "for (var k = 0u; k < 15u; k++) { out[i] += a[i * 16u + k] * w[k]; }"
    w = np.append(rng().random(15, F), F(0))
    gpu = launch("a:f w:f out:f!", body, size="4")
    assert kinds(weigh, gpu, rng().random(64, F), w) == ["missing-dependency"]


def test_a_relation_too_large_to_list(kernel):
    step = kernel(
        "a:u out:u!",
        "out[i] = a[i]; if i >= gap { out[i] = max(a[i], a[i - gap]); }",
        head="@group(1) @binding(0) var<uniform> gap: u32;",
    )

    def reference(a, passes):
        return np.maximum.accumulate(a)

    def gpu(a, passes):
        a, out = ml.DeviceArray(a), ml.DeviceArray.empty(len(a), np.uint32)
        for power in range(passes):
            step(a=a, out=out, gap=2**power, workgroups=len(a) // 64)
            a, out = out, a
        return a.numpy()

    a = np.arange(4096, dtype=np.uint32) + rng().integers(0, 9, 4096, np.uint32)
    report = ml.check(reference, gpu, a, 12)
    assert (report.findings, report.suspicions, report.dispatches) == ([], 0, 12)
    assert [each.kind for each in ml.check(reference, gpu, a, 11).findings] == [
        "missing-dependency"
    ]


class Foreign:
    """Has the methods by which a CuPy array is known."""

    def __init__(self, array):
        self.__cuda_array_interface__, self._array = {}, array

    def get(self):
        return self._array

    def __array__(self):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")


@pytest.mark.parametrize(
    ("start", "stop", "found"), [(0, 4, []), (1, 4, ["missing"]), (-1, 4, ["extra"])]
)
def test_code_without_wgsl_is_probed_by_changing_inputs(start, stop, found):
    def peaks(a):
        return a.reshape(-1, 4).max(axis=1)

    def other(a):
        return Foreign(F([a[max(0, at + start) : at + stop].max() for at in range(0, 64, 4)]))

    report = ml.check(peaks, other, np.arange(64, dtype=F))
    assert [each.kind for each in report.findings] == [f"{x}-dependency" for x in found]
    assert "races, bounds" in report.skipped[0] and report.reruns
    assert all(len(each.counterexample["a"]) == 1 for each in report.findings)


def test_host_code_without_source_falls_back(launch):
    scope = {"kernel": tiled(launch, 1).load(), "np": np}
    exec(
        "def gpu(a):\n o = np.empty_like(a); kernel(a=a, out=o, workgroups=(2, 2)); return o", scope
    )
    report = ml.check(dilate, scope["gpu"], RISING)
    assert [each.kind for each in report.findings] == ["missing-dependency"]
    assert report.findings[0].lines and report.dispatches == 1
    scope["kernel"] = tiled(launch, 0).load()
    (finding,) = ml.check(dilate, scope["gpu"], RISING).findings
    assert finding.severity == "warning" and "could not be traced" in finding.message


@pytest.mark.parametrize(("last", "found"), [(8, []), (7, ["missing-dependency"])])
def test_a_mask_of_booleans(launch, kinds, last, found):
    def any_in_row(mask):
        return mask.any(axis=1)

    body = f"for (var k = 0u; k < {last}u; k++) {{ out[i] |= mask[i * 8u + k]; }}"
    mask = np.zeros((8, 8), bool)
    mask[2, 3] = mask[5, 0] = True
    assert kinds(any_in_row, launch("mask:u out:u!", body, size="8"), mask) == found


@pytest.mark.parametrize(("first", "found"), [(0, []), (1, ["missing-dependency"])])
def test_nested_lists_with_nans(launch, kinds, first, found):
    def row_peaks(rows, out):
        for y, row in enumerate(rows):
            out[y] = max(x for x in row if x == x)

    body = f"""var top = -1e30; for (var k = {first}u; k < 4u; k++) {{ let x = rows[i * 4u + k];
        if (bitcast<u32>(x) & 0x7fffffffu) <= 0x7f800000u {{ top = max(top, x); }} }}
    out[i] = top;"""
    rows = np.sort(rng().random((6, 4))).tolist()
    rows[2][1] = rows[4][3] = float("nan")
    assert kinds(row_peaks, launch("rows:f out:f!", body, size="6"), rows, [0.0] * 6) == found


@pytest.mark.parametrize(("field", "found"), [("mass", []), ("charge", ["value"])])
def test_records_that_are_read_by_field(launch, kinds, field, found):
    def moments(bodies):
        return bodies["mass"] * bodies["x"]

    bodies = np.zeros(64, [("x", F), ("mass", F), ("charge", F)])
    bodies["x"], bodies["mass"], bodies["charge"] = rng().random((3, 64))
    head = "struct Body { x: f32, mass: f32, charge: f32 }"
    gpu = launch("bodies:Body out:f!", f"out[i] = bodies[i].x * bodies[i].{field};", head=head)
    assert kinds(moments, gpu, bodies) == found


@pytest.mark.parametrize(("read", "found"), [("at[i]", []), ("i", ["missing-dependency"])])
def test_a_gather_through_the_identity(launch, kinds, read, found):
    def gather(at, a):
        return a[at]

    gpu = launch("at:u a:f out:f!", f"out[i] = a[{read}];")
    assert kinds(gather, gpu, np.arange(64, dtype=np.uint32), rng().random(64, F)) == found


def test_a_sparse_product_with_offsets(launch, kinds):
    def multiply(starts, columns, weights, x, out):
        for row in range(len(out)):
            out[row] = 0
            for k in range(starts[row], starts[row + 1]):
                out[row] += weights[k] * x[columns[k]]

    body = """var sum = 0.0; let first = starts[i]; let length = starts[i + 1u] - first;
    for (var k = 0u; k < 4u; k++) { let at = min(first + k, arrayLength(&weights) - 1u);
        sum += select(0.0, weights[at] * x[columns[at]], k < length); }
    out[i] = sum;"""
    starts = np.append(0, rng().integers(0, 5, 64).cumsum()).astype(np.uint32)
    columns, weights = rng().integers(0, 20, starts[-1], np.uint32), rng().normal(size=starts[-1])
    gpu = launch("starts:u columns:u weights:f x:f out:f!", body)
    assert kinds(multiply, gpu, starts, columns, weights, rng().random(20), np.ones(64)) == []


@pytest.mark.parametrize("median", [lambda x: sorted(x)[1], lambda x: np.sort(x)[1], np.median])
def test_a_ramp_does_not_hide_a_missing_median(launch, kinds, median):
    def smooth(a):
        out = a.copy()
        for i in range(1, 63):
            out[i] = median(a[i - 1 : i + 2])
        return out

    assert kinds(smooth, launch("a:f out:f!", "out[i] = a[i];"), np.linspace(0, 1, 64, dtype=F))
