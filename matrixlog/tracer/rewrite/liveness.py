"""Which names a piece of code reads and assigns, and which are live where."""

import ast
from collections.abc import Iterable, Iterator, Sequence

YIELDED = "_ml_yielded"
"""The hidden variable in which a generator counts its items."""

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
LOOPS = (ast.For, ast.While)

Names = frozenset[str]


def own_nodes(roots: Iterable[ast.AST], stop: tuple[type, ...] = ()) -> Iterator[ast.AST]:
    """Walk the syntax under `roots` in source order, without entering nested functions and classes.

    Nodes of the types in `stop` are yielded, and not entered either.
    """
    stack = list(roots)[::-1]
    while stack:
        node = stack.pop()
        yield node
        if isinstance(node, ast.comprehension):
            stack += [*node.ifs, node.iter]  # The target belongs to the comprehension.
        elif not isinstance(node, (*SCOPES, *stop)):
            stack += list(ast.iter_child_nodes(node))[::-1]


def assigned(roots: Iterable[ast.AST]) -> Names:
    """The variables that the code binds or deletes in its own scope."""
    return frozenset(name for node in own_nodes(roots) for name in bound_by(node))


def bound_by(node: ast.AST) -> tuple[str, ...]:
    """The variables that this one node binds or deletes, not counting its children."""
    match node:
        case ast.Name(ctx=ast.Store() | ast.Del()):
            return (node.id,)
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return (node.name,)
        case ast.alias():
            return (node.asname or node.name.partition(".")[0],)
        case ast.ExceptHandler(name=str(name)) | ast.MatchMapping(rest=str(name)):
            return (name,)
        case ast.MatchAs(name=str(name)) | ast.MatchStar(name=str(name)):
            return (name,)
        case ast.Yield() | ast.YieldFrom():
            return (YIELDED,)
    return ()


def declared(roots: Iterable[ast.AST], kind: type[ast.Global | ast.Nonlocal]) -> Names:
    """The names in the code's `global` statements, or in its `nonlocal` statements."""
    return frozenset(n for node in own_nodes(roots) if isinstance(node, kind) for n in node.names)


def read(*roots: ast.AST | None) -> Names:
    """Every name that is read, nested functions included."""
    names = set()
    for root in filter(None, roots):
        for node in ast.walk(root):
            if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
                names.add(node.id)
            elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                names.add(node.target.id)
    return frozenset(names)


def jumps(body: Sequence[ast.stmt]) -> set[type]:
    """Which of `break`, `continue` and `return` can leave these statements."""
    found: set[type] = {type(node) for node in own_nodes(body) if isinstance(node, ast.Return)}
    for node in own_nodes(body, stop=LOOPS):
        if isinstance(node, ast.Break | ast.Continue):
            found.add(type(node))
        elif isinstance(node, LOOPS):
            found |= jumps(node.orelse)
    return found


def integer_variables(body: Sequence[ast.stmt], candidates: Names, builtins: Names) -> Names:
    """Those of the variables `candidates` that `body` only ever assigns an `int`.

    They need no type test when used as an index. `builtins` says which of `range` and `len` are
    Python's own.
    """
    while True:
        proven: set[ast.AST] = set()
        for node in own_nodes(body):
            match node:
                case ast.For(iter=ast.Call(func=ast.Name("range"))) if "range" in builtins:
                    proven.add(node.target)
                case ast.For(iter=ast.Tuple(items)) if all(
                    is_integer(x, candidates, builtins) for x in items
                ):
                    proven.add(node.target)
                case ast.Assign(targets=[target]) if is_integer(node.value, candidates, builtins):
                    proven.add(target)
        leaves = (node for node in own_nodes(body) if node not in proven)
        kept = candidates.difference(*map(bound_by, leaves))
        if kept == candidates:
            return kept
        candidates = kept


def is_integer(node: ast.expr, variables: Names, builtins: Names) -> bool:
    """Whether an expression is sure to give an `int`, given that `variables` hold one."""
    match node:
        case ast.Constant():
            return type(node.value) is int
        case ast.Name():
            return node.id in variables
        case ast.UnaryOp(op=ast.USub()):
            return is_integer(node.operand, variables, builtins)
        case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult() | ast.FloorDiv() | ast.Mod()):
            return all(is_integer(side, variables, builtins) for side in (node.left, node.right))
        case ast.Call(func=ast.Name("len")):
            return "len" in builtins
    return False


class Liveness:
    """Which variables are *live* at each statement: their value may still be read.

    In doubt a variable counts as live. Those in `always` are live everywhere.
    """

    def __init__(self, body: Sequence[ast.stmt], always: Names) -> None:
        self.after: dict[ast.stmt, Names] = {}
        """For each statement, the variables that are live once it has run."""
        self.at_head: dict[ast.stmt, Names] = {}
        """For a loop, what is live between two iterations."""
        self._always = always
        self._block(body, always, always, always)

    def carried(self) -> Names:
        """The variables that can take a value from one iteration to the next, or out of a loop."""
        sets = [assigned(loop.body) & live for loop, live in self.at_head.items()]  # type: ignore[attr-defined]
        return frozenset().union(*sets)

    def _block(self, body: Sequence[ast.stmt], live: Names, leave: Names, again: Names) -> Names:
        """The variables live before a block, given those that are live where it can go on.

        `live` is for its end, `leave` for where a `break` goes, and `again` for where a `continue`
        goes.
        """
        for statement in reversed(body):
            self.after[statement] = live
            live = self._before(statement, live, leave, again) | self._always
        return live

    def _before(self, node: ast.stmt, live: Names, leave: Names, again: Names) -> Names:
        """Like `_block`, for one statement."""
        match node:
            case ast.If():
                arms = (self._block(arm, live, leave, again) for arm in (node.body, node.orelse))
                return read(node.test).union(*arms)
            case ast.For() | ast.While():
                is_for = isinstance(node, ast.For)
                test, target = (node.iter, [node.target]) if is_for else (node.test, [])  # type: ignore[union-attr]
                head = self._block(node.orelse, live, leave, again)
                head |= self.at_head.get(node, frozenset()) | (
                    read(*target) if is_for else read(test)
                )
                while True:
                    entry = self._block(node.body, head, live, head) - assigned(target)
                    if entry <= head:
                        break
                    head |= entry
                self.at_head[node] = head
                return head | read(test)
            case ast.Break():
                return leave
            case ast.Continue():
                return again
            case ast.Return() | ast.Raise():
                return read(node)
            case ast.Assign():
                return live - assigned(node.targets) | read(node)
            case ast.AnnAssign(value=ast.expr()):
                return live - assigned([node.target]) | read(node)
            case ast.With():
                return self._block(node.body, live, leave, again) | read(*node.items)
            case ast.Try() | ast.TryStar():
                # An exception can lead from anywhere in the body to any handler.
                always, around = self._always, live | read(*node.finalbody)
                self._block(node.finalbody, live, leave, again)
                rescue = around.union(
                    *(
                        self._block(h.body, around, leave, again) | read(h.type)
                        for h in node.handlers
                    )
                )
                self._always = always | rescue
                rest = self._block(node.orelse, around, leave, again)
                entry = self._block(node.body, rest, leave, again)
                self._always = always
                return entry | rescue
        return live | read(node)
