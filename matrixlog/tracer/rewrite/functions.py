"""Rewrites whole functions, and compiles the result."""

import ast
import copy
import types
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from matrixlog.model.errors import TraceError
from matrixlog.program.source import Definition
from matrixlog.tracer.memory import FAST_RANK
from matrixlog.tracer.rewrite.control import shown
from matrixlog.tracer.rewrite.desugar import desugar
from matrixlog.tracer.rewrite.liveness import (
    YIELDED,
    Liveness,
    Names,
    assigned,
    bound_by,
    declared,
    integer_variables,
    own_nodes,
    read,
)
from matrixlog.tracer.rewrite.statements import StatementWriter
from matrixlog.tracer.rewrite.writer import (
    FRAME,
    LITERAL,
    PREFIX,
    Routine,
    Unit,
    Value,
    tag_name,
    tuple_code,
)

HELPERS = (
    *("rt", "routines", "globals", "node", "constant", "join", "holder", "pure"),
    *("logs", "known", "tape", "sites", "lefts", "rights", "values", "extras"),
    *("numbers", "integers", "type", "id", "len", "slice", "tuple", "set", "locals"),
    *("floats", "unbound", "exception", *(f"grid{rank}" for rank in range(1, FAST_RANK + 1))),
    *("list", "range", "ran", "entries", "Frame"),
)
"""What generated code takes from its closure, so that no name of the user's can hide it."""
_MAX_NESTING = 90
"""Python compiles 100 levels of indentation, and the generated code needs a few."""
_FUNCTION = PREFIX + "function"


@dataclass(frozen=True)
class Program:
    """A rewritten function, and those inside it."""

    code: types.CodeType
    routines: list[Routine]
    by_code: dict[int, Routine]
    """By the `id` of their code objects."""


class FunctionWriter(StatementWriter):
    """Writes the rewritten form of one function. Each nested function gets a writer of its own.

    The writer is built in layers, each a subclass of the one before: `Writer`, `PlaceWriter`,
    `ControlWriter`, `ExpressionWriter`, `ArrayWorkWriter`, `AssignmentWriter`,
    `StatementWriter` and this.
    """

    def __init__(self, unit: Unit, node: ast.FunctionDef, outer: Names) -> None:
        """Sort the function's variables by scope and use. `outer` are those around it."""
        super().__init__(unit, node.name, node)
        self.node, self.logs = node, []
        arguments = node.args
        named = [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs]
        rest = [argument for argument in (arguments.vararg, arguments.kwarg) if argument]
        self.routine.parameters = tuple(argument.arg for argument in (*named, *rest))
        self.globals = declared(node.body, ast.Global)
        self.nonlocals = declared(node.body, ast.Nonlocal)
        self.shared = self.globals | self.nonlocals
        self.locals = assigned(node.body).union(self.routine.parameters) - self.shared
        self.routine.is_generator = YIELDED in self.locals
        self.tagged = (outer | self.locals) - self.globals
        closures = [n for n in own_nodes(node.body) if isinstance(n, ast.FunctionDef | ast.Lambda)]
        self.liveness = Liveness(node.body, self.shared | read(*closures) | {YIELDED})
        self.integers = integer_variables(
            node.body,
            self.locals - set(self.routine.parameters) - unit.volatile,
            unit.builtins - self.tagged,
        )
        others = [node for node in own_nodes(node.body) if not isinstance(node, ast.Name)]
        self.cacheable = (self.locals - unit.volatile).difference(*map(bound_by, others))
        self.stored = [
            part
            for part in own_nodes(node.body)
            if isinstance(part, ast.Subscript) and isinstance(part.ctx, ast.Store)
        ]
        self.carried = self.liveness.carried() | (self.locals & unit.volatile)

    def define(self, defaults: Sequence[str], keyword_defaults: Sequence[str | None]) -> str:
        """Emit the `def`, given code for its default values, and return its generated name."""
        arguments = copy.copy(self.node.args)
        for group in ("posonlyargs", "args", "kwonlyargs"):
            setattr(arguments, group, [ast.arg(a.arg) for a in getattr(arguments, group)])
        arguments.vararg = arguments.vararg and ast.arg(arguments.vararg.arg)
        arguments.kwarg = arguments.kwarg and ast.arg(arguments.kwarg.arg)
        arguments.kwonlyargs.append(ast.arg(FRAME))
        arguments.defaults = [ast.Name(code) for code in defaults]
        arguments.kw_defaults = [ast.Name(c) if c else None for c in (*keyword_defaults, "None")]
        name = f"{_FUNCTION}{self.index}"
        with self.block(f"def {name}({ast.unparse(arguments)})"):
            self._prologue()
            self.emit_reset(lambda: self.logs, "None")
            self.drop_grids()
            with self.block("try"):
                self.statements(self.node.body)
            with self.block("finally"):
                self.close_loops(self.logs)
                if self.routine.is_generator:
                    self.emit(f"$frame.position = {tag_name(YIELDED)}")
        self.finish_resets()
        return name

    def _prologue(self) -> None:
        """Emit the start of the body, which takes the tags of the arguments from the caller's
        frame.
        """
        parameters, arguments = self.routine.parameters, self.node.args
        if self.globals:
            self.emit(f"global {', '.join(self.globals)}")
        if self.nonlocals:
            self.emit(f"nonlocal {', '.join([*self.nonlocals, *map(tag_name, self.nonlocals)])}")
        self.emit(f"if $frame is None: $frame = $rt.called_back($routines[{self.index}])")
        self.emit("$base = $frame.base; $c = $frame.control")
        self.emit(f"{tuple_code(list(map(tag_name, parameters)))} = $frame.tags")
        for name in sorted(self.locals - set(parameters)):
            # The dead assignment keeps the variable local where only a comprehension sets it.
            self.emit(f"{tag_name(name)} = 0\nif False: {name} = None")
        if self.routine.is_generator:
            self.emit(f"{YIELDED} = 0")
        gathered = [argument.arg for argument in (arguments.vararg, arguments.kwarg) if argument]
        for name in parameters:
            tag = tag_name(name)
            if name in gathered:
                self.emit(f"$rt.built({self.site('copy')}, {name}, {tag}); {tag} = 0")
            else:
                # A copy, so that a later use does not look like a later read of the caller's cell.
                needed = f"$type({name}) in $numbers" if name in self.carried else "False"
                node = f"$node({self.site('copy', shown(name))}, {tag}, 0, 0, -1, {name})"
                self.emit(f"if {tag} or {needed}: {tag} = {node}")

    def function(self, node: ast.FunctionDef) -> Value:
        """Emit a nested function, and remember the tags of its default values for its calls."""
        arguments = node.args
        defaults = [self.value(default) for default in arguments.defaults]
        by_keyword = [self.value(x) if x else None for x in arguments.kw_defaults]
        writer = FunctionWriter(self.unit, node, self.tagged)
        name = writer.define(
            [value.code for value in defaults],
            [value.code if value else None for value in by_keyword],
        )
        positional = [*arguments.posonlyargs, *arguments.args]
        pairs = [
            *zip(reversed(positional), reversed(defaults), strict=False),
            *zip(arguments.kwonlyargs, by_keyword, strict=True),
        ]
        tags = [f"'{argument.arg}': {v.tag}" for argument, v in pairs if v and v.tag != "0"]
        if tags:
            self.emit(f"$rt.memory.members({name}).keys.update({{{', '.join(tags)}}})")
        return Value(name)


def rewrite(definition: Definition, free: Sequence[str]) -> Program:
    """Rewrite and compile a function whose closure holds the variables `free`.

    Raises `TraceError` if the result is nested more deeply than Python can compile.
    """
    try:
        return _rewrite(definition, free)
    except (RecursionError, SyntaxError) as error:
        name = getattr(definition.node, "name", "<lambda>")
        raise TraceError(
            f"{name} is nested too deeply to be traced ({getattr(error, 'msg', error)}). "
            "Move its inner blocks to a helper function."
        ) from None


def _rewrite(definition: Definition, free: Sequence[str]) -> Program:
    """The function is written inside a dummy outer one, whose parameters become its closure."""
    if _nesting(definition.node) > _MAX_NESTING:
        raise RecursionError(f"more than {_MAX_NESTING} blocks, counting each elif")
    node = desugar(definition.node, definition.class_name)
    volatile = set(free)
    for part in ast.walk(node):
        if isinstance(part, ast.Nonlocal):
            volatile.update(part.names)
        elif isinstance(part, ast.NamedExpr):
            volatile.add(part.target.id)
    unit = Unit(
        definition.source, definition.changing_globals, frozenset(volatile), definition.builtins
    )
    writer = FunctionWriter(unit, node, frozenset(free))
    outside = [*(PREFIX + helper for helper in HELPERS), *free, *map(tag_name, free)]
    with writer.block(f"def $factory({', '.join(outside)})"):
        # The defaults are taken from the original function object.
        writer.define([], [None] * len(node.args.kwonlyargs))
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse("\n".join(unit.lines))
        _Finish(unit).visit(tree)
        module = compile(tree, definition.source.path, "exec", dont_inherit=True)
    by_code: dict[int, Routine] = {}
    code = _named(_first_code(_first_code(module)), unit.routines, by_code)
    return Program(code, unit.routines, by_code)


def _nesting(root: ast.AST) -> int:
    """How deeply the statements under `root` are nested."""
    depth, level = 0, [root]
    while level:
        children = (child for node in level for child in ast.iter_child_nodes(node))
        depth, level = depth + 1, [child for child in children if not isinstance(child, ast.expr)]
    return depth


class _Finish(ast.NodeTransformer):
    """Finishes the parsed output: puts the user's own syntax in place of its placeholders.

    Every node also gets the position of the code that it came from, so tracebacks show the user's
    lines.
    """

    def __init__(self, unit: Unit) -> None:
        self._unit = unit

    def visit(self, node: ast.AST) -> ast.AST:
        unit, line = self._unit, getattr(node, "lineno", 0)
        if isinstance(node, ast.Pass) and line in unit.verbatim:
            return unit.verbatim[line]
        self.generic_visit(node)
        if isinstance(node, ast.Name) and node.id.startswith(LITERAL):
            node = copy.copy(unit.literals[int(node.id.removeprefix(LITERAL))])
        return ast.copy_location(node, unit.origins[line - 1]) if line else node


def _first_code(code: types.CodeType) -> types.CodeType:
    """The code object of the first function that is defined in `code`."""
    return next(c for c in code.co_consts if isinstance(c, types.CodeType))


def _named(
    code: types.CodeType, routines: list[Routine], by_code: dict[int, Routine]
) -> types.CodeType:
    """Give `code` and the functions inside it the names that the user gave them.

    Each new code object is entered in `by_code` with its routine.
    """
    if not code.co_name.startswith(_FUNCTION):
        return code
    routine = routines[int(code.co_name.removeprefix(_FUNCTION))]
    constants = tuple(
        _named(c, routines, by_code) if isinstance(c, types.CodeType) else c for c in code.co_consts
    )
    code = code.replace(co_name=routine.name, co_qualname=routine.name, co_consts=constants)
    by_code[id(code)] = routine
    return code
