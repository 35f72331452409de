"""Programs that use wgpu-py directly, watched in this process as `sanitize` watches its own."""

import numpy as np
import pytest
import wgpu

import matrixlog as ml
from matrixlog.gpu.sanitize.watch import noticing_wgpu, watching_wgpu

ENTRY = (
    "@compute @workgroup_size(8) fn main(@builtin(global_invocation_id) id: vec3u) { let i = id.x;"
)
CELLS = "@group(0) @binding(0) var<storage, read_write> cells: array<u32>;\n"
ADD = f"{CELLS}@group(0) @binding(1) var<uniform> step: vec2u;\n{ENTRY} cells[i] += step.x; }}"


@pytest.fixture
def device():
    return ml.device().raw


def buffer(device, data):
    data = np.zeros(data, np.uint32) if isinstance(data, int) else data
    return device.create_buffer_with_data(data=data, usage="STORAGE|UNIFORM|COPY_SRC|COPY_DST")


def contents(device, cells):
    return np.frombuffer(device.queue.read_buffer(cells), np.uint32).tolist()


def program(device, code, *resources):
    """A function that records `count` dispatches in one pass, and by default submits them."""
    stage = {"module": device.create_shader_module(code=code)}
    pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
    entries = [{"binding": n, "resource": each} for n, each in enumerate(resources)]
    group = device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)

    def run(count=1, submit=True):
        encoder = device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(pipeline)
        compute.set_bind_group(0, group)
        for _ in range(count):
            compute.dispatch_workgroups(1)
        compute.end()
        return device.queue.submit([encoder.finish()]) if submit else encoder.finish()

    return run


def kinds(watched):
    assert not watched.unchecked
    return [(each.severity, each.kind, each.array, each.lines) for _, each in watched.findings]


def test_a_pass_of_the_program_is_noticed_and_a_kernel_is_not(device):
    with noticing_wgpu() as lines, ml.capture():
        cells = np.zeros(8, np.uint32)
        ml.Kernel(ADD)(cells=cells, step=np.uint32([1, 0]), workgroups=1)
        assert lines == []
        program(device, ADD, buffer(device, 8), buffer(device, 2))()
    assert [line.split()[0] for line in lines] == ["test_wgpu_programs.py"]


def test_writes_that_no_dispatch_can_read(device):
    with watching_wgpu() as watched:
        cells, step = buffer(device, 8), buffer(device, 2)
        add, recorded = program(device, ADD, cells, step), []
        for value in (0, 5):
            device.queue.write_buffer(step, 0, np.uint32([value, 0]))
            recorded.append(add(submit=False))
        device.queue.submit(recorded)
    assert contents(device, cells)[0] == 10
    assert kinds(watched) == [("warning", "race", "step", (2,))]
    assert "write_buffer at test_wgpu_programs.py line" in watched.findings[0][1].message


@pytest.mark.parametrize("offsets", [(0, 4), (4, 0)])
def test_a_write_that_overlaps_an_earlier_one(device, offsets):
    with watching_wgpu() as watched:
        step = buffer(device, 2)
        add, recorded = program(device, ADD, buffer(device, 8), step), []
        for offset in offsets:
            device.queue.write_buffer(step, offset, np.uint32([7] if offset else [1, 2]))
            recorded.append(add(submit=False))
        device.queue.submit(recorded)
    assert kinds(watched) == [("warning", "race", "step", (2,))]


@pytest.mark.parametrize(
    "writes", [([0, 0], [3, 4]), ([3, 4], [3, 4]), ([1, 4], [3])], ids=["cleared", "same", "field"]
)
def test_writes_that_lose_nothing(device, writes):
    with watching_wgpu() as watched:
        step = buffer(device, 2)
        add = program(device, ADD, buffer(device, 8), step)
        for _ in range(2):
            for words in writes:
                device.queue.write_buffer(step, 0, np.uint32(words))
            add()
    assert kinds(watched) == []


POSE = "struct Pose { scale: vec3f, shift: vec3f }", "var<uniform> given: Pose", "given.shift.x"
POINTS = "", "var<storage> given: array<vec3f>", "given[i % 2u].x"


@pytest.mark.parametrize(
    ("shader", "floats", "words"),
    [
        (POSE, [1, 2, 3, 4, 5, 6, 0, 0], "put 4 at byte 12"),
        (POSE, [1, 2, 3, 0, 4, 5, 6, 9], ""),
        (POINTS, [1, 2, 3, 4, 5, 6, 0, 0], "each element takes 16 bytes"),
        (POINTS, [1, 2, 3, 1, 4, 5, 6, 1], ""),
    ],
)
def test_data_in_padding(device, shader, floats, words):
    types, declaration, read = shader
    code = (
        f"{CELLS}{types} @group(0) @binding(1) {declaration};\n{ENTRY} cells[i] = u32({read}); }}"
    )
    with watching_wgpu() as watched:
        program(device, code, buffer(device, 8), buffer(device, np.float32(floats)))()
    with ml.capture() as captured:
        for given in (np.float32(floats), ml.DeviceArray(np.float32(floats))):
            ml.Kernel(code)(cells=[0] * 8, given=given, workgroups=1)
    assert kinds(watched) == [("warning", "layout", "given", (2,))] * bool(words)
    assert [(each.count, words in each.message) for each in captured.findings] == [
        (2, True)
    ] * bool(words)


@pytest.mark.parametrize(
    ("start", "statement", "racy"),
    [
        (0, "cells[i + 1u] = pairs[i].x;", True),
        (0, "cells[2u * i + 1u] = pairs[i].x;", False),
        (256, "pairs[i].y = cells[66u + 2u * i];", False),
        (256, "pairs[i].y = cells[67u + 2u * i];", True),
    ],
)
def test_one_buffer_under_two_bindings(device, start, statement, racy):
    code = f"{CELLS}@group(0) @binding(1) var<storage, read_write> pairs: array<vec2u>;\n"
    with watching_wgpu() as watched:
        cells = buffer(device, 128)
        program(
            device, f"{code}{ENTRY} {statement} }}", cells, {"buffer": cells, "offset": start}
        )()
    assert [kind for _, kind, *_ in kinds(watched)] == ["race"] * racy


@pytest.mark.parametrize(
    ("level", "found"), [(0, []), (1, [("error", "out-of-bounds", "image", (2,))])]
)
def test_a_view_of_some_mip_levels(device, level, found):
    code = f"""{CELLS}{ENTRY} cells[i] = textureLoad(image, vec2(i, 0u), 1, {level}).x; }}
        @group(0) @binding(1) var image: texture_2d_array<u32>;"""
    with watching_wgpu() as watched:
        usage = wgpu.TextureUsage.TEXTURE_BINDING
        image = device.create_texture(
            size=(16, 16, 3), format="r8uint", usage=usage, mip_level_count=3
        )
        view = image.create_view(dimension="2d-array", base_mip_level=1, base_array_layer=1)
        program(device, code, buffer(device, 8), view)()
    assert kinds(watched) == found


@pytest.mark.parametrize("in_one_pass", [True, False])
def test_repeats_run_in_order_and_a_late_fault_is_met(device, in_one_pass):
    code = f"{CELLS}{ENTRY} cells[i] = cells[i] * 3u % 1009u + 1u; cells[8u + i]++;\n"
    code += "if cells[8u + i] > 200u { cells[99u + i] = 0u; } }"
    expected = 0
    for _ in range(400):
        expected = expected * 3 % 1009 + 1
    with watching_wgpu() as watched:
        cells = buffer(device, 16)
        step = program(device, code, cells)
        for count in [400] if in_one_pass else [1] * 400:
            step(count)
    assert contents(device, cells)[7:9] == [expected, 400]
    assert kinds(watched) == [("error", "out-of-bounds", "cells", (3,))]
    assert watched.dispatches + watched.passed_over == 400
    assert watched.dispatches < 80


def test_objects_from_before_the_watch_still_run(device):
    cells = buffer(device, 8)
    add = program(device, ADD, cells, buffer(device, np.uint32([2, 0])))
    with watching_wgpu() as watched:
        add(2)
    add()
    assert contents(device, cells)[0] == 6
    assert (watched.dispatches, len(watched.unchecked)) == (0, 1)
