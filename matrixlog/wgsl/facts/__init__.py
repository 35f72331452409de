"""What the source of an entry point shows without a run: influence, precision, use of atomics."""
