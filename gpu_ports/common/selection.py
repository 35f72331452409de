"""Choosing among the ports on the command line."""

import importlib
from collections.abc import Collection, Iterable
from types import ModuleType

from gpu_ports.common.errors import InputError


def module_of(port: str, name: str) -> ModuleType:
    return importlib.import_module(f"gpu_ports.{port}.{name}")


def spelled(name: str) -> str:
    """Hyphens and underscores are the same in a typed name."""
    return name.replace("-", "_").lower()


def refuse_unknown(what: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if spelled(name) not in map(spelled, known):
            raise InputError(f"no {what} named {name!r}. Choose from: {', '.join(known)}")
