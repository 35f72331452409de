"""Rewrites expressions into statements that give a value and its tag."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from matrixlog.tracer.rewrite.control import ControlWriter, shown
from matrixlog.tracer.rewrite.desugar import (
    Matches,
    all_constant,
    as_function,
    comprehension_function,
    is_plain,
)
from matrixlog.tracer.rewrite.liveness import YIELDED, Names, assigned, is_integer
from matrixlog.tracer.rewrite.skipped import MESSAGES
from matrixlog.tracer.rewrite.writer import Value, any_tag, are_numbers, tag_name, tuple_code

OPERATORS: dict[type, tuple[str, str]] = {
    ast.Add: ("add", "{} + {}"),
    ast.Sub: ("subtract", "{} - {}"),
    ast.Mult: ("multiply", "{} * {}"),
    ast.Div: ("divide", "{} / {}"),
    ast.FloorDiv: ("floor_divide", "{} // {}"),
    ast.Mod: ("remainder", "{} % {}"),
    ast.Pow: ("power", "{} ** {}"),
    ast.MatMult: ("matmul", "{} @ {}"),
    ast.LShift: ("left_shift", "{} << {}"),
    ast.RShift: ("right_shift", "{} >> {}"),
    ast.BitAnd: ("bitwise_and", "{} & {}"),
    ast.BitOr: ("bitwise_or", "{} | {}"),
    ast.BitXor: ("bitwise_xor", "{} ^ {}"),
    ast.Eq: ("equal", "{} == {}"),
    ast.NotEq: ("not_equal", "{} != {}"),
    ast.Lt: ("less", "{} < {}"),
    ast.LtE: ("less_equal", "{} <= {}"),
    ast.Gt: ("greater", "{} > {}"),
    ast.GtE: ("greater_equal", "{} >= {}"),
    ast.USub: ("negative", "-{}"),
    ast.UAdd: ("positive", "+{}"),
    ast.Invert: ("invert", "~{}"),
}
"""For each operator, the operation that its nodes get and a template for its code."""
_INTROSPECTION = ("locals", "globals", "vars", "dir", "eval", "exec")
"""Built-ins that look at their caller's frame, so the call cannot be handed to the runtime."""


class ExpressionWriter(ControlWriter, ABC):
    """The layer of the writer that takes expressions apart.

    Its methods emit the statements that evaluate something, and return a `Value` that names the
    result.
    """

    globals: Names = frozenset()
    in_message = False
    """Whether the text being built is only shown. It then gets no tags, since printing is no use.
    """

    @abstractmethod
    def assign(self, target: ast.expr, value: Value) -> None:
        """Emit an assignment to any target."""

    @abstractmethod
    def function(self, node: ast.FunctionDef) -> Value:
        """Emit the definition of a nested function."""

    def value(self, node: ast.expr) -> Value:
        """Emit the evaluation of any expression."""
        if all_constant([node]):
            return Value(self.unchanged(node), "0", type(ast.literal_eval(node)))
        with self.at(node):
            value = self._value(node)
        is_int = is_integer(node, self.integers, self.unit.builtins - self.tagged)
        return value._replace(kind=int) if is_int else value

    def message(self, node: ast.expr) -> Value:
        """Like `value`, for text that is printed or raised: its f-strings are not recorded."""
        outer, self.in_message = self.in_message, True
        value = self.value(node)
        self.in_message = outer
        return value

    def _value(self, node: ast.expr) -> Value:
        """Hand an expression to the method for its kind. One of an unknown kind is recorded as a
        gap.
        """
        match node:
            case ast.Name():
                return self.variable(node.id)
            case ast.Subscript():
                return self.read(self.place(node))
            case ast.Attribute():
                return self.attribute(self.value(node.value), node.attr)
            case ast.BinOp():
                return self.operation(node.op, [self.value(node.left), self.value(node.right)])
            case ast.UnaryOp(op=ast.Not()):
                operand = self.value(node.operand)
                return self._derived("logical_not", f"not {operand.code}", self.truth(operand))
            case ast.UnaryOp():
                return self.operation(node.op, [self.value(node.operand)])
            case ast.Compare():
                return self._compare(self.value(node.left), node.ops, node.comparators)
            case ast.BoolOp():
                return self._logical(isinstance(node.op, ast.And), node.values)
            case ast.IfExp():
                return self._choice(node)
            case ast.Call():
                return self._call(node)
            case ast.Tuple() | ast.List():
                values, tags = self._sequence(node.elts)
                built = f"$tuple({values})" if isinstance(node, ast.Tuple) else values
                return self._untagged(f"$rt.built({self.site('copy')}, {built}, {tags})")
            case ast.Set() | ast.Dict():
                return self._keyed(node)
            case ast.Slice():
                return self._slice(node)
            case ast.NamedExpr():
                value = self.hold(self.value(node.value))
                self.assign(node.target, value)
                return value
            case ast.Lambda():
                return self.function(as_function(node))
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                first = self.value(node.generators[0].iter)
                return self.call(self.function(comprehension_function(node, self.globals)), [first])
            case ast.JoinedStr():
                return self._text_value(node)
            case ast.Yield() | ast.YieldFrom():
                return self._yield(node)
            case Matches():
                return self._matches(node)
        value = self._untagged(self.unchanged(node))
        return self.unfollowed(type(node).__name__, value)

    def _untagged(self, code: str) -> Value:
        """Evaluate `code` into a new variable, as a value that depends on nothing."""
        name = self.temporary()
        self.emit(f"{name} = {code}")
        return Value(name)

    def _from_runtime(self, call: str) -> Value:
        """Emit `call`, the call of a `Runtime` method that returns a value and its tag."""
        result = self.result()
        self.emit_slow(f"{result.code}, {result.tag} = $rt.{call}")
        return result

    def _derived(self, op: str, code: str, left: str, right: str = "0") -> Value:
        """Evaluate `code`, and record it as `op` on the tags `left` and `right`, if any."""
        result = self.result()
        self.emit(f"{result.code} = {code}")
        node = f"$node({self.site(op)}, {left}, {right}, 0, -1, {result.code})"
        self.emit(f"{result.tag} = ({left} or {right}) and {node}")
        return result

    def unfollowed(self, what: str, value: Value) -> Value:
        """Record `value` as a gap called `what`, which may depend on any of the function's
        variables.
        """
        name = self.literal(what).code
        return self._from_runtime(f"unseen({self.site('gap')}, {name}, {value.code}, $locals())")

    def variable(self, name: str) -> Value:
        """Read a variable. One that could change before the expression ends is copied first."""
        if name in self.tagged:
            value = Value(name, tag_name(name))
            return self.hold(value) if name in self.unit.volatile else value
        if name in self.unit.changing_globals:
            return self.hold(Value(name, self.variable_tag(name)))
        is_range = name == "range" and name in self.unit.builtins
        return self._untagged(name)._replace(kind=type if is_range else None)

    def attribute(self, target: Value, name: str) -> Value:
        """Read the attribute `name` of `target`."""
        operands = f"{self.site('load')}, {target.code}, {target.tag}, {self.literal(name).code}"
        return self._from_runtime(f"get_attribute({operands}, $c)")

    def operation(
        self,
        op: ast.AST,
        operands: list[Value],
        in_place: bool = False,
        variable: str = "",
        carried: bool = False,
    ) -> Value:
        """Apply an operator: inline if the operands are numbers, and otherwise through the runtime.

        `variable` names the variable that the result is about to be assigned to. One node then
        stands for both the operation and the assignment. `carried` asks for a node even if no
        operand has a tag.
        """
        name, template = OPERATORS[type(op)]
        result, site = self.number_result(), self.site(name, shown(variable))
        with self.block(f"if {are_numbers(*operands)}"):
            self.emit(f"{result.code} = {template.format(*(value.code for value in operands))}")
            parents = [
                f"{value.tag} or $known({value.code}) or $constant({value.code})"
                for value in operands
            ] + ["0"]
            wanted = any_tag(*operands)
            if name == "divide" or any(value.kind is not int for value in operands):
                wanted += f" or {_is_followed_float(result)}"
            with self.block(f"if {carried or wanted}"):
                self.emit_node(result.tag, site, parents[0], parents[1], result.code)
            self.emit(f"else: {result.tag} = 0")
            self.emit(f"{result.is_number} = True")
        with self.block("else"):
            values, tags = (tuple_code([value[i] for value in operands]) for i in (0, 1))  # type: ignore[misc]
            call = f"$rt.operate({site}, '{name}', {in_place}, {values}, {tags}, $c)"
            self.emit_slow(f"{result.code}, {result.tag} = {call}")
            self.test_number(result)
            if variable:
                # A variable whose array or list was changed in place holds what it held.
                same = f"{result.code} is {operands[0].code}" if in_place else "False"
                self.emit(f"if {same}: {result.tag} = {operands[0].tag}")
                with self.block("else"):
                    self.bind(variable, result, carried, result.tag)
        return result

    def bind(
        self, variable: str, value: Value, carried: bool, tag: str, control: str = "0"
    ) -> None:
        """Emit code that sets `tag` for a variable that is given a value that is no number."""
        site = self.site("copy", shown(variable))
        self.emit(f"{tag} = $rt.bind({site}, {value.code}, {value.tag}, {carried}, {control})")

    def _compare(self, left: Value, ops: Sequence[ast.cmpop], rest: Sequence[ast.expr]) -> Value:
        """Compare `left` with the first of `rest`, and go on along a chain such as `a < b < c`."""
        op, right = ops[0], self.value(rest[0])
        if isinstance(op, ast.Is | ast.IsNot):
            word = "is" if isinstance(op, ast.Is) else "is not"
            first = self._derived("is", f"{left.code} {word} {right.code}", left.tag, right.tag)
        elif isinstance(op, ast.In | ast.NotIn):
            operands = f"{right.code}, {right.tag}, {left.code}, {left.tag}"
            first = self._from_runtime(f"contains({self.site('contains')}, {operands}, $c)")
            if isinstance(op, ast.NotIn):
                first = self._derived("logical_not", f"not {first.code}", first.tag)
        else:
            first = self.operation(op, [left, right])
        if len(ops) == 1:
            return first
        return self._short_circuit(
            True, first, lambda: self._compare(right, ops[1:], rest[1:]), rest
        )

    def _logical(self, is_and: bool, operands: Sequence[ast.expr]) -> Value:
        """Evaluate `a and b and ...`, or the same with `or`."""
        first, rest = self.value(operands[0]), operands[1:]
        if not rest:
            return first
        return self._short_circuit(is_and, first, lambda: self._logical(is_and, rest), rest)

    def _short_circuit(
        self, is_and: bool, first: Value, second: Callable[[], Value], rest: Sequence[ast.expr]
    ) -> Value:
        """Evaluate `first and second`, or the same with `or`.

        `second` emits the right operand, inside the block that only runs if it is needed. `rest` is
        its syntax.
        """
        decider = self.truth(first)
        result = self.hold(Value(first.code))
        # Only a call can have effects that depend on the first operand.
        saved = None if all(map(is_plain, rest)) else self.save_control()
        with self.block(f"if {'' if is_and else 'not '}{first.code}"):
            if saved:
                self.branch(first, decider)
            self.move(result, second())
            if saved:
                self.emit(f"$c = {saved}")
        op = "logical_and" if is_and else "logical_or"
        return self._derived(op, result.code, decider, result.tag)

    def _choice(self, node: ast.IfExp) -> Value:
        """Evaluate `a if test else b`. The result depends on the test and on the arm that ran."""
        test, result = self.value(node.test), self.result()
        decider, saved = self.truth(test), self.save_control()
        self.branch(test, decider)
        with self.block(f"if {test.code}"):
            self.move(result, self.value(node.body))
        with self.block("else"):
            self.move(result, self.value(node.orelse))
        with self.block(f"if {decider}"):
            chosen = f"$node({self.site('select')}, {result.tag}, 0, $c, -1, {result.code})"
            self.emit(f"{result.tag} = {chosen}; $c = {saved}")
        return result

    def _sequence(self, elements: Sequence[ast.expr]) -> tuple[str, str]:
        """Evaluate the elements of a display or call, with any `*items` spread out.

        Returns code for a list of the values, and code for a list of their tags.
        """
        if not any(isinstance(element, ast.Starred) for element in elements):
            return _lists([self.value(element) for element in elements])
        values, tags = self.temporary(), self.temporary()
        self.emit(f"{values} = []; {tags} = []")
        for element in elements:
            if isinstance(element, ast.Starred):
                items = self.value(element.value)
                operands = f"{values}, {tags}, {items.code}, {items.tag}"
                self.emit(f"$rt.spread({self.site('load')}, {operands})")
            else:
                item = self.value(element)
                self.emit(f"{values}.append({item.code}); {tags}.append({item.tag})")
        return values, tags

    def _keyed(self, node: ast.Set | ast.Dict) -> Value:
        """Build a set or dict display, item by item."""
        if isinstance(node, ast.Set):
            if all_constant(node.elts):
                return self._untagged(self.unchanged(node))
            values, tags = self._sequence(node.elts)
            items = self._untagged(f"$rt.built({self.site('copy')}, {values}, {tags})")
            return self.call(Value("$set"), [items])
        mapping, site = self._untagged("{}"), self.site("store")
        for key_node, item_node in zip(node.keys, node.values, strict=True):
            if key_node is None:
                self.call(Value(f"{mapping.code}.update"), [self.value(item_node)])
            else:
                key, item = self.value(key_node), self.value(item_node)
                operands = f"{mapping.code}, 0, {key.code}, {key.tag}, {item.code}, {item.tag}"
                self.emit(f"$rt.set_item({site}, {operands}, 0)")
        return mapping

    def _slice(self, node: ast.Slice) -> Value:
        """Build the `slice` object for `a:b:c`, recording which bounds have tags."""
        bounds = (node.lower, node.upper, node.step)
        parts = [self.value(part) if part else Value("None") for part in bounds]
        result = self.result()
        self.emit(f"{result.code} = $slice({', '.join(part.code for part in parts)})")
        record = (
            f"$rt.applied({self.site('join')}, $slice, {result.code}, {', '.join(_lists(parts))})"
        )
        self.emit(f"{result.tag} = ({any_tag(*parts)}) and {record}")
        return result

    def _call(self, node: ast.Call) -> Value:
        """Evaluate a call of any form. Those with plain positional arguments go on to `call`."""
        name = getattr(node.func, "id", None) or getattr(node.func, "attr", "")
        looks_around = isinstance(node.func, ast.Name) and name in _INTROSPECTION
        if looks_around and name not in self.tagged and (name in ("eval", "exec") or not node.args):
            code = self.unchanged(node)
            if name in ("locals", "vars", "dir"):
                code = f"$rt.users_names({code})"
            return self.unfollowed(name, self._untagged(code))
        function = self.value(node.func)
        evaluate = self.message if name in MESSAGES else self.value
        if any(isinstance(argument, ast.Starred) for argument in node.args):
            values, tags = self._sequence(node.args)
        elif node.keywords:
            values, tags = _lists([evaluate(argument) for argument in node.args])
        else:
            return self.call(function, [evaluate(argument) for argument in node.args])
        site, keywords = self.site("call"), self._untagged("{}").code
        for keyword in node.keywords:
            value = evaluate(keyword.value)
            key = self.literal(keyword.arg).code
            self.emit(f"$rt.keyword({site}, {keywords}, {key}, {value.code}, {value.tag})")
        operands = f"{site}, {function.code}, {function.tag}, {values}, {tags}"
        result = self._from_runtime(f"call({operands}, $c, {keywords})")
        self.drop_grids()
        return result

    def call(self, function: Value, arguments: list[Value]) -> Value:
        """Call a function with positional arguments: inline for `math.sin(x)` and its like on
        numbers.
        """
        result, site = self.result(), self.site("call")
        values, tags = _lists(arguments)
        is_pure = are_numbers(*arguments)
        if function.kind is not type:  # Only `range` is known in advance.
            is_pure = f"$id({function.code}) in $pure and {is_pure}"
        if function.tag != "0":  # Which function it is may depend on something.
            is_pure = f"not {function.tag} and {is_pure}"
        with self.block(f"if {is_pure if arguments else False}"):
            self.emit(f"{result.code} = {function.code}({values[1:-1]})")
            record = f"$rt.applied({site}, {function.code}, {result.code}, {values}, {tags})"
            wanted = f"{any_tag(*arguments)} or {_is_followed_float(result)}"
            self.emit(f"{result.tag} = {record} if {wanted} else 0")
        is_known = f"($entry := $entries({site})) and $entry[0] is {function.code}"
        with self.block(
            f"elif {is_known} and $entry[3] == {len(arguments)} and not {function.tag}"
        ):
            frame, given = self.temporary("frame"), "".join(f"{x.code}, " for x in arguments)
            self.emit(f"{frame} = $Frame($entry[2], $c, {tags}); $tape.check()")
            self.emit_slow(f"{result.code} = $entry[1]({given}$frame={frame})")
            self.emit(f"{result.tag} = {frame}.result[1]")
            self.drop_grids()
        with self.block("else"):
            operands = f"{site}, {function.code}, {function.tag}, {values}, {tags}"
            self.emit_slow(f"{result.code}, {result.tag} = $rt.call({operands}, $c)")
            self.drop_grids()  # It may have reshaped an array in place.
        if function.kind is type:
            has_tags = f"({any_tag(*arguments)} or not ({is_pure}))"
            return result._replace(kind=range, has_tags=has_tags)
        return result

    def _text_value(self, node: ast.JoinedStr) -> Value:
        """Build an f-string, which depends on everything that is formatted into it."""
        pieces, used = [], []
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                value = self.value(part.value)
                spec = self.value(part.format_spec) if part.format_spec else self.literal("")
                used += [value, spec]
                conversion = "" if part.conversion < 0 else f"!{chr(part.conversion)}"
                pieces.append(self._untagged(f"f'{{{value.code}{conversion}:{{{spec.code}}}}}'"))
            else:
                pieces.append(self.value(part))
        text = self._untagged(f"''.join({_lists(pieces)[0]})")
        if self.in_message:
            return text
        operands = f"{self.site('format')}, 'format', {text.code}, {', '.join(_lists(used))}"
        return self._from_runtime(f"made_from({operands})")

    def _yield(self, node: ast.Yield | ast.YieldFrom) -> Value:
        """Yield an item, leaving its tag and the count of items so far in the frame for the
        consumer.
        """
        value = self.value(node.value) if node.value else Value("None")
        if isinstance(node, ast.YieldFrom):
            operands = f"{self.site('load')}, $frame, {value.code}, {value.tag}"
            items = self._untagged(f"yield from $rt.delegate({operands})")
            return self.hold(Value(items.code, "$frame.result[1]"))
        count = Value(YIELDED, tag_name(YIELDED))
        self.move(count, self.operation(ast.Add(), [count, self.literal(1)], False, YIELDED, True))
        self.emit(f"$frame.position = {count.tag}")
        self.hand_back(value)
        return self.hold(Value(f"yield {value.code}", "$frame.sent"))

    def hand_back(self, value: Value) -> None:
        """Leave a returned or yielded value and its tag in the frame, where the caller looks for
        them.

        Under a branch of this function, the tag also depends on that branch.
        """
        chosen = f"$node({self.site('select')}, {value.tag}, 0, $c, -1, {value.code})"
        self.emit(
            f"$frame.result = {value.code}, {value.tag} if $c == $frame.control else {chosen}"
        )

    def _matches(self, node: Matches) -> Value:
        """Test one `case` with a real `match`. The names it binds depend on the subject."""
        subject = self.value(node.subject)
        hit = self._untagged("False")
        body = ast.parse(f"{hit.code} = True").body
        statement = ast.Match(
            ast.Name(subject.code, ast.Load()), [ast.match_case(node.pattern, None, body)]
        )
        self.emit_verbatim(ast.fix_missing_locations(ast.copy_location(statement, node)))
        operands = f"{self.site('match')}, 'match', {hit.code}, {', '.join(_lists([subject]))}"
        result = self._from_runtime(f"made_from({operands})")
        with self.block(f"if {result.code}"):
            for name in sorted(assigned([node.pattern])):
                self.emit(f"{self.variable_tag(name)} = {result.tag}")
        return result


def _is_followed_float(value: Value) -> str:
    """Code that is true for a float in a run that gives every float operation a node."""
    return f"$floats and $type({value.code}) in $floats"


def _lists(values: Sequence[Value]) -> tuple[str, str]:
    """Code for a list of the values, and code for a list of their tags."""
    codes, tags = [value.code for value in values], [value.tag for value in values]
    return f"[{', '.join(codes)}]", f"[{', '.join(tags)}]"
