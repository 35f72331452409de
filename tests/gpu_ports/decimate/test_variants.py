"""2D splats, linear opacities, harmonics of degree 4, and chains of detail levels."""

import os

import numpy as np
import pytest
from numpy.lib import recfunctions

from gpu_ports.cli import main
from gpu_ports.common.errors import InputError
from gpu_ports.decimate import decimate, decimate_file, read_ply, reference, write_ply
from gpu_ports.decimate.levels import split_levels
from gpu_ports.edge_cost import edge_cost
from gpu_ports.edge_cost import reference as cost_reference
from gpu_ports.edge_cost.reference import mass_of, random_splats

on_both = pytest.mark.parametrize("device", ["gpu", "cpu"])


def variant(kind, count):
    splats = random_splats(np.random.default_rng(1), count, 4 if kind == "degree 4" else 1)
    if kind in ("linear", "both opacities"):
        linear = (1.5 / (1 + np.exp(-splats["opacity"]))).astype(np.float32)
        splats = recfunctions.append_fields(splats, "opacity_linear", linear, usemask=False)
    dropped = {"2D": ["scale_2"], "linear": ["opacity"]}
    return recfunctions.drop_fields(splats, dropped.get(kind, []))


every_kind = pytest.mark.parametrize("kind", ["2D", "linear", "both opacities", "degree 4"])


@on_both
@every_kind
def test_a_pair_merges_as_in_the_reference(device, kind, share_in_common):
    splats = variant(kind, 12)
    for pair in splats.reshape(-1, 2):
        merged = decimate(pair, 1, device=device)
        assert merged.dtype == pair.dtype
        assert share_in_common(merged, reference.merge(pair, [0], [1]), 1e-3) == 1


@every_kind
def test_costs_are_those_of_the_reference(kind):
    splats, i, j = variant(kind, 20), np.arange(19), np.arange(1, 20)
    expected = cost_reference.edge_cost(splats, i, j)
    np.testing.assert_allclose(edge_cost(splats, i, j), expected, atol=2e-3)


@on_both
def test_the_last_harmonic_of_degree_4_is_blended(device):
    pair = variant("degree 4", 1).repeat(2)
    pair["f_rest_71"] = 1, 3
    assert decimate(pair, 1, device=device)["f_rest_71"] == pytest.approx(2)


@on_both
@pytest.mark.parametrize("kind", ["2D", "linear"])
def test_two_splats_in_one_place_add_their_opacities(device, kind):
    pair = variant(kind, 1).repeat(2)
    name, before, after = ("opacity", -np.log(3), 0) if kind == "2D" else ("opacity_linear", 1, 2)
    pair[name] = before
    assert decimate(pair, 1, device=device)[name] == pytest.approx(after, abs=1e-4)


@on_both
def test_linear_opacities_keep_all_the_mass(device, tmp_path):
    write_ply(path := tmp_path / "a.ply", splats := variant("linear", 200))
    summary = decimate_file(path, path, "20%", device=device)
    before, after = (sum(mass_of(t, r) for r in range(len(t))) for t in (splats, read_ply(path)))
    assert after == pytest.approx(before, rel=1e-4) and abs(summary.mass_change) < 1e-4


def test_a_real_file_with_linear_opacities(shared):
    splats = read_ply(shared("data/formats/playbot_500_linear_opacity.ply"))
    fewer = decimate(splats, "50%")
    assert len(fewer) == 250 and fewer["opacity_linear"].max() > 1


@on_both
def test_each_level_of_a_chain_comes_from_the_one_before(device, splats, tmp_path, capsys):
    splats["z"][3] = np.nan
    write_ply(tmp_path / "in.ply", splats)
    paths = [str(tmp_path / name) for name in ("in.ply", "lod.ply")]
    assert main(["decimate", *paths, "--keep", "100%,50%,12.5%", "--device", device]) == 0
    out, err = capsys.readouterr()
    assert "lod_50pct.ply: 200 splats" in out and "left out 1 splat whose centre" in err
    level = np.delete(splats, 3)
    for name, count in {"100pct": 399, "50pct": 200, "12.5pct": 50}.items():
        level = decimate(level, count, device=device)
        assert read_ply(tmp_path / f"lod_{name}.ply").tobytes() == level.tobytes()
    assert not (tmp_path / "lod.ply").exists()


def test_a_chain_that_stalls_writes_no_level(splats, tmp_path):
    write_ply(tmp_path / "in.ply", splats[:1].repeat(500))
    paths = [str(tmp_path / name) for name in ("in.ply", "lod.ply")]
    assert main(["decimate", *paths, "--keep", "499,100", "--device", "cpu"]) == 0  # One count.
    os.remove(paths[1])
    assert main(["decimate", *paths, "--keep", "499, 100", "--device", "cpu"]) == 2
    assert os.listdir(tmp_path) == ["in.ply"]


@pytest.mark.parametrize("keep", ["12,5%", "10%,50%", "50%,50%", "50%,", "200,000,50000", "1,5"])
def test_a_doubtful_chain_is_refused(keep):
    with pytest.raises(InputError, match="keep must"):
        split_levels(keep)


@pytest.mark.parametrize("name", ["a.sog", "a.SPZ", "a.splat", "a.compressed.ply", "a.ply.gz"])
def test_an_output_name_of_another_format_is_refused(splats, tmp_path, name):
    write_ply(tmp_path / "in.ply", splats)
    with pytest.raises(InputError, match=r"the output is plain PLY.*Write \S*a\.ply,"):
        decimate_file(tmp_path / "in.ply", tmp_path / name, "50%")
    assert os.listdir(tmp_path) == ["in.ply"]
