"""The errors of compiling and running WGSL."""

from matrixlog.model.errors import MatrixlogError
from matrixlog.model.findings import Finding
from matrixlog.model.recording import Source


class ShaderError(MatrixlogError, ValueError):
    """The WGSL cannot be read, is invalid, or lacks what was asked of it."""


class BindingError(MatrixlogError, ValueError):
    """A binding is missing, surplus or empty, or its value cannot go to or from the device."""


class MissingSizeError(BindingError, TypeError):
    """A call has neither `workgroups` nor `invocations`. Python calls that a TypeError."""


class LayoutError(BindingError):
    """Host data does not fit its WGSL type. `findings` has an entry for each such binding."""

    source: Source | None = None
    """The module that the findings' lines are in."""

    def __init__(self, *findings: Finding) -> None:
        super().__init__(*findings)
        self.findings = findings

    def __str__(self) -> str:
        return "\n".join(finding.message for finding in self.findings)


class BadIndexError(MatrixlogError, IndexError):
    """An array of indices into a DeviceArray had one out of bounds."""


class LimitError(MatrixlogError, ValueError):
    """A limit of the adapter, or a stated limit of matrixlog, would be exceeded."""


class DeviceError(MatrixlogError, RuntimeError):
    """The device was lost, ran out of memory, or failed in another way."""


class NoAdapterError(DeviceError):
    """There is nothing to run WGSL on. The message says what to install."""


class LoopCutError(DeviceError):
    """The software driver ended a loop early, so the results cannot be trusted."""
