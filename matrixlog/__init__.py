"""Trace a CPU loop cell by cell and check a WGSL kernel against it.

The public names load on first use, so that importing this package imports neither NumPy nor wgpu.
"""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matrixlog.check.checker import Checker as Checker
    from matrixlog.check.checker import assert_equivalent as assert_equivalent
    from matrixlog.check.checker import check as check
    from matrixlog.check.launch import Launch as Launch
    from matrixlog.check.pair import Pair as Pair
    from matrixlog.check.report import Report as Report
    from matrixlog.check.report import Waiver as Waiver
    from matrixlog.draft.drafter import Drafter as Drafter
    from matrixlog.draft.drafter import draft as draft
    from matrixlog.draft.runtime.call import DraftCall as DraftCall
    from matrixlog.gpu import DeviceArray as DeviceArray
    from matrixlog.gpu import Kernel as Kernel
    from matrixlog.gpu import device as device
    from matrixlog.gpu.logging.capture import capture as capture
    from matrixlog.log import MatrixLog as MatrixLog
    from matrixlog.model.errors import DraftError as DraftError
    from matrixlog.model.errors import MatrixlogError as MatrixlogError
    from matrixlog.trace import Trace as Trace
    from matrixlog.trace import explain as explain
    from matrixlog.trace import load as load
    from matrixlog.tracer import trace as trace

_HOMES = {
    "Checker": "matrixlog.check.checker",
    "DeviceArray": "matrixlog.gpu",
    "DraftCall": "matrixlog.draft.runtime.call",
    "DraftError": "matrixlog.model.errors",
    "Drafter": "matrixlog.draft.drafter",
    "Kernel": "matrixlog.gpu",
    "Launch": "matrixlog.check.launch",
    "MatrixLog": "matrixlog.log",
    "MatrixlogError": "matrixlog.model.errors",
    "Pair": "matrixlog.check.pair",
    "Report": "matrixlog.check.report",
    "Trace": "matrixlog.trace",
    "Waiver": "matrixlog.check.report",
    "assert_equivalent": "matrixlog.check.checker",
    "capture": "matrixlog.gpu.logging.capture",
    "check": "matrixlog.check.checker",
    "device": "matrixlog.gpu",
    "draft": "matrixlog.draft.drafter",
    "explain": "matrixlog.trace",
    "load": "matrixlog.trace",
    "trace": "matrixlog.tracer",
}


class _Package(ModuleType):
    """Loads public names on demand and keeps them ahead of the submodules of the same name."""

    def __getattr__(self, name: str) -> object:
        if name == "__all__":
            return sorted(_HOMES)
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = getattr(importlib.import_module(_HOMES[name]), name)
        setattr(self, name, value)
        return value

    def __setattr__(self, name: str, value: object) -> None:
        # Importing the submodule `matrixlog.trace` assigns it here, over the function `trace`.
        if not (name in _HOMES and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted(_HOMES)


sys.modules[__name__].__class__ = _Package
