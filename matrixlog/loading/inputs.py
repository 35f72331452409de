"""The arguments of a user's function: from `inputs(rng)`, an .npz file and `--arg`."""

import inspect
import zipfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from matrixlog.loading.functions import LoadError, UserFunction, user_code
from matrixlog.loading.specs import make_value, split_spec
from matrixlog.support.files import unreadable
from matrixlog.support.nearest import nearest, no_such

Size = int | tuple[int, ...]


@dataclass(frozen=True)
class Inputs:
    """Makes fresh arguments for a function. `specs` win over `npz`, which wins over `inputs`."""

    target: UserFunction
    npz: Path | None = None
    specs: tuple[str, ...] = ()

    @property
    def maker_name(self) -> str | None:
        """`inputs_FUNC` or `inputs`, whichever the function's file has."""
        names = (f"inputs_{self.target.name.rpartition('.')[2]}", "inputs")
        return next((n for n in names if callable(getattr(self.target.module, n, None))), None)

    @property
    def size_axes(self) -> int | None:
        """What `size=` takes: 0 for a number, n for a tuple of n, None if there is no `size=`.

        The parameter's default decides: `size=(6, 7)` takes pairs, anything else a number.
        """
        if self.maker_name is None:
            return None
        size = _signature(getattr(self.target.module, self.maker_name)).parameters.get("size")
        if size is None:
            return None
        return len(size.default) if isinstance(size.default, tuple | list) else 0

    def lengths(self, size: Size | None) -> tuple[int, ...] | None:
        """`size` as a tuple; for None, the default of `size=`. None if that is not in numbers."""
        if self.maker_name is None or self.size_axes is None:
            return None
        default = (
            _signature(getattr(self.target.module, self.maker_name)).parameters["size"].default
        )
        chosen = default if size is None else self._fit(size)
        lengths = tuple(chosen) if isinstance(chosen, tuple | list) else (chosen,)
        return lengths if all(type(length) is int for length in lengths) else None

    def make(
        self, seed: int = 0, size: Size | None = None, vary: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """The arguments by name. A number for `size` is repeated if `size=` takes a tuple.

        `vary` gives scalar arguments other values. `inputs` gets those that it has a parameter for,
        so that it can make arrays to match.
        """
        parameters, vary = _Parameters(self.target), vary or {}
        for name in vary:
            if not parameters.accepts(name):
                raise parameters.unknown(name, "--vary")
        described = {}
        for position, spec in enumerate(self.specs):
            name, _ = split_spec(spec)
            if not parameters.accepts(name):
                raise parameters.unknown(name, "--arg")
            described[name] = make_value(spec, np.random.default_rng([seed, position + 1]))

        values = described
        if self.npz is not None:
            stored = _read_npz(self.npz)
            # With a required argument left out, a stray array was probably meant to be it.
            strict = bool(parameters.missing([*stored, *described]))
            values = parameters.select(stored, str(self.npz), values, strict=strict) | values
        given = bool(self.npz or self.specs)
        if size is not None or not given or set(parameters.names) - set(values):
            made = self._call_maker(seed, size, vary)
            values = parameters.select(made, f"{self.maker_name}()", values) | values

        values = values | {name: _varied(name, values.get(name), x) for name, x in vary.items()}
        if missing := parameters.missing(values):
            raise LoadError(self._advice(missing))
        return {name: values[name] for name in parameters.names if name in values} | values

    def _call_maker(
        self, seed: int, size: Size | None, vary: Mapping[str, Any]
    ) -> Mapping[str, Any]:
        options: dict[str, Any] = {} if size is None else {"size": self._fit(size)}
        name = self.maker_name
        if name is None:
            return {}
        maker = getattr(self.target.module, name)
        takes = _signature(maker).parameters
        options |= {key: value for key, value in vary.items() if key in takes}
        rng = [np.random.default_rng(seed)] if set(takes) - {"size", *options} else []
        try:
            _signature(maker).bind(*rng, **options)
        except TypeError as error:
            form = f"{name}(rng) or {name}(rng, size=64)"
            raise LoadError(f"cannot call {name}: {error}. Define it as {form}") from None
        with user_code(f"{name}()"):
            made = maker(*rng, **options)
        if not isinstance(made, Mapping):
            kind = type(made).__name__
            raise LoadError(f"{name}() must return a dict by parameter name, not {kind}")
        return made

    def _fit(self, size: Size) -> Size:
        axes = self.size_axes
        if axes is None:
            raise LoadError(f"a size needs inputs(rng, size=...) in {self.target.path.name}")
        if isinstance(size, int):
            return (size,) * axes if axes else size
        if len(size) != axes:
            wanted = f"{axes} numbers" if axes else "one number"
            raise LoadError(f"the size= of {self.maker_name}() is {wanted} by default, not {size}")
        return size

    def _advice(self, missing: list[str]) -> str:
        name = self.target.name
        fix = (
            f"Return {'it' if len(missing) == 1 else 'them'} from {self.maker_name}()"
            if self.maker_name
            else f"Add inputs(rng) to {self.target.path.name}, returning a dict by parameter name"
        )
        return (
            f"{name} has no value for {', '.join(missing)}. {fix}; "
            f"or give --inputs FILE.npz or --arg '{missing[0]}=f32[4,4]'"
        )


def _varied(name: str, old: Any, new: Any) -> Any:
    """`new`, in the type of the scalar that it replaces, such as `np.float32`."""
    if isinstance(old, np.ndarray | list | tuple | dict):
        raise LoadError(f"--vary takes a scalar argument, and {name} is {type(old).__name__}")
    if not isinstance(old, float | np.number) or not isinstance(new, int | float):
        return new
    if isinstance(old, np.integer):
        limits = np.iinfo(old.dtype)
        if not (limits.min <= new <= limits.max and new == int(new)):
            raise LoadError(f"--vary: {name} is {old.dtype}, which cannot hold {new}")
    kind: Any = type(old)
    return kind(new)


def bind(
    function: Callable[..., Any], values: Mapping[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The `args` and `kwargs` that pass `values` to `function`, by position wherever possible."""
    keywords = dict(values)
    positional = [
        keywords.pop(name, parameter.default)
        for name, parameter in _signature(function).parameters.items()
        if parameter.kind is parameter.POSITIONAL_ONLY
    ]
    bound = _signature(function).bind(*positional, **keywords)
    return bound.args, bound.kwargs


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        raise LoadError(f"cannot tell which parameters {function!r} has") from None


class _Parameters:
    """The named parameters of the user's function."""

    def __init__(self, target: UserFunction) -> None:
        every = _signature(target.function).parameters.values()
        named = [p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self.owner = target.name
        self.names = [p.name for p in named]
        self.required = [p.name for p in named if p.default is p.empty]
        self.takes_any = any(p.kind is p.VAR_KEYWORD for p in every)

    def accepts(self, name: str) -> bool:
        return self.takes_any or name in self.names

    def missing(self, given: Iterable[str]) -> list[str]:
        present = set(given)
        return [name for name in self.required if name not in present]

    def unknown(self, name: str, origin: str) -> LoadError:
        return LoadError(f"{origin}: {self.owner} has " + no_such("parameter", name, self.names))

    def select(
        self, offered: Mapping[str, Any], origin: str, given: Iterable[str], strict: bool = False
    ) -> dict[str, Any]:
        """What the function takes of `offered`. The rest may serve others, unless it is a slip."""
        unfilled = set(self.names) - set(offered) - set(given)
        for name in offered:
            if not self.accepts(name) and (strict or nearest(name, unfilled)):
                raise self.unknown(name, origin)
        return {name: value for name, value in offered.items() if self.accepts(name)}


def _read_npz(path: Path) -> dict[str, Any]:
    advice = "Write it with np.savez(path, NAME=array, ...)"
    try:
        file = path.open("rb")
    except OSError as error:
        raise unreadable(path, error) from error
    with file:
        if not zipfile.is_zipfile(file):
            raise LoadError(f"{path} is not an .npz file, or is cut short. {advice}")
        try:
            arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
        except Exception as error:  # zipfile, zlib and NumPy each fail in their own ways.
            raise LoadError(f"cannot read the arrays in {path}: {error}") from None
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise LoadError(f"{path} holds more than arrays. {advice}")
    return {name: array if array.ndim else _as_saved(array[()]) for name, array in arrays.items()}


def _as_saved(scalar: Any) -> Any:
    """`np.savez` turns Python's numbers into NumPy's widest, which would widen float32 sums."""
    widened = (np.bool_, np.int64, np.float64, np.complex128, np.str_)
    return scalar.item() if isinstance(scalar, widened) else scalar
