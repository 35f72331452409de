"""A reference and its port, named by their files: what the commands and generated tests run."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from matrixlog.check.arguments import Arguments, Function
from matrixlog.check.checker import Checker
from matrixlog.check.launch import Launch
from matrixlog.check.report import Report
from matrixlog.check.values import Resize
from matrixlog.gpu import Kernel
from matrixlog.loading.functions import load_target
from matrixlog.loading.inputs import Inputs, Size, bind
from matrixlog.model.evidence import Changes

Scalars = Mapping[str, Any]


class Pair:
    """A CPU function and its GPU port, loaded from files, to check on inputs of any seed and size.

    `cpu` is "FILE.py:FUNC"; so is `gpu`, unless it is a `Launch`. Relative paths start at `root`.

    Arguments come from `inputs(rng)` in the reference's file, from an `npz` file and from `args`
    such as "a=f32[4,4]", as on the command line. Nothing is loaded until it is needed.
    """

    def __init__(
        self,
        cpu: str,
        gpu: str | Launch,
        *,
        root: str | os.PathLike[str] = "",
        npz: str | os.PathLike[str] | None = None,
        args: Iterable[str] = (),
        checker: Checker | None = None,
    ) -> None:
        self._cpu, self._gpu, self._root = cpu, gpu, root
        self._npz = None if npz is None else Path(root, npz)
        self._args, self._checker = tuple(args), checker or Checker()

    @cached_property
    def _inputs(self) -> Inputs:
        return Inputs(load_target(os.path.join(self._root, self._cpu)), self._npz, self._args)

    @cached_property
    def _port(self) -> Function:
        gpu = self._gpu
        if isinstance(gpu, str):
            return load_target(os.path.join(self._root, gpu)).function
        if isinstance(gpu.kernel, Kernel) or "\n" in os.fspath(gpu.kernel):
            return gpu
        return replace(gpu, kernel=Path(self._root, gpu.kernel))

    def inputs(self, seed: int = 0, size: Size | None = None) -> dict[str, Any]:
        """Make the arguments for this seed and size, and return them by parameter name."""
        return self._inputs.make(seed, size)

    def _arguments(self, seed: int, size: Size | None, vary: Scalars | None) -> Arguments:
        cpu = self._inputs.target.function
        return Arguments(cpu, self._port, *bind(cpu, self._inputs.make(seed, size, vary)))

    def _resize(self, seed: int, size: Size | None, vary: Scalars | None) -> Resize | None:
        """How to get these inputs at smaller sizes, if all of them come from `inputs(size=)`."""
        inputs = self._inputs
        lengths = inputs.lengths(size)
        if lengths is None or self._npz or self._args:
            return None
        return Resize(
            lengths,
            lambda new: self._arguments(seed, new if inputs.size_axes else new[0], vary),
            lambda new: f"--size {','.join(map(str, new))}",
        )

    def check(
        self,
        seed: int = 0,
        size: Size | None = None,
        changes: Changes | None = None,
        *,
        vary: Scalars | None = None,
        values_only: bool = False,
    ) -> Report:
        """Check both sides on the inputs of this seed and size.

        `changes` first gives some input cells new values. Pass a finding's `counterexample` to
        reproduce that finding. `vary` gives scalar arguments other values, by name.
        `values_only` makes this one check as `Checker(values_only=True)` would.
        """
        call = self._arguments(seed, size, vary)
        resize = None if changes else self._resize(seed, size, vary)
        return self._checker.check_call(
            call.copy(changes) if changes else call, resize, values_only
        )

    def assert_equivalent(
        self,
        seed: int = 0,
        size: Size | None = None,
        changes: Changes | None = None,
        *,
        vary: Scalars | None = None,
        values_only: bool = False,
    ) -> Report:
        """As `check`, but raise an AssertionError that shows the report if the check fails.

        Given a size, it passes if neither side writes a cell, as at a size that is all border.
        """
        __tracebackhide__ = True
        report = self.check(seed, size, changes, vary=vary, values_only=values_only)
        if size is not None:
            report.allow_no_output()
        report.raise_errors()
        return report
