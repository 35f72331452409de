"""Scans and reductions that start afresh in each segment of an array."""

from gpu_ports.segmented.gpu import segmented_reduce, segmented_scan

__all__ = ["segmented_reduce", "segmented_scan"]
