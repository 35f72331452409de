"""Whether an entry point takes sines of angles that grow with the square of a size.

A direct Fourier sum has the angle `2 pi k n / N`. Unless `k n` is first reduced modulo `N`, that
reaches `N` turns, and float32 then holds it `N` times less precisely than one turn.
"""

from matrixlog.wgsl import syntax as s
from matrixlog.wgsl.entry import EntryPoint
from matrixlog.wgsl.facts.precision import builtin_calls


def has_wide_angles(entry: EntryPoint) -> bool:
    """Whether some argument of sin or cos is a product of two varying numbers, not reduced."""
    if not (waves := [x for x in builtin_calls(entry) if x.callee.name in ("sin", "cos")]):
        return False
    degrees = _Degrees(entry)
    return any(degrees.of(argument) > 1 for call in waves for argument in call.arguments)


class _Degrees:
    """The degree of an expression as a polynomial in ids, loop counters and other variables."""

    def __init__(self, entry: EntryPoint) -> None:
        self._given: dict[s.Value, list[s.Expression]] = {}
        self._known: dict[s.Value, int] = {}
        for declaration in entry.reachable:
            for node in s.walk(declaration):
                if isinstance(node, s.Call) and isinstance(node.callee.target, s.Function):
                    pairs = zip(node.callee.target.parameters, node.arguments, strict=False)
                    for parameter, argument in pairs:
                        self._given.setdefault(parameter, []).append(argument)
                elif isinstance(node, s.Value) and node.value:
                    self._given[node] = [node.value]
        for variable in self._given:  # In source order, so that no question recurses far.
            self._known[variable] = self._of_variable(variable)

    def _of_variable(self, variable: s.Value) -> int:
        if variable.keyword in ("const", "override") or variable.qualifiers[:1] == ["uniform"]:
            return 0
        least = int(variable.keyword == "var")
        if variable.keyword == "parameter" and variable not in self._given:
            return 1
        return max([least, *map(self.of, self._given.get(variable, ()))])

    def of(self, node: s.Node) -> int:
        match node:
            case s.Name(target=s.Value() as variable):
                if variable not in self._known:
                    self._known[variable] = self._of_variable(variable)
                return self._known[variable]
            case s.Index():
                return self.of(node.base)
            case s.Call(callee=s.Name(name="arrayLength")):
                return 0
            case s.Chain():
                degree = self.of(node.operands[0])
                for operator, operand in zip(node.operators, node.operands[1:], strict=True):
                    if operator == "*":
                        degree += self.of(operand)
                    elif operator in ("%", "&"):
                        degree = min(degree, 1)
                    elif operator in ("+", "-"):
                        degree = max(degree, self.of(operand))
                return degree
        degree = max(map(self.of, s.children(node)), default=0)
        is_fraction = isinstance(node, s.Call) and node.callee.name == "fract"
        return min(degree, 1) if is_fraction else degree
