"""Kernel: a WGSL entry point that is called like a function."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from matrixlog.gpu.binding import Argument
from matrixlog.gpu.commands import Range
from matrixlog.gpu.compiled import CompiledEntry, compiled
from matrixlog.gpu.grid import Counts, Workgroups, workgroup_counts
from matrixlog.gpu.hooks import Hook
from matrixlog.model.accesses import Triple
from matrixlog.model.gpu_errors import BindingError, LayoutError, ShaderError
from matrixlog.model.recording import Source
from matrixlog.support.nearest import no_such
from matrixlog.wgsl.lexer import MAX_CHARACTERS
from matrixlog.wgsl.shader import Variable


def _load(source: str | os.PathLike[str]) -> tuple[str, str]:
    """The text and the path. A string is a path unless it looks like code."""
    if isinstance(source, str):
        named = source.endswith(".wgsl") and "\n" not in source
        if not named and (not source or set(source) & set("\n{;")):
            return source, "<wgsl>"
    path = os.fspath(source)
    try:
        with Path(path).open("rb") as file:
            data = file.read(4 * MAX_CHARACTERS + 1)
        return data.decode(errors="strict" if len(data) <= MAX_CHARACTERS else "replace"), path
    except OSError as error:
        raise ShaderError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError:
        raise ShaderError(f"Cannot read {path}: it is not UTF-8 text.") from None


@dataclass(frozen=True)
class Call:
    """A call of a kernel whose values have been checked and put on the device."""

    entry: CompiledEntry
    arguments: list[Argument]
    workgroups: Triple | Range
    """The counts that the kernel sees (see `Device.folded`), or where on the device they lie."""


Runner = Callable[[Call], Callable[[], None]]
"""Runs a call while the device is held, and returns what is left to do once it is released.

It may have a method `wants(entry, values, counts)`, which is asked before the values are checked.
If that returns False, the call runs plainly and at full speed.
"""
runners: Hook[Runner] = Hook("runners")
"""The latest of these runs each call in place of the plain kernel, as the access log does."""
_attached_runners = runners.get


def run_plainly(call: Call) -> Callable[[], None]:
    """The Runner that is used when none is attached."""
    call.entry.run(call.arguments, call.workgroups)
    call.entry.binder.write_back(call.arguments)
    return lambda: None


class Kernel:
    """WGSL source, or the path of a file of it, as a function of its bindings.

    `entry` may be left out where there is one entry point. Raises ShaderError for invalid WGSL.
    `finite_loops` promises that every loop ends, which lets the driver unroll them.
    `zero_workgroups=False` promises that workgroup memory is written before it is read, which
    saves clearing it.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        entry: str | None = None,
        overrides: Mapping[str, object] | None = None,
        *,
        finite_loops: bool = False,
        zero_workgroups: bool = True,
    ) -> None:
        self._module = compiled(*_load(source), finite_loops, zero_workgroups)
        self._choose(entry, overrides or {})

    def _choose(self, name: str | None, overrides: Mapping[str, object]) -> None:
        shader = self._module.shader
        self._name = shader.entry_name(name) if name or not shader.entries else None
        self._overrides = shader.checked_overrides(overrides) if overrides else {}
        self._variants: dict[Any, Kernel] = {}

    def entry(self, name: str | None = None, /, **overrides: object) -> "Kernel":
        """A kernel for another entry point of this module, or with further overrides."""
        key = (name, repr(overrides))
        if key not in self._variants:
            variant = Kernel.__new__(Kernel)
            variant._module = self._module
            variant._choose(name or self._name, self._overrides | overrides)
            if len(self._variants) >= 256:
                self._variants.clear()
            self._variants[key] = variant
        return self._variants[key]

    @cached_property
    def _entry(self) -> CompiledEntry:
        return self._module.entry(self._name, *sorted(self._overrides.items()))

    @cached_property
    def _repeat(self) -> Callable[[Mapping[str, object], Any, Any], bool]:
        return self._entry.repeats.run

    @property
    def source(self) -> str:
        return self._module.shader.source.text

    @property
    def path(self) -> str:
        return self._module.shader.source.path

    @property
    def bindings(self) -> Mapping[str, Variable]:
        """Every binding that the module declares, with its `line`, `type` and `writable`."""
        return self._module.shader.bindings

    @property
    def used_bindings(self) -> Sequence[Variable]:
        """Those that the entry point uses, and so needs a value for."""
        return self._entry.point.bindings

    @property
    def override_names(self) -> list[str]:
        return list(self._module.shader.values("override"))

    @property
    def workgroup_size(self) -> Triple:
        return self._entry.point.workgroup_size

    def __repr__(self) -> str:
        return f"<Kernel {self._name or ', '.join(self._module.shader.entries)} of {self.path}>"

    def __call__(
        self,
        bindings: Mapping[str, object] | None = None,
        /,
        *,
        workgroups: Workgroups | None = None,
        **named: Any,
    ) -> None:
        """Dispatch `workgroups`: up to three counts, or a DeviceArray that holds three.

        Or pass `invocations`, up to three counts of any size, for the fewest workgroups that have
        as many. If the module has a binding of that name, the keyword is the binding's.

        Host values in writable bindings hold the results on return. Without any, the dispatch is
        only queued. `bindings` serves for names that cannot be keywords.
        """
        invocations = None
        if "invocations" in named and "invocations" not in self.bindings:
            invocations = named.pop("invocations")
        if bindings is not None:
            if type(bindings) is not dict and not isinstance(bindings, Mapping):
                raise BindingError(f"Pass bindings by name: {', '.join(self.bindings)}.")
            named = {**bindings, **named}
        if _attached_runners() or not self._repeat(named, workgroups, invocations):
            self.dispatch(named, workgroups, invocations)

    def dispatch(
        self,
        values: Mapping[str, object],
        workgroups: Workgroups | None = None,
        invocations: Counts | None = None,
    ) -> None:
        """As a call, with the bindings in a mapping, where no name can clash with a keyword."""
        entry, substitutes = self._entry, runners.get()
        runner = substitutes[-1] if substitutes else None
        if runner and (wants := getattr(runner, "wants", None)):
            runner = runner if wants(entry, values, self._counts(workgroups, invocations)) else None
        if not runner and entry.repeats.run(values, workgroups, invocations):
            return
        if values.keys() != entry.needs:
            self._check_names(values)
        counts = self._counts(workgroups, invocations)
        with entry.device.commands:
            try:
                arguments = entry.binder.bind(values)
            except LayoutError as error:
                error.source = Source(self.path, self.source)
                raise
            if isinstance(counts, Range):
                _refuse_written_counts(counts, arguments)
            if not runner:
                entry.learn(values, workgroups, arguments, counts)
                if entry.repeats.run(values, workgroups, invocations):
                    return
            finish = (runner or run_plainly)(Call(entry, arguments, counts))
        finish()

    def _counts(self, workgroups: Workgroups | None, invocations: Counts | None) -> Triple | Range:
        limit = self._module.device.limits["max-compute-workgroups-per-dimension"]
        return workgroup_counts(workgroups, invocations, self.workgroup_size, limit)

    def _check_names(self, values: Mapping[str, object]) -> None:
        for name in values:
            if name not in self.bindings:
                raise BindingError(f"{self.path} has {no_such('binding', name, self.bindings)}")
        point = self._entry.point
        if missing := [each for each in point.bindings if each.name not in values]:
            listed = ", ".join(f"`{each.name}` ({each.type}, line {each.line})" for each in missing)
            raise BindingError(f"{point.label} needs a value for {listed}.")


def _refuse_written_counts(counts: Range, arguments: list[Argument]) -> None:
    for argument in arguments:
        if argument.variable.writable and argument.range.buffer is counts.buffer:
            raise BindingError(
                f"`workgroups` lies in the DeviceArray of the writable `{argument.variable.name}`."
            )
