"""WGSL text to tokens, with the brackets of template lists told apart from comparisons."""

import re
from bisect import bisect_right
from functools import cached_property
from typing import NamedTuple

from matrixlog.model.gpu_errors import LimitError, ShaderError

MAX_CHARACTERS = 4 << 20
OPEN_TEMPLATE, CLOSE_TEMPLATE = "template<", "template>"

_BREAKS = "\n\v\f\r\x85\u2028\u2029"
_BLANKS = _BREAKS + " \t\u200e\u200f"
# Any other character past ASCII may be part of a name; `str.isidentifier` has the last word.
_LETTER = rf"[^\x00-\x40\x5b-\x5e\x60\x7b-\x7f{_BLANKS}]"
_TOKEN = re.compile(
    rf"""(?P<blank>[{_BLANKS}]+|//[^{_BREAKS}]*)
    |(?P<name>{_LETTER}+(?:[0-9]+|{_LETTER}+)*)
    |(?P<number>
        0[xX](?:[0-9a-fA-F]+\.?[0-9a-fA-F]*|\.[0-9a-fA-F]+)(?:[pP][+-]?[0-9]+)?(?:l?[iuf]|h)?
        |(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?(?:l?[iuf]|h)?)
    |(?P<comment>/\*)
    |(?P<symbol><<=?|->|&&|\|\||\+\+|--|[-+*/%&|^!=<]=?|[>~@(){{}}\[\],.:;])""",
    re.VERBOSE,
)
_GREATER = re.compile(r">>?=?")
_COMMENT_MARK = re.compile(r"/\*|\*/")
# Lines are numbered as editors and reports show them, where the rarer `_BREAKS` start none.
_LINE_BREAK = re.compile(r"\r\n|\r|\n")
_NO_TEMPLATE_SPANS = frozenset((";", "{", ":", "="))


class Token(NamedTuple):
    kind: str
    """`name`, `number`, `end`, a template bracket, or the symbol itself."""
    text: str
    start: int
    end: int


class Text:
    """Source text that can say where an offset lies."""

    def __init__(self, text: str, path: str = "<wgsl>") -> None:
        self.text = text.removeprefix("\ufeff")
        self.path = path

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in _LINE_BREAK.finditer(self.text))]

    def line(self, offset: int) -> int:
        return bisect_right(self._line_starts, offset)

    def place(self, offset: int) -> str:
        line = self.line(offset)
        return f"{self.path}:{line}:{offset - self._line_starts[line - 1] + 1}"

    def error(self, offset: int, message: str) -> ShaderError:
        start = max(self._line_starts[self.line(offset) - 1], offset - 80)
        shown = _LINE_BREAK.split(self.text[start : offset + 80])[0].replace("\t", " ")
        pointer = " " * (offset - start) + "^"
        return ShaderError(f"{self.place(offset)}: {message}\n    {shown}\n    {pointer}")

    def too_much(self, offset: int, message: str) -> LimitError:
        return LimitError(f"{self.place(offset)}: {message}")


def tokenize(source: Text) -> list[Token]:
    """All tokens of `source`, closed by one of kind `end`.

    Template lists are found as the specification finds them: a `<` after a name opens one if a
    `>` follows at the same depth of brackets, before anything that no expression can hold.
    """
    text = source.text
    if len(text) > MAX_CHARACTERS:
        raise LimitError(
            f"{source.path} has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}. "
            "Large tables and trees belong in buffers."
        )
    # These cannot reach wgpu even in a comment.
    if stray := re.search(r"[\0\ud800-\udfff]", text):
        raise ShaderError(f"{source.place(stray.start())}: unexpected character {stray.group()!r}")
    tokens: list[Token] = []
    candidates: list[tuple[int, int]] = []  # The token and bracket depth of each open `<`.
    depth = offset = 0
    while offset < len(text):
        match = _TOKEN.match(text, offset)
        if match is None:
            raise source.error(offset, f"unexpected character {text[offset]!r}")
        kind, word = match.lastgroup or "", match.group()
        if kind == "blank":
            offset = match.end()
            continue
        if kind == "comment":
            offset = _comment_end(source, offset)
            continue
        if kind == "name" and not word.isidentifier():
            raise source.error(offset, f"{word[:40]!r} is not a valid name")
        if kind == "symbol":
            kind = word
            if word == "<" and tokens and tokens[-1].kind == "name":
                candidates.append((len(tokens), depth))
            elif word == ">" and candidates and candidates[-1][1] == depth:
                opener = candidates.pop()[0]
                tokens[opener] = tokens[opener]._replace(kind=OPEN_TEMPLATE)
                kind = CLOSE_TEMPLATE
            elif word == ">":
                kind = word = _GREATER.findall(text, offset, offset + 3)[0]
            elif word in ("(", "["):
                depth += 1
            elif word in (")", "]", "&&", "||"):
                while candidates and candidates[-1][1] >= depth:
                    candidates.pop()
                depth -= word in (")", "]")
            elif word in _NO_TEMPLATE_SPANS or (word[-1] == "=" and word not in ("==", "!=", "<=")):
                candidates.clear()
        tokens.append(Token(kind, word, offset, offset + len(word)))
        offset += len(word)
    tokens.append(Token("end", "", offset, offset))
    return tokens


def _comment_end(source: Text, start: int) -> int:
    depth = 0
    for mark in _COMMENT_MARK.finditer(source.text, start):
        depth += 1 if mark.group() == "/*" else -1
        if depth == 0:
            return mark.end()
    raise source.error(start, "this comment is never closed")
