"""Exact k nearest neighbours in two or three dimensions."""

from gpu_ports.knn.gpu import knn

__all__ = ["knn"]
