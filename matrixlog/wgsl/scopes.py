"""Points every name at its declaration. Any name can be shadowed, WGSL's own too."""

from collections import ChainMap
from collections.abc import Iterable

from matrixlog.wgsl import syntax as s
from matrixlog.wgsl.lexer import Text

_Scope = ChainMap[str, s.Declaration]
_NOT_EXPRESSIONS = ("builtin", "diagnostic", "interpolate")


def resolve(module: s.Module, source: Text) -> dict[str, s.Declaration]:
    """Set `target` on every name in `module`, and return its declarations by name."""
    declared: dict[str, s.Declaration] = {}
    for node in module.declarations:
        if isinstance(node, s.Declaration) and declared.setdefault(node.name, node) is not node:
            raise source.error(node.name_start, f"`{node.name}` is declared twice")
    for node in module.declarations:
        try:
            _visit(node, ChainMap(declared))
        except RecursionError:
            raise source.too_much(node.start, "this is nested too deeply") from None
    return declared


def _visit(node: s.Node, scope: _Scope) -> None:
    if isinstance(node, s.Attribute) and node.name in _NOT_EXPRESSIONS:
        return
    if isinstance(node, s.Name):
        node.target = scope.get(node.name)
    if isinstance(node, s.Block | s.Loop):
        _sequence(s.children(node), scope.new_child())
    else:
        for child in s.children(node):
            if isinstance(node, s.Function) and child is node.body:
                scope = scope.new_child({each.name: each for each in node.parameters})
            _visit(child, scope)


def _sequence(nodes: Iterable[s.Node], scope: _Scope) -> None:
    for node in nodes:
        _visit(node, scope)
        if isinstance(node, s.Value):
            scope[node.name] = node
