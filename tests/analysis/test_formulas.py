import runpy

import numpy as np
import pytest

import matrixlog as ml
from matrixlog.analysis.loops.formulas import FormulaFinder

ROW = "for i in range(12):"
GRID = "for y, x in np.ndindex(6, 8):"
INNER = "for y, x in itertools.product(range(1, 5), range(1, 7)):"
AROUND = "for j in (-1, 0, 1) for k in (-1, 0, 1)"


def formulas(body, tmp_path, **given):
    rng = np.random.default_rng(0)
    shapes = {"a": 12, "long": 48, "m": (6, 8), "big": (12, 16), "t": (3, 6, 8)}
    arrays = {name: rng.random(shape) for name, shape in shapes.items()}
    arrays |= {"out": np.zeros(12), "grid": np.zeros((6, 8)), "index": rng.integers(0, 6, 12)}
    arrays |= given
    path = tmp_path / "case.py"
    path.write_text(f"import itertools, numpy as np\ndef f({', '.join(arrays)}):\n    {body}\n")
    found = FormulaFinder(ml.trace(runpy.run_path(str(path))["f"], **arrays).graph).formulas()
    return [f"{formula.text or 'none:'} {formula.note}".strip() for formula in found]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            f"{GRID} grid[y, x] = big[2*y:2*y+2, 2*x:2*x+2].sum()",
            ["grid[y, x] <- big[2y .. 2y+1, 2x .. 2x+1]"],
        ),
        (f"{ROW} out[11 - i] = a[i]", ["out[i] <- a[11-i]"]),
        (f"{GRID} grid[y, x] = big[x, y]", ["grid[y, x] <- big[x, y]"]),
        (f"{GRID} grid[y, x] = long[8 * y + x]", ["grid[y, x] <- long[8y+x]"]),
        ("return m.ravel() * 2", ["return[i] <- m[i//8, i%8]"]),
        (f"{ROW} out[i] = a[i // 3]", ["out[i] <- a[i//3]"]),
        (f"{ROW} out[i] = long[i::12].sum()", ["out[i] <- long[i .. i+36 step 12]"]),
        (f"{ROW} out[i] = a[min(i + 2, 11)]", ["out[i] <- a[clamp(i+2)]"]),
        (f"{ROW} out[i] = a[i - 1]", ["out[i] <- a[wrap(i-1)]"]),
        (f"{ROW} out[i] = a[i - 1] + a[(i + 1) % 12]", ["out[i] <- a[wrap(i-1)], a[wrap(i+1)]"]),
        (
            f"{GRID} grid[y, x] = sum(m[(y + j) % 6, (x + k) % 8] {AROUND})",
            ["grid[y, x] <- m[wrap(y-1 .. y+1), wrap(x-1 .. x+1)]"],
        ),
        (
            f"{GRID} grid[y, x] = sum(m[min(max(y + j, 0), 5), min(max(x + k, 0), 7)] {AROUND})",
            ["grid[y, x] <- m[clamp(y-1 .. y+1), clamp(x-1 .. x+1)]"],
        ),
        (
            "p = np.pad(a, 2, 'reflect'); out[:] = p[:-4] - p[4:]",
            ["out[i] <- a[mirror(i-2)], a[mirror(i+2)]"],
        ),
        (
            f"{INNER} grid[y, x] = m[y - 1, x] + m[y, x + 1]",
            ["grid[y, x] <- m[y-1, x], m[y, x+1] for y = 1 .. 4, x = 1 .. 6"],
        ),
        ("return t.sum(axis=0)", ["return[y, x] <- t[0 .. 2, y, x]"]),
        ("return np.cumsum(a)", ["return[i] <- a[0 .. i]"]),
        ("return m @ m.T", ["return[y, x] <- m[y, 0 .. 7], m[x, 0 .. 7]"]),
        ("return a.max()", ["return <- a[0 .. 11]"]),
        (f"{ROW} out[i] = a[index[i]]", ["out[i] <- index[i]", "out[i] <- a[index[i]]"]),
        ("return a[index]", ["return[i] <- index[i]", "return[i] <- a[index[i]]"]),
        (
            f"{ROW} out[i] = m[index[i]].sum()",
            ["out[i] <- index[i]", "out[i] <- m[index[i], 0 .. 7]"],
        ),
        (
            f"{ROW} out[i] = a[index[index[i]]]",
            ["out[i] <- index[i]", "out[i] <- a[index[index[i]]]", "out[i] <- index[index[i]]"],
        ),
    ],
)
def test_formulas(body, expected, tmp_path):
    assert sorted(formulas(body, tmp_path)) == sorted(expected)


@pytest.mark.parametrize(
    "body",
    [
        f"{ROW} out[i] = a[i * i % 12]",
        f"{ROW} out[i] = a[0 if i == 7 else i]",
        f"{ROW} out[index[i]] = a[i]",
        f"{ROW} out[i] = a[index[i] + 1]",
        f"{ROW} out[i] = a[int(12 * long[i])]",
    ],
)
def test_no_formula_is_better_than_a_wrong_one(body, tmp_path):
    found = formulas(body, tmp_path)
    assert any(text.startswith("none:") for text in found)
    assert not any("<- a[" in text for text in found)


def test_an_index_that_happens_to_be_regular_is_still_indirect(tmp_path):
    found = formulas(f"{ROW} out[i] = a[index[i]]", tmp_path, index=np.arange(12))
    assert "out[i] <- a[index[i]]" in found


def test_one_odd_cell_in_a_large_array_is_noticed(tmp_path):
    body = "for i in range(5000): out[i] = a[i - (i == 4321)]"
    assert formulas(body, tmp_path, a=np.ones(5000), out=np.zeros(5000))[0].startswith("none:")


def test_relations_too_large_to_list(tmp_path):
    assert formulas("return np.cumsum(a)", tmp_path, a=np.ones(20_000)) == [
        "return[i] <- a[0 .. i]"
    ]
    running = "t = 0.0\n    for i in range(5000): t += a[i + 2]; out[i] = t"
    large = {"a": np.ones(5002), "out": np.zeros(5000)}
    assert formulas(running, tmp_path, **large) == ["out[i] <- a[2 .. i+2]"]
    assert formulas(running.replace("i + 2", "i + 2 * (i > 9)"), tmp_path, **large)[0].startswith(
        "none"
    )
    found = formulas("return m @ big", tmp_path, m=np.ones((90, 70)), big=np.ones((70, 80)))
    assert found == ["return[y, x] <- m[y, 0 .. 69]", "return[y, x] <- big[0 .. 69, x]"]


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(3): out[i] = a[i * i]",
        "for i in (0, 4): out[i] = long[i * i]",
        "for i in range(4): out[i] = a[(0, 2, 1, 3)[i]]",
        "for i in range(12):\n        if a[i] > 0.9: return a[i] + 1",
        "return sum(a[i] for i in range(12) if index[i] == index[3] and i < 5)",
    ],
)
def test_no_formula_from_a_coincidence(body, tmp_path):
    found = formulas(body, tmp_path, index=np.arange(12))
    assert any(text.startswith("none:") for text in found)
    assert not any("<- a[" in text or "<- long[" in text for text in found)


def test_a_string_is_an_array_only_where_its_letters_are_told_apart(tmp_path):
    mode = f"{ROW} out[i] = a[i] if mode.lower() in ('copy', 'same') else 0"
    assert formulas(mode, tmp_path, mode="Copy") == ["out[i] <- a[i]"]
    letters = f"{ROW} out[i] = text[i] == 'a'"
    assert formulas(letters, tmp_path, text="abracadabra!") == ["out[i] <- text[i]"]


def test_channels_from_a_global_array_are_no_data(tmp_path):
    body = "for c in CHANNELS: u[:, :, c] = np.roll(u[:, :, c], 1, 1)\nCHANNELS = np.arange(2)"
    assert formulas(body, tmp_path, u=np.ones((6, 8, 2))) == ["u[y, x, c] <- u[y, wrap(x-1), c]"]
