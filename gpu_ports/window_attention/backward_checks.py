"""What `gpu-ports verify window_attention` checks of the backward pass."""

from gpu_ports.verify import Case, Fault
from gpu_ports.window_attention import backward_reference, window_attention_backward

_BACKWARD = Case("backward", backward_reference.backward, window_attention_backward, sizes=(34,))
CASES = [_BACKWARD]

FAULTS = [
    Fault(
        "two queries add to the bias table with no barrier between",
        _BACKWARD,
        "window_attention/backward.wgsl",
        "storageBarrier();",
        "",
        kinds=("race",),
        size=16,
    ),
]
