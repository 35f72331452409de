"""Breaks long lines of generated Python at their brackets, as a formatter would."""

import io
import re
import tokenize
from itertools import pairwise

_WIDTH = 100


def fitted(line: str) -> list[str]:
    """The line, or several that mean the same and fit, as far as its brackets allow."""
    if len(line) <= _WIDTH or line.lstrip().startswith(("#", '"""')):
        return [line]
    indent = line[: len(line) - len(line.lstrip())]
    groups = _groups(line)
    if line.lstrip().startswith(("if ", "while ")) and line.endswith(":"):
        word, _, test = line.strip()[:-1].partition(" ")
        return [f"{indent}{word} (", *_split_test(f"{indent}    ", test), f"{indent}):"]
    if not groups:
        return [line]
    start, commas, stop = max(groups, key=lambda group: group[2] - group[0])
    head, inside, tail = line[: start + 1], line[start + 1 : stop], indent + line[stop:]
    if len(indent) + 4 + len(inside) <= _WIDTH or not commas:
        return [head, *fitted(f"{indent}    {inside}"), tail] if inside else [line]
    edges = [start, *commas, stop]
    items = [line[a + 1 : b].strip() for a, b in pairwise(edges)]
    return [
        head,
        *(part for item in items if item for part in fitted(f"{indent}    {item},")),
        tail,
    ]


def _tokens(line: str) -> list[tuple[int, str, int]]:
    """Each token's column, text and depth in brackets."""
    found, depth = [], 0
    try:
        for token in tokenize.generate_tokens(io.StringIO(line).readline):
            is_symbol = token.type == tokenize.OP
            depth -= is_symbol and token.string in ")]}"
            found.append((token.start[1], token.string, depth))
            depth += is_symbol and token.string in "([{"
    except tokenize.TokenError:
        return []
    return found


def _groups(line: str) -> list[tuple[int, list[int], int]]:
    """The outermost brackets: where each opens, has its commas, and closes."""
    groups, start, commas = [], 0, list[int]()
    for column, text, depth in _tokens(line):
        if depth == 0 and text in ("(", "[", "{"):
            start, commas = column, []
        elif depth == 1 and text == ",":
            commas.append(column)
        elif depth == 0 and text in (")", "]", "}"):
            groups.append((start, commas, column))
    return groups


def _split_test(indent: str, test: str) -> list[str]:
    """A condition, broken before its outermost `and` or `or`, and inside brackets if need be."""
    if len(indent + test) <= _WIDTH:
        return [indent + test]
    words = [at for at, text, depth in _tokens(test) if not depth and text in ("and", "or")]
    lines = []
    for start, stop in pairwise([0, *words, len(test)]):
        part = test[start:stop].strip()
        group = re.fullmatch(r"((?:and |or )?(?:not )?)\((.*)\)", part)
        if len(indent + part) <= _WIDTH:
            lines.append(indent + part)
        elif group and len(_groups(part)) == 1:
            lines += [f"{indent}{group[1]}(", *_split_test(f"{indent}    ", group[2]), f"{indent})"]
        else:
            lines += fitted(indent + part)
    return lines
