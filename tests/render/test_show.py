import re

import numpy as np
import pytest

import matrixlog as ml
from matrixlog.analysis.cells import relation
from matrixlog.render.show import Selection, show
from matrixlog.render.window import Room


def shown(trace, width=100, **selection):
    blocks = show(trace.graph, Selection(**selection), Room(width))
    return "\n\n".join(block.plain for block in blocks)


def smooth(a, out):
    h, w = a.shape
    for y in range(h):
        for x in range(w):
            out[y, x] = a[max(y - 1, 0), x] + a[min(y + 1, h - 1), x]
            out[y, x] += a[y, max(x - 1, 0)] + a[y, min(x + 1, w - 1)]


def prefix(a, out):
    for i in range(1, len(a)):
        out[i] = out[i - 1] + a[i - 1]


def gather(table, index):
    return table[index]


def scale(a, factor):
    for i in range(len(a)):
        a[i] *= factor
    return a


@pytest.fixture(scope="module")
def stencil():
    return ml.trace(smooth, np.ones((30, 40)), np.zeros((30, 40)))


def test_interior_then_borders_then_corners(stencil):
    text = shown(stencil)
    assert text.startswith("out <- a: 9 patterns in 1,200 cells\n")
    assert re.findall(r"^([a-z ]+): ([\d,]+) cell", text, re.MULTILINE) == [
        ("interior", "1,064"),
        ("top border", "38"),
        ("bottom border", "38"),
        ("left border", "28"),
        ("right border", "28"),
        ("top left corner", "1"),
        ("top right corner", "1"),
        ("bottom left corner", "1"),
        ("bottom right corner", "1"),
    ]
    assert text.count("\nout x=") == 9
    assert "for this input" not in text


@pytest.mark.parametrize("width", [30, 50, 80])
def test_it_fits_the_width(stencil, width):
    assert max(map(len, shown(stencil, width).splitlines())) <= width


def test_one_cell(stencil):
    text = shown(stencil, at=(3, -1))
    assert text.startswith("out x=39,y=3 ")
    assert text.count("[*]") == 1 + 4
    with pytest.raises(ml.MatrixlogError, match=r"no cell \(30, 0\)"):
        shown(stencil, at=(30, 0))


def test_every_cell_of_small_arrays_is_the_whole_map():
    trace = ml.trace(smooth, np.ones((3, 4)), np.zeros((3, 4)))
    assert shown(trace, every_cell=True) + "\n" == trace.map("out", "a")


def test_a_growing_pattern_and_an_unwritten_cell():
    text = shown(ml.trace(prefix, np.ones(9), np.zeros(9)))
    assert "out <- a: 1 pattern in 8 cells, each from 1 to 8 cells\n" in text
    assert "out: 1 of 9 cells never written." in text


def test_a_quadratic_relation_is_sampled_and_says_so(monkeypatch):
    monkeypatch.setattr(relation, "_LEAST_STEPS", 30_000)
    text = shown(ml.trace(prefix, np.ones(1000), np.zeros(1000)), source="a")
    assert re.match(r"out <- a: 1 pattern in \d+ sampled cells of 999, ", text)
    assert "each from 1 to 999 cells" in text


def test_a_gather_does_not_flood_the_screen():
    index = np.random.default_rng(0).integers(0, 500, 2000)
    text = shown(ml.trace(gather, np.ones(500), index))
    assert "return <- table: no fixed pattern in 2,000 cells" in text
    assert "return <- index: 1 pattern in 2,000 cells" in text
    assert "maps are for this input" in text
    assert len(text.splitlines()) < 40


def test_a_small_histogram_has_no_borders():
    def histogram(keys, bins):
        for key in keys:
            bins[key] += 1

    keys = np.random.default_rng(0).integers(0, 4, 20)
    assert "bins <- keys: no fixed pattern" in shown(ml.trace(histogram, keys, np.zeros(4)))


def test_a_cells_own_value_takes_a_line_unless_asked_for():
    trace = ml.trace(scale, np.ones(3), 2.0)
    assert "a <- a: each cell needs its own value on entry." in shown(trace)
    assert "return" not in shown(trace)
    assert "[*]" not in shown(trace)
    assert "[ ][*][ ]" in shown(trace, source="a")


def test_nothing_to_show_is_said():
    def idle(a):
        a.sum()

    def fill(a):
        a[:] = 1

    assert shown(ml.trace(idle, np.ones(2))).startswith("idle wrote to no argument")
    assert shown(ml.trace(idle, np.ones(2)), of="a") == "a was never written."
    assert shown(ml.trace(fill, np.ones(2))) == "a depends on no cell of any argument."
    assert "no cell" in shown(ml.trace(gather, np.ones(2), np.zeros(0, int)))


@pytest.mark.parametrize("selection", [{}, {"at": (1,)}, {"every_cell": True}])
def test_notes_are_always_shown(selection):
    def shift(a, out):
        for i in range(len(a)):
            out[i] = a[i - 1]

    text = shown(ml.trace(shift, np.ones(3), np.zeros(3)), **selection)
    assert f"note: test_show.py:{shift.__code__.co_firstlineno + 2}: " in text
