"""Prints a kernel whose invocations hand their stores to the workgroup: see `shape/runs.py`."""

from collections.abc import Iterator

from matrixlog.draft.plan.scans.chunks import CHUNK
from matrixlog.draft.runtime.storage import wgsl_type
from matrixlog.draft.shape.runs import Runs
from matrixlog.draft.wgsl.bodies import Body, indented
from matrixlog.draft.wgsl.code import Code, binary
from matrixlog.draft.wgsl.comments import describe
from matrixlog.draft.wgsl.entries import Entry
from matrixlog.draft.wgsl.entry_text import EntryText
from matrixlog.program.nodes import Array, Stmt, Store
from matrixlog.program.walk import arrays_read
from matrixlog.render.phrases import listed

_PITCH = CHUNK + 1
"""A spare cell after each run keeps neighbouring lanes to separate banks of workgroup memory."""


class _Run:
    """The names and the code for one array."""

    def __init__(self, entry: Entry, form: Runs, array: Array) -> None:
        module, self.binding, self.lanes = entry.module, entry.array(array), form.lanes
        self.sign, self.cells = (
            "+" if form.directions[array] > 0 else "-",
            wgsl_type(array.type.dtype),
        )

        def named(pattern: str) -> str:
            return module.name((entry.launch.entry, array, pattern), pattern.format(array.name))

        self.put, self.run, self.runs = named("put_{}"), named("{}_run"), named("{}_runs")
        self.tile, self.own = named("{}_tile"), module.local("own_lane")
        size = self.lanes * _PITCH
        module.variables |= {
            self.own: f"var<private> {self.own}: i32;",
            self.run: f"var<private> {self.run}: vec2i; // The first cell, and a bit for each.",
            self.runs: f"var<workgroup> {self.runs}: array<vec2i, {self.lanes}>;",
            self.tile: f"var<workgroup> {self.tile}: array<{self.cells}, {size}>;",
        }

    def putting(self, position: str, value: str, slot: str) -> str:
        run = self.run
        ends = (position, f"{run}.x")[:: 1 if self.sign == "+" else -1]
        lines = [
            f"if {run}.y == 0 {{",
            f"    {run}.x = {position};",
            "}",
            f"let {slot} = {ends[0]} - {ends[1]};",
            f"if {slot} < 0 || {slot} >= {CHUNK} {{",
            f"    {self.binding}[{position}] = {value};",
            "    return;",
            "}",
            f"{self.tile}[{_PITCH} * {self.own} + {slot}] = {value};",
            f"{run}.y |= 1 << u32({slot});",
        ]
        head = f"fn {self.put}({position}: i32, {value}: {self.cells}) {{"
        return "\n".join([head, *indented(lines), "}"])

    def flushing(self, owner: str, slot: str) -> list[str]:
        run, value = f"{self.runs}[{owner}]", f"{self.tile}[{_PITCH} * {owner} + {slot}]"
        return [
            f"if ({run}.y & (1 << u32({slot}))) != 0 {{",
            f"    {self.binding}[{run}.x {self.sign} {slot}] = {value};",
            "}",
        ]


class _Gathering(Body):
    def __init__(self, entry: Entry, runs: dict[Array, _Run]) -> None:
        super().__init__(entry, None)
        self._runs = runs

    def _statement(self, stmt: Stmt) -> Iterator[str]:
        if isinstance(stmt, Store) and stmt.array in self._runs:
            value = self.stored(stmt.value, stmt.array)
            yield f"{self._runs[stmt.array].put}({self.flat_index(stmt).text}, {value.text});"
        else:
            yield from super()._statement(stmt)


def _opposite(outside: Code) -> Code:
    assert outside.sides is not None
    left, symbol, right = outside.sides
    if symbol == "||":
        return binary(_opposite(left), "&&", _opposite(right))
    return binary(left, "<" if symbol == ">=" else ">", right)


def entry_text(entry: Entry) -> EntryText:
    kernel, module, form = entry.kernel, entry.module, entry.kernel.form
    assert isinstance(form, Runs)
    position, value, slot, owner, own = map(
        module.local, ("position", "value", "slot", "owner", "own_lane")
    )
    runs = {array: _Run(entry, form, array) for array in form.directions}
    body = _Gathering(entry, runs)
    lines, outside = entry.indices(body)
    assert outside is not None
    indices = [body.locals[loop.index.name].text for loop in kernel.loops]
    name = module.name((entry.launch.entry, "chunk"), f"{entry.launch.entry}_chunk")
    head = f"fn {name}({', '.join(f'{each}: i32' for each in indices)}) {{"
    function = "\n".join([head, *indented(body.block(kernel.body)), "}"])
    advance = f"{owner} += {form.lanes // CHUNK}"
    is_read = not arrays_read(kernel.body).isdisjoint(runs)
    lines += [
        f"{own} = i32(lane);",
        f"if {_opposite(outside).text} {{",
        f"    {name}({', '.join(indices)});",
        "}",
        *(f"{each.runs}[lane] = {each.run};" for each in runs.values()),
        "workgroupBarrier(); // Publishes every lane's runs.",
        *["storageBarrier(); // Every cell is read before another lane writes it."] * is_read,
        f"let {slot} = {own} % {CHUNK};",
        f"for (var {owner} = {own} / {CHUNK}; {owner} < {form.lanes}; {advance}) {{",
        *indented([line for each in runs.values() for line in each.flushing(owner, slot)]),
        "}",
    ]
    names = listed([array.name for array in runs])
    comment = f"Stores into {names} wait in workgroup memory, and then leave side by side."
    sides = (form.lanes,) if len(kernel.loops) == 1 else entry.workgroup(len(kernel.loops))
    putting = [each.putting(position, value, slot) for each in runs.values()]
    return EntryText(
        [*describe(kernel), comment], sides, ["id", "lane"], lines, [*putting, function]
    )
