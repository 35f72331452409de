"""Rewrites subscripts: the reads and writes of cells.

A *grid* is a table of addresses that can be indexed like the array or list that it belongs to.
Where the object has one and the indices are plain integers, generated code finds the cell's address
itself. Every other subscript goes to the runtime.
"""

import ast
from abc import ABC, abstractmethod
from dataclasses import dataclass

from matrixlog.tracer.memory import FAST_RANK
from matrixlog.tracer.rewrite.desugar import is_plain
from matrixlog.tracer.rewrite.writer import PREFIX, Value, Writer, any_tag, are_numbers, tuple_code


@dataclass(frozen=True)
class Place:
    """A subscript whose object and indices have been evaluated."""

    target: Value
    indices: list[Value]
    is_tuple: bool
    test: str = "False"
    """Code that is true if the fast path applies: this is one cell of an object that has a grid."""
    address: str = ""
    """Code for the cell's address, where `test` holds."""

    @property
    def key(self) -> str:
        """Code for what stands between the brackets."""
        codes = [index.code for index in self.indices]
        return tuple_code(codes) if self.is_tuple else codes[0]


class PlaceWriter(Writer, ABC):
    """The layer of the writer that emits subscripts."""

    @abstractmethod
    def value(self, node: ast.expr) -> Value:
        """Emit the evaluation of any expression."""

    def place(self, node: ast.Subscript) -> Place:
        """Evaluate the object and the indices of a subscript, ready to be read, written or both."""
        chain = [node]
        while (
            len(chain) < FAST_RANK
            and isinstance(inner := chain[0].value, ast.Subscript)
            and all(_may_be_integer(link.slice) for link in (inner, chain[0]))
            and is_plain(chain[0].slice)
        ):
            chain.insert(0, inner)
        target = self.value(chain[0].value)
        if len(chain) > 1:
            return self._chained(chain, target, [self.value(link.slice) for link in chain])
        key = node.slice
        if isinstance(key, ast.Tuple) and not any(isinstance(e, ast.Starred) for e in key.elts):
            indices = [self.value(element) for element in key.elts]
            if 1 < len(indices) <= FAST_RANK and all(map(_may_be_integer, key.elts)):
                return self._direct(target, indices)
            return Place(target, indices, True)
        index = self.value(key)
        return (
            self._direct(target, [index]) if _may_be_integer(key) else Place(target, [index], False)
        )

    def _direct(self, target: Value, indices: list[Value]) -> Place:
        """The place `target[i, j, ...]`, with a fast path for when the indices turn out to be
        integers.
        """
        rank, first = len(indices), indices[0].code
        is_kept = target.code in self.cacheable
        stem = f"{PREFIX}g{rank}_{target.code}" if is_kept else self.temporary("cells")
        # The length is 0 for an unknown object, and it guards against a list resized unseen.
        lookup = f"{first} < ({stem}_n := $len({stem} := $grid{rank}($id({target.code}), ())))"
        if is_kept:  # Looking the addresses up takes as long as the rest of the access.
            self.grids.setdefault(target.code, set()).add(f"{stem}_n")
            lookup = f"({first} < {stem}_n or {lookup})"
        address = f"{stem}[{', '.join(index.code for index in indices)}]"
        return Place(target, indices, rank > 1, f"{_in_range(indices)} and {lookup}", address)

    def _chained(self, chain: list[ast.Subscript], root: Value, indices: list[Value]) -> Place:
        """The place `a[i][j]`, which for an array is looked up as `a[i, j]`.

        Working out the addresses of the view `a[i]` would take ten times as long.
        """
        whole = self._direct(root, indices)
        row, cells, key = self.result(), self.temporary("cells"), self.temporary("key")
        with self.block(f"if $type({root.code}) is not $list and {whole.test}"):
            self.emit(f"{row.code} = {root.code}" + "".join(f"[{i.code}]" for i in indices[:-1]))
            self.emit(f"{row.tag} = {self.joined(self.site('join'), root, *indices[:-1])}")
            self.emit(f"{cells} = {whole.address.partition('[')[0]}; {key} = {whole.key}")
        if len(chain) == 2:  # A row of a nested list whose choice depends on nothing.
            outer, inner = self._direct(root, indices[:1]), indices[1].code
            is_row = (
                f"not ({any_tag(root, indices[0])}) and {outer.test} and {_in_range(indices[1:])}"
            )
            found = f"$len({cells} := $grid1($id({row.code} := {root.code}[{outer.key}]), ()))"
            with self.block(f"elif $type({root.code}) is $list and {is_row} and {inner} < {found}"):
                self.emit(f"{row.tag} = $holder[{outer.address}]; {key} = {inner}")
        with self.block("else"):
            for link, index in zip(chain[:-1], indices, strict=False):
                with self.at(link):
                    root = self.read(self._direct(root, [index]))
            last = self._direct(root, indices[-1:])
            self.move(row, root)
            self.emit(f"{cells} = {last.address.partition('[')[0]} if {last.test} else None")
            self.emit(f"{key} = {last.key}")
        return Place(row, indices[-1:], False, f"{cells} is not None", f"{cells}[{key}]")

    def read(self, place: Place) -> Value:
        """Emit a read. It takes the cell's node as its tag, or makes a `load` if an index has a
        tag.
        """
        result, site = self.number_result(), self.site("load")
        choosers = (place.target, *place.indices)
        with self.block(f"if {place.test}"):
            self.emit(f"{result.code} = {place.target.code}[{place.key}]")
            self.emit(f"{result.tag} = $holder[{place.address or 0}]")
            if place.is_tuple:  # Only an array has several axes, and it holds numbers.
                self.emit(f"{result.is_number} = True")
            else:
                self.test_number(result)
            with self.block(f"if {any_tag(*choosers)}"):
                index = self.joined(site, *choosers)
                self.emit_node(result.tag, site, result.tag, index, result.code)
        with self.block("else"):
            self.emit_slow(
                f"{result.code}, {result.tag} = $rt.get_item({self.operands(site, place)}, $c)"
            )
            self.test_number(result)
        return result

    def write(self, place: Place, value: Value) -> None:
        """Emit a write, which gives the cell a new `store` node."""
        site = self.site("store")
        cell = f"{place.target.code}[{place.key}]"
        with self.block(f"if {place.test} and {are_numbers(value)}"):
            index = self.joined(site, place.target, *place.indices)
            self.emit(f"{cell} = {value.code}; $at = {place.address or 0}")
            # The cell is read back, since storing may have converted the value.
            self.emit_node("$new", site, value.tag, index, cell)
            self.emit("$holder[$at] = $new")
            self.emit("$extras.append($new); $extras.append($c); $extras.append($at)")
        with self.block("else"):
            self.emit_slow(
                f"$rt.set_item({self.operands(site, place)}, {value.code}, {value.tag}, $c)"
            )

    def operands(self, site: str, place: Place) -> str:
        """Code for the site, object, key and their tags, as `Runtime.get_item` and its like take
        them.
        """
        key, tag = place.key, place.indices[0].tag if place.indices else "0"
        if place.is_tuple:
            tags = tuple_code([index.tag for index in place.indices])
            key, tag = f"$rt.index({key}, {tags}) if {any_tag(*place.indices)} else {key}", "0"
        return f"{site}, {place.target.code}, {place.target.tag}, {key}, {tag}"


def _may_be_integer(node: ast.expr) -> bool:
    """False for an index that plainly is no single integer, and so needs no fast path."""
    if isinstance(node, ast.Constant):
        return type(node.value) is int
    return not isinstance(node, ast.Slice | ast.Tuple | ast.List | ast.Starred | ast.Compare)


def _in_range(indices: list[Value]) -> str:
    """Code that is true if all the indices are integers and none is negative."""
    return " and ".join(
        f"{index.code} >= 0"
        if index.kind is int
        else f"$type({index.code}) in $integers and {index.code} >= 0"
        for index in indices
    )
