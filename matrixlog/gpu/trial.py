"""Compiles a pipeline in a child process first, where wgpu may lose the device or abort.

`Kernel` steers around the known causes (`wgsl/uniform_matrices.py`) or refuses them
(`wgsl/spirv_faults.py`). A plain wgpu program has made its buffers for uniform use, and should run
if it can, but no simple rule tells which of its shaders will die.
"""

import json
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from matrixlog.gpu import adapter
from matrixlog.wgsl.shader import Shader
from matrixlog.wgsl.spirv_faults import Fault, faulty_calls

_STARTED = "compiling"
_MATRIX = (
    "wgpu loses the device or aborts when it compiles this use of the uniform `{}`, which holds a "
    "matrix of two rows. Declare it `var<storage>`, or hold the matrix as its vec2 columns."
)


def refuse_if_fatal(shader: Shader, entry: str | None, constants: Mapping[Any, float]) -> None:
    """Raise ShaderError, with its line, if making this pipeline would end the device or process.

    Only a module with one of the known causes is tried, which takes about a second.
    """
    matrices = [Fault(n, n.name_start, _MATRIX.format(n.name)) for n in shader.two_row_uniforms()]
    if not (suspects := [*faulty_calls(shader), *matrices]):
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
        fault = next((each for each in suspects if each.declaration in used), suspects[0])
        raise shader.source.error(fault.offset, fault.message)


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
