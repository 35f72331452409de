"""Prints private bins: their clearing, the update that goes to them, and their way to the array.

Where there is room, each bin has several copies, so that neighbouring lanes seldom meet in one.
"""

from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING

from matrixlog.draft.intervals import LIMITS
from matrixlog.draft.precision import FLOATS
from matrixlog.draft.runtime.grid import LANES
from matrixlog.draft.runtime.storage import wgsl_type
from matrixlog.draft.shape.bins import word_of
from matrixlog.draft.wgsl import atomics
from matrixlog.draft.wgsl.bodies import Body, indented
from matrixlog.draft.wgsl.code import Code, binary
from matrixlog.program.build import value_of
from matrixlog.program.nodes import Array, Store
from matrixlog.program.walk import statements

if TYPE_CHECKING:
    from matrixlog.draft.wgsl.entries import Entry

_COMBINATIONS = {
    **{"atomicAdd": "{0} += {1};", "atomicAnd": "{0} &= {1};", "atomicOr": "{0} |= {1};"},
    **{"atomicXor": "{0} ^= {1};", "atomicMin": "{0} = min({0}, {1});"},
    **{"atomicMax": "{0} = max({0}, {1});"},
}

_ADD_WIDE = """\
// A bin holds the low word of a sum. What carries over is rare, and goes straight to the array.
let low = u32(term);
let before = atomicAdd(&{bins}[{bin}], low);
let high = u32(term >> 32) + u32(before > ~low);
if high != 0 {{
    atomicAdd(&{array}[2 * {cell} + 1], high);
}}"""


@dataclass(frozen=True)
class _Bins:
    name: str
    word: str
    carrier: str
    """The type of the array's cells."""
    function: str
    """WGSL's atomic function, or the empty string for floats and 64-bit integers."""
    cells: str
    copies: str
    may_not_fit: bool
    own_copy: str

    @property
    def identity(self) -> str:
        low, high = LIMITS[self.word]
        ones = "-1" if self.word == "i32" else f"{high:#x}"
        special = {"atomicMin": f"{high:#x}", "atomicMax": str(low), "atomicAnd": ones}
        return special.get(self.function, "0")


def _bins(entry: "Entry", array: Array) -> _Bins:
    module, planned, binding = entry.module, entry.kernel.bins[array], entry.array(array)
    sides = [entry.length(array, axis) for axis in range(array.ndim)]
    count = reduce(lambda a, b: binary(a, "*", b), sides)
    if (known := value_of(planned.copies)) is not None:
        copies = module.constant(f"{binding.upper()}_COPIES", str(known))
    else:  # As an override, it lets the driver drop the way round the bins.
        size = entry.fixed(entry.host_value(f"{binding}_copies", planned.copies))
        name = module.name((entry.launch.entry, array, "copies"), f"{binding}_copies")
        module.functions[name] = f"fn {name}() -> i32 {{\n    return {size.text};\n}}"
        copies = f"{name}()"
    bins = _Bins(
        module.name((entry.launch.entry, array, "bins"), f"{binding}_bins"),
        word_of(array),
        wgsl_type(array.type.dtype),
        atomics.built_in(array, entry.kernel.atomics[array]) or "",
        count.text,
        copies,
        known is None,
        module.name((array, "copy"), f"{binding}_copy"),
    )
    module.variables[bins.name] = (
        f"var<workgroup> {bins.name}: array<atomic<{bins.word}>, {planned.room}>;"
    )
    module.variables[bins.own_copy] = f"var<private> {bins.own_copy}: i32;"
    return bins


def updater(entry: "Entry", array: Array) -> str:
    """The name of a function that makes one update."""
    module, bins = entry.module, _bins(entry, array)
    name = module.name((bins.name, "updater"), f"update_{bins.name}")
    cell = module.local("position")
    place = f"{cell} * {bins.copies} + {bins.own_copy}"
    if bins.function:
        update = [f"{bins.function}(&{bins.name}[{place}], term);"]
    elif bins.carrier in FLOATS:
        adder = module.name((bins.name, "adder"), f"add_to_{bins.name}")
        module.functions[adder] = atomics.adder(adder, bins.name, bins.carrier)
        update = [f"{adder}({place}, term);"]
    elif not entry.kernel.bins[array].carries:
        update = ["// No count here reaches 2^32.", f"atomicAdd(&{bins.name}[{place}], u32(term));"]
    else:
        text = _ADD_WIDE.format(bins=bins.name, bin=place, array=entry.array(array), cell=cell)
        update = text.splitlines()
    direct = entry.direct_update(array, Code(cell, "i32"), Code("term", bins.carrier))
    lines = [
        f"if {bins.copies} == 0 {{ // The bins do not fit.",
        f"    {direct}",
        "    return;",
        "}",
    ]
    module.functions[name] = "\n".join(
        [
            f"fn {name}({cell}: i32, term: {bins.carrier}) {{",
            *indented(lines * bins.may_not_fit + update),
            "}",
        ]
    )
    return name


def _watched(entry: "Entry", array: Array, total: str) -> Code:
    """A bin's total, watched for an overflow like any other value that leaves the kernel."""
    code, body = Code(total, wgsl_type(array.type.dtype)), Body(entry, None)
    every = statements(entry.kernel.body)
    store = next(each for each in every if isinstance(each, Store) and each.array is array)
    body.at = store.at
    return body.watched(store.value, code) if code.carrier in FLOATS else code


def clearing(entry: "Entry") -> list[str]:
    lines, k = [], entry.module.local("bin")
    for array in entry.kernel.bins:
        bins = _bins(entry, array)
        copies = f"max({bins.copies}, 1)" if bins.may_not_fit else bins.copies
        lines += [
            f"{bins.own_copy} = i32(lane) % {copies};",
            f"for (var {k} = i32(lane); {k} < {bins.cells} * {bins.copies}; {k} += {LANES}) {{",
            f"    atomicStore(&{bins.name}[{k}], {bins.identity});",
            "}",
        ]
    return lines + ["workgroupBarrier(); // Every bin is clear before any is updated."] * bool(
        lines
    )


def flushing(entry: "Entry") -> list[str]:
    """Adds each bin's copies up, and updates the array with those that anything was put in."""
    lines = []
    k, copy, total = map(entry.module.local, ("bin", "copy", "bin_total"))
    for array in entry.kernel.bins:
        bins = _bins(entry, array)
        found = f"atomicLoad(&{bins.name}[{k} * {bins.copies} + {copy}])"
        if bins.carrier in FLOATS:
            found = f"bitcast<{bins.carrier}>({found})"
        elif not bins.function:  # Without the mask, Mesa 22 takes an atomic's word as signed.
            found = f"{bins.carrier}({found}) & 0xffffffff"
        combined = _COMBINATIONS[bins.function or "atomicAdd"].format(total, found)
        bits = f"bitcast<{bins.word}>({total})" if bins.carrier in FLOATS else total
        update = entry.direct_update(array, Code(k, "i32"), _watched(entry, array, total))
        test = f"{k} < {bins.cells}" + f" && {bins.copies} > 0" * bins.may_not_fit
        lines += [
            f"for (var {k} = i32(lane); {test}; {k} += {LANES}) {{",
            f"    var {total}: {bins.carrier} = {bins.identity};",
            f"    for (var {copy} = 0; {copy} < {bins.copies}; {copy}++) {{",
            f"        {combined}",
            "    }",
            f"    if {bits} != {bins.identity} {{",
            f"        {update}",
            "    }",
            "}",
        ]
    return ["workgroupBarrier(); // Every update has reached its bin."] * bool(lines) + lines
