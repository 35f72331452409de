"""Prints a product in which each invocation works out a block of cells.

The loops over a block's cells have a constant length. So the driver unrolls them, keeps the sums in
registers, and makes each load once.
"""

from matrixlog.draft.runtime.grid import LARGE_BLOCK
from matrixlog.draft.shape.blocks import Blocks
from matrixlog.draft.wgsl import reductions
from matrixlog.draft.wgsl.bodies import Body, assignment, indented
from matrixlog.draft.wgsl.code import PRODUCT, Code, binary, call, integer
from matrixlog.draft.wgsl.comments import dependence, indices_of
from matrixlog.draft.wgsl.entries import Entry
from matrixlog.draft.wgsl.entry_text import EntryText
from matrixlog.draft.wgsl.teams.folds import TeamFolds
from matrixlog.draft.wgsl.teams.pieces import Pieces, Shares
from matrixlog.program.build import trips_of
from matrixlog.render.phrases import listed


def entry_text(entry: Entry) -> EntryText:
    return _Printer(entry).text()


class _Printer:
    def __init__(self, entry: Entry) -> None:
        assert isinstance(entry.kernel.form, Blocks)
        self.entry, self.kernel, self.form = entry, entry.kernel, entry.kernel.form
        self.body, self.folds = Body(entry, None), TeamFolds(entry, 1)
        self.counts = [entry.count(self.body, loop) for loop in self.kernel.loops]
        self.pieces, self.cell = Pieces(entry, self.folds, self.counts), entry.module.local("spot")
        self.firsts = [entry.module.local(f"{loop.index.name}_first") for loop in self.kernel.loops]

    def text(self) -> EntryText:
        entry, kernel, form, module = self.entry, self.kernel, self.form, self.entry.module
        across, down = (trips_of(each) for each in kernel.axes)
        entry.launch.counts = across, form.terms, down
        largest = LARGE_BLOCK if len(form.shared.sums) == 1 else LARGE_BLOCK // 2
        sides = entry.workgroup(3, teams="y", pieces=True, blocks=largest)
        name = module.name((entry.launch.entry, "finish"), f"{entry.launch.entry}_cell")
        function, totals = self._finishing(name)
        lines = ["// A block's columns lie a workgroup's width apart, so that neighbours coalesce."]
        for loop, first in zip(kernel.loops, self.firsts, strict=True):
            start = "i32(id.z) * BLOCK"
            if loop is kernel.axes[0]:
                start = "i32(group.x) * LANES_X * BLOCK + i32(lane) % LANES_X"
            lines.append(f"let {first} = {start};")
        shares: Shares = []
        for fold, total in totals:
            block = module.local(f"{fold.variable.name}_block")
            lines.append(f"var {block}: array<{total.carrier}, {largest**2}>;")
            shares.append((fold, Code(f"{block}[{self.cell}]", total.carrier)))
        output = reductions.flat(self._numbers(is_clamped=True), self.counts)
        first = f"let {self.pieces.output} = {output.text};"
        lines += self.pieces.or_gathering(
            shares, self._loop(shares), lambda steps: self._for_each_cell([first, *steps])
        )
        lines += [
            "storageBarrier(); // All have read the cells that are written next."
        ] * form.must_wait
        lines.append(
            "// The next loop may be too large to unroll. A copy keeps the block in registers."
        )
        copies: Shares = []
        for fold, share in shares:
            copy = module.local(f"{fold.variable.name}_copy")
            lines.append(f"var {copy}: array<{share.carrier}, {largest**2}>;")
            copies.append((fold, Code(f"{copy}[{self.cell}]", share.carrier)))
        pairs = zip(copies, shares, strict=True)
        lines += self._for_each_cell([f"{a.text} = {b.text};" for (_, a), (_, b) in pairs])
        lines += self._for_each_cell(self._results(name, copies, totals))
        folded = listed([each.variable.name for each in form.shared.sums])
        comment = [
            *dependence(kernel),
            f"One invocation for each block of {indices_of(kernel)} Each value that it loads "
            "serves a row or a column of the block.",
            f"The loop of line {form.shared.loop.at.line} only adds to {folded}. So if the blocks "
            "are few, several workgroups share it; and if one side is too short for blocks, so "
            "does a team of invocations along y.",
        ]
        return EntryText(comment, sides, ["id", "lane", "group"], lines, [function])

    def _numbers(self, *, is_clamped: bool) -> list[Code]:
        """The numbers of a cell's iterations. Clamped, a cell past the end repeats the last."""
        numbers = []
        for loop, first, count in zip(self.kernel.loops, self.firsts, self.counts, strict=True):
            spot, side = Code(self.cell, "i32"), Code("BLOCK", "i32")
            offset = binary(spot, "/", side)
            if loop is self.kernel.axes[0]:
                offset = binary(binary(spot, "%", side), "*", Code("LANES_X", "i32"))
            number = binary(Code(first, "i32"), "+", offset)
            last = integer(count.value - 1) if count.is_abstract else binary(count, "-", integer(1))
            numbers.append(call("min", "i32", number, last) if is_clamped else number)
        return numbers

    def _for_each_cell(self, lines: list[str]) -> list[str]:
        cell = self.cell
        return [f"for (var {cell} = 0; {cell} < BLOCK * BLOCK; {cell}++) {{", *indented(lines), "}"]

    def _loop(self, shares: Shares) -> list[str]:
        entry, body, loop = self.entry, self.body, self.form.shared.loop
        before, start, stop, _ = body.range_of(loop, is_strided=True)
        lines = ["// Past the end, a cell repeats the last one to no effect."]
        for each, number in zip(self.kernel.loops, self._numbers(is_clamped=True), strict=True):
            value = entry.index(body, each, number)
            lines.append(f"let {entry.bind(body, each).text} = {value.text};")
        lines += body.sequence(self.form.for_terms, ())
        index = body.locals[loop.index.name] = Code(body.spelling(loop.index.name), start.carrier)
        body.locals |= {fold.variable.name: own for fold, own in shares}
        lines += body.in_a_loop(loop.body)
        span, begin, end = (body.fresh(f"{index.text}_{each}") for each in ("span", "begin", "end"))
        count = stop if start.value == 0 else binary(stop, "-", start)
        offset = Code(f"i32(group.y) * {span}", "i32", PRODUCT)
        before += [
            f"let {span} = ({count.text} + PIECES - 1) / PIECES;",
            f"let {begin} = {(offset if start.value == 0 else binary(start, '+', offset)).text};",
            f"let {end} = min({begin} + {span}, {stop.text});",
        ]
        first = f"var {index.text} = {begin} + i32(id.y % u32(LANES_Y))"
        head = f"for ({first}; {index.text} < {end}; {index.text} += LANES_Y) {{"
        return [*before, head, *indented(self._for_each_cell(lines)), "}"]

    def _results(self, function: str, shares: Shares, totals: Shares) -> list[str]:
        """Combines the members' shares of one cell, which the leader then finishes."""
        lines, numbers = [], self._numbers(is_clamped=False)
        for (fold, share), (_, total) in zip(shares, totals, strict=True):
            whole = self.folds.fold("add", fold.variable.type, share)
            lines.append(f"let {total.text} = {whole.text};")
        tests = [binary(each, ">=", n).text for each, n in zip(numbers, self.counts, strict=True)]
        lines += [f"if {' || '.join(['id.y % u32(LANES_Y) > 0', *tests])} {{", "    continue;", "}"]
        lines.append(f"let {self.pieces.output} = {reductions.flat(numbers, self.counts).text};")
        lines += self.pieces.leaving(totals, "continue;")
        indices = [
            self.entry.index(self.body, *e) for e in zip(self.kernel.loops, numbers, strict=True)
        ]
        return [*lines, f"{call(function, '', *indices, *(total for _, total in totals)).text};"]

    def _finishing(self, name: str) -> tuple[str, Shares]:
        """The function that does all of an iteration but its loop, and the sums that it takes."""
        entry, form, body = self.entry, self.form, Body(self.entry, None)
        parameters = [entry.bind(body, loop) for loop in self.kernel.loops]
        lines = body.sequence(form.for_results, (form.shared.loop, *form.after))
        totals: Shares = []
        for fold in form.shared.sums:
            own = body.variable(fold.variable)
            total = Code(entry.module.local(f"{fold.variable.name}_sum"), own.carrier)
            totals.append((fold, total))
            lines.append(assignment(own.text, binary(own, "+", total)))
        lines += body.sequence(form.after, ())
        parameters += [total for _, total in totals]
        head = f"fn {name}({', '.join(f'{each.text}: {each.carrier}' for each in parameters)}) {{"
        return "\n".join([head, *indented(lines), "}"]), totals
