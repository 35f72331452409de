"""Unrolls marked loops in WGSL text.

wgpu adds a counter to every loop so that none is endless, and NVIDIA's compiler then leaves them
all rolled. A local array indexed by a loop's variable then lives in memory instead of registers.
"""

import re

import matrixlog as ml

_MARK = "// Unrolled."
_HEADER = re.compile(
    r"for \(var (\w+) = 0u; \1 < (\w+); \1\+\+\) \{ *" + re.escape(_MARK) + r".*\n",
)
_COMMENT = re.compile(r"//.*")
_BRACE = re.compile(r"//.*|[{}]")


def unrolled(text: str) -> str:
    """`text` with each `for (var i = 0u; i < N; i++) { // Unrolled.` written out N times.

    N is a literal, or a const set to one. The body must not break or continue that loop. All
    copies stand on the loop's first line, so the lines after the loop keep their numbers.
    """
    for number, line in enumerate(text.splitlines(keepends=True), 1):
        if _MARK in line and line.lstrip().startswith("for") and not _HEADER.search(line):
            raise ml.MatrixlogError(f"Line {number} is marked, but does not count from 0u by ++.")
    # Last first, so that inner loops are done before their marks are dropped.
    for header in reversed(list(_HEADER.finditer(text))):
        variable, bound = header.groups()
        end = _closing_brace(text, header.end())
        body = text[header.end() : end]
        line = " ".join(_COMMENT.sub("", body).split())
        copies = (
            f"{{ const {variable} = {turn}u; {line} }}" for turn in range(_value(bound, text))
        )
        blank = "\n" * (1 + body.count("\n"))
        text = text[: header.start()] + " ".join(copies) + blank + text[end + 1 :]
    return text


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for token in _BRACE.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if not depth:
            return token.start()
    raise ml.MatrixlogError("A loop to unroll has no closing brace.")


def _value(bound: str, text: str) -> int:
    found = re.fullmatch(r"(\d+)u?", bound) or re.search(
        rf"^const {bound}(?:: u32)? = (\d+)u?;", text, re.MULTILINE
    )
    if not found:
        raise ml.MatrixlogError(f"Cannot unroll up to {bound}: no const sets it to a literal.")
    return int(found[1])
