"""The GPU against the CPU, cell by cell. Written by `matrixlog gen-tests`."""

from pathlib import Path

import pytest

# isort: split
import matrixlog as ml

PAIR = ml.Pair(
    "../../gpu_ports/knn/reference.py:knn",
    "../../gpu_ports/knn/gpu.py:knn",
    root=Path(__file__).parent,
    checker=ml.Checker(strict=True),
)
SEEDS = [0, 1, 2]
SIZES = [2, 17]


@pytest.mark.parametrize("seed", SEEDS)
def test_seed(seed):
    PAIR.assert_equivalent(seed=seed)


@pytest.mark.parametrize("size", SIZES, ids=str)
def test_size(size):
    PAIR.assert_equivalent(seed=0, size=size)
