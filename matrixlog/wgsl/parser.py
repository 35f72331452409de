"""A recursive-descent parser for all of WGSL.

It checks the grammar and the limits below. Types and the other rules are left to wgpu.
"""

from collections.abc import Callable
from typing import TypeVar

from matrixlog.wgsl import syntax as s
from matrixlog.wgsl.lexer import CLOSE_TEMPLATE, OPEN_TEMPLATE, Text, Token, tokenize

MAX_NESTING = 127
"""Of blocks and expressions together."""
MAX_CHAIN = 1000
"""Of `else if`s or operators, nested ones added up. Compilers recurse on them and can crash."""

_LEVELS = ("||", "&&", "|", "^", "&", "< > <= >= == !=", "<< >>", "+ -", "* / %")
_PRECEDENCE = {operator: level for level, row in enumerate(_LEVELS) for operator in row.split()}
_ASSIGNMENTS = frozenset(("=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>="))
_KEYWORDS = frozenset(
    ("alias", "break", "case", "const", "const_assert", "continue", "continuing", "default")
) | frozenset(
    ("discard", "else", "fn", "for", "if", "let", "loop", "override", "return", "struct", "switch")
) | frozenset(("var", "while", "true", "false", "_"))  # fmt: skip

_Item = TypeVar("_Item")


def parse(source: Text) -> s.Module:
    """The tree of `source`. Raises ShaderError at the first fault, LimitError past a limit."""
    parser = _Parser(source)
    try:
        return parser.module()
    except RecursionError:
        raise source.too_much(parser.token.start, "this is nested too deeply") from None


class _Tokens:
    """A cursor over tokens that counts how deep it is."""

    def __init__(self, source: Text) -> None:
        self.source = source
        self._rest = iter(tokenize(source))
        self.token = next(self._rest)
        self.end = 0
        self.nesting = 0
        self.links = 0

    def take(self) -> Token:
        token = self.token
        self.token, self.end = next(self._rest, token), token.end
        return token

    def accept(self, text: str) -> bool:
        found = self.token.text == text
        if found:
            self.take()
        return found

    def expect(self, text: str) -> None:
        if not self.accept(text):
            raise self.unexpected(f"`{text}`")

    def unexpected(self, wanted: str) -> Exception:
        found = f"`{self.token.text[:40]}`" if self.token.text else "the end of the source"
        return self.source.error(self.token.start, f"expected {wanted}, found {found}")

    def identifier(self) -> Token:
        if self.token.kind != "name" or self.token.text in _KEYWORDS:
            raise self.unexpected("a name")
        return self.take()

    def listed(self, item: Callable[[], _Item], closer: str) -> list[_Item]:
        items = []
        while self.token.kind != closer:
            items.append(item())
            if not self.accept(","):
                break
        if self.token.kind != closer:
            raise self.unexpected(f"`,` or `{closer[-1]}`")
        self.take()
        return items

    def descend(self) -> None:
        self.nesting += 1
        if self.nesting > MAX_NESTING:
            raise self.source.too_much(
                self.token.start, f"blocks and expressions may nest {MAX_NESTING} deep at most"
            )

    def link(self, what: str) -> None:
        self.links += 1
        if self.links > MAX_CHAIN:
            raise self.source.too_much(
                self.token.start,
                f"a chain of {what} may be {MAX_CHAIN:,} long at most, since longer ones can "
                "crash the driver. Use a loop, a `switch` or a table in a buffer.",
            )


class _Expressions(_Tokens):
    def expression(self, lowest: int = 0) -> s.Expression:
        left = self._unary()
        links = self.links
        while (level := _PRECEDENCE.get(self.token.kind, -1)) >= lowest:
            operands, operators = [left], []
            while _PRECEDENCE.get(self.token.kind) == level:
                self.link("operators")
                operators.append(self.take().text)
                operands.append(self.expression(level + 1))
            left = s.Chain(left.start, self.end, operands, operators)
        self.links = links
        return left

    def _unary(self) -> s.Expression:
        nesting, start = self.nesting, self.token.start
        self.descend()
        node: s.Expression
        if self.token.kind in ("-", "!", "~", "*", "&"):
            operator, operand = self.take().text, self._unary()
            node = s.Unary(start, self.end, operator, operand)
        else:
            node = self._primary()
        while self.token.kind in ("[", "."):
            self.descend()
            if self.take().kind == "[":
                index = self.expression()
                self.expect("]")
                node = s.Index(start, self.end, node, index)
            else:
                name = self.identifier().text
                node = s.Member(start, self.end, node, name)
        self.nesting = nesting
        return node

    def _primary(self) -> s.Expression:
        token = self.token
        if token.kind == "number" or token.text in ("true", "false"):
            self.take()
            return s.Literal(token.start, token.end, token.text)
        if self.accept("("):
            inner = self.expression()
            self.expect(")")
            return s.Parenthesis(token.start, self.end, inner)
        if token.kind != "name" or token.text in _KEYWORDS:
            raise self.unexpected("an expression")
        name = self.name()
        if not self.accept("("):
            return name
        arguments = self.listed(self.expression, ")")
        return s.Call(token.start, self.end, name, arguments)

    def name(self) -> s.Name:
        token = self.identifier()
        template = []
        if self.token.kind == OPEN_TEMPLATE:
            self.take()
            template = self.listed(self.expression, CLOSE_TEMPLATE)
        return s.Name(token.start, self.end, token.text, template)

    def attributes(self) -> list[s.Attribute]:
        found = []
        while self.token.kind == "@":
            start = self.take().start
            name = "const" if self.accept("const") else self.identifier().text
            arguments = self.listed(self.expression, ")") if self.accept("(") else []
            found.append(s.Attribute(start, self.end, name, arguments))
        return found


class _Parser(_Expressions):
    def module(self) -> s.Module:
        module = s.Module(0, len(self.source.text), [], [])
        while self.token.text in ("enable", "requires", "diagnostic"):
            module.directives.append(self._directive())
        while self.token.kind != "end":
            if not self.accept(";"):
                module.declarations.append(self._declaration())
        return module

    def _directive(self) -> s.Directive:
        keyword = self.take()
        names = []
        if keyword.text == "diagnostic":
            self.expect("(")
            self.listed(self.expression, ")")
            self.expect(";")
        else:
            names = self.listed(self.name, ";")
        return s.Directive(keyword.start, self.end, keyword.text, names)

    def _declaration(self) -> s.Declaration | s.Assert:
        start = self.token.start
        attributes = self.attributes()
        node: s.Declaration | s.Assert
        if self.accept("fn"):
            name = self.identifier()
            self.expect("(")
            parameters = self.listed(lambda: self._typed("parameter"), ")")
            result = None
            if self.accept("->"):
                self.attributes()
                result = self.name()
            body = self._block()
            return s.Function(
                start, self.end, name.text, name.start, attributes, parameters, result, body
            )
        if self.accept("struct"):
            name = self.identifier()
            self.expect("{")
            members = self.listed(lambda: self._typed("member"), "}")
            return s.Struct(start, self.end, name.text, name.start, attributes, members)
        if self.accept("alias"):
            name = self.identifier()
            self.expect("=")
            aliased = self.name()
            node = s.Alias(start, self.end, name.text, name.start, attributes, aliased)
        elif self.token.text == "const_assert":
            node = self._assert()
        elif self.token.text in ("var", "const", "override"):
            node = self._value(start, attributes)
        else:
            raise self.unexpected("a declaration")
        self.expect(";")
        return node

    def _typed(self, keyword: str) -> s.Value:
        start = self.token.start
        attributes, name = self.attributes(), self.identifier()
        self.expect(":")
        kind = self.name()
        return s.Value(start, self.end, name.text, name.start, attributes, keyword, [], kind, None)

    def _value(self, start: int, attributes: list[s.Attribute]) -> s.Value:
        keyword = self.take().text
        qualifiers = []
        if keyword == "var" and self.token.kind == OPEN_TEMPLATE:
            self.take()
            qualifiers = [token.text for token in self.listed(self.identifier, CLOSE_TEMPLATE)]
        name = self.identifier()
        kind = self.name() if self.accept(":") else None
        value = self.expression() if self.accept("=") else None
        if value is None and (kind is None or keyword in ("let", "const")):
            raise self.unexpected("`=`" if kind else "`:` or `=`")
        return s.Value(
            start, self.end, name.text, name.start, attributes, keyword, qualifiers, kind, value
        )

    def _assert(self) -> s.Assert:
        start = self.take().start
        condition = self.expression()
        return s.Assert(start, self.end, condition)

    def _block(self, loop: s.Loop | None = None) -> s.Block:
        """A block. That of a `loop` may end with `continuing`."""
        self.attributes()
        start = self.token.start
        self.expect("{")
        self.descend()
        statements: list[s.Statement] = []
        while not self.accept("}"):
            if loop and self.accept("continuing"):
                statements.append(self._block())
                loop.has_continuing = True
                self.expect("}")
                break
            if not self.accept(";"):
                statements.append(self._statement())
        self.nesting -= 1
        return s.Block(start, self.end, statements)

    def _statement(self) -> s.Statement:
        self.attributes()
        start, word = self.token.start, self.token.text
        if word == "{":
            return self._block()
        if word == "if":
            return self._if()
        if word == "switch":
            return self._switch()
        if word in ("for", "while", "loop"):
            return self._loop()
        node: s.Statement
        if word in ("return", "break", "continue", "discard"):
            self.take()
            valued = self.token.kind != ";" if word == "return" else False
            value = self.expression() if valued or (word == "break" and self.accept("if")) else None
            node = s.Jump(start, self.end, word, value)
        else:
            node = self._assert() if word == "const_assert" else self._simple()
        self.expect(";")
        return node

    def _simple(self) -> s.Statement:
        """A statement that may also stand in the header of a `for`."""
        start = self.token.start
        if self.token.text in ("var", "let", "const"):
            return self._value(start, [])
        target = None if self.accept("_") else self._unary()
        if isinstance(target, s.Call):
            return target
        operator = self.token
        if operator.kind not in (("=",) if target is None else (*_ASSIGNMENTS, "++", "--")):
            raise self.unexpected("an assignment")
        self.take()
        value = self.expression() if operator.kind in _ASSIGNMENTS else None
        return s.Assign(start, self.end, target, operator.kind, value)

    def _if(self) -> s.If:
        node, links = s.If(self.take().start, 0, [], []), self.links
        while True:
            node.conditions.append(self.expression())
            node.blocks.append(self._block())
            if not self.accept("else"):
                break
            if not self.accept("if"):
                node.blocks.append(self._block())
                break
            self.link("`else if`")
        node.end, self.links = self.end, links
        return node

    def _switch(self) -> s.Switch:
        node = s.Switch(self.take().start, 0, self.expression(), [], [])
        self.attributes()
        self.expect("{")
        while not self.accept("}"):
            if not self.accept("default"):
                self.expect("case")
                while True:
                    if not self.accept("default"):
                        node.labels.append(self.expression())
                    if not self.accept(",") or self.token.kind in (":", "{", "@"):
                        break
            self.accept(":")
            node.blocks.append(self._block())
        node.end = self.end
        return node

    def _loop(self) -> s.Loop:
        keyword = self.take()
        node = s.Loop(keyword.start, 0, None, None, None, s.Block(0, 0, []))
        if keyword.text == "while":
            node.condition = self.expression()
        elif keyword.text == "for":
            self.expect("(")
            node.first = None if self.token.kind == ";" else self._simple()
            self.expect(";")
            node.condition = None if self.token.kind == ";" else self.expression()
            self.expect(";")
            node.update = None if self.token.kind == ")" else self._simple()
            self.expect(")")
        node.body = self._block(node if keyword.text == "loop" else None)
        node.end = self.end
        return node
