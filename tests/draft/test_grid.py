"""Every launch gets a workgroup that adapters accept, and a grid that covers its iterations."""

import itertools
import math

import pytest

import matrixlog as ml
from matrixlog.draft.runtime.grid import fitted

SIZES = [1, 3, 31, 257, 5000, 3_000_000]


def sides_of(dispatch):
    given = dict(dispatch.overrides)
    sides = [given[name] for name in ("LANES_X", "LANES_Y")[: len(dispatch.invocations) - 1]]
    return [*sides, 256 // math.prod(sides)]


def assert_valid(dispatch):
    sides = sides_of(dispatch)
    assert math.prod(sides) == 256 and (len(sides) < 3 or sides[2] <= 64)
    assert all(n % side == 0 < n for n, side in zip(dispatch.invocations, sides, strict=True))


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_a_grid_covers_the_iterations_or_strides_over_them(axes):
    for counts in itertools.product(SIZES, repeat=axes):
        (plain,), strided = fitted(*counts).dispatches, fitted(*counts, strides=True)
        assert_valid(plain)
        assert_valid(strided.dispatches[0])
        assert all(n >= count for n, count in zip(plain.invocations, counts, strict=True))
        assert strided.workgroups * 256 == math.prod(strided.dispatches[0].invocations) <= 2**18


@pytest.mark.parametrize(
    ("axes", "teams", "blocks"), [(2, "x", 0), (2, "y", 0), (3, "x", 0), (3, "y", 0), (3, "y", 8)]
)
def test_teams_cover_the_outputs_and_leave_room_for_their_pieces(axes, teams, blocks):
    along = "xy".index(teams)
    for counts in itertools.product(SIZES, repeat=axes):
        grid = fitted(*counts, teams=teams, pieces=True, blocks=blocks)
        outputs = [n for axis, n in enumerate(counts) if axis != along]
        for each in grid.dispatches:
            assert_valid(each)
            given, covered = dict(each.overrides), list(each.invocations)
            sharing = covered.pop(along) // sides_of(each)[along]
            assert sharing == (1 if "GATHERS" in given else given.get("PIECES", 1))
            assert all(
                n * given.get("BLOCK", 1) >= m for n, m in zip(covered, outputs, strict=True)
            )
        assert len(grid.dispatches) == 1 + ("PIECES" in given)
        assert grid.handed_on == math.prod(outputs) * given.get("PIECES", 0)


def test_no_outputs_need_no_dispatch_but_no_terms_do():
    assert not fitted(0, 5).dispatches
    assert not fitted(7, -2, teams="x").dispatches
    assert fitted(-2, 7, teams="x").dispatches


def test_shapes_follow_the_sizes():
    def shape(*counts, **options):
        return dict(fitted(*counts, **options).dispatches[0].overrides)

    assert shape(3, 10**6)["LANES_X"] == 4
    assert shape(10**6, 1)["LANES_X"] == 256
    assert shape(10**6, 100, teams="y")["LANES_X"] == 256  # Enough outputs: teams of one.
    assert shape(4000, 10**5, teams="x")["LANES_X"] == 32  # A subgroup reads each row.
    assert shape(3, 10**7, teams="y", pieces=True)["PIECES"] > 100
    assert shape(10**6, 100, teams="y", FIXED_D=64)["LANES_X"] == 8  # Long rows: few at a time.
    assert shape(10**6, FIXED_D=3) == {"FIXED_D": 3}
    assert shape(10**6, FIXED_D=1000) == shape(10, FIXED_D=3) == {}


def test_a_loop_whose_strides_would_overflow_is_refused():
    with pytest.raises(ml.DraftError, match="too long for 32-bit indices"):
        fitted(2**31 - 5, strides=True)
