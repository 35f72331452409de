import os
import subprocess
import sys

import pytest

import matrixlog as ml

FAILING = """
import numpy as np
import matrixlog as ml

def cpu(a):
    return a * 2

def gpu(a):
    return a * [2, 2, 3]

def test_report():
    report = ml.check(cpu, gpu, np.ones(3))
    assert report.ok

def test_raising():
    ml.assert_equivalent(cpu, gpu, np.ones(3))
"""


@pytest.fixture
def run(tmp_path):
    def run_pytest(text, *options):
        (tmp_path / "test_it.py").write_text(text)
        plugins = ["-p", "matrixlog.check.plugin", "-p", "xdist.plugin"]
        done = subprocess.run(
            [sys.executable, "-m", "pytest", *plugins, *options],
            cwd=tmp_path,
            env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
            capture_output=True,
            text=True,
        )
        return done.returncode, done.stdout

    return run_pytest


def test_the_header_names_the_adapter_and_failures_show_maps_under_xdist(run):
    status, text = run(FAILING, "-n", "1", "-r", "N")
    assert status == 1 and f"matrixlog: {ml.device().name}" in text
    assert text.count("[ ][ ][X]") == 2 and text.count("matrixlog report") == 1


def test_the_option_chooses_the_adapter(run):
    test = "import matrixlog as ml\ndef test_device():\n    ml.device()\n"
    status, text = run(test, "--matrixlog-adapter", "no such card")
    assert status == 1 and "NoAdapterError" in text and text.count("no such card") >= 2


def test_other_projects_pay_nothing(run):
    test = "import sys\ndef test_lean():\n    assert not {'numpy', 'wgpu'} & set(sys.modules)\n"
    status, text = run(test)
    assert status == 0 and "matrixlog:" not in text


def test_installing_registers_the_plugin(pytestconfig):
    assert pytestconfig.pluginmanager.has_plugin("matrixlog")
