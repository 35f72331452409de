"""Loading the ports' WGSL, and sizing its dispatches."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path

import matrixlog as ml
from gpu_ports.common.unroll import unrolled

_ROOT = Path(__file__).parent.parent
_MAX_WORKGROUPS = 65535  # Along one axis, on any adapter.

Edit = tuple[str, str, str]
"""A file, text that stands in it once, and what to put there instead."""
_edit: ContextVar[Edit | None] = ContextVar("edit", default=None)


def shader(*files: str, generated: str = "", finite_loops: bool = False) -> ml.Kernel:
    """The module made of `files`, named like "scan/naive.wgsl", and then of `generated`.

    Cached, so call it at each use: a kernel kept elsewhere would escape `edited`.
    WGSL lets declarations stand in any order. Name the main file first, and its line numbers hold.
    On a GPU, marked loops are `unrolled`. `finite_loops` is that of `ml.Kernel`.
    """
    edit = _edit.get()
    return _shader(files, generated, edit if edit and edit[0] in files else None, finite_loops)


@lru_cache(maxsize=128)
def _shader(
    files: tuple[str, ...], generated: str, edit: Edit | None, finite_loops: bool
) -> ml.Kernel:
    texts = {name: (_ROOT / name).read_text(encoding="utf-8") for name in files}
    first = texts[files[0]] if files else None
    if edit:
        name, old, new = edit
        texts[name] = texts[name].replace(old, new)
    text = "\n".join(filter(None, [*texts.values(), generated]))
    if not ml.device().software:  # Lavapipe takes a minute to compile a long logged kernel.
        text = unrolled(text)
    return ml.Kernel(_ROOT / files[0] if text == first else text, finite_loops=finite_loops)


@contextmanager
def edited(file: str, old: str, new: str) -> Iterator[None]:
    """Within the block, `shader` reads `file` with its one `old` replaced by `new`."""
    if (count := (_ROOT / file).read_text(encoding="utf-8").count(old)) != 1:
        raise ml.MatrixlogError(f"{old!r} must stand once in {file}, not {count} times")
    token = _edit.set((file, old, new))
    try:
        yield
    finally:
        _edit.reset(token)


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)


def grid(workgroups: int) -> tuple[int, int]:
    """At least `workgroups`, over two axes where one cannot hold them.

    The kernel numbers them `workgroup_id.y * num_workgroups.x + workgroup_id.x`, and must leave
    the few surplus ones idle.
    """
    rows = max(1, ceil_div(workgroups, _MAX_WORKGROUPS))
    return ceil_div(workgroups, rows), rows
