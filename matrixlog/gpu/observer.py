"""The hook through which a capture sees what happens on the device."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matrixlog.gpu.array import DeviceArray
    from matrixlog.gpu.dispatch import Dispatch


class Observer:
    """Each method is called just after the act. Host arrays are the caller's own objects."""

    def allocated(self, array: "DeviceArray") -> None:
        """`array` has new memory with arbitrary contents."""

    def uploaded(self, array: "DeviceArray", host: object) -> None:
        """The cells of `host` went to `array`."""

    def downloaded(self, array: "DeviceArray", host: object) -> None:
        """The cells of `array` went to `host`."""

    def copied(self, target: "DeviceArray", source: "DeviceArray") -> None:
        """The cells of `source` went to `target`."""

    def filled(self, array: "DeviceArray") -> None:
        """Every cell of `array` was set to one constant."""

    def dispatched(self, dispatch: "Dispatch") -> None:
        """A kernel ran, and its results are back in any host arrays."""


everywhere: list[Observer] = []
"""The observers of all threads."""
observers: ContextVar[Sequence[Observer]] = ContextVar("observers", default=everywhere)
"""While there are any, kernels run with the access log."""
