import numpy as np
import pytest

from matrixlog.analysis.cells.causes import name_cause


@pytest.mark.parametrize(
    ("cpu", "gpu", "everywhere", "cause"),
    [
        ([12, 13], [13, 14], True, "shifted by one: the kernel reads at x+1"),
        ([32, 33], [12, 13], True, "shifted: the kernel reads at y-2"),
        ([12, 13], [17, 25], True, "transposed"),
        ([12, 22], [14, 26], True, "wrong row stride: the kernel steps 12 cells"),
        ([18, 19], [18, 19, 20], False, "spilled into the next row"),
        ([20, 21], [19, 20, 21], False, "spilled into the previous row"),
        ([13, 14, 15], [14, 15], False, "short halo"),
        ([13, 14, 15], [13, 14], True, "off by one: the range along x leaves out the last cell"),
        ([13, 23], [3, 13, 23], True, "off by one: the range along y has an extra first cell"),
        ([13, 14, 15], [13, 15], True, ""),
        ([13], [], True, ""),
    ],
)
def test_names(cpu, gpu, everywhere, cause):
    found = name_cause((8, 10), [(np.array(cpu), np.array(gpu, int))], everywhere)
    assert found.startswith(cause) and bool(found) == bool(cause)
