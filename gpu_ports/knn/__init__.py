"""Exact k nearest neighbours in three dimensions."""

from gpu_ports.knn.gpu import knn

__all__ = ["knn"]
