import numpy as np
import pytest
from numpy.lib import recfunctions

import matrixlog as ml
from gpu_ports.common.errors import InputError
from gpu_ports.decimate import StalledError, decimate, decimate_file, read_ply, write_ply
from gpu_ports.decimate.levels import target_count
from gpu_ports.edge_cost.reference import CENTRE, mass_of, random_splats

on_both = pytest.mark.parametrize("device", ["cpu", "gpu"])


def retyped(splats, kind, **others):
    """`splats` in reversed columns of type `kind`, with further columns before them."""
    fields = [(name, values.dtype) for name, values in others.items()]
    table = np.zeros(len(splats), fields + [(name, kind) for name in splats.dtype.names[::-1]])
    recfunctions.assign_fields_by_name(table, splats)
    for name, values in others.items():
        table[name] = values
    return table


@pytest.mark.parametrize(("percent", "pairs"), [(50, (1921, 79)), (10, (1921, 1005, 517, 157))])
def test_the_cpu_gives_splat_transforms_splats(percent, pairs, shared, share_in_common, tmp_path):
    source, theirs = shared("data/playbot_4k.ply"), shared(f"data/playbot_4k_{percent}pct.ply")
    summary = decimate_file(source, tmp_path / "out.ply", f"{percent}%", device="cpu")
    ours, theirs = read_ply(tmp_path / "out.ply"), read_ply(theirs)
    assert (summary.pairs, ours.dtype, len(ours)) == (pairs, theirs.dtype, len(theirs))
    assert share_in_common(theirs, ours, 1e-6) == 1


@pytest.mark.parametrize("percent", [50, 10])
def test_the_gpu_gives_nearly_all_of_them(percent, shared, share_in_common):
    ours = decimate(read_ply(shared("data/playbot_4k.ply")), f"{percent}%")
    theirs = read_ply(shared(f"data/playbot_4k_{percent}pct.ply"))
    assert len(ours) == len(theirs)
    assert share_in_common(theirs, ours, 1e-2) >= 0.97


@pytest.mark.parametrize("degree", [0, 3])
def test_the_devices_agree(degree, share_in_common):
    splats = random_splats(np.random.default_rng(degree), 2000, degree)
    untouched = splats.copy()
    cpu, gpu = (decimate(splats, "40%", device=device) for device in ("cpu", "gpu"))
    assert len(cpu) == len(gpu) == 800
    assert share_in_common(gpu, cpu, 1e-2) >= 0.97
    np.testing.assert_array_equal(splats, untouched)


def test_everything_past_one_binding(monkeypatch, share_in_common):
    splats = random_splats(np.random.default_rng(0), 2000, degree=3)
    whole = decimate(splats, "50%")
    monkeypatch.setitem(ml.device().limits, "max-storage-buffer-binding-size", 1 << 15)
    assert share_in_common(decimate(splats, "50%"), whole, 1e-5) == 1


@pytest.mark.parametrize("limit", ["max-storage-buffer-binding-size", "max-buffer-size"])
def test_too_many_splats_for_the_adapter(limit, splats, monkeypatch):
    monkeypatch.setitem(ml.device().limits, limit, 4096)
    with pytest.raises(InputError, match="400 splats are too many"):
        decimate(splats, "50%")


@on_both
@pytest.mark.parametrize(("count", "keep"), [(2, 1), (3, 2), (17, 1), (400, 399), (400, 7)])
def test_the_count_is_exact(device, count, keep, splats):
    fewer = decimate(splats[:count], keep, device=device)
    assert len(fewer) == keep and np.isfinite(fewer.view(np.float32)).all()


@pytest.mark.parametrize(
    ("keep", "count", "target"),
    [
        *[("50%", 5, 3), ("10%", 4, 0), ("12.5 %", 4, 1), (".5%", 1000, 5), ("0.7%", 500, 4)],
        *[("250%", 4, 4), (9, 4, 4), (np.int64(3), 4, 3), ("1,200", 10**6, 1200), ("0", 4, 0)],
    ],
)
def test_targets(keep, count, target):
    assert target_count(keep, count) == target


@pytest.mark.parametrize("keep", [0.5, "0.5", -1, "-5%", "half", "", "nan%", "1,5", True, None])
def test_bad_targets(keep, splats):
    with pytest.raises(InputError, match="a count such as 100000 or a share such as 50%"):
        decimate(splats, keep)


def test_keeping_all_or_none(splats):
    np.testing.assert_array_equal(decimate(splats, "100%"), splats)
    assert decimate(splats, 0).shape == decimate(splats[:0], "50%").shape == (0,)


@on_both
def test_faint_splats_are_not_pruned(device, splats):
    splats["opacity"] = -30
    fewer = decimate(splats, 399, device=device)
    assert np.isin(fewer["x"], splats["x"]).sum() == 398


@on_both
@pytest.mark.parametrize(("kind", "label"), [("<f4", "u4"), ("<f4", "i2"), (">f4", "f8")])
def test_other_columns_follow_the_heavier_splat(device, kind, label, splats):
    table = retyped(splats, kind, row=np.arange(400).astype(label))
    fewer = decimate(table, 300, device=device)
    assert fewer.dtype == table.dtype
    plain = decimate(splats, 300, device=device)
    for name in splats.dtype.names:
        np.testing.assert_array_equal(fewer[name], plain[name])
    rows = fewer["row"].astype(int)
    np.testing.assert_array_equal(splats[rows[:200]], plain[:200])
    # A merged centre lies nearer to the heavier splat than to its partner, which is gone.
    centres, merged = (np.column_stack([each[n] for n in CENTRE]) for each in (splats, plain))
    gone = np.setdiff1d(range(400), rows)
    mass = np.array([mass_of(splats, row) for row in range(400)])[:, None]
    for row, centre in zip(rows[200:], merged[200:], strict=True):
        means = (mass[row] * centres[row] + mass[gone] * centres[gone]) / (mass[row] + mass[gone])
        partner = np.abs(means - centre).max(axis=1).argmin()
        assert np.allclose(means[partner], centre, atol=1e-6) and mass[gone[partner]] <= mass[row]


@on_both
def test_doubles_far_from_the_origin_keep_their_digits(device, splats, share_in_common):
    table = retyped(splats, "<f8")
    table["x"] += 5e6
    table["opacity"] += 1e-12
    fewer = decimate(table, 300, device=device)
    assert np.isin(fewer[:200], table).all()
    fewer["x"] -= 5e6
    assert share_in_common(fewer, decimate(splats, 300, device=device), 1e-3) >= 0.97


@on_both
def test_a_splat_with_a_nan_is_left_alone(device, splats):
    splats["scale_1"][5] = splats["f_dc_0"][9] = np.nan
    fewer = decimate(splats, 50, device=device)
    assert fewer[:2].tobytes() == splats[[5, 9]].tobytes()
    assert np.isfinite(fewer[2:].view(np.float32)).all()


@on_both
@pytest.mark.parametrize("keep", ["50%", "100%", 399])
def test_a_centre_that_is_not_finite_is_left_out(device, splats, keep):
    splats["y"][123], splats["x"][7] = np.inf, np.nan
    with pytest.warns(UserWarning, match="left out 2 splats whose centre is not finite"):
        fewer = decimate(splats, keep, device=device)
    assert fewer.tobytes() == decimate(np.delete(splats, [7, 123]), keep, device=device).tobytes()


@on_both
def test_coincident_splats_stall(device, splats):
    splats[list(CENTRE)] = (1, 2, 3)
    with pytest.raises(
        StalledError, match=r"round 1: 400 splats gave 8 pairs.*share a few centres"
    ):
        decimate(splats, "50%", device=device)
    assert len(decimate(splats, 395, device=device)) == 395


@on_both
def test_no_finite_cost_stalls(device, splats):
    splats["opacity"] = np.nan
    with pytest.raises(StalledError, match="gave 0 pairs"):
        decimate(splats, 399, device=device)


@on_both
def test_summary_and_progress(device, splats, tmp_path):
    path, shown = tmp_path / "scene.ply", []
    write_ply(path, splats)
    summary = decimate_file(path, path, 100, device=device, progress=lambda *a: shown.append(a))
    before, after = (sum(mass_of(t, r) for r in range(len(t))) for t in (splats, read_ply(path)))
    assert (summary.before, summary.after, sum(summary.pairs)) == (400, 100, 300)
    assert summary.mass_change == pytest.approx(after / before - 1, abs=1e-5)
    doing, done = zip(*shown, strict=True)
    assert (
        doing[0] == "reading" and doing[-1] == "writing" and "round 1, 400 splats: costs" in doing
    )
    assert list(done) == sorted(done) and done[0] >= 0 and done[-1] <= 1


def test_an_unknown_device(splats):
    with pytest.raises(InputError, match="'gpu' or 'cpu', not 'cuda'"):
        decimate(splats, 5, device="cuda")
