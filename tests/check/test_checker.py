"""What can be passed, what counts as an output, and what a report holds."""

import copy
import dataclasses
import json
import pickle

import numpy as np
import pytest

import matrixlog as ml

F = np.float32


def double(a, out):
    for i in range(len(a)):
        out[i] = a[i] * 2


def doubling(launch, guard="true"):
    return launch("a:f out:f!", f"if i < arrayLength(&a) && {guard} {{ out[i] = a[i] * 2.0; }}")


def test_the_callers_arguments_are_never_changed(launch):
    a, out = np.arange(9, dtype=F), [7.0] * 9
    a.flags.writeable = False
    assert ml.check(double, doubling(launch), a, out=out).ok
    assert not ml.check(double, doubling(launch, "i != 3u"), a, out).ok
    assert a.tolist() == list(range(9)) and out == [7.0] * 9


def test_overlapping_views_overlap_in_the_copies(kinds):
    def at_once(a, out):
        out[:] = a * 2

    cells = np.arange(1.0, 10.0)
    assert "value" in kinds(double, at_once, cells[:-1], cells[1:])
    assert kinds(double, at_once, cells[1:], cells[:-1]) == []
    assert kinds(double, at_once, cells[0:8:2], cells[1:9:2]) == []
    assert cells.tolist() == list(range(1, 10))


@dataclasses.dataclass
class Grid:
    cells: list
    steps: int = 0

    def step(self, settings, *, seed, rtol):
        for row in self.cells:
            row[0] += settings["by"][0] * seed + rtol
        self.steps += 1

    def wrong_step(self, settings, *, seed, rtol):
        self.step(settings, seed=seed, rtol=rtol)
        self.cells[1][1] = 0.0


def test_objects_dicts_nested_lists_and_keywords_named_like_options():
    grid, settings = Grid([[1.0, 2.0], [3.0, 4.0]]), {"by": np.ones(1), "name": "x"}
    before = copy.deepcopy(grid)
    assert ml.check(grid.step, grid.step, settings, seed=2, rtol=0.5).ok
    (finding,) = ml.check(grid.step, grid.wrong_step, settings, seed=2, rtol=0.5).findings
    assert (finding.array, finding.cell) == ("self.cells", (1, 1))
    assert "leaves this cell as it was" in finding.message and grid == before


def test_an_input_that_the_gpu_overwrites(launch):
    gpu = launch("a:f! out:f!", "a[i] *= 2.0; out[i] = a[i];")
    (finding,) = ml.check(double, gpu, np.ones(64, F), np.zeros(64, F)).findings
    assert (finding.kind, finding.array, finding.count) == ("value", "a", 64)


def extremes(a):
    return a.min(), {"top": a.max()}


@pytest.mark.parametrize(
    ("gpu", "words"),
    [
        (lambda a: None, "gives nothing"),
        (lambda a: (a.min(), {"top": a[:2]}), "has shape (2,)"),
        (lambda a: (a.min(), {"top": "x"}), "gives a str"),
        (lambda a: (a.min(), {"top": a.min()}), "return[1]['top'] is 3 on the CPU and 1 on"),
    ],
)
def test_returned_values(gpu, words):
    assert words in ml.check(extremes, gpu, np.arange(1, 4)).findings[0].message


def test_returning_an_argument_makes_no_second_output(launch):
    def reference(a, out):
        double(a, out)
        return out

    report = ml.check(reference, doubling(launch, "i > 0u"), np.ones(9, F), np.zeros(9, F))
    assert [each.array for each in report.findings] == ["out"] and report.cells == 9


@pytest.mark.parametrize("raised", [ValueError, ml.MatrixlogError])
def test_an_exception_names_the_fault_of_an_earlier_dispatch(kernel, raised):
    def gpu(a, out, body):
        kernel("a:f out:f!", body, size="4")(a=a, out=out, workgroups=1)
        raise raised("implausible total")

    def notes(body):
        with pytest.raises(raised, match="implausible total") as caught:
            ml.check(double, lambda a, out: gpu(a, out, body), np.ones(4, F), np.zeros(4, F))
        return getattr(caught.value, "__notes__", [])

    [note] = notes("out[0] += a[i];")
    assert note.startswith("An earlier dispatch had the error: race in out at <wgsl>:7\n")
    assert notes("out[i] = a[i];") == []


@pytest.mark.parametrize("blank", "\v\f\x85\u2028\u2029")
def test_a_rare_line_break_does_not_shift_the_lines(launch, blank):
    gpu = launch("a:f out:f!", "out[i] = a[i];", size="4", head=f"// Page one.{blank * 9}")
    report = ml.check(double, gpu, np.ones(4, F), np.zeros(4, F))
    assert "7 | out[i] = a[i];" in str(report)


def test_what_cannot_be_checked_is_refused(launch):
    with pytest.raises(ml.MatrixlogError, match="nothing to compare"):
        ml.check(lambda a: double(a, np.ones(3)), lambda a: None, np.ones(3))
    with pytest.raises(ml.MatrixlogError, match="cannot be compared"):
        ml.check(lambda a: {int(a[0]): 1}, lambda a: {}, np.ones(3))
    with pytest.raises(ml.MatrixlogError, match="needs its dispatch size"):
        ml.check(double, "double.wgsl", np.ones(3), np.ones(3))
    with pytest.raises(ZeroDivisionError):
        ml.check(double, lambda a, out: 1 // 0, np.ones(3), np.ones(3))


@pytest.mark.parametrize("is_wgsl", [True, False])
def test_a_cell_that_already_held_its_value_is_still_unwritten(launch, is_wgsl):
    def skipping(a, out):
        out[1:] = a[1:] * 2

    gpu = doubling(launch, "i > 0u") if is_wgsl else skipping
    (finding,) = ml.check(double, gpu, np.arange(9, dtype=F), np.zeros(9, F)).findings
    assert (finding.kind, finding.cell, finding.count) == ("unwritten", (0,), 1)


def test_a_write_that_changes_nothing_may_be_left_out(launch, kinds):
    def clamp(a):
        for i in range(64):
            a[i] = max(a[i], 0)

    assert kinds(clamp, launch("a:f!", "if a[i] < 0.0 { a[i] = 0.0; }"), np.arange(-9.0, 55)) == []


@pytest.mark.parametrize(("make", "found"), [("zeros", []), ("empty", ["unwritten"])])
def test_a_buffer_that_the_gpu_function_allocates(launch, kinds, make, found):
    kernel = doubling(launch, "i > 0u").load()

    def gpu(a):
        out = getattr(ml.DeviceArray, make)(9)
        kernel(a=a, out=out, workgroups=1)
        return out.numpy()

    assert kinds(lambda a: np.append(0, a[1:] * 2), gpu, np.arange(9, dtype=F)) == found


def test_cells_that_the_reference_never_sets_are_not_compared():
    def partly(a):
        out = np.empty(4)
        out[:2] = a
        return out

    assert ml.check(partly, lambda a: np.append(a, [np.nan, 7e7]), np.array([1.0, 2.0])).ok


def test_relying_on_zeroed_workgroup_memory_is_only_a_warning(launch):
    body = "s[lid.x] += a[i] * 2.0; out[i] = s[lid.x];"
    gpu = launch("a:f out:f!", body, groups=16, head="var<workgroup> s: array<f32, 64>;")
    report = ml.check(double, gpu, np.arange(1024, dtype=F), np.zeros(1024, F))
    assert report.ok and [each.kind for each in report.findings] == ["uninitialized"]


PARTICLE = np.dtype([("place", F, 3), ("hits", np.uint32), ("speed", F, 3)])


@pytest.mark.parametrize(("hits", "found"), [(1, []), (2, ["value"])])
def test_records_and_a_uniform_struct_of_scalar_arguments(launch, kinds, hits, found):
    def move(particles, dt, n=40):
        for i in range(n):
            particles["place"][i] += particles["speed"][i] * dt
            particles["hits"][i] += 1

    head = """struct Particle { place: vec3f, hits: u32, speed: vec3f }
    struct Params { n: u32, dt: f32, gain: f32, _pad: u32 }
    @group(1) @binding(0) var<uniform> params: Params;"""
    body = f"""if i < params.n {{ var p = particles[i];
        p.place += p.speed * params.dt * params.gain; p.hits += {hits}u; particles[i] = p; }}"""
    particles = np.zeros(50, PARTICLE)
    particles["place"], particles["speed"] = np.random.default_rng(0).random((2, 50, 3))
    gpu = launch("particles:Particle!", body, head=head, values={"gain": 1.0})
    assert kinds(move, gpu, particles, 0.1) == found


def test_results_bind_by_their_local_names_and_scalars_to_overrides(launch, kinds):
    def split(a, base):
        high, low = a // base, a % base
        return high, low

    body = "low[i] = a[i] % base; high[i] = a[i] / base;"
    gpu = launch("a:u low:u! high:u!", body, head="override base: u32;")
    assert kinds(split, gpu, np.arange(64), 7) == []


@pytest.mark.parametrize(
    ("bindings", "body", "options", "words"),
    [
        ("aa:f out:f!", "out[i] = aa[i];", {}, "Nothing binds to `aa` .* Did you mean `a`"),
        ("a:f result:f!", "result[i] = a[i];", {}, "Nothing binds to `result`.*`out`"),
        ("a:f!", "a[i] = 1.0;", {}, "writes `out`"),
        ("a:f out:f!", "out[i] = a[i];", {"values": {"m": 1}}, "no binding or field named 'm'"),
        (
            "a:f out:f!",
            "out[i] = a[p.n];",
            {"head": "struct P { n: u32 } @group(1) @binding(0) var<uniform> p: P;"},
            "the field `n` of `p`.*--set n=N",
        ),
    ],
)
def test_names_that_do_not_match(launch, bindings, body, options, words):
    with pytest.raises(ml.MatrixlogError, match=words):
        ml.check(double, launch(bindings, body, **options), np.ones(64, F), np.ones(64, F))


def flag(a, out):
    for x in a:
        if x > 0:
            out[0] = 1


def test_a_waiver_shows_its_reason_and_hides_nothing_else(launch):
    arguments = np.arange(64, dtype=F), np.zeros(1, F)
    right, wrong = (launch("a:f out:f!", f"if a[i] > 0.0 {{ out[0] = {x}; }}") for x in (1.0, 2.0))
    assert not ml.check(flag, right, *arguments).ok
    waivers = [ml.Waiver("race", "out", reason="all store 1"), ml.Waiver("barrier", reason="old")]
    report = ml.Checker(waive=waivers).check(flag, right, *arguments)
    assert not report.findings and "waived: race in out" in str(report)
    assert report.to_json()["waived"][0]["reason"] == "all store 1"
    assert [each for each in report.notes if "waiver" in each] == [
        "The waiver of barrier (old) matches no finding."
    ]
    assert ml.Checker(waive=waivers).check(flag, wrong, *arguments).findings[0].kind == "value"
    elsewhere = ml.Waiver("race", line=1, reason="not this one")
    assert not ml.Checker(waive=[elsewhere]).check(flag, right, *arguments).ok
    with pytest.raises(ValueError, match="needs a reason"):
        ml.Waiver("race", reason=" ")
    with pytest.raises(ValueError, match="did you mean 'race'"):
        ml.Waiver("races", reason="x")


def test_a_failed_assertion_has_the_map_the_line_and_the_inputs(launch):
    gpu = launch("a:f out:f!", "out[i] = a[i] * 2.0 + f32(i == 2u);", size="4")
    with pytest.raises(AssertionError) as caught:
        ml.assert_equivalent(double, gpu, np.ones(4, F), np.zeros(4, F))
    text = " ".join(str(caught.value).split())
    assert "[ ][ ][X][ ]" in text and "(`out[i] = a[i] * 2`) from a[2]" in text
    document = json.loads(json.dumps(caught.value.report.to_json()))
    assert not document["ok"] and document["findings"][0]["cell"] == [2]
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
