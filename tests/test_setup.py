"""The set-up scripts, with stand-ins for Python and apt-get so that nothing is installed."""

import shutil
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parent.parent / "scripts" / "ensure-adapter.sh"


@pytest.fixture
def machine(tmp_path):
    """Runs the script with only these programs. There is an adapter once `driver` exists."""
    for tool in ("sh", "cat", "dirname", "env"):
        (tmp_path / tool).symlink_to(shutil.which(tool) or pytest.skip(f"no {tool}"))

    def run(**programs):
        for name, body in {"python": "test -e driver", "id": "echo 0", **programs}.items():
            path = tmp_path / name.replace("_", "-")
            path.write_text(f"#!/bin/sh\n{body}\n")
            path.chmod(0o755)
        command, env = [tmp_path / "sh", SCRIPT, "python"], {"PATH": str(tmp_path)}
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    return run


def test_with_an_adapter_nothing_is_installed(machine):
    done = machine(python="true", apt_get="echo called >&2")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_without_one_it_says_so_and_installs_mesa(machine):
    done = machine(apt_get='case "$*" in *install*mesa-vulkan-drivers*) : >driver; esac')
    assert done.returncode == 0
    assert "no Vulkan, Metal or DX12 adapter" in done.stdout


@pytest.mark.parametrize("programs", [{}, {"apt_get": "false"}, {"apt_get": ":", "id": "echo 9"}])
def test_where_it_cannot_install_it_says_what_to_install(machine, programs):
    done = machine(**programs)
    assert done.returncode == 1
    assert "dnf install mesa-vulkan-drivers" in done.stderr
