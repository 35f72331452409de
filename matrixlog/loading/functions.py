"""Loading `FILE.py:FUNC`."""

import importlib
import importlib.util
import inspect
import itertools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from matrixlog.model.errors import MatrixlogError
from matrixlog.support.files import StrPath, read_bytes
from matrixlog.support.nearest import no_such


class LoadError(MatrixlogError, ValueError):
    """A function or its arguments could not be found or made."""


class UserCodeError(MatrixlogError):
    """The user's own code raised. Their exception is the `__cause__`."""


@contextmanager
def user_code(doing: str) -> Iterator[None]:
    """Marks what the block raises, `sys.exit` included, as the user's."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (Exception, SystemExit) as error:
        raise UserCodeError(f"{doing} raised {type(error).__name__}") from error


@dataclass(frozen=True)
class UserFunction:
    """A function, with the file that it was asked for in."""

    path: Path
    name: str
    function: Callable[..., Any]
    module: ModuleType


def names_function(text: str) -> bool:
    """Whether `text` is meant as `FILE.py:FUNC`, even if `:FUNC` was forgotten."""
    return _is_python(text) or _is_python(text.rpartition(":")[0])


def _is_python(path: str) -> bool:
    return path.lower().endswith(".py")


def load_target(text: str) -> UserFunction:
    """Loads `FILE.py:FUNC`."""
    if not names_function(text):
        raise LoadError(f"expected FILE.py:FUNC, such as pool.py:pool, not {text!r}")
    if _is_python(text):
        known = ", ".join(_function_names(load_module(text))) or "none"
        raise LoadError(f"name the function too, as {text}:FUNC. Its functions: {known}")
    path, _, name = text.rpartition(":")
    return load_function(path, name)


def load_function(path: StrPath, name: str) -> UserFunction:
    """Loads a function, or `object.method`, from a Python file."""
    module = load_module(path)
    found: Any = module
    for part in name.split("."):
        if not hasattr(found, part):
            raise LoadError(f"{path} has " + no_such("function", name, _function_names(module)))
        found = getattr(found, part)
    if not callable(found):
        raise LoadError(f"{name} in {path} is of type {type(found).__name__}, not a function")
    return UserFunction(Path(path).resolve(), name, found, module)


def _function_names(module: ModuleType) -> list[str]:
    return [
        name
        for name, value in vars(module).items()
        if callable(value)
        and not inspect.isclass(value)
        and getattr(value, "__module__", None) == module.__name__
        and name.partition("_")[0] != "inputs"
    ]


class _FreshLoader(SourceFileLoader):
    """Compiles the text that it was given: cached bytecode can miss an edit within a second."""

    def __init__(self, name: str, path: Path, text: bytes) -> None:
        super().__init__(name, str(path))
        self.text = text

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.text, self.path)


def load_module(path: StrPath) -> ModuleType:
    """Runs a Python file as a module, once for each version of its text.

    As under `python FILE.py`, it can import the files beside it; a file inside a package can also
    import from that package. Files of the same name in different folders stay apart.
    """
    text = read_bytes(path)
    file = Path(path).resolve()
    for module in list(sys.modules.values()):
        loader = _loader_of(module)
        if loader and loader.path == str(file) and loader.text == text:
            return module

    with user_code(f"importing {path}"):
        _make_siblings_importable(file.parent)
        package = _package_of(file)
        name = f"{package}.{file.stem}" if package else file.stem.replace(".", "_")
        if package and _is_from(sys.modules.get(name), file) and not _loader_of(sys.modules[name]):
            return sys.modules[name]
        return _run(file, _free_name(name), text)


def _run(file: Path, name: str, text: bytes) -> ModuleType:
    loader = _FreshLoader(name, file, text)
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _loader_of(module: object) -> _FreshLoader | None:
    loader = getattr(module, "__dict__", {}).get("__loader__")
    return loader if isinstance(loader, _FreshLoader) else None


def _is_from(module: ModuleType | None, file: Path) -> bool:
    origin = getattr(module, "__file__", None)
    return origin is not None and Path(origin).resolve() == file


def _free_name(name: str) -> str:
    names = itertools.chain([name], (f"{name}_{n}" for n in itertools.count(2)))
    return next(n for n in names if n not in sys.modules and n not in sys.stdlib_module_names)


def _package_of(file: Path) -> str:
    """Imports the package that holds `file` and names it; "" if there is none to import."""
    folders = list(itertools.takewhile(lambda p: (p / "__init__.py").is_file(), file.parents))
    if not folders or not all(folder.name.isidentifier() for folder in folders):
        return ""
    if str(folders[-1].parent) not in sys.path:
        sys.path.insert(0, str(folders[-1].parent))
    name = ".".join(folder.name for folder in reversed(folders))
    return name if _is_from(importlib.import_module(name), folders[0] / "__init__.py") else ""


def _make_siblings_importable(folder: Path) -> None:
    if (folder / "__init__.py").is_file():
        # Last, since a package's modules are often named like top-level ones.
        if str(folder) not in sys.path:
            sys.path.append(str(folder))
        return
    # One process, such as pytest, may load several folders that each have a `helpers.py`.
    loaders = filter(None, map(_loader_of, list(sys.modules.values())))
    others = {Path(loader.path).parent for loader in loaders} - {folder}
    for sibling in folder.glob("*.py"):
        if any(_is_from(sys.modules.get(sibling.stem), other / sibling.name) for other in others):
            sys.modules[_free_name(sibling.stem)] = sys.modules[sibling.stem]
            del sys.modules[sibling.stem]
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    importlib.invalidate_caches()
