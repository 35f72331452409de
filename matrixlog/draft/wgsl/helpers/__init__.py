"""The small WGSL functions that give Python's meaning to an operation. A draft gets those it uses.

They are in the `.wgsl.txt` files here, separated by empty lines. One that serves several types
is a template, with `$B` for the type's bits:

- In `numbers.wgsl.txt`, `$T` is any type of number, and `$S` the ending of the name, as in `_i64`.
- In `floats.wgsl.txt`, `$F` is a float, `$C` a complex number, and `$W` the ending: `_f64`
  for doubles, and none for 32 bits. What differs between the two is in the other files.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from string import Template

from matrixlog.draft.precision import FLOATS, complex_of, part_of
from matrixlog.draft.wgsl.code import INTEGERS


def _texts(name: str) -> list[str]:
    return Path(__file__).with_name(f"{name}.wgsl.txt").read_text("utf-8").strip().split("\n\n")


def _every_text() -> Iterator[str]:
    for text in _texts("numbers"):
        for carrier in (*INTEGERS, *FLOATS):
            ending = f"_{carrier}" * (carrier != "i32")
            made = Template(text).substitute(T=carrier, B=carrier[1:], S=ending)
            if carrier == "i32" and "count: i32" in text:  # An index needs a cast only in 64 bits.
                made = re.sub(r"\bi32\((\w+)\)", r"\1", made)
            yield made
    for text in _texts("floats"):
        for carrier in FLOATS:
            ending = "_f64" * (carrier == "f64")
            yield Template(text).substitute(
                F=carrier, C=complex_of(carrier), B=carrier[1:], W=ending
            )
    yield from (*_texts("f32"), *_texts("f64"), *_texts("watching"))


HELPERS = {re.findall(r"^fn (\w+)", text, re.MULTILINE)[0]: text for text in _every_text()}
"""By the name in WGSL."""
HELPERS["overflow_line"] = """\
// The Python line on which this invocation has left the range of 32-bit floats, or 0.
var<private> overflow_line: u32;"""


def helper_name(name: str, carrier: str) -> str:
    """The name of the version of a helper that takes this type."""
    typed = f"{name}_{part_of(carrier)}"
    return typed if typed in HELPERS else name


def with_needs(name: str, carrier: str) -> dict[str, str]:
    """The text of a helper and of those that it calls, by their names."""
    found: dict[str, str] = {}
    waiting = [helper_name(name, carrier)]
    while waiting:
        own = waiting.pop()
        if own not in found:
            found[own] = HELPERS[own]
            called = re.findall(r"\b(\w+(?=\()|overflow_line)", re.sub(r"//.*", "", found[own]))
            waiting += reversed([each for each in called if each in HELPERS])
    return found
