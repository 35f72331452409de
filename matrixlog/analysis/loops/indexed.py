"""Writes the formula of a statement that an array of indices or a mask steers.

No run can show such a formula, since other data goes elsewhere. It follows from the source.
"""

import ast
import functools
from collections import Counter
from collections.abc import Mapping

from matrixlog.analysis.loops.fitting import axis_names
from matrixlog.analysis.loops.formulas import Formula

_RANK = "where {0}; rank counts the cells picked before"


def indexed_formula(
    text: str, line: int, target: str, ranks: Mapping[str, int], pattern: str
) -> Formula | None:
    """The formula of the statement on a line of the source `text`, if it has a well-known form.

    `target` names the array written, and `ranks` gives the number of axes of each that is named.
    `pattern` is that of the statement's only `Operation`, or "gather" if it has none.
    """
    statement = _statements(text).get(line)
    if statement is None or not target:
        return None
    return _of_call(statement, target, ranks) or _of_subscript(statement, target, ranks, pattern)


def reads_in_step(text: str, line: int) -> bool:
    """Whether the assignment on a line reads its target's array only at the cell being written.

    That holds at every size if each mention is written like the target, outside any call.
    """
    match _statements(text).get(line):
        case ast.Assign([target], value) | ast.AugAssign(target, _, value):
            whole = target
            while isinstance(whole, ast.Subscript):
                whole = whole.value
            name, same = (
                ast.unparse(whole),
                {ast.unparse(target), ast.unparse(target).removesuffix("[:]")},
            )
            stack: list[ast.AST] = [value]
            while stack:
                node = stack.pop()
                if isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare):
                    stack += ast.iter_child_nodes(node)
                elif ast.unparse(node) not in same and name in map(ast.unparse, ast.walk(node)):
                    return False
            return True
    return False


def _of_call(statement: ast.stmt, target: str, ranks: Mapping[str, int]) -> Formula | None:
    """For `np.add.at`, `np.bincount`, `np.nonzero`, `np.sort` and their like."""
    item = functools.partial(_item, ranks=ranks)
    whole = getattr(statement, "value", None)
    for node in ast.walk(statement):
        match node:
            case ast.Call(ast.Attribute(ast.Attribute(attr=op), "at"), [array, key, *terms]):
                cell = f"{ast.unparse(array)}[{item(key)}]"
                return _formula(target, cell, ", ".join(map(item, terms)), f"combined by {op}")
            case ast.Call(ast.Attribute(attr=name) | ast.Name(name), [first, *rest]):
                weights = [k.value for k in node.keywords if k.arg == "weights"]
                if name == "bincount":
                    term = item([*weights, *rest][0]) if weights or rest else "1"
                    return _formula(target, f"{target}[{item(first)}]", term, "combined by add")
                if name == "histogram":
                    term = item(weights[0]) if weights else "1"
                    return _formula(
                        target, f"{target}[bin({item(first)})]", term, "combined by add"
                    )
                if node is not whole:
                    continue
                if name in ("nonzero", "flatnonzero", "argwhere", "where") and not rest:
                    index = ", ".join(_axes(first, ranks))
                    return _formula(target, f"{target}[rank]", index, _RANK.format(item(first)))
                if name in ("sort", "argsort") and not node.keywords and not rest:
                    if _axes(first, ranks) != ["i"]:
                        return None
                    note = f"where rank counts the cells that sort before {item(first)}"
                    term = item(first) if name == "sort" else "i"
                    return _formula(target, f"{target}[rank]", term, note)
    return None


def _of_subscript(
    statement: ast.stmt, target: str, ranks: Mapping[str, int], pattern: str
) -> Formula | None:
    """For `x = a[keys]`, `a[keys] = x`, `items = a[mask]` and `a[mask] = items`."""
    item = functools.partial(_item, ranks=ranks)
    match pattern, statement:
        case "gather", ast.Assign([ast.Name()], ast.Subscript(array, key)) | ast.Return(
            ast.Subscript(array, key)
        ):
            parts = key.elts if isinstance(key, ast.Tuple) else [key]
            texts, rank = [ast.unparse(part) for part in parts], ranks.get(ast.unparse(array), 0)
            keys = [part for part, text in zip(parts, texts, strict=True) if text != ":"]
            if len(keys) == 1 and _axes(keys[0], ranks) == ["i"] and rank >= len(parts):
                axes = axis_names((1,) * rank)
                indices = axes.copy()
                at = parts.index(keys[0])
                indices[at] = f"{_operand(keys[0])}[{axes[at]}]"
                read = f"{_operand(array)}[{', '.join(indices)}]"
                return _formula(target, f"{target}[{', '.join(axes)}]", read, "")
        case "scatter", ast.Assign([ast.Subscript(array, key)], value) | ast.AugAssign(
            ast.Subscript(array, key), _, value
        ):
            cell = f"{ast.unparse(array)}[{item(key)}]"
            terms = f"{cell}, " * isinstance(statement, ast.AugAssign) + item(value)
            return _formula(target, cell, terms, "where indices repeat, the last wins")
        case "compaction", ast.Assign([ast.Name()], ast.Subscript(array, key)) | ast.Return(
            ast.Subscript(array, key)
        ) if _leads(key, ranks):
            mask, index, rest = _split(key, ranks)
            read = f"{_operand(array)}[{index}{rest}]"
            return _formula(target, f"{target}[rank{rest}]", read, _RANK.format(item(mask)))
        case "expansion", ast.Assign([ast.Subscript(array, key)], value) if _leads(key, ranks):
            mask, index, rest = _split(key, ranks)
            cell, read = f"{ast.unparse(array)}[{index}{rest}]", f"{_operand(value)}[rank{rest}]"
            return _formula(target, cell, read, _RANK.format(item(mask)))
    return None


def _split(key: ast.expr, ranks: Mapping[str, int]) -> tuple[ast.expr, str, str]:
    """For the key `mask, :` or `mask`: the mask, the indices of its cell, and the rest's text."""
    mask, *others = key.elts if isinstance(key, ast.Tuple) else [key]
    return mask, ", ".join(_axes(mask, ranks)), "".join(f", {ast.unparse(x)}" for x in others)


def _leads(key: ast.expr, ranks: Mapping[str, int]) -> bool:
    """Whether a key's first part is its only array, and so the mask."""
    mask, *others = key.elts if isinstance(key, ast.Tuple) else [key]
    return _is_array(mask, ranks) and not any(_is_array(other, ranks) for other in others)


def _formula(target: str, cell: str, term: str, note: str) -> Formula:
    return Formula(target, "", f"{cell} <- {term or cell}", note)


def _is_array(node: ast.AST, ranks: Mapping[str, int]) -> bool:
    return any(
        ast.unparse(x) in ranks for x in ast.walk(node) if isinstance(x, ast.Name | ast.Attribute)
    )


def _axes(node: ast.expr, ranks: Mapping[str, int]) -> list[str]:
    """The indices of one item of an array expression. Unless it is plain, `i` counts the items."""
    is_plain = not any(isinstance(x, ast.Subscript | ast.Call) for x in ast.walk(node))
    rank = max(ranks.get(ast.unparse(x), 1) for x in ast.walk(node)) if is_plain else 1
    return axis_names((1,) * rank)


def _operand(node: ast.expr) -> str:
    """An expression's text, ready to take a subscript."""
    is_tight = isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call | ast.List)
    return ast.unparse(node) if is_tight else f"({ast.unparse(node)})"


def _item(node: ast.expr, ranks: Mapping[str, int]) -> str:
    """One item of an expression: `keys[i]` for `keys`, and `y[i], x[i]` for `(y, x)`."""
    if isinstance(node, ast.Tuple):
        return ", ".join(_item(part, ranks) for part in node.elts)
    if not _is_array(node, ranks) or isinstance(node, ast.Slice):
        return ast.unparse(node)
    return f"{_operand(node)}[{', '.join(_axes(node, ranks))}]"


@functools.lru_cache(maxsize=8)
def _statements(text: str) -> dict[int, ast.stmt]:
    """The simple statements of a file that have their line to themselves, by that line."""
    try:
        tree = ast.parse(text.removeprefix("\ufeff"))
    except (SyntaxError, ValueError):  # Saved by a newer Python.
        return {}
    simple = [x for x in ast.walk(tree) if isinstance(x, ast.stmt) and not hasattr(x, "body")]
    lines = Counter(x.lineno for x in simple)
    return {x.lineno: x for x in simple if lines[x.lineno] == 1}
