"""Stable compaction: the cells to keep, closed up."""

from gpu_ports.compaction.gpu import compact, compact_padded

__all__ = ["compact", "compact_padded"]
