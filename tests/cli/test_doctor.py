import os
import sys

import pytest

import matrixlog as ml
from matrixlog.gpu.clock import describe_clock, nvidia_clocks


def test_doctor_names_the_adapter_its_limits_and_defects(cli):
    status, out, _ = cli("doctor")
    gpu = ml.device()
    assert status == 0
    assert gpu.name in out
    assert f"{gpu.limits['max-storage-buffer-binding-size']:,}" in out
    assert ("Long loops are cut" in out) == gpu.cuts_loops
    assert ("clock" in out) != gpu.software
    if gpu.software:
        assert "remainder" not in out
        assert "in no fixed order" in " ".join(out.split())


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is a shell script")
def test_the_clock_is_read_from_nvidia_smi(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.fspath(tmp_path))
    assert "of most GPUs falls" in describe_clock("H100", nvidia_clocks())
    program = tmp_path / "nvidia-smi"
    program.write_text("#!/bin/sh\necho 'Old, [N/A], [N/A]'; echo 'H100, 345, 1980'\n")
    program.chmod(0o755)
    assert "at 345 of 1,980 MHz" in describe_clock("H100", nvidia_clocks())
