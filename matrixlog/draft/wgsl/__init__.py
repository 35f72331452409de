"""Prints a plan's kernels as WGSL that means what the Python meant."""
