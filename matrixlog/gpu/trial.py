"""Compiles a pipeline in a child process first, where wgpu may lose the device or abort.

`Kernel` steers around the known cause (see `wgsl/uniform_matrices.py`). A plain wgpu program cannot
be, since its buffers are made for uniform use, and no simple rule tells which of its shaders die.
"""

import json
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from matrixlog.gpu import adapter
from matrixlog.wgsl.shader import Shader

_STARTED = "compiling"


def refuse_if_fatal(shader: Shader, entry: str | None, constants: Mapping[Any, float]) -> None:
    """Raise ShaderError, with its line, if making this pipeline would end the device or process.

    Only a module with a two-row matrix in a uniform is tried, which takes about a second.
    """
    if not (suspects := shader.two_row_uniforms()):
        return
    job = {
        "code": shader.code,
        "entry": entry,
        "constants": {str(k): float(v) for k, v in constants.items()},
    }
    trial = subprocess.run(
        [sys.executable, "-m", __name__], input=json.dumps(job), capture_output=True, text=True
    )
    if trial.returncode and _STARTED in trial.stdout:
        used = shader.reachable(shader.declarations[shader.entry_name(entry)])
        node = next((each for each in suspects if each in used), suspects[0])
        raise shader.source.error(
            node.name_start,
            f"wgpu loses the device or aborts when it compiles this use of the uniform "
            f"`{node.name}`, which holds a matrix of two rows. Declare it `var<storage>`, or hold "
            "the matrix as its vec2 columns.",
        )


def _compile(code: str, entry: str | None, constants: dict[str, float]) -> None:
    """Fails only if the device dies. An ordinary error is for the program itself to meet."""
    device = adapter.open_device()
    print(_STARTED, flush=True)
    try:
        module = device.create_shader_module(code=code)
        stage = {"module": module, "entry_point": entry, "constants": constants}
        device.create_compute_pipeline(layout="auto", compute=stage)
    except Exception as error:
        if "device is lost" in str(error):
            raise


if __name__ == "__main__":
    _compile(**json.load(sys.stdin))
