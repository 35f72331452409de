import numpy as np
import pytest
from numpy.lib import recfunctions

import matrixlog as ml
from gpu_ports.common.errors import DTypeError, InputError
from gpu_ports.decimate import read_ply
from gpu_ports.edge_cost import edge_cost, reference
from gpu_ports.edge_cost.columns import Columns
from gpu_ports.edge_cost.cpu import edge_costs
from gpu_ports.edge_cost.reference import CENTRE, GEOMETRY, ROTATION, SCALE, random_splats


def on_the_cpu(splats, i, j):
    columns = Columns(splats)
    return edge_costs(columns.cells(splats)[:, columns.places(columns.names)], i, j)


def problem(count=60, edges=200, degree=1):
    rng = np.random.default_rng(degree)
    return random_splats(rng, count, degree), *rng.integers(0, count, (2, edges))


def assert_close(cost, expected):
    assert cost.dtype == np.float32
    np.testing.assert_allclose(cost, expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(
    ("port", "step", "atol"),
    [(edge_cost, 1, 5e-4), (on_the_cpu, 1, 1e-9), (reference.edge_cost, 50, 2e-4)],
)
def test_the_costs_that_splat_transform_recorded(port, step, atol, shared):
    recorded = np.load(shared("data/playbot_4k_edges.npz"))
    i, j, cost = (recorded[name][::step] for name in ("i", "j", "cost"))
    found = port(read_ply(shared("data/playbot_4k.ply")), i, j)
    np.testing.assert_allclose(found, cost, rtol=0, atol=atol)


@pytest.mark.parametrize("port", [edge_cost, on_the_cpu])
@pytest.mark.parametrize("degree", range(4))
def test_every_degree(port, degree):
    splats, i, j = problem(degree=degree)
    assert_close(port(splats, i, j), reference.edge_cost(splats, i, j))


def test_a_splat_with_itself_costs_what_its_sample_lacks():
    splats, i, _ = problem()
    splats[list(SCALE)] = (1, 0, -1)
    expected = (3 - np.square(reference.SAMPLE).sum()) / 2
    assert_close(edge_cost(splats, i, i), np.full(len(i), expected))


def test_no_colours_any_order_doubles_and_other_columns():
    splats, i, j = problem()
    names = ["label", *reversed(splats.dtype.names)]
    for kind, label in (("<f4", "u4"), ("<f4", "u1"), (">f4", "u4"), ("<f8", "f8")):
        other = np.zeros(len(splats), [(n, label if n == "label" else kind) for n in names])
        recfunctions.assign_fields_by_name(other, splats)
        np.testing.assert_array_equal(edge_cost(other, i, j), edge_cost(splats, i, j))
    bare = splats[list(GEOMETRY)]
    assert_close(edge_cost(bare, i, j), reference.edge_cost(bare, i, j))
    assert_close(edge_cost(splats[::-1], 59 - i, 59 - j), edge_cost(splats, i, j))


def test_needles_and_sheets():
    splats, i, j = problem()
    splats["scale_1"][::2] = splats["scale_2"] = -14
    for name in CENTRE:
        splats[name] *= 1e-3
    np.testing.assert_allclose(
        edge_cost(splats, i, j), reference.edge_cost(splats, i, j), rtol=1e-4, atol=2e-3
    )


def test_extreme_but_valid_values():
    splats, i, j = problem(count=8)
    splats["opacity"][:3] = np.inf, -np.inf, -60
    for name in SCALE:
        splats[name][3], splats[name][4] = -np.inf, 6
    for name in ROTATION:
        splats[name][5] = 0
    cost = edge_cost(splats, i, j)
    assert np.isfinite(cost).all()
    np.testing.assert_allclose(cost, reference.edge_cost(splats, i, j), rtol=1e-4, atol=2e-3)


@pytest.mark.parametrize("name", ["y", "scale_1", "opacity", "rot_2", "f_rest_8"])
def test_nan_reaches_exactly_its_own_edges(name):
    splats, i, j = problem(count=10)
    splats[name][4] = np.nan
    np.testing.assert_array_equal(np.isnan(edge_cost(splats, i, j)), (i == 4) | (j == 4))


def test_edges_and_colours_past_one_binding(monkeypatch):
    splats, i, j = problem(count=400, edges=9000, degree=3)
    whole = edge_cost(splats, i, j)
    monkeypatch.setitem(ml.device().limits, "max-storage-buffer-binding-size", 1 << 15)
    monkeypatch.setitem(ml.device().limits, "max-storage-buffers-per-shader-stage", 8)
    assert_close(edge_cost(splats, i, j), whole)
    with pytest.raises(InputError, match=r"2,400 splats are too many.*enough for 2,048"):
        edge_cost(np.tile(splats, 6), i, j)


def test_device_arrays_stay_on_the_device():
    splats, i, j = problem()
    cost = edge_cost(ml.DeviceArray(splats), ml.DeviceArray(i)[1:], j[1:])
    assert isinstance(cost, ml.DeviceArray)
    np.testing.assert_array_equal(cost.numpy(), edge_cost(splats, i, j)[1:])


def test_no_edges():
    assert edge_cost(problem()[0][:0], [], []).shape == (0,)


@pytest.mark.parametrize("place", [np.array, ml.DeviceArray])
@pytest.mark.parametrize("index", [60, -1])
def test_an_index_out_of_range_is_named(place, index):
    with pytest.raises(InputError, match=rf"j\[1\] is {index}, but there are 60 splats"):
        edge_cost(problem()[0], place([0, 1, 2]), place([1, index, 99]))


def test_bad_arguments():
    splats, i, j = problem()
    with pytest.raises(InputError, match="lacks the columns opacity, rot_3"):
        edge_cost(recfunctions.drop_fields(splats, ["rot_3", "opacity"]), i, j)
    with pytest.raises(DTypeError, match="structured array"):
        edge_cost(np.zeros((60, 14), np.float32), i, j)
    with pytest.raises(DTypeError, match="column x of splats is int32"):
        edge_cost(np.zeros(60, [(name, "i4") for name in GEOMETRY]), i, j)
    with pytest.raises(DTypeError, match="i must hold integers"):
        edge_cost(splats, i / 2, j)
    with pytest.raises(InputError, match="i has 199 entries and j has 200"):
        edge_cost(splats, i[1:], j)
