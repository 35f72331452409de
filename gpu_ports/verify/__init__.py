"""How a port declares what `gpu-ports verify` checks: `CASES` and `FAULTS` in its `checks.py`."""

from gpu_ports.verify.cases import Case, Fault

__all__ = ["Case", "Fault"]
