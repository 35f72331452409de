import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"
BLUR = [f"{EXAMPLES}/blur.py:blur", f"{EXAMPLES}/blur.py:gpu_blur"]


def test_the_demo_goes_from_the_loop_to_a_passing_test(tmp_path):
    command = [sys.executable, "-m", "matrixlog", "demo"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    rest = done.stdout
    for step in (
        "[[14, 22], [46, 54]]",
        "filters x=1,y=1",
        "[X]",
        "gen-tests",
        " passed in ",
        "fn write_",
    ):
        assert step in rest
        rest = rest.partition(step)[2]
    assert not list(tmp_path.iterdir())


def test_both_walks_draw_one_map_and_tell_the_kernels_apart(capsys, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    maps = []
    for name in ("pool_with_log.py", "pool_with_trace.py"):
        runpy.run_path(str(EXAMPLES / name))
        drawn, _, rest = capsys.readouterr().out.partition("CPU: [[14.0, 22.0], [46.0, 54.0]]")
        verdicts = [line.split()[-1] for line in rest.splitlines() if line.startswith("pool")]
        assert verdicts == ["wrong", "right"]
        maps.append(drawn)
    assert maps[0] == maps[1]
    assert maps[0].count("[*]") == 4 + 16


@pytest.mark.parametrize("size", ["1,1", "9,17"])
def test_the_blur_kernel_is_right(cli, size):
    assert cli("check", *BLUR, "--size", size)[0] == 0


def test_the_kernel_has_the_map_of_the_loop(cli):
    on_cpu, on_gpu = (cli("show", target, "--size", "5,6") for target in BLUR)
    assert "9 patterns" in on_cpu[1]
    assert on_gpu == on_cpu


def test_the_blur_of_a_real_image(cli, shared, tmp_path):
    image = pytest.importorskip("PIL.Image").open(shared("data/cell.png"))
    crop = np.asarray(image)[300:428, 350:478].astype(np.float32)
    np.savez(tmp_path / "cell.npz", src=crop)
    inputs = ["--inputs", tmp_path / "cell.npz"]
    assert "interior: 15,876 cells" in cli("show", BLUR[0], *inputs)[1]
    assert cli("check", *BLUR, *inputs)[0] == 0


@pytest.mark.parametrize(("result", "name"), [("sums", "return"), ("1, sums", "return[1]")])
def test_a_result_that_stays_on_the_device_has_a_map(cli, tmp_path, result, name):
    (tmp_path / "port.py").write_text(
        "import matrixlog as ml\nfrom gpu_ports.scan import scan\n"
        f"def port(a):\n    sums = scan(ml.DeviceArray(a), variant='naive')\n    return {result}\n"
    )
    saved = tmp_path / "port.mlog"
    assert cli("trace", tmp_path / "port.py:port", "--arg", "a=u32[5]", "-o", saved)[0] == 0
    status, out, _ = cli("show", saved, "--of", name, "--at", "3")
    assert status == 0 and "[*][*][*][ ][ ]" in out
    assert cli("why", saved, "--of", name, "--at", "3")[0] == 0
