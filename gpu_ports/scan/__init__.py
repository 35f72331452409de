"""Prefix sums, minima and maxima."""

from gpu_ports.scan.gpu import scan

__all__ = ["scan"]
