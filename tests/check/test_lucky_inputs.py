"""Kernels that are right only by the input's luck: equal cells, distinct keys, positive maxima."""

import numpy as np
import pytest

import matrixlog as ml

F = np.float32
A = np.random.default_rng(3).random(64, F)
SIGNED = np.random.default_rng(3).uniform(-1, 1, (4, 16)).astype(F)
SIGNED[:, 5] = 1.1


def found(report):
    print(report)
    return [(each.severity, each.kind) for each in report.findings]


def store(a, out):
    out[:] = 2 * a


def add(a, out):
    for i in range(64):
        out[i] += 2 * a[i]


def add_at_once(a, out):
    out += 2 * a


def damp(a, out):
    out[:] = 0.9 * out + a


def clear_and_sum(a, out):
    for i in range(64):
        out[i] = 0
        for k in range(2):
            out[i] += a[i] * k


@pytest.mark.parametrize(
    ("cpu", "right", "wrong"),
    [
        (store, "out[i] = 2 * a[i];", "out[i] += 2 * a[i];"),
        (add, "out[i] += 2 * a[i];", "out[i] = 2 * a[i];"),
        (add_at_once, "out[i] += 2 * a[i];", "out[i] = 2 * a[i];"),
        (damp, "out[i] = 0.9 * out[i] + a[i];", "out[i] = 0.8 * out[i] + a[i];"),
        (clear_and_sum, "out[i] = 0; out[i] += a[i];", "out[i] += a[i];"),
    ],
)
def test_agreeing_only_on_a_cleared_output(launch, cpu, right, wrong):
    assert found(ml.check(cpu, launch("a:f out:f!", right), A, A * 0)) == []
    report = ml.check(cpu, launch("a:f out:f!", wrong), A, A * 0)
    assert found(report) == [("warning", "inconclusive")]
    assert "out is all 0 on entry" in report.findings[0].message and report.findings[0].lines


def test_a_sum_that_is_built_up_in_the_output_gets_a_note(launch):
    def pairs(a, out):
        for i in range(64):
            out[i // 2] += a[i]

    gpu = launch("a:f out:f!", "out[i] = a[2 * i] + a[2 * i + 1];", size="32")
    report = ml.check(pairs, gpu, A, np.zeros(32, F))
    assert found(report) == [] and "first values of out" in report.notes[0]


def test_a_kernel_with_atomics_gets_a_note(launch):
    def total(a, out):
        out[0] = a.sum()

    gpu = launch("a:i out:atomic<i32>!", "atomicAdd(&out[0], a[i]);")
    report = ml.check(total, gpu, np.arange(64) % 7, np.zeros(1, np.int32))
    assert found(report) == [] and "first values of out" in report.notes[0]


def test_a_kernel_may_clear_what_the_reference_leaves_alone(launch):
    def keep_large(a, out):
        out[a > 0.5] = 1

    gpu = launch("a:f out:f!", "out[i] = f32(a[i] > 0.5);")
    assert found(ml.check(keep_large, gpu, A, A * 0)) == []


def test_a_cleared_array_that_spoils_another(launch):
    def move(x, v):
        v += 2
        x += v

    for step, expected in (("v[i]", []), ("2", [("warning", "inconclusive")])):
        gpu = launch("x:f! v:f!", f"v[i] += 2; x[i] += {step};")
        assert found(ml.check(move, gpu, A, A * 0)) == expected


@pytest.mark.parametrize(
    ("cpu", "value", "right", "wrong"),
    [
        (lambda a, w: a + w, 0, "a[i] + w[i]", "a[i] - w[i]"),
        (lambda a, w: a * w, 1, "select(0, a[i], w[i] > 0)", "a[i] / w[i]"),
        (lambda a, w: a / w, 1, "a[i] / w[i]", "a[i] * w[i]"),
        (lambda a, w: a * w, 2, "a[i] * w[i]", "a[i] * (4 - w[i])"),
    ],
)
def test_agreeing_only_on_an_input_of_one_value(launch, cpu, value, right, wrong):
    for formula, expected in ((right, []), (wrong, [("warning", "inconclusive")])):
        gpu = launch("a:f w:f out:f!", f"out[i] = {formula};")
        assert found(ml.check(cpu, gpu, A, np.full(64, value, F))) == expected


@pytest.mark.parametrize(
    ("cpu", "a", "store", "wrong"),
    [
        (lambda a: np.sort(a), A, "out[rank] = a[i];", "false"),
        (lambda a: np.sort(a), (A * 1e6).astype(np.int32), "out[rank] = a[i];", "false"),
        (lambda a: np.array(sorted(a)), A, "out[rank] = a[i];", "false"),
        (lambda a: np.median(a[:63]), A, "if rank == 31 { out[0] = a[i]; }", "false"),
        (lambda a: np.argsort(a, kind="stable"), A, "out[rank] = i;", "k > i"),
        (lambda a: np.argsort(a), A, "out[rank] = i;", None),
    ],
)
def test_equal_keys_in_a_sort(launch, cpu, a, store, wrong):
    def ranking(before):
        count, kind = 63 if "31" in store else 64, a.dtype.kind
        body = f"""var rank = 0;
        for (var k = 0u; k < {count}; k++) {{
            rank += i32(a[k] < a[i] || (a[k] == a[i] && {before}));
        }}
        {store}"""
        return launch(f"a:{kind} out:{'u' if '= i;' in store else kind}!", body, size=str(count))

    assert found(ml.check(cpu, ranking("k < i"), a)) == []
    if wrong:
        assert found(ml.check(cpu, ranking(wrong), a)) == [("error", "value")]
    else:
        assert found(ml.check(cpu, ranking("k > i"), a)) == []


def in_a_loop(a):
    out = np.zeros(4, F)
    for i in range(4):
        best = -np.inf
        for x in a[i]:
            if x > best:
                best = x
        out[i] = best
    return out


@pytest.mark.parametrize(
    ("cpu", "a", "start", "step", "old", "new"),
    [
        (lambda a: a.max(axis=1), SIGNED, "-1e30", "max(m, x)", "-1e30", "0.0"),
        (lambda a: a.max(axis=1), np.rint(SIGNED * 99), "-1e30", "max(m, x)", "-1e30", "-1.0"),
        (lambda a: a.min(axis=1), SIGNED, "1e30", "min(m, x)", "1e30", "0.0"),
        (in_a_loop, SIGNED, "-1e30", "max(m, x)", "-1e30", "0.0"),
        (lambda a: abs(a).max(axis=1), SIGNED, "0.0", "max(m, abs(x))", "abs(x)", "x"),
    ],
)
def test_an_extreme_that_needs_a_winner_of_one_sign(launch, cpu, a, start, step, old, new):
    body = f"""var m = {start};
    for (var k = 0u; k < 16u; k++) {{ let x = a[16 * i + k]; m = {step}; }}
    out[i] = m;"""
    assert found(ml.check(cpu, launch("a:f out:f!", body, size="4"), a)) == []
    report = ml.check(cpu, launch("a:f out:f!", body.replace(old, new), size="4"), a)
    assert found(report) == [("error", "value")]
    assert "have one sign" in report.findings[0].message


def test_a_branch_just_beyond_the_range(launch):
    def bounce(x):
        return np.where(x > 10, 20 - x, x)

    for wall, expected in ((20, []), (21, [("error", "value")])):
        gpu = launch("x:f out:f!", f"out[i] = select(x[i], {wall} - x[i], x[i] > 10);")
        assert found(ml.check(bounce, gpu, A * 8.5)) == expected


def test_a_search_need_not_read_all_of_an_even_table(launch):
    body = """var j = 0;
    while j < 7 && xs[j + 1] <= x[i] { j++; }
    out[i] = mix(ys[j], ys[j + 1], (x[i] - xs[j]) / (xs[j + 1] - xs[j]));"""
    gpu, xs = launch("x:f xs:f ys:f out:f!", body), np.linspace(0, 1, 9, dtype=F)
    report = ml.check(lambda x, xs, ys: np.interp(x, xs, ys), gpu, A * 0.6 + 0.2, xs, A[:9])
    assert found(report) == []


def test_values_that_are_all_zero(launch):
    gpu, checker = launch("a:f out:f!", "out[i] = 7 * a[i];"), ml.Checker(values_only=True)
    assert found(checker.check(lambda a: 2 * a, gpu, A * 0)) == [("warning", "inconclusive")]


def test_a_segment_may_be_walked_backwards(launch):
    def totals(starts, a):
        out = np.zeros(4, F)
        for row in range(4):
            for k in range(starts[row], starts[row + 1]):
                out[row] += a[k]
        return out

    body = "out[i] = 0; var k = starts[i + 1]; while k > starts[i] { k--; out[i] += a[k]; }"
    gpu = launch("starts:u a:f out:f!", body, size="4")
    assert found(ml.check(totals, gpu, np.uint32([0, 4, 4, 8, 12]), A[:12])) == []


def by_bisection(table, keys):
    out = np.zeros(64, np.int32)
    for i in range(64):
        low, high = 0, len(table)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if table[middle] < keys[i] else (low, middle)
        out[i] = low
    return out


@pytest.mark.parametrize("cpu", [lambda table, keys: np.searchsorted(table, keys), by_bisection])
@pytest.mark.parametrize("dtype", [np.int32, F])
def test_a_key_past_the_end_of_a_table(launch, cpu, dtype):
    table, keys = np.array([-19, -8, -2, 0, 10, 14, 18], dtype), (A * 34 - 17).astype(dtype)
    for last, expected in ((7, []), (6, [("error", "value")])):
        body = f"var n = 0; while n < {last} && table[n] < keys[i] {{ n++; }} out[i] = n;"
        gpu = launch(f"table:{keys.dtype.kind} keys:{keys.dtype.kind} out:i!", body)
        assert found(ml.check(cpu, gpu, table, keys)) == expected


@pytest.mark.parametrize(("a", "scale"), [(A, 8), (A * 3.9, 2), ((A * 64).astype(np.int32), 0.125)])
def test_a_value_past_the_last_bin(launch, a, scale):
    def bins(a):
        return np.array([min(int(x * scale), 7) for x in a])

    for last, expected in ((7, []), (8, [("error", "value")])):
        gpu = launch(f"a:{a.dtype.kind} out:i!", f"out[i] = min(i32(f32(a[i]) * {scale}), {last});")
        assert found(ml.check(bins, gpu, a)) == expected


def test_a_stray_index_that_the_driver_clamps(launch):
    def look_up(a, table):
        return np.array([table[min(int(x * 2), 7)] for x in a])

    for last, expected in ((7, []), (8, ["error"])):
        gpu = launch("a:f table:f out:f!", f"out[i] = table[min(i32(a[i] * 2), {last})];")
        report = ml.check(look_up, gpu, A * 3.9, A[:8])
        assert [x.severity for x in report.findings] == expected
        assert all(each.counterexample for each in report.findings)


@pytest.mark.parametrize(("sign", "test"), [(1, ">="), (-1, "<=")])
def test_a_cell_that_counts_only_at_the_end_of_a_long_run(launch, sign, test):
    def long_run(a, out):
        run = longest = 0
        for x in a:
            run = run + 1 if sign * x >= 0.5 else 0
            longest = max(longest, run)
        out[0] = max(longest, 40)

    def check(end):
        body = f"""var run = 0u; var longest = 40u;
            for (var k = 0; k < {end}; k++) {{
                if a[k] {test} {sign * 0.5} {{ run++; }} else {{ run = 0u; }}
                longest = max(longest, run); }}
            out[0] = longest;"""
        gpu = launch("a:f out:u!", body, size="1")
        return ml.check(long_run, gpu, sign * A, np.zeros(1, np.uint32))

    assert found(check(64)) == []
    assert [severity for severity, _ in found(check(63))] == ["error"]
