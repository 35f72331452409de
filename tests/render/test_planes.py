import numpy as np
import pytest

import matrixlog as ml
from matrixlog.model.errors import MatrixlogError
from matrixlog.model.planes import plane_of
from matrixlog.render.show import Selection, show
from matrixlog.render.window import Room


def drawn(**options):
    trace = ml.trace(lambda image: np.roll(image, 1, axis=0)[..., ::-1] * 2, np.ones((5, 6, 3)))
    blocks = show(trace.graph, Selection(at=(2, 4, 0), **options), Room())
    return "\n".join(block.plain for block in blocks).splitlines()


@pytest.mark.parametrize(
    ("shape", "plane"),
    [
        ((6, 8), (0, 1)),
        ((6, 8, 3), (0, 1)),
        ((6, 8, 9), (0, 1)),
        ((2, 32, 32, 16), (1, 2)),
        ((3, 6, 8), (1, 2)),
        ((8, 8, 8), (1, 2)),
        ((9, 9, 9), (1, 2)),
    ],
)
def test_the_plane_of_an_array(shape, plane):
    assert plane_of(shape) == plane


def test_an_image_is_drawn_one_channel_at_a_time():
    lines = drawn()
    assert lines[0].split() == ["return", "[2,4,0]", "image"]
    assert lines[2].split() == ["[:,:,0]", "[:,:,2]"]
    marked = [line.split()[0] for line in lines if "[*]" in line]
    assert marked == ["1", "2"]
    assert lines[5].endswith("1 [ ][ ][ ][ ][*][ ]")


def test_the_axes_can_be_chosen():
    lines = drawn(axes=(1, 0))
    (row,) = [line for line in lines if "[*]" in line]
    assert row.startswith("4 [ ][ ][*][ ][ ] ")
    assert row.endswith("4 [ ][*][ ][ ][ ]")
    assert drawn(axes=(-2, -1))[0].startswith("return x=0,y=4,z=2")


@pytest.mark.parametrize("axes", [(1, 1), (0, 3), (2, -1)])
def test_axes_that_no_array_has_are_refused(axes):
    with pytest.raises(MatrixlogError, match="not two different axes"):
        drawn(axes=axes)
