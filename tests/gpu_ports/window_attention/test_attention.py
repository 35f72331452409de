import numpy as np
import pytest

import matrixlog as ml
from gpu_ports.window_attention import (
    Windows,
    block_logits,
    block_values,
    reference,
    segmented_softmax,
    window_attention,
)
from gpu_ports.window_attention.samples import surface_voxels


def three_steps(coords, q, k, v, bias, window=7, shift=0):
    windows = Windows(coords, window, shift)
    return block_values(windows, segmented_softmax(windows, block_logits(windows, q, k, bias)), v)


both_ways = pytest.mark.parametrize("attend", [window_attention, three_steps])


@pytest.fixture
def operands(rng):
    def make(coords, heads=6, depth=16, window=7):
        q, k, v = rng.standard_normal((3, len(coords), heads, depth), np.float32)
        rows = np.prod(2 * np.broadcast_to(window, 3) - 1)
        bias = rng.standard_normal((rows, heads), np.float32)
        return {"coords": coords, "q": q, "k": k, "v": v, "bias": bias, "window": window}

    return make


@both_ways
@pytest.mark.parametrize(("window", "shift"), [(7, 0), (7, 3), (4, 2), ((2, 5, 3), (1, 2, 0))])
def test_surface(attend, rng, operands, dense, assert_close, window, shift):
    given = operands(surface_voxels(rng, 700), window=window)
    assert_close(attend(**given, shift=shift), dense(**given, shift=shift))


@both_ways
def test_voxelised_scan(attend, shared, operands, dense, assert_close):
    header, body = shared("data/playbot_31k.ply").read_bytes().split(b"end_header\n", 1)
    centres = np.frombuffer(body, "<f4").reshape(-1, header.count(b"property"))[:, :3]
    cells = np.unique(np.floor(centres / np.ptp(centres) * 30).astype(int), axis=0)
    given = operands(np.insert(cells, 0, 0, axis=1))
    assert_close(attend(**given, shift=3), dense(**given, shift=3))


def test_agrees_with_pytorch(rng, operands, assert_close):
    torch = pytest.importorskip("torch")
    from gpu_ports.window_attention.peer import Padded

    *arrays, window = operands(surface_voxels(rng, 3000)).values()
    where = "cuda" if torch.cuda.is_available() else "cpu"
    coords, *rest = (torch.from_numpy(array).to(where) for array in arrays)
    expected = Padded(coords, window, 3).attend(*rest).cpu().numpy()
    assert_close(window_attention(*arrays, window, 3), expected)


@both_ways
def test_windows_of_1_to_343_tokens(attend, rng, operands, dense, assert_close):
    full = np.argwhere(np.ones((7, 7, 7)))
    sizes = [1, 343, 1, 1, 2, 15, 16, 17, 31, 32, 33, 64, 65, 342, 1]
    parts = [np.insert(rng.permutation(full)[:n], 0, b, axis=1) for b, n in enumerate(sizes)]
    given = operands(rng.permutation(np.concatenate(parts)))
    assert_close(attend(**given), dense(**given))


@both_ways
@pytest.mark.parametrize(("heads", "depth"), [(1, 1), (3, 5), (11, 8), (12, 32), (2, 128)])
def test_other_heads(attend, cloud, operands, dense, assert_close, heads, depth):
    given = operands(cloud(150, side=8), heads, depth)
    assert_close(attend(**given), dense(**given))


@both_ways
@pytest.mark.parametrize("scale", [1e4, 1e18])
@pytest.mark.parametrize("sign", [1, -1])
def test_large_logits(attend, rng, cloud, operands, dense, assert_close, scale, sign):
    given = operands(cloud(200, side=8))
    # All logits have one sign, and lie too far apart for rounding to change the greatest.
    given["q"] = np.full_like(given["q"], sign * scale / 16)
    given["k"][:] = scale * (1 + rng.permutation(200)[:, None, None] / 200)
    assert_close(attend(**given), dense(**given))


@both_ways
def test_logits_that_rise_and_fall_through_a_window(attend, cloud, operands, dense, assert_close):
    given = operands(cloud(400, side=8))
    given["q"] *= 8
    given["bias"] *= 5
    assert_close(attend(**given), dense(**given))


@both_ways
def test_a_bias_of_minus_infinity_masks(attend, cloud, operands, dense, assert_close):
    given = operands(cloud(200, side=8))
    given["bias"][13**3 // 2 + 1 :] = -np.inf
    assert_close(attend(**given), dense(**given))


@both_ways
@pytest.mark.parametrize("name", ["k", "v"])
def test_a_nan_stays_in_its_window(attend, cloud, operands, name):
    given = operands(cloud(200, side=8))
    cells = given["coords"] // (1, 7, 7, 7)
    _, number = np.unique(cells, axis=0, return_inverse=True)
    spoilt = number.ravel() % 2 == 0
    given[name][spoilt] = np.nan
    assert np.array_equal(np.isnan(attend(**given)).any(axis=(1, 2)), spoilt)


@both_ways
def test_workgroups_over_two_axes(attend, cloud, operands, dense, assert_close, monkeypatch):
    monkeypatch.setattr("gpu_ports.common.kernels._MAX_WORKGROUPS", 2)
    given = operands(cloud(300))
    assert_close(attend(**given), dense(**given))


def test_blocks_are_stored_row_by_row(cloud, operands, assert_close):
    given = operands(cloud(40, side=5), 2, 3)
    windows, (coords, q, k, _, bias, _) = Windows(given["coords"]), given.values()
    logits = block_logits(windows, q, k, bias)
    assert_close(logits, reference.block_logits(coords, q, k, bias))
    assert_close(segmented_softmax(windows, logits), reference.segmented_softmax(coords, logits))


@both_ways
def test_device_arrays_stay_on_the_device(attend, cloud, operands, dense, assert_close):
    given = operands(cloud(90))
    arrays = {name: given[name] for name in ("coords", "q", "k", "v", "bias")}
    # Views that start one row in cannot be bound as they are.
    views = {name: ml.DeviceArray(np.concatenate([a[:1], a]))[1:] for name, a in arrays.items()}
    result = attend(**views)
    assert isinstance(result, ml.DeviceArray)
    assert_close(result.numpy(), dense(**given))


def test_strided_read_only_and_float64_arrays(cloud, operands, dense, assert_close):
    given = operands(cloud(90))
    given["q"] = given["q"][::-1, :, ::-1]
    given["k"].flags.writeable = False
    given["v"] = given["v"].astype(float)
    assert_close(window_attention(**given), dense(**given))


def test_a_partition_can_be_used_again(cloud, operands):
    given = operands(cloud(90))
    again = given | {"coords": Windows(given["coords"], 7, 3)}
    assert np.array_equal(window_attention(**again, shift=3), window_attention(**given, shift=3))
    with pytest.raises(ml.MatrixlogError, match=r"the Windows have .* shift=\(3, 3, 3\)"):
        window_attention(**again)


def test_the_fused_kernel_stores_no_logits(cloud, operands):
    given = operands(cloud(1000, side=8))
    q, k, v, bias = (ml.DeviceArray(given[name]) for name in ("q", "k", "v", "bias"))
    windows = Windows(given["coords"])
    with ml.device().memory_meter() as meter:
        window_attention(windows, q, k, v, bias)
    assert q.nbytes <= meter.peak_bytes < 1.1 * q.nbytes


@both_ways
def test_no_tokens(attend, cloud, operands):
    result = attend(**operands(cloud(0)))
    assert (result.shape, result.dtype) == ((0, 6, 16), np.float32)


@both_ways
@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("q", np.ones((9, 6, 16)), r"q must have shape \(10, H, D\), not \(9, 6, 16\)"),
        ("q", np.ones((10, 96)), r"q must have shape \(10, H, D\)"),
        ("q", np.ones((10, 6, 0)), "at least one head and one feature"),
        ("q", np.ones((10, 6, 16), int), "floating-point numbers, not int64"),
        ("q", np.full((10, 6, 16), 1e300), "too large for float32"),
        ("k", np.ones((10, 6, 8)), r"k must have shape \(10, 6, 16\)"),
        ("v", np.ones((11, 6, 16)), r"v must have shape \(10, "),
        ("bias", np.ones((6, 2197)), r"bias.* must have shape \(2197, 6\)"),
        ("window", 5, r"window of \(5, 5, 5\), must have shape \(729, 6\)"),
        ("coords", np.ones((10, 4), int), "duplicate voxel"),
    ],
)
def test_refuses(attend, cloud, operands, name, value, message):
    with pytest.raises(ml.MatrixlogError, match=message):
        attend(**operands(cloud(10)) | {name: value})


def test_only_the_three_steps_take_very_deep_heads(cloud, operands, dense, assert_close):
    given = operands(cloud(20, side=4), 1, 129)
    with pytest.raises(ml.MatrixlogError, match="up to 128 features, not 129"):
        window_attention(**given)
    assert_close(three_steps(**given), dense(**given))


def test_the_steps_refuse_blocks_that_do_not_fit(cloud, operands, monkeypatch):
    given = operands(cloud(10))
    windows = Windows(given["coords"])
    surplus = np.ones((windows.pairs + 1, 6))
    with pytest.raises(ml.MatrixlogError, match=rf"logits must have shape \({windows.pairs}, H"):
        segmented_softmax(windows, surplus)
    with pytest.raises(ml.MatrixlogError, match=rf"weights must have shape \({windows.pairs}, 6"):
        block_values(windows, surplus, given["v"])
    with pytest.raises(ml.MatrixlogError, match="must be Windows"):
        segmented_softmax(given["coords"], surplus)
    monkeypatch.setitem(ml.device().limits, "max-storage-buffer-binding-size", 64)
    with pytest.raises(ml.MatrixlogError, match="use window_attention"):
        block_logits(windows, given["q"], given["k"], given["bias"])
