from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def shared():
    """Finds a path under ../shared, the reference data kept beside the checkout, or skips."""

    def find(name):
        path = ROOT.parent / "shared" / name
        if not path.exists():
            pytest.skip(f"../shared/{name} is absent: it comes from outside the project")
        return path

    return find


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs `matrixlog ARGS` in this process and gives (status, stdout, stderr)."""
    from matrixlog.cli import main

    for name in ("COLUMNS", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)

    def run(*args):
        capsys.readouterr()
        status = main([str(arg) for arg in args])
        return (status, *capsys.readouterr())

    return run
