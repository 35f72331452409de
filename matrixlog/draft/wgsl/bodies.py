"""Prints the statements of a kernel, or of a helper that it calls."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from matrixlog.draft.intervals import LIMITS, is_inside
from matrixlog.draft.plan.editing import CellUpdate, WriteBack
from matrixlog.draft.precision import scalar_carrier
from matrixlog.draft.runtime.storage import MAX_LENGTH, wgsl_type
from matrixlog.draft.wgsl import calls, integers, logic
from matrixlog.draft.wgsl.calls import sites_of, type_of
from matrixlog.draft.wgsl.code import Code, binary, call, integer, unary
from matrixlog.draft.wgsl.expressions import Translator
from matrixlog.draft.wgsl.names import comment_text, free_name
from matrixlog.program import nodes
from matrixlog.program.build import TRUE, negated, value_of
from matrixlog.program.folds import update_of
from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import (
    Array,
    Assign,
    Block,
    Call,
    Expr,
    For,
    Function,
    If,
    Load,
    Stmt,
    Store,
    Var,
)
from matrixlog.program.scalars import Type
from matrixlog.program.walk import assigned, blocks, reads_memory, statements, variables

if TYPE_CHECKING:
    from matrixlog.draft.wgsl.entries import Entry

_MAX_QUOTE = 96
_MARGIN = 2**20
"""A loop's index passes its bound by one step, which must not leave `i32` either."""


def indented(lines: Iterator[str] | list[str]) -> list[str]:
    return ["    " + line for line in lines]


def _chosen(branch: If, arm: nodes.Block) -> list[Expr]:
    """What an arm assigns, stores or returns. What `continue` skips may do so with either side."""
    values = [getattr(each, "value", None) for each in statements(arm)]
    sides = getattr(branch.test, "args", ())
    skips = any(isinstance(each, nodes.Jump) and each.kind == "continue" for each in arm)
    if skips and all(value_of(each) is None for each in sides):
        values += [each for each in sides if isinstance(each, Var)]
    return [each for each in values if isinstance(each, Expr)]


class Body(Translator):
    def __init__(self, entry: "Entry", function: Function | None) -> None:
        super().__init__(entry.module, function)
        self.entry = entry
        self.locals: dict[str, Code] = {}
        self.result: tuple[Type, str] | None = None
        """The type and the carrier of what a helper returns."""
        self._spellings: dict[str, str] = {}
        self._quoted = (nodes.NOWHERE.path, 0)
        self._is_fixing = False
        """Whether the bounds of a loop with a fixed length are being printed."""
        self._loops = 0
        """How many loops the statement that is being printed is in."""

    def variable(self, variable: Var) -> Code:
        return self.locals.get(variable.name) or self._size(self.entry.variable(variable))

    def length(self, array: Array, axis: int) -> Code:
        return self._size(self.entry.length(array, axis))

    def _size(self, code: Code) -> Code:
        return self.entry.fixed(code) if self._is_fixing else code

    def array(self, array: Array) -> str:
        return self.entry.array(array)

    def spelling(self, name: str) -> str:
        if name not in self._spellings:
            free = free_name(name, self.module.taken, self._spellings.values())
            self._spellings[name] = self.module.note_local(free)
        return self._spellings[name]

    def carrier_for(self, of: Type, values: list[Expr]) -> str:
        """The type of a variable that is given these values."""
        if of.family != "int":
            return scalar_carrier(of)
        if (
            not of.can_be_python
            and len(of.limits) == 1
            and of.dtype.kind == "u"
            and of.dtype.itemsize >= 4
        ):
            return wgsl_type(of.dtype)
        for carrier in ("i32", "u32"):
            if all(self.is_within(each, LIMITS[carrier]) for each in values):
                return carrier
        found = [self.ranges.intervals(each, self.scope) for each in values]
        is_unsigned = any(
            is_inside(each, LIMITS["u64"]) and not is_inside(each, LIMITS["i64"]) for each in found
        )
        return "u64" if is_unsigned else "i64"

    def called(self, call_: Call) -> Code:
        return calls.called(self, Body(self.entry, call_.function), call_)

    def leave(self) -> list[str]:
        """Lines that end the helper, or the iteration."""
        return [f"return {self.result[1]}();" if self.result else "return;"]

    def block(self, block: Block) -> list[str]:
        outer = dict(self.locals)
        lines = self.sequence(block, ())
        self.locals = outer
        return lines

    def sequence(self, block: Block, later: Block) -> list[str]:
        """Statements that `later` follows in the same scope, and whose variables it can use."""
        lines = []
        for position, stmt in enumerate(block):
            self.at, rest = stmt.at, (*block[position + 1 :], *later)
            lines += self._quote(stmt)
            if not isinstance(stmt, Assign):
                lines += self.declarations((stmt,), rest)
            elif stmt.target.name not in self.locals and not (
                self.scope is None and stmt.target.name in self.entry.shared
            ):
                lines.append(self._declaration(stmt, (stmt, *rest)))
                continue
            lines += self._statement(stmt)
        return lines

    def declarations(self, block: Block, later: Block) -> list[str]:
        """Declares what a block in a scope of its own sets for later use."""
        needed = read_before_set(later) & assigned(block)
        names = sorted(needed - self.locals.keys() - self.entry.shared.keys())
        declared = [self._declare(name, (*block, *later)) for name in names]
        return [f"var {each.text}: {each.carrier};" for each in declared]

    def _quote(self, stmt: Stmt) -> list[str]:
        """The Python line, above the first store or fold that comes from it."""
        place = stmt.at.path, stmt.at.line
        is_fold = (
            isinstance(stmt, Assign) and not self.scope and stmt.target.name in self.entry.shared
        )
        if isinstance(stmt, WriteBack):
            return []
        if place == self._quoted or not (isinstance(stmt, Store | CellUpdate) or is_fold):
            return []
        self._quoted = place
        source = comment_text(self.module.plan.program.sources[stmt.at.path][stmt.at.line - 1])
        room = _MAX_QUOTE - 4 * (self._loops + 4)
        return [
            f"// {stmt.at.line}: {source if len(source) <= room else source[: room - 4] + ' ...'}"
        ]

    def _declare(self, name: str, rest: Block) -> Code:
        sites = sites_of(rest, name)
        code = Code(self.spelling(name), self.carrier_for(type_of(sites), [s.value for s in sites]))
        self.locals[name] = code
        return code

    def _declaration(self, stmt: Assign, rest: Block) -> str:
        name, sites = stmt.target.name, sites_of(rest, stmt.target.name)
        of = type_of(sites)
        carrier = self.carrier_for(of, [each.value for each in sites])
        value = self.as_type(stmt.value, of, carrier)
        self.locals[name] = Code(self.spelling(name), carrier)
        typed = f": {carrier}" * (value.is_abstract and carrier not in ("i32", "f32"))
        return f"{'let' if len(sites) == 1 else 'var'} {self.spelling(name)}{typed} = {value.text};"

    def _statement(self, stmt: Stmt) -> Iterator[str]:
        match stmt:
            case Assign():
                yield from self._assignment(stmt)
            case Store(array) if array in self.entry.kernel.atomics:
                update = update_of(Load(array, stmt.index), stmt.value)
                yield self.entry.atomic_update(self, stmt, update.term if update else stmt.value)
            case Store():
                yield assignment(self.cell(stmt), self.stored(stmt.value, stmt.array))
            case If():
                yield from self._branch(stmt)
            case For():
                yield from self._for(stmt)
            case nodes.While():
                yield from self._while(stmt)
            case nodes.Jump():
                yield from [f"{stmt.kind};"] if self._loops else self.leave()
            case nodes.Return(value) if self.result and isinstance(value, Expr):
                yield f"return {self.as_type(value, *self.result).text};"
            case nodes.Allocate(array, _, fill) if fill is not None:
                yield f"{self.array(array)} = {self.entry.private_type(array)}();"
            case nodes.Require():
                kind = "INDEX_ERROR" if stmt.error == "IndexError" else "REQUIREMENT"
                number = (
                    stmt.at.line if stmt.error == "IndexError" else self.module.requirement(stmt)
                )
                yield f"if {self._opposite(stmt.test).text} {{"
                why = comment_text(stmt.message)[: _MAX_QUOTE // 2]
                yield f"    {self.helper('fail', '', kind, number).text};" + f" // {why}" * bool(
                    why
                )
                yield from (*indented(self.leave()), "}")

    def _opposite(self, test: Expr) -> Code:
        code = self.test(test)
        if code.sides and code.sides[0].carrier in LIMITS and code.carrier == "bool":
            flipped = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
            return binary(code.sides[0], flipped[code.sides[1]], code.sides[2])
        is_not = isinstance(test, nodes.Op) and test.meaning == "not"
        return self.test(negated(test)) if is_not else unary("!", code)

    def _assignment(self, stmt: Assign) -> Iterator[str]:
        target = self.variable(stmt.target)
        value = self.entry.partial_update(stmt) if self.scope is None else stmt.value
        of = stmt.target.type
        yield assignment(target.text, self.as_type(value, of, target.carrier))
        if self.scope is None:
            yield from self.entry.after_choice(stmt)

    def _branch(self, stmt: If) -> Iterator[str]:
        if stmt in self.entry.atomic_contests:
            yield from self.entry.atomic_contest(self, stmt)
            return
        logic.note_choice(self, stmt.test, *(_chosen(stmt, arm) for arm in blocks(stmt)))
        yield f"if {self.test(stmt.test).text} {{"
        yield from indented(self.block(stmt.then))
        lines = self.block(stmt.otherwise)
        if (
            len(stmt.otherwise) == 1
            and isinstance(stmt.otherwise[0], If)
            and lines[0].startswith("if ")
        ):
            yield from (f"}} else {lines[0]}", *lines[1:])
        else:
            yield from ("} else {", *indented(lines), "}") if lines else ("}",)

    def _inside(self, body: Block) -> list[str]:
        return indented(self.in_a_loop(body))

    def in_a_loop(self, body: Block) -> list[str]:
        self._loops += 1
        lines = self.block(body)
        self._loops -= 1
        return lines

    def _for(self, loop: For) -> Iterator[str]:
        lines, start, stop, stride = self.range_of(loop, is_strided=False)
        step = value_of(loop.step)
        index = Code(self.spelling(loop.index.name), start.carrier)
        test = binary(index, "<" if (step or 1) > 0 else ">", stop)
        if step is None:
            test = call(
                "select", "bool", binary(index, ">", stop), test, binary(stride, ">", integer(0))
            )
        advance = {1: "++", -1: "--"}.get(step, f" += {stride.text}")
        yield from (*lines, *self.counted(loop, start, test, advance))

    def range_of(self, loop: For, *, is_strided: bool) -> tuple[list[str], Code, Code, Code]:
        """Lines to run first, and the start, stop and step in the type that the index needs."""
        low, high = LIMITS["i32"]
        ends = (loop.start, loop.stop)
        margin = 0 if value_of(loop.step) in (1, -1) and not is_strided else _MARGIN
        is_narrow = all(self.is_within(each, (low + margin, high - margin)) for each in ends)
        carrier = "i32" if is_narrow and self.is_within(loop.step, (-_MARGIN, _MARGIN)) else "i64"
        self._is_fixing = loop in self.entry.kernel.fixed
        start, *others = (
            integers.fitted(self, e, LIMITS[carrier], carrier) for e in (*ends, loop.step)
        )
        self._is_fixing = False
        lines = []
        # Python works out a range once, before the first iteration.
        for k, (part, label) in enumerate(((loop.stop, "stop"), (loop.step, "step"))):
            if reads_memory(part) or variables(part) & assigned([loop]) or "(" in others[k].text:
                name = self.fresh(f"{loop.index.name}_{label}")
                lines.append(f"let {name} = {others[k].text};")
                others[k] = Code(name, carrier)
        return lines, replace(start, carrier=carrier), others[0], others[1]

    def fresh(self, wanted: str) -> str:
        """A name for one more variable of this function."""
        name = free_name(wanted, self.module.taken, self._spellings.values())
        self._spellings[f"{len(self._spellings)} "] = name
        return self.module.note_local(name)

    def counted(
        self, loop: For, start: Code, test: Code, advance: str, first: Sequence[str] = ()
    ) -> list[str]:
        """The loop with the parts of its header given, and the `first` lines of its body."""
        ends, index = (loop.start, loop.stop), Code(self.spelling(loop.index.name), start.carrier)
        if not all(self.is_within(each, (-MAX_LENGTH, MAX_LENGTH)) for each in ends) and any(
            reads_memory(each) or variables(each) & self.locals.keys() for each in ends
        ):  # A bound from the data can be huge, where Python would soon have raised.
            self.entry.has_while = True
            test = binary(test, "&&", Code("!failed", "bool")) if self.entry.may_fail else test
        outer, self.locals = self.locals, self.locals | {loop.index.name: index}
        head = f"var {index.text} = {start.concrete().text}; {test.text}; {index.text}{advance}"
        lines = [f"for ({head}) {{", *indented(list(first)), *self._inside(loop.body), "}"]
        self.locals = outer
        return lines

    def _while(self, loop: nodes.While) -> Iterator[str]:
        self.entry.has_while = True
        test, body = self.test(loop.test), self._inside(loop.body)
        # After a fault the values are arbitrary, and the loop might never end.
        if self.entry.may_fail:
            self.helper("fail", "")
            going = Code("!failed", "bool")
            test = going if loop.test == TRUE else binary(test, "&&", going)
        yield from (f"while {test.text} {{", *body, "}")


def assignment(target: str, value: Code) -> str:
    """`x = x + y` as `x += y`."""
    if value.sides and value.sides[0].text == target and value.carrier != "bool":
        _, symbol, right = value.sides
        return f"{target} {symbol}= {right.text};"
    return f"{target} = {value.text};"
