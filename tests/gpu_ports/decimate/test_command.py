import errno
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from numpy.lib import recfunctions

from gpu_ports.cli import main
from gpu_ports.decimate import decimate, read_ply, write_ply
from gpu_ports.decimate.cpu import CpuScene


@pytest.fixture
def folder(tmp_path, monkeypatch, splats):
    monkeypatch.chdir(tmp_path)
    write_ply("in.ply", splats)
    (tmp_path / "out.ply").write_text("earlier")
    return tmp_path


def assert_untouched(folder):
    assert sorted(os.listdir(folder)) == ["in.ply", "out.ply"]
    assert (folder / "out.ply").read_text() == "earlier"


@pytest.mark.parametrize(("device", "keep"), [("gpu", "25%"), ("cpu", "100")])
def test_it_ends_with_counts_time_and_mass(device, keep, folder, splats, capsys):
    assert main(["decimate", "in.ply", "out.ply", "--keep", keep, "--device", device]) == 0
    out, err = capsys.readouterr()
    assert re.fullmatch(
        r"400 -> 100 splats in [\d.]+ s \(3 rounds on .+\)\ntotal mass .*: [-+][\d.]+%\n", out
    )
    assert err.startswith("reading\nround 1, 400 splats\n") and err.endswith("writing\n")
    np.testing.assert_array_equal(read_ply("out.ply"), decimate(splats, 100, device=device))


def test_text_becomes_binary_with_its_comments(folder, splats, capsys):
    columns = "".join(f"property double {name}\n" for name in splats.dtype.names)
    rows = "".join(" ".join(map(repr, row)) + "\n" for row in splats.tolist())
    (folder / "in.ply").write_text(
        f"ply\nformat ascii 1.0\ncomment CC BY\nelement vertex 400\n{columns}"
        f"element camera 1\nproperty float focal\nend_header\n{rows}35\n"
    )
    assert main(["decimate", "in.ply", "out.ply", "--keep", "100%"]) == 0
    start = b"ply\nformat binary_little_endian 1.0\ncomment CC BY\nelement vertex 400\n"
    assert (folder / "out.ply").read_bytes().startswith(start + columns.encode())
    assert read_ply("out.ply").tolist() == splats.tolist()
    assert "and not: camera" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("absent.ply out.ply --keep 5", "cannot read absent.ply: No such file"),
        (". out.ply --keep 5", "cannot read .: Is a directory"),
        ("in.ply absent/out.ply --keep 5", "cannot write absent/out.ply"),
        ("in.ply out.ply --keep 0.5", "--keep: must be a count such as"),
    ],
)
def test_bad_arguments(words, message, folder, capsys):
    assert main(["decimate", *words.split()]) == 2
    assert message in capsys.readouterr().err
    assert_untouched(folder)


def test_a_stall_writes_nothing(folder, splats, capsys):
    write_ply("in.ply", splats[:1].repeat(500))
    assert main(["decimate", "in.ply", "out.ply", "--keep", "50%"]) == 2
    assert "error: the matching stalled" in capsys.readouterr().err
    assert_untouched(folder)


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (OSError(errno.ENOSPC, "No space left"), 2, "cannot write out.ply: No space left"),
        (KeyboardInterrupt(), 130, "interrupted"),
    ],
)
def test_a_failure_while_writing_leaves_nothing(
    error, status, message, folder, monkeypatch, capsys
):
    def fail(*_):
        raise error

    monkeypatch.setattr(CpuScene, "read", fail)
    assert main(["decimate", "in.ply", "out.ply", "--keep", "9", "--device", "cpu"]) == status
    assert message in capsys.readouterr().err
    assert_untouched(folder)


def test_without_an_adapter(folder, splats):
    def run(*words):
        command = [sys.executable, "-m", "gpu_ports", "decimate", "in.ply", "out.ply", "--keep=9"]
        environment = {**os.environ, "MATRIXLOG_ADAPTER": "no such adapter"}
        done = subprocess.run([*command, *words], env=environment, capture_output=True, text=True)
        return done.returncode, done.stderr

    status, err = run()
    assert status == 2 and "No adapter matches" in err
    assert run("--device=cpu")[0] == 0
    write_ply("in.ply", recfunctions.drop_fields(splats, "rot_1"))
    status, err = run()
    assert status == 2 and "in.ply lacks the column rot_1" in err


def test_without_scipy(folder, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "scipy.spatial", None)
    assert main(["decimate", "in.ply", "out.ply", "--keep", "9", "--device", "cpu"]) == 2
    assert "pip install 'matrixlog[splats]'" in capsys.readouterr().err
