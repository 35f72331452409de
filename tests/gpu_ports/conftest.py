import numpy as np
import pytest

import matrixlog as ml
from gpu_ports.cli import main
from gpu_ports.common.build import building


@pytest.fixture
def gpu_ports(capsys, monkeypatch):
    """Runs `gpu-ports ARGS` in this process and gives (status, stdout, stderr)."""
    monkeypatch.delenv("COLUMNS", raising=False)

    def run(*args):
        capsys.readouterr()
        return (main(list(map(str, args))), *capsys.readouterr())

    return run


@pytest.fixture
def random_bits():
    """Makes arrays of any 32-bit patterns: as float32 they hold NaNs of both signs."""
    rng = np.random.default_rng(5)
    return lambda size, dtype=np.uint32: rng.integers(0, 2**32, size, np.uint32).view(dtype)


@pytest.fixture
def small_bindings():
    """Makes the ports split their arrays as if a binding held this many words."""
    with building(binding_words=9984):
        yield 9984


@pytest.fixture
def on_hardware():
    if ml.device().software:
        pytest.skip("too slow for a software adapter")


@pytest.fixture
def random_numbers():
    """Makes arrays of any dtype that hold its extremes and repeats, and for floats any bits."""
    rng = np.random.default_rng(6)

    def make(size, dtype):
        dtype = np.dtype(dtype)
        if dtype.kind == "b":
            return rng.random(size) < 0.5
        pool = np.frombuffer(rng.bytes((size // 2 + 1) * dtype.itemsize), dtype)
        if dtype.kind == "f":
            tiny = np.finfo(dtype).smallest_subnormal
            special = [0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, tiny, -tiny]
        else:
            special = [0, 1, np.iinfo(dtype).min, np.iinfo(dtype).max]
        return rng.choice(np.append(pool, np.array(special * (1 + size // 200), dtype)), size)

    return make
