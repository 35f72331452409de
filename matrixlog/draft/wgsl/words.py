"""Prints a kernel in which each invocation makes whole words of a packed array."""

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

_WORDS_EACH = 4
"""Of an invocation. On an H100 a lookup table took a fifth longer with one, and more with 130."""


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
    cells = plus(reduce(times, lengths), const(per_word * _WORDS_EACH - 1))
    entry.launch.counts = (apply("floor_divide", cells, const(per_word * _WORDS_EACH)),)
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

    word, part, number = map(module.local, ("word", "part", "word_index"))
    sides = [entry.length(array, axis).text for axis in range(1, array.ndim)]
    sides = ["1" if each == "0" else each for each in sides]  # WGSL refuses to divide by a 0.
    turn = [
        f"if {' && '.join(inside)} {{",
        f"    {name}({', '.join(indices)});",
        f"    {word} |= (u32({body.result_name}) & {2**bits - 1:#x}) << ({part} * {bits});",
        "}",
        *_next_cell(indices, sides),
    ]
    making = [
        *_first_cell(indices, sides, f"i32({number}) * {per_word}"),
        f"var {word} = 0u;",
        f"for (var {part} = 0u; {part} < {per_word}; {part}++) {{",
        *indented(turn),
        "}",
        f"{binding}[{number}] = {word};",
    ]
    (lanes,) = workgroup = entry.workgroup(1)
    test, stride = f"{number} < arrayLength(&{binding})", f"workgroups.x * {lanes}"
    lines = [f"for (var {number} = id.x; {test}; {number} += {stride}) {{", *indented(making), "}"]
    plan = f"Each invocation makes whole words of {array.name}, with {per_word} cells in each."
    comment = [*dependence(kernel), plan]
    return EntryText(comment, workgroup, ["id", "workgroups"], lines, [function])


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
