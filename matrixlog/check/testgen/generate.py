"""Writes a pytest file for a pair, and reads back the parts of it that are worth keeping."""

import ast
import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matrixlog.check.errors import CheckError
from matrixlog.check.launch import Launch
from matrixlog.check.recipe import Recipe
from matrixlog.loading.inputs import Size
from matrixlog.support.files import read_bytes

_HEADER = '"""The GPU against the CPU, cell by cell. Written by `matrixlog gen-tests`."""'
_SHORT, _LONG = 88, 100
"""The usual limits of a line's length. A formatter set to either leaves the file as it is."""
_KEPT = ("SIZES", "LARGE_SIZES", "REGRESSIONS")
_PIECE = 56
"""A long string is cut into pieces of this length, which leaves room for indents and escapes."""


@dataclass(frozen=True)
class Suite:
    """The cases of a generated file."""

    seeds: list[int] = field(default_factory=list)
    size: Size | None = None
    """The size at which the seeds are run, or None for the default of `inputs`."""
    sizes: list[Size] = field(default_factory=list)
    large_sizes: list[Size] = field(default_factory=list)
    """Sizes that are slow to trace, at which only the values are compared."""
    varied: list[dict[str, Any]] = field(default_factory=list)
    """Other values for scalar arguments, each by name and each a case of its own."""
    regressions: list[dict[str, Any]] = field(default_factory=list)
    """Inputs that once showed a fault, each as the keyword arguments of `Pair.check`."""
    was_strict: bool = True
    """False if it was read from a file whose warnings pass."""


def read_suite(path: Path) -> Suite:
    """Read the sizes, the regression cases and the strictness of a file that was generated earlier.

    A missing or empty file has none. Any other file raises CheckError, so that it is not lost.
    """
    data = read_bytes(path) if path.exists() else b""
    if not data.strip():
        return Suite()
    if not data.removeprefix(b"\xef\xbb\xbf").startswith(_HEADER.encode()):
        raise CheckError(f"{path} was not written by gen-tests. Delete it or choose another name.")
    try:
        tree = ast.parse(data)
        lists = {
            name: ast.literal_eval(statement.value)
            for statement in tree.body
            if isinstance(statement, ast.Assign)
            and (name := ast.unparse(statement.targets[0])) in _KEPT
        }
    except (SyntaxError, ValueError) as error:
        raise CheckError(f"Cannot keep the regression cases of {path}: {error}.") from None
    sizes, large_sizes, regressions = (lists.get(name, []) for name in _KEPT)
    keywords = [ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.keyword)]
    return Suite(
        sizes=sizes,
        large_sizes=large_sizes,
        regressions=regressions,
        was_strict="strict=True" in keywords,
    )


def suite_text(recipe: Recipe, suite: Suite, folder: Path) -> str:
    """The text of a test file that will lie in `folder`, formatted as `ruff format` would."""
    seed = suite.seeds[0]
    constants = {
        "SEEDS": suite.seeds,
        "SIZES": suite.sizes,
        "LARGE_SIZES": suite.large_sizes,
        "VARIED": suite.varied,
        "REGRESSIONS": suite.regressions,
    }
    lines = [_HEADER, "", "from pathlib import Path", "", "import pytest", ""]
    lines += [
        "# isort: split",
        "import matrixlog as ml",
        "",
        *_lines("PAIR = ", _pair(recipe, folder)),
    ]
    for name, values in constants.items():
        if name == "REGRESSIONS" and values:
            lines += [
                "",
                "# Inputs that once showed a fault. Generating the file again keeps them.",
            ]
        lines += _lines(f"{name} = ", values) if values else []
    size = "" if suite.size is None else f", size={suite.size}"
    lines += _test("seed", "SEEDS", f"seed=seed{size}")
    if suite.sizes:
        lines += _test("size", "SIZES, ids=str", f"seed={seed}, size=size")
    if suite.large_sizes:
        only = "" if recipe.values_only else ", values_only=True"
        lines += _test("large_size", "LARGE_SIZES, ids=str", f"seed={seed}, size=large_size{only}")
    if suite.varied:
        lines += _test("vary", "VARIED, ids=str", f"seed={seed}{size}, vary=vary")
    if suite.regressions:
        lines += _test("regression", "REGRESSIONS", "**regression")
    return "\n".join(lines) + "\n"


def _test(name: str, values: str, keywords: str) -> list[str]:
    return [
        "",
        "",
        f'@pytest.mark.parametrize("{name}", {values})',
        f"def test_{name}({name}):",
        f"    PAIR.assert_equivalent({keywords})",
    ]


@dataclass(frozen=True)
class _Code:
    """Source code to write: a call of `text` with these arguments, or just `text` without any."""

    text: str
    args: tuple[Any, ...] = ()
    keywords: dict[str, Any] = field(default_factory=dict)


def _given(**keywords: Any) -> dict[str, Any]:
    return {name: value for name, value in keywords.items() if value not in (None, [], {})}


def _pair(recipe: Recipe, folder: Path) -> _Code:
    def relative(path: Any) -> str:
        try:
            return Path(os.path.relpath(Path(path).resolve(), folder.resolve())).as_posix()
        except ValueError:  # On another drive.
            return Path(path).resolve().as_posix()

    def target(text: str) -> str:
        path, _, name = text.rpartition(":")
        return f"{relative(path)}:{name}"

    gpu: Any = recipe.gpu
    if isinstance(gpu, Launch):
        options = _given(
            workgroups=gpu.workgroups,
            invocations=gpu.invocations,
            entry=gpu.entry,
            values=dict(gpu.values),
        )
        gpu = _Code("ml.Launch", (relative(gpu.kernel),), options)
    else:
        gpu = target(gpu)
    waivers = [
        _Code(
            "ml.Waiver", (each.kind,), _given(array=each.array, line=each.line, reason=each.reason)
        )
        for each in recipe.waivers
    ]
    judging = _given(
        rtol=recipe.rtol,
        atol=recipe.atol,
        waive=waivers,
        max_accesses=recipe.max_accesses,
        strict=recipe.strict or None,
        values_only=recipe.values_only or None,
    )
    options = _given(
        root=_Code("Path(__file__).parent"),
        npz=recipe.npz and relative(recipe.npz),
        args=list(recipe.args),
        checker=_Code("ml.Checker", (), judging) if judging else None,
    )
    return _Code("ml.Pair", (target(recipe.cpu), gpu), options)


def _parts(value: Any) -> tuple[str, list[tuple[str, Any]], str]:
    """Split a value's source into an opening, items with their `key=` prefixes, and a closing."""
    if isinstance(value, _Code):
        items = [("", x) for x in value.args] + [(f"{k}=", x) for k, x in value.keywords.items()]
        return (f"{value.text}(", items, ")") if items else (value.text, [], "")
    if isinstance(value, dict):
        return "{", [(f"{_inline(key)}: ", item) for key, item in value.items()], "}"
    if isinstance(value, list):
        return "[", [("", item) for item in value], "]"
    if isinstance(value, tuple):
        return "(", [("", item) for item in value], ",)" if len(value) == 1 else ")"
    return _atom(value), [], ""


def _atom(value: Any) -> str:
    text = repr(value)
    if isinstance(value, str):
        quote = "'" if value.count('"') > value.count("'") else '"'
        return quote + "".join("\\" + x if x == quote else repr(x)[1:-1] for x in value) + quote
    if isinstance(value, float) and not math.isfinite(value):
        return text.replace("inf", "1e999")
    return text.replace("e+", "e")


def _inline(value: Any) -> str:
    opening, items, closing = _parts(value)
    return opening + ", ".join(label + _inline(item) for label, item in items) + closing


def _lines(label: str, value: Any, indent: str = "", end: str = "") -> list[str]:
    """The source lines of `label` followed by `value`.

    A value that is too long for one line gets a line for each item, and a trailing comma, which
    tells formatters not to join the lines again.
    """
    opening, items, closing = _parts(value)
    line = f"{indent}{label}{_inline(value)}{end}"
    if isinstance(value, str) and len(line) > _LONG:
        pieces = (_atom(value[at : at + _PIECE]) for at in range(0, len(value), _PIECE))
        return [f"{indent}{label}(", *(f"{indent}    {x}" for x in pieces), f"{indent}){end}"]
    if len(line) <= _SHORT or not items:
        return [line]
    inner = [line for item in items for line in _lines(*item, f"{indent}    ", ",")]
    return [f"{indent}{label}{opening}", *inner, f"{indent}{closing[-1]}{end}"]
