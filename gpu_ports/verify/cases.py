"""A loop with its port, and a fault planted in that port."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Size = int | tuple[int, ...] | None


@dataclass(frozen=True)
class Case:
    """`ml.check(reference, port, **inputs(rng, size=size))` at each of `sizes`."""

    name: str
    reference: Callable[..., Any]
    port: Callable[..., Any]
    """Takes what `reference` takes, and runs the kernels that ship."""
    sizes: Sequence[Size] = (None,)
    """None stands for the default of `inputs`."""
    inputs: Callable[..., Mapping[str, Any]] | None = None
    """By default `inputs_FUNC` or `inputs` beside the reference, as on the command line."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Keywords for `ml.Checker`."""
    features: Sequence[str] = ()
    """What the adapter must have, such as "subgroup". Without it the case is skipped, and fails."""
    gpu_size: Size = None
    """A size that fills several of a GPU's tiles, for the run that compares values only.

    By default that run takes the last of `sizes`. The quick tests make it only where this is set.
    """
    slow: bool = False
    """Whether the quick tests leave it out. `verify` runs it all the same."""
    generate: Sequence[str] | None = None
    """Flags for `gen-tests`, or none, if tests/generated/ is to hold this case.

    Both functions must then be plain top-level ones, and `inputs` the default.
    """

    def arguments(self, size: Size, seed: int) -> Mapping[str, Any]:
        beside = vars(inspect.getmodule(self.reference))
        make = self.inputs or beside.get(f"inputs_{self.reference.__name__}") or beside["inputs"]
        return make(np.random.default_rng(seed), **({} if size is None else {"size": size}))


@dataclass(frozen=True)
class Fault:
    """An edit to a shipped WGSL file, for which `case` must get an error of one of `kinds`."""

    name: str
    case: Case
    file: str
    old: str
    new: str
    kinds: Sequence[str]
    size: Size = None
    slow: bool = False
    """As for a Case."""
