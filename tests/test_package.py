import subprocess
import sys

import pytest

import matrixlog as ml


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1]


def test_importing_and_help_load_nothing_heavy():
    code = (
        "import sys, matrixlog, matrixlog.cli; matrixlog.cli.main(['--help'])\n"
        "print({'wgpu', 'numpy', 'rich'} & set(sys.modules))"
    )
    assert python(code) == "set()"


def test_tracing_and_logging_do_not_load_wgpu():
    code = "import sys, matrixlog as m; m.trace, m.load, m.MatrixLog; print('wgpu' in sys.modules)"
    assert python(code) == "False"


@pytest.mark.parametrize("first", ["", "ml.trace, ml.check"])
def test_functions_win_over_modules_of_the_same_name(first):
    code = (
        f"import matrixlog as ml; {first}\n"
        "import matrixlog.trace, matrixlog.check\n"
        "from matrixlog.trace import Trace\n"
        "from matrixlog import trace, check\n"
        "print({callable(f) for f in (trace, check, ml.trace, ml.check, ml.explain)})"
    )
    assert python(code) == "{True}"


def test_every_public_name_loads():
    assert {"MatrixLog", "trace", "load", "explain", "Kernel", "check"} <= set(ml.__all__)
    assert all(callable(getattr(ml, name)) for name in ml.__all__)
    assert not hasattr(ml, "tracee")
