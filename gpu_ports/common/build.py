"""How the ports build their kernels. `verify` and the tests change that for a block of code."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, wraps
from typing import Any, NamedTuple, TypeVar, TypeVarTuple

import matrixlog as ml

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")


class Build(NamedTuple):
    """None stands for what suits the adapter."""

    edit: tuple[str, str, str] | None = None
    """A WGSL file, text that stands in it once, and what to put there instead."""
    full_tiles: bool | None = None
    """A GPU's largest tiles, or small ones, of which a few thousand cells fill several."""
    unrolled: bool | None = None
    """Whether marked loops are written out. A GPU needs that for speed, but it slows compiling."""
    binding_words: int | None = None
    """The size of a binding, for splitting small arrays as if they were too large for one."""


_DEFAULT = Build()
_build = ContextVar("build", default=_DEFAULT)
current = _build.get


@contextmanager
def building(**changes: Any) -> Iterator[None]:
    """Within the block, the named fields of the current `Build` have these values."""
    token = _build.set(current()._replace(**changes))
    try:
        yield
    finally:
        _build.reset(token)


def has_full_tiles() -> bool:
    return _or_on_a_gpu(current().full_tiles)


def is_unrolled() -> bool:
    return _or_on_a_gpu(current().unrolled)


def _or_on_a_gpu(choice: bool | None) -> bool:
    return not ml.device().software if choice is None else choice


def cached_per_build(
    function: Callable[[*_Arguments], _Result],
) -> Callable[[*_Arguments], _Result]:
    """Caches a function that makes kernels, with a result for each `Build`.

    Putting a kernel together from its files and overrides takes longer than dispatching it.
    """

    @lru_cache(maxsize=256)
    def cached(_: Build, *arguments: Any) -> _Result:
        return function(*arguments)

    @wraps(function)
    def look_up(*arguments: *_Arguments) -> _Result:
        return cached(current(), *arguments)

    return look_up
