"""The small WGSL functions that give Python's meaning to an operation. A draft gets those it uses.

They are in `helpers.wgsl.txt`, separated by empty lines. One that serves several types has `$T` for
the type, `$B` for its bits and `$S` for the ending of its name.
"""

import re
from pathlib import Path
from string import Template

_TEXTS = Path(__file__).with_name("helpers.wgsl.txt").read_text("utf-8").strip().split("\n\n")
HELPERS = {re.findall(r"^fn (\w+)", text, re.MULTILINE)[0]: text for text in _TEXTS}

_CALLS = {
    name: re.findall(r"\b(\w+?)(\$S|_f32)?\(", text.partition("{")[2])
    for name, text in HELPERS.items()
}


def helper_name(name: str, carrier: str) -> str:
    is_generic = f"fn {name}$S" in HELPERS[name]
    return f"{name}_{carrier}" if is_generic and carrier != "i32" else name


def with_needs(name: str, carrier: str) -> dict[str, str]:
    """The text of a helper and of those that it calls, by their names."""
    own = helper_name(name, carrier)
    text = Template(HELPERS[name]).substitute(T=carrier, B=carrier[1:], S=own.removeprefix(name))
    if carrier == "i32" and own in ("checked", "wrapped"):  # Their casts are only for 64 bits.
        text = re.sub(r"\bi32\((\w+)\)", r"\1", text)
    found = {own: text}
    for callee, ending in _CALLS[name]:
        if callee in HELPERS:
            found |= with_needs(callee, "f32" if ending == "_f32" else carrier)
    return found
