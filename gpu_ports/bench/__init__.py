"""How a port declares what `gpu-ports bench` times: `BENCHMARKS` in its `bench.py`."""

from gpu_ports.bench.clocks import cupy_clock, torch_clock, wgpu_clock
from gpu_ports.bench.plan import Benchmark, Contender, Run

__all__ = ["Benchmark", "Contender", "Run", "cupy_clock", "torch_clock", "wgpu_clock"]
