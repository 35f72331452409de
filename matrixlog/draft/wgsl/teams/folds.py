"""Prints the functions with which the members of a team combine their shares of a fold.

Every invocation of the workgroup must call them, since they hold barriers.
"""

from matrixlog.draft.intervals import LIMITS
from matrixlog.draft.runtime.grid import LANES
from matrixlog.draft.wgsl.bodies import Body
from matrixlog.draft.wgsl.code import Code, binary, call, integer
from matrixlog.draft.wgsl.entries import Entry
from matrixlog.program.build import apply
from matrixlog.program.nodes import Var
from matrixlog.program.scalars import Type

_FOLD = """\
// Combines the shares of the invocations along {axis}, and gives each of them the result.
fn {name}(share: {carrier}, lane: u32) -> {carrier} {{
    if {size} == 1 {{
        return share;
    }}
    let own = i32(lane);
    let member = {member};
    {shares}[own] = share;
    for (var reach = {size} / 2; reach > 0; reach /= 2) {{
        workgroupBarrier(); // Publishes the previous round's results.
        if member < reach {{
            {shares}[own] = {combined};
        }}
    }}
    workgroupBarrier(); // Publishes the result.
    let result = {shares}[own - member{spacing}];
    workgroupBarrier(); // All have read it before the array is used again.
    return result;
}}"""

_PICK = """\
// Gives each of the invocations along {axis} the value of the one that ran this turn of a loop.
fn {name}(value: {carrier}, turn: i32, lane: u32) -> {carrier} {{
    if {size} == 1 {{
        return value;
    }}
    let own = i32(lane);
    {shares}[own] = value;
    workgroupBarrier(); // Publishes the values.
    let result = {shares}[own + ((turn & ({size} - 1)) - {member}){spacing}];
    workgroupBarrier(); // All have read theirs before the array is used again.
    return result;
}}"""

_WORDS = {"add": "sum", "multiply": "product"}
_ON_INTEGERS = {
    **{"add": "+", "bit_and": "&", "bit_or": "|", "bit_xor": "^"},
    **dict.fromkeys(("min", "minimum", "fmin"), "min"),
    **dict.fromkeys(("max", "maximum", "fmax"), "max"),
}
_ON_FLAGS = {
    **dict.fromkeys(("and", "bit_and", "multiply", "min", "minimum", "fmin"), "bit_and"),
    **dict.fromkeys(("or", "bit_or", "add", "max", "maximum", "fmax"), "bit_or"),
    "bit_xor": "bit_xor",
}
"""Flags are shared as words: NVIDIA's driver gave wrong results for a workgroup array of `bool`."""


def _as_word(flag: Code) -> Code:
    return call("u32", "u32", flag)


def _as_flag(word: Code) -> Code:
    return binary(word, "!=", integer(0))


class TeamFolds:
    def __init__(self, entry: Entry, axis: int) -> None:
        self._entry, self._module, self.axis = entry, entry.module, "xy"[axis]
        self.size = f"LANES_{self.axis.upper()}"
        self._parts = {
            "axis": self.axis,
            "size": self.size,
            "member": "own / LANES_X % LANES_Y" if axis else "own % LANES_X",
            "spacing": " * LANES_X" * axis,
        }

    def combined(self, operator: str, of: Type, first: Code, second: Code) -> Code:
        """Two shares as one. Those of an integer are known not to overflow."""
        if first.carrier in LIMITS:
            word = _ON_INTEGERS[operator]
            is_call = word.isalpha()
            return (
                call(word, first.carrier, first, second) if is_call else binary(first, word, second)
            )
        body = Body(self._entry, None)
        body.at = self._entry.kernel.root.at
        body.locals = {"first share": first, "second share": second}
        both = apply(operator, *(Var(name, of) for name in body.locals))
        return body.as_type(both, of, first.carrier)

    def fold(self, operator: str, of: Type, share: Code) -> Code:
        """The whole of which each member has a share."""
        if share.carrier == "bool":
            return _as_flag(self.fold(_ON_FLAGS[operator], of, _as_word(share)))
        carrier, shares = share.carrier, self._shares(share.carrier)
        other = f"{shares}[own + reach{self._parts['spacing']}]"
        combined = self.combined(
            operator, of, Code(f"{shares}[own]", carrier), Code(other, carrier)
        )
        word = _WORDS.get(operator, operator)
        return call(self._function(_FOLD, word, carrier, combined.text), carrier, share, "lane")

    def pick(self, value: Code, turn: str) -> Code:
        """The value that the member has which ran the loop's iteration of this number."""
        if value.carrier == "bool":
            return _as_flag(self.pick(_as_word(value), turn))
        return call(
            self._function(_PICK, "pick", value.carrier), value.carrier, value, turn, "lane"
        )

    def _shares(self, carrier: str) -> str:
        name = self._module.name(("shares", carrier), f"shares{ending_of(carrier)}")
        self._module.variables[name] = f"var<workgroup> {name}: array<{carrier}, {LANES}>;"
        return name

    def _function(self, text: str, word: str, carrier: str, combined: str = "") -> str:
        wanted = f"{word}{ending_of(carrier)}_along_{self.axis}"
        name = self._module.name((wanted, combined), wanted)
        self._module.functions[name] = text.format(
            name=name,
            carrier=carrier,
            shares=self._shares(carrier),
            combined=combined,
            **self._parts,
        )
        return name


def ending_of(carrier: str) -> str:
    """What tells the names of things for several types apart."""
    return "" if carrier == "f32" else "_" + "".join(filter(str.isalnum, carrier))
