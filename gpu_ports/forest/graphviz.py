"""Reads the trees that scikit-learn's `export_graphviz` wrote, whatever its drawing options."""

import codecs
import html
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpu_ports.common.errors import InputError
from gpu_ports.forest.trees import LEAF, Ensemble, Tree, rounded_down

Source = str | os.PathLike[str]
MAX_BYTES = 256 << 20

_NUMBER = r"[-+]?(?:inf|nan|\d{1,330}(?:\.\d{0,330})?(?:e[-+]?\d{1,3})?)"
_OPENING = re.compile(r"digraph\b[^{]*\{")
_NODE = re.compile(r'(\d{1,18}) *\[label=(?:"((?:[^"\\]|\\.)*+)"|<(.*)>)[^<>]*\] *;?')
_EDGE = re.compile(r"(\d{1,18}) *-> *(\d{1,18})(?: *\[.*\])? *;?")
_DRAWING = re.compile(r"(?:(?:node|edge|graph) *\[|rankdir *=|\{ *rank *=).*|")
_SPLIT = re.compile(rf"(.*) (?:<=|≤) ({_NUMBER})")
_INDEXED = re.compile(r"[xX](?:\[(\d{1,9})\]|<SUB>(\d{1,9})</SUB>)")
_FIGURE = re.compile(rf"(?:\w+ = )?({_NUMBER})%?")
_VALUE = re.compile(r"(?:value = )?\[([^\[\]]*)\]")


class RoundingWarning(UserWarning):
    """Exported trees may answer differently from the model that they came from."""


@dataclass
class _Node:
    feature: str | None = None
    threshold: float = 0.0
    samples: float = 0.0
    weights: list[float] = field(default_factory=list)
    decimals: int = 0
    """The most that any of its numbers has."""
    children: list[int] = field(default_factory=list)


def read(
    sources: Source | Iterable[Source],
    classes: ArrayLike | None,
    feature_names: Sequence[str] | None,
    columns: int | None,
) -> Ensemble:
    names = None if feature_names is None else tuple(map(str, feature_names))
    trees: list[Tree] = []
    doubts: list[tuple[str, int, int]] = []
    for origin, text in _texts(sources):
        for name, nodes in _graphs(origin, text):
            decimals = max((node.decimals for node in nodes.values()), default=0)
            thresholds, unsure = _thresholds([node.threshold for node in nodes.values()], decimals)
            trees.append(_tree(name, nodes, thresholds, names))
            if count := int((unsure & ~trees[-1].is_leaf).sum()):
                doubts.append((name, decimals, count))
    if not trees:
        raise InputError("there are no trees to read")
    known = np.arange(trees[0].weights.shape[1]) if classes is None else np.array(classes)
    ensemble = Ensemble(trees, known, len(names) if names and columns is None else columns, names)
    if doubts:
        name, decimals, _ = doubts[0]
        warnings.warn(
            f"rounding can change the answers at {sum(count for *_, count in doubts):,} of the "
            f"splits: {name} has at most {decimals} decimals, so a feature within "
            f"{0.5 * 10.0**-decimals:g} of a threshold may take the wrong branch. Export with "
            "precision=17, or use Forest.from_sklearn.",
            RoundingWarning,
            stacklevel=3,
        )
    return ensemble


def _texts(sources: Source | Iterable[Source]) -> Iterator[tuple[str, str]]:
    listed = [sources] if isinstance(sources, str | os.PathLike) else sources
    for number, source in enumerate(listed):
        if not isinstance(source, str | os.PathLike):
            raise InputError(f"a tree is a path or the exported text, not {type(source).__name__}")
        if isinstance(source, str) and ("\n" in source or _OPENING.match(source) or not source):
            yield f"text {number}", source
            continue
        try:
            for path in _exports_in(Path(source)) if os.path.isdir(source) else [Path(source)]:
                yield str(path), _text(path)
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from None


def _text(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB")
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # As PowerShell writes.
    return data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")


def _exports_in(folder: Path) -> list[Path]:
    """The folder's .dot files; failing those its .gv files, or else the .txt files with a tree."""
    for suffix in (".dot", ".gv", ".txt"):
        paths = sorted(each for each in folder.iterdir() if each.suffix.lower() == suffix)
        others = [p for p in paths if suffix == ".txt" and not _OPENING.search(_text(p))]
        if len(others) < len(paths):
            if others:
                names = ", ".join(each.name for each in others)
                warnings.warn(f"left out of {folder}, as no tree is in it: {names}", stacklevel=5)
            return [each for each in paths if each not in others]
    raise InputError(f"the folder {folder} has no .dot files, nor .gv or .txt files with a tree")


def _graphs(origin: str, text: str) -> Iterator[tuple[str, dict[int, _Node]]]:
    """Each `digraph` of `text`, under a name for errors, with its nodes from number 0 up."""
    nodes: dict[int, _Node] | None = None
    edges: list[tuple[int, int]] = []
    name = ""
    for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
        where = f"{origin}, line {number}"
        if nodes is None:
            if _OPENING.fullmatch(line):
                name, nodes, edges = f"{origin} (from line {number})" if name else origin, {}, []
            elif line:
                raise InputError(f"{where}: expected `digraph Tree {{`, not {line[:60]!r}")
        elif found := _NODE.fullmatch(line):
            if int(found[1]) in nodes:
                raise InputError(f"{where}: node {found[1]} is declared twice")
            nodes[int(found[1])] = _node(f"{where}: node {found[1]}", _fields(found[2], found[3]))
        elif found := _EDGE.fullmatch(line):
            edges.append((int(found[1]), int(found[2])))
        elif line == "}":
            for parent, child in edges:
                if parent not in nodes:
                    raise InputError(f"{name}: node {parent} has an edge but is not declared")
                nodes[parent].children.append(child)
            yield name, dict(sorted(nodes.items()))
            nodes = None
        elif not _DRAWING.fullmatch(line):
            raise InputError(f"{where}: {line[:60]!r} is neither a node nor an edge")
    if nodes is not None or not name:
        raise InputError(f"{origin} is {'cut short: it lacks the closing }' if name else 'empty'}")


def _fields(quoted: str | None, markup: str) -> list[str]:
    if quoted is None:
        return [html.unescape(each) for each in markup.replace('\\"', '"').split("<br/>")]
    return quoted.replace('\\"', '"').split("\\n")


def _node(where: str, fields: list[str]) -> _Node:
    """Fields are known by their order and form, since `label="none"` leaves out their names."""
    if fields == ["(...)"]:
        raise InputError(f"{where} is cut off: export the tree without `max_depth`")
    node, numbers = _Node(), []
    if re.fullmatch(r"(node )?#\d+", fields[0]):
        fields = fields[1:]
    if fields and (split := _SPLIT.fullmatch(fields[0])):
        node.feature, node.threshold, fields = split[1], float(split[2]), fields[1:]
        numbers.append(split[2])
    while fields and (figure := _FIGURE.fullmatch(fields[0])):
        node.samples, fields = float(figure[1]), fields[1:]
        if not figure[0].endswith("%"):  # Percentages have one decimal at any precision.
            numbers.append(figure[1])
    value = _VALUE.match(" ".join(fields))
    cells = value[1].replace(",", " ").split() if value else []
    if not cells or not all(re.fullmatch(_NUMBER, cell) for cell in cells):
        raise InputError(
            f"{where} has no `value = [...]` with a weight for each class. Trees for regression, "
            "for one class or for several outputs are not supported"
        )
    node.weights = [float(cell) for cell in cells]
    node.decimals = max(map(_decimals, numbers + cells))
    return node


def _decimals(number: str) -> int:
    digits, _, exponent = number.partition("e")
    return max(0, len(digits.partition(".")[2].rstrip("0")) - int(exponent or 0))


def _thresholds(
    values: list[float], decimals: int
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """The thresholds to use, and which of them `decimals` do not pin between two float32."""
    printed, error = np.array(values), 0.5 * 10.0**-decimals
    with np.errstate(all="ignore"):
        nearest = printed.astype(np.float32)
        # Even 17 decimals can print a threshold just below the float32 that it equals.
        snaps = abs(printed - nearest) <= 1e-17 + 1e-15 * abs(printed)
        no_accident = error < np.maximum(abs(np.spacing(nearest)) / 1024, 1e-14)
        unsure = rounded_down(printed - error) != rounded_down(printed + error)
    return np.where(snaps, nearest, printed), unsure & ~(snaps & no_accident)


def _tree(
    name: str,
    nodes: dict[int, _Node],
    thresholds: NDArray[np.float64],
    names: tuple[str, ...] | None,
) -> Tree:
    if 0 not in nodes:
        raise InputError(f"{name} has no root: node 0 is missing")
    places = {number: place for place, number in enumerate(nodes)}
    rows = []
    for number, node in nodes.items():
        where = f"{name}: node {number}"
        if (own := len(node.weights)) != (root := len(nodes[0].weights)):
            raise InputError(f"{where} has {own} classes, and the root {root}")
        if node.feature is None:
            if node.children:
                raise InputError(f"{where} has children but no `feature <= threshold`")
            rows.append((LEAF, LEAF, 0, 0))
            continue
        if len(node.children) > 2:
            raise InputError(f"{where} has {len(node.children)} children, not 2")
        if len(node.children) < 2 or not all(child in nodes for child in node.children):
            raise InputError(f"{where} has a missing child")
        left, right = node.children
        # Not exported. This is the rule of a tree that was fitted without NaNs; an infinite
        # threshold comes from one that was fitted with them, and parts them from the rest.
        missing_left = nodes[left].samples > nodes[right].samples and node.threshold != np.inf
        rows.append(
            (places[left], places[right], _column(where, node.feature, names), missing_left)
        )
    lefts, rights, features, missing = zip(*rows, strict=True)
    return Tree(
        name,
        left=lefts,
        right=rights,
        feature=features,
        threshold=thresholds,
        missing_left=missing,
        weights=np.reshape(
            [node.weights for node in nodes.values() if node.feature is None], (-1, root)
        ),
        numbers=list(nodes),
    )


def _column(where: str, feature: str, names: tuple[str, ...] | None) -> int:
    if names and feature in names:
        if names.count(feature) > 1:
            raise InputError(f"{where} reads {feature!r}, which `feature_names` holds twice")
        return names.index(feature)
    if indexed := _INDEXED.fullmatch(feature):
        return int(indexed[1] or indexed[2])
    advice = "it is not in `feature_names`" if names else "pass the export's `feature_names`"
    raise InputError(f"{where} reads the feature {feature[:60]!r}: {advice}")
