import os
import subprocess
import sys

import pytest

from gpu_ports.cli import COMMANDS
from gpu_ports.verify import tasks

PROGRAM = [sys.executable, "-m", "gpu_ports"]


def test_help_lists_the_commands_and_loads_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *PROGRAM[1:], "--help"], capture_output=True, text=True
    )
    assert done.returncode == 0
    assert all(name in done.stdout for name in COMMANDS) and "example:" in done.stdout
    assert not any(name in done.stderr for name in ("numpy", "wgpu", "rich"))


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help_with_an_example(gpu_ports, name):
    status, out, _ = gpu_ports(name, "--help")
    assert status == 0
    assert f"example:\n  gpu-ports {name}" in out


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("", "required: COMMAND"),
        ("verfy", "no command named 'verfy'; did you mean 'verify'?"),
        ("verify scna", "no port named 'scna'; did you mean 'scan'? Choose from: scan, "),
        ("verify --seed -1", "not a whole number"),
        ("verify --jobs 0", "from 1 up"),
        ("bench scna", "no port or benchmark named 'scna'"),
        ("bench scan --only cube", "no contender named 'cube'"),
        ("bench --sizes 10,many", "'many' is not a whole number"),
        ("bench --sizes 2^99999", "from 1 to 2^32"),
        ("bench scan -o /dev/null/results", "/dev/null/results"),
    ],
)
def test_bad_arguments_give_status_2(gpu_ports, args, message):
    status, out, err = gpu_ports(*args.split())
    assert (status, out) == (2, "")
    assert message in err


def test_ctrl_c_leaves_no_traceback(gpu_ports, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(tasks, "run_case", interrupt)
    status, _, err = gpu_ports("verify", "scan")
    assert (status, err.strip()) == (130, "gpu-ports: interrupted")


@pytest.mark.parametrize("width", [30, 66, 72, 80])
def test_a_narrow_terminal_without_colour_keeps_every_word(gpu_ports, monkeypatch, width):
    for name, value in {"COLUMNS": str(width), "FORCE_COLOR": "1", "NO_COLOR": "1"}.items():
        monkeypatch.setenv(name, value)
    status, out, _ = gpu_ports("bench", "sort", "--sizes", "12345", "--only", "NumPy")
    assert status == 0 and "\x1b" not in out and "\N{HORIZONTAL ELLIPSIS}" not in out
    assert max(map(len, out.splitlines())) <= width and "12,345" in out and "right" in out


def test_a_closed_pipe_is_silent():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*PROGRAM, "bench", "sort"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_no_adapter_is_status_2():
    env = {**os.environ, "MATRIXLOG_ADAPTER": "no such adapter"}
    done = subprocess.run([*PROGRAM, "verify"], env=env, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.startswith("gpu-ports: error: No adapter matches")
