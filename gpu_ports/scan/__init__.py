"""Prefix sums, minima and maxima, and scans with your own operator."""

from gpu_ports.scan.gpu import scan
from gpu_ports.scan.monoid import Operator

__all__ = ["Operator", "scan"]
