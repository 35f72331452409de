"""Which entry points ship, and which of them a run has dispatched."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import matrixlog as ml
from gpu_ports.common.kernels import ROOT, source_of

INDEXING_WGSL = "../matrixlog/gpu/indexing.wgsl"
"""The kernels of `array[indices]`. They count as those of the port `gather`."""
_ENTRY = re.compile(r"@compute\b[^{]*?\bfn\s+(\w+)")
_COMMENT = re.compile(r"//.*")


class EntryPoint(NamedTuple):
    file: str
    name: str


@cache
def _files() -> dict[str, str]:
    names = sorted(path.relative_to(ROOT).as_posix() for path in ROOT.rglob("*.wgsl"))
    return {name: source_of(name) for name in [*names, INDEXING_WGSL]}


def shipped(folder: str) -> list[EntryPoint]:
    """The entry points in the WGSL files of a folder of gpu_ports."""
    prefix = INDEXING_WGSL if folder == "gather" else f"{folder}/"
    return [
        EntryPoint(file, name)
        for file, text in _files().items()
        if file.startswith(prefix)
        for name in _ENTRY.findall(_COMMENT.sub("", text))
    ]


def dispatched_by(work: Callable[[], Any]) -> set[EntryPoint]:
    """Runs `work`, and gives the entry points that it dispatched from files left as they ship."""
    with ml.capture() as run:
        work()
    ran = {(each.entry, each.source.text) for each in run.dispatches if all(each.workgroups)}
    return {
        EntryPoint(file, name)
        for name, module in ran
        for file, text in _files().items()
        if text in module and name in _ENTRY.findall(text)
    }
