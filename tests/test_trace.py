import numpy as np
import pytest

import matrixlog as ml


def pool(weights, filters):
    for y in range(4):
        for x in range(4):
            filters[y // 2][x // 2] += weights[y][x]


def double(a):
    return a * 2


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist])
def test_the_map_of_pooling_equals_the_manual_one(form):
    log = ml.MatrixLog("filters", 2, 2)
    for y, x in np.ndindex(4, 4):
        log.at(x=x // 2, y=y // 2).add(name="weights", x=x, y=y, width=4, height=4)
    trace = ml.trace(pool, form(np.arange(1, 17).reshape(4, 4)), form(np.zeros((2, 2), int)))
    assert trace.map("filters", "weights") == log.to_string("weights")
    assert trace.map("filters", "weights", at=(1, 1)) == log.to_string("weights").split("\n\n")[3]
    assert trace.sources("filters", (0, 1)) == {
        "weights": {(0, 2), (0, 3), (1, 2), (1, 3)},
        "filters": {(0, 1)},
    }


@pytest.mark.parametrize(
    ("shape", "size"),
    [((3,), (3, 1, 1)), ((2, 3), (3, 2, 1)), ((3, 2, 4), (4, 2, 3)), ((2, 3, 1, 2), (2, 1, 6))],
)
def test_the_last_axis_is_x(shape, size):
    log = ml.MatrixLog("return", *size)
    for z, y, x in np.ndindex(size[::-1]):
        log.at(x, y, z).add("a", x, y, z, width=size[0], height=size[1], depth=size[2])
    assert ml.trace(double, np.ones(shape)).map("return", "a") == log.to_string("a")


def test_a_map_too_large_for_a_string_is_refused():
    trace = ml.trace(double, np.ones((128, 128)))
    with pytest.raises(ml.MatrixlogError, match="one cell with at="):
        trace.map("return", "a")
    assert trace.map("return", "a", at=(5, 6)).count("[*]") == 2


def test_a_trace_and_an_explanation_print_as_the_commands_do():
    trace = ml.trace(pool, np.ones((4, 4)), np.zeros((2, 2)))
    assert str(trace).startswith("filters <- weights: 1 pattern in 4 cells")
    assert "<- reduction" in str(ml.explain(trace))


def test_a_mistyped_name():
    with pytest.raises(ml.MatrixlogError, match="mean 'return'"):
        ml.trace(double, np.ones(2)).map("retrun", "a")
