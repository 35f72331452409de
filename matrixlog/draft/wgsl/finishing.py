"""Prints a kernel of one invocation that first finishes the folds of kernels before it.

One workgroup combines their partial results, and its first invocation goes on to the statements.
"""

import numpy as np

from matrixlog.draft.intervals import LIMITS, of_type, overlap
from matrixlog.draft.runtime.storage import wgsl_type
from matrixlog.draft.tune.finishing import Finishing, Unfinished
from matrixlog.draft.wgsl.bodies import Body, indented
from matrixlog.draft.wgsl.code import Code, binary, call, integer
from matrixlog.draft.wgsl.entries import Entry
from matrixlog.draft.wgsl.entry_text import EntryText
from matrixlog.draft.wgsl.reductions import IDENTITIES
from matrixlog.program.build import apply, const
from matrixlog.program.nodes import Dim, Var
from matrixlog.render.phrases import listed

_LANES = 256
_ON_INTEGERS = {"minimum": "min", "maximum": "max"}


def entry_text(entry: Entry) -> EntryText:
    kernel, body = entry.kernel, Body(entry, None)
    assert isinstance(kernel.form, Finishing)
    body.at = kernel.root.at
    trees = [_Tree(entry, body, each) for each in kernel.form.folds]
    lines = [
        *(line for each in trees for line in each.gathering()),
        f"for (var reach = {_LANES // 2}u; reach > 0; reach /= 2) {{",
        "    workgroupBarrier(); // Publishes the previous round's results.",
        "    if lane < reach {",
        *indented(indented([each.step(f"{each.tile}[lane + reach]") for each in trees])),
        "    }",
        "}",
        "if lane > 0 {",
        "    return;",
        "}",
        *(each.result() for each in trees),
        *body.block(kernel.body),
    ]
    names = listed([each.variable.name for each in trees])
    comment = [
        f"One workgroup combines the partial results for {names}, so the host need not wait.",
        "What follows is too little work to share, so one invocation does it.",
    ]
    return EntryText(comment, (_LANES,), ["lane"], lines)


class _Tree:
    """The lines for one fold."""

    def __init__(self, entry: Entry, body: Body, unfinished: Unfinished) -> None:
        self.entry, self.body, self.parts = entry, body, unfinished.parts
        self.variable, self.operator = unfinished.fold.variable, unfinished.fold.operator
        module, name = entry.module, self.variable.name
        self.partial = module.launches[unfinished.root].partials[name]
        self.cells = wgsl_type(np.dtype(self.partial.dtype))
        self.carrier = "bool" if self.variable.type.family == "bool" else self.cells
        self.tile = module.name((entry.launch.entry, name, "tile"), f"{name}_lanes")
        module.variables[self.tile] = f"var<workgroup> {self.tile}: array<{self.cells}, {_LANES}>;"
        entry.launch.arrays[self.partial.binding] = self.parts

    def gathering(self) -> list[str]:
        """Each invocation combines every 256th partial result, and the first what came before."""
        entry, of = self.entry, self.variable.type
        start = entry.from_host(self.variable, self.carrier)
        if self.operator in IDENTITIES:
            nothing = self.body.as_type(const(IDENTITIES[self.operator]), of, self.carrier)
            start = call("select", self.carrier, nothing, start, "lane == 0")
        count = entry.host_value(f"{self.variable.name}_count", Dim(self.parts, 0), "u32")
        part = entry.module.name(("local", "part"), "part")
        return [
            f"{self.tile}[lane] = {self._stored(start)};",
            f"for (var {part} = lane; {part} < {count.text}; {part} += {_LANES}) {{",
            f"    {self.step(f'{self.partial.binding}[{part}]')}",
            "}",
        ]

    def step(self, other: str) -> str:
        """The line that folds another value into a lane's."""
        body, of, mine = self.body, self.variable.type, f"{self.tile}[lane]"
        shares = [Var(f"{self.variable.name} {side}", of) for side in ("here", "there")]
        for share, text in zip(shares, (mine, other), strict=True):
            body.locals[share.name] = self._loaded(text)
            if self.carrier in LIMITS:
                bounds = overlap(LIMITS[self.carrier], of_type(of))
                self.entry.ranges.intervals.declare(share.name, bounds)
                self.entry.ranges.python_intervals.declare(share.name, bounds)
        operator = _ON_INTEGERS.get(self.operator, "") if self.carrier in LIMITS else ""
        both = body.as_type(apply(operator or self.operator, *shares), of, self.carrier)
        if both.sides and both.sides[0].text == mine:
            return f"{mine} {both.sides[1]}= {both.sides[2].text};"
        return f"{mine} = {self._stored(both)};"

    def result(self) -> str:
        name = self.body.spelling(self.variable.name)
        self.body.locals[self.variable.name] = Code(name, self.carrier)
        return f"let {name} = {self._loaded(f'{self.tile}[0]').text};"

    def _loaded(self, cell: str) -> Code:
        code = Code(cell, self.cells)
        return binary(code, "!=", integer(0)) if self.carrier == "bool" else code

    def _stored(self, value: Code) -> str:
        return f"u32({value.text})" if self.carrier == "bool" else value.text
