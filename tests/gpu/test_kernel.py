import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest

import matrixlog as ml
from matrixlog.model import gpu_errors as errors

SCALE = """
struct Params { offset: vec3f, count: u32 }
override FACTOR = 2.0;
@id(7) override LANES = 32u;
@group(0) @binding(0) var<storage> x: array<f32>;
@group(0) @binding(3) var<storage, read_write> y: array<f32>;
@group(2) @binding(0) var<uniform> params: Params;

@compute @workgroup_size(LANES) fn scale(@builtin(global_invocation_id) id: vec3u) {
    if id.x < params.count { y[id.x] = FACTOR * x[id.x] + params.offset.z; }
}
@compute @workgroup_size(1) fn bump(@builtin(global_invocation_id) id: vec3u) { y[id.x] += 1.0; }
"""
WORDS = "@group(0) @binding(0) var<storage, read_write> words: array<u32>;\n"


def values(**changes):
    given = {"x": np.arange(6.0), "y": np.zeros(6), "params": {"offset": (0, 0, 1), "count": 6}}
    return {"workgroups": 1} | given | changes


def python(code, **environment):
    command = [sys.executable, "-c", f"import matrixlog as ml, numpy as np\n{code}"]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_results_reach_strided_and_wide_arrays():
    table = np.full((6, 2), 0.1)
    ml.Kernel(SCALE, "scale")(**values(y=table[::-1, 1]))
    assert table.T.tolist() == [[0.1] * 6, [11, 9, 7, 5, 3, 1]]


def test_entry_points_and_overrides(tmp_path):
    path = tmp_path / "größe.wgsl"
    path.write_bytes(b"\xef\xbb\xbf" + SCALE.replace("\n", "\r\n").encode())
    kernel, y = ml.Kernel(str(path), overrides={"FACTOR": 10}), np.zeros(6, np.float32)
    narrow = kernel.entry("scale", LANES=2)
    narrow(**values(y=y, workgroups=(2, 1)))
    kernel.entry("bump")(y=y, workgroups=5)
    assert y.tolist() == [2, 12, 22, 32, 1, 0]
    assert narrow.workgroup_size == (2, 1, 1)
    assert kernel.entry("scale", LANES=2) is narrow


def test_queued_dispatches_keep_their_own_uniforms_and_order():
    kernel, x = ml.Kernel(SCALE, "scale", {"FACTOR": 1}), ml.DeviceArray.zeros(3)
    for step in range(120):
        y = ml.DeviceArray.empty(3)
        kernel(x=x, y=y, params={"offset": (0, 0, step % 50), "count": 3}, workgroups=1)
        x = y
    assert x.numpy().tolist() == [sum(step % 50 for step in range(120))] * 3


def test_an_upload_does_not_overtake_a_queued_dispatch():
    x, y = ml.DeviceArray(np.ones(6)), ml.DeviceArray.zeros(6)
    ml.Kernel(SCALE, "scale")(**values(x=x, y=y))
    x.write(np.zeros(6))
    assert y.numpy().tolist() == [3] * 6


def test_indirect_counts_and_a_binding_called_workgroups():
    kernel, y = ml.Kernel(SCALE.replace(" y", " workgroups"), "bump"), np.zeros(3)
    kernel({"workgroups": y}, workgroups=ml.DeviceArray([2, 1, 1], np.uint32))
    assert y.tolist() == [1, 1, 0]


def test_threads_share_the_device():
    def work(count):
        y = np.zeros(count)
        for _ in range(5):
            ml.Kernel(SCALE, "bump")(y=y, workgroups=count)
        return y.sum()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(1, 13))) == list(range(5, 65, 5))


def test_finite_loops_are_still_validated_and_run():
    body = "@compute @workgroup_size(1) fn main() { for (var i = 0; i < 3; i++) { words[i] = 7; } }"
    ml.Kernel(WORDS + body, finite_loops=True)(words=(words := [0] * 4), workgroups=1)
    assert words == [7, 7, 7, 0]
    with pytest.raises(errors.ShaderError, match="not valid WGSL"):
        ml.Kernel(WORDS + body.replace("7", "7.5"), finite_loops=True)


def test_workgroup_memory_starts_as_zeros():
    kernel = ml.Kernel(
        WORDS
        + """struct Part { count: atomic<u32>, grid: array<array<vec2u, 3>, 5> }
        var<workgroup> parts: array<Part, 7>;
        var<workgroup> last: u32;
        @compute @workgroup_size(4, 2) fn main(
            @builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32
        ) {
            if lane == 5u {
                last += 1000u;
                var sum = last;
                for (var n = 0u; n < 105u; n++) {
                    parts[n % 7u].grid[n % 5u][n % 3u].y += 1u;
                    sum += parts[n % 7u].grid[n % 5u][n % 3u].y;
                    sum += atomicAdd(&parts[n % 7u].count, 1u);
                }
                words[group.x] = sum;
            }
        }"""
    )
    words = np.zeros(64 if ml.device().software else 65535, np.uint32)
    kernel(words=words, workgroups=len(words))
    assert set(words) == {1000 + 105 + 7 * sum(range(15))}


def test_timer():
    kernel, y = ml.Kernel(SCALE, "bump"), ml.DeviceArray.zeros(64)
    with ml.device().timer(each=True) as timer:
        for _ in range(300):
            kernel(y=y, workgroups=64)
    assert [name for name, _ in timer.dispatches] == ["bump"] * 300
    assert 0 < sum(seconds for _, seconds in timer.dispatches) <= timer.seconds
    assert y.numpy()[0] == 300


def test_subgroups_may_be_enabled():
    words = np.zeros(1, np.uint32)
    body = "@compute @workgroup_size(128) fn main() { words[0] = subgroupAdd(1u); }"
    ml.Kernel(f"enable f16, subgroups;\n{WORDS}{body}")(words=words, workgroups=1)
    least, most = ml.device().subgroup_sizes
    assert least <= words[0] <= most


def test_a_long_loop_is_right_or_an_error():
    body = "@compute @workgroup_size(1) fn main() { while words[0] < words[1] { words[0]++; } }"
    kernel, words = ml.Kernel(WORDS + body), ml.DeviceArray([0, 100_000], np.uint32)
    kernel(words=words, workgroups=1)
    if ml.device().cuts_loops:
        with pytest.raises(errors.LoopCutError, match=r"<wgsl>:2.*never ends"):
            words.numpy()
    else:
        assert words.numpy()[0] == 100_000
    words.write([0, 60_000])
    kernel(words=words, workgroups=1)
    assert words.numpy()[0] == 60_000


@pytest.mark.parametrize("size", ["1", "1, 3", "3", "2, 2", "3, 1, 2", "12"])
@pytest.mark.parametrize("context", [nullcontext, ml.capture])
def test_a_workgroup_that_fills_no_vector_spends_no_turns(size, context):
    kernel = ml.Kernel(
        f"""{WORDS} @compute @workgroup_size({size})
        fn main(@builtin(local_invocation_index) t: u32) {{
            while words[t] < 3u {{ words[t]++; }}
            workgroupBarrier();
            while words[t] < 9u {{ words[t]++; }}
        }}"""
    )
    words = [0] * math.prod(kernel.workgroup_size)
    with context():
        kernel(words=words, workgroups=1)
    assert set(words) == {9}


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        (["missing.wgsl"], errors.ShaderError, "Cannot read missing.wgsl"),
        (["fn f() {}"], errors.ShaderError, "no `@compute`"),
        ([SCALE.replace("1.0", "1u")], errors.ShaderError, "not valid WGSL"),
        ([SCALE], errors.ShaderError, "several entry points"),
        ([SCALE, "scael"], errors.ShaderError, "did you mean 'scale'"),
        ([SCALE, "scale", {"LANE": 1}], errors.ShaderError, "no override named 'LANE'"),
        ([SCALE, "scale", {"LANES": -1}], errors.ShaderError, "is u32 and cannot be -1"),
        ([SCALE.replace(" = 2.0", ": f32"), "scale"], errors.ShaderError, "needs a value"),
        ([SCALE, "scale", {"LANES": 4096}], errors.LimitError, "invocations-per-workgroup"),
    ],
)
def test_bad_kernels(arguments, kind, message):
    with pytest.raises(kind, match=message):
        ml.Kernel(*arguments)(**values())


@pytest.mark.parametrize(
    ("changes", "kind", "message"),
    [
        (lambda: {"z": 1}, errors.BindingError, "no binding named 'z'"),
        (lambda: {"x": np.zeros(0)}, errors.BindingError, "`x` is empty"),
        (lambda: {"x": ml.DeviceArray.empty(0)}, errors.BindingError, "`x` is empty"),
        (lambda: {"x": ml.DeviceArray([1])}, errors.LayoutError, "holds int32"),
        (lambda: {"x": ml.DeviceArray.empty(9)[1:]}, errors.LimitError, "starts at byte 4"),
        (lambda: dict.fromkeys("xy", ml.DeviceArray.empty(6)), errors.BindingError, "one Device"),
        (lambda: {"workgroups": 2.5}, errors.BindingError, "one to three counts"),
        (lambda: {"workgroups": (1, -1)}, errors.BindingError, "one to three counts"),
        (lambda: {"workgroups": (1, 1 << 31)}, errors.LimitError, "per-dimension"),
    ],
)
def test_bad_calls_leave_the_device_usable(changes, kind, message):
    kernel, y = ml.Kernel(SCALE, "scale"), np.zeros(6)
    with pytest.raises(kind, match=message):
        kernel(**values(**changes()))
    kernel(**values(y=y))
    assert y[5] == 11


def test_an_odd_count_of_half_floats_is_refused_on_either_side():
    body = "@compute @workgroup_size(1) fn main() { words[0] = 1h; }"
    kernel, odd = ml.Kernel(f"enable f16; {WORDS.replace('u32', 'f16')} {body}"), np.zeros(3, "f2")
    for y in (odd, ml.DeviceArray(odd)):
        with pytest.raises(errors.LayoutError, match="multiple of 4"):
            kernel(words=y, workgroups=1)


def test_every_missing_or_unfit_binding_is_named():
    kernel = ml.Kernel(SCALE, "scale")
    with pytest.raises(errors.BindingError, match=r"`x` \(array<f32>, line 5\), `params`"):
        kernel(y=np.zeros(1), workgroups=1)
    with pytest.raises(errors.LayoutError) as caught:
        kernel(**values(x=np.arange(6), y=np.arange(6)))
    assert [finding.lines for finding in caught.value.findings] == [(5,), (6,)]


def test_limits_that_drivers_do_not_enforce():
    body = "@compute @workgroup_size(1) fn main() { words[0] = big[0]; }"
    with pytest.raises(errors.LimitError, match="workgroup-storage-size"):
        ml.Kernel(f"{WORDS} var<workgroup> big: array<u32, 99999>; {body}")(words=[0], workgroups=1)
    too_many = ml.device().limits["max-uniform-buffer-binding-size"] // 16 + 1
    body = body.replace("big[0]", "big[0].x")
    kernel = ml.Kernel(
        f"{WORDS} @group(0) @binding(1) var<uniform> big: array<vec4u, {too_many}>; {body}"
    )
    with pytest.raises(errors.LimitError, match="uniform-buffer-binding-size"):
        kernel(words=[0], big=np.zeros((too_many, 4), np.uint32), workgroups=1)


def test_a_lost_device_raises():
    result = python(
        "a = ml.DeviceArray.zeros(4); ml.device().raw.destroy()\n"
        "for act in (a.numpy, a.copy):\n"
        "    try: act()\n"
        "    except ml.MatrixlogError as error: print(error)"
    )
    assert (result.returncode, result.stdout.count("The device was lost")) == (0, 2)


def test_a_failed_allocation_raises_and_spares_the_device():
    if not ml.device().software or sys.platform != "linux":
        pytest.skip("only a software driver's memory can be limited")
    result = python(
        "import resource; kept = ml.DeviceArray([1, 2])\n"
        "used = int(open('/proc/self/statm').read().split()[0]) * resource.getpagesize()\n"
        "resource.setrlimit(resource.RLIMIT_AS, (used + (400 << 20),) * 2)\n"
        "try: ml.DeviceArray.empty(1 << 28)\n"
        "except ml.MatrixlogError as error: print(error)\n"
        "print(kept.numpy())"
    )
    assert "could not allocate 1,073,741,824 bytes" in result.stdout
    assert result.stdout.endswith("[1 2]\n")


@pytest.mark.skipif(sys.platform != "linux", reason="hides the Vulkan drivers")
def test_without_vulkan_there_is_advice_and_no_opengl():
    result = python("ml.device()", VK_DRIVER_FILES="/none", VK_ICD_FILENAMES="/none")
    assert "NoAdapterError" in result.stderr
    assert "mesa-vulkan-drivers" in result.stderr


def test_choosing_the_adapter_quietly():
    result = python("ml.device()", MATRIXLOG_ADAPTER="abacus", XDG_RUNTIME_DIR="/missing")
    assert "No adapter matches" in result.stderr
    assert ml.device().name in result.stderr
    assert "XDG_RUNTIME_DIR" not in result.stderr
