"""A program written against the released commit df5fc51 keeps working."""

import runpy
from pathlib import Path

HERE = Path(__file__).parent


def test_no_released_name_parameter_or_flag_has_gone():
    released = (HERE / "surface.txt").read_text("utf-8").splitlines()
    today = runpy.run_path(str(HERE / "surface.py"))["surface"]()
    assert "matrixlog.Checker takes rtol=" in released
    assert [line for line in released if line not in today] == []
