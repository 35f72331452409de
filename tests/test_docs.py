"""Runs what the manual shows, and compares what it prints.

In a `console` block, each `$ matrixlog` line must print the lines below it; a line of `...` stands
for any lines. A `python` block that is directly followed by a `text` block must print that text.
"""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = ["README.md", "docs/maps.md", "docs/matrixlog-js.md", "docs/commands.md"]
PAGES += ["docs/checking.md", "docs/findings.md", "docs/generated-tests.md"]
PAGES += ["docs/tutorial.md", "docs/tracing.md", "docs/verdicts.md"]
PAGES += ["docs/ports/scan.md", "docs/ports/compaction.md", "docs/ports/sort.md"]
BODY = r"((?:(?!```).*\n)*)"


def found(pattern):
    return [
        pytest.param(*match.groups(), id=f"{page}:{text.count(chr(10), 0, match.start()) + 1}")
        for page in PAGES
        for text in [(ROOT / page).read_text("utf-8")]
        for match in re.finditer(pattern, text, re.MULTILINE)
    ]


def assert_shows(printed, shown):
    lines = [line.rstrip() for line in shown.strip("\n").splitlines()]
    pattern = "".join(r"(?:.*\n)*" if line == "..." else re.escape(line) + "\n" for line in lines)
    printed = "".join(line.rstrip() + "\n" for line in printed.strip("\n").splitlines())
    assert re.fullmatch(pattern, printed), printed


@pytest.fixture(autouse=True)
def beside_the_examples(tmp_path, monkeypatch):
    for folder in ("examples", "tests/cases"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / "gpu_ports").symlink_to(ROOT / "gpu_ports")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())


@pytest.mark.parametrize("session", found(rf"^```console\n{BODY}```"))
def test_commands(cli, session):
    for step in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]:
        line, _, shown = step.partition("\n")
        program, *args = shlex.split(line)
        assert program == "matrixlog"
        status, out, err = cli(*args)
        assert status != 2, err
        assert_shows(out, shown)


@pytest.mark.parametrize(("code", "shown"), found(rf"^```python\n{BODY}```\n\n```text\n{BODY}```"))
def test_code(capsys, code, shown):
    path = Path("snippet.py").resolve()
    path.write_text(code, encoding="utf-8")
    exec(compile(code, path, "exec"), {"__name__": "snippet"})
    assert_shows(capsys.readouterr().out, shown)
