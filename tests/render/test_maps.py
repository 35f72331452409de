import re

import numpy as np
import pytest

from matrixlog.render.maps import WRONG, cell_map, marked_cells, side_by_side
from matrixlog.render.window import Room


def read_back(text, symbol):
    """The cells that a reader would find in a windowed 2D map, going by its numbers alone."""
    _, _, ruler, *rows = text.plain.splitlines()
    labels = [(m.start() + len(m[0]) // 2, int(m[0])) for m in re.finditer(r"\d+", ruler)]
    cells = set()
    for row in rows:
        for mark in re.finditer(re.escape(symbol), row):
            at = mark.start() + 1
            column, x = next(
                (column, x)
                for column, x in labels
                if "." not in row[min(at, column) : max(at, column)]
            )
            cells.add((int(row.split()[0]), x + (at - column) // 3))
    return cells


def test_a_small_array_is_drawn_whole():
    text = marked_cells("out", (2, 3), {WRONG: [(0, 1)], "[?]": np.array([5])})
    assert text.plain == "out\nwidth=3,height=2\n[ ][X][ ]\n[ ][ ][?]"


def test_a_large_array_is_drawn_around_its_marks():
    assert marked_cells("out", (500, 60), {WRONG: [(0, 0), (0, 59)]}).plain == (
        "out\n"
        "width=60,height=500\n"
        "     0  1  2    57 58 59\n"
        "  0 [X][ ][ ]...[ ][ ][X]\n"
        "  1 [ ][ ][ ]...[ ][ ][ ]\n"
        "  2 [ ][ ][ ]...[ ][ ][ ]"
    )


@pytest.mark.parametrize("seed", range(60))
def test_a_window_fits_holds_the_focus_and_accounts_for_every_mark(seed):
    rng = np.random.default_rng(seed)
    shape = (int(rng.integers(30, 300)), int(rng.choice([1, 7, 50, 300, 20000])))
    cells = {tuple(map(int, rng.integers(shape))) for _ in range(rng.choice([1, 3, 10, 500]))}
    focus, width = sorted(cells)[len(cells) // 2], int(rng.integers(30, 120))
    text = marked_cells("out", shape, {WRONG: cells}, width, focus)
    drawn = read_back(text, WRONG)
    left_out = re.search(r"(\d+) not drawn", text.plain)
    assert focus in drawn and drawn <= cells
    assert len(drawn) + (int(left_out[1]) if left_out else 0) == len(cells)
    assert max(map(len, text.plain.splitlines())) <= width
    assert len(text.plain.splitlines()) < 24


@pytest.mark.parametrize("width", [30, 60, 80, 200])
@pytest.mark.parametrize("shape", [(), (5,), (9999,), (9, 9), (99, 99), (30, 30, 30), (2, 3, 4, 5)])
def test_a_cell_map_fits_the_width(shape, width):
    needed = np.arange(np.prod(shape, dtype=int))[::3]
    text = cell_map("out", shape, int(needed[-1]), "a", shape, needed, Room(width))
    assert max(map(len, text.plain.splitlines())) <= width
    assert text.plain.isascii()


def test_every_mark_overflows_instead():
    needed = np.arange(0, 10**6, 1234)
    room = Room(40, every_mark=True)
    text = cell_map("out", (1,), 0, "a", (10, 100, 1000), needed, room)
    assert text.plain.count("[*]") == 1 + len(needed)


def test_side_by_side_marks_the_differences():
    assert side_by_side("a", (4,), {(0,), (1,)}, {(1,), (2,)}).plain == (
        "CPU: a              GPU: a\n"
        "width=4,height=1    width=4,height=1\n"
        "[*][*][ ][ ]        [-][*][+][ ]\n"
        "[-] CPU only (1)   [+] GPU only (1)"
    )


def test_side_by_side_finds_one_difference_among_many_marks():
    everything = np.ones((200, 200), bool)
    nearly = everything.copy()
    nearly[120, 77] = False
    *rows, legend = side_by_side("a", (200, 200), everything, nearly, 80).plain.splitlines()
    assert [row.split()[0] for row in rows if "[-]" in row] == ["120"]
    assert legend == "[-] CPU only (1)"


def test_names_are_not_markup():
    assert marked_cells("[red]a[/]", (1,), {}).plain.startswith("[red]a[/]\n")
