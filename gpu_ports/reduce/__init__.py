"""Sums, extremes and their positions, and reductions with your own operator."""

from gpu_ports.reduce.gpu import reduce

__all__ = ["reduce"]
