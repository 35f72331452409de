"""Lavapipe's subgroups follow its vector width, so it can stand in for other adapters."""

import os
import subprocess
import sys

import pytest

import matrixlog as ml

PROGRAM = """
import numpy as np, matrixlog as ml
from gpu_ports.compaction import compact
from gpu_ports.scan import scan
from gpu_ports.sort import argsort

a = np.random.default_rng(0).integers(0, 2**32, 30_001, np.uint32)
assert np.array_equal(scan(a, True), np.cumsum(a, dtype=np.uint32))
assert np.array_equal(compact(a % 3), (a % 3)[a % 3 != 0])
assert np.array_equal(argsort(a), np.argsort(a, kind="stable"))
print(ml.device().subgroup_sizes)
"""


def test_the_ports_are_right_with_subgroups_of_four(tmp_path):
    if not ml.device().name.startswith("llvmpipe"):
        pytest.skip("only lavapipe's subgroup size can be chosen")
    # A cache of its own, so that no kernel compiled for another width is reused.
    env = {**os.environ, "LP_NATIVE_VECTOR_WIDTH": "128", "MESA_SHADER_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", PROGRAM], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "(4, 4)\n"), done.stderr
