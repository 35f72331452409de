"""Runs both sides on changed inputs, to settle close calls and to find counterexamples."""
