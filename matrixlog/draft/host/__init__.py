"""Writes the Python of a draft. `printer.py` has the whole file, and the others its parts."""
