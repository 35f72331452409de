import contextlib
import random
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from matrixlog.loading.functions import LoadError, UserFunction
from matrixlog.loading.inputs import Inputs, bind
from matrixlog.loading.specs import make_value


def scale(src, dst, factor=2):
    pass


def target(**makers):
    return UserFunction(Path("loop.py"), "scale", scale, SimpleNamespace(**makers))


def usual(rng, size=4):
    return {"dst": np.zeros(size), "src": rng.random(size), "for_another_function": 1}


def value(description):
    return make_value(f"a={description}", np.random.default_rng(0))


def test_inputs_are_seeded_and_in_parameter_order():
    inputs = Inputs(target(inputs=usual))
    assert list(inputs.make()) == ["src", "dst"]
    assert inputs.make(1)["src"].tolist() == np.random.default_rng(1).random(4).tolist()


def test_the_functions_own_maker_wins():
    inputs = Inputs(target(inputs=usual, inputs_scale=lambda rng: {"src": 1, "dst": 2}))
    assert inputs.make() == {"src": 1, "dst": 2}


def test_size_has_the_form_of_its_default():
    line = Inputs(target(inputs=usual))
    image = Inputs(target(inputs=lambda rng, size=(2, 3): usual(rng, size)))
    fixed = Inputs(target(inputs=lambda rng: usual(rng)))
    assert (line.size_axes, image.size_axes, fixed.size_axes) == (0, 2, None)
    assert line.make(size=7)["src"].shape == (7,)
    assert image.make(size=7)["src"].shape == (7, 7)
    assert image.make(size=(1, 5))["src"].shape == (1, 5)
    with pytest.raises(LoadError, match="one number"):
        line.make(size=(1, 5))
    with pytest.raises(LoadError, match=r"needs inputs\(rng, size"):
        fixed.make(size=3)


def test_arg_wins_over_npz_which_wins_over_the_maker(tmp_path):
    np.savez(tmp_path / "a.npz", src=np.ones(4, np.float32), factor=5)
    made = Inputs(target(inputs=usual), tmp_path / "a.npz", ("factor=0.5",)).make()
    assert (made["src"].tolist(), made["dst"].tolist(), made["factor"]) == ([1] * 4, [0] * 4, 0.5)
    assert type(Inputs(target(inputs=usual), tmp_path / "a.npz").make()["factor"]) is int


def test_a_stray_array_is_an_error_only_if_an_argument_is_left_out(tmp_path):
    np.savez(tmp_path / "a.npz", image=np.ones(4), dst=np.ones(4))
    with pytest.raises(LoadError, match="no parameter named 'image'"):
        Inputs(target(inputs=usual), tmp_path / "a.npz").make()
    assert list(Inputs(target(), tmp_path / "a.npz", ("src=f32[4]",)).make()) == ["src", "dst"]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (Inputs(target()), r"no value for src, dst\. Add inputs\(rng\) to loop\.py"),
        (Inputs(target(), specs=("scr=f32[4]",)), "did you mean 'src'"),
        (Inputs(target(), specs=("f32[4]",)), "expected NAME=VALUE"),
        (Inputs(target(inputs=lambda rng: (1, 2))), "must return a dict"),
        (Inputs(target(inputs=lambda rng, n: {})), "cannot call inputs"),
        (Inputs(target(inputs=lambda rng: usual(rng) | {"facter": 1})), "did you mean 'factor'"),
    ],
)
def test_bad_inputs(inputs, message):
    with pytest.raises(LoadError, match=message):
        inputs.make()


def test_an_npz_with_a_pickle_is_refused(tmp_path):
    np.savez(tmp_path / "a.npz", src=np.array([{}], object))
    with pytest.raises(LoadError, match="cannot read the arrays"):
        Inputs(target(), tmp_path / "a.npz").make()


def test_a_damaged_npz_is_refused_or_read_whole(tmp_path):
    path = tmp_path / "a.npz"
    np.savez_compressed(path, src=np.arange(50), dst=np.zeros(50))
    whole, rng = path.read_bytes(), random.Random(0)
    for cut in range(0, len(whole), 7):
        path.write_bytes(whole[:cut])
        with pytest.raises(LoadError):
            Inputs(target(), path).make()
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] ^= 1 << rng.randrange(8)
        path.write_bytes(damaged)
        with contextlib.suppress(LoadError):
            assert Inputs(target(), path).make()["src"].tolist() == list(range(50))


def test_described_arrays():
    assert (value("f32[4, 5]").dtype, value("f32[4, 5]").shape) == (np.float32, (4, 5))
    assert len(np.unique(value("float64[20]"))) == 20
    assert set(value("i32[200]:-1..2").tolist()) == {-1, 0, 1, 2}
    assert set(value("bool[50]").tolist()) == {False, True}
    assert value("u8[2,2]:arange").tolist() == [[0, 1], [2, 3]]
    assert (value("f16[2]:zeros").tolist(), value("i64[]:ones").tolist()) == ([0, 0], 1)
    assert value("c64[3]").imag.all()


@pytest.mark.parametrize(
    ("description", "expected"),
    [("4", 4), ("-0.5", -0.5), ("u32(5)", np.uint32(5)), ("'wrap'", "wrap"), ("[[1]]", [[1]])],
)
def test_described_values(description, expected):
    assert (value(description), type(value(description))) == (expected, type(expected))


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ("flot32[4]", "no type named"),
        ("f32[4,-1]", "whole numbers"),
        ("f32[100000,100000]", "past the limit"),
        ("f32[4]:random", "expected zeros"),
        ("i32[4]:5..1", "empty"),
        ("u8(300)", "out of bounds"),
        ("i32(0.5)", "not a value of type"),
        ("f32", "expected f32"),
        ("print(1)", "no type named"),
    ],
)
def test_bad_descriptions(description, message):
    with pytest.raises(LoadError, match=message):
        value(description)


def test_bind_passes_by_position_where_it_can():
    def f(a, /, b, c=1, d=2, *, e):
        pass

    assert bind(f, {"e": 5, "d": 4, "b": 2, "a": 1}) == ((1, 2), {"d": 4, "e": 5})
