import json
import random
import re
import tracemalloc
from collections import Counter

import numpy as np
import pytest

import matrixlog as ml


def child_rows(log, name="c", column=33):
    return [line[column:] for line in log.to_string(name).splitlines()[2:]]


@pytest.mark.parametrize("file", ["suite.jsonl", "random.jsonl"])
def test_text_equals_matrix_log_js(shared, file):
    cases = [json.loads(line) for line in shared(f"matrixlog_js/{file}").read_text().splitlines()]
    assert cases
    for case in cases:
        log = ml.MatrixLog(*case["log"])
        for method, arguments in case["calls"]:
            getattr(log, method)(**arguments)
        assert log.to_string(case["child"]) == case["expected"]


def test_format():
    log = ml.MatrixLog("out", 2, 1)
    assert log.at(x=1, y=0).add(name="a", x=-1, y=1, width=2, height=2) is log
    log.at(x=0, y=0).add(name="a", x=1, y=0, width=2, height=2).add("b", 0, 0, width=1, height=1)
    assert log.to_string("a") == (
        "out x=0,y=0                         a\n"
        "width=2,height=1                    width=2,height=2\n"
        "[*][ ]                              [ ][*]\n"
        "                                    [ ][ ]\n"
        "\n"
        "out x=1,y=0                         a\n"
        "width=2,height=1                    width=2,height=2\n"
        "[ ][*]                               - [ ][ ]\n"
        "                                     * [ ][ ]\n"
    )


def test_counts_inside_and_outside():
    log = ml.MatrixLog("p", 1, 1).at(0, 0)
    for x, times in enumerate([1, 2, 9, 10, 1, 2, 9, 50]):
        for _ in range(times):
            log.add("c", x, 0, width=4, height=1)
    assert child_rows(log) == ["[*][2][9][+] *  2  9  + "]


def test_a_tall_child_keeps_its_marks():
    log = ml.MatrixLog("p", 1, 1).at(0, 0)
    for y in (3, 3, 1):
        log.add("c", 0, y, width=1, height=4)
    assert child_rows(log) == ["[ ]", "[*]", "[ ]", "[2]"]


def test_rows_outside_in_any_order_and_twice():
    log = ml.MatrixLog("p", 1, 1).at(0, 0)
    for y in (-2, -1, 2, 2, 1):
        log.add("c", 0, y, width=3, height=1)
    assert child_rows(log) == [" *  -  - ", " *  -  - ", "[ ][ ][ ]", " *  -  - ", " 2  -  - "]


def test_layers_outside():
    log = ml.MatrixLog("p", 1, 1).at(0, 0)
    log.add("c", 0, 0, -1, width=1, height=1, depth=2).add("c", 0, 0, 2, width=1, height=1, depth=2)
    assert child_rows(log) == [" *   [ ]", " " * 8, "[ ]   * "]


@pytest.mark.parametrize("seed", range(20))
def test_every_mark_is_drawn(seed):
    rng = random.Random(seed)
    size = {axis: rng.randint(1, 5) for axis in ("width", "height", "depth")}
    points = Counter(tuple(rng.randint(-2, 7) for _ in range(3)) for _ in range(60))
    log = ml.MatrixLog("p", 1, 1).at(0, 0)
    for point in points.elements():
        log.add("c", *point, **size)
    drawn = Counter(re.findall(r"[*2-9]", "".join(child_rows(log))))
    assert drawn == Counter("*" if times == 1 else str(times) for times in points.values())


def test_symbols_and_spacing_are_adjustable():
    log = ml.MatrixLog("p", 1, 1).at(0, 0)
    for x in (0, 0, 0, 3):
        log.add("c", x, 0, width=2, height=1)
    log.row_spacing, log.inside_symbols, log.outside_symbols = 2, ".#", "_!"
    assert log.to_string("c").splitlines()[2] == "[*]  #._!"
    assert ml.MatrixLog("q", 1, 1).row_spacing == 30


def test_reading_does_not_move_the_chosen_cell():
    log = ml.MatrixLog("p", 2, 1).at(np.int64(0), 0).add("c", 0, 0, width=1, height=1)
    log.to_string("c")
    assert log.add("c", 0, 0, width=1, height=1).to_string("c").count("[2]") == 1


def test_memory_follows_the_marks():
    tracemalloc.start()
    try:
        log = ml.MatrixLog("p", 10**6, 10**6)
        for i in range(100):
            log.at(i, i).add("c", i, i, width=10**6, height=10**6)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()
    with pytest.raises(ml.MatrixlogError, match="would draw"):
        log.to_string("c")


@pytest.mark.parametrize("cell", [(2, 0), (0, 3), (-1, 0), (0, 0, 1)])
def test_a_cell_out_of_range_says_what_exists(cell):
    with pytest.raises(IndexError, match=r"width=2,height=3.*x=0\.\.1,y=0\.\.2"):
        ml.MatrixLog("p", 2, 3).at(*cell)


def test_an_unknown_child_says_what_exists():
    log = ml.MatrixLog("p", 1, 1).at(0, 0).add("weights", 0, 0, width=1, height=1)
    with pytest.raises(KeyError, match="did you mean 'weights'"):
        log.to_string("wieghts")


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: ml.MatrixLog("p", 0, 1), "positive integers"),
        (lambda: ml.MatrixLog("p", 1.5, 1), "positive integers"),
        (lambda: ml.MatrixLog("p", 1, 1).at(0.5, 0), "must be integers"),
        (lambda: ml.MatrixLog("p", 1, 1).add("c", 0, 0, width=1, height=1), "before add"),
    ],
)
def test_misuse(misuse, message):
    with pytest.raises(ml.MatrixlogError, match=message):
        misuse()
