"""Right kernels to mutate, each with its reference and a correct but reorganized twin."""

from . import formulas, grids, integers, sums
from .case import CASES

__all__ = ["CASES", "formulas", "grids", "integers", "sums"]
