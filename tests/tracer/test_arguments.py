"""How arguments, locals and results get their names and cells."""

import types
from dataclasses import dataclass

import numpy as np
import pytest

import matrixlog as ml


def test_kinds_of_dependence(traced):
    def f(table, index, keep, out):
        for i in range(2):
            if keep[i]:
                out[i] = table[index[i]]

    trace = traced(f, np.arange(3.0), np.array([2, 0]), np.array([True, True]), np.zeros(2))
    assert trace.sources("out", (0,), kinds="data") == {"table": {(2,)}}
    assert trace.sources("out", (0,), kinds=["index"]) == {"index": {(0,)}}
    assert trace.sources("out", (0,), kinds=("control", "data")) == {
        "table": {(2,)},
        "keep": {(0,)},
    }
    assert trace.graph.reach("index", (1,)) == {"out": {(1,)}}
    assert trace.graph.reach("index", (1,), kinds="data") == {}
    assert trace.graph.reach("keep", (1,), kinds="control") == {"out": {(1,)}}
    with pytest.raises(ml.MatrixlogError, match="data, index, control"):
        trace.sources("out", (0,), kinds="flow")


def test_sources_are_the_cells_as_they_were_on_entry(traced):
    def f(a):
        a[0], a[1] = a[1], a[0]
        a[2] = a[0]

    assert traced(f, np.arange(3)).sources("a", 2) == {"a": {(1,)}}


def test_overlapping_arguments_share_cells():
    def f(src, dst):
        for i in range(len(src)):
            dst[i] = src[i] + 1

    base = np.zeros(4)
    trace = ml.trace(f, base[:-1], base[1:])
    assert base.tolist() == [0, 1, 2, 3]
    assert trace.sources("dst", (2,)) == {"src": {(0,)}}


def test_a_crop_of_a_large_array_costs_only_its_cells():
    image = np.zeros((2000, 2000), np.float32)
    trace = ml.trace(lambda crop: crop[0, 0] + crop[1, 1], image[5:8, 5:8], max_accesses=100)
    assert trace.sources("return", ()) == {"crop": {(0, 0), (1, 1)}}


def test_names_of_locals_and_results(traced):
    def helper(x):
        work = x * 2
        return work

    def f(a, *more, scale):
        work = helper(a) + more[0]
        return work[::-1], {"total": scale * a.sum()}, 5

    trace = traced(f, np.arange(3.0), np.ones(3), scale=2.0)
    assert list(trace.recording.arrays) == [
        *("a", "more[0]", "work", "helper.work"),
        *("return[0]", "return[1]['total']", "return[2]"),
    ]
    assert trace.sources("work", (0,)) == {"a": {(0,)}, "more[0]": {(0,)}}
    assert trace.sources("return[0]", (0,)) == {"a": {(2,)}, "more[0]": {(2,)}}
    assert trace.sources("return[2]", ()) == {}


def test_a_returned_row_depends_on_what_chose_it_and_leaves_its_table_alone(traced):
    trace = traced(lambda table, k: table[k[0]], np.eye(3), np.array([2]))
    assert trace.sources("return", (1,)) == {"table": {(2, 1)}, "k": {(0,)}}
    assert trace.sources("table", (2, 1)) == {"table": {(2, 1)}}
    assert trace.graph.outputs() == ["return"]


def test_rows_of_a_list_that_are_swapped_or_replaced(traced):
    def f(m):
        m[0], m[1] = m[1], m[0]
        m[2] = [2 * x for x in m[0]]

    trace = traced(f, [[1, 2], [3, 4], [5, 6]])
    assert trace.sources("m", (0, 1)) == {"m": {(1, 1)}}
    assert trace.sources("m", (2, 0)) == {"m": {(1, 0)}}


def test_ragged_and_growing_lists(traced):
    def f(rows, out):
        for row in rows:
            out.append(sum(row))

    trace = traced(f, [[1], [], [2, 3, 4]], [])
    assert trace.sources("out", (2,)) == {"rows": {(2, 0), (2, 1), (2, 2)}}
    assert trace.sources("out", (1,)) == {}


def test_a_row_that_is_in_a_list_twice(traced):
    def f(m, a):
        m[0][1] = a[0]

    assert traced(f, [[0, 0]] * 2, [7]).sources("m", (1, 1)) == {"a": {(0,)}}


class Heat:
    def __init__(self):
        self.grid, self.rate, self.energy = np.arange(4.0), 0.5, 0.0

    def step(self, source):
        self.grid = self.grid[::-1] * self.rate + source
        self.energy += self.grid[0]


def test_a_method_and_its_attributes():
    trace = ml.trace(Heat().step, np.ones(4))
    assert trace.graph.outputs() == ["self.grid", "self.energy"]
    assert trace.sources("self.grid", (1,)) == {"self.grid": {(2,)}, "source": {(1,)}}
    assert trace.sources("self.energy", ()) == {"self.grid": {(3,)}, "source": {(0,)}}


@dataclass
class Particle:
    x: float
    v: np.ndarray


def test_lists_of_objects_and_dicts_of_arrays(traced):
    def f(particles, config):
        for particle in particles:
            particle.x += particle.v[1] * config["weights"][0] * config["dt"]

    particles = [Particle(float(i), np.ones(2)) for i in range(3)]
    trace = traced(f, particles, {"weights": np.ones(2), "dt": 0.1})
    assert trace.sources("particles.x", (2,)) == {
        "particles.x": {(2,)},
        "particles.v": {(2, 1)},
        "config['weights']": {(0,)},
    }


def test_the_arrays_of_a_sparse_matrix():
    def row_sum(m):
        return m.data[m.indptr[1] : m.indptr[2]].sum()

    matrix = pytest.importorskip("scipy.sparse").csr_array(np.eye(3))
    sources = ml.trace(row_sum, matrix).sources("return", ())
    assert sources == {"m.data": {(1,)}, "m.indptr": {(1,), (2,)}}


def test_strings_are_data_only_where_their_letters_are_read(traced):
    def f(s, t, mode):
        return [x == y for x, y in zip(s, t, strict=True)] if mode == "equal" else []

    trace = traced(f, "gat", "cat", "equal")
    assert trace.graph.inputs() == ["s", "t"]
    assert trace.sources("return", (1,)) == {"s": {(1,)}, "t": {(1,)}}


def test_scalars_and_shapes_are_settings(traced):
    def f(a, shape, config):
        return [a[y * config.width] for y in range(shape[0])]

    trace = traced(f, np.arange(6.0), (2, 3), types.SimpleNamespace(width=3))
    assert trace.sources("return", (1,)) == {"a": {(3,)}}
    assert not ml.explain(trace).loops[0].for_this_input


@pytest.mark.parametrize("array", [np.zeros(0), np.zeros((2, 0)), np.array(3.0)])
def test_empty_and_zero_dimensional_arrays(array, traced):
    trace = traced(lambda a: (a * 2).sum(), array)
    assert trace.sources("return", ()) == ({"a": {()}} if array.size else {})


def test_many_temporaries_do_not_mix_up_their_cells(traced):
    def f(a, out):
        for i in range(len(a)):
            pair = [a[i], (a[i : i + 1] * 2, a[i])]
            out[i] = pair[1][0][0] + pair[0]

    trace = traced(f, np.arange(3000.0), np.zeros(3000))
    owners, cells = trace.graph.pairs("out", "a")
    assert owners.tolist() == cells.tolist() == list(range(3000))


def test_a_list_first_seen_just_as_the_addresses_run_out(traced):
    table = list(range(5000))
    assert traced(lambda a: np.array(table)[1] + a[0], [1]).sources("return", ()) == {"a": {(0,)}}


def test_unknown_names_and_cells():
    trace = ml.trace(lambda weights: weights * 2, np.ones((2, 2)))
    with pytest.raises(ml.MatrixlogError, match="did you mean 'weights'"):
        trace.sources("wieghts", (0, 0))
    with pytest.raises(IndexError, match=r"shape \(2, 2\)"):
        trace.sources("return", (2, 0))
