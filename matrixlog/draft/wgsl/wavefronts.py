"""Prints a tiled wavefront: a workgroup for each tile, whose lanes share its loops."""

from collections.abc import Iterator

from matrixlog.draft.plan.wavefronts.loops import Lanes, Wavefront
from matrixlog.draft.runtime.storage import wgsl_type
from matrixlog.draft.wgsl import integers
from matrixlog.draft.wgsl.bodies import Body, indented
from matrixlog.draft.wgsl.code import Code, binary
from matrixlog.draft.wgsl.entries import Entry
from matrixlog.draft.wgsl.entry_text import EntryText
from matrixlog.program.build import const, trips_of, value_of
from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import Allocate, Load, Require, Stmt, Store
from matrixlog.program.walk import arrays_made, jumps, statements


def entry_text(entry: Entry) -> EntryText:
    kernel, body = entry.kernel, _TileBody(entry)
    assert kernel.root.role is not None
    loops, lines = kernel.loops[::-1], []
    for loop, axis in zip(loops, "yz", strict=False):
        body.at = loop.at
        own = Code(f"i32(group.{axis})", "i32")
        if value_of(loop.start) != 0:
            own = binary(entry.host_value(f"first_{loop.index.name}", loop.start), "+", own)
        body.locals[loop.index.name] = Code(body.spelling(loop.index.name), "i32")
        lines.append(f"let {body.spelling(loop.index.name)} = {own.text};")
    entry.launch.counts = (const(body.lanes), *(trips_of(e) for e in loops))
    lines += body.block(kernel.body)
    return EntryText(
        kernel.root.role.comment, [body.lanes], ["group", "lane"], lines, body.functions
    )


class _TileBody(Body):
    def __init__(self, entry: Entry) -> None:
        super().__init__(entry, None)
        assert isinstance(entry.kernel.form, Wavefront)
        shared = [s for s in statements(entry.kernel.body) if isinstance(s, Lanes)]
        made = [s for s in statements(entry.kernel.body) if isinstance(s, Allocate)]
        self.copies = {s.array: s.shape for s in made if s.array not in arrays_made(shared)}
        self.lanes = entry.kernel.form.lanes
        self.functions: list[str] = []
        self._is_copying = False

    def cell(self, node: Load | Store) -> str:
        if node.array not in self.copies:
            return super().cell(node)
        cells = wgsl_type(node.array.type.dtype)
        for length in reversed(self.copies[node.array]):
            cells = f"array<{cells}, {value_of(length)}>"
        name = self.module.name((node.array, "workgroup"), node.array.name)
        self.module.variables[name] = f"var<workgroup> {name}: {cells};"
        index = (integers.recast(self, self.integer(each), "i32") for each in node.index)
        return name + "".join(f"[{each.text}]" for each in index)

    def _quote(self, stmt: Stmt) -> list[str]:
        return [] if self._is_copying else super()._quote(stmt)

    def _statement(self, stmt: Stmt) -> Iterator[str]:
        if isinstance(stmt, Lanes):
            yield from self._shared(stmt)
        elif self._is_copying and isinstance(stmt, Store) and not stmt.array.type.is_integral:
            assert isinstance(stmt.value, Load)  # A copy makes no overflow to watch for.
            yield f"{self.cell(stmt)} = {self.cell(stmt.value)};"
        else:
            yield from super()._statement(stmt)

    def _shared(self, loop: Lanes) -> Iterator[str]:
        index, total = self.spelling(loop.index.name), value_of(loop.stop)
        outer, self._is_copying = self.locals, loop.is_copy
        self.locals = outer | {loop.index.name: Code(index, "i32")}
        lines = self._iteration(loop)
        self.locals, self._is_copying = outer, False
        yield from [f"// {loop.purpose}"] * bool(loop.purpose)
        if total > self.lanes:
            yield f"for (var {index} = i32(lane); {index} < {total}; {index} += {self.lanes}) {{"
            yield from (*indented(lines), "}")
        elif total < self.lanes or loop.purpose:
            yield f"if lane < {total} {{"
            yield from (*indented([f"let {index} = i32(lane);", *lines]), "}")
        else:
            yield from (f"let {index} = i32(lane);", *lines)
        yield from (f"{space}Barrier(); // {why}" for space, why in loop.barriers)

    def _iteration(self, loop: Lanes) -> list[str]:
        """One that may end early is a function, since every lane must still reach the barrier."""
        loops, self._loops = self._loops, 0
        lines = self.block(loop.body)
        self._loops = loops
        if not (
            any(jumps(loop.body)) or any(isinstance(s, Require) for s in statements(loop.body))
        ):
            return lines
        given = [code for name, code in self.locals.items() if name in read_before_set(loop.body)]
        entry = self.entry.launch.entry
        part = "prepare" if loop.purpose else "cell"
        name = self.module.name((entry, part), f"{entry}_{part}")
        head = f"fn {name}({', '.join(f'{each.text}: {each.carrier}' for each in given)}) {{"
        self.functions.append("\n".join([head, *indented(lines), "}"]))
        return [f"{name}({', '.join(each.text for each in given)});"]
