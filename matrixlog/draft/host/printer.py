"""Prints the Python of a draft: the function's own host steps, with a launch for each kernel."""

import inspect
import re

from matrixlog.draft.host.arguments import parameters, prologue
from matrixlog.draft.host.layout import fitted
from matrixlog.draft.host.steps import StepPrinter
from matrixlog.draft.host.text import HostText, indented, quoted
from matrixlog.draft.plan.planner import Plan
from matrixlog.draft.wgsl.launch import Launch
from matrixlog.draft.wgsl.module import Module
from matrixlog.draft.wgsl.names import comment_text
from matrixlog.program import nodes
from matrixlog.program.nodes import For


class HostPrinter:
    def __init__(
        self,
        plan: Plan,
        module: Module,
        launches: dict[For, Launch],
        signature: inspect.Signature,
        name: str,
        source: str,
    ) -> None:
        """`name` is the drafted function's, and `source` the original file's."""
        self.plan, self.program, self.module, self.launches = plan, plan.program, module, launches
        self.signature, self.name, self.source = signature, name, source
        self.text = HostText(list(signature.parameters), name, source)
        for each in self.program.scalars:
            if each.source in signature.parameters:
                self.text.adopt(("variable", each.variable.name), each.source)
        for array in self.program.arrays:
            if array.origin == "argument" and array.source in signature.parameters:
                self.text.adopt(array, array.source)
        self.steps = StepPrinter(plan, launches, self.text)

    def file(self, wgsl_file: str) -> str:
        body = [*prologue(self.plan, self.module, self.text), *self.steps.block(self.program.body)]
        if not (self.program.body and isinstance(self.program.body[-1], nodes.Return)):
            body.append(f"{self.text.call}.finish()")
        path = self.text.name("wgsl", "WGSL")
        kernels = [f"{path} = Path(__file__).with_name({quoted(wgsl_file)})"]
        for launch in self.launches.values():
            options = ", finite_loops=True" * (not launch.has_while)
            options += ", zero_workgroups=False" * launch.has_workgroup_memory
            kernels.append(
                f"{self.steps.kernel(launch)} = ml.Kernel({path}, {quoted(launch.entry)}{options})"
            )
        constants = [f"{name} = {value}" for name, value in self.text.constants.items()]
        code = [
            *constants,
            *[""] * bool(constants),
            *kernels,
            "",
            "",
            f"def {self.name}({parameters(self.signature)}):",
            *indented(body),
        ]
        words = set(
            re.findall(
                r"(?<![\w.])(\w+)\.",
                "\n".join(re.sub(r"^\s*#.*|\"[^\"]*\"", "", line) for line in code),
            )
        )
        imports = [f"import {name}" for name in ("builtins", "cmath", "math") if name in words]
        imports += [
            "from pathlib import Path",
            "",
            *["import numpy as np", "", "# isort: split"] * ("np" in words),
            *sorted({"import matrixlog as ml", *self.text.imports}, key=_import_order),
            "",
        ]
        title = (
            comment_text(f"{self.source}:{self.program.name}").replace("\\", "/").replace('"', "'")
        )
        lines = [
            f'"""{title} on the GPU. Drafted by matrixlog, and yours to edit."""',
            "",
            *imports,
            *code,
        ]
        return "\n".join(part for line in lines for part in fitted(line)) + "\n"


def _import_order(line: str) -> tuple[bool, str]:
    """As isort has it: `import` lines before `from` lines, and each kind by name."""
    return line.startswith("from "), line
