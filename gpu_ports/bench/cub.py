"""CUB as a peer: cub.cu is compiled for the card at hand, and CuPy holds its arrays."""

import ctypes
import importlib
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import matrixlog as ml
from gpu_ports.bench.clocks import Work, cupy_clock
from gpu_ports.bench.plan import Run

NEEDS = ("cupy", "cuda", "nvcc")


@cache
def _library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        built = Path(folder, "cub.so")
        flags = "-O3", "-std=c++17", "-arch=native", "-shared", "-Xcompiler=-fPIC"
        command = ["nvcc", *flags, "-o", str(built), str(Path(__file__).with_suffix(".cu"))]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise ml.MatrixlogError(f"nvcc failed: {done.stderr.strip()[-300:]}")
        return ctypes.CDLL(str(built))


def _queued_clock(work: Work) -> tuple[float, Any]:
    """Times behind an untimed run, which hides the host's launches as a wgpu submit does."""
    work()
    return cupy_clock(work)


def prepare(
    function: str,
    inputs: Sequence[Any],
    output_sizes: Sequence[int],
    fetch: Callable[..., Any],
) -> Run:
    """A function of cub.cu on uint32 `inputs`. `fetch` takes its outputs to the host."""
    cupy, call = importlib.import_module("cupy"), getattr(_library(), function)
    resident = [cupy.asarray(each) for each in inputs]
    outputs = [cupy.empty(size, "uint32") for size in output_sizes]
    pointers = [ctypes.c_void_p(each.data.ptr) for each in resident + outputs]
    nbytes = ctypes.c_size_t()

    def launch(scratch: int | None) -> None:
        if status := call(
            ctypes.c_void_p(scratch), ctypes.byref(nbytes), len(inputs[0]), *pointers
        ):
            raise ml.MatrixlogError(f"{function} gave CUDA error {status}")

    launch(None)
    scratch = cupy.empty(nbytes.value, "uint8")

    def device() -> list[Any]:
        launch(scratch.data.ptr)
        return outputs

    def host() -> Any:
        for target, source in zip(resident, inputs, strict=True):
            target.set(source)
        return fetch(*device())

    return Run(host=host, device=device, clock=_queued_clock, fetch=lambda out: fetch(*out))
