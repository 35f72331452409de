"""A piece of WGSL, with its type and how tightly it binds, so that it can go inside another."""

from dataclasses import dataclass
from typing import Any

BITWISE, OR, AND, COMPARISON, SUM, PRODUCT, UNARY, ATOM = range(8)
_LEVELS = {"||": OR, "&&": AND, "+": SUM, "-": SUM, "*": PRODUCT, "/": PRODUCT, "%": PRODUCT}
_LEVELS |= dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), COMPARISON)

INTEGERS = ("i32", "u32", "i64", "u64")


@dataclass(frozen=True)
class Code:
    text: str
    carrier: str
    """The WGSL type."""
    level: int = ATOM
    value: Any = None
    """For a literal or a constant, which takes on the type of whatever it meets."""
    sides: "tuple[Code, str, Code] | None" = None

    @property
    def is_abstract(self) -> bool:
        return self.value is not None

    def at(self, level: int) -> str:
        """The text, in brackets if it binds less tightly than `level`."""
        return self.text if self.level >= level else f"({self.text})"

    def concrete(self) -> "Code":
        """With its type spelled out, where nothing around it would give it that type."""
        if self.is_abstract and self.carrier not in ("i32", "f32"):
            return call(self.carrier, self.carrier, self)
        return self


def binary(left: Code, symbol: str, right: Code, carrier: str = "") -> Code:
    level = _LEVELS.get(symbol, BITWISE)
    if left.is_abstract and (right.is_abstract or symbol in ("<<", ">>")):
        left = left.concrete()
    if level == BITWISE:  # WGSL gives these no precedence.
        is_chain = left.sides is not None and left.sides[1] == symbol and symbol in "&|^"
        texts = left.at(BITWISE if is_chain else UNARY), right.at(UNARY)
    elif level in (OR, AND):  # Nor may these two be mixed.
        texts = tuple(
            each.text if each.level == level else each.at(COMPARISON) for each in (left, right)
        )  # type: ignore[assignment]
    else:
        texts = left.at(level + (level == COMPARISON)), right.at(level + 1)
    carrier = carrier or ("bool" if level in (OR, AND, COMPARISON) else left.carrier)
    return Code(f"{texts[0]} {symbol} {texts[1]}", carrier, level, sides=(left, symbol, right))


def unary(symbol: str, operand: Code) -> Code:
    return Code(symbol + operand.at(ATOM), operand.carrier, UNARY)


def call(name: str, carrier: str, *args: Code | str | int) -> Code:
    # In `f(a < b, c > d)`, WGSL would take the angle brackets for a template's.
    texts = [
        (
            each.at(SUM)
            if each.sides and each.sides[1] in ("<", "<<") and each is not args[-1]
            else each.text
        )
        if isinstance(each, Code)
        else str(each)
        for each in args
    ]
    return Code(f"{name}({', '.join(texts)})", carrier)


def integer(value: int, carrier: str = "") -> Code:
    carrier = carrier or ("i32" if -(2**31) <= value < 2**31 else "i64" if value < 2**63 else "u64")
    is_mask = value in (2**16 - 1, 2**24 - 1, 2**32 - 1)
    text = f"{value:#x}" if is_mask or value >= 2**63 else str(value)
    if value >= 2**63:  # No abstract integer is so large.
        return Code(f"{text}lu", "u64")
    if value == -(2**63):
        return Code(f"{value + 1} - 1", carrier, SUM, value)
    return Code(text, carrier, UNARY if value < 0 else ATOM, value)
