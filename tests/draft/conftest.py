import itertools
import linecache
import textwrap
import warnings

import numpy as np
import pytest

import matrixlog as ml
from matrixlog.draft.compose import compose
from matrixlog.program import describe

_numbers = itertools.count()


@pytest.fixture(scope="session")
def define():
    """Runs source text as a module whose source can be found, and gives its `f`."""

    def run(source, **names):
        path = f"<program {next(_numbers)}>"
        text = "import math; import numpy as np\n" + textwrap.dedent(source).lstrip("\n")
        linecache.cache[path] = len(text), None, text.splitlines(keepends=True), path
        exec(compile(text, path, "exec"), names)
        return names["f"]

    return run


@pytest.fixture(scope="session")
def drafted(tmp_path_factory):
    """Drafts a function without the check that `ml.draft` adds, so that the test is the judge."""

    def run(function, *args, float64=False):
        composed = compose(describe(function, args), float64=float64)
        folder = tmp_path_factory.mktemp("draft")
        (folder / "f.wgsl").write_text(composed.wgsl)
        names = {"__file__": str(folder / "f_gpu.py")}
        exec(compile(composed.python, names["__file__"], "exec"), names)
        names["f"].source = f"{composed.python}\n{composed.wgsl.partition('// What follows')[0]}"
        return names["f"]

    return run


def _assert_same(want, got, rtol):
    if isinstance(want, tuple | list | dict):
        assert type(got) is type(want) and len(got) == len(want)
        for key in want if isinstance(want, dict) else range(len(want)):
            _assert_same(want[key], got[key], rtol)
    elif isinstance(want, np.ndarray | np.number | np.bool_ | int | float | complex):
        if isinstance(want, np.ndarray):
            assert (type(got), got.dtype, got.shape) == (np.ndarray, want.dtype, want.shape)
        if np.asarray(want).dtype.kind in "fc":
            np.testing.assert_allclose(got, want, rtol=rtol, atol=rtol / 10)
        else:
            np.testing.assert_array_equal(got, want)
    elif hasattr(want, "__dict__"):
        _assert_same(vars(want), vars(got), rtol)
    else:
        assert got == want


@pytest.fixture(scope="session")
def outcome():
    """Holds a draft to its promise on the arguments that `make` gives, and names what happened."""

    def run(function, fast, make, rtol=1e-4):
        cpu, gpu, raised = make(), make(), None
        try:
            with warnings.catch_warnings(action="ignore"):
                want = function(*cpu)
        except (ArithmeticError, IndexError, ValueError, AssertionError) as error:
            raised = error
        try:
            with warnings.catch_warnings(action="ignore"):
                got = fast(*gpu)
        except (ml.DraftError, ArithmeticError, IndexError, ValueError, AssertionError) as error:
            _assert_same(make(), gpu, 0)
            if isinstance(error, ml.DraftError) and raised is None:
                return "guarded"
            assert raised is not None, f"only the draft raises {error!r}"
            return type(error).__name__
        assert raised is None, f"only Python raises {raised!r}"
        _assert_same((want, cpu), (got, gpu), rtol)
        return "right"

    return run
