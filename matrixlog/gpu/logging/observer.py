"""Observers of the device. While one is attached, kernels run with the access log."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from matrixlog.gpu.array import ArrayObserver, array_observers
from matrixlog.gpu.commands import Range
from matrixlog.gpu.compiled import CompiledEntry
from matrixlog.gpu.hooks import Hook
from matrixlog.gpu.kernel import Call, runners
from matrixlog.gpu.logging.calls import run_logged, uploads
from matrixlog.gpu.logging.dispatch import Dispatch
from matrixlog.gpu.logging.poison import poisonings
from matrixlog.model.accesses import Triple


class Observer(ArrayObserver):
    """Is told of each transfer and each dispatch, just after it."""

    def wants(
        self, entry: CompiledEntry, values: Mapping[str, object], counts: Triple | Range
    ) -> bool:
        """Whether a call must be logged. It runs plainly, unreported, if no observer says so."""
        return True

    def dispatched(self, dispatch: Dispatch) -> None:
        """A kernel ran, and its results are back in any host arrays."""


_observers: Hook[Observer] = Hook("observers")


class _LoggingRunner:
    """The Runner that is attached along with any observer."""

    def wants(
        self, entry: CompiledEntry, values: Mapping[str, object], counts: Triple | Range
    ) -> bool:
        for observer in _observers.get():
            if getattr(observer, "wants", None) is None or observer.wants(entry, values, counts):
                return True
        if uploads.memories or any(each.follows_any() for each in poisonings.get()):
            written = [values.get(each.name) for each in entry.point.bindings if each.written]
            uploads.forget(written)
            for unset in poisonings.get():
                unset.passed_over(values.values(), written)
        return False

    def __call__(self, call: Call) -> Callable[[], None]:
        unset = poisonings.get()
        dispatch = unset[-1].follow(call, run_logged) if unset else run_logged(call)

        def tell() -> None:
            for observer in _observers.get():
                observer.dispatched(dispatch)

        return tell


_runner = _LoggingRunner()


@contextmanager
def observing(*observers: Observer) -> Iterator[None]:
    """Tell `observers` what this thread does on the device until the block ends."""
    with (
        array_observers.attach(uploads, *observers),
        _observers.attach(*observers),
        runners.attach(_runner),
    ):
        yield


def observe_everywhere(observer: Observer) -> None:
    """Tell `observer` what any thread does on the device from now on."""
    array_observers.everywhere += [uploads, observer]
    _observers.everywhere.append(observer)
    runners.everywhere.append(_runner)
