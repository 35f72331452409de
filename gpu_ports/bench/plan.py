"""What a benchmark consists of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpu_ports.bench.clocks import Clock, Work, wgpu_clock


@dataclass(frozen=True, kw_only=True)
class Run:
    """One contender, ready to run again and again on one problem."""

    host: Work | None = None
    """From host arrays to a result on the host, transfers included. Timed by the wall clock."""
    device: Work | None = None
    """From arrays already on the device to a result left there.

    Timed by `clock`, and by the wall clock together with the wait for it.
    """
    clock: Clock = wgpu_clock
    fetch: Callable[[Any], Any] = np.asarray
    """Turns what `device` returned into what `host` returns."""
    notes: Callable[[], Mapping[str, float | str]] = dict
    """Further figures, such as peak memory. Asked for after the timing."""


@dataclass(frozen=True)
class Contender:
    """A port, one of its variants, or a peer."""

    name: str
    prepare: Callable[[Any], Run]
    """Given the problem, does what is not to be timed: imports, uploads, compilation."""
    needs: Sequence[str] = ()
    """Modules to import. "cuda" asks for a CUDA device, and "nvcc" for that compiler."""
    max_size: int | None = None


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    name: str
    description: str
    unit: str
    """What a size counts, in the plural."""
    sizes: Sequence[int]
    quick_sizes: Sequence[int]
    """For `--quick` and for software adapters. The first should take well under a second."""
    make: Callable[[np.random.Generator, int], Any]
    """The problem of a size, with whatever `check` needs."""
    check: Callable[[Any, Any], bool]
    """Whether a result of the problem is right."""
    contenders: Sequence[Contender]
    baselines: Sequence[str]
    """Ratios are to the first of these contenders that has the time in question."""
    needs: Sequence[str] = ()
    """Modules that `make` and `check` import."""
