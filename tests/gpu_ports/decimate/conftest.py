import numpy as np
import pytest
from scipy.spatial import KDTree

from gpu_ports.edge_cost.reference import CENTRE, ROTATION, random_splats


@pytest.fixture
def splats():
    return random_splats(np.random.default_rng(0), 400)


@pytest.fixture
def share_in_common():
    """The share of one table's splats that another has too, with quaternions of either sign."""

    def share(ours, theirs, tolerance):
        def columns(table, names):
            return np.column_stack([table[name].astype(float) for name in names])

        theirs = theirs[KDTree(columns(theirs, CENTRE)).query(columns(ours, CENTRE))[1]]
        others = [name for name in ours.dtype.names if name not in ROTATION]
        apart = np.abs(columns(ours, others) - columns(theirs, others)).max(axis=1)
        a, b = columns(ours, ROTATION), columns(theirs, ROTATION)
        turned = np.minimum(np.abs(a - b).max(axis=1), np.abs(a + b).max(axis=1))
        return np.mean(np.maximum(apart, turned) <= tolerance)

    return share
