"""Each step of a round, on both devices, against its plain loop."""

import numpy as np
import pytest

import matrixlog as ml
from gpu_ports.decimate import read_ply, reference
from gpu_ports.decimate.cpu import CpuScene
from gpu_ports.decimate.gpu import GpuScene
from gpu_ports.edge_cost.columns import Columns
from gpu_ports.edge_cost.cpu import covariance, geometry
from gpu_ports.edge_cost.reference import CENTRE, ROTATION, SCALE, mass_of, random_splats


@pytest.fixture(params=[(CpuScene, np.asarray), (GpuScene, ml.DeviceArray)], ids=["cpu", "gpu"])
def load(request):
    """Gives a scene of some splats, and further arrays on its device."""
    kind, place = request.param

    def load(splats, *arrays):
        scene = kind(Columns(splats), len(splats))
        for run in scene.runs():
            scene.write(run, splats)
        return scene, *map(place, arrays)

    return load


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(np.asarray(ours), theirs)


def merged(load, splats, i, j):
    scene, *pairs = load(splats, np.uint32(i), np.uint32(j))
    scene.merge(*pairs)
    return scene.read(slice(0, len(scene)))


@pytest.mark.parametrize("count", [2, 16, 17, 18, 90])
@pytest.mark.parametrize("coincident", [False, True])
def test_edges(load, splats, count, coincident):
    splats = splats[:count]
    if coincident:
        splats[:] = splats[0]
    points = np.column_stack([splats[name] for name in CENTRE])
    assert_same(load(splats)[0].edges(), reference.edges(points, min(16, count - 1)))


def test_the_edges_and_pairs_that_splat_transform_recorded(load, shared):
    recorded = np.load(shared("data/playbot_4k_edges.npz"))
    scene, cost = load(read_ply(shared("data/playbot_4k.ply")), recorded["cost"])
    edges = scene.edges()
    assert_same(edges, (recorded["i"], recorded["j"]))
    assert_same(scene.pairs(*edges, cost, 2000), recorded["pairs"].T)


@pytest.mark.parametrize("size", [1, 40, 30_000])
@pytest.mark.parametrize("most", [1, 3000, 30_000])
def test_pairs_with_ties_and_costs_that_are_not_finite(load, size, most):
    rng = np.random.default_rng(size)
    i, j, cost, count, _ = reference.inputs_greedy_pairs(rng, size).values()
    cost[::7] = rng.choice([np.nan, -np.nan, np.inf, -np.inf, -0.0], len(cost[::7]))
    scene, *edges = load(random_splats(rng, count, 0), i, j, cost)
    assert_same(scene.pairs(*edges, most), reference.greedy_pairs(i, j, cost, count, most))


def test_a_chain_in_which_every_edge_waits_for_the_one_before(load):
    i = np.arange(100_000, dtype=np.uint32)
    splats = random_splats(np.random.default_rng(0), len(i) + 1, 0)
    scene, *edges = load(splats, i, i + 1, np.ones(len(i), np.float32))
    assert_same(scene.pairs(*edges, len(i)), (i[::2], i[1::2]))


@pytest.mark.parametrize("pairs", [1, 150, 200])
def test_merge(load, splats, pairs):
    i, j = np.random.default_rng(1).permutation(400)[: 2 * pairs].reshape(2, -1)
    cells, heirs = merged(load, splats, i, j)
    expected = reference.merge(splats, i, j).view(np.float32).reshape(cells.shape)
    np.testing.assert_array_equal(cells[:-pairs], expected[:-pairs])
    np.testing.assert_allclose(cells, expected, rtol=1e-4, atol=1e-4)
    heavier = [max(pair, key=lambda row: mass_of(splats, row)) for pair in zip(i, j, strict=True)]
    assert heirs.tolist() == [*np.setdiff1d(range(400), [i, j]), *heavier]


def test_equal_variances_keep_their_covariance(load, splats):
    # Two round splats on a diagonal: Jacobi meets equal entries and must still rotate.
    splats = splats[:2]
    splats[list(CENTRE)] = [(0, 0, 0), (1, 1, 0)]
    splats[[*SCALE, "opacity", *ROTATION]] = (-1, -1, -1, 0, 1, 0, 0, 0)
    cells, heirs = merged(load, splats, [0], [1])
    centre, scales, axes, _ = geometry(cells)
    expected = np.exp(-2) * np.eye(3) + np.outer([1, 1, 0], [1, 1, 0]) / 4
    np.testing.assert_allclose(covariance(axes, scales**2)[..., 0], expected, atol=1e-6)
    assert centre[:, 0].tolist() == [0.5, 0.5, 0] and heirs.tolist() == [0]


def test_a_thin_sheet_keeps_its_thickness(load, splats):
    splats["scale_0"], splats["scale_1"], splats["scale_2"] = 1, 0, -12
    cells, _ = merged(load, splats.repeat(2), range(0, 800, 2), range(1, 800, 2))
    np.testing.assert_allclose(cells[:, 5], np.log(np.exp(-24) + 1e-8) / 2, atol=1e-2)


def test_mass_leaves_out_what_is_not_a_number(load, splats):
    splats["scale_0"][0] = np.nan
    expected = sum(mass_of(splats, row) for row in range(1, 400))
    assert load(splats)[0].mass() == pytest.approx(expected, rel=1e-5)
