"""Name the adapter that kernels run on, its limits and its known defects.

Defects are found by running small kernels. Set MATRIXLOG_ADAPTER to part of another adapter's
name to choose that one.
"""

import argparse
from importlib.metadata import version
from textwrap import fill

from matrixlog.cli.output import Output
from matrixlog.gpu import adapter, device
from matrixlog.gpu.clock import describe_clock, nvidia_clocks
from matrixlog.gpu.defects import find_defects
from matrixlog.support.process import CLEAN

EXAMPLE = "matrixlog doctor\nMATRIXLOG_ADAPTER=llvmpipe matrixlog doctor"

_LIMITS = (
    "max-buffer-size",
    "max-storage-buffer-binding-size",
    "max-uniform-buffer-binding-size",
    "max-storage-buffers-per-shader-stage",
    "max-bind-groups",
    "min-storage-buffer-offset-alignment",
    "max-compute-workgroups-per-dimension",
    "max-compute-invocations-per-workgroup",
    "max-compute-workgroup-storage-size",
)


def configure(parser: argparse.ArgumentParser) -> None:
    """The command has no options."""


def run(args: argparse.Namespace, output: Output) -> int:
    with output.progress("trying the adapter"):
        clocks = nvidia_clocks()  # Before any work raises them.
        gpu = device()
        defects = find_defects()
    chosen = adapter.describe(gpu.raw.adapter)
    others = [name for each in adapter.adapters() if (name := adapter.describe(each)) != chosen]
    sizes = gpu.subgroup_sizes
    facts = {
        "adapter": chosen + (": a software driver, not a GPU" if gpu.software else ""),
        "driver": gpu.raw.adapter.info["description"],
        "others": "; ".join(others) or "none",
        "versions": ", ".join(f"{name} {version(name)}" for name in ("wgpu", "numpy")),
        "subgroups": " to ".join(map(str, sorted(set(sizes)))) if sizes else "none",
        "features": ", ".join(sorted(gpu.features)) or "none",
    }
    if not gpu.software:
        facts["clock"] = describe_clock(gpu.name, clocks)
    for name, fact in facts.items():
        line = f"{name:<11}{fact}"
        output.print(fill(line, output.width, subsequent_indent=" " * 11, break_on_hyphens=False))
    output.print("\nlimits")
    for name in _LIMITS:
        output.print(f"  {name:<40}{gpu.limits[name]:>26,}")
    output.print("\nknown defects")
    for defect in defects or ["None found."]:
        output.print(fill(defect, output.width, initial_indent="  - ", subsequent_indent="    "))
    return CLEAN
