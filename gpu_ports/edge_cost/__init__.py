"""The cost of merging pairs of Gaussian splats."""

from gpu_ports.edge_cost.gpu import edge_cost

__all__ = ["edge_cost"]
