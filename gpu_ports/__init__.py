"""Fast wgpu ports, each checked against the trace of its own plain loop."""
