"""Take 2x2 pooling from a CPU loop, through its map, to a checked kernel, a test and a draft.

Every step is a real command, run in a temporary folder on the adapter that `doctor` names.
"""

import argparse
import contextlib
import importlib.util
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from rich.text import Text

from matrixlog.cli import dispatch
from matrixlog.cli.output import Output
from matrixlog.loading.functions import load_target
from matrixlog.loading.inputs import Inputs
from matrixlog.model.errors import MatrixlogError
from matrixlog.render.phrases import paragraph
from matrixlog.support.process import CLEAN, FOUND_ERRORS

EXAMPLE = "matrixlog demo"

_FILES = ("pool.py", "pool_wrong.wgsl", "pool.wgsl")


def configure(parser: argparse.ArgumentParser) -> None:
    """The demo takes no arguments."""


def run(args: argparse.Namespace, output: Output) -> int:
    # A wheel carries a copy of the checkout's examples.
    shipped = Path(__file__).with_name("demo_files")
    origin = shipped if shipped.is_dir() else Path(__file__).parents[2] / "examples"
    with tempfile.TemporaryDirectory(prefix="matrixlog-") as folder, contextlib.chdir(folder):
        for name in _FILES:
            shutil.copy(origin / name, name)
        _Walk(output).run()
    return CLEAN


class _Walk:
    def __init__(self, output: Output) -> None:
        self.output = output

    def run(self) -> None:
        self.say("1. A loop, as it was written for the CPU.")
        self.list_file("pool.py")
        target = load_target("pool.py:pool")
        arrays = Inputs(target).make()
        target.function(**arrays)
        self.output.print(f"pool() leaves filters = {arrays['filters'].astype(int).tolist()}\n")

        self.say("2. Its map: the inputs that each output needs.")
        self.command("show pool.py:pool --from weights --all")

        self.say("3. A first try at the kernel is caught.")
        self.list_file("pool_wrong.wgsl")
        self.command("check pool.py:pool pool_wrong.wgsl --workgroups 1,1,1", FOUND_ERRORS)

        self.say("4. With 2 * id.x, as the map says, it passes.")
        self.command("check pool.py:pool pool.wgsl --workgroups 1,1,1")

        self.say("5. A generated test keeps it that way.")
        self.command("gen-tests pool.py:pool pool.wgsl --workgroups 1,1,1 -o test_pool.py")
        self.list_file("test_pool.py")
        self.run_test("test_pool.py")

        self.say("6. Or let matrixlog write the kernel, for every size.")
        self.command("draft pool.py:pool -o drafted")
        self.list_file("drafted/pool.wgsl")

    def say(self, words: str) -> None:
        self.output.print(paragraph(words, self.output.width, "bold magenta").append("\n"))

    def echo(self, line: str) -> None:
        self.output.print(Text(f"$ {line}", "bold"))
        sys.stdout.flush()

    def list_file(self, name: str) -> None:
        self.echo(f"cat {name}")
        self.output.print(Path(name).read_text("utf-8"))

    def command(self, line: str, expected: int = CLEAN) -> None:
        self.echo(f"matrixlog {line}")
        if (status := dispatch(shlex.split(line))) != expected:
            raise MatrixlogError(
                f"the demo stopped: that step gave status {status}, not {expected}"
            )
        self.output.print()

    def run_test(self, name: str) -> None:
        if importlib.util.find_spec("pytest") is None:
            self.output.print("pytest is not installed, so the test was written but not run.")
            return
        self.echo(f"pytest -q {name}")
        if subprocess.run([sys.executable, "-m", "pytest", "-q", name], check=False).returncode:
            raise MatrixlogError("the demo stopped: the generated test failed")
