"""Prints the kernels in which invocations share inner loops: teams, their tiles, and blocks."""
