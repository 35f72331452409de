"""Fast wgpu ports, each checked against the trace of its own plain loop."""

# Each has `checks.py` for `gpu-ports verify` and `bench.py` for `gpu-ports bench`.
PORTS = (
    "scan",
    "reduce",
    "segmented",
    "histogram",
    "compaction",
    "sort",
    "gather",
    "knn",
    "edge_cost",
    "decimate",
    "forest",
    "window_attention",
)
