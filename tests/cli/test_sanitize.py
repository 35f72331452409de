import json
import subprocess
import sys

import pytest

PRELUDE = '''
import sys
import numpy as np
import wgpu

adapter = wgpu.gpu.request_adapter_sync()
device = adapter.request_device_sync(required_limits={"maxStorageBuffersPerShaderStage": 1})
SHIFT = """
@group(0) @binding(0) var<storage, read_write> cells: array<u32>;
@id(4) override STEP = 0u;
@compute @workgroup_size(8) fn main(@builtin(global_invocation_id) id: vec3u) {
    let next = cells[id.x + STEP];
    cells[id.x] = next + 1u;
}"""

def pipeline(code, layout="auto", **constants):
    module = device.create_shader_module(code=code)
    return device.create_compute_pipeline(layout=layout, compute={"module": module, **constants})

def group(layout, *resources):
    entries = [{"binding": n, "resource": each} for n, each in enumerate(resources)]
    return device.create_bind_group(layout=layout, entries=entries)

def run(pipeline, *resources):
    encoder = device.create_command_encoder()
    compute = encoder.begin_compute_pass()
    compute.set_pipeline(pipeline)
    compute.set_bind_group(0, group(pipeline.get_bind_group_layout(0), *resources))
    compute.dispatch_workgroups(1)
    compute.end()
    device.queue.submit([encoder.finish()])

def words(count, usage="STORAGE|COPY_SRC|COPY_DST"):
    return device.create_buffer(size=4 * count, usage=usage)

def show(buffer):
    print(np.frombuffer(device.queue.read_buffer(buffer), np.uint32)[::8].tolist())
'''

EXPLICIT = """
entry = wgpu.BindGroupLayoutEntry(
    binding=0, visibility="COMPUTE", buffer={"type": "storage", "has_dynamic_offset": True})
layout = device.create_bind_group_layout(entries=[entry])
shift = pipeline(SHIFT, device.create_pipeline_layout(bind_group_layouts=[layout]))
cells, before = words(128), words(128)
counts = device.create_buffer_with_data(data=np.uint32([2, 1, 1]), usage="INDIRECT")
window = group(layout, {"buffer": cells, "size": 64})

encoder = device.create_command_encoder()
encoder.push_debug_group("all")
for offset in (256, 0):
    encoder.copy_buffer_to_buffer(cells, 0, before, 0, 512)
    compute = encoder.begin_compute_pass()
    compute.set_pipeline(shift)
    compute.set_bind_group(0, window, [offset])
    compute.dispatch_workgroups(workgroup_count_x=1)
    compute.dispatch_workgroups_indirect(counts, 0)
    compute.end()
encoder.pop_debug_group()
commands = encoder.finish()
device.queue.write_buffer(cells, 0, np.uint32([10]))
device.queue.submit([commands])
show(before), show(cells)
print(sys.argv[1:], __name__)
"""

TEXTURE = '''
picture = device.create_texture(size=(4, 4, 1), format="r32uint", usage="TEXTURE_BINDING")
run(pipeline("""
@group(0) @binding(0) var picture: texture_2d<u32>;
@group(0) @binding(1) var<storage, read_write> cells: array<u32>;
@compute @workgroup_size(1) fn main() { cells[0] = textureLoad(picture, vec2(0, 0), 0).x; }
"""), picture.create_view(), words(1, "STORAGE"))
'''

GLSL = '''
module = device.create_shader_module(label="compute", code="""#version 450
layout(local_size_x = 1) in;
layout(set = 0, binding = 0) buffer Cells { uint cells[]; };
void main() { cells[0] = 7; }""")
cells = words(8)
run(device.create_compute_pipeline(layout="auto", compute={"module": module}), cells)
run(pipeline(SHIFT), cells)
show(cells)
'''


@pytest.fixture
def sanitize(tmp_path):
    def run(body, *arguments, options=("--json",)):
        script = tmp_path / "program.py"
        script.write_text(PRELUDE + body)
        command = [sys.executable, "-m", "matrixlog", "sanitize", *options, script, *arguments]
        result = subprocess.run(command, capture_output=True, text=True)
        out = json.loads(result.stdout) if options else result.stdout
        return result.returncode, out, result.stderr

    return run


def test_faults_are_reported_once_even_if_the_script_then_dies(sanitize):
    status, report, errors = sanitize(
        "for _ in range(3): run(pipeline(SHIFT, constants={4: 1}), words(8))\n"
        "print('noise', flush=True); import os; os.abort()"
    )
    found = [(each["kind"], each["array"], each["lines"]) for each in report["findings"]]
    assert found == [("out-of-bounds", "cells", [5]), ("race", "cells", [5, 6])]
    assert (status, report["ok"], report["dispatches"]) == (1, False, 3)
    assert "noise" in errors
    assert "signal" in report["error"]


def test_a_clean_program_behaves_as_it_does_alone(sanitize, tmp_path):
    status, out, _ = sanitize(EXPLICIT, "--json", "-x", options=())
    alone = [sys.executable, tmp_path / "program.py", "--json", "-x"]
    expected = subprocess.run(alone, capture_output=True, text=True, check=True).stdout
    assert "[12, 1, 0, 0, 0, 0, 0, 0, 2, 1," in expected
    assert out == expected + "0 errors and 0 warnings in 4 dispatches; accesses checked: 96\n"
    assert status == 0


def test_textures_and_kernels_are_checked_too(sanitize):
    kernel = (
        "import matrixlog as ml, threading\n"
        "call = lambda: ml.Kernel(SHIFT)(cells=[0], workgroups=1)\n"
        "thread = threading.Thread(target=call); thread.start(); thread.join()"
    )
    status, out, _ = sanitize(TEXTURE + kernel, options=())
    assert status == 1
    assert "6 | cells[id.x] = next + 1u;" in out
    assert "1 error and 0 warnings in 2 dispatches; accesses checked: 4" in out


def test_what_cannot_be_logged_still_runs_and_is_not_clean(sanitize):
    status, report, errors = sanitize(GLSL)
    assert (status, report["ok"], report["dispatches"]) == (2, False, 1)
    assert "is not WGSL" in report["gaps"][0]
    assert [each["kind"] for each in report["findings"]] == ["inconclusive"]
    assert "[8]" in errors


@pytest.mark.parametrize(
    ("body", "message"), [("", "no compute dispatch"), ("1 / 0", "ZeroDivisionError")]
)
def test_nothing_checked_is_not_clean(sanitize, body, message):
    status, report, errors = sanitize(body)
    assert (status, report["ok"]) == (2, False)
    assert message in errors
    assert "runpy" not in errors


SIMULATION = """
import matrixlog as ml
kernel, cells = ml.Kernel(SHIFT), ml.DeviceArray.zeros(8, np.uint32)
for _ in range(300):
    kernel(cells=cells, workgroups=1)
print(cells.numpy()[0])
half = ml.DeviceArray.empty(16, np.uint32)
half[:8].fill(0)
kernel(cells=half, workgroups=1)
half.numpy()
"""


def test_repeats_are_counted_and_strict_fails_on_a_warning(sanitize):
    status, report, errors = sanitize(SIMULATION, options=("--json", "--strict"))
    assert [(each["kind"], each["severity"]) for each in report["findings"]] == [
        ("uninitialized", "warning")
    ]
    assert (status, report["ok"]) == (1, False)
    assert report["dispatches"] + report["unchecked_repeats"] == 301
    assert 60 < report["dispatches"] < 80
    assert "300" in errors


@pytest.mark.sweep
def test_all_repeats_can_be_checked_and_a_warning_alone_passes(sanitize):
    status, report, _ = sanitize(SIMULATION, options=("--json", "--all-repeats"))
    assert (status, report["dispatches"], report["unchecked_repeats"]) == (0, 301, 0)


def test_a_finding_is_printed_while_the_script_still_runs(tmp_path):
    script = tmp_path / "program.py"
    script.write_text(PRELUDE + "run(pipeline(SHIFT), words(4)); input()")
    command = [sys.executable, "-m", "matrixlog", "sanitize", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
        assert run.stdout.readline().startswith("error: out-of-bounds in cells")
        rest, _ = run.communicate("\n")
    assert "error:" not in rest


def test_a_missing_script(cli):
    status, _, errors = cli("sanitize", "missing.py")
    assert (status, "no file missing.py" in errors) == (2, True)
