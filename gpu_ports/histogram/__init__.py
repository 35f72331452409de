"""Counting: how many values fall in each bin."""

from gpu_ports.histogram.gpu import bincount, histogram

__all__ = ["bincount", "histogram"]
