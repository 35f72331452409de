"""One dispatch of a kernel, standing in for a GPU function: arguments bind by name."""

import inspect
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from matrixlog.check.arguments import Arguments, Function
from matrixlog.check.errors import CheckError
from matrixlog.gpu import Kernel
from matrixlog.support.nearest import nearest, no_such
from matrixlog.tracer.shadows import AnyArray
from matrixlog.wgsl import types as t
from matrixlog.wgsl.layout import fit
from matrixlog.wgsl.shader import Variable


@dataclass(frozen=True)
class Launch:
    """A kernel and its dispatch size, to give to `check` in place of a GPU function.

    A binding, an override, or a field of a struct binding takes the argument of its name, or else
    the entry of `values`. Writable bindings that are left over start as zeros and stand for what
    the reference returns. `invocations`, in place of `workgroups`, dispatches at least so many.
    """

    kernel: Kernel | str | os.PathLike[str]
    workgroups: int | Sequence[int] | None = None
    entry: str | None = None
    values: Mapping[str, Any] = field(default_factory=dict)
    invocations: int | Sequence[int] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if (self.workgroups is None) == (self.invocations is None):
            raise CheckError("A Launch takes either `workgroups` or `invocations`.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise CheckError("A Launch is run by check. To dispatch a kernel yourself, call a Kernel.")

    def load(self) -> Kernel:
        """The kernel, compiled if need be, at the chosen entry point."""
        kernel = self.kernel if isinstance(self.kernel, Kernel) else Kernel(self.kernel)
        return kernel.entry(self.entry)


@dataclass(frozen=True)
class Expected:
    """What a Launch has to know about a run of the reference, in order to stand in for it."""

    function: str
    """The reference's name."""
    outputs: Collection[str]
    result: Any
    returned: Mapping[str, AnyArray]
    """The outputs that are no argument, under names such as `return[0]`."""
    locals: Mapping[str, str]
    """For each local variable that was returned, its name in `returned`."""


def gpu_function(arguments: Arguments, expected: Expected) -> Function:
    """The GPU side as a function of the reference's arguments.

    For a Launch, that function dispatches the kernel and returns its results in the same tuple or
    dict as the reference does.
    """
    launch = arguments.gpu
    if not isinstance(launch, Launch):
        return launch
    plan = _Plan(launch, _defaults(arguments.cpu) | arguments.named(), expected)

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        return plan.run()

    return dispatch


def _defaults(function: Function) -> dict[str, Any]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return {}
    return {each.name: each.default for each in parameters if each.default is not each.empty}


class _Plan:
    """Chooses the value of each of a kernel's bindings, and refuses names that do not match."""

    def __init__(self, launch: Launch, named: dict[str, Any], expected: Expected) -> None:
        self._launch, self._expected = launch, expected
        self._given = dict(launch.values) | named
        self._used: set[str] = set()
        kernel = launch.load()
        overrides = {
            name: self._take(name) for name in kernel.override_names if name in self._given
        }
        self._kernel = kernel = kernel.entry(**overrides)
        self._bindings: dict[str, Any] = {}
        spare = []
        for variable in kernel.used_bindings:
            if variable.name in self._given:
                self._bindings[variable.name] = self._take(variable.name)
            elif (fields := self._fields(variable)) is not None:
                self._bindings[variable.name] = fields
            else:
                spare.append(variable)
        self._results = dict(self._returned(spare))
        for variable in spare:
            self._refuse_binding(variable)
        self._refuse_unused()

    def _take(self, name: str) -> Any:
        self._used.add(name)
        return self._given[name]

    def _wanted(self, variable: Variable) -> list[str]:
        """The fields of a struct binding that need a value: all but padding that was not given."""
        fields = variable.type.fields if isinstance(variable.type, t.Struct) else ()
        return [each.name for each in fields if each.name in self._given or not _pads(each.name)]

    def _fields(self, variable: Variable) -> dict[str, Any] | None:
        """A struct binding's value, from the arguments named like its fields; None if any is
        missing.
        """
        wanted = self._wanted(variable)
        if not wanted or not set(wanted) <= self._given.keys():
            return None
        return {name: self._take(name) for name in wanted}

    def _returned(self, spare: list[Variable]) -> Iterator[tuple[str, AnyArray]]:
        """Pair each array that the reference returns with a writable binding, and remove that from
        `spare`.

        A binding named like the returned variable is preferred, and otherwise the next in order is
        taken. Yields each result's name with the zeros that are bound for it.
        """
        expected = self._expected
        waiting = list(expected.returned)
        for by_name in (True, False):
            for variable in [each for each in spare if each.written]:
                for name in waiting:
                    if expected.locals.get(variable.name) == name or not by_name:
                        spare.remove(variable)
                        waiting.remove(name)
                        self._bindings[variable.name] = _zeros(expected.returned[name], variable)
                        yield name, self._bindings[variable.name]
                        break
        if waiting and not spare:
            raise CheckError(
                f"{expected.function} gives `{waiting[0]}`, and {self._kernel.path} has no "
                "read_write binding left over to stand for it. Add one, or write a GPU function."
            )

    def _refuse_binding(self, variable: Variable) -> None:
        if isinstance(variable.type, t.Sampler):
            raise CheckError(
                f"Nothing binds to the sampler `{variable.name}` ({self._kernel.path}, line "
                f'{variable.line}). Give it a dict such as {{"filter": "linear"}}: as an argument '
                f"of {self._expected.function}, or its default, or in the `values` of a Launch."
            )
        wanted = self._wanted(variable)
        missing = next((name for name in wanted if name not in self._given), variable.name)
        place = f"the field `{missing}` of " if wanted else ""
        free = [name for name in self._given if name not in self._used]
        close = nearest(missing, free) or (free[0] if len(free) == 1 and not wanted else None)
        is_number = wanted or isinstance(variable.type, t.Scalar)
        raise CheckError(
            f"Nothing binds to {place}`{variable.name}` ({self._kernel.path}, line "
            f"{variable.line}): {self._expected.function} takes "
            f"{', '.join(self._given) or 'no arguments'}. "
            + (f"Did you mean `{close}`? " if close else "")
            + "Arguments bind by name: rename one, "
            + (f"give a number with --set {missing}=N, " if is_number else "")
            + "or write a GPU function that calls ml.Kernel."
        )

    def _refuse_unused(self) -> None:
        kernel = self._kernel
        for name in self._launch.values:
            if name not in self._used and name not in kernel.bindings:
                fields = [name for each in kernel.used_bindings for name in self._wanted(each)]
                known = [*kernel.bindings, *fields, *kernel.override_names]
                raise CheckError(f"{kernel.path} has {no_such('binding or field', name, known)}")
        for name in self._expected.outputs:
            if name in self._given and name not in self._used and name not in kernel.bindings:
                raise CheckError(
                    f"{self._expected.function} writes `{name}`, and {kernel.path} has "
                    + no_such("binding", name, kernel.bindings)
                )

    def run(self) -> Any:
        launch = self._launch
        self._kernel.dispatch(
            self._bindings, workgroups=launch.workgroups, invocations=launch.invocations
        )
        return self._shaped("return", self._expected.result)

    def _shaped(self, name: str, like: Any) -> Any:
        """Arrange the bound results in the same tuples and dicts as the reference's, `like`."""
        if name in self._results:
            return self._results[name]
        if name in self._expected.outputs:
            return None
        if isinstance(like, dict):
            return {key: self._shaped(f"{name}[{key!r}]", item) for key, item in like.items()}
        if isinstance(like, tuple | list):
            return tuple(self._shaped(f"{name}[{at}]", item) for at, item in enumerate(like))
        return None


def _pads(name: str) -> bool:
    return fit.is_padding((name,))


def _zeros(like: AnyArray, variable: Variable) -> AnyArray:
    """Zeros in the shape of a result of the reference, to bind to `variable`.

    They have the binding's element type where the sizes differ, as for a float64 result.
    """
    if isinstance(variable.type, t.Texture):
        return np.zeros(
            like.shape, like.dtype if like.itemsize <= 4 else t.DTYPES[variable.type.scalar]
        )
    wanted = np.dtype(t.DTYPES[next(t.leaves(variable.type)).scalar.name])
    is_own = like.dtype.kind in "cV" or like.dtype.itemsize == wanted.itemsize
    return np.zeros(like.shape, like.dtype if is_own else wanted)
