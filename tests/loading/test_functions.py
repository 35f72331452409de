import sys

import pytest

from matrixlog.loading.functions import LoadError, UserCodeError, load_function, load_target
from matrixlog.support.files import FileError


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def test_folders_with_equally_named_files_stay_apart(tmp_path):
    for n in (1, 2):
        write(tmp_path / f"case {n}/sibling.py", f"N = {n}")
        write(tmp_path / f"case {n}/cpu.py", "from sibling import N\ndef f(): return N")
    results = [load_target(f"{tmp_path}/case {n}/cpu.py:f").function() for n in (1, 2, 1)]
    assert results == [1, 2, 1]


def test_a_file_runs_once_until_it_changes(tmp_path):
    path = write(tmp_path / "twice.py", "def f(): return 1\ndef g(): return 0")
    assert load_function(path, "f").module is load_function(path, "g").module
    write(path, "def f(): return 2\ndef g(): return 0")
    assert load_function(path, "f").function() == 2


def test_a_file_in_a_package_imports_from_it(tmp_path):
    write(tmp_path / "some_package/__init__.py", "")
    write(tmp_path / "some_package/sizes.py", "N = 7")
    path = write(tmp_path / "some_package/loop.py", "from .sizes import N\ndef f(): return N")
    assert load_function(path, "f").function() == 7


def test_a_file_named_like_a_standard_module_does_not_replace_it(tmp_path):
    path = write(tmp_path / "colorsys.py", "def f(): return 1")
    assert load_function(path, "f").module is not sys.modules.get("colorsys")


def test_dataclasses_methods_and_the_main_guard(tmp_path):
    text = (
        "from __future__ import annotations\nimport dataclasses\n"
        "@dataclasses.dataclass\nclass C:\n    n: int\n    def f(self): return self.n\n"
        "c = C(3)\nif __name__ == '__main__': raise SystemExit\n"
    )
    assert load_function(write(tmp_path / "my-loop.v2.py", text), "c.f").function() == 3


@pytest.mark.parametrize(
    ("suffix", "message"),
    [
        (":blurr", "did you mean 'blur'"),
        ("", "name the function too.*Its functions: blur$"),
        (":N", "not a function"),
    ],
)
def test_a_wrong_function_name(tmp_path, suffix, message):
    path = write(tmp_path / "a.py", "N = 1\ndef blur(): pass\ndef inputs(rng): pass")
    with pytest.raises(LoadError, match=message):
        load_target(f"{path}{suffix}")


def test_a_missing_file(tmp_path):
    with pytest.raises(FileError, match=r"cannot read .*absent\.py: No such file"):
        load_target(f"{tmp_path}/absent.py:f")


@pytest.mark.parametrize(
    ("text", "cause"),
    [("1 / 0", ZeroDivisionError), ("def f(:", SyntaxError), ("raise SystemExit(0)", SystemExit)],
)
def test_a_failing_import_is_the_users(tmp_path, text, cause):
    with pytest.raises(UserCodeError) as caught:
        load_function(write(tmp_path / "broken.py", text), "f")
    assert isinstance(caught.value.__cause__, cause)


def test_the_suffix_may_be_in_capitals(tmp_path):
    (tmp_path / "LOOP.PY").write_text("def twice(x):\n    return 2 * x\n")
    assert load_target(f"{tmp_path}/LOOP.PY:twice").function(4) == 8
