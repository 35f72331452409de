"""Logs the dispatches of an unchanged wgpu-py program, in a process of its own."""
