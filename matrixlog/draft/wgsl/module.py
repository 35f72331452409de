"""What the kernels of one WGSL file share: its names, constants, bindings and helpers."""

import re
import textwrap
from collections.abc import Hashable
from dataclasses import dataclass

from matrixlog.draft.plan.planner import Plan
from matrixlog.draft.runtime.faults import KINDS
from matrixlog.draft.wgsl.helpers import helper_name, with_needs
from matrixlog.draft.wgsl.launch import Launch
from matrixlog.draft.wgsl.names import free_name
from matrixlog.program.nodes import For, Require

_WIDTH = 100

_OVERRIDES = {
    "LANES_X": "32; // The sides of a workgroup, which has 256 invocations.",
    "LANES_Y": "256 / LANES_X;",
    "LANES_Z": "256 / (LANES_X * LANES_Y);",
    "ROWS": "1; // How many cells of a stencil each invocation works out.",
    "BLOCK": "1; // The side of the block of cells that each invocation works out.",
    "PIECES": "1; // How many workgroups share a loop.",
    "GATHERS": "false; // Whether this is the second dispatch, which combines their pieces.",
}
"""What `draft/runtime/grid.py` chooses for each launch."""


@dataclass
class Binding:
    name: str
    type: str
    space: str


class Module:
    def __init__(self, plan: Plan, local_names: set[str]) -> None:
        """`local_names` are those of the program's variables, which nothing global may hide."""
        self.plan = plan
        self.taken: set[str] = set(_OVERRIDES)
        self._locals = local_names
        self._names: dict[Hashable, str] = {}
        self.constants: dict[str, str] = {}
        self.overrides = dict(_OVERRIDES)
        self.structs: list[str] = []
        self.bindings: dict[str, Binding] = {}
        self.variables: dict[str, str] = {}
        """Declarations in private and workgroup memory, by name."""
        self.functions: dict[str, str] = {}
        self.entries: list[str] = []
        self.launches: dict[For, Launch] = {}
        """Of the kernels that are printed so far."""
        self.requirements: list[Require] = []
        self._helpers: dict[str, str] = {}

    def name(self, key: Hashable, wanted: str) -> str:
        """The global name for something, made on first use."""
        if key not in self._names:
            self._names[key] = free_name(wanted, self.taken, self._locals)
            self.taken.add(self._names[key])
        return self._names[key]

    def note_local(self, name: str) -> str:
        """Keeps a name that some function has given a variable from becoming a global one."""
        self._locals.add(name)
        return name

    def local(self, wanted: str) -> str:
        """A name for a variable of our own, which hides none of the user's."""
        return self.name(("local", wanted), wanted)

    def constant(self, wanted: str, text: str) -> str:
        name = self.name(("constant", wanted, text), wanted)
        self.constants[name] = text
        return name

    def helper(self, name: str, carrier: str) -> str:
        self._helpers |= with_needs(name, carrier)
        return helper_name(name, carrier)

    def requirement(self, stmt: Require) -> int:
        if stmt not in self.requirements:
            self.requirements.append(stmt)
        return self.requirements.index(stmt)

    def can_fail(self, code: str) -> bool:
        """Whether the code, or any function that it calls, can report a fault."""
        return "fail" in self._reached(code, self.functions | self._helpers)

    def uses_workgroup_memory(self, code: str) -> bool:
        used = self._reached(code, self.functions) & self.variables.keys()
        return any(self.variables[name].startswith("var<workgroup>") for name in used)

    @staticmethod
    def _reached(code: str, functions: dict[str, str]) -> set[str]:
        """The names in the code, in the functions that it calls, and so on."""
        used, entered = _names_in(code), set[str]()
        while more := (used & functions.keys()) - entered:
            entered |= more
            used |= _names_in("\n".join(functions[name] for name in more))
        return used

    def text(self, heading: list[str]) -> str:
        # Choosing a type tries spellings that are then dropped, so only what is named is kept.
        used = self._reached("\n".join(self.entries), self.functions | self._helpers)
        helpers = {name: text for name, text in self._helpers.items() if name in used}
        bindings, variables = list(self.bindings.values()), list(self.variables.values())
        if "fault" in used:
            bindings.append(Binding("fault", "atomic<u32>", "storage, read_write"))
        if "fail" in helpers:
            variables.append("var<private> failed: bool;")
        kinds = [
            f"const {name} = {value}u;" for name, (value, _, _) in KINDS.items() if name in used
        ]
        used |= {"LANES_Y"} if "LANES_Z" in used else set()
        overrides = [
            f"override {name} = {text}" for name, text in self.overrides.items() if name in used
        ]
        sections = [
            "\n".join(f"// {line}" for line in heading),
            "\n".join(
                f"const {name} = {text};" for name, text in self.constants.items() if name in used
            ),
            "\n".join(["// `call.grid` sets these for each launch, to suit its sizes.", *overrides])
            * bool(overrides),
            *self.structs,
            "\n".join(
                f"@group(0) @binding({number}) var<{each.space}> {each.name}: {each.type};"
                for number, each in enumerate(bindings)
            ),
            "\n".join(variables),
            *(text for name, text in self.functions.items() if name in used),
            *self.entries,
            "// What follows gives Python's meaning to what WGSL lacks or defines otherwise."
            * bool(helpers),
            "\n".join(kinds),
            *helpers.values(),
        ]
        lines = "\n\n".join(filter(None, sections)).split("\n")
        return "\n".join(part for line in lines for part in _wrapped(line)) + "\n"


def _names_in(code: str) -> set[str]:
    return set(re.findall(r"\w+", re.sub(r"//.*", "", code)))


def _wrapped(line: str) -> list[str]:
    """A long line of code broken before operators, or a long comment between words."""
    indent = line[: len(line) - len(line.lstrip())]
    if len(line) <= _WIDTH:
        return [line]
    if line.lstrip().startswith("//"):
        return textwrap.wrap(line, _WIDTH, subsequent_indent=f"{indent}// ")
    if "//" in line:
        return [line]
    places, depth = [], 0
    for found in re.finditer(r"[(\[]|[)\]]| (?=[-+*/] |&& |\|\| )|(?<=,) ", line):
        if found[0] == " ":
            is_product = line[found.end()] in "*/"
            places.append((2 * depth + is_product, found.start()))
        depth += (found[0] in "([") - (found[0] in ")]")
    fitting = [(-rank, at) for rank, at in places if _WIDTH // 3 < at <= _WIDTH]
    if not fitting:
        return [line]
    _, at = max(fitting)
    deeper = indent + "    " * (line.lstrip()[0] not in "+-*/&|" and len(indent) < _WIDTH // 4)
    if len(deeper) > at or not line[:at].strip():  # Breaking it would gain nothing.
        return [line]
    return [line[:at], *_wrapped(deeper + line[at + 1 :])]
