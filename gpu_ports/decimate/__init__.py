"""Fewer Gaussian splats, by merging neighbours."""

from gpu_ports.decimate.files import read_splats
from gpu_ports.decimate.ply import read_ply, write_ply
from gpu_ports.decimate.rounds import StalledError, Summary, decimate, decimate_file

__all__ = [
    "StalledError",
    "Summary",
    "decimate",
    "decimate_file",
    "read_ply",
    "read_splats",
    "write_ply",
]
