"""Collects generated lines, and keeps track of a function's scope and sites."""

import ast
import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from matrixlog.model.recording import SHARED_SCOPE, Site, Source
from matrixlog.tracer.rewrite.liveness import Names
from matrixlog.tracer.tape import NUMBERS

PREFIX = "_ml_"
"""Starts every generated name. In templates, `$` stands for it."""
FRAME = PREFIX + "frame"
"""The hidden keyword through which a rewritten function gets its caller's tags."""
LITERAL = PREFIX + "literal"
"""Starts the name of a placeholder for a piece of the user's syntax; see `Writer.unchanged`."""
_MAX_TEXT = 120
"""The most characters of code that a site keeps for messages: about a line."""


def tag_name(variable: str) -> str:
    """The name of the generated variable that holds a variable's tag."""
    return f"{PREFIX}t_{variable}"


class Value(NamedTuple):
    """An expression that has been evaluated: code for its value, and code for its tag.

    Both are names or literals, so they can be used many times.
    """

    code: str
    tag: str = "0"
    kind: type | None = None
    """The type, where it is certain."""
    is_number: str = ""
    """The name of a generated variable that says whether the value is a number, if there is one."""
    has_tags: str = ""
    """For a `range`, code that is true if a bound may have a tag."""


class LoopFacts(NamedTuple):
    """What the syntax says about a loop."""

    column: int
    variable: str
    may_leave: bool
    """Whether it has a `break` or a `return`."""
    body: range
    """The sites of its body."""


class Write(NamedTuple):
    """An assignment, or a call made for its effect, in an `Arm`."""

    line: int
    target: str
    """As in `Unrun`."""
    loops: tuple[int, ...]
    """The sites of the loops around it whose iterations it could tie together."""
    is_seen_outside: bool
    """Whether it could do so for a loop of the function's caller."""


class Arm(NamedTuple):
    """A block with writes in it that a run may never enter: of an `if`, a `try` or a loop."""

    site: int
    other: int
    """The site that is marked as run if the block was reached and passed by."""
    writes: tuple[Write, ...]


@dataclass(eq=False)
class Routine:
    """What the runtime needs to know of one rewritten function."""

    name: str
    source: Source
    sites: list[Site] = field(default_factory=list)
    loops: dict[int, LoopFacts] = field(default_factory=dict)
    """By site."""
    arms: list[Arm] = field(default_factory=list)
    parameters: tuple[str, ...] = ()
    """In the order of the code object: positional, keyword-only, `*args`, `**kwargs`."""
    is_generator: bool = False


@dataclass
class Unit:
    """The text generated for one function and those inside it."""

    source: Source
    changing_globals: Names
    volatile: Names
    """The variables that can change in the middle of an expression, by `:=` or through a closure.
    """
    builtins: Names
    lines: list[str] = field(default_factory=list)
    origins: list[ast.AST] = field(default_factory=list)
    """For each generated line, the user's syntax that it came from."""
    verbatim: dict[int, ast.stmt] = field(default_factory=dict)
    """Statements that take the place of a generated line, by its number."""
    literals: list[ast.expr] = field(default_factory=list)
    routines: list[Routine] = field(default_factory=list)
    depth: int = 0
    counter: Iterator[int] = field(default_factory=itertools.count)


class Writer:
    """The lowest layer of the writer: lines, indentation, temporary variables and sites."""

    def __init__(self, unit: Unit, name: str, node: ast.AST) -> None:
        self.unit = unit
        self.routine = Routine(name, unit.source)
        self.index = len(unit.routines)
        unit.routines.append(self.routine)
        self.origin = node
        self.tagged: Names = frozenset()
        """The variables with a tag variable beside them: all but the globals."""
        self.integers: Names = frozenset()
        """The variables that only ever hold an `int`."""
        self.cacheable: Names = frozenset()
        """The variables whose grid may be cached between accesses.

        Only plain assignments in this function change them, and each of those calls `drop_grids`.
        """
        self.grids: dict[str, set[str]] = {}
        """For each of those, the generated variables that hold a cached grid's length, or 0 for
        none.
        """
        self.made_tags: list[str] = []
        """The names of all temporary tags so far, from which a `try` picks those of its body."""
        self.started = ""
        """The variable for the first node of the statement's slow work, if that is watched."""
        self._deferred: list[tuple[int, Callable[[], Iterable[str]], str]] = []

    def emit(self, template: str) -> None:
        """Add lines of code, in which `$` stands for `PREFIX`.

        The user's strings must not appear in them: see `literal`.
        """
        for line in template.replace("$", PREFIX).split("\n"):
            self.unit.lines.append(" " * self.unit.depth + line)
            self.unit.origins.append(self.origin)

    def emit_reset(self, variables: Callable[[], Iterable[str]], value: str) -> None:
        """Emit a line that sets `variables()` to `value`.

        `finish_resets` fills the line in, since code further down may still add to the variables.
        """
        self.emit("pass")
        self._deferred.append((len(self.unit.lines) - 1, variables, value))

    def finish_resets(self) -> None:
        """Fill in the lines of `emit_reset`, once the whole function has been written."""
        for line, variables, value in self._deferred:
            self.unit.lines[line] += "".join(f"; {name} = {value}" for name in sorted(variables()))

    def drop_grids(self, name: str | None = None) -> None:
        """Emit code that forgets the cached grid of the variable `name`, which has been assigned.

        Without a name it forgets them all, as after a call, which may have reshaped any array.
        """
        if name is None:
            self.emit_reset(lambda: set[str]().union(*self.grids.values()), "0")
        elif name in self.cacheable:
            self.emit_reset(lambda: self.grids.get(name, ()), "0")

    def emit_slow(self, template: str) -> None:
        """Emit a call of the runtime, which is the only way that a statement can work on arrays."""
        if self.started:
            self.emit(f"{self.started} = {self.started} or $tape.size")
        self.emit(template)

    def emit_verbatim(self, statement: ast.stmt) -> None:
        """Emit one of the user's statements unchanged, with nothing recorded."""
        self.emit("pass")
        self.unit.verbatim[len(self.unit.lines)] = statement

    @contextlib.contextmanager
    def block(self, header: str) -> Iterator[None]:
        """Emit `header:`, and indent what is emitted inside the `with`."""
        self.emit(header + ":")
        self.unit.depth += 1
        written = len(self.unit.lines)
        yield
        if len(self.unit.lines) == written:
            self.emit("pass")
        self.unit.depth -= 1

    @contextlib.contextmanager
    def at(self, node: ast.AST) -> Iterator[None]:
        """Attribute the lines and sites that are made inside the `with` to the user's syntax
        `node`.
        """
        outer, self.origin = self.origin, node
        yield
        self.origin = outer

    def temporary(self, stem: str = "v") -> str:
        """The name of a new generated variable."""
        return f"{PREFIX}{stem}{next(self.unit.counter)}"

    def result(self) -> Value:
        """Two new variables, for a value and its tag."""
        value = Value(self.temporary(), self.temporary("t"))
        self.made_tags.append(value.tag)
        return value

    def number_result(self) -> Value:
        """Like `result`, with a third variable that will say whether the value is a number."""
        return self.result()._replace(is_number=self.temporary("n"))

    def test_number(self, value: Value) -> None:
        """Emit code that sets the third variable of a `number_result` from the value's type."""
        self.emit(f"{value.is_number} = $type({value.code}) in $numbers")

    def literal(self, value: Any) -> Value:
        """A constant, such as a name or string of the user's, that is safe to use in generated
        code.
        """
        return Value(self.unchanged(ast.Constant(value)), "0", type(value))

    def unchanged(self, node: ast.expr) -> str:
        """A placeholder for one of the user's expressions, which replaces it after parsing.

        The user's strings thus never pass through the generated text, where they could be taken for
        code.
        """
        self.unit.literals.append(node)
        return f"{LITERAL}{len(self.unit.literals) - 1}"

    def hold(self, value: Value) -> Value:
        """Copy a value and its tag to new variables, which later assignments cannot change."""
        held = self.result()
        self.move(held, value)
        return held

    def move(self, target: Value, value: Value) -> None:
        """Emit code that assigns a value and its tag to the variables of `target`."""
        self.emit(f"{target.code} = {value.code}; {target.tag} = {value.tag}")

    def emit_node(self, tag: str, site: str, left: str, right: str, value: str) -> None:
        """Emit code that adds a node to the tape and puts its number in the variable `tag`.

        This is `Tape.node` inline, since a call would double its cost. It never flushes the tape:
        loops do that.
        """
        # Either parent may add a node itself, or be the variable `tag`.
        if left == tag or not left.isidentifier():
            self.emit(f"$left = {left}")
            left = "$left"
        if right == tag or not (right.isidentifier() or right == "0"):
            self.emit(f"$right = {right}")
            right = "$right"
        self.emit(f"{tag} = $tape.size; $tape.size = {tag} + 1; $sites.append({site})")
        self.emit(f"$lefts.append({left}); $rights.append({right}); $values.append({value})")

    def joined(self, site: str, *values: Value) -> str:
        """Code for one tag that depends on all the values' tags."""
        tags = [value.tag for value in values if value.tag != "0"]
        if len(tags) < 2:
            return tags[0] if tags else "0"
        return f"(({any_tag(*values)}) and $join({site}, {', '.join(tags)}))"

    def site(self, op: str, variable: str = "", node: ast.AST | None = None) -> str:
        """Add a site for `op` at `node`, or at the current origin, and return code for its number.

        The number counts from `$base`, since a function has separate sites for each of its callers.
        """
        node = node or self.origin
        site = Site(op, line=getattr(node, "lineno", 0), text=self._text(node), variable=variable)
        is_global = variable in self.unit.changing_globals and variable not in self.tagged
        if is_global or variable in self.unit.volatile:
            site = dataclasses.replace(site, scope=SHARED_SCOPE)
        self.routine.sites.append(site)
        return f"$base + {len(self.routine.sites) - 1}"

    def _text(self, node: ast.AST) -> str:
        """The source of `node` on one line, shortened; of a compound statement, only the header."""
        first, last = getattr(node, "lineno", 0), getattr(node, "end_lineno", 0)
        lines = self.unit.source.text.removeprefix("\ufeff").split("\n", last)[first - 1 : last]
        if isinstance(node, ast.stmt) and hasattr(node, "body"):
            text = lines[0].strip()
        else:
            encoded = [line.encode() for line in lines]  # Columns count bytes.
            encoded[-1] = encoded[-1][: getattr(node, "end_col_offset", None)]
            encoded[0] = encoded[0][getattr(node, "col_offset", 0) :]
            text = " ".join(line.decode(errors="replace").strip() for line in encoded)
        return text if len(text) <= _MAX_TEXT else text[: _MAX_TEXT - 3] + "..."


def any_tag(*values: Value) -> str:
    """Code that is true if any of the values has a tag."""
    return " or ".join(value.tag for value in values if value.tag != "0") or "0"


def tuple_code(parts: list[str]) -> str:
    """Code for a tuple of any number of parts."""
    return "(" + "".join(f"{part}, " for part in parts) + ")"


def are_numbers(*values: Value) -> str:
    """Code that is true if all the values are scalar numbers."""
    if any(value.kind is not None and value.kind not in NUMBERS for value in values):
        return "False"
    tests = [v.is_number or f"$type({v.code}) in $numbers" for v in values if v.kind is None]
    return " and ".join(tests) or "True"
