"""Describes the public surface of the importable matrixlog and gpu_ports, a line for each item.

`python tests/released/surface.py DOCS > tests/released/surface.txt` records a release. A member of
a class is public if the pages in the folder DOCS mention its name.
"""

import argparse
import importlib
import inspect
import pkgutil
import re
import sys
from importlib.metadata import entry_points
from pathlib import Path

import numpy as np

import gpu_ports
import gpu_ports.cli
import matrixlog as ml
import matrixlog.cli


def parameters(label, function):
    """Each parameter, with the ways in which a caller may pass it or leave it out."""
    try:
        listed = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return
    for position, each in enumerate(listed):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{label} takes {each.kind.description}"
            continue
        if each.kind != each.KEYWORD_ONLY:
            yield f"{label} takes {each.name} at {position}"
        if each.kind != each.POSITIONAL_ONLY:
            yield f"{label} takes {each.name}="
        if each.default is not each.empty:
            yield f"{label} does without {each.name}"


def members(label, value):
    kind = value if inspect.isclass(value) else type(value)
    fields = getattr(kind, "__dataclass_fields__", ())
    for name in sorted({*dir(value), *fields}):
        if name[0] != "_" or name in ("__call__", "__getitem__", "__len__", "_repr_html_"):
            yield name, f"{label}.{name}"
            if inspect.isroutine(method := getattr(kind, name, None)):
                yield from ((name, line) for line in parameters(f"{label}.{name}", method))


def running_total(a):
    out = np.zeros(len(a))
    for i in range(1, len(a)):
        out[i] = out[i - 1] + a[i]
    return out


def results():
    """Objects that public functions return, whose classes have no public name."""
    trace = ml.trace(running_total, np.arange(5.0))
    explanation = ml.explain(trace)
    dependence = explanation.loops[0].dependences[0]
    report = ml.check(running_total, lambda a: a, np.arange(5.0))
    with ml.capture() as capture:
        ml.Kernel("@compute @workgroup_size(1) fn main() {}")(workgroups=1)
    return {
        "trace": trace,
        "explanation": explanation,
        "loop": explanation.loops[0],
        "dependence": dependence,
        "access": dependence.accesses[0],
        "formula": explanation.formulas[0],
        "report": report,
        "finding": report.findings[0],
        "capture": capture,
        "dispatch": capture.dispatches[0],
        "device": ml.device(),
        "timer": ml.device().timer(),
    }


def names():
    """Pairs of a member's name, or "" for what is public in any case, and a line."""
    ports = [importlib.import_module(f"gpu_ports.{port}") for port in gpu_ports.PORTS]
    for module in (ml, *ports):
        for name in module.__all__:
            label, value = f"{module.__name__}.{name}", getattr(module, name)
            yield from (("", line) for line in (label, *parameters(label, value)))
            if inspect.isclass(value) and not issubclass(value, BaseException):
                yield from members(label, value)
    for label, value in results().items():
        yield from members(label, value)


def errors(defined_here_only):
    for package in (ml, gpu_ports):
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if found.name.endswith("__main__") or re.search(r"\.(bench|peer)\b", found.name):
                continue
            for name, value in vars(importlib.import_module(found.name)).items():
                is_error = inspect.isclass(value) and issubclass(value, ml.MatrixlogError)
                if (is_error or name == "NotEquivalent") and (
                    value.__module__ == found.name or not defined_here_only
                ):
                    for base in value.__mro__[1:-3]:
                        yield f"{found.name}.{name} derives from {base.__name__}"
                    yield f"{found.name}.{name}"


def flags():
    ours = {name: f"matrixlog.cli.{name.replace('-', '_')}" for name in matrixlog.cli.COMMANDS}
    ports = {name: home for name, (home, _) in gpu_ports.cli.COMMANDS.items()}
    for program, commands in (("matrixlog", ours), ("gpu-ports", ports)):
        for command, home in commands.items():
            parser = argparse.ArgumentParser()
            importlib.import_module(home).configure(parser)
            for action in parser._actions:
                for flag in action.option_strings or [f"<{action.dest}>"]:
                    yield f"{program} {command} {flag}"
                    if not action.required:
                        yield f"{program} {command} does without {flag}"
    for group in ("console_scripts", "pytest11"):
        for each in entry_points(group=group):
            if each.dist.name == "matrixlog" and each.load():
                yield f"{group} {each.name} = {each.value}"


def surface():
    """Every line that is true today, whether or not it is promised."""
    return {*(line for _, line in names()), *errors(defined_here_only=False), *flags()}


if __name__ == "__main__":
    pages = " ".join(page.read_text("utf-8") for page in Path(sys.argv[1]).rglob("*.md"))
    code = " ".join(re.findall(r"```.*?```|`[^`]*`", pages, re.DOTALL))
    mentioned = {"", *re.findall(r"\w+", code)}
    promised = (line for name, line in names() if name in mentioned or name.startswith("_"))
    print(*dict.fromkeys([*promised, *errors(defined_here_only=True), *flags()]), sep="\n")
