"""What the train and classify commands share."""

import argparse
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from gpu_ports.common.errors import InputError
from gpu_ports.common.terminal import console
from matrixlog.support.files import StrPath


def positive(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def axis_letters(text: str) -> str:
    axes = text.lower()
    if not {"y", "x"} <= set(axes) <= set("tzyxc") or len(set(axes)) < len(axes):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not axes such as zyx or tcyx: y and x, and any of t, z and c, once each"
        )
    return axes


def refuse_overwriting(output: StrPath, inputs: Iterable[str]) -> None:
    """Raise InputError if `output` is one of `inputs`, or the Zarr folder that holds one."""
    for path in inputs:
        if os.path.exists(output) and any(
            each.exists() and each.samefile(output) for each in (Path(path), *Path(path).parents)
        ):
            raise InputError(f"{os.fspath(output)} is also an input: choose another output")


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Prints warnings as plain lines."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: console(stderr=True).print(
            f"gpu-ports: warning: {message}", soft_wrap=True
        )
        yield
