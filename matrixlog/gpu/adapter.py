"""Chooses the adapter, and says what to install when there is none."""

import atexit
import os
import shutil
import sys
import tempfile
from typing import Any

import wgpu

from matrixlog.model.gpu_errors import DeviceError, NoAdapterError

ADAPTER_VARIABLE = "MATRIXLOG_ADAPTER"
COMPUTE_FEATURES = frozenset(
    (
        *("subgroup", "subgroups", "subgroup-barrier", "timestamp-query", "shader-f16"),
        *("shader-f64", "shader-int64", "shader-float32-atomic"),
        *("shader-int64-atomic-all-ops", "shader-int64-atomic-min-max"),
        *("memory-decoration-coherent", "memory-decoration-volatile"),
        *("float32-filterable", "bgra8unorm-storage", "texture-format16bit-norm"),
        "texture-adapter-specific-format-features",  # Storage textures in more formats and modes.
    )
)
_TYPES = ("DiscreteGPU", "IntegratedGPU", "VirtualGPU", "Unknown", "CPU")


def prepare_environment() -> None:
    """Give Mesa a usable XDG_RUNTIME_DIR. Without one it prints errors, or crashes."""
    folder = os.environ.get("XDG_RUNTIME_DIR", "")
    if sys.platform == "linux" and not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
        os.environ["XDG_RUNTIME_DIR"] = folder = tempfile.mkdtemp(prefix="matrixlog-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)


def describe(adapter: Any) -> str:
    info = adapter.info
    return f"{info['device']} ({info['adapter_type']}, {info['backend_type']})"


def is_opengl(adapter: Any) -> bool:
    return bool(adapter.info["backend_type"].startswith("OpenGL"))


def adapters() -> list[Any]:
    """Every adapter, the preferred one first."""
    prepare_environment()

    def rank(adapter: Any) -> tuple[bool, int]:
        kind = adapter.info["adapter_type"]
        return is_opengl(adapter), _TYPES.index(kind if kind in _TYPES else "Unknown")

    return sorted(wgpu.gpu.enumerate_adapters_sync(), key=rank)


def choose() -> Any:
    """The adapter that MATRIXLOG_ADAPTER names, or else the best that is not OpenGL."""
    found = adapters()
    wanted = os.environ.get(ADAPTER_VARIABLE) or os.environ.get("WGPUPY_WGPU_ADAPTER_NAME", "")
    for adapter in found:
        allowed = not is_opengl(adapter) or "opengl" in wanted.lower()
        if allowed and wanted.lower() in describe(adapter).lower():
            return adapter
    if wanted and found:
        raise NoAdapterError(
            f"No adapter matches {ADAPTER_VARIABLE}={wanted!r}. "
            f"This machine has: {'; '.join(map(describe, found))}."
        )
    message = f"There is no Vulkan, Metal or DX12 adapter. {_advice()}"
    if found:
        message += (
            " An OpenGL adapter exists, but it gets some integer arithmetic wrong; "
            f"set {ADAPTER_VARIABLE}=opengl to use it all the same."
        )
    raise NoAdapterError(message)


def _advice() -> str:
    if sys.platform == "darwin":
        return "Metal needs a Mac with a GPU; most virtual machines have none."
    if sys.platform == "win32":
        return "Install or update the graphics driver."
    return (
        "Install your GPU's Vulkan driver, or the software driver: "
        "`sudo apt install mesa-vulkan-drivers` (Debian, Ubuntu), "
        "`sudo dnf install mesa-vulkan-drivers` (Fedora), `sudo pacman -S vulkan-swrast` (Arch), "
        "or without root `conda install -c conda-forge mesa-lavapipe`."
    )


def open_device() -> Any:
    """A wgpu device with all of the adapter's limits, which lie far above the defaults."""
    adapter = choose()
    try:
        return adapter.request_device_sync(
            required_features=sorted(COMPUTE_FEATURES & set(adapter.features)),
            required_limits=dict(adapter.limits),
        )
    except (RuntimeError, wgpu.GPUError) as error:
        raise DeviceError(f"{describe(adapter)} could not be opened: {error}") from None
