"""Prints a shared loop whose items a workgroup fetches into its own memory, a tile at a time."""

from dataclasses import replace
from typing import TYPE_CHECKING

from matrixlog.draft.runtime.grid import LANES
from matrixlog.draft.runtime.storage import wgsl_type
from matrixlog.draft.shape.shared_loops import Column, SharedLoop
from matrixlog.draft.shape.tiles import places_of
from matrixlog.draft.wgsl import integers
from matrixlog.draft.wgsl.bodies import Body, indented
from matrixlog.draft.wgsl.code import Code, binary, call, integer
from matrixlog.draft.wgsl.names import free_name
from matrixlog.program.nodes import Expr, Load
from matrixlog.program.walk import variables

if TYPE_CHECKING:
    from matrixlog.draft.wgsl.teams.bodies import TeamBody


class Tile:
    def __init__(self, body: "TeamBody", shared: SharedLoop) -> None:
        self._body, self._loop, module = body, shared.loop, body.module
        self._base = module.local("base")
        self._name = module.name((shared.loop, "tile"), "tile")
        self._members: dict[Column, str] = {}
        for each in shared.tile:
            label = "_".join([each.array.name, *(str(at) for at in each.places if at is not None)])
            self._members[each] = free_name(label, self._members.values())
        item = module.name((shared.loop, "item"), "Item")
        members = [f"{name}: {wgsl_type(c.array.type.dtype)}," for c, name in self._members.items()]
        struct = "\n".join([f"struct {item} {{", *indented(members), "}"])
        module.structs += [struct] * (struct not in module.structs)
        module.variables[self._name] = f"var<workgroup> {self._name}: array<{item}, {LANES}>;"
        self.start = self._bound(self._loop.start, is_least=True)
        """The first index that any team of the workgroup has."""

    def cell(self, load: Load) -> str | None:
        """Where the tile holds what a load reads, if it does."""
        index, places = self._loop.index.name, places_of(load, self._loop)
        for column, member in self._members.items():
            if (column.array, column.places) == (load.array, places):
                return f"{self._name}[{self._body.locals[index].text} - {self._base}].{member}"
        return None

    def _bound(self, end: Expr, *, is_least: bool) -> Code:
        """A bound of the loop, as the workgroup's first or last team has it."""
        entry, body = self._body.entry, Body(self._body.entry, None)
        root, body.at = entry.kernel.root, self._loop.at
        if root.index.name in variables(end):
            number = binary(Code("i32(group.x)", "i32"), "*", Code("LANES_X", "i32"))
            if not is_least:
                after = binary(number, "+", Code("LANES_X", "i32"))
                number = binary(call("min", "i32", after, entry.count(body, root)), "-", integer(1))
            body.locals[root.index.name] = entry.index(body, root, number)
        return integers.recast(body, body.integer(end), "i32")

    def lines(self, guard: tuple[str, ...]) -> list[str]:
        body, loop, base = self._body, self._loop, Code(self._base, "i32")
        lines, stop = list[str](), self._bound(loop.stop, is_least=False)
        own = [integers.recast(body, body.integer(each), "i32") for each in (loop.start, loop.stop)]
        is_common = [a.text == b.text for a, b in zip(own, (self.start, stop), strict=True)]
        if not self.start.is_abstract and self.start.sides:
            self.start = _named(lines, body.fresh(f"{loop.index.name}_first"), self.start)
        if "(" in stop.text:
            stop = _named(lines, body.fresh(f"{loop.index.name}_stop"), stop)
        body.starts[loop] = self.start
        first, member, stride = self.start, body.member, str(LANES)
        if body.pieces:
            offset = binary(Code("i32(group.y)", "i32"), "*", integer(LANES))
            first = offset if first.value == 0 else binary(first, "+", offset)
            member, stride = binary(member, "%", Code("LANES_Y", "i32")), f"{LANES} * PIECES"
        index = Code(body.spelling(loop.index.name), "i32")
        end = call(
            "min", "i32", binary(base, "+", integer(LANES)), stop if is_common[1] else own[1]
        )
        early = f"if {binary(index, '<', own[0]).text} {{"
        skipping = [] if is_common[0] else [early, "    continue;", "}"]
        test = binary(index, "<", end)
        inner = body.counted(loop, binary(base, "+", member), test, " += LANES_Y", skipping)
        if guard:
            inner = [f"if {' && '.join(guard)} {{", *indented(inner), "}"]
        steps = [
            *self._fetching(stop),
            "workgroupBarrier(); // Publishes the tile.",
            *inner,
            "workgroupBarrier(); // All have used it before it is filled again.",
        ]
        test = binary(base, "<", stop)
        head = f"for (var {base.text} = {first.text}; {test.text}; {base.text} += {stride}) {{"
        return [*lines, head, *indented(steps), "}"]

    def _fetching(self, stop: Code) -> list[str]:
        """Each lane fetches one item, or as much of it as lies in the arrays."""
        body, entry = self._body, self._body.entry
        item = Code(body.module.local("item"), "i32")
        wanted = binary(item, "<", stop).text
        stores: dict[str, list[str]] = {}
        for column, member in self._members.items():
            places = [item if at is None else integer(at) for at in column.places]
            tests = (binary(places[k], "<", entry.length(column.array, k)) for k in column.unproved)
            key = " && ".join(each.text for each in tests if each.text != wanted)
            flat = places[0]
            for axis, place in enumerate(places[1:], 1):
                if flat.value != 0:
                    flat = binary(replace(flat, value=None), "*", entry.length(column.array, axis))
                flat = (
                    place
                    if flat.value == 0
                    else flat
                    if place.value == 0
                    else binary(flat, "+", place)
                )
            value = f"{entry.array(column.array)}[{flat.text}]"
            stores.setdefault(key, []).append(f"{self._name}[lane].{member} = {value};")
        lines = [
            line
            for test, each in stores.items()
            for line in ([f"if {test} {{", *indented(each), "}"] if test else each)
        ]
        return [
            f"let {item.text} = {self._base} + i32(lane);",
            f"if {wanted} {{",
            *indented(lines),
            "}",
        ]


def _named(lines: list[str], name: str, value: Code) -> Code:
    lines.append(f"let {name} = {value.text};")
    return Code(name, value.carrier)
