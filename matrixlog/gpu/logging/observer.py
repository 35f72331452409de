"""Observers of the device. While one is attached, kernels run with the access log."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from matrixlog.gpu.array import ArrayObserver, array_observers
from matrixlog.gpu.hooks import Hook
from matrixlog.gpu.kernel import Call, runners
from matrixlog.gpu.logging.calls import run_logged
from matrixlog.gpu.logging.dispatch import Dispatch


class Observer(ArrayObserver):
    """Is told of each transfer and each dispatch, just after it."""

    def dispatched(self, dispatch: Dispatch) -> None:
        """A kernel ran, and its results are back in any host arrays."""


_observers: Hook[Observer] = Hook("observers")


@contextmanager
def observing(*observers: Observer) -> Iterator[None]:
    """Tell `observers` what this thread does on the device until the block ends."""
    with array_observers.attach(*observers), _observers.attach(*observers), runners.attach(_run):
        yield


def observe_everywhere(observer: Observer) -> None:
    """Tell `observer` what any thread does on the device from now on."""
    array_observers.everywhere.append(observer)
    _observers.everywhere.append(observer)
    runners.everywhere.append(_run)


def _run(call: Call) -> Callable[[], None]:
    """Run a call with the log. The result tells the observers, once the device is free."""
    dispatch = run_logged(call)

    def tell() -> None:
        for observer in _observers.get():
            observer.dispatched(dispatch)

    return tell
