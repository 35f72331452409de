"""What the train and classify commands share."""

import argparse
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpu_ports.common.errors import InputError
from gpu_ports.common.files import whole_file
from gpu_ports.common.terminal import console


def positive(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


@contextmanager
def producing(output: str, *inputs: str) -> Iterator[Path]:
    """A draft of `output`, which may not be one of `inputs`. Prints warnings as plain lines."""
    for path in inputs:
        if os.path.exists(path) and os.path.exists(output) and os.path.samefile(path, output):
            raise InputError(f"{output} is also an input: choose another output")
    with warnings.catch_warnings(), whole_file(output) as draft:
        warnings.showwarning = lambda message, *_, **__: console(stderr=True).print(
            f"gpu-ports: warning: {message}", soft_wrap=True
        )
        yield draft
