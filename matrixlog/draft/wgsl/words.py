"""Prints a kernel in which each invocation makes one word of a packed array."""

from collections.abc import Iterator
from functools import reduce

from matrixlog.draft.shape.words import Words
from matrixlog.draft.wgsl import integers
from matrixlog.draft.wgsl.bodies import Body, indented
from matrixlog.draft.wgsl.comments import dependence
from matrixlog.draft.wgsl.entries import Entry
from matrixlog.draft.wgsl.entry_text import EntryText
from matrixlog.program.build import apply, const, plus, times, value_of
from matrixlog.program.nodes import Dim, Expr, Stmt, Store


class _CellBody(Body):
    """The loops' body, which leaves its cell in a variable."""

    def __init__(self, entry: Entry, form: Words) -> None:
        super().__init__(entry, None)
        self._array, self.result_name = form.array, entry.module.local(f"{form.array.name}_cell")

    def _statement(self, stmt: Stmt) -> Iterator[str]:
        if isinstance(stmt, Store) and stmt.array is self._array:
            yield f"{self.result_name} = {self.stored(stmt.value, stmt.array).text};"
        else:
            yield from super()._statement(stmt)


def entry_text(entry: Entry) -> EntryText:
    kernel, module, form = entry.kernel, entry.module, entry.kernel.form
    assert isinstance(form, Words)
    array, body = form.array, _CellBody(entry, form)
    bits, per_word = 8 * array.type.dtype.itemsize, 4 // array.type.dtype.itemsize
    lengths: list[Expr] = [Dim(array, axis) for axis in range(array.ndim)]
    cells = plus(reduce(times, lengths), const(per_word - 1))
    entry.launch.counts = (apply("floor_divide", cells, const(per_word)),)
    binding = entry.array(array)
    module.bindings[binding].type = "array<u32>"

    inside = []
    for loop in form.loops:
        body.at, index = loop.at, body.spelling(loop.index.name)
        inside += [f"{index} >= {value_of(loop.start)}"] * bool(value_of(loop.start))
        inside.append(f"{index} < {integers.recast(body, body.integer(loop.stop), 'i32').text}")
    indices = [entry.bind(body, loop).text for loop in form.loops]
    name = module.name((entry.launch.entry, "iteration"), f"{entry.launch.entry}_iteration")
    module.variables[body.result_name] = f"var<private> {body.result_name}: i32;"
    head = f"fn {name}({', '.join(f'{each}: i32' for each in indices)}) {{"
    function = "\n".join([head, *indented(body.block(kernel.body)), "}"])

    word, part = module.local("word"), module.local("part")
    sides = [entry.length(array, axis).text for axis in range(1, array.ndim)]
    sides = ["1" if each == "0" else each for each in sides]  # WGSL refuses to divide by a 0.
    value = f"u32({body.result_name})"
    turn = [
        f"if {' && '.join(inside)} {{",
        f"    {name}({', '.join(indices)});",
        f"    {word} = insertBits({word}, {value}, {part} * {bits}, {bits});",
        "}",
        *_next_cell(indices, sides),
    ]
    lines = [
        f"if id.x >= arrayLength(&{binding}) {{",
        "    return;",
        "}",
        *_first_cell(indices, sides, f"i32(id.x) * {per_word}"),
        f"var {word} = 0u;",
        f"for (var {part} = 0u; {part} < {per_word}; {part}++) {{",
        *indented(turn),
        "}",
        f"{binding}[id.x] = {word};",
    ]
    plan = f"One invocation for each word of {array.name}, which holds {per_word} of its cells."
    return EntryText([*dependence(kernel), plan], entry.workgroup(1), ["id"], lines, [function])


def _first_cell(indices: list[str], sides: list[str], flat: str) -> list[str]:
    """`sides` are the lengths of all axes but the first."""
    return [
        f"var {index} = {' / '.join([flat, *sides[axis:][::-1]])}"
        + (f" % {sides[axis - 1]};" if axis else ";")
        for axis, index in enumerate(indices)
    ]


def _next_cell(indices: list[str], sides: list[str]) -> list[str]:
    *outer, last = indices
    if not outer:
        return [f"{last}++;"]
    carry = [f"{last} = 0;", *_next_cell(outer, sides[:-1])]
    return [f"{last}++;", f"if {last} == {sides[-1]} {{", *indented(carry), "}"]
