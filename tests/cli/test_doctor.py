import matrixlog as ml


def test_doctor_names_the_adapter_its_limits_and_defects(cli):
    status, out, _ = cli("doctor")
    gpu = ml.device()
    assert status == 0
    assert gpu.name in out
    assert f"{gpu.limits['max-storage-buffer-binding-size']:,}" in out
    assert ("Long loops are cut" in out) == gpu.cuts_loops
    assert "remainder" not in out
