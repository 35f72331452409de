"""Turns a function's arguments, local variables and result into named arrays."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from matrixlog.model.recording import Array, Ints
from matrixlog.tracer import keyed
from matrixlog.tracer.contents import ATOMS, attributes
from matrixlog.tracer.linker import LIBRARIES
from matrixlog.tracer.memory import SEQUENCES
from matrixlog.tracer.runtime import Runtime
from matrixlog.tracer.tape import INTEGERS, NUMBERS, Tagged

_NESTED = (*SEQUENCES, tuple)
_MAX_DEPTH = 4
"""How far into attributes and dicts arrays are looked for."""
_MAX_RANK = 16
_MAX_SETTINGS = 4
"""A tuple of up to this many integers is a shape or a stride, and not data."""


@dataclass(frozen=True)
class _Cells:
    """Addresses in an array's shape (with a last axis of parts), and what chose each."""

    addresses: Ints
    choosers: Ints


@dataclass(frozen=True)
class _Argument:
    name: str
    find: Callable[[str | None], _Cells]
    """Looks the cells up anew; given "input", for the first time."""
    dtype: Callable[[], str]
    on_entry: Ints
    always: bool
    """Whether it is an array of the trace even if nothing wrote or read it."""


class Namer:
    def __init__(self, rt: Runtime, site: int) -> None:
        self._rt, self._site = rt, site
        self._arguments: list[_Argument] = []
        self._frozen: dict[int, tuple[Any, Ints]] = {}
        self._seen: set[int] = set()
        self._first_new = self._first_node = 0

    def enter(self, arguments: dict[str, Any]) -> None:
        for name, value in arguments.items():
            if type(value) not in NUMBERS:
                self._add(name, lambda value=value: (value, 0), 0)  # type: ignore[misc]
        self._first_new, self._first_node = self._rt.tape.addresses, self._rt.tape.size

    def _add(self, name: str, get: Callable[[], Tagged], depth: int) -> None:
        value = get()[0]
        is_settings = isinstance(value, tuple) and len(value) <= _MAX_SETTINGS
        if is_settings and all(type(item) in INTEGERS for item in value):
            return
        if _is_array(value):
            find = lambda op: self._cells(*get(), op)  # noqa: E731
            self._argument(name, find, lambda: _dtype(get()[0]), not isinstance(value, str | bytes))
            self._rt.label(value, name)
        elif isinstance(value, _NESTED) and (fields := _common_fields(value)):
            for field in fields:
                column = lambda op, field=field: self._stack(  # noqa: E731
                    [self._member(row, field, op) for row in get()[0]]
                )
                self._argument(name + _suffix(value[0], field), column, lambda: "object", True)
        elif depth < _MAX_DEPTH and id(value) not in self._seen:
            self._seen.add(id(value))
            for key, item in _members(value).items():
                path = name + _suffix(value, key)
                if type(item) in NUMBERS and not isinstance(value, _NESTED):
                    find = lambda op, key=key: self._member(value, key, op and "parameter")  # type: ignore[misc]  # noqa: E731
                    self._argument(path, find, lambda item=item: _dtype(item), False)  # type: ignore[misc]
                else:
                    self._add(path, lambda key=key: self._tagged(value, key), depth + 1)  # type: ignore[misc]

    def _argument(
        self,
        name: str,
        find: Callable[[str | None], _Cells],
        dtype: Callable[[], str],
        always: bool,
    ) -> None:
        self._arguments.append(_Argument(name, find, dtype, find("input").addresses, always))

    def _tagged(self, owner: Any, key: Any) -> Tagged:
        """A member of an object, dict or sequence, read without making a node."""
        rt, value = self._rt, _members(owner).get(key)
        if isinstance(owner, _NESTED):
            position = owner._fields.index(key) if isinstance(key, str) else key  # type: ignore[union-attr]
            return value, rt.contents.tags(self._site, owner)[position] if position < len(
                owner
            ) else 0
        members = rt.memory.objects.get(id(owner))
        return value, int(rt.tape.held(members.addresses.get(key, 0))) if members else 0

    def _member(self, owner: Any, key: Any, op: str | None) -> _Cells:
        value, tag = self._tagged(owner, key)
        if type(value) not in NUMBERS:
            return self._cells(value, tag, op)
        members = self._rt.memory.members(owner)
        return _chosen(
            np.array([self._rt.memory.member(members, key, self._site, op or "outside", value)]), 0
        )

    def _cells(self, value: Any, tag: int, op: str | None, rank: int = 0) -> _Cells:
        """The cells of an array, a nested sequence or a dict of numbers."""
        rt, site, tape = self._rt, self._site, self._rt.tape
        if isinstance(value, np.ndarray | np.void):
            return _chosen(rt.memory.shadow(value, site, op or "outside").addresses, tag)  # type: ignore[arg-type]
        if isinstance(value, dict):
            return self._stack([self._member(value, key, op) for key in value])
        if isinstance(value, SEQUENCES):
            rt.memory.slots(value, site, op)
            own = np.array(rt.contents.slots(site, value).addresses, np.int32)
        elif isinstance(value, tuple | str | bytes):
            own = self._freeze(value, op)
        else:
            return _chosen(np.zeros(1, np.int32), 0)
        inner = (*_NESTED, np.ndarray, np.void)
        if rank == _MAX_RANK or not any(issubclass(kind, inner) for kind in set(map(type, value))):
            return _chosen(own[:, None], tag)
        tags = tape.held(own).tolist()
        return self._stack(
            [
                self._cells(item, tape.join(site, tag, node), op, rank + 1)
                if isinstance(item, inner)
                else _chosen(address[None], tag)
                for item, node, address in zip(value, tags, own, strict=True)
            ]
        )

    def _freeze(self, value: Any, op: str | None) -> Ints:
        """Give addresses to the items of a tuple or string, which has none of its own."""
        rt, tape = self._rt, self._rt.tape
        if id(value) not in self._frozen:
            addresses = tape.allocate(len(value)) + np.arange(len(value), dtype=np.int32)
            self._frozen[id(value)] = value, addresses
            tags = rt.contents.tags(self._site, value)
            cells = [
                i
                for i, item in enumerate(value)
                if tags[i] or not isinstance(item, (*_NESTED, np.ndarray))
            ]
            site = tape.variant(self._site, op or "copy")
            rt.memory.fill(
                site, addresses[cells], [value[i] for i in cells], [tags[i] for i in cells]
            )
            if op:
                rt.memory.freeze(value, tape.held(addresses).tolist())
        return self._frozen[id(value)][1]

    @staticmethod
    def _stack(rows: list[_Cells]) -> _Cells:
        """Rows as one array. Ragged ones are padded with address 0, or else laid end to end."""
        shape = _envelope([row.addresses for row in rows])
        if len(rows) * math.prod(shape) > 16 * sum(row.addresses.size for row in rows) + 2**20:
            addresses = np.concatenate([row.addresses.ravel() for row in rows])[:, None]
            return _Cells(
                addresses, np.concatenate([row.choosers.ravel() for row in rows])[:, None]
            )
        columns = ([row.addresses for row in rows], [row.choosers for row in rows])
        return _Cells(
            *(
                np.array([_padded(x, shape) for x in xs], np.int32).reshape(len(rows), *shape)
                for xs in columns
            )
        )

    def leave(self, result: Tagged | None) -> dict[str, Array]:
        """All named arrays. `result` is None if the function raised."""
        rt, arrays = self._rt, {}
        returned = dict(self._returned("return", *result, 0)) if result else {}
        local = {
            key: self._cells(*pair, None) for key, pair in rt.locals.items() if _is_array(pair[0])
        }
        # All are looked up before any is settled, since settling writes to cells.
        ends = [argument.find(None) for argument in self._arguments]
        held = rt.tape.holder[: rt.tape.addresses].copy()

        def add(
            name: str, role: Literal["argument", "local", "returned"], dtype: str, addresses: Ints
        ) -> None:
            arrays[name] = Array(name, role, dtype, np.ascontiguousarray(addresses))

        for argument, end in zip(self._arguments, ends, strict=True):
            addresses = self._settle(argument.on_entry, end, held)
            if argument.always or self._was_used(argument, held[addresses]):
                add(argument.name, "argument", argument.dtype(), addresses)
        routines = {scope: c.routine.name for scope, c in enumerate(rt.linker.contexts, 1)}
        for (scope, name), cells in sorted(local.items(), key=lambda item: item[0][0]):
            # An argument keeps its name, and a helper's variable gives way to its caller's.
            unique = (
                f"{routines[scope]}.{name}"
                if name in arrays and 1 < scope <= len(routines)
                else name
            )
            if unique not in arrays:
                add(unique, "local", _dtype(rt.locals[scope, name][0]), self._own(cells, held))
        for name, (cells, dtype) in returned.items():
            add(name, "returned", dtype, self._own(cells, held))
        return arrays

    def _was_used(self, argument: _Argument, final: Ints) -> bool:
        """Whether a string was read, or a number in an attribute or dict was written."""
        if argument.on_entry.ndim > 1:
            return self._rt.tape.is_parent(final)
        return bool((final >= self._first_node).any())

    def _returned(
        self, name: str, value: Any, tag: int, depth: int
    ) -> Iterator[tuple[str, tuple[_Cells, str]]]:
        rt, site = self._rt, self._site
        if type(value) in NUMBERS:
            address = rt.tape.allocate(1)
            rt.memory.fill(rt.tape.variant(site, "store"), [address], [value], [tag])
            yield name, (_chosen(np.array([address], np.int32), 0), _dtype(value))
        elif rt.extension and (nodes := rt.extension.nodes_of(value)) is not None:
            first = rt.tape.allocate(nodes.size)
            addresses = np.arange(first, first + nodes.size, dtype=np.int32).reshape(nodes.shape)
            rt.tape.holder[addresses] = nodes
            yield name, (_chosen(addresses, 0), str(value.dtype))
        elif (
            _is_array(value)
            and not (isinstance(value, tuple) and depth == 0)
            and not isinstance(value, str | bytes)
        ):
            yield name, (self._cells(value, tag, None), _dtype(value))
        elif depth < _MAX_DEPTH:
            by_position = isinstance(value, _NESTED)
            for key in range(len(value)) if by_position else _members(value):
                item, own = (
                    (value[key], rt.contents.tags(site, value)[key])
                    if by_position
                    else self._tagged(value, key)
                )
                suffix = f"[{key}]" if by_position else _suffix(value, key)
                yield from self._returned(
                    name + suffix, item, rt.contents.load(site, item, own, tag), depth + 1
                )

    def _own(self, cells: _Cells, held: Ints) -> Ints:
        """The addresses for a local or returned array. Its cells depend on what chose them."""
        if not cells.choosers.any():
            return cells.addresses
        places = cells.addresses
        if (
            places[places != 0] < self._first_new
        ).any():  # An argument's cells must stay as they are.
            places = self._rt.tape.allocate(places.size) + np.arange(
                places.size, dtype=np.int32
            ).reshape(places.shape)
        return self._settle(places, cells, held)

    def _settle(self, places: Ints, end: _Cells, held: Ints) -> Ints:
        """Make `places` hold what the cells of `end` held, as after a swap of a list's rows."""
        tape = self._rt.tape
        if np.array_equal(places, end.addresses) and not end.choosers.any():
            return places
        shape = _envelope([x for x in (places, end.addresses) if x.size] or [end.addresses])
        places, now, choosers = (_padded(x, shape) for x in (places, end.addresses, end.choosers))
        places = np.where(places, places, now)
        moved = (places != now) & (now != 0)
        for op, changed in (("store", moved), ("merge", ~moved & (choosers != 0) & (now != 0))):
            nodes, at = held[now[changed]], places[changed]
            values = (tape.values(nodes), tape.numbers(nodes))
            tape.holder[at] = tape.block(
                tape.variant(self._site, op), at.shape, nodes, choosers[changed], 0, at, values
            )
        return places


def _chosen(addresses: Ints, tag: int) -> _Cells:
    return _Cells(addresses, np.broadcast_to(np.int32(tag), addresses.shape))


def _envelope(arrays: list[Ints]) -> tuple[int, ...]:
    """The smallest shape that `_padded` can bring all the arrays to."""
    shapes = {array.shape for array in arrays} or {(1,)}
    rank = max(map(len, shapes))
    return tuple(
        map(max, zip(*((*s[:-1], *(1,) * (rank - len(s)), s[-1]) for s in shapes), strict=True))
    )


def _padded(array: Ints, shape: tuple[int, ...]) -> Ints:
    if array.shape == shape:
        return array
    padded = np.zeros(shape, np.int32)
    if array.size:
        array = array.reshape(*array.shape[:-1], *(1,) * (len(shape) - array.ndim), -1)
        padded[tuple(map(slice, array.shape))] = array
    return padded


def _is_array(value: Any, depth: int = 0) -> bool:
    """Whether the value is cells and nothing else, at least going by its first items."""
    if isinstance(value, np.ndarray | np.void | str | bytes):
        return True
    if isinstance(value, dict):
        return all(
            type(item) in NUMBERS and not isinstance(key, str) for key, item in value.items()
        )
    if (
        not isinstance(value, _NESTED)
        or (depth == 0 and hasattr(value, "_fields"))
        or depth > _MAX_RANK
    ):
        return False
    kinds = set(map(type, value))
    if depth == 0 and isinstance(value, tuple) and np.ndarray in kinds:
        return False  # Several arrays passed together.
    if all(issubclass(kind, ATOMS) for kind in kinds):
        return True
    return all(
        isinstance(item, ATOMS) or (not isinstance(item, dict) and _is_array(item, depth + 1))
        for item in value
    )


def _members(value: Any) -> dict[Any, Any]:
    if isinstance(value, _NESTED):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if isinstance(value, dict):
        return value
    if isinstance(value, (*ATOMS, *keyed.KEYED)):
        return {}
    found = attributes(value)
    if type(value).__module__.partition(".")[0] in LIBRARIES:  # Such as a sparse matrix.
        return {k: v for k, v in found.items() if isinstance(v, np.ndarray) and k[0] != "_"}
    return found


def _common_fields(rows: Any) -> list[Any]:
    """For a sequence of objects or dicts, the members that hold cells in all of them."""
    if not rows or any(isinstance(row, (*ATOMS, *_NESTED, np.ndarray)) for row in rows):
        return []
    members = [_members(row) for row in rows]
    return [
        key
        for key in members[0]
        if all(key in row and (type(row[key]) in NUMBERS or _is_array(row[key])) for row in members)
        and not isinstance(members[0][key], str | dict)
    ]


def _suffix(owner: Any, key: Any) -> str:
    by_name = isinstance(key, str) and not isinstance(owner, dict)
    return f".{key}" if by_name else f"[{key!r}]"


def _dtype(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic):
        return str(value.dtype)
    if isinstance(value, str):
        return "str"
    kinds, stack = set[Any](), [value]
    for _ in range(1 << 20):
        if not stack:
            break
        item = stack.pop()
        if type(item) is list and NUMBERS.keys() >= (own := set(map(type, item))):
            kinds |= own
        elif isinstance(item, (*_NESTED, dict)):
            stack += item.values() if isinstance(item, dict) else item
        else:
            kinds.add(
                item.dtype
                if isinstance(item, np.ndarray)
                else type(item)
                if type(item) in NUMBERS
                else object
            )
    try:
        return str(np.result_type(*kinds or [float]))
    except TypeError:
        return "object"
