import numpy as np
import pytest

import matrixlog as ml
from gpu_ports.cli import main
from gpu_ports.common import word_arrays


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
def small_bindings(monkeypatch):
    """Makes the ports split their arrays as if a binding held this many words."""
    monkeypatch.setattr(word_arrays, "binding_words", lambda: 9984)
    return 9984


@pytest.fixture
def on_hardware():
    if ml.device().software:
        pytest.skip("too slow for a software adapter")
