"""Choosing by a typed name: a command, a port, a benchmark."""

import importlib
from collections.abc import Collection, Iterable
from types import ModuleType

from gpu_ports.common.errors import InputError
from matrixlog.support.nearest import no_such


def module_of(port: str, name: str) -> ModuleType:
    return importlib.import_module(f"gpu_ports.{port}.{name}")


def spelled(name: str) -> str:
    """Hyphens and underscores are the same in a typed name."""
    return name.replace("-", "_").lower()


def refuse_unknown(what: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if spelled(name) not in map(spelled, known):
            raise unknown(what, name, known)


def unknown(what: str, name: object, known: Collection[str]) -> InputError:
    return InputError(no_such(what, name, known))
