"""The points at which other code can attach itself to arrays and kernels, unknown to them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Generic, TypeVar

T = TypeVar("T")


class Hook(Generic[T]):
    """A list of things that are attached, either for one thread's block or for the process."""

    def __init__(self, name: str) -> None:
        self.everywhere: list[T] = []
        """Those of all threads."""
        self._attached: ContextVar[Sequence[T]] = ContextVar(name, default=self.everywhere)
        self.get = self._attached.get
        """Returns those of this thread, the latest last."""

    @contextmanager
    def attach(self, *items: T) -> Iterator[None]:
        """Add `items` for this thread until the block ends."""
        token = self._attached.set((*self.get(), *items))
        try:
            yield
        finally:
            self._attached.reset(token)
