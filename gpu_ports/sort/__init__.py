"""Stable radix sort."""

from gpu_ports.sort.gpu import argsort, sort, sort_pairs

__all__ = ["argsort", "sort", "sort_pairs"]
