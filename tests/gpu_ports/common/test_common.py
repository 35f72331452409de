import numpy as np
import pytest

import matrixlog as ml
from gpu_ports.common.errors import require
from gpu_ports.common.files import whole_file
from gpu_ports.common.kernels import edited, grid, shader
from gpu_ports.common.unroll import unrolled

NESTED = """const ROWS = 3u;
@group(0) @binding(0) var<storage, read_write> cells: array<u32>;
@compute @workgroup_size(1) fn main() {
    for (var row = 0u; row < ROWS; row++) { // Unrolled.
        let base = 10u * row; // A stray } in a comment.
        for (var part = 0u; part < 2u; part++) { // Unrolled.
            if row > 0u { cells[2u * row + part] = base + part; }
        }
    }
    cells[0] = 7u;
}"""


def test_unrolling_keeps_the_result_and_the_later_line_numbers():
    text = unrolled(NESTED)
    assert "for" not in text
    assert text.splitlines()[9] == NESTED.splitlines()[9] == "    cells[0] = 7u;"
    cells = np.zeros(6, np.uint32)
    ml.Kernel(text)(cells=cells, workgroups=1)
    assert cells.tolist() == [7, 0, 10, 11, 20, 21]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("= 3u", "= 1u + 2u", "up to ROWS"), ("part = 0u", "part = 1u", "Line 6 is marked")],
)
def test_a_marked_loop_that_cannot_be_unrolled_is_an_error(old, new, message):
    with pytest.raises(ml.MatrixlogError, match=message):
        unrolled(NESTED.replace(old, new))


@pytest.mark.parametrize("count", [1, 65535, 65536, 2**21 + 1, 2**31])
def test_a_grid_has_few_surplus_workgroups(count):
    x, y = grid(count)
    assert max(x, y) <= 65535
    assert count <= x * y < count + y


def test_an_edit_lasts_for_its_block_and_must_match_once():
    files = "scan/ladder.wgsl", "common/cells.wgsl", "scan/operators.wgsl"
    with edited("common/cells.wgsl", "= 256u", "= 32u"):
        assert shader(*files).entry("start").workgroup_size == (32, 1, 1)
    assert shader(*files).entry("start").workgroup_size == (256, 1, 1)
    with pytest.raises(ml.MatrixlogError, match="not 0 times"), edited(files[0], "absent", ""):
        pass


def test_a_draft_replaces_the_file_only_when_whole(tmp_path):
    path = tmp_path / "out.txt"
    with whole_file(path) as draft:
        draft.write_text("old")
    with pytest.raises(KeyboardInterrupt), whole_file(path) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["absent/out.txt", "."])
def test_a_bad_path_is_refused_before_the_work(tmp_path, name):
    with pytest.raises(ml.MatrixlogError, match="cannot write"), whole_file(tmp_path / name):
        pytest.fail("the block ran")


def test_a_missing_extra_is_named():
    with pytest.raises(ImportError, match=r"matrixlog\[bench\]"):
        require("no_such_module", "bench")


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    path = tmp_path / "private.ply"
    path.touch(0o600)
    with whole_file(path) as draft:
        draft.write_text("new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)
