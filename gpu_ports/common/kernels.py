"""Loading the ports' WGSL, and sizing its dispatches."""

from contextlib import AbstractContextManager
from pathlib import Path

import matrixlog as ml
from gpu_ports.common.build import building, cached_per_build, current, is_unrolled
from gpu_ports.common.unroll import unrolled

ROOT = Path(__file__).parent.parent
_MAX_WORKGROUPS = 65535  # Along one axis, on any adapter.


def shader(*files: str, generated: str = "", finite_loops: bool = False) -> ml.Kernel:
    """The module made of `files`, named like "scan/ladder.wgsl", and then of `generated`.

    Call it at each use, or from a function that is `cached_per_build`: a kernel kept elsewhere
    would not follow the current `Build`. WGSL lets declarations stand in any order. Name the main
    file first, and its line numbers hold. `finite_loops` is that of `ml.Kernel`.
    """
    return _shader(files, generated, finite_loops)


@cached_per_build
def _shader(files: tuple[str, ...], generated: str, finite_loops: bool) -> ml.Kernel:
    texts = {name: source_of(name) for name in files}
    first = texts[files[0]] if files else None
    if (edit := current().edit) and edit[0] in texts:
        name, old, new = edit
        texts[name] = texts[name].replace(old, new)
    text = "\n".join(filter(None, [*texts.values(), generated]))
    if is_unrolled():
        text = unrolled(text)
    source = ROOT / files[0] if text == first else text
    # No port reads workgroup memory before writing it, or `verify` would warn.
    return ml.Kernel(source, finite_loops=finite_loops, zero_workgroups=False)


def source_of(file: str) -> str:
    return (ROOT / file).read_text(encoding="utf-8")


def edited(file: str, old: str, new: str) -> AbstractContextManager[None]:
    """Within the block, `shader` reads `file` with its one `old` replaced by `new`."""
    if (count := source_of(file).count(old)) != 1:
        raise ml.MatrixlogError(f"{old!r} must stand once in {file}, not {count} times")
    return building(edit=(file, old, new))


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)


def grid(workgroups: int) -> tuple[int, int]:
    """At least `workgroups`, over two axes where one cannot hold them.

    The kernel numbers them `workgroup_id.y * num_workgroups.x + workgroup_id.x`, and must leave
    the few surplus ones idle.
    """
    if workgroups <= _MAX_WORKGROUPS:
        return workgroups, 1
    rows = ceil_div(workgroups, _MAX_WORKGROUPS)
    return ceil_div(workgroups, rows), rows
