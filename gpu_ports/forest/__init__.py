"""Pixel classification as in ilastik: Gaussian features and a random forest, on the GPU."""

from gpu_ports.forest.features import Features
from gpu_ports.forest.gpu import Forest
from gpu_ports.forest.graphviz import RoundingWarning

__all__ = ["Features", "Forest", "RoundingWarning"]
