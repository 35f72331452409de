"""Trace a CPU loop cell by cell and check a WGSL kernel against it."""
