"""The pytest plugin: the adapter in the header and as an option, and reports whole in failures.

pytest loads it in every run, so it imports nothing heavy and leaves other projects' runs alone.
"""

import itertools
import os
import sys
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

_VARIABLE = "MATRIXLOG_ADAPTER"
_MOST_FILES = 200  # Searched for an import of matrixlog. More would delay large projects' runs.
_SKIPPED = ("venv", "node_modules", "site-packages", "build", "dist", "__pycache__")


def pytest_addoption(parser: pytest.Parser) -> None:
    words = "run WGSL on the adapter whose name or type holds this, such as llvmpipe or DiscreteGPU"
    parser.getgroup("matrixlog").addoption("--matrixlog-adapter", metavar="NAME", help=words)
    parser.addini("matrixlog_adapter", words)


def _chosen(config: pytest.Config) -> str:
    given = config.getoption("matrixlog_adapter") or os.environ.get(_VARIABLE)
    return str(given or config.getini("matrixlog_adapter"))


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    # In the environment, the choice also reaches xdist's workers and the tests' subprocesses.
    if name := _chosen(config):
        patch = pytest.MonkeyPatch()
        patch.setenv(_VARIABLE, name)
        config.add_cleanup(patch.undo)


def _test_files(config: pytest.Config) -> Iterator[Path]:
    for argument in config.args:
        path = config.invocation_params.dir / argument.partition("::")[0]
        if path.is_file():
            yield path
        for folder, inner, names in os.walk(path):
            inner[:] = [name for name in inner if name[0] != "." and name not in _SKIPPED]
            yield from (Path(folder, n) for n in names if "test" in n and n.endswith(".py"))


def _imports_matrixlog(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            head = file.read(4096)
    except OSError:
        return False
    return b"import matrixlog" in head or b"from matrixlog" in head


def pytest_report_header(config: pytest.Config) -> str | None:
    """Looks for an adapter only if one was asked for or a test file imports matrixlog."""
    files = itertools.islice(_test_files(config), _MOST_FILES)
    if not _chosen(config) and not any(map(_imports_matrixlog, files)):
        return None
    from matrixlog.gpu.adapter import choose, describe
    from matrixlog.model.errors import MatrixlogError

    try:
        return f"matrixlog: {describe(choose())}"
    except MatrixlogError as error:
        return f"matrixlog: {error}"


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, Any, None]:
    """Shows the reports that a failed test holds in its variables, as after `assert report.ok`."""
    result = (yield).get_result()
    module = sys.modules.get("matrixlog.check.report")
    if not (module and result.failed and call.excinfo):
        return
    if isinstance(call.excinfo.value, module.NotEquivalent):  # Its message has the maps.
        return
    values = (value for entry in call.excinfo.traceback for value in entry.locals.values())
    reports = {id(value): value for value in values if type(value) is module.Report}
    for report in reports.values():
        result.sections.append(("matrixlog report", str(report)))
