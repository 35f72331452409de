"""Comparing values alone: no trace, no log, and a tolerance from noisy runs of the reference."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest

import matrixlog as ml
from matrixlog.check.values import reference

check = ml.Checker(values_only=True).check
EXAMPLES = Path(__file__).parents[2] / "examples"
F32 = np.float32


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def found(report):
    print(report)
    return [(each.severity, each.kind) for each in report.findings]


WRONG, EXCUSED = [("error", "value")], [("warning", "inconclusive")]


def double(a, out):
    for i in range(len(a)):
        out[i] = 2 * a[i]


def test_the_headline_the_times_and_the_tolerance(launch, rng):
    gpu = launch("a:f out:f!", "if i < arrayLength(&a) { out[i] = 2.0 * a[i]; }", groups=2)
    report = ml.Checker(values_only=True, strict=True).check(
        double, gpu, rng.random(100), np.zeros(100)
    )
    assert report.ok and report.headline.endswith("against double (values only)")
    assert (report.cells, report.dispatches, report.accesses) == (100, 1, 0)
    times, tolerance = report.notes
    assert "CPU side took" in times and "GPU side took" in times and "8 ULP" in tolerance


def test_a_failure_names_the_cells_and_the_smallest_size(launch, rng):
    gpu = launch("a:f out:f!", "if i < arrayLength(&a) { out[i] = 2.0 * a[i]; }", groups=3)
    (finding,) = check(double, gpu, rng.random(1000), np.zeros(1000)).findings
    assert (finding.kind, finding.cell, finding.count) == ("value", (192,), 808)
    assert "all within out[192..999]" in finding.message
    assert "smallest size found that shows it is a[:193], out[:193]." in finding.message


def test_indices_are_kept_within_the_arrays_that_are_cut_short(rng):
    def gather(a, at):
        return a[at]

    def port(a, at):
        return a[at] * (np.arange(len(at)) < 70)

    (finding,) = check(gather, port, rng.random(900) + 1, rng.permutation(900)).findings
    assert "shows it is a[:71], at[:71] % 71." in finding.message


def laplace(a):
    out = np.zeros(len(a), a.dtype)
    for i in range(1, len(a) - 1):
        out[i] = a[i - 1] - 2 * a[i] + a[i + 1]
    return out


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_cancellation_is_allowed_for_and_a_small_fault_is_not(dtype, rng):
    def port(scale):
        def reordered(a):
            a = a.astype(F32)
            return np.pad(a[2:] + a[:-2] - F32(scale) * a[1:-1], 1)

        return reordered

    a = rng.random(2000).astype(dtype)
    report = check(laplace, port(2), a)
    assert found(report) == [] and "of the reference with" in report.notes[1]
    assert found(check(laplace, port(2.0001), a)) == WRONG


def test_a_small_column_is_held_to_its_own_digits(rng):
    def scale(a):
        return a * 3 + a

    def port(a):
        return a * np.array([4, 4.001], F32)

    (finding,) = check(scale, port, (rng.random((50, 2)) * [1e8, 1e-8]).astype(F32)).findings
    assert finding.count == 50 and "return[0..49, 1]" in finding.message


def looped_sum(a):
    total = 0.0
    for x in a:
        total += x
    return total


@pytest.mark.parametrize(
    "cpu",
    [looped_sum, lambda a: a.sum(), lambda a: sum(x for x in a), lambda a: a @ np.ones(len(a))],
)
def test_a_long_sum_may_round_at_every_step_but_not_lose_a_term(cpu, rng):
    a = rng.random(3000) + 0.5
    assert found(check(cpu, lambda a: np.cumsum(a, dtype=F32)[-1], a)) == []
    assert found(check(cpu, lambda a: np.cumsum(a, dtype=F32)[-2], a)) == WRONG


def window_sums(a):
    totals, out = np.cumsum(a), np.zeros(len(a) - 3)
    for i in range(len(out)):
        out[i] = totals[i + 3] - totals[i]
    return out


def check_window_sums(rng, whole):
    """The totals pass 2^24, and each is rounded by itself."""
    a = rng.random(3000) * 60_000
    a = a.round() if whole else a

    def port(a, scale=1):
        totals = np.cumsum(a).astype(F32)
        return (totals[3:] - totals[:-3]) * F32(scale)

    report = check(window_sums, port, a)
    assert report.ok, report
    assert found(check(window_sums, lambda a: port(a, 1.001), a)) == WRONG
    return report


@pytest.mark.parametrize("whole", [True, False])
def test_the_cells_of_a_cumsum_round_apart(rng, whole):
    check_window_sums(rng, whole)


def test_roundings_that_all_lean_one_way():
    def port(a):
        return np.cumsum(a, dtype=F32)[-1]

    assert found(check(looped_sum, port, np.full(20_000, 0.1))) == []


def test_other_constants_lean_one_way_through_many_steps(rng):
    def heat(u):
        for _ in range(300):
            u[1:-1] += 0.2 * (u[2:] - 2 * u[1:-1] + u[:-2])

    def port(rate):
        def weighted(u):
            v = u.astype(F32)
            for _ in range(300):
                v[1:-1] = F32(1 - 2 * rate) * v[1:-1] + F32(rate) * (v[2:] + v[:-2])
            u[:] = v

        return weighted

    u = rng.standard_normal(16)
    assert found(check(heat, port(0.2), u)) == []
    assert found(check(heat, port(0.2005), u)) == WRONG


def test_a_kernel_with_its_size_built_in_gets_no_smaller_size(launch, rng):
    def flip(a):
        return a[::-1].copy()

    gpu = launch("a:f out:f!", "out[i] = a[63 - i] * f32(i != 60);")
    assert "No smaller size" in check(flip, gpu, rng.random(64, F32)).findings[0].message


def test_work_on_loop_indices_alone_has_its_rounding():
    def wave(n):
        return [math.sin(i * 0.37) for i in range(n)]

    def port(step):
        return lambda n: np.sin(np.arange(n, dtype=F32) * F32(step))

    assert found(check(wave, port(0.37), 500)) == []
    assert found(check(wave, port(0.3701), 500)) == WRONG


def histogram(a, counts):
    for x in a:
        counts[int(x * 10)] += 1


def test_a_close_call_is_a_warning_and_a_lost_count_an_error(rng):
    def port(a, counts):
        np.add.at(counts, (a.astype(F32) * F32(10)).astype(int), 1)

    a = np.append(rng.random(500), [0.7 - 1e-12, 1 - 1e-7])
    report = check(histogram, port, a, np.zeros(10, int))
    assert found(report) == EXCUSED and report.undecided == 2
    lossy = check(histogram, lambda a, counts: port(a[1:], counts), a[:500], np.zeros(10, int))
    assert found(lossy) == WRONG


def test_bins_stay_when_the_samples_are_cut_short(rng):
    def bins(a, counts):
        np.add.at(counts, (a * 100).astype(int), 1)

    report = check(bins, lambda a, counts: bins(a[:300], counts), rng.random(999), np.zeros(100))
    assert "shows it is a[:301]." in report.findings[0].message


def test_integers_beyond_a_double_are_exact():
    assert found(check(lambda a: a + 2, lambda a: a + 1, np.full(3, 2**62))) == WRONG


def test_an_exact_tie_is_no_close_call():
    def above(a):
        return [x * 0.5 + 1 > 2 for x in a]

    assert found(check(above, lambda a: a * 0.5 + 1 >= 2, np.arange(8.0))) == WRONG


def test_a_loop_that_noise_keeps_from_converging(rng):
    def root(a):
        out = np.zeros(len(a))
        for i in range(len(a)):
            x = 1.0
            while abs(x * x - a[i]) > 1e-12 or x * x - a[i] == 0.5:
                x = (x + a[i] / x) / 2
            out[i] = x
        return out

    a = rng.random(5) + 1
    assert found(check(root, lambda a: np.sqrt(a.astype(F32)), a)) == []
    assert found(check(root, lambda a: np.sqrt(a) * 1.001, a)) == WRONG


def test_cells_that_the_reference_never_sets_are_not_compared(rng):
    def inner(a):
        out = np.empty(len(a))
        out[1:-1] = a[1:-1]
        return out

    assert found(check(inner, lambda a: a, rng.random(30) + 5)) == []
    assert found(check(inner, lambda a: a * (np.arange(30) != 9), rng.random(30) + 5)) == WRONG


class Filter:
    def __init__(self):
        self.__gain = 0.1

    def _step(self, state, x):
        state[0] += self.__gain * (x - state[0])
        return state[0]

    def run(self, a):
        state = [0.0]
        return {"smooth": np.array([self._step(state, x) for x in a]), "last": state[0]}


def test_methods_helpers_and_results_in_a_dict(rng):
    def port(a, gain=0.1):
        out, state = np.zeros(len(a), F32), F32(0)
        for i, x in enumerate(a.astype(F32)):
            out[i] = state = F32(1 - gain) * state + F32(gain) * x
        return {"smooth": out, "last": state}

    a = rng.standard_normal(300)
    report = check(Filter().run, port, a)
    assert found(report) == [] and "in each operation" in report.notes[1]
    assert found(check(Filter().run, lambda a: port(a, 0.1001), a)) == WRONG * 2


def test_a_function_without_source_gets_noise_in_its_arguments(rng):
    cpu = eval("lambda a: a[1:] - a[:-1]")
    report = check(cpu, lambda a: np.diff(a.astype(F32)), rng.random(500))
    assert found(report) == [] and "in each float argument" in report.notes[1]


def test_runs_that_prove_nothing(rng):
    def noisy(a):
        return a + np.random.default_rng().random(len(a))

    def seeded(a):
        return a + np.random.random(len(a))

    nothing = [("error", "inconclusive")]
    a = rng.random(20)
    assert found(check(double, double, np.full(9, np.nan), np.zeros(9))) == nothing
    assert found(check(double, double, np.zeros(0), np.zeros(0))) == nothing
    assert found(check(lambda a: a, lambda a: a, a)) == nothing
    assert found(check(noisy, noisy, a)) == nothing
    assert found(check(seeded, seeded, a)) == []


def test_shapes_inputs_and_waivers(rng):
    def clobber(a, out):
        double(a, out)
        a[3] = 0

    a = rng.random(8)
    assert "has shape (7,)" in check(laplace, lambda a: a[1:], a).findings[0].message
    assert check(double, clobber, a, np.zeros(8)).findings[0].array == "a"
    waived = ml.Checker(values_only=True, waive=ml.Waiver("value", "a", reason="scratch"))
    assert waived.check(double, clobber, a, np.zeros(8)).ok
    assert ml.Checker(values_only=True, rtol=0.1).check(laplace, lambda a: laplace(a) * 1.05, a).ok


@pytest.mark.parametrize(
    "step", ["out[i] += a[i];", "out[i] = max(out[i], a[i]);", "out[i] = min(out[i], a[i]);"]
)
def test_a_device_array_that_nothing_wrote(kernel, step, rng):
    def port(make):
        def run(a):
            out = make(64)
            kernel("a:f out:f!", step)(a=a, out=out, workgroups=1)
            return out

        return run

    a = rng.random(64, F32) * (-1 if "min" in step else 1)
    assert found(check(np.copy, port(ml.DeviceArray.zeros), a)) == []
    assert found(check(np.copy, port(ml.DeviceArray.empty), a)) == [("error", "uninitialized")]


def test_a_launch_gives_each_result_to_the_binding_of_its_name(launch, rng):
    def both(a):
        low, high = a - 1, a + 1
        return low, high

    gpu = launch("a:f high:f! low:f!", "low[i] = a[i] - 1.0; high[i] = a[i] + 1.0;")
    assert found(check(both, gpu, rng.random(64, F32))) == []


def test_half_precision_storage_costs_one_rounding(rng):
    def third(a, out):
        out[:] = a / 3

    def port(divisor):
        source = f"""enable f16;
            @group(0) @binding(0) var<storage, read> a: array<f32>;
            @group(0) @binding(1) var<storage, read_write> out: array<f32>;
            @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {{
                out[id.x] = f32(f16(a[id.x] / {divisor}));
            }}"""
        return ml.Launch(ml.Kernel(source), 1)

    a = rng.random(64, F32) + 1
    assert found(check(third, port(3.0), a, np.zeros(64, F32))) == []
    assert found(check(third, port(3.01), a, np.zeros(64, F32))) == WRONG


@pytest.fixture
def impatient(monkeypatch):
    """Takes the first run of each check for a slow one."""
    pytest.importorskip("numba")
    within = reference.run_within
    monkeypatch.setattr(
        reference,
        "run_within",
        lambda seconds, given: (
            None
            if len(given.args[0]) > 100 and seconds == reference.PATIENCE
            else within(seconds, given)
        ),
    )


def test_numba_runs_a_slow_reference_and_its_noise(impatient, rng):
    def port(a):
        return np.pad(a[2:] + a[:-2] - 2 * a[1:-1], 1)

    report = check(laplace, port, rng.random(5000, F32))
    assert found(report) == [] and "through Numba with bounds checks, after" in report.notes[0]
    assert "in each operation" in report.notes[1]


@pytest.mark.sweep
def test_the_cells_of_a_cumsum_round_apart_under_numba(impatient, rng):
    assert "through Numba" in check_window_sums(rng, whole=True).notes[0]


@pytest.mark.sweep
def test_numba_is_not_used_where_it_computes_otherwise(impatient, rng):
    def halves(a):
        out = np.zeros(len(a), np.int64)
        for i in range(len(a)):
            out[i] = (a[i] + a[i]) // 2  # NumPy wraps at 256, and Numba does not.
        return out

    with np.errstate(over="ignore"):
        report = check(halves, lambda a: (a + a) // 2, rng.integers(0, 256, 500, np.uint8))
    assert found(report) == [] and "its results differ" in report.notes[0]


def test_a_failure_that_is_numbas_alone_is_not_reported(impatient):
    def running(a):
        out, total = np.zeros(len(a), np.int64), np.uint8(0)
        for i in range(len(a)):
            total = total + a[i]  # Only past 255 cells does NumPy wrap.
            out[i] = total
        return out

    with np.errstate(over="ignore"):
        report = check(running, lambda a: np.cumsum(a) % 256, np.ones(500, np.uint8))
    assert found(report) == [] and "its results differ" in report.notes[0]


def test_the_command_suggests_a_size_and_settings(cli, tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    launch = ["blur.py:blur", "blur.wgsl", "--set", "height=20", "--set", "width=30"]
    status, out, _ = cli("check", *launch, "--invocations", "30,20", "--values-only", "--strict")
    assert status == 0 and "PASSED blur.wgsl against blur (values only)" in out
    status, out, _ = cli("check", *launch, "--invocations", "24,20", "--values-only", "--json")
    message = json.loads(out)["findings"][0]["message"]
    assert status == 1 and "--size 1,25, with height=1 and width=25." in message
