"""Checks what a stretch of this process does through wgpu-py itself, as `sanitize` does."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from wgpu.backends.wgpu_native import _api as native

from matrixlog.analysis.accesses.merging import merged
from matrixlog.gpu.commands import OUR_LABEL
from matrixlog.gpu.logging.dispatch import Dispatch
from matrixlog.gpu.sanitize.intercept import intercepting
from matrixlog.gpu.sanitize.listener import Listener
from matrixlog.gpu.sanitize.patches import Patches, calling_line
from matrixlog.model.findings import Finding
from matrixlog.model.recording import Source


class Watched(Listener):
    def __init__(self) -> None:
        super().__init__(sparse=True)
        self.findings: list[tuple[Source, Finding]] = []
        self.dispatches = 0
        """Those that were checked."""
        self.unchecked: dict[str, None] = {}
        """Why others could not be."""

    def checked(self, dispatch: Dispatch) -> None:
        self.dispatches += 1
        for finding in dispatch.findings:
            self.found(dispatch.source, finding)

    def found(self, source: Source, finding: Finding) -> None:
        self.findings = merged([*self.findings, (source, finding)])

    def skipped(self, reason: str) -> None:
        self.unchecked[reason] = None


@contextmanager
def watching_wgpu() -> Iterator[Watched]:
    """Log the dispatches that any thread makes through wgpu-py until the block ends.

    Only those whose pipeline and bindings were made inside such a block can be logged.
    """
    watched = Watched()
    with intercepting(watched):
        yield watched


@contextmanager
def noticing_wgpu() -> Iterator[list[str]]:
    """Collect the lines that begin a compute pass through wgpu-py itself, and change nothing.

    It tells at no cost whether code that calls a `Kernel` also needs `watching_wgpu`.
    """
    lines: list[str] = []
    with Patches() as patches:

        @patches.around(native.GPUCommandEncoder)
        def begin_compute_pass(original: Any, encoder: Any, **arguments: Any) -> Any:
            if encoder.label != OUR_LABEL:
                lines.append(calling_line())
            return original(encoder, **arguments)

        yield lines
