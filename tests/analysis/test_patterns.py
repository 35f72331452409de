import itertools

import numpy as np
import pytest

from matrixlog.analysis.cells.patterns import patterns
from matrixlog.analysis.cells.relation import Relation


def related(shape, source_shape, needs, mode="clip"):
    rows = [
        sorted({np.ravel_multi_index(c, source_shape, mode=mode) for c in needs(*cell)})
        for cell in np.ndindex(shape)
    ]
    starts = np.cumsum([0, *map(len, rows)])
    needed = np.array([cell for row in rows for cell in row], np.int64)
    return Relation("out", "a", shape, source_shape, np.arange(len(rows)), starts, needed)


def box(radius):
    offsets = range(-radius, radius + 1)
    return lambda *cell: itertools.product(*([i + d for d in offsets] for i in cell))


def cross(y, x):
    return [(y, x), (y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)]


ONE_PATTERN = {
    "elementwise": ((5, 6), (5, 6), lambda y, x: [(y, x)]),
    "transpose": ((5, 6), (6, 5), lambda y, x: [(x, y)]),
    "reverse": ((9,), (9,), lambda i: [(8 - i,)]),
    "pooling": ((3, 4), (6, 8), lambda y, x: np.add(list(np.ndindex(2, 2)), (2 * y, 2 * x))),
    "rows": ((4, 5), (4, 7), lambda y, x: [(y, k) for k in range(7)]),
    "columns": ((4, 5), (7, 5), lambda y, x: [(k, x) for k in range(7)]),
    "prefix": ((30,), (30,), lambda i: [(k,) for k in range(i + 1)]),
    "suffix": ((30,), (30,), lambda i: [(k,) for k in range(i, 30)]),
    "summed area": ((6, 7), (6, 7), lambda y, x: np.ndindex(y + 1, x + 1)),
    "everything": ((4,), (3, 3), lambda i: np.ndindex(3, 3)),
    "scalar": ((), (3, 3), lambda: np.ndindex(3, 3)),
    "upsampling": ((12, 18), (6, 6), lambda y, x: [(y // 2, x // 3)]),
    "flattening": ((63,), (9, 7), lambda i: [divmod(i, 7)]),
    "tiling": ((55,), (11,), lambda i: [(i % 11,)]),
    "segmented scan": ((64,), (64,), lambda i: [(k,) for k in range(i // 8 * 8, i + 1)]),
    "dilated": ((20,), (30,), lambda i: [(i,), (i + 3,), (i + 6,)]),
}


@pytest.mark.parametrize("name", ONE_PATTERN)
def test_constant_stride_relations_are_one_pattern(name):
    relation = related(*ONE_PATTERN[name])
    (pattern,) = patterns(relation)
    assert pattern.is_regular
    assert pattern.cells.tolist() == relation.cells.tolist()


@pytest.mark.parametrize("mode", ["clip", "wrap"])
@pytest.mark.parametrize("needs", [box(1), cross])
@pytest.mark.parametrize(("h", "w"), [(4, 4), (6, 7), (8, 8), (20, 13)])
def test_a_stencil_has_an_interior_four_borders_and_four_corners(h, w, needs, mode):
    found = patterns(related((h, w), (h, w), needs, mode))
    assert len(found) == 9
    assert (found[0].sides, len(found[0].cells)) == ((0, 0), (h - 2) * (w - 2))
    assert {p.sides: len(p.cells) for p in found[1:5]} == {
        (-1, 0): w - 2,
        (1, 0): w - 2,
        (0, -1): h - 2,
        (0, 1): h - 2,
    }
    assert {p.sides for p in found[5:]} == set(itertools.product((-1, 1), repeat=2))
    assert all(p.examples[0] in p.cells for p in found)


@pytest.mark.parametrize(
    ("shape", "radius", "expected"), [((9,), 1, 3), ((9, 9), 2, 25), ((5, 5, 5), 1, 27)]
)
def test_other_stencils(shape, radius, expected):
    assert len(patterns(related(shape, shape, box(radius)))) == expected


def test_equal_boxes_around_different_figures_stay_apart():
    def needs(i):
        return [(i,), (i + (1 if i < 10 else 2),), (i + 3,)]

    assert [len(p.cells) for p in patterns(related((20,), (23,), needs))] == [10, 10]


def test_one_odd_cell_is_its_own_pattern():
    main, odd = patterns(related((50,), (50,), lambda i: [(i + (i == 17),)]))
    assert (len(main.cells), odd.examples) == (49, (17,))


@pytest.mark.parametrize("size", [12, 40, 1000])
def test_a_random_gather_is_one_irregular_pattern(size):
    index = np.random.default_rng(size).integers(0, size, size)
    (pattern,) = patterns(related((size,), (size,), lambda i: [(index[i],)]))
    assert not pattern.is_regular
    assert len(pattern.examples) == 3


def test_cells_that_need_nothing_are_in_no_pattern():
    (pattern,) = patterns(related((8,), (8,), lambda i: [(k,) for k in range(i)]))
    assert (pattern.cells.tolist(), pattern.fewest, pattern.most) == (list(range(1, 8)), 1, 7)
    assert patterns(related((3,), (3,), lambda i: [])) == []
