import numpy as np
import pytest

import matrixlog as ml
from matrixlog.gpu.array import array_observers
from matrixlog.gpu.logging.observer import observing
from matrixlog.gpu.logging.poison import POISONS, UnsetMemory, poisoning, poisonings
from matrixlog.gpu.sanitize.listener import Listener
from matrixlog.model.gpu_errors import BindingError

STEPS = """@group(0) @binding(0) var<storage> source: array<f32>;
@group(0) @binding(1) var<storage, read_write> out: array<f32>;
@group(0) @binding(2) var<storage, read_write> bins: array<atomic<u32>>;
"""
BODIES = {
    "first_six": "if t < 6u { out[t] = f32(t); }",
    "doubled": "out[t] = 2.0 * source[t];",
    "masked": "out[t] = select(0.0, source[t], t < 6u);",
    "scaled_away": "out[t] = 0.5 * out[t] + 1.0;",
    "added": "out[t] += source[t];",
    "greatest": "out[t] = max(out[t], 5.0);",
    "set_first": "out[t] = 1.0; out[t] += 2.0;",
    "counted": "atomicAdd(&bins[t % 2u], 1u);",
    "appended": "let v = source[t]; if t < 6u { out[atomicAdd(&bins[0], 1u)] = v; }",
}
ENTRY = "@compute @workgroup_size(8) fn {}(@builtin(local_invocation_index) t: u32) {{ {} }}\n"
STEPS += "".join(ENTRY.format(*each) for each in BODIES.items())


def step(name, **values):
    ml.Kernel(STEPS, name)(**values, workgroups=1)
    return values.get("out")


def empty(dtype=np.float32):
    return ml.DeviceArray.empty(8, dtype)


@pytest.fixture
def reported():
    """What reaches the host, as `sanitize` sees it: severities, arrays and entry points."""
    found = []

    def report(source, finding):
        assert finding.kind == "uninitialized"
        found.append((finding.severity, finding.array, list(BODIES)[finding.lines[0] - 4]))

    unset = UnsetMemory(0, report)
    with poisonings.attach(unset), array_observers.attach(unset), observing(Listener(sparse=True)):
        yield found


def test_each_poison_differs_and_spares_arrays_with_contents():
    seen = set()
    for poison in range(POISONS):
        with poisoning(poison):
            seen.add((empty().numpy().tobytes(), empty(np.uint32).numpy().tobytes()))
            assert not ml.DeviceArray.zeros(8).numpy().any()
    assert len(seen) == POISONS


@pytest.mark.parametrize("name", ["scaled_away", "greatest"])
def test_a_result_that_depends_on_empty_memory(reported, name):
    out = step(name, out=empty())
    assert reported == []
    out.numpy()
    assert reported == [("error", "out", name)]


def test_one_poisoned_array_does_not_hide_another(reported):
    step("added", source=empty(), out=empty()).numpy()
    assert reported == [("error", "source", "added")]


def test_adding_into_empty_memory_leaves_the_first_runs_results(reported):
    bins = empty(np.uint32)
    step("counted", bins=bins)
    assert bins[:2].numpy().tolist() == [0xBAD + 4] * 2
    assert reported == [("error", "bins", "counted")]


def test_a_read_that_reaches_no_result_is_no_fault(reported):
    partial = step("first_six", out=empty())
    doubled = step("doubled", source=partial, out=empty())
    assert step("masked", source=doubled.copy(), out=np.zeros(8)).tolist() == [
        0,
        2,
        4,
        6,
        8,
        10,
        0,
        0,
    ]
    doubled[:6].numpy()
    step("set_first", out=empty()).numpy()
    step("appended", source=partial, out=empty(), bins=[0]).numpy()
    assert reported == []


def test_taint_is_followed_through_dispatches_and_copies(reported):
    doubled = step("doubled", source=step("first_six", out=empty()), out=empty())
    step("doubled", source=doubled.copy(), out=np.zeros(8))
    assert reported == [("error", "source", "doubled")]


def test_taint_outlasts_the_repeats_that_are_not_checked(reported):
    old, new = step("first_six", out=empty()), empty()
    for _ in range(80):
        old, new = step("doubled", source=old, out=new), old
    old[:6].numpy()
    assert reported == []
    old.numpy()
    assert reported == [("error", "source", "doubled")]


def test_unwritten_cells_that_are_read_back(reported):
    out = step("first_six", out=empty())
    out[:6].numpy()
    assert reported == []
    out.numpy()
    assert reported == [("warning", "out", "first_six")]
    out[6:].fill(0)
    out.numpy()
    assert len(reported) == 1


def test_unset_workgroup_counts_are_refused(reported):
    with pytest.raises(BindingError, match="nothing has written all three"):
        ml.Kernel(STEPS, "first_six")(out=empty(), workgroups=empty(np.uint32)[:3])
